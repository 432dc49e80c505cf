//! How an agent is launched. Any difference between two specs means a restart.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::change::{Change, paired};
use super::role::{Role, SKILL_FILE};
use crate::base::digest::digest_json;
use crate::base::names::Location;
use crate::base::shell;
use crate::base::text::list;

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
    /// Its ports by name. They have no numbers in a review.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub ports: BTreeMap<String, Option<u16>>,
}

impl Spec {
    /// A hash of what a conversation is tied to, then one of the whole spec. It is all that a pane's mark holds.
    pub fn fingerprint(&self) -> String {
        let folder = self.worktree.as_ref().map_or(self.cwd.clone(), |tree| format!("{}\0{tree}", self.cwd));
        let folder = self.host.as_ref().map_or(folder.clone(), |host| format!("{folder}\0\0{host}"));
        format!("{}-{}", &digest_json(&(&self.kind, folder))[..8], digest_json(self))
    }

    /// The variables for the ports that have a number.
    pub fn port_variables(&self) -> impl Iterator<Item = (OsString, OsString)> {
        self.ports.iter().filter_map(|(name, port)| Some((name.into(), port.as_ref()?.to_string().into())))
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
        let mut changes: Vec<Change> =
            shown.filter_map(|((key, from), (_, to))| Change::shown(key, from, to)).collect();
        let [from, to] = [old, self].map(Spec::hidden_keys);
        changes.extend(paired(&from, &to).filter_map(|(key, from, to)| Change::hidden(key.clone(), from, to)));
        changes.extend(self.content_changes(old));
        let [from, to] = [old, self].map(|spec| &spec.role.mcp);
        for (name, from, to) in paired(from, to) {
            changes.extend(Change::shown(
                &format!("mcp.{name}"),
                from.map(ToString::to_string),
                to.map(ToString::to_string),
            ));
        }
        changes
    }

    /// The keys whose values a plan shows on one line.
    fn shown_keys(&self) -> [(&'static str, Option<String>); 14] {
        let words = |words: &[String]| (!words.is_empty()).then(|| shell::join(words));
        let listed = |items: &[String]| (!items.is_empty()).then(|| format!("[{}]", list(items)));
        let port = |(name, port): (&String, &Option<u16>)| port.map_or(name.clone(), |port| format!("{name}={port}"));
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
            ("allow", listed(&self.role.allow)),
            ("deny", listed(&self.role.deny)),
            ("effort", self.role.effort.map(|effort| effort.to_string())),
            ("sandbox", self.role.sandbox.then(|| "true".to_owned())),
            ("ports", listed(&self.ports.iter().map(port).collect::<Vec<_>>())),
        ]
    }

    /// The hash of each value that may be secret, by its key in the manifest.
    pub fn hidden_keys(&self) -> BTreeMap<String, &String> {
        let mut env: BTreeMap<&String, &String> =
            self.env.iter().filter(|(key, _)| !self.ports.contains_key(*key)).collect();
        let mut keys = BTreeMap::new();
        for (name, server) in &self.role.mcp {
            let (table, variables) = server.variables();
            let hash = |(key, variable)| Some((format!("mcp.{name}.{table}.{key}"), env.remove(variable)?));
            keys.extend(variables.iter().filter_map(hash));
        }
        keys.extend(env.into_iter().map(|(key, hash)| (format!("env.{key}"), hash)));
        keys
    }

    fn content_changes(&self, old: &Spec) -> Vec<Change> {
        let (old, new) = (&old.role, &self.role);
        let mut changes =
            vec![Change::of_content("instructions".into(), old.instructions.as_ref(), new.instructions.as_ref())];
        for (name, from, to) in paired(&old.skills, &new.skills) {
            if let Some((from, to)) = from.zip(to) {
                let files = paired(&from.files, &to.files);
                changes.extend(
                    files.map(|(file, from, to)| Change::of_content(format!("skills.{name}/{file}"), from, to)),
                );
            } else {
                let [from, to] = [from, to].map(|skill| skill?.files.get(SKILL_FILE));
                changes.push(Change::of_content(format!("skills.{name}"), from, to));
            }
        }
        let files = paired(&old.files, &new.files);
        changes.extend(files.map(|(file, from, to)| Change::of_content(format!("files.{file}"), from, to)));
        changes.into_iter().flatten().collect()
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
}
