//! The life of one diagnosis: it is created, kept true, resolved and deleted, with no write that changes nothing.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::{Instant, sleep, sleep_until};
use tracing::{info, warn};

use super::Context;
use super::events::Announcer;
use super::group::Group;
use super::inquiry::{Assignment, Inquiry, Progress};
use super::metrics::Row;
use super::store::{self, Store};
use crate::api::{PullDiagnosis, PullDiagnosisSpec, PullDiagnosisStatus};
use crate::cluster::compose;
use crate::cluster::status::Ending;
use crate::cluster::{Failure, error_message};
use crate::model::evidence::AgentStatus;
use crate::model::verdict::Verdict;
use crate::support::sync;

/// If a probe takes longer than this, what is known so far is published first.
const PATIENCE: Duration = Duration::from_millis(400);
/// A change in the pods alone waits this long after the last write, and longer while such changes keep coming.
const COALESCE: Duration = Duration::from_secs(2);
const MAX_COALESCE: Duration = Duration::from_secs(15);
const AGENT_POLL: Duration = Duration::from_secs(2);
/// Kinds of failure in one group beyond the largest few are counted, and not probed.
const MAX_INQUIRIES: usize = 6;

/// Ends when there is neither a failing pod nor an object left.
pub async fn run(context: &Arc<Context>, group: &Arc<Group>) {
    let mut reconciler = Reconciler::new(context, group);
    let mut backoff = sync::backoff();
    loop {
        reconciler.wake_at = None;
        match Box::pin(reconciler.step()).await {
            Ok(Step::Ended) => return,
            Ok(Step::Waiting) => backoff = sync::backoff(),
            Err(error) if store::is_namespace_ending(&error) && group.observed.lock().is_idle() => return,
            Err(error) => {
                if !store::is_namespace_ending(&error) {
                    warn!(
                        namespace = group.namespace,
                        name = group.name,
                        "can't write the diagnosis: {}",
                        error_message(&error)
                    );
                    context.metrics.error("write_diagnosis");
                }
                sleep(backoff.next().unwrap_or_default()).await;
                continue;
            }
        }
        tokio::select! {
            () = group.changed.notified() => {}
            () = sleep_until(reconciler.wake_at.unwrap_or_else(Instant::now)), if reconciler.wake_at.is_some() => {}
        }
    }
}

enum Step {
    Waiting,
    Ended,
}

struct Reconciler<'a> {
    context: &'a Arc<Context>,
    group: &'a Arc<Group>,
    /// Each with the pods that it speaks for, or last did.
    inquiries: Vec<(Inquiry, Vec<Arc<Failure>>)>,
    /// The status that we stand by, whatever someone makes of the stored one.
    status: Option<PullDiagnosisStatus>,
    empty_since: Option<Instant>,
    last_write: Instant,
    coalesce: Duration,
    wake_at: Option<Instant>,
    announcer: Announcer,
    row: Row,
}

impl<'a> Reconciler<'a> {
    fn new(context: &'a Arc<Context>, group: &'a Arc<Group>) -> Self {
        Reconciler {
            context,
            group,
            inquiries: Vec::new(),
            status: None,
            empty_since: None,
            last_write: Instant::now(),
            coalesce: COALESCE,
            wake_at: None,
            announcer: Announcer::start(context.clone(), &group.namespace, &group.name),
            row: context.metrics.row(&group.namespace, &group.name),
        }
    }

