//! Faults of the installed controller, one after another. They share their failing workloads, to save time.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use e2e::api::text;
use e2e::*;

const WORKLOADS: usize = 5;
const REPLICAS: u32 = 3;

struct Scenario<'a> {
    namespace: &'a Namespace,
    failures: ExpectedFailures<'a>,
    registry: Front,
    /// Whether the registry fails the probes, while it answers the nodes as before.
    resets_probes: Arc<AtomicBool>,
}

#[test]
fn every_failure_has_one_right_diagnosis_after_each_fault() {
    let namespace = Namespace::create();
    namespace.repository("app").push("1");
    let resets_probes = Arc::new(AtomicBool::new(false));
    let resets = resets_probes.clone();
    let registry = Front::start(move |request| {
        if resets.load(Ordering::SeqCst) && !request.is_from_runtime() { Reply::Reset } else { Reply::Forward }
    });
    let mut scenario =
        Scenario { namespace: &namespace, failures: ExpectedFailures::new(&namespace), registry, resets_probes };

    scenario.the_leader_is_killed_in_a_storm();
    scenario.diagnoses_are_deleted_and_edited_by_hand();
    scenario.a_pod_leaves_its_workload();
    scenario.the_leader_freezes_while_the_registries_are_down();
    let values = scenario.the_chart_is_upgraded();
    scenario.pods_are_deleted_while_no_controller_runs();
    scenario.the_api_server_restarts();
    scenario.the_definition_is_deleted_until_an_upgrade(values);
}

