//! The pulls that pods would make, with the Secrets and the platforms that they would get.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::{Context, anyhow};
use futures::{StreamExt, TryStreamExt, stream};
use kube::Resource;
use kube::api::ListParams;
use serde::Deserialize;
use serde_json::Value;

use super::report::Origin;
use crate::api::Workload;
use crate::cli::connection::{self, reason};
use crate::cli::manifests::{Manifests, Node, Placement, Template};
use crate::cli::output;
use crate::cluster::{Cluster, Pod, Spec, visit};
use crate::model::credentials::{Contents, Credentials, PullSecret};
use crate::model::evidence::{Evidence, Subject};
use crate::model::platform::Platform;
use crate::support::sync::Shared;
use crate::text;

const CONCURRENT_READS: usize = 16;
const DEFAULT_ACCOUNT: &str = "default";

/// The names of a ServiceAccount's pull Secrets, or a clause that says why they aren't known.
type AccountSecrets = Result<Vec<String>, String>;

pub struct Pods<'a> {
    cluster: Option<&'a Cluster>,
    manifests: &'a Manifests,
    given_platforms: &'a [Platform],
    nodes: Vec<Node>,
    accounts: Shared<(String, String), AccountSecrets>,
}

impl<'a> Pods<'a> {
    pub async fn new(cluster: Option<&'a Cluster>, manifests: &'a Manifests, given_platforms: &'a [Platform]) -> Self {
        let mut nodes = Vec::new();
        if let Some(cluster) = cluster.filter(|_| given_platforms.is_empty()) {
            let path = k8s_openapi::api::core::v1::Node::url_path(&(), None);
            if let Err(error) = visit(&cluster.client, path, ListParams::default(), |node| nodes.push(node)).await {
                output::warn(&format!("the nodes' platforms are unknown, so give --platform: {}", reason(&error)));
            }
        }
        Pods { cluster, manifests, given_platforms, nodes, accounts: Shared::new(Duration::MAX) }
    }

    pub async fn of_manifests(&self) -> Vec<(Origin, Evidence)> {
        let of_template = async |Template { file, namespace, workload, spec, placement }: &Template| {
            let origin = Origin {
                namespace: Some(namespace.clone()),
                workload: Some(workload.clone()),
                file: Some(file.clone()),
            };
            // The fix belongs in the file, so the subject gets nothing that a command could change.
            let evidence = self.with_secrets(namespace, spec, spec.secret_names()).await;
            self.pulls(&origin, evidence, spec, placement)
        };
        stream::iter(&self.manifests.templates).map(of_template).buffered(CONCURRENT_READS).concat().await
    }

    /// One pull for each workload and image, as the workload's next pod would make it.
    pub async fn running(&self, namespace: Option<&str>) -> anyhow::Result<Vec<(Origin, Evidence)>> {
        let cluster = self.cluster.context("there is no cluster to ask")?;
        let unread =
            |error: &kube::Error| anyhow!("can't read the pods of {}: {}", connection::scope(namespace), reason(error));
        let (mut pods, mut seen) = (Vec::new(), HashSet::new());
        let keep = |object: Value| {
            let (Ok(mut pod), Ok(placement)) = (Pod::deserialize(&object), Placement::deserialize(&object["spec"]))
            else {
                return output::warn(&format!("can't read pod {}", object["metadata"]["name"]));
            };
            // Debug containers don't come back with the pod.
            pod.spec.ephemeral_containers.clear();
            let facts = pod.facts();
            let family = facts.controller.as_ref().map_or(facts.name, |owner| format!("{}/{}", owner.kind, owner.name));
            if !pod.is_over()
                && seen.insert((facts.namespace, family, facts.images, self.platforms(&free(&pod, &placement))))
            {
                pods.push((pod, placement));
            }
        };
        let listed = visit(&cluster.client, Pod::url_path(&(), namespace), ListParams::default(), keep).await;
        listed.map_err(|error| unread(&error))?;

        let of_pod = async |(pod, placement): &(Pod, Placement)| {
            let facts = pod.facts();
            let top_owner = cluster.top_owner(&facts).await.map_err(|error| unread(&error))?;
            let owner = cluster.owner(&facts).await.map_err(|error| unread(&error))?;
            let workload = match top_owner.filter(|owner| owner.kind != "Node") {
                Some(owner) => Workload { api_version: owner.api_version, kind: owner.kind, name: owner.name },
                None => Workload { api_version: "v1".to_owned(), kind: "Pod".to_owned(), name: facts.name.clone() },
            };
            // The next pod gets the template's Secrets, or else those that the ServiceAccount has by then.
            let template_secrets = owner.as_ref().and_then(|owner| owner.template_secrets.clone());
            let listed = template_secrets.unwrap_or_else(|| facts.secrets.clone());
            let mut evidence = self.with_secrets(&facts.namespace, &pod.spec, listed).await;
            // The pod's others came from a webhook, or from what the ServiceAccount listed then.
            let secrets = &mut evidence.credentials.get_or_insert_default().secrets;
            for name in facts.secrets {
                if secrets.iter().all(|secret| secret.name != name) {
                    secrets.push(self.secret(&facts.namespace, name.clone()).await);
                    evidence.leftover_secrets.push(name);
                }
            }
            evidence.subject.namespace = Some(facts.namespace.clone());
            // A pod that runs is touched by a command only if nothing else stands for it.
            evidence.subject.pod = Some(facts.name).filter(|_| owner.is_none());
            evidence.subject.owner = owner;
            let origin = Origin { namespace: Some(facts.namespace), workload: Some(workload), file: None };
            anyhow::Ok(self.pulls(&origin, evidence, &pod.spec, &free(pod, placement)))
        };
        let mut pulls = stream::iter(&pods).map(of_pod).buffered(CONCURRENT_READS).try_concat().await?;
        // During a rollout, two ReplicaSets have some images in common.
        let mut seen = HashSet::new();
        pulls.retain(|(origin, evidence)| {
            seen.insert((origin.clone(), evidence.subject.image.clone(), evidence.subject.platforms.clone()))
        });
        Ok(pulls)
    }

