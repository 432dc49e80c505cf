//! The supervisor: the same loop on the stored generation, in a process of its own, while something needs it.
//!
//! It holds a pipe open in the team's folder. That a writer can open the pipe is how it answers, and a byte in it
//! wakes it. It decides to end, and others decide to start it, only under the team's lock, so no need is missed. A message is
//! stored without that lock, so it looks for one once more after it has closed the pipe.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;

use crate::base::error::{Context, Error, Result};
use crate::base::shell;
use crate::machine::context::TeamContext;
use crate::model::process::ProcessId;
use crate::model::team_info::TeamInfo;
use crate::store::{Lock, TeamDir};
use crate::sys::process::launch::own_path;
use crate::sys::tmux;

/// The supervisor's first argument. The team's folder follows it.
pub const COMMAND: &str = "__supervise";
const START_WAIT: Duration = Duration::from_secs(10);

pub fn pipe(dir: &TeamDir) -> PathBuf {
    dir.path().join("supervisor.pipe")
}

pub fn identity(dir: &TeamDir) -> PathBuf {
    dir.path().join("supervisor.json")
}

/// Opening a pipe for writing without waiting fails unless it has a reader.
fn call(dir: &TeamDir) -> Option<File> {
    File::options().write(true).custom_flags(libc::O_NONBLOCK).open(pipe(dir)).ok()
}

/// The supervisor's process, if it answers.
pub fn find(dir: &TeamDir) -> Option<ProcessId> {
    call(dir)?;
    serde_json::from_slice(&std::fs::read(identity(dir)).ok()?).ok()
}

/// Has it look at the team again. False if none runs.
pub fn wake(dir: &TeamDir) -> bool {
    // A full pipe holds a wake-up already.
    call(dir).map(|mut pipe| pipe.write(b".")).is_some()
}

/// `ensure`, for a caller that has not taken the team's lock.
pub fn summon(ctx: &TeamContext) -> Result<()> {
    if wake(&ctx.dir) {
        return Ok(());
    }
    let lock = ctx.dir.lock()?;
    let is_up = TeamInfo::read(&ctx.dir)?.is_some_and(|info| info.up && !info.closing && !info.is_on_host());
    if is_up { ensure(ctx, &lock) } else { Ok(()) }
}

/// Wakes the supervisor, or starts one and waits until it answers.
///
/// It is started by the tmux server. From inside an agent's pane it would be that agent's descendant, and die with it.
pub fn ensure(ctx: &TeamContext, _lock: &Lock) -> Result<()> {
    if wake(&ctx.dir) {
        return Ok(());
    }
    let program = own_path().context(|| "find ensemble's own program".into())?;
    // The server's PATH may have no tmux, or one of another version.
    let tmux =
        shell::find_program("tmux", std::env::var_os("PATH").as_deref(), &std::env::current_dir().unwrap_or_default());
    let tmux_folder = tmux.as_deref().and_then(Path::parent).unwrap_or(Path::new("/usr/bin"));
    let [folder, program, dir] = [tmux_folder, &program, ctx.dir.path()].map(shell::quote);
    let line = format!("PATH={folder}:$PATH {program} {COMMAND} {dir} </dev/null >/dev/null 2>&1 &");
    let mut complaint = ctx.tmux.run_shell(&line)?;
    // All of the team's panes may be on hosts.
    if !ctx.info.hosts.is_empty() && complaint.take_if(|said| tmux::is_no_server(said)).is_some() {
        let mut shell = std::process::Command::new("/bin/sh");
        shell.args(["-c", &line]).env_clear().envs(tmux::ordinary_variables());
        crate::base::child::run(&mut shell, b"", START_WAIT).context(|| "start the team's supervisor".into())?;
    }
    let deadline = Instant::now() + START_WAIT;
    while call(&ctx.dir).is_none() {
        if let Some(said) = &complaint {
            return Err(tmux::failed(said));
        } else if Instant::now() > deadline {
            return Err(Error::failed("the team's supervisor was started, and does not answer").hint(format!(
                "nothing is delivered or restarted without it; see {}, and run `ensemble doctor`",
                ctx.dir.log().display()
            )));
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    Ok(())
}

/// With the team's lock held, the supervisor is between two passes, so it can be ended at once.
pub fn stop(dir: &TeamDir, _lock: &Lock) {
    let Some(process) = find(dir) else { return };
    for signal in [Signal::SIGTERM, Signal::SIGKILL] {
        process.signal(signal);
        let deadline = Instant::now() + Duration::from_secs(1);
        while process.is_alive() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}