    async fn step(&mut self) -> kube::Result<Step> {
        let (spec, members, newcomer, stored, evicted) = {
            let mut observed = self.group.observed.lock();
            let members: Vec<Arc<Failure>> = observed.members.values().cloned().collect();
            (observed.spec.clone(), members, observed.newcomer.take(), observed.stored.clone(), observed.evicted)
        };
        if self.status.is_none() {
            self.status = stored.as_ref().and_then(|stored| stored.status.clone());
        }
        if !members.is_empty() || newcomer.is_some() {
            self.empty_since = None;
            self.inquire(if members.is_empty() { newcomer.as_slice() } else { &members });
        }
        let store = Store::new(self.context, self.group);
        let has_work = !members.is_empty() || !self.inquiries.is_empty();
        // Its controller died before the first verdict and its pods are gone, or its pods are no longer watched.
        let says_nothing =
            self.status.is_none() || self.context.options.exclude_namespace.contains(&self.group.namespace);
        let is_useless = |stored: &PullDiagnosis| if has_work { stored.spec != spec } else { says_nothing };
        let stored = match stored {
            None if has_work => return store.create(spec).await.map(|()| Step::Waiting),
            None => return Ok(Step::Ended),
            // Someone's finalizer holds it.
            Some(stored) if is_useless(&stored) && stored.metadata.deletion_timestamp.is_some() => {
                return Ok(Step::Waiting);
            }
            Some(stored) if is_useless(&stored) => return store.delete(&stored).await.map(|()| Step::Waiting),
            Some(stored) => stored,
        };

        let Some((status, settled)) = self.compose(&members) else { return Ok(Step::Waiting) };
        self.status = Some(status.clone());
        let is_written = self.write(&store, &stored, &status, settled).await?;
        let new_failures = if settled { std::mem::take(&mut self.group.observed.lock().uncounted) } else { 0 };
        self.row.show(&spec, &status, new_failures);
        self.announce(&members);
        if members.is_empty() && settled && is_written {
            self.inquiries.clear();
        }

        if let Some(resolved_at) = status.resolved_at().filter(|_| is_written && self.inquiries.is_empty()) {
            let age = Duration::try_from(Timestamp::now().duration_since(resolved_at)).unwrap_or_default();
            match self.context.options.retention.checked_sub(age).filter(|_| !evicted) {
                Some(left) => self.wake_by(Instant::now() + left),
                None => store.delete(&stored).await?,
            }
        }
        Ok(Step::Waiting)
    }

    fn wake_by(&mut self, at: Instant) {
        self.wake_at = Some(self.wake_at.map_or(at, |planned| planned.min(at)));
    }

    /// Gives each kind of failure an inquiry, and ends those that no pod needs.
    fn inquire(&mut self, members: &[Arc<Failure>]) {
        let mut running = std::mem::take(&mut self.inquiries);
        running.retain(|(inquiry, _)| !inquiry.has_died());
        for kind in compose::sort_by_kind(members.iter()).into_iter().take(MAX_INQUIRIES) {
            let speaks_for = |inquiry: &Inquiry| {
                let failure = inquiry.assignment().failure;
                compose::fail_alike(&failure, &kind[0]) && (kind[0].lacks_error() || !failure.lacks_error())
            };
            let inquiry =
                running.iter().position(|(inquiry, _)| speaks_for(inquiry)).map(|at| running.swap_remove(at).0);
            let assignment = self.assign(&kind, members, inquiry.as_ref().map(|inquiry| inquiry.assignment().failure));
            if assignment.agent == AgentStatus::NotConnected {
                self.wake_by(Instant::now() + AGENT_POLL);
            }
            let inquiry = match inquiry {
                Some(inquiry) => {
                    inquiry.assign(assignment);
                    inquiry
                }
                None => {
                    let earlier = self.earlier(&assignment.failure, &running);
                    Inquiry::start(self.context, self.group, assignment, earlier)
                }
            };
            self.inquiries.push((inquiry, kind));
        }
    }

    /// The last verdict on what is, in effect, this error.
    fn earlier(&self, failure: &Failure, running: &[(Inquiry, Vec<Arc<Failure>>)]) -> Option<Verdict> {
        let mut running = running.iter().map(|(inquiry, _)| inquiry);
        let forerunner = running.find(|inquiry| compose::are_refused_alike(&inquiry.assignment().failure, failure));
        if let Some(Progress { verdict: Some(verdict), settled: true }) = forerunner.map(Inquiry::progress) {
            return Some(Verdict::clone(&verdict));
        }
        let status =
            self.status.as_ref().filter(|status| failure.lacks_error() || status.is_about(&failure.symptom.text));
        Verdict::from_status(&compose::with_pods(status?), Timestamp::now())
    }

    /// The same pod stands for its kind while it can, and one on a node that is being sampled if there is one.
    fn assign(&self, kind: &[Arc<Failure>], members: &[Arc<Failure>], present: Option<Arc<Failure>>) -> Assignment {
        let told = || kind.iter().filter(|failure| failure.lacks_error() == kind[0].lacks_error());
        let witness = self.status.as_ref().and_then(|status| status.reproduced_from.as_deref()?.strip_prefix("Node/"));
        let incumbent = told().find(|failure| match &present {
            Some(present) => present.pod.name == failure.pod.name,
            None => failure.pod.node.as_deref() == witness,
        });
        let candidates = || incumbent.into_iter().chain(told());
        let (node, agent) = match &self.context.investigator.agents {
            Some(agents) => agents.sample(
                &kind[0].image,
                kind[0].meaning,
                candidates().filter_map(|failure| failure.pod.node.as_deref()),
            ),
            None => (None, AgentStatus::NotInstalled),
        };
        let failure =
            candidates().find(|failure| node.is_none() || failure.pod.node.as_deref() == node).unwrap_or(&kind[0]);
        Assignment {
            failure: failure.clone(),
            agent,
            failing_nodes: members.iter().filter_map(|failure| failure.pod.node.clone()).collect(),
        }
    }

