//! What an adapter adds to one launch. Its files go into a folder of the launch's own, never among the user's settings.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};

use super::private_file::write_private;
use super::{adapter, hooks};
use crate::base::shell;
use crate::model::kind::{Kind, Program};

pub(super) type Variables = BTreeMap<OsString, OsString>;

pub struct Setup<'a> {
    pub kind: &'a Kind,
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
    pub fn carry_out(mut self, program: Program) -> io::Result<()> {
        adapter(program).adjust(&mut self)?;
        // The programs' settings are text, and the state folder's name need not be.
        if self.kind.hooks != Some(false) && self.folder.to_str().is_some() && adapter(program).add_hooks(&mut self)? {
            write_private(self.journal, "")?;
        }
        Ok(())
    }

    /// It succeeds and prints nothing even once ensemble is gone, since a hook's failure can refuse a prompt.
    pub(super) fn hook_command(&self) -> String {
        self.hook_command_with("")
    }

    pub(super) fn hook_command_with(&self, flags: &str) -> String {
        let (ensemble, journal) = (shell::quote(self.ensemble), shell::quote(self.journal));
        format!("{ensemble} {} {journal}{flags} 2>/dev/null || true", hooks::COMMAND)
    }

    pub(super) fn add_options(&mut self, options: impl IntoIterator<Item = String>) {
        self.argv.splice(self.options_at..self.options_at, options.into_iter().map(OsString::from));
    }

    /// A variable that is set, and not empty.
    pub(super) fn path_variable(&self, key: &str) -> Option<PathBuf> {
        self.env.get(OsStr::new(key)).filter(|value| !value.is_empty()).map(|value| self.cwd.join(value))
    }

    /// Writes a file in the launch's folder, and returns its path.
    pub(super) fn write(&self, name: &str, content: impl ToString) -> io::Result<String> {
        let path = self.folder.join(name);
        write_private(&path, &content.to_string()).map(|()| path.to_string_lossy().into_owned())
    }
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

/// Removes what says that this is another agent's shell, if the team was applied from one.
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
