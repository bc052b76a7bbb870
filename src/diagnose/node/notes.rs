//! What the node's agent saw beside the cause, or why it wasn't asked.

use super::config;
use crate::diagnose::case::Case;
use crate::diagnose::replays::{Replays, Role, depends_on_position};
use crate::model::cause::{Category, Cause};
use crate::model::evidence::{AgentStatus, Position};
use crate::model::node_report::Effect;
use crate::model::reference::Reference;
use crate::model::verdict::Verdict;

pub fn add_notes(case: &Case, replays: &Replays, verdict: &mut Verdict) {
    let node_name = case.evidence.node.as_ref().map_or("the node", |node| &node.name);
    if case.evidence.node.as_ref().is_some_and(|node| node.disk_pressure) {
        match verdict.cause.category() {
            Category::Node => verdict.say(format!("Node {node_name} reports DiskPressure.")),
            _ => verdict.note(format!("Node {node_name} reports DiskPressure.")),
        }
    }
    let Some(node) = replays.node else {
        let would_tell_more = verdict.reproduced_from.is_none() || depends_on_position(verdict.cause);
        let was_replayable = replays.here.is_some()
            || case.is_resolved_by_node
            || case.image.as_ref().is_some_and(Reference::is_loopback);
        if !(would_tell_more && was_replayable && case.evidence.here == Some(Position::Cluster)) {
            return;
        }
        return verdict.note(match &case.evidence.agent {
            AgentStatus::NotInstalled => "The node's mirrors, CAs, proxy and network were not seen. The node agent (agent.enabled=true) would show them.".to_owned(),
            AgentStatus::StandIn(_) => "This node was not probed, because others were sampled for the same image.".to_owned(),
            AgentStatus::NotConnected | AgentStatus::Ready => format!("The agent on {node_name} has not answered, so the node's own view is missing."),
        });
    };
    if node.role == Role::StandIn {
        verdict.note(format!(
            "This node was not probed. The replay is from {}, where the same image fails with the same error.",
            node.replay.from.prose()
        ));
    }
    let config = &node.replay.config;
    for finding in &config.findings {
        let is_worth_saying = match finding.effect {
            // One with a fix is broken, and not merely out of the agent's sight.
            Effect::Unread => finding.fix.is_some() || config::bears_on(finding, &node, verdict.cause),
            effect => effect != Effect::UnreadLogins,
        };
        if is_worth_saying && !verdict.summary.contains(&finding.problem) {
            verdict.note(format!("{} {}.", finding.file, finding.problem));
        }
    }
    for (attempt, fault) in node.faults().filter(|(attempt, _)| attempt.mirror) {
        if !verdict.summary.contains(attempt.host()) {
            verdict.note(format!("The mirror {} fails too: {}.", attempt.endpoint, fault.kind));
        }
    }
    if !config.runtime_tested && (verdict.cause == Cause::RuntimeConfigInvalid || node.has_mirror()) {
        verdict.note(
            "The replay follows this runtime version's source, and has not been compared with the runtime itself.",
        );
    }
}
