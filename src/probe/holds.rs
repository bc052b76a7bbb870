//! Attempts that must not be repeated yet: a rejected login, and a registry's `Retry-After`.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::limits;
use crate::model::credentials::LoginId;
use crate::model::replay::{Attempt, FaultKind};
use crate::node_config::Endpoint;

/// The endpoint's URL, the repository (`None` for all of them) and the login.
type Key = (String, Option<String>, Option<LoginId>);

#[derive(Default)]
pub struct Holds(Mutex<HashMap<Key, (Instant, Attempt)>>);

impl Holds {
    /// The attempt that stands in for a new one.
    pub fn get(&self, endpoint: &Endpoint, login: &Option<LoginId>) -> Option<Attempt> {
        let holds = self.0.lock();
        let held = [None, Some(endpoint.repository.clone())]
            .into_iter()
            .filter_map(|repository| holds.get(&(endpoint.url.to_string(), repository, login.clone())));
        held.filter(|(until, _)| *until > Instant::now()).map(|(_, attempt)| attempt.clone()).next()
    }

    pub fn note(&self, endpoint: &Endpoint, login: Option<LoginId>, attempt: &Attempt) {
        let mut attempt = attempt.clone();
        let (repository, pause) = match attempt.fault.as_mut().map(|fault| &mut fault.kind) {
            Some(FaultKind::LoginRejected(reply)) => {
                // The hold covers other repositories, which the registry's words may not be about.
                (reply.message, reply.code) =
                    (reply.message.take().filter(|words| !words.contains(&endpoint.repository)), None);
                (None, limits::REJECTED_LOGIN_PAUSE)
            }
            Some(FaultKind::Status(reply)) if let Some(seconds) = reply.retry_after_seconds => {
                (Some(endpoint.repository.clone()), Duration::from_secs(seconds.into()).min(limits::MAX_RETRY_AFTER))
            }
            _ => return,
        };
        let mut holds = self.0.lock();
        holds.retain(|_, (until, _)| *until > Instant::now());
        holds.insert((endpoint.url.to_string(), repository, login), (Instant::now() + pause, attempt));
    }
}
