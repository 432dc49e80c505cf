//! Tracks "provided" files: those that `copy`, a checkout hook or `setup` put into a worktree. They are not its agents'
//! work.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::files::{FileTime, ctime, mtime, mtime_of};
use super::listing::{Change, Listing};
use super::record::Sidecar;
use super::{Worktree, files};
use crate::base::digest::digest;
use crate::base::error::Result;
use crate::base::os_text::StoredPath;
use crate::store::replace_private;

const MAX_HASHED_BYTES: u64 = 8 << 20;

/// A file's metadata, to tell later whether it has changed, mostly without reading it.
#[derive(Serialize, Deserialize)]
pub struct Stamp {
    size: u64,
    modified: FileTime,
    /// The ctime. Left out for a file with hard links, such as one of pnpm's, because each new link changes it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    changed: Option<FileTime>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    digest: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Origin {
    /// An untracked file that was created.
    Made,
    /// A tracked file that was changed or deleted.
    Edited,
    /// Written by an interrupted setup, or by a person since then. Such a file is never deleted.
    Unsure,
}

/// A file whose current state is neither in git nor in the lists of provided files.
pub struct Unknown {
    name: PathBuf,
    /// `None` if it was deleted.
    stamp: Option<Stamp>,
    is_tracked: bool,
}

pub struct Provided<'a> {
    worktree: &'a Worktree,
    pub copies: BTreeMap<StoredPath, Stamp>,
    /// What the hook and the setup did to each file. A deleted file has no stamp.
    made: BTreeMap<StoredPath, (Origin, Option<Stamp>)>,
    /// For a worktree without these lists: when it was created, and when its setup ended.
    period: Option<[FileTime; 2]>,
}

fn content_digest(file: &Path, metadata: &Metadata) -> Option<String> {
    if metadata.is_symlink() {
        return Some(digest([b"link", fs::read_link(file).ok()?.as_os_str().as_encoded_bytes()]));
    }
    if !metadata.is_file() || metadata.len() > MAX_HASHED_BYTES {
        return None;
    }
    Some(digest([fs::read(file).ok()?]))
}

impl Stamp {
    pub fn of(metadata: &Metadata) -> Stamp {
        let changed = (metadata.nlink() == 1).then(|| ctime(metadata));
        Stamp { size: metadata.len(), modified: mtime(metadata), changed, digest: None }
    }

    /// A stamp that still matches after the file is rewritten with the same bytes.
    pub fn with_digest(file: &Path, metadata: &Metadata) -> Stamp {
        Stamp { digest: content_digest(file, metadata), ..Stamp::of(metadata) }
    }

    /// A copy has its original's size and time.
    pub fn is_copy_of(&self, original: &Metadata) -> bool {
        (self.size, self.modified) == (original.len(), mtime(original))
    }

    pub fn matches(&self, file: &Path) -> bool {
        let Ok(now) = file.symlink_metadata() else { return false };
        let is_untouched = self.is_copy_of(&now) && self.changed.is_none_or(|at| at == ctime(&now));
        is_untouched || (self.size == now.len() && self.digest.is_some() && self.digest == content_digest(file, &now))
    }
}

/// A list that cannot be read counts as empty. The provided files then count as work, so nothing is lost.
fn read<T: DeserializeOwned + Default>(file: &Path) -> T {
    fs::read(file).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default()
}

impl<'a> Provided<'a> {
    pub fn of(worktree: &'a Worktree) -> Self {
        Provided { made: read(&worktree.sidecar(Sidecar::SetupFiles)), ..Provided::copies_of(worktree) }
    }

    /// Like `of`, but skips the list of the setup's files, which can be long.
    pub fn copies_of(worktree: &'a Worktree) -> Self {
        let period = || {
            let created = mtime_of(&worktree.git_dir.as_ref()?.join("commondir"))?;
            Some([created, mtime_of(&worktree.sidecar(Sidecar::Ready))?])
        };
        let period = if worktree.sidecar(Sidecar::SetupFiles).exists() { None } else { period() };
        Provided { worktree, copies: read(&worktree.sidecar(Sidecar::Copies)), made: BTreeMap::new(), period }
    }

