//! A team's status as a table, as JSON and as a line for tmux's status bar.

use std::collections::BTreeMap;
use std::path::Path;

use anstyle::Style;

use super::describe::{self, Row};
use super::{
    BOLD, Cell, GREEN, GREY, JSON_FORMAT, PLAIN, RED, YELLOW, age, aligned, inbox, or_dash, paint, plan, tasks, titles,
    usage, webhooks, wire,
};
use crate::base::text::{list, one_line};
use crate::base::time::Time;
use crate::manifest::find;
use crate::model::agent_state::State;
use crate::model::delivery::Stage;
use crate::model::phase_progress::PhaseProgress;
use crate::model::team::budget::{BudgetState, Level};
use crate::model::usage::Amount;
use crate::ops::status::{AgentStatus, TeamStatus};
use crate::plan::{Action, TaskEffect};

const MOST_TASKS: usize = 25;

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

/// The state, and for how long.
pub fn state_cell(of: State, since: Option<Time>) -> Cell {
    let (style, word) = state(of);
    (style, since.map_or(word.to_owned(), |since| format!("{word} {}", age(since))))
}

/// The actions that `apply` would take. A brief or a task that is already queued does not count as drift.
fn drift(status: &TeamStatus) -> Vec<Row> {
    let Some(proposal) = &status.drift else { return Vec::new() };
    let is_drift = |action: &Action| match action {
        Action::Deliver(deliver) => !deliver.queued,
        Action::Task(task) => task.effect != TaskEffect::Assign || task.is_new || task.old.is_some(),
        _ => true,
    };
    let rows = describe::rows(proposal);
    // A change of phase has a row of its own, before those of the actions.
    let moves = std::iter::repeat_n(true, rows.len() - proposal.plan.actions.len());
    rows.into_iter()
        .zip(moves.chain(proposal.plan.actions.iter().map(is_drift)))
        .filter(|(_, is_drift)| *is_drift)
        .map(|(row, _)| Row { diff: Vec::new(), same_diff_as: None, ..row })
        .collect()
}

/// `width` is the terminal's, which bounds the previews.
pub fn text(status: &TeamStatus, width: usize) -> String {
    if !status.up {
        let state = if status.fault.is_some() { "could not be observed" } else { "is not running" };
        return [vec![format!("Team {} {state}.", status.name)], webhooks::section(&status.name, &status.unsent)]
            .concat()
            .join("\n");
    }
    let supervisor = match status.supervisor {
        Some(pid) => format!("supervisor running (pid {pid})"),
        None if status.is_closing => "on its way down: `ensemble down` finishes that".into(),
        None if status.needs_supervisor => "supervisor not running, though needed: `ensemble apply` starts it".into(),
        None if !status.has_ledger => "no ledger, so no supervisor".into(),
        None => "no supervisor needed".into(),
    };
    let place = [
        status.manifest.as_deref().map(find::shown),
        status.session.as_ref().map(|session| format!("tmux session {session}")),
        Some(supervisor),
    ];
    let mut lines = vec![format!(
        "Team {}  {}\n",
        paint(BOLD, &status.name),
        paint(GREY, one_line(&list(place.into_iter().flatten()), 400))
    )];

    lines.extend(status.phase_progress.iter().map(|phase_progress| format!("In {}\n", phase_progress.line())));
    let row = |agent: &AgentStatus| {
        let [model, context, tokens, cost] = usage::cells(&agent.consumption, usage::tokens).map(or_dash);
        vec![
            (BOLD, agent.name.to_string()),
            or_dash(agent.kind.clone()),
            state_cell(agent.state, agent.since),
            agent.delivery.map(delivery).map_or(or_dash(None), |(style, word)| (style, word.to_owned())),
            (if agent.restarts == 0 { GREY } else { PLAIN }, agent.restarts.to_string()),
            or_dash(agent.branch.as_deref().map(|branch| one_line(branch, 40))),
            model,
            context,
            tokens,
            cost,
            (PLAIN, agent.host.as_deref().unwrap_or_default().to_owned()),
            (PLAIN, list(agent.ports.iter().map(|(name, port)| format!("{name}={port}")))),
        ]
    };
    let host = if status.agents.iter().any(|agent| agent.host.is_some()) { "HOST" } else { "" };
    let ports = if status.agents.iter().any(|agent| !agent.ports.is_empty()) { "PORTS" } else { "" };
    let header = titles(&[
        "AGENT", "KIND", "STATE", "DELIVERY", "RESTARTS", "BRANCH", "MODEL", "CONTEXT", "TOKENS", "COST", host, ports,
    ]);
    let mut table =
        aligned(&std::iter::once(header).chain(status.agents.iter().map(row)).collect::<Vec<_>>()).into_iter();
    lines.extend(table.next());
    for (agent, line) in status.agents.iter().zip(table) {
        lines.push(line);
        lines.extend(agent.notes.iter().map(|note| format!("  {}", paint(YELLOW, format!("! {note}")))));
        let preview = agent
            .preview
            .as_deref()
            .map(|preview| one_line(preview, width.saturating_sub(5).max(20)))
            .filter(|_| agent.output.is_empty());
        let said = preview.as_deref().into_iter().chain(agent.output.iter().map(|line| &**line));
        lines.extend(said.map(|said| paint(GREY, format!("  │ {said}"))));
    }
    let used = status.usage.filter(|used| used.tokens > 0 || !status.budgets.is_empty());
    lines.extend(used.map(|used| format!("\nThe team has used {}.", usage::spend(used))));
    lines.extend(budget_lines(&status.budgets));
    if let Some(all) = &status.tasks {
        lines.push(String::new());
        lines.extend(tasks::table(tasks::foremost(all, MOST_TASKS)).into_iter().filter(|_| !all.is_empty()));
        let rest = if all.len() > MOST_TASKS { " `ensemble tasks` lists them all." } else { "" };
        lines.push(format!("The queue has {}.{rest}", tasks::summary(all)));
    }
    lines.extend(inbox::summary(status.item_counts()).map(|summary| format!("\n{summary}: see `ensemble inbox`.")));
    lines.extend(
        status
            .manifest_fault
            .iter()
            .map(|fault| format!("\nThe manifest cannot be compared: {}", one_line(fault, 400))),
    );
    lines.extend(webhooks::section(&status.name, &status.unsent));
    let rows = drift(status);
    if !rows.is_empty() {
        let from = if status.manifest_fault.is_some() {
            "the team as it was last applied"
        } else {
            "the manifest, which `ensemble apply` would mend"
        };
        lines.push(format!("\nDrift from {from}:"));
        lines.extend(plan::action_lines(&rows));
    }
    lines.join("\n")
}

