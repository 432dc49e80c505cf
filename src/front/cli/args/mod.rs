//! The command line. Its doc comments are the help.

mod groups;

use std::path::PathBuf;
use std::time::Duration;

use clap::{Parser, Subcommand};

use crate::base::time::parse_duration;
use crate::ops::init::TEMPLATES;

pub use groups::*;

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
    #[arg(short, long, global = true, action = clap::ArgAction::Count)]
    pub verbose: u8,
    /// Print no colours or other escape codes [also: NO_COLOR]
    #[arg(long, global = true)]
    pub no_color: bool,
    /// Print colours even into a pipe, or for --against
    #[arg(long, global = true, conflicts_with = "no_color")]
    pub color: bool,
    /// Print the result as JSON
    #[arg(long, global = true)]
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
    /// Apply, wait until every agent or task is done, print the results, and take the team down
    Run(Run),
    /// Write a manifest for this project and the agents on PATH, or convert one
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
        /// The manifest [default: team.toml, team.yaml or team.yml, here or above]
        file: Option<PathBuf>,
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
    /// Print a shell's completion script, which offers team and agent names too
    Completions {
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
        /// A manifest or a team's name [default: ENSEMBLE_TEAM, else the manifest nearby]
        #[arg(value_name = "TEAM|FILE", conflicts_with = "team")]
        target: Option<PathBuf>,
        #[command(flatten)]
        team: Team,
        /// `tmux` gives one short line for the status bar [default: text]
        #[arg(long)]
        format: Option<StatusFormat>,
    },
    /// List what needs you: dialogs, messages, failures and replies
    Inbox {
        #[command(flatten)]
        team: Team,
        /// Of every team that runs [default where there is no team]
        #[arg(long, conflicts_with = "team")]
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
        team: Team,
        /// Every agent of this user, as in `list` [default where there is no team]
        #[arg(long, conflicts_with = "team")]
        all: bool,
        /// Only the inbox, of every team unless --team names one
        #[arg(long, conflicts_with = "all")]
        inbox: bool,
    },
    /// Print an agent's conversation, or a plain process's output
    Logs {
        agent: String,
        #[command(flatten)]
        team: Team,
        /// Go on printing until the agent ends
        #[arg(short, long)]
        follow: bool,
    },
    /// Wait until an agent is ready or done, or has ended
    Wait {
        #[command(flatten)]
        agent: Agent,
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
        team: Team,
        /// Go on printing until the team is down
        #[arg(short, long)]
        follow: bool,
        /// Only the messages after this one
        #[arg(long, value_name = "ID", default_value_t = 0, value_parser = clap::value_parser!(i64).range(0..))]
        since: i64,
    },
    /// As an agent: report that your task is finished
    Done {
        /// Your result; `-` reads it from standard input
        #[arg(allow_hyphen_values = true, value_parser = no_flag)]
        text: Option<String>,
        /// You could not do the task
        #[arg(long)]
        fail: bool,
        #[command(flatten)]
        team: Team,
    },
    /// Serve the team's messages, status and tasks over MCP, on standard input and output
    Mcp {
        #[command(flatten)]
        team: Team,
    },
    /// Serve the HTTP API and the web page, on loopback
    Serve(Serve),
    /// Print a record of a team's work, during a run or after it
    Report {
        #[command(flatten)]
        team: Team,
        /// [default: markdown]
        #[arg(long)]
        format: Option<ReportFormat>,
    },
    /// List the events that have not reached their webhooks, or send them again
    Webhooks {
        #[command(flatten)]
        team: Team,
        /// Send them now, with addresses and headers from this command's environment
        #[arg(long)]
        resend: bool,
        /// Send those whose address has left the manifest to its Nth webhook
        #[arg(long, value_name = "N", requires = "resend")]
        to: Option<usize>,
        /// Give them up
        #[arg(long, conflicts_with = "resend")]
        drop: bool,
    },
    /// Show the team's phase, or move it to another
    Phase {
        #[arg(value_name = "next|NAME")]
        to: Option<String>,
        #[command(flatten)]
        team: Team,
        /// Show what the move would do, and change nothing
        #[arg(long, requires = "to")]
        dry_run: bool,
        /// Close the last phase's agents even in a turn, at a question or with a draft
        #[arg(long, requires = "to")]
        force: bool,
        #[command(flatten)]
        wait: Wait,
    },
    /// List the queue's tasks, or add, retry or cancel one
    #[command(disable_help_subcommand = true)]
    Tasks {
        #[command(subcommand)]
        command: Option<TaskCommand>,
        /// The team's name [default: ENSEMBLE_TEAM, else the manifest nearby, else the only team running]
        #[arg(long, value_name = "NAME", global = true)]
        team: Option<PathBuf>,
    },
    /// Show what merge would bring, uncommitted work included
    Diff(Diff),
    /// Land the work of finished agents, behind the manifest's check
    Merge(Merge),
    /// Merge the target branch into worktrees at rest; a conflict goes to the worktree's agent
    Sync {
        #[command(flatten)]
        worktrees: WorktreeSelection,
        /// Try the merge, and change nothing
        #[arg(long)]
        dry_run: bool,
    },
    /// Save a worktree's work under a ref, and start the worktree afresh
    Discard {
        /// An agent, a counted group or a shared worktree
        agent: String,
        #[command(flatten)]
        team: Team,
        /// Say what would be saved, and change nothing
        #[arg(long)]
        dry_run: bool,
    },
    /// Close other tools' helper panes in this tmux session, by title
    Sweep {
        /// The titles to close; may be given more than once
        #[arg(long = "title", value_name = "GLOB", required = true, value_parser = |text: &str| crate::model::tmux_names::title_glob(text).map(|_| text.to_owned()))]
        titles: Vec<String>,
        /// Print each pane's id and title, and close nothing
        #[arg(long, visible_alias = "dry-run")]
        list: bool,
    },
    /// Go to the team's tmux session, or to one agent
    Attach {
        agent: Option<String>,
        #[command(flatten)]
        team: Team,
    },
    /// Send an agent its brief again; `all` sends only the unproven briefs
    Redeliver {
        #[arg(value_name = "AGENT|all")]
        agent: String,
        #[command(flatten)]
        team: Team,
        #[command(flatten)]
        wait: Wait,
    },
    /// Stop an agent until `start`; its conversation is kept
    Stop {
        #[command(flatten)]
        agent: Agent,
        /// Drop its conversation from the team, so that it starts fresh
        #[arg(long)]
        forget: bool,
        /// Stop it even in a turn, at a question or with a draft
        #[arg(long)]
        force: bool,
        /// Wait this long for it to finish its turn
        #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
        timeout: Option<Duration>,
    },
    /// Start an agent that is stopped, finished or has failed
    Start {
        #[command(flatten)]
        agent: Agent,
        /// Begin a new conversation, with its brief
        #[arg(long)]
        fresh: bool,
        #[command(flatten)]
        wait: Wait,
    },
    /// Stop an agent and start it again
    Restart {
        #[command(flatten)]
        agent: Agent,
        /// Begin a new conversation, with its brief
        #[arg(long)]
        fresh: bool,
        /// Restart it even in a turn, at a question or with a draft
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        wait: Wait,
    },
    /// Change how many copies an agent has; scaling down takes idle ones, and keeps their work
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
        /// The manifest whose programs to check [default: the one nearby, if any]
        file: Option<PathBuf>,
        /// Also ask each kind one question, which uses its account
        #[arg(long)]
        probe: bool,
    },
    /// List what dead teams have left
    Gc {
        /// Clear it: processes first, then files
        #[arg(long)]
        force: bool,
    },
    /// End a team, and every process that it started
    Down {
        /// A manifest or a team's name [default: ENSEMBLE_TEAM, else the manifest nearby]
        #[arg(value_name = "TEAM|FILE", conflicts_with = "team")]
        target: Option<PathBuf>,
        #[command(flatten)]
        team: Team,
        /// Also end agents that are in a turn, at a question or holding a draft
        #[arg(long)]
        force: bool,
        /// Forget a host that is gone for good, and whatever runs there
        #[arg(long, value_name = "HOST", value_parser = host)]
        abandon: Vec<crate::base::names::HostName>,
        /// List what would be closed, and change nothing
        #[arg(long)]
        dry_run: bool,
        /// Wait this long for agents to finish their turns
        #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
        timeout: Option<Duration>,
    },
}

#[derive(Subcommand)]
pub enum TaskCommand {
    /// Add a task
    Add {
        /// What is to be done, with its title as the first line; `-` reads it from standard input
        #[arg(allow_hyphen_values = true, value_parser = no_flag)]
        text: String,
        /// Its id [default: made from its title]
        #[arg(long)]
        id: Option<String>,
        /// A task that must land first; may be given more than once
        #[arg(long, value_name = "ID")]
        after: Vec<String>,
    },
    /// Run a task again that has failed, was cancelled or has landed
    Retry { id: String },
    /// Give a task up, and keep its branch
    Cancel { id: String },
}
