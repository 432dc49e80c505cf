//! The backlog's files. They are written under the team's lock, and outlast `down`.
//!
//! Like the inbox's record they are no tables of the ledger, whose format an earlier release's processes must know.

use std::path::PathBuf;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::TeamDir;
use crate::base::error::{Context, Result};
use crate::model::backlog::{BacklogRecord, TaskLists};

const RECORD: &str = "backlog.json";
const LISTS: &str = "tasks.json";

impl TeamDir {
    /// A file that is missing or damaged is empty: git still says what has landed.
    fn read_json<T: DeserializeOwned + Default>(&self, name: &str) -> Result<T> {
        let file = self.path().join(name);
        match self.disk.read(&file) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(T::default()),
            read => {
                Ok(serde_json::from_slice(&read.context(|| format!("read {}", file.display()))?).unwrap_or_default())
            }
        }
    }

    fn write_json(&self, name: &str, value: &impl Serialize) -> Result<()> {
        self.disk.replace(&self.path().join(name), &serde_json::to_vec(value).unwrap_or_default())
    }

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

    /// Another manifest has taken the name of a team that is down.
    pub fn forget_backlog(&self) {
        [RECORD, LISTS].iter().for_each(|name| _ = self.disk.remove(&self.path().join(name)));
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
