//! Compares the failing node with the other positions.

use crate::diagnose::case::Case;
use crate::diagnose::replays::{Asked, Replays, Role, depends_on_position};
use crate::model::cause::{Category, Cause, FixIn};
use crate::model::evidence::{Position, Purpose};
use crate::model::replay::{Depth, FaultKind, Step};
use crate::model::verdict::{Confidence, Scope, Verdict};

pub fn set_scope<'a>(case: &Case<'a>, replays: &mut Replays<'a>, verdict: &mut Verdict) {
    if verdict.scope != Scope::Unknown || case.evidence.here.is_none() || case.is_prediction() {
        return;
    }
    let (cause, category) = (verdict.cause, verdict.cause.category());
    let has_mirror = replays.node.is_some_and(|node| node.has_mirror());
    // The controller has no node's files or network, so it may fail for reasons of its own.
    let takes_a_node =
        has_mirror || matches!(category, Category::Network | Category::Tls) || cause == Cause::RuntimeConfigInvalid;
    let may_differ = depends_on_position(cause) || has_mirror || cause == Cause::RuntimeConfigInvalid;
    // A node that passes now may have met a fault that has ended since, wherever it was.
    let is_over = replays.node.is_some_and(|node| node.replay.passes());
    let fails_here = replays.here.is_some_and(|here| here.shows_the_error(case));
    if let (Some(image), Some(node)) = (&case.image, replays.node)
        && may_differ
        && !is_over
        && (takes_a_node || !fails_here)
    {
        let plan = case.plan(image, &[], node.depth.max(Depth::Manifest));
        for name in &case.evidence.comparison_nodes {
            let other =
                Asked::new(case, Role::Comparison, Position::Node(name.clone()), Purpose::Compare, plan.clone());
            replays.others.extend(other);
            if case.has_open_questions() || other.is_some_and(|other| gets_through(&other, replays.node)) {
                break;
            }
        }
    }

    // A bare connection to the upstream says nothing of a mirror or a proxy.
    let is_bypassed = cause == Cause::ProxyFailure || (has_mirror && cause != Cause::RuntimeConfigInvalid);
    let here = replays.here.filter(|here| here.depth > Depth::Connect || !is_bypassed);
    let is_alike = |other: &Asked| match case.error {
        _ if cause == Cause::RuntimeConfigInvalid => has_same_mistake(other, replays.node),
        Some(_) => other.shows_the_error(case) || (other.role == Role::Comparison && fails_alike(other, replays.node)),
        None => fails_alike(other, replays.best()),
    };
    let all_answered = replays.others.len() == case.evidence.comparison_nodes.len();
    let elsewhere = match replays.others.last() {
        Some(last) if gets_through(last, replays.node) => Some(*last),
        Some(_) if all_answered || here.as_ref().is_some_and(is_alike) => replays.others.iter().copied().find(is_alike),
        Some(_) => None,
        None => here,
    };
    let is_over = is_over || !(case.fails_now() || verdict.reproduced_from.is_some());
    let was_met_on_the_way = matches!(category, Category::Network | Category::Tls) || verdict.reproduced_from.is_some();
    let is_in_the_spec = verdict.fix_in == FixIn::Workload && category != Category::Node && !cause.is_unrefined();
    verdict.scope = match (cause, elsewhere) {
        (Cause::NodeDiskFull | Cause::PullQpsExceeded | Cause::ImageNeverPull, _) => Scope::Node,
        (Cause::PlatformMismatch | Cause::Unknown, _) => Scope::Unknown,
        (_, Some(other)) if may_differ && was_met_on_the_way && !is_over && gets_through(&other, replays.node) => {
            let how = if other.depth == Depth::Connect { "A connection works" } else { "It works" };
            verdict.say(format!("{how} from {}.", other.replay.from.prose()));
            if other.replay.from == Position::Local {
                verdict.confidence = verdict.confidence.min(Confidence::Likely);
            }
            Scope::Node
        }
        (Cause::RuntimeConfigInvalid, Some(other)) if has_same_mistake(&other, replays.node) => Scope::Cluster,
        (Cause::RuntimeConfigInvalid, _) => Scope::Unknown,
        // The pause image is named by the node, not by the pod.
        _ if case.is_sandbox() && is_in_the_spec => Scope::Unknown,
        (_, Some(other)) if is_alike(&other) && other.replay.from != Position::Local => Scope::Cluster,
        _ if is_in_the_spec && !has_mirror => Scope::Cluster,
        _ => Scope::Unknown,
    };

    if verdict.scope == Scope::Node && category == Category::Network {
        verdict.fix_in = FixIn::Node;
        if cause == Cause::DnsFailure && replays.others.is_empty() && !has_mirror {
            verdict.note("Nodes don't use cluster DNS, so a Service's name resolves in pods and not for the runtime.");
        }
    }
}

/// A comparison is anonymous, so being asked for a login counts, unless the node got that far too.
fn gets_through(other: &Asked, node: Option<Asked>) -> bool {
    let node_stops_earlier = node.is_none_or(|node| node.faults().all(|(_, fault)| fault.step < Step::Auth));
    let is_asked_for_login = other.faults().any(|(_, fault)| matches!(fault.kind, FaultKind::LoginRequired { .. }));
    other.replay.passes() || (node_stops_earlier && is_asked_for_login)
}

fn fails_alike(other: &Asked, node: Option<Asked>) -> bool {
    node.is_some_and(|node| node.faults().any(|(_, theirs)| other.faults().any(|(_, ours)| ours == theirs)))
}

/// Findings are sorted with the gravest first.
fn has_same_mistake(other: &Asked, node: Option<Asked>) -> bool {
    let gravest = node.and_then(|node| node.replay.config.findings.first());
    gravest.is_some_and(|mistake| other.replay.config.findings.contains(mistake))
}
