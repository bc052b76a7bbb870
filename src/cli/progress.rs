//! Runs many jobs at once, and shows on standard error how far they are.

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use futures::{StreamExt, stream};
use tokio::time::{Instant, interval_at};

/// Each registry has its own, far lower limit. This one is high so that a slow registry holds up few others.
const MAX_AT_ONCE: usize = 512;
const CLEAR_LINE: &str = "\r\x1b[K";

/// The jobs' results, in the jobs' order. A short run prints nothing.
pub async fn run<T>(doing: &str, jobs: Vec<impl Future<Output = T>>) -> Vec<T> {
    let total = jobs.len();
    let redraws = io::stderr().is_terminal() && std::env::var_os("TERM").is_some_and(|term| term != "dumb");
    let pause = if redraws { Duration::from_millis(500) } else { Duration::from_secs(10) };
    let mut ticks = interval_at(Instant::now() + pause, pause);
    let numbered = jobs.into_iter().enumerate().map(|(place, job)| async move { (place, job.await) });
    let mut running = stream::iter(numbered).buffer_unordered(MAX_AT_ONCE);
    let mut results = Vec::new();
    let show = |words: &str| drop(io::stderr().write_all(words.as_bytes()));
    loop {
        tokio::select! {
            result = running.next() => match result {
                Some(result) => results.push(result),
                None => break,
            },
            _ = ticks.tick() => {
                let (start, end) = if redraws { (CLEAR_LINE, "") } else { ("", "\n") };
                show(&format!("{start}{doing}: {} of {total} done{end}", results.len()));
            }
        }
    }
    if redraws {
        show(CLEAR_LINE);
    }
    results.sort_by_key(|(place, _)| *place);
    results.into_iter().map(|(_, result)| result).collect()
}
