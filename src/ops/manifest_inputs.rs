//! Answers a manifest's questions from this computer's disk, repositories and state folder.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::agents::program::program_path;
use crate::base::names::TeamName;
use crate::base::shell::find_program;
use crate::manifest::source::Disk;
use crate::manifest::{Computer, Inputs, ProgramSearch, Scrutiny, revision};
use crate::model::ports::Ports;
use crate::model::team::Overrides;
use crate::model::team::spec::locate;
use crate::store::TeamDir;
use crate::worktree;

pub fn local_inputs<'a>(
    scrutiny: Scrutiny,
    overrides: &'a Overrides,
    environment: &'a BTreeMap<OsString, OsString>,
) -> Inputs<'a> {
    static NO_PORTS: Ports = Ports::new();
    Inputs { files: &Disk, computer: &ThisComputer, scrutiny, overrides, ports: &NO_PORTS, environment }
}

struct ThisComputer;

impl Computer for ThisComputer {
    fn home(&self) -> Option<PathBuf> {
        std::env::home_dir()
    }

    fn is_folder(&self, path: &Path) -> bool {
        path.is_dir()
    }

    fn ignored(&self, folder: &Path, files: &[&Path]) -> Vec<PathBuf> {
        revision::ignored(folder, files)
    }

    fn has_program(&self, search: &ProgramSearch<'_>) -> bool {
        let &ProgramSearch { program, spec, manifest_folder, home, path } = search;
        let cwd = locate(&spec.cwd, manifest_folder, home);
        // A path that is not UTF-8 cannot be searched for, so it is left to the launch.
        let program = program_path(spec, program, manifest_folder, home);
        program.to_str().is_none_or(|program| find_program(program, path, &cwd).is_some())
    }

    fn worktree_obstacle(&self, cwd: &Path, base: &str) -> Option<String> {
        worktree::obstacle(cwd, base)
    }

    fn branch_prefix(&self, team: &TeamName, cwd: Option<&Path>) -> String {
        if let Some((repository, _)) = cwd.and_then(worktree::repository_of)
            && let Ok(prefix) = worktree::branch_prefix(&repository, team)
        {
            return prefix;
        }
        worktree::usual_branch(team, "")
    }

    fn worktrees_folder(&self, team: &TeamName) -> Option<PathBuf> {
        Some(TeamDir::of(team).ok()?.worktrees())
    }
}