    /// `evidence` once for each of the pod's images.
    fn pulls(
        &self,
        origin: &Origin,
        evidence: Evidence,
        spec: &Spec,
        placement: &Placement,
    ) -> Vec<(Origin, Evidence)> {
        let mut seen = HashSet::new();
        let images: Vec<&str> = spec.pulls().map(|(_, image)| image).filter(|image| seen.insert(*image)).collect();
        let platforms = self.platforms(placement);
        let of_image = |image: &&str| {
            let subject = Subject {
                image: Some((*image).to_owned()),
                uses: spec.pulls().filter(|(_, used)| used == image).map(|(user, _)| user).collect(),
                other_images: images.iter().filter(|other| *other != image).map(|&other| other.to_owned()).collect(),
                platforms: platforms.clone(),
                never_pulls: spec.never_pulls(image),
                ..evidence.subject.clone()
            };
            (origin.clone(), Evidence { subject, ..evidence.clone() })
        };
        images.iter().map(of_image).collect()
    }

    fn platforms(&self, placement: &Placement) -> Vec<Platform> {
        if self.given_platforms.is_empty() {
            placement.platforms(&self.nodes)
        } else {
            placement.among(self.given_platforms)
        }
    }

    /// As at admission, a pod that lists no Secret gets its ServiceAccount's.
    async fn with_secrets(&self, namespace: &str, spec: &Spec, listed: Vec<String>) -> Evidence {
        let account = spec.service_account_name.as_deref().unwrap_or(DEFAULT_ACCOUNT);
        let names = if listed.is_empty() {
            let key = (namespace.to_owned(), account.to_owned());
            self.accounts.get(key, |_, _| true, self.account_secrets(namespace, account)).await
        } else {
            Ok(listed)
        };
        let unseen_logins =
            names.as_ref().err().map(|why| format!("ServiceAccount {account} may give it a Secret, but {why}."));
        let mut secrets = Vec::new();
        for name in names.unwrap_or_else(|_| spec.secret_names()) {
            secrets.push(self.secret(namespace, name).await);
        }
        let subject = Subject { service_account: Some(account.to_owned()), ..Subject::default() };
        Evidence { subject, credentials: Some(Credentials { secrets }), unseen_logins, ..Evidence::default() }
    }

    async fn account_secrets(&self, namespace: &str, name: &str) -> AccountSecrets {
        let in_input = self.manifests.accounts.get(&(namespace.to_owned(), name.to_owned()));
        // Applying an account that lists none leaves those that it has in the cluster.
        let cluster = match (in_input, self.cluster) {
            (Some(names), cluster) if !names.is_empty() || cluster.is_none() => return Ok(names.clone()),
            (_, Some(cluster)) if [namespace, name].iter().all(|name| text::is_object_name(name)) => cluster,
            _ => return Err("it is not in the input, and no cluster was asked".to_owned()),
        };
        match cluster.read_account_secrets(namespace, name).await {
            Ok(Some(names)) => Ok(names),
            // A new namespace gets its default account by itself.
            Ok(None) if in_input.is_some() || name == DEFAULT_ACCOUNT => Ok(Vec::new()),
            Ok(None) => Err("it is neither in the input nor in the cluster".to_owned()),
            Err(error) => Err(format!("it can't be read: {}", reason(&error))),
        }
    }

    async fn secret(&self, namespace: &str, name: String) -> PullSecret {
        let key = (namespace.to_owned(), name.clone());
        if let Some(secret) = self.manifests.secrets.get(&key) {
            return secret.clone();
        }
        let contents = match self.cluster.filter(|_| text::is_object_name(namespace)) {
            None => Contents::Unreadable("it is not in the input, and no cluster was asked".to_owned()),
            Some(cluster) => match cluster.credentials(namespace, std::slice::from_ref(&name), Duration::MAX).await {
                Ok(mut read) => read.secrets.pop().map_or(Contents::NotFound, |secret| secret.contents),
                Err(error) => Contents::Unreadable(reason(&error)),
            },
        };
        let contents = match (contents, self.manifests.promised_secrets.get(&key)) {
            (Contents::NotFound, Some(maker)) => Contents::Unreadable(format!("{maker} has yet to make it")),
            (contents, _) => contents,
        };
        PullSecret { name, contents }
    }
}

/// Where the pod's successor may land. A static or a bare pod has none but itself, on its own node.
fn free(pod: &Pod, placement: &Placement) -> Placement {
    let mut placement = placement.clone();
    placement.node_name.take_if(|_| pod.facts().controller.is_some_and(|owner| owner.kind != "Node"));
    placement
}
