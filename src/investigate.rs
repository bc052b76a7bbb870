//! Collects evidence and answers the diagnosis's questions, for the controller and the commands alike.
//! It judges nothing.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use jiff::Timestamp;
use tokio::time::Instant;
use tracing::{debug, warn};

use crate::agent::{Agents, Job};
use crate::cluster::{Cluster, error_message};
use crate::diagnose::diagnose;
use crate::model::credentials::{Login, LoginId};
use crate::model::evidence::{Answer, Evidence, Position, Purpose, Question, Replay, ReplayRequest, Use};
use crate::model::node_report::ConfigReport;
use crate::model::platform::Platform;
use crate::model::reference::Reference;
use crate::model::replay::{Depth, Plan};
use crate::model::symptom::Symptom;
use crate::model::verdict::Verdict;
use crate::node_config::{Endpoint, Proxy, Route};
use crate::probe::{Hosts, NamespaceLimits, Prober};
use crate::support::sync::Shared;
use crate::text;

/// No diagnosis needs this many. It bounds one whose answers keep raising questions.
const MAX_QUESTIONS: usize = 24;
/// A new failure may use a replay that failed this recently, so that a rollout's workloads share one.
const FRESH_FAILURE: Duration = Duration::from_secs(60);
/// A replay that passed says little about a failure that came after it.
const FRESH_PASS: Duration = Duration::from_secs(30);

type Observer = Box<dyn Fn(&Position, Duration) + Send + Sync>;

pub struct Investigator {
    pub cluster: Option<Arc<Cluster>>,
    pub agents: Option<Arc<Agents>>,
    /// Told of each replay's position and duration.
    pub on_replay: Observer,
    /// Registries that the nodes are known to reach over plain HTTP, as `host[:port]`.
    pub plain_http: Vec<String>,
    here: Position,
    prober: Prober,
    proxy: Proxy,
    replays: Shared<ReplayKey, Answer>,
    namespace_limits: NamespaceLimits,
}

/// What sets one investigation apart from another with the same evidence.
#[derive(Default)]
pub struct Occasion {
    /// For a repeat: how old a replay may be. `None` for a new failure.
    pub repeat_after: Option<Duration>,
    /// Nodes that are no use for comparison.
    pub failing_nodes: BTreeSet<String>,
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
    error: Option<u64>,
}

impl Investigator {
    /// `keep_for` is the longest that an [`Occasion`] will ask to reuse a replay for.
    pub fn new(here: Position, prober: Prober, proxy: Proxy, keep_for: Duration) -> Self {
        let replays = Shared::new(keep_for.max(FRESH_FAILURE));
        Investigator {
            cluster: None,
            agents: None,
            on_replay: Box::new(|_, _| ()),
            plain_http: Vec::new(),
            here,
            prober,
            proxy,
            replays,
            namespace_limits: NamespaceLimits::default(),
        }
    }

    /// Answers questions until none is left. `on_progress` gets the best verdict each time some are still open.
    pub async fn investigate(
        &self,
        evidence: &mut Evidence,
        occasion: &Occasion,
        mut on_progress: impl FnMut(Verdict),
    ) -> Verdict {
        evidence.here = Some(self.here.clone());
        evidence.comparison_nodes =
            self.agents.iter().filter_map(|agents| agents.any_but(&occasion.failing_nodes)).collect();
        let known = Evidence { answers: Vec::new(), earlier: None, ..evidence.clone() };
        let (mut asked, mut answers) = (Vec::new(), FuturesUnordered::new());
        loop {
            let (verdict, questions) = diagnose(evidence, Timestamp::now());
            if questions.is_empty() {
                return verdict;
            }
            for question in questions {
                if !asked.contains(&question) && asked.len() < MAX_QUESTIONS {
                    asked.push(question.clone());
                    evidence.comparison_nodes =
                        self.agents.iter().filter_map(|agents| agents.any_but(&occasion.failing_nodes)).collect();
                    let known = &known;
                    answers.push(async move { (self.answer(known, occasion, &question).await, question) });
                }
            }
            on_progress(verdict.clone());
            let Some((answer, question)) = answers.next().await else { return verdict };
            evidence.answers.push((question, answer));
        }
    }

