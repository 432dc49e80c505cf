//! Arguments that several commands share, and those of the commands that have many.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;

use crate::base::names::{HostName, NAME_RULE, TeamName};
use crate::base::time::parse_duration;
use crate::engine::converge::WaitPolicy;

#[derive(Args, Clone)]
pub struct Team {
    /// The team's name [default: ENSEMBLE_TEAM, else the manifest nearby, else the only team running]
    #[arg(long, value_name = "NAME")]
    pub team: Option<PathBuf>,
}

#[derive(Args)]
#[group(skip)]
pub struct Agent {
    /// An agent, a counted group, or `all`
    #[arg(value_name = "AGENT")]
    pub name: String,
    #[command(flatten)]
    pub team: Team,
}

#[derive(Args)]
#[group(skip)]
pub struct Wait {
    /// Return once the panes exist, with nothing proven
    #[arg(long)]
    pub no_wait: bool,
    /// How long to wait [default: 2m, but only 3s for a dialog, a draft or a held-back kill]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub timeout: Option<Duration>,
}

#[derive(Args)]
#[group(skip)]
pub struct Send {
    /// An agent, a counted group, `all` or `user`
    #[arg(required_unless_present = "cancel")]
    pub to: Option<String>,
    /// The message, as one argument; `-` reads it from standard input
    #[arg(allow_hyphen_values = true, value_parser = no_flag, required_unless_present_any = ["command", "cancel"])]
    pub text: Option<String>,
    /// End the agent's turn, then deliver this ahead of what waits
    #[arg(long, conflicts_with = "command")]
    pub interrupt: bool,
    /// Send one line as the program's own command, such as /compact
    #[arg(long, value_name = "LINE", conflicts_with_all = ["text", "reply"])]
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
#[command(group = clap::ArgGroup::new("reply").required(true))]
pub struct Answer {
    /// The item, as `inbox` lists it
    pub id: String,
    /// The answer to a question, or a reply; `-` reads it from standard input
    #[arg(group = "reply", allow_hyphen_values = true, value_parser = no_flag)]
    pub text: Option<String>,
    /// Allow it this once
    #[arg(long, group = "reply")]
    pub allow: bool,
    /// Refuse it, and tell the agent why
    #[arg(long, group = "reply", value_name = "TEXT", num_args = 0..=1, default_missing_value = "")]
    pub deny: Option<String>,
    /// Pick exactly this one of its choices, counted from 1
    #[arg(long, group = "reply", value_name = "N")]
    pub choice: Option<usize>,
    /// Take it off the list, and type nothing
    #[arg(long, group = "reply")]
    pub dismiss: bool,
    /// The team's name [default: the one that has the item]
    #[arg(long, value_name = "NAME")]
    pub team: Option<PathBuf>,
    /// Return once the answer is given, with nothing proven
    #[arg(long)]
    pub no_wait: bool,
}

#[derive(Args)]
#[group(skip)]
pub struct Run {
    /// The manifest [default: team.toml, team.yaml or team.yml, here or above]
    pub file: Option<PathBuf>,
    #[command(flatten)]
    pub overrides: Overrides,
    /// Exit 124 after this long [default: no limit]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub timeout: Option<Duration>,
    /// Leave the team up at the end
    #[arg(long)]
    pub keep: bool,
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
    /// An agent, a counted group or a shared worktree [default: all]
    pub agent: Option<String>,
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

impl Wait {
    pub fn wait_policy(&self) -> WaitPolicy {
        if self.no_wait { WaitPolicy::None } else { self.timeout.map_or(WaitPolicy::Usual, WaitPolicy::Timeout) }
    }
}

#[derive(Args)]
pub struct Apply {
    /// Show the plan, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Carry out a plan from `plan --out`, or refuse if it is stale
    #[arg(long = "plan", value_name = "FILE", conflicts_with_all = ["dry_run", "force", "fresh", "resume", "reset", "abandon", "Overrides"])]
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
    #[arg(long, value_name = "N", default_value_t = crate::front::serve::USUAL_PORT)]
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
    /// The manifest [default: team.toml, team.yaml or team.yml, here or above]
    pub file: Option<PathBuf>,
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

const OVERRIDES: &str = "Overrides, which stay with the team until `down` or --reset";

#[derive(Args)]
#[command(next_help_heading = OVERRIDES)]
pub struct Overrides {
    /// The team's name
    #[arg(long, value_parser = team_name)]
    pub name: Option<TeamName>,
    /// The text for {{ task }}
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    pub task: Option<String>,
    /// The text for {{ vars.NAME }}
    #[arg(long = "var", value_name = "NAME=VALUE", value_parser = assignment)]
    pub vars: Vec<(String, String)>,
    /// The least width of a grid column [also: ENSEMBLE_MIN_COLS]
    #[arg(long, value_name = "N")]
    pub min_cols: Option<u32>,
    /// The least height of a stacked grid pane [also: ENSEMBLE_MIN_ROWS]
    #[arg(long, value_name = "N")]
    pub min_rows: Option<u32>,
    /// The most columns in a grid window [also: ENSEMBLE_MAX_COLUMNS]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub max_columns: Option<u32>,
}

pub(super) fn team_name(text: &str) -> Result<TeamName, &'static str> {
    TeamName::parse(text).ok_or(NAME_RULE)
}

pub(super) fn host(text: &str) -> Result<HostName, &'static str> {
    HostName::parse(text).ok_or(NAME_RULE)
}

fn site_name(text: &str) -> Result<String, &'static str> {
    let is_name = !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || ".-_".contains(c));
    is_name.then(|| text.to_owned()).ok_or("give the name alone, with no scheme, port or path")
}

fn assignment(text: &str) -> Result<(String, String), &'static str> {
    let pair = text.split_once('=').filter(|(name, _)| !name.is_empty());
    pair.map(|(name, value)| (name.to_owned(), value.to_owned())).ok_or("write NAME=VALUE")
}

fn agent_count(text: &str) -> Result<(String, u32), &'static str> {
    let pair = assignment(text).ok().and_then(|(name, count)| Some((name, count.trim().parse().ok()?)));
    pair.ok_or("write an agent's name and a whole number, as in worker=3")
}

fn message_number(text: &str) -> Result<i64, String> {
    let number = text.strip_prefix('#').unwrap_or(text).parse().ok().filter(|number| *number > 0);
    number.ok_or_else(|| "give the message's number, as `ensemble feed` shows it".into())
}

/// A text may start with a dash, as a list does. A misspelt flag must not pass for one.
pub(super) fn no_flag(text: &str) -> Result<String, String> {
    let is_flag = text.strip_prefix("--").is_some_and(crate::base::names::is_name);
    if is_flag {
        Err("there is no such flag; to send that as text, give it on standard input".into())
    } else {
        Ok(text.to_owned())
    }
}
