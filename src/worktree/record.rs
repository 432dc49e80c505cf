//! One worktree: ensemble's record of it, its folder, and its entry (git's folder for it, under `.git/worktrees`).

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::files;
use super::git::Git;
use crate::base::error::{Context, Error, Result};
use crate::base::git::{common_dir, git_dir, read_link};
use crate::base::os_text::StoredPath;
use crate::base::time::Time;
use crate::store::environment::Variables;
use crate::store::{TeamDir, replace_private};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Worktree {
    pub name: String,
    pub path: StoredPath,
    /// The checkout that it was made from.
    pub repository: StoredPath,
    pub branch: String,
    /// The commit that it started from.
    pub(super) start: Option<String>,
    /// When it started from that commit. Results and reviews from before then do not apply to its files.
    #[serde(default)]
    pub started_at: Time,
    /// The id of the team that uses it.
    #[serde(rename = "life")]
    pub(super) team_id: String,
    /// The files and folders that were copied. Only a record without a `stage` has any.
    pub(super) copied: Vec<String>,
    /// `None` in a record of version 0.1.0, or one that was lost.
    #[serde(default)]
    pub(super) stage: Option<Stage>,
    /// Newest last. A landing is stored before its target moves, so it counts only if the target has its commit.
    #[serde(default)]
    pub(super) landings: Vec<Landing>,
    /// The commits that `sync` has made of an unfinished agent's files.
    #[serde(rename = "drafts", default, skip_serializing_if = "Vec::is_empty")]
    pub(super) unfinished_commits: Vec<String>,
    /// What the queue last prepared it for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) task: Option<TaskUse>,
    /// Its entry in the repository, which holds its HEAD, index, reflog and submodules.
    #[serde(skip)]
    pub(super) git_dir: Option<PathBuf>,
    /// The environment for git. With `None`, git gets this process's.
    #[serde(skip)]
    pub(super) variables: Option<Arc<Variables>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Stage {
    /// The worktree is being made or removed. A missing file does not count as deleted, and no agent starts in it.
    Incomplete,
    /// The worktree has its files, submodules and copies. The setup runs later, in its first agent's pane.
    Made,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Landing {
    pub into: String,
    /// The worktree's commit. `before` and `after` are the target's commits.
    pub work: String,
    pub before: String,
    pub after: String,
}

/// What a worktree was last prepared for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TaskUse {
    pub assignment: String,
    /// `None` for a review.
    pub branch: Option<String>,
    /// A commit that has landed or is kept elsewhere. Neither it nor a branch that is still at it need stay.
    pub expendable: Option<String>,
}

/// The files beside a worktree's folder.
#[derive(Clone, Copy)]
pub enum Sidecar {
    /// Exists once the setup has succeeded, and holds the commit that the setup ran on.
    Ready,
    /// Exists from the start of a setup until the files that it made have been recorded.
    SetupBegun,
    /// Locked while the setup runs.
    SetupLock,
    /// The list of the files that `copy` made.
    Copies,
    /// The list of the files that the setup made, changed or deleted.
    SetupFiles,
    /// The `Worktree` itself, as JSON.
    Record,
}

impl Worktree {
    pub(super) fn new(dir: &TeamDir, name: &str, repository: &Path, branch: String) -> Worktree {
        let (path, repository) = (StoredPath(dir.worktrees().join(name)), StoredPath(repository.to_owned()));
        Worktree { name: name.to_owned(), path, repository, branch, ..Worktree::default() }.with_git_dir_found()
    }

    /// `None` if the record is missing or damaged. `find::all` then finds the worktree by its folder or branch.
    pub(super) fn read(path: &Path) -> Result<Option<Worktree>> {
        let file = path.with_extension("json");
        let bytes = match fs::read(&file) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(None),
            bytes => bytes.context(|| format!("read {}", file.display()))?,
        };
        // The state folder may have moved.
        let here = |worktree: Worktree| Worktree { path: StoredPath(path.to_owned()), ..worktree }.with_git_dir_found();
        Ok(serde_json::from_slice(&bytes).ok().map(here))
    }

    pub(super) fn save(&self) -> Result<()> {
        replace_private(&self.sidecar(Sidecar::Record), &serde_json::to_vec(self).unwrap_or_default())
    }

    pub(super) fn set_stage(&mut self, stage: Stage) -> Result<()> {
        self.stage = Some(stage);
        self.save()
    }

    /// Reads the record again. Another command may have changed it while the team's lock was not held.
    pub fn reread(&self) -> Result<Worktree> {
        Ok(Worktree::read(&self.path)?.unwrap_or_else(|| self.clone().with_git_dir_found()))
    }

    pub(super) fn sidecar(&self, which: Sidecar) -> PathBuf {
        self.path.with_extension(match which {
            Sidecar::Ready => "ready",
            Sidecar::SetupBegun => "begun",
            Sidecar::SetupLock => "lock",
            Sidecar::Copies => "copies",
            Sidecar::SetupFiles => "setup",
            Sidecar::Record => "json",
        })
    }

    /// Fills in `git_dir`, even if the worktree or the repository has moved.
    pub(super) fn with_git_dir_found(mut self) -> Worktree {
        self.git_dir = self.find_git_dir();
        self
    }

    /// The entry that the worktree's `.git` file names, else any entry that points back at that file.
    fn find_git_dir(&self) -> Option<PathBuf> {
        let (entries, own) =
            (common_dir(&self.repository)?.join("worktrees"), files::resolved(&self.path).join(".git"));
        let owner = |entry: &Path| read_link(&entry.join("gitdir"), "").map(|link| files::resolved(&link));
        // After a move of the state folder, both paths still end in `TEAM/worktrees/NAME/.git`.
        let is_old_path = |link: &Path| !link.exists() && link.iter().rev().take(4).eq(own.iter().rev().take(4));
        if let Some(link) = read_link(&own, "gitdir: ")
            && let Some(name) = link.file_name()
            && owner(&entries.join(name)).is_some_and(|link| link == own || is_old_path(&link))
        {
            return Some(entries.join(name));
        }
        files::entries(&entries).ok()?.into_iter().find(|entry| owner(entry).as_ref() == Some(&own))
    }

    pub(super) fn common_dir(&self) -> Result<PathBuf> {
        common_dir(&self.repository).ok_or_else(|| {
            Error::failed(format!("the repository {} of worktree {} is gone", self.repository.display(), self.name))
                .hint("if it has moved, run the command in its new folder")
        })
    }

    /// Whether the worktree was once made completely. It may have been damaged or deleted since.
    pub(super) fn was_made(&self) -> bool {
        self.stage.map_or_else(|| self.sidecar(Sidecar::Ready).exists(), |stage| stage == Stage::Made)
    }

    /// Whether an agent can work in the folder, and its files can be trusted to be the worktree's content.
    pub fn is_usable(&self) -> bool {
        self.was_made() && self.git_dir.is_some() && self.path.join(".git").is_file()
    }

    /// Whether the worktree's `.git` file and its entry no longer point at each other.
    pub(super) fn has_stale_links(&self) -> bool {
        let (Some(entry), own) = (&self.git_dir, self.path.join(".git")) else { return false };
        let points_back = read_link(&entry.join("gitdir"), "").is_some_and(|link| link.exists());
        own.is_file() && !(points_back && files::resolved(&git_dir(&self.path)) == *entry)
    }

    /// Runs git in the checkout that the worktree was made from.
    pub(super) fn repository(&self) -> Git<'_> {
        Git::at(&self.repository).with_variables(self.variables.as_deref())
    }

    /// Runs git in the worktree. If the folder is gone, the HEAD, index and reflog can still be read.
    pub(super) fn git(&self) -> Option<Git<'_>> {
        let entry =
            self.git_dir.as_ref().filter(|entry| ["HEAD", "commondir"].iter().all(|file| entry.join(file).exists()))?;
        let folder: &Path = if self.path.is_dir() { &self.path } else { entry };
        Some(self.repository().within(folder).with_git_dir(entry))
    }

    pub(super) fn git_if_usable(&self) -> Option<Git<'_>> {
        if self.is_usable() { self.git() } else { None }
    }

    /// Like `git`, but an error unless the worktree is usable.
    pub(super) fn usable_git(&self) -> Result<Git<'_>> {
        self.git_if_usable().ok_or_else(|| {
            Error::failed(format!("the worktree {} is gone or incomplete", self.path.display()))
                .hint("`ensemble apply` makes it again")
        })
    }

    pub fn set_branch(&self, branch: &str, commit: &str) -> Result<()> {
        self.repository().call("update-ref").args([&format!("refs/heads/{branch}"), commit]).run()
    }

    /// The marker of the processes started while the worktree is made. They may outlive a command that is killed.
    pub(super) fn marker(&self) -> String {
        format!("{}/worktree-{}/", self.team_id, self.name)
    }

    /// The folders outside the worktree that a commit in it writes to. git's hooks and settings are not among them.
    pub fn commit_folders(&self) -> Vec<PathBuf> {
        let shared = self
            .common_dir()
            .into_iter()
            .flat_map(|common| ["objects", "refs", "logs", "reftable", "lfs"].map(|name| common.join(name)));
        self.git_dir.iter().cloned().chain(shared).filter(|folder| folder.is_dir()).collect()
    }
}
