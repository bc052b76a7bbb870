//! A file's YAML or JSON documents, read as leniently as kubectl reads them.

use serde_json::Value;
use serde_saphyr::options::{DuplicateKeyPolicy, NonFiniteFloatPolicy};

use crate::encoding;

pub const MAX_BYTES: usize = 64 << 20;
/// The schemas in real CustomResourceDefinitions go to about half of this.
const MAX_DEPTH: usize = 100;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it is larger than {} MiB", MAX_BYTES >> 20)]
    TooLarge,
    #[error(transparent)]
    NotText(#[from] encoding::NotText),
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
    let text = encoding::decode(bytes)?;
    if !text.trim_start().starts_with(['{', '[']) {
        return yaml(&text);
    }
    // YAML in flow style starts like JSON, and so does a template.
    serde_json::Deserializer::from_str(&text).into_iter().collect::<Result<_, _>>().or_else(|not_json| {
        yaml(&text).map_err(|error| if matches!(error, Error::Template(_)) { error } else { Error::Json(not_json) })
    })
}

fn yaml(text: &str) -> Result<Vec<Value>, Error> {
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
    serde_saphyr::from_multiple_with_options(text, options).map_err(|error| {
        let number = error.location().and_then(|location| usize::try_from(location.line()).ok()).unwrap_or_default();
        let line = text.lines().nth(number.saturating_sub(1)).unwrap_or_default();
        if line.contains("{{") { Error::Template(number) } else { Error::Yaml(error.to_string()) }
    })
}
