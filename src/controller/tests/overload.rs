//! More failures than the controller keeps, in several namespaces. The simulated world has only one.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde_json::json;

use super::minutes;
use super::simulation::{list, settings};
use crate::cluster::Pod;
use crate::controller::state::State;
use crate::controller::state::messages::{Action, Input, WatchScope};

fn failing_pod(namespace: usize, number: usize, owner_kind: &str) -> Pod {
    let name = format!("web-{namespace}-{number}");
    let owner = json!({"apiVersion": "apps/v1", "kind": owner_kind, "name": name, "uid": name, "controller": true});
    let image = format!("r.test/app:{number}");
    let state = json!({"waiting": {"reason": "ErrImagePull", "message": format!("{image}: not found")}});
    let pod = json!({
        "metadata": {"namespace": format!("team-{namespace}"), "name": name, "uid": name, "ownerReferences": [owner]},
        "spec": {"nodeName": "node1", "containers": [{"name": "app", "image": image}]},
        "status": {"containerStatuses": [{"name": "app", "state": state}]},
    });
    serde_json::from_value(pod).unwrap()
}

#[test]
fn a_pod_that_made_way_for_another_namespace_gets_no_diagnosis() {
    // A ReplicaSet has to be read before its pod has a diagnosis, and a StatefulSet doesn't.
    for owner_kind in ["StatefulSet", "ReplicaSet"] {
        let now = Timestamp::UNIX_EPOCH;
        let mut state = State::new(settings(&["--max-diagnoses=8"]), vec![WatchScope::Cluster]);
        let pods = (0..4).flat_map(|namespace| (0..10).map(move |number| failing_pod(namespace, number, owner_kind)));
        list([]).for_each(|event| state.observe(Input::Diagnosis(WatchScope::Cluster, event), now));
        list(pods).for_each(|event| state.observe(Input::Pod(WatchScope::Cluster, event), now));

        // By then it no longer waits for the lists of events.
        let now = now + minutes(1);
        let mut at_work = BTreeSet::new();
        for _ in 0..2 {
            let decision = state.decide(now);
            assert_eq!(decision.left_out_pods, 32);
            for action in decision.actions {
                match action {
                    Action::Call(_, diagnosis, _) => _ = at_work.insert(diagnosis),
                    Action::ReadWorkload { owner_uid, .. } => {
                        state.observe(Input::WorkloadRead { owner_uid, workload: None }, now);
                    }
                    _ => {}
                }
            }
        }
        let share = |namespace| at_work.iter().filter(|key| key.namespace == format!("team-{namespace}")).count();
        assert_eq!([0, 1, 2, 3].map(share), [2; 4], "{owner_kind}");
    }
}
