//! `team.json`. It is apart from the ledger so that teams can be found without opening each one's database, and so
//! that a damaged ledger does not lose the team.

use std::io;

use super::TeamDir;
use super::stored::StoredTeamInfo;
use crate::base::error::{Class, Context, Error, Result};
use crate::model::team_info::TeamInfo;

/// How a `TeamInfo` is read and written.
pub trait TeamInfoFile {
    /// A damaged file counts as lost: the marks in tmux can replace it.
    fn read(dir: &TeamDir) -> Result<Option<TeamInfo>>;

    fn write(&self, dir: &TeamDir) -> Result<()>;

    fn from_json(bytes: &[u8]) -> Option<TeamInfo>;

    fn to_json(&self) -> String;
}

impl TeamInfoFile for TeamInfo {
    fn read(dir: &TeamDir) -> Result<Option<TeamInfo>> {
        let path = dir.info_file();
        let bytes = match dir.disk.read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            bytes => bytes.context(|| format!("read {}", path.display()))?,
        };
        let json: serde_json::Value = serde_json::from_slice(&bytes).unwrap_or_default();
        match json["format"].as_u64() {
            Some(format) if format > u64::from(StoredTeamInfo::FORMAT) => Err(newer_format(&path, format)),
            _ => Ok(TeamInfo::from_json(&bytes)),
        }
    }

    fn from_json(bytes: &[u8]) -> Option<TeamInfo> {
        serde_json::from_slice::<StoredTeamInfo>(bytes).ok().map(TeamInfo::from)
    }

    fn to_json(&self) -> String {
        serde_json::to_string(&StoredTeamInfo::from(self)).unwrap_or_default()
    }

    fn write(&self, dir: &TeamDir) -> Result<()> {
        dir.disk.replace(&dir.info_file(), self.to_json().as_bytes())
    }
}

pub fn newer_format(path: &std::path::Path, format: u64) -> Error {
    Error::failed(format!("{} has format {format}, from a newer ensemble than this one", path.display()))
        .hint("upgrade ensemble; nothing was changed")
        .of(Class::Newer)
}
