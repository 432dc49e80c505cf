//! The team's SQLite ledger, and how a query runs on it, damaged or not. No transaction outlasts one call.

mod connection;
mod hosts;
#[cfg(test)]
mod message_tests;
mod messages;
mod open;
mod outbox;
mod pruning;
mod reconcile;
mod records;
mod redactions;
mod repair;
mod salvage;
mod schema;
mod summary;
#[cfg(test)]
mod tests;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rusqlite::config::DbConfig;
use rusqlite::types::Type;
use rusqlite::{Connection, ErrorCode, Row, Transaction, TransactionBehavior, params};
use serde::de::DeserializeOwned;

use super::disk::{Disk, SystemDisk};
use crate::base::error::{Error, Result};
use crate::base::names::{AgentName, Token};
use crate::base::time::Time;
use crate::model::message::{ENSEMBLE, MessageId, MessageKind, USER};
use crate::model::record::History;
use crate::model::team::Team;
use open::Database;

pub use hosts::HostNote;

const READ_IN_PART: &str = "so what can be read is used until a command that writes has repaired it";

/// A query that leaves its result in a variable of its caller's. As a trait object, it lets all queries share one
/// compiled copy of the code for transactions and repairs.
type Query<'a> = dyn FnMut(&Connection) -> rusqlite::Result<()> + 'a;

/// The desired team as one `apply` stored it.
#[derive(Clone, Debug)]
pub struct Generation {
    pub number: i64,
    pub team: Arc<Team>,
}

pub struct Ledger {
    /// `None` if there is no ledger to read.
    database: RefCell<Option<Database>>,
    /// What a query reads if it cannot use the file as it is.
    copy: RefCell<Option<repair::MemoryCopy>>,
    disk: &'static dyn Disk,
    path: PathBuf,
    access: Access,
    newest: Option<Generation>,
    damage: RefCell<Option<Damage>>,
    /// The damage that a query has met in the transaction that is open. A repair must wait for its end.
    damage_in_transaction: Cell<Option<String>>,
    /// A failed write is no error. `down` must work on a full disk.
    pub is_optional: bool,
    /// What an optional ledger could not write. This process goes on from it.
    unsaved: RefCell<BTreeMap<AgentName, History>>,
}

/// What a ledger was opened for. Only a writer migrates or repairs it.
#[derive(Clone, Copy, PartialEq)]
enum Access {
    Read,
    ReadMessages,
    Write,
    WriteMessages,
    /// A writer that holds the team's lock, and makes the tables if there are none.
    Create,
}

struct Damage {
    cause: String,
    /// What was found and what was done about it, for the user.
    text: String,
    is_told: bool,
}

enum Fault {
    Damaged(String),
    Sqlite(rusqlite::Error),
    Other(Error),
}

impl Access {
    fn writes(self) -> bool {
        !matches!(self, Access::Read | Access::ReadMessages)
    }
}

impl Ledger {
    pub fn absent() -> Ledger {
        Ledger {
            database: RefCell::default(),
            copy: RefCell::default(),
            disk: &SystemDisk,
            path: PathBuf::new(),
            access: Access::Read,
            newest: None,
            damage: RefCell::default(),
            damage_in_transaction: Cell::default(),
            is_optional: false,
            unsaved: RefCell::default(),
        }
    }

    /// What was last found damaged, and what was done about it.
    pub fn damage(&self) -> Option<String> {
        self.damage.borrow().as_ref().map(|damage| damage.text.clone())
    }

    /// Like `damage`, but it returns each text only once.
    pub fn take_warning(&self) -> Option<String> {
        let mut damage = self.damage.borrow_mut();
        let damage = damage.as_mut().filter(|damage| !damage.is_told)?;
        damage.is_told = true;
        Some(damage.text.clone())
    }

    /// Runs `work` on the file, and does nothing if there is none.
    fn attempt(&self, work: &mut Query<'_>) -> Result<(), Fault> {
        let result = self.database.borrow().as_ref().map_or(Ok(()), |database| work(&database.db));
        if let Err(error) = &result
            && is_damage(error)
            && self.is_in_transaction()
        {
            self.damage_in_transaction.set(Some(error.to_string()));
        }
        Ok(result?)
    }

    fn is_in_transaction(&self) -> bool {
        self.database.borrow().as_ref().is_some_and(|database| !database.db.is_autocommit())
    }

    fn is_older(&self) -> bool {
        self.database.borrow().as_ref().is_some_and(|database| database.is_older)
    }

    /// A reader stores nothing in a ledger that it would have to migrate or repair.
    fn takes_writes(&self) -> bool {
        self.database.borrow().is_some() && (self.access.writes() || !(self.is_older() || self.damage().is_some()))
    }

    /// Runs a query. With no ledger, the result is the default.
    fn with<T: Default>(&self, query: impl Fn(&Connection) -> rusqlite::Result<T>) -> Result<T> {
        let mut value = T::default();
        self.run_query(&mut |db| query(db).map(|found| value = found))?;
        Ok(value)
    }

    /// A query that finds damage runs again on what could be saved.
    fn run_query(&self, query: &mut Query<'_>) -> Result<()> {
        let result = match if self.is_older() { self.read_copy(query) } else { self.attempt(query) } {
            Err(Fault::Damaged(cause)) if !self.is_in_transaction() => {
                // A repair fails on a full or read-only disk.
                if self.access.writes() && self.repair(&cause).is_ok() {
                    self.attempt(query)
                } else {
                    self.note_damage(&cause, READ_IN_PART);
                    self.read_copy(query)
                }
            }
            result => result,
        };
        result.map_err(|fault| fault.into_error(&self.path))
    }