/// An agent's budget is shown once it is nearly spent.
fn budget_lines(budgets: &[BudgetState]) -> impl Iterator<Item = String> {
    let shown = budgets.iter().filter(|budget| budget.agent.is_none() || budget.level != Level::Within);
    shown.map(|budget| {
        let line = one_line(&budget.line(), 600);
        if budget.level == Level::Within {
            paint(GREY, format!("  {line}"))
        } else {
            paint(YELLOW, format!("  ! {line}"))
        }
    })
}

/// Most urgent first.
fn counts<'a>(agents: impl Iterator<Item = &'a AgentStatus>) -> Vec<(State, usize)> {
    let mut counts: BTreeMap<u8, (State, usize)> = BTreeMap::new();
    agents
        .filter(|agent| !agent.is_aside)
        .for_each(|agent| counts.entry(agent.state.urgency()).or_insert((agent.state, 0)).1 += 1);
    counts.into_values().collect()
}

pub fn teams_text(teams: &[TeamStatus]) -> String {
    if teams.is_empty() {
        return "No team is running. `ensemble apply team.toml` starts one.".to_owned();
    }
    let row = |team: &TeamStatus| {
        let counts = counts(team.agents.iter());
        let style = counts.first().map_or(GREY, |(first, _)| state(*first).0);
        let agents = list(counts.iter().map(|(of, count)| format!("{count} {}", state(*of).1)));
        let (items, manifest) = (inbox::summary(team.item_counts()), team.manifest.as_deref().map(short_path));
        vec![(BOLD, team.name.to_string()), (style, agents), or_dash(items), or_dash(manifest)]
    };
    aligned(
        &std::iter::once(titles(&["TEAM", "AGENTS", "INBOX", "MANIFEST"]))
            .chain(teams.iter().map(row))
            .collect::<Vec<_>>(),
    )
    .join("\n")
}

