//! A worktree of the queue's, which serves one task after another.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::content::Extent;
use super::copies::Originals;
use super::discard::OPERATION_FILES;
use super::git::Git;
use super::history::Signing;
use super::provided::Provided;
use super::record::Sidecar;
use super::remove::Saved;
use super::sync::Readiness;
use super::unique::{Branch, Unique};
use super::work::{Message, Target};
use super::{Worktree, files, submodules};
use crate::base::error::{Context, Error, Result};
use crate::model::team::Worktrees;
use crate::model::team::queue::TASK_BRANCHES;
use crate::store::TeamDir;

/// What a worktree was last prepared for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TaskUse {
    assignment: String,
    /// `None` for a review.
    branch: Option<String>,
    /// A commit that has landed or is kept elsewhere. Neither it nor a branch that is still at it need stay.
    expendable: Option<String>,
}

fn is_task_branch(branch: &str) -> bool {
    branch.starts_with("ensemble") && branch.rsplit('/').nth(1) == Some(TASK_BRANCHES)
}

impl Git<'_> {
    /// A branch's tip, and the working folder that has it checked out.
    pub(super) fn tip_and_holder(self, branch: &str) -> Result<Option<(String, Option<PathBuf>)>> {
        let row =
            self.call("for-each-ref --format=%(objectname)%00%(worktreepath)").arg(format!("refs/heads/{branch}"));
        let row = row.bytes()?;
        let mut fields = super::git::fields(row.strip_suffix(b"\n").unwrap_or(&row));
        Ok(fields.next().map(|tip| (String::from_utf8_lossy(tip).into_owned(), fields.next().map(super::git::path))))
    }
}

impl Worktree {
    /// Whether its work belongs on a task's branch, and not on its own.
    pub(super) fn is_for_tasks(&self) -> Result<bool> {
        Ok(self.task.is_some()
            || self.git().map_or(Ok(None), Git::branch)?.is_some_and(|branch| is_task_branch(&branch)))
    }

    /// The same worktree, as if that branch were its own.
    fn on(&self, branch: &str) -> Worktree {
        Worktree { branch: branch.to_owned(), landings: Vec::new(), ..self.clone() }
    }

    /// Puts away all that it holds, and checks out `commit`, on `branch` or on none. Returns whether its setup has to
    /// run again. For the same assignment it is done only once.
    pub fn prepare_for(
        &mut self,
        dir: &TeamDir,
        settings: &Worktrees,
        assignment: &str,
        commit: &str,
        branch: Option<&str>,
    ) -> Result<bool> {
        if self.task.as_ref().is_none_or(|task| task.assignment != assignment) {
            if let Some(words) = self.put_away(dir)?.words("is saved") {
                dir.note(&format!("worktree {} is readied for another task; {words}", self.name));
            }
            if let Some(branch) = branch {
                self.free_branch(dir, branch, commit)?;
            }
            self.check_out(commit, branch)?;
            self.drop_expendable_branch()?;
            self.restore_provided(settings)?;
            let expendable = branch.is_none().then(|| commit.to_owned());
            self.task = Some(TaskUse { assignment: assignment.into(), branch: branch.map(Into::into), expendable });
            self.save()?;
        }
        Ok(settings.setup.is_some() && !self.sidecar(Sidecar::Ready).exists())
    }

    /// Commits its uncommitted work on the branch that it is on, if it is on any.
    pub(super) fn commit_unfinished(&self) -> Result<()> {
        let git = self.usable_git()?;
        if (!git.status()?.is_empty() || git.operation()? == Some("merge"))
            && let Some(branch) = git.branch()?
            && let Some(content) = self.on(&branch).content(Extent::WithUncommitted)?
            && content.snapshot.is_some()
        {
            self.reset_head_to(&content, &content.commit(git, "Unfinished work", Signing::Never)?)?;
        }
        Ok(())
    }

