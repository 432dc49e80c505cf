//! The keys of an agent, which `[defaults]` and a role have too, and of an MCP server.
//!
//! A key that was added after a release is left out of the JSON while it is not given, since a team stores hashes of that.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::values::{Command, OneOrMany, Scalar};
use crate::model::kind::Pattern;
use crate::model::team::role::Effort;
use crate::model::team::spec::Permissions;

/// An agent with a kind, or a plain process.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Agent {
    /// One of [roles]. The agent's own keys outrank its role's, which outrank [defaults].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub role: Option<String>,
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
    pub env_file: Option<FileList>,
    /// What the agent may do without asking. Default: the program's own setting.
    pub permissions: Option<Permissions>,
    /// The agent's brief.
    pub prompt: Option<String>,
    /// A file that holds the agent's brief.
    pub prompt_file: Option<String>,
    /// Copies, named NAME-1, NAME-2 and so on. 0 turns the agent off. It may be `"{{ vars.NAME }}"`.
    pub count: Option<Count>,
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
    /// Text that is added to the agent's system prompt.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instructions: Option<String>,
    /// A file that holds the instructions.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instructions_file: Option<String>,
    /// The servers under [mcp] whose tools it may call.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mcp: Option<OneOrMany>,
    /// Commands that need no approval, by their first words, such as "cargo test".
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allow: Option<OneOrMany>,
    /// Commands that it may not run, by their first words. They outrank `allow` and `permissions`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deny: Option<OneOrMany>,
    /// Folders that each hold a skill, with its SKILL.md.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub skills: Option<OneOrMany>,
    /// How hard the model thinks. Default: the program's own setting.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub effort: Option<Effort>,
    /// Its commands can write only to its working folder, and can commit in its worktree.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sandbox: Option<bool>,
    /// Other files that it reads at launch. An edit of one restarts it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub files: Option<FileList>,
    /// Variables that each get a free port, also `{{ ports.NAME }}`. All in one worktree share them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ports: Option<OneOrMany>,
    /// The agents that get its `done` as a message.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reports_to: Option<OneOrMany>,
    /// What it may use. Each copy has a budget of its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub budget: Option<super::Budget>,
    /// At a usage limit or a passing error: `wait` goes on by itself, and `hold` sends nothing unasked. Default: `wait` in
    /// `run` and for the queue's agents, else `hold`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub on_limit: Option<crate::model::team::budget::OnLimit>,
    /// Roles to go on with, in order, when it is at a usage limit or its login is refused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fallback: Option<OneOrMany>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Worktree {
    Own(bool),
    Shared(String),
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Count {
    Number(#[schemars(range(max = 1000))] u32),
    Template(#[schemars(pattern(r"\{\{"))] String),
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum FileList {
    // serde would also take a list for a table.
    Many(Vec<File>),
    One(File),
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(untagged, deny_unknown_fields)]
pub enum File {
    Path(String),
    Table {
        /// From the manifest's folder.
        #[schemars(required)]
        path: Option<String>,
        /// With false, the file may be missing.
        #[schemars(extend("default" = true))]
        required: Option<bool>,
    },
}

/// Give `command` or `url`.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct McpServer {
    /// A server on standard input and output. A list is run directly, a string by `sh -c`.
    pub command: Option<Command>,
    /// With `command`: variables for the server. Values may use `{{ env.NAME }}`.
    pub env: Option<IndexMap<String, Scalar>>,
    /// A server over HTTP.
    pub url: Option<String>,
    /// With `url`: HTTP headers. Values may use `{{ env.NAME }}`.
    pub headers: Option<IndexMap<String, Scalar>>,
}

impl FileList {
    /// Each file's path, and whether it must exist.
    pub fn items(&self) -> impl Iterator<Item = (Option<&str>, bool)> {
        let files = match self {
            FileList::Many(files) => files,
            FileList::One(file) => std::slice::from_ref(file),
        };
        files.iter().map(|file| match file {
            File::Path(path) => (Some(path.as_str()), true),
            File::Table { path, required } => (path.as_deref(), required.unwrap_or(true)),
        })
    }
}
