//! Merges the target into a worktree. A conflict is left there as a merge under way, for its agent to resolve.

use std::path::PathBuf;

use super::content::Extent;
use super::git::Git;
use super::history::Signing;
use super::listing::Change;
use super::provided::Provided;
use super::work::Target;
use super::{Worktree, checkout, files, submodules};
use crate::base::error::{Error, Result};
use crate::base::text::list_paths;

#[derive(Default)]
pub struct Synced {
    /// The files that the target changes in the worktree.
    pub files: Vec<PathBuf>,
    /// Uncommitted files that had to be committed first.
    pub committed: Vec<PathBuf>,
    pub conflicts: Vec<PathBuf>,
    /// Files from `copy` or `setup` that the target's versions replaced.
    pub replaced: Vec<PathBuf>,
    /// The ref of a staged version that the commit replaced.
    pub saved: Option<String>,
}

/// Whether the worktree's agent has finished, which decides how its uncommitted files are committed.
#[derive(Clone, Copy)]
pub enum Readiness<'a> {
    /// With the text of its `done`, for the commit message.
    Finished(Option<&'a str>),
    Unfinished,
}

impl Worktree {
    /// Uncommitted changes stay uncommitted, unless the target changes the same files or there is a conflict.
    pub fn sync(&self, target: &Target, readiness: Readiness<'_>, dry_run: bool) -> Result<Synced> {
        let git = self.usable_git()?;
        let (Some(mut content), Some(actual)) = (self.content(Extent::WithUncommitted)?, self.head()?) else {
            return Ok(Synced::default());
        };
        if !content.merging.is_empty() && !content.unresolved.is_empty() {
            return Ok(Synced { conflicts: content.unresolved, ..Synced::default() });
        } else if let Some(obstacle) = content.obstacle.take().or(self.borrowed(&content, &target.tip)?) {
            return Err(obstacle);
        } else if actual.commit != content.head.commit {
            return Err(Error::failed(format!("the worktree {} has left its branch", self.path.display()))
                .hint(format!("`git switch {}` there goes back", self.branch)));
        }
        let (mut head, mut synced) = (content.head.commit.clone(), Synced::default());
        for tip in content.merging.iter().chain([&head]) {
            if git.is_ancestor(&target.tip, tip)? {
                return Ok(synced);
            }
        }
        let signing = if dry_run { Signing::Never } else { Signing::AsConfigured };
        let theirs = self.with_squashes(&target.tip)?;
        self.fork_from(&theirs, &head, target)?;
        let mut merged = git.merged_tree(&head, &theirs)?;
        synced.files = git.changed_files(&head, &merged.id)?;
        let overlaps = |own: &PathBuf| synced.files.iter().any(|name| name.starts_with(own) || own.starts_with(name));
        let commits_first = content.snapshot.is_some()
            && (!content.merging.is_empty()
                || !merged.conflicts.is_empty()
                || content.uncommitted.iter().any(overlaps));
        if commits_first {
            let default_message = format!("Work in progress, before a merge of {}", target.branch);
            let message = if let Readiness::Finished(Some(said)) = readiness { said } else { &default_message };
            head = content.commit(git, message, signing)?;
            merged = git.merged_tree(&head, &theirs)?;
            (synced.files, synced.committed) = (git.changed_files(&head, &merged.id)?, content.uncommitted.clone());
        }
        synced.replaced = self.replaceable(git, &head, &merged.id, &synced)?;
        synced.conflicts = merged.conflicts;
        if dry_run {
            return Ok(synced);
        }

        let source = self.source()?;
        submodules::fetch_pointers(git, &source, &head, &target.tip)?;
        if commits_first {
            if matches!(readiness, Readiness::Unfinished) && head != content.head.commit {
                let mut record = self.clone();
                record.unfinished_commits.push(head.clone());
                record.save()?;
            }
            synced.saved = self.reset_head_to(&content, &head)?;
        }
        for name in &synced.replaced {
            files::remove_all(&self.path.join(name))?;
        }
        let why =
            format!("Merge branch '{}' into {}", target.branch, content.head.branch.as_ref().unwrap_or(&self.branch));
        if synced.conflicts.is_empty() {
            let is_behind = git.is_ancestor(&head, &target.tip)?;
            let new = if is_behind {
                target.tip.clone()
            } else {
                git.new_commit(&merged.id, &[&head, &target.tip], &why, signing)?
            };
            if !checkout::advance(git, "HEAD", &head, &new, &why)? {
                return Err(Error::failed("a commit was made in the worktree meanwhile").hint("run the command again"));
            }
        } else {
            begin_merge(git, content.head.branch.as_deref(), target, theirs, why)?;
        }
        submodules::follow(git, &source, &head, &merged.id)?;
        let gitmodules = PathBuf::from(".gitmodules");
        if synced.files.contains(&gitmodules) && !synced.conflicts.contains(&gitmodules) {
            submodules::initialise(self.repository().within(&self.path), &source)?;
        }
        Ok(synced)
    }

    /// The provided files that the merge may overwrite. It is an error if the merge would overwrite any other file that
    /// git does not have.
    fn replaceable(&self, git: Git<'_>, old: &str, new: &str, synced: &Synced) -> Result<Vec<PathBuf>> {
        let (provided, sources) = (Provided::of(self), self.sources()?);
        let is_replaced = |change: &Change| {
            !change.is_untracked() && synced.files.contains(&change.path) && provided.is_left_out(change)
        };
        let mut names: Vec<PathBuf> = git.status()?.into_iter().filter(is_replaced).map(|it| it.path).collect();
        // A file that is behind a link of the setup's is not the worktree's to remove.
        names.retain(|name| files::exists_in(&self.path, name));
        names.extend(checkout::in_the_way(git, old, new)?);
        let (replaceable, own): (Vec<PathBuf>, Vec<PathBuf>) =
            names.into_iter().partition(|name| provided.is_disposable(name, &sources));
        let mut hidden = checkout::hidden_edits(git, old, new)?;
        hidden.retain(|name| !replaceable.contains(name));
        let (what, names, hint) = match (own.is_empty(), hidden.is_empty()) {
            (true, true) => return Ok(replaceable),
            (false, _) => ("files that git does not have", own, "move them away"),
            (true, false) => ("changes that git does not show", hidden, checkout::RESTORE_HINT),
        };
        Err(Error::failed(format!("the merge would replace {what}: {}", list_paths(&names)))
            .hint(format!("{hint} in {}; nothing was changed", self.path.display())))
    }
}

/// Runs `git merge`, which stops at the conflicts and leaves them in the files. `theirs` is the target's tip, or the
/// commit that stands for it after a squash.
fn begin_merge(git: Git<'_>, branch: Option<&str>, target: &Target, theirs: String, message: String) -> Result<()> {
    let mut merge = git.call("-c merge.verifySignatures=false");
    if let Some(branch) = branch {
        merge = merge.args(["-c", &format!("branch.{branch}.mergeOptions=")]);
    }
    let flags = "merge --no-ff --no-commit --no-autostash --no-overwrite-ignore -m".split(' ');
    // A branch's name gives the markers a label that the agent can read.
    let is_tip = git.branch_tip(&target.branch)?.as_ref() == Some(&theirs);
    let name = if is_tip { format!("refs/heads/{}", target.branch) } else { theirs };
    let mut merge = merge.args(git.identity()?).args(flags).args([message, name]).uninterrupted();
    let output = merge.output()?;
    if git.operation()? == Some("merge") { Ok(()) } else { Err(merge.failure(&output)) }
}
