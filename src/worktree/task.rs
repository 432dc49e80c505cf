//! A worktree of the queue's, which serves one task after another.

use std::path::{Path, PathBuf};

use super::content::Extent;
use super::copies::Originals;
use super::discard::OPERATION_FILES;
use super::git::{Git, fields, path};
use super::history::Signing;
use super::provided::Provided;
use super::record::{Sidecar, TaskUse};
use super::remove::Saved;
use super::sync::Readiness;
use super::unique::{OwnBranch, Unique};
use super::work::{Message, Target};
use super::{Worktree, files, submodules};
use crate::base::error::{Context, Error, Result};
use crate::model::backlog::progress::Change;
use crate::model::team::Worktrees;
use crate::model::team::queue::TASK_BRANCHES;
use crate::store::TeamDir;

fn is_task_branch(branch: &str) -> bool {
    match branch.split('/').collect::<Vec<_>>()[..] {
        ["ensemble", _, TASK_BRANCHES, _] => true,
        [prefix, TASK_BRANCHES, _] => prefix.starts_with("ensemble-"),
        _ => false,
    }
}

impl Git<'_> {
    /// A branch's tip, and the working folder that has it checked out.
    pub(super) fn tip_and_holder(self, branch: &str) -> Result<Option<(String, Option<PathBuf>)>> {
        let row =
            self.call("for-each-ref --format=%(objectname)%00%(worktreepath)").arg(format!("refs/heads/{branch}"));
        let row = row.bytes()?;
        let mut fields = fields(row.strip_suffix(b"\n").unwrap_or(&row));
        Ok(fields.next().map(|tip| (String::from_utf8_lossy(tip).into_owned(), fields.next().map(path))))
    }
}

impl Worktree {
    /// Whether its work belongs on a task's branch, and not on its own.
    pub(super) fn is_for_tasks(&self) -> Result<bool> {
        Ok(self.task.is_some()
            || self.git().map_or(Ok(None), Git::branch)?.is_some_and(|branch| is_task_branch(&branch)))
    }

    /// The same worktree, as if that branch were its own.
    fn with_branch(&self, branch: &str) -> Worktree {
        Worktree { branch: branch.to_owned(), landings: Vec::new(), ..self.clone() }
    }

