//! What needs a person. Items are worked out anew from each observation; only what was done about them is stored.

mod record;
mod shown;

use serde::{Deserialize, Serialize};

use super::message::MessageId;
use super::team::Occasion;
use crate::base::digest::digest;
use crate::base::names::{AgentName, TaskId};
use crate::base::time::Time;

pub use record::InboxRecord;
pub use shown::ShownItem;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct ItemId(String);

impl ItemId {
    /// `parts` say which item of that team it is.
    pub fn new(team: &str, parts: &[&str]) -> ItemId {
        ItemId(ItemId::prefix(team) + &digest(parts)[..8])
    }

    /// How every id of that team begins, so that an id leads to its team.
    pub fn prefix(team: &str) -> String {
        digest([team])[..2].to_owned()
    }

    pub fn is_well_formed(text: &str) -> bool {
        text.len() == 10 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
    }

    /// The id for a `done --fail`. Its event is sent before any pass has made the item.
    pub fn of_failure(team: &str, team_id: &str, message: MessageId) -> ItemId {
        ItemId::new(team, &["fail", team_id, &message.to_string()])
    }

    /// The id for a phase that has halted, which its event needs too.
    pub fn of_halt(team: &str, team_id: &str, serial: u32) -> ItemId {
        ItemId::new(team, &["halt", team_id, &serial.to_string()])
    }
}

impl std::ops::Deref for ItemId {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl std::fmt::Display for ItemId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(&self.0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ItemType {
    Permission,
    Question,
    Message,
    Failed,
    Limited,
    Notice,
    Reply,
}

impl ItemType {
    pub fn word(self) -> &'static str {
        ["permission", "question", "message", "failed", "limited", "notice", "reply"][self as usize]
    }

    /// Whether an event of that occasion is about an agent's item of this type.
    pub fn goes_with(self, occasion: Occasion) -> bool {
        match occasion {
            Occasion::Blocked => self.is_dialog() || self == ItemType::Notice,
            Occasion::Failed => matches!(self, ItemType::Failed | ItemType::Limited),
            Occasion::Stalled | Occasion::Notice => self == ItemType::Notice,
            Occasion::Waiting => self == ItemType::Reply,
            Occasion::Message => self == ItemType::Message,
            Occasion::Done => false,
        }
    }

    pub fn is_dialog(self) -> bool {
        matches!(self, ItemType::Permission | ItemType::Question)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Item {
    pub id: ItemId,
    pub agent: Option<AgentName>,
    pub kind: ItemType,
    pub since: Option<Time>,
    pub body: Body,
    pub remedies: Vec<Remedy>,
    /// Whether words can be sent to its agent as a message.
    pub takes_reply: bool,
}

/// Where an item's text is. Most passes need none, and some are long.
#[derive(Clone, Debug, PartialEq)]
pub enum Body {
    Words(String),
    /// How a budget stands.
    Budget(String),
    /// A cause, which the last lines of the agent's screen follow.
    WithOutput(String),
    Dialog,
    /// A message in the ledger, and its sender.
    Message(MessageId, String),
    LastAnswer,
}

/// What can be done about an item that is no dialog.
#[derive(Clone, Debug, PartialEq)]
pub enum Remedy {
    Start,
    /// Tell the agent to go on with its turn.
    GoOn,
    /// The same after a failure.
    Retry,
    /// Try the account that is at a limit at once, and go on if it answers.
    TryNow,
    Redeliver,
    /// Enter the phase again, or the next one, if the team is still at this entry.
    RetryPhase(u32, String),
    SkipPhase(u32),
    RetryTask(TaskId),
    CancelTask(TaskId),
    /// Try at once what the backlog waits to try again: its command, its target's check or a step that has failed.
    RetryBacklog,
}

impl Remedy {
    pub fn label(&self) -> &'static str {
        match self {
            Remedy::Start | Remedy::Retry | Remedy::RetryPhase(..) | Remedy::RetryTask(_) | Remedy::RetryBacklog => {
                "retry"
            }
            Remedy::CancelTask(_) => "cancel",
            Remedy::GoOn => "go on",
            Remedy::TryNow => "try now",
            Remedy::Redeliver => "send the brief again",
            Remedy::SkipPhase(_) => "go to the next phase",
        }
    }
}

/// What a person says to an item.
#[derive(Clone, Debug, PartialEq)]
pub enum Reply {
    Allow,
    /// With a reason, which may be empty.
    Deny(String),
    Text(String),
    /// Counted from 1.
    Choice(usize),
    Dismiss,
}

/// The replies that an item takes, beside its choices.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ReplyKind {
    Allow,
    Deny,
    Text,
    Dismiss,
}

/// A message to the user, without its text.
#[derive(Clone, Debug, PartialEq)]
pub struct Envelope {
    pub id: MessageId,
    pub time: Time,
    pub from: String,
}
