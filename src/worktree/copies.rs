//! `[worktree] copy`: untracked files of the checkout, copied into each worktree and kept up to date there.

use std::collections::{BTreeMap, HashSet};
use std::fs::{self, File, Metadata};
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use super::provided::{Provided, Stamp};
use super::{Worktree, checkout, files, pattern};
use crate::base::error::{Context, Result};
use crate::base::os_text::StoredPath;

/// The files to copy. Each path from the repository's top has the original's full path and its metadata.
#[derive(Default)]
pub struct Originals(BTreeMap<PathBuf, (PathBuf, Metadata)>);

impl Originals {
    pub fn find(worktree: &Worktree, patterns: &[String]) -> Result<Originals> {
        let mut originals = BTreeMap::new();
        if patterns.is_empty() {
            return Ok(Originals(originals));
        }
        let sources = worktree.sources()?;
        for top in &sources {
            // A link that a pattern matches directly is followed, since a relative link would point elsewhere from the
            // worktree.
            for named in patterns.iter().flat_map(|text| pattern::expand(top, text)) {
                for entry in WalkDir::new(&named).into_iter().filter_entry(|entry| entry.path() != top.join(".git")) {
                    let entry = entry.context(|| format!("read {}", named.display()))?;
                    let metadata = if entry.depth() == 0 { named.metadata() } else { entry.path().symlink_metadata() };
                    if let (Ok(metadata), Ok(name)) = (metadata, entry.path().strip_prefix(top))
                        && (metadata.is_file() || metadata.is_symlink())
                    {
                        originals.entry(name.components().collect()).or_insert((entry.path().to_owned(), metadata));
                    }
                }
            }
        }
        if !originals.is_empty()
            && let Some(top) = sources.first()
        {
            let tracked: HashSet<PathBuf> =
                worktree.repository().within(top).call("ls-files -z").paths()?.into_iter().collect();
            originals.retain(|name: &PathBuf, _| !tracked.contains(name));
        }
        Ok(Originals(originals))
    }

    pub fn has(&self, name: &Path) -> bool {
        self.0.contains_key(name)
    }

    pub fn names(&self) -> impl Iterator<Item = &PathBuf> {
        self.0.keys()
    }

    pub fn files(&self) -> impl Iterator<Item = &PathBuf> {
        self.0.values().map(|(file, _)| file)
    }

    /// The files to copy now: those that the worktree never got, and those whose copy is out of date and was not
    /// edited.
    pub fn due_in(&self, worktree: &Worktree) -> Vec<PathBuf> {
        let provided = Provided::copies_of(worktree);
        let is_due = |name: &Path, (file, metadata): &(PathBuf, Metadata)| {
            let (own, stamp) = (worktree.path.join(name), provided.copies.get(name));
            match own.symlink_metadata() {
                _ if stamp.is_some_and(|stamp| stamp.is_copy_of(metadata)) => false,
                // A link of the setup's may lead back into the checkout.
                _ if files::blocking_parent(&worktree.path, name).is_some() => false,
                Ok(_) => provided.is_unchanged_copy(name) && !files::is_same(file, &own),
                Err(_) => !provided.is_copy(name),
            }
        };
        self.0.iter().filter(|(name, original)| is_due(name, original)).map(|(name, _)| name.clone()).collect()
    }

    pub fn copy_into(&self, worktree: &Worktree) -> Result<()> {
        let (due, mut provided) = (self.due_in(worktree), Provided::copies_of(worktree));
        if due.is_empty() {
            return Ok(());
        }
        // Each file is copied and then renamed, so a running agent never reads a partial one.
        let temporary = worktree.path.with_extension("copying");
        let copied = due.iter().try_for_each(|name| {
            let ((file, metadata), own) = (&self.0[name], worktree.path.join(name));
            let made = copy(file, metadata, &temporary)
                .and_then(|()| files::move_to(&temporary, &own))
                .and_then(|()| own.symlink_metadata())
                .context(|| format!("copy {} into the worktree", name.display()))?;
            provided.copies.insert(StoredPath(name.clone()), Stamp::with_digest(&own, &made));
            Ok(())
        });
        let _ = fs::remove_file(&temporary);
        // Those that were copied before a failure are recorded too.
        copied.and(provided.save_copies())
    }
}

fn copy(from: &Path, metadata: &Metadata, to: &Path) -> std::io::Result<()> {
    let _ = fs::remove_file(to);
    if metadata.is_symlink() {
        return std::os::unix::fs::symlink(fs::read_link(from)?, to);
    }
    fs::copy(from, to)?;
    File::open(to)?.set_modified(metadata.modified()?)
}

impl Worktree {
    /// The folders that have the user's own files. A bare repository has them in the worktree of its branch, or beside it.
    pub(super) fn sources(&self) -> Result<Vec<PathBuf>> {
        let git = self.repository();
        let is_bare = git.call("rev-parse --is-bare-repository").text()? == "true";
        let branch = if is_bare { git.branch()? } else { None };
        let holder = branch.map(|branch| checkout::holder(git, &branch)).transpose()?.flatten();
        Ok(holder.into_iter().chain([self.repository.to_path_buf()]).collect())
    }

    /// The first of `sources`, which has the user's submodules.
    pub(super) fn source(&self) -> Result<PathBuf> {
        Ok(self.sources()?.swap_remove(0))
    }
}
