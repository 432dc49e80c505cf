//! Each task's state, as `tasks` shows it.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::progress::{Outcome, TaskProgress, TaskStage};
use super::{BacklogRecord, ObservedBacklog, TargetState};
use crate::base::names::{AgentName, TaskId};
use crate::base::text::list;
use crate::base::time::Time;
use crate::model::secrets::{Redacted, Secrets};
use crate::model::team::queue::{Queue, Task};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum TaskState {
    /// A task that it comes after has not landed.
    Waiting,
    Ready,
    Working,
    Review,
    Landing,
    Landed,
    Failed,
    Cancelled,
}

/// A task as people are shown it. It is stored with the summary of a team that goes down.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TaskView {
    pub id: TaskId,
    pub title: Redacted,
    pub state: TaskState,
    pub agent: Option<AgentName>,
    pub reviewer: Option<AgentName>,
    pub attempts: u32,
    /// When a worker first took it, and when it ended.
    pub began: Option<Time>,
    pub ended: Option<Time>,
    pub commit: Option<String>,
    /// The branch that has its work, unless it has landed.
    pub branch: Option<String>,
    pub reason: Option<Redacted>,
    pub after: Vec<TaskId>,
    /// It has left the backlog, so a run does not count it.
    pub is_removed: bool,
}

/// The tasks, with what the record and git say of them.
pub struct Backlog<'a> {
    pub tasks: &'a [&'a Task],
    pub record: &'a BacklogRecord,
    /// `None` if git could not be asked.
    pub target: Option<&'a TargetState>,
}

impl TaskState {
    pub fn word(self) -> &'static str {
        ["waiting", "ready", "working", "review", "landing", "landed", "failed", "cancelled"][self as usize]
    }

    pub fn is_in_work(self) -> bool {
        matches!(self, TaskState::Working | TaskState::Review | TaskState::Landing)
    }

    pub fn is_to_run(self) -> bool {
        matches!(self, TaskState::Waiting | TaskState::Ready)
    }
}

impl ObservedBacklog {
    /// The tasks as they are stored.
    pub fn views(&self, queue: &Queue, team_id: &str, secrets: &Secrets) -> Vec<TaskView> {
        let record = self.record.clone().for_team(team_id);
        Backlog { tasks: &self.lists.all(queue), record: &record, target: self.target.as_ref().ok() }.views(secrets)
    }
}

