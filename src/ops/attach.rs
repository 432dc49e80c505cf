//! `attach`: go to the team's session, or to one agent's pane, on whichever machine it is.

use std::io::IsTerminal;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use serde::{Deserialize, Serialize};

use super::Watcher;
use super::select::{self, Target};
use super::status::{Detail, look_at};
use crate::base::error::{Error, Result};
use crate::base::names::{HostName, PaneId};
use crate::machine::context::TeamContext;
use crate::machine::hosts::{self, HostCall};
use crate::model::pane::Depth;
use crate::model::snapshot::{ObservedAgent, Snapshot};
use crate::model::team::Team;
use crate::model::team_info::TeamInfo;
use crate::sys::tmux::{self, Tmux};

/// A pane, and the way to it.
#[derive(Clone)]
pub struct Place {
    pub socket: PathBuf,
    pub pane: PaneId,
    pub host: Option<(HostName, Box<TeamInfo>)>,
}

#[derive(Serialize, Deserialize)]
pub struct Capture(PaneId);

impl HostCall for Capture {
    const NAME: &'static str = "capture";
    type Reply = Option<String>;

    fn run(self, ctx: &mut TeamContext, _: &Team) -> Result<Option<String>> {
        Ok(Place { socket: ctx.tmux.socket.clone(), pane: self.0, host: None }.screen())
    }
}

impl Place {
    pub fn of(info: &TeamInfo, snapshot: &Snapshot, observed: &ObservedAgent) -> Option<Place> {
        let (socket, pane) = (snapshot.tmux_state(&observed.host)?.socket.to_path_buf(), observed.pane.as_ref()?.id);
        Some(Place { socket, pane, host: observed.host.clone().map(|host| (host, Box::new(info.clone()))) })
    }

    pub fn screen(&self) -> Option<String> {
        match &self.host {
            Some((host, info)) => hosts::call_host(info, host, None, &Capture(self.pane), Default::default()).ok()?.0,
            None => Some(
                self.tmux().impatient().capture(None, &[(self.pane, Depth::InputBox)]).ok()?.remove(&self.pane)?.text,
            ),
        }
    }

    fn tmux(&self) -> Tmux {
        Tmux::at(self.socket.clone())
    }

    /// Whether this process runs in the same tmux server.
    pub fn is_around_us(&self) -> bool {
        self.host.is_none() && Tmux::around_us().is_some_and(|socket| socket == self.socket)
    }

    /// Moves the client that this process runs under. `target` is the id of the pane or of its session.
    pub fn switch(&self, target: &str) -> Result<()> {
        let output = crate::base::child::run(
            self.tmux().command().args(["switch-client", "-t", target]),
            b"",
            std::time::Duration::from_secs(8),
        );
        let output = output.map_err(|error| tmux::failed(&error.to_string()))?;
        if output.status.success() { Ok(()) } else { Err(tmux::failed(String::from_utf8_lossy(&output.stderr).trim())) }
    }

    /// A new client. Inside another server, tmux would refuse to nest if it knew.
    pub fn client(&self, target: &str) -> Command {
        if let Some((name, host_info)) = self.host.as_ref().and_then(|(name, info)| info.hosts.get_key_value(name)) {
            return hosts::attach_command(name, &host_info.host, &self.socket, target);
        }
        let mut command = self.tmux().command();
        command.args(["attach-session", "-t", target]).env_remove("TMUX");
        command
    }
}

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
    if place.is_around_us() {
        place.switch(&target)
    } else if std::io::stdin().is_terminal() {
        Err(Error::failed(format!("cannot start the client: {}", place.client(&target).exec())))
    } else {
        Err(Error::usage("attach needs a terminal").hint("`ensemble status` works without one"))
    }
}
