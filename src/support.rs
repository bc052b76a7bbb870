//! Plumbing that knows nothing of image pulls.

pub mod flags;
pub mod logging;
pub mod net;
pub mod sync;
