//! `merge`: the branches of finished agents, whether the team is up or down.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::Watcher;
use super::select::{self, Target};
use super::status::{Detail, look};
use crate::base::error::{Error, Exit, Result};
use crate::base::names::AgentName;
use crate::observe::{Activity, Life, Seen};
use crate::state::{Card, Ledger, TeamDir};
use crate::trees::merge::{Trial, try_out};
use crate::trees::{self, Tree};

pub struct Merges {
    /// One for each repository.
    pub trials: Vec<Trial>,
    /// Branches that are left, each with an agent that is not finished with it.
    pub skipped: Vec<(Tree, AgentName)>,
}

/// `who` is an agent, a counted group or a shared tree. Of one that is named and at rest, but not finished, only the
/// commits are merged.
pub fn merge(target: &Target, who: Option<&str>, dry_run: bool, watcher: &mut dyn Watcher) -> Result<Merges> {
    let dir = TeamDir::of(&target.name)?;
    Card::read(&dir)?.filter(|card| target.is(card)).ok_or_else(|| target.not_running())?;
    let _lock = dir.lock()?;
    let agents =
        look(target, Detail::States, watcher)?.map_or_else(|| as_left(&dir), |(_, pass)| Ok(pass.snapshot.agents))?;
    let mut trees = trees::recorded(&dir);
    if let Some(who) = who {
        let team = Ledger::read(&dir)?
            .generation()?
            .map(|generation| generation.team)
            .filter(|_| !trees.iter().any(|tree| tree.name == who));
        let of_agents = |team: &crate::team::Team| {
            Ok(select::agents(team, who)?.iter().filter_map(|name| team.agents[name].spec.worktree.clone()).collect())
        };
        let names: Result<Vec<String>> = team.map_or(Ok(vec![who.to_owned()]), |team| of_agents(&team));
        let names = names?;
        trees.retain(|tree| names.contains(&tree.name));
        if trees.is_empty() {
            return Err(
                Error::usage(format!("{who} has no worktree")).hint("`worktree = true` gives it one when it starts")
            );
        }
    }
    let (mut chosen, mut skipped): (BTreeMap<PathBuf, Vec<(Tree, bool)>>, _) = (BTreeMap::new(), Vec::new());
    for tree in trees {
        let uses_it =
            |seen: &&Seen| seen.launch().and_then(|launch| launch.spec.as_ref()?.worktree.as_ref()) == Some(&tree.name);
        let is_finished = |seen: &Seen| {
            seen.done().map_or(seen.pane.is_none() || seen.is_finished(), |(_, failed)| !failed || who.is_some())
        };
        let unfinished: Vec<&Seen> = agents.values().filter(uses_it).filter(|seen| !is_finished(seen)).collect();
        let at_work =
            unfinished.iter().find(|seen| matches!(seen.life, Life::Running(Activity::Busy | Activity::Blocked)));
        match (who, at_work, unfinished.first()) {
            (Some(_), Some(seen), _) => {
                return Err(Error::failed(format!("{} is still at work on {}", seen.name, tree.branch))
                    .hint(format!("`ensemble wait {} --for done` waits for it", seen.name))
                    .with_exit(Exit::Unproven));
            }
            (None, _, Some(seen)) => skipped.push((tree.clone(), seen.name.clone())),
            _ => chosen.entry(tree.repository.to_path_buf()).or_default().push((tree.clone(), unfinished.is_empty())),
        }
    }
    let trials: Vec<Trial> =
        chosen.into_iter().map(|(repository, trees)| try_out(&repository, trees)).collect::<Result<_>>()?;
    trials.iter().filter(|_| !dry_run).try_for_each(Trial::carry_out)?;
    Ok(Merges { trials, skipped })
}

/// The agents of a team that is down, with what each said last.
fn as_left(dir: &TeamDir) -> Result<BTreeMap<AgentName, Seen>> {
    let ledger = Ledger::read(dir)?;
    let mut mailboxes = ledger.mailboxes()?;
    let seen = |(name, history): (AgentName, _)| {
        (name.clone(), Seen { mail: mailboxes.remove(&name).unwrap_or_default(), ..Seen::new(name, history) })
    };
    Ok(ledger.histories()?.into_iter().map(seen).collect())
}
