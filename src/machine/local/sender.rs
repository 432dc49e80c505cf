//! Starts the process that posts a team's events. It gets the variables of the team's `apply`.

use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use crate::base::error::{Context, Result};
use crate::machine::context::TeamContext;
use crate::store::environment::Environments;
use crate::sys::process::launch::{LAUNCH_VARIABLE, own_path};

/// The sender's first argument. The team's folder follows it.
pub const COMMAND: &str = "__post";

pub fn start(ctx: &TeamContext) -> Result<()> {
    let Some(claim) = ctx.dir.lock_sender(Duration::ZERO)? else { return Ok(()) };
    let mut sender = Command::new(own_path().context(|| "find ensemble's own program".into())?);
    sender.arg(COMMAND).arg(ctx.dir.path()).current_dir("/").process_group(0);
    let stored = Environments::read(&ctx.dir).of_team();
    if !stored.is_empty() {
        sender.env_clear().envs(stored);
    }
    sender.env(LAUNCH_VARIABLE, format!("{}/webhooks", ctx.info.id));
    let spawned = sender.stdin(claim.into_stdio()).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
    let mut child = spawned.context(|| "start posting the team's events".into())?;
    std::thread::spawn(move || child.wait());
    Ok(())
}
