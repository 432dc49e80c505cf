//! Which team is meant where the manifest nearby is not enough: in an agent's pane, in a worktree, or after a move.

use std::path::Path;

use super::{Target, team_infos_of};
use crate::base::error::{Error, Result};
use crate::base::names::{TeamId, TeamName};
use crate::machine::{Machine, System};
use crate::manifest::find;
use crate::model::team_info::TeamInfo;
use crate::store::{self, TeamDir, TeamInfoFile};
use crate::sys::process::launch::LAUNCH_VARIABLE;
use crate::worktree;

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
pub fn calling_team(machine: &dyn Machine) -> Option<TeamId> {
    TeamId::parse(machine.variable(LAUNCH_VARIABLE)?.split_once('/')?.0)
}

/// The `TeamInfo` of the team that `ENSEMBLE_TEAM` names, if that is only inherited from an agent's pane.
fn own_info() -> Result<Option<TeamInfo>> {
    let name = std::env::var("ENSEMBLE_TEAM").ok().and_then(|name| TeamName::parse(&name));
    let (Some(name), Some(id)) = (name, calling_team(&System)) else { return Ok(None) };
    Ok(TeamInfo::read(&TeamDir::of(&name)?)?.filter(|info| info.id == id && !info.is_on_host()))
}

/// The team that an agent's command means, if that is not its own.
pub(super) fn instead_of_own(purpose: Purpose) -> Result<Option<Target>> {
    let Some(own) = (if purpose == Purpose::Own { None } else { own_info()? }) else { return Ok(None) };
    let is_started_by_us = |info: &TeamInfo| info.started_by.as_ref() == Some(&own.id);
    let ambiguous = |other: &TeamName| {
        Error::usage(format!("this could mean team {other}, or this agent's own team {}", own.name))
            .hint(format!("pass --team {other} or --team {}; nothing was changed", own.name))
    };
    let here = match Target::around_here() {
        Err(_) if purpose == Purpose::Here => None,
        here => here?,
    };
    if let Some(here) = here.filter(|here| here.name != own.name) {
        let info = TeamInfo::read(&TeamDir::of(&here.name)?)?.filter(|info| here.is(info));
        let is_up = info.as_ref().is_some_and(|info| info.is_up());
        // The agent's own team may run from another file in this folder.
        let is_beside_own = here.manifest.as_deref().and_then(Path::parent) == own.manifest.parent();
        if info.as_ref().is_some_and(is_started_by_us) && (is_up || !is_beside_own) {
            return Ok(Some(here));
        } else if purpose == Purpose::End && (is_up || !is_beside_own) {
            return Err(ambiguous(&here.name));
        }
    }
    if purpose == Purpose::End {
        // One that is down by now, as after a `run`, may still be meant in the folder that it ran from.
        let folder = std::env::current_dir().unwrap_or_default();
        let may_be_meant =
            |info: &TeamInfo| info.is_up() || info.manifest.parent().is_some_and(|own| folder.starts_with(own));
        let mut all = store::team_dirs()?.into_iter().filter_map(|dir| TeamInfo::read(&dir).ok()?);
        if let Some(other) = all.find(|info| is_started_by_us(info) && may_be_meant(info)) {
            return Err(ambiguous(&other.name));
        }
    }
    Ok(None)
}

/// The team whose worktree the current folder is in, unless another team's manifest is nearer.
pub(super) fn enclosing_team() -> Result<Option<TeamName>> {
    let Ok(here) = std::env::current_dir() else { return Ok(None) };
    let Some((team, worktree)) = worktree::find::enclosing(&here) else { return Ok(None) };
    if let Some(near) = find::nearby().ok().flatten()
        && let Some(folder) = near.parent().and_then(|folder| folder.strip_prefix(&*worktree.path).ok())
    {
        let original = worktree.repository.join(folder);
        let is_copy = folder == Path::new("")
            || TeamInfo::read(&TeamDir::of(&team)?)?.is_some_and(|info| info.manifest.starts_with(original));
        if !is_copy || !team_infos_of(&near)?.is_empty() {
            return Ok(None);
        }
    }
    Ok(Some(team))
}

pub fn enclosing_info() -> Result<Option<TeamInfo>> {
    enclosing_team()?.map_or(Ok(None), |team| TeamInfo::read(&TeamDir::of(&team)?))
}

/// The teams, up or down, that have worktrees and ran from this manifest, here or before its folder was renamed.
pub fn with_worktrees_of(manifest: &Path) -> Result<Vec<TeamInfo>> {
    let Some((repository, _)) = manifest.parent().and_then(worktree::repository_of) else { return Ok(Vec::new()) };
    let mut found = Vec::new();
    for dir in store::team_dirs()? {
        if worktree::find::has_worktree_in(&dir, &repository)
            && let Ok(Some(info)) = TeamInfo::read(&dir)
            && (*info.manifest == *manifest
                || (!info.manifest.exists() && info.manifest.file_name() == manifest.file_name()))
        {
            found.push(info);
        }
    }
    Ok(found)
}

/// The team of this manifest from before its folder was renamed, unless one named `name` has run since.
pub fn moved_to(manifest: &Path, name: &TeamName) -> Result<Option<TeamInfo>> {
    if TeamInfo::read(&TeamDir::of(name)?)?.is_some() {
        return Ok(None);
    }
    let mut moved = with_worktrees_of(manifest)?;
    moved.retain(|info| *info.manifest != *manifest);
    Ok(if moved.len() == 1 { moved.pop() } else { None })
}
