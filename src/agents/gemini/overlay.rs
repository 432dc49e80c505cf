//! A home folder for one launch of Gemini, which takes extensions only from its home. Every entry but ensemble's
//! extension is a link to the user's own, so settings, logins and transcripts are read and written where they always
//! are.

use std::ffi::OsStr;
use std::fs;
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::agents::files::{entries, file_name};
use crate::agents::setup::{Setup, Variables};

/// The overlay's name in the launch's folder.
pub const NAME: &str = "gemini-overlay";
/// The name of ensemble's extension in it.
pub const EXTENSION: &str = "ensemble-team";
/// Beside the overlay, a link to the home that it stands for.
const ORIGIN: &str = "gemini-origin";
/// Beside the overlay, if its settings are a changed copy of the user's, which must never take their place.
const COPIED_SETTINGS: &str = "gemini-settings-copied";
const HOME_VARIABLE: &str = "GEMINI_CLI_HOME";
/// Holds the user's own value of `HOME_VARIABLE` while that points at the overlay.
const USERS_VARIABLE: &str = "ENSEMBLE_GEMINI_HOME";
/// Gemini reads these and writes most of them through a link, so each gets one even if the user has no such file yet.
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
/// These are made in the user's home first, since Gemini cannot make a folder through a dangling link.
const FOLDERS: [&str; 2] = ["tmp", "history"];

/// The folder that holds the user's `.gemini`, for a process in an overlay too.
pub fn users_home(variable: &dyn Fn(&str) -> Option<PathBuf>) -> Option<PathBuf> {
    match variable(HOME_VARIABLE) {
        Some(home) if home.ends_with(NAME) => variable(USERS_VARIABLE),
        home => home,
    }
    .or_else(|| variable("HOME"))
}

/// Gives the overlay these settings instead of a link to the user's.
pub fn replace_settings(setup: &Setup<'_>, settings: &serde_json::Value) -> io::Result<()> {
    setup.write(COPIED_SETTINGS, "")?;
    setup.write(&format!("{NAME}/.gemini/settings.json"), settings).map(drop)
}

/// Links the user's files into the overlay, which already has the extension, and points Gemini at it.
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

/// Puts what Gemini has saved in the overlay where it would have saved it, unless the user's file has changed since the
/// launch began. It saves its settings by renaming a new file over the link.
pub fn hand_back(folder: &Path) -> io::Result<()> {
    let Ok(home) = fs::read_link(folder.join(ORIGIN)) else { return Ok(()) };
    let copy = folder.join(COPIED_SETTINGS).exists().then(|| folder.join(NAME).join(".gemini/settings.json"));
    copy_back(&folder.join(NAME), &home, folder.join(ORIGIN).symlink_metadata()?.modified()?, copy.as_deref())
}

fn copy_back(from: &Path, to: &Path, began: SystemTime, except: Option<&Path>) -> io::Result<()> {
    let is_saved = |entry: &PathBuf| !entry.is_symlink() && file_name(entry) != EXTENSION && except != Some(entry);
    for entry in entries(from).into_iter().filter(is_saved) {
        let target = to.join(entry.file_name().unwrap_or_default());
        if entry.is_dir() {
            copy_back(&entry, &target, began, except)?;
        } else if entry.is_file() && !target.metadata().and_then(|own| own.modified()).is_ok_and(|at| at >= began) {
            fs::create_dir_all(to)?;
            // The user's file may itself be a link, as into a repository of dotfiles.
            let target = target.canonicalize().unwrap_or(target);
            let draft = target.with_added_extension(EXTENSION);
            fs::copy(&entry, &draft)?;
            fs::rename(draft, target)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_gemini_saves_in_an_overlay_reaches_the_user_and_replaces_nothing_newer() {
        let (home, folder) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let (own, inside) = (home.path().join(".gemini"), folder.path().join(NAME).join(".gemini"));
        fs::create_dir_all(own.join("extensions/theirs")).unwrap();
        for file in [own.join("state.json"), home.path().join("dotfile")] {
            fs::File::create(file).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
        }
        symlink("../dotfile", own.join("settings.json")).unwrap();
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
        for name in ["state.json", "settings.json"] {
            fs::remove_file(inside.join(name)).unwrap();
            fs::write(inside.join(name), "the agent's").unwrap();
        }
        fs::write(own.join("state.json"), "the user's").unwrap();
        crate::agents::setup::remove_folder(folder.path()).unwrap();
        assert_eq!(fs::read_to_string(own.join("policies/auto-saved.toml")).unwrap(), "a rule");
        assert_eq!(fs::read_to_string(own.join("state.json")).unwrap(), "the user's");
        assert_eq!(fs::read_to_string(home.path().join("dotfile")).unwrap(), "the agent's");
        assert_eq!(entries(&own.join("extensions")), [own.join("extensions/theirs")]);

        leave(&mut env);
        assert_eq!(env[OsStr::new(HOME_VARIABLE)], before[OsStr::new(HOME_VARIABLE)]);
    }
}
