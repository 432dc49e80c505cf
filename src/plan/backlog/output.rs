//! What the backlog's planner decides.

use std::collections::BTreeMap;

use crate::base::names::{AgentName, LaunchId, TaskId};
use crate::model::backlog::job::Job;
use crate::model::backlog::{BacklogRecord, ObservedBacklog, TaskLists};
use crate::model::message::{Manner, MessageId};
use crate::model::team::queue::Queue;
use crate::plan::wake::Requeue;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct BacklogPlan {
    /// What is stored, if it has changed. Everything below rests on it.
    pub record: Option<BacklogRecord>,
    pub lists: Option<TaskLists>,
    /// What the feed is told.
    pub lines: Vec<String>,
    /// Prompts that no longer apply, in case they still wait.
    pub withdrawals: Vec<MessageId>,
    pub prompts: Vec<TaskPrompt>,
    /// The jobs that are to run, and whether those are others than the ones that were observed.
    pub jobs: Vec<Job>,
    pub changes_jobs: bool,
    pub restarts: BTreeMap<AgentName, FreshStart>,
    pub has_ready_task: bool,
    pub requeue: Option<Requeue>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct TaskPrompt {
    pub task: TaskId,
    pub agent: AgentName,
    pub launch: LaunchId,
    /// By this key it is stored once, however often it is planned.
    pub key: String,
    pub text: String,
    pub manner: Manner,
    /// The commit whose diff follows the text.
    pub diff_of: Option<String>,
}

/// An agent is to be stopped, and started with a new conversation.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FreshStart {
    /// It has overrun the queue's timeout, so no turn holds that back.
    pub is_forced: bool,
    /// Its worktree is prepared between the stop and the start.
    pub awaits_tree: bool,
}

impl BacklogPlan {
    pub fn is_due(&self) -> bool {
        self.record.is_some() || self.lists.is_some() || !self.prompts.is_empty() || self.changes_jobs
    }

    /// The agents with no task that a task waits for.
    pub(super) fn wanted_agents<'a>(
        &self,
        queue: &'a Queue,
        record: &'a BacklogRecord,
    ) -> impl Iterator<Item = &'a AgentName> {
        let workers = if self.has_ready_task { &queue.workers[..] } else { &[] };
        let reviewers = if record.awaits_reviewer() { &queue.reviewers[..] } else { &[] };
        workers.iter().chain(reviewers).filter(|name| record.task_of(name).is_none())
    }

    /// The record as the plan leaves it.
    pub fn record_of<'a>(&'a self, observed: &'a ObservedBacklog) -> &'a BacklogRecord {
        self.record.as_ref().unwrap_or(&observed.record)
    }
}
