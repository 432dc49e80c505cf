//! The tasks that a plan lists.

use std::collections::{HashMap, HashSet};

use super::BacklogPlan;
use crate::base::names::TaskId;
use crate::model::backlog::view::{Backlog, TaskState};
use crate::model::snapshot::Snapshot;
use crate::model::team::Team;
use crate::model::team::queue::Task;
use crate::plan::{Action, TaskAction, TaskEffect};

/// With no backlog observed, as for a review, only the tasks that differ from the stored team's are listed.
pub fn actions(team: &Team, snapshot: &Snapshot, plan: &BacklogPlan) -> Vec<Action> {
    let stored = snapshot.stored.iter().flat_map(|stored| &stored.queue).flat_map(|queue| queue.tasks.iter());
    let earlier: HashMap<&TaskId, &Task> = stored.clone().map(|task| (&task.id, task)).collect();
    let observed = snapshot.backlog.as_ref();
    let tasks: Vec<&Task> = match (&team.queue, observed) {
        (Some(queue), Some(observed)) => plan.lists.as_ref().unwrap_or(&observed.lists).all(queue),
        (queue, _) => queue.iter().flat_map(|queue| queue.tasks.iter()).collect(),
    };
    let backlog =
        observed.map(|own| Backlog { tasks: &tasks, record: plan.record_of(own), target: own.target.as_ref().ok() });
    let declared: HashSet<&TaskId> =
        team.queue.iter().flat_map(|queue| queue.tasks.iter()).map(|task| &task.id).collect();
    let action = |task: &Task, effect: TaskEffect| {
        let is_new = declared.contains(&task.id) && !earlier.contains_key(&task.id);
        let old = earlier.get(&task.id).filter(|old| **old != task).map(|old| (*old).clone());
        Action::Task(Box::new(TaskAction { task: task.clone(), old, is_new, effect }))
    };
    let of_task = |task: &&Task| {
        let old = earlier.get(&task.id);
        let is_edited = old.is_some_and(|old| old != task);
        let Some(backlog) = &backlog else { return (old != Some(task)).then(|| action(task, TaskEffect::Assign)) };
        let progress = backlog.record.tasks.get(&task.id);
        let worker = progress.filter(|own| own.digest != Some(task.digest())).and_then(|own| own.worker.as_ref());
        let effect = match backlog.state(task) {
            state if state.is_to_run() => TaskEffect::Assign,
            state if let Some(worker) = worker.filter(|_| state.is_in_work()) => {
                TaskEffect::Deliver(worker.agent.clone())
            }
            TaskState::Landed if snapshot.stored.is_none() && backlog.is_edited_since_landing(task) => {
                TaskEffect::Note(TaskState::Landed)
            }
            state if is_edited => TaskEffect::Note(state),
            _ => return None,
        };
        Some(action(task, effect))
    };
    let ids: HashSet<&TaskId> = tasks.iter().map(|task| &task.id).collect();
    let of_removed = |task: &Task| {
        let has_landed = backlog.as_ref().is_some_and(|backlog| backlog.landed_as(&task.id).is_some());
        action(task, if has_landed { TaskEffect::Forget } else { TaskEffect::Cancel })
    };
    tasks.iter().filter_map(of_task).chain(stored.filter(|task| !ids.contains(&task.id)).map(of_removed)).collect()
}
