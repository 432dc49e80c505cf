//! Phases: which agents live when, and what they are told.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Team;
use super::spec::Command;
use crate::base::names::AgentName;
use crate::base::text::without_controls;
use crate::base::{template, time};

pub const USUAL_ROUNDS: u32 = 3;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Phase {
    pub agents: Vec<AgentName>,
    /// As written: its results are known only when it is sent.
    pub prompt: Option<String>,
    pub check: Option<Command>,
    pub check_in: Option<AgentName>,
    #[serde(with = "time::as_optional_text")]
    pub timeout: Option<Duration>,
    pub on_fail: Option<String>,
    pub max_rounds: u32,
    pub on_exhausted: Exhausted,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Exhausted {
    Stop,
    Next,
}

impl Team {
    /// Whether the agent lives only during some phases. A trace pane lives when its agent does.
    pub fn is_phased(&self, name: &AgentName) -> bool {
        self.phases.keys().any(|phase| self.is_in(phase, name))
    }

    pub fn is_in(&self, phase: &str, name: &AgentName) -> bool {
        let name = self.agents.get(name).and_then(|agent| agent.follows.as_ref()).unwrap_or(name);
        self.phases.get(phase).is_some_and(|phase| phase.agents.contains(name))
    }

    /// Whether the agent has no place in this phase.
    pub fn is_dormant(&self, phase: Option<&str>, name: &AgentName) -> bool {
        phase.is_some_and(|phase| !self.is_in(phase, name) && self.is_phased(name))
    }

    pub fn phase_after(&self, phase: &str) -> Option<&str> {
        self.phases.get_index(self.phases.get_index_of(phase)? + 1).map(|(name, _)| name.as_str())
    }

    /// `results` gives those of a phase, or with `None` those of the one that just ended.
    pub fn phase_prompt(
        &self,
        phase: &str,
        name: &AgentName,
        results: impl Fn(Option<&str>) -> String,
    ) -> Option<String> {
        if self.agents.get(name)?.spec.kind.is_none() || !self.is_in(phase, name) {
            return None;
        }
        let text = template::fill(self.phases.get(phase)?.prompt.as_ref()?, |key| match key {
            "results" => Some(results(None)),
            _ if let Some(phase) = key.strip_prefix("results.") => {
                self.phases.contains_key(phase).then(|| results(Some(phase)))
            }
            _ => self.prompt_value(name, key),
        });
        Some(without_controls(&text).trim_end().to_owned())
    }

    /// The agent in whose folder the phase's check runs. Without one, it runs in the manifest's.
    pub fn checked_in<'a>(&'a self, phase: &'a Phase) -> Option<&'a AgentName> {
        let tree = |name: &AgentName| self.agents.get(name)?.spec.worktree.as_ref();
        let shares =
            |first: &&AgentName| tree(first).is_some() && phase.agents.iter().all(|name| tree(name) == tree(first));
        phase.check_in.as_ref().or(phase.agents.first().filter(shares))
    }
}
