//! Which team is meant where the manifest nearby is not enough: in an agent's pane, in a worktree, or after a move.

use std::path::Path;

use super::{Target, cards_of};
use crate::base::error::{Error, Result};
use crate::base::names::{TeamId, TeamName};
use crate::manifest::find;
use crate::process::launch::LAUNCH_VARIABLE;
use crate::state::{self, Card, TeamDir};
use crate::trees;

/// What a command does. It matters for an agent that has started a team of its own.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// It always means the agent's own team, as messages do.
    Own,
    /// It means the team that was applied from this folder, else the agent's own.
    Here,
    /// It ends agents or moves their work, so it is refused if it could mean two teams.
    End,
}

/// The id of the team whose agent runs this command.
pub fn calling_team() -> Option<TeamId> {
    TeamId::parse(std::env::var(LAUNCH_VARIABLE).ok()?.split_once('/')?.0)
}

/// The card of the team that `ENSEMBLE_TEAM` names, if that is only inherited from an agent's pane.
fn own_card() -> Result<Option<Card>> {
    let name = std::env::var("ENSEMBLE_TEAM").ok().and_then(|name| TeamName::parse(&name));
    let (Some(name), Some(id)) = (name, calling_team()) else { return Ok(None) };
    Ok(Card::read(&TeamDir::of(&name)?)?.filter(|card| card.id == id && !card.is_guest()))
}

/// The team that an agent's command means, if that is not its own.
pub(super) fn instead_of_own(purpose: Purpose) -> Result<Option<Target>> {
    let Some(own) = (if purpose == Purpose::Own { None } else { own_card()? }) else { return Ok(None) };
    let is_started_by_us = |card: &Card| card.started_by.as_ref() == Some(&own.id);
    let ambiguous = |other: &TeamName| {
        Error::usage(format!("this could mean team {other}, or this agent's own team {}", own.name))
            .hint(format!("pass --team {other} or --team {}; nothing was changed", own.name))
    };
    let here = match Target::around_here() {
        Err(_) if purpose == Purpose::Here => None,
        here => here?,
    };
    if let Some(here) = here.filter(|here| here.name != own.name) {
        let card = Card::read(&TeamDir::of(&here.name)?)?.filter(|card| here.is(card));
        let is_up = card.as_ref().is_some_and(|card| card.up);
        // The agent's own team may run from another file in this folder.
        let is_beside_own = here.manifest.as_deref().and_then(Path::parent) == own.manifest.parent();
        if card.as_ref().is_some_and(is_started_by_us) && (is_up || !is_beside_own) {
            return Ok(Some(here));
        } else if purpose == Purpose::End && (is_up || !is_beside_own) {
            return Err(ambiguous(&here.name));
        }
    }
    if purpose == Purpose::End {
        // One that is down by now, as after a `run`, may still be meant in the folder that it ran from.
        let folder = std::env::current_dir().unwrap_or_default();
        let may_be_meant = |card: &Card| card.up || card.manifest.parent().is_some_and(|own| folder.starts_with(own));
        let mut all = state::team_dirs()?.into_iter().filter_map(|dir| Card::read(&dir).ok()?);
        if let Some(other) = all.find(|card| is_started_by_us(card) && may_be_meant(card)) {
            return Err(ambiguous(&other.name));
        }
    }
    Ok(None)
}

/// The team whose worktree the current folder is in, unless another team's manifest is nearer.
pub(super) fn enclosing_team() -> Result<Option<TeamName>> {
    let Ok(here) = std::env::current_dir() else { return Ok(None) };
    let Some((team, tree)) = trees::find::enclosing(&here) else { return Ok(None) };
    if let Some(near) = find::nearby().ok().flatten()
        && let Some(folder) = near.parent().and_then(|folder| folder.strip_prefix(&*tree.path).ok())
    {
        let original = tree.repository.join(folder);
        let is_copy = folder == Path::new("")
            || Card::read(&TeamDir::of(&team)?)?.is_some_and(|card| card.manifest.starts_with(original));
        if !is_copy || !cards_of(&near)?.is_empty() {
            return Ok(None);
        }
    }
    Ok(Some(team))
}

pub fn enclosing_card() -> Result<Option<Card>> {
    enclosing_team()?.map_or(Ok(None), |team| Card::read(&TeamDir::of(&team)?))
}

/// The teams, up or down, that have worktrees and ran from this manifest, here or before its folder was renamed.
pub fn with_trees_of(manifest: &Path) -> Result<Vec<Card>> {
    let Some((repository, _)) = manifest.parent().and_then(trees::repository_of) else { return Ok(Vec::new()) };
    let mut found = Vec::new();
    for dir in state::team_dirs()? {
        if trees::find::has_tree_in(&dir, &repository)
            && let Ok(Some(card)) = Card::read(&dir)
            && (*card.manifest == *manifest
                || (!card.manifest.exists() && card.manifest.file_name() == manifest.file_name()))
        {
            found.push(card);
        }
    }
    Ok(found)
}

/// The team of this manifest from before its folder was renamed, unless one named `name` has run since.
pub fn moved_to(manifest: &Path, name: &TeamName) -> Result<Option<Card>> {
    if Card::read(&TeamDir::of(name)?)?.is_some() {
        return Ok(None);
    }
    let mut moved = with_trees_of(manifest)?;
    moved.retain(|card| *card.manifest != *manifest);
    Ok(if moved.len() == 1 { moved.pop() } else { None })
}
