//! The stages of one task, from the queue to the target branch.

use serde::{Deserialize, Serialize};

use crate::base::digest::digest;
use crate::base::names::{AgentName, LaunchId};
use crate::base::time::Time;
use crate::model::message::MessageId;
use crate::model::team::queue::Task;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TaskProgress {
    stage: TaskStage,
    /// When it entered its stage, and when a worker first took it.
    pub since: Time,
    pub began: Option<Time>,
    pub title: String,
    /// The hash of the text that its worker has. `None` if no worker has had it.
    pub digest: Option<String>,
    /// The worker's assignment. It is kept after the task has ended, to show who did it.
    pub worker: Option<Assignment>,
    /// How many attempts are used up, and why the last was.
    pub failures: u32,
    pub cause: Option<String>,
    /// `tasks retry` has asked for it, so the trailer that the target has does not count.
    pub is_rerun: bool,
    /// The commit that it was last about to land as. If the target has that, it has landed, rerun or not.
    pub candidate: Option<String>,
    /// A review that an edit or an ending has called off, while its reviewer may still be at it.
    pub called_off: Option<Assignment>,
}

/// Only the methods of `TaskProgress` move a task from one stage to another.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TaskStage {
    /// It waits for a worker, or for other tasks.
    #[default]
    Queued,
    /// Its worker is being started for it, or has yet to say `done`.
    Working,
    /// Its worker's files are being made into a commit, with what the worker said.
    Collecting(String),
    /// With the review that is under way, and how many have overrun their time.
    Reviewing {
        change: Change,
        review: Option<Assignment>,
        overruns: u32,
    },
    /// It waits for its turn to be merged and checked. It gets none while the target fails under the key `held_at`.
    Checking {
        change: Change,
        held_at: Option<String>,
    },
    /// The target is being moved from `before` to `commit`. It is too late to cancel or edit the task.
    Landing {
        change: Change,
        before: String,
        commit: String,
    },
    /// This commit of the target is being merged into the worker's tree, so that it can see the failure.
    Returning(String),
    /// Its worker is being stopped, and its work is being committed to its branch. The string is the branch's commit,
    /// if that has landed.
    Ending(Outcome, Option<String>),
    Ended(Outcome),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Landed,
    Failed,
    /// By `tasks cancel`. It stays so until `tasks retry`.
    Cancelled,
    /// It has left the manifest or the files. It runs again if it comes back.
    Removed,
    /// It goes back into the queue.
    Requeued,
}

/// A worker's files at its `done`. Nothing that happens in its tree afterwards changes these.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Change {
    /// The tip of the task's branch.
    pub head: String,
    /// The same files as one commit on `parent`, with the task's trailer.
    pub commit: String,
    pub parent: String,
}

/// One agent's part in a task.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Assignment {
    pub agent: AgentName,
    /// No other assignment has the same.
    pub id: String,
    /// The commit that its tree is to start from, until it has.
    pub start: Option<String>,
    /// A launch that began before its tree needed its setup again.
    pub outdated: Option<LaunchId>,
    /// What is still to be sent to it, and how many prompts it has been owed.
    pub owed: Option<Prompt>,
    pub prompts: u32,
    pub told: Option<SentPrompt>,
    /// How often its process has been replaced since it was first told.
    pub relaunches: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Prompt {
    /// The task, or for a reviewer the request for a review.
    Task,
    Edit,
    /// Why the attempt failed. After a timeout it ends the turn.
    Cause,
    Timeout,
    Stop,
}

/// The last prompt that an agent was sent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SentPrompt {
    pub prompt: Prompt,
    pub message: MessageId,
    pub launch: LaunchId,
    /// The queue's timeout counts from this time.
    pub at: Time,
}

impl Assignment {
    /// `start` is `None` for an agent with no worktree.
    pub fn new(agent: AgentName, task: &str, start: Option<String>, now: Time) -> Assignment {
        let id = digest([&*agent, task, &now.0.to_string()]);
        Assignment { agent, id, start, outdated: None, owed: Some(Prompt::Task), prompts: 1, told: None, relaunches: 0 }
    }

