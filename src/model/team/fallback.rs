//! The roles that an agent goes on with when its own account does not answer.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::spec::Spec;
use super::{Agent, Team};
use crate::base::digest::digest_json;
use crate::base::names::AgentName;

/// A variable with one of these in its name may choose the account.
const ACCOUNT_WORDS: [&str; 9] =
    ["KEY", "TOKEN", "HOME", "CONFIG_DIR", "URL", "CREDENTIALS", "PROFILE", "PROJECT", "_USE_"];
/// So may an argument with one of these.
const ACCOUNT_ARGUMENTS: [&str; 4] = ["profile", "provider", "--settings", "--oss"];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fallback {
    pub role: String,
    /// It has the agent's own folder, worktree, host and ports.
    pub spec: Spec,
    /// As `Agent::passed`.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub passed: BTreeSet<(String, String)>,
}

/// The agents that run as one of their fallbacks, each with that role.
pub type FallbackRoles = BTreeMap<AgentName, String>;

/// The declared variables of each agent, as each of its fallbacks.
pub type FallbackValues = BTreeMap<AgentName, BTreeMap<String, BTreeMap<String, String>>>;

impl Spec {
    /// A hash of the keys that choose the account. Specs with the same hash are taken to share one. In doubt the hashes
    /// differ, since a wrong match would pause an agent that could work.
    pub fn account(&self) -> String {
        let is_of_server =
            |key: &String| self.role.mcp.values().any(|server| server.variables().1.values().any(|own| own == key));
        let chooses = |key: &String| ACCOUNT_WORDS.iter().any(|word| key.contains(word)) && !is_of_server(key);
        let env: Vec<_> = self.env.iter().filter(|(key, _)| chooses(key)).collect();
        let has_choice = |word: &String| word == "-p" || ACCOUNT_ARGUMENTS.iter().any(|own| word.contains(own));
        let args = self.args.iter().any(has_choice).then_some(&self.args);
        digest_json(&(&self.kind, &self.command, &self.host, env, args))
    }
}

impl Agent {
    pub fn fallback(&self, role: &str) -> Option<&Fallback> {
        self.fallbacks.iter().find(|fallback| fallback.role == role)
    }

    /// Its own, then those of its fallbacks.
    pub fn specs(&self) -> impl Iterator<Item = &Spec> {
        std::iter::once(&self.spec).chain(self.fallbacks.iter().map(|fallback| &fallback.spec))
    }
}

impl Team {
    /// The team with these agents launched as their fallbacks. It is planned and launched from, and never stored.
    /// `None` if that is this team.
    pub fn with_fallbacks(&self, roles: &FallbackRoles) -> Option<Team> {
        let mut team = (!roles.is_empty()).then(|| self.clone())?;
        for (name, role) in roles {
            if let Some(agent) = team.agents.get_mut(name)
                && let Some(fallback) = agent.fallback(role)
            {
                (agent.spec, agent.runs_as) = (fallback.spec.clone(), Some(role.clone()));
            }
        }
        Some(team)
    }
}
