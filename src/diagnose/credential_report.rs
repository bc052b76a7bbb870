//! Says of each Secret and node credential whether it was used, and why not.

use super::case::Case;
use super::replays::Replays;
use super::{fault, wording};
use crate::model::cause::Cause;
use crate::model::credentials::{Contents, Login, PullSecret, Unused, near_miss};
use crate::model::replay::{Attempt, Offered, Step};
use crate::model::report::{Credential, CredentialOutcome};

pub fn list(case: &Case, replays: &Replays) -> Vec<Credential> {
    let attempts: Vec<&Attempt> = replays.all().flat_map(|asked| &asked.replay.attempts).collect();
    let mut listed: Vec<Credential> =
        case.secrets().iter().flat_map(|secret| of_secret(case, &attempts, secret)).collect();
    if let Some(login) = &case.evidence.own_login {
        let (outcome, detail) = tried(case, &attempts, &Offered::Given(login.id()));
        listed.push(credential(login.source.clone(), None, outcome, detail));
    }
    for attempt in &attempts {
        if let Offered::Node { source } = &attempt.login
            && listed.iter().all(|credential| credential.source != *source)
        {
            let (outcome, detail) = tried(case, &attempts, &attempt.login);
            listed.push(credential(source.clone(), None, outcome, detail));
        }
    }
    for provider in replays.node.iter().flat_map(|node| &node.replay.config.providers) {
        listed.push(credential(
            format!("Provider/{provider}"),
            None,
            CredentialOutcome::Untested,
            Some("pulldoctor never runs a provider".to_owned()),
        ));
    }
    listed
}

fn credential(source: String, key: Option<&Login>, outcome: CredentialOutcome, detail: Option<String>) -> Credential {
    Credential { source, key: key.map(|login| wording::key(&login.key)), outcome, detail }
}

fn of_secret(case: &Case, attempts: &[&Attempt], secret: &PullSecret) -> Vec<Credential> {
    let only = |key, outcome, detail| vec![credential(secret.source(), key, outcome, detail)];
    let entries = match &secret.contents {
        Contents::NotFound => return only(None, CredentialOutcome::NotFound, None),
        Contents::Unreadable(why) => return only(None, CredentialOutcome::Unreadable, Some(why.clone())),
        Contents::Unused(Unused::Empty) => return only(None, CredentialOutcome::Empty, None),
        Contents::Unused(unused) => return only(None, CredentialOutcome::Malformed, Some(format!("it {unused}"))),
        Contents::Undecodable(error) => return only(None, CredentialOutcome::Malformed, Some(error.to_string())),
        Contents::Entries { logins, .. } => logins,
    };
    let matching: Vec<&Login> = case.logins.iter().filter(|login| login.source == secret.source()).collect();
    if matching.is_empty() {
        let near = case
            .image
            .as_ref()
            .and_then(|image| entries.iter().find_map(|login| Some((login, near_miss(&login.key, image)?))));
        let (key, why) = near.unzip();
        return only(key, CredentialOutcome::NoMatch, why.or(Some("no key matches the image".to_owned())));
    }
    let blocker = case.evidence.credentials.as_ref().and_then(|credentials| credentials.undecodable());
    let of_login = |login: &Login| {
        let flaw = login.flaw.map(wording::flaw);
        let (outcome, detail) = match (blocker, login.expires().filter(|expiry| *expiry <= case.now)) {
            (Some((blocker, _)), _) => {
                (CredentialOutcome::Blocked, Some(format!("kubelet gives up at Secret {}", blocker.name)))
            }
            _ if !login.is_usable() => (CredentialOutcome::Malformed, flaw),
            (_, expiry) => match (tried(case, attempts, &Offered::Given(login.id())), expiry) {
                ((CredentialOutcome::Accepted, _), _) => (CredentialOutcome::Accepted, None),
                (_, Some(expiry)) => (CredentialOutcome::Expired, Some(format!("since {expiry}"))),
                ((outcome, detail), None) => (outcome, flaw.or(detail)),
            },
        };
        credential(secret.source(), Some(login), outcome, detail)
    };
    matching.into_iter().map(of_login).collect()
}

fn tried(case: &Case, attempts: &[&Attempt], login: &Offered) -> (CredentialOutcome, Option<String>) {
    let mut with_login: Vec<&Attempt> = attempts.iter().copied().filter(|attempt| attempt.login == *login).collect();
    with_login.sort_by_key(|attempt| (!attempt.has_passed(Step::Auth), !attempt.login_sent, attempt.mirror));
    let Some(attempt) = with_login.first().filter(|attempt| attempt.login_sent) else {
        let was_not_asked =
            with_login.iter().any(|attempt| attempt.fault.as_ref().is_none_or(|fault| fault.step > Step::Auth));
        return (CredentialOutcome::Untested, was_not_asked.then(|| "the registry asked for no login".to_owned()));
    };
    let outcome = match attempt.fault_kind().and_then(|kind| fault::cause_of(case, kind)) {
        _ if attempt.has_passed(Step::Auth) => CredentialOutcome::Accepted,
        Some(Cause::CredentialsRejected) => CredentialOutcome::Rejected,
        Some(Cause::CredentialsExpired) => CredentialOutcome::Expired,
        Some(Cause::AccessDenied) => CredentialOutcome::Denied,
        _ => CredentialOutcome::Untested,
    };
    (outcome, None)
}
