//! Opens a ledger, whether it is missing, damaged or of another format.

use std::collections::BTreeMap;

use rusqlite::Connection;
use rusqlite::config::DbConfig;

use super::connection::{open_database, use_log};
use super::schema::{FORMAT, format, migrate};
use super::{Access, Fault, Ledger, repair};
use crate::base::error::{Error, Result};
use crate::base::names::AgentName;
use crate::model::record::History;
use crate::store::team_info::newer_format;
use crate::store::{Lock, TeamDir};

const SHORT_LOG: u64 = 256 << 10;

/// A connection to the ledger's file.
pub(super) struct Database {
    pub db: Connection,
    pub inode: Option<u64>,
    /// It had an earlier format when it was opened, and was left so.
    pub is_older: bool,
    /// What `Ledger::read_ahead` has found.
    pub read_ahead: Option<(Version, BTreeMap<AgentName, History>)>,
}

/// It differs once this connection or another has written.
pub(super) type Version = (u64, i64);

impl Database {
    pub fn version(&self) -> Option<Version> {
        Some((self.db.total_changes(), self.db.pragma_query_value(None, "data_version", |row| row.get(0)).ok()?))
    }
}

impl Ledger {
    /// As it is: it is neither migrated nor repaired. A missing ledger reads as empty.
    pub fn read(dir: &TeamDir) -> Result<Ledger> {
        Ledger::existing(dir, Access::Read)
    }

    /// For writing, by one who does not make a ledger. A missing one reads as empty, and takes no writes.
    pub fn reopen(dir: &TeamDir) -> Result<Ledger> {
        Ledger::existing(dir, Access::Write)
    }

    /// For storing messages and events. Here a missing ledger is an error, since nothing else has them.
    pub fn for_messages(dir: &TeamDir) -> Result<Ledger> {
        Ledger::existing(dir, Access::WriteMessages)?.required()
    }

    /// The same for a reader.
    pub fn read_messages(dir: &TeamDir) -> Result<Ledger> {
        Ledger::existing(dir, Access::ReadMessages)?.required()
    }

    /// For writing, and made if it is missing. It takes the lock because racing first opens can fail to switch to WAL.
    pub fn open(dir: &TeamDir, _lock: &Lock) -> Result<Ledger> {
        let ledger = Ledger::unopened(dir, Access::Create);
        if !repair::exists(dir.disk, &ledger.path) {
            // What outlived its database must not get into the new one.
            for ending in ["db-wal", "db-shm", repair::TEAM_COPY, repair::DAMAGE_REPORT] {
                let _ = dir.disk.remove(&ledger.path.with_extension(ending));
            }
            dir.disk.replace(&ledger.path, b"")?;
        }
        ledger.connected()
    }

    fn unopened(dir: &TeamDir, access: Access) -> Ledger {
        Ledger { disk: dir.disk, path: dir.path().join("ledger.db"), access, ..Ledger::absent() }
    }

    pub(super) fn existing(dir: &TeamDir, access: Access) -> Result<Ledger> {
        let ledger = Ledger::unopened(dir, access);
        if repair::exists(dir.disk, &ledger.path) { ledger.connected() } else { Ok(ledger) }
    }

    fn connected(mut self) -> Result<Ledger> {
        match self.connect() {
            Err(Fault::Damaged(cause)) if self.access.writes() => self.repair(&cause)?,
            Err(Fault::Damaged(cause)) => self.note_damage(&cause, "so the team is read from its panes' marks"),
            connected => connected.map_err(|fault| fault.into_error(&self.path))?,
        }
        if self.access.writes() {
            self.repair_reported_damage();
        }
        self.generation()?;
        Ok(self)
    }

    fn required(self) -> Result<Ledger> {
        let state = match self.damage.borrow().as_ref() {
            _ if self.database.borrow().is_some() => None,
            Some(damage) => Some(format!("is damaged ({})", damage.cause)),
            None if self.disk.stamp(&self.path).is_some() => Some("is empty".to_owned()),
            None => Some("is missing".to_owned()),
        };
        let Some(state) = state else { return Ok(self) };
        Err(Error::failed(format!("the ledger {} {state}", self.path.display()))
            .hint("`ensemble apply` makes a new one from the panes, without the earlier messages"))
    }

    /// Connects to the file that is at the ledger's path now.
    pub(super) fn connect(&self) -> Result<(), Fault> {
        // Closing the last connection folds the log into the database. A reader leaves both as they are. And a message
        // does not wait for that, which would be most of its cost: the next pass of the loop does it.
        let log_length = self.disk.stamp(&self.path.with_extension("db-wal")).map(|log| log.length);
        let keeps_log = match self.access {
            Access::Read | Access::ReadMessages => log_length.is_some_and(|length| length > 0),
            Access::WriteMessages => log_length.unwrap_or(0) < SHORT_LOG,
            Access::Write | Access::Create => false,
        };
        let inode = || self.disk.stamp(&self.path).map(|stamp| stamp.inode);
        let (before, db) = (inode(), open_database(self.disk, &self.path)?);
        db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, keeps_log)?;
        let found = format(&db);
        // SQLite finds the log by its name, so this connection may have paired the old file with the new one's log.
        if inode() != before && repair::exists(self.disk, &self.path) {
            return self.connect();
        }
        let found = found?;
        match found {
            _ if found > FORMAT => return Err(Fault::Other(newer_format(&self.path, found as u64))),
            0 if self.access != Access::Create => return Ok(()),
            0 => use_log(&db).and_then(|()| migrate(&db, FORMAT))?,
            _ if found < FORMAT && self.access.writes() => migrate(&db, FORMAT)?,
            _ => {}
        }
        // NORMAL survives any crash of a process. A loss of power, which ends the agents too, may undo the last writes.
        // A text that is redacted must not stay behind in a free page.
        // The cache holds what a pass reads, so that a supervisor's memory does not grow with the ledger.
        db.execute_batch("PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON; PRAGMA cache_size = -512")?;
        let is_older = found < FORMAT && !self.access.writes();
        self.database.replace(Some(Database { db, inode: before, is_older, read_ahead: None }));
        Ok(())
    }
}
