//! The groups of one watched scope, each with its reconciler, within the limit for a namespace.

use std::collections::{BTreeMap, HashMap};
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use jiff::Timestamp;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tracing::{error, warn};

use super::group::Group;
use super::{Context, reconciler};
use crate::api::{PullDiagnosisSpec, Workload};
use crate::cluster::status::Ending;
use crate::cluster::{Failure, Pod, diagnosis_name};

/// Their pods are alike, so one without the image shows a changed template. An operator's may all differ.
const TEMPLATED: [&str; 4] = ["Deployment", "StatefulSet", "DaemonSet", "CronJob"];

pub struct Groups {
    context: Arc<Context>,
    by_namespace: HashMap<String, BTreeMap<String, Arc<Group>>>,
    reconcilers: JoinSet<Arc<Group>>,
    /// Reconcilers wait for this, so that none acts on half of a list.
    pub synced: watch::Sender<bool>,
}

impl Groups {
    pub fn new(context: Arc<Context>) -> Self {
        Groups { context, by_namespace: HashMap::new(), reconcilers: JoinSet::new(), synced: watch::Sender::new(false) }
    }

    pub fn all(&self) -> impl Iterator<Item = &Arc<Group>> {
        self.by_namespace.values().flat_map(BTreeMap::values)
    }

    pub fn get(&self, namespace: &str, name: &str) -> Option<&Arc<Group>> {
        self.by_namespace.get(namespace)?.get(name)
    }

    pub fn of(&self, workload: Option<&Workload>, failure: &Failure) -> Option<&Arc<Group>> {
        self.get(&failure.pod.namespace, &diagnosis_name(workload, &failure.image))
    }

    pub fn get_or_start(&mut self, namespace: &str, name: &str) -> Arc<Group> {
        self.get(namespace, name).cloned().unwrap_or_else(|| {
            let group = Group::new(namespace, name);
            self.by_namespace.entry(namespace.to_owned()).or_default().insert(name.to_owned(), group.clone());
            self.start(group.clone());
            group
        })
    }

    /// `false` if the namespace has no room for the failure's diagnosis.
    pub fn join(&mut self, workload: Option<&Workload>, failure: &Arc<Failure>) -> bool {
        let (namespace, name) = (&failure.pod.namespace, diagnosis_name(workload, &failure.image));
        let has_room = self.get(namespace, &name).is_some() || self.make_room(namespace);
        if has_room {
            let spec = PullDiagnosisSpec { workload: workload.cloned(), image: failure.shown_image() };
            self.get_or_start(namespace, &name).update(|observed| observed.join(spec, failure.clone()));
        }
        has_room
    }

    pub fn leave(&self, workload: Option<&Workload>, failure: &Failure, pulled: bool) {
        if let Some(group) = self.of(workload, failure) {
            group.update(|observed| {
                if observed.members.remove(&failure.pod.name).is_some() && pulled {
                    observed.ending = Some(Ending::Pulled);
                }
            });
        }
    }

    /// A fix often replaces the pods. Then it is a new pod, which never failed, that shows the failure to be over.
    pub fn notice_start(&self, pod: &Pod) {
        let groups = pod.metadata.namespace.iter().filter_map(|namespace| self.by_namespace.get(namespace));
        for group in groups.flat_map(BTreeMap::values) {
            let mut observed = group.observed.lock();
            if observed.ending != Some(Ending::Pulled)
                && let Some(ending) = observed.last_failure.and_then(|failed| ending(pod, &observed.spec, failed))
            {
                observed.ending = Some(ending);
                group.changed.notify_one();
            }
        }
    }

    /// Waits for a reconciler to end, and forgets its group unless there is work for it again.
    pub async fn reap(&mut self) -> Option<()> {
        let group = self.reconcilers.join_next().await?.ok()?;
        if !group.observed.lock().is_idle() {
            self.start(group);
        } else if let Some(groups) = self.by_namespace.get_mut(&group.namespace) {
            groups.remove(&group.name);
            if groups.is_empty() {
                self.by_namespace.remove(&group.namespace);
            }
        }
        Some(())
    }

    /// A failure takes the place of the diagnosis that has been resolved for longest.
    fn make_room(&self, namespace: &str) -> bool {
        let groups = || {
            self.by_namespace
                .get(namespace)
                .into_iter()
                .flat_map(BTreeMap::values)
                .filter(|group| !group.observed.lock().evicted)
        };
        if groups().count() < self.context.options.max_diagnoses_per_namespace.get() {
            return true;
        }
        let oldest =
            groups().filter_map(|group| Some((group.observed.lock().resolved_at()?, group))).min_by_key(|(at, _)| *at);
        oldest.map(|(_, group)| group.update(|observed| observed.evicted = true)).is_some()
    }

    fn start(&mut self, group: Arc<Group>) {
        let (context, mut synced) = (self.context.clone(), self.synced.subscribe());
        self.reconcilers.spawn(async move {
            if synced.wait_for(|synced| *synced).await.is_err() {
                warn!("the watches ended before their first list");
            } else if AssertUnwindSafe(reconciler::run(&context, &group)).catch_unwind().await.is_err() {
                error!(namespace = group.namespace, name = group.name, "a reconciler failed, and will be restarted");
                context.metrics.error("task");
                tokio::time::sleep(Duration::from_secs(10)).await;
            }
            group
        });
    }
}

/// What a pod that has started since `failed` shows: that the image pulls, or that the workload has moved on from it.
fn ending(pod: &Pod, spec: &PullDiagnosisSpec, failed: Timestamp) -> Option<Ending> {
    let is_new = |image: &str| pod.started(image).is_some_and(|started| started.as_second() >= failed.as_second());
    let images = || pod.spec.pulls().map(|(_, image)| image);
    let has_template = spec.workload.as_ref().is_some_and(|workload| TEMPLATED.contains(&&*workload.kind));
    let ending = if is_new(&spec.image) {
        Ending::Pulled
    } else if has_template && images().all(|image| image != spec.image) && images().any(is_new) {
        Ending::PodsGone
    } else {
        return None;
    };
    pod.facts().seems_to_belong_to(spec.workload.as_ref()).then_some(ending)
}
