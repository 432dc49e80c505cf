//! The one function that quotes for the shell, and the search for programs.

use std::ffi::OsStr;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

/// `word` as one word of a POSIX shell.
pub fn quote(word: &str) -> String {
    // A NUL is the only thing that shlex refuses, and no argument can hold one.
    shlex::try_quote(&word.replace('\0', "")).map(Into::into).unwrap_or_default()
}

pub fn join<S: AsRef<str>>(words: &[S]) -> String {
    words.iter().map(|word| quote(word.as_ref())).collect::<Vec<_>>().join(" ")
}

/// Where `execvp` would find `program` when it is run in `cwd`.
pub fn find_program(program: &str, path: Option<&OsStr>, cwd: &Path) -> Option<PathBuf> {
    let runnable = |file: &PathBuf| file.metadata().is_ok_and(|m| m.is_file() && m.permissions().mode() & 0o111 != 0);
    if program.contains('/') {
        return Some(cwd.join(program)).filter(runnable);
    }
    let path = path.unwrap_or(OsStr::new("/usr/bin:/bin"));
    std::env::split_paths(path).map(|folder| cwd.join(folder).join(program)).find(runnable)
}
