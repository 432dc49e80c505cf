//! `discard`: saves a worktree's work, and resets the worktree while its agents keep running in it.

use std::path::PathBuf;

use super::TeamWorktrees;
use crate::base::error::{Error, Exit, Result};
use crate::base::names::TeamName;
use crate::base::time::Time;
use crate::ops::select::Target;
use crate::ops::{Quiet, Watcher};
use crate::sys::process::Interrupt;
use crate::worktree::remove::Saved;
use crate::worktree::setup::Writers;
use crate::worktree::{self, Worktree};

pub struct Discards {
    pub team: TeamName,
    pub outcomes: Vec<(Worktree, Result<Saved>)>,
}

impl Discards {
    pub fn exit(&self) -> Exit {
        self.outcomes.iter().filter_map(|(_, saved)| Some(saved.as_ref().err()?.exit)).max().unwrap_or(Exit::Done)
    }
}

pub fn discard(target: &Target, who: &str, dry_run: bool, watcher: &mut dyn Watcher) -> Result<Discards> {
    let team = TeamWorktrees::open(target, Some(who), watcher)?.without_queue(Some(who), false)?;
    let outcomes = team.for_each_worktree(dry_run, watcher, |worktree, interrupt, watcher| {
        discard_worktree(&team, worktree, dry_run, interrupt, watcher)
    })?;
    Ok(Discards { team: team.target.name.clone(), outcomes })
}

fn discard_worktree(
    team: &TeamWorktrees,
    worktree: &Worktree,
    dry_run: bool,
    interrupt: &Interrupt,
    watcher: &mut dyn Watcher,
) -> Result<Saved> {
    if !dry_run {
        team.dir.await_worktrees()?;
    }
    let lock = if dry_run { None } else { Some((team.dir.lock()?, team.dir.lock_worktrees()?)) };
    let users = team.users_of(worktree, &mut Quiet)?;
    if let Some(at_work) = users.at_work() {
        let error = Error::failed(at_work.reason).with_exit(at_work.exit);
        return Err(at_work.hint.into_iter().fold(error, Error::hint));
    } else if !dry_run {
        worktree.repair()?;
    }
    let (mut worktree, settings, at_rest) = (worktree.reread()?, &team.team.worktree, Time::now());
    // These folders must stay: a process whose folder is deleted does not see a new one of the same name.
    let occupied: Vec<PathBuf> = worktree::find::processes_in_worktrees(None)?
        .into_iter()
        .filter_map(|(_, folder)| worktree.own_path(&folder))
        .collect();
    let saved = worktree.discard(&team.dir, settings, &occupied, dry_run)?;
    drop(lock);
    // Otherwise the setup runs when an agent next starts there.
    if users.is_occupied && !dry_run {
        let set_up = worktree.set_up(settings.setup.as_ref(), &mut |setup| {
            let mut runner = team.runner(interrupt);
            let specs = team.stored.iter().flat_map(|stored| stored.agents.values()).map(|agent| &agent.spec);
            let in_it = specs.filter(|spec| spec.worktree.as_ref() == Some(&worktree.name));
            runner.variables.extend(in_it.flat_map(|spec| spec.port_variables()));
            let ran = runner.run(setup, &worktree.path, b"").and_then(|failure| match failure {
                Some(failure) => Err(Error::failed(format!("{}\n{}", failure.cause, failure.output).trim_end())),
                None => Ok(()),
            });
            if team.users_of(&worktree, &mut Quiet).is_ok_and(|users| !users.have_worked_since(at_rest)) {
                return (ran, Writers::SetupAlone);
            }
            watcher.warn("an agent began a turn during the setup, so what the setup made counts as its work");
            (ran, Writers::AgentsToo)
        });
        if let Err(error) = set_up {
            watcher.warn(&format!("the worktree's setup runs again when an agent next starts there, since {error}"));
        }
    }
    Ok(saved)
}
