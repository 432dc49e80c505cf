//! The backlog's part of a plan: its next record, and the prompts, restarts and jobs that follow from that.
//!
//! Any pass takes in an edit of the tasks. Only the supervisor moves them on, since only it runs long enough for a job.

pub(super) mod actions;
mod advance;
mod assign;
pub(super) mod items;
mod jobs;
mod members;
mod order;
pub mod outlook;
mod output;
mod prompts;

use std::collections::{HashMap, HashSet};

use super::Intent;
use super::action::Fallbacks;
use super::requeue::Requeue;
use crate::base::names::{AgentName, TaskId};
use crate::base::time::Time;
use crate::model::backlog::job::{Job, JobOutput, JobState, LISTING};
use crate::model::backlog::progress::{Outcome, TaskProgress, TaskStage};
use crate::model::backlog::view::{Backlog, TaskState};
use crate::model::backlog::{BacklogRecord, LANDED_KEPT, ObservedBacklog, TaskLists};
use crate::model::snapshot::Snapshot;
use crate::model::team::Team;
use crate::model::team::queue::{Queue, Task};
pub use output::{BacklogPlan, FreshStart, TaskPrompt};

struct Planner<'a> {
    team: &'a Team,
    queue: &'a Queue,
    snapshot: &'a Snapshot,
    observed: &'a ObservedBacklog,
    intent: &'a Intent,
    fallbacks: &'a Fallbacks,
    now: Time,
    tasks: Vec<&'a Task>,
    by_id: HashMap<&'a TaskId, &'a Task>,
    record: BacklogRecord,
    plan: BacklogPlan,
}

pub(super) fn plan(team: &Team, snapshot: &Snapshot, now: Time, intent: &Intent, fallbacks: &Fallbacks) -> BacklogPlan {
    let (Some(queue), Some(observed)) = (&team.queue, &snapshot.backlog) else { return BacklogPlan::default() };
    let mut record = observed.record.clone().for_team(&snapshot.team_id);
    let lists = next_lists(queue, observed, &mut record, now);
    let tasks = lists.as_ref().unwrap_or(&observed.lists).all(queue);
    let by_id = tasks.iter().map(|task| (&task.id, *task)).collect();
    let mut planner = Planner {
        team,
        queue,
        snapshot,
        observed,
        intent,
        fallbacks,
        now,
        tasks,
        by_id,
        record,
        plan: Default::default(),
    };
    planner.follow_edits();
    // Whoever has ended the tmux server does not want the work to go on.
    let acts = intent.is_supervisor() && (snapshot.here.server.is_some() || !snapshot.hosts.is_empty());
    let target = observed.target.as_ref().ok();
    if let Some(target) = target {
        planner.record.branches = Some(target.branches.clone());
        if acts {
            planner.advance(target);
            planner.assign(target);
            planner.plan.prompts = planner.prompts(target);
        }
    }
    if acts {
        planner.plan_jobs(target);
    }
    planner.plan.restarts = planner.fresh_starts();
    let has_ready_task = planner.ready_tasks().next().is_some();
    planner.plan.has_ready_task = has_ready_task;
    planner.plan.requeue = planner.requeue();
    let Planner { record, plan, .. } = planner;
    BacklogPlan { record: (record != observed.record).then_some(record), lists, ..plan }
}

