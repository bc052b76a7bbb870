//! Knows which pods fail, and puts each failure in its group. Of a healthy pod it keeps nothing.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use kube::runtime::watcher::Event;
use kube::{Api, ResourceExt};
use tokio::time::sleep;
use tracing::warn;

use super::Context;
use super::groups::Groups;
use crate::api::Workload;
use crate::cluster::{Failure, Pod, PodEvent, PodFacts, error_message, with_deadline};
use crate::support::sync;

/// Pods that an event has named and that wait to be read. Beyond this, their status will tell.
const MAX_UNREAD_PODS: usize = 500;
/// The same for a failing pause image, which no status shows. Beyond this, kubelet's next event will tell.
const MAX_UNREAD_SANDBOXES: usize = 5000;
const MAX_EVENTS_PER_POD: usize = 16;

/// Namespace and name.
type PodKey = (String, String);

pub struct Tracker {
    context: Arc<Context>,
    pods: HashMap<PodKey, Tracked>,
    /// Counts the pod lists, to find the pods that a new one lacks.
    list: u64,
    /// By the UID of the ReplicaSet or Job that is being read: the failures that wait for it.
    unowned: HashMap<String, HashMap<(String, String), Arc<Failure>>>,
    unread: HashMap<PodKey, Unread>,
    reads: FuturesUnordered<BoxFuture<'static, Read>>,
}

struct Tracked {
    failures: Vec<Arc<Failure>>,
    /// `None` while it is being read.
    workload: Option<Option<Workload>>,
    /// Whether the namespace had no room for one of its diagnoses.
    turned_away: bool,
    /// The latest pod list in whose time the pod itself was seen. An event proves nothing: it outlives its pod.
    list: u64,
}

/// A pod that only events have shown to fail.
#[derive(Default)]
struct Unread {
    events: Vec<PodEvent>,
    /// What the watch gave meanwhile, which may be later than what the read gives. Inside, `None` is a deletion.
    watched: Option<Option<Box<Pod>>>,
    /// The pod list in whose time the read began.
    list: u64,
}

pub enum Read {
    Workload { owner_uid: String, workload: Option<Workload> },
    Pod(PodKey, Option<Box<Pod>>),
}

fn key(pod: &Pod) -> PodKey {
    (pod.namespace().unwrap_or_default(), pod.name_any())
}

impl Tracker {
    pub fn new(context: Arc<Context>) -> Self {
        Tracker {
            context,
            pods: HashMap::new(),
            list: 0,
            unowned: HashMap::new(),
            unread: HashMap::new(),
            reads: FuturesUnordered::new(),
        }
    }

    pub fn is_settled(&self) -> bool {
        self.reads.is_empty()
    }

    pub async fn next_read(&mut self) -> Option<Read> {
        self.reads.next().await
    }

    pub fn on_pod(&mut self, groups: &mut Groups, change: Event<Pod>) {
        let (pod, exists) = match change {
            Event::Init => return self.list += 1,
            Event::InitApply(pod) | Event::Apply(pod) => (pod, true),
            Event::Delete(pod) => (pod, false),
            Event::InitDone => {
                let gone: Vec<PodKey> = self
                    .pods
                    .iter()
                    .filter(|(_, tracked)| tracked.list != self.list)
                    .map(|(key, _)| key.clone())
                    .collect();
                return gone.iter().for_each(|key| self.forget(groups, key));
            }
        };
        let key = key(&pod);
        if exists {
            self.observe(groups, &pod, Vec::new());
            groups.notice_start(&pod);
        } else {
            self.forget(groups, &key);
        }
        if let Some(unread) = self.unread.get_mut(&key) {
            unread.watched = Some(exists.then(|| pod.into()));
        }
    }

