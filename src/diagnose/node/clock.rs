//! A node's clock that makes a valid certificate look out of date.

use std::sync::LazyLock;

use jiff::Timestamp;
use regex::Regex;

use crate::diagnose::case::Case;
use crate::diagnose::replays::{Replays, Role};
use crate::diagnose::wording;
use crate::model::cause::{Cause, FixIn};
use crate::model::replay::{CertificateProblem, FaultKind, Step};
use crate::model::verdict::{Scope, Verdict, advice};
use crate::text;

/// An error may be as old as its event, so a clock in it must be off by more than this to count.
const OLDEST_ERROR_SECONDS: i64 = 2 * 3600;

pub fn wrong_clock(case: &Case, replays: &Replays) -> Option<Verdict> {
    static NODE_TIME: LazyLock<Regex> =
        LazyLock::new(|| text::pattern(r"current time ([0-9TZ:+-]+) is (?:before|after) ([0-9TZ:+-]+)"));
    let symptom = case.error.filter(|symptom| symptom.cause == Cause::CertificateExpired)?;
    let is_valid_now = |kind: &FaultKind| matches!(kind, FaultKind::Certificate(CertificateProblem::Dates, found) if (found.not_before..=found.not_after).contains(&case.now));
    let on_node = replays.node.filter(|node| node.faults().any(|(_, fault)| is_valid_now(&fault.kind)));
    let offset = on_node
        .map(|node| node.replay.clock_offset_seconds)
        .filter(|offset| offset.unsigned_abs() >= 60)
        .or_else(|| {
            replays.here.filter(|here| {
                here.replay.attempts.iter().any(|attempt| attempt.has_passed(Step::Tls)) && replays.node.is_none()
            })?;
            let node_time: Timestamp = NODE_TIME.captures(&symptom.text)?[1].parse().ok()?;
            Some(node_time.as_second() - case.now.as_second()).filter(|offset| offset.abs() > OLDEST_ERROR_SECONDS)
        })?;
    let direction = if offset < 0 { "behind" } else { "ahead" };
    let summary = format!(
        "The certificate is valid, but the node's clock is about {} {direction}.",
        wording::duration(offset.unsigned_abs())
    );
    let verdict = Verdict::new(Cause::CertificateExpired, summary)
        .with_fix(advice("Set the node's clock, and repair its time synchronisation."));
    let reproduced_from = on_node.map(|node| node.replay.from.clone());
    Some(Verdict {
        scope: Scope::Node,
        fix_in: FixIn::Node,
        reproduced_from,
        ..verdict.confirmed_if(on_node.is_some_and(|node| node.role == Role::FailingNode))
    })
}