impl Backlog<'_> {
    /// The commit by which it counts as landed.
    pub fn landed_as(&self, id: &TaskId) -> Option<&str> {
        let rerun = self.record.tasks.get(id).filter(|progress| progress.is_rerun);
        self.target?.commit_of(id).filter(|commit| rerun.is_none_or(|own| own.candidate.as_deref() == Some(commit)))
    }

    /// The tasks that it comes after, and that a tree made from the target's tip would lack.
    fn awaited<'t>(&self, task: &'t Task) -> impl Iterator<Item = &'t TaskId> {
        let is_there = |id: &TaskId| self.target.is_some_and(|target| target.landed.contains_key(&**id));
        task.after.iter().filter(move |id| self.landed_as(id).is_none() || !is_there(id))
    }

    pub fn state(&self, task: &Task) -> TaskState {
        self.state_by_record(&task.id)
            .unwrap_or_else(|| if self.awaited(task).next().is_some() { TaskState::Waiting } else { TaskState::Ready })
    }

    /// `None` for one that is still to run.
    fn state_by_record(&self, id: &TaskId) -> Option<TaskState> {
        if self.landed_as(id).is_some() {
            return Some(TaskState::Landed);
        }
        let progress = self.record.tasks.get(id)?;
        match (progress.stage(), progress.outcome()) {
            (_, Some(Outcome::Failed)) => Some(TaskState::Failed),
            (_, Some(Outcome::Cancelled | Outcome::Removed)) => Some(TaskState::Cancelled),
            // git has the last word, if it can be asked.
            (_, Some(Outcome::Landed)) => self.target.is_none().then_some(TaskState::Landed),
            (TaskStage::Working | TaskStage::Collecting(_) | TaskStage::Returning(_), _) => Some(TaskState::Working),
            (TaskStage::Reviewing { .. }, _) => Some(TaskState::Review),
            (TaskStage::Checking { .. } | TaskStage::Landing { .. }, _) => Some(TaskState::Landing),
            _ => None,
        }
    }

    pub fn is_edited_since_landing(&self, task: &Task) -> bool {
        let progress = self.record.tasks.get(&task.id).filter(|progress| progress.outcome() == Some(Outcome::Landed));
        progress.and_then(|progress| progress.digest.as_ref()).is_some_and(|digest| *digest != task.digest())
    }

    /// Every task in the order given, then those that have been removed.
    pub fn views(&self, secrets: &Secrets) -> Vec<TaskView> {
        let states: HashMap<&TaskId, TaskState> = self.tasks.iter().map(|task| (&task.id, self.state(task))).collect();
        let of_task = |task: &&Task| {
            let (state, progress) = (states[&task.id], self.record.tasks.get(&task.id));
            let reason = self.reason(task, state, &states).map(|reason| secrets.redact(&reason));
            TaskView { reason, after: task.after.clone(), ..self.view(&task.id, &task.title, state, progress, secrets) }
        };
        let removed = self.record.tasks.iter().filter(|(id, progress)| {
            !states.contains_key(id) && (progress.holds_worker() || progress.outcome() == Some(Outcome::Removed))
        });
        let of_removed = |(id, progress): (&TaskId, &TaskProgress)| {
            let state = self.landed_as(id).map_or(TaskState::Cancelled, |_| TaskState::Landed);
            let reason = Some(secrets.redact("it is no longer in the manifest or its files"));
            TaskView { reason, is_removed: true, ..self.view(id, &progress.title, state, Some(progress), secrets) }
        };
        self.tasks.iter().map(of_task).chain(removed.map(of_removed)).collect()
    }

    fn view(
        &self,
        id: &TaskId,
        title: &str,
        state: TaskState,
        progress: Option<&TaskProgress>,
        secrets: &Secrets,
    ) -> TaskView {
        let begun = progress.filter(|progress| progress.began.is_some());
        let worker = begun.and_then(|progress| progress.worker.as_ref()).filter(|_| !state.is_to_run());
        let has_branch = state != TaskState::Landed && worker.is_some_and(|worker| worker.start.is_none());
        TaskView {
            id: id.clone(),
            title: secrets.redact(title),
            state,
            agent: worker.map(|worker| worker.agent.clone()),
            reviewer: progress.and_then(TaskProgress::review).map(|review| review.agent.clone()),
            attempts: progress.map_or(0, TaskProgress::attempts),
            began: worker.and(begun).and_then(|progress| progress.began),
            ended: begun.filter(|progress| progress.outcome().is_some()).map(|progress| progress.since),
            commit: self.landed_as(id).map(str::to_owned),
            branch: self.target.filter(|_| has_branch).map(|target| target.branches.of_task(id)),
            reason: None,
            after: Vec::new(),
            is_removed: false,
        }
    }

    fn reason(&self, task: &Task, state: TaskState, states: &HashMap<&TaskId, TaskState>) -> Option<String> {
        let (id, progress) = (&task.id, self.record.tasks.get(&task.id));
        let name = |id: &TaskId| match states.get(id) {
            Some(TaskState::Failed) => format!("{id} (failed)"),
            Some(TaskState::Cancelled) => format!("{id} (cancelled)"),
            _ if self.landed_as(id).is_some() => format!("{id} (landed, but not on the target yet)"),
            None => format!("{id} (no such task)"),
            Some(_) => id.to_string(),
        };
        let is_held = progress.is_some_and(TaskProgress::is_held);
        match state {
            _ if let Some(trouble) = self.record.troubles.get(&**id) => Some(trouble.cause.clone()),
            TaskState::Waiting => Some(format!("waits for {}", list(self.awaited(task).map(name)))),
            TaskState::Landed if self.is_edited_since_landing(task) => {
                Some(format!("edited since it landed; `ensemble tasks retry {id}` runs it again"))
            }
            TaskState::Landed => None,
            TaskState::Cancelled => Some("cancelled by `ensemble tasks cancel`".into()),
            TaskState::Landing if is_held => Some("the check fails on the target itself".into()),
            _ => progress?.cause.clone(),
        }
    }
}