    /// An event can come seconds before the status, and is all there is of a failing pause image.
    pub fn on_event(&mut self, groups: &mut Groups, event: PodEvent, is_new: bool) {
        let Some(symptom) = event.symptom() else { return };
        let key = (event.namespace().unwrap_or_default(), event.involved_object.name.clone());
        if let Some(tracked) = self.pods.get(&key) {
            let mut failures = tracked.failures.clone();
            if let Some((known, told)) =
                failures.iter_mut().find_map(|known| known.with_error_of(&event).map(|told| (known, told)))
            {
                if known.lacks_error() || (symptom.sandbox && is_new) {
                    *known = told.into();
                    self.track(groups, key, failures, |_| false);
                }
                return;
            }
        }
        if !is_new && !symptom.sandbox {
            return;
        }
        if self.unread.len() >= if symptom.sandbox { MAX_UNREAD_SANDBOXES } else { MAX_UNREAD_PODS } {
            return self.context.metrics.dropped("event_backlog");
        }
        let unread = self.unread.entry(key.clone()).or_insert_with(|| {
            self.reads.push(read_pod(self.context.clone(), key).boxed());
            Unread { list: self.list, ..Unread::default() }
        });
        if unread.events.len() < MAX_EVENTS_PER_POD {
            unread.events.push(event);
        }
    }

    pub fn on_read(&mut self, groups: &mut Groups, read: Read) {
        match read {
            Read::Pod(key, read) => {
                let mut unread = self.unread.remove(&key).unwrap_or_default();
                let is_deleted = matches!(unread.watched, Some(None));
                // A newer list may lack the pod, and then no deletion will follow.
                let read = read.filter(|_| unread.list == self.list);
                let Some(pod) = unread.watched.flatten().or(read) else { return };
                unread.events.sort_by_key(|event| std::cmp::Reverse(event.last_timestamp));
                self.observe(groups, &pod, unread.events.iter().filter_map(|event| pod.failure_in(event)).collect());
                if is_deleted {
                    self.forget(groups, &key);
                }
            }
            Read::Workload { owner_uid, workload } => {
                for failure in self.unowned.remove(&owner_uid).unwrap_or_default().into_values() {
                    let tracked = self.pods.get_mut(&(failure.pod.namespace.clone(), failure.pod.name.clone()));
                    let mut tracked = tracked.filter(|tracked| tracked.failures.contains(&failure));
                    let joined = join(&self.context, groups, workload.as_ref(), &failure);
                    match &mut tracked {
                        Some(tracked) => {
                            (tracked.workload, tracked.turned_away) =
                                (Some(workload.clone()), tracked.turned_away || !joined)
                        }
                        // The pod is gone already, and still gets its diagnosis.
                        None => groups.leave(workload.as_ref(), &failure, false),
                    }
                }
            }
        }
    }

    /// Gives the failures that were turned away another try.
    pub fn place_waiting(&mut self, groups: &mut Groups) {
        let mut full = HashSet::new();
        for ((namespace, _), tracked) in self.pods.iter_mut().filter(|(_, tracked)| tracked.turned_away) {
            let workload = tracked.workload.clone().flatten();
            tracked.turned_away = false;
            for failure in &tracked.failures {
                let may_fit = !full.contains(namespace) || groups.of(workload.as_ref(), failure).is_some();
                if !(may_fit && groups.join(workload.as_ref(), failure)) {
                    tracked.turned_away = true;
                    full.insert(namespace);
                }
            }
        }
    }

    fn observe(&mut self, groups: &mut Groups, pod: &Pod, from_events: Vec<Failure>) {
        let key = key(pod);
        let mut known = self.pods.get(&key).map(|tracked| tracked.failures.clone()).unwrap_or_default();
        // Another pod has taken the name, or this one was orphaned or adopted, and so belongs to other groups.
        if let Some(before) = known.first().map(|failure| failure.pod.clone())
            && let facts = Arc::new(pod.facts())
            && (&before.event_uid, &before.controller) != (&facts.event_uid, &facts.controller)
        {
            self.forget(groups, &key);
            known.retain(|failure| failure.pod.event_uid == facts.event_uid);
            known.iter_mut().for_each(|failure| Arc::make_mut(failure).pod = facts.clone());
        }
        known.extend(from_events.into_iter().map(Arc::new));
        let failures = pod.failures(&known).into_iter().map(Arc::new).collect();
        self.track(groups, key.clone(), failures, |ended| {
            pod.started(&ended.image).is_some() || (!pod.is_over() && pod.wants(ended))
        });
        if let Some(tracked) = self.pods.get_mut(&key) {
            tracked.list = self.list;
        }
    }

