//! `usage.json`: what the team has used. It is written under the team's lock, and outlasts `down`.
//!
//! Like the backlog's record it is no table of the ledger, whose format an earlier release's processes must know.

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

    /// Another manifest has taken the name of a team that is down.
    pub fn forget_usage(&self) {
        let _ = self.disk.remove(&self.path().join(FILE));
    }
}
