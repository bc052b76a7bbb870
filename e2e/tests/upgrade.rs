//! From the last release to this checkout and back, while pulls fail. It needs a cluster with nothing installed.

use std::collections::BTreeSet;
use std::{env, fs};

use e2e::api::text;
use e2e::*;

const HELM: &str = "helm --namespace pulldoctor";
const SAVED_VALUE: &str = "--set diagnoses.retention=7h";

/// What must stay the same.
#[derive(Debug, PartialEq)]
struct Kept {
    diagnoses: BTreeSet<[String; 5]>,
    /// Each alert's labels, with the time since which it fires.
    alerts: BTreeSet<String>,
    ca: Value,
}

#[test]
fn an_upgrade_and_a_rollback_keep_diagnoses_values_and_alerts() {
    let released = format!("{}/../released/source", binary_folder());
    let released_chart = format!("{released}/charts/pulldoctor");
    let image_tag = || fs::read_to_string(state_path("image-tag")).unwrap().trim().to_owned();
    sh(&format!("PULLDOCTOR_BINARY='{released}/../pulldoctor' '{released}/e2e/cluster' deploy {SAVED_VALUE}"));
    let old = image_tag();
    cluster(&["deploy", "--dry-run=client"]);
    let new = image_tag();
    assert_ne!(old, new);

    let prometheus = Prometheus::with_chart(&released_chart, &["prometheusRule.alerts.actionRequired.delay=3s"], None);
    let namespace = Namespace::create();
    namespace.pull_secret("wrong", PRIVATE, USER, "not-the-password");
    namespace.workload("tag", &format!("{OPEN}/team/app:v1.4.2")).deployment(2);
    namespace.workload("login", &format!("{PRIVATE}/team/app:1.4.2")).secrets(&["wrong"]).job();
    namespace.workload("bare", &format!("{PLAIN}/team/app:1.4.2")).pod();
    for cause in ["TagNotFound", "CredentialsRejected", "PlainHttpRegistry"] {
        namespace.wait_for_cause(cause, "Confirmed");
    }
    wait_until("an alert for each", || prometheus.alerts(&namespace.name).len() == 3);
    let before = kept(&namespace, &prometheus);

    let upgrade = format!("upgrade pulldoctor '{CHART}' --reuse-values --set image.tag={new}");
    for (step, change, chart, tag) in
        [("new", &*upgrade, CHART, &new), ("old", "rollback pulldoctor", &released_chart, &old)]
    {
        sh(&format!("{HELM} {change} --wait"));
        prometheus.load_rules(chart);
        wait_for_rollout(tag, tag);
        prometheus.scrape_present_pods();
        let other = an_agent_serves_a_new_failure(step);
        // By then the rules have run on the new leader's series.
        wait_until("its alert", || !prometheus.alerts(&other.name).is_empty());
        assert_eq!(kept(&namespace, &prometheus), before, "after {change}");
        assert!(controller::leader()["spec"]["containers"][0]["args"].to_string().contains("7h"));
    }

    // As in the middle of a rollout.
    for (step, controller, agent) in [("new-agent", &old, &new), ("old-agent", &new, &old)] {
        kubectl(&format!("-n pulldoctor set image deployment/pulldoctor '*={OPEN}/pulldoctor:{controller}'"));
        kubectl(&format!("-n pulldoctor set image daemonset/pulldoctor-agent '*={OPEN}/pulldoctor:{agent}'"));
        wait_for_rollout(controller, agent);
        an_agent_serves_a_new_failure(step);
    }
}

fn binary_folder() -> String {
    env::var("PULLDOCTOR_BINARY").unwrap().rsplit_once('/').unwrap().0.to_owned()
}

fn kept(namespace: &Namespace, prometheus: &Prometheus) -> Kept {
    let fields = ["/metadata/name", "/metadata/uid", "/status/firstFailureTime", "/status/state", "/status/cause"];
    let diagnoses = api::list(&namespace.path("pulldiagnoses"));
    let identity = |found: &Value| fields.map(|field| text(found.pointer(field).unwrap()).to_owned());
    let alerts = prometheus.query(&format!("ALERTS_FOR_STATE{{namespace='{namespace}'}}"));
    Kept {
        diagnoses: diagnoses.iter().map(identity).collect(),
        alerts: alerts.iter().map(|alert| format!("{} since {}", alert["metric"], alert["value"][1])).collect(),
        ca: api::get("/api/v1/namespaces/pulldoctor/secrets/pulldoctor").unwrap()["data"].take(),
    }
}

fn wait_for_rollout(controller_tag: &str, agent_tag: &str) {
    let runs = |component: &str, tag: &str| {
        controller::pods(component).iter().all(|pod| text(&pod["spec"]["containers"][0]["image"]).ends_with(tag))
    };
    wait_until("the rollout", || runs("controller", controller_tag) && runs("agent", agent_tag));
    wait_until("the agents", || controller::metric("pulldoctor_agents_connected", &[]) == Some(2.0));
}

fn an_agent_serves_a_new_failure(tag: &str) -> Namespace {
    let namespace = Namespace::create();
    namespace.workload("web", &format!("{OPEN}/team/app:{tag}")).pod();
    namespace.wait_for_diagnosis("a replay on the node", |found| {
        found.status("cause") == "TagNotFound" && found.status("reproducedFrom").starts_with("Node/")
    });
    namespace
}
