//! What the front can do with a request.

use std::io::{self, Write};

use axum::http::StatusCode;
use serde_json::{Value, json};

use super::Pace;

type WriteReply = Box<dyn FnOnce(&mut dyn Write) -> io::Result<()>>;

pub enum Reply {
    /// Lets the real registry answer.
    Forward,
    /// Lets the plain HTTP server on this port of the hub answer.
    ForwardTo(u16),
    /// See [`Pace::forward_after`].
    ForwardAt(Pace, usize),
    /// Stays silent until the client gives up.
    Hang,
    /// Resets the TCP connection.
    Reset,
    /// See [`Reply::new`].
    Fixed(Response),
    /// See [`Reply::raw`].
    Raw(WriteReply),
}

pub struct Response {
    status: u16,
    headers: Vec<(String, String)>,
    body: Vec<u8>,
}

impl Reply {
    pub fn new(status: u16, content_type: &str, body: impl Into<Vec<u8>>) -> Reply {
        Reply::Fixed(Response { status, headers: Vec::new(), body: body.into() }).header("content-type", content_type)
    }

    pub fn json(status: u16, body: &Value) -> Reply {
        Reply::new(status, "application/json", body.to_string())
    }

    /// A registry's error, such as `(429, "TOOMANYREQUESTS", "slow down")`.
    pub fn error(status: u16, code: &str, message: &str) -> Reply {
        Reply::json(status, &json!({"errors": [{"code": code, "message": message}]}))
    }

    pub fn redirect(location: &str) -> Reply {
        Reply::new(307, "text/plain", "").header("location", location)
    }

    /// Writes whatever it likes from the status line on, at its own pace, until it is done or the client leaves.
    pub fn raw(write: impl FnOnce(&mut dyn Write) -> io::Result<()> + 'static) -> Reply {
        Reply::Raw(Box::new(write))
    }

    pub fn header(mut self, name: &str, value: &str) -> Reply {
        let Reply::Fixed(response) = &mut self else { panic!("only a fixed reply has headers to add to") };
        response.headers.push((name.to_owned(), value.to_owned()));
        self
    }
}

impl Response {
    pub(super) fn write(self, with_body: bool, stream: &mut impl Write) -> io::Result<()> {
        let Response { status, headers, body } = self;
        let reason = StatusCode::from_u16(status).ok().and_then(|status| status.canonical_reason()).unwrap_or_default();
        let mut head = format!("HTTP/1.1 {status} {reason}\r\nconnection: close\r\ncontent-length: {}\r\n", body.len());
        for (name, value) in headers {
            head += &format!("{name}: {value}\r\n");
        }
        stream.write_all(&[head.as_bytes(), b"\r\n", if with_body { &body } else { &[] }].concat())
    }
}
