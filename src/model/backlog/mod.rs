//! The backlog as it is stored and observed. git says which tasks have landed, and the record has everything else about
//! them.

pub mod job;
pub mod listing;
pub mod progress;
pub mod trailer;
pub mod view;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::team::queue::{Queue, TASK_BRANCHES, Task};
use crate::base::error::{Error, Result};
use crate::base::names::{AgentName, LaunchId, TaskId};
use crate::base::time::Time;
use job::{Job, JobState};
use progress::{Outcome, TaskProgress, TaskStage};

/// How many landed tasks are remembered that no manifest or command names. Every pass reads their records.
pub const LANDED_KEPT: usize = 500;
const FIRST_RETRY: Duration = Duration::from_millis(500);
const LONGEST_RETRY: Duration = Duration::from_secs(30);
/// A job that has failed this often in a row needs a person. By then a lock that a killed git left has been removed.
const LASTING_FAILURES: u32 = 5;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct BacklogRecord {
    /// The id that the team had when this was stored.
    pub team_id: String,
    pub branches: Option<Branches>,
    /// A task that nothing has happened to has no entry.
    pub tasks: BTreeMap<TaskId, TaskProgress>,
    /// When the command was last asked, with a hash of it, and whether it has ever given this team a list.
    pub asked: Option<(Time, String)>,
    pub has_list: bool,
    /// The jobs that are failing, by `Job::subject`.
    pub troubles: BTreeMap<String, JobFailure>,
    pub target_check: Option<TargetCheck>,
    /// The launches that have overrun the queue's timeout. They are ended whatever they are doing.
    pub overdue: BTreeMap<AgentName, LaunchId>,
    /// How `on_landed` last failed.
    pub hook_failure: Option<(TaskId, String, Time)>,
}

/// The tasks that no manifest declares.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TaskLists {
    /// The command's last good list, and the tasks of earlier lists that have begun.
    pub listed: Vec<Task>,
    pub added: Vec<Task>,
}

/// The backlog's branches, which are chosen as the team comes up.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Branches {
    /// What the names of the team's branches start with.
    pub prefix: String,
    pub target: String,
    /// The value of `[queue] into` that the target was chosen for.
    pub into: Option<String>,
    /// The branch that the checkout was on, unless the target does not follow it.
    pub base: Option<String>,
}

/// A job that keeps failing for a cause that is not the worker's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobFailure {
    pub cause: String,
    pub since: Time,
    pub failures: u32,
    pub last: Time,
}

/// How `[merge] check` went on the target itself.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TargetCheck {
    /// A hash of the target's tip and of the commands.
    pub key: String,
    /// Why the check fails, and since when. `None` if it passes.
    pub failure: Option<(String, Time)>,
}

/// What git says of the target.
#[derive(Clone, Debug, PartialEq)]
pub struct TargetState {
    pub branches: Branches,
    /// Its tip, or while it does not exist, the commit that it is to start from.
    pub tip: String,
    pub exists: bool,
    /// The base's tip, if the target lacks it, or has commits that the base has dropped.
    pub behind: Option<String>,
    /// The newest commit with each task's trailer, on the target, and among the commits that only the base has.
    pub landed: Arc<HashMap<String, String>>,
    pub landed_on_base: Arc<HashMap<String, String>>,
}

/// The default target of another team, here or on a remote.
pub struct OtherTarget {
    pub team: String,
    pub branch: String,
    /// The ids of the tasks that it has landed beyond a given commit.
    pub landed: HashSet<String>,
}

#[derive(Clone, Debug)]
pub struct ObservedBacklog {
    pub record: BacklogRecord,
    pub lists: TaskLists,
    /// An error is unknown: no task is then begun or landed.
    pub target: Result<TargetState>,
    /// The jobs of this process.
    pub jobs: Vec<(Job, JobState)>,
}

impl Default for ObservedBacklog {
    fn default() -> Self {
        let target = Err(Error::failed("its target has not been read"));
        ObservedBacklog { record: BacklogRecord::default(), lists: TaskLists::default(), target, jobs: Vec::new() }
    }
}

impl Branches {
    pub fn of_task(&self, id: &TaskId) -> String {
        format!("{}{TASK_BRANCHES}/{id}", self.prefix)
    }
}

impl JobFailure {
    pub fn retry_at(&self) -> Time {
        self.last + (FIRST_RETRY * (1 << self.failures.saturating_sub(1).min(8))).min(LONGEST_RETRY)
    }

    pub fn is_lasting(&self) -> bool {
        self.failures >= LASTING_FAILURES
    }
}

