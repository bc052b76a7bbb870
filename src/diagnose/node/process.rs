//! Where the running runtime may differ from its files, which are all that the agent sees.

use jiff::SignedDuration;

use crate::diagnose::case::Case;
use crate::diagnose::replays::{Asked, Replays, got_an_answer};
use crate::model::cause::{Category, Cause, FixIn};
use crate::model::node_report::{Concern, Edit};
use crate::model::verdict::{Verdict, advice};

/// An edit that made the replay pass is no older than the last probe and a recovery together.
const RECENT: SignedDuration = SignedDuration::from_mins(15);

/// Whether the node's error shows a proxy that its replay didn't use, and so can't judge.
pub fn has_unseen_proxy(case: &Case, replays: &Replays) -> bool {
    let is_certain = |cause| case.error.is_some_and(|error| error.cause == cause && error.certain);
    is_certain(Cause::ProxyFailure) && replays.node.is_some_and(|node| !node.replay.config.has_proxy)
}

/// Says why the node's replay may not show its error.
pub fn explain_difference(case: &Case, replays: &Replays, verdict: &mut Verdict) {
    let Some(node) = replays.node else { return };
    let from = node.replay.from.prose();
    if has_unseen_proxy(case, replays) {
        verdict.say(format!("No file that the agent reads on {from} sets a proxy for this registry."));
        if node.replay.passes() {
            verdict.say("Without one, the pull works there.");
        }
        verdict.fix_in = FixIn::Node;
        verdict.fixes = vec![advice(format!(
            "Repair the proxy, or restart the runtime on {from}: it keeps the environment that it was started with. \
             If the proxy comes back, look for HTTPS_PROXY in whatever starts the runtime."
        ))];
    } else if !node.shows_the_error(case)
        && (matches!(verdict.cause.category(), Category::Network | Category::Tls)
            || verdict.cause == Cause::RuntimeConfigInvalid)
        && !case.error.is_some_and(got_an_answer)
        && let Some(edit) = last_edit(&node, verdict.cause)
    {
        verdict.note(reminder(&node, edit));
    }
}

/// For a replay that has begun to pass: the runtime may not have the edit that made it.
pub fn restart_reminder(case: &Case, replays: &Replays, cause: Cause) -> Option<String> {
    let node = replays.node?;
    let edit = last_edit(&node, cause)?;
    let age = case.now.as_second().saturating_add(node.replay.clock_offset_seconds) - edit.at.as_second();
    (age < RECENT.as_secs() && cause.category() != Category::Auth).then(|| reminder(&node, edit))
}

fn last_edit<'a>(node: &Asked<'a>, cause: Cause) -> Option<&'a Edit> {
    let bears = |edit: &&Edit| edit.concern != Concern::Trust || cause == Cause::CertificateUntrusted;
    node.replay.config.read_at_start.iter().filter(bears).max_by_key(|edit| edit.at)
}

fn reminder(node: &Asked, Edit { file, at, .. }: &Edit) -> String {
    format!(
        "The runtime reads {file} only when it starts. Restart it on {} unless that was done after the last change, at {at:.0}.",
        node.replay.from.prose()
    )
}
