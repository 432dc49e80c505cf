//! Opens a ledger, whether it is missing, damaged or of another format.

use std::path::Path;
use std::time::Duration;

use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, OpenFlags};

use super::{Ledger, failure, histories, inode, newest_generation};
use crate::base::error::{Context, Error, Result};
use crate::store::{Lock, TeamDir, write_private};

/// Each step takes the ledger from the format of its index to the next. A released step never changes.
const MIGRATIONS: [&str; 3] = ["
    CREATE TABLE generations (number INTEGER PRIMARY KEY, time INTEGER NOT NULL, team TEXT NOT NULL);
    CREATE TABLE agents (name TEXT PRIMARY KEY, record TEXT NOT NULL) WITHOUT ROWID;
    CREATE TABLE deliveries (
        id INTEGER PRIMARY KEY, token TEXT NOT NULL UNIQUE, time INTEGER NOT NULL, agent TEXT NOT NULL,
        live INTEGER NOT NULL, progress TEXT NOT NULL, text TEXT NOT NULL);
    CREATE INDEX live_deliveries ON deliveries (id) WHERE live;
    CREATE TABLE messages (
        id INTEGER PRIMARY KEY, time INTEGER NOT NULL, sender TEXT NOT NULL, recipient TEXT NOT NULL, sort TEXT NOT NULL,
        key TEXT, text TEXT NOT NULL);
    CREATE UNIQUE INDEX keyed ON messages (key) WHERE key IS NOT NULL;
    CREATE TABLE inbox (
        message INTEGER NOT NULL, agent TEXT NOT NULL, rank INTEGER NOT NULL, token TEXT,
        PRIMARY KEY (message, agent)) WITHOUT ROWID;
    CREATE INDEX waiting ON inbox (agent, message, rank, token) WHERE token IS NULL;
    CREATE TABLE voices (agent TEXT PRIMARY KEY, spoke_at INTEGER NOT NULL, done INTEGER) WITHOUT ROWID;
    CREATE TABLE course (one INTEGER PRIMARY KEY, record TEXT NOT NULL);
", "
    CREATE TABLE outbox (id TEXT NOT NULL, url TEXT NOT NULL, due INTEGER, parcel TEXT, UNIQUE (id, url));
    CREATE INDEX waiting_parcels ON outbox (due) WHERE due IS NOT NULL;
    CREATE TABLE pauses (url TEXT PRIMARY KEY, until INTEGER NOT NULL) WITHOUT ROWID;
    CREATE TABLE summary (one INTEGER PRIMARY KEY, record TEXT NOT NULL);
    CREATE TABLE redactions (message INTEGER PRIMARY KEY, text TEXT NOT NULL);
", "
    CREATE TABLE hosts (name TEXT PRIMARY KEY, note TEXT NOT NULL) WITHOUT ROWID;
"];
const SHORT_LOG: u64 = 256 << 10;

enum Fault {
    Damaged(String),
    Other(Error),
}

#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    Reading,
    Writing,
    Mail,
}

impl Ledger {
    /// As it is. A missing or damaged ledger reads as empty, and takes no writes.
    pub fn read(dir: &TeamDir) -> Result<Ledger> {
        let path = dir.path().join("ledger.db");
        match path.exists().then(|| Self::connect(&path, Purpose::Reading)) {
            None => Ok(Ledger::absent()),
            Some(Ok(ledger)) => Ok(ledger),
            Some(Err(Fault::Damaged(cause))) => Ok(Ledger { damage: Some(damage(&path, &cause)), ..Ledger::absent() }),
            Some(Err(Fault::Other(error))) => Err(error),
        }
    }

    /// For messages alone. Here a missing or damaged ledger is an error, since nothing else has them.
    pub fn for_messages(dir: &TeamDir) -> Result<Ledger> {
        let path = dir.path().join("ledger.db");
        let lost = |cause: String| {
            Error::failed(format!("the ledger {} {cause}", path.display()))
                .hint("`ensemble apply` makes a new one from the panes, without the earlier messages")
        };
        match path.exists().then(|| Self::connect(&path, Purpose::Mail)) {
            None => Err(lost("is missing".into())),
            Some(Ok(Ledger { db: None, .. })) => Err(lost("is empty".into())),
            Some(Ok(ledger)) => Ok(ledger),
            Some(Err(Fault::Damaged(cause))) => Err(lost(format!("is damaged ({cause})"))),
            Some(Err(Fault::Other(error))) => Err(error),
        }
    }

