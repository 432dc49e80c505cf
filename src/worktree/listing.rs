//! What git says of the files in a working folder and in its submodules.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use super::files;
use super::git::{Git, fields, path, words_and_path};
use super::history::GITLINK;
use crate::base::error::Result;
use crate::base::sandbox_placeholders::is_placeholder;

/// One line of `git status`.
pub struct Change {
    pub path: PathBuf,
    /// The status codes for the index and for the working folder.
    pub staged: u8,
    pub unstaged: u8,
}

pub struct IndexEntry {
    pub path: PathBuf,
    pub mode: String,
    pub id: String,
    /// It is marked assume-unchanged or skip-worktree, so `git status` does not look at its file.
    pub is_masked: bool,
}

#[derive(Default)]
pub struct Listing {
    /// The tracked files, including those of submodules and the `.git` files that link them.
    pub tracked: HashSet<PathBuf>,
    pub changes: Vec<Change>,
    /// Uncommitted files in the folders of submodules, which the status of the top does not show.
    pub in_submodules: Vec<PathBuf>,
    /// Submodules among the changes that are at an older commit than their pointer, perhaps by an oversight.
    pub behind: Vec<PathBuf>,
    /// The results of `Git::unwatched`, each as its repository's folder and its path there.
    pub unwatched: Vec<(PathBuf, PathBuf)>,
}

impl Change {
    pub fn is_untracked(&self) -> bool {
        self.staged == b'?'
    }

    /// The last commit has no such file.
    pub fn is_new(&self) -> bool {
        matches!((self.staged, self.unstaged), (b'?' | b'A', _) | (b' ', b'A'))
    }

    pub fn is_conflict(&self) -> bool {
        matches!((self.staged, self.unstaged), (b'U', _) | (_, b'U') | (b'A', b'A') | (b'D', b'D'))
    }

    pub fn is_staged(&self) -> bool {
        !matches!(self.staged, b' ' | b'?')
    }

    /// The index has a version that is in neither the last commit nor the folder.
    pub fn has_own_version_staged(&self) -> bool {
        self.is_staged() && self.staged != b'D' && self.unstaged != b' ' && !self.is_conflict()
    }
}

