//! The queries and bodies that only the API has. Their doc comments go into the OpenAPI file.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::num::NonZeroU16;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use crate::model::message::MessageId;
use crate::model::secrets::Redacted;
use crate::report::wire;

#[derive(Serialize, JsonSchema)]
pub struct Health {
    /// Always `ok`.
    pub status: &'static str,
    pub version: &'static str,
    /// In seconds.
    pub uptime: u64,
    /// Whether an agent that this server starts would find a key or a login, of any kind.
    pub credentials: bool,
    /// The same for each kind.
    pub logins: BTreeMap<&'static str, bool>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Applying {
    /// Also restart or kill agents that are in a turn, at a question or holding a draft.
    pub force: Option<bool>,
    /// After a down, agents go on with the conversations that they had.
    pub resume: Option<bool>,
    /// With false, it returns once the panes exist, with nothing proven.
    pub wait: Option<bool>,
    /// How many seconds to wait.
    pub timeout: Option<u16>,
    /// That of a plan which was made with the same `force` and `resume`. Any other plan is refused, with 409.
    pub digest: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
pub struct Planning {
    /// The plan for an apply with `force`.
    pub force: Option<bool>,
    /// The plan for an apply with `resume`.
    pub resume: Option<bool>,
}

#[derive(Serialize, JsonSchema)]
pub struct ShownPlan {
    #[serde(flatten)]
    pub plan: wire::Plan,
    /// With this, an apply carries out no other plan. It holds for as long as this server runs.
    pub digest: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Starting {
    /// Begin a new conversation.
    pub fresh: Option<bool>,
    /// With false, it returns once the pane exists, with nothing proven.
    pub wait: Option<bool>,
    /// How many seconds to wait.
    pub timeout: Option<u16>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Restarting {
    /// Begin a new conversation.
    pub fresh: Option<bool>,
    /// Also restart an agent that is in a turn, at a question or holding a draft.
    pub force: Option<bool>,
    /// With false, it returns once the pane exists, with nothing proven.
    pub wait: Option<bool>,
    /// How many seconds to wait.
    pub timeout: Option<u16>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Ending {
    /// Also end agents that are in a turn, at a question or holding a draft.
    pub force: Option<bool>,
    /// How many seconds to wait for agents to finish their turns.
    pub timeout: Option<u16>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Sending {
    /// With false, it returns once the message is stored.
    pub wait: Option<bool>,
    /// How many seconds to wait for evidence.
    pub timeout: Option<u16>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Letter")]
#[schemars(extend("allOf" = [
    {
        "if": {"required": ["interrupt"], "properties": {"interrupt": {"const": true}}},
        "then": {"properties": {"to": {"not": {"const": "user"}}, "command": {"enum": [false, null]}}},
    },
    {
        "if": {"required": ["command"], "properties": {"command": {"const": true}}},
        "then": {"properties": {"to": {"not": {"const": "user"}}, "text": {"not": {"pattern": r"[\x00-\x1f\x7f-\x9f]"}}}},
    },
]))]
pub struct NewMessage {
    /// An agent, a counted group, `all` or `user`.
    pub to: String,
    /// At most 1 MiB, and not only blanks.
    #[schemars(pattern("[!-~]"))]
    pub text: String,
    /// End the recipient's turn, and deliver this ahead of what waits.
    pub interrupt: Option<bool>,
    /// Type the text, which is one line, as the program's own command. Not together with `interrupt`.
    pub command: Option<bool>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewTask {
    /// What is to be done. Its first line is its title.
    pub text: String,
    /// Default: made from its title. A second request with the same id and text adds nothing.
    pub id: Option<String>,
    /// The tasks that must land first.
    pub after: Option<Vec<String>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Answering {
    /// With false, it waits for no evidence.
    pub wait: Option<bool>,
    /// How many seconds to wait for evidence.
    pub timeout: Option<u16>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ItemAnswer {
    /// Allow this once.
    Allow(True),
    /// Refuse, with or without a reason.
    Deny(Denial),
    /// Answer in words, or reply.
    Text(#[schemars(pattern("[!-~]"))] String),
    /// Pick this one of the item's choices, counted from 1.
    Choice(#[schemars(with = "NonZeroU16")] ChoiceNumber),
    /// Take it off the list, and type nothing.
    Dismiss(True),
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
#[schemars(inline)]
pub enum Denial {
    Because(String),
    Plain(True),
}

/// In JSON, `2.0` is an integer too.
#[derive(Deserialize)]
#[serde(try_from = "f64")]
pub struct ChoiceNumber(pub usize);

impl TryFrom<f64> for ChoiceNumber {
    type Error = &'static str;

    fn try_from(number: f64) -> Result<ChoiceNumber, Self::Error> {
        let is_valid = number.fract() == 0.0 && (1.0..=u16::MAX.into()).contains(&number);
        if is_valid { Ok(ChoiceNumber(number as usize)) } else { Err("a choice is a whole number, from 1") }
    }
}

/// `{"allow": false}` must not pass for an answer.
#[derive(Deserialize)]
#[serde(try_from = "bool")]
pub struct True;

impl TryFrom<bool> for True {
    type Error = &'static str;

    fn try_from(value: bool) -> Result<True, Self::Error> {
        if value { Ok(True) } else { Err("only `true` is taken") }
    }
}

impl JsonSchema for True {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        "True".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "boolean", "const": true})
    }
}

#[derive(Deserialize, JsonSchema)]
pub struct Since {
    /// Only the messages after the one with this id.
    #[schemars(range(max = MessageId::MAX))]
    pub since: Option<u64>,
    /// Begin no more than this many messages before the end.
    pub last: Option<u16>,
    /// Only the messages before the one with this id. With `last`, it pages backwards.
    #[schemars(range(max = MessageId::MAX))]
    pub before: Option<u64>,
    /// With false, the texts are left out.
    pub texts: Option<bool>,
}

#[derive(Deserialize, JsonSchema)]
pub struct Following {
    /// Only the messages after the one with this id. Default: all.
    #[schemars(range(max = MessageId::MAX))]
    pub since: Option<u64>,
    /// Begin no more than this many messages before the end.
    pub last: Option<u16>,
    /// Also send `status` when it changes, and `delivery` with a message whose delivery has ended. These have no id.
    pub states: Option<bool>,
}

#[derive(Serialize, JsonSchema)]
pub struct Page {
    pub format: u32,
    pub team: String,
    pub messages: Vec<wire::Message>,
    /// The `since` for the next request.
    pub next: MessageId,
    pub more: bool,
    /// Whether there are messages before these.
    pub earlier: bool,
}

#[derive(Deserialize, JsonSchema)]
pub struct Latest {
    /// How many entries to give, from the end. Default: 100.
    pub last: Option<u16>,
}

#[derive(Serialize, JsonSchema)]
pub struct Conversation {
    pub format: u32,
    pub team: String,
    pub agent: String,
    /// Oldest first.
    pub entries: Vec<Entry>,
    /// Whether there are entries before these.
    pub earlier: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct Entry {
    /// `output` is a line of its pane, for a program with no transcript. The text of `tool` is the tool's name.
    #[schemars(extend("enum" = ["user", "agent", "tool", "error", "interrupted", "output"]))]
    pub from: &'static str,
    pub time: Option<String>,
    pub text: Redacted,
}

#[derive(Serialize, JsonSchema)]
pub struct Screen {
    pub format: u32,
    pub team: String,
    pub agent: String,
    /// Null if it has no pane.
    pub screen: Option<Redacted>,
}

#[derive(Serialize, JsonSchema)]
pub struct Diffs {
    pub format: u32,
    pub team: String,
    /// One for an agent, and one for each copy of a counted group.
    pub worktrees: Vec<Diff>,
}

#[derive(Serialize, JsonSchema)]
pub struct Diff {
    pub name: String,
    pub branch: String,
    /// The branch that it would be merged into.
    pub into: String,
    pub files: Vec<String>,
    pub uncommitted: Vec<String>,
    pub conflicts: Vec<String>,
    /// Why `merge` would refuse it as it is.
    pub obstacle: Option<String>,
    pub notes: Vec<String>,
    /// A unified diff.
    pub diff: String,
    /// Whether the diff is over 4 MiB, and only its start is here.
    pub cut: bool,
}
