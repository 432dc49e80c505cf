//! What a launch is made of: the order for the launcher, the variables that tell of it, and this program's path.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::Command;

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

    pub fn give_environment(&self, command: &mut Command) {
        let of_pane = PANE_VARIABLES.into_iter().filter_map(|key| Some((key, std::env::var_os(key)?)));
        command.env_clear().envs(of_pane).envs(&self.env);
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Order> {
        let mut words = bytes.split(|&byte| byte == 0).map(|word| OsStr::from_bytes(word).to_owned());
        let (_, cwd) = (words.next().filter(|format| format == "1")?, words.next()?.into());
        let count = words.next()?.to_str()?.parse().ok()?;
        let argv = words.by_ref().take(count).collect();
        Some(Order { cwd, argv, env: std::iter::from_fn(|| words.next().zip(words.next())).collect() })
    }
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
