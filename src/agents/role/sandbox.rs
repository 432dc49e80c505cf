//! What a sandbox needs of this computer, and what it leaves writable.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use crate::base::shell::find_program;
use crate::base::{child, git};
use crate::model::kind::Program;

/// Everything is read-only but for the folders that are bound after these.
pub(in crate::agents) const BWRAP_OPTIONS: [&str; 8] =
    ["--ro-bind", "/", "/", "--dev", "/dev", "--unshare-user", "--cap-drop", "ALL"];

const TRIAL_LIMIT: Duration = Duration::from_secs(60);

pub struct Obstacle {
    pub cause: String,
    pub fix: String,
}

/// Why that program's commands cannot be confined here.
pub fn obstacle(program: Program, path: Option<&OsStr>) -> Option<Obstacle> {
    let needed: &[(&str, &str)] = match program {
        Program::Gemini if !cfg!(target_os = "linux") => {
            let fix = "use another kind, or Gemini's own `--sandbox` in `args`".into();
            return Some(Obstacle { cause: "gemini's sandbox needs Linux".into(), fix });
        }
        Program::Gemini => &[("bwrap", "bubblewrap"), ("bash", "bash")],
        Program::Claude if cfg!(target_os = "linux") => &[("bwrap", "bubblewrap"), ("socat", "socat")],
        // Codex brings its own, and macOS has one.
        _ => return None,
    };
    let find = |name| find_program(name, path, Path::new("/"));
    if let Some((name, package)) = needed.iter().find(|(name, _)| find(name).is_none()) {
        return Some(Obstacle {
            cause: format!("{name} is not on PATH"),
            fix: format!("install the package {package}"),
        });
    }
    let mut trial = Command::new(find("bwrap")?);
    let said = match child::run(trial.args(BWRAP_OPTIONS).args(["/bin/sh", "-c", ":"]), b"", TRIAL_LIMIT) {
        Ok(output) if output.status.success() => return None,
        Ok(output) => String::from_utf8_lossy(&output.stderr).trim().to_owned(),
        Err(error) => error.to_string(),
    };
    Some(Obstacle {
        cause: format!("bwrap does not work here ({said})"),
        fix: "allow it to make user namespaces".into(),
    })
}

/// The worktree, and the folders that a commit from `cwd` writes to.
pub(super) fn writable_folders(cwd: &Path, worktree: Option<&Path>) -> Vec<PathBuf> {
    let mut folders: Vec<PathBuf> = worktree.map(Path::to_owned).into_iter().collect();
    if let Some(top) = git::checkout(cwd).worktree {
        folders.push(git::git_dir(&top));
        if let Some(common) = git::common_dir(&top) {
            folders.extend(["objects", "refs", "logs", "reftable", "lfs"].map(|name| common.join(name)));
        }
    }
    folders.iter().filter_map(|folder| folder.canonicalize().ok()).filter(|folder| folder != cwd).collect()
}
