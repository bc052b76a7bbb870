//! From a failure in a pod's status to its diagnosis.

use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use e2e::api::{self, text};
use e2e::*;
use futures::{AsyncBufReadExt, StreamExt};

use crate::process::restart_controller;
use crate::report;
use crate::stage::{self, DIAGNOSES, NAMESPACE, Stage};

const SAMPLES: usize = 200;
const HANGING: usize = 20;
/// Lets the last sample's event be written, so that samples don't queue behind each other.
const PAUSE: Duration = Duration::from_millis(60);

pub fn run() {
    let stage = Stage::set();
    stage::node("quiet");
    let _agent = stage::node_with_agent("watched");
    let floor = measure_floor();
    println!("       floor: {floor}");
    let timer = Timer { stage, changes: watch_diagnoses() };
    let is_confirmed = |status: &Value| status["confidence"] == "Confirmed";

    let mut medians = Vec::new();
    for (node, label) in [("quiet", "without an agent"), ("watched", "with an agent")] {
        let times = timer.sample(node, node, OPEN, SAMPLES, is_confirmed);
        let ratio = times.median() / floor.median();
        report(
            &format!("confirmed diagnosis {label}"),
            format!("{times}, {ratio:.1} times the floor"),
            "3 times",
            ratio <= 3.0,
        );
        medians.push(times.median());
    }

    let front = Front::start(|_| Reply::Hang);
    let first = timer.sample("hanging", "quiet", &front.host, HANGING, |status| status["cause"].is_string());
    report("first verdict while the registry hangs", format!("{first}"), "1 s", first.at(1.0) < 1000.0);
    let others = timer.sample("meanwhile", "quiet", OPEN, HANGING, is_confirmed);
    report("another registry meanwhile", format!("{others}"), "not delayed", others.median() < 1.5 * medians[0]);
}

/// A bare client's work, while the controller is held still.
fn measure_floor() -> Times {
    stage::workload("floor", "unused", &["quiet".to_owned()]);
    Process::controller().signal("STOP");
    let mut tls = client_trusting(&ca_pem());
    tls.resumption = rustls::client::Resumption::disabled();
    let client = reqwest::Client::builder()
        .tls_backend_preconfigured(tls)
        .pool_max_idle_per_host(0)
        .build()
        .expect("a client is built");

    let sample = |n| {
        thread::sleep(PAUSE);
        let name = format!("floor-{n}");
        let start = Instant::now();
        api::get(&format!("{NAMESPACE}/pods/floor-0"));
        api::block_on(async { client.head(format!("https://{OPEN}/v2/team/app/manifests/{name}")).send().await })
            .expect("the registry answers");
        let object = json!({
            "apiVersion": "pulldoctor.dev/v1alpha1",
            "kind": "PullDiagnosis",
            "metadata": {"name": name},
            "spec": {"image": name},
        });
        let mut created = api::create(DIAGNOSES, &object);
        created["status"] = json!({"state": "Failing", "cause": "TagNotFound"});
        api::call("PUT", &format!("{DIAGNOSES}/{name}/status"), Some(&created)).expect("the status is written");
        start.elapsed()
    };
    let times = Times::of((0..SAMPLES).map(sample));
    api::delete(DIAGNOSES);
    restart_controller();
    wait_until("the agents to return", || controller::metric("pulldoctor_agents_connected", &[]) == Some(3.0));
    times
}

struct Timer {
    stage: Stage,
    changes: mpsc::Receiver<(Instant, Value)>,
}

impl Timer {
    /// Each sample is a Deployment of its own with a missing tag of its own, so nothing is shared or cached.
    fn sample(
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

fn watch_diagnoses() -> mpsc::Receiver<(Instant, Value)> {
    let (sender, receiver) = mpsc::channel();
    let request =
        axum::http::Request::get(format!("{DIAGNOSES}?watch=true")).body(Vec::new()).expect("the path is valid");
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
struct Times(Vec<f64>);

impl Times {
    fn of(times: impl Iterator<Item = Duration>) -> Times {
        let mut times: Vec<f64> = times.map(|time| time.as_secs_f64() * 1000.0).collect();
        times.sort_by(f64::total_cmp);
        Times(times)
    }

    fn at(&self, quantile: f64) -> f64 {
        self.0[(self.0.len() as f64 * quantile).ceil() as usize - 1]
    }

    fn median(&self) -> f64 {
        self.at(0.5)
    }
}

impl std::fmt::Display for Times {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "median {:.1} ms, p99 {:.1} ms of {}", self.median(), self.at(0.99), self.0.len())
    }
}
