//! What `serve` keeps in the state folder: its token, and a file for each server that runs.

use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::disk::{Disk, LockMode, SystemDisk};
use super::{replace_private, root};
use crate::base::digest::random_hex;
use crate::base::error::{Context, Result};
use crate::model::process::ProcessId;
use crate::sys::process::{self, ProcessIdExt};

pub const USUAL_PORT: u16 = 7373;

#[derive(Serialize, Deserialize)]
pub struct ServerInfo {
    pub port: u16,
    pub process: Option<ProcessId>,
}

/// The stored token and its file. One is made if there is none, or if others could read it.
pub fn token() -> Result<(String, PathBuf)> {
    let file = root()?.join("token");
    let _lock = SystemDisk.lock(&file.with_extension("lock"), LockMode::Exclusive, Duration::from_secs(5))?;
    let is_private = file.metadata().is_ok_and(|metadata| metadata.permissions().mode() & 0o077 == 0);
    if is_private
        && let Ok(token) = std::fs::read_to_string(&file)
        && !token.trim().is_empty()
    {
        return Ok((token.trim().to_owned(), file));
    }
    let token = random_hex::<32>()?;
    replace_private(&file, format!("{token}\n").as_bytes()).map(|()| (token, file))
}

impl ServerInfo {
    fn file(port: u16) -> Result<PathBuf> {
        Ok(root()?.join("servers").join(format!("{port}.json")))
    }

    pub fn write(port: u16) -> Result<()> {
        let process = process::inspect(std::process::id().cast_signed()).map(|process| process.id);
        replace_private(
            &ServerInfo::file(port)?,
            &serde_json::to_vec(&ServerInfo { port, process }).unwrap_or_default(),
        )
    }

    pub fn remove(port: u16) -> Result<()> {
        std::fs::remove_file(ServerInfo::file(port)?).context(|| "remove the server's file".into())
    }

    /// The servers whose process is alive.
    pub fn all() -> Vec<ServerInfo> {
        let files = root().ok().and_then(|root| root.join("servers").read_dir().ok()).into_iter().flatten().flatten();
        let servers =
            files.filter_map(|file| serde_json::from_slice::<ServerInfo>(&std::fs::read(file.path()).ok()?).ok());
        servers.filter(|server| server.process.is_some_and(|process| process.is_alive())).collect()
    }
}
