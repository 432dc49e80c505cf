//! The queue and the tasks that a simulated user declares.

use std::fmt::Write;

use crate::world::World;

pub const WORKERS: &str = "ann";
pub const REVIEWER: &str = "bob";

/// What no edit changes.
#[derive(Clone, Copy, Default)]
pub struct Settings {
    pub has_reviewer: bool,
    pub has_command: bool,
    pub has_check: bool,
    pub attempts: u32,
    /// In milliseconds.
    pub timeout: i64,
}

#[derive(Clone)]
pub struct Queue {
    pub settings: Settings,
    pub tasks: Vec<DeclaredTask>,
    removed: Vec<DeclaredTask>,
}

#[derive(Clone)]
pub struct DeclaredTask {
    pub id: String,
    version: u64,
    after: Option<String>,
    priority: u8,
}

impl Queue {
    pub fn random(world: &mut World) -> Queue {
        let settings = Settings {
            has_reviewer: world.one_in(3),
            has_command: world.one_in(5),
            has_check: !world.one_in(4),
            attempts: world.rng.u32(1..=3),
            timeout: world.pick(&[4000, 20_000]),
        };
        let mut queue = Queue { settings, tasks: Vec::new(), removed: Vec::new() };
        for _ in 0..world.rng.u8(1..=3) {
            queue.add(world);
        }
        queue
    }

    fn add(&mut self, world: &mut World) {
        let after = world.rng.choice(&self.tasks).filter(|_| world.one_in(3)).map(|task| task.id.clone());
        let id = world.new_task(after.clone());
        self.tasks.push(DeclaredTask { id, version: 0, after, priority: world.rng.u8(..2) });
    }

    pub fn edit(&mut self, world: &mut World) {
        let at = world.rng.usize(..self.tasks.len());
        let is_awaited = self.tasks.iter().any(|task| task.after.as_ref() == Some(&self.tasks[at].id));
        match world.rng.u8(..4) {
            0 if !is_awaited && self.tasks.len() > 1 => self.removed.push(self.tasks.remove(at)),
            1 if let Some(task) = self.removed.pop() => {
                world.note_new_round(&task.id);
                self.tasks.push(task);
            }
            1 => self.add(world),
            _ => self.tasks[at].version = world.number(),
        }
    }

    pub fn text(&self) -> String {
        let Settings { has_reviewer, has_command, has_check, attempts, timeout } = self.settings;
        let mut text =
            format!("[queue]\nworkers = '{WORKERS}'\nattempts = {attempts}\ntimeout = '{}s'\n", timeout / 1000);
        let keys = [
            (has_reviewer, &*format!("reviewer = '{REVIEWER}'\n")),
            (has_command, "command = ['program']\nevery = '14s'\n"),
            (has_check, "[merge]\ncheck = ['program']\n"),
        ];
        text.extend(keys.into_iter().filter(|(is_there, _)| *is_there).map(|(_, key)| key));
        for DeclaredTask { id, version, after, priority } in &self.tasks {
            let after = after.as_slice();
            writeln!(
                text,
                "[[tasks]]\nid = '{id}'\nprompt = 'Do {version}.'\nafter = {after:?}\npriority = {priority}"
            )
            .unwrap();
        }
        text
    }
}
