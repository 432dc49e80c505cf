//! The parts of the backlog's work that take time: git, checks and the queue's command. The supervisor runs them beside
//! its passes. Each follows from a stored stage, and can be run again from the start if its process dies.

use super::progress::Change;
use crate::base::names::{AgentName, TaskId};
use crate::model::team::queue::Task;
use crate::model::team::spec::Command;

/// The subjects of the jobs that are about no task. No id has a space.
pub const LISTING: &str = "the command";
pub const FOLLOWING: &str = "the target";

/// A job that differs in any field is another job.
#[derive(Clone, Debug, PartialEq)]
pub enum Job {
    List(Command),
    /// Make the target at `tip` if it does not exist, and have it take in the base's commit.
    Follow {
        tip: String,
        base: Option<String>,
        /// No task is in work, so a target whose tasks the base has all taken can start over from there.
        may_restart: bool,
    },
    Task(TaskId, AgentName, TaskJob),
}

/// A job on the worktree of the agent that `Job::Task` names.
#[derive(Clone, Debug, PartialEq)]
pub enum TaskJob {
    /// Put away what the worktree holds, and check out `commit`: on the task's branch, or for a review on none.
    Prepare {
        assignment: String,
        commit: String,
        is_review: bool,
    },
    /// Make one commit of the worktree's files.
    Collect {
        message: String,
    },
    /// Merge the change with `tip`, and run the checks on that.
    Check {
        change: Change,
        tip: String,
        merge_check: Option<Command>,
        task_check: Option<Command>,
        /// How `merge_check` is known to go on `tip`.
        passes_on_target: Option<bool>,
    },
    Land {
        before: String,
        commit: String,
    },
    /// Merge this commit of the target into the worktree.
    Sync {
        tip: String,
    },
    /// Put the worktree's work on the task's branch. If that has landed at this commit, the branch may go.
    Release {
        landed: Option<String>,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub enum JobState {
    Running,
    /// An error uses up no attempt of the task: the job is run again after a pause.
    Ended(Result<JobOutput, String>),
}

/// What a job has produced. Its texts are already redacted.
#[derive(Clone, Debug, PartialEq)]
pub enum JobOutput {
    Done,
    Listed(Vec<Task>),
    /// The worktree is prepared, and its setup has to run again.
    NeedsSetup,
    Collected {
        change: Change,
        is_empty: bool,
    },
    /// The work cannot land as it is, for this cause: the worktree's state, a conflict or the task's own check.
    Refused(String),
    /// `[merge] check` has failed like this, and passes on the target.
    FailsMergeCheck(String),
    /// `[merge] check` has failed, and fails on the target too. With how it fails there, if it was run for this.
    TargetFails(Option<String>),
    /// This commit has passed the checks.
    Checked(String),
    /// The task has landed. The text says how `on_landed` failed, if it did.
    Landed(Option<String>),
    TargetMoved,
}

impl Job {
    pub fn subject(&self) -> &str {
        match self {
            Job::List(_) => LISTING,
            Job::Follow { .. } => FOLLOWING,
            Job::Task(id, ..) => id,
        }
    }
}
