//! Starts, finds, wakes and ends a team's supervisor process.
//!
//! It holds a pipe open in the team's folder. That a writer can open the pipe is how it answers, and a byte in it
//! wakes it. A shell loop, the keeper, starts it again whenever it ends other than by its own decision.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use nix::sys::stat::Mode;

use super::program_link;
use crate::base::error::{Context, Error, Result};
use crate::base::{child, shell};
use crate::machine::Guard;
use crate::machine::context::TeamContext;
use crate::model::process::ProcessId;
use crate::model::team_info::TeamInfo;
use crate::store::{Lock, TeamDir, TeamInfoFile, write_private};
use crate::sys::process::ProcessIdExt;
use crate::sys::process::launch::{LAUNCH_VARIABLE, own_path};
use crate::sys::{process, tmux};

/// The supervisor's first argument. The team's folder follows it.
pub const COMMAND: &str = "__supervise";
/// The same for the process that a guard becomes.
pub const HANDOVER_COMMAND: &str = "__handover";
/// What a command writes into the pipe.
pub const CALL: u8 = b'.';
const START_WAIT: Duration = Duration::from_secs(10);

/// Its command is in variables, so that `pkill -f ensemble` does not take the keeper too.
const KEEPER: &str = r#"until "$KEPT_PROGRAM" "$KEPT_COMMAND" "$KEPT_FOLDER"; do sleep 1; [ -x "$KEPT_PROGRAM" ] && [ -d "$KEPT_FOLDER" ] || exit; done"#;
const GUARD: &str = r#"trap '' HUP INT; read -r released || exec "$KEPT_PROGRAM" "$KEPT_COMMAND" "$KEPT_FOLDER""#;

/// What a supervisor holds while it is the team's.
pub struct SupervisorClaim {
    pub pipe: File,
    _lock: Lock,
}

pub fn pipe(dir: &TeamDir) -> PathBuf {
    dir.path().join("supervisor.pipe")
}

fn identity_file(dir: &TeamDir) -> PathBuf {
    dir.path().join("supervisor.json")
}

/// The process that was last the supervisor.
fn identity(dir: &TeamDir) -> Option<ProcessId> {
    serde_json::from_slice(&std::fs::read(identity_file(dir)).ok()?).ok()
}

/// Opening a pipe for writing without waiting fails unless it has a reader.
fn call(dir: &TeamDir) -> Option<File> {
    File::options().write(true).custom_flags(libc::O_NONBLOCK).open(pipe(dir)).ok()
}

/// The supervisor's process, if it answers.
pub fn find(dir: &TeamDir) -> Option<ProcessId> {
    call(dir).and(identity(dir))
}

pub fn is_this_process(dir: &TeamDir) -> bool {
    find(dir).is_some_and(|process| process.pid == std::process::id().cast_signed())
}

pub fn wake(dir: &TeamDir) -> bool {
    // A full pipe holds a wake-up already.
    call(dir).map(|mut pipe| pipe.write(&[CALL])).is_some()
}

/// Has the supervisor look at the team again. Unlike a command's call, this makes it retry nothing that has failed.
pub fn hint(dir: &TeamDir) {
    let _ = call(dir).map(|mut pipe| pipe.write(b"h"));
}

pub fn claim(dir: &TeamDir) -> Result<Option<Lock>> {
    let Some(lock) = dir.lock_supervisor()? else { return Ok(None) };
    let me = process::inspect(std::process::id().cast_signed()).map(|process| process.id);
    // On a full disk the team is supervised all the same.
    let _ = write_private(&identity_file(dir), &serde_json::to_vec(&me).unwrap_or_default());
    let path = pipe(dir);
    let _ = nix::unistd::mkfifo(&path, Mode::S_IRUSR | Mode::S_IWUSR);
    // Opened for writing too, so that it never reads as ended.
    let pipe = File::options().read(true).write(true).custom_flags(libc::O_NONBLOCK).open(&path);
    Ok(Some(Lock::new(SupervisorClaim { pipe: pipe.context(|| format!("open {}", path.display()))?, _lock: lock })))
}

