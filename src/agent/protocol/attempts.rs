//! Writes and reads a report's attempts so that each release understands as much as it can of another's.

use serde::ser::Error;
use serde::{Deserialize, Deserializer, Serializer};
use serde_json::Value;

use crate::model::replay::{Attempt, Fault, FaultKind, Offered, Step};

/// The field of a fault that holds a kind which release 0.1.0 lacks. Its `kind` is then `Inconclusive`.
const EXACT_KIND: &str = "exact_kind";

pub fn serialize<S: Serializer>(attempts: &[Attempt], serializer: S) -> Result<S::Ok, S::Error> {
    let written: serde_json::Result<Vec<Value>> = attempts.iter().map(write).collect();
    serializer.collect_seq(written.map_err(S::Error::custom)?)
}

pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Attempt>, D::Error> {
    Ok(Vec::<Value>::deserialize(deserializer)?.iter().map(read).collect())
}

fn write(attempt: &Attempt) -> serde_json::Result<Value> {
    let mut value = serde_json::to_value(attempt)?;
    if let Some(kind) = attempt.fault_kind().filter(|kind| !is_in_first_release(kind)) {
        let fault = &mut value["fault"];
        fault[EXACT_KIND] = fault["kind"].take();
        fault["kind"] = serde_json::to_value(FaultKind::Inconclusive(kind.to_string()))?;
    }
    Ok(value)
}

fn read(value: &Value) -> Attempt {
    let Some(mut attempt) = known::<Attempt>(value) else { return inconclusive(value) };
    if let Some(fault) = &mut attempt.fault
        && let Some(kind) = known(&value["fault"][EXACT_KIND])
    {
        fault.kind = kind;
    }
    attempt
}

/// What can be read of an attempt with a fault, step or login that this release doesn't know.
fn inconclusive(value: &Value) -> Attempt {
    let mut attempt = Attempt {
        endpoint: known(&value["endpoint"]).unwrap_or_default(),
        mirror: known(&value["mirror"]).unwrap_or_default(),
        source: known(&value["source"]),
        login: known(&value["login"]).unwrap_or(Offered::Anonymous),
        login_sent: known(&value["login_sent"]).unwrap_or_default(),
        passed: value["passed"].as_array().into_iter().flatten().filter_map(known).collect(),
        fault: None,
        foreign_platform: None,
        sample: None,
    };
    let last_passed = attempt.passed.last().map_or(Step::Dns, |(step, _)| *step);
    attempt.fault = Some(Fault {
        step: known(&value["fault"]["step"]).unwrap_or(last_passed),
        host: known(&value["fault"]["host"]).unwrap_or_else(|| attempt.host().to_owned()),
        kind: FaultKind::Inconclusive("the agent is newer than the controller, which can't read its result".to_owned()),
    });
    attempt
}

fn known<T: serde::de::DeserializeOwned>(value: &Value) -> Option<T> {
    T::deserialize(value).ok()
}

/// A controller of release 0.1.0 drops a whole report for any other kind. This list never grows.
fn is_in_first_release(kind: &FaultKind) -> bool {
    use FaultKind::*;
    matches!(
        kind,
        Guarded(_)
            | Inconclusive(_)
            | Dns { .. }
            | Refused
            | Unreachable
            | Timeout
            | Reset
            | Proxy { .. }
            | Certificate(..)
            | Handshake(_)
            | PlainHttp
            | HttpsRequired
            | LoginRequired { .. }
            | LoginRejected(_)
            | AccessRefused(_)
            | NotFound(_)
            | Status(_)
            | NotARegistry(_)
            | BadReply(_)
            | NoPlatform { .. }
            | Unsupported(_)
            | Missing(_)
            | Corrupt(_)
    )
}
