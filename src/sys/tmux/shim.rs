//! The `tmux` that is first on an agent's PATH: a link to ensemble, in a folder of its own in the team's.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use crate::base::shell::find_program;

pub const NAME: &str = "tmux";
const FOLDER: &str = "shims";
/// Codex runs commands in a login shell, whose profile may set PATH anew. Bash reads `BASH_ENV` after that.
const AFTER_LOGIN: &str = "if shopt -q login_shell; then PATH=${BASH_SOURCE%/*}:$PATH; fi\n";

fn is_shim_folder(folder: &Path) -> bool {
    folder.ends_with(FOLDER) && folder.ancestors().nth(2).is_some_and(|teams| teams.ends_with("teams"))
}

pub struct Shim {
    folder: PathBuf,
    /// The file for `BASH_ENV`.
    after_login: Option<PathBuf>,
}

impl Shim {
    /// `link` is the team's link to ensemble, relative to the team's folder.
    pub fn make(team_dir: &Path, link: &Path) -> Option<Shim> {
        let folder = team_dir.join(FOLDER);
        let script = folder.join("login.bash");
        // They may exist already.
        let _ = std::fs::DirBuilder::new().mode(0o700).create(&folder);
        let _ = std::os::unix::fs::symlink(Path::new("..").join(link), folder.join(NAME));
        let created = std::fs::File::options().write(true).create_new(true).mode(0o600).open(&script);
        let _ = created.and_then(|mut file| file.write_all(AFTER_LOGIN.as_bytes()));
        // Bash expands the variable's value.
        let is_plain = !script.as_os_str().as_encoded_bytes().iter().any(|byte| b"$`\\\"".contains(byte));
        let after_login = (is_plain && script.exists()).then_some(script);
        folder.join(NAME).exists().then_some(Shim { folder, after_login })
    }

    /// Puts it first on the PATH in `env`, in place of any other team's.
    pub fn put_first(&self, env: &mut BTreeMap<OsString, OsString>) {
        let Some(path) = env.get_mut(OsStr::new("PATH")) else { return };
        let others = std::env::split_paths(path).filter(|folder| !is_shim_folder(folder));
        let Ok(with_shim) = std::env::join_paths([self.folder.clone()].into_iter().chain(others)) else { return };
        *path = with_shim;
        let is_users = |file: &OsString| !Path::new(file).parent().is_some_and(is_shim_folder);
        if let Some(script) = &self.after_login
            && !env.get(OsStr::new("BASH_ENV")).is_some_and(is_users)
        {
            env.insert("BASH_ENV".into(), script.into());
        }
    }
}

/// The folder of the team whose shim is on this process's PATH.
pub fn team_dir() -> Option<PathBuf> {
    let folder = std::env::split_paths(&std::env::var_os("PATH")?).find(|folder| is_shim_folder(folder))?;
    folder.parent().map(Path::to_owned)
}

/// This process's PATH, without any shim.
pub fn plain_path() -> Option<OsString> {
    std::env::join_paths(std::env::split_paths(&std::env::var_os("PATH")?).filter(|folder| !is_shim_folder(folder)))
        .ok()
}

pub fn real_program() -> Option<PathBuf> {
    find_program(NAME, plain_path().as_deref(), &std::env::current_dir().unwrap_or_default())
}
