//! Kubernetes objects as pulldoctor reads and writes them, for the controller and the commands alike.

mod calls;
pub mod compose;
mod failure;
pub mod next_pod;
mod owner;
mod pod;
mod reads;
pub mod status;

pub use self::calls::{PAGE_SIZE, error_message, visit, with_deadline};
pub use self::failure::{Failure, PodFacts};
pub use self::owner::diagnosis_name;
pub use self::pod::{Pod, PodEvent, Spec};
pub use self::reads::Cluster;
