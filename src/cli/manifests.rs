//! Finds in manifests what bears on pulls: pod templates, Secrets and ServiceAccounts.

mod documents;
#[cfg(test)]
mod tests;

use std::collections::HashMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::{Value, json};

pub use self::documents::MAX_BYTES;
use crate::api::Workload;
use crate::cluster::Spec;
use crate::cluster::next_pod::{Placement, Template, Unapplied};
use crate::model::credentials::{Contents, PullSecret};

/// The API versions of the built-in kinds that hold a pod's spec.
const BUILT_IN_VERSIONS: [&str; 3] = ["v1", "apps/v1", "batch/v1"];
/// Operators take these from above the template, too.
const INHERITED_FIELDS: [&str; 2] = ["imagePullSecrets", "serviceAccountName"];

#[derive(Debug, Default)]
pub struct Manifests {
    /// How many Kubernetes objects of any kind were read.
    pub objects: usize,
    pub templates: Vec<Template>,
    pub unapplied: Unapplied,
    pub warnings: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Unreadable(#[from] documents::Error),
    #[error("the pod's spec in {0} is malformed: {1}")]
    Malformed(String, serde_json::Error),
}

impl Manifests {
    /// Objects that name no namespace are in `namespace`. A later object replaces an earlier one of its name.
    pub fn read(&mut self, file: &str, bytes: &[u8], namespace: &str) -> Result<(), Error> {
        documents::parse(bytes)?.iter().try_for_each(|document| self.add(file, document, None, namespace))
    }

    /// The API server leaves the kind out of a typed list's items.
    fn add(&mut self, file: &str, object: &Value, list: Option<&Value>, default_namespace: &str) -> Result<(), Error> {
        let listed_kind = list.and_then(|list| list["kind"].as_str()?.strip_suffix("List"));
        let kind = object["kind"].as_str().or(listed_kind).unwrap_or_default();
        let items = if kind.ends_with("List") { &object["items"] } else { &Value::Null };
        if let Some(items) = object.as_array().or(items.as_array()) {
            return items.iter().try_for_each(|item| self.add(file, item, Some(object), default_namespace));
        }
        let api_version = object["apiVersion"].as_str().or(list.and_then(|list| list["apiVersion"].as_str()));
        let api_version = match (api_version, kind) {
            (None, "") => return Ok(()),
            (None, _) | (_, "") => {
                self.warn_of_incomplete(file, object);
                return Ok(());
            }
            (Some(api_version), _) => api_version,
        };
        self.objects += 1;

        let metadata = &object["metadata"];
        let name = scalar(&metadata["name"]).or_else(|| scalar(&metadata["generateName"])).unwrap_or_default();
        let namespace = scalar(&metadata["namespace"]).unwrap_or_else(|| default_namespace.to_owned());
        match kind {
            "Secret" if api_version == "v1" => {
                self.unapplied.secrets.insert((namespace, name.clone()), secret(&name, object));
            }
            "ServiceAccount" if api_version == "v1" => {
                let listed = object["imagePullSecrets"].as_array().into_iter().flatten();
                self.unapplied
                    .accounts
                    .insert((namespace, name), listed.filter_map(|secret| scalar(&secret["name"])).collect());
            }
            "CustomResourceDefinition" => {}
            // ExternalSecret, SealedSecret, VaultStaticSecret and their like.
            _ if kind.ends_with("Secret") => {
                let target =
                    ["/spec/target/name", "/spec/destination/name"].iter().find_map(|at| scalar(object.pointer(at)?));
                self.unapplied
                    .promised
                    .insert((namespace, target.unwrap_or_else(|| name.clone())), format!("{kind} {name}"));
            }
            _ => {
                let workload = Workload { api_version: api_version.to_owned(), kind: kind.to_owned(), name };
                self.add_templates(file, &namespace, &workload, object)?;
            }
        }
        Ok(())
    }

    /// A chart's values may have a `kind` too, so only an object that lists containers is worth a warning.
    fn warn_of_incomplete(&mut self, file: &str, object: &Value) {
        let mut specs = Vec::new();
        find_specs(object, [&Value::Null; 2], &mut specs);
        if !specs.is_empty() {
            self.warnings.push(format!("{file}: not checking an object that lacks its kind or its apiVersion"));
        }
    }