    fn forget(&mut self, groups: &mut Groups, key: &PodKey) {
        self.track(groups, key.clone(), Vec::new(), |_| false);
    }

    /// Sets a pod's failures, and tells the groups of those that began, changed or ended.
    fn track(
        &mut self,
        groups: &mut Groups,
        key: PodKey,
        failures: Vec<Arc<Failure>>,
        was_pulled: impl Fn(&Failure) -> bool,
    ) {
        let before = self.pods.remove(&key);
        let list = before.as_ref().map_or(self.list, |was| was.list);
        let (earlier, mut workload, mut turned_away) =
            before.map_or((Vec::new(), None, false), |was| (was.failures, was.workload, was.turned_away));
        if let Some(workload) = &workload {
            let ended = earlier.iter().filter(|earlier| failures.iter().all(|failure| failure.image != earlier.image));
            ended.for_each(|ended| groups.leave(workload.as_ref(), ended, was_pulled(ended)));
        }
        let Some(pod) = failures.first().map(|failure| failure.pod.clone()) else { return };
        if !pod.has_middleman() {
            workload = Some(pod.workload(pod.controller.as_ref()));
        }
        for failure in &failures {
            match &workload {
                Some(_) if earlier.contains(failure) && !turned_away => {}
                Some(workload) if turned_away => drop(groups.join(workload.as_ref(), failure)),
                Some(workload) => turned_away |= !join(&self.context, groups, workload.as_ref(), failure),
                None => self.await_owner(failure),
            }
        }
        self.pods.insert(key, Tracked { failures, workload, turned_away, list });
    }

    fn await_owner(&mut self, failure: &Arc<Failure>) {
        let owner_uid = failure.pod.controller.as_ref().map(|owner| owner.uid.clone()).unwrap_or_default();
        let waiting = self.unowned.entry(owner_uid.clone()).or_default();
        if waiting.is_empty() {
            self.reads.push(read_workload(self.context.clone(), failure.pod.clone(), owner_uid).boxed());
        }
        waiting.insert((failure.pod.name.clone(), failure.image.clone()), failure.clone());
    }
}

fn join(context: &Context, groups: &mut Groups, workload: Option<&Workload>, failure: &Arc<Failure>) -> bool {
    let joined = groups.join(workload, failure);
    if !joined {
        warn!(
            namespace = failure.pod.namespace,
            pod = failure.pod.name,
            "no diagnosis: the namespace has as many as it may"
        );
        context.metrics.dropped("namespace_limit");
    }
    joined
}

async fn read_workload(context: Arc<Context>, pod: Arc<PodFacts>, owner_uid: String) -> Read {
    let (_queued, mut backoff) = (context.metrics.queued("owners", 1), sync::backoff());
    loop {
        let place = context.reads.acquire(&pod.namespace).await;
        match context.cluster.top_owner(&pod).await {
            Ok(owner) => return Read::Workload { owner_uid, workload: pod.workload(owner.as_ref()) },
            Err(error) => {
                warn!(
                    namespace = pod.namespace,
                    pod = pod.name,
                    "can't read the pod's owner: {}",
                    error_message(&error)
                )
            }
        }
        drop(place);
        context.metrics.error("read");
        sleep(backoff.next().unwrap_or_default()).await;
    }
}

/// A failed read is not repeated: kubelet will send another event.
async fn read_pod(context: Arc<Context>, key: PodKey) -> Read {
    let (_queued, _place) = (context.metrics.queued("pods", 1), context.reads.acquire(&key.0).await);
    // Whoever wrote the event chose this name.
    if !crate::text::is_object_name(&key.1) {
        return Read::Pod(key, None);
    }
    let read = with_deadline(Api::<Pod>::namespaced(context.cluster.client.clone(), &key.0).get_opt(&key.1)).await;
    Read::Pod(key, read.inspect_err(|_| context.metrics.error("read")).ok().flatten().map(Box::new))
}
