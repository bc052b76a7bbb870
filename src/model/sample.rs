//! How fast an image's layers arrive, and so how long its pull takes. The stored types cross the agent channel.

use std::net::SocketAddr;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// containerd's default. CRI-O's is six.
const PARALLEL_DOWNLOADS: f64 = 3.0;
/// How far a rate that was measured over two seconds may be from the real one.
const MAX_BURST_FACTOR: u64 = 3;
/// A layer that is sampled this much faster than the runtime receives has another source, such as a cache.
const CACHED_LAYER_FACTOR: u64 = 20;
/// With more layers, the sample of each but the largest is so small that it may come at once from a buffer.
const MAX_LAYERS_WITH_A_RATE: usize = 5;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Sample {
    /// The largest first.
    pub layers: Vec<LayerSample>,
    /// The `host[:port]` that serves the largest layer.
    pub host: String,
    /// What an agent saw of the runtime's own connections there.
    pub traffic: Option<Traffic>,
    /// Where those connections would go: that host's addresses, or its proxy's.
    #[serde(skip)]
    pub peers: Vec<SocketAddr>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LayerSample {
    pub size: u64,
    /// Zero for a layer that was not sampled.
    pub bytes_per_second: u64,
    /// Whether the sample lasted long enough to show the rate. If not, the real one may be far higher.
    pub is_steady: bool,
}

/// Nothing ties a connection to an image, so other pulls from the same host count too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Traffic {
    /// By the node's clock.
    pub at: Timestamp,
    pub connections: usize,
    pub bytes_received: u64,
    pub bytes_per_second: u64,
    /// Since any of them last received data. Zero while data waits for the runtime to read it.
    pub idle_seconds: u64,
}

/// It may count layers that the node has already, since nothing shows which those are.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Estimate {
    pub bytes_per_second: u64,
    /// Zero if the download should have ended by now.
    pub left: Duration,
    pub is_steady: bool,
}

impl Sample {
    pub fn image_bytes(&self) -> u64 {
        bytes_of(self.layers.iter())
    }

    /// How long the whole download takes, and the layer that takes longest. Layers come several at a time.
    pub fn download_time(&self) -> Option<(Duration, LayerSample)> {
        let largest = self.layers.first().filter(|largest| largest.bytes_per_second > 0)?;
        let with_rate = |layer: &LayerSample| {
            if layer.is_steady { *layer } else { LayerSample { size: layer.size, ..*largest } }
        };
        let seconds = |layer: &LayerSample| layer.size as f64 / layer.bytes_per_second.max(1) as f64;
        let layers = self.layers.iter().map(with_rate);
        let slowest = layers.clone().max_by(|a, b| seconds(a).total_cmp(&seconds(b)))?;
        let in_turns = layers.map(|layer| seconds(&layer)).sum::<f64>() / PARALLEL_DOWNLOADS;
        Some((Duration::try_from_secs_f64(seconds(&slowest).max(in_turns)).unwrap_or(Duration::MAX), slowest))
    }

    /// For a download that has been going for `elapsed`.
    pub fn estimate(&self, elapsed: Duration) -> Option<Estimate> {
        let (total, slowest) = self.download_time()?;
        let left = total.saturating_sub(elapsed);
        Some(Estimate { bytes_per_second: slowest.bytes_per_second, left, is_steady: slowest.is_steady })
    }

    /// From the runtime's own connections, if they were receiving. `now` is by the node's clock.
    pub fn estimate_by_traffic(&self, now: Timestamp, elapsed: Duration) -> Option<Estimate> {
        let traffic = self.traffic?;
        let age: Duration = now.duration_since(traffic.at).try_into().unwrap_or_default();
        let bytes_per_second = traffic.rate(elapsed.saturating_sub(age));
        let time_for = |bytes: u64| {
            let seconds = bytes.saturating_sub(traffic.bytes_received).checked_div(bytes_per_second)?;
            Some(Duration::from_secs(seconds).saturating_sub(age))
        };
        let most = time_for(self.image_bytes())?;
        let explains_the_rate = |estimate: &Estimate| {
            estimate.is_steady && estimate.bytes_per_second / MAX_BURST_FACTOR <= bytes_per_second
        };
        let left = match self.estimate(elapsed).filter(explains_the_rate) {
            // Cached layers cost no time. The bytes received may or may not include them, so the sample decides.
            Some(by_sample) if self.layers.len() <= MAX_LAYERS_WITH_A_RATE => {
                let is_slow = |layer: &&LayerSample| layer.bytes_per_second / CACHED_LAYER_FACTOR <= bytes_per_second;
                by_sample.left.clamp(time_for(bytes_of(self.layers.iter().filter(is_slow)))?, most)
            }
            _ => most,
        };
        Some(Estimate { bytes_per_second, left, is_steady: true })
    }
}

