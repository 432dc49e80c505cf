//! How an agent is launched. Any difference between two specs means a restart.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::role::Role;
use crate::base::digest::digest_json;
use crate::base::names::Location;
use crate::base::shell;
use crate::base::text::one_line;

/// A list is run directly, a string by `sh -c`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Command {
    Shell(String),
    Direct(Vec<String>),
}

impl Command {
    pub fn argv(&self) -> Vec<String> {
        match self {
            Command::Shell(line) => vec!["/bin/sh".into(), "-c".into(), line.clone()],
            Command::Direct(words) => words.clone(),
        }
    }

    /// The program that it starts, if that can be told.
    pub fn program(&self) -> Option<String> {
        match self {
            Command::Shell(line) => shell::first_program(line),
            Command::Direct(words) => words.first().cloned(),
        }
    }
}

impl fmt::Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Command::Shell(line) => f.write_str(line),
            Command::Direct(words) => write!(f, "[{}]", shell::join(words)),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Permissions {
    Ask,
    Edits,
    All,
}

impl fmt::Display for Permissions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Permissions::Ask => "ask",
            Permissions::Edits => "edits",
            Permissions::All => "all",
        })
    }
}

/// Holds what the user wrote and none of the flags that ensemble adds, so that an upgrade restarts nobody.
/// For the same reason a new field must be left out of the JSON while it has its default.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Spec {
    pub kind: Option<String>,
    /// The agent's own command, else the one that the manifest gives its kind.
    pub command: Option<Command>,
    pub args: Vec<String>,
    pub model: Option<String>,
    /// Relative to the manifest's folder, or on a host to the home folder, unless it starts with `/` or `~`.
    pub cwd: String,
    /// A salted hash of each declared value.
    pub env: BTreeMap<String, String>,
    pub env_file: Vec<String>,
    pub permissions: Option<Permissions>,
    /// The name of its git worktree.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub worktree: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Location,
    #[serde(skip_serializing_if = "Role::is_empty")]
    pub role: Role,
}

/// One key whose value differs.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Change {
    pub key: String,
    #[serde(flatten)]
    pub edit: Edit,
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(untagged)]
pub enum Edit {
    Shown {
        from: Option<String>,
        to: Option<String>,
    },
    /// For a value that may be secret.
    Hidden {
        change: Hidden,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Hidden {
    Added,
    Changed,
    Removed,
}

impl Change {
    /// For a key of an agent that is new.
    pub fn as_new(&self) -> String {
        match &self.edit {
            Edit::Shown { to, .. } => one_line(&format!("{}: {}", self.key, to.as_deref().unwrap_or_default()), 2000),
            Edit::Hidden { .. } => one_line(&self.key, 200),
        }
    }

    pub fn hidden<T: PartialEq>(key: String, from: Option<T>, to: Option<T>) -> Option<Change> {
        let change = match (from, to) {
            (None, Some(_)) => Hidden::Added,
            (Some(_), None) => Hidden::Removed,
            (Some(from), Some(to)) if from != to => Hidden::Changed,
            _ => return None,
        };
        Some(Change { key, edit: Edit::Hidden { change } })
    }

    pub fn without_values(self) -> Option<Change> {
        match self.edit {
            Edit::Shown { from, to } => Change::hidden(self.key, from, to),
            Edit::Hidden { .. } => Some(self),
        }
    }

    pub fn shown(key: &str, from: Option<String>, to: Option<String>) -> Option<Change> {
        (from != to).then(|| Change { key: key.to_owned(), edit: Edit::Shown { from, to } })
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let colon = if matches!(self.edit, Edit::Shown { .. }) { ":" } else { "" };
        write!(f, "{}{colon} {}", one_line(&self.key, 200), self.edit)
    }
}

impl fmt::Display for Edit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Edit::Shown { from, to } => {
                // Long values are cut, so skip what they share: the difference must stay in view.
                let pairs = from.iter().zip(to).flat_map(|(from, to)| from.chars().zip(to.chars()));
                let shared = pairs.take_while(|(a, b)| a == b).count();
                let skip = if shared > 80 { shared - 30 } else { 0 };
                let show = |value: &Option<String>| match value {
                    None => "(unset)".to_owned(),
                    Some(text) if skip == 0 => one_line(text, 160),
                    Some(text) => format!("…{}", one_line(&text.chars().skip(skip).collect::<String>(), 160)),
                };
                write!(f, "{} -> {}", show(from), show(to))
            }
            Edit::Hidden { change: Hidden::Added } => f.write_str("added"),
            Edit::Hidden { change: Hidden::Changed } => f.write_str("changed"),
            Edit::Hidden { change: Hidden::Removed } => f.write_str("removed"),
        }
    }
}

