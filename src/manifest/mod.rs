//! From a manifest file to a validated `Team`. Nothing later checks it again.
//!
//! 1. `source` decodes a file to text.
//! 2. `toml_tree` or `yaml_tree` parses that into a `tree`, in which each value has its position.
//! 3. `load` merges the trees of all the files.
//! 4. `check` keeps what fits the published schema, which `shape` reads, and fills the types of `raw` with it.
//! 5. `resolve` makes a team of those.
//!
//! Each step adds its problems to one list in `diagnostic`, so that a run reports them all.

mod check;
mod diagnostic;
pub mod env_file;
pub mod find;
mod front_matter;
mod inputs;
mod load;
pub mod memory;
mod raw;
mod resolve;
pub mod revision;
mod shape;
pub mod source;
mod toml_tree;
pub mod tree;
pub mod yaml_tree;

#[cfg(test)]
mod budget_tests;
#[cfg(test)]
mod role_tests;
#[cfg(test)]
mod schema_tests;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};

use crate::base::error::{Error, Result};
use crate::base::names::TeamName;
use diagnostic::Diagnostics;
use load::{Folders, Loader};
use source::Files;
use tree::Node;

pub use inputs::{Computer, Inputs, ProgramSearch, Scrutiny};
pub use raw::schema;
pub use resolve::Resolved;

pub const MAX_MANIFEST: usize = 4 << 20;
pub const MAX_PROMPT: usize = 1 << 20;
pub const MAX_AGENTS: usize = 1000;

/// Whether `STEM.local.toml` is merged over the manifest, and the user's own settings beneath it.
#[derive(Clone, Copy, PartialEq)]
pub enum Local {
    Merge,
    Ignore,
}

/// A manifest that has been parsed and decoded, but not yet resolved into a team.
pub struct Manifest {
    /// Absolute, with the folder's links resolved: a team is found by this.
    pub path: PathBuf,
    /// The local file that was merged in.
    pub local: Option<PathBuf>,
    /// Where the user's own settings are, if there are any.
    personal: Option<PathBuf>,
    folders: Folders,
    tree: Node,
    raw: raw::Manifest,
    diagnostics: Diagnostics,
}

impl Manifest {
    pub fn load(path: &Path, files: &dyn Files, local: Local) -> Result<Manifest> {
        let mut loader = Loader::new(files, path);
        let missing = || {
            let is_sentence = path.extension().is_none()
                && path.file_name().is_some_and(|name| name.as_encoded_bytes().contains(&b' '));
            let hint = if is_sentence { "a task goes after --task" } else { find::INIT_HINT };
            Error::usage(format!("there is no manifest at {}", files.display_name(path))).hint(hint)
        };
        let mut tree = loader.parse(path)?.ok_or_else(missing)?;
        let mut merged = None;
        if local == Local::Merge {
            for path in find::local_files(path) {
                if let Some(local_tree) = loader.parse(&path)? {
                    tree.merge(local_tree);
                    merged = Some(path);
                    break;
                }
            }
        }
        let personal = files.personal_settings().filter(|_| local == Local::Merge);
        let tree = loader.merge_beneath(tree, personal.as_deref())?;
        let Loader { mut diagnostics, folders, .. } = loader;
        let raw = check::decode(&tree, &mut diagnostics)?;
        Ok(Manifest { path: path.to_owned(), local: merged, personal, folders, tree, raw, diagnostics })
    }

    /// The manifest's `name`, else FOLDER for `team.*`, else FOLDER-STEM.
    pub fn name(&self) -> TeamName {
        self.declared_name().unwrap_or_else(|| find::default_name(&self.path))
    }

    pub fn declared_name(&self) -> Option<TeamName> {
        self.raw.name.as_deref().and_then(TeamName::parse)
    }

    pub fn socket(&self) -> Option<&str> {
        self.raw.tmux.as_ref()?.socket.as_deref()
    }

    /// Whether the agent's `count` comes from that variable.
    pub fn is_counted_by(&self, agent: &str, variable: &str) -> bool {
        resolve::is_counted_by(&self.raw, &self.tree, agent, variable)
    }

    /// Every problem is reported in the one error.
    pub fn resolve(self, inputs: &Inputs<'_>) -> Result<Resolved> {
        resolve::resolve(self, inputs)
    }
}
