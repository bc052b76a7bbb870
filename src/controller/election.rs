//! Leader election by Lease. Every write carries the version it read, and every deadline is on our own clock.
//!
//! It has a thread and a client of its own. In line behind a storm's work on a busy node, renewals would come late,
//! and each new leader would begin that work again.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client, Config};
use parking_lot::Mutex;
use tokio::runtime::{self, Handle};
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_util::task::AbortOnDropHandle;
use tracing::warn;

use super::Context;
use super::metrics::Metrics;

/// A standby takes over once the Lease has stood unchanged for this long.
const LEASE_SECONDS: i32 = 15;
/// The leader stops this long after its last renewal began, which is before any standby starts.
const RENEW_DEADLINE: Duration = Duration::from_secs(10);
const RENEW_EVERY: Duration = Duration::from_secs(3);
const RETRY_EVERY: Duration = Duration::from_secs(1);
const CALL_DEADLINE: Duration = Duration::from_secs(4);

pub struct Election {
    thread: Handle,
    leases: Api<Lease>,
    name: String,
    identity: String,
    metrics: Arc<Metrics>,
    heartbeat: Mutex<Heartbeat>,
}

#[derive(Clone, Copy)]
pub struct Heartbeat {
    /// When the loop last went round.
    pub tried: Instant,
    /// When the API server last answered it.
    pub answered: Option<Instant>,
    renewed: Instant,
}

impl Election {
    pub fn new(context: &Context, config: Config) -> anyhow::Result<Self> {
        let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
        let thread = runtime.handle().clone();
        std::thread::Builder::new().name("election".to_owned()).spawn(move || runtime.block_on(pending::<()>()))?;
        let client = {
            let _entered = thread.enter();
            Client::try_from(config)?
        };
        let random = || format!("pulldoctor-{:016x}", fastrand::u64(..));
        Ok(Election {
            thread,
            leases: Api::namespaced(client, &context.namespace),
            name: context.options.name.clone(),
            identity: context.options.identity.clone().unwrap_or_else(random),
            metrics: context.metrics.clone(),
            heartbeat: Mutex::new(Heartbeat { tried: Instant::now(), answered: None, renewed: Instant::now() }),
        })
    }

    pub fn heartbeat(&self) -> Heartbeat {
        *self.heartbeat.lock()
    }

    pub async fn win(self: &Arc<Self>) {
        self.on_own_thread(self.clone().campaign()).await;
    }

    /// Ends when we can no longer be sure that we lead.
    pub async fn hold(self: &Arc<Self>) {
        self.on_own_thread(self.clone().renew()).await;
    }

    /// Frees the Lease if it is ours, so that a standby needn't wait for it to lapse.
    pub async fn resign(self: &Arc<Self>) {
        self.on_own_thread(self.clone().release()).await;
    }

    /// The work ends when the caller stops waiting for it, and a panic in it goes on from here.
    async fn on_own_thread(&self, work: impl Future<Output = ()> + Send + 'static) {
        if let Err(error) = AbortOnDropHandle::new(self.thread.spawn(work)).await
            && let Ok(panic) = error.try_into_panic()
        {
            std::panic::resume_unwind(panic);
        }
    }

    async fn campaign(self: Arc<Self>) {
        let mut last_change: Option<(Option<LeaseSpec>, Instant)> = None;
        let mut has_lapsed = |lease: &Lease| {
            last_change.take_if(|(spec, _)| *spec != lease.spec);
            let (spec, since) = last_change.get_or_insert_with(|| (lease.spec.clone(), Instant::now()));
            let seconds = spec.as_ref().and_then(|spec| spec.lease_duration_seconds).unwrap_or(LEASE_SECONDS);
            since.elapsed().as_secs() >= seconds.unsigned_abs().into()
        };
        while self.claim(&mut has_lapsed).await != Some(true) {
            sleep(RETRY_EVERY).await;
        }
    }

    async fn renew(self: Arc<Self>) {
        let mut pause = RENEW_EVERY;
        loop {
            let renewal = async {
                sleep(pause).await;
                self.claim(|_| false).await
            };
            pause = match timeout_at(self.heartbeat().renewed + RENEW_DEADLINE, renewal).await {
                Ok(Some(true)) => RENEW_EVERY,
                Ok(None) => RETRY_EVERY,
                Ok(Some(false)) | Err(_) => return,
            };
        }
    }

    async fn release(self: Arc<Self>) {
        let release = async {
            let mut lease = self.leases.get(&self.name).await?;
            if lease.spec.get_or_insert_default().holder_identity.take().as_ref() == Some(&self.identity) {
                self.leases.replace(&self.name, &PostParams::default(), &lease).await?;
            }
            kube::Result::Ok(())
        };
        // If this fails, the Lease lapses by itself.
        let _: Result<kube::Result<()>, _> = timeout(CALL_DEADLINE, release).await;
    }

    /// Whether the Lease is ours now; `None` if the API server didn't say.
    async fn claim(&self, has_lapsed: impl FnOnce(&Lease) -> bool) -> Option<bool> {
        let began = Instant::now();
        self.heartbeat.lock().tried = began;
        let problem = match timeout(CALL_DEADLINE, self.write(has_lapsed)).await {
            Ok(Ok(ours)) => {
                let mut heartbeat = self.heartbeat.lock();
                heartbeat.answered = Some(Instant::now());
                heartbeat.renewed = if ours { began } else { heartbeat.renewed };
                return Some(ours);
            }
            Ok(Err(kube::Error::Api(status))) if status.code == 409 => return None,
            Ok(Err(error)) => crate::cluster::error_message(&error),
            Err(_) => "the API server did not answer in time".to_owned(),
        };
        warn!(lease = self.name, "can't read or write the Lease: {problem}");
        self.metrics.error("lease");
        None
    }

    async fn write(&self, has_lapsed: impl FnOnce(&Lease) -> bool) -> kube::Result<bool> {
        let present = self.leases.get_opt(&self.name).await?;
        let metadata = ObjectMeta { name: Some(self.name.clone()), ..ObjectMeta::default() };
        let mut lease = present.clone().unwrap_or(Lease { metadata, spec: None });
        let holder =
            lease.spec.as_ref().and_then(|spec| spec.holder_identity.clone()).filter(|holder| !holder.is_empty());
        if holder.as_ref().is_some_and(|holder| *holder != self.identity) && !has_lapsed(&lease) {
            return Ok(false);
        }
        let spec = lease.spec.get_or_insert_default();
        let now = Some(MicroTime(Timestamp::now()));
        if holder.as_ref() != Some(&self.identity) {
            spec.acquire_time = now.clone();
            spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
        }
        (spec.holder_identity, spec.renew_time, spec.lease_duration_seconds) =
            (Some(self.identity.clone()), now, Some(LEASE_SECONDS));
        match present {
            Some(_) => self.leases.replace(&self.name, &PostParams::default(), &lease).await?,
            None => self.leases.create(&PostParams::default(), &lease).await?,
        };
        Ok(true)
    }
}
