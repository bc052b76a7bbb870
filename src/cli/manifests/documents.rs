//! A file's YAML or JSON documents, read as leniently as kubectl reads them.

use serde_json::Value;
use serde_saphyr::options::{DuplicateKeyPolicy, NonFiniteFloatPolicy};

use crate::cli::input;

pub const MAX_BYTES: usize = 64 << 20;
/// The schemas in real CustomResourceDefinitions go to about half of this.
const MAX_DEPTH: usize = 100;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it is larger than {} MiB", MAX_BYTES >> 20)]
    TooLarge,
    #[error("invalid JSON: {0}")]
    Json(serde_json::Error),
    #[error("invalid YAML: {0}")]
    Yaml(String),
    #[error(
        "line {0} holds a template's {{{{ }}}}; render it first, as in helm template CHART | pulldoctor check -f -"
    )]
    Template(usize),
}

pub fn parse(bytes: &[u8]) -> Result<Vec<Value>, Error> {
    if bytes.len() > MAX_BYTES {
        return Err(Error::TooLarge);
    }
    let text = input::decode(bytes);
    // One JSON object after another, as jq prints them, is not YAML. kubectl reads both.
    let as_json = serde_json::Deserializer::from_str(&text).into_iter().collect::<Result<_, _>>();
    as_json.or_else(|not_json| yaml(&text).map_err(|not_yaml| syntax_error(&text, not_json, &not_yaml)))
}

/// The error of the parser that got further, since that is the format that was meant.
fn syntax_error(text: &str, not_json: serde_json::Error, not_yaml: &serde_saphyr::Error) -> Error {
    let Some(location) = not_yaml.location() else { return Error::Yaml(not_yaml.to_string()) };
    let line = location.line() as usize;
    if text.lines().nth(line.saturating_sub(1)).is_some_and(|line| line.contains("{{")) {
        Error::Template(line)
    } else if (not_json.line(), not_json.column()) > (line, location.column() as usize) {
        Error::Json(not_json)
    } else {
        Error::Yaml(not_yaml.to_string())
    }
}

fn yaml(text: &str) -> Result<Vec<Value>, serde_saphyr::Error> {
    let options = serde_saphyr::options! {
        // The size is bounded already. The limits on what aliases expand to stay as they are.
        budget: serde_saphyr::budget! {
            max_events: usize::MAX,
            max_nodes: usize::MAX,
            max_documents: usize::MAX,
            max_depth: MAX_DEPTH,
            enforce_alias_anchor_ratio: false,
        },
        // Charts often repeat a label.
        duplicate_keys: DuplicateKeyPolicy::LastWins,
        strict_booleans: true,
        leading_zero_numbers_as_strings: true,
        non_finite_float_policy: NonFiniteFloatPolicy::AsString,
        // The lines around an error may be a Secret's.
        with_snippet: false,
    };
    serde_saphyr::from_multiple_with_options(text, options)
}