    /// Runs `work` in a transaction. If the ledger takes no writes, or is optional and fails, the result is the
    /// default.
    fn transaction<T: Default>(&self, work: impl Fn(&Connection) -> rusqlite::Result<T>) -> Result<T> {
        let mut value = T::default();
        let is_stored = self.run_transaction(&mut |db| work(db).map(|result| value = result))?;
        Ok(if is_stored { value } else { T::default() })
    }

    /// Returns whether it was committed.
    fn run_transaction(&self, work: &mut Query<'_>) -> Result<bool> {
        if !self.takes_writes() {
            return Ok(false);
        }
        match self.atomically(&mut || self.attempt(work).map_err(|fault| fault.into_error(&self.path))) {
            Err(_) if self.is_optional => Ok(false),
            result => result.map(|()| true),
        }
    }

    /// Stores all that `writes` stores, or nothing. If it finds damage, it runs again after the repair.
    pub fn together<T: Default>(&self, writes: impl Fn() -> Result<T>) -> Result<T> {
        let mut value = T::default();
        let mut write = || writes().map(|result| value = result);
        if self.takes_writes() && !self.is_optional { self.atomically(&mut write) } else { write() }?;
        Ok(value)
    }

    fn atomically(&self, writes: &mut dyn FnMut() -> Result<()>) -> Result<()> {
        if self.is_in_transaction() {
            return writes();
        }
        let mut attempt = || {
            let database = self.database.borrow();
            let Some(Database { db, .. }) = &*database else { return Ok(writes()?) };
            let transaction = Transaction::new_unchecked(db, TransactionBehavior::Immediate)?;
            let written = writes();
            if let Some(cause) = self.damage_in_transaction.take() {
                return Err(Fault::Damaged(cause));
            }
            written?;
            Ok(transaction.commit()?)
        };
        let result = match attempt() {
            Err(Fault::Damaged(cause)) if self.access.writes() => {
                self.repair(&cause)?;
                attempt()
            }
            Err(Fault::Damaged(cause)) => {
                self.note_damage(&cause, READ_IN_PART);
                return writes();
            }
            result => result,
        };
        result.map_err(|fault| fault.into_error(&self.path))
    }

    /// Leaves it to the next writer to fold the log into the database, so that closing does not wait for the disk.
    pub fn skip_checkpoint(&self) {
        let _ = self.attempt(&mut |db| db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true).map(drop));
    }

    /// Whether the file that is open is still the team's ledger.
    pub fn is_current(&self) -> bool {
        let inode = || self.disk.stamp(&self.path).map(|stamp| stamp.inode);
        self.database.borrow().as_ref().is_some_and(|database| database.inode == inode())
    }
}

impl Fault {
    fn into_error(self, path: &Path) -> Error {
        match self {
            Fault::Damaged(cause) => Error::failed(format!("cannot use the ledger {}: {cause}", path.display())),
            Fault::Sqlite(error) => failure(path, error),
            Fault::Other(error) => error,
        }
    }
}

impl From<rusqlite::Error> for Fault {
    fn from(error: rusqlite::Error) -> Fault {
        if is_damage(&error) { Fault::Damaged(error.to_string()) } else { Fault::Sqlite(error) }
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Fault {
        Fault::Other(error)
    }
}

/// Whether a query may have failed for what the file holds. A repair checks that before it changes anything.
fn is_damage(error: &rusqlite::Error) -> bool {
    use rusqlite::Error::*;
    let is_misread = matches!(
        error,
        FromSqlConversionFailure(..)
            | IntegralValueOutOfRange(..)
            | InvalidColumnType(..)
            | Utf8Error(..)
            | SqlInputError { .. }
    );
    is_misread
        || matches!(
            error.sqlite_error_code(),
            Some(ErrorCode::NotADatabase | ErrorCode::DatabaseCorrupt | ErrorCode::Unknown)
        )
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
        Some(ErrorCode::ReadOnly) => message
            .hint("run it outside any sandbox, as a user who may write to that folder")
            .hint("an agent in a sandbox has ensemble's MCP tools, such as `done` and `send`"),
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

fn agent_name(row: &Row<'_>, column: usize) -> rusqlite::Result<AgentName> {
    AgentName::parse(text(row, column)?).ok_or_else(|| unreadable(column, "no agent's name"))
}

fn token(row: &Row<'_>, column: usize) -> rusqlite::Result<Token> {
    Token::parse(text(row, column)?).ok_or_else(|| unreadable(column, "no token"))
}

fn message_kind(row: &Row<'_>, column: usize) -> rusqlite::Result<MessageKind> {
    serde_json::from_value(text(row, column)?.into()).map_err(|error| unreadable(column, error))
}

fn from_json<T: DeserializeOwned>(row: &Row<'_>, column: usize) -> rusqlite::Result<T> {
    serde_json::from_slice(text(row, column)?.as_bytes()).map_err(|error| unreadable(column, error))
}

/// Adds a line from ensemble to the feed. Without an id, it gets the next.
fn insert_notice(db: &Connection, id: Option<MessageId>, time: Time, text: &str) -> rusqlite::Result<()> {
    let sql = "INSERT INTO messages (id, time, sender, recipient, sort, text) VALUES (?, ?, ?, ?, 'notice', ?)";
    db.execute(sql, params![id, time.0, ENSEMBLE, USER, text]).map(drop)
}