    /// What exists only here, without a commit that is expendable.
    pub(super) fn survey(&self, branch: Branch) -> Result<Unique> {
        let mut unique = Unique::survey(self, branch)?;
        unique.commits.retain(|commit| self.task.as_ref().is_none_or(|task| task.expendable.as_ref() != Some(commit)));
        Ok(unique)
    }

    /// Saves every file and commit that is neither on a branch nor from the setup. Caches stay.
    fn put_away(&self, dir: &TeamDir) -> Result<Saved> {
        self.commit_unfinished()?;
        let (unique, folder, mut saved) = (self.survey(Branch::Stays)?, self.free_folder(dir), Saved::default());
        for commit in &unique.commits {
            saved.refs.push(self.save_commit(commit)?);
        }
        let mut caches = files::Caches::under(&self.path);
        for name in unique.files.into_iter().chain(unique.duplicates).filter(|name| !caches.have(name)) {
            files::make_parent_writable(&self.path.join(&name));
            files::move_to(&self.path.join(&name), &folder.join(&name))
                .context(|| format!("save {} in {}", name.display(), folder.display()))?;
            files::remove_empty_parents(&self.path, &name);
            saved.files.push(name);
        }
        Ok(Saved { folder: (!saved.files.is_empty()).then_some(folder), ..saved })
    }

    /// Lets a task's branch start anew at `commit`. What an earlier attempt left on it is saved under a ref.
    pub fn free_branch(&self, dir: &TeamDir, branch: &str, commit: &str) -> Result<()> {
        let git = self.repository();
        let Some((tip, holder)) = git.tip_and_holder(branch)? else { return Ok(()) };
        if !git.is_ancestor(&tip, commit)? {
            let name = branch.rsplit('/').next().unwrap_or(branch);
            let saved = Worktree { name: format!("{TASK_BRANCHES}/{name}"), ..self.clone() }.save_commit(&tip)?;
            dir.note(&format!("{branch} starts anew; its earlier work is saved under {saved}"));
        }
        let Some(holder) = holder.filter(|holder| !self.contains(holder)) else { return Ok(()) };
        let name = holder.strip_prefix(files::resolved(&dir.worktrees())).ok().and_then(Path::to_str);
        let other = name.map(|name| Worktree::new(dir, name, &self.repository, String::new()));
        match other.as_ref().and_then(Worktree::git) {
            Some(other) => other.call("update-ref --no-deref HEAD").arg(tip).run(),
            None if !holder.exists() => Ok(()),
            None => Err(Error::failed(format!("{branch} is checked out in {}; switch away from it", holder.display()))),
        }
    }

    fn check_out(&self, commit: &str, branch: Option<&str>) -> Result<()> {
        let git = self.usable_git()?;
        let has_submodules = || self.path.join(".gitmodules").exists();
        let old = if has_submodules() { git.commit("HEAD")? } else { None };
        for (entry, name) in self.git_dir.iter().flat_map(|entry| OPERATION_FILES.map(|name| (entry, name))) {
            files::remove_all(&entry.join(name))?;
        }
        let place =
            branch.map_or(vec!["--detach"], |branch| vec!["--no-track", "--ignore-other-worktrees", "-B", branch]);
        git.call("checkout --quiet --force").args(place).arg(commit).uninterrupted().run()?;
        // All that these could lead to has been saved.
        git.call("reflog expire --expire=all HEAD").run()?;
        if has_submodules() {
            let source = self.sources()?.swap_remove(0);
            submodules::follow(git, &source, old.as_deref().unwrap_or(commit), commit)?;
            submodules::reset(self.repository().within(&self.path))?;
            submodules::initialise(self.repository().within(&self.path), &source)?;
        }
        Ok(())
    }

    pub(super) fn drop_expendable_branch(&self) -> Result<()> {
        match &self.task {
            Some(TaskUse { branch: Some(branch), expendable: Some(commit), .. }) => self.drop_branch(branch, commit),
            _ => Ok(()),
        }
    }

