//! Paths in a manifest. The team has each as the manifest would give it, whichever file it was written in.

use std::path::{Component, Path, PathBuf};

use super::text::Scope;
use super::{Resolver, Scrutiny};
use crate::base::names::Location;
use crate::manifest::load::rebase;
use crate::manifest::tree::Span;
use crate::model::team::spec::locate;

impl Resolver<'_> {
    /// The absolute form of a path that starts from the manifest's folder or from `~`.
    pub fn locate(&self, path: &str) -> PathBuf {
        locate(path, self.team.folder(), &self.home)
    }

    /// The path that is written at `at`, in one spelling, so that `./src/` for `src` restarts nobody.
    pub fn path(&mut self, path: &str, at: Span, scope: Scope<'_>, host: &Location) -> String {
        let path = self.expand(path, at, scope);
        let path = if host.is_none() { self.rebase(&path, at) } else { path };
        let mut path = Path::new(&path);
        if host.is_none()
            && self.inputs.scrutiny != Scrutiny::Review
            && let Ok(relative) = path.strip_prefix(self.team.folder())
        {
            path = relative;
        }
        let parts = path.components().filter(|part| *part != Component::CurDir);
        parts.collect::<PathBuf>().to_string_lossy().into_owned()
    }

    /// A path that is written at `at`, perhaps in an included file, as it would be written in the manifest.
    pub fn rebase(&self, path: &str, at: Span) -> String {
        self.folders.get(&at.file).map_or(path.into(), |folder| rebase(folder, path)).to_string_lossy().into_owned()
    }

    /// The same for a word of a command, which is a path only if it has a `/`.
    pub fn rebase_program(&self, word: String, at: Span) -> String {
        match self.folders.get(&at.file) {
            Some(folder) if word.contains('/') => {
                let path: PathBuf = rebase(&Path::new(".").join(folder), &word).components().collect();
                path.to_string_lossy().into_owned()
            }
            _ => word,
        }
    }

    pub fn where_paths_start(&self, at: Span) -> &'static str {
        match self.folders.contains_key(&at.file) {
            true => "paths in an included file start from its own folder",
            false => "paths start from the manifest's folder",
        }
    }
}
