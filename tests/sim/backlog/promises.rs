//! What the queue promises, checked at every prompt and every step of git's.

use super::members::{Duty, words_after};
use super::repository::Candidate;
use crate::agent::State;
use crate::calm::GOES_ON;
use crate::world::{World, trace};

const ONCE: &str = "a task lands once";
const PASSED: &str = "only what has passed lands";
const OWN_TREE: &str = "a worker has one task at a time";
/// Longer than a call that hangs.
const HEARING: i64 = 12_000;

#[derive(Default)]
pub struct TaskAudit {
    pub after: Option<String>,
    /// How many `tasks retry` may have found it landed.
    pub reruns: usize,
    /// How often it may have got all of its attempts back, and how often a failure has gone back to its worker.
    new_rounds: u32,
    returns: u32,
    /// `tasks cancel` has succeeded, and nothing may have undone that.
    pub is_cancelled: bool,
    /// How many `tasks retry` have begun, and how many have ended.
    pub retries: (u32, u32),
}

impl World {
    /// Returns its id.
    pub fn new_task(&mut self, after: Option<String>) -> String {
        let id = format!("t{}", self.backlog.tasks.len() + 1);
        self.backlog.tasks.insert(id.clone(), TaskAudit { after, ..TaskAudit::default() });
        id
    }

    pub fn task_audit(&mut self, id: &str) -> &mut TaskAudit {
        self.backlog.tasks.get_mut(id).unwrap()
    }

    pub fn note_new_round(&mut self, id: &str) {
        self.task_audit(id).new_rounds += 1;
    }

    /// The next team begins what has not landed anew.
    pub fn note_new_team(&mut self) {
        self.backlog.tasks.values_mut().for_each(|task| task.new_rounds += 1);
    }

    fn has_landed_for_good(&self, id: &str) -> bool {
        self.backlog.repository.landings(id) > self.backlog.tasks[id].reruns
    }

    pub fn check_duty(&mut self, pid: i32, duty: &Duty) {
        let (who, task, agent) = (self.describe(pid), &duty.task, self.agent(pid).unwrap().clone());
        if self.has_landed_for_good(task) {
            self.breaks(ONCE, format!("{who} is given {task}, which has landed"));
        }
        if let Some(earlier) = self.duty(pid).filter(|earlier| *earlier != duty) {
            self.breaks("a task gets a fresh conversation", format!("{who} is given {duty:?} after {earlier:?}"));
        }
        if agent.worktree.is_none() {
            return;
        }
        self.check_tree(&agent.name, task, "it is given that");
        let Some(start) = self.backlog.repository.trees.get(&*agent.name).map(|tree| tree.start.clone()) else {
            return;
        };
        match (&duty.change, &self.backlog.tasks[task].after) {
            (Some(change), _) if *change != start => self.breaks(PASSED, format!("{who} reviews {change} in {start}")),
            (None, Some(after)) if !self.backlog.repository.reaches(&start, after) => {
                self.breaks("a task has what it waited for", format!("{who} starts {task} without {after}"))
            }
            _ => {}
        }
    }

    /// A prompt that has the task's text too is for a new conversation or a new process, and may repeat a cause.
    pub fn check_attempt(&mut self, pid: i32, prompt: &str) {
        let Some(settings) = self.backlog.settings.filter(|_| !prompt.contains("Your task is ")) else { return };
        for id in words_after(prompt, " at task ") {
            if self.duty(pid).is_some_and(|duty| duty.task != id) {
                self.breaks(OWN_TREE, format!("{} is told of a failure of {id}", self.describe(pid)));
            }
            let task = self.task_audit(&id);
            task.returns += 1;
            if task.returns > (settings.attempts - 1) * (task.new_rounds + 1) {
                self.breaks("attempts are limited", format!("{id} goes back to its worker once too often"));
            }
        }
    }

    pub fn check_tree(&mut self, agent: &str, task: &str, event: &str) {
        let held = self.backlog.repository.trees.get(agent).map(|tree| &*tree.task);
        if held != Some(task) {
            self.breaks(OWN_TREE, format!("the worktree of {agent} has {held:?} and not {task}, and {event}"));
        }
    }

    pub fn check_reset(&mut self, name: &str) {
        let mut own = self.agents().filter(|(pid, agent)| *agent.name == *name && self.duty(*pid).is_some());
        let busy = own.find(|(_, agent)| agent.state == State::Working).map(|(pid, _)| pid);
        drop(own);
        if let Some(pid) = busy {
            self.breaks(OWN_TREE, format!("the worktree of {} is reset while it works", self.describe(pid)));
        }
    }

    /// The target has just moved from `before`.
    pub fn check_landing(&mut self, Candidate { change, parent }: &Candidate, before: &str) {
        let collected = &self.backlog.repository.changes[change];
        let (task, is_approved) = (collected.trailer.clone(), collected.is_approved);
        trace!(self, "{task} lands");
        let (promise, how) = if self.backlog.repository.landings(&task) > self.backlog.tasks[&task].reruns + 1 {
            (ONCE, "again")
        } else if parent != before {
            (PASSED, "on another tip than it was checked on")
        } else if !is_approved && self.backlog.settings.is_some_and(|settings| settings.has_reviewer) {
            (PASSED, "with no reviewer's approval")
        } else if self.backlog.tasks[&task].is_cancelled {
            ("a cancelled task does not land", "all the same")
        } else {
            return;
        };
        self.breaks(promise, format!("{task} lands {how}"));
    }

    /// With no faults about, a `done` moves its task on, and not only the timeout.
    pub fn check_done_is_heard(&mut self, pid: i32, task: String) {
        let state = move |world: &mut World| {
            let told = world
                .stored_backlog()
                .tasks
                .get(&*task)
                .filter(|own| own.outcome().is_none())?
                .awaited()?
                .told
                .clone()?;
            let is_supervised = world.supervisor.is_some() && world.files.ledger().is_some() && !world.is_faulty();
            let is_answer = world.programs[&pid].marker.ends_with(&*told.launch)
                && world.backlog.prompted_at.get(&pid) >= Some(&told.at);
            Some((told, world.agent(pid)?.turns)).filter(|_| is_supervised && is_answer)
        };
        let Some(before) = state(self).filter(|_| !self.audit.is_stormy) else { return };
        self.after(HEARING, move |world| {
            if world.agent(pid).is_some_and(|agent| agent.state == State::Idle) && state(world) == Some(before) {
                world.breaks(GOES_ON, format!("the done of {} is not heard", world.describe(pid)));
            }
        });
    }

    /// Whether a launch that began then may have overrun the queue's timeout.
    pub fn may_be_overdue(&self, born: i64) -> bool {
        self.backlog.settings.is_some_and(|settings| self.now - born >= settings.timeout)
    }
}
