//! Runs many jobs at once, and shows on standard error how far they are.

use std::time::Duration;

use futures::{StreamExt, stream};
use tokio::time::{Instant, interval_at};

use super::output;

/// Each registry has its own, far lower limit. This one is high so that a slow registry holds up few others.
const MAX_AT_ONCE: usize = 512;
const INTERVAL: Duration = Duration::from_secs(10);

/// The jobs' results, in the jobs' order. A short run prints nothing.
pub async fn run<T>(doing: &str, jobs: Vec<impl Future<Output = T>>) -> Vec<T> {
    let total = jobs.len();
    let mut ticks = interval_at(Instant::now() + INTERVAL, INTERVAL);
    let numbered = jobs.into_iter().enumerate().map(|(index, job)| async move { (index, job.await) });
    let mut running = stream::iter(numbered).buffer_unordered(MAX_AT_ONCE);
    let mut results = Vec::new();
    loop {
        tokio::select! {
            result = running.next() => match result {
                Some(result) => results.push(result),
                None => break,
            },
            _ = ticks.tick() => output::tell(&format!("{doing}: {} of {total} done", results.len())),
        }
    }
    results.sort_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}
