//! Where the programs look for an account.

use std::path::PathBuf;

use super::adapter;
use super::transcript::ProgramFiles;
use crate::model::kind::Program;

pub struct Login {
    /// The file that a login leaves among the program's files.
    pub file: &'static str,
    /// The variables that stand in for that.
    pub keys: &'static [&'static str],
    /// The host of its API, and the variable that names another URL.
    pub host: &'static str,
    pub url_variable: &'static str,
}

/// The file that a login leaves, for this process's variables.
pub fn login_file(program: Program) -> Option<PathBuf> {
    Some(ProgramFiles(program).home(|key| std::env::var_os(key))?.join(adapter(program).login().file))
}

/// Whether an agent started from this process would find a key or a login. Neither is read or tested.
pub fn has_credentials(program: Program) -> bool {
    adapter(program).login().keys.iter().any(|key| std::env::var_os(key).is_some_and(|value| !value.is_empty()))
        || login_file(program).is_some_and(|file| file.is_file())
}
