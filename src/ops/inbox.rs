//! `inbox`: what needs a person. Like `status`, it waits for no lock and touches no pane.

use super::Watcher;
use super::select::Target;
use super::status::{self, Detail, TeamStatus};
use crate::base::error::Result;

pub fn of_team(target: &Target, watcher: &mut dyn Watcher) -> Result<TeamStatus> {
    status::status(target, Detail::Activity, watcher)
}

/// Of every team that is up.
pub fn all(watcher: &mut dyn Watcher) -> Result<Vec<TeamStatus>> {
    status::teams_at(Detail::Activity, watcher)
}
