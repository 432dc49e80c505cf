//! The steps that give one launch its role and its hooks.

use std::io;

use super::adapter;
use super::files::write_private;
use super::role::{kind_args, sandbox};
use super::setup::{Setup, cannot_honour};
use crate::model::team::role::RoleKey;

/// Fails if a role key would not take effect. It changes nothing.
pub fn check(setup: &Setup<'_>) -> io::Result<()> {
    let Some(key) = RoleKey::ALL.into_iter().find(|&key| setup.role.keys.has(key)) else { return Ok(()) };
    if setup.folder.to_str().is_none() {
        return Err(cannot_honour(key, "the state folder's path is not UTF-8; set ENSEMBLE_STATE_DIR to another"));
    }
    kind_args::check(setup)?;
    let Some(program) = setup.kind.program else { return Ok(()) };
    if setup.adapts(RoleKey::Sandbox) {
        if setup.sandbox_folders().iter().any(|folder| folder.to_str().is_none()) {
            return Err(cannot_honour(RoleKey::Sandbox, "the path of its folder is not UTF-8; rename that"));
        }
        if let Some(obstacle) = sandbox::obstacle(program, setup.search_path()) {
            return Err(cannot_honour(RoleKey::Sandbox, format!("{}; {}", obstacle.cause, obstacle.fix)));
        }
    }
    adapter(program).check_role(setup)
}

/// Writes the launch's files, and changes its arguments and variables to match.
pub fn carry_out(mut setup: Setup<'_>) -> io::Result<()> {
    kind_args::add(&mut setup)?;
    let Some(program) = setup.kind.program else { return Ok(()) };
    adapter(program).add_role(&mut setup)?;
    adapter(program).adjust(&mut setup)?;
    // The programs' settings are text, and the state folder's name need not be.
    if setup.kind.hooks != Some(false) && setup.folder.to_str().is_some() && adapter(program).add_hooks(&mut setup)? {
        write_private(setup.journal, "")?;
    }
    Ok(())
}
