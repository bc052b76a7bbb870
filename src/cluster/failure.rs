//! Which of a pod's pulls fail, by its status and its events.

use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;

use super::pod::{Pod, PodEvent, Spec, State, TEMPLATE_HASH};
use crate::model::cause::Cause;
use crate::model::evidence::Use;
use crate::model::reference::Reference;
use crate::model::symptom::Symptom;
use crate::text;

/// Stands for a pause image that the runtime's error doesn't name.
const UNNAMED_PAUSE_IMAGE: &str = "(the pause image)";

/// Of one pod. Each costs a look at all of its containers.
const MAX_FAILING_CONTAINERS: usize = 100;

/// One pod's failure to pull one image.
#[derive(Clone, Debug, PartialEq)]
pub struct Failure {
    pub pod: Arc<PodFacts>,
    pub image: String,
    pub uses: Vec<Use>,
    /// The containers that wait for it. For a volume, those that mount it.
    pub containers: Vec<String>,
    pub symptom: Symptom,
    /// [`Symptom::meaning`], worked out once.
    pub meaning: u64,
}

/// What is kept of a failing pod.
#[derive(Clone, Debug, PartialEq)]
pub struct PodFacts {
    pub namespace: String,
    pub name: String,
    pub event_uid: String,
    pub node: Option<String>,
    pub controller: Option<OwnerReference>,
    pub template_hash: Option<String>,
    pub runs_once: bool,
    pub service_account: String,
    pub secrets: Vec<String>,
    pub images: Vec<String>,
}

impl Spec {
    /// Every image, with what uses it.
    pub fn pulls(&self) -> impl Iterator<Item = (Use, &str)> {
        let containers = self
            .init_containers
            .iter()
            .chain(&self.containers)
            .map(|container| (Use::Container(container.name.clone()), &*container.image));
        let ephemeral = self
            .ephemeral_containers
            .iter()
            .map(|container| (Use::Ephemeral(container.name.clone()), &*container.image));
        let volumes = self
            .volumes
            .iter()
            .filter_map(|volume| Some((Use::Volume(volume.name.clone()), &*volume.image.as_ref()?.reference)));
        containers.chain(ephemeral).chain(volumes)
    }
}

impl Pod {
    pub fn facts(&self) -> PodFacts {
        let metadata = &self.metadata;
        PodFacts {
            namespace: metadata.namespace.clone().unwrap_or_default(),
            name: metadata.name.clone().unwrap_or_default(),
            event_uid: self.event_uid().to_owned(),
            node: self.spec.node_name.clone(),
            controller: metadata
                .owner_references
                .iter()
                .flatten()
                .find(|owner| owner.controller == Some(true))
                .cloned(),
            template_hash: metadata.labels.as_ref().and_then(|labels| labels.get(TEMPLATE_HASH)).cloned(),
            runs_once: matches!(self.spec.restart_policy.as_deref(), Some("Never" | "OnFailure")),
            service_account: self.spec.service_account_name.clone().unwrap_or_else(|| "default".to_owned()),
            secrets: self.spec.secret_names(),
            images: self.spec.pulls().map(|(_, image)| image.to_owned()).collect(),
        }
    }

    /// The failures that the status shows, and those of `known` that it doesn't show to have ended.
    pub fn failures(&self, known: &[Arc<Failure>]) -> Vec<Failure> {
        let mut failures: Vec<Failure> = Vec::new();
        let shown = self.states().filter(|_| !self.is_over()).filter_map(|status| {
            let waiting = status.state.waiting.as_ref()?;
            self.failure(Some(&status.name), Symptom::from_waiting(&waiting.reason, &waiting.message)?)
        });
        for mut failure in shown.take(MAX_FAILING_CONTAINERS) {
            if let Some(first) = failures.first() {
                failure.pod = first.pod.clone();
            }
            match failures.iter_mut().find(|found| found.image == failure.image) {
                Some(found) => found.merge(failure),
                None => failures.push(failure),
            }
        }
        for earlier in known {
            match failures.iter_mut().find(|found| found.image == earlier.image) {
                // Older kubelets leave the error out of the back-off message.
                Some(found) if found.lacks_error() => {
                    (found.symptom, found.meaning) = (earlier.symptom.clone(), earlier.meaning)
                }
                None if self.awaits(earlier) => failures.push(Failure::clone(earlier)),
                _ => {}
            }
        }
        failures
    }

    /// The failure that one of this pod's events reports, unless the pod has got past it.
    pub fn failure_in(&self, event: &PodEvent) -> Option<Failure> {
        let symptom = event.symptom().filter(|_| event.involved_object.uid == self.event_uid())?;
        let failure = if symptom.sandbox {
            let image = symptom.image.clone().unwrap_or_else(|| UNNAMED_PAUSE_IMAGE.to_owned());
            Failure::new(self, image, Use::Sandbox, None, symptom)
        } else {
            self.failure(event.container(), symptom)?
        };
        self.awaits(&failure).then_some(failure)
    }

