//! The one private file that holds what later starts need: each agent's inherited and declared variables.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::TeamDir;
use crate::base::error::Result;
use crate::base::git;
use crate::base::names::AgentName;
use crate::base::os_text::{decode, encode};
use crate::base::text::{without_controls, without_escapes};
use crate::model::secrets::without_secrets;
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
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Entry {
    inherited: usize,
    declared: BTreeMap<String, String>,
}

pub(super) fn file(dir: &TeamDir) -> PathBuf {
    dir.path().join("environment.json")
}

/// An `apply` from a git hook or alias has variables that would tie every git command to the user's checkout.
fn decoded(inherited: &BTreeMap<String, String>) -> Variables {
    let is_git_local = |key: &str| git::REPOSITORY_VARIABLES.contains(&key) || git::SETTING_VARIABLES.contains(&key);
    inherited.iter().filter(|(key, _)| !is_git_local(key)).map(|(key, value)| (decode(key), decode(value))).collect()
}

/// Its name says that it is a secret, or it is an address with a password.
fn is_telling(key: &str, value: &str) -> bool {
    const WORDS: [&str; 6] = ["KEY", "TOKEN", "SECRET", "PASS", "CREDENTIAL", "AUTH"];
    let key = key.to_uppercase();
    (WORDS.iter().any(|word| key.contains(word)) && !key.ends_with("_MODE") && !key.contains("AUTHOR_"))
        || value.split_once("://").is_some_and(|(_, rest)| rest.contains('@'))
}

/// It describes the user's session, the checkout or a CI job.
fn is_open(key: &str, value: &str) -> bool {
    const NAMES: [&str; 8] = ["USER", "LOGNAME", "HOSTNAME", "LANG", "LANGUAGE", "EDITOR", "VISUAL", "PAGER"];
    value.len() < 8
        || value.starts_with('/')
        || NAMES.contains(&key)
        || ["LC_", "XDG_", "GITHUB_", "RUNNER_", "CI_"].iter().any(|start| key.starts_with(start))
        || ["_ENV", "_MODE", "BRANCH"].iter().any(|end| key.ends_with(end))
}

/// The end of a command's output, without the team's secrets.
pub fn quote_output(mut file: File, secrets: &[String]) -> String {
    const MOST_BYTES: u64 = 8 << 10;
    let (length, mut bytes) = (file.metadata().map_or(0, |metadata| metadata.len()), Vec::new());
    let _ = file
        .seek(SeekFrom::Start(length.saturating_sub(MOST_BYTES)))
        .and_then(|_| file.take(MOST_BYTES).read_to_end(&mut bytes));
    let text = without_controls(&without_escapes(&String::from_utf8_lossy(&bytes)));
    // A line that was cut may hold the rest of a secret.
    let whole = if length > MOST_BYTES { text.split_once('\n').map_or("", |(_, rest)| rest) } else { &text };
    without_secrets(whole, secrets)
}

impl Environments {
    pub fn read(dir: &TeamDir) -> Environments {
        std::fs::read(file(dir)).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default()
    }

    pub fn exist(dir: &TeamDir) -> bool {
        file(dir).exists()
    }

    pub fn write(&self, dir: &TeamDir) -> Result<()> {
        super::replace_private(&file(dir), &serde_json::to_vec(self).unwrap_or_default())
    }

    /// The same with new declared values. Agents that are new or `starting` inherit `ours`; the rest keep what they had.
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
        let ours_token =
            ours.get(std::ffi::OsStr::new("ENSEMBLE_TOKEN")).map(|token| token.to_string_lossy().into_owned());
        let ours: BTreeMap<String, String> =
            ours.iter().filter(|(key, _)| passes(key)).map(|(key, value)| (encode(key), encode(value))).collect();
        // Old secrets may still be in messages, or on the screen of an agent whose restart is held back.
        let mut next = Environments {
            inherited: vec![ours.clone()],
            secrets: secrets | &self.secrets,
            webhooks: self.webhooks.clone(),
            ..Environments::default()
        };
        next.secrets.extend(self.inherited_values(is_telling).chain(ours_token));
        for (name, declared) in declared {
            let kept =
                self.agents.get(name).filter(|_| !starting(name)).and_then(|entry| self.inherited.get(entry.inherited));
            let own = kept.unwrap_or(&ours);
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

    pub fn declared_for(&self, agent: &AgentName) -> Option<&BTreeMap<String, String>> {
        Some(&self.agents.get(agent)?.declared)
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

    /// Values to hide where an agent's screen is quoted, longest first. Short ones would hide ordinary words, and
    /// paths and the variables that describe the user's session would hide what went wrong.
    pub fn secret_values(&self) -> Vec<String> {
        let inherited = self.inherited_values(|key, value| is_telling(key, value) || !is_open(key, value));
        let declared = self
            .agents
            .values()
            .flat_map(|entry| &entry.declared)
            .filter(|(key, value)| is_telling(key, value))
            .map(|(_, value)| value.clone());
        let all: BTreeSet<String> = inherited.chain(declared).chain(self.secrets.iter().cloned()).collect();
        let mut values: Vec<String> =
            all.iter().flat_map(|value| value.lines()).filter(|line| line.len() >= 6).map(str::to_owned).collect();
        values.sort_by_key(|value| std::cmp::Reverse(value.len()));
        values
    }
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
        assert_eq!(
            apply(&apply(&Default::default(), "old-key"), "newer-key").secret_values(),
            ["newer-key", "the-token", "old-key"]
        );
    }

    #[test]
    fn links_to_conversations_go_and_other_links_stay() {
        let redacted = |text| crate::model::secrets::redacted(text, &["hunter22".into()]);
        assert_eq!(
            redacted(
                "[a](https://claude.ai/code/session_01AB), chatgpt.com/c/1-2. hunter22 HTTPS://G.CO/gemini/share/x?y=1"
            ),
            "[a]([private link]), [private link]. [secret] [private link]"
        );
        let public = "https://claude.ai/download https://chatgpt.com/codex https://example.com/share/1";
        assert_eq!(redacted(public), public);
    }
}
