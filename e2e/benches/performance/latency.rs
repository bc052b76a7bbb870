//! From a failure in a pod's status to its diagnosis.

use std::thread;
use std::time::Instant;

use e2e::*;

use crate::process::restart_controller;
use crate::report;
use crate::stage::{self, DIAGNOSES, NAMESPACE, Stage};
use crate::timer::{PAUSE, Timer, Times};
use crate::work::Work;

const SAMPLES: usize = 200;
const HANGING: usize = 20;

pub fn run() {
    let stage = Stage::set();
    stage::node("quiet");
    let _agent = stage::node_with_agent("watched");
    let floor = measure_floor();
    println!("       floor: {floor}");
    let timer = Timer::new(stage);
    let is_confirmed = |status: &Value| status["confidence"] == "Confirmed";

    let mut medians = Vec::new();
    for (node, label) in [("quiet", "without an agent"), ("watched", "with an agent")] {
        let before = Work::so_far();
        let times = timer.sample(node, node, OPEN, SAMPLES, is_confirmed);
        let ratio = times.median() / floor.median();
        report(
            &format!("confirmed diagnosis {label}"),
            format!("{times}, {ratio:.1} times the floor"),
            "1.5 times",
            ratio <= 1.5,
        );
        Work::print_since(&before, SAMPLES);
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
