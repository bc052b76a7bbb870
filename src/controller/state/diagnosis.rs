//! The life of one diagnosis: it is created, kept true, resolved and deleted.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::investigation::Investigation;
use super::messages::{Action, Announcement, CallId, Reply, WriteResult};
use super::nodes::Nodes;
use super::resolution::{Resolution, Sighting};
use super::step::Step;
use super::stored::Stored;
use crate::api::{PullDiagnosis, PullDiagnosisStatus};
use crate::cluster::group::{self, ErrorClass, Group, MAX_LISTED, Member};
use crate::cluster::{Failure, FailureEnd, Pod, compose};
use crate::model::long_pull::Progress;
use crate::model::verdict::{Outcome, Verdict};

/// If a probe takes longer than this, what is known so far is published first.
const PATIENCE: Duration = Duration::from_millis(400);

#[derive(Default)]
pub struct Diagnosis {
    group: Group,
    /// The failure that last changed the group, until the next step. Its pod may be gone, and it is still diagnosed.
    changed_by: Option<Arc<Failure>>,
    /// They outlive their pods until their verdicts are stored.
    investigations: Vec<Investigation>,
    resolution: Resolution,
    /// What the verdicts came to, before any pod's end was taken into account.
    findings: Option<PullDiagnosisStatus>,
    /// The status that we stand by, whatever someone makes of the stored one.
    status: Option<Arc<PullDiagnosisStatus>>,
    stored: Stored,
    /// How many pods have joined that the metrics haven't counted.
    uncounted: u64,
    is_reported: bool,
    is_announced: bool,
    /// Set on a resolved diagnosis whose place is needed before its time.
    pub is_evicted: bool,
}

impl Diagnosis {
    pub fn has_pods(&self) -> bool {
        !self.group.is_empty()
    }

    pub fn object(&self) -> Option<&PullDiagnosis> {
        self.stored.object()
    }

    pub fn resolved_at(&self) -> Option<Timestamp> {
        if self.has_work() { None } else { self.object()?.status.as_ref()?.resolved_at() }
    }

    /// Whether there is neither a failure nor an object left.
    pub fn has_ended(&self) -> bool {
        !self.has_work() && self.object().is_none() && !self.stored.is_writing()
    }

    pub fn awaits(&self, id: CallId) -> bool {
        self.stored.awaits(id)
            || self.resolution.awaits(id)
            || self.investigations.iter().any(|investigation| investigation.awaits(id))
    }

    /// Of each pod whose pull takes long and has a verdict, by its UID.
    pub fn progress(&self) -> impl Iterator<Item = (String, Progress)> {
        let long = self.investigations.iter().filter(|one| self.has_pods() && one.class.first().is_taking_long());
        long.filter_map(|one| Some((&one.class, Progress::of(one.verdict()?.cause)))).flat_map(|(class, progress)| {
            class.failures().iter().map(move |failure| (failure.pod.event_uid.clone(), progress))
        })
    }

    fn has_work(&self) -> bool {
        self.has_pods() || self.changed_by.is_some() || !self.investigations.is_empty()
    }

    pub fn join(&mut self, member: Member, now: Timestamp) {
        let failure = member.failure.clone();
        if self.group.insert(member) {
            self.uncounted += 1;
            self.is_evicted = false;
            self.resolution.on_join(&failure, now);
        }
        self.changed_by = Some(failure);
    }

    pub fn leave(&mut self, failure: &Arc<Failure>, end: FailureEnd, now: Timestamp) {
        if !self.group.remove(&failure.pod.name) {
            return;
        }
        self.changed_by = Some(failure.clone());
        if self.group.is_empty() {
            self.resolution.on_last_leave(failure, end, now);
        }
    }

    /// Any pod of the namespace. Returns whether it calls for a decision.
    pub fn on_pod(&mut self, pod: &Pod, sighting: Sighting, now: Timestamp) -> bool {
        let is_member = pod.metadata.name.as_ref().is_some_and(|name| self.group.contains(name));
        !is_member && self.resolution.on_pod(&self.group.spec, pod, sighting, now) && !self.has_pods()
    }

