//! The JSON documents that both the commands and the HTTP API give. Their doc comments go into the OpenAPI file.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;

use crate::model::agent_state::State;
use crate::model::backlog::view::TaskState;
use crate::model::inbox::{ItemType, ReplyKind};
use crate::model::message::{MessageId, MessageKind};
use crate::model::secrets::Redacted;
use crate::model::team::change::Change;
use crate::model::team::webhook::Topic;
use crate::model::usage::Amount;
use crate::model::usage::shown::Consumption;

const DELIVERIES: [Option<&str>; 6] =
    [Some("queued"), Some("submitted"), Some("confirmed"), Some("uncertain"), Some("failed"), None];

#[derive(Serialize, JsonSchema)]
pub struct Teams {
    pub format: u32,
    pub teams: Vec<Status>,
}

#[derive(Serialize, JsonSchema)]
pub struct Status {
    pub format: u32,
    pub team: String,
    pub up: bool,
    pub phase: Option<String>,
    pub round: Option<u32>,
    /// `running`, `checking`, `stopped` or `complete`.
    pub phase_state: Option<&'static str>,
    pub manifest: Option<String>,
    /// Why the drift is from the team as it was last applied, and not from the manifest.
    pub manifest_error: Option<String>,
    /// Why the team, or a part of it, could not be observed.
    pub error: Option<String>,
    pub session: Option<String>,
    pub supervisor: Supervisor,
    pub agents: Vec<Agent>,
    /// Since its last fresh start. Null if none of it can be read.
    pub usage: Option<Amount>,
    /// The team's, then those of its agents.
    pub budgets: Vec<Budget>,
    /// How many tasks are in each state. Null for a team with no queue.
    pub task_counts: Option<BTreeMap<TaskState, usize>>,
    /// Only where one team with a queue was asked for.
    pub tasks: Option<Vec<Task>>,
    /// How many items of the inbox need a person, and how many replies it has beside those.
    pub needs_input: usize,
    pub replies: usize,
    /// What `apply` would do. Only where one team was asked for.
    pub drift: Option<Vec<Action>>,
    pub unsent: Vec<UnsentEvent>,
}

