//! Finds an agent's program on this computer.

use std::path::{Path, PathBuf};

use crate::base::shell::find_program;
use crate::model::kind::Kind;
use crate::model::team::spec::{Spec, locate};

/// Whether the program of a built-in kind is on PATH.
pub fn is_installed(kind: &str) -> bool {
    let Some(program) = Kind::resolve(kind, None).and_then(|kind| kind.command?.program()) else { return false };
    find_program(&program, std::env::var_os("PATH").as_deref(), Path::new(".")).is_some()
}

/// Resolves a program that is given as a path: against the agent's folder if it exists there, else against the
/// manifest's `folder`.
pub fn program_path(spec: &Spec, program: &str, folder: &Path, home: &Path) -> PathBuf {
    if !program.contains('/') {
        return program.into();
    }
    let in_cwd = locate(program, &locate(&spec.cwd, folder, home), home);
    if in_cwd.exists() { in_cwd } else { locate(program, folder, home) }
}
