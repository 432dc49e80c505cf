//! The supervisor's process, and the one that starts it for a command that has died.

use std::cell::Cell;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode};
use std::time::{Duration, Instant};

use crate::base::error::{Class, Context, Result};
use crate::engine::Pass;
use crate::engine::supervise::{self, End, Sideline};
use crate::machine::System;
use crate::machine::context::TeamContext;
use crate::machine::local::program_link;
use crate::machine::local::{notify, supervisor};
use crate::store::TeamDir;
use crate::store::environment::Environments;
use crate::sys::heap;
use crate::sys::process::launch;

/// How often the memory that passes have freed is given back.
const RELEASE_GAP: Duration = Duration::from_secs(10);

struct Process<'a> {
    dir: &'a TeamDir,
    released_at: Cell<Instant>,
}

impl Sideline for Process<'_> {
    fn on_call(&self) {
        follow_upgrade(self.dir);
    }

    fn after_pass(&self, ctx: &mut TeamContext, pass: &Pass) {
        super::queries::answer_hosts(ctx, pass);
        if self.released_at.get().elapsed() >= RELEASE_GAP {
            heap::release_free_pages();
            self.released_at.set(Instant::now());
        }
    }
}

/// Any exit code but 0 makes its keeper start it again.
pub fn run(folder: &Path) -> ExitCode {
    heap::prepare_for_a_service();
    let dir = TeamDir::at(folder);
    let _ = nix::unistd::setsid();
    let _ = std::env::set_current_dir("/");
    if let Some(root) = dir.root() {
        // It has the tmux server's variables, by which a team's name may lead to another state folder.
        // SAFETY: the process has no other thread yet.
        unsafe { std::env::set_var("ENSEMBLE_STATE_DIR", root) };
    }
    let end = supervise::supervise(&System, &dir, &Process { dir: &dir, released_at: Cell::new(Instant::now()) });
    notify::finish();
    match end.and_then(|end| if end == End::Expired { take_down(&dir) } else { Ok(()) }) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            dir.note(&format!("ended: {error}"));
            if error.class == Class::Newer { ExitCode::SUCCESS } else { ExitCode::FAILURE }
        }
    }
}

pub fn hand_over(folder: &Path) -> ExitCode {
    let _ = nix::unistd::setsid();
    supervise::summon_patiently(&System, &TeamDir::at(folder)).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

/// Becomes `ensemble down`.
fn take_down(dir: &TeamDir) -> Result<()> {
    dir.note("max_duration is over, so the team is taken down");
    let mut down = Command::new(launch::own_path().context(|| "find ensemble's own program".into())?);
    down.args(["down", "--force"]).envs(Environments::read(dir).of_team()).args(dir.path().file_name());
    Err(down.envs(dir.root().map(|root| ("ENSEMBLE_STATE_DIR", root))).exec()).context(|| "take the team down".into())
}

/// Switches to a newer ensemble. A command has run since the upgrade, so the new program works, and may store what this
/// one cannot read.
fn follow_upgrade(dir: &TeamDir) {
    if let Some(program) = launch::replacement(&program_link::path(dir)) {
        let error = Command::new(program).arg(supervisor::COMMAND).arg(dir.path()).exec();
        dir.note(&format!("cannot run the new ensemble: {error}"));
    }
}
