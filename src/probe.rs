//! Replays a pull step by step, and reports what happened without judging it.

mod auth;
mod guard;
mod holds;
mod limits;
mod namespace_limits;
mod pull;
mod repository;
mod session;
#[cfg(test)]
mod tests;
mod tls;
mod transport;
pub mod wire;

use tokio::sync::OnceCell;
use tokio::time::timeout;
use url::Url;

pub use guard::Guard;
pub use namespace_limits::NamespaceLimits;
pub use tls::{Roots, system_roots};
pub use transport::Hosts;

use self::holds::Holds;
use self::session::Session;
use self::transport::{Network, Transport, authority};
use crate::model::credentials::Login;
use crate::model::replay::{Attempt, Depth, Fault, FaultKind, Offered, Plan, Reply, Step};
use crate::node_config::{Dialect, Endpoint, Route};
use crate::support::sync::PerKeyLimit;

/// Runs the probes of one process.
pub struct Prober {
    guard: Guard,
    /// For a route that brings no roots of its own.
    roots: Roots,
    per_registry: PerKeyLimit,
    holds: Holds,
}

impl Prober {
    pub fn new(guard: Guard, roots: Roots) -> Self {
        Prober { guard, roots, per_registry: PerKeyLimit::new(limits::PER_REGISTRY), holds: Holds::default() }
    }

    /// As kubelet and the runtime do: each login at each endpoint, until one attempt passes.
    pub async fn replay(&self, plan: &Plan, route: &Route, hosts: &Hosts) -> Vec<Attempt> {
        let roots = route.roots.clone().unwrap_or_else(|| self.roots.clone());
        let network = Network { guard: &self.guard, hosts, proxy: &route.proxy, roots };
        let given = plan.logins.iter().map(|login| (login, Offered::Given(login.id())));
        let mut logins: Vec<_> =
            given.chain(route.kubelet_logins.iter().map(from_node)).take(limits::LOGINS).map(Some).collect();
        if logins.is_empty() {
            logins.push(None);
        }

        let mut attempts: Vec<(usize, Attempt)> = Vec::new();
        'pull: for kubelet_login in logins {
            for (place, endpoint) in route.endpoints.iter().take(limits::ENDPOINTS).enumerate() {
                let login = kubelet_login.clone().filter(|_| endpoint.gets_kubelet_login);
                let login = login
                    .or_else(|| endpoint.runtime_login.as_ref().map(from_node))
                    .filter(|(login, _)| login.is_usable());
                let (login, offered) =
                    login.map_or((None, Offered::Anonymous), |(login, offered)| (Some(login), offered));
                // Another login changes nothing where the endpoint failed before it asked for one.
                let is_settled = |earlier: &Attempt| {
                    earlier.login == offered || (!earlier.login_sent && earlier.login != Offered::Anonymous)
                };
                if attempts.iter().any(|(at, earlier)| *at == place && is_settled(earlier)) {
                    continue;
                }
                let attempt = self
                    .attempt(plan, Try { network: &network, endpoint, dialect: route.dialect, login, offered })
                    .await;
                let passed = attempt.fault.is_none();
                attempts.push((place, attempt));
                if passed {
                    break 'pull;
                }
            }
        }
        attempts.into_iter().map(|(_, attempt)| attempt).collect()
    }

    async fn attempt(&self, plan: &Plan, this: Try<'_>) -> Attempt {
        let (endpoint, login) = (this.endpoint, this.login.map(Login::id));
        let _permit = self.per_registry.acquire(&authority(&endpoint.url)).await;
        if let Some(held) = self.holds.get(endpoint, &login).filter(|_| plan.depth > Depth::Connect) {
            return Attempt { login: this.offered, mirror: endpoint.mirror, source: endpoint.source.clone(), ..held };
        }
        let mut attempt = this.run(plan, endpoint.url.clone()).await;
        match (endpoint.url.scheme(), &mut attempt.fault) {
            ("https", Some(fault)) if endpoint.http_fallback && falls_back_to_http(fault, endpoint, this.dialect) => {
                let plain = this.run(plan, with_scheme(&endpoint.url, "http")).await;
                if plain.has_passed(Step::Connect) {
                    attempt = plain;
                }
            }
            ("http", Some(fault)) if may_be_tls(fault, endpoint) && this.speaks_tls().await => {
                (fault.step, fault.kind) = (Step::Tls, FaultKind::HttpsRequired);
            }
            _ => {}
        }
        self.holds.note(endpoint, login, &attempt);
        attempt
    }
}

