//! What the ledger knows of each host.

use rusqlite::{OptionalExtension, params};
use serde::{Deserialize, Serialize};

use super::{Ledger, from_json, to_json};
use crate::base::error::Result;
use crate::base::time::Time;
use crate::model::message::MessageId;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct HostNote {
    /// How many milliseconds its clock is behind this machine's.
    pub offset: i64,
    /// When the team's part on the host began, and the id of the last message that has been fetched from it.
    pub taken: (Time, MessageId),
}

impl Ledger {
    pub fn host_note(&self, host: &str) -> Result<HostNote> {
        let sql = "SELECT note FROM hosts WHERE name = ?";
        self.with(|db| db.query_row(sql, [host], |row| from_json(row, 0)).optional().map(Option::unwrap_or_default))
    }

    pub fn store_host_note(&self, host: &str, note: &HostNote) -> Result<()> {
        self.transaction(|db| {
            db.execute("INSERT OR REPLACE INTO hosts VALUES (?, ?)", params![host, to_json(note)]).map(drop)
        })
    }
}
