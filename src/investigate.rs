//! Collects evidence and answers the diagnosis's questions, for the controller and the commands alike.
//! It judges nothing.

#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use jiff::Timestamp;
use tokio::time::Instant;
use tracing::{debug, warn};

use crate::agent::{Agents, Job};
use crate::cluster::{Cluster, error_message};
use crate::diagnose::diagnose;
use crate::model::credentials::{Login, LoginId};
use crate::model::evidence::{Answer, Evidence, Position, Purpose, Question, Replay, ReplayRequest, Use};
use crate::model::node_report::ConfigReport;
use crate::model::observation::{Freshness, MAX_QUESTIONS, Observation};
use crate::model::platform::Platform;
use crate::model::reference::Reference;
use crate::model::replay::{Depth, Plan};
use crate::model::symptom::Symptom;
use crate::model::verdict::Verdict;
use crate::node_config::{Endpoint, Proxy, Route};
use crate::probe::{Hosts, NamespaceLimits, Prober};
use crate::support::sync::Shared;
use crate::text;

/// An image's digest fixes its platform and its kind, so this is only how long that is remembered.
const KEEP_INSPECTIONS_FOR: Duration = Duration::from_secs(24 * 60 * 60);
/// For an inspection by tag, or one that failed.
const MAX_INSPECTION_AGE: Duration = Duration::from_secs(60);

type Observer = Box<dyn Fn(&Position, Duration) + Send + Sync>;

/// How this process reaches registries.
pub struct Network {
    pub prober: Prober,
    pub proxy: Proxy,
    /// Registries that the nodes are known to reach over plain HTTP, as `host[:port]`.
    pub plain_http: Vec<String>,
}

pub struct Investigator {
    here: Position,
    network: Network,
    cluster: Option<Arc<Cluster>>,
    agents: Option<Arc<Agents>>,
    /// Told of each replay's position and duration.
    on_replay: Observer,
    replays: Shared<ReplayKey, Observation>,
    inspections: Shared<ReplayKey, Observation>,
    namespace_limits: NamespaceLimits,
}

/// Equal questions. The node's error is part of it, so that a changed error is probed at once.
#[derive(PartialEq, Eq, Hash)]
struct ReplayKey {
    from: Position,
    anonymous: bool,
    plain_http: bool,
    image: String,
    logins: Vec<LoginId>,
    platforms: Vec<Platform>,
    depth: Depth,
    allows_artifacts: bool,
    error: Option<u64>,
}

impl Investigator {
    /// It keeps every replay, so that one run asks no question twice.
    pub fn for_command(network: Network, cluster: Option<Arc<Cluster>>) -> Self {
        Investigator {
            here: Position::Local,
            network,
            cluster,
            agents: None,
            on_replay: Box::new(|_, _| ()),
            replays: Shared::new(Duration::MAX),
            inspections: Shared::new(Duration::MAX),
            namespace_limits: NamespaceLimits::default(),
        }
    }

    /// It keeps each replay for `keep_for`.
    pub fn for_controller(
        network: Network,
        cluster: Arc<Cluster>,
        agents: Option<Arc<Agents>>,
        keep_for: Duration,
        on_replay: Observer,
    ) -> Self {
        Investigator {
            here: Position::Cluster,
            network,
            cluster: Some(cluster),
            agents,
            on_replay,
            replays: Shared::new(keep_for),
            inspections: Shared::new(KEEP_INSPECTIONS_FOR),
            namespace_limits: NamespaceLimits::default(),
        }
    }

    /// Answers questions until none is left. The controller, whose answers grow old, asks one at a time instead.
    pub async fn investigate(&self, evidence: &mut Evidence) -> Verdict {
        self.investigate_with(evidence, Freshness::ANY).await
    }

    pub async fn investigate_with(&self, evidence: &mut Evidence, freshness: Freshness) -> Verdict {
        evidence.here = Some(self.here.clone());
        loop {
            let (verdict, questions) = diagnose(evidence, Timestamp::now());
            if questions.is_empty() || evidence.answers.len() >= MAX_QUESTIONS {
                return verdict;
            }
            let asked = questions.iter().map(|question| self.answer(evidence, question, freshness));
            let answers = join_all(asked).await.into_iter().map(|observation| Arc::unwrap_or_clone(observation.answer));
            evidence.answers.extend(questions.into_iter().zip(answers));
        }
    }

    /// Drops the replays of an image that no node's error called for.
    pub fn forget_checks_of(&self, image: &Reference) {
        let image = String::from(image.clone());
        self.replays.forget(|key| key.error.is_none() && key.image == image);
    }

    /// The work is boxed once its turn has come, so that a question that waits takes little memory.
    pub async fn answer(&self, evidence: &Evidence, question: &Question, freshness: Freshness) -> Observation {
        match question {
            Question::Replay(request) => self.replay(evidence, request, freshness).await,
            Question::NodePort(port) => timed(Box::pin(self.node_port(evidence, *port))).await,
            Question::UnlistedSecrets => timed(Box::pin(self.unlisted_secrets(evidence))).await,
            Question::PreviousRevision => timed(Box::pin(self.previous_revision(evidence))).await,
            Question::NodesWithImage => timed(Box::pin(self.nodes_with_image(evidence))).await,
        }
    }

    async fn previous_revision(&self, evidence: &Evidence) -> Option<Answer> {
        let subject = &evidence.subject;
        let container = subject.uses.first()?.container()?;
        let found = self
            .cluster
            .as_ref()?
            .previous_revision(subject.namespace.as_ref()?, subject.owner.as_ref()?, container)
            .await;
        found.inspect_err(log_unread).ok().map(Answer::PreviousRevision)
    }

