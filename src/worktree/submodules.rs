//! Submodules. A worktree has its own repository for each, so a merge that moves a pointer must also fetch the commit.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::git::{Call, Git, fields, path};
use super::listing::is_populated;
use super::{checkout, files};
use crate::base::error::{Error, Result};
use crate::base::git::{git_dir, read_link};

pub fn are_declared_in(checkout: &Path) -> bool {
    checkout.join(".gitmodules").exists()
}

/// Each submodule's name and path.
fn declared(git: Git<'_>) -> Result<Vec<(String, PathBuf)>> {
    let rows = git
        .call(r"config --file .gitmodules -z --get-regexp ^submodule\..*\.path$")
        .optional_text()?
        .unwrap_or_default();
    let submodule = |row: &[u8]| {
        let (key, place) = std::str::from_utf8(row).ok()?.split_once('\n')?;
        Some((key.strip_prefix("submodule.")?.strip_suffix(".path")?.to_owned(), path(place.as_bytes())))
    };
    Ok(fields(rows.as_bytes()).filter_map(submodule).collect())
}

/// Checks out the submodules that `source` has checked out. They are cloned from there, which needs no network, and
/// brings commits that were never pushed. A folder that has anything in it stays as it is.
pub fn initialise(git: Git<'_>, source: &Path) -> Result<()> {
    let pointers = git.submodules()?;
    for (name, place) in declared(git)? {
        let (original, own) = (source.join(&place), git.folder.join(&place));
        let is_wanted = is_populated(&original) && pointers.iter().any(|it| it.path == place && !it.is_masked);
        if !is_wanted || !files::entries(&own)?.is_empty() {
            continue;
        }
        let update = |url: Option<&Path>| {
            let local = url.map(|url| {
                let setting = OsString::from_iter([format!("submodule.{name}.url=").as_ref(), url.as_os_str()]);
                ["-c".into(), "protocol.file.allow=always".into(), "-c".into(), setting]
            });
            let call = git.call("--literal-pathspecs -c").arg(format!("submodule.{name}.active=true"));
            call.args(local.into_iter().flatten())
                .args(["submodule", "update", "--checkout", "--force", "--"])
                .arg(&place)
                .run()
        };
        let cloned = update(Some(&original));
        if let Some(url) = git.within(&original).path_setting("remote.origin.url")?
            && is_populated(&own)
        {
            git.within(&own).call("config remote.origin.url").arg(url).run()?;
        }
        // The pointer may be at a commit that the checkout has not fetched.
        cloned.or_else(|_| update(None))?;
        if are_declared_in(&own) {
            initialise(git.within(&own), &original)?;
        }
    }
    Ok(())
}

/// After a move, points the submodules' .git files at their repositories under `entry`, and those back at them.
pub fn relink(git: Git<'_>, entry: &Path) -> Result<()> {
    if !are_declared_in(git.folder) {
        return Ok(());
    }
    for (name, place) in declared(git)? {
        let (own, repository) = (git.folder.join(place), entry.join("modules").join(name));
        if read_link(&own.join(".git"), "gitdir: ").is_some() && repository.join("HEAD").exists() {
            set_worktree(git, &repository, Some(&files::resolved(&own)))?;
            files::write_link(&own.join(".git"), "gitdir: ", &repository)?;
            relink(git.within(&own), &repository)?;
        }
    }
    Ok(())
}

/// git refuses to open a submodule's repository whose `core.worktree` does not exist.
pub fn set_worktree(git: Git<'_>, repository: &Path, folder: Option<&Path>) -> Result<()> {
    let config = git.within(Path::new("/")).call("config --file").arg(repository.join("config"));
    match folder {
        Some(folder) => config.arg("core.worktree").arg(folder).run(),
        None => config.args(["--unset", "core.worktree"]).output().map(drop),
    }
}

/// A submodule whose pointer a landing moves: its folder in the checkout, and in the worktree.
pub struct Transfer {
    to: PathBuf,
    from: Option<PathBuf>,
    commits: Vec<String>,
}

