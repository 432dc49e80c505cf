//! Saves a worktree's work, and resets it to its base. Folders that its agents run in are emptied but not deleted.

use std::path::PathBuf;

use super::content::Extent;
use super::history::Signing;
use super::remove::Saved;
use super::unique::{OwnBranch, Unique};
use super::{Worktree, files};
use crate::base::error::{Error, Result};
use crate::base::time::Time;
use crate::model::team::Worktrees;
use crate::store::TeamDir;

/// The files in a worktree's git entry that describe an operation under way.
pub(super) const OPERATION_FILES: [&str; 8] = [
    "rebase-merge",
    "rebase-apply",
    "sequencer",
    "MERGE_AUTOSTASH",
    "ORIG_HEAD",
    "BISECT_LOG",
    "BISECT_START",
    "refs/bisect",
];

impl Worktree {
    /// `folders` are those that processes run in. The first saved ref has all of the worktree's work, if it had any.
    /// The caller runs the setup afterwards.
    pub fn discard(
        &mut self,
        dir: &TeamDir,
        settings: &Worktrees,
        folders: &[PathBuf],
        dry_run: bool,
    ) -> Result<Saved> {
        if let Some(obstacle) = self.obstacle_to_clearing()? {
            return Err(Error::failed(format!("the worktree {} has {obstacle}", self.path.display()))
                .hint("see to that first; nothing was changed"));
        }
        let base = self.base(settings)?;
        let mut unique = Unique::survey(self, OwnBranch::Deleted)?;
        if self.head()?.is_some()
            && let Some(content) = self.content(Extent::WithUncommitted)?
        {
            let git = self.repository();
            let work = content.commit(git, &format!("Discarded work of {}", self.name), Signing::Never)?;
            unique.leave_out_files_of(self, &work)?;
            if !self.is_merged(&work, None)? {
                let mut commits = vec![work.clone()];
                for commit in std::mem::take(&mut unique.commits) {
                    if !git.is_ancestor(&commit, &work)? {
                        commits.push(commit);
                    }
                }
                unique.commits = commits;
            }
        }
        if dry_run {
            return Ok(self.would_save(dir, &unique));
        }
        let is_usable = self.is_usable();
        let kept = if is_usable { [folders, &[self.path.to_path_buf()]].concat() } else { Vec::new() };
        let saved = self.clear(dir, &unique, &kept)?;
        (self.start, self.started_at) = (Some(base.clone()), Time::now());
        (self.landings, self.unfinished_commits) = (Vec::new(), Vec::new());
        let restarted =
            if is_usable { self.restart_in_place(&base, settings) } else { self.restart(dir, &base, settings) };
        restarted.map_err(|error| saved.words("is saved").into_iter().fold(error, Error::hint))?;
        Ok(saved)
    }

    fn restart_in_place(&mut self, base: &str, settings: &Worktrees) -> Result<()> {
        if let (Some(git), Some(entry)) = (self.git(), &self.git_dir) {
            for name in ["index", "modules"].iter().chain(&OPERATION_FILES) {
                files::remove_all(&entry.join(name))?;
            }
            git.call("checkout --quiet --force --no-track -B").args([&self.branch, base]).run()?;
        }
        self.complete(settings)
    }

    fn restart(&mut self, dir: &TeamDir, base: &str, settings: &Worktrees) -> Result<()> {
        self.unregister()?;
        self.set_branch(&self.branch, base)?;
        self.make(dir, settings)
    }
}
