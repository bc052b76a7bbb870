//! Waiting for conditions.

use std::fmt::Display;
use std::thread;
use std::time::{Duration, Instant};

/// Outlasts kubelet's third retry of a pull, which comes after about 92 s.
const TIMEOUT: Duration = Duration::from_secs(150);
/// Allows for a busy machine, and is far below the controller's timers of five minutes.
const BRIEF_TIMEOUT: Duration = Duration::from_secs(30);

/// Polls until `attempt` gives a value. Its error says what it saw instead, and the last one is reported.
#[track_caller]
pub fn wait_for<T, Seen: Display>(what: &str, attempt: impl FnMut() -> Result<T, Seen>) -> T {
    poll(TIMEOUT, what, attempt)
}

/// Like [`wait_for`], for what the controller promises within seconds.
#[track_caller]
pub fn wait_briefly<T, Seen: Display>(what: &str, attempt: impl FnMut() -> Result<T, Seen>) -> T {
    poll(BRIEF_TIMEOUT, what, attempt)
}

#[track_caller]
fn poll<T, Seen: Display>(timeout: Duration, what: &str, mut attempt: impl FnMut() -> Result<T, Seen>) -> T {
    let start = Instant::now();
    loop {
        match attempt() {
            Ok(value) => return value,
            Err(seen) => assert!(start.elapsed() < timeout, "gave up waiting for {what}; last saw:\n{seen}"),
        }
        thread::sleep((start.elapsed() / 10).clamp(Duration::from_millis(100), Duration::from_secs(1)));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()).ok_or("that it didn't hold"));
}