    pub fn on_object(&mut self, object: PullDiagnosis) {
        // A new leader goes on from what the last one stored.
        if self.status.is_none() && !self.has_work() {
            self.group.spec = object.spec.clone();
            self.resolution = Resolution::after_failover(object.status.as_ref());
        }
        self.stored.observe(object);
    }

    pub fn on_deleted(&mut self, uid: Option<String>) {
        self.stored.observe_deletion(uid);
    }

    pub fn on_reply(&mut self, id: CallId, reply: Reply, now: Timestamp) {
        match reply {
            Reply::Written(result) => {
                if matches!(result, WriteResult::NamespaceEnding) && !self.has_pods() {
                    self.drop_investigations();
                }
                self.stored.on_written(result, now);
            }
            Reply::ImageUse(image_use) => self.resolution.on_image_use(id, image_use),
            Reply::HasPulled(has_pulled) => self.resolution.on_has_pulled(id, has_pulled),
            Reply::Evidence(_) | Reply::Secrets { .. } | Reply::Answer(_) => {
                if let Some(asker) = self.investigations.iter_mut().find(|investigation| investigation.awaits(id)) {
                    asker.on_reply(id, reply, now);
                }
            }
        }
    }

    pub fn drop_investigations(&mut self) {
        self.investigations.clear();
        self.changed_by = self.group.failures().next().cloned();
    }

    pub fn step(&mut self, step: &mut Step, nodes: &mut Nodes) {
        if self.status.is_none() {
            self.findings = self.object().and_then(|object| object.status.clone());
            self.status = self.findings.clone().map(Arc::new);
        }
        self.investigate(step, nodes);
        if !self.has_work() {
            // Its controller died before the first verdict and its pods are gone, or its pods are no longer watched.
            let is_excluded = step.settings.excluded_namespaces.contains(&step.diagnosis.namespace);
            if self.status.is_none() || is_excluded || self.object().is_none() {
                return self.stored.delete(step);
            }
        }

        let is_settled = self.investigations.iter().all(Investigation::is_settled);
        let Some(status) = self.compose(step) else {
            if !self.investigations.iter().all(Investigation::has_nothing_to_report) {
                self.stored.create(&self.group.spec, step);
            }
            return;
        };
        let is_written = self.stored.write(&self.group.spec, &status, is_settled, step);
        self.report(&status, is_settled, step);
        self.announce(step);
        if !self.has_pods() && is_settled && is_written {
            self.investigations.clear();
        }
        if let Some(resolved_at) = self.resolved_at()
            && is_written
            && (self.is_evicted || step.has_elapsed(step.settings.retention, resolved_at))
        {
            self.stored.delete(step);
        }
    }

    fn investigate(&mut self, step: &mut Step, nodes: &mut Nodes) {
        if let Some(changed_by) = self.changed_by.take() {
            self.is_announced = false;
            if self.has_pods() {
                self.match_investigations(self.group.error_classes(), step.now);
            } else if self.investigations.is_empty() {
                self.match_investigations(vec![ErrorClass::of(changed_by)], step.now);
            }
        }
        if !self.has_pods() {
            self.investigations.retain(|investigation| !investigation.has_nothing_to_report());
        }
        let failing_nodes: BTreeSet<&str> =
            self.group.failures().filter_map(|failure| failure.pod.node.as_deref()).collect();
        for investigation in &mut self.investigations {
            if investigation.step(&failing_nodes, nodes, step) {
                self.is_announced = false;
            }
        }
    }

    /// Gives each error class an investigation, and ends those that no pod needs.
    fn match_investigations(&mut self, classes: Vec<ErrorClass>, now: Timestamp) {
        let mut unmatched = std::mem::take(&mut self.investigations);
        for class in classes {
            let investigation = match unmatched.iter().position(|running| class.continues(&running.class)) {
                Some(index) => unmatched.swap_remove(index).with_class(class),
                None => {
                    let earlier = self.earlier_verdict(&class, &unmatched, now);
                    Investigation::new(class, earlier, now)
                }
            };
            self.investigations.push(investigation);
        }
    }

