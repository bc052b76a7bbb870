//! How fast a reply is sent, which a test can change while it is under way.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::Duration;

use super::Reply;
use crate::expect_change;

const TICK: Duration = Duration::from_millis(50);
const UNLIMITED: u64 = u64::MAX;

/// Bytes per second, for each connection by itself.
#[derive(Clone)]
pub struct Pace(Arc<AtomicU64>);

pub(super) struct Paced<'a, W> {
    pub pace: Pace,
    /// How many more bytes are sent at once.
    pub free_bytes: usize,
    pub stream: &'a mut W,
}

impl Pace {
    pub fn new(bytes_per_second: u64) -> Pace {
        Pace(Arc::new(bytes_per_second.into()))
    }

    pub fn stalled() -> Pace {
        Pace::new(0)
    }

    /// Lets every reply end, also those that have stalled.
    pub fn release(&self) {
        expect_change();
        self.0.store(UNLIMITED, Ordering::SeqCst);
    }

    /// Returns once it is not stalled.
    pub fn wait(&self) {
        while self.0.load(Ordering::SeqCst) == 0 {
            thread::sleep(TICK);
        }
    }

    /// Lets the real registry answer at this pace, after the first `free_bytes`.
    pub fn forward_after(&self, free_bytes: usize) -> Reply {
        Reply::ForwardAt(self.clone(), free_bytes)
    }
}

impl<W: Write> Write for Paced<'_, W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        while self.free_bytes == 0 {
            self.stream.flush()?;
            thread::sleep(TICK);
            self.free_bytes = (self.pace.0.load(Ordering::SeqCst) as f64 * TICK.as_secs_f64()) as usize;
        }
        let written = self.stream.write(&bytes[..bytes.len().min(self.free_bytes)])?;
        self.free_bytes -= written;
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.stream.flush()
    }
}
