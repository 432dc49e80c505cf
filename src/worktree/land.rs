//! Lands a worktree's work on a branch. Every commit is first made as a loose object, which no branch, index or file
//! knows of. The target then moves to it in one step, if it is still where it was.

use std::path::PathBuf;
use std::process::Command;

use super::history::Signing;
use super::record::Landing;
use super::submodules::{self, Transfer};
use super::work::{Target, Work};
use super::{Worktree, checkout};
use crate::base::error::{Error, Result};
use crate::base::text::{list_paths, one_line};
use crate::model::backlog::trailer;
use crate::model::team::Strategy;

const LANDINGS_KEPT: usize = 20;

/// What landing some work would result in.
pub enum Trial {
    /// The target already has all of the work.
    Nothing,
    Conflict(Vec<PathBuf>),
    Clean(Candidate),
}

/// What the target would move to.
pub struct Candidate {
    pub commit: String,
    /// The id of the commit's tree object.
    pub content: String,
    pub files: Vec<PathBuf>,
}

impl Candidate {
    /// For the queue, which needs neither the tree's id nor the files.
    pub fn of_commit(commit: String) -> Candidate {
        Candidate { commit, content: String::new(), files: Vec::new() }
    }
}

impl Worktree {
    /// The branch to land on: `into`, else the one that the checkout is on.
    pub fn target(&self, into: Option<&str>) -> Result<Target> {
        self.common_dir()?;
        let (git, repository) = (self.repository(), self.repository.display());
        let branch = match into {
            Some(into) => into.to_owned(),
            None => git.branch()?.ok_or_else(|| {
                Error::failed(format!("{repository} is on no branch"))
                    .hint("check out the one to merge into, or pass --into")
            })?,
        };
        let is_name = git.call("check-ref-format").arg(format!("refs/heads/{branch}")).optional_text()?.is_some();
        let tip = if is_name { git.branch_tip(&branch)? } else { None }.ok_or_else(|| {
            let branch = one_line(&branch, 200);
            Error::usage(format!("{repository} has no branch {branch}")).hint(format!("`git branch {branch}` makes it"))
        })?;
        Ok(Target { branch, tip })
    }

    /// The commit to merge against. If earlier work was squashed into the target, this is a new commit with that work
    /// as a second parent, so that it is not merged twice.
    pub(super) fn with_squashes(&self, target: &str) -> Result<String> {
        let git = self.repository();
        for Landing { work, after, .. } in self.landings.iter().rev() {
            if git.has_commit(after)? && git.has_commit(work)? && git.is_ancestor(after, target)? {
                if git.is_ancestor(work, target)? {
                    break;
                }
                let message = format!("Note that {work:.12} was squashed");
                return git.new_commit(&git.tree_of(target)?, &[target, work], &message, Signing::Never);
            }
        }
        Ok(target.to_owned())
    }

    /// Makes the commit that the target would move to, and changes no ref or file.
    pub fn try_landing(&self, work: &Work, target: &Target, strategy: Strategy, signing: Signing) -> Result<Trial> {
        let git = self.repository();
        let effective_target = self.with_squashes(&target.tip)?;
        if self.start.as_ref() == Some(&work.commit) || git.contains_changes(&effective_target, &work.commit)? {
            return Ok(Trial::Nothing);
        }
        let merged = git.merged_tree(&effective_target, &work.commit)?;
        if !merged.conflicts.is_empty() {
            return Ok(Trial::Conflict(merged.conflicts));
        }
        let (files, text) = (git.changed_files(&target.tip, &merged.id)?, work.message.text.as_deref());
        let has_message = !work.message.is_required || work.commit != work.content.head.commit;
        let commit = match strategy {
            Strategy::Merge if has_message && git.is_ancestor(&target.tip, &work.commit)? => work.commit.clone(),
            Strategy::Merge => {
                let default_message = format!("Merge branch '{}'", work.branch);
                let message = match text {
                    Some(text) if work.message.is_required => text.to_owned(),
                    Some(text) => format!("{text}\n\n{default_message}"),
                    None => default_message,
                };
                git.new_commit(&merged.id, &[&target.tip, &work.commit], &message, signing)?
            }
            Strategy::Squash => {
                let tasks = git.missing_tasks(&target.tip, &work.commit)?;
                let mut message = match text {
                    Some(text) => text.to_owned(),
                    None => git.subjects(&effective_target, &work.commit)?,
                };
                if !tasks.is_empty() {
                    message = trailer::with_trailers(&message, tasks.iter().map(String::as_str));
                }
                if files.is_empty() && tasks.is_empty() {
                    target.tip.clone()
                } else {
                    git.new_commit(&merged.id, &[&target.tip], &message, signing)?
                }
            }
        };
        Ok(Trial::Clean(Candidate { commit, content: merged.id, files }))
    }

