//! `skill`: a SKILL.md with which an agent writes and runs a team.

use crate::base::names::TeamName;

const TEXT: &str = include_str!("skill.md");

pub fn text(team: Option<&TeamName>) -> String {
    let of_team = |team| {
        format!(
            "\n## This project\n\nIts team is named `{team}`. Give `--team {team}` to each command that takes it.\n"
        )
    };
    TEXT.to_owned() + &team.map(of_team).unwrap_or_default()
}

/// A value of its front matter.
pub fn field(key: &str) -> Option<&'static str> {
    TEXT.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(": "))
}
