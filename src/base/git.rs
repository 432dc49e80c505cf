//! Which worktree and branch a folder is in. Read from git's files, since a process for each agent would be slow.

use std::path::{Path, PathBuf};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Checkout {
    pub worktree: Option<PathBuf>,
    /// The start of the commit's id if no branch is checked out.
    pub branch: Option<String>,
}

pub fn checkout(folder: &Path) -> Checkout {
    let head = |top: &Path| {
        let dot_git = top.join(".git");
        // In a linked worktree or a submodule, .git is a file that names the real folder.
        let linked = std::fs::read_to_string(&dot_git)
            .ok()
            .and_then(|text| Some(top.join(text.strip_prefix("gitdir: ")?.trim_end_matches(['\n', '\r']))));
        std::fs::read_to_string(linked.unwrap_or(dot_git).join("HEAD")).ok()
    };
    let Some((top, head)) = folder.ancestors().find_map(|top| Some((top, head(top)?))) else {
        return Checkout::default();
    };
    // A repository in the reftable format has only a placeholder here.
    let branch = head.trim().strip_prefix("ref: refs/heads/").or(head.get(..7)).filter(|branch| *branch != ".invalid");
    Checkout { worktree: Some(top.to_owned()), branch: branch.map(|branch| super::text::one_line(branch, 255)) }
}