    async fn answer(&self, evidence: &Evidence, occasion: &Occasion, question: &Question) -> Answer {
        let subject = &evidence.subject;
        let in_cluster = self.cluster.as_ref().zip(subject.namespace.as_deref());
        let answer = match (question, in_cluster) {
            (Question::Replay(request), _) => return self.replay(evidence, occasion, request).await,
            (_, None) => return Answer::Unanswered,
            (Question::NodePort(port), Some((cluster, namespace))) => {
                cluster.node_port(namespace, *port).await.map(Answer::NodePort)
            }
            (Question::UnlistedSecrets, Some((cluster, namespace))) => {
                let listed: Vec<&str> = evidence
                    .credentials
                    .iter()
                    .flat_map(|listed| &listed.secrets)
                    .map(|secret| &*secret.name)
                    .collect();
                let account = subject.service_account.as_deref().unwrap_or_default();
                cluster.unlisted_secrets(namespace, account, &listed).await.map(Answer::UnlistedSecrets)
            }
        };
        answer
            .inspect_err(|error| debug!("can't answer a question: {}", error_message(error)))
            .unwrap_or(Answer::Unanswered)
    }

    async fn replay(&self, evidence: &Evidence, occasion: &Occasion, request: &ReplayRequest) -> Answer {
        let plan = &request.plan;
        let from = request.from.clone();
        let anonymous = request.purpose == Purpose::Compare;
        let key = ReplayKey {
            from: from.clone(),
            anonymous,
            plain_http: request.plain_http,
            image: plan.image.clone().into(),
            logins: plan.logins.iter().map(Login::id).collect(),
            platforms: plan.platforms.clone(),
            depth: plan.depth,
            error: evidence.symptom().map(Symptom::meaning),
        };
        // The pull that failed must be seen to fail anew. A fix that is being tried is expected to pass.
        let is_a_fix = evidence.subject.image.as_ref() != Some(&key.image);
        let is_usable = |answer: &Answer, age| match (answer, occasion.repeat_after) {
            (Answer::Replay(_), Some(interval)) => age < interval,
            (Answer::Replay(replay), None) if replay.passes() => is_a_fix && age < FRESH_PASS,
            (Answer::Replay(_), None) => age < FRESH_FAILURE,
            _ => false,
        };
        let work = async {
            // A command serves one user, so its namespaces needn't take turns.
            let _turn = match evidence.subject.namespace.as_deref().filter(|_| self.here == Position::Cluster) {
                Some(namespace) => Some(self.namespace_limits.acquire(namespace, &from, &plan.image).await),
                None => None,
            };
            let started = Instant::now();
            let answer = match &from {
                Position::Node(node) => self.replay_on(node, plan, evidence, anonymous).await,
                _ => self.replay_here(plan, request.plain_http).await,
            };
            (self.on_replay)(&from, started.elapsed());
            answer
        };
        self.replays.get(key, is_usable, Box::pin(work)).await
    }

    async fn replay_here(&self, plan: &Plan, over_http: bool) -> Answer {
        let over_http = over_http || self.plain_http.iter().any(|host| host.eq_ignore_ascii_case(&plan.image.host));
        let route = Route {
            endpoints: upstream(&plan.image, over_http).into_iter().collect(),
            proxy: self.proxy.clone(),
            ..Route::default()
        };
        let attempts = self.prober.replay(plan, &route, &Hosts::new()).await;
        Answer::Replay(Replay {
            from: self.here.clone(),
            attempts,
            config: ConfigReport::default(),
            clock_offset_seconds: 0,
        })
    }

    async fn replay_on(&self, node: &str, plan: &Plan, evidence: &Evidence, anonymous: bool) -> Answer {
        let (Some(agents), Some(cluster)) = (&self.agents, &self.cluster) else {
            return Answer::Unanswered;
        };
        let runtime = cluster.node(node).await.map(|node| node.runtime).unwrap_or_default();
        let mut job = Job::new(plan, runtime, evidence.subject.uses.contains(&Use::Sandbox));
        job.anonymous = anonymous;
        agents
            .replay(node, job)
            .await
            .inspect_err(|why| warn!(node, "no replay from the node: {}", text::clean(why, 200)))
            .map_or(Answer::Unanswered, Answer::Replay)
    }
}

/// The image's own registry, as containerd treats it when nothing is configured.
fn upstream(image: &Reference, over_http: bool) -> Option<Endpoint> {
    let mut endpoint = Endpoint::upstream(image)?;
    if over_http {
        endpoint.url = format!("http://{}/v2", image.api_host()).parse().ok()?;
    }
    Some(Endpoint { skip_verify: image.is_loopback(), http_fallback: image.is_loopback(), ..endpoint })
}
