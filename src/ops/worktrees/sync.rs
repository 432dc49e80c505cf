//! `sync`: merges the target into each worktree that is at rest, and hands a conflict to the worktree's agent.

use super::users::{Progress, Users};
use super::{Selection, Skipped, TeamWorktrees};
use crate::base::error::{Error, Exit, Result};
use crate::base::names::{AgentName, TeamName};
use crate::base::text::list_paths;
use crate::model::message::{ENSEMBLE, Manner, MessageKind, NewMessage};
use crate::ops::select::Target;
use crate::ops::{Quiet, Watcher};
use crate::store::Ledger;
use crate::worktree::Worktree;
use crate::worktree::sync::{Readiness, Synced};

pub struct Syncs {
    pub team: TeamName,
    pub outcomes: Vec<(Worktree, Outcome)>,
}

pub enum Outcome {
    Synced {
        from: String,
        synced: Synced,
        /// The agent that has been asked to resolve the conflicts.
        handed_to: Option<AgentName>,
    },
    Skipped(Skipped),
    Failed(Error),
}

impl Syncs {
    pub fn exit(&self) -> Exit {
        let exit = |(_, outcome): &(Worktree, Outcome)| match outcome {
            Outcome::Synced { synced, handed_to: None, .. } if !synced.conflicts.is_empty() => Exit::Failed,
            Outcome::Synced { .. } => Exit::Done,
            Outcome::Skipped(skipped) => skipped.exit,
            Outcome::Failed(error) => error.exit,
        };
        self.outcomes.iter().map(exit).max().unwrap_or(Exit::Done)
    }
}

pub fn sync(target: &Target, selection: Selection<'_>, dry_run: bool, watcher: &mut dyn Watcher) -> Result<Syncs> {
    let team = TeamWorktrees::open(target, selection.who, watcher)?.without_queue(selection.who, false)?;
    team.require_merge_settings()?;
    let results = team.for_each_worktree(dry_run, watcher, |worktree, _, watcher| {
        sync_worktree(&team, worktree, selection, dry_run, watcher)
    })?;
    let outcomes =
        results.into_iter().map(|(worktree, result)| (worktree, result.unwrap_or_else(Outcome::Failed))).collect();
    Ok(Syncs { team: team.target.name.clone(), outcomes })
}

fn sync_worktree(
    team: &TeamWorktrees,
    worktree: &Worktree,
    selection: Selection<'_>,
    dry_run: bool,
    watcher: &mut dyn Watcher,
) -> Result<Outcome> {
    let lock = if dry_run { None } else { Some(team.dir.lock()?) };
    let users = team.users_of(worktree, &mut Quiet)?;
    if let Some(at_work) = users.at_work() {
        let exit = if selection.who.is_some() { at_work.exit } else { Exit::Done };
        return Ok(Outcome::Skipped(Skipped { exit, ..at_work }));
    } else if !dry_run {
        worktree.repair()?;
    }
    let worktree = worktree.reread()?;
    let target = worktree.target(team.target_branch(selection.into))?;
    let readiness = match users.progress(false) {
        Progress::Finished => Readiness::Finished(users.message.as_deref()),
        Progress::OnlyCommits(_) | Progress::Unfinished(_) => Readiness::Unfinished,
    };
    let synced = worktree.sync(&target, readiness, dry_run)?;
    let handed_to = agent_for_conflicts(team, &users).filter(|_| !synced.conflicts.is_empty());
    if let (Some(agent), Some(ctx)) = (&handed_to, &users.ctx)
        && lock.is_some()
    {
        let text = format!(
            "{} has been merged into your worktree, and these files conflict: {}. Resolve the conflicts so that the \
             changes of both sides are kept, and commit the merge if you can. Then report that you are done again.",
            target.branch,
            list_paths(&synced.conflicts)
        );
        let recipients = std::slice::from_ref(agent);
        let new_message = NewMessage {
            from: ENSEMBLE,
            to: agent,
            recipients,
            sort: MessageKind::Message,
            text: &text,
            key: None,
            sent_at: None,
            manner: Manner::Plain,
        };
        Ledger::for_messages(&team.dir)?.add_message(&new_message)?;
        if let Err(error) = ctx.summon_supervisor(true) {
            watcher.warn(&format!("the message is stored, but nothing delivers it until `ensemble apply`: {error}"));
        }
    }
    Ok(Outcome::Synced { from: target.branch, synced, handed_to })
}

/// The first author that runs and can be sent a message.
fn agent_for_conflicts(team: &TeamWorktrees, users: &Users) -> Option<AgentName> {
    let stored = team.stored.as_ref()?;
    let agent = users
        .agents
        .iter()
        .find(|observed| observed.is_running() && stored.with_kinds().any(|name| *name == observed.name))?;
    Some(agent.name.clone())
}
