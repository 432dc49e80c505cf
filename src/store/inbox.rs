//! `inbox.json`: which items have been dismissed, answered or announced. It is written under the team's lock.
//!
//! It is not in the ledger, since the processes of an earlier release would refuse a ledger with new tables.

use super::TeamDir;
use crate::base::error::Result;
use crate::model::inbox::InboxRecord;

const FILE: &str = "inbox.json";

impl TeamDir {
    /// Without it, items that were dismissed come back, and none is lost.
    pub fn inbox(&self, team_id: &str) -> InboxRecord {
        match self.read_json::<InboxRecord>(FILE) {
            Ok(record) if record.team_id == team_id => record,
            _ => InboxRecord::new(team_id),
        }
    }

    pub fn store_inbox(&self, record: &InboxRecord) -> Result<()> {
        self.write_json(FILE, record)
    }
}