    pub fn owe(&mut self, prompt: Prompt) {
        (self.owed, self.prompts) = (Some(prompt), self.prompts + 1);
    }

    pub fn note_told(&mut self, message: MessageId, launch: LaunchId, at: Time) {
        self.told = self.owed.take().map(|prompt| SentPrompt { prompt, message, launch, at });
    }
}

impl TaskProgress {
    pub fn stage(&self) -> &TaskStage {
        &self.stage
    }

    pub fn holds_worker(&self) -> bool {
        !matches!(self.stage, TaskStage::Queued | TaskStage::Ended(_))
    }

    /// How it has ended, or is about to.
    pub fn outcome(&self) -> Option<Outcome> {
        if let TaskStage::Ending(outcome, _) | TaskStage::Ended(outcome) = self.stage { Some(outcome) } else { None }
    }

    /// How many attempts have begun.
    pub fn attempts(&self) -> u32 {
        self.failures + u32::from(self.began.is_some() && self.outcome() != Some(Outcome::Failed))
    }

    pub fn review(&self) -> Option<&Assignment> {
        if let TaskStage::Reviewing { review, .. } = &self.stage { review.as_ref() } else { None }
    }

    /// The worker's assignment, and that of a review which is under way.
    pub fn assignments(&self) -> impl Iterator<Item = &Assignment> {
        self.worker.iter().chain(self.review())
    }

    /// Whether the task waits because `[merge] check` fails on the target itself.
    pub fn is_held(&self) -> bool {
        matches!(self.stage, TaskStage::Checking { held_at: Some(_), .. })
    }

    /// The assignment of the agent that the task is waiting for, if any.
    pub fn awaited(&self) -> Option<&Assignment> {
        match &self.stage {
            TaskStage::Working | TaskStage::Ending(..) => self.worker.as_ref(),
            _ => self.review(),
        }
    }

    pub fn awaited_mut(&mut self) -> Option<&mut Assignment> {
        match &mut self.stage {
            TaskStage::Working | TaskStage::Ending(..) => self.worker.as_mut(),
            TaskStage::Reviewing { review, .. } => review.as_mut(),
            _ => None,
        }
    }

    /// The last message to the agent that the task is waiting for.
    pub fn last_prompt(&self) -> Option<MessageId> {
        Some(self.awaited()?.told.as_ref()?.message)
    }

    fn enter(&mut self, stage: TaskStage, now: Time) {
        (self.stage, self.since) = (stage, now);
    }

    pub fn assign(&mut self, task: &Task, agent: AgentName, start: &str, now: Time) {
        self.worker = Some(Assignment::new(agent, &task.id, Some(start.to_owned()), now));
        (self.title, self.digest) = (task.title.clone(), Some(task.digest()));
        self.began.get_or_insert(now);
        self.enter(TaskStage::Working, now);
    }

    /// Its text has changed, so whatever was made of the old one goes back to the worker.
    pub fn edit(&mut self, task: &Task, now: Time) {
        (self.title, self.digest) = (task.title.clone(), Some(task.digest()));
        self.call_off_review();
        self.hand_back(Prompt::Edit, now);
    }

    fn call_off_review(&mut self) {
        self.called_off = self.review().cloned().or(self.called_off.take());
    }

    pub fn hand_back(&mut self, prompt: Prompt, now: Time) {
        if let Some(worker) = self.worker.as_mut().filter(|worker| worker.told.is_some()) {
            worker.owe(prompt);
        }
        self.enter(TaskStage::Working, now);
    }

    pub fn collect(&mut self, said: String, now: Time) {
        self.enter(TaskStage::Collecting(said), now);
    }

    pub fn await_review(&mut self, change: Change, now: Time) {
        self.enter(TaskStage::Reviewing { change, review: None, overruns: 0 }, now);
    }

