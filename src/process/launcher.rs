//! What a pane runs: reads a private file, sets the folder and environment, and becomes the agent.
//!
//! No secret passes through tmux or argv this way, and no shell or wrapper stays behind.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use crate::state::TeamDir;
use crate::tmux::mark::Claim;
use crate::trees::setup::{SETUP_VARIABLE, Setup};

/// `TEAM-ID/LAUNCH-ID`, in every process of a launch that keeps its environment.
pub const LAUNCH_VARIABLE: &str = "ENSEMBLE_LAUNCH";
/// These describe the pane, so the agent gets tmux's values and not those of the `apply`.
pub const PANE_VARIABLES: [&str; 6] =
    ["TMUX", "TMUX_PANE", "TERM", "TERM_PROGRAM", "TERM_PROGRAM_VERSION", "COLORTERM"];

#[derive(Debug, PartialEq)]
pub struct Order {
    pub cwd: PathBuf,
    pub argv: Vec<OsString>,
    pub env: BTreeMap<OsString, OsString>,
}

impl Order {
    /// NUL-separated: the format's number, the folder, the number of arguments, those, then keys and values.
    pub fn to_bytes(&self) -> Vec<u8> {
        let count = self.argv.len().to_string();
        let head = [OsStr::new("1"), self.cwd.as_os_str(), OsStr::new(&count)];
        let rest = self.argv.iter().chain(self.env.iter().flat_map(|(key, value)| [key, value]));
        head.into_iter().chain(rest.map(OsString::as_os_str)).map(OsStr::as_bytes).collect::<Vec<_>>().join(&0)
    }

    fn give_environment(&self, command: &mut Command) {
        let of_pane = PANE_VARIABLES.into_iter().filter_map(|key| Some((key, std::env::var_os(key)?)));
        command.env_clear().envs(of_pane).envs(&self.env);
    }

    fn from_bytes(bytes: &[u8]) -> Option<Order> {
        let mut words = bytes.split(|&byte| byte == 0).map(|word| OsStr::from_bytes(word).to_owned());
        let (_, cwd) = (words.next().filter(|format| format == "1")?, words.next()?.into());
        let count = words.next()?.to_str()?.parse().ok()?;
        let argv = words.by_ref().take(count).collect();
        Some(Order { cwd, argv, env: std::iter::from_fn(|| words.next().zip(words.next())).collect() })
    }
}

/// Returns only if the agent could not be started. `args` are the claim and the team's folder.
pub fn run(args: &[OsString]) -> ExitCode {
    let (status, message) = launch(args);
    eprintln!("ensemble: {message}");
    ExitCode::from(status)
}

fn launch(args: &[OsString]) -> (u8, String) {
    let (Some(claim), Some(folder)) = (args.first().and_then(|word| Claim::parse(word.to_str()?)), args.get(1)) else {
        return (2, "the launcher is only for ensemble's own panes".into());
    };
    let dir = TeamDir::at(Path::new(folder));
    // Until the gate opens the pane may lack its mark, its size, and the option that keeps the output of a quick exit.
    let _ = File::open(dir.gate()).and_then(|gate| gate.lock_shared());
    let file = dir.order(&claim.launch);
    let mut order = fs::read(&file).ok().and_then(|bytes| Order::from_bytes(&bytes));
    // Before the order is removed, which is when a plain process counts as started.
    let set_up = order.as_mut().and_then(|order| {
        let setup = order.env.remove(OsStr::new(SETUP_VARIABLE))?;
        Some(Setup::run(&setup, |command| order.give_environment(command)))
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
    super::system::become_subreaper();
    let mut command = Command::new(program);
    order.give_environment(&mut command);
    let error = command.args(&order.argv[1..]).exec();
    (
        if error.kind() == std::io::ErrorKind::NotFound { 127 } else { 126 },
        format!("cannot run {}: {error}", program.display()),
    )
}

/// A path that runs this very program. No path is ever stored, so upgrades and moves restart nobody.
pub fn own_path() -> std::io::Result<PathBuf> {
    match removed_path() {
        Some(_) => Ok(PathBuf::from(format!("/proc/{}/exe", std::process::id()))),
        None => std::env::current_exe(),
    }
}

/// The program that has taken this one's place since it started.
pub fn replacement() -> Option<PathBuf> {
    removed_path().filter(|path| path.exists())
}

/// Linux says when a running program's file has been removed or replaced.
fn removed_path() -> Option<PathBuf> {
    let path = std::env::current_exe().ok().filter(|path| !path.exists())?;
    path.as_os_str().as_bytes().strip_suffix(b" (deleted)").map(|path| OsStr::from_bytes(path).into())
}
