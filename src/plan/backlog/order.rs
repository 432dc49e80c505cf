//! Finds the tasks that can never be ready. `validate` refuses those of the manifest, but a command can list any.

use std::collections::HashMap;

use crate::base::names::TaskId;
use crate::model::backlog::TargetState;
use crate::model::team::queue::Task;

/// Those that wait, in the end, for each other or for a task that does not exist.
pub fn stranded<'a>(tasks: &[&'a Task], target: &TargetState) -> Vec<&'a TaskId> {
    let is_open = |id: &&TaskId| target.commit_of(id).is_none();
    let (mut awaited, mut followers) = (HashMap::new(), HashMap::<&TaskId, Vec<&TaskId>>::new());
    for task in tasks.iter().filter(|task| is_open(&&task.id)) {
        awaited.insert(&task.id, task.after.iter().filter(is_open).count());
        for earlier in task.after.iter().filter(is_open) {
            followers.entry(earlier).or_default().push(&task.id);
        }
    }
    let mut free: Vec<&TaskId> = awaited.iter().filter(|(_, count)| **count == 0).map(|(id, _)| *id).collect();
    while let Some(id) = free.pop() {
        for follower in followers.remove(id).unwrap_or_default() {
            let count = awaited.entry(follower).or_insert(1);
            *count -= 1;
            if *count == 0 {
                free.push(follower);
            }
        }
    }
    tasks.iter().map(|task| &task.id).filter(|id| awaited.get(id).is_some_and(|count| *count > 0)).collect()
}
