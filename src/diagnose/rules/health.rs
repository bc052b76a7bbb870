//! Which parts of the pull are known to work, and which to fail.

use crate::diagnose::classify::got_an_answer;
use crate::diagnose::finding::Finding;
use crate::diagnose::pull::Pull;
use crate::diagnose::replays::Replays;
use crate::model::cause::{Category, Condition, FixIn, Stage};
use crate::model::evidence::Trigger;
use crate::model::replay::Step;
use crate::model::verdict::{Health, Outcome, Scope};

pub fn assess(pull: &Pull, replays: &Replays, finding: &Finding) -> Health {
    match finding.outcome {
        Outcome::Fails => while_failing(pull, replays, finding),
        Outcome::Waiting | Outcome::MayBeOver => Health { reference_valid: Some(true), ..Health::default() },
        Outcome::Recovering { .. } | Outcome::Pulls => Health::PASSING,
    }
}

fn while_failing(pull: &Pull, replays: &Replays, finding: &Finding) -> Health {
    let category = finding.cause.category();
    let reproducing = replays.all().find(|result| Some(&result.replay.from) == finding.reproduced_from.as_ref());
    let got_answer = pull.error.is_some_and(got_an_answer) || (reproducing.is_some() && category != Category::Node);
    let got_manifest = matches!(pull.evidence.trigger, Trigger::WontStart(_))
        || pull.error.is_some_and(|error| matches!(error.stage, Stage::Blob | Stage::Unpack))
        || reproducing.is_some_and(|result| result.has_passed(Step::Manifest));
    let only_node_fails = finding.scope == Scope::Node && category != Category::Reference;
    let node_is_fine = pull.evidence.node.as_ref().is_some_and(|node| !node.disk_pressure)
        && finding.scope == Scope::Cluster
        && finding.fix_in != FixIn::Node;
    let truth = |condition, is_seen_to_hold: bool| {
        if finding.cause.condition() == condition { Some(false) } else { is_seen_to_hold.then_some(true) }
    };
    Health {
        reference_valid: truth(Condition::Reference, pull.image.is_some()),
        registry_reachable: truth(Condition::Reachable, got_answer),
        authorized: truth(Condition::Authorized, got_manifest || category == Category::Content),
        image_available: truth(Condition::Available, got_manifest),
        node_healthy: if only_node_fails { Some(false) } else { truth(Condition::Node, node_is_fine) },
    }
}
