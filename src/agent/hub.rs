//! The agents that are connected to this controller.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::{Notify, mpsc, oneshot};
use tokio::time::timeout;

use super::protocol::{self, Job, Report};
use crate::model::evidence::{Position, Replay};

/// A replay may wait for several endpoints to time out. The diagnosis is published meanwhile.
const ANSWER_DEADLINE: Duration = Duration::from_secs(60);
const QUEUED_JOBS: usize = 16;

pub type Request = (Job, oneshot::Sender<Result<Value, String>>);

#[derive(Default)]
pub struct Agents {
    connected: Mutex<BTreeMap<String, mpsc::Sender<Request>>>,
    changed: Notify,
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
            self.agents.changed.notify_one();
        }
    }
}

impl Agents {
    /// A node's new connection takes the place of its old one.
    pub fn connect(&self, node: String) -> Connection<'_> {
        let (sender, requests) = mpsc::channel(QUEUED_JOBS);
        self.connected.lock().insert(node.clone(), sender);
        self.changed.notify_one();
        Connection { agents: self, node, requests }
    }

    pub fn count(&self) -> usize {
        self.connected.lock().len()
    }

    pub fn is_connected(&self, node: &str) -> bool {
        self.connected.lock().contains_key(node)
    }

    pub fn nodes(&self) -> BTreeSet<String> {
        self.connected.lock().keys().cloned().collect()
    }

    /// Waits until an agent has come or gone since this last returned.
    pub async fn changed(&self) {
        self.changed.notified().await;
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
    fn the_end_of_a_replaced_connection_leaves_the_new_one() {
        let agents = Agents::default();
        let old = agents.connect("a".to_owned());
        let new = agents.connect("a".to_owned());
        drop(old);
        assert_eq!(agents.nodes(), ["a".to_owned()].into());
        drop(new);
        assert_eq!(agents.count(), 0);
    }
}
