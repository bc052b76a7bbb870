//! Endpoints that can't be connected to. One attempt then stands for every image, however many ask.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::limits;
use crate::model::replay::{Attempt, FaultKind, Step};
use crate::node_config::{Endpoint, Proxy};
use crate::support::sync::PerKeyLimit;

/// After this many attempts in a row that hang before the manifest, a command takes the whole registry to hang.
const MAX_UNANSWERED: usize = 3;

pub struct Unreachable {
    /// For each endpoint. Only commands count them: a proxy cache may hang for some images alone, and the controller
    /// has time to find out.
    unanswered: Option<Mutex<HashMap<Key, usize>>>,
    last_failures: Mutex<HashMap<Key, (Instant, Attempt)>>,
    retries: PerKeyLimit,
}

/// An endpoint's URL, and the way there.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Key(String);

impl Key {
    pub fn new(endpoint: &Endpoint, proxy: &Proxy) -> Self {
        let mut way = DefaultHasher::new();
        (&proxy.http, &proxy.https, &proxy.no_proxy, endpoint.http_fallback).hash(&mut way);
        Key(format!("{} {}", endpoint.url, way.finish()))
    }
}

impl Default for Unreachable {
    fn default() -> Self {
        Unreachable { unanswered: None, last_failures: Mutex::default(), retries: PerKeyLimit::new(1) }
    }
}

impl Unreachable {
    pub fn with_hangs() -> Self {
        Unreachable { unanswered: Some(Mutex::default()), ..Unreachable::default() }
    }

    /// Makes the attempt, unless another has just failed to connect. That one is then the error.
    pub async fn attempt(&self, key: Key, attempt: impl Future<Output = Attempt>) -> Result<Attempt, Box<Attempt>> {
        let was_unreachable = self.last_failures.lock().contains_key(&key);
        let retry = if was_unreachable { Some(self.retries.acquire(&key.0).await) } else { None };
        let _retry = match self.last_failures.lock().get(&key) {
            Some((at, failed)) if at.elapsed() < limits::UNREACHABLE_PAUSE => return Err(failed.clone().into()),
            Some(_) => retry,
            None => {
                drop(retry);
                None
            }
        };
        let attempt = attempt.await;
        let mut last_failures = self.last_failures.lock();
        last_failures.retain(|known, (at, _)| *known != key && at.elapsed() < limits::ATTEMPT);
        if self.hangs(&key, &attempt) || could_not_connect(&attempt) {
            // What became of this one's login says nothing of another's.
            let mut shared = Attempt { login_sent: false, ..attempt.clone() };
            shared.passed.retain(|(step, _)| *step <= Step::Tls);
            last_failures.insert(key, (Instant::now(), shared));
        }
        Ok(attempt)
    }

    fn hangs(&self, key: &Key, attempt: &Attempt) -> bool {
        let Some(unanswered) = &self.unanswered else { return false };
        let has_timed_out = attempt.fault.as_ref().is_some_and(|fault| fault.kind == FaultKind::Timeout);
        let got_no_answer = has_timed_out && attempt.passed.iter().all(|(step, _)| *step <= Step::Auth);
        let mut unanswered = unanswered.lock();
        let count = unanswered.entry(key.clone()).or_default();
        *count = if got_no_answer { *count + 1 } else { 0 };
        *count >= MAX_UNANSWERED
    }
}

/// Nothing of the image or the login has been sent by then, so the attempt is the same for all.
fn could_not_connect(attempt: &Attempt) -> bool {
    use FaultKind::{Dns, Refused, Reset, Timeout, Unreachable};
    attempt.fault.as_ref().is_some_and(|fault| {
        fault.step <= Step::Tls && matches!(fault.kind, Dns { .. } | Refused | Unreachable | Timeout | Reset)
    })
}
