//! Verdicts on a failure that no longer shows.

use super::case::Case;
use super::history::{Doubt, is_nodes_own};
use super::replays::{Asked, Replays};
use super::{commands, node, wording};
use crate::model::cause::{FixIn, Retry};
use crate::model::evidence::Position;
use crate::model::replay::Depth;
use crate::model::verdict::{Confidence, Health, Outcome, Recovery, Scope, Verdict};

pub fn old_error(case: &Case, passing: Asked, mut verdict: Verdict) -> Verdict {
    let from = &passing.replay.from;
    let age = match case.evidence.last_failed_at {
        Some(at) if *from == Position::Local => {
            format!("is {} old", wording::duration(case.now.duration_since(at).as_secs().unsigned_abs()))
        }
        // A stored age would soon be untrue.
        Some(at) => format!("is from {at:.0}"),
        None => "may be old".to_owned(),
    };
    let is_whole = passing.replay.passes() && passing.depth > Depth::Connect;
    let works = if is_whole { "the pull passes" } else { "a connection works" };
    verdict.summary = format!(
        "It may be over: the error {age}, and {works} from {} now. If it fails again, the fault is the node's own. It was: {}",
        from.prose(),
        verdict.summary
    );
    verdict.recovery = Some(Recovery { since: case.passing_since().unwrap_or(case.now), failure_summary: None });
    if verdict.fix_in != FixIn::Node {
        verdict.fixes.clear();
    }
    may_be_over(case, verdict)
}

fn may_be_over(case: &Case, mut verdict: Verdict) -> Verdict {
    verdict.fixes.insert(0, commands::retry_now(case));
    Verdict {
        outcome: Outcome::MayBeOver,
        confidence: verdict.confidence.min(Confidence::Likely),
        scope: Scope::Unknown,
        retry: Retry::MayHelp,
        health: Health { reference_valid: Some(true), ..Health::default() },
        ..verdict
    }
}

pub fn ended(case: &Case, replays: &Replays, earlier: &Verdict, doubt: Option<Doubt>, found: Verdict) -> Verdict {
    let since = case.passing_since().unwrap_or(case.now);
    let failure_summary = match earlier.outcome {
        Outcome::Fails => Some(earlier.summary.clone()),
        _ => earlier.recovery.as_ref().and_then(|recovery| recovery.failure_summary.clone()),
    };
    let generic = || wording::generic(case, earlier.cause, earlier.endpoint.as_deref()).summary;
    let was = failure_summary.clone().unwrap_or_else(generic);
    let lead = match doubt {
        None => "Fixed: the step that failed now passes, and kubelet will retry within five minutes.".to_owned(),
        Some(Doubt::Unconfirmed) => "It may be over: the step that failed has passed, but the whole pull could not be confirmed from where it failed.".to_owned(),
        Some(Doubt::NodeNotAsked(node)) => format!("It may be over: the pull passes where it was replayed, but node {node} failed too and can't be asked."),
    };
    let is_stored = failure_summary.is_none() && doubt.is_none() && earlier.outcome.passes();
    let verdict = Verdict {
        summary: if is_stored { earlier.summary.clone() } else { format!("{lead} It was: {was}") },
        outcome: Outcome::Recovering { since },
        recovery: Some(Recovery { since, failure_summary }),
        retry: Retry::MayHelp,
        fixes: Vec::new(),
        notes: node::restart_reminder(case, replays, earlier.cause).into_iter().collect(),
        credentials: found.credentials,
        probes: found.probes,
        health: Health::PASSING,
        ..earlier.clone()
    };
    match doubt {
        None => verdict,
        Some(_) if is_nodes_own(earlier) => may_be_over(case, Verdict { fix_in: FixIn::Node, ..verdict }),
        Some(_) => may_be_over(case, verdict),
    }
}
