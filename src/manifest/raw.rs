//! The manifest as it is written. The doc comments here are the descriptions in the JSON Schema.
//!
//! Manifests are checked against schema/team.schema.json, so run `scripts/generate` after a change to these types.
//! Every key is an `Option`, even a required one, so that a table is still read when one of its values is refused.

use std::borrow::Cow;

use indexmap::IndexMap;
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize};

use crate::model::kind::{Kind, Pattern};
use crate::model::team::shape::Preset;
use crate::model::team::spec::Permissions;

const NAME: &str = "^[A-Za-z0-9][A-Za-z0-9_-]*$";

/// A team of AI coding agents and plain processes that ensemble runs in tmux.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "ensemble team manifest", extend("required" = ["agents"]))]
pub struct Manifest {
    /// The team's name, and its tmux session's. Default: the folder's name for team.*, else FOLDER-STEM.
    #[schemars(pattern(NAME), length(max = 64))]
    pub name: Option<String>,
    /// What the team is to do: `{{ task }}` in text. --task overrides it.
    pub task: Option<String>,
    /// Values for `{{ vars.NAME }}` in text. --var NAME=VALUE overrides one.
    pub vars: Option<IndexMap<String, Scalar>>,
    /// Any agent key, for every agent that it can apply to.
    pub defaults: Option<Agent>,
    /// The agents, by name.
    #[schemars(with = "IndexMap<String, Agent>")]
    #[schemars(extend("propertyNames" = {"pattern": NAME, "maxLength": 64, "not": {"enum": ["all", "user"]}}))]
    pub agents: Option<IndexMap<String, Agent>>,
    /// Agent programs that ensemble does not know, and changes to those that it does.
    #[schemars(extend("propertyNames" = {"pattern": NAME, "maxLength": 64}))]
    pub kinds: Option<IndexMap<String, Kind>>,
    /// Windows with a layout of their own. Agents in none of them fill the grid.
    #[schemars(extend("propertyNames" = {"pattern": NAME, "maxLength": 64}))]
    pub windows: Option<IndexMap<String, Window>>,
    /// The grid: columns of two panes, overflowing into new windows.
    pub layout: Option<Layout>,
    /// Which tmux server the team runs on.
    pub tmux: Option<Tmux>,
    /// Other machines for agents to run on. Each needs tmux and this version of ensemble.
    #[schemars(extend("propertyNames" = {"pattern": NAME, "maxLength": 64}))]
    pub hosts: Option<IndexMap<String, Host>>,
    /// A command to run when an agent needs attention.
    pub notify: Option<Notify>,
    /// Addresses that the team's events are posted to.
    pub webhooks: Option<Vec<Webhook>>,
    /// Nudges for quiet agents, a time limit, and the rate of exchanges between agents.
    pub watchdog: Option<Watchdog>,
    /// Stages of the work, in order. Agents named in a phase live only during it.
    pub phases: Option<Vec<Phase>>,
    /// How agents' git worktrees are made.
    pub worktree: Option<Worktrees>,
    /// How `ensemble merge` lands their work.
    pub merge: Option<Merge>,
    /// Who works through the backlog, and where its tasks come from.
    pub queue: Option<Queue>,
    /// Tasks for the queue. Each lands as one commit.
    pub tasks: Option<Vec<Task>>,
    /// Helper panes of other tools to close, in the team's session, at each change of phase and at `down`.
    pub sweep: Option<Sweep>,
}

