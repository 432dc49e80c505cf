//! Runs the `[notify]` command beside the passes, so that a slow one holds up nothing.

use std::process::Command as Process;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use crate::agents::program::program_path;
use crate::base::child;
use crate::base::names::AgentName;
use crate::base::text::one_line;
use crate::machine::context::TeamContext;
use crate::model::team::Team;
use crate::model::team::spec::Spec;
use crate::store::environment::{Environments, home_of};
use crate::sys::process::marker;

const LIMIT: Duration = Duration::from_secs(30);

static RUNNING: AtomicUsize = AtomicUsize::new(0);

/// Waits for the commands that are still running, each of which has its own time limit.
pub fn finish() {
    while RUNNING.load(Ordering::Acquire) > 0 {
        std::thread::sleep(Duration::from_millis(10));
    }
}

pub fn start(ctx: &TeamContext, team: &Team, agent: &AgentName, input: String) {
    let argv = team.notify.as_ref().map(|notify| notify.command.argv()).unwrap_or_default();
    let Some((program, args)) = argv.split_first() else { return };
    let (secrets, env) = (ctx.dir.secrets(), Environments::read(&ctx.dir).inherited_by(agent).unwrap_or_default());
    let home = home_of(&env);
    let mut process = Process::new(program_path(&Spec::default(), program, team.folder(), &home));
    process.args(args).current_dir(team.folder()).env_clear().envs(env).env("ENSEMBLE_TEAM", &*team.name);
    // With these, the command can use the team's tmux server, and `down` finds what it leaves.
    process.envs(std::env::var_os("TMUX").map(|server| ("TMUX", server)));
    marker::mark(&mut process, &ctx.dir.markers(), &format!("{}/notify", ctx.info.id));
    let dir = ctx.dir.clone();
    RUNNING.fetch_add(1, Ordering::AcqRel);
    std::thread::spawn(move || {
        match child::run(&mut process, input.as_bytes(), LIMIT) {
            Ok(output) if output.status.success() => {}
            Ok(output) => {
                let said =
                    secrets.redact(&String::from_utf8_lossy(&output.stderr)).last_lines(1).pop().unwrap_or_default();
                dir.note(&format!("the notify command failed ({}): {}", output.status, one_line(&said, 200)));
            }
            Err(error) => dir.note(&format!("the notify command failed: {error}")),
        }
        RUNNING.fetch_sub(1, Ordering::AcqRel);
    });
}
