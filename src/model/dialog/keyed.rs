//! The last key that went into a dialog or a turn. It is part of the pane's mark, and set in the same step as the key, so
//! no crash and no race can repeat it.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::base::time::Time;

/// How long a key is given to have its effect on a dialog.
pub const KEY_WAIT: Duration = Duration::from_secs(5);
/// The input box held no draft as the turn was interrupted.
pub const EMPTY_BOX: &str = "empty";

/// The subject of an interrupt that a spent budget causes.
pub const FOR_BUDGET: &str = "budget";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Keyed {
    /// `Dialog::showing`, the id of the message that interrupts, or `FOR_BUDGET`.
    pub subject: String,
    pub round: u8,
    /// The id of the answer that the key belongs to.
    pub by: String,
    pub stage: KeyStage,
    /// How many keys that answer or interrupt has taken.
    pub count: u8,
    /// The dialog's state before the key. The next key waits until that has changed. For an interrupt, `EMPTY_BOX` or
    /// nothing.
    pub state: String,
    pub at: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum KeyStage {
    /// The selection is on its way to a row.
    Moving,
    /// A box has been ticked or a text pasted, and the form is still to be submitted.
    Filled,
    /// The answer's last key has been typed. That showing takes no other.
    Answered,
    /// The same for a refusal, which a reason may follow.
    Refused,
    Interrupted,
    /// The prompt that an interrupt has put back into the input box has been cleared.
    Cleared,
}

impl KeyStage {
    const ALL: [(KeyStage, &str); 6] = [
        (KeyStage::Moving, "moving"),
        (KeyStage::Filled, "filled"),
        (KeyStage::Answered, "answered"),
        (KeyStage::Refused, "refused"),
        (KeyStage::Interrupted, "interrupted"),
        (KeyStage::Cleared, "cleared"),
    ];

    pub fn ends_answer(self) -> bool {
        matches!(self, KeyStage::Answered | KeyStage::Refused)
    }
}

impl Keyed {
    pub fn parse(word: &str) -> Option<Keyed> {
        let [subject, round, by, stage, count, state, at] = word.split(':').collect::<Vec<_>>()[..] else {
            return None;
        };
        Some(Keyed {
            subject: subject.to_owned(),
            round: round.parse().ok()?,
            by: by.to_owned(),
            stage: KeyStage::ALL.into_iter().find(|(_, word)| *word == stage)?.0,
            count: count.parse().ok()?,
            state: state.to_owned(),
            at: Time(at.parse().ok()?),
        })
    }
}

impl fmt::Display for Keyed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Keyed { subject, round, by, stage, count, state, at } = self;
        write!(f, "{subject}:{round}:{by}:{}:{count}:{state}:{}", KeyStage::ALL[*stage as usize].1, at.0)
    }
}
