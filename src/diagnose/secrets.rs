//! What the pod's Secrets, and the namespace's others, say about a refused pull.

use super::case::Case;
use super::replays::{Asked, Reproduction, Role};
use super::{auth, commands, wording};
use crate::model::cause::{Category, Cause, Retry};
use crate::model::credentials::{Contents, Credentials, Login, PullSecret, Unused, key_matches, near_miss};
use crate::model::evidence::{Position, Purpose, Unlisted};
use crate::model::reference::Reference;
use crate::model::replay::{Depth, FaultKind};
use crate::model::report::{Credential, CredentialOutcome};
use crate::model::verdict::{Confidence, Verdict, advice};
use crate::text;

/// Each try is a login that may fail, and registries lock accounts.
const MAX_TRIED: usize = 3;

/// One undecodable Secret stops kubelet before it contacts any registry.
pub fn undecodable(case: &Case) -> Option<Verdict> {
    let explains_the_error =
        |cause| matches!(cause, Cause::PullSecretMalformed | Cause::Unknown) || auth::is_refusal(cause);
    let credentials =
        case.evidence.credentials.as_ref().filter(|_| case.error_cause().is_none_or(explains_the_error))?;
    let (secret, error) = credentials.undecodable()?;
    let others = if case.secrets().len() > 1 { " That stops it from using the pod's other Secrets too." } else { "" };
    let summary = format!("Kubelet can't decode Secret {}: {error}.{others}", secret.name);
    let image = case.image.as_ref()?;
    let fix = match &error.key {
        Some(key) if key_matches(key, image) => commands::replace_entry(case, image, &secret.source(), key),
        Some(key) => commands::remove_entry(case, &secret.source(), key),
        None => commands::recreate_secret(case, image, &secret.name),
    };
    let verdict = Verdict::new(Cause::PullSecretMalformed, summary).with_fix(fix).confirmed_if(true);
    Some(
        verdict.with_fix(advice(format!(
            "If the pod doesn't need Secret {}, remove it from imagePullSecrets.",
            secret.name
        ))),
    )
}

/// Rule 4, where the pod lists Secrets and kubelet sent nothing. `None` if it lists none.
pub fn why_none_was_sent(case: &Case, image: &Reference) -> Option<Verdict> {
    let (secrets, registry) = (case.secrets(), &image.host);
    if let Some(secret) = secrets.iter().find(|secret| secret.contents == Contents::NotFound) {
        let summary = format!(
            "{registry} wants a login, and the pod's pull Secret {} does not exist in its namespace.",
            secret.name
        );
        return Some(Verdict::new(Cause::PullSecretNotFound, summary).with_fix(commands::create_secret(
            case,
            image,
            &secret.name,
        )));
    }
    if let Some(secret) = secrets.iter().find(|secret| fills_itself(secret)) {
        let summary = format!(
            "Secret {} is still empty. OpenShift fills it shortly, and kubelet retries by itself.",
            secret.name
        );
        let fix =
            advice("No action is needed. If it stays empty, check OpenShift's controller manager and image registry.");
        return Some(Verdict {
            retry: Retry::MayHelp,
            ..Verdict::new(Cause::CredentialsMissing, summary).with_fix(fix)
        });
    }
    for secret in secrets {
        let (problem, fix) = match &secret.contents {
            Contents::Unused(Unused::Empty) => continue,
            Contents::Unused(unused @ Unused::WrongType { holds_config: true, .. }) => {
                (unused.to_string(), commands::retype_secret(case, &secret.name))
            }
            Contents::Unused(unused @ (Unused::MissingWrapper | Unused::ExtraWrapper)) => {
                (unused.to_string(), commands::rewrap_secret(case, &secret.name, *unused == Unused::MissingWrapper))
            }
            Contents::Unused(unused) => (unused.to_string(), commands::recreate_secret(case, image, &secret.name)),
            _ => match case
                .logins
                .iter()
                .find(|login| login.source == secret.source())
                .and_then(|login| Some((login, login.flaw?)))
            {
                Some((login, flaw)) => {
                    (format!("matches, but {}", wording::flaw(flaw)), commands::replace_login(case, image, login))
                }
                None => continue,
            },
        };
        let summary = format!("{registry} wants a login, and kubelet sends none: Secret {} {problem}.", secret.name);
        return Some(Verdict::new(Cause::PullSecretMalformed, summary).with_fix(fix));
    }

    let entries = || secrets.iter().flat_map(PullSecret::entries);
    if let Some((login, why)) = entries().find_map(|login| Some((login, near_miss(&login.key, image)?))) {
        let summary = format!(
            "The key '{}' in {} doesn't match {}: {why}.",
            wording::key(&login.key),
            wording::source(&login.source),
            image.name()
        );
        return Some(Verdict::new(Cause::PullSecretMismatch, summary).with_fix(commands::add_key(case, image, login)));
    }
    let names: Vec<&str> = secrets.iter().map(|secret| secret.name.as_str()).collect();
    let keys: Vec<String> = entries().map(|login| wording::key(&login.key)).collect();
    let holds = if keys.is_empty() { "nothing".to_owned() } else { format!("only {}", text::list(&keys, 3)) };
    let summary =
        format!("{registry} wants a login, and the pod's pull Secrets ({}) cover {holds}.", text::list(&names, 3));
    (!secrets.is_empty()).then(|| {
        Verdict::new(Cause::PullSecretMismatch, summary).with_fix(commands::create_and_list_secret(case, image))
    })
}

