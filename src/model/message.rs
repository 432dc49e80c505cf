//! Messages, and what each agent has waiting.

use serde::{Deserialize, Serialize};

use super::delivery::Stage;
use super::secrets::Redacted;
use crate::base::names::{AgentName, Token};
use crate::base::text::without_controls;
use crate::base::time::Time;

pub use super::batch::{Batch, Manner, MessageId, Rank};

pub const USER: &str = "user";
/// The sender of ensemble's own nudges and notices. No agent can have this name.
pub const ENSEMBLE: &str = "(ensemble)";
pub const MAX_MESSAGE: usize = 1 << 20;
/// A longer line may not fit the buffer of a terminal in line mode.
pub const LONGEST_LINE: usize = if cfg!(target_os = "linux") { 4080 } else { 1008 };
const BATCH_BYTES: usize = 64 << 10;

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

/// A message before it is stored.
pub struct NewMessage<'a> {
    pub from: &'a str,
    /// As the sender wrote it: an agent, a group, `all` or `user`.
    pub to: &'a str,
    pub recipients: &'a [AgentName],
    pub sort: MessageKind,
    pub text: &'a str,
    /// A message with the key of an earlier one is not stored again.
    pub key: Option<String>,
    /// When it was sent, if that was earlier and on a host.
    pub sent_at: Option<Time>,
    pub manner: Manner,
}

/// The result of storing a message.
#[derive(Default)]
pub struct Added {
    pub id: MessageId,
    /// Set if the key was already used. True if the earlier message is the same.
    pub repeat: Option<bool>,
}

/// Only on its way from a host is its text a plain `String`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Message<Text = Redacted> {
    pub id: MessageId,
    pub time: Time,
    pub from: String,
    pub to: String,
    pub sort: MessageKind,
    pub text: Text,
    pub recipients: Vec<(AgentName, Stage)>,
    /// The recipients that it was withdrawn from. Their stage is `Failed`.
    pub withdrawn: Vec<AgentName>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Mailbox {
    /// How many messages wait, and the highest rank among them.
    pub waiting: u32,
    pub rank: Rank,
    pub first: Option<MessageId>,
    /// The oldest of them that goes ahead of the rest, and the oldest that ends a turn.
    pub urgent: Option<MessageId>,
    pub interrupt: Option<MessageId>,
    /// When the agent last used `send` or `done`.
    pub spoke_at: Time,
    /// Its last `done`, and whether that was a failure.
    pub done: Option<(MessageId, bool)>,
    pub done_at: Option<Time>,
    /// Its text, in a team with phases or a queue.
    pub result: String,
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

impl<'a> NewMessage<'a> {
    /// A message from ensemble itself to one agent.
    pub fn to_agent(agent: &'a AgentName, sort: MessageKind, text: &'a str, key: Option<String>) -> Self {
        let recipients = std::slice::from_ref(agent);
        NewMessage { from: ENSEMBLE, to: agent, recipients, sort, text, key, sent_at: None, manner: Manner::Plain }
    }

    pub fn rank(&self) -> Rank {
        match (self.sort, self.from) {
            (MessageKind::Nudge, _) => Rank::Nudge,
            (_, USER | ENSEMBLE) => Rank::Task,
            _ => Rank::Peer,
        }
    }
}

impl Message {
    /// The stage of the recipient whose delivery is furthest behind.
    pub fn delivery(&self) -> Option<Stage> {
        use Stage::*;
        let has = |stage: &Stage| self.recipients.iter().any(|(_, own)| own == stage);
        [Failed, Uncertain, Queued, Pasting, Pasted, Submitted, Confirmed].into_iter().find(has)
    }
}

pub fn has_long_line(text: &str) -> bool {
    text.lines().any(|line| line.len() > LONGEST_LINE)
}

/// Adds a message, under its header, to the text of the delivery with this token.
pub fn append_message(paste: &mut String, token: &Token, id: MessageId, from: &str, text: &str) {
    let gap = if paste.is_empty() { "" } else { "\n" };
    *paste += &format!("{gap}[ensemble: message {id} from {from}, id {token}]\n{}", without_controls(text));
}

impl<'a> Batcher<'a> {
    pub fn new(token: &'a Token) -> Self {
        Batcher { token, batch: None, text: String::new(), is_closed: false }
    }

    /// False if the message must wait for the next batch. The token is chosen after the messages were written, so none
    /// of them can hold a header that has it.
    pub fn add(&mut self, id: MessageId, from: &str, (rank, manner): (Rank, Manner), text: &str) -> bool {
        // One that a terminal may cut goes alone, so that it can fail alone.
        let goes_alone = has_long_line(text) || manner != Manner::Plain;
        if self.batch.is_some() && (self.is_closed || goes_alone || self.text.len() + text.len() > BATCH_BYTES) {
            return false;
        }
        let is_command = manner == Manner::Command;
        if is_command {
            self.text = without_controls(text);
        } else {
            append_message(&mut self.text, self.token, id, from, text);
        }
        let batch = self.batch.get_or_insert(Batch {
            first: id,
            last: id,
            rank,
            is_new_task: false,
            is_command,
            has_plain_message: false,
        });
        batch.is_new_task |= from == ENSEMBLE && rank == Rank::Task;
        batch.has_plain_message |= from != ENSEMBLE && !is_command;
        (batch.last, batch.rank, self.is_closed) = (id, batch.rank.max(rank), goes_alone);
        true
    }
}