impl Scenario<'_> {
    fn image(&self, tag: &str) -> String {
        self.namespace.repository("app").at(&self.registry.host, tag)
    }

    /// A new failure shows that a controller is at work, and not that its old results still stand.
    #[track_caller]
    fn verify_with_a_new_pod(&mut self, name: &str) {
        self.namespace.workload(name, &self.image(name)).on(NODE1).pod();
        self.failures.expect(&self.image(name), "TagNotFound", 1);
        self.failures.verify(name);
    }

    fn the_leader_is_killed_in_a_storm(&mut self) {
        let leader = controller::process(&controller::leader());
        for n in 0..WORKLOADS {
            let name = format!("w{n}");
            self.namespace.workload(&name, &self.image(&name)).deployment(REPLICAS);
            self.failures.expect(&self.image(&name), "TagNotFound", REPLICAS.into());
            // The others begin to fail around the kill.
            if n == 0 {
                wait_until("the first event", || !self.namespace.events("PullDiagnosed").is_empty());
            }
        }
        wait_until("the second diagnosis", || self.namespace.diagnoses().len() > 1);
        leader.signal("KILL");
        self.verify_with_a_new_pod("kill");
    }

    fn diagnoses_are_deleted_and_edited_by_hand(&mut self) {
        let [deleted, edited] = ["w0", "w1"].map(|tag| self.failures.diagnosis(&self.image(tag)).unwrap());
        self.failures.delete_diagnosis(&self.image("w0"));
        let path = self.namespace.path(&format!("pulldiagnoses/{}", edited.name()));
        let status = json!({"cause": "DnsFailure", "summary": "Edited.", "conditions": null, "affected": null});
        expect_change();
        api::patch(&format!("{path}/status"), &json!({"status": status}));
        // What the controller wrote just before the edit must not be taken for its repair.
        wait_until("the edit", || self.namespace.history().iter().any(|it| it.status("summary") == "Edited."));
        expect_change();
        assert!(api::call("PATCH", &path, Some(&json!({"spec": {"image": "other"}}))).is_err());

        self.failures.verify("edits by hand");
        for before in [deleted, edited] {
            let after = self.failures.diagnosis(text(&before["spec"]["image"])).unwrap();
            for field in ["summary", "firstFailureTime", "conditions"] {
                assert_eq!(after["status"][field], before["status"][field]);
            }
        }
    }

    /// Taking a label off is how people keep a pod for a closer look.
    fn a_pod_leaves_its_workload(&mut self) {
        let diagnosis = self.failures.diagnosis(&self.image("w2")).unwrap();
        let pod = self.namespace.path(&format!("pods/{}", text(&diagnosis["status"]["affected"]["pods"][0])));
        api::patch(&pod, &json!({"metadata": {"labels": {"app": null}}}));
        let bare = self.namespace.wait_for_diagnosis("one for the orphan", |diagnosis| {
            diagnosis["spec"] == json!({"image": self.image("w2")}) && diagnosis["status"]["affected"]["podCount"] == 1
        });

        api::delete(&pod);
        self.namespace.wait_for_diagnosis("the orphan to go", |diagnosis| {
            diagnosis.name() == bare.name() && diagnosis.pod_count() == 0
        });
        api::delete(&self.namespace.path(&format!("pulldiagnoses/{}", bare.name())));
        self.failures.verify("an orphaned pod");
    }

    fn the_leader_freezes_while_the_registries_are_down(&mut self) {
        let own_registry = Undo::new(|| drop(cluster(&["start", "registry-open"])));
        cluster(&["stop", "registry-open"]);
        self.resets_probes.store(true, Ordering::SeqCst);
        let old = controller::leader();
        let name = text(&old["metadata"]["name"]);
        let process = controller::process(&old);
        let thaw = Undo::new(move || process.signal("CONT"));
        process.signal("STOP");

        let image = self.namespace.repository("app").at(OPEN, "1");
        self.namespace.workload("outage", &image).on(NODE1).pod();
        self.failures.expect(&image, "ConnectionRefused", 1);
        self.failures.verify("a failover");
        assert_ne!(controller::leader()["metadata"]["name"], name);

        drop(thaw);
        wait_until("the old leader to step down", || {
            kubectl(&format!("-n pulldoctor logs {name}")).contains("no longer leading")
        });
        api::delete(&format!("/api/v1/namespaces/pulldoctor/pods/{name}"));
        wait_until("a replacement to start from its node's copy of the image", || {
            let is_ready = |pod: &&Value| {
                pod["status"]["containerStatuses"][0]["ready"] == true && pod["metadata"]["name"] != name
            };
            controller::pods("controller").iter().filter(is_ready).count() == 2
        });
        self.failures.verify("a replaced replica");

        expect_change();
        api::delete(&self.namespace.path("pods/outage"));
        self.failures.expect(&image, "ConnectionRefused", 0);
        self.resets_probes.store(false, Ordering::SeqCst);
        drop(own_registry);
    }

    fn the_chart_is_upgraded(&mut self) -> Undo {
        let values = controller::with_values(&["diagnoses.podsGoneAfter=1s"]);
        self.verify_with_a_new_pod("upgrade");
        values
    }

    fn pods_are_deleted_while_no_controller_runs(&mut self) {
        let processes: Vec<_> = controller::pods("controller").iter().map(controller::process).collect();
        processes.iter().for_each(|process| process.signal("STOP"));
        let kill = Undo::new(move || processes.iter().for_each(|process| process.signal("KILL")));
        api::delete(&self.namespace.path("pods/kill"));
        api::delete(&self.namespace.path("deployments/w3"));
        api::patch(&self.namespace.path("deployments/w4"), &json!({"spec": {"replicas": 1}}));
        wait_until("the pods to go", || {
            let pods = self.namespace.pods();
            ["kill", "w3", "w4"].map(|app| pods.iter().filter(|pod| pod["metadata"]["labels"]["app"] == app).count())
                == [0, 0, 1]
        });
        drop(kill);

        for (tag, pods) in [("kill", 0), ("w3", 0), ("w4", 1)] {
            self.failures.expect(&self.image(tag), "TagNotFound", pods);
        }
        self.failures.verify("deletions without a controller");
        self.failures
            .diagnosis(&self.image("w3"))
            .unwrap()
            .mentions("conditions", "PodsGone")
            .mentions("cause", "TagNotFound");
    }

    fn the_api_server_restarts(&mut self) {
        let restarts = controller::restarts();
        cluster(&["restart", "apiserver"]);
        self.verify_with_a_new_pod("restart");
        assert_eq!(controller::restarts(), restarts);
    }

    fn the_definition_is_deleted_until_an_upgrade(&mut self, values: Undo) {
        kubectl("delete crd pulldiagnoses.pulldoctor.dev");
        let error = Replica::startup_error(self.namespace);
        assert!(error.starts_with("the PullDiagnosis CRD is not installed: run `pulldoctor crd"), "{error}");

        drop(values);
        self.failures.forget_identities();
        self.failures.verify("a new definition");
    }
}
