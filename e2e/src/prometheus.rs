//! A real Prometheus that scrapes the installed controller and evaluates the chart's rules.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use crate::api::{self, items, text};
use crate::{CHART, Undo, controller, sh, state_path, unused_port, wait_for};

/// Runs until dropped.
pub struct Prometheus {
    port: u16,
    folder: PathBuf,
    values: String,
    _process: Undo,
}

impl Prometheus {
    /// Renders the rules with these `--set` values, such as `prometheusRule.alerts.actionRequired.delay=5s`.
    pub fn start(values: &[&str]) -> Prometheus {
        Prometheus::with_chart(CHART, values, None)
    }

    pub fn with_chart(chart: &str, values: &[&str], alertmanager_port: Option<u16>) -> Prometheus {
        let port = unused_port();
        let folder = state_path(&format!("prometheus-{port}"));
        let job =
            json!({"job_name": "pulldoctor", "honor_labels": true, "file_sd_configs": [{"files": ["pods.json"]}]});
        let alertmanagers = Vec::from_iter(alertmanager_port.map(|port| format!("127.0.0.1:{port}")));
        let config = json!({
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": ["rules.yaml"],
            "scrape_configs": [job],
            "alerting": {"alertmanagers": [{"static_configs": [{"targets": alertmanagers}]}]},
        });
        let values: String = values.iter().map(|value| format!(" --set '{value}'")).collect();
        fs::create_dir_all(&folder)
            .and_then(|()| fs::write(folder.join("prometheus.yaml"), config.to_string()))
            .expect("the cluster's folder is writable");
        write_rules(&folder, chart, &values);

        let listen = format!("--web.listen-address=127.0.0.1:{port}");
        let flags = ["--config.file=prometheus.yaml", "--storage.tsdb.path=data", "--web.enable-lifecycle", &listen];
        let process = Undo::spawn(Command::new("prometheus").args(flags).current_dir(&folder));
        let prometheus = Prometheus { port, folder, values, _process: process };
        prometheus.scrape_present_pods();
        prometheus
    }

    /// Replaces the rules with another chart's, as an upgrade does.
    pub fn load_rules(&self, chart: &str) {
        write_rules(&self.folder, chart, &self.values);
        let reply = api::http(|client| client.post(format!("http://127.0.0.1:{}/-/reload", self.port)));
        assert!(reply.expect("Prometheus answers").status().is_success(), "Prometheus refuses the rules");
    }

    pub fn scrape_present_pods(&self) {
        let pods = controller::pods("controller");
        let targets: Vec<String> = pods.iter().map(|pod| format!("{}:8080", text(&pod["status"]["podIP"]))).collect();
        fs::write(self.folder.join("pods.json"), json!([{"targets": targets}]).to_string()).expect("it is writable");
        let leader = format!("pulldoctor_leader{{instance=~'{}'}} == 1", targets.join("|"));
        wait_for("Prometheus to scrape the leader", || match self.try_query(&leader) {
            Ok(series) if !series.is_empty() => Ok(()),
            other => Err(format!("{other:?}")),
        });
    }

    /// The result of an instant query: `{"metric": LABELS, "value": [TIME, "VALUE"]}` for each series.
    pub fn query(&self, query: &str) -> Vec<Value> {
        self.try_query(query).unwrap_or_else(|error| panic!("{query}: {error}"))
    }

    /// Those of the chart's dashboard, with its variable `$namespace`.
    pub fn dashboard_queries() -> Vec<String> {
        let written = fs::read_to_string(format!("{CHART}/files/dashboard.json")).expect("the chart has a dashboard");
        let dashboard: Value = serde_json::from_str(&written).expect("it is JSON");
        let targets = items(&dashboard["panels"]).iter().flat_map(|panel| items(&panel["targets"]));
        let queries: Vec<String> = targets.map(|target| text(&target["expr"]).to_owned()).collect();
        assert_eq!(queries.len(), written.matches("\"expr\"").count());
        queries
    }

    /// The labels of each alert that fires for this namespace.
    pub fn alerts(&self, namespace: &str) -> Vec<Value> {
        let series = self.query(&format!("ALERTS{{alertstate=\"firing\", namespace=\"{namespace}\"}}"));
        series.into_iter().map(|mut series| series["metric"].take()).collect()
    }

    /// The rules whose latest evaluation was an error.
    pub fn failing_rules(&self) -> Vec<Value> {
        let reply = api::http(|client| client.get(format!("http://127.0.0.1:{}/api/v1/rules", self.port)));
        let reply: Value = serde_json::from_str(reply.expect("Prometheus answers").body()).expect("it answers in JSON");
        let rules = items(&reply["data"]["groups"]).iter().flat_map(|group| items(&group["rules"]));
        rules.filter(|rule| rule["health"] != "ok").cloned().collect()
    }

    fn try_query(&self, query: &str) -> reqwest::Result<Vec<Value>> {
        let url = format!("http://127.0.0.1:{}/api/v1/query", self.port);
        let reply = api::http(|client| client.post(url).form(&[("query", query)]))?;
        let reply: Value = serde_json::from_str(reply.body()).expect("Prometheus answers in JSON");
        Ok(items(&reply["data"]["result"]).to_vec())
    }
}

fn write_rules(folder: &Path, chart: &str, values: &str) {
    let rules = sh(&format!(
        "helm template pulldoctor '{chart}' --set prometheusRule.enabled=true{values} \
           --show-only templates/prometheus-rule.yaml | sed '1,/^spec:/d'"
    ));
    fs::write(folder.join("rules.yaml"), rules).expect("the cluster's folder is writable");
}
