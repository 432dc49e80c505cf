//! Where a team is in its phases. It is one record, so a change of phase is stored whole or not at all.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::message::MessageId;
use crate::base::names::AgentName;
use crate::base::text::one_line;
use crate::base::time::Time;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PhaseProgress {
    /// The id that the team had when this was stored.
    pub team_id: String,
    pub phase: String,
    /// Counts every entry into a phase.
    pub serial: u32,
    pub since: Time,
    /// Only a later `done` counts for this round.
    pub after_message: MessageId,
    state: PhaseState,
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
    /// A hash of the task that the team had when its phases were completed or halted. Another task begins them again.
    pub ended_task: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum PhaseState {
    /// Its agents are at work. Only the methods of `PhaseProgress` change the state.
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
    /// Rebuilds the value that the ledger holds.
    pub fn restore(state: PhaseState) -> PhaseProgress {
        PhaseProgress { state, ..PhaseProgress::default() }
    }

    /// Stands in for progress that a damaged ledger has lost. It is of no team, so the next plan guesses the phase.
    pub fn lost(serial: u32) -> PhaseProgress {
        PhaseProgress { serial, is_guessed: true, ..PhaseProgress::default() }
    }

    pub fn is_lost(&self) -> bool {
        self.is_guessed && self.team_id.is_empty()
    }

    pub fn state(&self) -> &PhaseState {
        &self.state
    }

    /// Begins a round of `phase`, in which only a `done` after `last_message` counts.
    pub fn enter(&mut self, phase: &str, closing: Vec<AgentName>, last_message: MessageId, now: Time) {
        *self.rounds.entry(phase.to_owned()).or_default() += 1;
        self.serial += 1;
        (self.state, self.phase, self.closing) = (PhaseState::Open, phase.to_owned(), closing);
        (self.since, self.after_message, self.is_guessed, self.ended_task) = (now, last_message, false, None);
    }

    /// Forgets the last task's rounds and results. Its rejections stay, since the worktrees still have that work.
    pub fn forget_task(&mut self) {
        self.rejections = self.failed_phases();
        self.rounds.clear();
        self.failures.clear();
        self.results.clear();
        self.previous = None;
    }

    /// How often this round's check has been started.
    pub fn check_starts(&self) -> u32 {
        if let PhaseState::Checking(starts) = self.state { starts } else { 0 }
    }

    pub fn start_check(&mut self, now: Time) {
        (self.state, self.check_began) = (PhaseState::Checking(self.check_starts() + 1), now);
    }

    /// An agent has worked since the check began, so its result does not count.
    pub fn discard_check(&mut self) {
        self.state = PhaseState::Open;
    }

    pub fn halt(&mut self, cause: String) {
        self.state = PhaseState::Halted(cause);
    }

    pub fn complete(&mut self) {
        self.state = PhaseState::Complete;
    }

    /// An edit has given the current phase another name.
    pub fn rename(&mut self, name: &str) {
        self.rounds.insert(name.to_owned(), self.round());
        if let Some(failures) = self.failures.remove(&self.phase) {
            self.failures.insert(name.to_owned(), failures);
        }
        if let Some(rejection) = self.rejections.remove(&self.phase) {
            self.rejections.insert(name.to_owned(), rejection);
        }
        name.clone_into(&mut self.phase);
    }

    /// Its state in the words of the JSON output.
    pub fn state_word(&self) -> &'static str {
        match self.state {
            PhaseState::Open => "running",
            PhaseState::Checking(_) => "checking",
            PhaseState::Halted(_) => "stopped",
            PhaseState::Complete => "complete",
        }
    }

    /// Why the team no longer advances.
    pub fn halt_cause(&self) -> Option<&str> {
        if let PhaseState::Halted(cause) = &self.state { Some(cause) } else { None }
    }

    /// Where the team is, as the feed and `status` say it.
    pub fn line(&self) -> String {
        let how = match &self.state {
            PhaseState::Open => String::new(),
            PhaseState::Checking(_) => ": its check is running".into(),
            PhaseState::Halted(cause) => {
                format!(": stopped, since {}; `ensemble phase next|NAME` moves on", one_line(cause, 300))
            }
            PhaseState::Complete => ": complete, and it was the last".into(),
        };
        format!("phase {}, round {}{how}", self.phase, self.round())
    }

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

/// A change of the team's stored progress.
#[derive(Clone, Debug, PartialEq)]
pub struct PhaseTransition {
    pub phase_progress: PhaseProgress,
    /// The phase that is left or entered again, if any.
    pub from: Option<String>,
    pub enters: bool,
    pub why: String,
}

impl PhaseTransition {
    /// What the feed and a plan say of it.
    pub fn line(&self) -> String {
        let line = self.phase_progress.line();
        if self.why.is_empty() || self.phase_progress.halt_cause().is_some() {
            line
        } else {
            format!("{line} ({})", one_line(&self.why, 300))
        }
    }
}
