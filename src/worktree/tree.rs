//! One worktree: its record, its folder, and its entry in the repository.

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
pub struct Tree {
    pub name: String,
    pub path: StoredPath,
    /// The checkout that it was made from.
    pub repository: StoredPath,
    pub branch: String,
    /// The commit that it started from.
    pub(super) start: Option<String>,
    /// When it did. What was said of its agents' work before then is not about its files.
    #[serde(default)]
    pub started_at: Time,
    /// The id of the team that uses it.
    #[serde(rename = "life")]
    pub(super) team_id: String,
    /// In a record with no stage: the files and folders that were copied.
    pub(super) copied: Vec<String>,
    /// `None` in a record of version 0.1.0, or one that was lost.
    #[serde(default)]
    pub(super) stage: Option<Stage>,
    /// Newest last. Each is stored before its target moves, so it counts only if the target has its commit.
    #[serde(default)]
    pub(super) landings: Vec<Landing>,
    /// The commits that `sync` has made of an unfinished agent's files.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) drafts: Vec<String>,
    /// Its folder under the repository's `worktrees`, with its HEAD, index, reflog and submodules.
    #[serde(skip)]
    pub(super) git_dir: Option<PathBuf>,
    /// For git, in place of this process's own.
    #[serde(skip)]
    pub(super) variables: Option<Arc<Variables>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Stage {
    /// It is being made or removed. A file that it lacks is no deletion, and no agent starts in it.
    Incomplete,
    /// It has its checkout, its submodules and its copies. The setup follows in its first agent's pane.
    Made,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Landing {
    pub into: String,
    /// The tree's commit, and the target's before and after.
    pub work: String,
    pub before: String,
    pub after: String,
}

/// The files beside a tree's folder.
#[derive(Clone, Copy)]
pub enum Sidecar {
    /// It exists once the setup has succeeded, and has the commit that that ran on.
    Ready,
    /// It exists from the start of a setup until what that made has been noted.
    SetupBegun,
    SetupLock,
    Copies,
    SetupFiles,
    Record,
}

impl Tree {
    pub(super) fn new(dir: &TeamDir, name: &str, repository: &Path, branch: String) -> Tree {
        let (path, repository) = (StoredPath(dir.worktrees().join(name)), StoredPath(repository.to_owned()));
        Tree { name: name.to_owned(), path, repository, branch, ..Tree::default() }.registered()
    }

    /// `None` if the record is missing or damaged. The folder and git still tell of the tree then.
    pub(super) fn read(path: &Path) -> Result<Option<Tree>> {
        let file = path.with_extension("json");
        let bytes = match fs::read(&file) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(None),
            bytes => bytes.context(|| format!("read {}", file.display()))?,
        };
        // The state folder may have moved.
        let here = |tree: Tree| Tree { path: StoredPath(path.to_owned()), ..tree }.registered();
        Ok(serde_json::from_slice(&bytes).ok().map(here))
    }

    pub(super) fn save(&self) -> Result<()> {
        replace_private(&self.sidecar(Sidecar::Record), &serde_json::to_vec(self).unwrap_or_default())
    }

    pub(super) fn enter(&mut self, stage: Stage) -> Result<()> {
        self.stage = Some(stage);
        self.save()
    }

    /// As it is now, after a time without the team's lock.
    pub fn reread(&self) -> Result<Tree> {
        Ok(Tree::read(&self.path)?.unwrap_or_else(|| self.clone().registered()))
    }

    pub(super) fn sidecar(&self, which: Sidecar) -> PathBuf {
        self.path.with_extension(["ready", "begun", "lock", "copies", "setup", "json"][which as usize])
    }

    /// Finds its entry in the repository, also if either of the two has moved.
    pub(super) fn registered(mut self) -> Tree {
        let own = files::resolved(&self.path).join(".git");
        let owner = |entry: &Path| read_link(&entry.join("gitdir"), "").map(|link| files::resolved(&link));
        self.git_dir = common_dir(&self.repository).and_then(|common| {
            let entries = common.join("worktrees");
            let named = read_link(&own, "gitdir: ").and_then(|link| Some(entries.join(link.file_name()?)));
            let has_left = |link: &Path| !link.exists() && link.iter().rev().take(4).eq(own.iter().rev().take(4));
            named.filter(|entry| owner(entry).is_some_and(|link| link == own || has_left(&link))).or_else(|| {
                files::entries(&entries).ok()?.into_iter().find(|entry| owner(entry).as_ref() == Some(&own))
            })
        });
        self
    }

    pub(super) fn common_dir(&self) -> Result<PathBuf> {
        common_dir(&self.repository).ok_or_else(|| {
            Error::failed(format!("the repository {} of worktree {} is gone", self.repository.display(), self.name))
                .hint("if it has moved, run the command in its new folder")
        })
    }

    /// Whether its making was finished, whatever has become of it since.
    pub(super) fn was_made(&self) -> bool {
        self.stage.map_or_else(|| self.sidecar(Sidecar::Ready).exists(), |stage| stage == Stage::Made)
    }

    /// Whether its folder can be worked in, and its files taken for its content.
    pub fn is_whole(&self) -> bool {
        self.was_made() && self.git_dir.is_some() && self.path.join(".git").is_file()
    }

    pub(super) fn has_stale_links(&self) -> bool {
        let (Some(entry), own) = (&self.git_dir, self.path.join(".git")) else { return false };
        let back = read_link(&entry.join("gitdir"), "").is_some_and(|link| link.exists());
        own.is_file() && !(back && files::resolved(&git_dir(&self.path)) == *entry)
    }

    /// git in the checkout that it was made from.
    pub(super) fn repository(&self) -> Git<'_> {
        Git::at(&self.repository).with_variables(self.variables.as_deref())
    }

    /// git in the tree. With its folder gone, it still has a HEAD, an index and a reflog.
    pub(super) fn git(&self) -> Option<Git<'_>> {
        let entry =
            self.git_dir.as_ref().filter(|entry| ["HEAD", "commondir"].iter().all(|file| entry.join(file).exists()))?;
        let folder: &Path = if self.path.is_dir() { &self.path } else { entry };
        Some(self.repository().within(folder).with_git_dir(entry))
    }

    pub(super) fn whole(&self) -> Result<Git<'_>> {
        self.git().filter(|_| self.is_whole()).ok_or_else(|| {
            Error::failed(format!("the worktree {} is gone or incomplete", self.path.display()))
                .hint("`ensemble apply` makes it again")
        })
    }

    /// Marks the processes that its making starts, which may outlive a command that is killed.
    pub(super) fn marker(&self) -> String {
        format!("{}/worktree-{}/", self.team_id, self.name)
    }

    /// The folders outside the tree that a commit in it writes to. They leave out the hooks and the settings.
    pub fn commit_folders(&self) -> Vec<PathBuf> {
        let shared = self
            .common_dir()
            .into_iter()
            .flat_map(|common| ["objects", "refs", "logs", "reftable", "lfs"].map(|name| common.join(name)));
        self.git_dir.iter().cloned().chain(shared).filter(|folder| folder.is_dir()).collect()
    }
}
