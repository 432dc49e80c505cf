//! `usage.json`: what the team has used. It is written under the team's lock, and outlasts `down`.
//!
//! It is not in the ledger, since the processes of an earlier release would refuse a ledger with new tables.

use super::TeamDir;
use crate::base::error::Result;
use crate::model::usage::log::UsageLog;

const FILE: &str = "usage.json";

impl TeamDir {
    /// Without it, the conversations that the agents have now are counted again from the team's start.
    pub fn usage(&self) -> Result<UsageLog> {
        self.read_json(FILE)
    }

    pub fn store_usage(&self, log: &UsageLog) -> Result<()> {
        self.write_json(FILE, log)
    }

    /// For when another manifest has taken the name of a team that is down.
    pub fn forget_usage(&self) {
        let _ = self.disk.remove(&self.path().join(FILE));
    }
}
