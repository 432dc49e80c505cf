//! What ensemble keeps on disk: one private folder for each team.

pub mod environment;
mod ledger;
pub mod server;
mod team_info;

use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::base::error::{Context, Error, Result};
use crate::base::names::{LaunchId, TeamName};
use crate::model::phase_progress::PhaseProgress;
use crate::model::team_info::TeamInfo;

pub use ledger::{HostNote, Ledger};

const LOCK_WAIT: Duration = Duration::from_secs(60);
const LOG_LIMIT: u64 = 64 << 10;

/// `ENSEMBLE_STATE_DIR`, else `$XDG_STATE_HOME/ensemble`.
pub fn root() -> Result<PathBuf> {
    let root = root_for(|key| {
        std::env::var_os(key).or_else(|| std::env::home_dir().filter(|_| key == "HOME").map(Into::into))
    });
    let root =
        root.ok_or_else(|| Error::usage("there is no home folder to keep state in").hint("set ENSEMBLE_STATE_DIR"))?;
    std::path::absolute(&root).context(|| format!("find {}", root.display()))
}

/// The state folder of a process with these variables.
pub fn root_for(variable: impl Fn(&str) -> Option<std::ffi::OsString>) -> Option<PathBuf> {
    let path = |key: &str| variable(key).filter(|value| !value.is_empty()).map(PathBuf::from);
    let xdg = || {
        path("XDG_STATE_HOME").filter(|path| path.is_absolute()).or_else(|| Some(path("HOME")?.join(".local/state")))
    };
    path("ENSEMBLE_STATE_DIR").or_else(|| Some(xdg()?.join("ensemble")))
}

/// Free bytes on the disk that holds `path`.
#[allow(clippy::useless_conversion, reason = "the types differ between systems")]
pub fn room_left(path: &Path) -> Option<u64> {
    nix::sys::statvfs::statvfs(path)
        .ok()
        .map(|disk| u64::from(disk.blocks_available()) * u64::from(disk.fragment_size()))
}

/// Every team that has a folder, up or down.
pub fn team_dirs() -> Result<Vec<TeamDir>> {
    let teams = root()?.join("teams");
    let mut paths: Vec<PathBuf> = match fs::read_dir(&teams) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        entries => {
            entries.context(|| format!("read {}", teams.display()))?.flatten().map(|entry| entry.path()).collect()
        }
    };
    paths.sort();
    Ok(paths.into_iter().filter(|path| path.is_dir()).map(TeamDir).collect())
}

#[derive(Clone, Debug)]
pub struct TeamDir(PathBuf);

/// Held until it is dropped, or its process dies.
pub struct Lock(File);

impl Lock {
    /// A child that is given the file holds the lock in this process's place.
    pub fn into_file(self) -> File {
        self.0
    }
}

impl TeamDir {
    pub fn of(team: &TeamName) -> Result<TeamDir> {
        Ok(TeamDir(root()?.join("teams").join(&**team)))
    }

    /// A guest has a state folder of its own, so that it cannot meet a team of this machine that has its name.
    pub fn on_host(info: &TeamInfo) -> Result<TeamDir> {
        Ok(TeamDir(root()?.join("guests").join(&*info.id).join("teams").join(&*info.name)))
    }