    /// The last verdict on what is, in effect, this error.
    fn earlier_verdict(&self, class: &ErrorClass, running: &[Investigation], now: Timestamp) -> Option<Verdict> {
        let mut alike = running.iter().filter(|running| {
            running.class.is_refused_like(class)
                || (running.class.first().is_taking_long() && class.first().is_taking_long())
        });
        if let Some(verdict) = alike.find_map(Investigation::settled_verdict) {
            return Some(verdict.clone());
        }
        let findings = self.findings.as_ref()?;
        let status = self.status.as_ref()?;
        let failure = class.first();
        let is_same_error = if failure.lacks_error() {
            findings.may_be_about_a_back_off()
        } else {
            findings.is_about(failure.trigger.error_text())
        };
        if !is_same_error || findings.pod_count() == 0 || status.resolved_at().is_some() {
            return None;
        }
        // A pod that fails after the others have gone shows that the failure wasn't fixed.
        Verdict::from_status(findings, now)
            .filter(|verdict| verdict.outcome == Outcome::Fails || status.pod_count() > 0)
    }

    /// The status as it should be. `None` while a new investigation deserves patience, or has no verdict.
    fn compose(&mut self, step: &mut Step) -> Option<Arc<PullDiagnosisStatus>> {
        let unsettled = self.investigations.iter().filter(|one| !one.is_settled() && !one.has_nothing_to_report());
        let started = unsettled.map(|investigation| investigation.started).max();
        if started.is_some_and(|started| !step.has_elapsed(PATIENCE, started)) {
            return None;
        }
        let previous = self.status.clone();
        if !self.investigations.is_empty() {
            let verdicts = self.investigations.iter().filter_map(|one| Some((&**one.verdict()?, &one.class)));
            let mut findings = compose::status(verdicts, previous.as_ref().map(|status| &*status.cause), step.now)?;
            findings.affected = Some(if self.has_pods() {
                group::affected(self.group.failures())
            } else {
                group::affected(self.investigations.iter().flat_map(|one| one.class.failures()))
            });
            self.findings = Some(findings);
        } else if previous.as_ref().is_some_and(|status| status.resolved_at().is_some()) {
            return previous;
        }

        let mut status = self.findings.clone()?;
        let mut last_failure = step.now;
        if !self.has_pods() {
            let outlook = self.resolution.outlook(&self.group.spec, &status, step);
            status = status.without_pods(outlook, step.now);
            if let Some(previous) = previous.as_ref().filter(|previous| previous.pod_count() == 0)
                && self.investigations.is_empty()
            {
                last_failure = previous.last_failure_time.as_ref().map_or(step.now, |time| time.0);
            }
        }
        status.set_times(previous.as_deref(), last_failure);
        self.is_reported &= previous.is_some_and(|previous| previous.means_the_same_as(&status));
        self.status = Some(status.into());
        self.status.clone()
    }

    /// A pod is counted under its cause, so only once that is settled.
    fn report(&mut self, status: &Arc<PullDiagnosisStatus>, is_settled: bool, step: &mut Step) {
        let mut new_failures = 0;
        if self.findings.as_ref().is_some_and(PullDiagnosisStatus::is_waiting) {
            self.uncounted = self.uncounted.min(status.pod_count().unsigned_abs().into());
        } else if is_settled {
            new_failures = std::mem::take(&mut self.uncounted);
        }
        if !self.is_reported || new_failures > 0 {
            self.is_reported = true;
            step.actions.push(Action::Report {
                diagnosis: step.diagnosis.clone(),
                spec: self.group.spec.clone(),
                status: status.clone(),
                new_failures,
            });
        }
    }

    /// An event points to the diagnosis, so it waits until that can be read.
    fn announce(&mut self, step: &mut Step) {
        if self.is_announced || self.object().is_none_or(|object| object.status.is_none()) {
            return;
        }
        self.is_announced = true;
        let mut verdicts = Vec::new();
        if self.has_pods() {
            verdicts
                .extend(self.investigations.iter().filter_map(|one| Some((one.verdict()?.clone(), one.class.clone()))));
            verdicts.retain(|(verdict, _)| matches!(verdict.outcome, Outcome::Fails | Outcome::Waiting));
        }
        let listed_pods = self.group.failures().take(MAX_LISTED).map(|failure| failure.pod.name.clone()).collect();
        step.actions.push(Action::Announce(step.diagnosis.clone(), Announcement { verdicts, listed_pods }));
    }
}
