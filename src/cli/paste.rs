//! Finds the failed pulls in whatever people paste: a message, kubectl's output or a log.
//!
//! ```text
//! bytes -> objects (JSON, YAML), or else entries (lines, unwrapped) -> sightings -> findings
//! ```

mod collapse;
mod entries;
mod kubectl;
mod log;
mod objects;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::LazyLock;

use regex::Regex;

use crate::encoding;
use crate::model::symptom::Symptom;
use crate::text::{self, pattern};

pub const MAX_BYTES: usize = 4 * 1024 * 1024;

/// Longer than any valid name. One name may be copied into every sighting.
const MAX_NAME_BYTES: usize = 600;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("the input is larger than {} MiB; keep only the part about the failing pod", MAX_BYTES >> 20)]
    TooLarge,
    #[error(transparent)]
    NotText(#[from] encoding::NotText),
}

/// One image that fails for one cause. All its text is safe to print.
#[derive(Clone, Debug, PartialEq)]
pub struct Finding {
    pub image: Option<String>,
    pub symptom: Symptom,
    /// Pull Secrets that kubelet could not read for the same pod. They may have nothing to do with the cause.
    pub missing_secrets: Vec<String>,
    /// `None` if unknown, or if the pods are of several namespaces.
    pub namespace: Option<String>,
    pub pods: Vec<String>,
    pub containers: Vec<String>,
}

/// One mention of a failure.
struct Sighting {
    symptom: Symptom,
    place: Place,
    missing_secrets: Vec<String>,
}

/// What the text around a message says that it is about.
#[derive(Clone, Default)]
struct Place {
    namespace: Option<String>,
    pod: Option<String>,
    container: Option<String>,
    image: Option<String>,
}

/// The findings, the most telling first.
pub fn findings(input: &[u8]) -> Result<Vec<Finding>, Error> {
    if input.len() > MAX_BYTES {
        return Err(Error::TooLarge);
    }
    // Chat and ticket systems put no-break spaces for plain ones.
    let text = encoding::decode(input)?.replace(['\u{a0}', '\u{202f}'], " ");
    let text = without_colours(&text);
    Ok(collapse::findings(objects::sightings(&text).unwrap_or_else(|| sightings_in_lines(&text))))
}

fn sightings_in_lines(text: &str) -> Vec<Sighting> {
    let entries = entries::split(text);
    let mut output = kubectl::Output::default();
    let mut sightings = Vec::new();
    let mut seen = HashSet::new();
    for entry in &entries {
        let is_log = !output.read(entry, &mut sightings);
        if is_log && (entries.len() == 1 || log::may_concern_images(entry)) && seen.insert(entry) {
            sightings.extend(log::sightings(entry));
        }
    }
    match &entries[..] {
        [only] if sightings.is_empty() => {
            Vec::from_iter(Symptom::of_fragment(only).map(|symptom| Place::default().saw(symptom)))
        }
        _ => sightings,
    }
}

fn without_colours(text: &str) -> Cow<'_, str> {
    // Journals and JSON logs spell the escape character out.
    static SEQUENCE: LazyLock<Regex> = LazyLock::new(|| {
        pattern(r"(?:\x1b|#033|\^\[|\\x1b|\\u001b)\[[0-9;?]*[A-Za-z]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)?|\x1b\(B")
    });
    SEQUENCE.replace_all(text, "")
}

fn bounded(name: &str) -> String {
    text::truncate(name, MAX_NAME_BYTES).into()
}

impl Place {
    fn saw(&self, symptom: Symptom) -> Sighting {
        Sighting { missing_secrets: log::missing_secrets(&symptom), symptom, place: self.clone() }
    }

    fn saw_event(&self, reason: &str, message: &str) -> Option<Sighting> {
        let symptom = match reason {
            "FailedToRetrieveImagePullSecret" => Some(Symptom::parse(message)),
            _ if !log::may_concern_images(message) => None,
            // Older kubelets and other controllers pass the error on under reasons of their own.
            _ => Symptom::from_event(reason, message).or_else(|| Symptom::recognise(message)),
        };
        symptom.map(|symptom| self.saw(symptom))
    }
}
