//! Who a team is and where it runs. It is apart from the ledger so that teams can be found without opening each
//! one's database, and so that a damaged ledger does not lose the team.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io;

use serde::{Deserialize, Serialize};

use super::TeamDir;
use crate::base::error::{Class, Context, Error, Result};
use crate::base::names::{HostName, Machine, TeamId, TeamName};
use crate::base::os_text::StoredPath;
use crate::base::text::suggestion;
use crate::base::time::Time;
use crate::process::ProcessId;
use crate::team::Overrides;
use crate::team::Team;
use crate::team::host::Host;
use crate::team::layout::Size;
use crate::tmux::mark::{GUEST, is_guest};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Card {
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
    pub hosts: BTreeMap<HostName, Outpost>,
}

/// The part of a team that is on one host.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outpost {
    pub host: Host,
    /// What its panes are marked with. It is not random, so they are found again after a lost state folder.
    pub id: TeamId,
    /// Something has been started there, so it must be cleared before it is forgotten.
    pub is_used: bool,
}

impl Card {
    pub const FORMAT: u32 = 1;

    pub fn new(id: TeamId, name: TeamName, manifest: &std::path::Path, socket: &std::path::Path) -> Card {
        let (manifest, socket) = (StoredPath(manifest.to_owned()), StoredPath(socket.to_owned()));
        Card {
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
    pub fn on(&self, machine: &Machine) -> Cow<'_, Card> {
        let Some((name, outpost)) = machine.as_ref().and_then(|name| self.hosts.get_key_value(name)) else {
            return Cow::Borrowed(self);
        };
        let manifest = format!("{GUEST}{name}");
        Cow::Owned(Card {
            size: self.size,
            ..Card::new(outpost.id.clone(), self.name.clone(), manifest.as_ref(), "".as_ref())
        })
    }

    /// The team's name, else the first of NAME-2, NAME-3 and so on that is free.
    pub fn session_name(&self, is_taken: impl Fn(&str) -> bool) -> String {
        let mut names =
            std::iter::once(self.name.to_string()).chain((2..).map(|number| format!("{}-{number}", self.name)));
        names.find(|name| !is_taken(name)).unwrap_or_default()
    }

    /// Whether this is the part, on this machine, of a team that is run from another.
    pub fn is_guest(&self) -> bool {
        is_guest(&self.manifest)
    }

    pub fn refuse_guest(self) -> Result<Card> {
        let error = || {
            Error::usage(format!("team {} is run from another machine", self.name))
                .hint("on a host, agents can `send` and say `done`; everything else is done where the manifest is")
        };
        if self.is_guest() { Err(error()) } else { Ok(self) }
    }

    /// Takes in the hosts that the team uses, as it declares them.
    pub fn add_hosts(&mut self, team: &Team) {
        self.hosts.retain(|_, outpost| outpost.is_used);
        let in_use = team.hosts_in_use();
        for (name, host) in &team.hosts {
            if let Some(known) = self.hosts.get_mut(name) {
                known.host = host.clone();
            } else if in_use.contains(name) {
                let here = nix::unistd::gethostname().unwrap_or_default();
                let paths = [&*here, self.manifest.as_os_str()].map(std::ffi::OsStr::as_encoded_bytes);
                let id = TeamId::of_parts(&[paths[0], paths[1], self.name.as_bytes(), name.as_bytes()]);
                self.hosts.insert(name.clone(), Outpost { host: host.clone(), id, is_used: false });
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

    /// A damaged card counts as lost: the marks in tmux can replace it.
    pub fn read(dir: &TeamDir) -> Result<Option<Card>> {
        let path = dir.path().join("team.json");
        let bytes = match std::fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            bytes => bytes.context(|| format!("read {}", path.display()))?,
        };
        let json: serde_json::Value = serde_json::from_slice(&bytes).unwrap_or_default();
        match json["format"].as_u64() {
            Some(format) if format > u64::from(Self::FORMAT) => Err(newer_format(&path, format)),
            _ => Ok(serde_json::from_value(json).ok()),
        }
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }

    pub fn write(&self, dir: &TeamDir) -> Result<()> {
        super::replace_private(&dir.path().join("team.json"), self.to_json().as_bytes())
    }
}

pub(super) fn newer_format(path: &std::path::Path, format: u64) -> Error {
    Error::failed(format!("{} has format {format}, from a newer ensemble than this one", path.display()))
        .hint("upgrade ensemble; nothing was changed")
        .of(Class::Newer)
}
