//! The installed pulldoctor: its pods, logs, metrics, values and API calls.

use std::fs;

use serde_json::Value;

use crate::api::{self, text};
use crate::shell::{Undo, cluster, kubectl, state_path};
use crate::{Process, wait_for, wait_until};

/// The Helm release's name and its namespace's, and so the name of its Deployment, Service and Lease.
pub const RELEASE: &str = "pulldoctor";

/// The pods of the `controller` or the `agent`, including any that are shutting down.
pub fn pods(component: &str) -> Vec<Value> {
    api::list(&format!("/api/v1/namespaces/{RELEASE}/pods?labelSelector=app.kubernetes.io/component={component}"))
}

/// Waits until a running pod holds the Lease, and gives it.
pub fn leader() -> Value {
    wait_for("a leader", || {
        let lease = api::get(&format!("/apis/coordination.k8s.io/v1/namespaces/{RELEASE}/leases/{RELEASE}"));
        let lease = lease.unwrap_or_default();
        let leads = |pod: &Value| pod["metadata"]["name"] == lease["spec"]["holderIdentity"] && !is_leaving(pod);
        pods("controller").into_iter().find(leads).ok_or(lease)
    })
}

/// The process of a controller's or an agent's pod.
pub fn process(pod: &Value) -> Process {
    let path = format!("/api/v1/namespaces/{RELEASE}/pods/{}", text(&pod["metadata"]["name"]));
    wait_for("the pod's process", || {
        let status = api::get(&path).unwrap_or_default()["status"]["containerStatuses"][0].take();
        Process::of_container(text(&status["containerID"]).rsplit('/').next().unwrap_or_default()).ok_or(status)
    })
}

/// How often the present controller pods have restarted.
pub fn restarts() -> u64 {
    pods("controller").iter().filter_map(|pod| pod["status"]["containerStatuses"][0]["restartCount"].as_u64()).sum()
}

/// The logs of every controller and agent pod.
pub fn logs() -> String {
    kubectl(&format!(
        "-n {RELEASE} logs --selector app.kubernetes.io/name=pulldoctor --tail=-1 --prefix --ignore-errors"
    ))
}

/// What the leader serves at /metrics.
pub fn metrics() -> String {
    wait_for("the leader's metrics", || {
        let url = format!("http://{}:8080/metrics", text(&leader()["status"]["podIP"]));
        api::http(|client| client.get(url)).map(|reply| reply.into_body())
    })
}

/// The sum of a metric's series that have these labels; `None` if there is no such series.
pub fn metric(name: &str, labels: &[(&str, &str)]) -> Option<f64> {
    let metrics = metrics();
    let values = metrics.lines().filter_map(|line| {
        let (series, value) = line.strip_prefix(name)?.rsplit_once(' ')?;
        let pairs: Vec<&str> = series.split(['{', ',', '}']).collect();
        let has_labels = labels.iter().all(|(label, value)| pairs.contains(&format!("{label}=\"{value}\"").as_str()));
        (pairs[0].is_empty() && has_labels).then(|| value.parse::<f64>().expect("a sample is a number"))
    });
    values.reduce(|sum, value| sum + value)
}

/// Upgrades the release with these `--set` values, until the result is dropped. Only for `tests/serial`.
pub fn with_values(values: &[&str]) -> Undo {
    let undo = Undo::new(|| upgrade(&[]));
    upgrade(values);
    undo
}

/// Upgrades the release to `e2e/values.yaml` plus these `--set` values, and waits until the old pods are gone.
pub fn upgrade(values: &[&str]) {
    let mut arguments = vec!["upgrade"];
    arguments.extend(values.iter().flat_map(|value| ["--set", value]));
    cluster(&arguments);
    wait_until("the old pods to go", || {
        !["controller", "agent"].into_iter().flat_map(pods).any(|pod| is_leaving(&pod))
    });
}

fn is_leaving(pod: &Value) -> bool {
    !pod["metadata"]["deletionTimestamp"].is_null()
}

/// The audit log's record of every finished API call by the controller, oldest first.
pub fn api_calls() -> Vec<Value> {
    let log = fs::read_to_string(state_path("log/audit.log")).expect("the API server keeps an audit log");
    let user = format!("\"system:serviceaccount:{RELEASE}:{RELEASE}\"");
    let complete_lines = log.split_inclusive('\n').filter(|line| line.ends_with('\n') && line.contains(&user));
    // A killed API server can leave half a line behind.
    complete_lines.filter_map(|line| serde_json::from_str(line).ok()).collect()
}

/// How many writes the controller has attempted to a resource, such as `pulldiagnoses` or `events`, in a namespace.
pub fn writes(namespace: &str, resource: &str) -> usize {
    let is_write = |call: &&Value| ["create", "update", "patch", "delete"].contains(&text(&call["verb"]));
    let is_ours =
        |call: &&Value| call["objectRef"]["namespace"] == namespace && call["objectRef"]["resource"] == resource;
    api_calls().iter().filter(is_write).filter(is_ours).count()
}
