//! Which replays a failure calls for, and which attempt in them reproduces it.

use super::case::Case;
use super::{auth, fault, node};
use crate::model::cause::{Category, Cause};
use crate::model::credentials::Login;
use crate::model::evidence::{AgentStatus, Position, Purpose, Replay, ReplayRequest};
use crate::model::reference::Reference;
use crate::model::replay::{Attempt, Depth, Fault, FaultKind, Plan, Step};
use crate::model::symptom::{Stage, Symptom};

/// What a position is to the failure.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// This process.
    Here,
    /// This process over plain HTTP, which the node's error shows it to speak.
    HereOverHttp,
    /// This process over plain HTTP, which the node may speak. Nothing shows that, so no login goes in the clear.
    HereGuessingHttp,
    FailingNode,
    StandIn,
    Comparison,
}

/// A replay, and how it was asked for.
#[derive(Clone, Copy)]
pub struct Asked<'a> {
    pub role: Role,
    pub depth: Depth,
    pub replay: &'a Replay,
}

#[derive(Clone, Default)]
pub struct Replays<'a> {
    pub node: Option<Asked<'a>>,
    pub here: Option<Asked<'a>>,
    pub stand_in: Option<Asked<'a>>,
    pub others: Vec<Asked<'a>>,
}

/// The attempt that shows why the pull fails.
pub struct Reproduction<'a> {
    pub asked: Asked<'a>,
    pub attempt: &'a Attempt,
    pub fault: &'a Fault,
    /// The upstream's own fault, where a mirror's is the cause because the upstream is out of reach.
    pub unreachable_upstream: Option<&'a Fault>,
    pub confirmed: bool,
}

impl<'a> Asked<'a> {
    pub fn new(case: &Case<'a>, role: Role, from: Position, purpose: Purpose, mut plan: Plan) -> Option<Self> {
        if matches!(role, Role::HereGuessingHttp | Role::StandIn | Role::Comparison) {
            plan.logins.clear();
        }
        let depth = plan.depth;
        let plain_http = matches!(role, Role::HereOverHttp | Role::HereGuessingHttp);
        Some(Asked { role, depth, replay: case.replay(ReplayRequest { from, purpose, plain_http, plan })? })
    }

    /// Another replay from the same position.
    pub fn again(&self, case: &Case<'a>, purpose: Purpose, plan: Plan) -> Option<Self> {
        Asked::new(case, self.role, self.replay.from.clone(), purpose, plan)
    }