/// One short line. Its colours are tmux's own markup, and names hold nothing that tmux would expand.
pub fn tmux_line(teams: &[TeamStatus], with_styles: bool) -> String {
    let styled = |(of, words): (Style, String)| {
        let colour = [(RED, "red"), (YELLOW, "yellow"), (GREEN, "green")]
            .into_iter()
            .find(|(style, _)| with_styles && *style == of);
        colour.map_or(words.clone(), |(_, colour)| format!("#[fg={colour}]{words}#[default]"))
    };
    let team = |team: &TeamStatus| {
        let items = [RED, YELLOW].into_iter().zip(inbox::count_words(team.item_counts()));
        let items = list(items.filter_map(|(style, words)| Some(styled((style, words?)))));
        let states =
            counts(team.agents.iter()).into_iter().map(|(of, count)| (state(of).0, format!("{count} {}", state(of).1)));
        format!(
            "{}: {}{}",
            team.name,
            list(states.map(styled)),
            if items.is_empty() { items } else { format!(" ({items})") }
        )
    };
    teams.iter().filter(|team| team.up).map(team).collect::<Vec<_>>().join(" | ")
}

pub fn teams_wire(teams: &[TeamStatus]) -> wire::Teams {
    wire::Teams { format: JSON_FORMAT, teams: teams.iter().map(without_tasks).collect() }
}

pub fn wire(status: &TeamStatus) -> wire::Status {
    wire::Status {
        tasks: status.tasks.as_ref().map(|all| tasks::tasks_wire(all, Time::now())),
        ..without_tasks(status)
    }
}

fn without_tasks(status: &TeamStatus) -> wire::Status {
    let agent = |agent: &AgentStatus| wire::Agent {
        name: agent.name.to_string(),
        kind: agent.kind.clone(),
        host: agent.host.as_deref().map(str::to_owned),
        state: agent.state,
        since: agent.since.map(|time| time.to_string()),
        pane: agent.pane.map(|pane| pane.to_string()),
        pid: agent.pid,
        conversation: agent.conversation.clone(),
        task: agent.task.as_ref().map(ToString::to_string),
        delivery: agent.delivery.map(|stage| delivery(stage).1),
        ports: agent.ports.clone(),
        restarts: agent.restarts,
        branch: agent.branch.clone(),
        tokens: agent.consumption.usage.map(Amount::with_cached),
        consumption: agent.consumption.clone(),
        limited_until: agent.limited_until.map(|time| time.to_string()),
        fallback: agent.fallback.clone(),
        preview: agent.preview.clone(),
        has_brief: agent.has_brief,
        cut_short: agent.cut_short,
        done: agent.done.is_some(),
        failed: agent.done == Some(true),
        stalled: agent.stalled,
        crashed: agent.has_crashed,
        waiting: agent.waiting,
        waits_for: agent.waits_for.map(|status| status.to_string()),
        item: agent.item.as_ref().map(ToString::to_string),
        notes: agent.notes.clone(),
        output: agent.output.clone(),
    };
    wire::Status {
        format: JSON_FORMAT,
        team: status.name.to_string(),
        up: status.up,
        phase: status.phase_progress.as_ref().map(|phase_progress| phase_progress.phase.clone()),
        round: status.phase_progress.as_ref().map(|phase_progress| phase_progress.round()),
        phase_state: status.phase_progress.as_ref().map(PhaseProgress::state_word),
        manifest: status.manifest.as_ref().map(|path| path.to_string_lossy().into_owned()),
        manifest_error: status.manifest_fault.clone(),
        error: status
            .fault
            .iter()
            .chain(&status.unreachable)
            .map(|fault| fault.message.clone())
            .reduce(|all, fault| format!("{all}; {fault}")),
        session: status.session.clone(),
        supervisor: wire::Supervisor {
            running: status.supervisor.is_some(),
            pid: status.supervisor,
            needed: status.needs_supervisor,
        },
        agents: status.agents.iter().map(agent).collect(),
        usage: status.usage,
        budgets: status.budgets.iter().map(usage::budget_wire).collect(),
        task_counts: status.tasks.as_deref().map(tasks::counts),
        tasks: None,
        needs_input: status.item_counts().0,
        replies: status.item_counts().1,
        drift: status.drift.as_ref().map(|_| drift(status).iter().map(plan::action).collect()),
        unsent: webhooks::wire(&status.unsent),
    }
}

pub fn short_path(path: &Path) -> String {
    let in_home = std::env::home_dir()
        .filter(|home| home.parent().is_some())
        .and_then(|home| Some(Path::new("~").join(path.strip_prefix(home).ok()?)));
    one_line(in_home.as_deref().unwrap_or(path).to_string_lossy().trim_end_matches('/'), 300)
}
