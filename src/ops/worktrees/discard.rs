//! `discard`: saves a tree's work, and starts the tree afresh under the agents that run in it.

use std::path::PathBuf;

use super::TeamTrees;
use crate::base::error::{Error, Exit, Result};
use crate::base::names::TeamName;
use crate::base::time::Time;
use crate::ops::select::Target;
use crate::ops::{Quiet, Watcher};
use crate::sys::process::Interrupt;
use crate::worktree::remove::Saved;
use crate::worktree::setup::Writers;
use crate::worktree::{self, Tree};

pub struct Discards {
    pub team: TeamName,
    pub outcomes: Vec<(Tree, Result<Saved>)>,
}

impl Discards {
    pub fn exit(&self) -> Exit {
        self.outcomes.iter().filter_map(|(_, saved)| Some(saved.as_ref().err()?.exit)).max().unwrap_or(Exit::Done)
    }
}

pub fn discard(target: &Target, who: &str, dry_run: bool, watcher: &mut dyn Watcher) -> Result<Discards> {
    let team = TeamTrees::open(target, Some(who), watcher)?;
    let (interrupt, mut outcomes) = (Interrupt::catch(), Vec::new());
    for tree in &team.trees {
        let _lock = if dry_run { None } else { Some(team.lock_landing(&interrupt, watcher)?) };
        outcomes.push((tree.clone(), discard_tree(&team, tree, dry_run, &interrupt, watcher)));
    }
    Ok(Discards { team: team.target.name.clone(), outcomes })
}

fn discard_tree(
    team: &TeamTrees,
    tree: &Tree,
    dry_run: bool,
    interrupt: &Interrupt,
    watcher: &mut dyn Watcher,
) -> Result<Saved> {
    let lock = if dry_run { None } else { Some(team.dir.lock()?) };
    let users = team.users_of(tree, &mut Quiet)?;
    if let Some(at_work) = users.at_work() {
        let error = Error::failed(at_work.reason).with_exit(at_work.exit);
        return Err(at_work.hint.into_iter().fold(error, Error::hint));
    } else if !dry_run {
        tree.repair()?;
    }
    let (mut tree, rules, at_rest) = (tree.reread()?, &team.team.worktree, Time::now());
    // A process whose folder is deleted does not see the one that takes its name.
    let occupied: Vec<PathBuf> =
        worktree::find::workers(None)?.into_iter().filter_map(|(_, folder)| tree.own_path(&folder)).collect();
    let saved = tree.discard(&team.dir, rules, &occupied, dry_run)?;
    drop(lock);
    // Otherwise the setup runs when an agent next starts there.
    if users.is_occupied && !dry_run {
        let set_up = tree.set_up(rules.setup.as_ref(), |setup| {
            let ran = team.runner(interrupt).run(setup, &tree.path, b"").and_then(|failure| match failure {
                Some(failure) => Err(Error::failed(format!("{}\n{}", failure.cause, failure.output).trim_end())),
                None => Ok(()),
            });
            if team.users_of(&tree, &mut Quiet).is_ok_and(|users| !users.have_worked_since(at_rest)) {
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
