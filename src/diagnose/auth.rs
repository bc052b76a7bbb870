//! Rule 4: which of the many mistakes behind a 401 this one is.

use super::case::Case;
use super::replays::Reproduction;
use super::{commands, fault, secrets, wording};
use crate::model::cause::{Category, Cause, FixIn};
use crate::model::credentials::{Contents, Flaw, Login, host_matches};
use crate::model::node_report::Effect;
use crate::model::reference::{Reference, split_host_port};
use crate::model::replay::{FaultKind, Offered};
use crate::model::symptom::{Stage, Symptom};
use crate::model::verdict::{Verdict, advice};

/// Registries that nodes log in to by their cloud identity, as keys that match their hosts, with what grants access.
const CLOUD_REGISTRIES: [(&[&str], &str); 3] = [
    (
        &["*.dkr.ecr*.*.amazonaws.com", "*.dkr.ecr*.*.amazonaws.com.cn", "*.dkr-ecr*.*.on.aws"],
        "the node's IAM role ecr:BatchGetImage and ecr:GetDownloadUrlForLayer",
    ),
    (&["*.pkg.dev", "gcr.io", "*.gcr.io"], "the node's service account roles/artifactregistry.reader"),
    (&["*.azurecr.io", "*.azurecr.cn", "*.azurecr.us"], "the kubelet identity the AcrPull role"),
];

/// They answer alike for a private repository and for a missing one, also after a login.
const PUBLIC_REGISTRIES: [&str; 5] = ["docker.io", "ghcr.io", "quay.io", "registry.gitlab.com", "public.ecr.aws"];

/// Whether the error is a registry's refusal, which the pod's Secrets may explain.
pub fn is_refusal(cause: Cause) -> bool {
    cause.category() == Category::Auth
        && !matches!(cause, Cause::PullSecretMalformed | Cause::PullSecretNotFound | Cause::CredentialProviderFailed)
}

/// A registry that served the manifest has taken the login, whatever becomes of the blobs.
pub fn concerns_the_login(symptom: &Symptom) -> bool {
    is_refusal(symptom.cause) && symptom.stage != Stage::Blob
}

pub fn judge(case: &Case, image: &Reference, found: Option<&Reproduction>) -> Verdict {
    let symptom = case.error;
    let host = found.map(|found| found.fault.host.as_str()).or(symptom.and_then(|symptom| symptom.host.as_deref()));
    let seen = found.and_then(|found| fault::cause_of(case, &found.fault.kind));
    let unrefined = wording::generic(
        case,
        case.error_cause().filter(|&cause| is_refusal(cause)).or(seen).unwrap_or(Cause::Unauthorized),
        host,
    );
    if case.evidence.credentials.is_none() {
        let is_certain = symptom.is_some_and(|symptom| symptom.certain && !symptom.cause.is_unrefined());
        return mention_cloud(case, image, unrefined.confirmed_if(is_certain));
    }
    if let Some(found) =
        found.filter(|found| matches!(found.fault.kind, FaultKind::Status(_)) && !found.attempt.login_sent)
    {
        // A first answer of 403: the registry never asked who we are, so no Secret can matter.
        let summary =
            format!("{} refuses the pull before it asks for a login: {}.", found.fault.host, found.fault.kind);
        let fix = advice("Look for an IP rule at the registry, or for a firewall or proxy that answers in its place.");
        return Verdict::new(Cause::RegistryPolicyBlocked, summary)
            .with_fix(fix)
            .confirmed_if(found.confirmed && symptom.is_some());
    }

    let has_usable_login = case.logins.iter().any(Login::is_usable);
    // A mirror may never be given the pod's login.
    let was_sent = found.map_or(has_usable_login, |found| found.asked.faults().any(|(attempt, _)| attempt.login_sent));
    let mut verdict = match (was_sent, found) {
        (true, _) => sent(case, image, found).unwrap_or(unrefined),
        (false, Some(_)) if has_usable_login => unrefined,
        (false, _) => none_sent(case, image, found, unrefined),
    };
    if !case.is_sandbox() && !verdict.fixes.iter().any(|fix| fix.verified) {
        secrets::offer_unlisted(case, image, found, &mut verdict);
    }
    verdict
}