    /// For writing. It takes the lock because racing first opens can fail to switch to WAL.
    /// A damaged ledger is set aside, and a new one is filled from the panes' marks.
    pub fn open(dir: &TeamDir, _lock: &Lock) -> Result<Ledger> {
        let path = dir.path().join("ledger.db");
        let connect = || {
            if !path.exists() {
                // A log that outlived its database must not be replayed into the new one.
                ["db-wal", "db-shm"]
                    .into_iter()
                    .for_each(|ending| _ = std::fs::remove_file(path.with_extension(ending)));
                write_private(&path, b"").map_err(Fault::Other)?;
            }
            Self::connect(&path, Purpose::Writing)
        };
        match connect() {
            Ok(ledger) => Ok(ledger),
            Err(Fault::Other(error)) => Err(error),
            Err(Fault::Damaged(cause)) => {
                std::fs::rename(&path, path.with_extension("db.damaged"))
                    .context(|| format!("set {} aside", path.display()))?;
                match connect() {
                    Ok(ledger) => Ok(Ledger {
                        damage: Some(damage(&path, &cause) + "; it is kept as ledger.db.damaged"),
                        ..ledger
                    }),
                    Err(Fault::Other(error)) => Err(error),
                    Err(Fault::Damaged(cause)) => Err(Error::failed(damage(&path, &cause))),
                }
            }
        }
    }

    fn connect(path: &Path, purpose: Purpose) -> Result<Ledger, Fault> {
        let fault = |error: rusqlite::Error| match (&error, error.sqlite_error_code()) {
            (rusqlite::Error::FromSqlConversionFailure(..), _)
            | (_, Some(ErrorCode::NotADatabase | ErrorCode::DatabaseCorrupt | ErrorCode::Unknown)) => {
                Fault::Damaged(error.to_string())
            }
            _ => Fault::Other(failure(path, error)),
        };
        let db = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX)
            .map_err(fault)?;
        db.busy_timeout(Duration::from_secs(10)).map_err(fault)?;
        match format(&db).map_err(fault)? {
            newer if newer > MIGRATIONS.len() => {
                return Err(Fault::Other(crate::store::team_info::newer_format(path, newer as u64)));
            }
            0 if purpose != Purpose::Writing => return Ok(Ledger::absent()),
            // There is nothing to lose yet when the journal is switched, so that needs no wait for the disk.
            0 => db
                .execute_batch("PRAGMA synchronous = OFF; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL")
                .and_then(|()| migrate(&db)),
            older if older < MIGRATIONS.len() => migrate(&db),
            _ => Ok(()),
        }
        .map_err(fault)?;
        // NORMAL survives any crash of a process. A loss of power, which ends the agents too, may undo the last writes.
        db.execute_batch("PRAGMA synchronous = NORMAL").map_err(fault)?;
        // Folding the log into the database waits for the disk, which would be most of what a message costs. The next
        // pass of the loop does it.
        let is_log_short = || path.with_extension("db-wal").metadata().is_ok_and(|log| log.len() < SHORT_LOG);
        db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, purpose == Purpose::Mail && is_log_short())
            .map_err(fault)?;
        let newest = newest_generation(&db, None).map_err(fault)?;
        if purpose != Purpose::Mail {
            histories(&db).map_err(fault)?;
        }
        Ok(Ledger { db: Some(db), path: path.to_owned(), inode: inode(path), newest, damage: None, is_optional: false })
    }
}

fn format(db: &Connection) -> rusqlite::Result<usize> {
    db.pragma_query_value(None, "user_version", |row| row.get::<_, u32>(0)).map(|format| format as usize)
}

/// Whoever first opens a running team's ledger after an upgrade does this, with or without the team's lock.
fn migrate(db: &Connection) -> rusqlite::Result<()> {
    let transaction = rusqlite::Transaction::new_unchecked(db, rusqlite::TransactionBehavior::Immediate)?;
    if let Some(steps) = MIGRATIONS.get(format(db)?..) {
        db.execute_batch(&format!("{} PRAGMA user_version = {}", steps.concat(), MIGRATIONS.len()))?;
    }
    transaction.commit()
}

fn damage(path: &Path, cause: &str) -> String {
    format!("the ledger {} is damaged ({cause}), so the team is read from its panes' marks", path.display())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ledger_of_any_earlier_format_opens_whole() {
        for format in 1..MIGRATIONS.len() {
            let folder = tempfile::tempdir().unwrap();
            let old = Connection::open(folder.path().join("ledger.db")).unwrap();
            old.execute_batch(&format!("{} PRAGMA user_version = {format}", MIGRATIONS[..format].concat())).unwrap();
            let mut team = serde_json::json!(crate::testing::team("agents.a.command = 'x'"));
            team.as_object_mut().unwrap().retain(|key, _| !["webhooks", "hosts"].contains(&key.as_str()));
            old.execute("INSERT INTO generations VALUES (1, 0, ?)", [team.to_string()]).unwrap();
            old.execute("INSERT INTO messages VALUES (1, 0, 'a', 'user', 'done', NULL, 'kept')", []).unwrap();

            let mut ledger = Ledger::read(&TeamDir::at(folder.path())).unwrap();
            assert!(ledger.generation().unwrap().unwrap().team.agents.contains_key("a"));
            assert_eq!(ledger.message(1).unwrap().unwrap().text, "kept");
            assert!(ledger.unsent().unwrap().is_empty());
        }
    }
}
