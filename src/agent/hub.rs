//! The agents that are connected to this controller, and which of them to ask.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, timeout};

use super::protocol::{self, Job, Report};
use crate::model::evidence::{AgentStatus, Position, Replay};

/// A replay may wait for several endpoints to time out. The diagnosis is published meanwhile.
const ANSWER_DEADLINE: Duration = Duration::from_secs(60);
/// However many nodes fail alike, only this many are asked.
const SAMPLED_NODES: usize = 2;
const SAMPLE_LIFETIME: Duration = Duration::from_secs(15 * 60);
const QUEUED_JOBS: usize = 16;

pub type Request = (Job, oneshot::Sender<Result<Value, String>>);

#[derive(Default)]
pub struct Agents {
    connected: Mutex<BTreeMap<String, mpsc::Sender<Request>>>,
    /// For each image and error, the nodes that are asked and when each last was.
    samples: Mutex<HashMap<(String, u64), BTreeMap<String, Instant>>>,
}

/// An agent's place among the connected, for as long as this lives.
pub struct Connection<'a> {
    agents: &'a Agents,
    node: String,
    pub requests: mpsc::Receiver<Request>,
}

impl Drop for Connection<'_> {
    fn drop(&mut self) {
        self.requests.close();
        let mut connected = self.agents.connected.lock();
        if connected.get(&self.node).is_some_and(mpsc::Sender::is_closed) {
            connected.remove(&self.node);
        }
    }
}

impl Agents {
    /// A node's new connection takes the place of its old one.
    pub fn connect(&self, node: String) -> Connection<'_> {
        let (sender, requests) = mpsc::channel(QUEUED_JOBS);
        self.connected.lock().insert(node.clone(), sender);
        Connection { agents: self, node, requests }
    }

    pub fn count(&self) -> usize {
        self.connected.lock().len()
    }

    pub fn is_connected(&self, node: &str) -> bool {
        self.connected.lock().contains_key(node)
    }

    /// Of the nodes on which an image fails with one error, the one to ask, and how.
    pub fn sample<'n>(
        &self,
        image: &str,
        error: u64,
        failing: impl Iterator<Item = &'n str> + Clone,
    ) -> (Option<&'n str>, AgentStatus) {
        let mut samples = self.samples.lock();
        let is_live = |node: &String, asked: &mut Instant| asked.elapsed() < SAMPLE_LIFETIME && self.is_connected(node);
        if samples.len() == samples.capacity() {
            samples.retain(|_, sample| sample.values().any(|asked| asked.elapsed() < SAMPLE_LIFETIME));
        }
        let sample = samples.entry((image.to_owned(), error)).or_default();
        sample.retain(is_live);
        let has_room = sample.len() < SAMPLED_NODES;
        let chosen = failing
            .clone()
            .find(|node| sample.contains_key(*node))
            .or_else(|| failing.clone().find(|node| has_room && self.is_connected(node)));
        match (chosen, sample.keys().next().filter(|_| !has_room)) {
            (Some(node), _) => {
                sample.insert(node.to_owned(), Instant::now());
                (Some(node), AgentStatus::Ready)
            }
            (None, Some(stand_in)) => (None, AgentStatus::StandIn(stand_in.clone())),
            (None, None) => (None, AgentStatus::NotConnected),
        }
    }

    /// A node to compare with.
    pub fn any_but(&self, failing: &BTreeSet<String>) -> Option<String> {
        self.connected.lock().keys().find(|node| !failing.contains(*node)).cloned()
    }

    pub async fn replay(&self, node: &str, job: Job) -> Result<Replay, String> {
        let gone = || format!("the agent on {node} is not connected");
        let requests = self.connected.lock().get(node).cloned().ok_or_else(gone)?;
        let (reply, answer) = oneshot::channel();
        let exchange = async {
            requests.send((job, reply)).await.map_err(|_| gone())?;
            answer.await.map_err(|_| gone())?
        };
        let report: Report = protocol::decode(
            timeout(ANSWER_DEADLINE, exchange).await.map_err(|_| format!("the agent on {node} is slow"))??,
        )?;
        Ok(Replay {
            from: Position::Node(node.to_owned()),
            attempts: report.attempts,
            config: report.config,
            clock_offset_seconds: report.clock.as_second() - Timestamp::now().as_second(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_outage_is_sampled_on_two_nodes() {
        let agents = Agents::default();
        let connections = ["a", "b", "c"].map(|node| agents.connect(node.to_owned()));
        let sample = |failing: &[&'static str]| agents.sample("app", 1, failing.iter().copied());
        assert_eq!(sample(&["d"]), (None, AgentStatus::NotConnected));
        assert_eq!(sample(&["d", "b"]), (Some("b"), AgentStatus::Ready));
        assert_eq!(sample(&["a", "b"]), (Some("b"), AgentStatus::Ready));
        assert_eq!(sample(&["a"]), (Some("a"), AgentStatus::Ready));
        assert_eq!(sample(&["c"]), (None, AgentStatus::StandIn("a".to_owned())));
        assert_eq!(agents.sample("app", 2, ["c"].into_iter()), (Some("c"), AgentStatus::Ready));
        drop(connections);
        assert_eq!(agents.count(), 0);
    }

    #[test]
    fn the_end_of_a_replaced_connection_leaves_the_new_one() {
        let agents = Agents::default();
        let (old, _new) = (agents.connect("a".to_owned()), agents.connect("a".to_owned()));
        drop(old);
        assert!(agents.is_connected("a"));
    }
}
