//! The one private file that holds what later starts need: each agent's inherited and declared variables.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::TeamDir;
use crate::base::error::{Error, Result};
use crate::base::git;
use crate::base::names::AgentName;
use crate::base::os_text::{decode, encode};
use crate::base::text::{without_controls, without_escapes};
use crate::model::secrets::variables::{self, is_credential, is_inherited_secret, is_marked_secret};
use crate::model::secrets::{Redacted, Secrets};
use crate::model::team::Agent;
use crate::model::team::fallback::FallbackValues;
use crate::model::team_info::TeamInfo;
use crate::store::TeamInfoFile;
use crate::sys::process::launch::PANE_VARIABLES;

pub type Variables = BTreeMap<OsString, OsString>;

/// Variables of the calling terminal, shell and ensemble, which would mislead an agent in a pane.
const NOT_INHERITED: [&str; 24] = [
    "COLUMNS",
    "LINES",
    "TERMCAP",
    "PWD",
    "OLDPWD",
    "SHLVL",
    "_",
    "STY",
    "WINDOWID",
    "VTE_VERSION",
    "WT_SESSION",
    "TERM_SESSION_ID",
    "ITERM_SESSION_ID",
    "KITTY_WINDOW_ID",
    "WEZTERM_PANE",
    "GPG_TTY",
    "ENSEMBLE_TEAM",
    "ENSEMBLE_AGENT",
    "ENSEMBLE_LAUNCH",
    "ENSEMBLE_LOG",
    "ENSEMBLE_TOKEN",
    "ENSEMBLE_MIN_COLS",
    "ENSEMBLE_MIN_ROWS",
    "ENSEMBLE_MAX_COLUMNS",
];

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Environments {
    /// Percent-encoded, those of the last `apply` first. Agents that one `apply` started share one.
    inherited: Vec<BTreeMap<String, String>>,
    agents: BTreeMap<AgentName, Entry>,
    /// The declared values that came from the environment or an env file.
    secrets: BTreeSet<String>,
    /// The variables that webhooks use.
    #[serde(default)]
    webhooks: BTreeMap<String, String>,
    /// The declared values of agents' fallback roles.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    fallbacks: FallbackValues,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Entry {
    /// An index into `Environments::inherited`.
    inherited: usize,
    declared: BTreeMap<String, String>,
}

pub(super) fn file(dir: &TeamDir) -> PathBuf {
    dir.path().join("environment.json")
}

/// An empty file, which tells a list that was removed on purpose from one that is lost.
pub(super) fn removal_marker(dir: &TeamDir) -> PathBuf {
    dir.path().join("environment.removed")
}

/// An `apply` from a git hook or alias has variables that would tie every git command to the user's checkout.
fn decoded(inherited: &BTreeMap<String, String>) -> Variables {
    let is_git_local = |key: &str| git::REPOSITORY_VARIABLES.contains(&key) || git::SETTING_VARIABLES.contains(&key);
    inherited.iter().filter(|(key, _)| !is_git_local(key)).map(|(key, value)| (decode(key), decode(value))).collect()
}

/// The home folder of a process with these variables, else this process's.
pub fn home_of(variables: &Variables) -> PathBuf {
    variables.get(OsStr::new("HOME")).map(PathBuf::from).or_else(std::env::home_dir).unwrap_or_default()
}

/// The end of a command's output, without the team's secrets.
pub fn quote_output(mut file: File, secrets: &Secrets) -> Redacted {
    const MAX_BYTES: u64 = 8 << 10;
    let (length, mut bytes) = (file.metadata().map_or(0, |metadata| metadata.len()), Vec::new());
    let _ = file
        .seek(SeekFrom::Start(length.saturating_sub(MAX_BYTES)))
        .and_then(|_| file.take(MAX_BYTES).read_to_end(&mut bytes));
    let text = without_controls(&without_escapes(&String::from_utf8_lossy(&bytes)));
    // A line that was cut may hold the rest of a secret.
    let whole = if length > MAX_BYTES { text.split_once('\n').map_or("", |(_, rest)| rest) } else { &text };
    secrets.redact(whole)
}

impl TeamDir {
    /// The team's list of secrets. It is unknown if its file is missing or damaged.
    pub fn secrets(&self) -> Secrets {
        Environments::try_read(self).map_or(Secrets::unknown(), |all| all.secrets())
    }

