//! What the watches know about one diagnosis. The tracker writes it, and the group's reconciler reads it.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use kube::ResourceExt;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::api::{PullDiagnosis, PullDiagnosisSpec};
use crate::cluster::Failure;
use crate::cluster::status::Ending;

pub struct Group {
    pub namespace: String,
    pub name: String,
    pub observed: Mutex<Observed>,
    pub changed: Notify,
}

#[derive(Default)]
pub struct Observed {
    /// From the pods where there have been any, else from the stored object.
    pub spec: PullDiagnosisSpec,
    /// By pod name.
    pub members: BTreeMap<String, Arc<Failure>>,
    /// The latest to join, until the reconciler has seen it. Its pod may be gone by then.
    pub newcomer: Option<Arc<Failure>>,
    /// How many have joined that the metrics haven't counted.
    pub uncounted: u64,
    pub last_failure: Option<Timestamp>,
    /// What has ended the failure since the last pod joined, so that it resolves as soon as no pod fails.
    pub ending: Option<Ending>,
    pub stored: Option<Arc<PullDiagnosis>>,
    /// Set on a resolved diagnosis whose place is needed before its time.
    pub evicted: bool,
}

impl Group {
    pub fn new(namespace: &str, name: &str) -> Arc<Self> {
        Arc::new(Group {
            namespace: namespace.to_owned(),
            name: name.to_owned(),
            observed: Mutex::default(),
            changed: Notify::new(),
        })
    }

    pub fn update(&self, change: impl FnOnce(&mut Observed)) {
        change(&mut self.observed.lock());
        self.changed.notify_one();
    }
}

impl Observed {
    pub fn join(&mut self, spec: PullDiagnosisSpec, failure: Arc<Failure>) {
        if self.members.insert(failure.pod.name.clone(), failure.clone()).is_none() {
            self.uncounted += 1;
            (self.last_failure, self.ending, self.evicted) = (Some(Timestamp::now()), None, false);
        }
        (self.spec, self.newcomer) = (spec, Some(failure));
    }

    /// Takes a version of the object from a watch or a write, unless we have a later one.
    pub fn store(&mut self, object: PullDiagnosis) {
        let version = |object: &PullDiagnosis| object.resource_version()?.parse::<u128>().ok();
        if self.stored.as_deref().and_then(version).zip(version(&object)).is_some_and(|(ours, theirs)| ours >= theirs) {
            return;
        }
        if self.last_failure.is_none() {
            self.spec = object.spec.clone();
            self.last_failure = object.status.as_ref().and_then(|status| Some(status.last_failure_time.as_ref()?.0));
        }
        self.stored = Some(object.into());
    }

    pub fn resolved_at(&self) -> Option<Timestamp> {
        self.stored.as_ref()?.status.as_ref()?.resolved_at().filter(|_| self.members.is_empty())
    }

    pub fn is_idle(&self) -> bool {
        self.members.is_empty() && self.newcomer.is_none() && self.stored.is_none()
    }
}
