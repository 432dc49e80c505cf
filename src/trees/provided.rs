//! What `copy`, a checkout hook and `setup` put into a tree, which is not its agents' work.

use std::collections::BTreeMap;
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::listing::Listing;
use super::tree::Sidecar;
use super::{Tree, files};
use crate::base::digest::digest;
use crate::base::error::Result;
use crate::base::os_text::StoredPath;
use crate::state::replace_private;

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
    /// It came between two tries of the setup, from one that was cut short or from a person. It is never deleted.
    Unsure,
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

    /// Notes as made whatever git does not have, and is not known yet.
    pub fn note_made(tree: &Tree) -> Result<()> {
        Provided::of(tree).note(false)
    }

    /// Before a try of the setup, so that what is there already is not taken for its doing.
    pub fn note_unsure(tree: &Tree) -> Result<()> {
        Provided::of(tree).note(true)
    }

    fn note(mut self, is_unsure: bool) -> Result<()> {
        let Some(git) = self.tree.git() else { return Ok(()) };
        let listing = Listing::take(git)?;
        let shown: std::collections::HashSet<&PathBuf> = listing.uncommitted().collect();
        let mut found: Vec<(PathBuf, Option<Metadata>)> = Vec::new();
        for (name, metadata) in files::walk(&self.tree.path, Path::new(""))? {
            if !listing.tracked.contains(&name) || shown.contains(&name) {
                found.push((name, Some(metadata)));
            }
        }
        found.extend(
            shown.iter().filter(|name| !files::exists(&self.tree.path.join(name))).map(|&name| (name.clone(), None)),
        );
        for (name, metadata) in found {
            let earlier = self.made.get(&*name).map(|(origin, _)| *origin);
            if self.as_noted(&name).is_some() || self.is_listed_copy_unchanged(&name) {
                continue;
            }
            let origin = match listing.tracked.contains(&name) {
                _ if is_unsure || earlier == Some(Origin::Unsure) => Origin::Unsure,
                true => Origin::Edited,
                false => Origin::Made,
            };
            let stamp = metadata.map(|metadata| match shown.contains(&name) {
                true => Stamp::with_digest(&self.tree.path.join(&name), &metadata),
                false => Stamp::of(&metadata),
            });
            self.made.insert(StoredPath(name), (origin, stamp));
        }
        replace_private(&self.tree.sidecar(Sidecar::SetupFiles), &serde_json::to_vec(&self.made).unwrap_or_default())
    }

    /// Where the file came from, if it is still as it was then.
    fn as_noted(&self, name: &Path) -> Option<Origin> {
        let ((origin, stamp), file) = (self.made.get(name)?, self.tree.path.join(name));
        stamp.as_ref().map_or_else(|| !files::exists(&file), |stamp| stamp.matches(&file)).then_some(*origin)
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

    /// Whether it is a new file of the setup's, as that left it.
    pub fn is_made(&self, name: &Path) -> bool {
        self.as_noted(name) == Some(Origin::Made)
    }

    /// Whether `merge` leaves it out. A copy is never landed, even if it was changed.
    pub fn is_left_out(&self, name: &Path) -> bool {
        let head = name.join(".git/HEAD");
        self.is_copy(name) || self.origin(name).is_some() || self.made.contains_key(&*head) || self.is_copy(&head)
    }

    /// Whether no agent has touched it.
    pub fn is_untouched(&self, name: &Path) -> bool {
        self.origin(name).is_some() || self.is_unchanged_copy(name)
    }

    /// Whether it could be made again. A copy can't be once its original, in one of `sources`, is gone.
    pub fn is_disposable(&self, name: &Path, sources: &[PathBuf]) -> bool {
        let is_copy = self.is_copy(name);
        (self.origin(name).is_some_and(|origin| origin != Origin::Unsure) || (is_copy && self.is_unchanged_copy(name)))
            && (!is_copy || sources.iter().any(|top| files::exists(&top.join(name))))
    }
}
