//! The state folder, in memory. The ledger is a real SQLite database.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Once;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use ensemble::base::clock::Clock;
use ensemble::base::error::{Context, Result};
use ensemble::base::time::Time;
use ensemble::store::disk::{Disk, Lock, LockMode, Stamp};
use rusqlite::ffi;
use rusqlite::{Connection, OpenFlags};

use crate::tasks::{sleep, step, wait_for};
use crate::world::{World, trace, with};

pub const TEAM_FOLDER: &str = "/state/teams/app";

pub struct SimulatedDisk;

#[derive(Default)]
pub struct Files {
    pub by_path: BTreeMap<PathBuf, File>,
    pub is_full: bool,
    /// The tasks that hold each lock.
    locks: BTreeMap<PathBuf, Vec<(usize, LockMode)>>,
    commits: u64,
}

pub struct File {
    pub bytes: Vec<u8>,
    inode: u64,
    /// SQLite's name for the database in this file, and a connection that keeps it in memory.
    pub database: Option<(String, Connection)>,
}

impl Files {
    pub fn ledger(&self) -> Option<&Connection> {
        Some(&self.by_path.get(&Path::new(TEAM_FOLDER).join("ledger.db"))?.database.as_ref()?.1)
    }

    pub fn holds_team_lock(&self, task: usize) -> bool {
        let holders = self.locks.get(&Path::new(TEAM_FOLDER).join("lock"));
        holders.is_some_and(|holders| holders.iter().any(|(holder, _)| *holder == task))
    }

    fn can_lock(&self, path: &Path, mode: LockMode) -> bool {
        let shares = |(_, held): &(usize, LockMode)| mode == LockMode::Shared && *held == LockMode::Shared;
        self.locks.get(path).is_none_or(|holders| holders.iter().all(shares))
    }
}

impl World {
    fn write_file(&mut self, path: &Path, bytes: &[u8]) -> io::Result<()> {
        if self.files.is_full {
            return Err(io::Error::other("No space left on device"));
        }
        trace!(self, "writes {}", path.display());
        self.check_effect("write a file");
        if !path.ends_with("environment.json") {
            self.check_secret(&String::from_utf8_lossy(bytes), "a file");
        }
        let file = File { bytes: bytes.to_vec(), inode: self.number(), database: None };
        self.files.by_path.insert(path.to_owned(), file);
        self.note_change();
        Ok(())
    }

    /// A task cannot give way inside a transaction, so this is where it dies between two.
    fn may_commit(&mut self) -> bool {
        if self.one_in(self.odds.death) {
            self.kill_task(self.task_id());
        }
        let may_commit = !self.files.is_full && !self.task().is_killed;
        if may_commit {
            self.check_effect("write to the ledger");
            self.files.commits += 1;
            self.note_change();
        }
        may_commit
    }
}

impl Clock for SimulatedDisk {
    fn now(&self) -> Time {
        with(|world| world.time())
    }

    fn sleep(&self, duration: Duration) {
        with(|world| world.check_unlocked("sleeps"));
        sleep(duration.as_millis() as i64);
    }

    fn fill_random(&self, bytes: &mut [u8]) -> Result<()> {
        with(|world| world.rng.fill(bytes));
        Ok(())
    }
}

impl Disk for SimulatedDisk {
    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        if path.ends_with("team.json") {
            step();
        }
        with(|world| Some(world.files.by_path.get(path)?.bytes.clone())).ok_or(io::ErrorKind::NotFound.into())
    }

    fn replace(&self, path: &Path, bytes: &[u8]) -> Result<()> {
        step();
        with(|world| world.write_file(path, bytes)).context(|| format!("write {}", path.display()))
    }

    fn log(&self, _: &Path, line: &str) {
        with(|world| {
            trace!(world, "logs: {line}");
            world.check_secret(line, "the log");
        });
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        step();
        with(|world| {
            let file = world.files.by_path.remove(from).ok_or(io::ErrorKind::NotFound)?;
            world.check_effect("rename a file");
            world.files.by_path.insert(to.to_owned(), file);
            world.note_change();
            Ok(())
        })
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        step();
        with(|world| {
            let before = world.files.by_path.len();
            world.files.by_path.retain(|file, _| !file.starts_with(path));
            if world.files.by_path.len() == before {
                return Err(io::ErrorKind::NotFound.into());
            }
            world.check_effect("remove a file");
            world.note_change();
            Ok(())
        })
    }

    fn stamp(&self, path: &Path) -> Option<Stamp> {
        with(|world| stamp(world, path))
    }

    fn lock(&self, path: &Path, mode: LockMode, wait: Duration) -> Result<Option<Lock>> {
        let (wanted, deadline) = (path.to_owned(), with(|world| world.now) + wait.as_millis() as i64);
        let is_free = move |world: &World| world.files.can_lock(&wanted, mode);
        while !wait_for(deadline - with(|world| world.now), is_free.clone()) {
            if with(|world| world.now >= deadline) {
                return Ok(None);
            }
        }
        Ok(Some(with(|world| {
            let task = world.task_id();
            world.files.locks.entry(path.to_owned()).or_default().push((task, mode));
            Lock::new(Held { path: path.to_owned(), task })
        })))
    }

    fn open_database(&self, path: &Path) -> rusqlite::Result<Connection> {
        /// Databases in memory are shared by name across the whole test program.
        static DATABASES: AtomicU64 = AtomicU64::new(0);
        static CONFIGURED: Once = Once::new();
        // Counting its memory makes SQLite's threads wait for each other.
        // SAFETY: every use of SQLite in the simulator comes through here first.
        CONFIGURED.call_once(|| _ = unsafe { ffi::sqlite3_config(ffi::SQLITE_CONFIG_MEMSTATUS, 0) });
        let open = |name: &str| Connection::open_with_flags(name, OpenFlags::default());
        let mut db = with(|world| {
            let file = world.files.by_path.get_mut(path).ok_or(rusqlite::Error::InvalidPath(path.to_owned()))?;
            if file.database.is_none() {
                let name = format!("file:/{}?vfs=memdb", DATABASES.fetch_add(1, Ordering::Relaxed));
                file.database = Some((name.clone(), open(&name)?));
            }
            open(&file.database.as_ref().unwrap().0)
        })?;
        db.commit_hook(Some(|| !with(World::may_commit)))?;
        Ok(db)
    }
}

pub fn stamp(world: &World, path: &Path) -> Option<Stamp> {
    let files = &world.files;
    let inode = match files.by_path.get(path) {
        Some(file) => file.inode,
        None if path.ends_with("ledger.db-wal") => files.commits,
        None if files.by_path.keys().chain(files.locks.keys()).any(|file| file != path && file.starts_with(path)) => 0,
        None => return None,
    };
    Some(Stamp { inode, length: 0, changed: (0, 0) })
}

struct Held {
    path: PathBuf,
    task: usize,
}

impl Drop for Held {
    fn drop(&mut self) {
        with(|world| {
            let holders = world.files.locks.entry(self.path.clone()).or_default();
            if let Some(at) = holders.iter().position(|(task, _)| *task == self.task) {
                holders.remove(at);
            }
        });
    }
}
