//! The queries and bodies that only the API has. Their doc comments go into the OpenAPI file.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::message::MessageId;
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
pub struct NewMessage {
    /// An agent, a counted group, `all` or `user`.
    pub to: String,
    /// At most 1 MiB, and not only blanks.
    #[schemars(pattern("[!-~]"))]
    pub text: String,
}

#[derive(Deserialize, JsonSchema)]
pub struct Since {
    /// Only the messages after the one with this id.
    #[schemars(range(max = MessageId::MAX))]
    pub since: Option<u64>,
    /// Begin no more than this many messages before the end.
    pub last: Option<u16>,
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
}