    fn add_templates(&mut self, file: &str, namespace: &str, workload: &Workload, object: &Value) -> Result<(), Error> {
        let is_built_in = BUILT_IN_VERSIONS.contains(&&*workload.api_version);
        let owner = format!("{} {}", workload.kind, workload.name);
        let mut specs = Vec::new();
        find_specs(object, [&Value::Null; 2], &mut specs);
        for spec in specs {
            let has_image = spec["containers"][0]["image"].is_string();
            match read_spec(spec, is_built_in) {
                Ok((spec, placement)) => self.templates.push(Template {
                    file: file.to_owned(),
                    namespace: namespace.to_owned(),
                    workload: workload.clone(),
                    spec,
                    placement,
                }),
                Err(error) if is_built_in => return Err(Error::Malformed(owner, error)),
                Err(error) if has_image => {
                    self.warnings.push(format!("{file}: not checking a pod's spec in {owner}: {error}"));
                }
                // It only looked like a pod's spec.
                Err(_) => {}
            }
        }
        Ok(())
    }
}

/// Whatever lists containers is taken for a pod's spec, so that no kind has to be known.
fn find_specs<'a>(value: &'a Value, mut inherited: [&'a Value; 2], specs: &mut Vec<Value>) {
    match value {
        Value::Array(items) => items.iter().for_each(|item| find_specs(item, inherited, specs)),
        Value::Object(fields) => {
            for (field, inherited) in INHERITED_FIELDS.iter().zip(&mut inherited) {
                *inherited = fields.get(*field).filter(|own| !own.is_null()).unwrap_or(inherited);
            }
            if ["containers", "initContainers"]
                .iter()
                .any(|list| value[list].is_array() || value[list].get("image").is_some())
            {
                let mut spec = fields.clone();
                spec.extend(
                    INHERITED_FIELDS.iter().zip(inherited).map(|(field, value)| ((*field).to_owned(), value.clone())),
                );
                return specs.push(spec.into());
            }
            let wanted = fields.iter().filter(|(key, _)| !matches!(key.as_str(), "metadata" | "status"));
            wanted.for_each(|(_, field)| find_specs(field, inherited, specs));
        }
        _ => {}
    }
}

fn read_spec(mut spec: Value, is_built_in: bool) -> serde_json::Result<(Spec, Placement)> {
    // A container without the field is a patch, or gets its image from an operator. One with an empty field is a
    // template that lacked a value. In a custom resource, an image may also be a pattern or a variable.
    let names_an_image = |container: &Value| match container.get("image") {
        None => false,
        Some(_) if is_built_in => true,
        Some(image) => image
            .as_str()
            .is_some_and(|image| !image.trim().is_empty() && !image.contains(['*', '?', '$', '{', '|', '!'])),
    };
    for list in ["containers", "initContainers", "ephemeralContainers"] {
        spec.get_mut(list)
            .and_then(Value::as_array_mut)
            .into_iter()
            .for_each(|containers| containers.retain(names_an_image));
    }
    // Operators often take plain names.
    for secret in spec.get_mut("imagePullSecrets").and_then(Value::as_array_mut).into_iter().flatten() {
        if secret.is_string() && !is_built_in {
            *secret = json!({"name": secret});
        }
    }
    if scalar(&spec["serviceAccountName"]).is_none() {
        spec["serviceAccountName"] = scalar(&spec["serviceAccount"]).into();
    }
    scalars_as_text(&mut spec);
    Ok((Spec::deserialize(&spec)?, Placement::deserialize(&spec)?))
}

/// Every field that is read is text, however YAML took it. A null is a field that was left out.
fn scalars_as_text(value: &mut Value) {
    match value {
        Value::Bool(_) | Value::Number(_) => *value = value.to_string().into(),
        Value::Array(items) => {
            items.retain(|item| !item.is_null());
            items.iter_mut().for_each(scalars_as_text);
        }
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(scalars_as_text);
        }
        Value::String(_) | Value::Null => {}
    }
}

fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()).filter(|text| !text.is_empty()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}

/// The Secret as the API server would store it.
fn secret(name: &str, object: &Value) -> PullSecret {
    let unreadable = |why: &str| PullSecret::new(name, Contents::Unreadable(why.to_owned()));
    if object.get("sops").is_some() {
        return unreadable("it is encrypted with SOPS");
    }
    let entries = |field: &str| {
        object[field]
            .as_object()
            .into_iter()
            .flatten()
            .map(|(key, value)| (key.as_str(), scalar(value).unwrap_or_default()))
    };
    let mut data = HashMap::new();
    for (key, encoded) in entries("data") {
        let Ok(bytes) = BASE64_STANDARD.decode(encoded.replace('\n', "")) else {
            return unreadable("its data is not base64");
        };
        data.insert(key, bytes);
    }
    data.extend(entries("stringData").map(|(key, text)| (key, text.into_bytes())));
    PullSecret::decode(name, object["type"].as_str().unwrap_or("Opaque"), |key| data.get(key).map(Vec::as_slice))
}
