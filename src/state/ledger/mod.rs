//! The team's SQLite ledger: generations, agents' records, deliveries and messages. No transaction outlasts one call.

mod hosts;
mod mail;
mod outbox;
mod summary;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rusqlite::config::DbConfig;
use rusqlite::types::Type;
use rusqlite::{Connection, ErrorCode, OpenFlags, OptionalExtension, Row, params};
use serde::de::DeserializeOwned;

use super::course::Course;
use super::mail::{ENSEMBLE, USER};
use super::record::{Delivery, History};
use super::{Lock, TeamDir, card};
use crate::base::error::{Context, Error, Result};
use crate::base::names::{AgentName, Token};
use crate::base::time::Time;
use crate::team::Team;
pub use hosts::HostNote;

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
const GENERATIONS_KEPT: i64 = 10;
const SHORT_LOG: u64 = 256 << 10;

/// The desired team as one `apply` stored it.
#[derive(Clone, Debug)]
pub struct Generation {
    pub number: i64,
    pub team: Arc<Team>,
}

pub struct Ledger {
    /// `None` if there is no ledger to read.
    db: Option<Connection>,
    path: PathBuf,
    inode: Option<u64>,
    newest: Option<Generation>,
    /// Why the ledger that was there could not be used.
    pub damage: Option<String>,
    /// A failed write is no error. `down` must work on a full disk.
    pub is_optional: bool,
}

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
    pub fn absent() -> Ledger {
        Ledger { db: None, path: PathBuf::new(), inode: None, newest: None, damage: None, is_optional: false }
    }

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
    pub fn for_mail(dir: &TeamDir) -> Result<Ledger> {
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
                super::write_private(&path, b"").map_err(Fault::Other)?;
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
            newer if newer > MIGRATIONS.len() => return Err(Fault::Other(card::newer_format(path, newer as u64))),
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

    fn with<T: Default>(&self, work: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T> {
        self.db.as_ref().map_or(Ok(T::default()), work).map_err(|error| failure(&self.path, error))
    }

    fn transaction<T: Default>(&self, work: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T> {
        let result = self.with(|db| {
            if !db.is_autocommit() {
                return work(db);
            }
            let transaction = rusqlite::Transaction::new_unchecked(db, rusqlite::TransactionBehavior::Immediate)?;
            let value = work(db)?;
            transaction.commit().map(|()| value)
        });
        if self.is_optional { Ok(result.unwrap_or_default()) } else { result }
    }

    /// Whether the file that is open is still the team's ledger.
    pub fn is_current(&self) -> bool {
        self.inode == inode(&self.path)
    }

    /// Stores all that `writes` stores, or nothing.
    pub fn together<T>(&self, writes: impl FnOnce() -> Result<T>) -> Result<T> {
        let Some(db) = self.db.as_ref().filter(|db| db.is_autocommit() && !self.is_optional) else { return writes() };
        let failed = |error| failure(&self.path, error);
        let transaction =
            rusqlite::Transaction::new_unchecked(db, rusqlite::TransactionBehavior::Immediate).map_err(failed)?;
        let value = writes()?;
        transaction.commit().map(|()| value).map_err(failed)
    }

    pub fn generation(&mut self) -> Result<Option<Generation>> {
        if self.db.is_some() {
            self.newest = self.with(|db| newest_generation(db, self.newest.as_ref()))?;
        }
        Ok(self.newest.clone())
    }

    pub fn store_generation(&mut self, team: Arc<Team>) -> Result<()> {
        let number = self.newest.as_ref().map_or(1, |newest| newest.number + 1);
        self.transaction(|db| {
            db.execute("INSERT INTO generations VALUES (?, ?, ?)", params![number, Time::now().0, to_json(&*team)])?;
            db.execute("DELETE FROM generations WHERE number <= ?", [number - GENERATIONS_KEPT]).map(drop)
        })?;
        self.newest = Some(Generation { number, team });
        Ok(())
    }

    pub fn course(&self) -> Result<Option<Course>> {
        self.with(|db| db.query_row("SELECT record FROM course", [], |row| from_json(row, 0)).optional())
    }

    /// Stores it with its line in the feed. On an entry, the prompts of earlier phases that still wait are dropped.
    pub fn store_course(&self, course: &Course, enters: bool, line: &str) -> Result<()> {
        self.transaction(|db| {
            db.execute("INSERT OR REPLACE INTO course VALUES (1, ?)", [to_json(course)])?;
            db.execute("UPDATE inbox SET token = '' WHERE token IS NULL AND ? AND (SELECT sort FROM messages WHERE id = message) = 'phase'", [enters])?;
            db.execute("INSERT INTO messages VALUES (NULL, ?, ?, ?, 'notice', NULL, ?)", params![Time::now().0, ENSEMBLE, USER, line]).map(drop)
        })
    }

    pub fn histories(&self) -> Result<BTreeMap<AgentName, History>> {
        self.with(histories)
    }

    /// Stores records and deliveries, all or none.
    pub fn save<'a>(&self, histories: impl IntoIterator<Item = (&'a AgentName, &'a History)>) -> Result<()> {
        let mut histories = histories.into_iter().peekable();
        if histories.peek().is_none() {
            return Ok(());
        }
        self.transaction(|db| {
            let mut agent = db.prepare_cached("INSERT OR REPLACE INTO agents VALUES (?, ?)")?;
            let mut delivery = db.prepare_cached(
                "INSERT INTO deliveries (token, time, agent, live, progress, text) VALUES (?, ?, ?, ?, ?, ?)
                 ON CONFLICT (token) DO UPDATE SET agent = excluded.agent, live = excluded.live, progress = excluded.progress",
            )?;
            for (name, history) in histories {
                agent.execute(params![&**name, to_json(&history.record)])?;
                for whole @ Delivery { token, text, progress } in &history.deliveries {
                    mail::take(db, name, whole)?;
                    delivery.execute(params![&**token, Time::now().0, &**name, !progress.retired, to_json(progress), text])?;
                }
            }
            Ok(())
        })
    }

    pub fn rename(&self, from: &AgentName, to: &AgentName) -> Result<()> {
        self.transaction(|db| {
            db.execute("UPDATE deliveries SET live = 0 WHERE live AND agent = ?", [&**to])?;
            db.execute("UPDATE deliveries SET agent = ?2 WHERE live AND agent = ?1", [&**from, &**to])?;
            db.execute("UPDATE OR IGNORE inbox SET agent = ?2 WHERE token IS NULL AND agent = ?1", [&**from, &**to])?;
            db.execute("UPDATE OR REPLACE voices SET agent = ?2 WHERE agent = ?1", [&**from, &**to])?;
            db.execute("UPDATE OR REPLACE agents SET name = ?2 WHERE name = ?1", [&**from, &**to]).map(drop)
        })
    }

    /// Another manifest has taken the name of a team that is down. None of the old conversations are its own.
    pub fn forget_agents(&self) -> Result<()> {
        self.begin_life(false)?;
        self.transaction(|db| {
            db.execute_batch("DELETE FROM agents; DELETE FROM course; UPDATE deliveries SET live = 0 WHERE live")
        })
    }
}

fn inode(path: &Path) -> Option<u64> {
    path.metadata().ok().map(|metadata| std::os::unix::fs::MetadataExt::ino(&metadata))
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

fn failure(path: &Path, error: rusqlite::Error) -> Error {
    let message = Error::failed(format!("cannot use the ledger {}: {error}", path.display()));
    match error.sqlite_error_code() {
        // SQLite often calls a full disk an I/O error.
        _ if path.parent().and_then(super::room_left).is_some_and(|room| room < 64 << 10) => {
            Error::failed(format!("cannot use the ledger {}: the disk is full", path.display()))
                .hint("free some space, then run the command again")
        }
        Some(ErrorCode::DiskFull | ErrorCode::SystemIoFailure) => {
            message.hint("if the disk is full, free some space and run the command again")
        }
        _ => message,
    }
}

fn to_json(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).unwrap_or_default()
}

fn unreadable(column: usize, cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> rusqlite::Error {
    rusqlite::Error::FromSqlConversionFailure(column, Type::Text, cause.into())
}

fn text<'a>(row: &'a Row<'_>, column: usize) -> rusqlite::Result<&'a str> {
    row.get_ref(column)?.as_str().map_err(|error| unreadable(column, error))
}

fn agent_name(row: &Row<'_>) -> rusqlite::Result<AgentName> {
    AgentName::parse(text(row, 0)?).ok_or_else(|| unreadable(0, "no agent's name"))
}

fn from_json<T: DeserializeOwned>(row: &Row<'_>, column: usize) -> rusqlite::Result<T> {
    serde_json::from_str(text(row, column)?).map_err(|error| unreadable(column, error))
}

fn newest_generation(db: &Connection, known: Option<&Generation>) -> rusqlite::Result<Option<Generation>> {
    let mut query =
        db.prepare_cached("SELECT number, iif(number = ?, NULL, team) FROM generations ORDER BY number DESC LIMIT 1")?;
    let read = |row: &Row<'_>| match (row.get(0)?, known) {
        (number, Some(known)) if number == known.number => Ok(known.clone()),
        (number, _) => Ok(Generation { number, team: Arc::new(from_json(row, 1)?) }),
    };
    query.query_row([known.map(|known| known.number)], read).optional()
}

fn histories(db: &Connection) -> rusqlite::Result<BTreeMap<AgentName, History>> {
    // One transaction, so that a reader without the team's lock sees both tables at the same moment.
    let _snapshot = db.unchecked_transaction()?;
    let mut agents = db.prepare_cached("SELECT name, record FROM agents")?;
    let agents = agents
        .query_map([], |row| Ok((agent_name(row)?, History { record: from_json(row, 1)?, deliveries: Vec::new() })))?;
    let mut histories: BTreeMap<AgentName, History> = agents.collect::<rusqlite::Result<_>>()?;
    let mut deliveries =
        db.prepare_cached("SELECT agent, token, text, progress FROM deliveries WHERE live ORDER BY id")?;
    let mut rows = deliveries.query([])?;
    while let Some(row) = rows.next()? {
        let token = Token::parse(text(row, 1)?).ok_or_else(|| unreadable(1, "no token"))?;
        histories.entry(agent_name(row)?).or_default().deliveries.push(Delivery {
            token,
            text: row.get(2)?,
            progress: from_json(row, 3)?,
        });
    }
    Ok(histories)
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
