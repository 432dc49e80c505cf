//! Messages, and what each agent has waiting.

use serde::{Deserialize, Serialize};

use super::record::Stage;
use crate::base::names::{AgentName, Token};
use crate::base::text::without_controls;
use crate::base::time::Time;

pub const USER: &str = "user";
/// The sender of ensemble's own nudges and notices. No agent can have this name.
pub const ENSEMBLE: &str = "(ensemble)";
pub const MAX_MESSAGE: usize = 1 << 20;
/// A longer line may not fit the buffer of a terminal in line mode.
pub const LONGEST_LINE: usize = if cfg!(target_os = "linux") { 4080 } else { 1008 };
const BATCH_BYTES: usize = 64 << 10;

pub type MessageId = i64;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "Sort")]
pub enum MessageKind {
    Message,
    Done,
    Fail,
    Nudge,
    Notice,
    /// A phase's prompt.
    Phase,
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

/// A message before it is stored.
pub struct NewMessage<'a> {
    pub from: &'a str,
    /// As the sender wrote it: an agent, a group, `all` or `user`.
    pub to: &'a str,
    pub recipients: &'a [AgentName],
    pub sort: MessageKind,
    pub text: &'a str,
    /// A letter with the key of an earlier one is not stored again.
    pub key: Option<String>,
}

/// What became of a letter.
#[derive(Default)]
pub struct Added {
    pub id: MessageId,
    /// Its key was known, and whether the earlier message is the same.
    pub repeat: Option<bool>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Message {
    pub id: MessageId,
    pub time: Time,
    pub from: String,
    pub to: String,
    pub sort: MessageKind,
    pub text: String,
    pub recipients: Vec<(AgentName, Stage)>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Mailbox {
    /// How many messages wait, and the highest rank among them.
    pub waiting: u32,
    pub rank: Rank,
    pub first: Option<MessageId>,
    /// When the agent last used `send` or `done`.
    pub spoke_at: Time,
    /// Its last `done`, and whether that was a failure.
    pub done: Option<(MessageId, bool)>,
    pub done_at: Option<Time>,
    /// Its text, in a team with phases.
    pub result: String,
}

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

/// Gathers waiting messages into the text of one paste.
pub struct Batcher<'a> {
    token: &'a Token,
    pub batch: Option<Batch>,
    pub text: String,
    is_closed: bool,
}

impl Mailbox {
    /// Whether that message, or an earlier one, still waits.
    pub fn holds_up_to(&self, id: MessageId) -> bool {
        self.first.is_some_and(|first| first <= id)
    }
}

impl Rank {
    pub fn of_number(number: i64) -> Rank {
        [Rank::Nudge, Rank::Task].into_iter().find(|rank| *rank as i64 == number).unwrap_or_default()
    }
}

impl NewMessage<'_> {
    pub fn rank(&self) -> Rank {
        match (self.sort, self.from) {
            (MessageKind::Nudge, _) => Rank::Nudge,
            (_, USER | ENSEMBLE) => Rank::Task,
            _ => Rank::Peer,
        }
    }
}

impl Message {
    /// That of the recipient that is worst off.
    pub fn delivery(&self) -> Option<Stage> {
        use Stage::*;
        let has = |stage: &Stage| self.recipients.iter().any(|(_, own)| own == stage);
        [Failed, Uncertain, Queued, Pasting, Pasted, Submitted, Confirmed].into_iter().find(has)
    }
}

pub fn has_long_line(text: &str) -> bool {
    text.lines().any(|line| line.len() > LONGEST_LINE)
}

impl<'a> Batcher<'a> {
    pub fn new(token: &'a Token) -> Self {
        Batcher { token, batch: None, text: String::new(), is_closed: false }
    }

    /// False if the message must wait for the next batch. The token is chosen after the messages were written, so none
    /// of them can hold a header that has it.
    pub fn add(&mut self, id: MessageId, from: &str, rank: Rank, text: &str) -> bool {
        // One that a terminal may cut goes alone, so that it can fail alone.
        let goes_alone = has_long_line(text);
        if self.batch.is_some() && (self.is_closed || goes_alone || self.text.len() + text.len() > BATCH_BYTES) {
            return false;
        }
        let gap = if self.batch.is_some() { "\n" } else { "" };
        self.text +=
            &format!("{gap}[ensemble: message {id} from {from}, id {}]\n{}", self.token, without_controls(text));
        let batch = self.batch.get_or_insert(Batch { first: id, last: id, rank, is_new_task: false });
        batch.is_new_task |= from == ENSEMBLE && rank == Rank::Task;
        (batch.last, batch.rank, self.is_closed) = (id, batch.rank.max(rank), goes_alone);
        true
    }
}
