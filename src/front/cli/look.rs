//! The fronts for the commands that only look: `status`, `list`, `monitor`, `logs` and `wait`.

use std::path::Path;
use std::time::Duration;

use serde_json::json;

use super::args::StatusFormat;
use super::console::{Console, print, print_error, print_json, print_json_line, try_print, wants_colour};
use super::selection;
use crate::base::error::{Exit, Result};
use crate::model::message::MessageKind;
use crate::ops::list;
use crate::ops::logs::{self, Item, Source};
use crate::ops::select::Target;
use crate::ops::status::{self, Detail, TeamStatus};
use crate::ops::wait::{self, Reached, Until};
use crate::report::{self, BOLD, CYAN, GREEN, GREY, JSON_FORMAT, RED, paint};

pub fn status(given: Option<&Path>, all: bool, format: Option<StatusFormat>, console: &mut Console) -> Result<Exit> {
    let format = format.unwrap_or(if console.json { StatusFormat::Json } else { StatusFormat::Text });
    let target = if all { None } else { selection::team_nearby(given, console)?.inspect(selection::refresh_link) };
    let teams = match &target {
        Some(target) => vec![status::status(
            target,
            if format == StatusFormat::Tmux { Detail::States } else { Detail::Drift },
            console,
        )?],
        None => status::teams(console)?,
    };
    let width = terminal_size::terminal_size_of(std::io::stdout()).map_or(120, |(width, _)| width.0.into());
    match (format, target.and(teams.first())) {
        (StatusFormat::Tmux, _) => print(report::status::tmux_line(&teams, wants_colour())),
        (StatusFormat::Json, Some(team)) => print_json(&report::status::wire(team)),
        (StatusFormat::Json, None) => print_json(&report::status::teams_wire(&teams)),
        (StatusFormat::Text, Some(team)) => print(report::status::text(team, width)),
        (StatusFormat::Text, None) => print(report::status::teams_text(&teams)),
    }
    teams
        .iter()
        .filter_map(|team| team.fault.as_ref())
        .chain(teams.iter().flat_map(|team| &team.unreachable))
        .for_each(print_error);
    Ok(teams.iter().map(TeamStatus::exit).max().unwrap_or(Exit::Done))
}

pub fn list(console: &Console) -> Result<Exit> {
    let agents = list::list()?;
    if console.json {
        print_json(&report::list::json(&agents))
    } else {
        print(report::list::text(&agents))
    }
    Ok(Exit::Done)
}

/// With no team to be found, it shows all agents.
#[cfg(feature = "monitor")]
pub fn monitor(team: Option<&Path>, all: bool, is_inbox: bool, console: &mut Console) -> Result<Exit> {
    let target = match team {
        None if all || is_inbox => None,
        Some(_) => Some(selection::team(team, selection::TALK, console)?),
        None => selection::team(None, selection::TALK, console).ok(),
    };
    crate::front::monitor::run(target, is_inbox, wants_colour()).map(|()| Exit::Done)
}

pub fn logs(target: &Target, agent: &str, follow: bool, tail: Option<u32>, console: &mut Console) -> Result<Exit> {
    let json = console.json;
    let mut show = |item: Item| {
        let who = item.source.word();
        let style = match item.source {
            Source::User => CYAN,
            Source::Agent => GREEN,
            Source::Error => RED,
            Source::Output | Source::Gap | Source::Tool | Source::Interruption => GREY,
        };
        let text =
            if let Source::Gap = item.source { "in the output: it outran tmux's history-limit" } else { &item.text };
        let time = item.time;
        if json {
            return print_json_line(&json!({"time": time.map(|time| time.to_string()), "from": who, "text": text}));
        }
        let clean = report::feed::clean(text);
        let line = match item.source {
            Source::Output => clean,
            Source::Tool | Source::Interruption | Source::Gap => {
                paint(style, format!("({})\n", format!("{who} {clean}").trim_end()))
            }
            _ => format!(
                "{} {}\n{}\n",
                paint(style.effects(BOLD.get_effects()), who),
                paint(GREY, time.map(|time| time.to_string()).unwrap_or_default()),
                clean.trim_end()
            ),
        };
        // Stop following once the reader, such as `head`, has closed the pipe.
        try_print(line)
    };
    logs::logs(target, agent, follow, tail.map(|count| count as usize), console, &mut show).map(|()| Exit::Done)
}

pub fn wait(
    target: &Target,
    who: &[&str],
    until: Until,
    timeout: Option<Duration>,
    console: &mut Console,
) -> Result<Exit> {
    let reached = wait::wait(target, who, until, timeout, console)?;
    let has_failed = |agent: &Reached| agent.done.as_ref().is_some_and(|done| done.sort == MessageKind::Fail);
    let words = |agent: &Reached| match until {
        Until::Ready => "is ready".to_owned(),
        Until::Done => if has_failed(agent) { "has failed" } else { "is done" }.to_owned(),
        Until::Exit => agent.ending.map_or("has ended".to_owned(), |ending| ending.to_string()),
    };
    let result = |agent: &Reached| agent.done.as_ref().map(|done| done.text.clone());
    if console.json {
        let agent = |agent: &Reached| json!({"name": agent.name, "detail": words(agent), "ending": agent.ending, "result": result(agent)});
        print_json(
            &json!({"format": JSON_FORMAT, "team": target.name, "agents": reached.iter().map(agent).collect::<Vec<_>>()}),
        );
    } else {
        for agent in &reached {
            let said =
                result(agent).filter(|text| !text.is_empty()).map(|text| format!(": {}", report::feed::clean(&text)));
            print(format!("{} {}{}", agent.name, words(agent), said.unwrap_or_default()));
        }
    }
    Ok(if reached.iter().any(has_failed) { Exit::Failed } else { Exit::Done })
}
