//! What the last verdict on the same error adds: recovery, and protection from a worse look.

use jiff::SignedDuration;

use super::case::Case;
use super::node;
use super::replays::Replays;
use crate::model::cause::{Category, Cause, Retry};
use crate::model::replay::Depth;
use crate::model::verdict::{Confidence, Health, Outcome, Verdict};

/// Kubelet's back-off ends at five minutes. A pod that fails for longer than this after a fix wasn't fixed.
const MAX_RECOVERY: SignedDuration = SignedDuration::from_mins(7);
const RECOVERING: &str = "Fixed: the step that failed now passes, and kubelet will retry within five minutes. It was: ";

pub fn reconcile(case: &Case, replays: &Replays, mut verdict: Verdict) -> Verdict {
    if case.has_open_questions() {
        verdict.confidence = verdict.confidence.min(Confidence::Likely);
    }
    let Some(earlier) = &case.evidence.earlier else { return verdict };
    if case.has_open_questions() {
        return earlier.clone();
    }
    let passes_since = if let Outcome::Recovering { since } = earlier.outcome { Some(since) } else { None };
    if passes_since.is_some_and(|since| case.now.duration_since(since) > MAX_RECOVERY) {
        return verdict;
    }

    // Rule 6: only the position that reproduced the failure can show that it has ended.
    let witness = replays.all().find(|asked| Some(&asked.replay.from) == earlier.reproduced_from.as_ref());
    if let Some(witness) = witness.filter(|witness| witness.replay.passes() && verdict.reproduced_from.is_none()) {
        let only_connected = Health { reference_valid: Some(true), ..Health::default() };
        return Verdict {
            summary: format!("{RECOVERING}{}", earlier.summary.trim_start_matches(RECOVERING)),
            outcome: Outcome::Recovering { since: passes_since.unwrap_or(case.now) },
            retry: Retry::MayHelp,
            fixes: Vec::new(),
            notes: node::restart_reminder(case, replays, earlier.cause).into_iter().collect(),
            credentials: verdict.credentials,
            probes: verdict.probes,
            health: if witness.depth == Depth::Connect { only_connected } else { Health::PASSING },
            ..earlier.clone()
        };
    }

    // These causes come from the Secrets alone, so they would have been found again if they still held.
    let is_outdated = passes_since.is_some()
        || (earlier.cause.category() == Category::Auth
            && !matches!(earlier.cause, Cause::CredentialsRejected | Cause::AccessDenied)
            && earlier.credentials != verdict.credentials);
    let strength = |verdict: &Verdict| (!verdict.cause.is_unrefined(), verdict.reproduced_from.is_some());
    let lost_its_witness =
        witness.is_none() && earlier.reproduced_from.as_ref().is_some_and(|from| from.node_name().is_some());
    let is_worse = strength(&verdict) < strength(earlier)
        || (lost_its_witness && replays.node.is_none() && earlier.cause.category() != Category::Auth);
    if is_worse && !is_outdated { earlier.clone() } else { verdict }
}
