//! The desired backlog: the tasks that should have landed, and who works on them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Team;
use super::spec::Command;
use crate::base::digest::digest_json;
use crate::base::names::{AgentName, TaskId};
use crate::base::text::{one_line, without_controls};
use crate::base::time;

pub const MAX_TASKS: usize = 20_000;
pub const TOO_MANY_TASKS: &str = "the backlog is over the limit of 20,000 tasks";
/// The last part of the default target's name, and the part before a task's id in the name of its branch.
pub const DEFAULT_TARGET: &str = "landed";
pub const TASK_BRANCHES: &str = "task";
const TITLE_LENGTH: usize = 200;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Queue {
    pub workers: Vec<AgentName>,
    #[serde(rename = "reviewer")]
    pub reviewers: Vec<AgentName>,
    pub from: Vec<String>,
    pub command: Option<Command>,
    #[serde(with = "time::as_text")]
    pub every: Duration,
    pub into: Option<String>,
    /// The frame around each task, as written. It is filled in one step as it is sent, so a task's text stays text.
    pub prompt: Option<String>,
    pub attempts: u32,
    #[serde(with = "time::as_optional_text")]
    pub timeout: Option<Duration>,
    /// The briefs of its workers and reviewers. Each is sent with a task, so that an idle queue prompts nobody.
    pub briefs: BTreeMap<AgentName, String>,
    /// Those of `[[tasks]]` and of `from`.
    pub tasks: Arc<Vec<Task>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Task {
    pub id: TaskId,
    pub title: String,
    pub prompt: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub after: Vec<TaskId>,
    pub priority: i32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub check: Option<Command>,
    pub expect_changes: bool,
}

impl Task {
    /// Without a title, the prompt's first line is that. Without a prompt, the title is. `None` if it has neither.
    pub fn new(id: TaskId, title: &str, prompt: &str) -> Option<Task> {
        let (title, prompt) = (without_controls(title), without_controls(prompt));
        let first_line =
            || prompt.lines().map(|line| line.trim_matches(['#', ' ', '\t'])).find(|line| !line.is_empty());
        let title = Some(title.trim()).filter(|title| !title.is_empty()).or_else(first_line)?;
        let prompt = Some(prompt.trim_start_matches('\n').trim_end()).filter(|text| !text.is_empty()).unwrap_or(title);
        Some(Task {
            id,
            title: one_line(title, TITLE_LENGTH),
            prompt: prompt.to_owned(),
            after: Vec::new(),
            priority: 0,
            check: None,
            expect_changes: true,
        })
    }

    /// A hash of what its worker is told. An edit of its place in the order does not change that.
    pub fn digest(&self) -> String {
        digest_json(&(&self.title, &self.prompt, &self.check, self.expect_changes))
    }
}

impl Queue {
    pub fn members(&self) -> impl Iterator<Item = &AgentName> {
        self.workers.iter().chain(&self.reviewers)
    }

    pub fn without_tasks(&self) -> Queue {
        Queue { tasks: Arc::default(), ..self.clone() }
    }
}

impl Team {
    /// Whether the agent is one of the queue's workers or reviewers.
    pub fn is_in_queue(&self, name: &str) -> bool {
        self.queue.as_ref().is_some_and(|queue| queue.members().any(|member| **member == *name))
    }

    /// Whether the agent's `done --fail` is an item of the inbox. It is not if a phase or the queue deals with it.
    pub fn lists_failure_of(&self, name: &str) -> bool {
        self.phases.is_empty() && !self.is_in_queue(name)
    }

    /// Whether the queue decides what this worktree holds.
    pub fn is_queue_worktree(&self, worktree: &str) -> bool {
        let mut members = self.queue.iter().flat_map(Queue::members).filter_map(|name| self.agents.get(name));
        members.any(|agent| agent.spec.worktree.as_deref() == Some(worktree))
    }
}
