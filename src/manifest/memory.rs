//! A manifest and its files with no disk, for tests, the simulator and fuzzing.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use super::find::normalize;
use super::source::{Files, is_match};
use super::{Computer, Inputs, Local, Manifest, ProgramSearch, Resolved, Scrutiny};
use crate::base::error::Result;
use crate::base::names::TeamName;
use crate::model::team::Overrides;

/// Files in the folder /app, by name. The first is the manifest.
pub struct Memory<'a>(pub &'a [(&'a str, &'a [u8])]);

impl Files for Memory<'_> {
    fn matching(&self, folder: &Path, pattern: &glob::Pattern) -> io::Result<Vec<PathBuf>> {
        let files = self.0.iter().map(|(name, _)| Path::new("/app").join(name));
        Ok(files.filter(|file| is_match(folder, pattern, file)).collect())
    }

    fn read(&self, path: &Path, most: usize) -> io::Result<Vec<u8>> {
        let is_it = |name: &str| normalize(&Path::new("/app").join(name)) == normalize(path);
        let (_, bytes) = self.0.iter().find(|(name, _)| is_it(name)).ok_or(io::ErrorKind::NotFound)?;
        Ok(bytes[..most.min(bytes.len())].to_vec())
    }
}

/// A computer with a repository in /app. A folder or a program exists if the list of files has it.
impl Computer for Memory<'_> {
    fn home(&self) -> Option<PathBuf> {
        Some("/home".into())
    }

    fn is_folder(&self, path: &Path) -> bool {
        self.0.iter().any(|(name, _)| Path::new("/app").join(name).ancestors().skip(1).any(|folder| folder == path))
    }

    fn ignored(&self, _folder: &Path, _files: &[&Path]) -> Vec<PathBuf> {
        Vec::new()
    }

    fn has_program(&self, search: &ProgramSearch<'_>) -> bool {
        self.0.iter().any(|(name, _)| Path::new(name).ends_with(search.program))
    }

    fn worktree_obstacle(&self, cwd: &Path, _base: &str) -> Option<String> {
        (!cwd.starts_with("/app")).then(|| format!("{} is in no repository", cwd.display()))
    }

    fn branch_prefix(&self, team: &TeamName, _cwd: Option<&Path>) -> String {
        format!("ensemble/{team}/")
    }

    fn worktrees_folder(&self, team: &TeamName) -> Option<PathBuf> {
        Some(format!("/state/{team}").into())
    }
}

impl Memory<'_> {
    pub fn resolve(&self) -> Result<Resolved> {
        self.resolve_with(Scrutiny::Review, &BTreeMap::new())
    }

    pub fn resolve_with(&self, scrutiny: Scrutiny, environment: &BTreeMap<OsString, OsString>) -> Result<Resolved> {
        self.resolve_overridden(scrutiny, environment, &Overrides::default())
    }

    pub fn resolve_overridden(
        &self,
        scrutiny: Scrutiny,
        environment: &BTreeMap<OsString, OsString>,
        overrides: &Overrides,
    ) -> Result<Resolved> {
        let inputs = Inputs { files: self, computer: self, scrutiny, overrides, ports: &BTreeMap::new(), environment };
        Manifest::load(&Path::new("/app").join(self.0[0].0), self, Local::Merge)?.resolve(&inputs)
    }
}
