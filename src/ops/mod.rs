//! The operations behind the commands. They print nothing: a front shows what they return.

pub mod adopt;
pub mod apply;
pub mod attach;
pub mod doctor;
pub mod down;
pub mod gc;
pub mod hosts;
pub mod init;
pub mod list;
pub mod logs;
pub mod messages;
pub mod phase;
pub mod redeliver;
pub mod review;
pub mod run;
pub mod saved;
pub mod select;
pub mod start_stop;
pub mod status;
pub mod summary;
pub mod sweep;
pub mod wait;
pub mod watch;
pub mod webhooks;
pub mod worktrees;

pub use crate::engine::converge::Listener;
use crate::plan::verdict::Verdict;

/// What a front is told while an operation runs.
pub trait Watcher: Listener {
    /// Before anything is changed.
    fn planned(&mut self, _proposal: &apply::Proposal) {}
}

/// For a look that is repeated, or made on the side.
pub struct Quiet;

impl Watcher for Quiet {}

impl Listener for Quiet {
    fn progress(&mut self, _: &[Verdict]) {}
    fn warn(&mut self, _: &str) {}
}
