//! A file's YAML or JSON documents, read as leniently as kubectl reads them, unless that would lose an object.

use std::fmt;

use serde::de::value::SeqAccessDeserializer;
use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};
use serde_saphyr::budget::BudgetBreach;
use serde_saphyr::options::{DuplicateKeyPolicy, NonFiniteFloatPolicy};

use crate::cli::input;

pub const MAX_BYTES: usize = 64 << 20;
const MAX_VALUES: usize = 4_000_000;
/// The schemas in real CustomResourceDefinitions go to about half of this.
const MAX_DEPTH: usize = 100;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it is larger than {} MiB", MAX_BYTES >> 20)]
    TooLarge,
    #[error("it holds more than {MAX_VALUES} keys and values; split it")]
    TooManyValues,
    #[error("invalid JSON: {0}")]
    Json(serde_json::Error),
    #[error("invalid YAML: {0}")]
    Yaml(String),
    #[error(
        "line {0} holds a template's {{{{ }}}}; render it first, as in helm template CHART | pulldoctor check -f -"
    )]
    Template(usize),
    #[error("line {0} is indented with no-break spaces, as text copied from a web page can be; use plain spaces")]
    NoBreakSpace(usize),
    #[error("document {document} has the key {key:?} twice; put a line with --- between two objects")]
    RepeatedKey { document: usize, key: String },
}

/// An empty document is `Null`.
pub fn parse(bytes: &[u8]) -> Result<Vec<Value>, Error> {
    if bytes.len() > MAX_BYTES {
        return Err(Error::TooLarge);
    }
    let text = input::decode(bytes);
    if has_too_many_values(&text) {
        return Err(Error::TooManyValues);
    }
    // One JSON object after another, as jq prints them, is not YAML. kubectl reads both.
    let as_json = serde_json::Deserializer::from_str(&text).into_iter().collect::<Result<Vec<Document>, _>>();
    let documents =
        as_json.or_else(|not_json| yaml(&text).map_err(|not_yaml| syntax_error(&text, not_json, &not_yaml)))?;
    if let Some(index) = text.lines().position(has_no_break_indent)
        && documents.iter().any(|document| has_no_break_key(&document.value))
    {
        return Err(Error::NoBreakSpace(index + 1));
    }
    let whole = |(index, document): (usize, Document)| match document.repeated_key {
        Some(key) => Err(Error::RepeatedKey { document: index + 1, key }),
        None => Ok(document.value),
    };
    documents.into_iter().enumerate().map(whole).collect()
}

/// Whether parsing it as JSON would build more than [`MAX_VALUES`] values, each of which takes memory however short.
fn has_too_many_values(text: &str) -> bool {
    text.bytes().filter(|byte| matches!(byte, b'{' | b'[' | b',' | b':')).count() > MAX_VALUES
}

fn has_no_break_indent(line: &str) -> bool {
    line.trim_start_matches([' ', '-']).starts_with(|first: char| first.is_whitespace() && !first.is_ascii())
}

/// YAML takes such an indent for the start of the key. In a block of text it does no harm.
fn has_no_break_key(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().any(has_no_break_key),
        Value::Object(fields) => fields.iter().any(|(key, field)| has_no_break_indent(key) || has_no_break_key(field)),
        _ => false,
    }
}

/// The error of the parser that got further, since that is the format that was meant.
fn syntax_error(text: &str, not_json: serde_json::Error, not_yaml: &serde_saphyr::Error) -> Error {
    let Some(location) = not_yaml.location() else { return Error::Yaml(in_plain_words(not_yaml)) };
    let line = location.line() as usize;
    if text.lines().nth(line.saturating_sub(1)).is_some_and(|line| line.contains("{{")) {
        Error::Template(line)
    } else if let Some(index) = text.lines().take(line).position(has_no_break_indent) {
        Error::NoBreakSpace(index + 1)
    } else if (not_json.line(), not_json.column()) > (line, location.column() as usize) {
        Error::Json(not_json)
    } else {
        Error::Yaml(in_plain_words(not_yaml))
    }
}

/// The library words its limits, and a few errors, for programmers.
fn in_plain_words(error: &serde_saphyr::Error) -> String {
    use serde_saphyr::Error as Yaml;
    let problem = match error {
        Yaml::Budget { breach: BudgetBreach::Depth { .. }, .. } => {
            format!("it nests more than {MAX_DEPTH} levels deep")
        }
        Yaml::Budget { breach: BudgetBreach::Nodes { .. }, .. } => Error::TooManyValues.to_string(),
        Yaml::Budget { breach: BudgetBreach::MergeKeys { .. }, .. } => "it has too many merge keys (<<)".to_owned(),
        Yaml::Budget { .. }
        | Yaml::AliasError { .. }
        | Yaml::AliasReplayLimitExceeded { .. }
        | Yaml::AliasExpansionLimitExceeded { .. }
        | Yaml::AliasReplayStackDepthExceeded { .. } => "its anchors and aliases expand to too much".to_owned(),
        Yaml::NullIntoString { .. } => "a key is null or empty; put it in quotes".to_owned(),
        _ => return error.to_string(),
    };
    match error.location() {
        Some(location) => format!("{problem} (line {})", location.line()),
        None => problem,
    }
}

fn yaml(text: &str) -> Result<Vec<Document>, serde_saphyr::Error> {
    let options = serde_saphyr::options! {
        // The size is bounded already. The limits on what aliases expand to stay as they are.
        budget: serde_saphyr::budget! {
            max_events: usize::MAX,
            max_nodes: MAX_VALUES,
            max_documents: usize::MAX,
            max_depth: MAX_DEPTH,
            enforce_alias_anchor_ratio: false,
        },
        // Charts often repeat a label.
        duplicate_keys: DuplicateKeyPolicy::LastWins,
        emit_comments: false,
        strict_booleans: true,
        leading_zero_numbers_as_strings: true,
        non_finite_float_policy: NonFiniteFloatPolicy::AsString,
        // The lines around an error may be a Secret's.
        with_snippet: false,
    };
    serde_saphyr::from_multiple_with_options(text, options)
}

/// A value, and whether it is really two objects that were joined, as `cat *.yaml` joins them.
#[derive(Default)]
struct Document {
    value: Value,
    repeated_key: Option<String>,
}

impl Document {
    fn of<E>(value: impl Into<Value>) -> Result<Self, E> {
        Ok(Document { value: value.into(), repeated_key: None })
    }
}

impl<'de> Deserialize<'de> for Document {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Document::default())
    }
}

impl<'de> Visitor<'de> for Document {
    type Value = Document;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a Kubernetes object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        let mut fields = Map::new();
        while let Some((key, value)) = entries.next_entry::<String, Value>()? {
            if fields.insert(key.clone(), value).is_some() {
                self.repeated_key.get_or_insert(key);
            }
        }
        Ok(Document { value: fields.into(), ..self })
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Self, A::Error> {
        Document::of(Value::deserialize(SeqAccessDeserializer::new(items))?)
    }

    fn visit_unit<E: de::Error>(self) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_str<E: de::Error>(self, value: &str) -> Result<Self, E> {
        Document::of(value)
    }

    fn visit_bool<E: de::Error>(self, value: bool) -> Result<Self, E> {
        Document::of(value)
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<Self, E> {
        Document::of(value)
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<Self, E> {
        Document::of(value)
    }

    fn visit_f64<E: de::Error>(self, value: f64) -> Result<Self, E> {
        Document::of(value)
    }
}
