//! A plan as text and as JSON.

use std::collections::BTreeMap;

use anstyle::Style;

use super::describe::{self, Row, Verb};
use super::{BOLD, CYAN, GREEN, GREY, JSON_FORMAT, PLAIN, RED, YELLOW, aligned, paint, picture, wire};
use crate::base::text::{list, one_line};
use crate::model::placement::Resize;
use crate::ops::apply::Proposal;
use crate::ops::down::Closed;
use crate::plan::widening::Widening;
use crate::worktree::prepare::WorktreeSteps;

fn style(verb: Verb) -> Style {
    match verb {
        Verb::Create | Verb::Assign => GREEN,
        Verb::Restart => YELLOW,
        Verb::Kill | Verb::Cancel => RED,
        Verb::Deliver | Verb::Arrange | Verb::Update => CYAN,
    }
}

pub(super) fn summary(rows: &[Row]) -> String {
    let mut counts: BTreeMap<Verb, usize> = BTreeMap::new();
    rows.iter().for_each(|row| *counts.entry(row.verb).or_default() += 1);
    match counts.is_empty() {
        true => "No changes.".to_owned(),
        false => format!("Plan: {}.", list(counts.iter().map(|(verb, count)| format!("{count} to {}", verb.word())))),
    }
}

/// Notes on what affected the plan besides the manifest, and on what the plan leaves alone.
pub(super) fn notes(proposal: &Proposal) -> Vec<String> {
    let local = proposal.local_file.iter().map(|file| format!("{file} is merged over {}", proposal.team.file_name()));
    let overrides = proposal
        .overrides
        .listed()
        .into_iter()
        .map(|(key, value)| format!("override: {key} = {}", one_line(&value, 200)));
    let untiled = proposal
        .plan
        .untiled
        .iter()
        .map(|window| format!("window {window} holds a pane that is not in its layout, so it is not re-tiled"));
    let resized = proposal.plan.resizes.iter().map(|Resize { name, from, size, .. }| {
        format!("a terminal has left window {name} at {from}, so it gets its size {size} back")
    });
    let adopted = proposal.plan.adopted.iter().map(|agent| {
        format!("{agent} was adopted and is not in the manifest, so it is left as it is until `stop` or `down`")
    });
    local
        .chain(proposal.plan.phase.iter().map(|phase| {
            match proposal.plan.transition.as_ref().and_then(|transition| transition.from.as_ref()) {
                Some(from) if from != phase => format!("this plan is for phase {phase}, and leaves phase {from}"),
                _ => format!("this plan is for phase {phase}"),
            }
        }))
        .chain(overrides)
        .chain(untiled)
        .chain(resized)
        .chain(adopted)
        .chain(proposal.faults.iter().map(|fault| format!("{fault}; its agents are unknown, and left out")))
        .chain(proposal.notes.iter().cloned())
        .map(|note| one_line(&note, 400))
        .collect()
}

pub(super) fn action_lines(rows: &[Row]) -> Vec<String> {
    let cells = |row: &Row| {
        vec![
            (style(row.verb), format!("{} {:7}", row.verb.sign(), row.verb.word())),
            (BOLD, format!("{} ", row.subject.1)),
            (PLAIN, row.reason.clone()),
        ]
    };
    let mut lines = Vec::new();
    for (row, line) in rows.iter().zip(aligned(&rows.iter().map(cells).collect::<Vec<_>>())) {
        lines.push(format!("  {line}"));
        let same = row.same_diff_as.iter().map(|first| format!("the same diff as for {first}")).collect();
        let diff = if row.same_diff_as.is_some() { &same } else { &row.diff };
        for line in diff.iter().filter(|_| !row.is_first_text) {
            let style = [('+', GREEN), ('-', RED), ('@', CYAN)]
                .into_iter()
                .find(|(sign, _)| line.starts_with(*sign))
                .map_or(GREY, |found| found.1);
            lines.push(format!("        {}", paint(style, line)));
        }
    }
    lines
}

