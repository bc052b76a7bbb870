use serde_json::json;

use super::*;
use crate::model::replay::{Fault, FaultKind, Reply, Step};

async fn first(bytes: &[u8]) -> io::Result<Message> {
    std::pin::pin!(messages(bytes)).next().await.unwrap()
}

#[tokio::test]
async fn a_later_releases_message_or_job_does_not_end_the_connection() {
    assert!(matches!(first(b"{\"type\":\"Novelty\",\"x\":1}\n").await, Ok(Message::Heartbeat)));
    let Ok(Message::Request { id: 7, job }) =
        first(b"{\"type\":\"Request\",\"id\":7,\"job\":{\"depth\":\"hunter2\"},\"x\":1}\n").await
    else {
        panic!("the request was not read");
    };
    assert!(decode::<Job>(job).is_err_and(|error| !error.contains("hunter2")));
}

#[test]
fn a_report_is_read_without_the_fields_that_an_older_release_lacks() {
    let older = json!({"attempts": [], "config": {"findings": []}, "clock": "2026-01-01T00:00:00Z"});
    let mut report: Report = decode(older).unwrap();
    assert!(report.encode().is_ok());
    report.config.providers = vec!["p".repeat(MAX_LINE_BYTES)];
    assert!(report.encode().is_err());
}

#[tokio::test]
async fn an_endless_line_is_cut_off() {
    let endless = std::pin::pin!(messages(tokio::io::repeat(b' '))).next().await.unwrap();
    assert_eq!(endless.err().map(|error| error.kind()), Some(io::ErrorKind::InvalidData));
}

/// Reads a message and its job or report into today's types, and writes them again.
async fn rewritten(line: &str) -> Value {
    let message = match first(format!("{line}\n").as_bytes()).await.unwrap() {
        Message::Request { id, job } => {
            let job: Job = decode(job).unwrap();
            let rebuilt = Job { anonymous: job.anonymous, ..Job::new(&job.plan(), job.runtime, job.sandbox) };
            Message::Request { id, job: serde_json::to_value(rebuilt).unwrap() }
        }
        Message::Response { id, report: Ok(report) } => {
            Message::Response { id, report: decode::<Report>(report).unwrap().encode() }
        }
        other => other,
    };
    let mut written = Vec::new();
    send(&mut written, &message).await.unwrap();
    serde_json::from_slice(&written).unwrap()
}

/// The file holds every message, depth, step and fault of release 0.1.0. It is never edited.
#[tokio::test]
async fn the_released_messages_are_read_whole_and_written_the_same() {
    let released: Vec<Value> = serde_json::from_str(include_str!("messages-0.1.0.json")).unwrap();
    assert!(!released.is_empty());
    for message in released {
        assert_eq!(rewritten(&message.to_string()).await, message);
    }
}

/// A report of two attempts at a mirror that refuses the connection. The first has `value` at `pointer`.
fn report_with(pointer: &str, value: Value) -> Value {
    let attempt = json!({
        "endpoint": "https://mirror.test", "mirror": true, "source": "/hosts.toml", "login": "Anonymous",
        "login_sent": false, "passed": [["Dns", "10.0.0.8"]], "foreign_platform": null,
        "fault": {"step": "Connect", "host": "mirror.test", "kind": "Refused"},
    });
    let mut changed = attempt.clone();
    *changed.pointer_mut(pointer).unwrap() = value;
    json!({"attempts": [changed, attempt], "config": {"has_proxy": true}, "clock": "2026-01-01T00:00:00Z"})
}

#[test]
fn an_attempt_in_a_later_releases_words_is_inconclusive_and_the_rest_is_kept() {
    for (pointer, value) in [
        ("/fault/kind", json!("Novelty")),
        ("/fault/kind", json!({"Novelty": {"x": 1}})),
        ("/fault/kind", json!({"NotFound": "Novelty"})),
        ("/fault/step", json!("Novelty")),
        ("/passed", json!([["Dns", "10.0.0.8"], ["Novelty", ""]])),
        ("/login", json!({"Novelty": 1})),
    ] {
        let report: Report = decode(report_with(pointer, value)).unwrap();
        let [unknown, known] = &report.attempts[..] else { panic!("an attempt was lost") };
        let fault = unknown.fault.as_ref().unwrap();
        assert!(matches!(fault.kind, FaultKind::Inconclusive(_)), "{fault:?}");
        assert_eq!(Attempt { fault: known.fault.clone(), ..unknown.clone() }, *known);
        assert_eq!(known.fault_kind(), Some(&FaultKind::Refused));
        assert!(report.config.has_proxy);
    }
}

#[test]
fn a_fault_that_the_first_release_lacks_reaches_it_as_inconclusive() {
    let refused = FaultKind::LoginOrAccessRefused(Reply { status: 401, ..Reply::default() });
    for kind in [refused, FaultKind::LoginsUntried(2)] {
        let mut report: Report = decode(report_with("/mirror", true.into())).unwrap();
        report.attempts[0].fault = Some(Fault { step: Step::Auth, host: "mirror.test".into(), kind: kind.clone() });
        let sent = report.encode().unwrap();
        assert_eq!(sent["attempts"][0]["fault"]["kind"], json!({"Inconclusive": kind.to_string()}));
        assert_eq!(decode::<Report>(sent).unwrap().attempts, report.attempts);
    }
}
