//! Reads pods and events as JSON or YAML: single, in a list, several in a row, or only a part of one.

use serde_json::Value;

use super::{Place, Sighting, bounded};
use crate::model::symptom::Symptom;

/// `None` unless the text parses and holds a pod or an event.
pub fn sightings(text: &str) -> Option<Vec<Sighting>> {
    let mut reader = Reader::default();
    for document in documents(&without_frame(text))? {
        reader.read(&document, &Place::default());
    }
    reader.knew_an_object.then_some(reader.sightings)
}

/// People paste the command with its output, and both inside a Markdown fence.
fn without_frame(text: &str) -> String {
    let mut lines = text.lines().filter(|line| !line.starts_with("```")).skip_while(|line| line.is_empty()).peekable();
    lines.next_if(|first| first.contains("kubectl ") && first.contains(" -o") && !first.starts_with(['{', '[']));
    lines.collect::<Vec<_>>().join("\n")
}

fn documents(text: &str) -> Option<Vec<Value>> {
    if text.trim_start().starts_with(['{', '[']) {
        return serde_json::Deserializer::from_str(text).into_iter().collect::<Result<_, _>>().ok();
    }
    let is_yaml =
        text.lines().any(|line| matches!(line.trim_matches([' ', '-']), "kind: Pod" | "kind: Event" | "waiting:"));
    is_yaml.then(|| serde_saphyr::from_multiple(text).ok()).flatten()
}

#[derive(Default)]
struct Reader {
    sightings: Vec<Sighting>,
    knew_an_object: bool,
}

impl Reader {
    fn read(&mut self, value: &Value, outer: &Place) {
        let text = |pointer| value.pointer(pointer).and_then(Value::as_str);
        let name = |pointer| text(pointer).map(bounded);
        if let Some(object) = value.get("involvedObject").or(value.get("regarding")) {
            self.knew_an_object = true;
            let field = |key: &str| object[key].as_str();
            let container = field("fieldPath").and_then(|path| path.split(['{', '}']).nth(1));
            let place = Place {
                namespace: field("namespace").map(Into::into),
                pod: field("name").filter(|_| field("kind").is_none_or(|kind| kind == "Pod")).map(Into::into),
                container: container.map(Into::into),
                image: None,
            };
            let message = text("/message").or(text("/note")).unwrap_or_default();
            self.sightings.extend(place.saw_event(text("/reason").unwrap_or_default(), message));
        } else if let Some(waiting) = value.pointer("/state/waiting").or(value.get("waiting")) {
            self.knew_an_object = true;
            let place = Place { container: name("/name"), image: name("/image"), ..outer.clone() };
            let [reason, message] = ["reason", "message"].map(|key| waiting[key].as_str().unwrap_or_default());
            self.sightings.extend(Symptom::from_waiting(reason, message).map(|symptom| place.saw(symptom)));
        } else if text("/kind") == Some("Pod") {
            self.knew_an_object = true;
            let pod = Place { namespace: name("/metadata/namespace"), pod: name("/metadata/name"), ..Place::default() };
            self.read(&value["status"], &pod);
        } else if let Some(fields) = value.as_object() {
            fields.values().for_each(|field| self.read(field, outer));
        } else if let Some(items) = value.as_array() {
            items.iter().for_each(|item| self.read(item, outer));
        }
    }
}