/// An agent with a kind, or a plain process.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Agent {
    /// claude, codex, gemini, aider, opencode, cline, hermes, copilot, qwen, pi, agy, or one under [kinds]. Without it,
    /// a plain process.
    #[schemars(extend("examples" = [
        "claude", "codex", "gemini", "aider", "opencode", "cline", "hermes", "copilot", "qwen", "pi", "agy"
    ]))]
    pub kind: Option<String>,
    /// A list is run directly, a string by `sh -c`. With `kind`, it replaces the kind's program.
    pub command: Option<Command>,
    /// More arguments for the program.
    pub args: Option<Vec<Scalar>>,
    /// The model, passed by the kind's own flag.
    pub model: Option<String>,
    /// The working folder. Default: the manifest's folder, or on a host the home folder there.
    pub cwd: Option<String>,
    /// One of [hosts] to run on. An empty name is this machine.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    /// Variables for the agent. Values may use `{{ env.NAME }}`.
    pub env: Option<IndexMap<String, Scalar>>,
    /// One or more files of KEY=value lines. `env` outranks them.
    pub env_file: Option<OneOrMany>,
    /// What the agent may do without asking. Default: the program's own setting.
    pub permissions: Option<Permissions>,
    /// The agent's brief.
    pub prompt: Option<String>,
    /// A file that holds the agent's brief.
    pub prompt_file: Option<String>,
    /// Copies, named NAME-1, NAME-2 and so on. 0 turns the agent off.
    #[schemars(range(max = 1000))]
    pub count: Option<u32>,
    /// Start once these agents are ready.
    pub after: Option<OneOrMany>,
    /// For a plain process: a regex that its screen matches once it is ready.
    pub ready: Option<Pattern>,
    /// For a plain process without `ready`: how long it must live to count as started.
    #[schemars(extend("default" = "100ms"))]
    pub settle: Option<String>,
    /// When the supervisor restarts the agent by itself. Whatever this says, `apply` restarts one that has failed.
    #[schemars(extend("default" = "never"))]
    pub restart: Option<crate::model::team::Restart>,
    /// Trust the working folder, so that the agent does not ask.
    #[schemars(extend("default" = false))]
    pub trust: Option<bool>,
    /// `true` gives it a git worktree and the branch ensemble/TEAM/AGENT. Agents that give the same name share one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub worktree: Option<Worktree>,
    /// A log file to follow in a pane beside the agent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trace: Option<String>,
    /// The time between the polite exit, TERM and KILL.
    #[schemars(extend("default" = "2s"))]
    pub stop_timeout: Option<String>,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Worktree {
    Own(bool),
    Shared(String),
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Phase {
    /// The phase's name.
    #[schemars(required, pattern(NAME), length(max = 64))]
    pub name: Option<String>,
    /// The agents that work in it. It ends when all of them are done.
    #[schemars(required)]
    pub agents: Option<OneOrMany>,
    /// Sent to each of them. `{{ results }}` is what the last phase said with `done`; also `{{ results.PHASE }}`.
    pub prompt: Option<String>,
    /// A command that must succeed once they are done.
    pub check: Option<crate::model::team::spec::Command>,
    /// The agent in whose folder the check runs. Default: the worktree that they share, else the manifest's folder.
    pub check_in: Option<String>,
    /// The phase fails after this long.
    pub timeout: Option<String>,
    /// The phase to go to when it fails. Default: the team stops advancing.
    pub on_fail: Option<String>,
    /// How often in a row it may fail before `on_exhausted` counts.
    #[schemars(range(min = 1), extend("default" = 3))]
    pub max_rounds: Option<u32>,
    /// What to do when its rounds are used up.
    #[schemars(extend("default" = "stop"))]
    pub on_exhausted: Option<crate::model::team::phase::Exhausted>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Worktrees {
    /// The revision that a new worktree starts from.
    #[schemars(extend("default" = "HEAD"))]
    pub base: Option<String>,
    /// Untracked files or folders to copy into it, such as .env: paths or globs from the repository's top.
    pub copy: Option<OneOrMany>,
    /// A command that runs in it once, before its first agent starts.
    pub setup: Option<crate::model::team::spec::Command>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Merge {
    /// A command that runs on the merged result, in a worktree of its own. The target moves only if it succeeds.
    pub check: Option<OrFalse<crate::model::team::spec::Command>>,
    /// `merge` keeps a branch's commits, and `squash` lands them as one.
    #[schemars(extend("default" = "merge"))]
    pub strategy: Option<crate::model::team::Strategy>,
    /// The time that the check, its worktree's setup and `on_landed` each may take.
    #[schemars(extend("default" = "20m"))]
    pub timeout: Option<OrFalse<String>>,
    /// The branch to land on. Default: the one that the checkout is on.
    pub into: Option<OrFalse<String>>,
    /// A command that runs after each landing. It gets the branch, commit and agent as JSON on standard input.
    pub on_landed: Option<OrFalse<crate::model::team::spec::Command>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Queue {
    /// The agents or counted groups that take tasks, each with a worktree of its own.
    #[schemars(required)]
    pub workers: Option<OneOrMany>,
    /// The agents or counted groups that review a task before it lands.
    pub reviewer: Option<OrFalse<OneOrMany>>,
    /// Globs for files that each hold a task. Its id is the file's stem, and front matter takes a task's keys.
    pub from: Option<OrFalse<OneOrMany>>,
    /// A command that prints tasks as a JSON array or as JSON lines, with id or number, title, and prompt or body.
    pub command: Option<OrFalse<crate::model::team::spec::Command>>,
    /// How often `command` is asked again.
    #[schemars(extend("default" = "60s"))]
    pub every: Option<OrFalse<String>>,
    /// The branch that tasks land on. Default: ensemble/TEAM/landed, which `ensemble merge` takes to your own.
    pub into: Option<OrFalse<String>>,
    /// The frame around each task, with `{{ item.prompt }}`, `{{ item.id }}` and `{{ item.title }}`.
    pub prompt: Option<OrFalse<String>>,
    /// How many attempts a task has before it fails.
    #[schemars(range(min = 1), extend("default" = 3))]
    pub attempts: Option<u32>,
    /// The time for one attempt, and for one review. `false` is no limit.
    #[schemars(extend("default" = "30m"))]
    pub timeout: Option<OrFalse<String>>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Task {
    /// What the task is known by in the whole repository. A task whose id has landed does not run again.
    #[schemars(required)]
    pub id: Option<Scalar>,
    /// The subject of its commit. Default: the first line of its prompt.
    pub title: Option<Scalar>,
    /// What is to be done. Default: its title.
    pub prompt: Option<String>,
    /// It waits until these tasks have landed.
    pub after: Option<Ids>,
    /// Higher goes first. Tasks of one priority go in the order given.
    #[schemars(range(min = -1_000_000, max = 1_000_000), extend("default" = 0))]
    pub priority: Option<i32>,
    /// A command that must succeed on the merged result, besides the check under [merge].
    pub check: Option<OrFalse<crate::model::team::spec::Command>>,
    /// With false it may change no file, and its result then lands as an empty commit.
    #[schemars(extend("default" = true))]
    pub expect_changes: Option<bool>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Ids {
    One(Scalar),
    Many(Vec<Scalar>),
}

// `false` unsets a key that another file gives.
#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum OrFalse<T> {
    Value(T),
    False(
        #[schemars(extend("const" = false))]
        #[expect(dead_code, reason = "the schema allows only false")]
        bool,
    ),
}

impl<T> OrFalse<T> {
    pub fn value(&self) -> Option<&T> {
        match self {
            OrFalse::Value(value) => Some(value),
            OrFalse::False(_) => None,
        }
    }
}

/// Give `ssh` or `exec`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Host {
    /// A destination for `ssh`, such as user@box or a name from your ssh configuration.
    pub ssh: Option<String>,
    /// Any prefix that runs a command there and passes standard input on, such as ["docker", "exec", "-i", "box"].
    pub exec: Option<Vec<Scalar>>,
    /// With `exec`: the prefix for `attach`, which needs a terminal. Default: `exec`, with -it for -i.
    pub attach: Option<Vec<Scalar>>,
    /// The path of ensemble there, if it is not on PATH.
    pub ensemble: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Sweep {
    /// Globs for the panes' titles.
    pub titles: Option<OneOrMany>,
}

/// One tmux window. Give `panes`, `columns` or `rows`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Window {
    /// Agents, laid out by `layout`.
    pub panes: Option<Vec<String>>,
    /// The tmux preset for `panes`.
    #[schemars(extend("default" = "tiled"))]
    pub layout: Option<Preset>,
    /// Columns from left to right, each with its agents from top to bottom.
    pub columns: Option<Vec<OneOrMany>>,
    /// Rows from top to bottom, each with its agents from left to right.
    pub rows: Option<Vec<OneOrMany>>,
    /// Each column's width in percent. Default: equal.
    #[schemars(inner(range(min = 1, max = 100)))]
    pub widths: Option<Vec<u32>>,
    /// Each row's height in percent. Default: equal.
    #[schemars(inner(range(min = 1, max = 100)))]
    pub heights: Option<Vec<u32>>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Layout {
    /// COLUMNSxROWS. Default: the terminal's size when the team was created, else 200x50.
    #[schemars(pattern(r"^\s*\+?[0-9]+\s*[xX×]\s*\+?[0-9]+\s*$"))]
    pub size: Option<String>,
    /// The least width of a column. A window holds width / min_cols columns.
    #[schemars(extend("default" = 60))]
    pub min_cols: Option<u32>,
    /// A column holds one pane, not two, if half the height is less than this.
    #[schemars(extend("default" = 20))]
    pub min_rows: Option<u32>,
    /// The most columns in a window. Default: no limit.
    #[schemars(range(min = 1))]
    pub max_columns: Option<u32>,
    /// Give `ensemble monitor` a pane of the team, named `monitor`.
    #[schemars(extend("default" = false))]
    pub monitor: Option<bool>,
    /// Show each agent's name and state on its pane's border, and flag a window that needs you.
    #[schemars(extend("default" = true))]
    pub labels: Option<bool>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Notify {
    /// A list is run directly, a string by `sh -c`. It gets the details as JSON on standard input.
    #[schemars(required)]
    pub command: Option<crate::model::team::spec::Command>,
    /// When to run it: an agent is blocked, has failed, is done, has stalled, or has ended a turn and is waiting.
    #[schemars(extend("default" = ["blocked", "failed", "done", "stalled"]))]
    pub events: Option<Vec<crate::model::team::Occasion>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Webhook {
    /// An http or https address. It may use `{{ env.NAME }}`.
    #[schemars(required)]
    pub url: Option<String>,
    /// What to post. Default: everything.
    pub events: Option<Vec<crate::model::team::webhook::Topic>>,
    /// The form that the receiver takes. Default: that of Slack, Discord or ntfy for their addresses, else json.
    pub format: Option<crate::model::team::webhook::Format>,
    /// HTTP headers. Values may use `{{ env.NAME }}`.
    pub headers: Option<IndexMap<String, Scalar>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Watchdog {
    /// Nudge an agent that has been quiet for this long and is not done. Default: never.
    pub nudge_after: Option<String>,
    /// After this many nudges for one task it is reported as stalled.
    #[schemars(extend("default" = 3))]
    pub max_nudges: Option<u32>,
    /// Take the team down this long after it came up, even in the middle of a turn. Default: never.
    pub max_duration: Option<String>,
    /// How often an agent may be prompted by other agents' messages. What is over that waits, and goes in one batch.
    #[schemars(range(min = 1), extend("default" = 30))]
    pub deliveries_per_minute: Option<u32>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Tmux {
    /// The name of a private server, as for `tmux -L`. Default: the server that `tmux` would use.
    #[schemars(pattern("^[A-Za-z0-9_][A-Za-z0-9_.-]*$"), length(max = 64))]
    pub socket: Option<String>,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Command {
    Shell(String),
    Direct(Vec<Scalar>),
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum OneOrMany {
    One(String),
    Many(Vec<String>),
}

impl OneOrMany {
    pub fn items(&self) -> &[String] {
        match self {
            OneOrMany::One(item) => std::slice::from_ref(item),
            OneOrMany::Many(items) => items,
        }
    }
}

/// Text that may be written as a number or as true or false.
#[derive(Clone, Serialize)]
pub struct Scalar(pub String);

impl<'de> Deserialize<'de> for Scalar {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match serde_json::Value::deserialize(deserializer)? {
            serde_json::Value::String(text) => Ok(Self(text)),
            value if value.is_number() || value.is_boolean() => Ok(Self(value.to_string())),
            _ => Err(serde::de::Error::custom("expected text, a number, true or false")),
        }
    }
}

impl JsonSchema for Scalar {
    fn schema_name() -> Cow<'static, str> {
        "Scalar".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": ["string", "number", "boolean"]})
    }
}

/// The JSON Schema of a manifest. Draft 7, which every editor's TOML and YAML support reads.
pub fn schema() -> serde_json::Value {
    let settings = SchemaSettings::draft07()
        .with(|settings| settings.inline_subschemas = true)
        .with_transform(RecursiveTransform(state_maximum));
    let mut schema = settings.into_generator().into_root_schema_for::<Manifest>().to_value();
    // YAML needs somewhere to define anchors.
    schema["patternProperties"] = serde_json::json!({"^x-": {"description": "Ignored: a place for YAML anchors."}});
    schema
}

/// Validators ignore `"format": "uint32"`, so the limit of the type is given as a maximum.
fn state_maximum(schema: &mut Schema) {
    if schema.get("format").is_some_and(|format| format == "uint32") && schema.get("maximum").is_none() {
        schema.insert("maximum".into(), u32::MAX.into());
    }
}
