//! Restarting the controller, and seeing that nothing else did.

use e2e::api::text;
use e2e::*;

use crate::report;

/// The chart's, for the controller.
pub const MEMORY_LIMIT_MIB: f64 = 256.0;

/// Kills the controller, and gives its successor once that has listed the pods, with the seconds that took it.
pub fn restart_controller() -> (Process, f64) {
    let container =
        || text(&controller::pods("controller")[0]["status"]["containerStatuses"][0]["containerID"]).to_owned();
    let before = container();
    Process::controller().signal("KILL");
    wait_until("a new container", || container() != before);
    let seconds = wait_for("the first list", || {
        let log = kubectl("-n pulldoctor logs deployment/pulldoctor --ignore-errors");
        let lines: Vec<Value> = log.lines().filter_map(|line| serde_json::from_str(line).ok()).collect();
        let time = |message: &str| {
            text(&lines.iter().find(|line| line["message"] == message)?["timestamp"]).parse::<jiff::Timestamp>().ok()
        };
        time("watching")
            .zip(time("started"))
            .map(|(watching, started)| watching.duration_since(started).as_secs_f64())
            .ok_or(log)
    });
    (Process::controller(), seconds)
}

/// Reports the controller's peak memory, and whether it has restarted or lost its Lease since `restarts` were counted.
pub fn report_survival(load: &str, restarts: u64, max_mib: f64) {
    let peak = Process::controller().peak_mib();
    report(&format!("peak memory {load}"), format!("{peak:.1} MiB"), &format!("{max_mib} MiB"), peak < max_mib);
    // A leader that loses its Lease exits.
    let restarts = controller::restarts() - restarts;
    report(&format!("restarts or lost Leases {load}"), restarts.to_string(), "none", restarts == 0);
}