impl Spec {
    /// A hash of what a conversation is tied to, then one of the whole spec. It is all that a pane's mark holds.
    pub fn fingerprint(&self) -> String {
        let folder = self.worktree.as_ref().map_or(self.cwd.clone(), |tree| format!("{}\0{tree}", self.cwd));
        let folder = self.host.as_ref().map_or(folder.clone(), |host| format!("{folder}\0\0{host}"));
        format!("{}-{}", &digest_json(&(&self.kind, folder))[..8], digest_json(self))
    }

    /// Whether a conversation that began under `fingerprint` can go on under this spec.
    pub fn continues(&self, fingerprint: &str) -> bool {
        fingerprint.split('-').next() == self.fingerprint().split('-').next()
    }

    pub fn changes_from(&self, old: &Spec) -> Vec<Change> {
        if self == old {
            return Vec::new();
        }
        let shown = old.shown_keys().into_iter().zip(self.shown_keys());
        let shown = shown.filter_map(|((key, from), (_, to))| Change::shown(key, from, to));
        let keys: BTreeSet<&String> = old.env.keys().chain(self.env.keys()).collect();
        let env = keys
            .into_iter()
            .filter_map(|key| Change::hidden(format!("env.{key}"), old.env.get(key), self.env.get(key)));
        shown.chain(env).collect()
    }

    /// Every key but `env`, with its value as a plan shows it.
    pub fn shown_keys(&self) -> [(&'static str, Option<String>); 9] {
        let words = |words: &[String]| (!words.is_empty()).then(|| shell::join(words));
        [
            ("kind", self.kind.clone()),
            ("command", self.command.as_ref().map(Command::to_string)),
            ("args", words(&self.args)),
            ("model", self.model.clone()),
            ("cwd", Some(self.cwd.clone()).filter(|cwd| !cwd.is_empty())),
            ("env_file", words(&self.env_file)),
            ("permissions", self.permissions.map(|level| level.to_string())),
            ("worktree", self.worktree.clone()),
            ("host", self.host.as_deref().map(str::to_owned)),
        ]
    }
}

/// A manifest's path made absolute: it starts from `folder`, and `~` is `home`.
pub fn locate(path: &str, folder: &Path, home: &Path) -> PathBuf {
    match path.strip_prefix('~') {
        Some("") => home.to_owned(),
        Some(rest) if rest.starts_with('/') => home.join(rest.trim_start_matches('/')),
        _ if path.is_empty() => folder.to_owned(),
        _ => folder.join(path),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hash_in_existing_pane_marks_stays_the_same() {
        let spec = Spec { kind: Some("claude".into()), model: Some("opus".into()), ..Spec::default() };
        assert_eq!(spec.fingerprint(), "ee8aafeb-fc76ddd40c0328d40dca4d31");
    }

    #[test]
    fn a_long_change_shows_the_part_that_differs() {
        let value = |end: &str| Some(format!("{} {end}", "x".repeat(500)));
        let text = Change::shown("command", value("old"), value("new")).unwrap().to_string();
        assert!(text.contains(" old -> ") && text.ends_with(" new") && text.len() < 120, "{text}");
    }
}