    /// The status as it should be, and whether it is final. `None` while a new inquiry deserves patience.
    fn compose(&mut self, members: &[Arc<Failure>]) -> Option<(PullDiagnosisStatus, bool)> {
        let now = Timestamp::now();
        let unsettled = self
            .inquiries
            .iter()
            .filter(|(inquiry, _)| !inquiry.progress().settled)
            .map(|(inquiry, _)| inquiry.started + PATIENCE);
        let patience_ends = unsettled.max();
        if let Some(ends) = patience_ends.filter(|ends| *ends > Instant::now()) {
            self.wake_by(ends);
            return None;
        }
        let mut status = if self.inquiries.is_empty() {
            self.status.clone().unwrap_or_default()
        } else {
            let judged: Vec<_> = self
                .inquiries
                .iter()
                .filter_map(|(inquiry, kind)| Some((inquiry.progress().verdict?, &kind[..])))
                .collect();
            let status = compose::failing(&judged, self.status.as_ref().map(|status| &*status.cause), now)?;
            let last_pods = self.inquiries.iter().flat_map(|(_, kind)| kind).filter(|_| members.is_empty());
            PullDiagnosisStatus {
                affected: Some(compose::affected(members.iter().chain(last_pods).map(Arc::as_ref))),
                ..status
            }
        };

        let mut last_failure = now;
        if members.is_empty() {
            let gone_at = *self.empty_since.get_or_insert_with(Instant::now) + self.context.options.pods_gone_after;
            let ending = self.group.observed.lock().ending.or((Instant::now() >= gone_at).then_some(Ending::PodsGone));
            status = compose::without_pods(status, ending, now);
            if status.resolved_at().is_none() {
                self.wake_by(gone_at);
            }
            let had_pods = self
                .status
                .as_ref()
                .is_none_or(|status| status.affected.as_ref().is_some_and(|affected| affected.pod_count > 0));
            let last_seen = self.status.as_ref().and_then(|status| status.last_failure_time.as_ref());
            last_failure = last_seen.filter(|_| !had_pods && self.inquiries.is_empty()).map_or(now, |seen| seen.0);
        }
        compose::date(&mut status, self.status.as_ref(), last_failure);
        Some((status, patience_ends.is_none()))
    }

    /// Whether the stored status now means the same as `status`.
    async fn write(
        &mut self,
        store: &Store<'_>,
        stored: &PullDiagnosis,
        status: &PullDiagnosisStatus,
        settled: bool,
    ) -> kube::Result<bool> {
        let present = stored.status.as_ref();
        if present.is_some_and(|present| present.means_the_same_as(status)) {
            return Ok(true);
        }
        let headline = |status: &PullDiagnosisStatus| (status.state.clone(), status.cause.clone());
        let is_minor = present.is_some_and(|present| {
            compose::agree_but_for_pods(present, status) || (!settled && headline(present) == headline(status))
        });
        if is_minor && self.last_write.elapsed() < self.coalesce {
            self.wake_by(self.last_write + self.coalesce);
            return Ok(false);
        }
        store.set_status(stored, status.clone()).await?;
        let keeps_coming = is_minor && self.last_write.elapsed() < self.coalesce * 2;
        self.coalesce = if keeps_coming { (self.coalesce * 2).min(MAX_COALESCE) } else { COALESCE };
        self.last_write = Instant::now();
        if present
            .is_none_or(|present| headline(present) != headline(status) || present.confidence != status.confidence)
        {
            log(self.group, &stored.spec, status);
        }
        Ok(true)
    }

    fn announce(&self, members: &[Arc<Failure>]) {
        let judged = self.inquiries.iter().filter(|_| !members.is_empty());
        let judged = judged.filter_map(|(inquiry, kind)| Some((inquiry.progress().verdict?, &kind[..])));
        self.announcer.set(judged, members.iter().take(compose::LISTED));
    }
}

fn log(group: &Group, spec: &PullDiagnosisSpec, status: &PullDiagnosisStatus) {
    info!(
        namespace = group.namespace,
        name = group.name,
        image = crate::text::clean(&spec.image, 300),
        state = status.state,
        cause = status.cause,
        confidence = status.confidence,
        "{}",
        status.summary
    );
}
