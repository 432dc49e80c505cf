//! What each of the backlog's jobs does.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use super::transfer::{self, commit_id};
use super::worktree_calls::{WorktreeAction, WorktreeCall, WorktreeReply};
use crate::base::error::{Error, Result};
use crate::base::names::{AgentName, TaskId};
use crate::base::text::list_paths;
use crate::machine::context::TeamContext;
use crate::machine::hosts;
use crate::model::backlog::Branches;
use crate::model::backlog::job::{Job, JobOutput, TaskJob};
use crate::model::backlog::progress::Change;
use crate::model::secrets::Secrets;
use crate::model::team::Team;
use crate::model::team::queue::DEFAULT_TARGET;
use crate::model::team::spec::Command;
use crate::store::Lock;
use crate::store::environment::{Environments, Variables};
use crate::sys::process::launch::LAUNCH_VARIABLE;
use crate::worktree::Worktree;
use crate::worktree::check::{Failure, Landed, Runner};
use crate::worktree::land::{Candidate, Trial};
use crate::worktree::target::Repository;
use crate::worktree::work::Target;

pub struct JobRunner<'a> {
    ctx: TeamContext,
    team: &'a Team,
    branches: Option<&'a Branches>,
    variables: Variables,
    secrets: Secrets,
    is_cancelled: Arc<AtomicBool>,
}

/// A runner with the repository and the branches, which every job but a listing needs.
struct GitJob<'a> {
    runner: JobRunner<'a>,
    repository: Repository,
    branches: &'a Branches,
}

impl<'a> JobRunner<'a> {
    pub fn new(
        ctx: TeamContext,
        team: &'a Team,
        branches: Option<&'a Branches>,
        is_cancelled: Arc<AtomicBool>,
    ) -> Result<Self> {
        let environments = Environments::try_read(&ctx.dir).ok_or_else(|| {
            Error::failed("the team's stored environment is gone").hint("`ensemble apply` stores it again")
        })?;
        let mut variables = environments.of_last_apply();
        variables.insert(LAUNCH_VARIABLE.into(), format!("{}/backlog", ctx.info.id).into());
        Ok(JobRunner { ctx, team, branches, variables, secrets: environments.secrets(), is_cancelled })
    }

    pub fn run(self, job: &Job) -> Result<JobOutput> {
        match job {
            Job::List(command) => {
                super::listing::list(self.team, command, self.variables, &self.secrets).map(JobOutput::Listed)
            }
            Job::Follow { tip, base, may_restart } => {
                let job = self.in_repository()?;
                job.follow(tip, base.as_deref(), *may_restart).inspect_err(|_| job.remove_stale_locks(None))
            }
            Job::Task(id, agent, step) => {
                let mut job = self.in_repository()?;
                job.step(id, agent, step).inspect_err(|_| job.remove_stale_locks(Some(id)))
            }
        }
    }

    fn in_repository(self) -> Result<GitJob<'a>> {
        let branches = self.branches.ok_or_else(|| Error::failed("the queue has no target yet"))?;
        Ok(GitJob { repository: Repository::of_queue(self.team, self.variables.clone())?, runner: self, branches })
    }

    fn command_runner(&self) -> Runner<'_> {
        let is_cancelled = self.is_cancelled.clone();
        Runner {
            variables: self.variables.clone(),
            secrets: &self.secrets,
            timeout: self.team.merge.timeout(),
            is_cancelled: Box::new(move || is_cancelled.load(Ordering::Relaxed)),
        }
    }

    /// The lock that `merge` takes too.
    fn lock_landing(&self) -> Result<Lock> {
        loop {
            self.check_wanted()?;
            if let Some(lock) = self.ctx.dir.lock_landing(Duration::from_millis(100))? {
                return Ok(lock);
            }
        }
    }

    fn check_wanted(&self) -> Result<()> {
        if self.is_cancelled.load(Ordering::Relaxed) { Err(Error::failed("it is no longer wanted")) } else { Ok(()) }
    }
}

fn failure_text(Failure { cause, output }: Failure) -> String {
    if output.trim().is_empty() { cause } else { format!("{cause}:\n{}", output.trim_end()) }
}

