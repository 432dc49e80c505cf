//! Keeps track of tmux clients that outlive the ensemble that started them.
//!
//! A client whose ensemble is killed goes on with its script, though the team's lock is free by then. A listing taken
//! meanwhile would lack the panes that it is about to make. So each client that may change something has a locked file
//! beside the server's socket as its standard error, and a listing first waits for the files of dead callers.
//!
//! The lock lasts exactly as long as the client: it does not pass its standard error to the server, and a server that
//! it starts replaces its own with /dev/null.

use std::ffi::OsString;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::Path;
use std::time::{Duration, Instant};

use tempfile::NamedTempFile;

use crate::sys::process::{self, ProcessIdExt};

/// The locked file for one client. It is removed when it is dropped.
pub fn announce(socket: &Path) -> io::Result<NamedTempFile> {
    let (folder, mut name) = folder_and_prefix(socket).ok_or(io::ErrorKind::InvalidInput)?;
    name.push(format!("{}-", std::process::id()));
    let create = || tempfile::Builder::new().prefix(&name).tempfile_in(folder);
    let file = match create() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            // No server has run yet. tmux makes this folder with the same mode.
            let _ = DirBuilder::new().mode(0o700).create(folder);
            create()?
        }
        file => file?,
    };
    file.as_file().lock()?;
    Ok(file)
}

/// Waits until the clients of dead callers have ended. One that is older than `limit` counts as stuck, and is ignored.
pub fn await_orphans(socket: &Path, limit: Duration) {
    let Some((folder, prefix)) = folder_and_prefix(socket) else { return };
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        if let Some(rest) = entry.file_name().as_encoded_bytes().strip_prefix(prefix.as_encoded_bytes())
            && let Some(caller) = caller_in(rest)
            && !process::inspect(caller).is_some_and(|process| process.id.is_alive())
            && let Ok(metadata) = entry.metadata()
            && metadata.is_file()
            && metadata.uid() == nix::unistd::geteuid().as_raw()
            && let Ok(file) = File::open(entry.path())
        {
            let age = metadata.modified().ok().and_then(|time| time.elapsed().ok()).unwrap_or_default();
            let deadline = Instant::now() + limit.saturating_sub(age);
            while matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)) && Instant::now() < deadline {
                std::thread::sleep(Duration::from_millis(1));
            }
            let _ = fs::remove_file(entry.path());
        }
    }
}

/// A file's name is this prefix, the caller's pid, a dash and a random word.
fn folder_and_prefix(socket: &Path) -> Option<(&Path, OsString)> {
    let mut prefix = OsString::from(".");
    prefix.push(socket.file_name()?);
    prefix.push(".ensemble-");
    Some((socket.parent()?, prefix))
}

fn caller_in(rest_of_name: &[u8]) -> Option<i32> {
    std::str::from_utf8(rest_of_name).ok()?.split_once('-')?.0.parse().ok()
}
