//! A team's status as a table and as JSON.

use anstyle::Style;
use serde_json::{Value, json};

use super::{BOLD, Cell, GREEN, GREY, JSON_FORMAT, PLAIN, RED, YELLOW, aligned, paint};
use crate::base::text::one_line;
use crate::manifest::find;
use crate::observe::State;
use crate::ops::status::{AgentStatus, TeamStatus};
use crate::state::record::Stage;

pub fn state(state: State) -> (Style, &'static str) {
    match state {
        State::Starting => (GREEN, "starting"),
        State::Working => (GREEN, "working"),
        State::Blocked => (RED, "blocked"),
        State::Waiting => (YELLOW, "waiting"),
        State::Idle => (GREY, "idle"),
        State::Error => (RED, "error"),
        State::Exited => (PLAIN, "exited"),
        State::Stopped => (GREY, "stopped"),
        State::Unknown => (PLAIN, "unknown"),
    }
}

pub fn delivery(stage: Stage) -> (Style, &'static str) {
    match stage {
        Stage::Queued | Stage::Pasting => (YELLOW, "queued"),
        Stage::Pasted | Stage::Submitted => (YELLOW, "submitted"),
        Stage::Confirmed => (PLAIN, "confirmed"),
        Stage::Uncertain => (RED, "uncertain"),
        Stage::Failed => (RED, "failed"),
    }
}

pub fn text(status: &TeamStatus) -> String {
    if !status.up {
        let state = if status.fault.is_some() { "could not be observed" } else { "is not running" };
        return format!("Team {} {state}.", status.name);
    }
    let supervisor = match status.supervisor {
        Some(pid) => format!("supervisor running (pid {pid})"),
        None if status.needs_supervisor => "supervisor not running, though needed: `ensemble apply` starts it".into(),
        None => "supervisor not running, and not needed".into(),
    };
    let place = [
        status.manifest.as_deref().map(find::shown),
        status.session.as_ref().map(|session| format!("tmux session {session}")),
        Some(supervisor),
    ];
    let place = one_line(&crate::base::text::list(place.into_iter().flatten()), 400);
    let word = |(style, word): (Style, &str)| (style, word.to_owned());
    let or_dash = |text: Option<String>| -> Cell { text.map_or((GREY, "-".into()), |text| (PLAIN, text)) };
    let row = |agent: &AgentStatus| {
        vec![
            (BOLD, agent.name.to_string()),
            or_dash(agent.kind.clone()),
            word(state(agent.state)),
            agent.delivery.map_or(or_dash(None), |stage| word(delivery(stage))),
            or_dash(agent.pane.map(|pane| pane.to_string())),
            (PLAIN, agent.notes.join("; ")),
        ]
    };
    let header = ["AGENT", "KIND", "STATE", "DELIVERY", "PANE"].map(|title| word((GREY, title))).to_vec();
    let rows: Vec<Vec<Cell>> = std::iter::once(header).chain(status.agents.iter().map(row)).collect();
    let outputs = std::iter::once(&[][..]).chain(status.agents.iter().map(|agent| &agent.output[..]));
    let with_output = |(line, output): (String, &[String])| {
        output.iter().fold(line, |text, line| format!("{text}\n  {} {line}", paint(GREY, "│")))
    };
    let lines: Vec<String> = aligned(&rows).into_iter().zip(outputs).map(with_output).collect();
    format!("Team {}  {}\n\n{}", paint(BOLD, &status.name), paint(GREY, place), lines.join("\n"))
}

pub fn json(status: &TeamStatus) -> Value {
    let agent = |agent: &AgentStatus| {
        json!({
            "name": agent.name,
            "kind": agent.kind,
            "state": agent.state,
            "pane": agent.pane,
            "pid": agent.pid,
            "conversation": agent.conversation,
            "delivery": agent.delivery.map(|stage| delivery(stage).1),
            "restarts": agent.restarts,
            "has_brief": agent.has_brief,
            "cut_short": agent.cut_short,
            "notes": agent.notes,
            "output": agent.output,
        })
    };
    json!({
        "format": JSON_FORMAT,
        "team": status.name,
        "up": status.up,
        "phase": null,
        "manifest": status.manifest.as_ref().map(|path| path.to_string_lossy()),
        "session": status.session,
        "supervisor": {"running": status.supervisor.is_some(), "pid": status.supervisor, "needed": status.needs_supervisor},
        "agents": status.agents.iter().map(agent).collect::<Value>(),
    })
}