/// The lists, if a new team, an answer of the command or their length changes them.
fn next_lists(queue: &Queue, observed: &ObservedBacklog, record: &mut BacklogRecord, now: Time) -> Option<TaskLists> {
    let answer = observed.jobs.iter().find_map(|(job, state)| match (job, state) {
        (Job::List(command), JobState::Ended(answer)) if Some(command) == queue.command.as_ref() => Some(answer),
        _ => None,
    });
    let is_new_team = observed.record.team_id != record.team_id;
    let has_lost_command = queue.command.is_none() && !observed.lists.listed.is_empty();
    let has_many_added = queue.command.is_none() && observed.lists.added.len() > LANDED_KEPT;
    if answer.is_none() && !is_new_team && !has_lost_command && !has_many_added {
        return None;
    }
    let mut lists = observed.lists.clone();
    if is_new_team {
        let is_over = |id: &TaskId| record.tasks.get(id).is_some_and(|progress| progress.outcome().is_some());
        lists.added.retain(|task| !is_over(&task.id));
        lists.listed.retain(|task| !record.has_ended_as(&task.id, Outcome::Landed));
    }
    let listed = match answer {
        Some(Ok(JobOutput::Listed(tasks))) => Some(&tasks[..]),
        _ => (has_lost_command || has_many_added).then_some(&[][..]),
    };
    if let Some(listed) = listed {
        let ids: HashSet<&TaskId> = listed.iter().map(|task| &task.id).collect();
        let has_begun = |id: &TaskId| record.tasks.get(id).is_some_and(|own| own.began.is_some() || own.is_rerun);
        lists.listed.retain(|task| !ids.contains(&task.id) && has_begun(&task.id));
        lists.listed.extend_from_slice(listed);
        if let Ok(target) = &observed.target {
            let named: HashSet<&TaskId> = queue.tasks.iter().chain(listed).map(|task| &task.id).collect();
            let forgotten = record.long_landed(&named, target);
            record.tasks.retain(|id, _| !forgotten.contains(id));
            lists.listed.retain(|task| !forgotten.contains(&task.id));
            lists.added.retain(|task| !forgotten.contains(&task.id));
        }
    }
    if let Some(answer) = answer {
        record.asked = Some((now, jobs::command_key(queue)));
        record.has_list |= answer.is_ok();
        match answer {
            Ok(_) => _ = record.troubles.remove(LISTING),
            Err(cause) => record.note_failure(LISTING.to_owned(), cause.clone(), now),
        }
    }
    (lists != observed.lists).then_some(lists)
}

