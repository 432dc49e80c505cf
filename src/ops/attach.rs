//! `attach`: go to the team's session, or to one agent's pane, on whichever machine it is.

use std::io::IsTerminal;
use std::os::unix::process::CommandExt;

use super::Watcher;
use super::place::Place;
use super::select::{self, Target};
use super::status::{Detail, look_at};
use crate::base::error::{Error, Result};
use crate::machine::local::detach_hook;

/// Outside the team's tmux server, this process becomes the client and does not return.
pub fn attach(target: &Target, agent: Option<&str>, watcher: &mut dyn Watcher) -> Result<()> {
    let (ctx, pass) = look_at(target, agent, Detail::States, watcher)?.ok_or_else(|| target.not_running())?;
    let snapshot = &pass.snapshot;
    let observed = match agent {
        None => snapshot.all().min_by_key(|observed| (observed.pane.is_none(), &observed.host)),
        Some(name) if let Some(observed) = snapshot.agents.get(name).filter(|observed| observed.pane.is_some()) => {
            Some(observed)
        }
        Some(name) => select::agents(&pass.team, name)?.first().and_then(|first| snapshot.agents.get(first)),
    };
    observed.and_then(|observed| snapshot.fault_of(&observed.name)).map_or(Ok(()), Err)?;
    let (observed, place) = observed
        .and_then(|observed| Some((observed, Place::of(&ctx.info, snapshot, observed)?)))
        .ok_or_else(|| {
        Error::failed(format!("{} has no pane", agent.unwrap_or("the team"))).hint("`ensemble apply` brings it back")
    })?;
    let session = snapshot
        .tmux_state(&observed.host)
        .and_then(|tmux_state| tmux_state.session.as_ref())
        .filter(|_| agent.is_none());
    let target = session.map_or(place.pane.to_string(), |session| session.id.to_string());
    detach_hook::renew(&ctx, snapshot.here.server, pass.team.grid.size.unwrap_or(ctx.info.size));
    if place.is_in_same_server() {
        place.switch(&target)
    } else if std::io::stdin().is_terminal() {
        Err(Error::failed(format!("cannot start the client: {}", place.client(&target).exec()))
            .hint("`ensemble doctor` checks tmux, and ssh for a host"))
    } else {
        Err(Error::usage("attach needs a terminal").hint("`ensemble status` works without one"))
    }
}
