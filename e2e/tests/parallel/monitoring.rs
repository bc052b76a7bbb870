//! The chart's dashboard and alerts, on a real Prometheus.

use e2e::api::text;
use e2e::*;

#[test]
fn an_alert_names_the_cause_and_clears_after_the_fix() {
    let prometheus = Prometheus::start(&["prometheusRule.alerts.actionRequired.delay=3s"]);
    let namespace = Namespace::create();
    let case = namespace.case("web");
    case.repository().push("1.0");
    case.workload(&case.repository().at(OPEN, "v1.0")).deployment(1);
    let diagnosis = case.confirmed("TagNotFound", "1.0 does");

    let alert = wait_for("one alert, for the tag", || match &prometheus.alerts(&namespace.name)[..] {
        [alert] if alert["cause"] == "TagNotFound" => Ok(alert.clone()),
        alerts => Err(json!(alerts)),
    });
    let labels = ["alertname", "name", "workload", "registry", "fix_in", "severity"].map(|label| text(&alert[label]));
    assert_eq!(labels, ["ImagePullActionRequired", diagnosis.name(), "web", OPEN, "Workload", "warning"]);
    every_dashboard_query_has_data(&prometheus, &namespace);

    case.is_fixed_by(&diagnosis, true);
    wait_until("the alert to clear", || prometheus.alerts(&namespace.name).is_empty());
    namespace.wait_for_state("Resolved");
    let series =
        |selector: &str| prometheus.query(&format!("{{__name__=~'pulldoctor_.*', namespace='{namespace}'{selector}}}"));
    wait_until("the series to say so", || series(", condition='Resolved', status='True'").len() == 1);
    assert_eq!(prometheus.failing_rules(), [] as [Value; 0]);

    api::delete(&namespace.path(&format!("pulldiagnoses/{}", diagnosis.name())));
    wait_until("the series to go", || series("").is_empty());
}

fn every_dashboard_query_has_data(prometheus: &Prometheus, namespace: &Namespace) {
    // Early warning is off here, so its own test has the data for its checks.
    for written in Prometheus::dashboard_queries().iter().filter(|query| !query.contains("early_warning")) {
        // Without the fallback, which would hide a misspelt metric.
        let query = written.replace("$namespace", &namespace.name).replace(" or vector(0)", "");
        let query = query.replace("AtRisk", "Failing");
        prometheus.query(&written.replace("$namespace", ".*"));
        wait_until(&format!("data for {query}"), || !prometheus.query(&query).is_empty());
    }
}
