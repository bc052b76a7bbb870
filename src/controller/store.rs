//! Writes a group's `PullDiagnosis`, and records each result in the group.

use kube::api::{DeleteParams, PostParams, Preconditions};
use kube::{Api, ResourceExt};

use super::group::Group;
use super::{Context, LEASE_ANNOTATION};
use crate::api::{PullDiagnosis, PullDiagnosisSpec, PullDiagnosisStatus};
use crate::cluster::with_deadline;

pub struct Store<'a> {
    context: &'a Context,
    group: &'a Group,
    api: Api<PullDiagnosis>,
}

impl<'a> Store<'a> {
    pub fn new(context: &'a Context, group: &'a Group) -> Self {
        Store { context, group, api: Api::namespaced(context.cluster.client.clone(), &group.namespace) }
    }

    pub async fn create(&self, spec: PullDiagnosisSpec) -> kube::Result<()> {
        let mut object = PullDiagnosis::new(&self.group.name, spec);
        object.annotations_mut().insert(LEASE_ANNOTATION.to_owned(), self.context.lease());
        self.write(None, self.api.create(&params(), &object)).await
    }

    pub async fn set_status(&self, stored: &PullDiagnosis, status: PullDiagnosisStatus) -> kube::Result<()> {
        let mut object =
            PullDiagnosis { metadata: stored.metadata.clone(), spec: stored.spec.clone(), status: Some(status) };
        object.metadata.managed_fields = None;
        self.write(stored.resource_version(), self.api.replace_status(&self.group.name, &params(), &object)).await
    }

    /// Deletes only this version. If there is a later one, the watch brings it.
    pub async fn delete(&self, stored: &PullDiagnosis) -> kube::Result<()> {
        let version = stored.resource_version();
        let params = DeleteParams::default()
            .preconditions(Preconditions { uid: stored.uid(), resource_version: version.clone() });
        match self
            .context
            .metrics
            .timed_write("diagnosis", with_deadline(self.api.delete(&self.group.name, &params)))
            .await
        {
            Err(error) if !is_stale(&error) => return Err(error),
            _ => self
                .group
                .update(|observed| drop(observed.stored.take_if(|present| present.resource_version() == version))),
        }
        Ok(())
    }

    /// A write that was based on a stale object reads the present one, for the reconciler's next step.
    async fn write(
        &self,
        based_on: Option<String>,
        call: impl Future<Output = kube::Result<PullDiagnosis>>,
    ) -> kube::Result<()> {
        let error = match self.context.metrics.timed_write("diagnosis", with_deadline(call)).await {
            Ok(written) => {
                self.group.update(|observed| observed.store(written));
                return Ok(());
            }
            Err(error) if is_stale(&error) => error,
            Err(error) => return Err(error),
        };
        let present = with_deadline(self.api.get_opt(&self.group.name)).await?;
        let has_news = based_on != present.as_ref().and_then(ResourceExt::resource_version);
        self.group.update(|observed| {
            observed.stored = None;
            present.into_iter().for_each(|present| observed.store(present));
        });
        if has_news { Ok(()) } else { Err(error) }
    }
}

fn params() -> PostParams {
    PostParams { field_manager: Some("pulldoctor".to_owned()), dry_run: false }
}

fn is_stale(error: &kube::Error) -> bool {
    matches!(error, kube::Error::Api(status) if matches!(status.code, 404 | 409))
}

/// Whether the write failed because the namespace is going or gone.
pub fn is_namespace_ending(error: &kube::Error) -> bool {
    let kube::Error::Api(status) = error else { return false };
    status.details.as_ref().is_some_and(|details| {
        details.kind == "namespaces" || details.causes.iter().any(|cause| cause.reason == "NamespaceTerminating")
    })
}
