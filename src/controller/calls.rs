//! Does the reads and probes that the state asks for.

use std::sync::Arc;

use kube::Api;
use tokio::time::sleep;
use tracing::warn;

use super::state::POLL;
use super::state::messages::{Call, Reply};
use super::{Context, store};
use crate::api::Workload;
use crate::cluster::group::ObjectKey;
use crate::cluster::{Failure, ImageUse, Pod, PodFacts, error_message, with_deadline};
use crate::support::sync;
use crate::text;

/// Each arm is boxed, so that a call that waits holds no more memory than its own kind needs.
pub async fn perform(context: &Context, diagnosis: &ObjectKey, call: Call) -> Reply {
    let cluster = &context.cluster;
    let namespace = &diagnosis.namespace;
    match call {
        Call::ReadEvidence(failure) => {
            let _queued = context.metrics.queued("inquiries", 1);
            let read = || Box::pin(cluster.evidence(&failure));
            Reply::Evidence(until_read(context, &failure.pod, "can't gather evidence", read).await.into())
        }
        Call::ReadSecrets { failure, with_account } => Box::pin(read_secrets(context, &failure, with_account)).await,
        Call::ReadImageUse { workload, image, containers } => {
            let _permits = context.reads.acquire(namespace).await;
            let read = Box::pin(cluster.image_use(namespace, &workload, &image, &containers)).await;
            Reply::ImageUse(read.inspect_err(|_| context.metrics.error("read")).unwrap_or(ImageUse::Unknown))
        }
        Call::ReadPulledEvent { pod, image } => {
            let _permits = context.reads.acquire(namespace).await;
            let read = Box::pin(cluster.has_pulled(&pod, &image)).await;
            Reply::HasPulled(read.inspect_err(|_| context.metrics.error("read")).unwrap_or(false))
        }
        Call::Ask { evidence, question, freshness } => {
            let _queued = context.metrics.queued("inquiries", 1);
            Reply::Answer(Box::pin(context.investigator.answer(&evidence, &question, freshness)).await.into())
        }
        Call::Write(write) => Reply::Written(Box::pin(store::write(context, diagnosis, write)).await),
    }
}

/// A failed read is not repeated: kubelet will send another event.
pub async fn read_pod(context: &Context, pod: &ObjectKey) -> Option<Box<Pod>> {
    // Whoever wrote the event chose this name.
    if !text::is_object_name(&pod.name) {
        return None;
    }
    let _queued = context.metrics.queued("pods", 1);
    let _permits = context.reads.acquire(&pod.namespace).await;
    let pods = Api::<Pod>::namespaced(context.cluster.client.clone(), &pod.namespace);
    with_deadline(pods.get_opt(&pod.name)).await.inspect_err(|_| context.metrics.error("read")).ok()?.map(Box::new)
}

pub async fn read_workload(context: &Context, pod: &PodFacts) -> Option<Workload> {
    let _queued = context.metrics.queued("owners", 1);
    let read = || async {
        let _permits = context.reads.acquire(&pod.namespace).await;
        context.cluster.workload(pod).await
    };
    until_read(context, pod, "can't read the pod's owner", read).await
}

async fn read_secrets(context: &Context, failure: &Failure, with_account: bool) -> Reply {
    let credentials = context.cluster.credentials_of(failure, POLL).await.ok();
    let mut account = None;
    if with_account {
        account = context.cluster.account_secrets(&failure.pod.namespace, &failure.pod.service_account).await;
    }
    Reply::Secrets { credentials, account }
}

async fn until_read<T, F>(context: &Context, pod: &PodFacts, problem: &str, read: impl Fn() -> F) -> T
where
    F: Future<Output = Result<T, Arc<kube::Error>>>,
{
    let mut backoff = sync::backoff();
    loop {
        match read().await {
            Ok(value) => return value,
            Err(error) => warn!(namespace = pod.namespace, pod = pod.name, "{problem}: {}", error_message(&error)),
        }
        context.metrics.error("read");
        sleep(backoff.next().unwrap_or_default()).await;
    }
}
