//! A report as JSON, and as the blocks that Markdown and HTML both show.

use serde_json::{Value, json};

use super::feed::{self, clean};
use super::{JSON_FORMAT, status, tasks, webhooks};
use super::{usage, wire};
use crate::base::text::{list, one_line};
use crate::model::backlog::view::TaskView;
use crate::model::delivery::Stage;
use crate::model::message::Message;
use crate::model::summary::{AgentSummary, PhaseSummary, Summary, summary_json};
use crate::model::usage::shown::Consumption;
use crate::ops::summary::Report;

/// Only `Quote` holds text of users or agents. The rest is names, numbers and ensemble's own words.
pub enum Block {
    Section(&'static str),
    /// The line that introduces a quote.
    Lead(String),
    Paragraph(String),
    Quote(String),
    Table(&'static [&'static str], Vec<Vec<String>>),
    /// Usage over time, which only HTML can draw.
    Chart,
}

#[derive(serde::Serialize)]
struct ReportedTask {
    #[serde(flatten)]
    task: wire::Task,
    #[serde(flatten)]
    consumption: Consumption,
}

pub fn json(report: &Report) -> Value {
    let ended = (!report.is_up).then(|| report.summary.at.to_string());
    let mut document = json!({"format": JSON_FORMAT, "team": report.team, "up": report.is_up, "ended": ended});
    summary_json(&report.summary)
        .as_object_mut()
        .into_iter()
        .flatten()
        .for_each(|(key, value)| document[key] = value.take());
    document["failures"] = json!(failures(report));
    let Summary { tasks: all, task_usage, series, at, .. } = &report.summary;
    let task = |(view, task): (&TaskView, wire::Task)| ReportedTask {
        task,
        consumption: task_usage.get(&view.id).cloned().unwrap_or_default(),
    };
    document["tasks"] = json!(all.iter().zip(tasks::tasks_wire(all, *at)).map(task).collect::<Vec<_>>());
    let points = series.iter().filter(|series| series.agent.is_none()).flat_map(|series| &series.points);
    document["usage_over_time"] =
        points.map(|(time, usage)| json!({"time": time.to_string(), "usage": usage})).collect();
    document["unsent"] = json!(webhooks::wire(&report.unsent));
    document["messages"] = json!(report.messages.iter().map(feed::wire).collect::<Vec<_>>());
    document
}

fn failures(report: &Report) -> Vec<String> {
    let lost = report.messages.iter().flat_map(|message| {
        let is_lost = |stage: &Stage| {
            matches!(stage, Stage::Failed | Stage::Uncertain) || (!report.is_up && *stage != Stage::Confirmed)
        };
        let lost = message.recipients.iter().filter(move |(_, stage)| is_lost(stage));
        lost.map(|(name, stage)| format!("message {} to {name}: {}", message.id, status::delivery(*stage).1))
    });
    let unsent = report.unsent.iter().filter_map(|pending| {
        Some(format!("event `{}` for {}: {}", pending.topic.word(), pending.hook.label(), pending.cause.as_ref()?))
    });
    report.summary.failures().into_iter().chain(lost).chain(unsent).collect()
}

