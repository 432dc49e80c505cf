//! The arguments of the commands that have many.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;

use super::shared::{Agents, Manifest, OVERRIDES, Overrides, TEAM, Team, TeamOrFile, Wait};
use super::values::{agent_count, host, message_number, no_flag, site_name};
use super::words::MoreWords;
use crate::base::names::HostName;
use crate::base::time::parse_duration;

#[derive(Args)]
#[group(skip)]
pub struct Send {
    /// An agent, a counted group, `all` or `user`
    #[arg(required_unless_present = "cancel")]
    pub to: Option<String>,
    /// The message, in one word or several; `-` reads it from standard input
    #[arg(allow_hyphen_values = true, value_parser = no_flag, required_unless_present_any = ["command", "cancel"])]
    pub text: Option<String>,
    #[command(flatten)]
    pub more: MoreWords,
    /// End the agent's turn, then deliver this ahead of what waits
    #[arg(long, conflicts_with = "command")]
    pub interrupt: bool,
    /// Send one line as the program's own command, such as /compact
    #[arg(long, value_name = "LINE", conflicts_with = "reply")]
    pub command: Option<String>,
    /// Withdraw a message that still waits
    #[arg(long, value_name = "ID", value_parser = message_number)]
    #[arg(conflicts_with_all = ["to", "interrupt", "command", "no_wait", "reply", "id", "timeout"])]
    pub cancel: Option<i64>,
    #[command(flatten)]
    pub team: Team,
    /// Return once it is stored, with nothing proven
    #[arg(long, conflicts_with = "reply")]
    pub no_wait: bool,
    /// Wait for the answer, and print it
    #[arg(long)]
    pub reply: bool,
    /// A second send with this key stores nothing, so a retry is harmless
    #[arg(long, value_name = "KEY")]
    pub id: Option<String>,
    /// How long to wait [default: 20s for evidence, 3s for a dialog or a draft, 10m for a reply]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub timeout: Option<Duration>,
}

#[derive(Args)]
#[group(skip)]
#[command(group = clap::ArgGroup::new("reply").required(true).multiple(true))]
pub struct Answer {
    /// The item, as `inbox` lists it
    pub id: String,
    /// The answer to a question, or a reply, in one word or several; `-` reads it from standard input
    #[arg(group = "reply", allow_hyphen_values = true, value_parser = no_flag)]
    pub text: Option<String>,
    #[command(flatten)]
    pub more: MoreWords,
    /// Allow it this once
    #[arg(long, group = "reply", conflicts_with_all = ["text", "deny", "choice", "dismiss"])]
    pub allow: bool,
    /// Refuse it, and tell the agent why
    #[arg(long, group = "reply", value_name = "TEXT", num_args = 0..=1, default_missing_value = "")]
    pub deny: Option<String>,
    /// Pick exactly this one of its choices, counted from 1
    #[arg(long, group = "reply", value_name = "N", conflicts_with_all = ["text", "deny", "dismiss"])]
    pub choice: Option<usize>,
    /// Take it off the list, and type nothing
    #[arg(long, group = "reply", conflicts_with_all = ["text", "deny"])]
    pub dismiss: bool,
    /// A team's name or its manifest [default: the one that has the item]
    #[arg(long, value_name = TEAM)]
    pub team: Option<PathBuf>,
    /// Return once the answer is given, with nothing proven
    #[arg(long)]
    pub no_wait: bool,
    /// How long to wait for evidence that the answer has worked
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub timeout: Option<Duration>,
}

#[derive(Args)]
#[group(skip)]
pub struct Run {
    #[command(flatten)]
    pub manifest: Manifest,
    /// Exit 124 after this long [default: no limit]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub timeout: Option<Duration>,
    /// Leave the team up at the end
    #[arg(long)]
    pub keep: bool,
    /// Show the plan, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    #[command(flatten)]
    pub overrides: Overrides,
}

