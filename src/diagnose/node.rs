//! What is particular to the node: its configuration, its mirrors, its clock and its loopback.

mod clock;
mod config;
mod loopback;
mod mirror;
mod notes;
mod process;
mod scope;
mod settings;

pub use self::config::rests_on_unread;
pub use self::loopback::{explain_loopback, reread};
pub use self::mirror::blame_mirror;
pub use self::process::{has_unseen_proxy, restart_reminder};
pub use self::scope::set_scope;
use super::case::Case;
use super::replays::Replays;
use crate::model::verdict::Verdict;

/// A verdict that the node's files or clock give, which outranks the fault that they lead to.
pub fn misconfiguration(case: &Case, replays: &Replays) -> Option<Verdict> {
    clock::wrong_clock(case, replays).or_else(|| config::invalid(case, replays.node?))
}

/// Adds what is known of the node to a verdict whose cause and scope are settled.
pub fn complete(case: &Case, replays: &Replays, verdict: &mut Verdict) {
    settings::name_setting(case, replays, verdict);
    process::explain_difference(case, replays, verdict);
    notes::add_notes(case, replays, verdict);
}
