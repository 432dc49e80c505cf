//! What an apply does for a queue before the supervisor takes over.

use super::{Loaded, Options};
use crate::base::error::Result;
use crate::base::text::one_line;
use crate::engine::Pass;
use crate::model::backlog::job::{Job, JobOutput, JobState, LISTING};
use crate::model::pane::Listing;
use crate::model::team_info::TeamInfo;
use crate::plan::Intent;
use crate::store::{Ledger, TeamDir};

/// Runs the queue's command, so that the plan has its tasks. It may be slow, so the caller holds no lock.
pub fn run_command(options: &Options, loaded: &Loaded) -> Option<(Job, JobState)> {
    let command = loaded.resolved.queue()?.command.clone().filter(|_| !options.keeps_list)?;
    let listed = loaded.machine.list_tasks(&loaded.resolved.team(""), &command);
    Some((Job::List(command), JobState::Ended(listed.map(JobOutput::Listed).map_err(|error| error.message))))
}

/// Whether `run` may go on with a team that is up: an earlier `run` was killed, or the team's panes or ledger are lost.
pub fn is_cut_short(loaded: &Loaded, dir: &TeamDir, info: &TeamInfo, listing: &Listing) -> bool {
    let has_ledger = || Ledger::read(dir).and_then(|mut ledger| ledger.generation()).is_ok_and(|own| own.is_some());
    let has_panes = listing.has_panes_of(&info.id) || (info.server.is_none() && !info.hosts.is_empty());
    loaded.resolved.queue().is_some() && (info.is_run || !has_panes || !has_ledger())
}

/// The pass with the command's answer in it. It fails if git cannot say which tasks have landed.
pub fn complete(mut pass: Pass, listed: Option<(Job, JobState)>, intent: &Intent) -> Result<Pass> {
    let Some(observed) = &mut pass.snapshot.backlog else { return Ok(pass) };
    observed.target.as_ref().map_err(Clone::clone)?;
    let Some(listed) = listed else { return Ok(pass) };
    observed.jobs.push(listed);
    Ok(Pass::of(pass.team, pass.snapshot, intent))
}

pub fn notes(Pass { snapshot, plan, .. }: &Pass) -> Vec<String> {
    let Some(observed) = &snapshot.backlog else { return Vec::new() };
    let record = plan.backlog.record_of(observed);
    let branches = record
        .branches
        .iter()
        .filter(|own| snapshot.stored.is_none() || observed.record.branches.as_ref() != Some(own));
    let target = branches.map(|branches| match &branches.base {
        Some(base) => format!("tasks land on {}, which follows {base}", branches.target),
        None => format!("tasks land on {}", branches.target),
    });
    let failure = record
        .troubles
        .get(LISTING)
        .map(|trouble| format!("the queue's command {}; any earlier list stays", one_line(&trouble.cause, 300)));
    target.chain(failure).collect()
}