fn bytes_of<'a>(layers: impl Iterator<Item = &'a LayerSample>) -> u64 {
    layers.fold(0, |sum, layer| sum.saturating_add(layer.size))
}

impl Traffic {
    /// Data comes in bursts, so the average since the download began is more exact, unless the rate has changed.
    fn rate(&self, elapsed: Duration) -> u64 {
        let current = self.bytes_per_second;
        let average = self.bytes_received.checked_div(elapsed.as_secs()).unwrap_or(current);
        let is_unchanged = average / MAX_BURST_FACTOR <= current && current / MAX_BURST_FACTOR <= average;
        if is_unchanged && current > 0 { average } else { current }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MB: u64 = 1_000_000;

    fn sample(layers: &[(u64, u64, bool)]) -> Sample {
        let layer = |&(size, bytes_per_second, is_steady)| LayerSample { size, bytes_per_second, is_steady };
        Sample { layers: layers.iter().map(layer).collect(), ..Sample::default() }
    }

    fn seconds(layers: &[(u64, u64, bool)]) -> u64 {
        sample(layers).download_time().unwrap().0.as_secs()
    }

    /// After 100 s, while the runtime receives 1 MB/s.
    fn seconds_left(layers: &[(u64, u64, bool)], bytes_received: u64) -> u64 {
        let traffic = Traffic { bytes_received, bytes_per_second: MB, ..Traffic::default() };
        let sample = Sample { traffic: Some(traffic), ..sample(layers) };
        sample.estimate_by_traffic(traffic.at, Duration::from_secs(100)).unwrap().left.as_secs()
    }

    #[test]
    fn a_layer_that_arrives_far_faster_than_the_slow_one_adds_no_time() {
        let layers = [(140 * MB, MB, true), (100 * MB, 80 * MB, false)];
        assert_eq!(seconds_left(&layers, 100 * MB), 40);
        // The fast layer came over the same connection.
        assert_eq!(seconds_left(&[(140 * MB, MB, true), (10 * MB, 80 * MB, false)], 110 * MB), 36);
    }

    #[test]
    fn all_layers_count_where_they_or_the_runtime_are_slow() {
        assert_eq!(seconds_left(&[(140 * MB, MB, true), (100 * MB, MB, true)], 100 * MB), 140);
        assert_eq!(seconds_left(&[(140 * MB, MB, true), (100 * MB, 0, false)], 100 * MB), 140);
        assert_eq!(seconds_left(&[(140 * MB, 80 * MB, false), (100 * MB, 80 * MB, false)], 100 * MB), 140);
    }

    #[test]
    fn a_burst_does_not_make_a_layer_fast() {
        assert_eq!(seconds_left(&[(140 * MB, MB, true), (100 * MB, 8 * MB, false)], 100 * MB), 140);
        let mut many = [(100 * MB, 50 * MB, false); 10];
        many[0] = (100 * MB, MB, true);
        assert_eq!(seconds_left(&many, 100 * MB), 900);
    }

    #[test]
    fn the_slowest_layer_decides_unless_many_take_turns() {
        assert_eq!(seconds(&[(100 * MB, MB, true), (10 * MB, 50 * MB, false)]), 100);
        assert_eq!(seconds(&[(100 * MB, 50 * MB, false), (10 * MB, MB / 100, true)]), 1000);
        assert_eq!(seconds(&[(100 * MB, MB, true); 9]), 300);
        assert_eq!(seconds(&[(u64::MAX, 1, true); 9]), u64::MAX);
    }

    #[test]
    fn the_average_rate_counts_unless_the_current_one_is_far_from_it() {
        let rate = |bytes_per_second| {
            Traffic { bytes_received: 400_000, bytes_per_second, ..Traffic::default() }.rate(Duration::from_secs(20))
        };
        assert_eq!([0, 1_000, 12_000, 33_000, 900_000].map(rate), [0, 1_000, 20_000, 20_000, 900_000]);
    }
}
