//! One text to be pasted into an agent's input box, and how far its delivery has come.

use serde::{Deserialize, Serialize};

use super::batch::Batch;
use super::kind::Kind;
use crate::base::digest::digest;
use crate::base::names::{LaunchId, Token};
use crate::base::time::Time;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Delivery {
    pub token: Token,
    pub text: String,
    stage: Stage,
    pub progress: Progress,
}

/// Only the methods of `Delivery` move a delivery from one stage to another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Stage {
    /// Nothing has been typed. It is pasted once the agent is ready.
    #[default]
    Queued,
    /// The intent to paste is stored. The pane's mark tells whether the paste happened.
    Pasting,
    /// The text is in the input box, and Enter is still to be pressed.
    Pasted,
    /// Enter was pressed, and evidence is awaited.
    Submitted,
    /// The agent was observed to take it.
    Confirmed,
    /// It may have been submitted, so it is not sent again. Later evidence still confirms it.
    Uncertain,
    /// The agent's model refused the turn, a hook refused the prompt, an interrupt took it back, or its terminal would
    /// cut the text.
    Failed,
}

impl Stage {
    /// Whether it has yet to be pasted, submitted or given time for its evidence.
    pub fn is_open(self) -> bool {
        matches!(self, Stage::Queued | Stage::Pasting | Stage::Pasted | Stage::Submitted)
    }

    /// The final stage of a delivery that is retired at this one.
    pub fn when_retired(self) -> Stage {
        match self {
            Stage::Queued => Stage::Failed,
            Stage::Pasting | Stage::Pasted | Stage::Submitted => Stage::Uncertain,
            stage => stage,
        }
    }
}

/// What the mark of the pane that a delivery was meant for says of it.
#[derive(Clone, Copy)]
pub enum MarkEvidence {
    /// It was pasted, and Enter followed this many times.
    Pasted {
        enters: u8,
    },
    NotPasted,
    /// That pane, or its launch, is gone.
    Missing,
}

/// What was observed of a delivery that has been pasted.
#[derive(Clone, Copy, PartialEq)]
pub enum Evidence {
    Answered,
    Refused,
    RefusedByHook,
    Taken,
    /// The launch that it was pasted into has ended.
    AgentEnded,
    /// The text is still in the input box, or a dialog hides the box.
    AwaitsEnter {
        is_overdue: bool,
    },
    /// `is_text_gone` says that the paste should be in the input box by now, and is not.
    Nothing {
        is_overdue: bool,
        is_text_gone: bool,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Progress {
    /// The hash of the brief that this delivers.
    pub brief: String,
    /// Set if this delivers messages, and no brief.
    pub mail: Option<Batch>,
    /// What follows the text, in a conversation's first delivery.
    pub introduction: Option<String>,
    /// Its place among the agent's pastes.
    pub order: u64,
    /// An earlier brief was sent in this conversation.
    pub replaces: bool,
    /// The launch that it was pasted into.
    pub launch: Option<LaunchId>,
    pub pasted_at: Time,
    /// When the paste was first seen in the input box.
    pub shown_at: Option<Time>,
    /// Something came between the paste and its Enter, so the input box may now hold anything.
    pub disturbed: bool,
    pub enters: u8,
    /// Enters before this many don't count against the retries. `redeliver` raises it.
    pub enters_forgiven: u8,
    pub entered_at: Time,
    /// A hash of the screen, with our text in the input box, before the last Enter.
    pub screen_at_enter: Option<String>,
    /// Hashes of the receipts that were on the screen before the paste.
    pub receipts: Option<Vec<String>>,
    /// How long the transcript was before the paste.
    pub transcript_length: u64,
    pub confirmed_at: Time,
    pub answered: bool,
    /// Set once a hook has refused it.
    pub leftover: Option<Leftover>,
    #[serde(default)]
    pub is_taken_back: bool,
    /// No longer of interest to the planner, only as history.
    pub retired: bool,
}

/// What is left of a refused prompt. Claude puts it back into its input box.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Leftover {
    /// It may be in the box, which has been cleared this many times, last at that time.
    InBox(u8, Time),
    /// The box has been empty since. If the text is there again, a person has recalled it.
    Gone,
}

pub fn brief_hash(text: &str) -> String {
    digest([text])
}

impl Delivery {
    pub fn of_brief(token: Token, text: &str, replaces: bool) -> Delivery {
        let progress = Progress { brief: brief_hash(text), replaces, ..Progress::default() };
        Delivery { token, text: text.to_owned(), stage: Stage::Queued, progress }
    }

    pub fn of_messages(token: Token, text: String, batch: Batch) -> Delivery {
        Delivery { token, text, stage: Stage::Queued, progress: Progress { mail: Some(batch), ..Progress::default() } }
    }

    /// Rebuilds a delivery from the ledger or from a pane's mark.
    pub fn restore(token: Token, text: String, stage: Stage, progress: Progress) -> Delivery {
        Delivery { token, text, stage, progress }
    }

