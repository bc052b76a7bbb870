//! Workloads that a test keeps failing, and the check that each has exactly one right diagnosis.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::api::{self, text};
use crate::{Diagnosis, Namespace, wait_for};

pub struct ExpectedFailures<'a> {
    namespace: &'a Namespace,
    /// By image, which no two entries share: the cause and the number of pods.
    failing: BTreeMap<String, (&'static str, u64)>,
    /// By image: the diagnosis that was seen first, which must not be replaced.
    uids: BTreeMap<String, String>,
}

impl<'a> ExpectedFailures<'a> {
    pub fn new(namespace: &'a Namespace) -> Self {
        ExpectedFailures { namespace, failing: BTreeMap::new(), uids: BTreeMap::new() }
    }

    /// From now on, so many pods fail to pull this image. With none, its diagnosis must be resolved or gone.
    pub fn expect(&mut self, image: &str, cause: &'static str, pods: u64) {
        self.failing.insert(image.to_owned(), (cause, pods));
        self.failing.retain(|_, (_, pods)| *pods > 0);
    }

    pub fn diagnosis(&self, image: &str) -> Option<Diagnosis> {
        self.namespace.diagnoses().into_iter().find(|diagnosis| diagnosis["spec"]["image"] == image)
    }

    /// Deletes an image's diagnosis, as a user would.
    pub fn delete_diagnosis(&mut self, image: &str) {
        let diagnosis = self.diagnosis(image).expect("the image has a diagnosis");
        api::delete(&self.namespace.path(&format!("pulldiagnoses/{}", diagnosis.name())));
        self.uids.remove(image);
    }

    /// For when every diagnosis has rightly been deleted.
    pub fn forget_identities(&mut self) {
        self.uids.clear();
    }

    /// Waits until each entry has one confirmed diagnosis, nothing else is open, and each pod has one right event.
    #[track_caller]
    pub fn verify(&mut self, after: &str) {
        let open = wait_for(&format!("the right diagnoses and events after {after}"), || {
            let mut open = self.namespace.diagnoses();
            open.retain(|diagnosis| diagnosis.status("state") != "Resolved");
            self.check_diagnoses(&open).and_then(|()| self.check_events()).map(|()| open)
        });
        for diagnosis in open {
            self.namespace.history.pin(&diagnosis, |version| version.status("confidence") == "Confirmed");
            let image = text(&diagnosis["spec"]["image"]);
            let uid = text(&diagnosis["metadata"]["uid"]);
            let first = self.uids.entry(image.to_owned()).or_insert_with(|| uid.to_owned());
            assert_eq!(first, uid, "the diagnosis of {image} was replaced after {after}");
        }
        println!("{}: right after {after}", jiff::Timestamp::now());
    }

    fn check_diagnoses(&self, open: &[Diagnosis]) -> Result<(), String> {
        let line = |diagnosis: &Diagnosis| {
            let words = ["state", "cause", "confidence"].map(|field| diagnosis.status(field)).join(" ");
            format!("{} {words} {}", text(&diagnosis["spec"]["image"]), diagnosis["status"]["affected"]["podCount"])
        };
        let mut found: Vec<String> = open.iter().map(line).collect();
        let mut expected: Vec<String> = self
            .failing
            .iter()
            .map(|(image, (cause, pods))| format!("{image} Failing {cause} Confirmed {pods}"))
            .collect();
        found.sort();
        expected.sort();
        (found == expected).then_some(()).ok_or_else(|| format!("{found:#?}, and not {expected:#?}"))
    }

    fn check_events(&self) -> Result<(), String> {
        let events = self.namespace.events("PullDiagnosed");
        let mut seen = BTreeSet::new();
        for event in &events {
            assert!(seen.insert(text(&event["involvedObject"]["uid"])) && event["count"] == 1, "doubled: {event}");
        }
        for pod in self.namespace.pods() {
            let Some((cause, _)) = self.failing.get(text(&pod["spec"]["containers"][0]["image"])) else { continue };
            let is_its = |event: &&Value| event["involvedObject"]["uid"] == pod["metadata"]["uid"];
            let message = events.iter().find(is_its).map_or("none", |event| text(&event["message"]));
            if !message.starts_with(&format!("{cause}: ")) {
                return Err(format!("the event of {}: {message}", pod["metadata"]["name"]));
            }
        }
        Ok(())
    }
}
