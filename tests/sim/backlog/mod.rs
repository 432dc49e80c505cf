//! The runs whose team has a queue: a repository, the jobs that work on it, and what the queue promises.

pub mod calm;
pub mod commands;
pub mod jobs;
pub mod manifest;
mod members;
mod promises;
pub mod repository;
pub mod storm;

use std::collections::BTreeMap;
use std::path::Path;

use ensemble::base::time::Time;
use ensemble::model::backlog::BacklogRecord;

use crate::disk::TEAM_FOLDER;
use crate::world::World;
use jobs::StartedJob;
use manifest::Settings;
use members::Duty;
use promises::TaskAudit;
use repository::Repository;

#[derive(Default)]
pub struct Backlog {
    /// `None` in a run with no queue.
    pub settings: Option<Settings>,
    repository: Repository,
    jobs: Vec<StartedJob>,
    /// That ends the supervisor's wait, and is no call of a command.
    pub has_job_ended: bool,
    /// How many jobs have been started, besides the queue's command.
    git_jobs: u32,
    /// The tasks that the queue's command prints, unless it fails.
    listed: Vec<String>,
    command_fails: bool,
    has_rebooted: bool,
    /// What each conversation is about.
    duties: BTreeMap<String, Duty>,
    /// When each process last took a prompt of the queue's.
    prompted_at: BTreeMap<i32, Time>,
    /// Every task that there has been, by its id.
    tasks: BTreeMap<String, TaskAudit>,
}

impl World {
    fn stored_backlog(&self) -> BacklogRecord {
        let file = self.files.by_path.get(&Path::new(TEAM_FOLDER).join("backlog.json"));
        file.map(|file| serde_json::from_slice(&file.bytes).unwrap()).unwrap_or_default()
    }

    /// These faults may outlast the storm.
    fn is_faulty(&self) -> bool {
        self.files.is_full || self.cut_since.is_some()
    }
}
