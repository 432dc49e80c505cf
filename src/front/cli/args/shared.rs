//! Arguments that several commands share, so that they are alike in all.

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;

use super::values::{assignment, team_name};
use crate::base::names::TeamName;
use crate::base::time::parse_duration;
use crate::engine::converge::WaitPolicy;

pub const TEAM: &str = "TEAM|FILE";
pub const TEAM_HELP: &str =
    "A team's name or its manifest [default: ENSEMBLE_TEAM, else the manifest nearby, else the only team running]";

#[derive(Args)]
pub struct Team {
    #[arg(long, value_name = TEAM, help = TEAM_HELP)]
    pub team: Option<PathBuf>,
}

impl Team {
    pub fn given(&self) -> Option<&Path> {
        self.team.as_deref()
    }
}

// For a command that has no other use for a word.
#[derive(Args)]
#[group(skip)]
pub struct TeamOrFile {
    /// The same as --team
    #[arg(value_name = TEAM, conflicts_with = "team")]
    target: Option<PathBuf>,
    #[command(flatten)]
    team: Team,
}

impl TeamOrFile {
    pub fn given(&self) -> Option<&Path> {
        self.target.as_deref().or(self.team.given())
    }
}

#[derive(Args)]
#[group(skip)]
pub struct Manifest {
    /// The manifest [default: team.toml, team.yaml or team.yml, here or above]
    pub file: Option<PathBuf>,
    /// Use the manifest that this team runs or last ran from
    #[arg(long, value_name = TEAM, conflicts_with = "file")]
    pub team: Option<PathBuf>,
}

#[derive(Args)]
#[group(skip)]
pub struct Agents {
    /// Agents, counted groups, or `all`
    #[arg(value_name = "AGENT", required = true)]
    agents: Vec<String>,
    #[command(flatten)]
    pub team: Team,
}

impl Agents {
    pub fn names(&self) -> Vec<&str> {
        self.agents.iter().map(String::as_str).collect()
    }
}

#[derive(Args)]
#[group(skip)]
pub struct Wait {
    /// Return once the panes exist, with nothing proven
    #[arg(long)]
    no_wait: bool,
    /// How long to wait [default: 2m, but only 3s for a dialog, a draft or a held-back kill]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    timeout: Option<Duration>,
}

impl Wait {
    pub fn wait_policy(&self) -> WaitPolicy {
        wait_policy(self.no_wait, self.timeout)
    }
}

pub fn wait_policy(no_wait: bool, timeout: Option<Duration>) -> WaitPolicy {
    if no_wait { WaitPolicy::None } else { timeout.map_or(WaitPolicy::Usual, WaitPolicy::Timeout) }
}

pub const OVERRIDES: &str = "Overrides, which stay with the team until `down` or --reset";

#[derive(Args)]
#[command(next_help_heading = OVERRIDES)]
pub struct Overrides {
    /// The team's name
    #[arg(long, value_parser = team_name, conflicts_with = "team")]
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
