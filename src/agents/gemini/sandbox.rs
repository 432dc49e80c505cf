//! Confines Gemini's commands with bubblewrap. In its own sandbox for tools, a worktree cannot commit. It runs each
//! command with the first `bash` on PATH, so that one is ensemble's. Its file tools keep to the workspace by
//! themselves.

use std::ffi::{OsStr, OsString};
use std::io;
use std::path::PathBuf;

use crate::agents::role::sandbox::BWRAP_OPTIONS;
use crate::agents::setup::{Setup, cannot_honour};
use crate::base::git;
use crate::base::shell::{self, find_program};
use crate::model::team::role::RoleKey;

const SHELL: &str = "sandbox/bash";
/// Set for a command that is confined already.
const INSIDE: &str = "ENSEMBLE_SANDBOXED";

pub fn shell(setup: &Setup<'_>) -> PathBuf {
    setup.folder.join(SHELL)
}

pub fn add(setup: &mut Setup<'_>) -> io::Result<()> {
    let path = setup.search_path().unwrap_or(OsStr::new("/usr/bin:/bin")).to_owned();
    let find = |name| {
        let missing = || cannot_honour(RoleKey::Sandbox, format!("{name} is not on PATH"));
        find_program(name, Some(&path), setup.cwd).map(shell::quote).ok_or_else(missing)
    };
    let (bwrap, bash) = (find("bwrap")?, find("bash")?);
    let bind = |option, path: PathBuf| format!(" {option} {0} {0}", shell::quote(path));
    let mut options = BWRAP_OPTIONS.join(" ");
    options.extend(setup.sandbox_folders().into_iter().map(|folder| bind("--bind-try", folder)));
    if let Some(common) = git::checkout(setup.cwd).worktree.and_then(|top| git::common_dir(&top)) {
        options.extend(["hooks", "config"].map(|name| bind("--ro-bind-try", common.join(name))));
    }
    // Hooks are run with bash too, but without that variable.
    let script = format!(
        "if [ -z \"$GEMINI_CLI_IN_SHELL\" ] || [ -n \"${INSIDE}\" ]; then exec {bash} \"$@\"; fi\n\
         exec {bwrap} {options} --setenv {INSIDE} 1 {bash} \"$@\""
    );
    setup.write_script(SHELL, &script)?;
    let mut first = OsString::from(setup.folder.join("sandbox"));
    first.extend([OsStr::new(":"), &path]);
    setup.env.insert("PATH".into(), first);
    setup.env.remove(OsStr::new(INSIDE));
    Ok(())
}