    pub fn faults(&self) -> impl Iterator<Item = (&'a Attempt, &'a Fault)> + use<'a> {
        self.replay.attempts.iter().filter_map(|attempt| Some((attempt, attempt.fault.as_ref()?)))
    }

    pub fn untried_logins(&self) -> Option<usize> {
        self.faults().find_map(|(_, fault)| match fault.kind {
            FaultKind::LoginsUntried(count) => Some(count),
            _ => None,
        })
    }

    pub fn gets_past(&self, step: Step) -> bool {
        self.replay.attempts.iter().flat_map(|attempt| &attempt.passed).any(|(passed, _)| *passed >= step)
            || self.faults().any(|(_, fault)| fault.step > step)
    }

    pub fn is_asked_for_login(&self) -> bool {
        self.faults().any(|(_, fault)| matches!(fault.kind, FaultKind::LoginRequired { .. }))
    }

    pub fn has_mirror(&self) -> bool {
        self.replay.attempts.iter().any(|attempt| attempt.mirror)
    }

    /// Rule 6: whether a changed pull passes from the same position.
    pub fn passes_with(&self, case: &Case<'a>, image: &Reference, logins: &[Login]) -> bool {
        self.again(case, Purpose::TryFix, case.plan(image, logins, self.depth))
            .is_some_and(|asked| asked.replay.passes())
    }

    pub fn shows_the_error(&self, case: &Case) -> bool {
        !self.replay.passes() && self.faults().any(|(_, fault)| self.explains(case, fault))
    }

    /// Rules 1 and 2: a fault counts only if it is the one that the node reported.
    fn explains(&self, case: &Case, fault: &Fault) -> bool {
        let Some(cause) = fault::cause_of(case, &fault.kind) else { return false };
        let Some(symptom) = case.error else { return true };
        let on_node = matches!(self.role, Role::FailingNode | Role::StandIn);
        let mut errors = [symptom].into_iter().chain(&symptom.others).chain(symptom.mirrors.iter().filter(|_| on_node));
        errors.any(|error| match error.cause {
            Cause::Unknown => symptom.cause == Cause::Unknown && (on_node || !depends_on_position(cause)),
            _ => (on_node || !error.via_mirror) && is_same_failure(error, cause, fault),
        })
    }

    pub fn reproduction(self, case: &Case) -> Option<Reproduction<'a>> {
        if !self.shows_the_error(case) {
            return None;
        }
        // Rule 3: the upstream has the last word, unless it is out of reach. Then the first mirror was meant to answer.
        let category = |fault: &Fault| fault::cause_of(case, &fault.kind).map(Cause::category);
        let upstream = self.faults().filter(|(attempt, _)| !attempt.mirror);
        let (upstream, mirror) = (furthest(upstream), self.faults().find(|(attempt, _)| attempt.mirror));
        let out_of_reach =
            |fault: &Fault| fault.step < Step::Auth && category(fault).is_none_or(|found| found == Category::Network);
        let mirror_leads = upstream.is_none_or(|(_, upstream)| {
            // A mirror that served the manifest is where the pull really went.
            out_of_reach(upstream) || mirror.is_some_and(|(_, fault)| fault.step > upstream.step.max(Step::Manifest))
        });
        let (attempt, fault) = match mirror.filter(|_| mirror_leads) {
            Some((first, _)) => furthest(self.faults().filter(|(attempt, _)| attempt.endpoint == first.endpoint))?,
            None => upstream?,
        };
        let (attempt, fault) = match category(fault) {
            Some(_) if mirror.is_some() || self.explains(case, fault) => (attempt, fault),
            _ => self.faults().find(|(_, fault)| self.explains(case, fault))?,
        };

        let cause = fault::cause_of(case, &fault.kind);
        let rests_on_guesswork = cause.is_some_and(|cause| node::rests_on_unread(&self, cause))
            || (mirror.is_some() && !self.replay.config.runtime_tested);
        let confirmed = match (case.error_cause(), self.role) {
            (_, Role::FailingNode) => !rests_on_guesswork,
            (_, Role::StandIn) => false,
            (None, _) if !case.is_prediction() => attempt.login_sent || fault.step > Step::Auth,
            (None, _) => !cause.is_some_and(depends_on_position),
            (Some(cause), _) => cause != Cause::Unknown,
        };
        let confirmed = confirmed && self.untried_logins().is_none();
        let unreachable_upstream =
            upstream.map(|(_, fault)| fault).filter(|fault| attempt.mirror && out_of_reach(fault));
        Some(Reproduction { asked: self, attempt, fault, unreachable_upstream, confirmed })
    }
}

