//! What a tmuxinator or tmuxp file describes, with everything inherited handed down to the panes.

use std::path::{Component, Path, PathBuf};

use indexmap::IndexMap;

use super::notes::Located;

#[derive(Default)]
pub struct Session {
    pub name: Option<Located>,
    pub socket: Option<Located>,
    pub folder: Folder,
    pub env: Environment,
    pub windows: Vec<Window>,
}

pub struct Window {
    pub name: Option<Located>,
    /// A preset's name, or tmux's layout string.
    pub layout: Located,
    /// The main pane's share of the window in percent, in the presets that have one.
    pub main_share: Option<u32>,
    pub panes: Vec<Pane>,
}

#[derive(Default)]
pub struct Pane {
    pub title: Option<Located>,
    pub folder: Folder,
    /// These outrank the session's variables.
    pub env: Environment,
    /// What runs in place of the user's shell.
    pub shell: Option<Located>,
    /// Typed in this order.
    pub commands: Vec<Located>,
    /// Whether it has any but those that it inherits.
    pub has_own_commands: bool,
}

/// The values are the manifest's templates.
pub type Environment = IndexMap<String, String>;

/// A path from the manifest's folder, from `~` or from `/`. Empty for the manifest's folder itself.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Folder {
    pub path: String,
    /// Only a shell can resolve it.
    pub has_variables: bool,
}

impl Folder {
    pub fn join(&self, path: &str) -> Folder {
        let base = if path.starts_with(['/', '~']) { &Folder::default() } else { self };
        let joined = Path::new(&base.path).join(path);
        let tidy: PathBuf = joined.components().filter(|part| *part != Component::CurDir).collect();
        Folder { path: tidy.to_string_lossy().into_owned(), has_variables: base.has_variables }
    }

    /// The command that takes a shell there, with only its variables expanded.
    pub fn cd_command(&self) -> String {
        let path = self.path.strip_prefix("~/").map_or(self.path.clone(), |rest| format!("$HOME/{rest}"));
        let escaped = path.replace('\\', r"\\").replace('"', r#"\""#).replace('`', r"\`").replace("$(", r"\$(");
        format!("cd \"{escaped}\"")
    }
}
