//! `inbox.json`: which items have been dismissed, answered or announced. It is written under the team's lock.
//!
//! It is no table of the ledger, since a new format of that would be refused by the MCP servers of agents that an
//! earlier release has started.

use std::path::PathBuf;

use super::TeamDir;
use crate::base::error::Result;
use crate::model::inbox::InboxRecord;

impl TeamDir {
    fn inbox_file(&self) -> PathBuf {
        self.path().join("inbox.json")
    }

    /// Without it, items that were dismissed come back, and none is lost.
    pub fn inbox(&self, team_id: &str) -> InboxRecord {
        let stored = self.disk.read(&self.inbox_file()).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        stored.filter(|record: &InboxRecord| record.team_id == team_id).unwrap_or_else(|| InboxRecord::new(team_id))
    }

    pub fn store_inbox(&self, record: &InboxRecord) -> Result<()> {
        self.disk.replace(&self.inbox_file(), &serde_json::to_vec(record).unwrap_or_default())
    }
}
