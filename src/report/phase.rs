//! Where a team is in its phases.

use serde_json::{Value, json};

use super::{BOLD, GREY, JSON_FORMAT, PLAIN, aligned};
use crate::base::names::AgentName;
use crate::base::text::{list, one_line};
use crate::converge::Pass;
use crate::plan::phases::{awaited, outcome};
use crate::state::course::{Course, PhaseState};

pub fn state(course: &Course) -> &'static str {
    match course.state {
        PhaseState::Open => "running",
        PhaseState::Checking(_) => "checking",
        PhaseState::Halted(_) => "stopped",
        PhaseState::Complete => "complete",
    }
}

pub fn cause(course: &Course) -> Option<&str> {
    if let PhaseState::Halted(cause) = &course.state { Some(cause) } else { None }
}

pub fn line(course: &Course) -> String {
    let how = match &course.state {
        PhaseState::Open => String::new(),
        PhaseState::Checking(_) => ": its check is running".into(),
        PhaseState::Halted(cause) => {
            format!(": stopped, since {}; `ensemble phase next|NAME` moves on", one_line(cause, 300))
        }
        PhaseState::Complete => ": complete, and it was the last".into(),
    };
    format!("phase {}, round {}{how}", course.phase, course.round())
}

fn waiting_for<'a>(pass: &'a Pass, course: &Course) -> Vec<&'a AgentName> {
    let is_open = |name: &&AgentName| {
        pass.snapshot.agents.get(*name).and_then(|seen| outcome(&pass.team, course, seen)).is_none()
    };
    let phase = pass.team.phases.get(&course.phase).filter(|_| course.state == PhaseState::Open);
    phase.map(|phase| awaited(&pass.team, phase)).unwrap_or_default().into_iter().filter(is_open).collect()
}

pub fn text(pass: &Pass, course: &Course) -> String {
    let open = waiting_for(pass, course);
    let waits = if open.is_empty() { String::new() } else { format!("; waiting for {}", list(open)) };
    let rows: Vec<_> = (pass.team.phases.iter())
        .map(|(name, phase)| match *name == course.phase {
            true => vec![(BOLD, format!("> {name}")), (PLAIN, list(&phase.agents))],
            false => vec![(GREY, format!("  {name}")), (GREY, list(&phase.agents))],
        })
        .collect();
    format!("Team {} is in {}{waits}\n\n{}", pass.team.name, line(course), aligned(&rows).join("\n"))
}

pub fn json(pass: &Pass, course: &Course) -> Value {
    json!({
        "format": JSON_FORMAT,
        "team": pass.team.name,
        "phase": course.phase,
        "round": course.round(),
        "state": state(course),
        "cause": cause(course),
        "since": course.since.to_string(),
        "waiting_for": waiting_for(pass, course),
        "phases": pass.team.phases.keys().collect::<Vec<_>>(),
        "results": course.results,
    })
}