impl TargetState {
    pub fn commit_of(&self, id: &TaskId) -> Option<&str> {
        self.landed.get(&**id).or_else(|| self.landed_on_base.get(&**id)).map(String::as_str)
    }
}

impl TaskLists {
    /// Every task in the order given. Of two with one id, the manifest's counts.
    pub fn all<'a>(&'a self, queue: &'a Queue) -> Vec<&'a Task> {
        let mut ids = HashSet::new();
        queue.tasks.iter().chain(&self.added).chain(&self.listed).filter(|task| ids.insert(&task.id)).collect()
    }
}

impl BacklogRecord {
    /// The record as a team with this id begins with it. What failed or was in work for an earlier team runs again.
    pub fn for_team(self, team_id: &str) -> BacklogRecord {
        if self.team_id == team_id {
            return self;
        }
        let mut tasks = self.tasks;
        tasks.retain(|_, progress| progress.carry_over());
        BacklogRecord { team_id: team_id.to_owned(), tasks, ..BacklogRecord::default() }
    }

    /// The landed tasks beyond the newest `LANDED_KEPT`, of those that are not named. git still has them.
    pub fn long_landed(&self, named: &HashSet<&TaskId>, target: &TargetState) -> HashSet<TaskId> {
        let mut landed: Vec<(Time, &TaskId)> = Vec::new();
        for (id, progress) in &self.tasks {
            if self.has_ended_as(id, Outcome::Landed) && !named.contains(id) && target.commit_of(id).is_some() {
                landed.push((progress.since, id));
            }
        }
        landed.sort();
        landed.into_iter().rev().skip(LANDED_KEPT).map(|(_, id)| id.clone()).collect()
    }

    /// The team is down, so nothing is in work.
    pub fn release_workers(&mut self, now: Time) {
        for progress in self.tasks.values_mut().filter(|progress| progress.holds_worker()) {
            if progress.outcome().is_none() {
                progress.end(Outcome::Requeued, now);
            }
            progress.release_worker();
        }
    }

    /// Whatever has failed is tried again at once.
    pub fn forget_troubles(&mut self) {
        (self.troubles, self.asked, self.target_check) = (BTreeMap::new(), None, None);
    }

    pub fn note_failure(&mut self, subject: String, cause: String, now: Time) {
        let trouble = JobFailure { cause: String::new(), since: now, failures: 0, last: now };
        let trouble = self.troubles.entry(subject).or_insert(trouble);
        (trouble.cause, trouble.failures, trouble.last) = (cause, trouble.failures.saturating_add(1), now);
    }

    /// The failure of that subject's job, once it has recurred so often that it needs a person.
    pub fn lasting_failure(&self, subject: &str) -> Option<&JobFailure> {
        self.troubles.get(subject).filter(|failure| failure.is_lasting())
    }

    /// Each task that holds a worker.
    pub fn in_work(&self) -> impl Iterator<Item = (&TaskId, &TaskProgress)> {
        self.tasks.iter().filter(|(_, progress)| progress.holds_worker())
    }

    /// Whether the agent has been given a task or a review, and has yet to say `done`.
    pub fn awaits_answer_of(&self, agent: &AgentName) -> bool {
        let mut awaited =
            self.in_work().filter(|(_, own)| own.outcome().is_none()).filter_map(|(_, own)| own.awaited());
        awaited.any(|own| own.agent == *agent && own.told.is_some() && own.owed.is_none())
    }

    /// Whether the agent has a task or a review, and has been sent it.
    pub fn has_told(&self, agent: &AgentName) -> bool {
        let mut assignments = self.in_work().flat_map(|(_, progress)| progress.assignments());
        assignments.any(|assignment| assignment.agent == *agent && assignment.told.is_some())
    }

    /// The task that the agent works on or reviews.
    pub fn task_of(&self, agent: &AgentName) -> Option<&TaskId> {
        let has_it = |progress: &TaskProgress| progress.assignments().any(|assignment| assignment.agent == *agent);
        self.in_work().find(|(_, progress)| has_it(progress)).map(|(id, _)| id)
    }

    /// Whether a task waits for a reviewer to be free.
    pub fn awaits_reviewer(&self) -> bool {
        self.in_work().any(|(_, progress)| matches!(progress.stage(), TaskStage::Reviewing { review: None, .. }))
    }

    pub fn has_ended_as(&self, id: &TaskId, outcome: Outcome) -> bool {
        self.tasks.get(id).is_some_and(|progress| *progress.stage() == TaskStage::Ended(outcome))
    }
}