    /// The team's secrets, or this process's if those are unknown. For text that must not be withheld, and for a team
    /// that is down or on a host.
    pub fn secrets_or_own(&self) -> Secrets {
        Environments::try_read(self).unwrap_or_else(Environments::own).secrets()
    }
}

impl Environments {
    /// Empty if the file is missing or damaged.
    pub fn read(dir: &TeamDir) -> Environments {
        Environments::try_read(dir).unwrap_or_default()
    }

    /// `None` if the file is missing or damaged. Every `apply` stores what it inherits, so a file without that counts
    /// as damaged.
    pub fn try_read(dir: &TeamDir) -> Option<Environments> {
        let stored: Environments = serde_json::from_slice(&dir.disk.read(&file(dir)).ok()?).ok()?;
        (!stored.inherited.is_empty()).then_some(stored)
    }

    /// Whether `down` or `gc` has removed the file. An earlier release left no marker.
    pub fn were_removed(dir: &TeamDir) -> bool {
        let is_down = || TeamInfo::read(dir).is_ok_and(|info| info.is_some_and(|info| !info.is_up()));
        !Environments::exist(dir) && (dir.disk.stamp(&removal_marker(dir)).is_some() || is_down())
    }

    /// Why an agent for which nothing is stored cannot be launched.
    pub fn missing() -> Error {
        Error::failed("its stored environment is gone; `ensemble apply` stores it again")
    }

    pub fn exist(dir: &TeamDir) -> bool {
        dir.disk.stamp(&file(dir)).is_some()
    }

    pub fn write(&self, dir: &TeamDir) -> Result<()> {
        dir.disk.replace(&file(dir), &serde_json::to_vec(self).unwrap_or_default())?;
        let _ = dir.disk.remove(&removal_marker(dir));
        Ok(())
    }

    /// A copy with new declared values. Agents that are new or `starting` inherit `ours`; the rest keep what they had.
    pub fn updated(
        &self,
        ours: &Variables,
        declared: &BTreeMap<AgentName, BTreeMap<String, String>>,
        secrets: &BTreeSet<String>,
        starting: impl Fn(&AgentName) -> bool,
    ) -> Environments {
        let passes = |key: &OsString| {
            key.to_str().is_none_or(|key| !NOT_INHERITED.contains(&key) && !PANE_VARIABLES.contains(&key))
        };
        let ours_token = ours.get(OsStr::new("ENSEMBLE_TOKEN")).map(|token| token.to_string_lossy().into_owned());
        let ours: BTreeMap<String, String> =
            ours.iter().filter(|(key, _)| passes(key)).map(|(key, value)| (encode(key), encode(value))).collect();
        // Old secrets may still be in messages, or on the screen of an agent whose restart is held back.
        let mut next = Environments {
            inherited: vec![ours.clone()],
            secrets: secrets | &self.secrets,
            webhooks: self.webhooks.clone(),
            fallbacks: self.fallbacks.clone(),
            ..Environments::default()
        };
        next.secrets.extend(self.inherited_values(is_marked_secret).chain(ours_token));
        for (name, declared) in declared {
            let own = match self.agents.get(name) {
                Some(entry) if !starting(name) => self.inherited.get(entry.inherited).unwrap_or(&ours),
                _ => &ours,
            };
            let inherited = next.inherited.iter().position(|other| other == own).unwrap_or_else(|| {
                next.inherited.push(own.clone());
                next.inherited.len() - 1
            });
            next.agents.insert(name.clone(), Entry { inherited, declared: declared.clone() });
        }
        next
    }

    /// This process's own, which is what agents on a host inherit. It is stored nowhere.
    pub fn own() -> Environments {
        Environments::default().updated(&std::env::vars_os().collect(), &BTreeMap::new(), &BTreeSet::new(), |_| true)
    }

    /// Like `own().credentials()`, at less cost, since every command needs them.
    pub fn own_credentials() -> Secrets {
        let all = std::env::vars_os().map(|(key, value)| [key, value].map(|text| text.to_string_lossy().into_owned()));
        searchable(all.filter(|[key, value]| is_credential(key, value)).map(|[_, value]| value))
    }