    /// Assigns a reviewer, or with `None` removes the current one.
    pub fn set_review(&mut self, assignment: Option<Assignment>) {
        if let TaskStage::Reviewing { review, .. } = &mut self.stage {
            *review = assignment;
        }
    }

    /// Takes its reviewer away, and returns how many have overrun their time.
    pub fn note_overrun(&mut self) -> u32 {
        let TaskStage::Reviewing { review, overruns, .. } = &mut self.stage else { return 0 };
        (*review, *overruns) = (None, *overruns + 1);
        *overruns
    }

    pub fn await_check(&mut self, change: Change, now: Time) {
        self.enter(TaskStage::Checking { change, held_at: None }, now);
    }

    pub fn hold(&mut self, key: String) {
        if let TaskStage::Checking { held_at, .. } = &mut self.stage {
            *held_at = Some(key);
        }
    }

    pub fn begin_landing(&mut self, change: Change, before: String, commit: String) {
        self.candidate = Some(commit.clone());
        self.stage = TaskStage::Landing { change, before, commit };
    }

    /// The target moved before the task could land. `since` is kept, so the task is still the next to be checked.
    pub fn check_again(&mut self, change: Change) {
        self.stage = TaskStage::Checking { change, held_at: None };
    }

    pub fn begin_return(&mut self, tip: String, now: Time) {
        self.enter(TaskStage::Returning(tip), now);
    }

    /// Uses up an attempt. Returns whether another is left; if not, the task has failed.
    pub fn fail_attempt(&mut self, cause: String, most: u32, now: Time) -> bool {
        (self.failures, self.cause) = (self.failures + 1, Some(cause));
        if self.failures >= most {
            self.end(Outcome::Failed, now);
        }
        self.failures < most
    }

    /// `head` is the commit of its branch that has landed, if it was this worker's work that did.
    pub fn land(&mut self, head: Option<String>, now: Time) {
        self.end(Outcome::Landed, now);
        (self.is_rerun, self.cause) = (false, None);
        if let TaskStage::Ending(_, landed) = &mut self.stage {
            *landed = head;
        }
    }

    pub fn end(&mut self, outcome: Outcome, now: Time) {
        self.call_off_review();
        let (had_worker, had_failed) = (self.holds_worker(), self.outcome() == Some(Outcome::Failed));
        // A failed task that is then given up has begun no further attempt, and has taken no more time.
        let now = if had_failed { self.since } else { now };
        self.failures = self.failures.saturating_sub(u32::from(had_failed && outcome != Outcome::Failed));
        if let Some(worker) = &mut self.worker {
            worker.owed = None;
        }
        self.enter(TaskStage::Ending(outcome, None), now);
        if !had_worker {
            self.release_worker();
        }
    }

    /// Completes an ending.
    pub fn release_worker(&mut self) {
        match self.stage {
            TaskStage::Ending(Outcome::Requeued, _) => (self.stage, self.worker) = (TaskStage::Queued, None),
            TaskStage::Ending(outcome, _) => self.stage = TaskStage::Ended(outcome),
            _ => {}
        }
    }

    /// Puts the task back into the queue with no attempts used.
    pub fn retry(&mut self, has_landed: bool, now: Time) {
        self.end(Outcome::Requeued, now);
        (self.failures, self.cause, self.began, self.is_rerun) = (0, None, None, has_landed);
        self.candidate = None;
    }

    /// Resets the task for a new team. Returns whether its entry must be kept.
    pub fn carry_over(&mut self) -> bool {
        match self.outcome() {
            Some(Outcome::Landed | Outcome::Cancelled) => {
                self.release_worker();
                true
            }
            _ => {
                *self = TaskProgress {
                    is_rerun: self.is_rerun,
                    candidate: self.candidate.take(),
                    ..TaskProgress::default()
                };
                self.is_rerun
            }
        }
    }
}
