//! What ensemble keeps on disk: one private folder for each team.

mod backlog;
pub mod disk;
pub mod environment;
mod inbox;
mod json_file;
mod ledger;
pub mod server;
mod stored;
mod team_info;
mod usage;

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::base::error::{Context, Error, Result};
use crate::base::names::{LaunchId, TeamName};
use crate::model::phase_progress::PhaseProgress;
use crate::model::secrets::Redacted;
use crate::model::team_info::TeamInfo;
use disk::{Disk, LockMode, SystemDisk, draft_of};

pub use disk::{Lock, replace_private, write_private};
pub use ledger::{HostNote, Ledger};
pub use team_info::TeamInfoFile;

const LOCK_WAIT: Duration = Duration::from_secs(60);
const WORKTREE_WAIT: Duration = Duration::from_secs(30 * 60);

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
    Ok(paths.into_iter().filter(|path| path.is_dir()).map(|path| TeamDir::at(&path)).collect())
}

/// One team's folder, with the paths and the locks in it.
#[derive(Clone)]
pub struct TeamDir {
    path: PathBuf,
    pub disk: &'static dyn Disk,
}

impl TeamDir {
    pub fn of(team: &TeamName) -> Result<TeamDir> {
        Ok(TeamDir::at(&root()?.join("teams").join(&**team)))
    }

    /// The folder for the part of a team that runs on this machine as a host. It is in a state folder of its own, so
    /// that it cannot clash with a local team of the same name.
    pub fn on_host(info: &TeamInfo) -> Result<TeamDir> {
        Ok(TeamDir::at(&root()?.join("guests").join(&*info.id).join("teams").join(&*info.name)))
    }

    pub fn at(path: &Path) -> TeamDir {
        TeamDir::on(&SystemDisk, path)
    }

    pub fn on(disk: &'static dyn Disk, path: &Path) -> TeamDir {
        TeamDir { path: path.to_owned(), disk }
    }

    pub fn exists(&self) -> bool {
        self.disk.stamp(&self.path).is_some()
    }

    fn info_file(&self) -> PathBuf {
        self.path.join("team.json")
    }

    /// The files that change when anything about the team is stored.
    pub fn stored_files(&self) -> [PathBuf; 3] {
        [self.info_file(), self.path.join("ledger.db-wal"), self.backlog_file()]
    }