pub fn text(proposal: &Proposal, with_pictures: bool) -> String {
    let rows = describe::rows(proposal);
    let mut blocks =
        vec![notes(proposal).iter().map(|note| paint(GREY, format!("note: {note}"))).collect(), action_lines(&rows)];
    let step = |(name, step)| format!("  worktree {}: {step}", paint(BOLD, name));
    blocks.push(describe::worktree_steps(proposal).into_iter().map(step).collect());
    for window in proposal.plan.windows.iter().filter(|_| with_pictures) {
        let title = format!("  window {}", paint(BOLD, window.title()));
        let drawing: Vec<String> =
            picture::draw(&window.shape, proposal.size).iter().map(|line| format!("  {line}")).collect();
        blocks.push(if drawing.is_empty() {
            vec![format!("{title}: {}", window.shape)]
        } else {
            [vec![title], drawing].concat()
        });
    }
    let widening = |widening: &Widening| {
        let (sign, agents) = (paint(YELLOW, "! widens "), paint(BOLD, describe::widened_agents(widening)));
        format!("  {sign} {agents}: {}", one_line(&widening.text, 400))
    };
    blocks.push(describe::widenings(proposal).iter().map(widening).collect());
    blocks.push(vec![summary(&rows)]);
    blocks.iter().filter(|block| !block.is_empty()).map(|block| block.join("\n")).collect::<Vec<_>>().join("\n\n")
}

pub(super) fn action(row: &Row) -> wire::Action {
    let subject = |sort: &str| (row.subject.0 == sort).then(|| row.subject.1.clone());
    wire::Action {
        action: row.verb.word(),
        agent: subject("agent").or(row.worker.as_ref().map(ToString::to_string)),
        task: subject("task"),
        window: subject("window"),
        key: subject("key"),
        reason: row.reason.clone(),
        changes: row.changes.clone(),
        diff: row.diff.join("\n"),
        resumes: row.resumes,
        held: row.held,
    }
}

pub fn wire(proposal: &Proposal) -> wire::Plan {
    let window = |window: &crate::model::team::layout::Window| wire::Window {
        name: window.name.to_string(),
        host: window.host.as_deref().map(str::to_owned),
        layout: window.shape.to_string(),
    };
    let worktree = |steps: &WorktreeSteps| wire::WorktreeSteps {
        name: steps.name.clone(),
        removes_branch: steps.removed_branch.clone(),
        copy: steps.copies.iter().map(|name| name.to_string_lossy().into_owned()).collect(),
        setup: steps.setup.as_ref().map(ToString::to_string),
    };
    let widening = |Widening { agents, key, text }| wire::Widening {
        agents: agents.iter().map(ToString::to_string).collect(),
        key,
        text,
    };
    wire::Plan {
        format: JSON_FORMAT,
        team: proposal.team.name.to_string(),
        phase: proposal.plan.phase.clone(),
        actions: describe::rows(proposal).iter().map(action).collect(),
        windows: proposal.plan.windows.iter().map(window).collect(),
        worktrees: proposal.worktree_steps.iter().map(worktree).collect(),
        widens: describe::widenings(proposal).into_iter().map(widening).collect(),
        local_file: proposal.local_file.clone(),
        overrides: proposal.overrides.listed().into_iter().collect(),
        notes: notes(proposal),
    }
}

fn closing(closed: &Closed) -> Vec<Row> {
    let kills = closed.kills.iter().map(|kill| describe::kill(kill, "the team goes down", true));
    kills.chain(closed.swept.iter().map(describe::sweep)).collect()
}

pub fn down_text(closed: &Closed) -> String {
    let rows = closing(closed);
    let worktrees = closed.worktrees.iter().map(|removal| removal.line(false));
    let lines: Vec<String> =
        action_lines(&rows).into_iter().chain([String::new()]).chain(worktrees).chain([summary(&rows)]).collect();
    lines.join("\n").trim_start_matches('\n').to_owned()
}

pub fn down_wire(team: &str, closed: Option<&Closed>) -> wire::Closing {
    wire::Closing {
        format: JSON_FORMAT,
        team: team.to_owned(),
        actions: closed.map(closing).iter().flatten().map(action).collect(),
        worktrees: super::worktrees::json(closed.map_or(&[], |closed| &closed.worktrees)),
        unsent: super::webhooks::wire(closed.map_or(&[], |closed| &closed.unsent)),
    }
}
