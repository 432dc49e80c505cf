//! Everything that resolving a manifest may know besides the manifest. It reads nothing in any other way.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use super::source::Files;
use crate::base::names::TeamName;
use crate::model::ports::Ports;
use crate::model::team::Overrides;
use crate::model::team::spec::Spec;

/// How much of the computer a manifest is checked against.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scrutiny {
    /// It is about to run: variables and env files are read, and programs and folders must exist.
    Run,
    /// `validate`: no secret is read, and a missing program or folder is a warning.
    Validate,
    /// For a command that starts no agent: as `Validate`, and an env file or one of `files` may be missing.
    Consult,
    /// A review: the result is the same on any machine.
    Review,
}

impl Scrutiny {
    /// Whether what this computer lacks is only a warning.
    pub fn only_warns(self) -> bool {
        self != Scrutiny::Run
    }

    /// Whether a required file that may be outside version control must exist.
    pub fn needs_files(self) -> bool {
        matches!(self, Scrutiny::Run | Scrutiny::Validate)
    }
}

pub struct Inputs<'a> {
    /// The files that the manifest names.
    pub files: &'a dyn Files,
    pub computer: &'a dyn Computer,
    pub scrutiny: Scrutiny,
    pub overrides: &'a Overrides,
    /// The ports that the team has been given. The placeholder of any other port stays as it is typed.
    pub ports: &'a Ports,
    pub environment: &'a BTreeMap<OsString, OsString>,
}

/// Facts about the computer that has the manifest. Hosts are never asked.
pub trait Computer {
    /// What `~` stands for when the environment has no `HOME`.
    fn home(&self) -> Option<PathBuf>;

    fn is_folder(&self, path: &Path) -> bool;

    /// Those of the files under `folder` that git ignores.
    fn ignored(&self, folder: &Path, files: &[&Path]) -> Vec<PathBuf>;

    fn has_program(&self, search: &ProgramSearch<'_>) -> bool;

    /// Why no worktree can be made from the revision `base` for an agent in `cwd`. `None` if one can.
    fn worktree_obstacle(&self, cwd: &Path, base: &str) -> Option<String>;

    /// What the team's branch names start with in the repository that holds `cwd`. Without `cwd`, the usual prefix.
    fn branch_prefix(&self, team: &TeamName, cwd: Option<&Path>) -> String;

    /// The folder that holds the team's worktrees. `None` if there is no state folder.
    fn worktrees_folder(&self, team: &TeamName) -> Option<PathBuf>;
}

/// An agent's program, and the places where its launch would look for it.
pub struct ProgramSearch<'a> {
    /// A name or a path, as the manifest gives it.
    pub program: &'a str,
    pub spec: &'a Spec,
    pub manifest_folder: &'a Path,
    pub home: &'a Path,
    /// The agent's `PATH`.
    pub path: Option<&'a OsStr>,
}