    fn lock_file(&self, path: &Path, wait: Duration) -> Result<Option<Lock>> {
        self.disk.lock(path, LockMode::Exclusive, wait)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The state folder that it is in.
    pub fn root(&self) -> Option<&Path> {
        self.path.ancestors().nth(2)
    }

    /// Returns a folder that holds only `ensemble`, a link to this program.
    pub fn link_program(&self, program: &Path) -> io::Result<PathBuf> {
        let folder = self.path.join("bin");
        let link = folder.join("ensemble");
        if fs::read_link(&link).ok().as_deref() != Some(program) {
            DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
            let _ = fs::remove_file(draft_of(&link));
            std::os::unix::fs::symlink(program, draft_of(&link))?;
            fs::rename(draft_of(&link), link)?;
        }
        Ok(folder)
    }

    /// The log of what happened while no command was running.
    pub fn log(&self) -> PathBuf {
        self.path.join("supervisor.log")
    }

    /// Adds a line to the log.
    pub fn note(&self, line: &str) {
        self.disk.log(&self.log(), &environment::Environments::read(self).credentials().redact(line));
    }

    pub fn worktrees(&self) -> PathBuf {
        self.path.join("worktrees")
    }

    /// On a host: the repository that worktrees are made from, for agents that have no clone there.
    pub fn own_repository(&self) -> PathBuf {
        self.path.join("repository")
    }

    /// Files from removed worktrees that existed nowhere else. Only the user deletes these.
    pub fn saved(&self) -> PathBuf {
        self.path.join("saved")
    }

    /// Launchers wait while this file is locked.
    pub fn gate(&self) -> PathBuf {
        self.path.join("gate")
    }

    /// Files that live for a moment: launchers' orders, and text on its way to tmux.
    pub fn transit(&self) -> PathBuf {
        self.path.join("transit")
    }

    /// The empty files that the team's processes hold open, by which they are found.
    pub fn markers(&self) -> PathBuf {
        self.transit().join("markers")
    }

    /// What an agent's pane held when it was closed.
    pub fn last_output(&self, agent: &str) -> PathBuf {
        self.path.join("output").join(agent)
    }

    pub fn keep_output(&self, agent: &str, output: &Redacted) -> Result<()> {
        self.disk.replace(&self.last_output(agent), output.as_bytes())
    }

    /// The private file that tells a launcher what to run. The launcher removes it as it starts the agent.
    pub fn order(&self, launch: &LaunchId) -> PathBuf {
        self.transit().join(&**launch)
    }

    /// The folder for the orders of the panes that this launch has opened.
    pub fn opened_panes(&self, launch: &LaunchId) -> PathBuf {
        self.order(launch).with_extension("panes")
    }

    /// It exists once the program of this launch has asked `ensemble mcp` for its tools.
    pub fn tools_listed(&self, launch: &LaunchId) -> PathBuf {
        self.order(launch).with_extension("tools")
    }

    /// It exists once the program of this launch has printed its `ready` line.
    pub fn ready_line(&self, launch: &LaunchId) -> PathBuf {
        self.order(launch).with_extension("ready")
    }

    pub fn launches(&self) -> PathBuf {
        self.path.join("launches")
    }

    /// What its adapter gives to this launch: hooks, settings and the like.
    pub fn launch_folder(&self, launch: &LaunchId) -> PathBuf {
        self.launches().join(&**launch)
    }

    /// What the hooks of this launch have recorded. It exists if the launch was given hooks.
    pub fn journal(&self, launch: &LaunchId) -> PathBuf {
        self.launch_folder(launch).join("hooks.jsonl")
    }

    /// The team whose folder holds this journal.
    pub fn of_journal(journal: &Path) -> Option<TeamDir> {
        journal.ancestors().nth(3).map(TeamDir::at)
    }

    /// The team's lock. Whoever observes in order to act holds it until the acting is done.
    pub fn lock(&self) -> Result<Lock> {
        self.lock_file(&self.path.join("lock"), LOCK_WAIT)?.ok_or_else(|| {
            Error::failed(format!(
                "another ensemble has held the lock in {} for {} s",
                self.path.display(),
                LOCK_WAIT.as_secs()
            ))
            .hint("wait for it, or end it if it is stopped or stuck")
        })
    }

    /// The team's lock, unless its folder cannot be written to. Then no other command can change anything either.
    pub fn lock_if_writable(&self) -> Result<Option<Lock>> {
        if self.lock_file(&self.path.join("lock"), Duration::ZERO).is_err() { Ok(None) } else { self.lock().map(Some) }
    }

    /// Held from choosing ports until they are stored. It is one lock for all teams, taken after the team's own.
    pub fn lock_ports(&self) -> Result<Lock> {
        let file = self.root().unwrap_or(&self.path).join("ports.lock");
        self.lock_file(&file, LOCK_WAIT)?.ok_or_else(|| {
            Error::failed("the apply of another team is still choosing its ports")
                .hint("wait for it, or end it if it is stuck")
        })
    }

    /// Every `down` holds this while it is at work.
    pub fn lock_closing(&self) -> Result<Option<Lock>> {
        self.disk.lock(&self.path.join("closing.lock"), LockMode::Shared, LOCK_WAIT)
    }

    /// Whether a `down` of the team is running.
    pub fn is_down_at_work(&self) -> bool {
        matches!(self.lock_file(&self.path.join("closing.lock"), Duration::ZERO), Ok(None))
    }

    /// Held while a worktree is made or removed. Whoever needs the team's lock too takes that first.
    pub fn lock_worktrees(&self) -> Result<Lock> {
        self.lock_file(&self.path.join("worktrees.lock"), WORKTREE_WAIT)?.ok_or_else(|| {
            Error::failed("another ensemble is still making or removing a worktree of the team")
                .hint("wait for it, or end it if it is stuck")
        })
    }

    /// Waits until no worktree is being made, so that a caller who needs both locks does not wait under the team's.
    pub fn await_worktrees(&self) -> Result<()> {
        self.lock_worktrees().map(drop)
    }

    /// The claim to be the team's one supervisor.
    pub fn lock_supervisor(&self) -> Result<Option<Lock>> {
        self.lock_file(&self.path.join("supervisor.lock"), Duration::from_millis(200))
    }

    /// The claim to be the one process that posts the team's events.
    pub fn lock_sender(&self, wait: Duration) -> Result<Option<Lock>> {
        self.lock_file(&self.path.join("courier.lock"), wait)
    }

    /// The path that the files of one run of a phase's check start with. Each run has its own.
    pub fn check(&self, phase_progress: &PhaseProgress) -> PathBuf {
        self.transit().join(format!("check-{}-{}", phase_progress.serial, phase_progress.check_began.0))
    }

    pub fn lock_check(&self, phase_progress: &PhaseProgress) -> Result<Option<Lock>> {
        self.lock_file(&self.check(phase_progress), Duration::from_millis(200))
    }

    pub fn is_check_running(&self, phase_progress: &PhaseProgress) -> bool {
        File::open(self.check(phase_progress)).is_ok_and(|file| file.try_lock_shared().is_err())
    }

    /// Held from the start of a landing's check to its end, and while a worktree is discarded.
    pub fn lock_landing(&self, wait: Duration) -> Result<Option<Lock>> {
        self.lock_file(&self.path.join("landing.lock"), wait)
    }

    /// Held while the queue changes or reads that worktree.
    pub fn lock_worktree(&self, name: &str) -> Result<Lock> {
        self.lock_file(&self.transit().join(format!("worktree-{name}.lock")), WORKTREE_WAIT)?
            .ok_or_else(|| Error::failed(format!("another ensemble is still at work in worktree {name}")))
    }

    /// Makes launchers wait until the lock is dropped.
    pub fn close_gate(&self) -> Result<Option<Lock>> {
        self.lock_file(&self.gate(), Duration::from_secs(5))
    }

    /// Removes everything that may hold a secret.
    pub fn remove_secrets(&self) -> Result<()> {
        let file = environment::file(self);
        if environment::Environments::exist(self) {
            let _ = self.disk.replace(&environment::removal_marker(self), b"");
        }
        // The first is the draft of an earlier release.
        let removals =
            [file.with_extension("new"), draft_of(&file), file, self.transit()].map(|path| self.disk.remove(&path));
        let failure =
            removals.into_iter().filter_map(Result::err).find(|error| error.kind() != io::ErrorKind::NotFound);
        failure.map_or(Ok(()), Err).context(|| format!("remove the private files in {}", self.path.display()))
    }
}