    /// When the latest container that runs this image started.
    pub fn started(&self, image: &str) -> Option<Timestamp> {
        let users = self.spec.pulls().filter(|(_, used)| *used == image);
        let states = users.filter_map(|(used, _)| self.state(used.container()?));
        states.filter_map(|state| state.running.as_ref().or(state.terminated.as_ref())?.started_at).max()
    }

    /// Whether the pod is live and still asks for the failure's image.
    pub fn wants(&self, failure: &Failure) -> bool {
        failure.uses == [Use::Sandbox]
            || self.spec.pulls().any(|(used, image)| image == failure.image && failure.uses.contains(&used))
    }

    /// An error is about the container's own image, or about a volume's. If neither, the image was edited since.
    fn failure(&self, container: Option<&str>, symptom: Symptom) -> Option<Failure> {
        let is_candidate =
            |used: &Use| used.container().is_none_or(|name| container.is_none_or(|container| container == name));
        let mut pulls: Vec<_> =
            self.spec.pulls().filter(|(used, image)| is_candidate(used) && is_about(&symptom, image)).collect();
        // Kubelet leaves the container out of a volume's events.
        pulls.sort_by_key(|(used, _)| container.is_none() && used.container().is_some());
        let (used, image) = pulls.into_iter().next()?;
        Some(Failure::new(self, image.to_owned(), used, container, symptom))
    }

    fn state(&self, container: &str) -> Option<&State> {
        self.states().find(|status| status.name == container).map(|status| &status.state)
    }

    /// Whether nothing in the status shows that the image has arrived.
    fn awaits(&self, failure: &Failure) -> bool {
        let is_creating = |state: &State| match &state.waiting {
            Some(waiting) => matches!(&*waiting.reason, "ContainerCreating" | "PodInitializing"),
            None => state.running.is_none() && state.terminated.is_none(),
        };
        let is_pulling = |state: &State| {
            is_creating(state)
                || state
                    .waiting
                    .as_ref()
                    .is_some_and(|waiting| Symptom::from_waiting(&waiting.reason, &waiting.message).is_some())
        };
        let sandbox = self.status.conditions.iter().find(|condition| condition.kind == "PodReadyToStartContainers");
        let is_waiting = match (&failure.uses[..], &failure.containers[..]) {
            ([Use::Sandbox], _) => sandbox
                .map_or_else(|| self.states().all(|status| is_creating(&status.state)), |ready| ready.status != "True"),
            (_, []) => self.states().next().is_none() || self.states().any(|status| is_pulling(&status.state)),
            (_, containers) => containers.iter().any(|name| self.state(name).is_none_or(is_pulling)),
        };
        is_waiting && !self.is_over() && self.wants(failure)
    }
}

impl Failure {
    fn new(pod: &Pod, image: String, used: Use, container: Option<&str>, symptom: Symptom) -> Self {
        let containers = container.or(used.container()).map(str::to_owned).into_iter().collect();
        // Containers that wait their turn need the same fix, though they have not failed yet.
        let mut uses: Vec<Use> = pod
            .spec
            .pulls()
            .filter(|(other, wanted)| *wanted == image && *other != used)
            .map(|(other, _)| other)
            .collect();
        uses.retain(|other| matches!((other, &used), (Use::Container(_), Use::Container(_))));
        uses.push(used);
        uses.sort();
        Failure { pod: pod.facts().into(), image, uses, containers, meaning: symptom.meaning(), symptom }
    }

    /// The image as it may be published. People put a login into its name, which makes it invalid.
    pub fn shown_image(&self) -> String {
        Reference::parse(&self.image).map_or_else(|_| text::redact(&self.image), |_| self.image.clone())
    }

    /// Whether only a back-off is known, without the error that led to it.
    pub fn lacks_error(&self) -> bool {
        self.symptom.text.is_empty() && self.symptom.cause == Cause::Unknown
    }

    fn merge(&mut self, other: Failure) {
        if self.lacks_error() {
            (self.symptom, self.meaning) = (other.symptom, other.meaning);
        }
        self.containers.extend(other.containers);
        self.uses.extend(other.uses);
        self.uses.sort();
        self.uses.dedup();
    }

    /// This failure with the error of an event, if the event is about it.
    pub fn with_error_of(&self, event: &PodEvent) -> Option<Failure> {
        let symptom = event
            .symptom()
            .filter(|symptom| !symptom.text.is_empty() && event.involved_object.uid == self.pod.event_uid)?;
        let is_ours = symptom.sandbox == (self.uses == [Use::Sandbox]) && is_about(&symptom, &self.image);
        is_ours.then(|| Failure { meaning: symptom.meaning(), symptom, ..self.clone() })
    }
}

impl Use {
    fn container(&self) -> Option<&str> {
        match self {
            Use::Container(name) | Use::Ephemeral(name) => Some(name),
            Use::Volume(_) | Use::Sandbox => None,
        }
    }
}

