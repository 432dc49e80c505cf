//! `git add -A` fails on the placeholders in Claude's sandbox, so the agent's git is told to ignore them.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use crate::agents::setup::Setup;
use crate::base::sandbox_placeholders::{IN_EACH_FOLDER, IN_ITS_FOLDER};
use crate::base::{child, git};

pub fn hide_from_git(setup: &mut Setup<'_>) -> io::Result<()> {
    let Some(top) = git::checkout(setup.cwd).worktree else { return Ok(()) };
    // git reads only one such file, so this one begins as the user's.
    let own = users_ignore_file(setup).and_then(|file| std::fs::read(top.join(file)).ok()).unwrap_or_default();
    let mut patterns = vec![String::from_utf8_lossy(&own).into_owned()];
    let inner = setup.cwd.strip_prefix(&top).unwrap_or(Path::new(""));
    patterns.extend(IN_ITS_FOLDER.split(' ').map(|name| pattern(inner, name)));
    for folder in inner.ancestors() {
        patterns.extend(IN_EACH_FOLDER.split(' ').map(|name| pattern(folder, name)));
    }
    let file = setup.write("git-ignore", patterns.join("\n"))?;

    let count = setup.env.get(OsStr::new("GIT_CONFIG_COUNT")).and_then(|count| count.to_str()?.parse().ok());
    let count: u64 = count.unwrap_or(0);
    setup.env.extend([
        (format!("GIT_CONFIG_KEY_{count}").into(), "core.excludesFile".into()),
        (format!("GIT_CONFIG_VALUE_{count}").into(), file.into()),
        ("GIT_CONFIG_COUNT".into(), count.saturating_add(1).to_string().into()),
    ]);
    Ok(())
}

/// Matches that one path from the top of the checkout.
fn pattern(folder: &Path, name: &str) -> String {
    let path = Path::new("/").join(folder).join(name).to_string_lossy().into_owned();
    path.chars().flat_map(|c| "*?[\\".contains(c).then_some('\\').into_iter().chain([c])).collect()
}

fn users_ignore_file(setup: &Setup<'_>) -> Option<PathBuf> {
    let mut git = Command::new("git");
    git.args(["config", "--path", "core.excludesFile"]).current_dir(setup.cwd).env_clear().envs(setup.env.iter());
    if let Ok(output) = child::query(&mut git, b"", Duration::from_secs(60))
        && output.status.success()
    {
        return Some(OsStr::from_bytes(output.stdout.trim_ascii_end()).into());
    }
    let config = setup.path_variable("XDG_CONFIG_HOME").or_else(|| Some(setup.path_variable("HOME")?.join(".config")));
    Some(config?.join("git/ignore"))
}
