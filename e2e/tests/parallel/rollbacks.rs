//! Failures that end because nothing wants the image any more. Nobody may be paged for them.

use e2e::*;

/// With a short `podsGoneAfter`, any controller would pass these tests.
fn create_namespace() -> Namespace {
    let arguments = controller::leader()["spec"]["containers"][0]["args"].take();
    assert!(api::items(&arguments).contains(&json!("--pods-gone-after=5m")), "{arguments}");
    Namespace::create()
}

/// Whether the leader serves the series that the alert ImagePullActionRequired reads.
fn is_alerting(diagnosis: &Diagnosis) -> bool {
    let labels = [
        ("namespace", api::text(&diagnosis["metadata"]["namespace"])),
        ("name", diagnosis.name()),
        ("condition", "ActionRequired"),
        ("status", "True"),
    ];
    controller::metric("pulldoctor_diagnosis_condition", &labels).is_some()
}

#[track_caller]
fn alerting(case: &Case, cause: &str, words: &str) -> Diagnosis {
    let diagnosis = case.confirmed(cause, words);
    wait_until("the alert's series", || is_alerting(&diagnosis));
    diagnosis
}

#[track_caller]
fn ends_soon(namespace: &Namespace, failing: &Diagnosis, reason: &str) {
    let resolved = namespace.resolves_soon(failing);
    assert_eq!(resolved.has("ActionRequired", "False").reason("Resolved"), reason, "{resolved:?}");
    stops_alerting(failing);
}

#[track_caller]
fn stops_alerting(diagnosis: &Diagnosis) {
    wait_briefly("the alert's series to go", || if is_alerting(diagnosis) { Err("the series") } else { Ok(()) });
}

fn missing_tag(case: &Case) -> String {
    case.repository().push("1");
    case.repository().at(OPEN, "v1")
}

#[test]
fn a_helm_rollback_resolves_at_once() {
    let namespace = create_namespace();
    let case = namespace.case("web");
    let helm = |arguments: &str| sh(&format!("helm --namespace {namespace} {arguments}"));
    helm(&format!("install web '{SHOP_CHART}' --set image={}", case.image(OPEN)));
    let running = namespace.wait_for_running("web");
    helm(&format!("upgrade web '{SHOP_CHART}' --set image={}", case.repository().at(OPEN, "2")));
    alerting(&case, "TagNotFound", "Tag 2");

    let failing = case.wait_for("the way back", |found| found["status"]["fixes"].to_string().contains("rollback web"));
    assert!(!failing["status"]["fixes"].to_string().contains("kubectl"), "{failing:?}");

    expect_change();
    sh(failing.verified_command());
    // No pod starts, so none shows that the workload has moved on.
    wait_until(
        "only the first pod to be left",
        || matches!(&namespace.pods()[..], [pod] if pod["metadata"]["uid"] == running["metadata"]["uid"]),
    );
    ends_soon(&namespace, &failing, "PodsGone");

    case.repository().push("3");
    helm(&format!("upgrade web '{SHOP_CHART}' --wait --set image={}", case.repository().at(OPEN, "3")));
}

#[test]
fn a_rollout_is_undone_to_the_last_image_that_ran() {
    let undo = |case: &Case, kind: &str| {
        let image = case.repository().at(OPEN, "1");
        case.namespace.wait_for_running(case.name);
        case.namespace.kubectl(&format!("set image {kind}/{} app={}", case.name, case.repository().at(OPEN, "next")));
        alerting(case, "TagNotFound", "Tag next");
        let failing = case.wait_for("the way back", |found| found["status"]["fixes"].to_string().contains("undo"));
        failing.mentions("notes", &format!("Revision 1 had the image {image}"));

        expect_change();
        sh(failing.verified_command());
        case.namespace.kubectl(&format!("rollout status {kind}/{} --timeout=150s", case.name));
        case.namespace.resolves_soon(&failing);
    };
    create_namespace().cases(&[
        ("deployment", &|case| {
            case.workload(&case.image(OPEN)).deployment(1);
            undo(case, "deployment");
        }),
        ("statefulset", &|case| {
            case.workload(&case.image(OPEN)).stateful_set(1);
            undo(case, "statefulset");
        }),
        ("daemonset", &|case| {
            let on_one_node = |spec: &mut Value| spec["nodeSelector"] = json!({"kubernetes.io/hostname": NODE2.name});
            case.workload(&case.image(OPEN)).edit(on_one_node).daemon_set();
            undo(case, "daemonset");
        }),
    ]);
}

#[test]
fn a_job_that_is_repaired_by_its_fix_resolves_at_once() {
    create_namespace().cases(&[
        ("tag", &|case| {
            case.workload(&missing_tag(case)).job();
            let failing = alerting(case, "TagNotFound", "; 1 does.");
            case.is_fixed_by(&failing, true);
            ends_soon(case.namespace, &failing, "PodsGone");
        }),
        ("login", &|case| {
            let front = Front::private();
            case.workload(&case.image(&front.host)).job();
            let failing = alerting(case, "CredentialsMissing", "lists no pull Secret");
            case.is_fixed_by(&failing, false);
            ends_soon(case.namespace, &failing, "Pulled");
        }),
    ]);
}

#[test]
fn a_deleted_deployment_resolves_at_once() {
    let namespace = create_namespace();
    let case = namespace.case("web");
    case.workload(&missing_tag(&case)).deployment(1);
    let failing = alerting(&case, "TagNotFound", "; 1 does.");

    expect_change();
    api::delete(&namespace.path("deployments/web"));
    wait_until("the pod to go", || namespace.pods().is_empty());
    ends_soon(&namespace, &failing, "PodsGone");
}

/// A CI system may start the next such pod at any moment. The serial faults test shows it resolve in the end.
#[test]
fn a_deleted_bare_pod_stays_failing_and_needs_no_action() {
    let namespace = create_namespace();
    let case = namespace.case("build");
    case.workload(&missing_tag(&case)).pod();
    let failing = alerting(&case, "TagNotFound", "; 1 does.");

    api::delete(&namespace.path("pods/build"));
    wait_until("the pod to go", || namespace.pods().is_empty());
    namespace.wait_briefly_for(&failing, "no pods and no action", |diagnosis| {
        diagnosis.pod_count() == 0 && diagnosis.condition("ActionRequired") == "False"
    });
    stops_alerting(&failing);

    // The first diagnosis stays pinned as Failing while the controller does other work.
    let later = namespace.case("later");
    later.workload(&missing_tag(&later)).pod();
    later.confirmed("TagNotFound", "; 1 does.");
}
