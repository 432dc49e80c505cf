//! The results of `run`.

use serde_json::{Value, json};

use super::feed::clean;
use super::usage;
use super::{BOLD, GREEN, GREY, JSON_FORMAT, RED, YELLOW, outcome, paint, tasks};
use crate::base::text::one_line;
use crate::base::time::Time;
use crate::model::backlog::Branches;
use crate::model::phase_progress::PhaseProgress;
use crate::ops::run::{AgentResult, BacklogResult, End, Ran};
use crate::plan::work::Work;

fn word(work: &Work) -> (anstyle::Style, &'static str) {
    match work {
        Work::Done(_, false) => (GREEN, "done"),
        Work::Done(_, true) | Work::Broken(_) => (RED, "failed"),
        Work::Stalled => (YELLOW, "stalled"),
        Work::Blocked | Work::Limited | Work::OverBudget => (YELLOW, "blocked"),
        Work::Unknown => (YELLOW, "unknown"),
        Work::Going => (GREY, "unfinished"),
    }
}

fn detail(work: &Work) -> Option<String> {
    match work {
        Work::Broken(finding) => {
            Some(outcome::words(finding).trim_start_matches("failed: ").to_owned() + ", with no `done`")
        }
        Work::Stalled => Some("it went quiet without `done`".into()),
        Work::Blocked => Some("it is at a dialog or holds a draft".into()),
        Work::Limited => Some("a usage limit or an error ended its turn, and its on_limit is \"hold\"".into()),
        Work::OverBudget => Some("its budget is spent".into()),
        Work::Unknown => Some("its host cannot be reached".into()),
        Work::Done(..) | Work::Going => None,
    }
}

pub fn text(ran: &Ran) -> String {
    let agent = |AgentResult { name, work, text, screen }: &AgentResult| {
        let (style, word) = word(work);
        let why = detail(work).map(|detail| format!(" ({detail})")).unwrap_or_default();
        let head = format!("{}: {}{why}", paint(BOLD, name), paint(style, word));
        let said = clean(text.as_deref().unwrap_or_default()).lines().fold(head, |all, line| all + "\n    " + line);
        screen.iter().fold(said, |all, line| all + "\n" + &paint(GREY, format!("    │ {}", clean(line))))
    };
    ran.agents
        .iter()
        .map(agent)
        .chain(ran.phase_progress.as_ref().map(PhaseProgress::line))
        .chain(ran.backlog.iter().flat_map(backlog_lines))
        .chain(ran.spent.iter().map(|budget| paint(YELLOW, format!("! {}", one_line(&budget.line(), 600)))))
        .collect::<Vec<_>>()
        .join("\n")
}

fn backlog_lines(BacklogResult { tasks: all, branches, troubles, .. }: &BacklogResult) -> Vec<String> {
    let mut lines = if all.is_empty() { Vec::new() } else { [tasks::table(all), vec![String::new()]].concat() };
    lines.extend(troubles.iter().map(|trouble| paint(YELLOW, format!("! {}", one_line(&clean(trouble), 600)))));
    lines.push(format!("The queue has {}.", tasks::summary(all)));
    let has_landed = all.iter().any(|task| task.commit.is_some() && task.began.is_some());
    lines.extend(branches.iter().filter(|_| has_landed).map(|Branches { target, into, .. }| match into {
        Some(_) => format!("The work is on {target}."),
        None => {
            format!("The work is on {target}. `ensemble diff` shows it, and `ensemble merge` takes it to your branch.")
        }
    }));
    lines
}

pub fn ending(end: End) -> Option<&'static str> {
    match end {
        End::Settled => None,
        End::TimedOut => Some("The time is up."),
        End::Interrupted => Some("Interrupted."),
        End::TakenDown => Some("The team was taken down before it was done."),
    }
}

pub fn json(team: &str, ran: &Ran) -> Value {
    let agent = |AgentResult { name, work, text, screen }: &AgentResult| {
        let (outcome, detail) = (word(work).1, detail(work));
        json!({"name": name, "outcome": outcome, "result": text, "detail": detail, "screen": screen})
    };
    json!({
        "format": JSON_FORMAT,
        "team": team,
        "exit": ran.exit().code(),
        "phase": ran.phase_progress.as_ref().map(|phase_progress| &phase_progress.phase),
        "cause": ran.phase_progress.as_ref().and_then(PhaseProgress::halt_cause),
        "agents": ran.agents.iter().map(agent).collect::<Vec<_>>(),
        "tasks": ran.backlog.as_ref().map(|backlog| tasks::tasks_wire(&backlog.tasks, Time::now())),
        "spent_budgets": ran.spent.iter().map(usage::budget_wire).collect::<Vec<_>>(),
        "troubles": ran.backlog.as_ref().map(|backlog| &backlog.troubles),
    })
}