/// Rule 2 for pasted text: kubelet warns of a missing Secret whether or not the pull needs it.
pub fn mention_missing(case: &Case, verdict: &mut Verdict) {
    let names = &case.evidence.missing_secrets;
    let secrets = match names.len() {
        0 => return,
        1 => format!("Secret {}", text::list(names, 1)),
        _ => format!("Secrets {}", text::list(names, 5)),
    };
    let fix = advice(format!("Create {secrets} in the pod's namespace, or correct the pod's imagePullSecrets."));
    if verdict.cause == Cause::PullSecretNotFound {
        verdict.summary =
            format!("Kubelet can't find the pull {secrets}. That matters only if the image needs a login.");
        verdict.fixes = vec![fix];
    } else if auth::is_refusal(verdict.cause) || verdict.cause == Cause::Unknown {
        verdict.say(format!("Kubelet can't find the pod's pull {secrets}, which may be why."));
        verdict.fixes.insert(0, fix);
    } else {
        verdict.note(format!("Kubelet can't find the pod's pull {secrets}, but that doesn't explain this error."));
    }
}

/// OpenShift makes `ACCOUNT-dockercfg-RANDOM` as `{}`, and fills it later.
fn fills_itself(secret: &PullSecret) -> bool {
    secret.contents == Contents::Unused(Unused::Empty) && secret.name.contains("-dockercfg-")
}

/// Some registries give a stranger a token, and then say 404 of whatever is private.
pub fn consider_hidden(case: &Case, image: &Reference, found: &Reproduction, verdict: &mut Verdict) {
    if case.is_sandbox() || found.attempt.mirror || case.evidence.credentials.is_none() {
        return;
    }
    offer_unlisted(case, image, Some(found), verdict);
    if verdict.cause.category() != Category::Content {
        return;
    }
    const DOUBT: &str = "No login was sent, and some registries answer the same for a private repository.";
    let was_meant_for_it = |secret: &PullSecret| match &secret.contents {
        Contents::Entries { logins, .. } => logins.iter().any(|login| near_miss(&login.key, image).is_some()),
        _ => true,
    };
    match why_none_was_sent(case, image).filter(|_| case.secrets().iter().any(was_meant_for_it)) {
        Some(unsent) => {
            verdict.confidence = Confidence::Likely;
            verdict.say(DOUBT);
            verdict.fixes.extend(unsent.fixes);
        }
        None => verdict.note(DOUBT),
    }
}

