//! The cost of healthy pods, up to Kubernetes' limit.

use std::ops::Range;
use std::time::Instant;

use e2e::api;
use e2e::*;

use crate::process::restart_controller;
use crate::report;
use crate::stage::{NAMESPACE, Stage};
use crate::stored_pod::StoredPod;

const NAME: &str = "healthy-000000";
const NODE: &str = "simulated-0000";
const PODS_PER_NODE: usize = 30;

pub fn run() {
    Stage::set();
    let model = healthy_pod();
    copy(&model, 1..15_000);
    cluster(&["restart", "scheduler"]);
    let (small, _) = measure(15_000);
    let scheduler = Process::find("kube-scheduler").expect("the scheduler runs").peak_mib();
    report(
        "peak with 15,000 pods",
        format!("{small:.1} MiB; kube-scheduler {scheduler:.0} MiB"),
        "a tenth",
        small <= scheduler / 10.0,
    );

    cluster(&["stop", "scheduler"]);
    copy(&model, 15_000..150_000);
    let (large, slowness) = measure(150_000);
    report(
        "peak with 150,000 pods",
        format!("{large:.1} MiB, {:.2} times as much", large / small),
        "1.25 times",
        large <= 1.25 * small,
    );
    report("start-up with 150,000 pods", format!("{slowness:.2} times the download"), "2 times", slowness <= 2.0);
}

/// The controller's peak memory, and its start-up time over that of downloading the pod list.
fn measure(pods: usize) -> (f64, f64) {
    let last = format!("{NAMESPACE}/pods?resourceVersion=0&fieldSelector=metadata.name=healthy-{:06}", pods - 1);
    wait_until("the API server's cache", || !api::list(&last).is_empty());
    let download = r#"cd "$E2E_STATE/pki" && curl -fsS --cacert ca.crt --cert admin.crt --key admin.key \
        -o /dev/null -w '%{size_download}'"#;
    let start = Instant::now();
    // The API server indents what it sends to curl, unless told not to.
    let bytes: f64 =
        sh(&format!("{download} 'https://{HUB}:6443/api/v1/pods?pretty=false'")).parse().expect("curl prints a number");
    let download = start.elapsed().as_secs_f64();
    let (controller, start_up) = restart_controller();
    let cpu = controller.cpu_seconds();
    println!(
        "       {pods} pods: {:.0} MB downloaded in {download:.1} s; start-up {start_up:.1} s, with {cpu:.1} s of CPU",
        bytes / 1e6
    );
    (controller.peak_mib(), start_up / download)
}

/// A running pod of ordinary size.
fn healthy_pod() -> StoredPod {
    let image = format!("{OPEN}/team/app:1.4.2");
    let time = "2026-01-01T00:00:00Z";
    let probe = json!({"httpGet": {"path": "/healthz", "port": 8080}});
    let container = json!({
        "name": "app",
        "image": image,
        "ports": [{"name": "http", "containerPort": 8080}],
        "env": (0..5)
            .map(|n| json!({"name": format!("SETTING_{n}"), "value": "an ordinary value"}))
            .collect::<Vec<_>>(),
        "resources": {"requests": {"cpu": "100m", "memory": "64Mi"}, "limits": {"memory": "128Mi"}},
        "readinessProbe": probe,
    });
    let owner = json!({
        "apiVersion": "apps/v1",
        "kind": "ReplicaSet",
        "name": "healthy-5d9c",
        "uid": "1",
        "controller": true,
    });
    let metadata = json!({
        "name": NAME,
        "labels": {"app": "healthy", "pod-template-hash": "5d9c"},
        "ownerReferences": [owner],
    });
    api::create(
        &format!("{NAMESPACE}/pods"),
        &json!({"metadata": metadata, "spec": {"nodeName": NODE, "containers": [container]}}),
    );
    let conditions = ["PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled"];
    let status = json!({
        "phase": "Running",
        "podIP": "192.0.2.1",
        "conditions": conditions.map(|kind| json!({"type": kind, "status": "True", "lastTransitionTime": time})),
        "containerStatuses": [{
            "name": "app", "image": image, "imageID": format!("{image}@sha256:{}", "a".repeat(64)),
            "ready": true, "restartCount": 0,
            "containerID": format!("containerd://{}", "b".repeat(64)), "state": {"running": {"startedAt": time}},
        }],
    });
    api::patch(&format!("{NAMESPACE}/pods/{NAME}/status"), &json!({"status": status}));
    StoredPod::read("bench", NAME)
}

fn copy(model: &StoredPod, numbers: Range<usize>) {
    let node = |n: usize| format!("simulated-{:04}", n / PODS_PER_NODE);
    model.copy(numbers, |n| vec![(NAME.to_owned(), format!("healthy-{n:06}")), (NODE.to_owned(), node(n))]);
}
