//! Runs the user's commands around a landing, and makes the worktree that `[merge] check` runs in.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{Seek, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;
use std::process::Command as Process;
use std::time::{Duration, Instant};

use serde_json::json;

use super::record::Sidecar;
use super::{Worktree, files};
use crate::base::JSON_FORMAT;
use crate::base::child::trim_file;
use crate::base::digest::digest;
use crate::base::error::{Context, Error, Exit, Result};
use crate::base::git::{git_dir, read_link};
use crate::base::os_text::StoredPath;
use crate::base::time::show_duration;
use crate::model::process::Family;
use crate::model::secrets::{Redacted, Secrets};
use crate::model::team::Team;
use crate::model::team::spec::Command;
use crate::store::TeamDir;
use crate::store::environment::{Variables, quote_output};
use crate::sys::process::launch::LAUNCH_VARIABLE;
use crate::sys::process::{self, family};

const FOLDER: &str = "merge-check";
/// How long a command that is told to end has before it is killed.
const KILL_AFTER: Duration = Duration::from_secs(2);

pub struct Runner<'a> {
    pub variables: Variables,
    pub secrets: &'a Secrets,
    pub timeout: Duration,
    /// Polled while a command runs. Once it returns true, the command is ended.
    pub is_cancelled: Box<dyn Fn() -> bool>,
}

/// How a command failed, and the end of what it printed.
pub struct Failure {
    pub cause: String,
    pub output: Redacted,
}

/// What `on_landed` is told.
pub struct Landed<'a> {
    pub branch: &'a str,
    pub into: &'a str,
    pub commit: &'a str,
    pub agent: &'a str,
    pub task: Option<&'a str>,
}

/// The marker of a check's processes. Without a slash it matches no team, so a check can run during and after `down`.
fn marker(dir: &TeamDir) -> String {
    format!("merge-{}", digest([dir.path().as_os_str().as_encoded_bytes()]))
}

impl Runner<'_> {
    /// Returns how the command failed, if it did.
    pub fn run(&self, command: &Command, folder: &Path, input: &[u8]) -> Result<Option<Failure>> {
        self.run_into(command, folder, input, None)
    }

    /// With `result`, standard output goes to that file, and a failure quotes only standard error.
    pub fn run_into(
        &self,
        command: &Command,
        folder: &Path,
        input: &[u8],
        result: Option<&File>,
    ) -> Result<Option<Failure>> {
        let argv = command.argv();
        let Some((program, args)) = argv.split_first() else { return Ok(None) };
        let files = || {
            let (mut stdin, output) = (tempfile::tempfile()?, tempfile::tempfile()?);
            stdin.write_all(input).and_then(|()| stdin.rewind())?;
            std::io::Result::Ok((stdin, result.unwrap_or(&output).try_clone()?, output.try_clone()?, output))
        };
        let (stdin, stdout, stderr, output) = files().context(|| "make a temporary file".into())?;
        let mut process = Process::new(if program.contains('/') { folder.join(program) } else { program.into() });
        process.args(args).current_dir(folder).env_clear().envs(&self.variables).env("PWD", folder);
        process::in_own_session(process.stdin(stdin).stdout(stdout).stderr(stderr));
        let mut child = match process.spawn() {
            Ok(child) => child,
            Err(error) => {
                return Ok(Some(Failure {
                    cause: format!("`{command}` could not be started: {error}"),
                    output: Redacted::default(),
                }));
            }
        };
        let (started, root) = (Instant::now(), process::inspect(child.id().cast_signed()).map(|process| process.id));
        let cause = loop {
            match child.try_wait().context(|| format!("wait for `{command}`"))? {
                Some(status) if status.success() => return Ok(None),
                Some(status) => break format!("`{command}` failed ({status})"),
                None if (self.is_cancelled)() || started.elapsed() >= self.timeout => {
                    // No process has this marker, so its session and its descendants make up the family.

                    let mut all = [Family { root, ..Family::marked("\0".into()) }];
                    family::end(&mut all, KILL_AFTER, None)?;
                    let _ = child.try_wait();
                    if (self.is_cancelled)() {
                        return Err(Error::failed(format!("`{command}` was interrupted")).with_exit(Exit::Interrupted));
                    }
                    break format!("`{command}` did not end within its timeout of {}", show_duration(self.timeout));
                }
                None => {
                    // Only the end of the output is ever quoted, and a command that loops could fill the disk.
                    trim_file(&output);
                    std::thread::sleep(
                        (started.elapsed() / 20).clamp(Duration::from_millis(1), Duration::from_millis(50)),
                    );
                }
            }
        };
        Ok(Some(Failure { cause, output: quote_output(output, self.secrets) }))
    }

    /// Runs `on_landed`, if the team has one.
    pub fn on_landed(
        mut self,
        team: &Team,
        Landed { branch, into, commit, agent, task }: &Landed<'_>,
    ) -> Option<Failure> {
        self.variables.insert("ENSEMBLE_TEAM".into(), team.name.to_string().into());
        let input = json!({"format": JSON_FORMAT, "team": team.name, "branch": branch, "into": into, "commit": commit,
            "agent": agent, "task": task});
        let ran = self.run(team.merge.on_landed.as_ref()?, team.folder(), format!("{input}\n").as_bytes());
        ran.unwrap_or_else(|error| Some(Failure { cause: error.message, output: Redacted::default() }))
    }

    /// Runs the checks on a commit, in a new worktree that is set up like the agents'. Returns the first that fails with
    /// its index, which is 0 for the setup too. The caller holds the landing lock.
    pub fn check(
        mut self,
        dir: &TeamDir,
        of: &Worktree,
        commit: &str,
        team: &Team,
        checks: &[&Command],
    ) -> Result<Option<(usize, Failure)>> {
        remove_worktree(dir)?;
        self.variables.insert(LAUNCH_VARIABLE.into(), marker(dir).into());
        self.variables.extend(spare_ports(team)?);
        let settings = &team.worktree;
        let worktree = Worktree {
            path: StoredPath(dir.path().join(FOLDER)),
            repository: of.repository.clone(),
            variables: Some(self.variables.clone().into()),
            ..Worktree::default()
        };
        let run = || {
            worktree
                .repository()
                .call("worktree add --quiet --force --force --detach")
                .arg(&*worktree.path)
                .arg(commit)
                .run()?;
            worktree.populate(settings)?;
            if let Some(setup) = &settings.setup
                && let Some(failure) = self.run(setup, &worktree.path, b"")?
            {
                return Ok(Some((0, Failure { cause: format!("the check's setup {}", failure.cause), ..failure })));
            }
            for (index, check) in checks.iter().enumerate() {
                if let Some(failure) = self.run(check, &worktree.path, b"")? {
                    return Ok(Some((index, Failure { cause: format!("the check {}", failure.cause), ..failure })));
                }
            }
            Ok(None)
        };
        let result = run();
        remove_worktree(dir).and(result)
    }
}

