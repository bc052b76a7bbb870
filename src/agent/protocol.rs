//! What the agent and the controller say to each other: one JSON object a line, over TLS.
//!
//! Either end may be the older release. Fields are only added, and a job or report that can't be read fails alone.

use std::io;
use std::time::Duration;

use futures::Stream;
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::time::timeout;

use crate::model::credentials::Login;
use crate::model::node_report::ConfigReport;
use crate::model::platform::Platform;
use crate::model::reference::Reference;
use crate::model::replay::{Attempt, Depth, Plan};

/// The audience of the agent's token, which is therefore no use at the API server.
pub const AUDIENCE: &str = "pulldoctor.dev/agent";
/// The name in the controller's certificate. The CA signs nothing else.
pub const SERVER_NAME: &str = "controller.pulldoctor.dev";
/// The keys of the ConfigMap that tells agents whom to call and to trust.
pub const CA_KEY: &str = "ca.crt";
pub const ADDRESS_KEY: &str = "address";

pub const HEARTBEAT: Duration = Duration::from_secs(20);
const SILENCE: Duration = Duration::from_secs(50);
const WRITE_DEADLINE: Duration = Duration::from_secs(10);
const LINE_BYTES: u64 = 256 << 10;
const BUFFER_BYTES: usize = 1024;

#[derive(Serialize, Deserialize)]
#[serde(tag = "type")]
pub enum Message {
    /// The agent's first line.
    Hello {
        node: String,
        token: String,
    },
    Welcome,
    Refused {
        reason: String,
    },
    /// A [`Job`].
    Request {
        id: u64,
        job: Value,
    },
    /// A [`Report`], or why there is none.
    Response {
        id: u64,
        report: Result<Value, String>,
    },
    /// The agent answers a heartbeat or a request with one. A message of a later release counts as one too.
    #[serde(other)]
    Heartbeat,
}

#[derive(Serialize, Deserialize)]
pub struct Job {
    image: Reference,
    /// User names and passwords.
    logins: Vec<(String, String)>,
    platforms: Vec<Platform>,
    depth: Depth,
    /// The Node's `containerRuntimeVersion`.
    pub runtime: String,
    /// The runtime pulls the pause image without kubelet's credentials.
    pub sandbox: bool,
    /// A comparison uses none of the node's logins.
    pub anonymous: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Report {
    pub attempts: Vec<Attempt>,
    pub config: ConfigReport,
    /// The node's clock as the report left.
    pub clock: Timestamp,
}

impl Job {
    pub fn new(plan: &Plan, runtime: String, sandbox: bool) -> Self {
        let logins =
            plan.logins.iter().map(|login| (login.username().to_owned(), login.password().to_owned())).collect();
        Job {
            image: plan.image.clone(),
            logins,
            platforms: plan.platforms.clone(),
            depth: plan.depth,
            runtime,
            sandbox,
            anonymous: false,
        }
    }

    pub fn plan(&self) -> Plan {
        let logins =
            self.logins.iter().map(|(username, password)| Login::new(String::new(), String::new(), username, password));
        Plan {
            image: self.image.clone(),
            logins: logins.collect(),
            platforms: self.platforms.clone(),
            depth: self.depth,
        }
    }
}

impl Report {
    /// A report that no line can hold fails alone, and not with the connection.
    pub fn seal(&self) -> Result<Value, String> {
        let value = serde_json::to_value(self).map_err(|error| error.to_string())?;
        let fits = value.to_string().len() + BUFFER_BYTES < LINE_BYTES as usize;
        if fits { Ok(value) } else { Err("the report is too large to send".to_owned()) }
    }
}

/// Reads a job or a report. The error says nothing of the value, which may hold a password.
pub fn open<T: DeserializeOwned>(value: Value) -> Result<T, String> {
    serde_json::from_value(value).map_err(|_| "the agent and the controller are of releases too far apart".to_owned())
}

/// The other end's messages. The stream gives an error, rather than ending, once it is closed or silent.
pub fn messages(connection: impl AsyncRead + Unpin) -> impl Stream<Item = io::Result<Message>> {
    futures::stream::unfold(BufReader::with_capacity(BUFFER_BYTES, connection), |mut reader| async move {
        let mut line = Vec::new();
        let read = timeout(SILENCE, (&mut reader).take(LINE_BYTES).read_until(b'\n', &mut line)).await;
        let message = match read {
            Err(_) => Err(io::ErrorKind::TimedOut.into()),
            Ok(Err(error)) => Err(error),
            Ok(Ok(0)) => Err(io::ErrorKind::UnexpectedEof.into()),
            Ok(Ok(_)) => serde_json::from_slice(&line).map_err(|_| io::ErrorKind::InvalidData.into()),
        };
        Some((message, reader))
    })
}

pub async fn send(connection: &mut (impl AsyncWrite + Unpin), message: &Message) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    let write = async {
        connection.write_all(&line).await?;
        connection.flush().await
    };
    timeout(WRITE_DEADLINE, write).await?
}

#[cfg(test)]
mod tests {
    use futures::StreamExt;

    use super::*;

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
        assert!(open::<Job>(job).is_err_and(|error| !error.contains("hunter2")));
    }

    #[test]
    fn a_report_is_read_without_the_fields_that_an_older_release_lacks() {
        let older = serde_json::json!({"attempts": [], "config": {"findings": []}, "clock": "2026-01-01T00:00:00Z"});
        let mut report: Report = open(older).unwrap();
        assert!(report.seal().is_ok());
        report.config.providers = vec!["p".repeat(LINE_BYTES as usize)];
        assert!(report.seal().is_err());
    }

    #[tokio::test]
    async fn an_endless_line_is_cut_off() {
        let endless = std::pin::pin!(messages(tokio::io::repeat(b' '))).next().await.unwrap();
        assert_eq!(endless.err().map(|error| error.kind()), Some(io::ErrorKind::InvalidData));
    }
}
