//! `skill`: a SKILL.md with which an agent writes and runs a team.

pub const TEXT: &str = include_str!("skill.md");

/// A value of its front matter.
pub fn field(key: &str) -> Option<&'static str> {
    TEXT.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(": "))
}
