//! A team's identity, where it runs, and whether it is up.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::mark::{HOST_PREFIX, is_on_host};
use super::ports::Ports;
use super::process::ProcessId;
use super::team::host::Host;
use super::team::layout::Size;
use super::team::{Overrides, Team};
use crate::base::error::{Error, Result};
use crate::base::names::{HostName, Location, TeamId, TeamName};
use crate::base::os_text::StoredPath;
use crate::base::text::suggestion;
use crate::base::time::Time;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TeamInfo {
    pub id: TeamId,
    pub name: TeamName,
    pub manifest: StoredPath,
    pub socket: StoredPath,
    /// The tmux server that last held the team's panes.
    pub server: Option<ProcessId>,
    pub last_session: Option<LastSession>,
    /// The terminal's size when the team was created.
    pub size: Size,
    pub overrides: Overrides,
    /// Those that it had when it went down, for `--resume`.
    pub last_overrides: Option<Overrides>,
    pub ports: Ports,
    state: TeamState,
    /// When it came up.
    pub began: Time,
    /// `run` waits for its agents to be done.
    pub is_run: bool,
    /// The team of the agent that brought it up.
    pub started_by: Option<TeamId>,
    /// The hosts on which it may have something, even those that have left the manifest.
    pub hosts: BTreeMap<HostName, HostInfo>,
}

/// Only the methods of `TeamInfo` change it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum TeamState {
    Up,
    /// A `down` is at work, so `apply` and the supervisor give way. If that `down` dies, the next pass reopens the team.
    Closing,
    /// A `down` has missed a host. Nothing is restarted or delivered until another `down`, or an `apply`.
    AwaitingHosts,
    Down,
}

/// The session that a team last had. It is remembered beyond `down`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LastSession {
    pub name: String,
    /// The tmux server that held it, while the team is up.
    pub server: Option<i32>,
}

/// The part of a team that is on one host.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HostInfo {
    pub host: Host,
    /// What its panes are marked with. It is not random, so they are found again after a lost state folder.
    pub id: TeamId,
    /// Something has been started there, so it must be cleared before it is forgotten.
    pub is_used: bool,
}

impl TeamInfo {
    pub fn new(id: TeamId, name: TeamName, manifest: &Path, socket: &Path, began: Time) -> TeamInfo {
        let (manifest, socket) = (StoredPath(manifest.to_owned()), StoredPath(socket.to_owned()));
        TeamInfo {
            id,
            name,
            manifest,
            socket,
            server: None,
            last_session: None,
            size: Size::default(),
            overrides: Overrides::default(),
            last_overrides: None,
            ports: Ports::new(),
            state: TeamState::Up,
            began,
            is_run: false,
            started_by: None,
            hosts: BTreeMap::new(),
        }
    }

    pub fn state(&self) -> TeamState {
        self.state
    }

    /// Rebuilds the value that `team.json` holds.
    pub fn restore(self, state: TeamState) -> TeamInfo {
        TeamInfo { state, ..self }
    }

    /// From the first `apply` to the end of `down`, whether or not anything runs.
    pub fn is_up(&self) -> bool {
        self.state != TeamState::Down
    }

    pub fn is_closing(&self) -> bool {
        matches!(self.state, TeamState::Closing | TeamState::AwaitingHosts)
    }

    pub fn begin_closing(&mut self) {
        self.state = TeamState::Closing;
    }

    /// All that a `down` could reach is closed.
    pub fn await_hosts(&mut self) {
        if self.state == TeamState::Closing {
            self.state = TeamState::AwaitingHosts;
        }
    }

    /// A `down` was held back or interrupted. What it has not closed goes on as a team.
    pub fn reopen(&mut self) {
        if self.state == TeamState::Closing {
            self.state = TeamState::Up;
        }
    }

    pub fn finish_closing(&mut self) {
        let overrides = Overrides { name: None, ..self.overrides.clone() };
        if overrides != Overrides::default() {
            self.last_overrides = Some(overrides);
        }
        (self.state, self.server, self.overrides) = (TeamState::Down, None, Overrides::default());
        self.ports.clear();
        if let Some(last) = &mut self.last_session {
            last.server = None;
        }
    }

    /// A team as its first `apply` plans for it, before it is up.
    pub fn before_start(&self) -> TeamInfo {
        self.clone().restore(TeamState::Down)
    }

    /// The team as its panes in that location are marked.
    pub fn on(&self, location: &Location) -> Cow<'_, TeamInfo> {
        let Some((name, host_info)) = location.as_ref().and_then(|name| self.hosts.get_key_value(name)) else {
            return Cow::Borrowed(self);
        };
        let manifest = format!("{HOST_PREFIX}{name}");
        Cow::Owned(TeamInfo {
            size: self.size,
            ..TeamInfo::new(host_info.id.clone(), self.name.clone(), manifest.as_ref(), "".as_ref(), self.began)
        })
    }

    /// The team's name, else the first of NAME-2, NAME-3 and so on that is free.
    pub fn session_name(&self, is_taken: impl Fn(&str) -> bool) -> String {
        let mut names =
            std::iter::once(self.name.to_string()).chain((2..).map(|number| format!("{}-{number}", self.name)));
        names.find(|name| !is_taken(name)).unwrap_or_default()
    }

    /// Whether this is the part, on this machine, of a team that is run from another.
    pub fn is_on_host(&self) -> bool {
        is_on_host(&self.manifest)
    }

    pub fn refuse_on_host(self) -> Result<TeamInfo> {
        let error = || {
            Error::usage(format!("team {} is run from another machine", self.name))
                .hint("on a host, agents can `send` and say `done`; everything else is done where the manifest is")
        };
        if self.is_on_host() { Err(error()) } else { Ok(self) }
    }

    /// Takes in the hosts that the team uses, as it declares them. `host_name` is this computer's.
    pub fn add_hosts(&mut self, team: &Team, host_name: &std::ffi::OsStr) {
        self.hosts.retain(|_, host_info| host_info.is_used);
        let in_use = team.hosts_in_use();
        for (name, host) in &team.hosts {
            if let Some(known) = self.hosts.get_mut(name) {
                known.host = host.clone();
            } else if in_use.contains(name) {
                let paths = [host_name, self.manifest.as_os_str()].map(std::ffi::OsStr::as_encoded_bytes);
                let id = TeamId::of_parts(&[paths[0], paths[1], self.name.as_bytes(), name.as_bytes()]);
                self.hosts.insert(name.clone(), HostInfo { host: host.clone(), id, is_used: false });
            }
        }
    }

    pub fn hosts_where(&self, is_wanted: impl Fn(&HostName, &HostInfo) -> bool) -> BTreeMap<HostName, Host> {
        let wanted = self.hosts.iter().filter(|(name, known)| is_wanted(name, known));
        wanted.map(|(name, known)| (name.clone(), known.host.clone())).collect()
    }

    /// Forgets hosts without clearing them.
    pub fn abandon(&mut self, hosts: &[HostName]) -> Result<()> {
        if let Some(name) = hosts.iter().find(|name| !self.hosts.contains_key(*name)) {
            let mut error = Error::usage(format!("team {} has nothing on a host `{name}`", self.name));
            error.hints.extend(suggestion(name, self.hosts.keys().map(|name| &**name)));
            return Err(error);
        }
        self.hosts.retain(|name, _| !hosts.contains(name));
        Ok(())
    }
}
