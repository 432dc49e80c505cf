//! The run of messages that one delivery holds.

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

impl Rank {
    pub fn of_number(number: i64) -> Rank {
        [Rank::Nudge, Rank::Task].into_iter().find(|rank| *rank as i64 == number).unwrap_or_default()
    }
}
