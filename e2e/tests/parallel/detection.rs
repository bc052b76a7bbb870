//! Where in a pod a pull can fail, and how pods are grouped.

use e2e::api::{items, text};
use e2e::*;

/// A working image, and a slip for its tag.
fn images(case: &Case) -> (String, String) {
    (case.image(OPEN), case.repository().at(OPEN, "v1"))
}

#[track_caller]
fn expect(case: &Case, image: &str, container: &str) -> Diagnosis {
    let diagnosis = case.confirmed("TagNotFound", "; 1 does.");
    assert_eq!(diagnosis["spec"]["image"], image);
    assert_eq!(diagnosis["status"]["affected"]["containers"], json!([container]));
    diagnosis
}

#[test]
fn every_place_that_pulls_is_watched() {
    Namespace::create().cases(&[
        ("init", &|case| {
            let (good, bad) = images(case);
            let init = json!([{"name": "setup", "image": bad, "command": ["/busybox", "true"]}]);
            case.workload(&good).edit(|spec| spec["initContainers"] = init).pod();
            case.is_fixed_by(&expect(case, &bad, "setup"), true);
        }),
        ("sidecar", &|case| {
            let (good, bad) = images(case);
            let sidecar = json!([{"name": "proxy", "image": bad, "restartPolicy": "Always"}]);
            case.workload(&good).edit(|spec| spec["initContainers"] = sidecar).deployment(1);
            case.is_fixed_by(&expect(case, &bad, "proxy"), true);
        }),
        ("ephemeral", &|case| {
            let (good, bad) = images(case);
            case.workload(&good).pod();
            case.namespace.wait_for_running(case.name);
            let patch = json!({"spec": {"ephemeralContainers": [{"name": "debug", "image": bad}]}});
            api::patch(&case.namespace.path("pods/ephemeral/ephemeralcontainers"), &patch);
            expect(case, &bad, "debug").mentions("fixes", "Start a new debug container");
        }),
        ("volume", &|case| {
            let (good, bad) = images(case);
            let mount = |spec: &mut Value| {
                spec["volumes"] = json!([{"name": "data", "image": {"reference": bad}}]);
                spec["containers"][0]["volumeMounts"] = json!([{"name": "data", "mountPath": "/data"}]);
            };
            case.workload(&good).edit(mount).deployment(1);
            // Kubelet's event names no container here, and may come well before the status.
            case.wait_for("the container", |found| found["status"]["affected"]["containers"][0] == "app");
            case.run_fix(&expect(case, &bad, "app"), true);
            // Whether the pod then starts depends on the runtime: containerd 1 mounts no images.
            wait_until("the volume's image to be pulled", || {
                let is_ours = |event: &Value| text(&event["involvedObject"]["name"]).starts_with(case.name);
                case.namespace.events("Pulled").iter().any(is_ours)
            });
        }),
    ]);
}

#[test]
fn pods_are_grouped_by_workload_and_image() {
    let namespace = Namespace::create();
    let image = namespace.repository("absent").at(OPEN, "1");
    let workload = |name| namespace.workload(name, &image);
    workload("web").deployment(20);
    workload("db").stateful_set(1);
    workload("nightly").cron_job();
    namespace.kubectl("create job nightly-2 --from=cronjob/nightly");
    workload("migrate").job();
    workload("bare").pod();
    let healthy = namespace.case("healthy");
    healthy.workload(&healthy.image(OPEN)).secrets(&["absent"]).pod();
    namespace.wait_for_running("healthy");

    let expected = ["/ 2", "CronJob/nightly 2", "Deployment/web 20", "StatefulSet/db 1"];
    let group = |diagnosis: &Diagnosis| {
        let workload = &diagnosis["spec"]["workload"];
        let affected = &diagnosis["status"]["affected"];
        assert!(items(&affected["pods"]).len() <= 10, "{diagnosis:?}");
        format!("{}/{} {}", text(&workload["kind"]), text(&workload["name"]), affected["podCount"])
    };
    wait_for("one diagnosis for each group", || {
        let mut groups: Vec<String> = namespace.diagnoses().iter().map(group).collect();
        groups.sort();
        if groups == expected { Ok(()) } else { Err(format!("{groups:?}")) }
    });
    wait_until("an event for each failing pod", || namespace.events("PullDiagnosed").len() == 25);
    assert!(namespace.events("PullDiagnosed").iter().all(|event| event["involvedObject"]["name"] != "healthy"));
}
