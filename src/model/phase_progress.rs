//! Where a team is in its phases. It is one record, so a change of phase is stored whole or not at all.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::message::MessageId;
use crate::base::names::AgentName;
use crate::base::time::Time;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PhaseProgress {
    /// The id that the team had when this was stored.
    #[serde(rename = "life")]
    pub team_id: String,
    pub phase: String,
    /// Counts every entry into a phase.
    pub serial: u32,
    pub since: Time,
    /// Only a later `done` counts for this round.
    pub after_message: MessageId,
    pub state: PhaseState,
    /// How often each phase has been entered, and how often in a row it has failed.
    pub rounds: BTreeMap<String, u32>,
    pub failures: BTreeMap<String, u32>,
    /// Of each phase whose last round failed. The work that it judged is not merged without `--force`.
    pub rejections: BTreeMap<String, Rejection>,
    /// When its check was last started. A result counts only if no agent has worked on that content since.
    pub check_began: Time,
    /// The last results of each phase, and the phase that ended last.
    pub results: BTreeMap<String, String>,
    pub previous: Option<String>,
    /// The agents that this entry closes whatever they are doing.
    pub closing: Vec<AgentName>,
    /// The team came up with `--resume`, which holds for the agents of later phases too.
    pub resumes: bool,
    /// It was guessed from the panes after the ledger was lost, so its prompt may have been sent.
    pub is_guessed: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PhaseState {
    #[default]
    Open,
    /// Its agents are done, and its check has been started this many times.
    Checking(u32),
    /// It failed, and the team no longer advances.
    Halted(String),
    /// It was the last, and has passed.
    Complete,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rejection {
    pub cause: String,
    pub at: Time,
}

impl PhaseProgress {
    pub fn round(&self) -> u32 {
        self.rounds.get(&self.phase).copied().unwrap_or(1)
    }

    pub fn is_moving(&self) -> bool {
        matches!(self.state, PhaseState::Open | PhaseState::Checking(_))
    }

    /// The phases whose last round failed. An older ledger has only the count of failures.
    pub fn failed_phases(&self) -> BTreeMap<String, Rejection> {
        let unknown = Rejection { cause: "its last round failed".into(), at: Time::default() };
        self.failures.keys().map(|phase| (phase.clone(), unknown.clone())).chain(self.rejections.clone()).collect()
    }

    pub fn results_of(&self, phase: Option<&str>) -> String {
        phase.or(self.previous.as_deref()).and_then(|phase| self.results.get(phase)).cloned().unwrap_or_default()
    }
}