    /// Saves all that the worktree holds, and checks out `commit`, on `branch` or detached. Returns whether its setup
    /// has to run again. A second call for the same assignment changes nothing.
    pub fn prepare_for(
        &mut self,
        dir: &TeamDir,
        settings: &Worktrees,
        assignment: &str,
        commit: &str,
        branch: Option<&str>,
    ) -> Result<bool> {
        if self.task.as_ref().is_none_or(|task| task.assignment != assignment) {
            if let Some(words) = self.save_leftovers(dir)?.words("is saved") {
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

    /// Commits the uncommitted work on the worktree's own branch or its task's. On any other branch it only detaches
    /// HEAD, so that the branch never moves.
    pub(super) fn commit_unfinished(&self) -> Result<()> {
        let git = self.usable_git()?;
        let Some(branch) = git.branch()? else { return Ok(()) };
        let is_ours = |branch: &str| {
            self.task.as_ref().map_or_else(|| is_task_branch(branch), |task| task.branch.as_deref() == Some(branch))
        };
        if branch != self.branch && !is_ours(&branch) {
            return git.commit("HEAD")?.map_or(Ok(()), |head| git.call("update-ref --no-deref HEAD").arg(head).run());
        }
        if (!git.status()?.is_empty() || git.operation()? == Some("merge"))
            && let Some(content) = self.with_branch(&branch).content(Extent::WithUncommitted)?
            && content.snapshot.is_some()
        {
            self.reset_head_to(&content, &content.commit(git, "Unfinished work", Signing::Never)?)?;
        }
        Ok(())
    }

    /// What exists only here, without a commit that is expendable.
    pub(super) fn survey(&self, branch: OwnBranch) -> Result<Unique> {
        let mut unique = Unique::survey(self, branch)?;
        unique.commits.retain(|commit| self.task.as_ref().is_none_or(|task| task.expendable.as_ref() != Some(commit)));
        Ok(unique)
    }

    /// Saves every file and commit that is neither on a branch nor from the setup. Caches stay.
    fn save_leftovers(&self, dir: &TeamDir) -> Result<Saved> {
        self.commit_unfinished()?;
        let (unique, folder) = (self.survey(OwnBranch::Kept)?, self.next_saved_folder(dir));
        let mut saved = self.save_commits(&unique)?;
        let mut caches = files::Caches::under(&self.path);
        for name in unique.files.into_iter().chain(unique.duplicates).filter(|name| !caches.contains(name)) {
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
        let has_submodules = || submodules::are_declared_in(&self.path);
        let old = if has_submodules() { git.commit("HEAD")? } else { None };
        if let Some(entry) = &self.git_dir {
            for name in OPERATION_FILES {
                files::remove_all(&entry.join(name))?;
            }
        }
        // git would leave alone the files that an agent has told it to overlook.
        let overlooked: Vec<PathBuf> =
            git.index()?.into_iter().filter(|entry| entry.is_masked).map(|entry| entry.path).collect();
        if !overlooked.is_empty() {
            git.call("update-index --no-assume-unchanged -z --stdin").input(&overlooked, 0).run()?;
            if !git.is_enabled("core.sparseCheckout")? {
                git.call("update-index --no-skip-worktree -z --stdin").input(&overlooked, 0).run()?;
            }
        }
        let place =
            branch.map_or(vec!["--detach"], |branch| vec!["--no-track", "--ignore-other-worktrees", "-B", branch]);
        git.call("checkout --quiet --force").args(place).arg(commit).uninterrupted().run()?;
        // Every commit that only the reflog reaches has been saved by now.
        git.call("reflog expire --expire=all HEAD").run()?;
        if has_submodules() {
            let source = self.source()?;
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
            // This fails while git has locked the packed refs. The branch then stays, which does no harm.
            git.call("update-ref -d").args([&format!("refs/heads/{branch}"), commit]).output()?;
        }
        Ok(())
    }

    /// Copies anew what a task has changed of `copy`. If it has changed anything of the setup's, all of that is made anew.
    fn restore_provided(&self, settings: &Worktrees) -> Result<()> {
        let mut provided = Provided::of(self);
        provided.forget_changed_copies()?;
        Originals::find(self, &settings.copy)?.copy_into(self)?;
        if settings.setup.is_some() && provided.is_setup_changed() {
            files::remove_all(&self.sidecar(Sidecar::Ready))?;
            provided.remove_made()?;
        }
        Ok(())
    }

    /// If the agent has left the task's branch and built on it, moves that branch to HEAD and checks it out again.
    /// False if HEAD lacks the branch's commits.
    fn return_to(&self, branch: &str) -> Result<bool> {
        let git = self.usable_git()?;
        if git.branch()?.as_deref() == Some(branch) || git.operation()?.is_some_and(|operation| operation != "merge") {
            return Ok(true);
        }
        let Some(head) = git.commit("HEAD")? else { return Ok(false) };
        if !git.branch_tip(branch)?.map_or(Ok(true), |tip| git.is_ancestor(&tip, &head))? {
            return Ok(false);
        }
        self.set_branch(branch, &head)?;
        git.call("symbolic-ref HEAD").arg(format!("refs/heads/{branch}")).run().map(|()| true)
    }

    /// Commits its files on the task's branch, and returns that commit, or why they cannot land as they are.
    pub fn collect(&self, branch: &str, target: &Target) -> Result<Result<String, String>> {
        if !self.return_to(branch)? {
            return Ok(Err(format!(
                "its worktree has left the task's branch; go back with `git switch {branch}`, and do the work there"
            )));
        }
        let on_branch = self.with_branch(branch);
        let content =
            on_branch.content(Extent::WithUncommitted)?.ok_or_else(|| Error::failed("its worktree is gone"))?;
        if let Some(obstacle) = &content.obstacle {
            return Ok(Err(obstacle.with_hints()));
        }
        let work = on_branch.work_for(content, target, Message::default(), Signing::Never)?;
        if let Some(obstacle) = &work.content.obstacle {
            return Ok(Err(obstacle.with_hints()));
        }
        on_branch.catch_up(&work)?;
        Ok(Ok(work.commit))
    }

    /// Copies the commits that the change points submodules at to the checkout, where the reviewer's and the check's
    /// worktrees look for them. Returns why it cannot, if that is the change's fault.
    pub fn share_submodule_commits(&self, change: &Change) -> Result<Option<String>> {
        if !submodules::are_declared_in(&self.path) && !submodules::are_declared_in(&self.repository) {
            return Ok(None);
        }
        let source = self.source()?;
        match submodules::transfers(self.repository().within(&source), &self.path, &change.parent, &change.commit) {
            Ok(transfers) => transfers.iter().try_for_each(submodules::Transfer::fetch).map(|()| None),
            Err(obstacle) => Ok(Some(obstacle.with_hints())),
        }
    }

    /// Puts its work on the task's branch, finished or not, and returns that branch's tip.
    pub fn keep(&self, branch: &str) -> Result<Option<String>> {
        if self.task.as_ref().is_some_and(|task| task.branch.as_deref() == Some(branch)) {
            self.return_to(branch)?;
            self.commit_unfinished()?;
        }
        self.repository().branch_tip(branch)
    }

    /// The branch that has the work of its last task, unless that has landed.
    pub(super) fn task_branch(&self) -> Option<&str> {
        self.task.as_ref().filter(|task| task.expendable.is_none())?.branch.as_deref()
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
        self.with_branch(branch).sync(target, Readiness::Finished(None), false).map(drop)
    }

    /// Removes the locks that a killed git has left on the worktree and on these branches.
    pub fn remove_stale_locks(&self, branches: &[&str]) {
        let own = self.git_dir.iter().flat_map(|entry| ["index", "HEAD", "ORIG_HEAD"].map(|name| entry.join(name)));
        let refs = self
            .common_dir()
            .into_iter()
            .flat_map(|common| branches.iter().map(move |branch| common.join("refs/heads").join(branch)));
        for file in own.chain(refs) {
            files::remove_if_stale(&file.with_added_extension("lock"));
        }
    }
}
