//! From a manifest file to a validated `Team`. Nothing later checks it again.
//!
//! `source` decodes a file; `toml_tree` and `yaml_tree` read it into one `tree` with positions; `check` keeps what
//! fits the published schema (`shape`) and fills the types of `raw` with it; `resolve` makes a team of those.
//! Problems are gathered along the way.

mod check;
mod diagnostic;
pub mod env_file;
pub mod find;
mod inputs;
pub mod memory;
mod raw;
mod resolve;
pub mod revision;
mod shape;
pub mod source;
mod toml_tree;
mod tree;
mod yaml_tree;

#[cfg(test)]
mod schema_tests;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};

use crate::base::error::{Error, Result};
use crate::base::names::TeamName;
use diagnostic::Diagnostics;
use source::{Files, ReadError};
use tree::Node;

pub use inputs::{Computer, Inputs, ProgramSearch, Scrutiny};
pub use raw::schema;
pub use resolve::Resolved;

pub const MAX_MANIFEST: usize = 4 << 20;
pub const MAX_PROMPT: usize = 1 << 20;
pub const MAX_AGENTS: usize = 1000;

/// Whether `STEM.local.toml` is merged over the manifest.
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
    tree: Node,
    raw: raw::Manifest,
    diagnostics: Diagnostics,
}

impl Manifest {
    pub fn load(path: &Path, files: &dyn Files, local: Local) -> Result<Manifest> {
        let mut diagnostics = Diagnostics::default();
        let missing =
            || Error::usage(format!("there is no manifest at {}", files.display_name(path))).hint(find::INIT_HINT);
        let mut tree = parse(path, files, &mut diagnostics)?.ok_or_else(missing)?;
        let mut merged = None;
        if local == Local::Merge {
            for path in find::local_files(path) {
                if let Some(local_tree) = parse(&path, files, &mut diagnostics)? {
                    tree.merge(local_tree);
                    merged = Some(path);
                    break;
                }
            }
        }
        let raw = check::decode(&tree, &mut diagnostics)?;
        Ok(Manifest { path: path.to_owned(), local: merged, tree, raw, diagnostics })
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

    /// Every problem is reported in the one error.
    pub fn resolve(self, inputs: &Inputs<'_>) -> Result<Resolved> {
        resolve::resolve(self, inputs)
    }
}

/// `None` if there is no such file. After a syntax error the rest of a file cannot be trusted, so that ends the run.
fn parse(path: &Path, files: &dyn Files, diagnostics: &mut Diagnostics) -> Result<Option<Node>> {
    let name = files.display_name(path);
    let text = match source::read_text(files, path, MAX_MANIFEST) {
        Ok(text) => text,
        Err(ReadError::Missing) => return Ok(None),
        Err(ReadError::TooLarge) => {
            return Err(Error::usage(format!("{name} is over the limit of 4 MiB for a manifest"))
                .hint("move long prompts into files, and name them with `prompt_file`"));
        }
        Err(error) => return Err(Error::usage(format!("cannot read {name}: {error}"))),
    };
    let file = diagnostics.add_source(path, name, text);
    let text = diagnostics.text(file);
    let is_yaml = path.extension().is_some_and(|e| e.eq_ignore_ascii_case("yaml") || e.eq_ignore_ascii_case("yml"));
    let (tree, problems) = if is_yaml { yaml_tree::parse(text, file) } else { toml_tree::parse(text, file) };
    for problem in problems {
        diagnostics.push(problem);
    }
    match tree {
        Some(tree) => Ok(Some(tree)),
        None => Err(diagnostics.to_error()),
    }
}
