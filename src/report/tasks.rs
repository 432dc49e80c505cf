//! A backlog as a table and as JSON.

use std::collections::BTreeMap;

use anstyle::Style;

use super::{BOLD, CYAN, GREEN, GREY, JSON_FORMAT, PLAIN, RED, YELLOW, aligned, or_dash, paint, titles, wire};
use crate::base::text::{count, list, one_line, without_escapes};
use crate::base::time::Time;
use crate::model::backlog::view::{TaskState, TaskView};
use crate::ops::tasks::Tasks;

const TITLE_LENGTH: usize = 60;
const REASON_LENGTH: usize = 300;

fn style(state: TaskState) -> Style {
    match state {
        TaskState::Waiting | TaskState::Cancelled => GREY,
        TaskState::Ready => PLAIN,
        TaskState::Working | TaskState::Review | TaskState::Landing => CYAN,
        TaskState::Landed => GREEN,
        TaskState::Failed => RED,
    }
}

/// From when a worker first took it, until it ended or until `now`.
fn seconds(task: &TaskView, now: Time) -> Option<u64> {
    Some(task.ended.unwrap_or(now).since(task.began?).as_secs())
}

pub fn time(task: &TaskView, now: Time) -> Option<String> {
    Some(match seconds(task, now)? {
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        seconds => format!("{}h{:02}m", seconds / 3600, seconds / 60 % 60),
    })
}

pub fn short_commit(task: &TaskView) -> Option<String> {
    task.commit.as_ref().map(|commit| format!("{commit:.12}"))
}

pub fn counts(tasks: &[TaskView]) -> BTreeMap<TaskState, usize> {
    let mut counts = BTreeMap::new();
    for task in tasks {
        *counts.entry(task.state).or_default() += 1;
    }
    counts
}

/// As in "5 tasks: 1 ready, 4 landed".
pub fn summary(tasks: &[TaskView]) -> String {
    let states = list(counts(tasks).iter().map(|(state, count)| format!("{count} {}", state.word())));
    if tasks.is_empty() { "no tasks".to_owned() } else { format!("{}: {states}", count(tasks.len(), "task")) }
}

/// At most this many, with those that are in work or have failed first.
pub fn foremost(tasks: &[TaskView], most: usize) -> Vec<&TaskView> {
    let mut tasks: Vec<&TaskView> = tasks.iter().collect();
    tasks.sort_by_key(|task| match task.state {
        TaskState::Working | TaskState::Review | TaskState::Landing => 0,
        TaskState::Failed => 1,
        TaskState::Ready => 2,
        TaskState::Waiting => 3,
        TaskState::Landed | TaskState::Cancelled => 4,
    });
    tasks.truncate(most);
    tasks
}

/// A heading and a line for each task, with its cause below it.
pub fn table<'a>(tasks: impl IntoIterator<Item = &'a TaskView>) -> Vec<String> {
    let (tasks, now): (Vec<&TaskView>, _) = (tasks.into_iter().collect(), Time::now());
    let row = |task: &&TaskView| {
        vec![
            (BOLD, task.id.to_string()),
            (style(task.state), task.state.word().to_owned()),
            or_dash(task.agent.as_ref().map(ToString::to_string)),
            or_dash((task.attempts > 0).then(|| task.attempts.to_string())),
            or_dash(time(task, now)),
            or_dash(short_commit(task)),
            (PLAIN, one_line(&task.title, TITLE_LENGTH)),
        ]
    };
    let heading = titles(&["TASK", "STATE", "WORKER", "ATTEMPTS", "TIME", "COMMIT", "TITLE"]);
    let mut rows = aligned(&std::iter::once(heading).chain(tasks.iter().map(row)).collect::<Vec<_>>()).into_iter();
    let mut lines: Vec<String> = rows.next().into_iter().collect();
    for (task, line) in tasks.iter().zip(rows) {
        lines.push(line);
        let style = if task.state.is_to_run() { GREY } else { YELLOW };
        let reason = task.reason.as_deref().map(|reason| one_line(&without_escapes(reason), REASON_LENGTH));
        lines.extend(reason.map(|reason| paint(style, format!("  ! {reason}"))));
        if let Some(branch) = task.branch.as_ref().filter(|_| !task.state.is_in_work()) {
            lines.push(paint(GREY, format!("  its work is on {branch}")));
        }
    }
    lines
}

pub fn text(Tasks { team, is_up, target, tasks }: &Tasks) -> String {
    let target = target.as_ref().map(|branch| format!(" They land on {}.", one_line(branch, 200))).unwrap_or_default();
    let state = if *is_up { "" } else { ", which is not running," };
    let last = format!("Team {team}{state} has {}.", summary(tasks));
    if tasks.is_empty() {
        return format!("{last} `ensemble tasks add TEXT` adds one.");
    }
    format!("{}\n\n{last}{target}", table(tasks).join("\n"))
}

/// For the task that a command has added, retried or cancelled.
pub fn steered(Tasks { is_up, tasks, .. }: &Tasks) -> String {
    let line = |task: &TaskView| {
        let next = match (&task.branch, task.state) {
            (Some(branch), TaskState::Cancelled) => format!(" Its work stays on {branch}."),
            (_, state) if state.is_to_run() && !is_up => " `ensemble run` starts the team.".to_owned(),
            _ => String::new(),
        };
        format!("Task {} is {}.{next}", task.id, task.state.word())
    };
    list(tasks.iter().map(line))
}

pub fn tasks_wire(tasks: &[TaskView], now: Time) -> Vec<wire::Task> {
    let task = |task: &TaskView| wire::Task {
        id: task.id.to_string(),
        title: task.title.clone(),
        state: task.state,
        agent: task.agent.as_ref().map(ToString::to_string),
        attempts: task.attempts,
        commit: task.commit.clone(),
        reason: task.reason.clone(),
        reviewer: task.reviewer.as_ref().map(ToString::to_string),
        branch: task.branch.clone(),
        after: task.after.iter().map(ToString::to_string).collect(),
        began: task.began.map(|time| time.to_string()),
        seconds: seconds(task, now),
    };
    tasks.iter().map(task).collect()
}

pub fn wire(tasks: &Tasks) -> wire::Tasks {
    wire::Tasks {
        format: JSON_FORMAT,
        team: tasks.team.to_string(),
        target: tasks.target.as_ref().ok().cloned(),
        error: tasks.target.as_ref().err().map(|error| error.message.clone()),
        tasks: tasks_wire(&tasks.tasks, Time::now()),
    }
}
