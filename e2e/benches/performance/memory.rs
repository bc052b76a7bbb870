//! The cost of healthy pods, up to Kubernetes' limit.
//!
//! The API server takes a quarter of an hour to create that many. So one pod goes through it, and the others are
//! copies of what it stored, put straight into etcd.

use std::ops::Range;
use std::time::Instant;

use base64::prelude::{BASE64_STANDARD, Engine};
use e2e::api::{self, text};
use e2e::*;

use crate::process::restart_controller;
use crate::report;
use crate::stage::{self, NAMESPACE, Stage};

const NAME: &str = "healthy-000000";
const NODE: &str = "simulated-0000";
const PODS_PER_NODE: usize = 30;
const PER_TRANSACTION: usize = 100;

pub fn run() {
    Stage::set();
    let model = Model::create();
    model.copy(1..15_000);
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
    model.copy(15_000..150_000);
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

/// A running pod of ordinary size, as etcd holds it.
struct Model {
    stored: Vec<u8>,
    uid: String,
}

impl Model {
    fn create() -> Model {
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
        let pod = api::create(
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
        let stored = etcd("range", &json!({"key": key(NAME)}));
        let stored = BASE64_STANDARD.decode(text(&stored["kvs"][0]["value"])).expect("etcd gives base64");
        Model { stored, uid: text(&pod["metadata"]["uid"]).to_owned() }
    }

    fn copy(&self, numbers: Range<usize>) {
        // Every replacement has the length of what it replaces, which keeps the protobuf valid.
        let put = |n: usize| {
            let name = format!("healthy-{n:06}");
            let mut pod = self.stored.clone();
            let changes = [
                (NAME, name.clone()),
                (NODE, format!("simulated-{:04}", n / PODS_PER_NODE)),
                (&self.uid, format!("{n:08}{}", &self.uid[8..])),
            ];
            for (old, new) in changes {
                let at = pod.windows(old.len()).position(|bytes| bytes == old.as_bytes()).expect("the pod holds it");
                pod[at..at + new.len()].copy_from_slice(new.as_bytes());
            }
            json!({"request_put": {"key": key(&name), "value": BASE64_STANDARD.encode(pod)}})
        };
        let numbers: Vec<usize> = numbers.collect();
        let batches: Vec<&[usize]> = numbers.chunks(PER_TRANSACTION).collect();
        stage::in_parallel(batches.len(), |n| {
            drop(etcd("txn", &json!({"success": batches[n].iter().copied().map(put).collect::<Vec<_>>()})))
        });
    }
}

fn key(name: &str) -> String {
    BASE64_STANDARD.encode(format!("/registry/pods/bench/{name}"))
}

fn etcd(call: &str, body: &Value) -> Value {
    let reply = api::http(|client| client.post(format!("http://127.0.0.1:2379/v3/kv/{call}")).body(body.to_string()));
    serde_json::from_str(reply.expect("etcd answers").body()).expect("etcd gives JSON")
}
