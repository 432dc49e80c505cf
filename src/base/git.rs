//! Which worktree and branch a folder is in. Read from git's files, since a process for each agent would be slow.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// The variables that point git at one repository: what `git rev-parse --local-env-vars` lists, but for the settings.
pub const REPOSITORY_VARIABLES: [&str; 14] = [
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_COMMON_DIR",
    "GIT_CONFIG",
    "GIT_DIR",
    "GIT_GRAFT_FILE",
    "GIT_IMPLICIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_INTERNAL_SUPER_PREFIX",
    "GIT_NO_REPLACE_OBJECTS",
    "GIT_OBJECT_DIRECTORY",
    "GIT_PREFIX",
    "GIT_REPLACE_REF_BASE",
    "GIT_SHALLOW_FILE",
    "GIT_WORK_TREE",
];
/// The variables that carry `git -c` settings. ensemble passes them on to git, as git does to a submodule.
pub const SETTING_VARIABLES: [&str; 2] = ["GIT_CONFIG_COUNT", "GIT_CONFIG_PARAMETERS"];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Checkout {
    pub worktree: Option<PathBuf>,
    /// The start of the commit's id if no branch is checked out.
    pub branch: Option<String>,
}

/// The path that is written in a file such as `.git` or `commondir`, after `prefix`. It starts from the file's folder.
pub fn read_link(file: &Path, prefix: &str) -> Option<PathBuf> {
    let bytes = std::fs::read(file).ok()?;
    Some(file.parent()?.join(OsStr::from_bytes(bytes.strip_prefix(prefix.as_bytes())?.trim_ascii_end())))
}

/// In a linked worktree or a submodule, .git is a file that names the real folder.
pub fn git_dir(top: &Path) -> PathBuf {
    let dot_git = top.join(".git");
    read_link(&dot_git, "gitdir: ").unwrap_or(dot_git)
}

/// The folder with the objects and refs that all worktrees of a repository share.
pub fn common_dir(top: &Path) -> Option<PathBuf> {
    let own = git_dir(top);
    read_link(&own.join("commondir"), "").unwrap_or(own).canonicalize().ok()
}

/// The worktree that holds `folder`, and its branch. Both are `None` outside a repository.
pub fn checkout(folder: &Path) -> Checkout {
    let head = |top: &Path| std::fs::read_to_string(git_dir(top).join("HEAD")).ok();
    let Some((top, head)) = folder.ancestors().find_map(|top| Some((top, head(top)?))) else {
        return Checkout::default();
    };
    // A repository in the reftable format has only a placeholder here.
    let branch = head.trim().strip_prefix("ref: refs/heads/").or(head.get(..7)).filter(|branch| *branch != ".invalid");
    Checkout { worktree: Some(top.to_owned()), branch: branch.map(|branch| super::text::one_line(branch, 255)) }
}
