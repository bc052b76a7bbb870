//! Watches diagnoses, pods and events in one scope, and feeds them to a tracker.

use std::collections::HashSet;
use std::fmt::Debug;
use std::future::ready;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures::stream::{self, BoxStream, StreamExt};
use k8s_openapi::NamespaceResourceScope;
use kube::core::DeserializeGuard;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tokio::time::{Instant, interval, sleep, sleep_until};
use tracing::{info, warn};

use super::groups::Groups;
use super::tracker::Tracker;
use super::{Context, LEASE_ANNOTATION};
use crate::api::{PullDiagnosis, PullDiagnosisSpec};
use crate::cluster::{PAGE_SIZE, Pod, PodEvent, error_message};
use crate::support::sync;

/// How long after the pod list the reconcilers wait for events and owners that are slow to come.
const SYNC_GRACE: Duration = Duration::from_secs(5);
/// How often failures that found their namespace full get another try.
const PLACE_EVERY: Duration = Duration::from_secs(5);
/// Field selectors have no "or", so each reason takes a watch.
const EVENT_REASONS: [&str; 2] = ["Failed", "FailedCreatePodSandBox"];

/// Stored diagnoses come first, then pods, then events: each is read in the light of the one before.
pub async fn run(context: &Arc<Context>, scope: Option<&str>) {
    let excluded: Vec<String> =
        context.options.exclude_namespace.iter().map(|name| format!("metadata.namespace!={name}")).collect();
    let selector = |own: &[String]| [own, &excluded].concat().join(",");
    let mut diagnoses = watch::<DeserializeGuard<PullDiagnosis>>(context, scope, String::new())
        .filter(|change| ready(concerns_us(context, change)));
    let mut pods = watch::<Pod>(context, scope, selector(&[]));
    let by_reason =
        |reason| watch::<PodEvent>(context, scope, selector(&[format!("involvedObject.kind=Pod,reason={reason}")]));
    let mut events = stream::select_all(EVENT_REASONS.map(by_reason));

    let (mut groups, mut tracker) = (Groups::new(context.clone()), Tracker::new(context.clone()));
    let (mut listed, mut placing) = (HashSet::new(), interval(PLACE_EVERY));
    let (mut has_diagnoses, mut grace_ends, mut event_lists) = (false, None, 0);
    loop {
        let is_synced = *groups.synced.borrow();
        if !is_synced
            && grace_ends.is_some_and(|ends| {
                Instant::now() >= ends || (event_lists >= EVENT_REASONS.len() && tracker.is_settled())
            })
        {
            info!(namespace = scope, "watching");
            groups.synced.send_replace(true);
            context.unsynced.fetch_sub(1, Ordering::Relaxed);
        }
        tokio::select! {
            Some(change) = diagnoses.next() => {
                has_diagnoses |= matches!(change, Event::InitDone);
                on_diagnosis(&mut groups, &mut listed, change);
            }
            Some(change) = pods.next(), if has_diagnoses => {
                if matches!(change, Event::InitDone) {
                    grace_ends = Some(Instant::now() + SYNC_GRACE);
                }
                tracker.on_pod(&mut groups, change);
            }
            Some(change) = events.next(), if grace_ends.is_some() => match change {
                Event::InitApply(event) => tracker.on_event(&mut groups, event, false),
                Event::Apply(event) => tracker.on_event(&mut groups, event, true),
                Event::InitDone => event_lists += 1,
                Event::Init | Event::Delete(_) => {}
            },
            Some(read) = tracker.next_read() => tracker.on_read(&mut groups, read),
            Some(()) = groups.reap() => {}
            _ = placing.tick() => tracker.place_waiting(&mut groups),
            () = sleep_until(grace_ends.unwrap_or_else(Instant::now)), if grace_ends.is_some() && !is_synced => {}
        }
    }
}

/// In an excluded namespace our old diagnoses are to go, and another release's are to be left alone.
fn concerns_us(context: &Context, change: &Event<DeserializeGuard<PullDiagnosis>>) -> bool {
    let (Event::InitApply(object) | Event::Apply(object)) = change else { return true };
    !object.namespace().is_some_and(|namespace| context.options.exclude_namespace.contains(&namespace))
        || object.annotations().get(LEASE_ANNOTATION) == Some(&context.lease())
}

fn on_diagnosis(
    groups: &mut Groups,
    listed: &mut HashSet<Option<String>>,
    change: Event<DeserializeGuard<PullDiagnosis>>,
) {
    // An object that someone edited beyond reading gets an empty spec, for which its reconciler replaces it.
    let readable = |guard: DeserializeGuard<PullDiagnosis>| {
        guard.0.unwrap_or_else(|broken| PullDiagnosis {
            metadata: broken.metadata,
            spec: PullDiagnosisSpec::default(),
            status: None,
        })
    };
    if let Event::InitApply(guard) = &change {
        listed.insert(guard.meta().uid.clone());
    }
    match change {
        Event::Init => listed.clear(),
        Event::InitApply(guard) | Event::Apply(guard) => {
            let object = readable(guard);
            groups
                .get_or_start(&object.namespace().unwrap_or_default(), &object.name_any())
                .update(|observed| observed.store(object));
        }
        Event::Delete(guard) => {
            let object = readable(guard);
            if let Some(group) = groups.get(&object.namespace().unwrap_or_default(), &object.name_any()) {
                group.update(|observed| drop(observed.stored.take_if(|stored| stored.uid() == object.uid())));
            }
        }
        Event::InitDone => {
            let listed = std::mem::take(listed);
            groups.all().for_each(|group| {
                group.update(|observed| drop(observed.stored.take_if(|stored| !listed.contains(&stored.uid()))))
            });
        }
    }
}

/// Changes only: an error is logged, counted and waited out, and the watcher then lists again if it must.
fn watch<K>(context: &Arc<Context>, scope: Option<&str>, fields: String) -> BoxStream<'static, Event<K>>
where
    K: Resource<Scope = NamespaceResourceScope, DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + 'static,
{
    let client = context.cluster.client.clone();
    let api = scope.map_or_else(|| Api::all(client.clone()), |namespace| Api::namespaced(client.clone(), namespace));
    let changes = watcher::watcher(api, watcher::Config::default().fields(&fields).page_size(PAGE_SIZE)).boxed();
    let state = (changes, sync::backoff(), context.metrics.clone());
    let quiet = stream::unfold(state, |(mut changes, mut backoff, metrics)| async move {
        loop {
            let problem = match changes.next().await? {
                Ok(change @ Event::Init) => return Some((change, (changes, backoff, metrics))),
                Ok(change) => return Some((change, (changes, sync::backoff(), metrics))),
                // The API server has forgotten our place, which is routine.
                Err(watcher::Error::WatchError(status)) if status.code == 410 => None,
                Err(
                    watcher::Error::InitialListFailed(error)
                    | watcher::Error::WatchStartFailed(error)
                    | watcher::Error::WatchFailed(error),
                ) => Some(error_message(&error)),
                Err(other) => Some(other.to_string()),
            };
            if let Some(problem) = problem {
                warn!("can't watch {}: {problem}", K::plural(&()));
                metrics.error("watch");
            }
            sleep(backoff.next().unwrap_or_default()).await;
        }
    });
    quiet.boxed()
}