    /// Deletes a task's branch, if it is at that commit and nobody has it checked out.
    pub fn drop_branch(&self, branch: &str, commit: &str) -> Result<()> {
        let git = self.repository();
        if git.tip_and_holder(branch)? == Some((commit.to_owned(), None)) {
            // A lock on the repository's packed refs only keeps the branch.
            git.call("update-ref -d").args([&format!("refs/heads/{branch}"), commit]).output()?;
        }
        Ok(())
    }

    /// Copies anew what a task has changed of `copy`. If it has changed anything of the setup's, all of that is made anew.
    fn restore_provided(&self, settings: &Worktrees) -> Result<()> {
        let mut provided = Provided::of(self);
        provided.forget_changed_copies()?;
        Originals::find(self, &settings.copy)?.copy_into(self)?;
        if settings.setup.is_some() && provided.has_lost_any() {
            files::remove_all(&self.sidecar(Sidecar::Ready))?;
            provided.remove_made()?;
        }
        Ok(())
    }

    /// Commits its files on the task's branch, and returns that commit, or why they cannot land as they are.
    pub fn collect(&self, branch: &str, target: &Target) -> Result<Result<String, String>> {
        let view = self.on(branch);
        let content = view.content(Extent::WithUncommitted)?.ok_or_else(|| Error::failed("its worktree is gone"))?;
        let refused =
            |obstacle: &Error| Ok(Err(obstacle.hints.iter().fold(obstacle.to_string(), |all, hint| all + "; " + hint)));
        if let Some(obstacle) = &content.obstacle {
            return refused(obstacle);
        }
        let work = view.work_for(content, target, Message::default(), Signing::Never)?;
        if let Some(obstacle) = &work.content.obstacle {
            return refused(obstacle);
        }
        view.catch_up(&work)?;
        if work.content.head.branch.as_deref() != Some(branch) {
            self.set_branch(branch, &work.commit)?;
        }
        Ok(Ok(work.commit))
    }

    /// Puts its work on the task's branch, finished or not, and returns that branch's tip.
    pub fn keep(&self, branch: &str) -> Result<Option<String>> {
        let git = self.repository();
        if self.task.as_ref().is_some_and(|task| task.branch.as_deref() == Some(branch)) {
            self.commit_unfinished()?;
            // Its agent may have gone on to another branch.
            if let (Some(head), Some(tip)) = (self.head()?, git.branch_tip(branch)?)
                && head.commit != tip
                && git.is_ancestor(&tip, &head.commit)?
            {
                self.set_branch(branch, &head.commit)?;
            }
        }
        git.branch_tip(branch)
    }

    pub fn set_branch(&self, branch: &str, commit: &str) -> Result<()> {
        self.repository().call("update-ref").args([&format!("refs/heads/{branch}"), commit]).run()
    }

    /// The branch may go when the worktree is next prepared or is removed, if it is still at that commit.
    pub fn mark_expendable(&mut self, branch: &str, commit: &str) -> Result<()> {
        let Some(task) = self.task.as_mut().filter(|task| task.branch.as_deref() == Some(branch)) else {
            return Ok(());
        };
        task.expendable = Some(commit.to_owned());
        self.save()
    }

    /// Merges the target into the task's branch. A conflict is left for its agent.
    pub fn sync_task(&self, branch: &str, target: &Target) -> Result<()> {
        self.on(branch).sync(target, Readiness::Finished(None), false).map(drop)
    }

    /// Removes the locks that a killed git has left on the worktree and on these branches.
    pub fn remove_stale_locks(&self, branches: &[&str]) {
        let own = self.git_dir.iter().flat_map(|entry| ["index", "HEAD", "ORIG_HEAD"].map(|name| entry.join(name)));
        let refs = self
            .common_dir()
            .into_iter()
            .flat_map(|common| branches.iter().map(move |branch| common.join("refs/heads").join(branch)));
        own.chain(refs).for_each(|file| files::remove_if_stale(&file.with_added_extension("lock")));
    }
}