/// Looks in the namespace for a Secret that would work if the pod listed it.
pub fn offer_unlisted(case: &Case, image: &Reference, found: Option<&Reproduction>, verdict: &mut Verdict) {
    if case.is_resolved_by_node {
        return;
    }
    let Some(unlisted) =
        case.unlisted_secrets().filter(|_| verdict.retry == Retry::WontHelp || verdict.cause.is_unrefined())
    else {
        return;
    };
    let logins = |secret: &PullSecret| -> Vec<Login> {
        let is_live = |login: &Login| login.is_usable() && login.expires().is_none_or(|expiry| expiry > case.now);
        let is_new = |login: &Login| case.logins.iter().all(|own| own.id() != login.id());
        Credentials { secrets: vec![secret.clone()] }.logins(image).into_iter().filter(is_live).filter(is_new).collect()
    };
    let candidates = || unlisted.secrets.iter().filter(|secret| !logins(secret).is_empty());

    // Only the controller tries such a Secret, and only at the image's own registry.
    let may_try = case.evidence.here == Some(Position::Cluster) && !image.is_loopback();
    let ask = |purpose, logins: &[Login]| {
        let plan = case.plan(image, logins, Depth::Manifest);
        Asked::new(case, Role::Here, Position::Cluster, purpose, plan).map(|asked| asked.replay)
    };
    let before = may_try.then(|| ask(Purpose::Reproduce, &case.logins)).flatten();
    let is_refusal = |kind: &FaultKind| kind.reply().is_some() || matches!(kind, FaultKind::NotFound(_));
    let is_refused_here = before.is_some_and(|replay| {
        replay.attempts.iter().any(|attempt| attempt.fault_kind().is_some_and(is_refusal)) && !replay.passes()
    });
    let mut working = None;
    for secret in candidates().take(MAX_TRIED).filter(|_| is_refused_here) {
        match ask(Purpose::TryFix, &logins(secret)) {
            Some(replay) if replay.passes() => working = Some(secret),
            Some(_) => continue,
            None => return,
        }
        break;
    }
    let late =
        unlisted.secrets.iter().find(|secret| fills_itself(secret) && unlisted.account_secrets.contains(&secret.name));
    let Some(secret) = working.or(candidates().next().filter(|_| !is_refused_here)).or(late) else { return };
    let verified = working.is_some() && found.is_some_and(|found| !found.attempt.mirror);
    offer(case, image, unlisted, secret, verified, verdict);
}

fn offer(
    case: &Case,
    image: &Reference,
    unlisted: &Unlisted,
    secret: &PullSecret,
    verified: bool,
    verdict: &mut Verdict,
) {
    let (name, account) = (&secret.name, case.evidence.subject.service_account.as_deref().unwrap_or_default());
    let works = if verified { "works" } else { "may work" };
    // Secrets that the template doesn't list are what the ServiceAccount had when the pod was admitted.
    let template = case.evidence.subject.owner.as_ref().and_then(|owner| owner.template_secrets.as_ref());
    let inherits = template.map_or(case.secrets().is_empty(), Vec::is_empty);
    let is_open = verdict.cause.is_unrefined() || verdict.cause.category() == Category::Content;
    let (reason, fix) = match (unlisted.account_secrets.contains(name), inherits) {
        (true, true) => (
            format!("The pod was admitted before ServiceAccount {account} had Secret {name}, which {works}."),
            commands::recreate_pods(case, verified),
        ),
        (true, false) => (
            format!(
                "ServiceAccount {account} has Secret {name}, which {works}, but a pod that lists any Secret gets none of its account's."
            ),
            commands::list_secret(case, name, verified),
        ),
        (false, _) => (
            format!("Secret {name} in this namespace {works}, but the pod doesn't list it."),
            commands::list_secret(case, name, verified),
        ),
    };
    let own = case.logins.iter().find(|login| login.is_usable());
    let lead = match own {
        _ if case.has_unread_secret() => None,
        Some(own) if verified && verdict.cause == Cause::NotFoundOrUnauthorized => Some((
            Cause::AccessDenied,
            format!("{} is closed to the login in {}.", image.name(), wording::source(&own.source)),
        )),
        None if (verified && is_open) || (case.secrets().is_empty() && fills_itself(secret)) => {
            Some((Cause::CredentialsMissing, format!("{} wants a login, and the pod has none for it.", image.host)))
        }
        _ => None,
    };
    if let Some((cause, summary)) = lead {
        *verdict = Verdict { notes: std::mem::take(&mut verdict.notes), ..Verdict::new(cause, summary) };
    }
    if verified && !verdict.cause.is_unrefined() {
        verdict.confidence = Confidence::Confirmed;
    }
    if verified || verdict.cause == Cause::CredentialsMissing || !is_open {
        verdict.say(reason);
        verdict.fixes.insert(0, fix);
    } else {
        verdict.note(reason);
        verdict.fixes.push(fix);
    }
    let detail = Some(format!("the pod doesn't list it; it {works}"));
    verdict.credentials.push(Credential {
        source: secret.source(),
        key: None,
        outcome: CredentialOutcome::NotListed,
        detail,
    });
}
