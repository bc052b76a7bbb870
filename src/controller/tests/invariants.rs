//! What must hold of the stored diagnoses at every moment, and once the world has been quiet.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;

use super::api_server::ApiServer;
use super::kubelet::PodModel;
use super::replies::Replays;
use super::simulation::{MAX_API_DELAY, MAX_REPLAY_DELAY, Simulation};
use super::world::{Conditions, Problem, World};
use super::{minutes, seconds};
use crate::api::{PullDiagnosis, PullDiagnosisStatus};

/// A change takes a watch and a write to show, and a read of the pod or its owner in between.
const SEEN_WITHIN: Duration = MAX_API_DELAY.saturating_mul(4);
/// A diagnosis is opened, reopened or resolved this soon after its pods or its template change.
const FOLLOWS_WITHIN: Duration = seconds(30);
/// The replays that one verdict rests on have begun within this time.
const REPLAY_AGE: Duration = MAX_REPLAY_DELAY.saturating_mul(5);
/// The recheck interval, and the time for its replays.
const RECHECKED_WITHIN: Duration = minutes(5).saturating_add(REPLAY_AGE);
/// Kubelet's longest back-off, and then the longest wait for a pod to come back.
pub const TRUE_WITHIN: Duration = minutes(11);
/// The other nodes are asked again in every third interval.
pub const SCOPE_TRUE_WITHIN: Duration = minutes(17);

#[derive(Default)]
pub struct Invariants {
    /// The state of each diagnosis when it was last looked at.
    states: BTreeMap<String, String>,
    /// Since when each claim has been untrue.
    untrue_since: BTreeMap<(String, &'static str), Timestamp>,
    /// The recent past, each entry with the last time at which it held.
    past: Vec<(Timestamp, Conditions, BTreeSet<&'static str>)>,
}

/// A stored diagnosis, beside the truth.
struct Subject<'a> {
    deployment: Option<&'a str>,
    tag: &'a str,
    status: &'a PullDiagnosisStatus,
    failing: Vec<&'a PodModel>,
}

impl<'a> Subject<'a> {
    fn of(object: &'a PullDiagnosis, world: &'a World) -> Option<Self> {
        let deployment = object.spec.workload.as_ref().map(|workload| &*workload.name);
        let tag = object.spec.image.rsplit(':').next()?;
        Some(Subject { deployment, tag, status: object.status.as_ref()?, failing: world.failing_pods(deployment, tag) })
    }

    fn reproducing_node(&self) -> Option<&str> {
        self.status.reproduced_from.as_deref()?.strip_prefix("Node/")
    }

    fn failing_since(&self, before: Timestamp) -> impl Iterator<Item = &PodModel> {
        self.failing.iter().copied().filter(move |pod| pod.failure.is_some_and(|failure| failure.since < before))
    }
}

impl Invariants {
    /// A new leader gets its own time to catch up.
    pub fn restart_clocks(&mut self) {
        self.untrue_since.clear();
    }

    pub fn check(&mut self, world: &World, api: &ApiServer, replays: &Replays, now: Timestamp) {
        self.past.retain(|(at, ..)| *at >= now - REPLAY_AGE);
        self.past.push((now, world.conditions.clone(), replays.agents.difference(&replays.silent).copied().collect()));
        let mut untrue = Vec::new();
        let mut undiagnosed: BTreeSet<_> =
            world.pods.values().filter(|pod| pod.failure.is_some()).map(|pod| (pod.deployment, pod.tag)).collect();
        for (name, object) in &api.objects {
            let Some(subject) = Subject::of(object, world) else { continue };
            if self.states.insert(name.clone(), subject.status.state.clone()).as_ref() != Some(&subject.status.state) {
                self.check_new_state(&subject, world, now);
            }
            if subject.status.state != "Resolved" {
                undiagnosed.retain(|pull| *pull != (subject.deployment, subject.tag));
            }
            untrue.extend(untrue_claims(&subject, world).map(|(claim, limit)| ((name.clone(), claim), limit)));
        }
        untrue.extend(undiagnosed.iter().map(|pull| ((format!("{pull:?}"), "is not open"), FOLLOWS_WITHIN)));

        self.untrue_since.retain(|known, _| untrue.iter().any(|(claim, _)| claim == known));
        for (claim, limit) in untrue {
            let since = *self.untrue_since.entry(claim.clone()).or_insert(now);
            assert!(now <= since + limit, "{claim:?} from {since} to {now}: {:#?}", api.objects.get(&claim.0));
        }
    }

