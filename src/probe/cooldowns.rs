//! Attempts that must not be repeated yet: a refused login, and a registry's `Retry-After`.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::limits;
use crate::model::credentials::LoginId;
use crate::model::replay::{Attempt, Fault, FaultKind, Step};
use crate::node_config::Endpoint;

#[derive(PartialEq, Eq, Hash)]
struct Key {
    endpoint: String,
    login: Option<LoginId>,
}

struct Cooldown {
    until: Instant,
    attempt: Attempt,
    /// Whether the login was rejected, and has not worked for another repository since.
    counts_against_login: bool,
}

/// By endpoint and login, and then by repository.
#[derive(Default)]
pub struct Cooldowns(Mutex<HashMap<Key, BTreeMap<String, Cooldown>>>);

impl Cooldowns {
    /// The earlier attempt to report in place of a new one, if it is too soon for a new one.
    pub fn get(&self, endpoint: &Endpoint, login: &Option<LoginId>) -> Option<Attempt> {
        let cooldowns = self.0.lock();
        let by_repository = cooldowns.get(&Key { endpoint: endpoint.url.to_string(), login: login.clone() })?;
        if let Some(own) = by_repository.get(&endpoint.repository).filter(|own| own.is_running()) {
            return Some(own.attempt.clone());
        }
        let mut rejections = by_repository.iter().filter(|(_, other)| other.is_running() && other.counts_against_login);
        let (repository, last) = rejections.nth(limits::REJECTED_REPOSITORIES - 1)?;
        Some(for_another_repository(last.attempt.clone(), repository))
    }

    /// Starts a cooldown if the attempt calls for one.
    pub fn record(&self, endpoint: &Endpoint, login: Option<LoginId>, attempt: &Attempt) {
        let key = Key { endpoint: endpoint.url.to_string(), login };
        let pause = match attempt.fault_kind() {
            Some(FaultKind::LoginRejected(_)) => limits::REJECTED_LOGIN_PAUSE,
            Some(FaultKind::LoginOrAccessRefused(_)) => limits::REFUSED_LOGIN_PAUSE,
            Some(FaultKind::Status(reply)) if let Some(seconds) = reply.retry_after_seconds => {
                Duration::from_secs(seconds.into()).min(limits::MAX_RETRY_AFTER)
            }
            _ if attempt.login_sent && attempt.has_passed(Step::Auth) => return self.trust_login(&key),
            _ => return,
        };
        let mut cooldowns = self.0.lock();
        cooldowns.retain(|_, by_repository| {
            by_repository.retain(|_, cooldown| cooldown.is_running());
            !by_repository.is_empty()
        });
        let counts_against_login = matches!(attempt.fault_kind(), Some(FaultKind::LoginRejected(_)));
        let cooldown = Cooldown { until: Instant::now() + pause, attempt: attempt.clone(), counts_against_login };
        cooldowns.entry(key).or_default().insert(endpoint.repository.clone(), cooldown);
    }

    /// A login that works for one repository only lacks access to those that rejected it.
    fn trust_login(&self, key: &Key) {
        for cooldown in self.0.lock().get_mut(key).into_iter().flat_map(BTreeMap::values_mut) {
            cooldown.counts_against_login = false;
            cooldown.until = cooldown.until.min(Instant::now() + limits::REFUSED_LOGIN_PAUSE);
        }
    }
}

impl Cooldown {
    fn is_running(&self) -> bool {
        self.until > Instant::now()
    }
}

/// The attempt without what it says of `repository`, for which it was made.
fn for_another_repository(mut attempt: Attempt, repository: &str) -> Attempt {
    if let Some(Fault { kind: FaultKind::LoginRejected(reply), .. }) = &mut attempt.fault {
        reply.message.take_if(|message| message.contains(repository));
        reply.code = None;
        reply.is_for_other_repositories = true;
    }
    attempt
}
