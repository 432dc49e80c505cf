//! The team's SQLite ledger: generations, agents' records, deliveries and messages. No transaction outlasts one call.

mod hosts;
mod messages;
mod open;
mod outbox;
mod summary;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rusqlite::types::Type;
use rusqlite::{Connection, ErrorCode, OptionalExtension, Row, params};
use serde::de::DeserializeOwned;

use crate::base::error::{Error, Result};
use crate::base::names::{AgentName, Token};
use crate::base::time::Time;
use crate::model::message::{ENSEMBLE, USER};
use crate::model::phase_progress::PhaseProgress;
use crate::model::record::{Delivery, History};
use crate::model::team::Team;

pub use hosts::HostNote;

const GENERATIONS_KEPT: i64 = 10;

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

impl Ledger {
    pub fn absent() -> Ledger {
        Ledger { db: None, path: PathBuf::new(), inode: None, newest: None, damage: None, is_optional: false }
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

    /// Does the waiting for the disk now, and not as the ledger is closed.
    pub fn settle(&self) {
        let _ = self.with(|db| db.execute_batch("PRAGMA wal_checkpoint(PASSIVE)"));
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

    pub fn phase_progress(&self) -> Result<Option<PhaseProgress>> {
        self.with(|db| db.query_row("SELECT record FROM course", [], |row| from_json(row, 0)).optional())
    }

    /// Stores it with its line in the feed. On an entry, the prompts of earlier phases that still wait are dropped.
    pub fn store_phase_progress(&self, phase_progress: &PhaseProgress, enters: bool, line: &str) -> Result<()> {
        self.transaction(|db| {
            db.execute("INSERT OR REPLACE INTO course VALUES (1, ?)", [to_json(phase_progress)])?;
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
                    messages::take(db, name, whole)?;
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
        self.begin_team(false)?;
        self.transaction(|db| {
            db.execute_batch("DELETE FROM agents; DELETE FROM course; UPDATE deliveries SET live = 0 WHERE live")
        })
    }
}

fn inode(path: &Path) -> Option<u64> {
    path.metadata().ok().map(|metadata| std::os::unix::fs::MetadataExt::ino(&metadata))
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
