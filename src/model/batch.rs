//! The messages that are pasted together as one delivery.

use serde::{Deserialize, Serialize};

pub type MessageId = i64;

/// The messages that one delivery holds: all of its agent's from `first` to `last`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Batch {
    pub first: MessageId,
    pub last: MessageId,
    pub rank: Rank,
    /// One of them is a task from ensemble, such as a phase's prompt.
    #[serde(default)]
    pub is_new_task: bool,
    /// It is one line for the agent's program, and has no header.
    #[serde(default)]
    pub is_command: bool,
    /// One of them is from a person or an agent, whatever the others are.
    #[serde(default)]
    pub has_plain_message: bool,
}

/// How a message is delivered. The numbers are stored.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Manner {
    #[default]
    Plain = 0,
    /// As the program's own command, alone and in its turn.
    Command = 1,
    /// Alone, and ahead of those that wait.
    First = 2,
    /// Like `First`, and the recipient's turn is interrupted for it.
    Interrupt = 3,
}

/// What a message means to its recipient. The numbers are stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Rank {
    /// From another agent, and so subject to the rate limit.
    #[default]
    Peer = 0,
    Nudge = 1,
    /// From the user or from ensemble. It ends a `done`.
    Task = 2,
}

impl Batch {
    /// Whether it holds only messages from a person or an agent. Unlike a task or a nudge, those are never generated
    /// again.
    pub fn has_only_plain_messages(self) -> bool {
        self.rank != Rank::Nudge && !self.is_new_task && !self.is_command
    }
}

impl Rank {
    /// The number of ranks. The ledger stores a rank and a manner as one number.
    pub const COUNT: i64 = 3;

    pub fn number_with(self, manner: Manner) -> i64 {
        self as i64 + Rank::COUNT * manner as i64
    }

    pub fn of_number(number: i64) -> Rank {
        [Rank::Nudge, Rank::Task].into_iter().find(|rank| *rank as i64 == number % Rank::COUNT).unwrap_or_default()
    }
}

impl Manner {
    pub fn of_number(number: i64) -> Manner {
        let others = [Manner::Command, Manner::First, Manner::Interrupt];
        others.into_iter().find(|manner| *manner as i64 == number / Rank::COUNT).unwrap_or_default()
    }
}