/// What the submodules of `git`'s checkout must fetch from those of `worktree`, to have every commit that the history
/// from `old` to `new` points at. It is an error if a commit that `new` points at is in neither.
pub fn transfers(git: Git<'_>, worktree: &Path, old: &str, new: &str) -> Result<Vec<Transfer>> {
    let mut transfers = Vec::new();
    let moved = git.differences(old, new)?;
    for (difference, commit) in moved.iter().filter_map(|moved| Some((moved, moved.new_pointer()?))) {
        let (to, from) =
            (git.folder.join(&difference.path), Some(worktree.join(&difference.path)).filter(|own| is_populated(own)));
        let name = difference.path.display();
        if !is_populated(&to) {
            let hint = match difference.old_pointer() {
                Some(_) => "run `git submodule update --init` there",
                None => "add or move that submodule there too, with `git submodule add` or `git mv`, and commit that",
            };
            return Err(Error::failed(format!(
                "it points {name} at commit {commit:.12}, and {} has no such submodule to hold that",
                git.folder.display()
            ))
            .hint(hint));
        }
        let has = |folder: &Path, commit: &str| git.within(folder).has_commit(commit);
        let holder = match &from {
            Some(from) if has(from, commit)? => from.clone(),
            _ if has(&to, commit)? => to.clone(),
            _ => {
                return Err(Error::failed(format!(
                    "it points {name} at commit {commit:.12}, which is in neither the worktree nor the checkout"
                ))
                .hint(format!("fetch that commit in {}", to.display())));
            }
        };
        // Earlier commits of the branch may point at others.
        let earlier = git.changes_between(old, new, Some(&difference.path))?;
        let mut commits = vec![commit.to_owned()];
        for pointer in earlier.iter().filter_map(|moved| moved.new_pointer()) {
            if !commits.iter().any(|known| known == pointer) && has(&holder, pointer)? {
                commits.push(pointer.to_owned());
            }
        }
        if let Some((from, before)) = from.as_ref().zip(difference.old_pointer())
            && has(&holder, before)?
        {
            // For nested submodules. Commits are read from the repository that has them, and folders from the checkout.
            let objects = git_dir(&holder);
            transfers.extend(self::transfers(git.within(&to).with_git_dir(&objects), from, before, commit)?);
        }
        transfers.push(Transfer { from: from.filter(|from| *from == holder), to, commits });
    }
    Ok(transfers)
}

impl Transfer {
    /// Each commit gets a ref, so that git never prunes it.
    pub fn fetch(&self) -> Result<()> {
        let refs = self.commits.iter().map(|commit| format!("{commit}:refs/ensemble/landed/{commit}"));
        fetch(&self.to, self.from.as_ref().unwrap_or(&self.to)).args(refs).run()
    }

    /// A tag that the checkout already has is not replaced. The worktree's version is saved when the worktree is
    /// removed.
    pub fn fetch_tags(&self) {
        if let Some(from) = &self.from {
            let _ = fetch(&self.to, from).arg("refs/tags/*:refs/tags/*").output();
        }
    }
}

fn fetch(to: &Path, from: &Path) -> Call {
    let words = "-c protocol.file.allow=always -c protocol.version=2 fetch --quiet --no-tags --no-prune --no-recurse-submodules --no-write-fetch-head";
    Git::at(to).call(words).arg(from)
}

/// Puts each submodule that is checked out back to its pointer, whatever its files are.
pub fn reset(git: Git<'_>) -> Result<()> {
    for entry in git.submodules()? {
        let own = git.folder.join(&entry.path);
        if is_populated(&own) && git.within(&own).has_commit(&entry.id)? {
            git.within(&own).call("checkout --quiet --force --detach").arg(&entry.id).run()?;
            reset(git.within(&own))?;
        }
    }
    Ok(())
}

/// Fetches the commits that `new` points at and `old` does not, from the submodules under `source`, as far as they have them.
pub fn fetch_pointers(git: Git<'_>, source: &Path, old: &str, new: &str) -> Result<()> {
    for moved in git.differences(old, new)? {
        let (own, original) = (git.folder.join(&moved.path), source.join(&moved.path));
        if let Some(commit) = moved.new_pointer()
            && is_populated(&own)
            && is_populated(&original)
            && !git.within(&own).has_commit(commit)?
        {
            fetch(&own, &original).arg(commit).output()?;
        }
    }
    Ok(())
}

/// Moves the submodules of a checkout that has gone from `old` to `new`, with commits from those under `source`.
/// Returns those that are left as they are, since they have changes of their own.
pub fn follow(git: Git<'_>, source: &Path, old: &str, new: &str) -> Result<Vec<PathBuf>> {
    fetch_pointers(git, source, old, new)?;
    let mut left = Vec::new();
    for moved in git.differences(old, new)? {
        let (own, original) = (git.folder.join(&moved.path), source.join(&moved.path));
        let (Some(before), Some(after)) = (moved.old_pointer(), moved.new_pointer()) else { continue };
        if !is_populated(&own) {
            continue;
        }
        let inner = git.within(&own);
        let head = inner.commit("HEAD")?;
        if head.as_deref() == Some(after) {
            continue;
        }
        let can_move = head.as_deref() == Some(before)
            && inner.has_commit(after)?
            && checkout::tracked_changes(inner)?.is_empty()
            && checkout::in_the_way(inner, before, after)?.is_empty()
            && checkout::hidden_edits(inner, before, after)?.is_empty();
        if can_move
            && inner.call("checkout --quiet --no-overwrite-ignore --detach").arg(after).uninterrupted().run().is_ok()
        {
            left.extend(follow(inner, &original, before, after)?.into_iter().map(|name| moved.path.join(name)));
        } else {
            left.push(moved.path);
        }
    }
    Ok(left)
}
