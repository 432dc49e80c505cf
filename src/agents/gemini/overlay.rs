//! A home folder for one launch of Gemini, which takes extensions only from its home. Every entry but ensemble's
//! extension is a link to the user's own, so settings, logins and transcripts are read and written where they always are.

use std::ffi::OsStr;
use std::fs;
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use crate::agents::setup::Variables;
use crate::agents::transcript::{entries, file_name};

/// The overlay's name in the launch's folder.
pub const NAME: &str = "gemini-overlay";
/// The name of ensemble's extension in it.
pub const EXTENSION: &str = "ensemble-team";
/// Beside the overlay, a link to the home that it stands for.
const ORIGIN: &str = "gemini-origin";
const HOME_VARIABLE: &str = "GEMINI_CLI_HOME";
/// What that was before the overlay took its place.
const USERS_VARIABLE: &str = "ENSEMBLE_GEMINI_HOME";
/// Gemini writes these through a link, so each gets one even if the user has no such file yet.
const FILES: [&str; 8] = [
    "settings.json",
    "GEMINI.md",
    "oauth_creds.json",
    "google_accounts.json",
    "gemini-credentials.json",
    "mcp-oauth-tokens.json",
    "trusted_hooks.json",
    "installation_id",
];
/// It cannot make a folder through a link, and would make these at its start anyway.
const FOLDERS: [&str; 2] = ["tmp", "history"];

/// The folder that holds the user's `.gemini`, for a process in an overlay too.
pub fn users_home(variable: &dyn Fn(&str) -> Option<PathBuf>) -> Option<PathBuf> {
    match variable(HOME_VARIABLE) {
        Some(home) if home.ends_with(NAME) => variable(USERS_VARIABLE),
        home => home,
    }
    .or_else(|| variable("HOME"))
}

/// Links the user's files into the overlay, which already has the extension, and leads Gemini there.
pub fn enter(folder: &Path, home: &Path, env: &mut Variables) -> io::Result<()> {
    let (overlay, own) = (folder.join(NAME), home.join(".gemini"));
    for name in FOLDERS {
        // In a home that cannot be written, Gemini gets them in the overlay.
        let _ = fs::create_dir_all(own.join(name));
    }
    symlink(home, folder.join(ORIGIN))?;
    // Gemini expands `~` to its home too.
    link(&overlay, entries(home))?;
    // A link to another Gemini's lock would outlast it.
    let lasting = entries(&own).into_iter().filter(|entry| !file_name(entry).ends_with(".lock"));
    link(&overlay.join(".gemini"), lasting.chain(FILES.map(|name| own.join(name))))?;
    link(&overlay.join(".gemini/extensions"), entries(&own.join("extensions")))?;

    // It would replace the link to this file with a file of its own.
    env.entry("GEMINI_CLI_TRUSTED_FOLDERS_PATH".into()).or_insert(own.join("trustedFolders.json").into());
    if env.insert(HOME_VARIABLE.into(), overlay.into()).is_some() {
        env.insert(USERS_VARIABLE.into(), home.into());
    }
    Ok(())
}

/// A name that the folder already has stays as it is.
fn link(folder: &Path, targets: impl IntoIterator<Item = PathBuf>) -> io::Result<()> {
    for target in targets {
        match symlink(&target, folder.join(target.file_name().unwrap_or_default())) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
            _ => {}
        }
    }
    Ok(())
}

/// Takes variables that were inherited from a Gemini agent out of its overlay, which ends with that agent.
pub fn leave(env: &mut Variables) {
    if env.get(OsStr::new(HOME_VARIABLE)).is_some_and(|home| Path::new(home).ends_with(NAME)) {
        env.remove(OsStr::new(HOME_VARIABLE));
        let users = env.remove(OsStr::new(USERS_VARIABLE));
        env.extend(users.map(|home| (HOME_VARIABLE.into(), home)));
    }
}

/// Puts what Gemini has made in the overlay where it would have made it, unless the user has that by now.
pub fn hand_back(folder: &Path) -> io::Result<()> {
    let Ok(home) = fs::read_link(folder.join(ORIGIN)) else { return Ok(()) };
    copy_missing(&folder.join(NAME), &home)
}

fn copy_missing(from: &Path, to: &Path) -> io::Result<()> {
    for entry in entries(from).into_iter().filter(|entry| !entry.is_symlink() && file_name(entry) != EXTENSION) {
        let target = to.join(entry.file_name().unwrap_or_default());
        if entry.is_dir() {
            copy_missing(&entry, &target)?;
        } else if entry.is_file() && !target.exists() {
            fs::create_dir_all(to)?;
            fs::copy(&entry, &target)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_gemini_saves_in_an_overlay_reaches_the_user_and_replaces_nothing() {
        let (home, folder) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let (own, inside) = (home.path().join(".gemini"), folder.path().join(NAME).join(".gemini"));
        fs::create_dir_all(own.join("extensions/theirs")).unwrap();
        fs::write(own.join("state.json"), "the user's").unwrap();
        fs::create_dir_all(inside.join("extensions/ensemble-team")).unwrap();
        fs::write(inside.join("extensions/ensemble-team/gemini-extension.json"), "{}").unwrap();
        let mut env = Variables::from([(HOME_VARIABLE.into(), home.path().into())]);
        let before = env.clone();
        enter(folder.path(), home.path(), &mut env).unwrap();
        assert!(inside.join("extensions/theirs").is_dir());
        assert_eq!(users_home(&|key| env.get(OsStr::new(key)).map(PathBuf::from)).unwrap(), home.path());

        fs::write(inside.join("oauth_creds.json"), "a login").unwrap();
        assert_eq!(fs::read_to_string(own.join("oauth_creds.json")).unwrap(), "a login");
        fs::create_dir(inside.join("policies")).unwrap();
        fs::write(inside.join("policies/auto-saved.toml"), "a rule").unwrap();
        fs::remove_file(inside.join("state.json")).unwrap();
        fs::write(inside.join("state.json"), "the agent's").unwrap();
        crate::agents::setup::remove_folder(folder.path()).unwrap();
        assert_eq!(fs::read_to_string(own.join("policies/auto-saved.toml")).unwrap(), "a rule");
        assert_eq!(fs::read_to_string(own.join("state.json")).unwrap(), "the user's");
        assert_eq!(entries(&own.join("extensions")), [own.join("extensions/theirs")]);

        leave(&mut env);
        assert_eq!(env[OsStr::new(HOME_VARIABLE)], before[OsStr::new(HOME_VARIABLE)]);
    }
}