fn sent(case: &Case, image: &Reference, found: Option<&Reproduction>) -> Option<Verdict> {
    let faults = || {
        found
            .into_iter()
            .flat_map(|found| found.asked.faults().filter(|(attempt, _)| attempt.endpoint == found.attempt.endpoint))
    };
    let refused_for = |cause| {
        faults().find(|(attempt, fault)| attempt.login_sent && fault::cause_of(case, &fault.kind) == Some(cause))
    };
    let expired =
        case.logins.iter().find_map(|login| Some((login, login.expires().filter(|expiry| *expiry <= case.now)?)));
    let (registry, name) = (found.map_or(image.host.as_str(), |found| found.attempt.host()), image.name());

    let mut verdict = if let Some((login, expiry)) = expired {
        let summary = format!("The token in {} expired at {expiry}.", wording::source(&login.source));
        Verdict::new(Cause::CredentialsExpired, summary)
            .with_fix(commands::replace_login(case, image, login))
            .confirmed_if(true)
    } else if let Some(found) = found {
        let causes = [Cause::CredentialsExpired, Cause::CredentialsRejected, Cause::AccessDenied, Cause::Unauthorized];
        let (cause, (attempt, fault)) = causes.into_iter().find_map(|cause| Some((cause, refused_for(cause)?)))?;
        let login = case.login(&attempt.login);
        let whose = match (login, &attempt.login) {
            (Some(Login { source, .. }), _) | (None, Offered::Node { source }) => wording::source(source),
            _ => "the pod's Secret".to_owned(),
        };
        let reply = fault.kind.reply()?;
        let mut verdict = match (cause, login) {
            (Cause::AccessDenied, _) if PUBLIC_REGISTRIES.contains(&registry) || PUBLIC_REGISTRIES.contains(&&*image.host) => Verdict::new(
                Cause::NotFoundOrUnauthorized,
                format!("The login in {whose} works, and {name} doesn't exist or is closed to it; {registry} won't say which."),
            )
            .with_fix(advice(format!("Check the spelling of {name}, then give that account pull access to it."))),
            (Cause::AccessDenied, _) => {
                Verdict::new(cause, format!("{registry} accepts the login in {whose}, but refuses it {}: {reply}.", image.path))
                    .with_fix(advice(format!("Give that account pull access to {name}, and check that the repository exists.")))
            }
            (Cause::CredentialsRejected, Some(login)) => rejected(case, image, found, login, format!("{registry} rejects the login in {whose}")),
            (Cause::Unauthorized, Some(login)) if works_repaired(case, image, found, login) => rejected(case, image, found, login, format!("{registry} rejects the login in {whose}")),
            (Cause::Unauthorized, _) => {
                let summary = format!(
                    "{registry} refuses the login in {whose} for {}: {reply}. It doesn't show whether the login is \
                     wrong or only lacks access.",
                    image.path
                );
                let fix = format!("Check the password in {whose}, and that its account may pull {name}.");
                Verdict::new(cause, summary).with_fix(advice(fix))
            }
            (_, Some(login)) => Verdict::new(cause, format!("The token in {whose} has expired: {registry} answers {reply}."))
                .with_fix(commands::replace_login(case, image, login)),
            (_, None) => Verdict::new(cause, format!("{registry} rejects the login in {whose}: {reply}."))
                .with_fix(advice(format!("Put a working login for {registry} in {whose}."))),
        };
        if login.is_none() && cause != Cause::AccessDenied {
            verdict.fix_in = FixIn::Node;
        }
        verdict.confirmed_if(found.confirmed)
    } else {
        return unprobed(case, image);
    };

    let first_secret = case.logins.iter().find_map(Login::secret_name);
    if let (Some(found), Some(_)) = (found, first_secret)
        && matches!(
            verdict.cause,
            Cause::CredentialsExpired | Cause::CredentialsRejected | Cause::AccessDenied | Cause::Unauthorized
        )
        && found.asked.passes_with(case, image, &[])
    {
        verdict.say("The image needs no Secret, but kubelet tries without one only when none matches.");
        verdict.fixes.insert(0, commands::drop_secrets(case));
    } else if let Some(grant) = cloud_grant(image) {
        let fate = if !case.is_prediction() { "failed too" } else { "may still work" };
        verdict.note(format!(
            "The node's own cloud credentials, if it has any, {fate}. They need no Secret: give {grant}."
        ));
    }
    Some(verdict)
}

