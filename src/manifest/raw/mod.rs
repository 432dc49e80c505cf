//! The manifest as it is written. The doc comments here are the descriptions in the JSON Schema.
//!
//! Manifests are checked against schema/team.schema.json, so run `scripts/generate` after a change to these types.
//! Every key is an `Option`, even a required one, so that a table is still read when one of its values is refused.

mod agent;
mod budget;
mod schema;
mod values;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::model::kind::Kind;
use crate::model::team::shape::Preset;

pub use agent::{Agent, Count, FileList, McpServer, Worktree};
pub use budget::{Budget, Price};
pub use values::{Command, OneOrMany, OrFalse, Scalar};

const NAME: &str = "^[A-Za-z0-9][A-Za-z0-9_-]*$";

/// A team of AI coding agents and plain processes that ensemble runs in tmux.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "ensemble team manifest", extend("required" = ["agents"]))]
pub struct Manifest {
    /// The team's name, and its tmux session's. Default: the folder's name for team.*, else FOLDER-STEM.
    #[schemars(pattern(NAME), length(max = 64))]
    pub name: Option<String>,
    /// Files with roles, kinds, MCP servers and variables to share. Paths in one start from its own folder.
    #[expect(dead_code, reason = "`load` reads it from the tree")]
    pub include: Option<OneOrMany>,
    /// What the team is to do: `{{ task }}` in text. --task overrides it.
    pub task: Option<String>,
    /// Values for `{{ vars.NAME }}` in text. --var NAME=VALUE overrides one.
    pub vars: Option<IndexMap<String, Scalar>>,
    /// Any agent key, for every agent that it can apply to.
    pub defaults: Option<Agent>,
    /// Sets of agent keys, for agents that name one as their `role`.
    #[schemars(extend("propertyNames" = {"pattern": NAME, "maxLength": 64}))]
    pub roles: Option<IndexMap<String, Agent>>,
    /// MCP servers, for agents that name them under `mcp`.
    #[schemars(extend("propertyNames" = {"pattern": NAME, "maxLength": 64}))]
    pub mcp: Option<IndexMap<String, McpServer>>,
    /// The agents, by name. A table named after one copy, such as worker-2, overrides keys of that copy.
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
    /// What the whole team may use.
    pub budget: Option<Budget>,
    /// Prices by model, for programs that report no cost. A name may end in `*`.
    pub prices: Option<IndexMap<String, Price>>,
    /// Helper panes of other tools to close, in the team's session, at each change of phase and at `down`.
    pub sweep: Option<Sweep>,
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

/// The JSON Schema of a manifest.
pub fn schema() -> serde_json::Value {
    schema::of::<Manifest>()
}
