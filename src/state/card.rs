//! Who a team is and where it runs. It is apart from the ledger so that teams can be found without opening each
//! one's database, and so that a damaged ledger does not lose the team.

use std::io;

use serde::{Deserialize, Serialize};

use super::TeamDir;
use crate::base::error::{Class, Context, Error, Result};
use crate::base::names::{TeamId, TeamName};
use crate::base::os_text::StoredPath;
use crate::base::time::Time;
use crate::manifest::Overrides;
use crate::process::ProcessId;
use crate::team::layout::Size;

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
