//! Times failures from a pod's status to its diagnosis.

use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use e2e::api::{self, text};
use e2e::*;
use futures::{AsyncBufReadExt, StreamExt};

use crate::stage::{self, DIAGNOSES, Stage};

/// Lets the last sample's event be written, so that samples don't queue behind each other.
pub const PAUSE: Duration = Duration::from_millis(60);

pub struct Timer {
    stage: Stage,
    changes: mpsc::Receiver<(Instant, Value)>,
}

impl Timer {
    pub fn new(stage: Stage) -> Timer {
        Timer { stage, changes: watch(DIAGNOSES) }
    }

    /// Each sample is a Deployment of its own with a missing tag of its own, so nothing is shared or cached.
    pub fn sample(
        &self,
        series: &str,
        node: &str,
        registry: &str,
        count: usize,
        is_done: impl Fn(&Value) -> bool,
    ) -> Times {
        let name = |n| format!("{series}-{n}");
        let image = |n| format!("{registry}/team/app:{series}-{n}");
        stage::in_parallel(count, |n| stage::workload(&name(n), &image(n), &[node.to_owned()]));
        Times::of((0..count).map(|n| {
            thread::sleep(PAUSE);
            self.stage.fail(&format!("{}-0", name(n)), &image(n));
            let start = Instant::now();
            loop {
                let (at, object) = self.changes.recv_timeout(Duration::from_secs(60)).expect("a diagnosis comes");
                if text(&object["spec"]["image"]) == image(n) && is_done(&object["status"]) {
                    return at.saturating_duration_since(start);
                }
            }
        }))
    }
}

/// Each version of each object, with the time when it came.
pub fn watch(path: &str) -> mpsc::Receiver<(Instant, Value)> {
    let (sender, receiver) = mpsc::channel();
    let request = axum::http::Request::get(format!("{path}?watch=true")).body(Vec::new()).expect("the path is valid");
    let client = api::client();
    thread::spawn(move || {
        api::block_on(async {
            let mut lines = std::pin::pin!(client.request_stream(request).await.expect("the watch starts").lines());
            while let Some(Ok(line)) = lines.next().await {
                let at = Instant::now();
                let mut change = serde_json::from_str::<Value>(&line).expect("a change is JSON");
                if sender.send((at, change["object"].take())).is_err() {
                    return;
                }
            }
        });
    });
    receiver
}

/// Sorted milliseconds.
pub struct Times(Vec<f64>);

impl Times {
    pub fn of(times: impl Iterator<Item = Duration>) -> Times {
        let mut times: Vec<f64> = times.map(|time| time.as_secs_f64() * 1000.0).collect();
        times.sort_by(f64::total_cmp);
        Times(times)
    }

    pub fn at(&self, quantile: f64) -> f64 {
        self.0[(self.0.len() as f64 * quantile).ceil() as usize - 1]
    }

    pub fn median(&self) -> f64 {
        self.at(0.5)
    }
}

impl std::fmt::Display for Times {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "median {:.1} ms, p99 {:.1} ms of {}", self.median(), self.at(0.99), self.0.len())
    }
}