    pub fn at(path: &Path) -> TeamDir {
        TeamDir(path.to_owned())
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// The state folder that it is in.
    pub fn root(&self) -> Option<&Path> {
        self.0.ancestors().nth(2)
    }

    /// Returns a folder that holds only `ensemble`, a link to this program.
    pub fn link_program(&self, program: &Path) -> io::Result<PathBuf> {
        let folder = self.0.join("bin");
        let link = folder.join("ensemble");
        if fs::read_link(&link).ok().as_deref() != Some(program) {
            DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
            let _ = fs::remove_file(draft_of(&link));
            std::os::unix::fs::symlink(program, draft_of(&link))?;
            fs::rename(draft_of(&link), link)?;
        }
        Ok(folder)
    }

    /// What happened with no command running.
    pub fn log(&self) -> PathBuf {
        self.0.join("supervisor.log")
    }

    /// Adds a line to the log, which starts over when it is full.
    pub fn note(&self, line: &str) {
        let path = self.log();
        let is_full = path.metadata().is_ok_and(|metadata| metadata.len() > LOG_LIMIT);
        let file = File::options().create(true).write(true).append(!is_full).truncate(is_full).mode(0o600).open(path);
        let _ = file.and_then(|mut file| writeln!(file, "{} {line}", jiff::Timestamp::now()));
    }

    pub fn worktrees(&self) -> PathBuf {
        self.0.join("worktrees")
    }

    /// Files from removed worktrees that existed nowhere else. Only the user deletes these.
    pub fn saved(&self) -> PathBuf {
        self.0.join("saved")
    }

    /// Launchers wait while this file is locked.
    pub fn gate(&self) -> PathBuf {
        self.0.join("gate")
    }

    /// Files that live for a moment: launchers' orders, and text on its way to tmux.
    pub fn transit(&self) -> PathBuf {
        self.0.join("transit")
    }

    /// What an agent's pane held when it was closed.
    pub fn last_output(&self, agent: &str) -> PathBuf {
        self.0.join("output").join(agent)
    }

    /// The launcher removes its order as it starts the agent.
    pub fn order(&self, launch: &LaunchId) -> PathBuf {
        self.transit().join(&**launch)
    }

    /// It exists once the program of this launch has asked `ensemble mcp` for its tools.
    pub fn tools_listed(&self, launch: &LaunchId) -> PathBuf {
        self.order(launch).with_extension("tools")
    }

    /// The team's lock. Whoever observes in order to act holds it until the acting is done.
    pub fn lock(&self) -> Result<Lock> {
        lock_file(&self.0.join("lock"), LOCK_WAIT)?.ok_or_else(|| {
            Error::failed(format!(
                "another ensemble has held the lock in {} for {} s",
                self.0.display(),
                LOCK_WAIT.as_secs()
            ))
            .hint("wait for it, or end it if it is stopped or stuck")
        })
    }

    /// The team's lock, if it is free just now.
    pub fn try_lock(&self) -> Option<Lock> {
        lock_file(&self.0.join("lock"), Duration::ZERO).ok()?
    }

    /// The claim to be the team's one supervisor.
    pub fn lock_supervisor(&self) -> Result<Option<Lock>> {
        lock_file(&self.0.join("supervisor.lock"), Duration::from_millis(200))
    }

    /// The claim to be the one process that posts the team's events.
    pub fn lock_sender(&self, wait: Duration) -> Result<Option<Lock>> {
        lock_file(&self.0.join("courier.lock"), wait)
    }

    /// The start of the names of the files of one run of a phase's check. No other run has the same.
    pub fn check(&self, phase_progress: &PhaseProgress) -> PathBuf {
        self.transit().join(format!("check-{}-{}", phase_progress.serial, phase_progress.check_began.0))
    }

    pub fn lock_check(&self, phase_progress: &PhaseProgress) -> Result<Option<Lock>> {
        lock_file(&self.check(phase_progress), Duration::from_millis(200))
    }

    pub fn is_check_running(&self, phase_progress: &PhaseProgress) -> bool {
        File::open(self.check(phase_progress)).is_ok_and(|file| file.try_lock_shared().is_err())
    }

    /// Held from the start of a landing's check to its end, and while a worktree is discarded.
    pub fn lock_landing(&self, wait: Duration) -> Result<Option<Lock>> {
        lock_file(&self.0.join("landing.lock"), wait)
    }

    pub fn close_gate(&self) -> Result<Option<Lock>> {
        lock_file(&self.gate(), Duration::from_secs(5))
    }

    /// Removes everything that may hold a secret.
    pub fn remove_secrets(&self) -> Result<()> {
        let file = environment::file(self);
        let removals = [fs::remove_file(&file), fs::remove_file(draft_of(&file)), fs::remove_dir_all(self.transit())];
        let failure =
            removals.into_iter().filter_map(Result::err).find(|error| error.kind() != io::ErrorKind::NotFound);
        failure.map_or(Ok(()), Err).context(|| format!("remove the private files in {}", self.0.display()))
    }
}

fn lock_file(path: &Path, wait: Duration) -> Result<Option<Lock>> {
    let deadline = Instant::now() + wait;
    loop {
        let file = private_file(path, false).context(|| format!("open {}", path.display()))?;
        match file.try_lock() {
            // The folder may have been removed while we waited, and a lock on a removed file excludes nobody.
            Ok(()) if file.metadata().ok().map(|own| own.ino()) == path.metadata().ok().map(|named| named.ino()) => {
                return Ok(Some(Lock(file)));
            }
            Err(TryLockError::Error(error)) => return Err(error).context(|| format!("lock {}", path.display())),
            _ if Instant::now() >= deadline => return Ok(None),
            _ => std::thread::sleep(Duration::from_millis(2)),
        }
    }
}

/// Opens a file that only its owner can read, making it and its folders if need be.
fn private_file(path: &Path, truncate: bool) -> io::Result<File> {
    let open = || OpenOptions::new().write(true).create(true).truncate(truncate).mode(0o600).open(path);
    match (open(), path.parent()) {
        (Err(error), Some(folder)) if error.kind() == io::ErrorKind::NotFound => {
            DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
            open()
        }
        (file, _) => file,
    }
}

pub fn write_private(path: &Path, bytes: &[u8]) -> Result<()> {
    private_file(path, true).and_then(|mut file| file.write_all(bytes)).context(|| format!("write {}", path.display()))
}

fn draft_of(path: &Path) -> PathBuf {
    path.with_extension("new")
}

/// A reader sees the old content or the new, never a part.
pub fn replace_private(path: &Path, bytes: &[u8]) -> Result<()> {
    write_private(&draft_of(path), bytes)?;
    fs::rename(draft_of(path), path).context(|| format!("write {}", path.display()))
}
