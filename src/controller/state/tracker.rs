//! Knows which pods fail, and whose they are. Of a healthy pod it keeps nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;
use kube::ResourceExt;

use super::messages::{Action, WatchScope};
use crate::api::Workload;
use crate::cluster::group::{Member, ObjectKey};
use crate::cluster::{Failure, FailureEnd, Pod, PodEvent};
use crate::model::symptom::Symptom;

/// Pods that an event has named and that wait to be read. Beyond this, their status will tell.
const MAX_UNREAD_PODS: usize = 500;
/// The same for a failing pause image, which no status shows. Beyond this, kubelet's next event will tell.
const MAX_UNREAD_SANDBOXES: usize = 5000;
const MAX_EVENTS_PER_POD: usize = 16;

pub enum Change {
    /// The failure is new, or differs from what it was.
    Fails(Member),
    Ended(Member, FailureEnd),
    Action(Action),
}

#[derive(Default)]
pub struct Tracker {
    pods: BTreeMap<ObjectKey, FailingPod>,
    /// Failing pods that the list under way has yet to give.
    unlisted: BTreeSet<ObjectKey>,
    /// By the UID of the ReplicaSet or Job that is being read, then by pod and image.
    awaiting_workload: BTreeMap<String, BTreeMap<(String, String), Arc<Failure>>>,
    unread: BTreeMap<ObjectKey, UnreadPod>,
    changes: Vec<Change>,
}

struct FailingPod {
    failures: Vec<Arc<Failure>>,
    owner: Owner,
}

#[derive(Clone)]
enum Owner {
    BeingRead,
    Known(Option<Workload>),
}

/// A pod that only events have shown to fail.
#[derive(Default)]
struct UnreadPod {
    events: Vec<PodEvent>,
    /// When the latest of them came, unless all were listed.
    reported_at: Option<Timestamp>,
    watched: Watched,
}

/// What the watch gave while a pod was being read. It may be later than what the read gives.
#[derive(Default)]
enum Watched {
    #[default]
    Nothing,
    /// A new list has begun. If it lacks the pod, no deletion will follow, so the read can't be trusted.
    NewList,
    Version(Box<Pod>),
    Deletion,
}

impl Tracker {
    pub fn take_changes(&mut self) -> Vec<Change> {
        std::mem::take(&mut self.changes)
    }

    pub fn is_reading(&self) -> bool {
        !self.awaiting_workload.is_empty() || !self.unread.is_empty()
    }

    pub fn on_list_start(&mut self, scope: &WatchScope) {
        self.unlisted.extend(self.pods.keys().filter(|key| scope.contains(key)).cloned());
        for (_, unread) in self.unread.iter_mut().filter(|(key, _)| scope.contains(key)) {
            unread.watched = Watched::NewList;
        }
    }

    pub fn on_list_end(&mut self, scope: &WatchScope) {
        let gone: Vec<ObjectKey> = self.unlisted.extract_if(.., |key| scope.contains(key)).collect();
        for key in &gone {
            self.forget(key);
        }
    }

    /// `changed_at` is `None` for a pod from a list.
    pub fn on_pod(&mut self, pod: &Pod, changed_at: Option<Timestamp>) {
        let key = ObjectKey::of(pod);
        self.unlisted.remove(&key);
        if let Some(unread) = self.unread.get_mut(&key) {
            unread.watched = Watched::Version(pod.clone().into());
        }
        self.update(key, pod, Vec::new(), changed_at);
    }

    pub fn on_pod_deleted(&mut self, pod: &Pod) {
        let key = ObjectKey::of(pod);
        if let Some(unread) = self.unread.get_mut(&key) {
            unread.watched = Watched::Deletion;
        }
        self.forget(&key);
    }

    /// An event can come seconds before the status, and is all there is of a failing pause image.
    pub fn on_new_event(&mut self, event: PodEvent, now: Timestamp) {
        let Some(symptom) = event.symptom() else { return };
        if !self.add_to_known_failure(&event, now, symptom.sandbox) {
            self.read_pod(event, &symptom, Some(now));
        }
    }

    /// A listed event may be long over. It is followed up only where the pod's status could hide the failure: for a
    /// pause image, and for a pod that `was_failing`, which may be in a crash back-off just now.
    pub fn on_old_event(&mut self, event: PodEvent, was_failing: impl FnOnce(&ObjectKey) -> bool, now: Timestamp) {
        let Some(symptom) = event.symptom() else { return };
        let failed_at = event.last_timestamp.map_or(Timestamp::MIN, |at| at.min(now));
        if !self.add_to_known_failure(&event, failed_at, false) && (symptom.sandbox || was_failing(&pod_of(&event))) {
            self.read_pod(event, &symptom, None);
        }
    }

    pub fn on_pod_read(&mut self, key: &ObjectKey, read: Option<Box<Pod>>, now: Timestamp) {
        let Some(mut unread) = self.unread.remove(key) else { return };
        let is_deleted = matches!(unread.watched, Watched::Deletion);
        let pod = match unread.watched {
            Watched::Nothing | Watched::Deletion => read,
            Watched::NewList => None,
            Watched::Version(pod) => Some(pod),
        };
        let Some(pod) = pod else { return };
        unread.events.sort_by_key(|event| std::cmp::Reverse(event.last_timestamp));
        let mut reported: Vec<Failure> = unread.events.iter().filter_map(|event| pod.failure_in(event)).collect();
        for failure in &mut reported {
            // An event's own time is by the node's clock.
            failure.failed_at = unread.reported_at.or(failure.failed_at.min(Some(now)));
        }
        self.update(key.clone(), &pod, reported, None);
        if is_deleted {
            self.forget(key);
        }
    }

