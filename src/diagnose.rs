//! From evidence to a verdict. Nothing here does I/O or knows a Kubernetes type.
//!
//! "Rule N" in this module means the rule of evidence of that number in `docs/architecture.md`.

mod auth;
mod case;
mod commands;
mod content;
mod credential_report;
mod fault;
mod history;
mod node;
mod prediction;
mod recovery;
mod replays;
mod report;
mod secrets;
#[cfg(test)]
mod tests;
mod wording;

use jiff::Timestamp;

use self::case::Case;
use self::history::Change;
use self::replays::Replays;
pub use self::wording::duration;
use crate::model::cause::{Category, Cause};
use crate::model::evidence::{Evidence, Question};
use crate::model::reference::Reference;
use crate::model::verdict::{Confidence, Outcome, Verdict};

/// The best verdict so far, and the questions whose answers could improve it.
pub fn diagnose(evidence: &Evidence, now: Timestamp) -> (Verdict, Vec<Question>) {
    let case = Case::new(evidence, now);
    let mut replays = Replays::ask(&case);
    let mut found = find(&case, &replays);
    node::set_scope(&case, &mut replays, &mut found);
    let complete = |case: &Case, replays: &Replays, mut verdict: Verdict| {
        report::complete(case, replays, &mut verdict);
        verdict
    };
    let completed = complete(&case, &replays, found.clone());
    let mut verdict = match history::assess(&case, &replays, &completed) {
        Change::None => completed,
        Change::KeepEarlier(earlier) => return (earlier.clone(), case.into_questions()),
        Change::OldError(passing) => {
            let verdict = complete(&case, &replays, Verdict { outcome: Outcome::MayBeOver, ..found });
            recovery::old_error(&case, passing, verdict)
        }
        Change::Ended { earlier, doubt, replays } => {
            recovery::ended(&case, &replays, earlier, doubt, complete(&case, &replays, found))
        }
        Change::StillFails(mut replays) => {
            let is_same_error = replays.best().is_some_and(|best| best.shows_the_error(&case));
            let case = if is_same_error { case.clone() } else { case.without_error() };
            let mut verdict = find(&case, &replays);
            node::set_scope(&case, &mut replays, &mut verdict);
            if !is_same_error {
                verdict
                    .note("Kubelet's last error no longer shows in the replay. This is what its next try will meet.");
            }
            complete(&case, &replays, verdict)
        }
    };
    if case.has_open_questions() {
        verdict.confidence = verdict.confidence.min(Confidence::Likely);
    }
    (report::make_safe(&case, verdict), case.into_questions())
}

fn find(case: &Case, replays: &Replays) -> Verdict {
    let Some(image) = &case.image else {
        let invalid = case.evidence.subject.image.as_deref().and_then(|image| Reference::parse(image).err());
        return match (invalid, case.error_cause()) {
            (Some(invalid), None | Some(Cause::InvalidImageName)) => content::invalid_name(case, &invalid),
            _ => by_error(case),
        };
    };
    let settled = secrets::undecodable(case).or_else(|| prediction::never_pulled(case, image));
    if let Some(verdict) = settled.or_else(|| node::misconfiguration(case, replays)) {
        return verdict;
    }
    match replays.reproduction(case) {
        Some(found) if case.is_prediction() => {
            prediction::temper(case, replays, image, fault::judge(case, image, &found))
        }
        Some(found) => fault::judge(case, image, &found),
        None if case.error.is_some_and(auth::concerns_the_login) => auth::judge(case, image, None),
        None if case.is_prediction() => prediction::without_failure(case, replays, image),
        None => by_error(case),
    }
}

/// What the node's error supports by itself.
fn by_error(case: &Case) -> Verdict {
    let Some(symptom) = case.error else { return wording::generic(case, Cause::Unknown, None) };
    let mut verdict = wording::generic(case, node::reread(case, symptom), symptom.host.as_deref());
    if let (Some(no_such_host), Some(host)) = (symptom.no_such_host, verdict.endpoint.clone()) {
        fault::dns(&host, no_such_host, &mut verdict);
    }
    let is_certain = symptom.certain && verdict.cause == symptom.cause && !symptom.cause.is_unrefined();
    if symptom.via_mirror && verdict.cause.category() != Category::Node {
        verdict.say("That answer came from a mirror which the node is configured to use.");
    }
    verdict.confirmed_if(is_certain)
}