impl<'a> Planner<'a> {
    fn backlog(&self) -> Backlog<'_> {
        Backlog { tasks: &self.tasks, record: &self.record, target: self.observed.target.as_ref().ok() }
    }

    fn ready_tasks(&self) -> impl Iterator<Item = &'a Task> {
        let is_free = |task: &Task| !self.record.tasks.get(&task.id).is_some_and(TaskProgress::holds_worker);
        self.tasks.iter().copied().filter(move |task| self.backlog().state(task) == TaskState::Ready && is_free(task))
    }

    /// Cancels the tasks that have been removed, and lets one that is declared again run.
    fn follow_edits(&mut self) {
        let earlier = self.snapshot.stored.as_deref().filter(|stored| !std::ptr::eq(*stored, self.team));
        for task in earlier.iter().flat_map(|stored| &stored.queue).flat_map(|queue| queue.tasks.iter()) {
            if !self.by_id.contains_key(&task.id) && self.backlog().landed_as(&task.id).is_none() {
                self.record.tasks.entry(task.id.clone()).or_default().title.clone_from(&task.title);
            }
        }
        let stale = |(id, progress): &(&TaskId, &TaskProgress)| match (progress.stage(), self.by_id.contains_key(id)) {
            (TaskStage::Ended(Outcome::Removed), is_declared) => is_declared,
            (TaskStage::Ending(..) | TaskStage::Landing { .. } | TaskStage::Ended(Outcome::Cancelled), _) => false,
            // What an earlier team landed is no longer worth a record.
            (TaskStage::Ended(Outcome::Landed), is_declared) => {
                !is_declared && Some(progress.since) < self.snapshot.began
            }
            (_, is_declared) => !is_declared,
        };
        let ids: Vec<TaskId> = self.record.tasks.iter().filter(stale).map(|(id, _)| id.clone()).collect();
        for id in ids {
            let Some(mut progress) = self.record.tasks.remove(&id) else { continue };
            if !matches!(progress.outcome(), Some(Outcome::Removed | Outcome::Landed)) {
                self.plan.withdrawals.extend(progress.last_prompt());
                progress.end(Outcome::Removed, self.now);
                self.plan.lines.push(format!("task {id} is cancelled, since it has been removed"));
                self.record.tasks.insert(id, progress);
            }
        }
    }

    /// When the backlog needs the next pass. A job needs no timer, since it wakes the supervisor as it ends.
    fn requeue(&self) -> Option<Requeue> {
        // The end of a pause wakes the team.
        let is_awake = |name: &AgentName| self.snapshot.agents.get(name).is_none_or(|own| own.pause.is_none());
        let is_moving = |(_, progress): (&TaskId, &TaskProgress)| match progress.awaited() {
            Some(own) => is_awake(&own.agent) || own.told.is_none() || progress.outcome().is_some(),
            None if matches!(progress.stage(), TaskStage::Reviewing { .. }) => {
                self.queue.reviewers.iter().any(is_awake)
            }
            None => true,
        };
        let may_begin = self.plan.has_ready_task && self.queue.workers.iter().any(is_awake);
        if may_begin || self.record.in_work().any(is_moving) || self.observed.target.is_err() {
            return Some(Requeue::Screens);
        }
        let retries = self.record.troubles.iter().filter(|(subject, _)| *subject != LISTING);
        let times = retries.map(|(_, trouble)| trouble.retry_at()).chain(self.next_listing());
        let next = times.filter(|time| *time > self.now).min().map(Requeue::At);
        next.or((!self.plan.jobs.is_empty()).then_some(Requeue::Exits))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::model::backlog::{Branches, TargetState};

    /// Tasks from 0 on that have landed in that order.
    fn landed(count: usize) -> (Vec<Task>, ObservedBacklog) {
        let task = |number| Task::new(TaskId::parse(&format!("t{number}")).unwrap(), "Do it", "").unwrap();
        let (tasks, mut observed): (Vec<Task>, ObservedBacklog) = ((0..count).map(task).collect(), Default::default());
        for (time, task) in (0..).map(Time).zip(&tasks) {
            let progress = observed.record.tasks.entry(task.id.clone()).or_default();
            progress.began = Some(time);
            progress.end(Outcome::Landed, time);
            progress.release_worker();
        }
        observed.target = Ok(TargetState {
            branches: Branches { prefix: String::new(), target: String::new(), into: None, base: None },
            tip: String::new(),
            exists: true,
            behind: None,
            landed: Arc::new(tasks.iter().map(|task| (task.id.to_string(), String::new())).collect()),
            landed_on_base: Arc::default(),
        });
        (tasks, observed)
    }

    fn queue(more: &str) -> Queue {
        let text = format!("[agents.w]\nkind = 'claude'\nworktree = true\n[queue]\nworkers = 'w'\n{more}");
        crate::testing::team(&text).queue.unwrap()
    }

    #[test]
    fn the_oldest_added_tasks_are_forgotten_once_they_have_landed() {
        let (tasks, mut observed) = landed(LANDED_KEPT + 3);
        observed.lists.added.clone_from(&tasks);
        observed.record.tasks.remove(&tasks[0].id);
        let mut record = observed.record.clone();
        let lists = next_lists(&queue(""), &observed, &mut record, Time(0)).unwrap();
        assert_eq!((lists.added, record.tasks.len()), ([&tasks[..1], &tasks[3..]].concat(), LANDED_KEPT));
    }

    #[test]
    fn the_oldest_listed_tasks_are_forgotten_unless_they_are_listed_still() {
        let ((tasks, mut observed), queue) = (landed(LANDED_KEPT + 3), queue("command = 'list'"));
        observed.lists.listed.clone_from(&tasks);
        let answer = JobState::Ended(Ok(JobOutput::Listed(tasks[..1].into())));
        observed.jobs.push((Job::List(queue.command.clone().unwrap()), answer));
        let mut record = observed.record.clone();
        let lists = next_lists(&queue, &observed, &mut record, Time(0)).unwrap();
        assert_eq!((lists.listed, record.tasks.len()), ([&tasks[3..], &tasks[..1]].concat(), LANDED_KEPT + 1));
    }
}
