//! An answer with its time, and how old an answer may be that another diagnosis asked for.

use std::sync::Arc;

use jiff::Timestamp;

use crate::model::evidence::Answer;

/// No verdict needs this many. It bounds one whose answers keep raising questions.
pub const MAX_QUESTIONS: usize = 24;

#[derive(Clone, Debug)]
pub struct Observation {
    pub answer: Arc<Answer>,
    pub began: Timestamp,
    pub ended: Timestamp,
}

/// The earliest times at which a shared replay may have begun.
#[derive(Clone, Copy, Debug)]
pub struct Freshness {
    pub if_it_fails: Timestamp,
    pub if_it_passes: Timestamp,
}

impl Freshness {
    pub const ANY: Freshness = Freshness { if_it_fails: Timestamp::MIN, if_it_passes: Timestamp::MIN };

    pub fn accepts(&self, shared: &Observation) -> bool {
        match &*shared.answer {
            Answer::Replay(replay) if replay.passes() => shared.began >= self.if_it_passes,
            Answer::Replay(_) => shared.began >= self.if_it_fails,
            _ => false,
        }
    }
}
