//! Messages: `send`, `send --cancel`, `done` and `feed`.

mod caller;
pub mod cancel;
pub mod feed;
mod recipients;
pub mod reply;
pub mod send;

use std::sync::Arc;

use super::select::Target;
use super::{Quiet, Watcher};
use crate::base::error::{Error, Result};
use crate::base::names::{LaunchId, TeamName};
use crate::machine::context::TeamContext;
use crate::model::team::Team;
use crate::model::team_info::TeamInfo;
use crate::store::{Ledger, TeamDir, TeamInfoFile};
use crate::sys::process::launch::LAUNCH_VARIABLE;

pub(super) use caller::Caller;

/// A team that is up, opened for its messages alone. That takes no lock, and no call of tmux.
fn open(target: &Target) -> Result<(TeamContext, Arc<Team>)> {
    let dir = target.dir()?;
    let info = match TeamInfo::read(&dir)?.filter(|info| info.is_up() && target.is(info)) {
        Some(info) => info,
        None => target.find(&mut Quiet)?.info.filter(|info| info.is_up()).ok_or_else(|| target.not_running())?,
    };
    let mut ledger = Ledger::for_messages(&dir)?;
    let team = ledger.generation()?.map(|generation| generation.team).ok_or_else(|| {
        Error::failed(format!("team {} has no stored agents", info.name)).hint("`ensemble apply` stores them")
    })?;
    let ctx = TeamContext::of_info(target.machine, dir, info, ledger);
    ctx.machine.replace_older_supervisor(&ctx);
    Ok((ctx, team))
}

/// To be called before a message is stored. A supervisor that has just been woken stays long enough to find it.
fn guard(ctx: &mut TeamContext) {
    if !ctx.machine.wake_supervisor(&ctx.dir) {
        ctx.guard();
    }
}

/// The message is already stored, so a failure here is only a warning. An error would invite sending it twice.
fn hand_over(ctx: &mut TeamContext, watcher: &mut dyn Watcher) {
    if let Err(error) = ctx.hand_over(true) {
        watcher.warn(&format!(
            "the message is stored, and is delivered once the team's supervisor can be started: {error}"
        ));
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
