//! Rule 3: the summary names the mirror, and the file that put it there.

use crate::diagnose::replays::Reproduction;
use crate::model::cause::{Category, FixIn};
use crate::model::replay::FaultKind;
use crate::model::verdict::{Verdict, advice};

pub fn blame_mirror(found: &Reproduction, verdict: &mut Verdict) {
    let mirror = found.attempt.host();
    let file = found.attempt.source.as_deref().unwrap_or("the runtime's configuration");
    let upstream = found
        .unreachable_upstream
        .map(|fault| format!(", and the upstream {} is out of reach ({})", fault.host, fault.kind));
    verdict.say(format!("The node pulls through the mirror {mirror} (from {file}){}.", upstream.unwrap_or_default()));
    if matches!(found.fault.kind, FaultKind::NotFound(_)) && !verdict.fixes.iter().any(|fix| fix.verified) {
        verdict.fixes.insert(0, advice(format!("Copy the image to the mirror {mirror}.")));
        verdict.fix_in = FixIn::Registry;
    } else if matches!(verdict.cause.category(), Category::Network | Category::Tls) {
        verdict.fixes.push(advice(format!("If the mirror has moved or is retired, correct {file} on the node.")));
    }
}
