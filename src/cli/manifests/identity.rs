//! Whether a document is an object that the API server would take, and whose images it holds itself.

use serde_json::Value;

const OBJECT_FIELDS: [&str; 4] = ["apiVersion", "kind", "metadata", "spec"];
const POD_KINDS: [(&str, &[&str]); 3] = [
    ("v1", &["Pod", "PodTemplate", "ReplicationController"]),
    ("apps/v1", &["DaemonSet", "Deployment", "ReplicaSet", "StatefulSet"]),
    ("batch/v1", &["CronJob", "Job"]),
];
const OTHER_KINDS: [&str; 15] = [
    "Binding",
    "ComponentStatus",
    "ConfigMap",
    "ControllerRevision",
    "Endpoints",
    "Event",
    "LimitRange",
    "Namespace",
    "Node",
    "PersistentVolume",
    "PersistentVolumeClaim",
    "ResourceQuota",
    "Secret",
    "Service",
    "ServiceAccount",
];
/// Where Flux, Argo CD and their like name a chart or a repository to install from.
const SOURCE_FIELDS: [&str; 6] = [
    "/spec/chart",
    "/spec/chartRef",
    "/spec/prune",
    "/spec/source/repoURL",
    "/spec/sources/0/repoURL",
    "/spec/template/spec/source/repoURL",
];

/// Whether it is one of the API versions whose kinds hold a pod's spec.
pub fn is_built_in(api_version: &str) -> bool {
    POD_KINDS.iter().any(|(version, _)| *version == api_version)
}

pub fn makes_pods(api_version: &str, kind: &str) -> bool {
    POD_KINDS.iter().any(|(version, kinds)| *version == api_version && kinds.contains(&kind))
}

pub fn is_misspelt(api_version: &str, kind: &str) -> bool {
    is_built_in(api_version) && !makes_pods(api_version, kind) && !OTHER_KINDS.contains(&kind)
}

/// One such field proves nothing: a chart's values may have a `kind`, and its Chart.yaml has an `apiVersion`.
pub fn is_meant_as_object(document: &Value) -> bool {
    let keys = document.as_object().into_iter().flat_map(|fields| fields.keys());
    keys.filter(|key| OBJECT_FIELDS.iter().any(|field| field.eq_ignore_ascii_case(key.trim()))).count() > 1
}

pub fn is_kustomization(api_version: &str) -> bool {
    api_version.starts_with("kustomize.config.k8s.io/")
}

pub fn installs_from_elsewhere(object: &Value) -> bool {
    SOURCE_FIELDS.iter().any(|field| object.pointer(field).is_some())
}
