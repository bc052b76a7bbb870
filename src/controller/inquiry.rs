//! Keeps a verdict current for the pods of a group that fail in one way.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::task::AbortOnDropHandle;
use tracing::warn;

use super::Context;
use super::group::Group;
use super::recheck::{self, Witness};
use crate::cluster::{Failure, error_message};
use crate::investigate::Occasion;
use crate::model::cause::Category;
use crate::model::evidence::{AgentStatus, Answer, Evidence, Position, Question, ReplayRequest};
use crate::model::verdict::Verdict;
use crate::support::sync::{self};

/// How often the pod's Secrets are read, to notice a fix.
const POLL: Duration = Duration::from_secs(10);

/// How often questions that timed out are asked again before the next recheck.
const SECOND_TRIES: usize = 2;

/// The pod that stands for the others, and who can be asked about it.
#[derive(Clone)]
pub struct Assignment {
    pub failure: Arc<Failure>,
    pub agent: AgentStatus,
    pub failing_nodes: BTreeSet<String>,
}

#[derive(Clone, Default)]
pub struct Progress {
    pub verdict: Option<Arc<Verdict>>,
    /// Whether every question had its answer.
    pub settled: bool,
}

pub struct Inquiry {
    pub started: Instant,
    assignment: watch::Sender<Assignment>,
    progress: Arc<Mutex<Progress>>,
    task: AbortOnDropHandle<()>,
}

impl Inquiry {
    pub fn start(context: &Arc<Context>, group: &Arc<Group>, assignment: Assignment, earlier: Option<Verdict>) -> Self {
        let (assignment, receiver) = watch::channel(assignment);
        let progress = Arc::<Mutex<Progress>>::default();
        let worker =
            Worker { context: context.clone(), group: group.clone(), assignment: receiver, progress: progress.clone() };
        Inquiry {
            started: Instant::now(),
            assignment,
            progress,
            task: AbortOnDropHandle::new(tokio::spawn(worker.run(earlier))),
        }
    }

    pub fn assignment(&self) -> Assignment {
        self.assignment.borrow().clone()
    }

    /// Only another pod or another agent is a reason to look again.
    pub fn assign(&self, next: Assignment) {
        self.assignment.send_if_modified(|present| {
            let before = std::mem::replace(present, next);
            before.failure.pod != present.failure.pod
                || before.failure.uses != present.failure.uses
                || before.agent != present.agent
        });
    }

    pub fn progress(&self) -> Progress {
        self.progress.lock().clone()
    }

    pub fn has_died(&self) -> bool {
        self.task.is_finished()
    }
}

struct Worker {
    context: Arc<Context>,
    group: Arc<Group>,
    assignment: watch::Receiver<Assignment>,
    progress: Arc<Mutex<Progress>>,
}

enum Occurrence {
    Reassigned,
    SecretsChanged,
    SecondTryDue,
    RecheckDue,
}

impl Worker {
    async fn run(mut self, mut earlier: Option<Verdict>) {
        let interval = self.context.options.recheck_interval;
        let (mut answers, mut repeat_after, mut recheck_at) = (Vec::new(), None, None);
        let (mut witness, mut second_tries) = (None::<Witness>, SECOND_TRIES);
        loop {
            let Assignment { failure, agent, failing_nodes } = self.assignment.borrow_and_update().clone();
            let queued = self.context.metrics.queued("inquiries", 1);
            let mut evidence = Evidence { agent, earlier: earlier.take(), answers, ..self.gather(&failure).await };
            recheck::drop_other_nodes(&mut evidence);
            let occasion = Occasion { repeat_after, failing_nodes };
            let mut verdict = self.investigate(&mut evidence, &occasion).await;
            if witness.take().is_some_and(|witness| witness.sees_a_change(&evidence, &verdict)) {
                evidence.answers.clear();
                verdict = self.investigate(&mut evidence, &occasion).await;
            }
            self.publish(verdict.clone(), true);
            drop(queued);

            let due = *recheck_at.get_or_insert_with(|| Instant::now() + interval);
            repeat_after = None;
            let occurrence = tokio::select! {
                () = sleep(POLL), if second_tries > 0 && recheck::has_mishap(&evidence) => Occurrence::SecondTryDue,
                occurrence = self.wait(&failure, &evidence, &verdict, due) => occurrence,
            };
            match occurrence {
                Occurrence::SecondTryDue => {
                    (repeat_after, second_tries) = (Some(POLL), second_tries - 1);
                    recheck::drop_mishaps(&mut evidence);
                }
                Occurrence::Reassigned => {}
                Occurrence::SecretsChanged => {
                    evidence.answers.retain(|(question, _)| matches!(question, Question::Replay(..)))
                }
                Occurrence::RecheckDue => {
                    (repeat_after, recheck_at) = (Some(interval), None);
                    witness = Witness::recall(&mut evidence, &verdict);
                }
            }
            (answers, earlier) = (evidence.answers, Some(verdict));
        }
    }

    async fn gather(&self, failure: &Failure) -> Evidence {
        let mut backoff = sync::backoff();
        loop {
            match self.context.cluster.evidence(failure).await {
                Ok(evidence) => return evidence,
                Err(error) => warn!(
                    namespace = failure.pod.namespace,
                    pod = failure.pod.name,
                    "can't gather evidence: {}",
                    error_message(&error)
                ),
            }
            self.context.metrics.error("read");
            sleep(backoff.next().unwrap_or_default()).await;
        }
    }

    async fn investigate(&self, evidence: &mut Evidence, occasion: &Occasion) -> Verdict {
        let is_first = !self.progress.lock().settled;
        let on_progress = |verdict| {
            if is_first {
                self.publish(verdict, false);
            }
        };
        Box::pin(self.context.investigator.investigate(evidence, occasion, on_progress)).await
    }

    fn publish(&self, verdict: Verdict, settled: bool) {
        *self.progress.lock() = Progress { verdict: Some(verdict.into()), settled };
        self.group.changed.notify_one();
    }

    async fn wait(
        &mut self,
        failure: &Failure,
        evidence: &Evidence,
        verdict: &Verdict,
        recheck_at: Instant,
    ) -> Occurrence {
        let cluster = &self.context.cluster;
        let was_unanswered = evidence.answers.iter().any(|(question, answer)| {
            matches!(
                (question, answer),
                (Question::Replay(ReplayRequest { from: Position::Node(_), .. }), Answer::Unanswered)
            )
        });
        let account_secrets = evidence.answers.iter().find_map(|(_, answer)| match answer {
            Answer::UnlistedSecrets(unlisted) if verdict.cause.category() == Category::Auth => {
                Some(&unlisted.account_secrets)
            }
            _ => None,
        });
        let poll = async {
            loop {
                sleep(POLL).await;
                if was_unanswered {
                    return Occurrence::Reassigned;
                }
                let credentials = Box::pin(cluster.credentials_of(failure, POLL)).await;
                let account = match account_secrets {
                    Some(_) => {
                        Box::pin(cluster.account_secrets(&failure.pod.namespace, &failure.pod.service_account)).await
                    }
                    None => None,
                };
                let has_changed = credentials.is_ok_and(|credentials| Some(credentials) != evidence.credentials);
                if has_changed || account.is_some_and(|account| Some(&account) != account_secrets) {
                    return Occurrence::SecretsChanged;
                }
            }
        };
        tokio::select! {
            occurrence = poll => occurrence,
            () = sleep_until(recheck_at) => Occurrence::RecheckDue,
            Ok(()) = self.assignment.changed() => Occurrence::Reassigned,
        }
    }
}