    fn check_new_state(&self, subject: &Subject, world: &World, now: Timestamp) {
        let Subject { status, tag, .. } = subject;
        if status.state == "Resolved" {
            let still_failing = subject.failing_since(now - SEEN_WITHIN).next().map(|pod| &pod.name);
            assert_eq!(still_failing, None, "Resolved at {now} while a pod fails: {status:#?}");
        }
        if status.ending() == Some(crate::cluster::status::Ending::Pulled) {
            let opened = status.first_failure_time.as_ref().unwrap().0 - FOLLOWS_WITHIN;
            assert!(world.pulled_at.get(tag) > Some(&opened), "Pulled at {now} without a pull: {status:#?}");
        }
        if status.state == "Recovering" {
            // A node that had no agent all along can't be asked, and the verdict says where the pull passes.
            let nodes = subject.failing_since(now - REPLAY_AGE).map(|pod| pod.node);
            let nodes = nodes.filter(|node| self.past.iter().all(|(.., agents)| agents.contains(node)));
            for node in nodes.map(Some).chain([subject.reproducing_node()]) {
                let has_passed = self.past.iter().any(|(_, conditions, _)| conditions.pull(node, tag).is_ok());
                assert!(has_passed, "Fixed at {now} while the pull fails from {node:?}: {status:#?}");
            }
        }
    }
}

/// Each with how long it may take the controller to learn better.
fn untrue_claims(subject: &Subject, world: &World) -> impl Iterator<Item = (&'static str, Duration)> {
    let Subject { deployment, tag, status, failing } = subject;
    let is_dropped = deployment.is_some_and(|name| world.deployments.get(name).is_none_or(|it| it.tag != *tag));
    let is_unwanted = is_dropped && failing.is_empty();
    let fails = world.conditions.pull(subject.reproducing_node(), tag).is_err();
    [
        (is_unwanted && status.needs_action(), "asks for action on an image that is not wanted", FOLLOWS_WITHIN),
        (is_unwanted && status.state != "Resolved", "is open for an image that is not wanted", FOLLOWS_WITHIN),
        (fails && status.state == "Recovering", "says Fixed of a pull that fails", RECHECKED_WITHIN),
    ]
    .into_iter()
    .filter(|(is_untrue, ..)| *is_untrue)
    .map(|(_, claim, limit)| (claim, limit))
}

/// For a world that has been quiet for [`TRUE_WITHIN`].
pub fn check_settled(simulation: &Simulation) {
    for subject in simulation.api.objects.values().map(|object| Subject::of(object, &simulation.world).unwrap()) {
        let status = subject.status;
        if subject.failing.is_empty() {
            assert_eq!(status.state, "Resolved", "{status:#?}");
            continue;
        }
        let cause_of = |pod: &&PodModel| match pod.failure.unwrap().problem {
            Problem::Refused => "ConnectionRefused",
            Problem::WrongPassword => "CredentialsRejected",
            Problem::NoSuchTag => "TagNotFound",
        };
        let others = status.other_causes.iter().map(|other| &*other.cause);
        let named: BTreeSet<&str> = others.chain([&*status.cause]).collect();
        assert_eq!(named, subject.failing.iter().map(cause_of).collect(), "{status:#?}");
        assert_eq!((&*status.state, status.pod_count() as usize), ("Failing", subject.failing.len()), "{status:#?}");
        assert_eq!(status.needs_action(), status.cause != "ConnectionRefused", "{status:#?}");
    }
}

/// For a world that has been quiet for [`SCOPE_TRUE_WITHIN`].
pub fn check_scopes(simulation: &Simulation) {
    let statuses = simulation.api.objects.values().filter_map(|object| object.status.as_ref());
    for status in statuses.filter(|status| status.state == "Failing") {
        let conditions = &simulation.world.conditions;
        let is_nodes_own = status.cause == "ConnectionRefused" && conditions.registry_is_up;
        // Only a sample of the nodes is compared, and all of those may be blocked.
        let probed: BTreeSet<&str> = status.probes.iter().filter_map(|it| it.from.strip_prefix("Node/")).collect();
        let all_are_blocked = probed.len() > 1 && probed.iter().all(|node| conditions.blocked.contains(node));
        match &*status.scope {
            "Node" => assert!(is_nodes_own, "{status:#?}"),
            "Cluster" => assert!(!is_nodes_own || all_are_blocked, "{status:#?}"),
            _ => {}
        }
    }
}
