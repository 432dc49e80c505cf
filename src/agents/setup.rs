//! What an adapter adds to one launch. Its files go into a folder of the launch's own, never among the user's settings.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};

use super::files::{write_executable, write_private};
use super::role::LaunchRole;
use super::{adapter, guard, hooks};
use crate::base::shell;
use crate::model::kind::{Kind, Program};
use crate::model::team::role::RoleKey;
use crate::model::team::spec::Permissions;

pub(super) type Variables = BTreeMap<OsString, OsString>;

pub struct Setup<'a> {
    pub kind: &'a Kind,
    pub role: LaunchRole<'a>,
    pub permissions: Option<Permissions>,
    pub cwd: &'a Path,
    /// The program and all of its arguments.
    pub argv: &'a mut Vec<OsString>,
    /// Where in `argv` further options can go: before the agent's own arguments, and before a subcommand.
    pub options_at: usize,
    pub env: &'a mut Variables,
    /// The variables that the manifest gives it.
    pub declared: &'a BTreeMap<String, String>,
    /// It has a `command`, which may run the program where it cannot see this computer's files.
    pub is_wrapped: bool,
    /// A path of ensemble that outlasts an upgrade.
    pub ensemble: &'a str,
    /// The launch's own folder, and the file that its hooks append to.
    pub folder: &'a Path,
    pub journal: &'a Path,
}

impl Setup<'_> {
    /// The shell line of the journal's hook. It succeeds and prints nothing even once ensemble is gone, since a hook's
    /// failure can refuse a prompt.
    pub(super) fn hook_command(&self, flag: Option<&str>) -> String {
        let (ensemble, journal) = (shell::quote(self.ensemble), shell::quote(self.journal));
        let flag = flag.map(|flag| format!(" {flag}")).unwrap_or_default();
        format!("{ensemble} {} {journal}{flag} 2>/dev/null || true", hooks::COMMAND)
    }

    /// Writes the rules, and returns the guard's shell line. Any failure of that refuses the tool's call, so that a
    /// rule is never passed over.
    pub(super) fn guard_command(&self, rules: &guard::Rules) -> io::Result<String> {
        let file = self.write(guard::FILE, serde_json::to_string(rules)?)?;
        Ok(format!("{} {} {} || exit 2", shell::quote(self.ensemble), guard::COMMAND, shell::quote(file)))
    }

    /// Whether the agent has that key, and its kind leaves it to the adapter.
    pub(super) fn adapts(&self, key: RoleKey) -> bool {
        self.role.keys.has(key) && self.kind.role_adapter(key).is_some()
    }

    /// All that a sandboxed agent may write to.
    pub(super) fn sandbox_folders(&self) -> Vec<PathBuf> {
        let usual = [self.cwd.to_owned(), "/tmp".into()].into_iter().chain(self.path_variable("TMPDIR"));
        usual.map(|folder| folder.canonicalize().unwrap_or(folder)).chain(self.role.writable.clone()).collect()
    }

    /// The folder with the user's files for that program.
    pub(super) fn home_of(&self, program: Program) -> Option<PathBuf> {
        adapter(program).home(&|key| self.path_variable(key))
    }

    pub(super) fn add_options(&mut self, options: impl IntoIterator<Item = String>) {
        self.argv.splice(self.options_at..self.options_at, options.into_iter().map(OsString::from));
    }

    /// The agent's `PATH`.
    pub(super) fn search_path(&self) -> Option<&OsStr> {
        self.env.get(OsStr::new("PATH")).map(OsString::as_os_str)
    }

    /// The path in one of the agent's variables, if that is set and not empty.
    pub(super) fn path_variable(&self, key: &str) -> Option<PathBuf> {
        self.env.get(OsStr::new(key)).filter(|value| !value.is_empty()).map(|value| self.cwd.join(value))
    }

    /// Writes a file in the launch's folder, and returns its path.
    pub(super) fn write(&self, name: &str, content: impl ToString) -> io::Result<String> {
        let path = self.folder.join(name);
        write_private(&path, &content.to_string()).map(|()| path.to_string_lossy().into_owned())
    }

    /// The same for a shell script.
    pub(super) fn write_script(&self, name: &str, lines: &str) -> io::Result<String> {
        let path = self.folder.join(name);
        write_executable(&path, format!("#!/bin/sh\n{lines}\n").as_bytes())?;
        Ok(path.to_string_lossy().into_owned())
    }
}

pub(super) fn cannot_honour(key: RoleKey, cause: impl std::fmt::Display) -> io::Error {
    io::Error::other(format!("its `{}` cannot take effect: {cause}", key.name()))
}

/// Gives the user what a program has saved in the folder of a launch that has ended.
pub fn hand_back(folder: &Path) -> io::Result<()> {
    Program::all().into_iter().try_for_each(|program| adapter(program).hand_back(folder))
}

/// Removes the folder of a launch whose processes have ended. What its program saved there goes to the user first.
pub fn remove_folder(folder: &Path) -> io::Result<()> {
    hand_back(folder)?;
    std::fs::remove_dir_all(folder)
}

/// Removes the variables that mark another agent's shell, if the team was applied from one.
pub fn leave_parent_agent(env: &mut Variables) {
    for program in Program::all() {
        adapter(program).undo_setup(env);
        let names = adapter(program).shell_variables();
        let is_named = |key: &str| {
            names.iter().any(|name| name.strip_suffix('*').map_or(key == *name, |start| key.starts_with(start)))
        };
        if names.first().is_some_and(|first| env.contains_key(OsStr::new(first))) {
            env.retain(|key, _| !key.to_str().is_some_and(is_named));
        }
    }
}