impl<'a> Replays<'a> {
    pub fn ask(case: &Case<'a>) -> Self {
        let symptom = case.error;
        let is_blocked =
            case.evidence.credentials.as_ref().is_some_and(|credentials| credentials.undecodable().is_some());
        let (Some(image), Some(depth), false) = (&case.image, depth(case), is_blocked) else { return Self::default() };
        let ask =
            |role, from, depth| Asked::new(case, role, from, Purpose::Reproduce, case.plan(image, &case.logins, depth));

        let needs_no_login = case.logins.is_empty() || symptom.is_some_and(|symptom| !got_an_answer(symptom));
        let node = match (&case.evidence.agent, &case.evidence.node) {
            (AgentStatus::Ready, Some(node)) => ask(Role::FailingNode, Position::Node(node.name.clone()), depth),
            (AgentStatus::StandIn(node), _) if needs_no_login => {
                ask(Role::StandIn, Position::Node(node.clone()), depth)
            }
            _ => None,
        };
        let stand_in = node.filter(|node| node.role == Role::StandIn);
        let node = node.filter(|node| node.role == Role::FailingNode || node.shows_the_error(case));
        let is_nodes_own = (image.is_loopback() && symptom.is_some()) || case.is_resolved_by_node;
        if is_nodes_own
            || case
                .error_cause()
                .is_some_and(|cause| matches!(cause, Cause::RuntimeConfigInvalid | Cause::ShortNameUnresolved))
        {
            return Replays { node, stand_in, ..Self::default() };
        }
        // An image name must not turn the controller into a port scanner.
        let only_connect = case.evidence.here == Some(Position::Cluster) && symptom.is_some_and(could_not_connect);
        let depth = if only_connect { Depth::Connect } else { depth };
        let spoke_to_upstream =
            symptom.is_some_and(|symptom| !symptom.via_mirror && symptom.host.as_deref() == Some(image.api_host()));
        let ask = |role| ask(role, case.evidence.here.clone()?, depth);
        let here = if spoke_to_upstream && symptom.is_some_and(|symptom| symptom.plain_http) {
            ask(Role::HereOverHttp)
        } else {
            ask(Role::Here).map(|here| {
                let is_plain = here.faults().any(|(_, fault)| fault.kind == FaultKind::PlainHttp);
                if !is_plain || !symptom.is_some_and(got_an_answer) {
                    return here;
                }
                ask(Role::HereGuessingHttp).unwrap_or(here)
            })
        };
        let cause = |asked: Option<Asked<'a>>| fault::cause_of(case, &asked?.reproduction(case)?.fault.kind);
        let is_needless = stand_in.is_some_and(|node| !node.has_mirror() && node.replay.config.findings.is_empty())
            && cause(here).is_some()
            && cause(here) == cause(stand_in);
        Replays { node: if is_needless { None } else { node }, here, stand_in, others: Vec::new() }
    }

    pub fn all(&self) -> impl Iterator<Item = Asked<'a>> + use<'a> {
        [self.node.or(self.stand_in), self.here].into_iter().flatten().chain(self.others.clone())
    }

    pub fn best(&self) -> Option<Asked<'a>> {
        self.node.filter(|node| node.role == Role::FailingNode).or(self.here)
    }

    pub fn led_by(&self, lead: Asked<'a>) -> Self {
        if lead.role == Role::FailingNode {
            Replays { node: Some(lead), here: self.here.filter(|here| here.depth > Depth::Connect), ..Self::default() }
        } else {
            Replays { here: Some(lead), ..Self::default() }
        }
    }

    /// The node's own replay outranks ours. Where it passes, what we see from elsewhere is not the node's failure.
    pub fn reproduction(&self, case: &Case) -> Option<Reproduction<'a>> {
        match self.node {
            Some(node) if node.replay.passes() => None,
            node => node.and_then(|node| node.reproduction(case)).or_else(|| self.here?.reproduction(case)),
        }
    }
}

/// How deep a replay must go to meet the node's error. `None` where no replay could.
fn depth(case: &Case) -> Option<Depth> {
    let Some(symptom) = case.error else {
        return Some(Depth::Blobs).filter(|_| !case.evidence.subject.never_pulls);
    };
    let is_elsewhere =
        symptom.host.as_deref().zip(case.image.as_ref()).is_some_and(|(host, image)| host != image.api_host());
    Some(match (symptom.cause, symptom.stage) {
        (Cause::RuntimeConfigInvalid | Cause::ShortNameUnresolved, _) => Depth::Connect,
        (Cause::PullTimeout, _) => Depth::Blobs,
        (Cause::PullSecretMalformed | Cause::CredentialProviderFailed, _) | (_, Stage::Kubelet) => return None,
        (cause, _) if matches!(cause.category(), Category::Node | Category::Reference) => return None,
        // Fetching a manifest would spend the very quota that ran out.
        (Cause::RateLimited, Stage::Manifest) => Depth::Manifest,
        // containerd reports a CDN's status under the registry's own URL.
        (_, Stage::Blob) if (is_elsewhere && !symptom.via_mirror) || symptom.status.is_some() => Depth::BlobHosts,
        (Cause::BlobMissing | Cause::ContentCorrupt, _) | (_, Stage::Blob) => Depth::Blobs,
        (Cause::PlatformMismatch | Cause::UnsupportedManifest | Cause::Unknown, _)
        | (_, Stage::Manifest | Stage::Unpack) => Depth::Platform,
        _ => Depth::Manifest,
    })
}

