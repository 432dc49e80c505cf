//! What `copy`, a checkout hook and `setup` put into a tree, which is not its agents' work.

use std::collections::{BTreeMap, HashSet};
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::listing::{Change, Listing};
use super::tree::Sidecar;
use super::{Tree, files};
use crate::base::digest::digest;
use crate::base::error::Result;
use crate::base::os_text::StoredPath;
use crate::store::replace_private;

const MOST_HASHED: u64 = 8 << 20;

/// Enough to tell later that a file is as it was, mostly without reading it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stamp {
    size: u64,
    modified: (i64, i64),
    /// Not for a file with several names, such as one of pnpm's, for which each new name changes it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    changed: Option<(i64, i64)>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    digest: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Origin {
    Made,
    /// A tracked file that was changed or deleted.
    Edited,
    /// It is from a setup that was cut short, or from a person since then. It is never deleted.
    Unsure,
}

pub struct Unknown {
    name: PathBuf,
    /// `None` if it was deleted.
    stamp: Option<Stamp>,
    is_tracked: bool,
}

pub struct Provided<'a> {
    tree: &'a Tree,
    pub copies: BTreeMap<StoredPath, Stamp>,
    /// There is no stamp of a file that was deleted.
    made: BTreeMap<StoredPath, (Origin, Option<Stamp>)>,
    /// For a tree that has no such lists: when it was begun, and when its setup ended.
    period: Option<[(i64, i64); 2]>,
}

fn content_digest(file: &Path, metadata: &Metadata) -> Option<String> {
    if metadata.is_symlink() {
        return Some(digest([b"link", fs::read_link(file).ok()?.as_os_str().as_encoded_bytes()]));
    }
    (metadata.is_file() && metadata.len() <= MOST_HASHED).then(|| fs::read(file).ok().map(|bytes| digest([bytes])))?
}

impl Stamp {
    pub fn of(metadata: &Metadata) -> Stamp {
        let changed = (metadata.nlink() == 1).then(|| (metadata.ctime(), metadata.ctime_nsec()));
        Stamp { size: metadata.len(), modified: (metadata.mtime(), metadata.mtime_nsec()), changed, digest: None }
    }

    /// It still matches after the file has been written again with the same bytes.
    pub fn with_digest(file: &Path, metadata: &Metadata) -> Stamp {
        Stamp { digest: content_digest(file, metadata), ..Stamp::of(metadata) }
    }

    /// A copy has its original's size and time.
    pub fn is_copy_of(&self, original: &Metadata) -> bool {
        (self.size, self.modified) == (original.len(), (original.mtime(), original.mtime_nsec()))
    }

    pub fn matches(&self, file: &Path) -> bool {
        let Ok(now) = file.symlink_metadata() else { return false };
        let is_untouched = self.is_copy_of(&now) && self.changed.is_none_or(|at| at == (now.ctime(), now.ctime_nsec()));
        is_untouched || (self.size == now.len() && self.digest.is_some() && self.digest == content_digest(file, &now))
    }
}

/// Without its list, what was provided counts as work, which loses nothing.
fn read<T: DeserializeOwned + Default>(file: &Path) -> T {
    fs::read(file).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default()
}

impl<'a> Provided<'a> {
    pub fn of(tree: &'a Tree) -> Self {
        Provided { made: read(&tree.sidecar(Sidecar::SetupFiles)), ..Provided::copies_of(tree) }
    }

    /// Without the list of the setup's files, which can be long.
    pub fn copies_of(tree: &'a Tree) -> Self {
        let written = |file: PathBuf| file.metadata().ok().map(|own| (own.mtime(), own.mtime_nsec()));
        let period =
            || Some([written(tree.git_dir.as_ref()?.join("commondir"))?, written(tree.sidecar(Sidecar::Ready))?]);
        let period = if tree.sidecar(Sidecar::SetupFiles).exists() { None } else { period() };
        Provided { tree, copies: read(&tree.sidecar(Sidecar::Copies)), made: BTreeMap::new(), period }
    }

    pub fn save_copies(&self) -> Result<()> {
        replace_private(&self.tree.sidecar(Sidecar::Copies), &serde_json::to_vec(&self.copies).unwrap_or_default())
    }

    /// What neither git nor the lists have as it is now.
    pub fn unknown(&self) -> Result<Vec<Unknown>> {
        let Some(git) = self.tree.git() else { return Ok(Vec::new()) };
        let (listing, top) = (Listing::take(git)?, &self.tree.path);
        let shown: HashSet<&PathBuf> = listing.uncommitted().collect();
        let present = files::walk(top, Path::new(""))?.into_iter().map(|(name, metadata)| (name, Some(metadata)));
        let deleted = shown.iter().filter(|name| !files::exists_in(top, name)).map(|&name| (name.clone(), None));
        let mut unknown = Vec::new();
        for (name, metadata) in present.chain(deleted) {
            let (is_tracked, is_shown) = (listing.tracked.contains(&name), shown.contains(&name));
            if (is_tracked && !is_shown) || self.as_noted(&name).is_some() || self.is_listed_copy_unchanged(&name) {
                continue;
            }
            let stamp =
                |own: Metadata| if is_shown { Stamp::with_digest(&top.join(&name), &own) } else { Stamp::of(&own) };
            unknown.push(Unknown { stamp: metadata.map(stamp), name, is_tracked });
        }
        Ok(unknown)
    }

