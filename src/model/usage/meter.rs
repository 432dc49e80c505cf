//! How far an agent's transcripts have been counted, so that each part of them is read once.

use serde::{Deserialize, Serialize};

use super::{Tokens, Usage, Usd};
use crate::base::names::LaunchId;
use crate::base::os_text::StoredPath;
use crate::base::time::Time;
use crate::model::kind::Program;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Meter {
    /// The conversation before the current one, which may have been written to since it was last read, and the current.
    pub conversations: Vec<Followed>,
    /// The newest answer in any of its own transcripts. Subagents have none of those.
    pub answered_at: Option<Time>,
    /// The latest that this has ever been. A conversation that is resumed by hand can set it back.
    pub counted_until: Time,
    /// The cost that this launch has reported so far.
    pub reported: Option<(LaunchId, Usd)>,
}

/// One conversation, with its subagents.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Followed {
    pub program: Program,
    /// Its own transcript comes first.
    pub files: Vec<Tally>,
    /// What its transcripts hold up to this time is a copy of other conversations, or was counted before.
    pub floor: Time,
    /// Its program reports its cost.
    pub has_cost: bool,
}

/// One transcript.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tally {
    pub file: StoredPath,
    /// How many of its bytes have been read.
    pub read: u64,
    /// The last answer counted. One answer can have several records, each with its whole count so far.
    pub last: Option<Answer>,
    /// As its newest records have them.
    pub model: Option<String>,
    pub context: Option<u64>,
    pub window: Option<u64>,
    /// Codex has written a record for each answer, so its running totals are not needed.
    pub has_answer_records: bool,
    /// The ids of subagents whose transcripts have yet to be found.
    pub subagents: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Answer {
    pub id: String,
    pub at: Time,
    pub tokens: Tokens,
}

/// What was newly counted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Spend {
    pub at: Time,
    pub usage: Usage,
}

/// What a launch's program has told its status line.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CostReport {
    /// It was given none.
    Absent,
    /// It has not run it yet, or a setting keeps it from that.
    Silent,
    Given {
        usd: Usd,
        window: Option<u64>,
    },
}

/// An agent's meter after an observation, and what that has added.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reading {
    pub meter: Meter,
    pub spends: Vec<Spend>,
}

impl Tally {
    pub fn new(file: StoredPath) -> Tally {
        Tally { file, ..Tally::default() }
    }

    /// Returns the tokens that this record adds. A record from before the last is one that was written again.
    pub fn add(&mut self, mut answer: Answer, now: Time) -> Tokens {
        let counted = match &self.last {
            Some(last) if last.id == answer.id && !answer.id.is_empty() => last.tokens,
            // If the last is in the future, the clock has been set back.
            Some(last) if answer.at < last.at && last.at <= now => return Tokens::default(),
            _ => Tokens::default(),
        };
        let new = answer.tokens.beyond(counted);
        answer.tokens = counted;
        answer.tokens += new;
        self.last = Some(answer);
        new
    }

    pub fn context_percent(&self) -> Option<u8> {
        let percent = (self.context? as f64 * 100.0 / self.window.filter(|window| *window > 0)? as f64).round();
        Some(percent.min(100.0) as u8)
    }
}

impl Followed {
    pub fn own(&self) -> Option<&Tally> {
        self.files.first()
    }
}