    /// The files that the work would change, and the command that shows how. With a conflict, both compare the work
    /// with its fork point.
    pub fn difference(&self, work: &Work, target: &Target, trial: &Trial) -> Result<(Vec<PathBuf>, Command)> {
        let git = self.repository();
        let (old, new) = match trial {
            Trial::Clean(candidate) => (target.tip.clone(), &candidate.content),
            Trial::Conflict(_) => {
                (self.fork_from(&self.with_squashes(&target.tip)?, &work.commit, target)?, &work.commit)
            }
            Trial::Nothing => (target.tip.clone(), &target.tip),
        };
        let command =
            git.call("--no-pager diff --no-relative --ignore-submodules=none").args([&old, new]).into_command();
        Ok((git.changed_files(&old, new)?, command))
    }

    /// Fails if the folder that has the target checked out cannot take the candidate, or a submodule its commits.
    pub fn check_landable(&self, target: &Target, candidate: &Candidate) -> Result<Vec<Transfer>> {
        let git = self.repository();
        if checkout::is_being_rebased(&self.common_dir()?, &target.branch)? {
            return Err(Error::failed(format!("{} is being rebased", target.branch)).hint("finish or abort that first"));
        }
        let holder = self.holder_of(target)?;
        if let Some(folder) = &holder
            && candidate.commit != target.tip
        {
            let (git, place) = (git.within(folder), folder.display());
            let refusal = |what: String, hint: &str| {
                Err(Error::failed(format!("{place} {what}")).hint(format!("{hint}; nothing was changed")))
            };
            let changed = checkout::tracked_changes(git)?;
            if let Some(operation) = git.operation()?.filter(|operation| *operation != "bisect") {
                return refusal(format!("is in the middle of a {operation}"), "finish or abort that");
            } else if !changed.is_empty() {
                return refusal(format!("has uncommitted changes: {}", list_paths(&changed)), "commit or stash them");
            }
            let in_the_way = checkout::in_the_way(git, &target.tip, &candidate.commit)?;
            if !in_the_way.is_empty() {
                let what =
                    format!("has untracked or ignored files that the merge would replace: {}", list_paths(&in_the_way));
                return refusal(what, "move them away, or take them out of the branch");
            }
            let hidden = checkout::hidden_edits(git, &target.tip, &candidate.commit)?;
            if !hidden.is_empty() {
                let what = format!(
                    "has changes that git does not show, which the merge would replace: {}",
                    list_paths(&hidden)
                );
                return refusal(what, checkout::RESTORE_HINT);
            }
        }
        if !git.differences(&target.tip, &candidate.commit)?.iter().any(|moved| moved.new_pointer().is_some()) {
            return Ok(Vec::new());
        }
        let source = holder.map_or_else(|| self.source(), Ok)?;
        submodules::transfers(git.within(&source), &self.path, &target.tip, &candidate.commit)
    }

    fn holder_of(&self, target: &Target) -> Result<Option<PathBuf>> {
        Ok(checkout::holder(self.repository(), &target.branch)?.filter(|folder| folder.exists()))
    }

    /// Repairs the checkout after a landing that was killed between updating the files and moving the branch, which
    /// leaves its changes staged.
    pub fn undo_interrupted_landing(&self, target: &Target) -> Result<()> {
        let is_interrupted = |landing: &&Landing| {
            landing.into == target.branch && landing.before == target.tip && landing.after != target.tip
        };
        let Some(Landing { before, after, .. }) = self.landings.last().filter(is_interrupted) else { return Ok(()) };
        let Some(folder) = self.holder_of(target)? else { return Ok(()) };
        let git = self.repository().within(&folder);
        if git.has_commit(after)?
            && git.call("diff-index --cached --quiet").args([after, "--"]).optional_text()?.is_some()
        {
            checkout::switch_files(git, after, before)?;
        }
        Ok(())
    }

