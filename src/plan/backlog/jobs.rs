//! Which jobs are to run. Of those that move the target, one runs at a time.

use super::Planner;
use crate::base::digest::digest_json;
use crate::base::names::TaskId;
use crate::base::time::Time;
use crate::model::backlog::job::{FOLLOWING, Job, JobState, LISTING, TaskJob};
use crate::model::backlog::progress::{Assignment, TaskProgress, TaskStage};
use crate::model::backlog::{TargetState, trailer};
use crate::model::stop::StopStage;
use crate::model::team::queue::Queue;

pub fn command_key(queue: &Queue) -> String {
    digest_json(&queue.command)
}

fn moves_target(job: &Job) -> bool {
    matches!(job, Job::Follow { .. } | Job::Task(_, _, TaskJob::Check { .. } | TaskJob::Land { .. }))
}

impl Planner<'_> {
    /// Names one run of `[merge] check` on one commit.
    pub fn check_key(&self, commit: &str) -> String {
        digest_json(&(commit, &self.team.merge.check, &self.team.worktree.setup))
    }

    pub fn next_listing(&self) -> Option<Time> {
        self.queue.command.as_ref()?;
        // A time in the future is from before the clock was set back.
        let asked = self.record.asked.as_ref().filter(|(at, key)| *key == command_key(self.queue) && *at <= self.now);
        Some(asked.map_or(self.now, |(at, _)| *at + self.queue.every))
    }

    /// Whether a task is being checked or landed.
    pub fn is_landing(&self) -> bool {
        let is_checking = |(job, state): &(Job, JobState)| {
            matches!(job, Job::Task(_, _, TaskJob::Check { .. })) && *state == JobState::Running
        };
        self.observed.jobs.iter().any(is_checking)
            || self.record.in_work().any(|(_, progress)| matches!(progress.stage(), TaskStage::Landing { .. }))
    }

    /// Without the target, the jobs that run are left alone.
    pub fn plan_jobs(&mut self, target: Option<&TargetState>) {
        let running =
            self.observed.jobs.iter().filter(|(job, state)| *state == JobState::Running && job.subject() != LISTING);
        let mut jobs =
            target.map_or_else(|| running.map(|(job, _)| job.clone()).collect(), |target| self.git_jobs(target));
        match (&self.queue.command, self.next_listing()) {
            (Some(command), Some(due)) if due <= self.now => jobs.push(Job::List(command.clone())),
            (None, _) => _ = self.record.troubles.remove(LISTING),
            _ => {}
        }
        // One that has ended is forgotten first, even if it is to run again.
        let observed = &self.observed.jobs;
        jobs.retain(|job| !observed.iter().any(|(own, state)| own == job && *state != JobState::Running));
        self.plan.changes_jobs = jobs.len() != observed.len() || observed.iter().any(|(job, _)| !jobs.contains(job));
        self.plan.jobs = jobs;
    }

    fn git_jobs(&mut self, target: &TargetState) -> Vec<Job> {
        let mut in_work: Vec<_> = self.record.in_work().collect();
        in_work.sort_by_key(|(_, progress)| (!matches!(progress.stage(), TaskStage::Landing { .. }), progress.since));
        let mut jobs: Vec<Job> =
            in_work.iter().filter_map(|(id, progress)| self.job_of(id, progress, target)).collect();
        if !target.exists || target.behind.is_some() {
            let follow =
                Job::Follow { tip: target.tip.clone(), base: target.behind.clone(), may_restart: in_work.is_empty() };
            jobs.insert(if self.is_landing() { jobs.len() } else { 0 }, follow);
        }
        for (job, state) in &self.observed.jobs {
            if let (Job::Follow { .. }, JobState::Ended(Err(cause))) = (job, state) {
                self.record.note_failure(FOLLOWING.to_owned(), cause.clone(), self.now);
            }
        }
        self.record.troubles.retain(|subject, _| subject == LISTING || jobs.iter().any(|job| job.subject() == subject));
        let is_paused = |job: &Job| {
            self.record.troubles.get(job.subject()).is_some_and(|own| (own.last..own.retry_at()).contains(&self.now))
        };
        let is_running = |job: &&Job| self.observed.jobs.contains(&((*job).clone(), JobState::Running));
        let is_land = |job: &&Job| matches!(job, Job::Task(_, _, TaskJob::Land { .. }));
        let line = || jobs.iter().filter(|job| moves_target(job));
        let first = line().find(is_land).or(line().find(is_running)).or(line().find(|job| !is_paused(job))).cloned();
        jobs.retain(|job| !is_paused(job) && (!moves_target(job) || Some(job) == first.as_ref()));
        jobs
    }

    /// The job that the task's stage waits for.
    pub fn job_of(&self, id: &TaskId, progress: &TaskProgress, target: &TargetState) -> Option<Job> {
        let worker = progress.worker.as_ref()?;
        let job = match progress.stage() {
            TaskStage::Working => return self.preparation(id, worker, false),
            TaskStage::Reviewing { review, .. } => return self.preparation(id, review.as_ref()?, true),
            TaskStage::Collecting(said) => TaskJob::Collect { message: trailer::message(id, &progress.title, said) },
            TaskStage::Checking { change, held_at } => {
                let key = self.check_key(&target.tip);
                let known = self.record.target_check.as_ref().filter(|check| check.key == key);
                if !target.exists || (known.is_some() && *held_at == Some(key)) {
                    return None;
                }
                TaskJob::Check {
                    change: change.clone(),
                    tip: target.tip.clone(),
                    merge_check: self.team.merge.check.clone(),
                    task_check: self.by_id.get(id)?.check.clone(),
                    passes_on_target: known.map(|check| check.failure.is_none()),
                }
            }
            TaskStage::Landing { before, commit, .. } => {
                TaskJob::Land { before: before.clone(), commit: commit.clone() }
            }
            TaskStage::Returning(tip) => TaskJob::Sync { tip: tip.clone() },
            TaskStage::Ending(_, landed) if worker.start.is_none() && self.has_come_to_rest(progress) => {
                TaskJob::Release { landed: landed.clone() }
            }
            TaskStage::Ending(..) | TaskStage::Queued | TaskStage::Ended(_) => return None,
        };
        Some(Job::Task(id.clone(), worker.agent.clone(), job))
    }

    /// A worktree is prepared once nothing of its last task runs, or under an agent that has had no prompt.
    fn preparation(&self, id: &TaskId, assignment: &Assignment, is_review: bool) -> Option<Job> {
        let (commit, observed) = (assignment.start.clone()?, self.snapshot.agents.get(&assignment.agent)?);
        let is_clear = match observed.stop() {
            Some(stop) => stop.stage() == StopStage::Over && !observed.is_running(),
            None => observed.is_running() && observed.was_ready() && !self.needs_fresh_start(assignment, observed),
        };
        let job = TaskJob::Prepare { assignment: assignment.id.clone(), commit, is_review };
        is_clear.then(|| Job::Task(id.clone(), assignment.agent.clone(), job))
    }
}
