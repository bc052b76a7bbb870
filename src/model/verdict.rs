//! What the evidence comes to.

use jiff::Timestamp;

use crate::api::{Credential, Fix, Probe};
use crate::model::cause::{Cause, FixIn, Retry, vocabulary};

vocabulary! {
    /// Weakest first.
    Confidence { Unknown, Likely, Confirmed }
}

vocabulary! {
    /// Whether the pull fails everywhere that was tried, or works from elsewhere.
    Scope { Cluster, Node, Unknown }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Verdict {
    pub cause: Cause,
    pub confidence: Confidence,
    pub scope: Scope,
    pub fix_in: FixIn,
    pub retry: Retry,
    pub summary: String,
    pub endpoint: Option<String>,
    /// The position whose replay showed the failure.
    pub reproduced_from: Option<String>,
    /// Set while the replay passes and that means the pull will: a failure was fixed, or none was reported.
    pub passes_since: Option<Timestamp>,
    pub fixes: Vec<Fix>,
    pub runtime_error: Option<String>,
    pub credentials: Vec<Credential>,
    pub probes: Vec<Probe>,
    pub notes: Vec<String>,
    pub health: Health,
}

/// What is right and what is wrong along the pull. `None` is "can't tell".
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Health {
    pub reference_valid: Option<bool>,
    pub registry_reachable: Option<bool>,
    pub authorized: Option<bool>,
    pub image_available: Option<bool>,
    pub node_healthy: Option<bool>,
}

impl Health {
    /// What a passing replay shows. The node's disk and runtime are beyond it.
    pub const PASSING: Health = Health {
        reference_valid: Some(true),
        registry_reachable: Some(true),
        authorized: Some(true),
        image_available: Some(true),
        node_healthy: None,
    };
}

impl Verdict {
    /// A `Likely` verdict with the cause's defaults.
    pub fn new(cause: Cause, summary: impl Into<String>) -> Self {
        Verdict {
            cause,
            confidence: if cause == Cause::Unknown { Confidence::Unknown } else { Confidence::Likely },
            scope: Scope::Unknown,
            fix_in: cause.fix_in(),
            retry: cause.retry(),
            summary: summary.into(),
            endpoint: None,
            reproduced_from: None,
            passes_since: None,
            fixes: Vec::new(),
            runtime_error: None,
            credentials: Vec::new(),
            probes: Vec::new(),
            notes: Vec::new(),
            health: Health::default(),
        }
    }

    pub fn confirmed_if(mut self, confirmed: bool) -> Self {
        if self.cause != Cause::Unknown {
            self.confidence = if confirmed { Confidence::Confirmed } else { Confidence::Likely };
        }
        self
    }

    pub fn with_fix(mut self, fix: Fix) -> Self {
        self.fixes.push(fix);
        self
    }

    /// Adds a sentence to the summary.
    pub fn say(&mut self, sentence: impl AsRef<str>) {
        self.summary = format!("{} {}", self.summary, sentence.as_ref());
    }

    pub fn note(&mut self, note: impl Into<String>) {
        let note = note.into();
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }
}

/// A fix in words alone.
pub fn advice(description: impl Into<String>) -> Fix {
    Fix { description: description.into(), command: None, verified: false }
}