    pub fn save_copies(&self) -> Result<()> {
        replace_private(&self.worktree.sidecar(Sidecar::Copies), &serde_json::to_vec(&self.copies).unwrap_or_default())
    }

    /// The files whose current state is neither in git nor in the lists.
    pub fn unknown(&self) -> Result<Vec<Unknown>> {
        let Some(git) = self.worktree.git() else { return Ok(Vec::new()) };
        let (listing, top) = (Listing::take(git)?, &self.worktree.path);
        let shown: HashSet<&PathBuf> = listing.uncommitted().collect();
        let present = files::walk(top, Path::new(""))?.into_iter().map(|(name, metadata)| (name, Some(metadata)));
        let deleted = shown.iter().filter(|name| !files::exists_in(top, name)).map(|&name| (name.clone(), None));
        let mut unknown = Vec::new();
        for (name, metadata) in present.chain(deleted) {
            let (is_tracked, is_shown) = (listing.tracked.contains(&name), shown.contains(&name));
            if (is_tracked && !is_shown)
                || self.recorded_origin(&name).is_some()
                || self.is_listed_copy_unchanged(&name)
            {
                continue;
            }
            let stamp =
                |own: Metadata| if is_shown { Stamp::with_digest(&top.join(&name), &own) } else { Stamp::of(&own) };
            unknown.push(Unknown { stamp: metadata.map(stamp), name, is_tracked });
        }
        Ok(unknown)
    }

    /// Records every unknown file as provided, except those in `before`, which are somebody's work.
    pub fn record_made(mut self, before: &[Unknown]) -> Result<()> {
        let before: HashSet<&PathBuf> = before.iter().map(|file| &file.name).collect();
        for Unknown { name, stamp, is_tracked } in self.unknown()?.into_iter().filter(|it| !before.contains(&it.name)) {
            let origin = match self.made.get(&*name) {
                Some((Origin::Unsure, _)) => Origin::Unsure,
                _ if is_tracked => Origin::Edited,
                _ => Origin::Made,
            };
            self.made.insert(StoredPath(name), (origin, stamp));
        }
        self.save_made()
    }

    /// Records every unknown file as `Unsure`. Called after an interrupted setup, which recorded nothing.
    pub fn record_unsure(mut self) -> Result<()> {
        for Unknown { name, stamp, .. } in self.unknown()? {
            self.made.insert(StoredPath(name), (Origin::Unsure, stamp));
        }
        self.save_made()
    }

    /// Takes the edited and deleted copies off the list, so that they are copied again.
    pub fn forget_changed_copies(&mut self) -> Result<()> {
        let before = self.copies.len();
        self.copies.retain(|name, stamp| stamp.matches(&self.worktree.path.join(&**name)));
        if self.copies.len() == before { Ok(()) } else { self.save_copies() }
    }

    /// Whether anything that the setup did has been changed or undone. What happens in a cache does not count.
    pub fn is_setup_changed(&self) -> bool {
        let mut caches = files::Caches::under(&self.worktree.path);
        self.made.keys().any(|name| !caches.contains(name) && self.recorded_origin(name).is_none())
    }

    /// Removes the untouched files that the setup made, but for caches, so that it can run as in a new worktree.
    pub fn remove_made(mut self) -> Result<()> {
        let (top, tracked) = (&self.worktree.path, self.worktree.usable_git()?.files_of("HEAD")?);
        let (mut caches, mut folders) = (files::Caches::under(top), BTreeSet::new());
        for name in self.made.keys().filter(|name| !caches.contains(name) && !tracked.contains(&***name)) {
            if self.recorded_origin(name) == Some(Origin::Made) {
                files::make_parent_writable(&top.join(&**name));
                files::remove_all(&top.join(&**name))?;
            }
            folders.extend(files::parents(name));
        }
        // The deepest first. One that is not empty stays.
        for folder in folders.iter().rev() {
            let _ = fs::remove_dir(top.join(folder));
        }
        self.made.retain(|name, _| caches.contains(name));
        self.save_made()
    }

