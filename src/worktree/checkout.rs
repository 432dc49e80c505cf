//! Moves a branch, and the working folder that has it checked out, without overwriting anything there.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use super::files;
use super::git::{Git, fields, path};
use super::history::Difference;
use crate::base::error::{Error, Result};

/// The working folder that has this branch checked out.
pub fn holder(git: Git<'_>, branch: &str) -> Result<Option<PathBuf>> {
    // git lists a submodule's own folder under the name of its repository.
    if git.branch()?.as_deref() == Some(branch) && git.is_work_tree()? {
        return Ok(Some(git.folder.to_owned()));
    }
    let (listed, wanted) = (git.call("worktree list --porcelain -z").bytes()?, format!("branch refs/heads/{branch}"));
    let mut folder = None;
    for field in fields(&listed) {
        if field == wanted.as_bytes() {
            return Ok(folder);
        }
        folder = field.strip_prefix(b"worktree ").map(path).or(folder);
    }
    Ok(None)
}

/// During a rebase the branch is checked out nowhere, but the rebase could not finish if the branch moved.
pub fn is_being_rebased(common_dir: &Path, branch: &str) -> Result<bool> {
    let folders = files::entries(&common_dir.join("worktrees"))?.into_iter().chain([common_dir.to_owned()]);
    let mut names =
        folders.flat_map(|folder| ["rebase-merge", "rebase-apply"].map(|kind| folder.join(kind).join("head-name")));
    Ok(names.any(|file| std::fs::read_to_string(file).is_ok_and(|name| name.trim() == format!("refs/heads/{branch}"))))
}

/// Changed and staged files. What has changed within a submodule's folder is not among them.
pub fn tracked_changes(git: Git<'_>) -> Result<Vec<PathBuf>> {
    let rows = git.call("status --porcelain -z --no-renames --untracked-files=no --ignore-submodules=all").bytes()?;
    let mut changed: BTreeSet<PathBuf> = fields(&rows).filter_map(|row| row.get(3..)).map(path).collect();
    changed.extend(git.call("diff-index --cached --name-only -z --ignore-submodules=none HEAD --").paths()?);
    Ok(changed.into_iter().collect())
}

/// The untracked files that a switch from `old` to `new` would overwrite. git itself overwrites ignored files without a
/// warning.
pub fn in_the_way(git: Git<'_>, old: &str, new: &str) -> Result<Vec<PathBuf>> {
    let differences = git.differences(old, new)?;
    let was_file = |difference: &&Difference| difference.old.is_some() && difference.old_pointer().is_none();
    let replaced: HashSet<&Path> = differences.iter().filter(was_file).map(|difference| &*difference.path).collect();
    // Where the disk ignores case, a file that is only renamed to another case is found under its new name.
    let is_renamed = |name: &Path| {
        let file = git.folder.join(name);
        let is_not_listed = |folder: &Path| files::entries(folder).is_ok_and(|names| !names.contains(&file));
        replaced.iter().any(|old| old.as_os_str().eq_ignore_ascii_case(name))
            && file.parent().is_some_and(is_not_listed)
    };
    let mut found = BTreeSet::new();
    for difference in differences.iter().filter(|difference| difference.new.is_some()) {
        let (name, own) = (&difference.path, git.folder.join(&difference.path));
        if let Some(parent) = files::blocking_parent(git.folder, name) {
            if !replaced.contains(parent) {
                found.insert(parent.to_owned());
            }
        } else if files::is_folder(&own) {
            // A submodule's folder stays as it is.
            if difference.new_pointer().is_none() {
                let inside = files::walk(git.folder, name)?.into_iter().map(|(file, _)| file);
                found.extend(inside.filter(|file| !replaced.contains(file.as_path())));
            }
        } else if files::exists(&own) && !replaced.contains(name.as_path()) && !is_renamed(name) {
            found.insert(name.clone());
        }
    }
    Ok(found.into_iter().collect())
}

/// The tracked files that would be replaced on the way from `old` to `new`, and have changes that git does not show.
pub fn hidden_edits(git: Git<'_>, old: &str, new: &str) -> Result<Vec<PathBuf>> {
    let unwatched: HashSet<PathBuf> = git.unwatched(&git.index()?)?.into_iter().collect();
    if unwatched.is_empty() {
        return Ok(Vec::new());
    }
    let mut edited = Vec::new();
    for name in git.changed_files(old, new)? {
        if unwatched.contains(&name) && files::exists_in(git.folder, &name) && !git.is_as_stored(old, &name)? {
            edited.push(name);
        }
    }
    Ok(edited)
}

/// The hint for an error about `hidden_edits`.
pub const RESTORE_HINT: &str = "move them away, and run `git restore --ignore-skip-worktree-bits` on them";

/// Takes the index and the files from `old` to `new`. git refuses if a file that differs between them has been edited.
pub fn switch_files(git: Git<'_>, old: &str, new: &str) -> Result<()> {
    git.call("update-index -q --ignore-submodules --refresh").output()?;
    git.call("read-tree -m -u").args([old, new]).uninterrupted().run()
}

/// Moves a ref from `old` to `new`, with `why` in its reflog. False if it is no longer at `old`.
pub fn compare_and_swap(git: Git<'_>, name: &str, old: &str, new: &str, why: &str) -> Result<bool> {
    let call = git.call("--no-pager").args(git.identity()?).args(["update-ref", "-m", why, name, new, old]);
    match call.uninterrupted().run() {
        Err(_) if git.commit(name)?.as_deref() != Some(old) => Ok(false),
        moved => moved.map(|()| true),
    }
}

/// Moves a ref that is checked out here, and the files with it. If the ref is no longer at `old`, returns false and
/// leaves the files as HEAD has them.
pub fn advance(git: Git<'_>, name: &str, old: &str, new: &str, why: &str) -> Result<bool> {
    if git.commit("HEAD")?.as_deref() != Some(old) {
        return Ok(false);
    }
    switch_files(git, old, new)?;
    let moved = compare_and_swap(git, name, old, new, why);
    if !matches!(moved, Ok(true)) {
        switch_files(git, new, "HEAD").map_err(|error| {
            Error::failed(format!("the branch did not move, and its files could not be put back: {error}"))
        })?;
    }
    moved
}