#[derive(Args)]
#[group(skip)]
pub struct Scale {
    /// An agent and its count, which stays with the team until `down` or `apply --reset`
    #[arg(value_name = "AGENT=COUNT", required = true, value_parser = agent_count)]
    pub counts: Vec<(String, u32)>,
    #[command(flatten)]
    pub team: Team,
    /// Show the plan, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// With too few idle copies, also end those in a turn, at a question or with a draft
    #[arg(long)]
    pub force: bool,
    #[command(flatten)]
    pub wait: Wait,
}

#[derive(Args)]
#[group(skip)]
pub struct WorktreeSelection {
    /// Agents, counted groups or shared worktrees [default: all]
    #[arg(value_name = "AGENT")]
    pub agents: Vec<String>,
    #[command(flatten)]
    pub team: Team,
    /// The target branch [default: `into` under [merge], else the one that the checkout is on]
    #[arg(long, value_name = "BRANCH")]
    pub into: Option<String>,
}

#[derive(Args)]
#[group(skip)]
pub struct Diff {
    #[command(flatten)]
    pub worktrees: WorktreeSelection,
    /// Show only how many lines change in each file
    #[arg(long)]
    pub stat: bool,
}

#[derive(Args)]
#[group(skip)]
pub struct Merge {
    #[command(flatten)]
    pub worktrees: WorktreeSelection,
    /// The commit's message [default: what the agent said with `done`]
    #[arg(short, long, value_name = "TEXT", allow_hyphen_values = true, value_parser = no_flag)]
    pub message: Option<String>,
    /// Do not run `check` under [merge]
    #[arg(long)]
    pub no_check: bool,
    /// Also land work that failed its review; it never takes an agent's files in mid-turn
    #[arg(long)]
    pub force: bool,
    /// Try the merge without the check, and change nothing
    #[arg(long)]
    pub dry_run: bool,
}

