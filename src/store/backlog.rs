//! The backlog's files. They are written under the team's lock, and outlast `down`.
//!
//! They are not in the ledger, since the processes of an earlier release would refuse a ledger with new tables.

use std::path::PathBuf;

use super::TeamDir;
use crate::base::error::Result;
use crate::model::backlog::{BacklogRecord, TaskLists};

const RECORD: &str = "backlog.json";
const LISTS: &str = "tasks.json";

impl TeamDir {
    /// If it is missing or damaged, git still says what has landed.
    pub fn backlog(&self) -> Result<BacklogRecord> {
        self.read_json(RECORD)
    }

    pub fn store_backlog(&self, record: &BacklogRecord) -> Result<()> {
        self.write_json(RECORD, record)
    }

    pub fn task_lists(&self) -> Result<TaskLists> {
        self.read_json(LISTS)
    }

    pub fn store_task_lists(&self, lists: &TaskLists) -> Result<()> {
        self.write_json(LISTS, lists)
    }

    pub fn backlog_file(&self) -> PathBuf {
        self.path().join(RECORD)
    }

    /// For when another manifest has taken the name of a team that is down.
    pub fn forget_backlog(&self) {
        for name in [RECORD, LISTS] {
            let _ = self.disk.remove(&self.path().join(name));
        }
    }

    /// Where a task's diff waits for its reviewer.
    pub fn diff_file(&self, task: &str) -> PathBuf {
        self.transit().join(format!("task-{task}.diff"))
    }

    pub fn diff_for_review(&self, task: &str, commit: &str) -> String {
        let text = self.disk.read(&self.diff_file(task)).map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        text.unwrap_or_else(|_| format!("(They could not be kept. `git show {commit}` has them.)"))
    }
}
