//! What a landing takes from a worktree: its content as one commit, without what `copy` and `setup` made.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::content::{Content, Extent, ScratchIndex};
use super::git::Git;
use super::history::{Difference, Signing, TreeEntry};
use super::provided::Provided;
use super::{Worktree, files};
use crate::base::error::{Error, Result};
use crate::base::text::{list_paths, one_line};

pub struct Work {
    pub content: Content,
    /// The branch that the work is on. If HEAD is detached, the worktree's own branch.
    pub branch: String,
    /// The commit to land. The worktree's HEAD moves to it afterwards.
    pub commit: String,
    /// Files from `copy` and `setup` that the agent committed. If there are any, `commit` replaces the agent's commits,
    /// so that these files reach no history.
    pub left_out: Vec<PathBuf>,
    pub(super) message: Message,
}

#[derive(Clone, Default)]
pub struct Message {
    pub text: Option<String>,
    /// The text must appear on a commit, even where a fast-forward would need no new one.
    pub is_required: bool,
}

impl Work {
    /// What the user must be told of the files that are not landed.
    pub fn notes(&self) -> Vec<String> {
        let (left_out, withheld) = (&self.left_out, &self.content.withheld);
        let mut notes = Vec::new();
        if !left_out.is_empty() {
            let files = list_paths(left_out);
            notes.push(format!(
                "its commits are replaced by one, without what they hold from `copy` or `setup`: {files}"
            ));
        }
        if !withheld.is_empty() {
            let files = list_paths(withheld);
            notes.push(format!("these changed files are left out, since they may be from `copy` or `setup`: {files}"));
        }
        notes
    }

    /// Only the first obstacle is kept.
    fn refuse(&mut self, obstacle: Option<Error>) {
        self.content.obstacle = self.content.obstacle.take().or(obstacle);
    }
}

impl Worktree {
    /// Makes the commit that would land on `target`. If it must not, the result's content has an `obstacle`.
    pub fn work_for(&self, content: Content, target: &Target, message: Message, signing: Signing) -> Result<Work> {
        let git = self.repository();
        let default_message = format!("Change {}", one_line(&list_paths(&content.uncommitted), 64));
        let commit = content.commit(git, message.text.as_deref().unwrap_or(&default_message), signing)?;
        let branch = content.head.branch.clone().unwrap_or(self.branch.clone());
        let mut work = Work { content, branch, commit, left_out: Vec::new(), message };
        let effective_target = self.with_squashes(&target.tip)?;
        let fork = self.fork_from(&effective_target, &work.commit, target)?;
        if fork != work.commit {
            work.refuse(self.borrowed(&work.content, &effective_target)?);
            work.refuse(self.unfinished(&work.content, &effective_target)?);
            self.leave_out_provided(&mut work, &effective_target, &fork, signing)?;
        }
        Ok(work)
    }

    pub(super) fn fork_from(&self, effective_target: &str, tip: &str, target: &Target) -> Result<String> {
        self.repository().fork_point(effective_target, tip)?.ok_or_else(|| {
            let hint = format!("`git switch {}` there goes back to its own branch", self.branch);
            self.refusal(&format!("is on a branch that has no commit in common with {}", target.branch), &hint)
        })
    }

    /// An error if only commits are to land, and one of them was made by `sync` from an unfinished agent's files.
    fn unfinished(&self, content: &Content, target: &str) -> Result<Option<Error>> {
        if content.extent != Extent::Commits {
            return Ok(None);
        }
        let git = self.repository();
        for draft in &self.unfinished_commits {
            if git.has_commit(draft)?
                && git.is_ancestor(draft, &content.head.commit)?
                && !git.is_ancestor(draft, target)?
            {
                let what = format!("has unfinished files among its commits, since `sync` made {draft:.12} of them");
                return Ok(Some(self.refusal(&what, "merge it once its agent is done, or stop that and name it")));
            }
        }
        Ok(None)
    }

    /// The provided files that were changed by the commits between `target` and `commit`.
    fn provided_in(&self, provided: &Provided<'_>, commit: &str, target: &str) -> Result<BTreeSet<PathBuf>> {
        let git = self.repository();
        let is_new = |name: &Path| provided.copies.contains_key(name) || provided.was_made(name);
        let changed = git.changes_between(target, commit, None)?.into_iter().map(|change| change.path);
        let mut names: BTreeSet<PathBuf> = changed.filter(|name| is_new(name) || provided.is_as_set_up(name)).collect();
        if names.is_empty() {
            return Ok(names);
        }
        let (ours, theirs) = (git.files_of(commit)?, git.files_of(target)?);
        let status = self.git_if_usable().map(Git::status).transpose()?.unwrap_or_default();
        names.retain(|name| match is_new(name) {
            true if theirs.contains(name) => false,
            // An agent that has changed a file of the setup's has made it its own.
            true => !ours.contains(name) || provided.is_copy(name) || provided.is_as_set_up(name),
            false => !status.iter().any(|change| change.path == *name),
        });
        Ok(names)
    }

    /// If the agent has committed provided files, replaces its commits by one that lacks them.
    fn leave_out_provided(&self, work: &mut Work, target: &str, fork: &str, signing: Signing) -> Result<()> {
        let (git, provided) = (self.repository(), Provided::of(self));
        let names = self.provided_in(&provided, &work.commit, target)?;
        if names.is_empty() {
            return Ok(());
        }
        let sources = self.sources()?;
        let added = git.differences(fork, &work.commit)?.into_iter().filter(|it| it.old.is_none()).map(|it| it.path);
        let is_the_users = |name: &PathBuf| sources.iter().any(|top| files::exists(&top.join(name)));
        let replacing: Vec<PathBuf> = added.filter(|name| names.contains(name) && is_the_users(name)).collect();
        if !replacing.is_empty() {
            let error = Error::failed(format!(
                "it has committed what `copy` or `setup` made, which would replace the checkout's own: {}",
                list_paths(&replacing)
            ));
            work.refuse(Some(error.hint(format!("`git rm --cached` that in {}, and commit", self.path.display()))));
            return Ok(());
        }

        let scratch = ScratchIndex::empty()?;
        let git = self.git().unwrap_or(git).with_index(&scratch.path);
        git.call("read-tree").arg(&work.commit).run()?;
        git.remove_from_index(
            &names.iter().filter(|name| provided.is_copy(name) || provided.was_made(name)).collect::<Vec<_>>(),
        )?;
        // A tracked file gets back the version that the setup found.
        let before = git.differences(self.setup_commit().as_deref().unwrap_or(fork), &work.commit)?;
        let row = |change: &Difference| {
            let TreeEntry { mode, id } = change.old.as_ref()?;
            Some(OsString::from_iter([format!("{mode} {id}\t").as_ref(), change.path.as_os_str()]))
        };
        git.call("update-index -z --replace --index-info")
            .input(before.iter().filter(|change| names.contains(&change.path)).filter_map(row), 0)
            .run()?;
        let content = git.call("write-tree").text()?;
        let message = work.message.text.clone().map_or_else(|| git.subjects(target, &work.commit), Ok)?;
        work.commit = if content == git.tree_of(fork)? {
            fork.to_owned()
        } else {
            git.new_commit(&content, &[fork], &message, signing)?
        };
        work.left_out = names.into_iter().collect();
        Ok(())
    }
}

/// The branch that a worktree's work goes to.
#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub struct Target {
    pub branch: String,
    pub tip: String,
}
