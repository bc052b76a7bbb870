//! The chart on a real API server.

use e2e::*;

#[test]
fn the_default_install_passes_restricted_pod_security() {
    let namespace = Namespace::create();
    kubectl(&format!("label namespace {namespace} pod-security.kubernetes.io/warn=restricted"));
    let admit = |values: &str| {
        sh(&format!(
            "helm template other {CHART} --namespace {namespace} --set crds.install=false {values} |
               kubectl create --dry-run=server --filename - 2>&1"
        ))
    };

    let default = admit("");
    assert!(default.contains("deployment.apps/other-pulldoctor created") && !default.contains("Warning"), "{default}");
    assert!(admit("--set agent.enabled=true").contains("would violate PodSecurity"));
}

#[test]
fn an_upgrade_keeps_the_agents_ca() {
    let data = |kind| {
        let object = api::get(&format!("/api/v1/namespaces/pulldoctor/{kind}/pulldoctor"));
        object.expect("the chart creates it")["data"].take()
    };
    let contents = || ["secrets", "configmaps"].map(data);
    wait_until("the controller to fill them", || contents().iter().all(Value::is_object));
    let before = contents();

    controller::upgrade(&[]);
    assert_eq!(contents(), before);
}

#[test]
fn a_namespace_viewer_can_read_diagnoses_and_no_more() {
    let namespace = Namespace::create();
    namespace.kubectl("create rolebinding viewer --clusterrole view --user viewer");
    let may =
        |verb: &str| namespace.kubectl(&format!("auth can-i {verb} pulldiagnoses --as viewer || true")).trim() == "yes";

    wait_until("the viewer to get access", || may("list"));
    assert!(!may("delete"));
}
