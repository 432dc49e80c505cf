//! The command line. Its doc comments are the help.

mod groups;
mod shared;
mod values;
pub mod words;

use std::path::PathBuf;
use std::time::Duration;

use clap::{Parser, Subcommand};

use crate::base::time::parse_duration;
use crate::ops::init::TEMPLATES;

pub use groups::*;
pub use shared::*;
use values::{no_flag, team_name, title_glob};
use words::MoreWords;

/// The flags that every command has come after its own.
const GLOBAL: usize = 100;

/// Run a team of AI coding agents in tmux, as a team.toml declares it.
#[derive(Parser)]
#[command(name = "ensemble", version, max_term_width = 110)]
#[command(
    after_help = "Exit codes: 0 done and proven, 1 failed, 2 bad usage or manifest, 3 not proven or held back, 4 --check found changes, 124 run or wait timed out."
)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// Trace what ensemble does on standard error; twice for more [also: ENSEMBLE_LOG=debug|trace]
    #[arg(short, long, global = true, display_order = GLOBAL, action = clap::ArgAction::Count)]
    pub verbose: u8,
    /// Print no colours or other escape codes [also: NO_COLOR]
    #[arg(long, global = true, display_order = GLOBAL)]
    pub no_color: bool,
    /// Print colours even into a pipe, or for --against
    #[arg(long, global = true, display_order = GLOBAL, conflicts_with = "no_color")]
    pub color: bool,
    /// Print the result as JSON
    #[arg(long, global = true, display_order = GLOBAL)]
    pub json: bool,
}

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Make the running team match its manifest
    Apply(Apply),
    /// Show what apply would do, and change nothing
    Plan {
        #[command(flatten)]
        plan: Plan,
        #[command(flatten)]
        review: Review,
    },
    /// Apply, wait until the work is done, print the results, and go down
    Run(Run),
    /// Write a manifest for this project, or convert another tool's file
    Init {
        /// Where to write it [default: team.toml]
        file: Option<PathBuf>,
        /// Which example to start from
        #[arg(long, value_name = "NAME", default_value = "pair", value_parser = TEMPLATES.map(|(name, _)| name))]
        template: String,
        /// Convert this tmuxinator or tmuxp file, and list what could not be carried over
        #[arg(long, value_name = "FILE", conflicts_with = "template")]
        from: Option<PathBuf>,
    },
    /// Report every problem in a manifest
    Validate {
        #[command(flatten)]
        manifest: Manifest,
        #[command(flatten)]
        overrides: Overrides,
    },
    /// Print the manifest's JSON Schema
    Schema,
    /// Print a SKILL.md with which an agent writes, plans and runs a team
    Skill {
        /// Make it a skill for the team of this name
        #[arg(long, value_name = "NAME", value_parser = team_name)]
        team: Option<crate::base::names::TeamName>,
    },
    /// Print a shell's completion script, with team and agent names
    Completions {
        /// The shell
        #[arg(value_parser = ["bash", "zsh", "fish"])]
        shell: String,
    },
    /// Print the manual page, in roff
    Man {
        /// Print it as Markdown
        #[arg(long)]
        markdown: bool,
    },
    /// Show a team's agents; without a team, list the teams
    Status {
        #[command(flatten)]
        team: TeamOrFile,
        /// List every team that runs [default where there is no team]
        #[arg(long, conflicts_with_all = ["team", "target"])]
        all: bool,
        /// `tmux` gives one short line for the status bar [default: text]
        #[arg(long)]
        format: Option<StatusFormat>,
    },
    /// List what needs you: dialogs, messages, failures and replies
    Inbox {
        #[command(flatten)]
        team: TeamOrFile,
        /// Of every team that runs [default where there is no team]
        #[arg(long, conflicts_with_all = ["team", "target"])]
        all: bool,
    },
    /// Allow, refuse, reply to or dismiss an item of the inbox
    #[command(override_usage = "ensemble answer [OPTIONS] <ID> <TEXT|--allow|--deny [<TEXT>]|--choice <N>|--dismiss>")]
    Answer(Answer),
    /// Show every Claude Code, Codex and Gemini process of this user
    List,
    /// Watch a team, or all agents, full-screen
    Monitor {
        #[command(flatten)]
        team: TeamOrFile,
        /// Every agent of this user, as in `list` [default where there is no team]
        #[arg(long, conflicts_with_all = ["team", "target"])]
        all: bool,
        /// Only the inbox, of every team unless --team names one
        #[arg(long, conflicts_with = "all")]
        inbox: bool,
    },
    /// Print an agent's conversation, or a plain process's output
    Logs {
        /// The agent
        agent: String,
        #[command(flatten)]
        team: Team,
        /// Go on printing until the agent ends
        #[arg(short, long)]
        follow: bool,
        /// Only the last N entries, or lines of a plain process
        #[arg(short = 'n', long, alias = "lines", value_name = "N")]
        tail: Option<u32>,
    },
    /// Wait until agents are ready or done, or have ended
    Wait {
        #[command(flatten)]
        agents: Agents,
        /// What to wait for
        #[arg(long = "for", value_name = "WHAT", default_value = "ready")]
        until: crate::ops::wait::Until,
        /// Exit 124 after this long [default: no limit]
        #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
        timeout: Option<Duration>,
    },
    /// Send a message to an agent, a counted group, all agents or the user
    Send(Send),
    /// Print the team's messages, and how far each has come
    Feed {
        #[command(flatten)]
        team: TeamOrFile,
        /// Go on printing until the team is down
        #[arg(short, long)]
        follow: bool,
        /// Only the messages after this one
        #[arg(long, value_name = "ID", default_value_t = 0, value_parser = clap::value_parser!(i64).range(0..))]
        since: i64,
        /// Only the last N messages
        #[arg(short = 'n', long, alias = "lines", value_name = "N")]
        tail: Option<u32>,
    },
    /// As an agent: report that your task is finished
    Done {
        /// Your result, in one word or several; `-` reads it from standard input
        #[arg(allow_hyphen_values = true, value_parser = no_flag)]
        text: Option<String>,
        #[command(flatten)]
        more: MoreWords,
        /// You could not do the task
        #[arg(long)]
        fail: bool,
        #[command(flatten)]
        team: Team,
    },
    /// Serve the team's messages, status and tasks over MCP, on stdio
    Mcp {
        #[command(flatten)]
        team: TeamOrFile,
    },
    /// Serve the HTTP API and the web page, on loopback
    Serve(Serve),
    /// Print a record of a team's work, during a run or after it
    Report {
        #[command(flatten)]
        team: TeamOrFile,
        /// How to print it [default: markdown]
        #[arg(long)]
        format: Option<ReportFormat>,
    },
    /// List the events that have not reached a webhook, or resend them
    Webhooks(Webhooks),
    /// Show the team's phase, or move it to another
    Phase(Phase),
    /// List the queue's tasks, or add, retry or cancel one
    #[command(disable_help_subcommand = true)]
    Tasks {
        #[command(subcommand)]
        command: Option<TaskCommand>,
        #[arg(long, value_name = TEAM, help = TEAM_HELP, global = true)]
        team: Option<PathBuf>,
    },
    /// Show what merge would bring, uncommitted work included
    Diff(Diff),
    /// Land the work of finished agents, behind the manifest's check
    Merge(Merge),
    /// Merge the target branch into worktrees; agents get the conflicts
    Sync {
        #[command(flatten)]
        worktrees: WorktreeSelection,
        /// Try the merge, and change nothing
        #[arg(long)]
        dry_run: bool,
    },
    /// Save a worktree's work under a ref, and start the worktree afresh
    Discard {
        /// Agents, counted groups or shared worktrees
        #[arg(value_name = "AGENT", required = true)]
        agents: Vec<String>,
        #[command(flatten)]
        team: Team,
        /// Say what would be saved, and change nothing
        #[arg(long)]
        dry_run: bool,
    },
    /// Close other tools' helper panes in this tmux session, by title
    Sweep {
        /// The titles to close; may be given more than once
        #[arg(long = "title", value_name = "GLOB", required = true, value_parser = title_glob)]
        titles: Vec<String>,
        /// Print each pane's id and title, and close nothing
        #[arg(long, visible_alias = "dry-run")]
        list: bool,
    },
    /// Go to the team's tmux session, or to one agent
    Attach {
        /// The agent whose pane to go to
        agent: Option<String>,
        #[command(flatten)]
        team: Team,
    },
    /// Send agents their briefs again; `all` sends only unproven ones
    Redeliver {
        #[command(flatten)]
        agents: Agents,
        #[command(flatten)]
        wait: Wait,
    },
    /// Stop agents until `start`; their conversations are kept
    Stop(Stop),
    /// Start agents that are stopped, have finished or have failed
    Start(Start),
    /// Stop agents and start them again
    Restart(Restart),
    /// Change how many copies an agent has; idle ones go first
    Scale(Scale),
    /// Take a running pane into the team, without restarting it
    Adopt {
        /// The pane's id, such as %3, or any tmux target
        pane: String,
        /// The agent that it becomes
        #[arg(long = "as", value_name = "AGENT")]
        agent: String,
        /// Its kind [default: the manifest's, else the name's suffix, else the running program's]
        #[arg(long)]
        kind: Option<String>,
        #[command(flatten)]
        team: Team,
    },
    /// Check this machine, and say how to mend each fault
    Doctor {
        #[command(flatten)]
        manifest: Manifest,
        /// Also ask each kind one question, which uses its account
        #[arg(long)]
        probe: bool,
    },
    /// List what dead teams have left
    Gc {
        /// Clear it: processes first, then files
        #[arg(long)]
        force: bool,
        /// Only list it, as without --force
        #[arg(long)]
        dry_run: bool,
    },
    /// End a team, and every process that it started
    Down(Down),
}

#[derive(Subcommand)]
pub enum TaskCommand {
    /// Add a task
    Add {
        /// What is to be done, with its title as the first line; `-` reads it from standard input
        #[arg(allow_hyphen_values = true, value_parser = no_flag)]
        text: String,
        #[command(flatten)]
        more: MoreWords,
        /// Its id [default: made from its title]
        #[arg(long)]
        id: Option<String>,
        /// A task that must land first; may be given more than once
        #[arg(long, value_name = "ID")]
        after: Vec<String>,
    },
    /// Run tasks again that have failed, were cancelled or have landed
    Retry(TaskIds),
    /// Give tasks up, and keep their branches
    Cancel(TaskIds),
}
