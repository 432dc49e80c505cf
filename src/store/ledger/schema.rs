//! The ledger's tables, and the steps from one format to the next.
//!
//! Names never change once they are released. These are the ones that differ from the code's:
//! - `inbox` has a row for each recipient of a message. It has nothing to do with `ensemble inbox`.
//! - `voices` has when each agent last sent a message, and its last `done`.
//! - `course` has the one `PhaseProgress`.
//! - `messages.sort` is a `MessageKind`, and `outbox.parcel` a `PendingEvent`.

use rusqlite::{Connection, Transaction, TransactionBehavior};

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

/// The format that this program writes.
pub const FORMAT: usize = MIGRATIONS.len();

pub fn format(db: &Connection) -> rusqlite::Result<usize> {
    db.pragma_query_value(None, "user_version", |row| row.get::<_, u32>(0)).map(|format| format as usize)
}

/// Whoever first writes to a running team's ledger after an upgrade does this, with or without the team's lock.
pub fn migrate(db: &Connection, to: usize) -> rusqlite::Result<()> {
    let transaction = Transaction::new_unchecked(db, TransactionBehavior::Immediate)?;
    if let Some(steps) = MIGRATIONS.get(format(db)?..to) {
        db.execute_batch(&format!("{} PRAGMA user_version = {to}", steps.concat()))?;
    }
    transaction.commit()
}
