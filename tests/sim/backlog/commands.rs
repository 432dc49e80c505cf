//! `tasks add`, `tasks retry` and `tasks cancel`.

use ensemble::ops::tasks::{self, Request};

use crate::commands::target;
use crate::machine::team_dir;
use crate::tasks::Task;
use crate::world::{World, trace, with};

/// Returns whether it has succeeded.
fn steer(request: &Request<'_>) -> bool {
    let error = tasks::steer(&target(), request).err().map(|error| error.message);
    with(|world| trace!(world, "ends with {error:?}"));
    error.is_none()
}

impl World {
    /// Returns the command's task.
    pub fn steer_tasks(&mut self) -> usize {
        let ids: Vec<String> = self.backlog.tasks.keys().cloned().collect();
        let id = self.pick(&ids);
        match self.rng.u8(..5) {
            0 => self.add_task(id),
            1 | 2 => self.retry_task(id),
            _ => self.cancel_task(id),
        }
    }

    fn add_task(&mut self, other: String) -> usize {
        let after = self.rng.bool().then_some(other);
        let id = self.new_task(after.clone());
        self.spawn(Task { name: format!("tasks add {id}"), ..Task::default() }, move || {
            steer(&Request::Add(&tasks::new_task(&team_dir(), "Do this too.", Some(&id), after.as_slice()).unwrap()));
        })
    }

    fn retry_task(&mut self, id: String) -> usize {
        self.note_new_round(&id);
        let audit = self.task_audit(&id);
        (audit.reruns, audit.retries.0, audit.is_cancelled) = (audit.reruns + 1, audit.retries.0 + 1, false);
        let (name, own) = (format!("tasks retry {id}"), id.clone());
        let epilogue = move |world: &mut World, _| {
            let has_landed = world.backlog.repository.landings(&own) > 0;
            let audit = world.task_audit(&own);
            (audit.reruns, audit.retries.1) = (audit.reruns - usize::from(!has_landed), audit.retries.1 + 1);
        };
        self.spawn(Task { name, epilogue: Some(Box::new(epilogue)), ..Task::default() }, move || {
            steer(&Request::Retry(&id));
        })
    }

    fn cancel_task(&mut self, id: String) -> usize {
        let (_, ended) = self.task_audit(&id).retries;
        self.spawn(Task { name: format!("tasks cancel {id}"), ..Task::default() }, move || {
            if steer(&Request::Cancel(&id)) {
                with(|world| {
                    let audit = world.task_audit(&id);
                    audit.is_cancelled = audit.retries.0 == ended;
                });
            }
        })
    }
}