pub fn blocks(report: &Report) -> Vec<Block> {
    let Summary { task, began, at, phases, agents, .. } = &report.summary;
    let seconds = at.since(*began).as_secs();
    let span = format!("{}h {}m {}s", seconds / 3600, seconds / 60 % 60, seconds % 60);
    let span = span.trim_start_matches("0h ").trim_start_matches("0m ");
    let tokens = match report.summary.usage {
        Some(used) => format!(" Tokens: {}, and {} read from caches. Cost: {}.", used.tokens, used.cached, used.cost()),
        None => report.summary.tokens().map(|tokens| format!(" Tokens: {tokens}.")).unwrap_or_default(),
    };
    let how = if report.is_up { "has not been taken down" } else { "went down" };
    let mut blocks = vec![Block::Paragraph(format!("It began at {began}, and {how} after {span}.{tokens}"))];
    blocks.extend(task.iter().flat_map(|task| [Block::Section("Task"), Block::Quote(clean(task))]));
    if !phases.is_empty() {
        let row = |phase: &PhaseSummary| {
            let state = phase.state.as_deref().unwrap_or(if phase.rounds > 0 { "over" } else { "not reached" });
            vec![phase.name.clone(), list(&phase.agents), phase.rounds.to_string(), state.to_owned()]
        };
        blocks.extend([
            Block::Section("Phases"),
            Block::Table(&["Phase", "Agents", "Rounds", "State"], phases.iter().map(row).collect()),
        ]);
    }
    blocks.extend(task_blocks(&report.summary));
    let row = |agent: &AgentSummary| {
        let [model, context, tokens, cost] = usage::cells(&agent.consumption, |tokens| tokens.to_string());
        // A summary from an earlier release has only this count.
        let tokens = tokens.or(agent.tokens.map(|tokens| tokens.to_string()));
        let [kind, model, context, tokens, cost] =
            [agent.kind.clone(), model, context, tokens, cost].map(|cell| cell.unwrap_or("-".into()));
        vec![
            agent.name.to_string(),
            kind,
            agent.outcome.word().to_owned(),
            tokens,
            agent.restarts.to_string(),
            model,
            context,
            cost,
        ]
    };
    blocks.extend([
        Block::Section("Agents"),
        Block::Table(
            &["Agent", "Kind", "Outcome", "Tokens", "Restarts", "Model", "Context", "Cost"],
            agents.iter().map(row).collect(),
        ),
        Block::Chart,
    ]);
    for (name, result) in
        agents.iter().filter_map(|agent| Some((&agent.name, agent.result.as_ref().filter(|text| !text.is_empty())?)))
    {
        blocks.extend([Block::Lead(format!("The result of {name}")), Block::Quote(clean(result))]);
    }
    let failures: Vec<String> = failures(report).iter().map(|failure| one_line(&clean(failure), 500)).collect();
    let failures =
        if failures.is_empty() { Block::Paragraph("Nothing.".into()) } else { Block::Quote(failures.join("\n")) };
    blocks.extend([Block::Section("What failed"), failures, Block::Section("Timeline")]);
    let entry = |message: &Message| {
        let delivery = message.delivery().map(|stage| format!(" ({})", status::delivery(stage).1)).unwrap_or_default();
        let lead = Block::Lead(format!("{}. {} {}{delivery}", message.id, message.time, feed::heading(message).1));
        std::iter::once(lead).chain((!message.text.is_empty()).then(|| Block::Quote(clean(&message.text))))
    };
    blocks.extend(report.messages.iter().flat_map(entry));
    blocks.extend(report.messages.is_empty().then(|| Block::Paragraph("No messages.".into())));
    blocks
}

fn task_blocks(Summary { tasks: all, at, task_usage, .. }: &Summary) -> Vec<Block> {
    if all.is_empty() {
        return Vec::new();
    }
    let row = |task: &TaskView| {
        let optional =
            [task.agent.as_ref().map(ToString::to_string), tasks::time(task, *at), tasks::short_commit(task)];
        let [worker, time, commit] = optional.map(|cell| cell.unwrap_or("-".into()));
        let used =
            task_usage.get(&task.id).map(|used| usage::cells(used, |tokens| tokens.to_string())).unwrap_or_default();
        let own = [task.id.to_string(), task.state.word().to_owned(), worker, task.attempts.to_string(), time, commit];
        own.into_iter().chain(used.map(|cell| cell.unwrap_or("-".into()))).collect()
    };
    let line = |task: &TaskView| {
        let reason = task.reason.as_ref().map(|reason| format!("\n    {}", one_line(&clean(reason), 500)));
        format!("{}: {}{}", task.id, clean(&task.title), reason.unwrap_or_default())
    };
    vec![
        Block::Section("Tasks"),
        Block::Table(
            &["Task", "State", "Worker", "Attempts", "Time", "Commit", "Model", "Context", "Tokens", "Cost"],
            all.iter().map(row).collect(),
        ),
        Block::Quote(all.iter().map(line).collect::<Vec<_>>().join("\n")),
    ]
}