    /// Notes as made whatever is unknown now, but for the files that were there `before`, which are somebody's work.
    pub fn note_made(mut self, before: &[Unknown]) -> Result<()> {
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

    /// After a setup that was cut short, which noted nothing.
    pub fn note_unsure(mut self) -> Result<()> {
        for Unknown { name, stamp, .. } in self.unknown()? {
            self.made.insert(StoredPath(name), (Origin::Unsure, stamp));
        }
        self.save_made()
    }

    fn save_made(&self) -> Result<()> {
        replace_private(&self.tree.sidecar(Sidecar::SetupFiles), &serde_json::to_vec(&self.made).unwrap_or_default())
    }

    /// Where the file came from, if it is still as it was then.
    fn as_noted(&self, name: &Path) -> Option<Origin> {
        let (origin, stamp) = self.made.get(name)?;
        let is_unchanged = match stamp {
            // A mere `git status` rewrites the index of a repository that the setup has cloned.
            Some(stamp) => name.ends_with(".git/index") || stamp.matches(&self.tree.path.join(name)),
            None => !files::exists_in(&self.tree.path, name),
        };
        is_unchanged.then_some(*origin)
    }

    fn is_listed_copy_unchanged(&self, name: &Path) -> bool {
        self.copies.get(name).is_some_and(|stamp| stamp.matches(&self.tree.path.join(name)))
    }

    /// By its time alone. One from the very moment that the setup ended may be the first agent's.
    fn origin_by_time(&self, name: &Path) -> Option<Origin> {
        let ([begun, ended], own) = (self.period?, self.tree.path.join(name).symlink_metadata().ok()?);
        let changed =
            Some((own.ctime(), own.ctime_nsec())).filter(|at| (begun..=ended).contains(at) && !own.is_dir())?;
        Some(if changed < ended { Origin::Edited } else { Origin::Unsure })
    }

    fn origin(&self, name: &Path) -> Option<Origin> {
        self.as_noted(name).or_else(|| self.origin_by_time(name))
    }

    pub fn is_copy(&self, name: &Path) -> bool {
        self.copies.contains_key(name) || self.tree.copied.iter().any(|copied| name.starts_with(copied))
    }

    pub fn is_unchanged_copy(&self, name: &Path) -> bool {
        self.is_listed_copy_unchanged(name) || (self.is_copy(name) && self.origin_by_time(name).is_some())
    }

    /// Whether the setup made, changed or deleted it, and it is still as that left it.
    pub fn is_as_set_up(&self, name: &Path) -> bool {
        self.as_noted(name).is_some_and(|origin| origin != Origin::Unsure)
    }

    /// Whether the setup made a file of this name, whatever has become of it.
    pub fn was_made(&self, name: &Path) -> bool {
        self.made.get(name).is_some_and(|(origin, _)| *origin == Origin::Made)
    }

    /// Whether `merge` leaves it out. That holds for a copy even if it was changed, until a commit has such a file.
    pub fn is_left_out(&self, change: &Change) -> bool {
        let (name, head) = (&change.path, change.path.join(".git/HEAD"));
        let is_claimed = change.is_staged() && self.origin(name) == Some(Origin::Unsure);
        (self.is_copy(name) && change.is_new())
            || (self.origin(name).is_some() && !is_claimed)
            || self.made.contains_key(&*head)
            || self.is_copy(&head)
    }

    /// Of a file that is left out: whether it may hold somebody's work all the same.
    pub fn may_be_work(&self, name: &Path) -> bool {
        self.origin(name) == Some(Origin::Unsure) || (self.is_copy(name) && !self.is_untouched(name))
    }

    /// Whether no agent has touched it.
    pub fn is_untouched(&self, name: &Path) -> bool {
        self.origin(name).is_some() || self.is_unchanged_copy(name)
    }

    /// Whether it could be made again. A copy can't be once its original, in one of `sources`, is gone or only links to it.
    pub fn is_disposable(&self, name: &Path, sources: &[PathBuf]) -> bool {
        let is_copy = self.is_copy(name);
        let is_original = |file: PathBuf| files::exists(&file) && !self.tree.contains(&files::resolved(&file));
        (self.origin(name).is_some_and(|origin| origin != Origin::Unsure) || (is_copy && self.is_unchanged_copy(name)))
            && (!is_copy || sources.iter().any(|top| is_original(top.join(name))))
    }
}