/// Whether the error can be about this image. Runtimes name it in their own form.
fn is_about(symptom: &Symptom, image: &str) -> bool {
    let Some(named) = symptom.image.as_deref().filter(|named| *named != image) else { return true };
    match (Reference::parse(named), Reference::parse(image)) {
        (Ok(named), Ok(image)) => {
            let is_resolved_short_name = image.is_short_name()
                && named.path.rsplit('/').next() == image.path.rsplit('/').next()
                && named.host != image.host;
            named.target() == image.target() && (named.name() == image.name() || is_resolved_short_name)
        }
        (Err(_), Ok(_)) => symptom.cause != Cause::InvalidImageName,
        (Ok(_), Err(_)) => false,
        (Err(_), Err(_)) => true,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const NOT_FOUND: &str = r#"rpc error: code = NotFound desc = failed to pull and unpack image "docker.io/library/app:2": failed to resolve reference "docker.io/library/app:2": docker.io/library/app:2: not found"#;

    fn pod(image: &str, state: Value) -> Pod {
        let pod = json!({
            "metadata": {"name": "p", "namespace": "n", "uid": "u"},
            "spec": {"containers": [{"name": "c", "image": image}], "volumes": [{"name": "v", "image": {"reference": "data:1"}}]},
            "status": {"phase": "Running", "containerStatuses": [{"name": "c", "state": state}]},
        });
        serde_json::from_value(pod).unwrap()
    }

    fn waiting(reason: &str, message: &str) -> Value {
        json!({"waiting": {"reason": reason, "message": message}})
    }

    fn known() -> Vec<Arc<Failure>> {
        pod("app:2", waiting("ErrImagePull", NOT_FOUND)).failures(&[]).into_iter().map(Arc::new).collect()
    }

    #[test]
    fn a_pod_with_very_many_containers_costs_little_and_shows_no_login() {
        let names = || (0..2 * MAX_FAILING_CONTAINERS).map(|n| format!("c{n}"));
        let containers: Value =
            names().map(|name| json!({"name": name, "image": format!("bob:p@ss/w@r.test/{name}")})).collect();
        let statuses: Value =
            names().map(|name| json!({"name": name, "state": {"waiting": {"reason": "InvalidImageName"}}})).collect();
        let pod = json!({"spec": {"containers": containers}, "status": {"containerStatuses": statuses}});
        let failures = serde_json::from_value::<Pod>(pod).unwrap().failures(&[]);
        assert_eq!([failures.len(), Arc::strong_count(&failures[0].pod)], [MAX_FAILING_CONTAINERS; 2]);
        assert_eq!(failures[0].shown_image(), "[redacted]@r.test/c0");
    }

    #[test]
    fn a_bare_back_off_and_a_retry_keep_the_last_error() {
        for state in
            [waiting("ImagePullBackOff", r#"Back-off pulling image "app:2""#), waiting("ContainerCreating", "")]
        {
            let failures = pod("app:2", state).failures(&known());
            assert_eq!(
                failures.iter().map(|failure| failure.symptom.cause).collect::<Vec<_>>(),
                [Cause::ImageNotFound]
            );
        }
    }

    #[test]
    fn a_failure_ends_once_the_image_is_there() {
        for state in [
            json!({"running": {}}),
            waiting("CreateContainerConfigError", "no such key"),
            waiting("CrashLoopBackOff", ""),
        ] {
            assert_eq!(pod("app:2", state).failures(&known()), []);
        }
    }

    #[test]
    fn the_error_of_an_edited_image_is_not_held_against_the_new_one() {
        assert_eq!(pod("app:1", waiting("ErrImagePull", NOT_FOUND)).failures(&known()), []);
        assert_eq!(pod("team/app:2", waiting("ErrImagePull", NOT_FOUND)).failures(&known()), []);
    }

    #[test]
    fn a_volumes_failure_is_the_volumes() {
        let failures = pod("app:2", waiting("ImagePullBackOff", r#"Back-off pulling image "data:1""#)).failures(&[]);
        assert_eq!((&*failures[0].image, &failures[0].uses[..]), ("data:1", &[Use::Volume("v".into())][..]));
        assert_eq!(failures[0].containers, ["c"]);
    }

    #[test]
    fn an_event_counts_only_while_its_own_pod_still_waits() {
        let event = |uid: &str| -> PodEvent {
            let involved = json!({"uid": uid, "fieldPath": "spec.containers{c}"});
            let message = format!("Failed to pull image \"app:2\": {NOT_FOUND}");
            serde_json::from_value(json!({"involvedObject": involved, "reason": "Failed", "message": message})).unwrap()
        };
        let creating = pod("app:2", waiting("ContainerCreating", ""));
        assert_eq!(creating.failure_in(&event("u")).map(|failure| failure.meaning), Some(known()[0].meaning));
        assert_eq!(creating.failure_in(&event("an earlier pod of this name")), None);
        assert_eq!(pod("app:2", json!({"running": {}})).failure_in(&event("u")), None);
    }
}
