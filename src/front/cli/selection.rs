//! Finds the team or the manifest that a command line means.

use std::path::{Path, PathBuf};

use super::args;
use super::console::Console;
use crate::base::error::Result;
use crate::base::names::TeamName;
use crate::front::output;
use crate::machine::local::program_link;
use crate::manifest::find;
use crate::ops::select::{IfStopped, Purpose, Target};
use crate::ops::{apply, select};
use crate::store::TeamDir;

/// How a command chooses where more than one team could be meant.
#[derive(Clone, Copy)]
pub struct Rule(Purpose, IfStopped);

pub const TALK: Rule = Rule(Purpose::Own, IfStopped::TakeRunning);
pub const READ_MESSAGES: Rule = Rule(Purpose::Own, IfStopped::TakeNewer);
pub const READ: Rule = Rule(Purpose::Here, IfStopped::TakeNewer);
pub const STEER: Rule = Rule(Purpose::Here, IfStopped::TakeRunning);
pub const END_AGENTS: Rule = Rule(Purpose::End, IfStopped::TakeRunning);
/// For tasks and events, which outlast their team.
pub const EDIT_STORED: Rule = Rule(Purpose::Here, IfStopped::Keep);
/// For `down`, and the commands that move work.
pub const NEVER_GUESS: Rule = Rule(Purpose::End, IfStopped::Keep);

pub fn team(given: Option<&Path>, rule: Rule, console: &mut Console) -> Result<Target> {
    settle(Target::choose(given, rule.0)?, given, rule, console)
}

/// For a command that shows all teams where none is meant.
pub fn team_nearby(given: Option<&Path>, console: &mut Console) -> Result<Option<Target>> {
    Target::nearby(given, READ.0)?.map(|target| settle(target, given, READ, console)).transpose()
}

fn settle(mut target: Target, given: Option<&Path>, rule: Rule, console: &mut Console) -> Result<Target> {
    if given.is_none() && select::from_variable().is_none() {
        target = target.or_running_beside(rule.1, console)?;
    }
    output::include_team(&target);
    Ok(target)
}

/// After an upgrade, this gives the team's agents the new ensemble.
pub fn refresh_link(target: &Target) {
    if let Ok(dir) = TeamDir::of(&target.name) {
        program_link::refresh(&dir);
    }
}

/// The manifest that is named, if any, and the team's name where that is not the manifest's own.
pub fn manifest(args: &args::Manifest) -> Result<(Option<PathBuf>, Option<TeamName>)> {
    let Some(team) = &args.team else { return Ok((args.file.clone(), None)) };
    if team.to_str().and_then(TeamName::parse).is_none() {
        return Ok((Some(team.clone()), None));
    }
    let target = Target::choose(Some(team), Purpose::Here)?;
    if target.manifest.is_some() {
        return Ok((target.manifest, None));
    }
    match target.info() {
        Ok((_, info)) => {
            let apply::Options { manifest, overrides, .. } = apply::Options::of_info(&info);
            Ok((Some(manifest), overrides.name))
        }
        // It has yet to run for the first time.
        Err(_) if let Some(path) = find::nearby()?.filter(|path| select::declared_name(path) == target.name) => {
            Ok((Some(path), None))
        }
        Err(error) => Err(error.hint("to start a team under a new name, give --name")),
    }
}