    pub fn declared_for(&self, agent: &AgentName) -> Option<&BTreeMap<String, String>> {
        Some(&self.agents.get(agent)?.declared)
    }

    /// Like `declared_for`, but the values of its fallback role if it is to run as one.
    pub fn declared_as(&self, name: &AgentName, agent: &Agent) -> Option<&BTreeMap<String, String>> {
        agent.runs_as.as_ref().map_or_else(|| self.declared_for(name), |role| self.fallbacks.get(name)?.get(role))
    }

    /// Earlier roles stay, for an agent that still runs as one.
    pub fn with_fallbacks(mut self, values: &FallbackValues) -> Environments {
        for (name, roles) in values {
            self.fallbacks.entry(name.clone()).or_default().extend(roles.clone());
        }
        self
    }

    /// Replaces the declared values of an agent that has some.
    pub fn redeclare(&mut self, agent: &AgentName, declared: &BTreeMap<String, String>, secrets: &BTreeSet<String>) {
        if let Some(entry) = self.agents.get_mut(agent) {
            entry.declared.clone_from(declared);
            self.secrets.extend(secrets.iter().cloned());
        }
    }

    /// Earlier values stay, for events that are still on their way.
    pub fn with_webhooks(mut self, values: &BTreeMap<String, String>) -> Environments {
        self.webhooks.extend(values.clone());
        self
    }

    /// For what runs on behalf of the whole team: the variables of an `apply`, and the newest of those for webhooks.
    pub fn of_team(&self) -> Variables {
        let inherited = self.inherited.first().into_iter().flatten().map(|(key, value)| (decode(key), decode(value)));
        inherited.chain(self.webhooks.iter().map(|(key, value)| (key.into(), value.into()))).collect()
    }

    pub fn inherited_by(&self, agent: &AgentName) -> Option<Variables> {
        let inherited =
            self.agents.get(agent).map_or(self.inherited.first(), |entry| self.inherited.get(entry.inherited))?;
        Some(decoded(inherited))
    }

    /// What a check or a hook inherits.
    pub fn of_last_apply(&self) -> Variables {
        self.inherited.first().map(decoded).unwrap_or_default()
    }

    fn inherited_values(&self, which: fn(&str, &str) -> bool) -> impl Iterator<Item = String> {
        let all =
            self.inherited.iter().flatten().map(|(key, value)| (key, decode(value).to_string_lossy().into_owned()));
        all.filter(move |(key, value)| which(key, value)).map(|(_, value)| value)
    }

    fn declared_values(&self, which: fn(&str, &str) -> bool) -> impl Iterator<Item = String> {
        let all = self
            .agents
            .values()
            .flat_map(|entry| &entry.declared)
            .chain(&self.webhooks)
            .chain(self.fallbacks.values().flat_map(BTreeMap::values).flatten());
        all.filter(move |(key, value)| which(key, value)).map(|(_, value)| value.clone())
    }

    /// What is hidden in the words of agents, users and other programs.
    pub fn secrets(&self) -> Secrets {
        let values = self.inherited_values(is_inherited_secret).chain(self.declared_values(is_marked_secret));
        searchable(values.chain(self.secrets.iter().cloned()))
    }

    /// What is hidden in ensemble's own words too.
    pub fn credentials(&self) -> Secrets {
        searchable(self.inherited_values(is_credential).chain(self.declared_values(is_credential)))
    }
}

/// The list that redacts these values, and the secret parts within them.
pub fn searchable(values: impl IntoIterator<Item = String>) -> Secrets {
    let values: BTreeSet<String> = values.into_iter().collect();
    Secrets::new(values.iter().flat_map(|value| variables::parts(value)))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_key_that_was_replaced_stays_secret_and_a_branch_is_none() {
        let apply = |old: &super::Environments, key: &str| {
            let ours = [("API_KEY", key), ("BRANCH", "fix-parser"), ("ENSEMBLE_TOKEN", "the-token")]
                .map(|(key, value)| (key.into(), value.into()));
            old.updated(&ours.into(), &Default::default(), &Default::default(), |_| true)
        };
        let secrets = apply(&apply(&Default::default(), "old-key"), "newer-key").secrets();
        assert_eq!(secrets.redact("newer-key the-token old-key fix-parser"), "[secret] [secret] [secret] fix-parser");
    }
}
