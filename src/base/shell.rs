//! The one function that quotes for the shell, and the search for programs.

use std::ffi::OsStr;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

/// `word` as one word of a POSIX shell.
pub fn quote(word: impl AsRef<OsStr>) -> String {
    quote_bytes(word.as_ref().as_encoded_bytes())
}

fn quote_bytes(bytes: &[u8]) -> String {
    match std::str::from_utf8(bytes) {
        // A NUL is the only thing that shlex refuses, and no argument can hold one.
        Ok(word) => shlex::try_quote(&word.replace('\0', "")).map(Into::into).unwrap_or_default(),
        Err(_) => format!("\"$(printf '{}')\"", bytes.iter().map(|byte| format!("\\{byte:03o}")).collect::<String>()),
    }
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

/// The program that a shell line starts with, if it plainly is one.
pub fn first_program(line: &str) -> Option<String> {
    const SHELL_WORDS: [&str; 22] = [
        ".", ":", "case", "cd", "command", "eval", "exit", "export", "for", "if", "read", "set", "source", "time",
        "trap", "ulimit", "umask", "unset", "until", "wait", "while", "alias",
    ];
    let word = line
        .split_whitespace()
        .find(|word| !["exec", "env"].contains(word) && !word.contains('='))?
        .trim_end_matches(';');
    // After an option of `env` or `exec`, the next word may be that option's value.
    let is_plain = !word.starts_with('-') && word.chars().all(|c| c.is_alphanumeric() || "._-/".contains(c));
    (is_plain && !SHELL_WORDS.contains(&word)).then(|| word.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_program_counts_as_the_first_program() {
        assert_eq!(first_program("exec env A=1 ./bin/my-tool --flag").unwrap(), "./bin/my-tool");
        for line in ["env -u NAME claude", "exec -a name claude", "cd app && claude", "$EDITOR", ""] {
            assert_eq!(first_program(line), None, "{line}");
        }
    }
}
