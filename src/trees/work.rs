//! What a landing takes from a tree: its content as one commit, without what `copy` and `setup` made.

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsString;
use std::path::PathBuf;

use super::content::{Content, Extent, ScratchIndex};
use super::history::{Difference, Signing};
use super::land::Target;
use super::provided::Provided;
use super::{Tree, files};
use crate::base::error::{Error, Result};
use crate::base::text::{list_paths, one_line};

pub struct Work {
    pub content: Content,
    /// The branch that it is on, else the tree's own.
    pub branch: String,
    /// What the tree's HEAD becomes, and what is landed. They differ by `left_out`.
    pub(super) committed: String,
    pub commit: String,
    /// What its commits hold of `copy` and `setup`. With any, it is squashed, so that no history has them.
    pub left_out: Vec<PathBuf>,
    pub(super) message: Message,
}

#[derive(Clone, Default)]
pub struct Message {
    pub text: Option<String>,
    /// It must be on a commit, even where a fast-forward would need none.
    pub is_required: bool,
}

impl Work {
    /// What the user must be told of the files that are not landed.
    pub fn notes(&self) -> Vec<String> {
        let (left_out, withheld) = (&self.left_out, &self.content.withheld);
        let squashed =
            format!("its commits land as one, without what they hold from `copy` or `setup`: {}", list_paths(left_out));
        let doubtful = format!(
            "these changed files are left out, since they may be from `copy` or `setup`: {}",
            list_paths(withheld)
        );
        [(left_out, squashed), (withheld, doubtful)].into_iter().filter(|it| !it.0.is_empty()).map(|it| it.1).collect()
    }

    fn refuse(&mut self, obstacle: Option<Error>) {
        self.content.obstacle = self.content.obstacle.take().or(obstacle);
    }
}

impl Tree {
    pub fn work_for(&self, content: Content, target: &Target, message: Message, signing: Signing) -> Result<Work> {
        let git = self.repository();
        let usual = format!("Change {}", one_line(&list_paths(&content.uncommitted), 64));
        let committed = content.commit(git, message.text.as_deref().unwrap_or(&usual), signing)?;
        let branch = content.head.branch.clone().unwrap_or(self.branch.clone());
        let mut work = Work { content, branch, commit: committed.clone(), committed, left_out: Vec::new(), message };
        let seen = self.with_squashes(&target.tip)?;
        let fork = self.fork_from(&seen, &work.committed, target)?;
        if fork != work.committed {
            work.refuse(self.borrowed(&work.content, &seen)?);
            work.refuse(self.unfinished(&work.content, &seen)?);
            self.leave_out_provided(&mut work, &target.tip, &fork)?;
        }
        Ok(work)
    }

    pub(super) fn fork_from(&self, seen: &str, tip: &str, target: &Target) -> Result<String> {
        self.repository().fork_point(seen, tip)?.ok_or_else(|| {
            let hint = format!("`git switch {}` there goes back to its own branch", self.branch);
            self.refusal(&format!("is on a branch that has no commit in common with {}", target.branch), &hint)
        })
    }

    /// Where only an agent's own commits are to land, one that `sync` has made of its files stands in the way.
    fn unfinished(&self, content: &Content, target: &str) -> Result<Option<Error>> {
        let git = self.repository();
        for draft in self.drafts.iter().filter(|_| content.extent == Extent::Commits) {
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

    fn leave_out_provided(&self, work: &mut Work, target: &str, fork: &str) -> Result<()> {
        let (git, provided) = (self.repository(), Provided::of(self));
        // The newest change of each file that has the name of a provided one.
        let mut changes: BTreeMap<PathBuf, Difference> = BTreeMap::new();
        for change in git.changes_between(target, &work.committed, None)? {
            let name = &change.path;
            if provided.copies.contains_key(&**name) || provided.was_made(name) || provided.is_as_set_up(name) {
                changes.entry(name.clone()).or_insert(change);
            }
        }
        if changes.is_empty() {
            return Ok(());
        }
        let (ours, theirs) = (git.files_of(&work.committed)?, git.files_of(target)?);
        let whole = self.git().filter(|_| self.is_whole());
        let status = whole.map(|git| git.status()).transpose()?.unwrap_or_default();
        let uncommitted: HashSet<&PathBuf> = status.iter().map(|change| &change.path).collect();
        changes.retain(|name, change| match provided.copies.contains_key(&**name) || provided.was_made(name) {
            true if theirs.contains(name) => false,
            // An agent that has changed a file of the setup's has made it its own.
            true => !ours.contains(name) || provided.is_copy(name) || provided.is_as_set_up(name),
            false => !uncommitted.contains(name) && change.old.is_some(),
        });
        work.left_out = changes.keys().cloned().collect();

        let differing: HashSet<PathBuf> = git.changed_files(fork, &work.committed)?.into_iter().collect();
        changes.retain(|name, _| differing.contains(name));
        let sources = self.sources()?;
        let is_the_users = |name: &&PathBuf| sources.iter().any(|top| files::exists(&top.join(name)));
        let is_new = |name: &&PathBuf| ours.contains(*name) && !theirs.contains(*name);
        let replacing: Vec<PathBuf> = changes.keys().filter(is_new).filter(is_the_users).cloned().collect();
        if !replacing.is_empty() {
            let error = Error::failed(format!(
                "it has committed what `copy` or `setup` made, which would replace the checkout's own: {}",
                list_paths(&replacing)
            ));
            work.refuse(Some(error.hint(format!("`git rm --cached` that in {}, and commit", self.path.display()))));
        } else if !changes.is_empty() {
            let scratch = ScratchIndex::empty()?;
            let git = whole.unwrap_or(git).with_index(&scratch.0);
            git.call("read-tree").arg(&work.committed).run()?;
            let (new, edited): (Vec<&Difference>, Vec<&Difference>) =
                changes.values().partition(|change| provided.is_copy(&change.path) || provided.was_made(&change.path));
            git.remove_from_index(&new.iter().map(|change| &change.path).collect::<Vec<_>>())?;
            let as_before = |change: &&Difference| {
                let (mode, id) = change.old.as_ref()?;
                Some(OsString::from_iter([format!("{mode} {id}\t").as_ref(), change.path.as_os_str()]))
            };
            git.call("update-index -z --replace --index-info").input(edited.iter().filter_map(as_before), 0).run()?;
            let message = "Leave out what the worktree's setup made";
            work.commit =
                git.new_commit(&git.call("write-tree").text()?, &[&work.committed], message, Signing::Never)?;
        }
        Ok(())
    }
}