    fn save_made(&self) -> Result<()> {
        replace_private(
            &self.worktree.sidecar(Sidecar::SetupFiles),
            &serde_json::to_vec(&self.made).unwrap_or_default(),
        )
    }

    /// The file's recorded origin, if it has not changed since.
    fn recorded_origin(&self, name: &Path) -> Option<Origin> {
        let (origin, stamp) = self.made.get(name)?;
        let is_unchanged = match stamp {
            // A mere `git status` rewrites the index of a repository that the setup has cloned.
            Some(stamp) => name.ends_with(".git/index") || stamp.matches(&self.worktree.path.join(name)),
            None => !files::exists_in(&self.worktree.path, name),
        };
        is_unchanged.then_some(*origin)
    }

    fn is_listed_copy_unchanged(&self, name: &Path) -> bool {
        self.copies.get(name).is_some_and(|stamp| stamp.matches(&self.worktree.path.join(name)))
    }

    /// The file's origin, judged by its ctime alone. A file from the very moment that the setup ended may be the first
    /// agent's.
    fn origin_by_time(&self, name: &Path) -> Option<Origin> {
        let ([begun, ended], own) = (self.period?, self.worktree.path.join(name).symlink_metadata().ok()?);
        let changed = Some(ctime(&own)).filter(|at| (begun..=ended).contains(at) && !own.is_dir())?;
        Some(if changed < ended { Origin::Edited } else { Origin::Unsure })
    }

    fn origin(&self, name: &Path) -> Option<Origin> {
        self.recorded_origin(name).or_else(|| self.origin_by_time(name))
    }

    pub fn is_copy(&self, name: &Path) -> bool {
        self.copies.contains_key(name) || self.worktree.copied.iter().any(|copied| name.starts_with(copied))
    }

    pub fn is_unchanged_copy(&self, name: &Path) -> bool {
        self.is_listed_copy_unchanged(name) || (self.is_copy(name) && self.origin_by_time(name).is_some())
    }

    /// Whether the setup made, changed or deleted the file, and nothing has touched it since.
    pub fn is_as_set_up(&self, name: &Path) -> bool {
        self.recorded_origin(name).is_some_and(|origin| origin != Origin::Unsure)
    }

    /// Whether the setup made a file of this name, whatever has become of it.
    pub fn was_made(&self, name: &Path) -> bool {
        self.made.get(name).is_some_and(|(origin, _)| *origin == Origin::Made)
    }

    /// Whether `merge` leaves the change out. A copy is left out even if it was edited, unless HEAD already has that
    /// file.
    pub fn is_left_out(&self, change: &Change) -> bool {
        let (name, head) = (&change.path, change.path.join(".git/HEAD"));
        let is_claimed = change.is_staged() && self.origin(name) == Some(Origin::Unsure);
        (self.is_copy(name) && change.is_new())
            || (self.origin(name).is_some() && !is_claimed)
            || self.made.contains_key(&*head)
            || self.is_copy(&head)
    }

    /// Whether a file that is left out may still hold somebody's work.
    pub fn may_be_work(&self, name: &Path) -> bool {
        self.origin(name) == Some(Origin::Unsure) || (self.is_copy(name) && !self.is_untouched(name))
    }

    /// Whether no agent has touched it.
    pub fn is_untouched(&self, name: &Path) -> bool {
        self.origin(name).is_some() || self.is_unchanged_copy(name)
    }

    /// Whether the file could be made again. A copy cannot if its original in `sources` is gone, or is only a link to
    /// the copy.
    pub fn is_disposable(&self, name: &Path, sources: &[PathBuf]) -> bool {
        let is_copy = self.is_copy(name);
        let is_original = |file: PathBuf| files::exists(&file) && !self.worktree.contains(&files::resolved(&file));
        (self.origin(name).is_some_and(|origin| origin != Origin::Unsure) || (is_copy && self.is_unchanged_copy(name)))
            && (!is_copy || sources.iter().any(|top| is_original(top.join(name))))
    }
}
