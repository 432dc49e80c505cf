//! What a simulated worker or reviewer makes of the queue's prompts.

use crate::agent::Agent;
use crate::world::{World, trace};

/// Longer than the queue's timeout.
const LONG_TURN: i64 = 30_000;

/// What a conversation has been asked for.
#[derive(Clone, PartialEq, Debug)]
pub struct Duty {
    pub task: String,
    /// The commit to review, for a reviewer.
    pub change: Option<String>,
}

/// The word that follows each occurrence of `words`.
pub fn words_after<'a>(text: &'a str, words: &'a str) -> impl Iterator<Item = String> {
    text.split(words).skip(1).map(|rest| rest.chars().take_while(char::is_ascii_alphanumeric).collect())
}

impl World {
    pub fn duty(&self, pid: i32) -> Option<&Duty> {
        self.backlog.duties.get(&self.programs[&pid].agent.as_ref()?.conversation)
    }

    pub fn take_duty(&mut self, pid: i32, prompt: &str) {
        let commits = words_after(prompt, "as the commit ").chain(words_after(prompt, "`git show "));
        let change = commits.take(1).last();
        let reviews = words_after(prompt, "was made for task ").map(|task| Duty { task, change: change.clone() });
        for duty in words_after(prompt, "Your task is ").map(|task| Duty { task, change: None }).chain(reviews) {
            self.check_duty(pid, &duty);
            let conversation = self.agent(pid).unwrap().conversation.clone();
            self.backlog.duties.insert(conversation, duty);
        }
        self.check_attempt(pid, prompt);
        if prompt.contains("from (ensemble)") {
            self.backlog.prompted_at.insert(pid, self.time());
        }
    }

    /// It comes to the end of a turn in which it has a duty.
    pub fn finish_duty(&mut self, pid: i32) {
        let (Some(duty), fails) = (self.duty(pid).cloned(), self.one_in(6) && self.night.is_none()) else { return };
        match (self.one_in(self.odds.habit), self.rng.u8(..3)) {
            (true, 0) => return self.get_stuck(pid, &duty),
            (true, 1) => return self.end_turn(pid),
            (true, _) if duty.change.is_none() => {}
            _ => self.do_duty(pid, &duty, fails),
        }
        trace!(self, "{} says done, as a failure: {fails}", self.describe(pid));
        self.say_done(pid, fails);
        self.check_done_is_heard(pid, duty.task);
    }

    /// The queue ends no turn of an agent that it does not wait for, and a review may be called off at any time.
    fn get_stuck(&mut self, pid: i32, duty: &Duty) {
        trace!(self, "{} is stuck in its turn", self.describe(pid));
        let Agent { name, turns, .. } = self.agent(pid).unwrap().clone();
        let is_left = duty.change.is_some() || !self.stored_backlog().awaits_answer_of(&name);
        self.after(LONG_TURN, move |world| {
            // The queue may have lost its record meanwhile.
            let is_left = is_left || !world.stored_backlog().awaits_answer_of(&name);
            if is_left && world.agent(pid).is_some_and(|agent| agent.turns == turns) {
                world.end_turn(pid);
            }
        });
    }

    fn do_duty(&mut self, pid: i32, duty: &Duty, fails: bool) {
        let name = self.agent(pid).unwrap().name.to_string();
        if let Some(change) = &duty.change {
            self.backlog.repository.changes.get_mut(change).unwrap().is_approved |= !fails;
        } else {
            self.check_tree(&name, &duty.task, "it changes files");
            self.backlog.repository.trees.entry(name).and_modify(|tree| tree.is_changed = true);
        }
    }
}
