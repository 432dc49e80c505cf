//! The operations behind the commands. They print nothing: a front shows what they return.

pub mod adopt;
pub mod answer;
pub mod apply;
pub mod attach;
pub mod doctor;
pub mod down;
pub mod gc;
pub mod hosts;
pub mod inbox;
pub mod init;
pub mod list;
pub mod logs;
mod manifest_inputs;
pub mod messages;
pub mod phase;
pub mod place;
pub mod redeliver;
pub mod review;
pub mod run;
pub mod scale;
pub mod screen;
pub mod select;
pub mod skill;
pub mod start_stop;
pub mod status;
pub mod summary;
pub mod sweep;
pub mod tasks;
pub mod wait;
pub mod watch;
pub mod webhooks;
pub mod worktrees;

pub use crate::engine::converge::Listener;
use crate::plan::verdict::Verdict;
use crate::store::Ledger;

/// What a front is told while an operation runs.
pub trait Watcher: Listener {
    /// Before anything is changed.
    fn planned(&mut self, _proposal: &apply::Proposal) {}
}

/// Tells of any damage that the ledger's queries have met since this was last called.
fn warn_of_damage(ledger: &Ledger, watcher: &mut dyn Watcher) {
    if let Some(warning) = ledger.take_warning() {
        watcher.warn(&warning);
    }
}

/// Discards progress and warnings, for an observation that is repeated or incidental.
pub struct Quiet;

impl Watcher for Quiet {}

impl Listener for Quiet {
    fn progress(&mut self, _: &[Verdict]) {}
    fn warn(&mut self, _: &str) {}
}
