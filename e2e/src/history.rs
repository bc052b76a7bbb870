//! Every version of a namespace's diagnoses, and the check that none flips after it was right.
//!
//! A diagnosis that a wait has found right is pinned: it must keep its state and cause until [`expect_change`].
//! Pins belong to the thread that made them, so one case's repair excuses nothing in another case.

use std::cell::{Cell, RefCell};
use std::panic::Location;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::time::{Duration, Instant};

use futures::StreamExt;
use kube::api::{Api, ApiResource, DynamicObject, GroupVersionKind};
use kube::runtime::watcher::{self, Event};
use serde_json::json;
use tokio::task::JoinHandle;

use crate::api::{self, text};
use crate::{Diagnosis, wait_for};

const RETRY_DELAY: Duration = Duration::from_millis(250);

thread_local! {
    static OPEN_PINS: RefCell<Vec<Arc<Pin>>> = const { RefCell::new(Vec::new()) };
    static LAST_CHANGE: Cell<Option<Instant>> = const { Cell::new(None) };
}

/// Says that the test is about to change the world, by a repair, a new fault or deleting pods. The diagnoses that
/// this test or case has found right may then change. Making or dropping an `Undo` or a `Front` says so too.
pub fn expect_change() {
    let now = Instant::now();
    LAST_CHANGE.set(Some(now));
    for pin in take_pins() {
        pin.released.get_or_init(|| now);
    }
}

pub(crate) fn take_pins() -> Vec<Arc<Pin>> {
    OPEN_PINS.take()
}

/// Takes over the pins of a case that has ended.
pub(crate) fn adopt_pins(pins: Vec<Arc<Pin>>) {
    OPEN_PINS.with_borrow_mut(|open| open.extend(pins));
}

pub(crate) struct Pin {
    /// The index of the first version that was right.
    first: usize,
    released: OnceLock<Instant>,
    location: &'static Location<'static>,
}

pub(crate) struct History {
    started: Instant,
    record: Arc<Mutex<Record>>,
    watch: JoinHandle<()>,
}

#[derive(Default)]
struct Record {
    is_watching: bool,
    last_error: Option<String>,
    versions: Vec<Version>,
    pins: Vec<Arc<Pin>>,
}

struct Version {
    seen: Instant,
    diagnosis: Diagnosis,
}

impl History {
    pub fn watch(namespace: &str) -> History {
        let record = Arc::<Mutex<Record>>::default();
        let kind = GroupVersionKind::gvk("pulldoctor.dev", "v1alpha1", "PullDiagnosis");
        let resource = ApiResource::from_gvk_with_plural(&kind, "pulldiagnoses");
        let diagnoses = Api::namespaced_with(api::client(), namespace, &resource);
        let watch = api::spawn(record_versions(diagnoses, record.clone()));
        wait_for("the watch of diagnoses to start", || {
            let record = lock(&record);
            if record.is_watching { Ok(()) } else { Err(format!("the error {:?}", record.last_error)) }
        });
        History { started: Instant::now(), record, watch }
    }

    pub fn versions(&self) -> Vec<Diagnosis> {
        lock(&self.record).versions.iter().map(|version| version.diagnosis.clone()).collect()
    }

    /// Pins a diagnosis from the first version that `holds` was true of, which a poll may have missed.
    #[track_caller]
    pub fn pin(&self, found: &Diagnosis, holds: impl Fn(&Diagnosis) -> bool) {
        let since = LAST_CHANGE.get().unwrap_or(self.started);
        let is_right = |Version { seen, diagnosis }: &Version| {
            let is_found_or_later = resource_version(diagnosis) >= resource_version(found);
            diagnosis.name() == found.name()
                && verdict(diagnosis) == verdict(found)
                && (is_found_or_later || (*seen >= since && holds(diagnosis)))
        };
        // This also fails a test whose watch is broken, which would otherwise see no flip.
        let first = wait_for("the watch to deliver the diagnosis", || {
            let record = lock(&self.record);
            record.versions.iter().position(is_right).ok_or_else(|| format!("the error {:?}", record.last_error))
        });
        let pin = Arc::new(Pin { first, released: OnceLock::new(), location: Location::caller() });
        lock(&self.record).pins.push(pin.clone());
        OPEN_PINS.with_borrow_mut(|open| open.push(pin));
    }

    /// A line for each pin that was broken.
    pub fn flips(&self) -> Vec<String> {
        let record = lock(&self.record);
        let flip = |pin: &Arc<Pin>| {
            let right = &record.versions[pin.first];
            let wrong = record.versions[pin.first..]
                .iter()
                .take_while(|version| pin.released.get().is_none_or(|released| version.seen < *released))
                .filter(|version| version.diagnosis.name() == right.diagnosis.name())
                .find(|version| verdict(&version.diagnosis) != verdict(&right.diagnosis))?;
            Some(format!("right, by {}:\n{}\nand then:\n{}", pin.location, self.line(right), self.line(wrong)))
        };
        record.pins.iter().filter_map(flip).collect()
    }

    /// A line for each version.
    pub fn table(&self) -> String {
        let lines: Vec<String> = lock(&self.record).versions.iter().map(|version| self.line(version)).collect();
        lines.join("\n")
    }

    fn line(&self, Version { seen, diagnosis }: &Version) -> String {
        format!(
            "{:6.1}s {} {} pods={} ActionRequired={}: {}",
            seen.duration_since(self.started).as_secs_f64(),
            diagnosis.name(),
            ["state", "cause", "confidence"].map(|field| diagnosis.status(field)).join(" "),
            diagnosis.pod_count(),
            diagnosis.condition("ActionRequired"),
            diagnosis.status("summary"),
        )
    }
}

impl Drop for History {
    fn drop(&mut self) {
        self.watch.abort();
    }
}

async fn record_versions(diagnoses: Api<DynamicObject>, record: Arc<Mutex<Record>>) {
    let mut events = watcher::watcher(diagnoses, watcher::Config::default()).boxed();
    while let Some(event) = events.next().await {
        match event {
            Ok(Event::Apply(object) | Event::InitApply(object)) => {
                let diagnosis = Diagnosis(json!(object));
                // A diagnosis is created without a status.
                if !diagnosis["status"].is_null() {
                    lock(&record).versions.push(Version { seen: Instant::now(), diagnosis });
                }
            }
            Ok(Event::InitDone) => lock(&record).is_watching = true,
            Ok(Event::Init | Event::Delete(_)) => {}
            // Some tests restart the API server or delete the definition.
            Err(error) => {
                lock(&record).last_error = Some(error.to_string());
                tokio::time::sleep(RETRY_DELAY).await;
            }
        }
    }
}

fn verdict(diagnosis: &Diagnosis) -> [&str; 2] {
    [diagnosis.status("state"), diagnosis.status("cause")]
}

fn resource_version(diagnosis: &Diagnosis) -> u64 {
    text(&diagnosis["metadata"]["resourceVersion"]).parse().expect("etcd's revisions are numbers")
}

/// A test that has panicked under the lock still prints its history.
fn lock(record: &Mutex<Record>) -> MutexGuard<'_, Record> {
    record.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
}
