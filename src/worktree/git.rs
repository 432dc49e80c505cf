//! Runs git in one folder. A query that git cannot answer is an error, never a "no".

use std::ffi::OsStr;
use std::fs::File;
use std::io::{Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::time::Duration;

use crate::base::child;
use crate::base::error::{Context, Error, Result};
use crate::base::git::{REPOSITORY_VARIABLES, git_dir};
use crate::base::text::{last_lines, one_line};
use crate::store::environment::Variables;

const TIMEOUT: Duration = Duration::from_secs(300);
/// Settings of the user's that would change what a call does, or what it reports.
const OVERRIDDEN_SETTINGS: [&str; 3] = ["submodule.recurse=false", "core.fsmonitor=false", "log.showSignature=false"];

#[derive(Clone, Copy)]
pub struct Git<'a> {
    pub folder: &'a Path,
    git_dir: Option<&'a Path>,
    index: Option<&'a Path>,
    /// The environment for git. With `None`, git gets this process's.
    variables: Option<&'a Variables>,
}

/// A builder for one git command.
pub struct Call {
    command: Command,
    input: Vec<u8>,
    /// The start of an error's message.
    context: String,
}

impl<'a> Git<'a> {
    pub fn at(folder: &'a Path) -> Self {
        Git { folder, git_dir: None, index: None, variables: None }
    }

    /// Another repository, such as a submodule, with the same variables.
    pub fn within(self, folder: &'a Path) -> Self {
        Git::at(folder).with_variables(self.variables)
    }

    pub fn with_variables(self, variables: Option<&'a Variables>) -> Self {
        Git { variables, ..self }
    }

    /// Names the repository explicitly, so that git does not search for one in or above the folder.
    pub fn with_git_dir(self, git_dir: &'a Path) -> Self {
        Git { git_dir: Some(git_dir), ..self }
    }

    /// The repository's `.git` folder, if that is known without asking git.
    pub fn known_git_dir(self) -> Option<PathBuf> {
        self.git_dir.map(Path::to_owned).or_else(|| self.folder.join(".git").exists().then(|| git_dir(self.folder)))
    }

    /// Uses another index file, so that the folder's own stays unchanged.
    pub fn with_index(self, index: &'a Path) -> Self {
        Git { index: Some(index), ..self }
    }

    /// `words` are split at spaces. Whatever varies is added with `arg`.
    pub fn call(self, words: &'static str) -> Call {
        let mut command = Command::new("git");
        if let Some(variables) = self.variables {
            command.env_clear().envs(variables);
        }
        for key in REPOSITORY_VARIABLES {
            command.env_remove(key);
        }
        if let Some(git_dir) = self.git_dir {
            command.env("GIT_DIR", git_dir).env("GIT_WORK_TREE", self.folder);
        }
        command.envs(self.index.map(|index| ("GIT_INDEX_FILE", index))).env("LC_ALL", "C");
        command.arg("--no-optional-locks").args(OVERRIDDEN_SETTINGS.iter().flat_map(|setting| ["-c", setting]));
        command.arg("-C").arg(self.folder).args(words.split(' '));
        Call { command, input: Vec::new(), context: format!("git failed in {}", self.folder.display()) }
    }
}

impl Call {
    pub fn arg(self, arg: impl AsRef<OsStr>) -> Self {
        self.args([arg])
    }

    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.command.args(args);
        self
    }

    /// Adds each item to standard input, followed by the byte `end`.
    pub fn input(mut self, items: impl IntoIterator<Item = impl AsRef<OsStr>>, end: u8) -> Self {
        for item in items {
            self.input.extend(item.as_ref().as_bytes().iter().chain([&end]));
        }
        self
    }

    /// Shields git from Ctrl-C, so that a checkout is not stopped halfway.
    pub fn uninterrupted(mut self) -> Self {
        self.command.process_group(0);
        self
    }

    pub fn into_command(self) -> Command {
        self.command
    }

    pub fn output(&mut self) -> Result<Output> {
        tracing::debug!(args = ?self.command.get_args().skip(1 + 2 * OVERRIDDEN_SETTINGS.len()).collect::<Vec<_>>(), "git");
        tempfile::tempfile()
            .and_then(|errors| child::query_with_error_file(&mut self.command, &self.input, TIMEOUT, &errors))
            .map_err(|error| Error::failed(format!("cannot run git: {error}")).hint("worktrees need git on PATH"))
    }

    pub fn failure(&self, output: &Output) -> Error {
        let stderr = one_line(last_lines(String::from_utf8_lossy(&output.stderr).trim(), 6), 600);
        Error::failed(format!(
            "{}: {}",
            self.context,
            if stderr.is_empty() { output.status.to_string() } else { stderr }
        ))
    }

    pub fn bytes(mut self) -> Result<Vec<u8>> {
        let output = self.output()?;
        if output.status.success() { Ok(output.stdout) } else { Err(self.failure(&output)) }
    }

    /// For data that may not fit in memory. It has no time limit.
    pub fn run_with_files(mut self, input: Option<&File>, output: Option<&File>) -> Result<()> {
        let mut run = || {
            let mut stdin = input.map_or_else(tempfile::tempfile, File::try_clone)?;
            stdin.write_all(&self.input).and_then(|()| stdin.rewind())?;
            let stdout = output.map_or(Ok(Stdio::null()), |file| file.try_clone().map(Stdio::from))?;
            self.command.stdin(stdin).stdout(stdout).output()
        };
        let ran = run().context(|| "run git".into())?;
        if ran.status.success() { Ok(()) } else { Err(self.failure(&ran)) }
    }

    pub fn run(self) -> Result<()> {
        self.bytes().map(drop)
    }

    /// Its output, without the last line break.
    pub fn text(self) -> Result<String> {
        self.bytes().map(|bytes| text(&bytes))
    }

    pub fn lines(self) -> Result<Vec<String>> {
        Ok(self.text()?.lines().map(str::to_owned).collect())
    }

    /// The names that a command with `-z` prints.
    pub fn paths(self) -> Result<Vec<PathBuf>> {
        Ok(fields(&self.bytes()?).map(path).collect())
    }

    /// The output of a query, or `None` if it says "no" by exit status 1. A damaged ref also gives status 1, but with
    /// an error message.
    pub fn optional_text(self) -> Result<Option<String>> {
        Ok(self.optional_bytes()?.map(|bytes| text(&bytes)))
    }

    pub fn optional_bytes(mut self) -> Result<Option<Vec<u8>>> {
        let output = self.output()?;
        let has_error = String::from_utf8_lossy(&output.stderr)
            .lines()
            .any(|line| line.starts_with("error:") || line.starts_with("fatal:") || line.contains("broken ref"));
        match output.status.code() {
            Some(0) => Ok(Some(output.stdout)),
            Some(1) if !has_error => Ok(None),
            _ => Err(self.failure(&output)),
        }
    }
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).trim_end_matches('\n').to_owned()
}

/// The parts of an output that `-z` has separated by NULs.
pub fn fields(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    bytes.split(|&byte| byte == 0).filter(|field| !field.is_empty())
}

pub fn path(bytes: &[u8]) -> PathBuf {
    OsStr::from_bytes(bytes).into()
}

/// Splits a row of `ls-files --stage` or `ls-tree` into the words before its tab, and the path after it.
pub fn words_and_path(row: &[u8]) -> Option<(Vec<&str>, PathBuf)> {
    let tab = row.iter().position(|&byte| byte == b'\t')?;
    Some((str::from_utf8(&row[..tab]).ok()?.split(' ').collect(), path(&row[tab + 1..])))
}
