//! Every pod of the largest cluster fails.

use e2e::api::text;
use e2e::*;

use crate::process::{report_survival, restart_controller};
use crate::report;
use crate::stage::{self, Deployment, Stage};
use crate::stored_pod::StoredPod;

const WORKLOADS: usize = 3000;
const REPLICAS: usize = 50;
const NAMESPACES: usize = 30;
const NODES: usize = 100;

pub fn run() {
    let stage = Stage::set();
    cluster(&["stop", "scheduler"]);
    let namespace = |n: usize| format!("team-{}", n % NAMESPACES);
    let node = |n: usize| format!("simulated-{:04}", n % NODES);
    let pod = |workload: usize, replica: usize| format!("w{workload}-rs-{replica:05}");
    (0..NAMESPACES).for_each(|n| stage::namespace(&namespace(n)));
    (0..NODES).for_each(|n| stage::node(&node(n)));
    stage::in_parallel(WORKLOADS, |n| {
        let image = format!("{OPEN}/team/app:missing-{n}");
        let spec = json!({"containers": [{"name": "app", "image": image}]});
        Deployment::create(&namespace(n), &format!("w{n}"), &spec).add_pod(&pod(n, 0), &node(n));
        stage.fail_in(&namespace(n), &pod(n, 0), &image);
        let changes = |replica| vec![(pod(n, 0), pod(n, replica)), (node(n), node(n + replica))];
        let model = StoredPod::read(&namespace(n), &pod(n, 0));
        (1..REPLICAS).for_each(|replica| model.copy_one(replica, changes(replica)));
    });
    report_counts("after the last pod failed", REPLICAS);
    report_survival("with 150,000 failing pods", 0, 64.0);

    let (_, seconds) = restart_controller();
    println!("       a new leader has listed them after {seconds:.0} s");
    stage::in_parallel(WORKLOADS, |n| {
        StoredPod::read(&namespace(n), &pod(n, 0)).copy_one(REPLICAS, vec![(pod(n, 0), pod(n, REPLICAS))]);
    });
    report_counts("after one more pod each, under a new leader", REPLICAS + 1);
    report_survival("of the new leader", 1, 64.0);
}

fn report_counts(when: &str, pods: usize) {
    let is_whole = |found: &&Value| {
        found["status"]["affected"]["podCount"] == pods && text(&found["status"]["confidence"]) == "Confirmed"
    };
    let seconds = stage::time_until(|| stage::all_diagnoses().iter().filter(is_whole).count() == WORKLOADS);
    let figure = seconds.map_or("never".to_owned(), |seconds| format!("{seconds:.0} s {when}"));
    report("3,000 diagnoses confirmed, with exact counts", figure, "all", seconds.is_some());
}
