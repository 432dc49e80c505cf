//! Makes a new tree ready to use: `[worktree] copy`, and then `setup`, which runs in the first agent's pane.

use std::ffi::OsString;
use std::fs::File;
use std::path::Path;
use std::process::Command as Process;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Tree;
use crate::base::child;
use crate::base::error::{Context, Error, Result};
use crate::base::os_text::StoredPath;
use crate::base::text::one_line;
use crate::team::spec::Command;

/// Carries a `Setup` in a launcher's order. The agent does not get it.
pub const SETUP_VARIABLE: &str = "ENSEMBLE_SETUP";
const COPY_LIMIT: Duration = Duration::from_secs(50);

#[derive(Serialize, Deserialize)]
pub struct Setup {
    tree: StoredPath,
    marker: StoredPath,
    command: Option<Command>,
}

/// The files and folders of the repository that match, and that the tree lacks.
pub(super) fn to_copy(tree: &Tree, patterns: &[String]) -> Vec<String> {
    let top = glob::Pattern::escape(&tree.repository.to_string_lossy());
    let found = patterns.iter().filter_map(|pattern| glob::glob(&format!("{top}/{pattern}")).ok()).flatten().flatten();
    let names = found.filter_map(|path| Some(path.strip_prefix(&*tree.repository).ok()?.to_str()?.to_owned()));
    names.filter(|name| !name.is_empty() && tree.path.join(name).symlink_metadata().is_err()).collect()
}

pub(super) fn copy(tree: &Tree, name: &str) -> Result<()> {
    let (from, to) = (tree.repository.join(name), tree.path.join(name));
    let copy = || {
        std::fs::create_dir_all(to.parent().unwrap_or(Path::new("/")))?;
        // A link that is named is followed, since a relative one would point elsewhere from the tree.
        child::run(Process::new("cp").arg("-RpH").args([&from, &to]), b"", COPY_LIMIT)
    };
    let output = copy().context(|| format!("copy {name} into the worktree"))?;
    let said = one_line(&String::from_utf8_lossy(&output.stderr), 300);
    if output.status.success() {
        Ok(())
    } else {
        Err(Error::failed(format!("cannot copy {name} into the worktree: {said}")))
    }
}

impl Setup {
    /// `None` once the tree is ready.
    pub fn of(tree: &Tree, command: Option<&Command>) -> Option<OsString> {
        let setup =
            Setup { tree: tree.path.clone(), marker: StoredPath(tree.ready_marker()), command: command.cloned() };
        serde_json::to_string(&setup).ok().filter(|_| !setup.marker.exists()).map(Into::into)
    }

    /// Agents that share the tree wait for the first of them. After a failure, the next start tries again.
    pub fn run(order: &OsString, prepare: impl Fn(&mut Process)) -> Result<(), String> {
        let Setup { tree, marker, command } =
            serde_json::from_slice(order.as_encoded_bytes()).map_err(|error| error.to_string())?;
        let lock = File::create(tree.with_extension("lock")).map_err(|error| error.to_string())?;
        lock.lock().map_err(|error| error.to_string())?;
        let argv = command.filter(|_| !marker.exists()).map(|command| command.argv()).unwrap_or_default();
        if let Some((program, args)) = argv.split_first() {
            let mut process = Process::new(program);
            prepare(process.args(args).current_dir(&*tree).stdin(std::process::Stdio::null()));
            let status = process.status().map_err(|error| format!("cannot run {program}: {error}"))?;
            status.success().then_some(()).ok_or(format!("it ended with {status}"))?;
        }
        File::create(&*marker).map(drop).map_err(|error| error.to_string())
    }
}
