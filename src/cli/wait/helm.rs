//! Where Helm stands with a release, by the labels of the Secrets in which it keeps its revisions.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};
use serde_json::Value;

use crate::cluster::with_deadline;

pub struct Revision {
    pub number: u32,
    /// By the API server's clock.
    pub began: Timestamp,
    /// Whether Helm is still running hooks, applying objects or waiting for them.
    pub is_pending: bool,
}

/// No Secret's contents are read.
pub async fn latest_revision(client: &Client, namespace: &str, release: &str) -> kube::Result<Option<Revision>> {
    let selector = ListParams::default().labels(&format!("owner=helm,name={release}"));
    let records = with_deadline(Api::<Secret>::namespaced(client.clone(), namespace).list_metadata(&selector)).await?;
    let revisions = records.items.iter().filter_map(|record| {
        Some(Revision {
            number: record.labels().get("version")?.parse().ok()?,
            began: record.creation_timestamp()?.0,
            is_pending: record.labels().get("status")?.starts_with("pending"),
        })
    });
    Ok(revisions.max_by_key(|revision| revision.number))
}

/// Helm doesn't mark a hook with its release, so one counts if it is new and names no other.
pub fn belongs_to(object: &Value, release: &str, revision: Option<&Revision>) -> bool {
    let metadata = &object["metadata"];
    if metadata["annotations"]["helm.sh/hook"].is_null() {
        return metadata["annotations"]["meta.helm.sh/release-name"] == release;
    }
    let instance = metadata["labels"]["app.kubernetes.io/instance"].as_str();
    let created: Option<Timestamp> = metadata["creationTimestamp"].as_str().and_then(|time| time.parse().ok());
    match revision {
        Some(revision) => created >= Some(revision.began) && instance.is_none_or(|instance| instance == release),
        None => instance == Some(release),
    }
}
