//! Verdicts on a pull that nobody has tried. No node's error vouches for them, so `Confirmed` is kept for a
//! failure that every node would meet.

use super::case::Case;
use super::replays::{Replays, depends_on_position};
use super::{auth, wording};
use crate::model::cause::{Category, Cause, Retry};
use crate::model::reference::Reference;
use crate::model::replay::Fault;
use crate::model::verdict::{Outcome, Verdict, advice};

pub fn never_pulled(case: &Case, image: &Reference) -> Option<Verdict> {
    let summary = format!("The pull policy is Never, so no registry is asked: each node must already have {image}.");
    case.evidence.subject.never_pulls.then(|| Verdict::new(Cause::Unknown, summary))
}

/// Where the replay shows no failure of the pull.
pub fn without_failure(case: &Case, replays: &Replays, image: &Reference) -> Verdict {
    let Some(attempt) = replays.here.and_then(|here| here.replay.attempts.last()) else {
        return Verdict::new(Cause::Unknown, format!("{} is no address that can be dialled.", image.host));
    };
    let is_leftover = |name: &str| case.evidence.leftover_secrets.iter().any(|leftover| leftover == name);
    let mut verdict = match (&attempt.fault, case.login(&attempt.login).filter(|_| attempt.login_sent)) {
        (Some(fault), _) => {
            Verdict::new(Cause::Unknown, format!("The replay stopped at {}: {}.", fault.host, fault.kind))
        }
        (None, Some(login)) if login.secret_name().is_some_and(is_leftover) => {
            let summary = format!(
                "It pulls with {}, which the running pod lists and its template and ServiceAccount don't. The next \
                 pod gets it only if a webhook adds it.",
                wording::source(&login.source)
            );
            Verdict::new(Cause::Unknown, summary)
        }
        (None, Some(login)) => passing(format!("{image} pulls with the login in {}.", wording::source(&login.source))),
        (None, None) => passing(format!("{image} pulls.")),
    };
    if image.is_loopback() && !case.is_bare_image() {
        verdict.note(format!("{} was asked on this machine. For a pod it means the node itself.", image.host));
    }
    verdict
}

fn passing(summary: String) -> Verdict {
    Verdict { outcome: Outcome::Pulls, ..Verdict::new(Cause::Unknown, summary) }
}

/// Allows for what a node has and this machine doesn't.
pub fn temper(case: &Case, replays: &Replays, image: &Reference, mut verdict: Verdict) -> Verdict {
    // Rules on the client's address or country answer so.
    let is_barred = |fault: &Fault| fault.kind.reply().is_some_and(|reply| matches!(reply.status, 403 | 451));
    let may_bar_us_alone = verdict.cause == Cause::RegistryPolicyBlocked
        && replays.here.is_some_and(|here| here.faults().any(|(_, fault)| is_barred(fault)));
    if depends_on_position(verdict.cause) || may_bar_us_alone {
        return seen_from_here(image, verdict.confirmed_if(false));
    }
    // Some registries hide a private repository behind a 404.
    let may_want_login = verdict.cause.category() == Category::Auth
        || matches!(verdict.cause, Cause::RepositoryNotFound | Cause::ImageNotFound);
    if !may_want_login {
        return verdict;
    }
    if let Some(login) = &case.evidence.own_login
        && replays.here.is_some_and(|here| here.passes_with(case, image, &[]))
    {
        let mut public = passing(format!("{image} pulls without a login."));
        public.note(format!("{} refuses your login in {}.", image.host, wording::source(&login.source)));
        return public;
    }
    if let Some(why) = &case.evidence.unseen_logins {
        verdict.say(why);
    }
    let nodes_log_in = auth::cloud_grant(image).is_some() && verdict.cause.category() == Category::Auth;
    let may_pull = case.evidence.unseen_logins.is_some() || case.has_unread_secret() || nodes_log_in;
    if may_pull || verdict.retry == Retry::MayHelp { verdict.confirmed_if(false) } else { verdict }
}

fn seen_from_here(image: &Reference, mut verdict: Verdict) -> Verdict {
    verdict.say("That was seen from this machine, and may not hold for the nodes.");
    let option = match verdict.cause {
        Cause::CertificateUntrusted => "If the nodes trust that CA, give it to pulldoctor with --ca-file.".to_owned(),
        Cause::PlainHttpRegistry => format!("If the nodes use HTTP for it, add --plain-http {}.", image.host),
        Cause::ProxyFailure => {
            verdict.fixes.clear();
            "Correct HTTPS_PROXY or NO_PROXY on this machine.".to_owned()
        }
        _ => return verdict,
    };
    verdict.fixes.insert(0, advice(option));
    verdict
}
