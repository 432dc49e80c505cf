//! The store's seam: the few things that it asks of a file system. The simulator keeps them in memory.

use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, Instant};

use rusqlite::{Connection, OpenFlags};

use crate::base::clock::{Clock, SystemClock};
use crate::base::error::{Context, Result};
use crate::base::time::Time;

const LOG_LIMIT: u64 = 64 << 10;

pub trait Disk: Clock {
    fn read(&self, path: &Path) -> io::Result<Vec<u8>>;

    /// Writes a private file. A reader sees the old content or the new, never a part.
    fn replace(&self, path: &Path, bytes: &[u8]) -> Result<()>;

    /// Adds a line to a log, which starts over when it is full.
    fn log(&self, path: &Path, line: &str);

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;

    /// Removes a file, or a folder with all that is in it.
    fn remove(&self, path: &Path) -> io::Result<()>;

    /// `None` if there is no such file.
    fn stamp(&self, path: &Path) -> Option<Stamp>;

    /// `None` if others held it for all of `wait`.
    fn lock(&self, path: &Path, mode: LockMode, wait: Duration) -> Result<Option<Lock>>;

    /// Opens a database file that exists.
    fn open_database(&self, path: &Path) -> rusqlite::Result<Connection>;
}

/// It differs once a file has been written to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Stamp {
    /// It differs once the file has been replaced.
    pub inode: u64,
    pub length: u64,
    pub changed: (i64, i64),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LockMode {
    Exclusive,
    Shared,
}

/// Held until it is dropped, or its process dies.
pub struct Lock(Box<dyn std::any::Any + Send>);

impl Lock {
    /// A lock that lasts for as long as `holder` does.
    pub fn new(holder: impl Send + 'static) -> Lock {
        Lock(Box::new(holder))
    }

    pub fn holder<T: 'static>(&self) -> Option<&T> {
        self.0.downcast_ref()
    }

    /// A child that is given this as its input holds the lock in this process's place.
    pub fn into_stdio(self) -> Stdio {
        self.0.downcast::<File>().map_or_else(|_| Stdio::null(), |file| Stdio::from(*file))
    }
}

/// This computer's file system.
pub struct SystemDisk;

impl Clock for SystemDisk {
    fn now(&self) -> Time {
        SystemClock.now()
    }

    fn sleep(&self, duration: Duration) {
        SystemClock.sleep(duration);
    }

    fn fill_random(&self, bytes: &mut [u8]) -> Result<()> {
        SystemClock.fill_random(bytes)
    }
}

impl Disk for SystemDisk {
    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        fs::read(path)
    }

    fn replace(&self, path: &Path, bytes: &[u8]) -> Result<()> {
        replace_private(path, bytes)
    }

    fn log(&self, path: &Path, line: &str) {
        let is_full = path.metadata().is_ok_and(|metadata| metadata.len() > LOG_LIMIT);
        let file = File::options().create(true).write(true).append(!is_full).truncate(is_full).mode(0o600).open(path);
        let _ = file.and_then(|mut file| writeln!(file, "{} {line}", jiff::Timestamp::now()));
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        if path.symlink_metadata()?.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) }
    }

    fn stamp(&self, path: &Path) -> Option<Stamp> {
        let metadata = path.metadata().ok()?;
        Some(Stamp {
            inode: metadata.ino(),
            length: metadata.len(),
            changed: (metadata.ctime(), metadata.ctime_nsec()),
        })
    }

    fn lock(&self, path: &Path, mode: LockMode, wait: Duration) -> Result<Option<Lock>> {
        let deadline = Instant::now() + wait;
        let inode = |metadata: io::Result<fs::Metadata>| metadata.ok().map(|metadata| metadata.ino());
        loop {
            // A file in a read-only folder can be locked too.
            let file = private_file(path, false).or_else(|error| File::open(path).or(Err(error)));
            let file = file.context(|| format!("open {}", path.display()))?;
            match if mode == LockMode::Shared { file.try_lock_shared() } else { file.try_lock() } {
                // The folder may have been removed while we waited, and a lock on a removed file excludes nobody.
                Ok(()) if inode(file.metadata()) == inode(path.metadata()) => return Ok(Some(Lock::new(file))),
                Err(TryLockError::Error(error)) => return Err(error).context(|| format!("lock {}", path.display())),
                _ if Instant::now() >= deadline => return Ok(None),
                _ => std::thread::sleep(Duration::from_millis(2)),
            }
        }
    }

    fn open_database(&self, path: &Path) -> rusqlite::Result<Connection> {
        Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX)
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

pub(super) fn draft_of(path: &Path) -> PathBuf {
    path.with_added_extension("new")
}

/// A reader sees the old content or the new, never a part.
pub fn replace_private(path: &Path, bytes: &[u8]) -> Result<()> {
    write_private(&draft_of(path), bytes)?;
    fs::rename(draft_of(path), path).context(|| format!("write {}", path.display()))
}