/// A free port for each name that the team's worktrees have. An agent's own may be in use by its server.
fn spare_ports(team: &Team) -> Result<Variables> {
    let specs = team.agents.values().map(|agent| &agent.spec).filter(|spec| spec.worktree.is_some());
    let names: BTreeSet<&String> = specs.flat_map(|spec| spec.ports.keys()).collect();
    // Each is held until all are chosen, so that no two are the same.
    let (mut ports, mut held) = (Variables::new(), Vec::new());
    for name in names {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).context(|| "find a free port".into())?;
        let address = listener.local_addr().context(|| "find a free port".into())?;
        ports.insert(name.into(), address.port().to_string().into());
        held.push(listener);
    }
    Ok(ports)
}

/// Ends what a check has left running, and removes its worktree. The caller holds the landing lock.
pub fn remove_worktree(dir: &TeamDir) -> Result<()> {
    let worktree = Worktree { path: StoredPath(dir.path().join(FOLDER)), ..Worktree::default() };
    if !files::exists(&worktree.path) {
        return Ok(());
    }
    family::end_marked(marker(dir), None)?;
    let (entry, own) = (git_dir(&worktree.path), files::resolved(&worktree.path).join(".git"));
    if read_link(&entry.join("gitdir"), "").is_some_and(|link| files::resolved(&link) == own) {
        files::remove_all(&entry)?;
    }
    files::remove_all(&worktree.sidecar(Sidecar::Copies)).and_then(|()| files::remove_all(&worktree.path))
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn a_flood_of_output_does_not_stay_on_the_disk() {
        // It prints 20 MB, and fails once the file that took them uses less than 8 MB.
        let script = "yes 012345678 | head -n 2000000; echo last; \
                      until [ $(stat -L -c %b /proc/$$/fd/1) -lt 16000 ]; do sleep 0.01; done; exit 7";
        let runner = Runner {
            variables: [("PATH".into(), "/usr/bin:/bin".into())].into(),
            secrets: &Secrets::new([]),
            timeout: Duration::from_secs(60),
            is_cancelled: Box::new(|| false),
        };
        let failure = runner.run(&Command::Shell(script.into()), Path::new("/"), b"").unwrap().unwrap();
        assert!(failure.cause.ends_with("(exit status: 7)"), "{}", failure.cause);
        assert!(failure.output.ends_with("012345678\nlast\n"));
    }
}