/// False once the claim's pipe is no longer the one in the team's folder.
pub fn holds(claim: &Lock, dir: &TeamDir) -> bool {
    let own = claim.holder::<SupervisorClaim>().and_then(|claim| claim.pipe.metadata().ok());
    match (own, pipe(dir).metadata()) {
        (Some(own), Ok(current)) => (own.dev(), own.ino()) == (current.dev(), current.ino()),
        (_, current) => !current.is_err_and(|error| error.kind() == std::io::ErrorKind::NotFound),
    }
}

/// It is started by the tmux server. From inside an agent's pane it would be that agent's descendant, and die with it.
pub fn start(ctx: &TeamContext) -> Result<()> {
    // The keeper may outlive this program's own path, which an upgrade can remove.
    let program =
        program_link::ensure(&ctx.dir).map_or_else(own_path, Ok).context(|| "find ensemble's own program".into())?;
    let before = identity(&ctx.dir);
    // The server's PATH may have no tmux, or one of another version.
    let tmux = tmux::shim::real_program();
    let tmux_folder = tmux.as_deref().and_then(Path::parent).unwrap_or(Path::new("/usr/bin"));
    let [folder, program, dir] = [tmux_folder, &program, ctx.dir.path()].map(shell::quote);
    let line = format!(
        "cd /; PATH={folder}:$PATH:/usr/bin:/bin {LAUNCH_VARIABLE}={}/supervisor KEPT_PROGRAM={program} KEPT_COMMAND={COMMAND} \
         KEPT_FOLDER={dir} /bin/sh -c {} </dev/null >/dev/null 2>&1 &",
        ctx.info.id,
        shell::quote(KEEPER)
    );
    match ctx.tmux.run_shell(&line)? {
        None => {}
        Some(said) if !tmux::is_no_server(&said) && !said.contains("server exited") => return Err(tmux::failed(&said)),
        // The server has gone with the team's last pane.
        Some(_) if ctx.info.hosts.is_empty() => return Ok(()),
        Some(_) => {
            let mut shell = Command::new("/bin/sh");
            process::in_own_session(shell.args(["-c", &line]).env_clear().envs(tmux::ordinary_variables()));
            child::run(&mut shell, b"", START_WAIT).context(|| "start the team's supervisor".into())?;
        }
    }
    let deadline = Instant::now() + START_WAIT;
    // It may have found nothing to do, and ended already.
    while !wake(&ctx.dir) && identity(&ctx.dir).is_none_or(|now| Some(now) == before || now.is_alive()) {
        if !TeamInfo::read(&ctx.dir)?.is_some_and(|info| info.is_up()) {
            break;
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

/// The supervisor of an earlier release has no keeper, and would misread what this one stores.
pub fn replace_if_older(ctx: &TeamContext) {
    let Some(variables) =
        find(&ctx.dir).filter(|process| process.is_alive()).map(|process| process::Variables::of(process.pid))
    else {
        return;
    };
    // With no PATH, its variables cannot be read from here.
    if variables.get("PATH").is_some() && variables.get("KEPT_FOLDER").is_none() {
        stop(&ctx.dir);
        let _ = start(ctx);
    }
}

/// Ends a supervisor that has no keeper, or whose keeper has been ended.
pub fn stop(dir: &TeamDir) {
    let Some(process) = find(dir) else { return };
    for signal in [Signal::SIGTERM, Signal::SIGKILL] {
        process.signal(signal);
        let deadline = Instant::now() + Duration::from_secs(1);
        while process.is_alive() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

/// A shell that reads from this process. If its input ends with no line, it has the supervisor started.
pub struct ShellGuard(Option<Child>);

impl ShellGuard {
    pub fn start(dir: &TeamDir) -> Option<ShellGuard> {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", GUARD]).current_dir("/").process_group(0).env_clear().envs(tmux::ordinary_variables());
        shell
            .env("KEPT_PROGRAM", own_path().ok()?)
            .env("KEPT_COMMAND", HANDOVER_COMMAND)
            .env("KEPT_FOLDER", dir.path());
        shell
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .ok()
            .map(|child| ShellGuard(Some(child)))
    }
}

impl Guard for ShellGuard {
    fn release(mut self: Box<Self>) {
        if let Some(mut child) = self.0.take() {
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}

impl Drop for ShellGuard {
    fn drop(&mut self) {
        if let Some(mut child) = self.0.take() {
            // Waiting closes its input first.
            std::thread::spawn(move || child.wait());
        }
    }
}