    /// Moves the target to the candidate that was made from the commit `work` of `branch`. Returns `None` if the target
    /// had moved meanwhile, else the submodules that were left at their old commits.
    pub fn land(
        &mut self,
        work: &str,
        branch: &str,
        target: &Target,
        candidate: &Candidate,
    ) -> Result<Option<Vec<PathBuf>>> {
        let (before, after) = (&target.tip, &candidate.commit);
        if self.repository().branch_tip(&target.branch)?.as_ref() != Some(before) {
            return Ok(None);
        }
        let transfers = self.check_landable(target, candidate)?;
        transfers.iter().try_for_each(Transfer::fetch)?;
        self.landings.push(Landing {
            into: target.branch.clone(),
            work: work.to_owned(),
            before: before.clone(),
            after: after.clone(),
        });
        self.landings.drain(..self.landings.len().saturating_sub(LANDINGS_KEPT));
        self.save()?;

        let (name, why) = (format!("refs/heads/{}", target.branch), format!("ensemble merge: {branch}"));
        let holder = self.holder_of(target)?;
        let git = self.repository().within(holder.as_deref().unwrap_or(&self.repository));
        let has_moved = match holder {
            Some(_) => checkout::advance(git, &name, before, after, &why)?,
            None => checkout::compare_and_swap(git, &name, before, after, &why)?,
        };
        if !has_moved {
            return Ok(None);
        }
        transfers.iter().for_each(Transfer::fetch_tags);
        let Some(folder) = &holder else { return Ok(Some(Vec::new())) };
        // These steps mirror `git merge`. The work has already landed, so their failures are ignored.
        let left = submodules::follow(git, folder, before, after).unwrap_or_default();
        let _ = git.call("update-ref ORIG_HEAD").arg(before).output();
        let _ = git.call("hook run --ignore-missing post-merge -- 0").output();
        Ok(Some(left))
    }

    /// After a landing, moves the worktree's HEAD to the landed commit. Returns the refs under which replaced commits
    /// and staged versions were saved.
    pub fn catch_up(&self, work: &Work) -> Result<Vec<String>> {
        let head = &work.content.head.commit;
        if work.content.snapshot.is_none() && work.commit == *head {
            return Ok(Vec::new());
        }
        let replaced = if work.left_out.is_empty() { None } else { Some(self.save_commit(head)?) };
        Ok(replaced.into_iter().chain(self.reset_head_to(&work.content, &work.commit)?).collect())
    }

    /// Whether its own branch has unmerged commits that this work, on another branch, lacks.
    pub fn has_work_beside(&self, work: &Work, target: &Target) -> Result<bool> {
        let git = self.repository();
        let Some(tip) = git.branch_tip(&self.branch)? else { return Ok(false) };
        Ok(!git.is_ancestor(&tip, &work.content.head.commit)?
            && !git.is_ancestor(&tip, &work.commit)?
            && !self.is_merged(&tip, Some(&target.branch))?)
    }

    /// The shell command that `git diff` would page through here. `None` if it would use none.
    pub fn pager(&self) -> Result<Option<String>> {
        let git = self.repository();
        let pager = match git.setting("pager.diff")? {
            Some(own) if ["false", "no", "off", "0"].contains(&own.as_str()) => return Ok(None),
            Some(own)
                if !["true", "yes", "on", "1"].contains(&own.as_str()) && std::env::var_os("GIT_PAGER").is_none() =>
            {
                Some(own)
            }
            _ => git.call("var GIT_PAGER").optional_text()?,
        };
        Ok(pager.filter(|pager| !pager.is_empty() && pager != "cat"))
    }

    /// Whether `git diff` would use colours here.
    pub fn has_colours(&self, is_terminal: bool) -> Result<bool> {
        Ok(self.repository().call("config --get-colorbool color.diff").arg(is_terminal.to_string()).text()? == "true")
    }
}
