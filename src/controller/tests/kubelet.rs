//! One pod under kubelet 1.34 and containerd: its tries, its back-off, and the status and events that show them.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::world::{Conditions, NAMESPACE, Name, Problem, Template, image};
use super::{minutes, seconds};
use crate::cluster::{Pod, PodEvent};
use crate::diagnose::tests::{not_found, refused_error, unauthorized};

const FIRST_BACK_OFF: Duration = seconds(10);
const MAX_BACK_OFF: Duration = minutes(5);

pub struct PodModel {
    pub name: String,
    /// `None` for a Job's pod.
    pub deployment: Option<Name>,
    pub node: Name,
    pub template_tag: Name,
    pub tag: Name,
    pub failure: Option<PullFailure>,
    /// Whether kubelet has fetched an image for it.
    pub has_pulled: bool,
    always_pulls: bool,
    container: Container,
    last_run: Option<(Timestamp, Timestamp)>,
    next_try: Timestamp,
    back_off: Duration,
}

#[derive(Clone, Copy)]
pub struct PullFailure {
    pub problem: Problem,
    pub since: Timestamp,
    last_try: Timestamp,
}

#[derive(Clone, Copy)]
enum Container {
    Creating,
    ErrImagePull { until: Timestamp },
    ImagePullBackOff,
    CrashLoopBackOff,
    Running { since: Timestamp },
}

pub enum Progress {
    Pulled,
    Failed,
    Other,
}

impl PodModel {
    pub fn new(name: String, deployment: Option<Name>, template: &Template, node: Name, now: Timestamp) -> Self {
        PodModel {
            name,
            deployment,
            node,
            template_tag: template.tag,
            tag: template.tag,
            failure: None,
            has_pulled: false,
            always_pulls: template.always_pulls,
            container: Container::Creating,
            last_run: None,
            next_try: now + seconds(1),
            back_off: FIRST_BACK_OFF,
        }
    }

    pub fn is_running(&self) -> bool {
        matches!(self.container, Container::Running { .. })
    }

    pub fn next_sync(&self) -> Option<Timestamp> {
        match self.container {
            Container::Running { .. } => None,
            Container::ErrImagePull { until } => Some(until),
            Container::Creating | Container::ImagePullBackOff | Container::CrashLoopBackOff => Some(self.next_try),
        }
    }

    pub fn crash(&mut self, now: Timestamp) {
        if let Container::Running { since } = self.container {
            self.last_run = Some((since, now));
            self.container = Container::CrashLoopBackOff;
            self.next_try = now + FIRST_BACK_OFF;
        }
    }

    pub fn edit_image(&mut self, tag: Name, now: Timestamp) {
        if tag != self.tag {
            self.crash(now);
            self.tag = tag;
            self.failure = None;
            self.container = if self.last_run.is_some() { Container::CrashLoopBackOff } else { Container::Creating };
            self.next_try = now + seconds(1);
            self.back_off = FIRST_BACK_OFF;
        }
    }

    pub fn sync(&mut self, conditions: &Conditions, is_cached: bool, now: Timestamp) -> Progress {
        if let Container::ErrImagePull { .. } = self.container {
            // Kubelet checks the crash back-off before the image's.
            let crashed_recently = self.last_run.is_some_and(|(_, end)| now < end + MAX_BACK_OFF);
            self.container = if crashed_recently { Container::CrashLoopBackOff } else { Container::ImagePullBackOff };
            return Progress::Other;
        }
        let asks_registry = self.always_pulls || !is_cached;
        if asks_registry && let Err(problem) = conditions.pull(Some(self.node), self.tag) {
            let since = self.failure.map_or(now, |failure| failure.since);
            self.failure = Some(PullFailure { problem, since, last_try: now });
            self.container = Container::ErrImagePull { until: now + FIRST_BACK_OFF / 2 };
            self.next_try = now + self.back_off;
            self.back_off = MAX_BACK_OFF.min(2 * self.back_off);
            return Progress::Failed;
        }
        self.failure = None;
        self.has_pulled |= asks_registry;
        self.container = Container::Running { since: now };
        self.back_off = FIRST_BACK_OFF;
        if asks_registry { Progress::Pulled } else { Progress::Other }
    }

    fn error(&self) -> Option<String> {
        let image = image(self.tag);
        let error = match self.failure?.problem {
            Problem::Refused => refused_error(),
            Problem::WrongPassword => unauthorized(),
            Problem::NoSuchTag => not_found(&image),
        };
        Some(format!("failed to pull and unpack image {image:?}: {error}"))
    }

    pub fn last_event(&self) -> Option<PodEvent> {
        let event = json!({
            "metadata": {"name": self.name, "namespace": NAMESPACE},
            "involvedObject": {"name": self.name, "uid": self.name, "fieldPath": "spec.containers{app}"},
            "reason": "Failed",
            "message": format!("Failed to pull image {:?}: {}", image(self.tag), self.error()?),
            "lastTimestamp": in_seconds(self.failure?.last_try),
        });
        Some(serde_json::from_value(event).unwrap())
    }

    pub fn object(&self) -> Pod {
        let (api_version, kind, owner, restart_policy) = match self.deployment {
            Some(name) => ("apps/v1", "ReplicaSet", format!("{name}-{}", self.template_tag), "Always"),
            None => ("batch/v1", "Job", self.name.clone(), "OnFailure"),
        };
        let policy = if self.always_pulls { "Always" } else { "IfNotPresent" };
        let last_run =
            self.last_run.map(|(start, end)| json!({"startedAt": in_seconds(start), "finishedAt": in_seconds(end)}));
        let pod = json!({
            "metadata": {
                "name": self.name,
                "namespace": NAMESPACE,
                "uid": self.name,
                "labels": {"pod-template-hash": self.template_tag},
                "ownerReferences": [
                    {"apiVersion": api_version, "kind": kind, "name": owner, "uid": owner, "controller": true},
                ],
            },
            "spec": {
                "nodeName": self.node,
                "restartPolicy": restart_policy,
                "imagePullSecrets": [{"name": "regcred"}],
                "containers": [{"name": "app", "image": image(self.tag), "imagePullPolicy": policy}],
            },
            "status": {
                "containerStatuses": [{"name": "app", "state": self.state(), "lastState": {"terminated": last_run}}],
            },
        });
        serde_json::from_value(pod).unwrap()
    }

    fn state(&self) -> Value {
        let error = self.error().unwrap_or_default();
        let (reason, message) = match self.container {
            Container::Running { since } => return json!({"running": {"startedAt": in_seconds(since)}}),
            Container::Creating => ("ContainerCreating", String::new()),
            Container::ErrImagePull { .. } => ("ErrImagePull", error),
            Container::ImagePullBackOff => {
                ("ImagePullBackOff", format!("Back-off pulling image {:?}: ErrImagePull: {error}", image(self.tag)))
            }
            Container::CrashLoopBackOff => ("CrashLoopBackOff", "back-off 10s restarting failed container".to_owned()),
        };
        json!({"waiting": {"reason": reason, "message": message}})
    }
}

fn in_seconds(at: Timestamp) -> Timestamp {
    crate::cluster::status::time(at).0
}
