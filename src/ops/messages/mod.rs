//! Messages: `send`, `done` and `feed`.

mod caller;
pub mod feed;
pub mod reply;
pub mod send;

use std::sync::Arc;

use super::select::Target;
use super::{Quiet, Watcher};
use crate::base::error::{Error, Result};
use crate::base::names::{LaunchId, TeamName};
use crate::machine::context::TeamContext;
use crate::machine::local::supervisor;
use crate::model::team::Team;
use crate::model::team_info::TeamInfo;
use crate::store::{Ledger, TeamDir};
use crate::sys::process::launch::LAUNCH_VARIABLE;
use crate::sys::tmux::Tmux;

/// A team that is up, opened for its messages alone. That takes no lock, and no call of tmux.
fn open(target: &Target) -> Result<(TeamContext, Arc<Team>)> {
    let dir = TeamDir::of(&target.name)?;
    let info = match TeamInfo::read(&dir)?.filter(|info| info.up && target.is(info)) {
        Some(info) => info,
        None => target.find(&mut Quiet)?.info.filter(|info| info.up).ok_or_else(|| target.not_running())?,
    };
    let mut ledger = Ledger::for_messages(&dir)?;
    let team = ledger.generation()?.map(|generation| generation.team).ok_or_else(|| {
        Error::failed(format!("team {} has no stored agents", info.name)).hint("`ensemble apply` stores them")
    })?;
    Ok((TeamContext { dir, tmux: Tmux::at(info.socket.to_path_buf()), info, ledger }, team))
}

/// The message is stored whatever comes of this, so a failure is no error that would invite a second try.
fn hand_over(ctx: &TeamContext, watcher: &mut dyn Watcher) {
    if let Err(error) = supervisor::summon(ctx) {
        watcher.warn(&format!("the message is stored, but nothing delivers it until `ensemble apply`: {error}"));
    }
}

/// Tells the observer that the calling agent has fetched its MCP tools, so that its first prompt may go.
pub fn note_tools_listed() {
    let variable = |key: &str| std::env::var(key).unwrap_or_default();
    let dir = TeamName::parse(&variable("ENSEMBLE_TEAM")).and_then(|team| TeamDir::of(&team).ok());
    let launch = variable(LAUNCH_VARIABLE).split_once('/').and_then(|(_, launch)| LaunchId::parse(launch));
    if let Some((dir, launch)) = dir.zip(launch) {
        // This fails for a team that is down, which has no such folder.
        let _ = std::fs::write(dir.tools_listed(&launch), "");
    }
}
