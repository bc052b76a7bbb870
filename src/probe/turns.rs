//! Keeps one namespace from taking all of a registry's places, or of a prober's.

use tokio::sync::OwnedSemaphorePermit;

use super::limits;
use crate::model::reference::Reference;
use crate::support::sync::PerKeyLimit;

pub struct Turns {
    at_registry: PerKeyLimit,
    anywhere: PerKeyLimit,
}

impl Default for Turns {
    fn default() -> Self {
        Turns {
            at_registry: PerKeyLimit::new(limits::PER_NAMESPACE_AND_REGISTRY),
            anywhere: PerKeyLimit::new(limits::PER_NAMESPACE),
        }
    }
}

impl Turns {
    /// Waits until the namespace may replay one more pull of this image's registry from this position.
    pub async fn take(
        &self,
        namespace: &str,
        position: &impl std::fmt::Display,
        image: &Reference,
    ) -> [OwnedSemaphorePermit; 2] {
        let asker = format!("{namespace} {position}");
        // In this order, so that those who wait for a hanging registry hold no place that another could use.
        [self.at_registry.acquire(&format!("{asker} {}", image.host)).await, self.anywhere.acquire(&asker).await]
    }
}