impl GitJob<'_> {
    fn target(&self, tip: &str) -> Target {
        Target { branch: self.branches.target.clone(), tip: tip.to_owned() }
    }

    fn current_target(&self) -> Result<Target> {
        Ok(self.target(&self.repository.commit(&format!("refs/heads/{}", self.branches.target))?))
    }

    /// The agent's worktree on this machine. An agent on a host has none, and gets one that only names the repository.
    fn worktree_of(&self, agent: Option<&AgentName>) -> Result<Worktree> {
        let spec = agent.and_then(|name| self.runner.team.agents.get(name)).map(|agent| &agent.spec);
        let name = spec.filter(|spec| spec.host.is_none()).and_then(|spec| spec.worktree.as_deref());
        self.repository.worktree(&self.runner.ctx.dir, name.unwrap_or(DEFAULT_TARGET), &self.branches.prefix)
    }

    fn remove_stale_locks(&self, task: Option<&TaskId>) {
        let branch = task.map(|id| self.branches.of_task(id));
        let branches: Vec<&str> = branch.iter().chain([&self.branches.target]).map(String::as_str).collect();
        if let Ok(worktree) = self.worktree_of(None) {
            worktree.remove_stale_locks(&branches);
        }
    }

    /// Creates the target if need be, and merges its base into it.
    fn follow(&self, tip: &str, base: Option<&str>, may_restart: bool) -> Result<JobOutput> {
        let (target, _lock) = (self.target(tip), self.runner.lock_landing()?);
        self.repository.create_target(&target)?;
        if let Some((branch, tip)) = self.branches.base.clone().zip(base) {
            let (base, is_own) = (Target { branch, tip: tip.to_owned() }, self.branches.into.is_none());
            self.repository.check_not_in_use(self.branches)?;
            let candidate = self.repository.with_base(&target, &base, may_restart && is_own)?;
            // If the target has moved, the next pass sees that.
            if is_own {
                self.repository.move_target(&target, &candidate.commit)?;
            } else {
                let mut worktree = self.worktree_of(None)?;
                worktree.undo_interrupted_landing(&self.current_target()?)?;
                worktree.land(&candidate.commit, &base.branch, &target, &candidate)?;
            }
        }
        self.repository.note_base(self.branches).map(|()| JobOutput::Done)
    }

    fn step(&mut self, id: &TaskId, agent: &AgentName, job: &TaskJob) -> Result<JobOutput> {
        let (branch, dir) = (self.branches.of_task(id), self.runner.ctx.dir.clone());
        let is_on_host = self.runner.team.location_of(agent).is_some();
        match job.clone() {
            TaskJob::Prepare { assignment, commit, is_review } => {
                if is_on_host && !is_review {
                    let here = self.worktree_of(None)?;
                    here.free_branch(&dir, &branch, &commit).and_then(|()| here.set_branch(&branch, &commit))?;
                }
                self.send(agent, &commit)?;
                let reply = self.ask(agent, &branch, WorktreeAction::Prepare { assignment, commit, is_review })?;
                Ok(if matches!(reply, WorktreeReply::NeedsSetup) { JobOutput::NeedsSetup } else { JobOutput::Done })
            }
            TaskJob::Collect { message } => self.collect(id, agent, &message),
            TaskJob::Check { change, tip, merge_check, task_check, passes_on_target } => {
                self.check(agent, &change, &tip, [merge_check, task_check], passes_on_target)
            }
            TaskJob::Land { before, commit } => self.land(id, agent, &before, &commit),
            TaskJob::Sync { tip } => {
                self.send(agent, &tip)?;
                self.ask(agent, &branch, WorktreeAction::Sync(self.target(&tip))).map(|_| JobOutput::Done)
            }
            TaskJob::Release { landed } => {
                let _ = dir.disk.remove(&dir.diff_file(id));
                if let Some(head) = landed {
                    if is_on_host {
                        self.worktree_of(None)?.drop_branch(&branch, &head)?;
                    }
                    self.ask(agent, &branch, WorktreeAction::MarkExpendable(head))?;
                } else if let WorktreeReply::Commit(head) = self.ask(agent, &branch, WorktreeAction::Keep)?
                    && is_on_host
                {
                    let head = self.fetch_branch(agent, &branch, head)?;
                    self.ask(agent, &branch, WorktreeAction::MarkExpendable(head))?;
                }
                Ok(JobOutput::Done)
            }
        }
    }

    fn ask(&mut self, agent: &AgentName, branch: &str, action: WorktreeAction) -> Result<WorktreeReply> {
        // The worktree may have another task by now.
        self.runner.check_wanted()?;
        let JobRunner { ctx, team, .. } = &mut self.runner;
        hosts::ask(
            ctx,
            team,
            &team.location_of(agent),
            WorktreeCall { agent: agent.clone(), branch: branch.to_owned(), action },
        )
    }

    /// Gives the commit to the agent's host, if it is on one.
    fn send(&mut self, agent: &AgentName, commit: &str) -> Result<()> {
        let JobRunner { ctx, team, .. } = &mut self.runner;
        if team.location_of(agent).is_none() {
            return Ok(());
        }
        transfer::send(ctx, team, &self.repository, agent, commit)
    }

    /// For an agent on a host, fetches `head` and moves the task's branch on this machine to it.
    fn fetch_branch(&mut self, agent: &AgentName, branch: &str, head: String) -> Result<String> {
        let (head, team) = (commit_id(head)?, self.runner.team);
        if team.location_of(agent).is_some() {
            let known =
                self.repository.commit(&format!("refs/heads/{branch}")).or_else(|_| self.repository.commit("HEAD"))?;
            transfer::fetch(&mut self.runner.ctx, team, &self.repository, agent, &head, &known)?;
            self.worktree_of(None)?.set_branch(branch, &head)?;
        }
        Ok(head)
    }

    fn collect(&mut self, id: &TaskId, agent: &AgentName, message: &str) -> Result<JobOutput> {
        let (branch, target) = (self.branches.of_task(id), self.current_target()?);
        self.send(agent, &target.tip)?;
        let head = match self.ask(agent, &branch, WorktreeAction::Collect(target.clone()))? {
            WorktreeReply::Commit(head) => self.fetch_branch(agent, &branch, head)?,
            WorktreeReply::Refused(cause) => return Ok(JobOutput::Refused(self.runner.secrets.redact(&cause).into())),
            _ => return Err(Error::failed("its worktree has given no commit")),
        };
        let (change, is_empty) = self.repository.squash(&head, &target, message)?;
        if let Some(cause) = self.worktree_of(Some(agent))?.share_submodule_commits(&change)? {
            return Ok(JobOutput::Refused(cause));
        }
        if self.runner.team.queue.as_ref().is_some_and(|queue| !queue.reviewers.is_empty()) {
            let dir = &self.runner.ctx.dir;
            dir.disk.replace(
                &dir.diff_file(id),
                self.repository.describe(&change.commit, &self.runner.secrets)?.as_bytes(),
            )?;
        }
        Ok(JobOutput::Collected { change, is_empty })
    }

    /// `checks` are that of `[merge]` and the task's own. Only the first is expected to pass on the target.
    fn check(
        &self,
        agent: &AgentName,
        change: &Change,
        tip: &str,
        checks: [Option<Command>; 2],
        passes_on_target: Option<bool>,
    ) -> Result<JobOutput> {
        let (JobRunner { ctx, team, secrets, .. }, target) = (&self.runner, self.target(tip));
        let candidate = match self.repository.rebased(change, tip)? {
            Trial::Clean(candidate) => candidate,
            Trial::Conflict(files) => {
                let cause = format!(
                    "it conflicts with {} in {}. Keep the changes of both sides. If your worktree does not show the \
                     conflicts, `git merge {tip:.12}` brings them",
                    target.branch,
                    list_paths(&files)
                );
                return Ok(JobOutput::Refused(secrets.redact(&cause).into()));
            }
            Trial::Nothing => return Err(Error::failed("it has nothing to land")),
        };
        let (_lock, worktree) = (self.runner.lock_landing()?, self.worktree_of(Some(agent))?);
        // No check is spent on what could not land afterwards.
        self.repository.check_not_in_use(self.branches)?;
        worktree.undo_interrupted_landing(&self.current_target()?)?;
        worktree.check_landable(&target, &candidate)?;
        let run = |commit: &str, checks: &[&Command]| match checks {
            [] => Ok(None),
            _ => self.runner.command_runner().check(&ctx.dir, &worktree, commit, team, checks),
        };
        let all: Vec<&Command> = checks.iter().flatten().collect();
        let Some((index, failure)) = run(&candidate.commit, &all)? else {
            return Ok(JobOutput::Checked(candidate.commit));
        };
        let (0, Some(merge_check)) = (index, &checks[0]) else { return Ok(JobOutput::Refused(failure_text(failure))) };
        // The task is to blame only if that check passes without its change.
        Ok(match passes_on_target {
            Some(false) => JobOutput::TargetFails(None),
            None if let Some((_, on_target)) = run(tip, &[merge_check])? => {
                JobOutput::TargetFails(Some(failure_text(on_target)))
            }
            _ => JobOutput::FailsMergeCheck(failure_text(failure)),
        })
    }

    fn land(&self, id: &TaskId, agent: &AgentName, before: &str, commit: &str) -> Result<JobOutput> {
        let (JobRunner { team, .. }, target, branch) = (&self.runner, self.target(before), self.branches.of_task(id));
        let (lock, mut worktree) = (self.runner.lock_landing()?, self.worktree_of(Some(agent))?);
        let candidate = Candidate::of_commit(commit.to_owned());
        self.repository.check_not_in_use(self.branches)?;
        worktree.undo_interrupted_landing(&self.current_target()?)?;
        // An earlier run of this job may have moved the target, and died before it could say so.
        if worktree.land(commit, &branch, &target, &candidate)?.is_none()
            && !self.current_target().is_ok_and(|now| self.repository.is_ancestor(commit, &now.tip).unwrap_or(false))
        {
            return Ok(JobOutput::TargetMoved);
        }
        drop(lock);
        let landed = Landed { branch: &branch, into: &target.branch, commit, agent, task: Some(id) };
        Ok(JobOutput::Landed(self.runner.command_runner().on_landed(team, &landed).map(failure_text)))
    }
}
