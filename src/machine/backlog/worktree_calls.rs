//! What the queue does to an agent's worktree, on the machine that has it.

use serde::{Deserialize, Serialize};

use crate::base::error::{Error, Result};
use crate::base::names::AgentName;
use crate::machine::context::TeamContext;
use crate::machine::hosts::HostCall;
use crate::model::team::Team;
use crate::store::environment::{Environments, home_of};
use crate::worktree::work::Target;
use crate::worktree::{self, Worktree};

#[derive(Serialize, Deserialize)]
pub struct WorktreeCall {
    pub agent: AgentName,
    /// The task's branch.
    pub branch: String,
    pub action: WorktreeAction,
}

/// Each can be repeated with no further effect.
#[derive(Serialize, Deserialize)]
pub enum WorktreeAction {
    Prepare { assignment: String, commit: String, is_review: bool },
    Collect(Target),
    Sync(Target),
    Keep,
    MarkExpendable(String),
}

#[derive(Serialize, Deserialize)]
pub enum WorktreeReply {
    Done,
    NeedsSetup,
    /// The tip of the task's branch.
    Commit(String),
    Refused(String),
}

impl HostCall for WorktreeCall {
    const NAME: &'static str = "worktree";
    type Reply = WorktreeReply;

    fn run(self, ctx: &mut TeamContext, team: &Team) -> Result<WorktreeReply> {
        let missing = || Error::failed(format!("{} has no worktree", self.agent));
        let spec = &team.agents.get(&self.agent).ok_or_else(missing)?.spec;
        let _lock = ctx.dir.lock_worktree(spec.worktree.as_ref().ok_or_else(missing)?)?;
        let environments = if ctx.info.is_on_host() { Environments::own() } else { Environments::read(&ctx.dir) };
        let home = home_of(&environments.of_last_apply());
        let mut worktree =
            worktree::provide(&ctx.dir, &ctx.info, team, spec, &home, &environments)?.ok_or_else(missing)?;
        self.carry_out(ctx, team, &mut worktree).inspect_err(|_| worktree.remove_stale_locks(&[&self.branch]))
    }
}

impl WorktreeCall {
    fn carry_out(&self, ctx: &TeamContext, team: &Team, worktree: &mut Worktree) -> Result<WorktreeReply> {
        let branch = &*self.branch;
        Ok(match &self.action {
            WorktreeAction::Prepare { assignment, commit, is_review } => {
                let branch = (!is_review).then_some(branch);
                let needs_setup = worktree.prepare_for(&ctx.dir, &team.worktree, assignment, commit, branch)?;
                if needs_setup { WorktreeReply::NeedsSetup } else { WorktreeReply::Done }
            }
            WorktreeAction::Collect(target) => {
                worktree.collect(branch, target)?.map_or_else(WorktreeReply::Refused, WorktreeReply::Commit)
            }
            WorktreeAction::Sync(target) => worktree.sync_task(branch, target).map(|()| WorktreeReply::Done)?,
            WorktreeAction::Keep => worktree.keep(branch)?.map_or(WorktreeReply::Done, WorktreeReply::Commit),
            WorktreeAction::MarkExpendable(commit) => {
                worktree.mark_expendable(branch, commit).map(|()| WorktreeReply::Done)?
            }
        })
    }
}
