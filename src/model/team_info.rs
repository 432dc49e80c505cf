//! Who a team is and where it runs. It is apart from the ledger so that teams can be found without opening each
//! one's database, and so that a damaged ledger does not lose the team.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::mark::{HOST_PREFIX, is_on_host};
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
    pub format: u32,
    pub id: TeamId,
    pub name: TeamName,
    pub manifest: StoredPath,
    pub socket: StoredPath,
    /// The tmux server that last held the team's panes.
    pub server: Option<ProcessId>,
    /// The terminal's size when the team was created.
    pub size: Size,
    pub overrides: Overrides,
    /// From the first `apply` to `down`, whether or not anything runs.
    pub up: bool,
    /// A `down` is at work, so a running `apply` must give way.
    pub closing: bool,
    /// When it came up.
    #[serde(default = "Time::now")]
    pub began: Time,
    /// `run` waits for its agents to be done.
    #[serde(default)]
    pub is_run: bool,
    /// The team of the agent that brought it up.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub started_by: Option<TeamId>,
    /// The hosts on which it may have something, even those that have left the manifest.
    #[serde(default)]
    pub hosts: BTreeMap<HostName, HostInfo>,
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
    pub const FORMAT: u32 = 1;

    pub fn new(id: TeamId, name: TeamName, manifest: &std::path::Path, socket: &std::path::Path) -> TeamInfo {
        let (manifest, socket) = (StoredPath(manifest.to_owned()), StoredPath(socket.to_owned()));
        TeamInfo {
            format: Self::FORMAT,
            id,
            name,
            manifest,
            socket,
            server: None,
            size: Size::default(),
            overrides: Overrides::default(),
            up: true,
            closing: false,
            began: Time::now(),
            is_run: false,
            started_by: None,
            hosts: BTreeMap::new(),
        }
    }

    /// The card that its panes on that machine are marked by.
    pub fn on(&self, location: &Location) -> Cow<'_, TeamInfo> {
        let Some((name, host_info)) = location.as_ref().and_then(|name| self.hosts.get_key_value(name)) else {
            return Cow::Borrowed(self);
        };
        let manifest = format!("{HOST_PREFIX}{name}");
        Cow::Owned(TeamInfo {
            size: self.size,
            ..TeamInfo::new(host_info.id.clone(), self.name.clone(), manifest.as_ref(), "".as_ref())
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

    /// Takes in the hosts that the team uses, as it declares them.
    pub fn add_hosts(&mut self, team: &Team) {
        self.hosts.retain(|_, host_info| host_info.is_used);
        let in_use = team.hosts_in_use();
        for (name, host) in &team.hosts {
            if let Some(known) = self.hosts.get_mut(name) {
                known.host = host.clone();
            } else if in_use.contains(name) {
                let here = nix::unistd::gethostname().unwrap_or_default();
                let paths = [&*here, self.manifest.as_os_str()].map(std::ffi::OsStr::as_encoded_bytes);
                let id = TeamId::of_parts(&[paths[0], paths[1], self.name.as_bytes(), name.as_bytes()]);
                self.hosts.insert(name.clone(), HostInfo { host: host.clone(), id, is_used: false });
            }
        }
    }

    /// Forgets hosts without clearing them.
    pub fn abandon(&mut self, hosts: &[HostName]) -> Result<()> {
        match hosts.iter().find(|name| !self.hosts.contains_key(*name)) {
            Some(name) => Err(suggestion(name, self.hosts.keys().map(|name| &**name))
                .into_iter()
                .fold(Error::usage(format!("team {} has nothing on a host `{name}`", self.name)), Error::hint)),
            None => {
                self.hosts.retain(|name, _| !hosts.contains(name));
                Ok(())
            }
        }
    }
}
