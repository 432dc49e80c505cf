//! Runs the backlog's jobs in threads beside the supervisor's passes. They die with it, and the next starts them anew.

mod jobs;
pub mod listing;
pub mod target;
pub mod transfer;
pub mod worktree_calls;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use super::context::TeamContext;
use super::local::supervisor;
use crate::base::error::Result;
use crate::base::names::TeamId;
use crate::model::backlog::job::{Job, JobOutput, JobState};
use crate::model::backlog::{BacklogRecord, Branches};
use crate::model::team::Team;
use crate::store::Ledger;
use jobs::JobRunner;

static JOBS: Mutex<Vec<StartedJob>> = Mutex::new(Vec::new());

struct StartedJob {
    team: TeamId,
    job: Job,
    result: Arc<OnceLock<Result<JobOutput, String>>>,
    is_cancelled: Arc<AtomicBool>,
}

/// Cancels the job. That ends a check or a hook that it runs. A step of git's is short, and is left to finish.
impl Drop for StartedJob {
    fn drop(&mut self) {
        self.is_cancelled.store(true, Ordering::Relaxed);
    }
}

fn started() -> MutexGuard<'static, Vec<StartedJob>> {
    JOBS.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn states(ctx: &TeamContext) -> Vec<(Job, JobState)> {
    let state =
        |own: &StartedJob| (own.job.clone(), own.result.get().cloned().map_or(JobState::Running, JobState::Ended));
    started().iter().filter(|own| own.team == ctx.info.id).map(state).collect()
}

/// Starts those of `jobs` that have not been started, and cancels every other.
pub fn run_all(ctx: &TeamContext, team: &Team, record: &BacklogRecord, jobs: &[Job]) {
    let mut all = started();
    all.retain(|own| own.team == ctx.info.id && jobs.contains(&own.job));
    for job in jobs {
        if !all.iter().any(|own| own.job == *job) {
            all.push(start(ctx, team.clone(), record.branches.clone(), job));
        }
    }
}

fn start(ctx: &TeamContext, team: Team, branches: Option<Branches>, job: &Job) -> StartedJob {
    let started = StartedJob {
        team: ctx.info.id.clone(),
        job: job.clone(),
        result: Arc::default(),
        is_cancelled: Arc::default(),
    };
    let (ctx, job, result, is_cancelled) =
        (detached(ctx), job.clone(), started.result.clone(), started.is_cancelled.clone());
    let spawned = std::thread::Builder::new().spawn(move || {
        let dir = ctx.dir.clone();
        let output = JobRunner::new(ctx, &team, branches.as_ref(), is_cancelled).and_then(|runner| runner.run(&job));

        let _ = result.set(output.map_err(|error| dir.secrets_or_own().redact(&error.with_hints()).into()));
        supervisor::hint(&dir);
    });
    if let Err(error) = spawned {
        let _ = started.result.set(Err(format!("cannot start a thread: {error}")));
    }
    started
}

pub fn run_one(ctx: &TeamContext, team: &Team, branches: &Branches, job: &Job) -> Result<JobOutput> {
    JobRunner::new(detached(ctx), team, Some(branches), Arc::default())?.run(job)
}

/// A copy of the context for another thread. It has no ledger, which no job uses.
fn detached(ctx: &TeamContext) -> TeamContext {
    TeamContext::new(ctx.machine, ctx.dir.clone(), ctx.info.clone(), ctx.tmux.clone(), Ledger::absent())
}