    pub fn on_workload(&mut self, owner_uid: &str, workload: Option<Workload>) {
        for failure in self.awaiting_workload.remove(owner_uid).unwrap_or_default().into_values() {
            let key = ObjectKey { namespace: failure.pod.namespace.clone(), name: failure.pod.name.clone() };
            let pod = self.pods.get_mut(&key).filter(|pod| pod.failures.contains(&failure));
            let member = Member { workload: workload.clone(), failure };
            self.changes.push(Change::Fails(member.clone()));
            match pod {
                Some(pod) => pod.owner = Owner::Known(workload.clone()),
                // The failure is over already, and still gets its diagnosis.
                None => self.changes.push(Change::Ended(member, FailureEnd::PodGone)),
            }
        }
    }

    /// Returns whether the event is about a known failure. The status has the last word on its error, if it has one.
    fn add_to_known_failure(&mut self, event: &PodEvent, failed_at: Timestamp, replaces_error: bool) -> bool {
        let key = pod_of(event);
        let mut failures = self.pods.get(&key).map(|pod| pod.failures.clone()).unwrap_or_default();
        let found = failures.iter_mut().find_map(|known| Some((known.with_error_of(event)?, known)));
        let Some((reported, known)) = found else { return false };
        let mut updated = if known.lacks_error() || replaces_error {
            reported
        } else if known.meaning == reported.meaning {
            Failure::clone(known)
        } else {
            return true;
        };
        updated.failed_at = known.failed_at.max(Some(failed_at));
        *known = updated.into();
        self.set_failures(key, failures, |_| FailureEnd::PodGone);
        true
    }

    fn read_pod(&mut self, event: PodEvent, symptom: &Symptom, reported_at: Option<Timestamp>) {
        if self.unread.len() >= if symptom.sandbox { MAX_UNREAD_SANDBOXES } else { MAX_UNREAD_PODS } {
            return self.changes.push(Change::Action(Action::EventDropped));
        }
        let unread = self.unread.entry(pod_of(&event)).or_insert_with_key(|key| {
            self.changes.push(Change::Action(Action::ReadPod(key.clone())));
            UnreadPod::default()
        });
        unread.reported_at = unread.reported_at.max(reported_at);
        if unread.events.len() < MAX_EVENTS_PER_POD {
            unread.events.push(event);
        }
    }

    fn update(&mut self, key: ObjectKey, pod: &Pod, reported: Vec<Failure>, changed_at: Option<Timestamp>) {
        let mut known = self.pods.get(&key).map(|pod| pod.failures.clone()).unwrap_or_default();
        // Another pod has taken the name, or this one was orphaned or adopted, and so belongs to other diagnoses.
        if let Some(before) = known.first().map(|failure| failure.pod.clone())
            && let facts = Arc::new(pod.facts())
            && (before.event_uid != facts.event_uid || before.controller != facts.controller)
        {
            self.forget(&key);
            known.retain(|failure| failure.pod.event_uid == facts.event_uid);
            known.iter_mut().for_each(|failure| Arc::make_mut(failure).pod = facts.clone());
        }
        known.extend(reported.into_iter().map(Arc::new));
        let failures = pod.failures(&known, changed_at).into_iter().map(Arc::new).collect();
        self.set_failures(key, failures, |ended| pod.end_of(ended));
    }

    fn forget(&mut self, key: &ObjectKey) {
        self.set_failures(key.clone(), Vec::new(), |_| FailureEnd::PodGone);
    }

    fn set_failures(&mut self, key: ObjectKey, failures: Vec<Arc<Failure>>, end_of: impl Fn(&Failure) -> FailureEnd) {
        let before = self.pods.remove(&key).unwrap_or(FailingPod { failures: Vec::new(), owner: Owner::BeingRead });
        let mut owner = before.owner;
        if let Owner::Known(workload) = &owner {
            for ended in before.failures.iter().filter(|old| failures.iter().all(|new| new.image != old.image)) {
                let member = Member { workload: workload.clone(), failure: ended.clone() };
                self.changes.push(Change::Ended(member, end_of(ended)));
            }
        }
        let Some(pod) = failures.first().map(|failure| &failure.pod) else { return };
        if !pod.has_intermediate_owner() {
            owner = Owner::Known(pod.workload(pod.controller.as_ref()));
        }
        for failure in failures.iter().filter(|failure| !before.failures.contains(failure)) {
            match &owner {
                Owner::Known(workload) => {
                    self.changes.push(Change::Fails(Member { workload: workload.clone(), failure: failure.clone() }));
                }
                Owner::BeingRead => self.read_workload(failure),
            }
        }
        self.pods.insert(key, FailingPod { failures, owner });
    }

    fn read_workload(&mut self, failure: &Arc<Failure>) {
        let owner_uid = failure.pod.controller.as_ref().map(|owner| owner.uid.clone()).unwrap_or_default();
        let waiting = self.awaiting_workload.entry(owner_uid.clone()).or_default();
        if waiting.is_empty() {
            self.changes.push(Change::Action(Action::ReadWorkload { owner_uid, pod: failure.pod.clone() }));
        }
        waiting.insert((failure.pod.name.clone(), failure.image.clone()), failure.clone());
    }
}

fn pod_of(event: &PodEvent) -> ObjectKey {
    ObjectKey { namespace: event.namespace().unwrap_or_default(), name: event.involved_object.name.clone() }
}
