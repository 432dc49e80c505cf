//! `attach`: go to the team's session, or to one agent's pane.

use std::io::IsTerminal;
use std::os::unix::process::CommandExt;

use super::Watcher;
use super::select::{Opened, Target};
use crate::base::error::{Error, Result};
use crate::base::text::suggestion;
use crate::base::time::Time;
use crate::observe::observe;
use crate::tmux::{self, Tmux};

/// Outside the team's tmux server, this process becomes the tmux client and does not return.
pub fn attach(target: &Target, agent: Option<&str>, watcher: &mut dyn Watcher) -> Result<()> {
    let Opened { mut site, team, listing } = target.open(None, watcher)?.ok_or_else(|| target.not_running())?;
    let snapshot = observe(&mut site, &team, listing, Time::now())?;
    let no_pane = |who: &str| Error::failed(format!("{who} has no pane")).hint("`ensemble apply` brings it back");
    let place = match agent {
        None => {
            let any_pane = || snapshot.all().find_map(|seen| Some(seen.pane.as_ref()?.id.to_string()));
            snapshot
                .session
                .as_ref()
                .map(|session| session.id.to_string())
                .or_else(any_pane)
                .ok_or_else(|| no_pane("the team"))?
        }
        Some(name) => {
            let named = team.named(name);
            let seen = snapshot.agents.get(named.first().map_or(name, |first| first));
            match seen.and_then(|seen| seen.pane.as_ref()) {
                Some(pane) => pane.id.to_string(),
                None if named.is_empty() => {
                    let help = suggestion(name, team.agents.keys().map(|name| &**name));
                    return Err(help
                        .into_iter()
                        .fold(Error::usage(format!("team {} has no agent `{name}`", team.name)), Error::hint));
                }
                None => return Err(no_pane(name)),
            }
        }
    };
    if is_inside(&site.tmux) {
        switch(&site.tmux, &place)
    } else if std::io::stdin().is_terminal() {
        Err(tmux::failed(&client(&site.tmux, &place).exec().to_string()))
    } else {
        Err(Error::usage("attach needs a terminal").hint("`ensemble status` works without one"))
    }
}

pub fn is_inside(tmux: &Tmux) -> bool {
    Tmux::around_us().is_some_and(|socket| socket == tmux.socket)
}

/// Moves the client that this process runs under. `place` is the id of a session or a pane.
pub fn switch(tmux: &Tmux, place: &str) -> Result<()> {
    let output = crate::base::child::run(
        tmux.command().args(["switch-client", "-t", place]),
        b"",
        std::time::Duration::from_secs(8),
    );
    let output = output.map_err(|error| tmux::failed(&error.to_string()))?;
    if output.status.success() { Ok(()) } else { Err(tmux::failed(String::from_utf8_lossy(&output.stderr).trim())) }
}

/// A new client. Inside another server, tmux would refuse to nest if it knew.
pub fn client(tmux: &Tmux, place: &str) -> std::process::Command {
    let mut command = tmux.command();
    command.args(["attach-session", "-t", place]).env_remove("TMUX");
    command
}