    pub fn stage(&self) -> Stage {
        self.stage
    }

    pub fn is_brief(&self) -> bool {
        self.progress.mail.is_none()
    }

    pub fn is_command(&self) -> bool {
        self.progress.mail.is_some_and(|batch| batch.is_command)
    }

    pub fn is_refused_by_hook(&self) -> bool {
        self.stage == Stage::Failed && self.progress.leftover.is_some()
    }

    /// What is pasted. The header makes `!cmd` and `/exit` plain text, and its id finds the prompt in a transcript.
    pub fn payload(&self, kind: &Kind) -> String {
        if self.is_command() {
            // The space closes the list of completions, from which Enter would pick another command.
            return format!("{} ", self.text);
        }
        let header = |what: &str| format!("[ensemble: {what}, id {}]\n", self.token);
        let head = match self.progress.replaces {
            // Each message has a header of its own.
            _ if !self.is_brief() => String::new(),
            true => header("new brief from user, which replaces your last brief"),
            false => header("brief from user"),
        };
        let tail = self.progress.introduction.as_ref().map(|text| format!("\n{}{text}", header("your team")));
        format!("{head}{}{}{}", self.text, tail.unwrap_or_default(), kind.trailer.as_deref().unwrap_or(" "))
    }

    pub fn begin_paste(&mut self, launch: Option<LaunchId>, order: u64, now: Time) {
        self.stage = Stage::Pasting;
        (self.progress.launch, self.progress.order, self.progress.pasted_at) = (launch, order, now);
    }

    /// `screen` is the hash of a screen that shows the text in the input box.
    pub fn begin_enter(&mut self, screen: Option<String>, now: Time) {
        let progress = &mut self.progress;
        (progress.enters, progress.entered_at, progress.screen_at_enter) =
            (progress.enters.saturating_add(1), now, screen);
    }

    pub fn begin_clear(&mut self, now: Time) {
        if let Some(Leftover::InBox(tries, at)) = &mut self.progress.leftover {
            (*tries, *at) = (tries.saturating_add(1), now);
        }
    }

    /// The mark is set in the same step as a paste or an Enter, so it says which of them happened.
    pub fn follow_mark(&mut self, mark: MarkEvidence) {
        if let MarkEvidence::Pasted { enters } = mark {
            self.progress.enters = enters;
        }
        self.stage = match (self.stage, mark) {
            (Stage::Queued | Stage::Pasting, MarkEvidence::Pasted { enters: 0 }) => Stage::Pasted,
            (Stage::Queued | Stage::Pasting | Stage::Pasted, MarkEvidence::Pasted { enters: 1.. }) => Stage::Submitted,
            (Stage::Pasting, MarkEvidence::NotPasted) => Stage::Queued,
            (Stage::Pasting, MarkEvidence::Missing) => Stage::Uncertain,
            (stage, _) => stage,
        };
    }

    /// Moves the delivery on by this evidence; nothing else sets `Confirmed`. Returns whether it is newly confirmed.
    pub fn weigh(&mut self, evidence: Evidence, now: Time) -> bool {
        use Evidence::*;
        let before = self.stage;
        self.progress.answered = evidence == Answered;
        self.stage = match (before, evidence) {
            (_, Answered) => Stage::Confirmed,
            (Stage::Failed, _) | (_, Refused | RefusedByHook) => Stage::Failed,
            (_, Taken) => Stage::Confirmed,
            (Stage::Pasted | Stage::Submitted, AgentEnded) => Stage::Uncertain,
            (Stage::Pasted, Nothing { is_text_gone: true, .. }) => Stage::Uncertain,
            (Stage::Submitted, AwaitsEnter { is_overdue: true } | Nothing { is_overdue: true, .. }) => Stage::Uncertain,
            (stage, _) => stage,
        };
        if evidence == RefusedByHook {
            self.progress.leftover.get_or_insert(Leftover::InBox(0, now));
        }
        let is_new = self.stage == Stage::Confirmed && before != Stage::Confirmed;
        if is_new {
            self.progress.confirmed_at = now;
        }
        is_new
    }

    /// Gives up waiting for evidence, which leaves the delivery uncertain.
    pub fn stop_waiting(&mut self) {
        if matches!(self.stage, Stage::Pasted | Stage::Submitted) {
            self.stage = Stage::Uncertain;
        }
    }

    /// An interrupt came before any answer, and its program has dropped it from the conversation.
    pub fn take_back(&mut self) {
        (self.stage, self.progress.is_taken_back) = (Stage::Failed, true);
    }

    /// The agent's terminal would cut its text, so it is never pasted.
    pub fn reject(&mut self) {
        (self.stage, self.progress.retired) = (Stage::Failed, true);
    }

    /// Its text is still in the input box, and the user has asked for Enter to be tried again.
    pub fn retry_enter(&mut self, now: Time) {
        self.stage = Stage::Submitted;
        (self.progress.enters_forgiven, self.progress.entered_at) = (self.progress.enters, now);
    }
}
