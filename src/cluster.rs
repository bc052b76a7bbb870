//! Kubernetes objects as pulldoctor reads and writes them, for the controller and the commands alike.

mod calls;
pub mod compose;
mod failure;
pub mod group;
pub mod labels;
mod manager;
mod name_patterns;
pub mod next_pod;
mod node_images;
mod object_key;
mod owner;
mod pod;
pub mod pulls;
mod reads;
mod revisions;
pub mod shared_cause;
pub mod status;
pub mod workloads;

pub use self::calls::{PAGE_SIZE, error_message, visit, with_deadline};
pub use self::failure::{Failure, FailureEnd, InspectedImage, PodFacts};
pub use self::name_patterns::NamePatterns;
pub use self::object_key::{ObjectKey, resource_version};
pub use self::owner::{ImageUse, OwnerObject, as_workload, pod_selector};
pub use self::pod::{MAX_SECRETS, Pod, PodEvent, Spec};
pub use self::reads::{Access, Cluster, Error, MAX_SECRET_BYTES, too_large};

/// On each diagnosis: `NAMESPACE/NAME` of the Lease that shows whether its controller is alive.
pub const LEASE_ANNOTATION: &str = "pulldoctor.dev/lease";
