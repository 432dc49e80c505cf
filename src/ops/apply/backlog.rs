//! What an apply does for a queue before the supervisor takes over.

use std::collections::HashSet;

use super::{Loaded, Options};
use crate::base::error::{Error, Result};
use crate::base::text::{count, one_line};
use crate::engine::Pass;
use crate::model::backlog::OtherTarget;
use crate::model::backlog::job::{Job, JobOutput, JobState, LISTING};
use crate::model::pane::Listing;
use crate::model::team_info::TeamInfo;
use crate::plan::{Action, Intent, TaskEffect};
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

/// A clone in a folder of another name has another target, and would run again what has landed on the first.
pub fn check_name(loaded: &Loaded, Pass { team, snapshot, plan, .. }: &Pass) -> Result<()> {
    let target = snapshot.backlog.as_ref().and_then(|observed| observed.target.as_ref().ok());
    let Some(target) = target.filter(|own| loaded.is_named_by_folder && !own.exists && own.branches.into.is_none())
    else {
        return Ok(());
    };
    let to_run = plan.actions.iter().filter_map(|action| match action {
        Action::Task(own) if own.effect == TaskEffect::Assign => Some(&*own.task.id),
        _ => None,
    });
    let to_run: HashSet<&str> = to_run.collect();
    let others = loaded.machine.targets_beyond(team, &target.tip)?;
    let shared = |other: &OtherTarget| other.landed.iter().filter(|id| to_run.contains(id.as_str())).count();
    let others = others.iter().filter(|other| other.team != *team.name && shared(other) > 0);
    let Some(other) = others.max_by_key(|other| shared(other)) else { return Ok(()) };
    Err(Error::usage(format!(
        "{} has already landed {} of this backlog, but the team is named {} here, after its folder",
        other.branch,
        count(shared(other), "task"),
        team.name
    ))
    .hint(format!("to go on with that work, set `name = \"{0}\"` in the manifest, or use --name {0}", other.team))
    .hint(format!("to do it anew, use --name {}", team.name)))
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