#[derive(Args)]
pub struct Apply {
    /// Show the plan, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Carry out a plan from `plan --out`, or refuse if it is stale
    #[arg(long = "plan", value_name = "FILE", conflicts_with_all = ["dry_run", "force", "fresh", "resume", "reset", "abandon", "team", "Overrides"])]
    pub saved: Option<PathBuf>,
    /// Stay in the foreground: apply each save of the manifest and its files, and repair drift
    #[arg(long, conflicts_with_all = ["dry_run", "saved"])]
    pub watch: bool,
    #[command(flatten)]
    pub wait: Wait,
    #[command(flatten)]
    pub plan: Plan,
    #[command(flatten)]
    pub review: Review,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
    Markdown,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum StatusFormat {
    Text,
    Json,
    Tmux,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum ReportFormat {
    Markdown,
    Html,
    Json,
}

#[derive(Args)]
#[group(skip)]
pub struct Serve {
    /// The port on 127.0.0.1; 0 takes any free one
    #[arg(long, value_name = "N", default_value_t = crate::store::server::USUAL_PORT)]
    pub port: u16,
    /// Requests a minute, apart from feed reads, event streams and health; 0 for no limit
    #[arg(long, value_name = "N", default_value_t = 100)]
    pub rate_limit: u32,
    /// Also accept this name as Host and Origin, for a proxy in front; may be given more than once
    #[arg(long = "allow-host", value_name = "NAME", value_parser = site_name)]
    pub hosts: Vec<String>,
    /// Print the API's OpenAPI file, and serve nothing
    #[arg(long)]
    pub openapi: bool,
}

#[derive(Args)]
#[command(next_help_heading = "Review")]
pub struct Review {
    /// How to print the plan [default: text]
    #[arg(long)]
    pub format: Option<Format>,
    /// Plan against a team that runs that version of the manifest; needs no tmux, secrets or state
    #[arg(long, value_name = "FILE|GIT-REV")]
    pub against: Option<PathBuf>,
    /// Exit 4 if there are changes
    #[arg(long)]
    pub check: bool,
    /// Save the plan, for `apply --plan`
    #[arg(long, value_name = "FILE", conflicts_with = "against")]
    pub out: Option<PathBuf>,
}

#[derive(Args)]
#[group(skip)]
pub struct Plan {
    #[command(flatten)]
    pub manifest: Manifest,
    /// Also restart or kill agents that are in a turn, at a question or holding a draft
    #[arg(long)]
    pub force: bool,
    /// Agents that are started begin a new conversation, with their brief
    #[arg(long)]
    pub fresh: bool,
    /// After `down`, agents go on with the conversations that they had
    #[arg(long, conflicts_with = "fresh")]
    pub resume: bool,
    /// Forget a host that is gone for good, and whatever runs there
    #[arg(long, value_name = "HOST", value_parser = host)]
    pub abandon: Vec<HostName>,
    #[command(flatten)]
    pub overrides: Overrides,
    /// Drop the overrides of earlier applies
    #[arg(long, help_heading = OVERRIDES)]
    pub reset: bool,
}

#[derive(Args)]
#[group(skip)]
pub struct Stop {
    #[command(flatten)]
    pub agents: Agents,
    /// Show the plan, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Drop its conversation from the team, so that it starts fresh
    #[arg(long)]
    pub forget: bool,
    /// Stop it even in a turn, at a question or with a draft
    #[arg(long)]
    pub force: bool,
    /// Wait this long for it to finish its turn
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub timeout: Option<Duration>,
}

#[derive(Args)]
#[group(skip)]
pub struct Start {
    #[command(flatten)]
    pub agents: Agents,
    /// Show the plan, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Begin a new conversation, with its brief
    #[arg(long)]
    pub fresh: bool,
    #[command(flatten)]
    pub wait: Wait,
}

#[derive(Args)]
#[group(skip)]
pub struct Restart {
    #[command(flatten)]
    pub agents: Agents,
    /// Show the plan, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Begin a new conversation, with its brief
    #[arg(long)]
    pub fresh: bool,
    /// Restart it even in a turn, at a question or with a draft
    #[arg(long)]
    pub force: bool,
    #[command(flatten)]
    pub wait: Wait,
}

#[derive(Args)]
#[group(skip)]
pub struct Down {
    #[command(flatten)]
    pub team: TeamOrFile,
    /// Also end agents that are in a turn, at a question or holding a draft
    #[arg(long)]
    pub force: bool,
    /// Forget a host that is gone for good, and whatever runs there
    #[arg(long, value_name = "HOST", value_parser = host)]
    pub abandon: Vec<HostName>,
    /// List what would be closed, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Wait this long for agents to finish their turns
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub timeout: Option<Duration>,
}

#[derive(Args)]
#[group(skip)]
pub struct Phase {
    /// The phase to move to
    #[arg(value_name = "next|NAME")]
    pub to: Option<String>,
    #[command(flatten)]
    pub team: Team,
    /// Show what the move would do, and change nothing
    #[arg(long, requires = "to")]
    pub dry_run: bool,
    /// Close the last phase's agents even in a turn, at a question or with a draft
    #[arg(long, requires = "to")]
    pub force: bool,
    #[command(flatten)]
    pub wait: Wait,
}

#[derive(Args)]
#[group(skip)]
pub struct Webhooks {
    #[command(flatten)]
    pub team: TeamOrFile,
    /// Send them now, with addresses and headers from this command's environment
    #[arg(long)]
    pub resend: bool,
    /// Send those whose address has left the manifest to its Nth webhook
    #[arg(long, value_name = "N", requires = "resend")]
    pub to: Option<usize>,
    /// Give them up
    #[arg(long, conflicts_with = "resend")]
    pub drop: bool,
}

#[derive(Args)]
#[group(skip)]
pub struct TaskIds {
    /// The tasks, as `tasks` lists them
    #[arg(value_name = "ID", required = true)]
    pub ids: Vec<String>,
}
