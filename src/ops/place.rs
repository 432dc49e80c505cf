//! Where an agent's pane is, on this computer or a host: to read its screen, or to go there.

use std::path::PathBuf;
use std::process::Command;

use serde::{Deserialize, Serialize};

use crate::base::error::Result;
use crate::base::names::{HostName, PaneId};
use crate::machine::context::TeamContext;
use crate::machine::hosts::{self, HostCall};
use crate::model::pane::Depth;
use crate::model::secrets::{Redacted, Secrets};
use crate::model::snapshot::{ObservedAgent, Snapshot};
use crate::model::team::Team;
use crate::model::team_info::TeamInfo;
use crate::store::environment::Environments;
use crate::sys::tmux::{self, Tmux};

/// A pane, and how to reach it.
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
    type Reply = Option<Redacted>;

    fn run(self, ctx: &mut TeamContext, _: &Team) -> Result<Option<Redacted>> {
        Ok(Place { socket: ctx.tmux.socket.clone(), pane: self.0, host: None }.screen(&Environments::own().secrets()))
    }
}

impl Place {
    pub fn of(info: &TeamInfo, snapshot: &Snapshot, observed: &ObservedAgent) -> Option<Place> {
        let (socket, pane) = (snapshot.tmux_state(&observed.host)?.socket.to_path_buf(), observed.pane.as_ref()?.id);
        Some(Place { socket, pane, host: observed.host.clone().map(|host| (host, Box::new(info.clone()))) })
    }

    pub fn screen(&self, secrets: &Secrets) -> Option<Redacted> {
        let text = match &self.host {
            Some((host, info)) => {
                hosts::call_host(info, host, None, &Capture(self.pane), Default::default()).ok()?.0?.into()
            }
            None => {
                self.tmux()
                    .with_short_timeout()
                    .capture(None, &[(self.pane, Depth::InputBox)])
                    .ok()?
                    .remove(&self.pane)?
                    .text
            }
        };
        Some(secrets.redact_screen(&text))
    }

    fn tmux(&self) -> Tmux {
        Tmux::at(self.socket.clone())
    }

    /// Whether this process runs in the same tmux server.
    pub fn is_in_same_server(&self) -> bool {
        self.host.is_none() && Tmux::enclosing_socket().is_some_and(|socket| socket == self.socket)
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

    /// The command for a new tmux client. `TMUX` is hidden from it, since tmux refuses to nest.
    pub fn client(&self, target: &str) -> Command {
        if let Some((name, host_info)) = self.host.as_ref().and_then(|(name, info)| info.hosts.get_key_value(name)) {
            return hosts::attach_command(name, &host_info.host, &self.socket, target);
        }
        let mut command = self.tmux().command();
        command.args(["attach-session", "-t", target]).env_remove("TMUX");
        command
    }
}
