//! The ledger's events for webhooks. A row stays, emptied, once it is sent, so that its event is not stored again.

use rusqlite::{OptionalExtension, params};

use super::{Ledger, from_json, pruning, to_json};
use crate::base::error::Result;
use crate::base::time::Time;
use crate::model::outbox::PendingEvent;

/// An event is not due while its receiver has asked for a pause.
const DUE: &str = "max(due, coalesce((SELECT until FROM pauses WHERE pauses.url = outbox.url), 0))";

impl Ledger {
    pub fn add_event(&self, pending: &PendingEvent) -> Result<()> {
        let values = params![pending.id, pending.hook.url, pending.due.map(|due| due.0), to_json(pending)];
        self.transaction(|db| {
            db.execute("INSERT OR IGNORE INTO outbox VALUES (?, ?, ?, ?)", values)?;
            pruning::prune_events(db)
        })
    }

    /// Those that wait or have failed, oldest first.
    pub fn unsent(&self) -> Result<Vec<PendingEvent>> {
        let sql = "SELECT parcel FROM outbox WHERE parcel IS NOT NULL ORDER BY rowid";
        self.with(|db| db.prepare_cached(sql)?.query_map([], |row| from_json(row, 0))?.collect())
    }

    /// Oldest first.
    pub fn due_events(&self, now: Time) -> Result<Vec<PendingEvent>> {
        let sql = format!("SELECT parcel FROM outbox WHERE due IS NOT NULL AND {DUE} <= ? ORDER BY rowid");
        self.with(|db| db.prepare_cached(&sql)?.query_map([now.0], |row| from_json(row, 0))?.collect())
    }

    pub fn next_event_at(&self) -> Result<Option<Time>> {
        let sql = format!("SELECT {DUE} FROM outbox WHERE due IS NOT NULL ORDER BY 1 LIMIT 1");
        self.with(|db| db.prepare_cached(&sql)?.query_row([], |row| row.get(0).map(Time)).optional())
    }

    /// After an attempt that failed. `pause` holds back everything for that address.
    pub fn keep_event(&self, pending: &PendingEvent, pause: Option<Time>) -> Result<()> {
        self.transaction(|db| {
            if let Some(until) = pause {
                db.execute("INSERT OR REPLACE INTO pauses VALUES (?, ?)", params![pending.hook.url, until.0])?;
            }
            let sql = "UPDATE outbox SET due = ?, parcel = ? WHERE id = ? AND url = ? AND parcel IS NOT NULL";
            db.execute(sql, params![pending.due.map(|due| due.0), to_json(pending), pending.id, pending.hook.url])
                .map(drop)
        })
    }

    pub fn close_event(&self, pending: &PendingEvent) -> Result<()> {
        let sql = "UPDATE outbox SET due = NULL, parcel = NULL WHERE id = ? AND url = ?";
        self.transaction(|db| db.execute(sql, [&pending.id, &pending.hook.url]).map(drop))
    }

    /// Ends every backoff, but no pause that a receiver has asked for.
    pub fn hurry_events(&self) -> Result<()> {
        self.transaction(|db| db.execute("UPDATE outbox SET due = 0 WHERE due IS NOT NULL", []).map(drop))
    }
}
