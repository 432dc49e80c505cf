//! The command lines that reach a host.

use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::process::Command;

use super::protocol::COMMAND;
use crate::agents::program::program_path;
use crate::base::digest::digest;
use crate::base::names::HostName;
use crate::base::shell;
use crate::model::team::host::{Host, Route};
use crate::model::team::spec::Spec;

/// The user's own configuration decides everything else, the check of host keys included.
const SSH_OPTIONS: [&str; 8] = [
    "BatchMode=yes",
    "ConnectTimeout=5",
    "ServerAliveInterval=2",
    "ServerAliveCountMax=2",
    "ClearAllForwardings=yes",
    "RemoteCommand=none",
    "ControlMaster=auto",
    "ControlPersist=60",
];
/// A command that ssh runs gets a PATH without what a login would add.
const LOGIN_FOLDERS: &str = "$HOME/.cargo/bin:$HOME/.local/bin:/opt/homebrew/bin:/usr/local/bin";

/// The socket of the shared connection. It is beside tmux's, since a socket's path must be short.
fn control_path(name: &HostName, target: &str) -> Option<PathBuf> {
    let uid = nix::unistd::getuid();
    let parent = std::env::var_os("TMUX_TMPDIR")
        .map(PathBuf::from)
        .filter(|folder| folder.is_dir() && folder.as_os_str().len() < 55);
    let folder = parent.unwrap_or("/tmp".into()).join(format!("ensemble-{uid}"));
    let _ = std::fs::DirBuilder::new().mode(0o700).create(&folder);
    let is_ours =
        folder.symlink_metadata().is_ok_and(|own| own.is_dir() && own.uid() == uid.as_raw() && own.mode() & 0o077 == 0);
    // Another home folder has another ssh configuration, in which the same name may be another machine.
    let home = std::env::var_os("HOME").unwrap_or_default();
    is_ours.then(|| folder.join(&digest([name.as_bytes(), target.as_bytes(), home.as_encoded_bytes()])[..12]))
}

fn ssh(name: &HostName, target: &str, flags: &[&str]) -> Command {
    let mut command = Command::new("ssh");
    let path = control_path(name, target).map_or("none".into(), |path| path.to_string_lossy().replace('%', "%%"));
    command
        .args(flags)
        .args(SSH_OPTIONS.iter().flat_map(|option| ["-o", option]))
        .args(["-S", &path, "--", target])
        .current_dir("/");
    command
}

/// A line for ssh that runs `command` in `sh`, whatever the login shell is.
fn remote_line(command: &str) -> String {
    format!("sh -c '{}'", format!("PATH=$PATH:{LOGIN_FOLDERS} exec {command}").replace('\'', r"'\''"))
}

/// The user's own command that runs a program on the host, such as `docker exec -i box`.
fn prefixed(prefix: &[String], host: &Host) -> Command {
    let folder = host.folder.as_deref().map(Path::new).filter(|folder| folder.is_dir()).unwrap_or(Path::new("/"));
    let program = prefix.first().map_or("", String::as_str);
    let mut command =
        Command::new(program_path(&Spec::default(), program, folder, &std::env::home_dir().unwrap_or_default()));
    command.args(prefix.iter().skip(1)).current_dir(folder);
    command
}

pub fn link_command(name: &HostName, host: &Host) -> Command {
    let program = host.ensemble.as_deref().unwrap_or("ensemble");
    let (mut command, rest) = match &host.route {
        Route::Ssh(target) => {
            let program =
                program.strip_prefix("~/").map_or(shell::quote(program), |rest| format!("~/{}", shell::quote(rest)));
            (ssh(name, target, &["-T"]), vec![remote_line(&format!("{program} {COMMAND}"))])
        }
        Route::Exec(prefix) => (prefixed(prefix, host), vec![program.to_owned(), COMMAND.to_owned()]),
    };
    command.args(rest);
    command
}

/// `order` is `exit`, or `stop` to let others finish.
pub fn control_command(name: &HostName, host: &Host, order: &str) -> Option<Command> {
    if let Route::Ssh(target) = &host.route { Some(ssh(name, target, &["-O", order])) } else { None }
}

/// A tmux client on the host, in this terminal. `place` is the id of a session or a pane.
pub fn attach_command(name: &HostName, host: &Host, socket: &Path, place: &str) -> Command {
    let client = ["tmux", "-u", "-S", &socket.to_string_lossy(), "attach-session", "-t", place].map(str::to_owned);
    let (mut command, rest) = match (&host.route, &host.attach) {
        (_, Some(prefix)) => (prefixed(prefix, host), client.to_vec()),
        (Route::Ssh(target), _) => (ssh(name, target, &["-t"]), vec![remote_line(&shell::join(&client))]),
        (Route::Exec(prefix), _) => (prefixed(&with_terminal(prefix), host), client.to_vec()),
    };
    command.args(rest).env_remove("TMUX");
    command
}

/// Turns the `-i` of an `exec` command into `-it`, as Docker, Podman and kubectl all spell it.
fn with_terminal(prefix: &[String]) -> Vec<String> {
    let mut words = prefix.to_vec();
    let flag = words
        .iter_mut()
        .skip_while(|word| *word != "exec")
        .find(|word| ["-i", "--interactive", "--stdin"].contains(&word.as_str()));
    if let Some(flag) = flag {
        *flag = "-it".into();
    }
    words
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_flag_of_an_exec_command_gets_a_terminal() {
        let with_terminal = |line: &str| super::with_terminal(&shlex::split(line).unwrap()).join(" ");
        assert_eq!(with_terminal("kubectl exec -i pod -- env -i"), "kubectl exec -it pod -- env -i");
        assert_eq!(with_terminal("env -i HOME=/x"), "env -i HOME=/x");
    }
}