impl Git<'_> {
    /// The lines of `git status`, without the placeholder files that an agent's sandbox makes.
    pub fn status(self) -> Result<Vec<Change>> {
        let rows =
            self.call("status --porcelain -z --no-renames --untracked-files=all --ignore-submodules=dirty").bytes()?;
        let change = |row: &[u8]| match *row {
            [staged, unstaged, b' ', ref name @ ..] => Some(Change { path: path(name), staged, unstaged }),
            _ => None,
        };
        let is_work = |change: &Change| !change.is_untracked() || !is_placeholder(&self.folder.join(&change.path));
        Ok(fields(&rows).filter_map(change).filter(is_work).collect())
    }

    pub fn index(self) -> Result<Vec<IndexEntry>> {
        let entry = |row: &[u8]| {
            let (words, path) = words_and_path(row)?;
            let [tag, mode, id, _] = words[..] else { return None };
            Some(IndexEntry { path, mode: mode.to_owned(), id: id.to_owned(), is_masked: !["H", "M"].contains(&tag) })
        };
        Ok(fields(&self.call("ls-files --stage -v -z").bytes()?).filter_map(entry).collect())
    }

    /// Whether the index has any content that HEAD lacks. A staged deletion has none.
    pub fn has_staged_content(self) -> Result<bool> {
        Ok(!self.call("diff-index --cached --name-only -z --diff-filter=d HEAD --").paths()?.is_empty())
    }

    pub fn submodules(self) -> Result<Vec<IndexEntry>> {
        Ok(self.index()?.into_iter().filter(|entry| entry.mode == GITLINK).collect())
    }

    /// The tracked files whose edits `git status` may miss: masked ones, and those with a filter, such as one that
    /// strips a notebook's output.
    pub fn unwatched(self, index: &[IndexEntry]) -> Result<Vec<PathBuf>> {
        let mut names = self.call("ls-files -z -- . :(exclude,attr:!filter)").paths()?;
        names.extend(index.iter().filter(|entry| entry.is_masked && entry.mode != GITLINK).map(|it| it.path.clone()));
        Ok(names)
    }

    /// Whether the file has the very bytes that a checkout of `revision` gives it, with filters or without. `:0` is the index.
    pub fn is_as_stored(self, revision: &str, name: &Path) -> Result<bool> {
        let (file, mut object) = (self.folder.join(name), OsString::from(format!("{revision}:")));
        object.push(name);
        let link = fs::read_link(&file).map(|to| to.into_os_string().into_encoded_bytes());
        let Ok(own) = link.or_else(|_| fs::read(&file)) else { return Ok(false) };
        for words in ["cat-file blob", "cat-file --filters"] {
            let stored = self.call(words).arg(&object).output()?;
            if stored.status.success() && stored.stdout == own {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The path of a file in the repository's `.git` folder, such as MERGE_HEAD.
    pub fn git_path(self, name: &str) -> Result<PathBuf> {
        let printed = self.call("rev-parse --git-path").arg(name).bytes()?;
        Ok(self.folder.join(path(printed.strip_suffix(b"\n").unwrap_or(&printed))))
    }

    /// The operation that has been begun here and not finished.
    pub fn operation(self) -> Result<Option<&'static str>> {
        const SIGNS: [(&str, &str); 7] = [
            ("rebase-merge", "rebase"),
            ("rebase-apply", "rebase"),
            ("MERGE_HEAD", "merge"),
            ("CHERRY_PICK_HEAD", "cherry-pick"),
            ("REVERT_HEAD", "revert"),
            ("sequencer", "cherry-pick"),
            ("BISECT_LOG", "bisect"),
        ];
        let head = self.known_git_dir().map_or_else(|| self.git_path("HEAD"), |folder| Ok(folder.join("HEAD")))?;
        Ok(SIGNS.into_iter().find(|(file, _)| head.with_file_name(file).exists()).map(|(_, name)| name))
    }
}

/// Whether a submodule has been checked out in this folder.
pub fn is_populated(folder: &Path) -> bool {
    files::is_folder(folder) && files::exists(&folder.join(".git"))
}

impl Listing {
    pub fn take(git: Git<'_>) -> Result<Listing> {
        let mut listing = Listing::default();
        listing.changes = listing.add(git, Path::new(""))?;
        Ok(listing)
    }

    /// Adds the repository whose top is at `prefix`, and returns its changes.
    fn add(&mut self, git: Git<'_>, prefix: &Path) -> Result<Vec<Change>> {
        let mut changes = git.status()?;
        self.tracked.insert(prefix.join(".git"));
        let index = git.index()?;
        self.unwatched.extend(git.unwatched(&index)?.into_iter().map(|file| (prefix.to_owned(), file)));
        for entry in index {
            let (name, folder) = (prefix.join(&entry.path), git.folder.join(&entry.path));
            if entry.mode != GITLINK {
                self.tracked.insert(name);
            } else if is_populated(&folder) {
                let inner = self.add(git.within(&folder), &name)?;
                self.in_submodules.extend(inner.iter().map(|change| name.join(&change.path)));
                let is_moved =
                    |change: &Change| change.path == entry.path && (change.staged, change.unstaged) == (b' ', b'M');
                if let Some(at) = changes.iter().position(is_moved)
                    && is_behind(git.within(&folder), &entry.id)?
                {
                    // A submodule that was at the pointer earlier may have been moved back on purpose.
                    let steps = git.within(&folder).reflog("HEAD")?;
                    if steps.iter().any(|(commit, step)| *commit == entry.id && !step.starts_with("clone:")) {
                        self.behind.push(name);
                    } else {
                        changes.remove(at);
                    }
                }
            } else {
                self.in_submodules.extend(files::walk_all(&folder)?.iter().map(|(file, _)| name.join(file)));
            }
        }
        Ok(changes)
    }

    /// Every path that differs from the last commit, except ignored files.
    pub fn uncommitted(&self) -> impl Iterator<Item = &PathBuf> {
        self.changes.iter().map(|change| &change.path).chain(&self.in_submodules)
    }
}

/// Whether the submodule is at an older commit than its pointer. `git merge` moves only the pointer, and committing
/// that state would move the pointer back.
fn is_behind(submodule: Git<'_>, pointer: &str) -> Result<bool> {
    if submodule.has_commit(pointer)? {
        return submodule.is_ancestor("HEAD", pointer);
    }
    Ok(submodule.reflog("HEAD")?.iter().all(|(_, step)| step.starts_with("clone:") || step.starts_with("checkout:")))
}