/// The attempt that got furthest; among equals, the first. A login that passed shows that the others don't matter.
fn furthest<'a>(faults: impl Iterator<Item = (&'a Attempt, &'a Fault)>) -> Option<(&'a Attempt, &'a Fault)> {
    faults.min_by_key(|(_, fault)| std::cmp::Reverse(fault.step))
}

fn is_same_failure(error: &Symptom, cause: Cause, fault: &Fault) -> bool {
    let status = match &fault.kind {
        FaultKind::HttpsRequired => Some(400),
        kind => kind.reply().map(|reply| reply.status),
    };
    let is_not_found = matches!(fault.kind, FaultKind::NotFound(_) | FaultKind::NotARegistry(_));
    let without_default_port = |host: &str| host.trim_end_matches(":443").trim_end_matches(":80").to_lowercase();
    let same_host =
        error.host.as_deref().is_none_or(|host| without_default_port(host) == without_default_port(&fault.host));
    if let FaultKind::Dns { no_such_host } = fault.kind
        && error.no_such_host.is_some_and(|on_node| on_node != no_such_host)
    {
        return false;
    }
    match error.cause {
        Cause::ProxyFailure => cause == Cause::ProxyFailure,
        Cause::ConnectionReset if cause == Cause::HttpsRequired => same_host,
        // A blob that is too short ends like a cut connection.
        Cause::ConnectionReset if cause == Cause::ContentCorrupt => error.stage == Stage::Blob && !error.certain,
        _ if matches!(error.cause.category(), Category::Network | Category::Tls) => cause == error.cause && same_host,
        Cause::PullTimeout => cause == Cause::ConnectionTimeout && fault.step > Step::Tls,
        Cause::ImageNotFound | Cause::RepositoryNotFound | Cause::TagNotFound | Cause::DigestNotFound => {
            is_not_found || cause == Cause::UnsupportedManifest
        }
        Cause::NotFoundOrUnauthorized if is_not_found => true,
        refusal if auth::is_refusal(refusal) && fault.step == Step::Auth && cause.category() == Category::Auth => true,
        _ => cause == error.cause || (status.is_some() && status == error.status),
    }
}

/// Whether another machine, with its own network and trust, may well not meet this cause.
pub fn depends_on_position(cause: Cause) -> bool {
    let is_the_servers_own = matches!(cause, Cause::CertificateExpired | Cause::CertificateNameMismatch);
    (matches!(cause.category(), Category::Network | Category::Tls) && !is_the_servers_own)
        || matches!(cause, Cause::RateLimited | Cause::RegistryError)
}

fn could_not_connect(symptom: &Symptom) -> bool {
    let connected = symptom.cause == Cause::ConnectionReset
        || matches!(symptom.stage, Stage::Token | Stage::Manifest | Stage::Blob)
        || symptom.timed_out_connected;
    symptom.cause.category() == Category::Network && !connected
}

/// Whether a registry answered the node over HTTP or HTTPS.
pub fn got_an_answer(symptom: &Symptom) -> bool {
    let category = symptom.cause.category();
    symptom.stage != Stage::Kubelet
        && (matches!(category, Category::Content | Category::Auth | Category::Registry)
            || matches!(symptom.stage, Stage::Blob | Stage::Unpack))
}
