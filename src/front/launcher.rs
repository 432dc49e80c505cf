//! What a pane runs: reads a private file, sets the folder and environment, and becomes the agent.
//!
//! No secret passes through tmux or argv this way, and no shell or wrapper stays behind.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode};
use std::time::Duration;

use crate::model::mark::Claim;
use crate::store::TeamDir;
use crate::sys::process::launch::{LAUNCH_VARIABLE, Order};
use crate::sys::process::marker;
use crate::worktree::setup::{SETUP_VARIABLE, Setup};

/// The delay between launches. Hundreds of agents that start at once would starve everything else, including `apply`.
const SPACING: Duration = Duration::from_micros(300);
/// How long all but the first wait, so that an `apply --no-wait` can end before they take the processors.
const HEAD_START: Duration = Duration::from_millis(5);

/// Returns only if the agent could not be started. `args` are the claim, the team's folder, and its place
/// among the launches of that pass.
pub fn run(args: &[OsString]) -> ExitCode {
    let (status, message) = launch(args);
    let _ = writeln!(std::io::stderr(), "ensemble: {}", super::output::text(message));
    ExitCode::from(status)
}

fn launch(args: &[OsString]) -> (u8, String) {
    let (Some(claim), Some(folder)) = (args.first().and_then(|word| Claim::parse(word.to_str()?)), args.get(1)) else {
        return (2, "the launcher is only for ensemble's own panes".into());
    };
    let dir = TeamDir::at(Path::new(folder));
    // The gate is a lock that `apply` holds while it arranges panes. Until it is released, the pane may lack its mark,
    // its size, and the option that keeps the output of a quick exit.
    let _ = File::open(dir.gate()).and_then(|gate| gate.lock_shared());
    let place = args.get(2).and_then(|place| place.to_str()?.parse().ok()).unwrap_or(0);
    if place > 0 {
        std::thread::sleep(HEAD_START + SPACING * place);
    }
    let file = dir.order(&claim.launch);
    let mut order = fs::read(&file).ok().and_then(|bytes| Order::from_bytes(&bytes));
    if let Some(marker) = order.as_ref().and_then(|order| order.env.get(OsStr::new(LAUNCH_VARIABLE))?.to_str()) {
        // The agent's earlier launch has ended, so its marker can go.
        let folder = dir.markers().join(&*claim.agent);
        let _ = fs::remove_dir_all(&folder);
        marker::hold(&folder, marker);
    }
    // Before the order is removed, which is when a plain process counts as started.
    let set_up = order.as_mut().and_then(|order| {
        let setup = order.env.remove(OsStr::new(SETUP_VARIABLE))?;
        Some(Setup::run(&setup, order))
    });
    let _ = fs::remove_file(&file);
    if let Some(Err(cause)) = set_up {
        return (1, format!("the worktree's setup failed: {cause}"));
    }
    let Some((order, program)) = order.as_ref().and_then(|order| Some((order, order.argv.first()?))) else {
        return (1, format!("this start of {} has been used or withdrawn; run `ensemble apply`", claim.agent));
    };
    if let Err(error) = std::env::set_current_dir(&order.cwd) {
        return (1, format!("cannot enter {}: {error}", order.cwd.display()));
    }
    crate::sys::process::become_subreaper();
    let mut command = Command::new(program);
    order.set_environment(&mut command);
    let error = command.args(&order.argv[1..]).exec();
    (
        if error.kind() == std::io::ErrorKind::NotFound { 127 } else { 126 },
        format!("cannot run {}: {error}", program.display()),
    )
}