/// One endpoint and one login.
struct Try<'a> {
    network: &'a Network<'a>,
    endpoint: &'a Endpoint,
    dialect: Dialect,
    login: Option<&'a Login>,
    offered: Offered,
}

impl Try<'_> {
    async fn run(&self, plan: &Plan, root: Url) -> Attempt {
        let endpoint = self.endpoint;
        let mut attempt = Attempt {
            endpoint: root.as_str().trim_end_matches('/').trim_end_matches("/v2").to_owned(),
            mirror: endpoint.mirror,
            source: endpoint.source.clone(),
            login: self.offered.clone(),
            login_sent: false,
            passed: Vec::new(),
            fault: None,
            foreign_platform: None,
        };
        let transport = match Transport::new(self.network, endpoint) {
            Ok(transport) => transport,
            Err(kind) => {
                return Attempt { fault: Some(Fault { step: Step::Tls, host: authority(&root), kind }), ..attempt };
            }
        };
        let mut session = Session {
            transport,
            endpoint,
            root,
            dialect: self.dialect,
            login: self.login,
            has_node_access: matches!(self.offered, Offered::Node { .. })
                || !endpoint.client_identities.is_empty()
                || !endpoint.headers.is_empty(),
            step: Step::Manifest,
            passed: Vec::new(),
            login_sent: false,
            authorization: None,
            large_place: OnceCell::new(),
            foreign_platform: None,
        };
        attempt.fault = match timeout(limits::ATTEMPT, Box::pin(session.pull(plan))).await {
            Ok(pulled) => pulled.err(),
            Err(_) => {
                Some(session.fault(&session.root, FaultKind::Inconclusive("the probe ran out of time".to_owned())))
            }
        };
        session.passed.retain(|(step, _)| attempt.fault.as_ref().is_none_or(|fault| *step < fault.step));
        session.passed.sort();
        Attempt {
            login_sent: session.login_sent,
            passed: session.passed,
            foreign_platform: session.foreign_platform,
            ..attempt
        }
    }

    /// Whether the endpoint's port completes a handshake. No login is sent, so the certificate doesn't matter.
    async fn speaks_tls(&self) -> bool {
        let mut url = with_scheme(&self.endpoint.url, "https");
        let port_kept = url.set_port(self.endpoint.url.port_or_known_default()).is_ok();
        let unverified = Endpoint { skip_verify: true, ..Endpoint::new(url.clone(), "") };
        let Ok(mut transport) = Transport::new(self.network, &unverified) else { return false };
        let _ = transport.send(reqwest::Request::new(reqwest::Method::HEAD, url), false).await;
        port_kept && transport.passed.iter().any(|(step, _)| *step == Step::Tls)
    }
}

fn from_node(login: &Login) -> (&Login, Offered) {
    (login, Offered::Node { source: login.source.clone() })
}

fn falls_back_to_http(fault: &Fault, endpoint: &Endpoint, dialect: Dialect) -> bool {
    match (fault.step, &fault.kind) {
        (_, FaultKind::Guarded(_)) => false,
        (Step::Tls, FaultKind::PlainHttp | FaultKind::Timeout) => true,
        (Step::Tls, _) => dialect == Dialect::PingFirst,
        (Step::Connect, _) => endpoint.url.port().is_none(),
        _ => false,
    }
}

/// How TLS servers answer plain HTTP: with a 400, an alert or a closed connection.
fn may_be_tls(fault: &Fault, endpoint: &Endpoint) -> bool {
    let is_refusal =
        matches!(fault.kind, FaultKind::Status(Reply { status: 400, .. }) | FaultKind::Reset | FaultKind::BadReply(_));
    is_refusal && fault.step == Step::Manifest && fault.host == authority(&endpoint.url)
}

/// Keeps a port that was given, and otherwise takes the new scheme's.
fn with_scheme(url: &Url, scheme: &str) -> Url {
    let mut changed = url.clone();
    if changed.set_scheme(scheme).is_ok() { changed } else { url.clone() }
}
