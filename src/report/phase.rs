//! Where a team is in its phases.

use serde_json::{Value, json};

use super::{BOLD, GREY, JSON_FORMAT, PLAIN, aligned};
use crate::base::names::AgentName;
use crate::base::text::list;
use crate::engine::Pass;
use crate::model::phase_progress::{PhaseProgress, PhaseState};
use crate::plan::phases::{awaited, outcome};

fn waiting_for<'a>(pass: &'a Pass, phase_progress: &PhaseProgress) -> Vec<&'a AgentName> {
    let is_open = |name: &&AgentName| {
        pass.snapshot.agents.get(*name).and_then(|observed| outcome(&pass.team, phase_progress, observed)).is_none()
    };
    let phase = pass.team.phases.get(&phase_progress.phase).filter(|_| *phase_progress.state() == PhaseState::Open);
    phase.map(|phase| awaited(&pass.team, phase)).unwrap_or_default().into_iter().filter(is_open).collect()
}

pub fn text(pass: &Pass, phase_progress: &PhaseProgress) -> String {
    let open = waiting_for(pass, phase_progress);
    let waits = if open.is_empty() { String::new() } else { format!("; waiting for {}", list(open)) };
    let rows: Vec<_> = (pass.team.phases.iter())
        .map(|(name, phase)| match *name == phase_progress.phase {
            true => vec![(BOLD, format!("> {name}")), (PLAIN, list(&phase.agents))],
            false => vec![(GREY, format!("  {name}")), (GREY, list(&phase.agents))],
        })
        .collect();
    format!("Team {} is in {}{waits}\n\n{}", pass.team.name, phase_progress.line(), aligned(&rows).join("\n"))
}

pub fn json(pass: &Pass, phase_progress: &PhaseProgress) -> Value {
    json!({
        "format": JSON_FORMAT,
        "team": pass.team.name,
        "phase": phase_progress.phase,
        "round": phase_progress.round(),
        "state": phase_progress.state_word(),
        "cause": phase_progress.halt_cause(),
        "since": phase_progress.since.to_string(),
        "waiting_for": waiting_for(pass, phase_progress),
        "phases": pass.team.phases.keys().collect::<Vec<_>>(),
        "results": phase_progress.results,
    })
}
