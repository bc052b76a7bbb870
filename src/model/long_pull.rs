//! A pull that has neither ended nor failed, and its place among its node's other pulls.

use jiff::Timestamp;

use crate::model::cause::Cause;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct LongPull {
    /// When kubelet asked for it. Pasted text doesn't tell.
    pub since: Option<Timestamp>,
    /// When the node is likely to have begun the download: after any queue, and perhaps for another pod.
    pub download_since: Option<Timestamp>,
    /// `None` if the node's oldest open pull is of this image.
    pub queue: Option<Queue>,
    /// How many pulls are known to wait for this one.
    pub holds_up: usize,
    pub is_pod_deleted: bool,
}

/// The open pulls that began earlier on the same node.
#[derive(Clone, Debug, PartialEq)]
pub struct Queue {
    pub ahead: usize,
    /// How many of those have stalled.
    pub stalled: usize,
    /// All that began after the first, this one included.
    pub waiting: usize,
    /// Whether a later pull has ended while the first was open, which shows that the node pulls in parallel.
    pub is_overtaken: bool,
    pub first: Blocker,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Blocker {
    pub since: Timestamp,
    pub progress: Progress,
    pub is_pod_deleted: bool,
    /// Its pod and its image, unless they are another namespace's.
    pub names: Option<(String, String)>,
}

/// What a pull's own diagnosis has found.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Progress {
    #[default]
    Unknown,
    Moving,
    Stalled,
    Queued,
}

impl Progress {
    /// From the cause that was found for a pull that takes long.
    pub fn of(cause: Cause) -> Self {
        match cause {
            Cause::PullSlow => Progress::Moving,
            Cause::PullQueued => Progress::Queued,
            Cause::Unknown => Progress::Unknown,
            _ => Progress::Stalled,
        }
    }
}
