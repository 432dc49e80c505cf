//! What a report needs once the team's panes and its private variables are gone.

use rusqlite::OptionalExtension;

use super::{Ledger, from_json, to_json};
use crate::base::error::Result;
use crate::model::summary::Summary;

impl Ledger {
    pub fn summary(&self) -> Result<Option<Summary>> {
        self.with(|db| db.query_row("SELECT record FROM summary", [], |row| from_json(row, 0)).optional())
    }

    pub fn store_summary(&self, summary: &Summary) -> Result<()> {
        self.transaction(|db| db.execute("INSERT OR REPLACE INTO summary VALUES (1, ?)", [to_json(summary)]).map(drop))
    }
}