#[derive(Serialize, JsonSchema)]
pub struct Budget {
    /// Null for the team's.
    pub agent: Option<String>,
    pub tokens: Option<u64>,
    pub usd: Option<f64>,
    /// Its sliding window. Null if it counts from the team's last fresh start.
    pub per: Option<String>,
    pub used: Amount,
    /// Of whichever of its amounts is used most.
    pub percent: u64,
    /// It stops work: it is used up, or is in dollars that cannot be counted.
    pub spent: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct Supervisor {
    pub running: bool,
    pub pid: Option<i32>,
    pub needed: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct Agent {
    pub name: String,
    /// Null for a plain process.
    pub kind: Option<String>,
    /// Null for this machine. Its pane and pid are those of its host.
    pub host: Option<String>,
    pub state: State,
    pub since: Option<String>,
    pub pane: Option<String>,
    pub pid: Option<i32>,
    pub conversation: Option<String>,
    /// The task that it works on or reviews.
    pub task: Option<String>,
    /// Its ports, by name.
    pub ports: BTreeMap<String, u16>,
    /// That of its newest prompt or message.
    #[schemars(extend("enum" = DELIVERIES))]
    pub delivery: Option<&'static str>,
    pub restarts: u32,
    pub branch: Option<String>,
    /// Its usage's `tokens` and `cached` together.
    pub tokens: Option<u64>,
    #[serde(flatten)]
    pub consumption: Consumption,
    /// When its account's usage limit is reset, or is next tried if the reset is unknown.
    pub limited_until: Option<String>,
    /// The role that it runs as in place of its own.
    pub fallback: Option<String>,
    pub preview: Option<Redacted>,
    pub has_brief: Option<bool>,
    pub cut_short: bool,
    pub done: bool,
    pub failed: bool,
    pub stalled: bool,
    /// It has `exited` with a failure, or its pane is gone.
    pub crashed: bool,
    /// How many messages wait for it.
    pub waiting: u32,
    /// What they, or its brief, wait for.
    pub waits_for: Option<String>,
    /// The id of its dialog in the inbox, else of its oldest item.
    pub item: Option<String>,
    pub notes: Vec<String>,
    /// The last lines of an agent that has failed.
    pub output: Vec<Redacted>,
}

/// An event that has not reached its webhook.
#[derive(Serialize, JsonSchema)]
pub struct UnsentEvent {
    pub id: String,
    pub event: Topic,
    pub time: String,
    pub webhook: String,
    #[schemars(extend("enum" = ["waiting", "failed"]))]
    pub state: &'static str,
    pub attempts: u32,
    pub cause: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct Plan {
    pub format: u32,
    pub team: String,
    pub phase: Option<String>,
    pub actions: Vec<Action>,
    pub windows: Vec<Window>,
    /// The worktrees that are prepared before their agents start. Left out if there are none.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub worktrees: Vec<WorktreeSteps>,
    /// What the plan lets agents do that they could not do before. Left out if there is nothing.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub widens: Vec<Widening>,
    pub local_file: Option<String>,
    pub overrides: BTreeMap<String, String>,
    pub notes: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct Widening {
    pub agents: Vec<String>,
    /// The agent key that it comes from, such as `allow` or `permissions`.
    pub key: &'static str,
    pub text: String,
}

#[derive(Serialize, JsonSchema)]
pub struct WorktreeSteps {
    pub name: String,
    /// The branch of an earlier team that is removed first, with its worktree. It holds no work.
    pub removes_branch: Option<String>,
    /// The files that are copied into it, by their path from its top.
    pub copy: Vec<String>,
    /// The command that then runs in it.
    pub setup: Option<String>,
}

/// It has one of `agent`, `window`, `key` and `task`. An edit of a task in work has its `agent` too.
#[derive(Serialize, JsonSchema)]
pub struct Action {
    #[schemars(extend("enum" = ["create", "deliver", "restart", "kill", "arrange", "update", "assign", "cancel"]))]
    pub action: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub window: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task: Option<String>,
    pub reason: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<Change>,
    /// A unified diff of the brief, of the task's text, or of the instructions and files among `changes`.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub diff: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resumes: Option<bool>,
    /// It is not done without `force`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub held: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct Window {
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    pub layout: String,
}

#[derive(Serialize, JsonSchema)]
pub struct Closing {
    pub format: u32,
    pub team: String,
    pub actions: Vec<Action>,
    pub worktrees: serde_json::Value,
    pub unsent: Vec<UnsentEvent>,
}

/// What was planned, and how it went.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "{T}Outcome")]
pub struct Outcome<T> {
    #[serde(flatten)]
    pub planned: T,
    /// The command's exit code.
    pub exit: u8,
    /// False if nothing was waited for, so that nothing is proven.
    pub waited: bool,
    pub session: Option<String>,
    pub agents: Vec<Verdict>,
    /// Why each host that was missed could not be reached.
    pub unreachable: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct Verdict {
    pub name: String,
    #[schemars(extend("enum" = ["proven", "unproven", "failed"]))]
    pub result: &'static str,
    pub detail: String,
    pub screen: Vec<Redacted>,
    pub next: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct Message {
    pub id: MessageId,
    pub time: String,
    pub from: String,
    pub to: String,
    /// Left out of the answer to a send.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text: Option<Redacted>,
    pub kind: MessageKind,
    /// That of the recipient that is worst off.
    #[schemars(extend("enum" = DELIVERIES))]
    pub delivery: Option<&'static str>,
    pub recipients: Vec<Recipient>,
}

#[derive(Serialize, JsonSchema)]
pub struct Recipient {
    pub name: String,
    pub delivery: &'static str,
    /// Its delivery is then `failed`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub withdrawn: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct Sent {
    pub format: u32,
    pub team: String,
    /// An earlier send with the same key has stored it.
    pub repeat: bool,
    #[serde(flatten)]
    pub message: Message,
}

#[derive(Serialize, JsonSchema)]
pub struct Inbox {
    pub format: u32,
    /// Oldest first, with the replies last.
    pub items: Vec<Item>,
    /// Why a team, or a part of one, could not be observed. It may have more items.
    pub errors: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct Item {
    pub id: String,
    pub team: String,
    /// Null for an item of the whole team.
    pub agent: Option<String>,
    #[serde(rename = "type")]
    pub kind: ItemType,
    pub since: Option<String>,
    /// The whole command, diff, plan, question, message or cause.
    pub text: Redacted,
    /// What the agent says of it, or what its choices mean.
    pub note: Option<Redacted>,
    /// They are counted from 1.
    pub choices: Vec<Redacted>,
    /// The answers that it takes, beside a choice.
    pub actions: Vec<ReplyKind>,
}

#[derive(Serialize, JsonSchema)]
pub struct Answered {
    pub format: u32,
    pub team: String,
    pub id: String,
    pub agent: Option<String>,
    /// False if the answer was given, and was not seen to have its effect.
    pub proven: bool,
    pub detail: String,
}

#[derive(Serialize, JsonSchema)]
pub struct Tasks {
    pub format: u32,
    pub team: String,
    /// The branch that they land on.
    pub target: Option<String>,
    /// Why git could not be asked. The states are then the last that were known.
    pub error: Option<String>,
    pub tasks: Vec<Task>,
}

#[derive(Serialize, JsonSchema)]
pub struct Task {
    pub id: String,
    pub title: Redacted,
    pub state: TaskState,
    /// Its worker.
    pub agent: Option<String>,
    /// How many have begun.
    pub attempts: u32,
    /// The commit that has landed it.
    pub commit: Option<String>,
    /// What it waits for, or why its last attempt failed.
    pub reason: Option<Redacted>,
    /// Who is reviewing it now.
    pub reviewer: Option<String>,
    /// The branch that has its work, until it has landed.
    pub branch: Option<String>,
    pub after: Vec<String>,
    /// When a worker first took it, and how long it has taken since.
    pub began: Option<String>,
    pub seconds: Option<u64>,
}
