//! Attempts that must not be repeated yet: a refused login, and a registry's `Retry-After`.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::limits;
use crate::model::credentials::LoginId;
use crate::model::replay::{Attempt, FaultKind};
use crate::node_config::Endpoint;

#[derive(PartialEq, Eq, Hash)]
struct Key {
    endpoint: String,
    /// `None` stands for every repository.
    repository: Option<String>,
    login: Option<LoginId>,
}

struct Cooldown {
    until: Instant,
    attempt: Attempt,
}

#[derive(Default)]
pub struct Cooldowns(Mutex<HashMap<Key, Cooldown>>);

impl Cooldowns {
    /// The earlier attempt to report in place of a new one, if it is too soon for a new one.
    pub fn get(&self, endpoint: &Endpoint, login: &Option<LoginId>) -> Option<Attempt> {
        let cooldowns = self.0.lock();
        [None, Some(endpoint.repository.clone())].into_iter().find_map(|repository| {
            let key = Key { endpoint: endpoint.url.to_string(), repository, login: login.clone() };
            let cooldown = cooldowns.get(&key).filter(|cooldown| cooldown.until > Instant::now())?;
            Some(cooldown.attempt.clone())
        })
    }

    /// Starts a cooldown if the attempt calls for one.
    pub fn record(&self, endpoint: &Endpoint, login: Option<LoginId>, attempt: &Attempt) {
        let mut attempt = attempt.clone();
        let mut key = Key { endpoint: endpoint.url.to_string(), repository: Some(endpoint.repository.clone()), login };
        let pause = match attempt.fault.as_mut().map(|fault| &mut fault.kind) {
            Some(FaultKind::LoginRejected(reply)) => {
                key.repository = None;
                // The reply is now reported for other repositories too, so it must not be about this one.
                reply.message.take_if(|message| message.contains(&endpoint.repository));
                reply.code = None;
                limits::REJECTED_LOGIN_PAUSE
            }
            Some(FaultKind::LoginOrAccessRefused(_)) => limits::REFUSED_LOGIN_PAUSE,
            Some(FaultKind::Status(reply)) if let Some(seconds) = reply.retry_after_seconds => {
                Duration::from_secs(seconds.into()).min(limits::MAX_RETRY_AFTER)
            }
            _ => return,
        };
        let mut cooldowns = self.0.lock();
        cooldowns.retain(|_, cooldown| cooldown.until > Instant::now());
        cooldowns.insert(key, Cooldown { until: Instant::now() + pause, attempt });
    }
}