    async fn nodes_with_image(&self, evidence: &Evidence) -> Option<Answer> {
        let image = Reference::parse(evidence.subject.image.as_ref()?).ok()?;
        let found = self.cluster.as_ref()?.image_holders(&image, &evidence.node.as_ref()?.name).await;
        found.inspect_err(|error| log_unread(error)).ok().map(Answer::NodesWithImage)
    }

    async fn node_port(&self, evidence: &Evidence, port: u16) -> Option<Answer> {
        let found = self.cluster.as_ref()?.node_port(evidence.subject.namespace.as_ref()?, port).await;
        found.inspect_err(|error| log_unread(error)).ok().map(Answer::NodePort)
    }

    async fn unlisted_secrets(&self, evidence: &Evidence) -> Option<Answer> {
        let namespace = evidence.subject.namespace.as_ref()?;
        let account = evidence.subject.service_account.as_deref().unwrap_or_default();
        let secrets = evidence.credentials.iter().flat_map(|listed| &listed.secrets);
        let listed: Vec<&str> = secrets.map(|secret| &*secret.name).collect();
        let found = self.cluster.as_ref()?.unlisted_secrets(namespace, account, &listed).await;
        found.inspect_err(|error| log_unread(error)).ok().map(Answer::UnlistedSecrets)
    }

    async fn replay(&self, evidence: &Evidence, request: &ReplayRequest, freshness: Freshness) -> Observation {
        let ReplayRequest { from, plan, .. } = request;
        let anonymous = request.purpose == Purpose::Compare;
        let key = ReplayKey {
            from: from.clone(),
            anonymous,
            plain_http: request.plain_http,
            image: plan.image.clone().into(),
            logins: plan.logins.iter().map(Login::id).collect(),
            platforms: plan.platforms.clone(),
            depth: plan.depth,
            allows_artifacts: plan.allows_artifacts,
            error: evidence.symptom().map(Symptom::meaning),
        };
        let work = async {
            // A command serves one user, so its namespaces needn't take turns.
            let _permits = match &evidence.subject.namespace {
                Some(namespace) if self.here == Position::Cluster => {
                    Some(self.namespace_limits.acquire(namespace, from, &plan.image).await)
                }
                _ => None,
            };
            let started = Instant::now();
            let observation = match from {
                Position::Node(node) => timed(Box::pin(self.replay_on(node, plan, evidence, anonymous))).await,
                Position::Cluster | Position::Local => {
                    timed(Box::pin(self.replay_here(plan, request.plain_http))).await
                }
            };
            (self.on_replay)(from, started.elapsed());
            observation
        };
        if request.purpose != Purpose::Inspect {
            return self.replays.get(key, |shared, _| freshness.accepts(shared), Box::pin(work)).await;
        }
        let is_usable = |shared: &Observation, age| {
            let is_final = plan.image.digest.is_some() && matches!(&*shared.answer, Answer::Replay(it) if it.passes());
            is_final || (age < MAX_INSPECTION_AGE && freshness.accepts(shared))
        };
        self.inspections.get(key, is_usable, Box::pin(work)).await
    }

    async fn replay_here(&self, plan: &Plan, over_http: bool) -> Option<Answer> {
        let Network { prober, proxy, plain_http } = &self.network;
        let over_http = over_http || plain_http.iter().any(|host| host.eq_ignore_ascii_case(&plan.image.host));
        let route = Route {
            endpoints: upstream(&plan.image, over_http).into_iter().collect(),
            proxy: proxy.clone(),
            ..Route::default()
        };
        Some(Answer::Replay(Replay {
            from: self.here.clone(),
            attempts: prober.replay(plan, &route, &Hosts::new()).await,
            config: ConfigReport::default(),
            clock_offset_seconds: 0,
        }))
    }

    async fn replay_on(&self, node: &str, plan: &Plan, evidence: &Evidence, anonymous: bool) -> Option<Answer> {
        let agents = self.agents.as_ref()?;
        // Without the runtime's name the agent would skip the node's mirrors, and replay another pull than the node's.
        let runtime =
            Box::pin(self.cluster.as_ref()?.node(node)).await.inspect_err(|error| log_unread(error)).ok()??.runtime;
        let mut job = Job::new(plan, runtime, evidence.subject.uses.contains(&Use::Sandbox));
        job.anonymous = anonymous;
        let replay = agents.replay(node, job).await;
        replay
            .inspect_err(|why| warn!(node, "no replay from the node: {}", text::clean(why, 200)))
            .ok()
            .map(Answer::Replay)
    }
}

async fn timed(work: impl Future<Output = Option<Answer>>) -> Observation {
    let began = Timestamp::now();
    let answer = work.await.unwrap_or(Answer::Unanswered);
    // A copy has no spare capacity, and this one is kept.
    Observation { answer: Arc::new(answer.clone()), began, ended: Timestamp::now() }
}

fn log_unread(error: &kube::Error) {
    debug!("can't answer a question: {}", error_message(error));
}

/// The image's own registry, as containerd treats it when nothing is configured.
fn upstream(image: &Reference, over_http: bool) -> Option<Endpoint> {
    let mut endpoint = Endpoint::upstream(image)?;
    if over_http {
        endpoint.url = format!("http://{}/v2", image.api_host()).parse().ok()?;
    }
    Some(Endpoint { skip_verify: image.is_loopback(), http_fallback: image.is_loopback(), ..endpoint })
}
