//! Parsers for the values of arguments.

use crate::base::names::{HostName, NAME_RULE, TeamName};

pub fn team_name(text: &str) -> Result<TeamName, &'static str> {
    TeamName::parse(text).ok_or(NAME_RULE)
}

pub fn host(text: &str) -> Result<HostName, &'static str> {
    HostName::parse(text).ok_or(NAME_RULE)
}

pub fn site_name(text: &str) -> Result<String, &'static str> {
    let is_name = !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || ".-_".contains(c));
    is_name.then(|| text.to_owned()).ok_or("give the name alone, with no scheme, port or path")
}

pub fn assignment(text: &str) -> Result<(String, String), &'static str> {
    let pair = text.split_once('=').filter(|(name, _)| !name.is_empty());
    pair.map(|(name, value)| (name.to_owned(), value.to_owned())).ok_or("write NAME=VALUE")
}

pub fn agent_count(text: &str) -> Result<(String, u32), &'static str> {
    let pair = assignment(text).ok().and_then(|(name, count)| Some((name, count.trim().parse().ok()?)));
    pair.ok_or("write an agent's name and a whole number, as in worker=3")
}

pub fn message_number(text: &str) -> Result<i64, String> {
    let number = text.strip_prefix('#').unwrap_or(text).parse().ok().filter(|number| *number > 0);
    number.ok_or_else(|| "give the message's number, as `ensemble feed` shows it".into())
}

/// A text may start with a dash, as a list does. A misspelt flag must not pass for one.
pub fn no_flag(text: &str) -> Result<String, String> {
    let is_flag = text.strip_prefix("--").is_some_and(crate::base::names::is_name);
    if is_flag {
        Err("there is no such flag; to send that as text, give it on standard input".into())
    } else {
        Ok(text.to_owned())
    }
}

pub fn title_glob(text: &str) -> Result<String, String> {
    crate::model::tmux_names::title_glob(text).map(|_| text.to_owned()).map_err(|error| error.to_string())
}