fn rejected(case: &Case, image: &Reference, found: &Reproduction, login: &Login, rejection: String) -> Verdict {
    let Some(flaw) = login.flaw else {
        return Verdict::new(Cause::CredentialsRejected, format!("{rejection}."))
            .with_fix(commands::replace_login(case, image, login));
    };
    let mut verdict = Verdict::new(Cause::CredentialsRejected, format!("{rejection}: {}.", wording::flaw(flaw)));
    if works_repaired(case, image, found, login) {
        return verdict.with_fix(commands::repair_login(case, login, flaw, true));
    }
    if login.repaired.is_some() {
        // Rule 2: the flaw doesn't explain the error, since the login fails without it too.
        verdict.summary = format!("{rejection}.");
        verdict.note(format!(
            "In {}, {}. Correcting only that did not help.",
            wording::source(&login.source),
            wording::flaw(flaw)
        ));
    }
    verdict.with_fix(commands::replace_login(case, image, login))
}

fn works_repaired(case: &Case, image: &Reference, found: &Reproduction, login: &Login) -> bool {
    let repaired = login.repaired.as_deref();
    repaired.is_some_and(|repaired| found.asked.passes_with(case, image, std::slice::from_ref(repaired)))
}

/// A login was sent, and no replay shows what became of it.
fn unprobed(case: &Case, image: &Reference) -> Option<Verdict> {
    let (login, flaw) =
        case.logins.iter().find_map(|login| Some((login, login.flaw.filter(|flaw| *flaw == Flaw::TrailingSpace)?)))?;
    let summary =
        format!("{} refuses the login in {}: {}.", image.host, wording::source(&login.source), wording::flaw(flaw));
    Some(Verdict::new(Cause::CredentialsRejected, summary).with_fix(commands::repair_login(case, login, flaw, false)))
}

