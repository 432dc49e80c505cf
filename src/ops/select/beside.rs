//! Which team is meant when that of the manifest nearby is stopped, and another file in its folder has one running.

use std::path::Path;

use super::{Target, team_infos};
use crate::base::error::Result;
use crate::manifest::find;
use crate::model::team_info::TeamInfo;
use crate::ops::{Quiet, Watcher};
use crate::store::{Ledger, TeamDir, TeamInfoFile};

/// What a command that names no team does then.
#[derive(Clone, Copy, PartialEq)]
pub enum IfStopped {
    /// It has no use for a stopped team, so it takes the running one.
    TakeRunning,
    /// It can also show a stopped team, as after a `run`. So it takes the running one only if that began later.
    TakeNewer,
    /// It ends a team, or changes what a stopped one has left. So it never guesses, and only names the running one.
    Keep,
}

impl Target {
    /// For a target that was found by the manifest nearby.
    pub fn or_running_beside(self, if_stopped: IfStopped, watcher: &mut dyn Watcher) -> Result<Target> {
        let Some(manifest) = &self.manifest else { return Ok(self) };
        let dir = self.dir()?;
        // A `team.json` that cannot be read is for the command itself to report.
        let Ok(own) = TeamInfo::read(&dir).map(|info| info.filter(|info| self.is(info))) else { return Ok(self) };
        if own.as_ref().is_some_and(TeamInfo::is_up) {
            return Ok(self);
        }
        let others = running_beside(manifest)?;
        // A team that has lost its state folder still runs.
        if others.is_empty() || !self.find(&mut Quiet).is_ok_and(|found| found.info.is_none_or(|info| !info.is_up())) {
            return Ok(self);
        }
        let may_take = |other: &TeamInfo| match if_stopped {
            IfStopped::TakeRunning => true,
            IfStopped::TakeNewer => own.as_ref().is_none_or(|own| went_down_before(&dir, own, other)),
            IfStopped::Keep => false,
        };
        match &others[..] {
            [other] if may_take(other) => {
                let (name, file) = (&other.name, find::shown(&other.manifest));
                watcher.warn(&format!("{} is not running, so team {name} of {file} is meant", find::shown(manifest)));
                return Ok(Target::of_info(other));
            }
            // The command's error names them.
            _ if if_stopped == IfStopped::TakeRunning => {}
            _ => others.iter().for_each(|other| watcher.warn(&how_to_choose(other))),
        }
        Ok(self)
    }
}

/// The teams that run from the manifest's folder, or from the current one.
fn running_beside(manifest: &Path) -> Result<Vec<TeamInfo>> {
    let here = std::env::current_dir().ok();
    let is_beside = |info: &TeamInfo| [manifest.parent(), here.as_deref()].contains(&info.manifest.parent());
    Ok(team_infos()?.into_iter().filter(|info| is_beside(info) && !info.is_on_host()).collect())
}

fn went_down_before(dir: &TeamDir, stopped: &TeamInfo, running: &TeamInfo) -> bool {
    let summary = Ledger::read(dir).and_then(|ledger| ledger.summary()).ok().flatten();
    summary.map_or(stopped.began, |summary| summary.at) < running.began
}

pub(super) fn how_to_choose(info: &TeamInfo) -> String {
    format!("team {0} runs from {1}; `--team {0}` means that one", info.name, find::shown(&info.manifest))
}