fn none_sent(case: &Case, image: &Reference, found: Option<&Reproduction>, mut unrefined: Verdict) -> Verdict {
    let symptom = case.error;
    let config = found.map(|found| &found.asked.replay.config);
    if case.is_sandbox() {
        let summary = format!(
            "{} wants a login, and the runtime pulls the pause image without the pod's or kubelet's.",
            image.host
        );
        let fix = advice(
            "Point the runtime's sandbox image at a registry that needs no login, or preload and pin it on the node.",
        );
        let verdict = Verdict::new(Cause::CredentialsMissing, summary).with_fix(fix);
        return Verdict { fix_in: FixIn::Node, ..verdict.confirmed_if(found.is_some_and(|found| found.confirmed)) };
    }
    if let Some(secret) = case.secrets().iter().find(|secret| matches!(secret.contents, Contents::Unreadable(_))) {
        unrefined.say(format!("pulldoctor can't read Secret {}, so it can't tell why.", secret.name));
        return unrefined;
    }
    if let Some(provider) = config.and_then(|config| config.providers.first()).filter(|_| cloud_grant(image).is_none())
    {
        unrefined.say(format!(
            "The node's credential provider {provider} covers this image, and pulldoctor can't see what it returns."
        ));
        unrefined.fixes.insert(
            0,
            advice(format!("Look in kubelet's log for errors of {provider}, and check its identity's access.")),
        );
        return unrefined;
    }
    if cloud_grant(image).is_some() {
        return mention_cloud(case, image, unrefined);
    }
    if symptom.is_some_and(|symptom| symptom.sent_credentials == Some(true)) {
        unrefined.say("The pod has no login for it, so the one that failed is the node's own.");
        unrefined.fixes = vec![advice(
            "Renew the login in kubelet's config.json or the runtime's configuration, or give the pod a pull Secret.",
        )];
        return Verdict { fix_in: FixIn::Node, ..unrefined };
    }

    let serves_anonymous =
        found.is_some_and(|found| matches!(found.fault.kind, FaultKind::LoginRequired { after_token: true, .. }));
    let may_not_exist = serves_anonymous
        || PUBLIC_REGISTRIES.contains(&&*image.host)
        || unrefined.cause == Cause::NotFoundOrUnauthorized && found.is_none();
    let reproduced = found.is_some_and(|found| found.confirmed);
    let mut verdict = match secrets::why_none_was_sent(case, image) {
        Some(mut verdict) if may_not_exist => {
            verdict.note(format!(
                "{} answers the same for a repository that doesn't exist, so check the name too.",
                image.host
            ));
            verdict.confirmed_if(reproduced && (symptom.is_none() || !PUBLIC_REGISTRIES.contains(&&*image.host)))
        }
        Some(verdict) => verdict.confirmed_if(reproduced),
        None if may_not_exist => {
            let summary = format!(
                "{} is private or doesn't exist; {} won't say which without a login, and none was sent.",
                image.name(),
                image.host
            );
            let fix = advice(format!("Check the spelling of {}.", image.name()));
            Verdict::new(Cause::NotFoundOrUnauthorized, summary)
                .with_fix(fix)
                .with_fix(commands::create_and_list_secret(case, image))
                .confirmed_if(reproduced)
        }
        None => {
            let registry = found.map_or(image.host.as_str(), |found| found.attempt.host());
            let lacks = match (case.is_bare_image(), &case.evidence.unseen_logins) {
                (true, None) => "your Docker config has none for it",
                (true, Some(_)) => "none was sent",
                (false, _) => "the pod lists no pull Secret",
            };
            Verdict::new(Cause::CredentialsMissing, format!("{registry} wants a login, and {lacks}."))
                .with_fix(commands::create_and_list_secret(case, image))
                .confirmed_if(reproduced)
        }
    };
    if let Some(unread) =
        config.and_then(|config| config.findings.iter().find(|finding| finding.effect == Effect::UnreadLogins))
    {
        verdict.note(format!("{} {}.", unread.file, unread.problem));
    }
    verdict
}

pub fn cloud_grant(image: &Reference) -> Option<&'static str> {
    let host = split_host_port(&image.host).0;
    CLOUD_REGISTRIES.iter().find(|(keys, _)| keys.iter().any(|key| host_matches(key, host))).map(|(_, grant)| *grant)
}

fn mention_cloud(case: &Case, image: &Reference, mut verdict: Verdict) -> Verdict {
    let Some(grant) = cloud_grant(image).filter(|_| verdict.cause != Cause::CredentialsExpired) else { return verdict };
    let fix = if case.error.is_some_and(|symptom| symptom.sent_credentials == Some(false)) {
        verdict.say("Nodes normally log in to this registry with cloud credentials, and this one got none.");
        format!("Look in kubelet's log for an error of its credential provider, and give {grant} on {}.", image.name())
    } else {
        verdict.say("Nodes log in to this registry with cloud credentials, which pulldoctor can't see.");
        format!("Give {grant} on {}, and check that the repository exists.", image.name())
    };
    verdict.fixes.insert(0, advice(fix));
    verdict
}
