//! What the model's server does with each request of a night, and the promises that are checked as it does.

use ensemble::base::time::Time;
use ensemble::model::refusal::{Limit, RefusalCause};
use ensemble::model::transcript::Event;

use super::Night;
use super::manifest::HOUR;
use crate::agent::State;
use crate::facts::ANSWER_TOKENS;
use crate::world::{World, trace};

const SHORTEST_REQUEST: i64 = 3000;
/// The time in which a spent budget must have stopped every turn. That is less than one request.
const BUDGET_LAG: i64 = 2500;
const FIRST_RETRY: i64 = 60_000;
/// A night's work takes far fewer passes than this.
const MOST_WAITS: u32 = 5000;
const GO_ON: &str = "Please go on";

/// An account refuses every request until then.
#[derive(Clone, Copy, Debug)]
pub struct Wall {
    pub until: i64,
    cause: RefusalCause,
    /// When an agent first met it, and on which computer.
    met: Option<(i64, usize)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Halt {
    Refused,
    Interrupted,
}

impl Night {
    fn is_spent(&self, time: i64) -> bool {
        let counts = |at: &&i64| **at <= time && (!self.settings.has_window || time - **at < HOUR);
        self.settings
            .budget
            .is_some_and(|most| self.answers.iter().filter(counts).count() as u64 * ANSWER_TOKENS >= most)
    }
}

impl World {
    pub(super) fn night(&mut self) -> &mut Night {
        self.night.as_mut().unwrap()
    }

    /// Nothing delays ensemble, so it must be on time.
    pub(super) fn is_smooth(&self) -> bool {
        self.odds.call == 0 && self.odds.death == 0
    }

    /// Returns when it ends.
    pub(super) fn raise_wall(&mut self, account: &str) -> i64 {
        let (now, is_passing) = (self.now, self.one_in(3));
        let until = now + if is_passing { self.delay(200_000) } else { self.rng.i64(HOUR / 6..5 * HOUR) };
        let stated =
            self.pick(&[Some(until), Some(until), Some(until), None, Some(now - HOUR), Some(now + 9000 * HOUR)]);
        let limit = RefusalCause::Limit(Limit { resets_at: stated.map(Time), is_for_model: false });
        let wall = Wall { until, cause: if is_passing { RefusalCause::Passing } else { limit }, met: None };
        let standing = self.night().walls.get(account).copied().filter(|standing| now < standing.until);
        let wall = standing.unwrap_or(wall);
        trace!(self, "{account} refuses for {} s: {:?}", (wall.until - now) / 1000, wall.cause);
        self.night().walls.insert(account.to_owned(), wall);
        wall.until
    }

    pub fn begin_night_turn(&mut self, pid: i32, prompt: &str) {
        let (name, requests) = (self.agent(pid).unwrap().name.to_string(), self.rng.u8(1..=4));
        let conversation = self.agent(pid).unwrap().conversation.clone();
        let night = self.night();
        let (halt, waits) = (night.halts.remove(&name), night.settings.waits);
        night.unanswered.insert(pid);
        let messages = prompt.lines().filter(|line| line.starts_with("message-")).map(str::to_owned);
        night.awaiting_answer.entry(conversation).or_default().extend(messages);
        night.requests_left.insert(pid, requests);
        match (prompt.matches(GO_ON).count(), halt) {
            (0, _) | (1, Some(Halt::Interrupted)) => {}
            (1, Some(Halt::Refused)) if waits || prompt.contains("You take over") => {}
            _ => self.breaks("a halted turn goes on once", format!("{name} is told to go on, after {halt:?}")),
        }
        self.request(pid);
    }

    fn request(&mut self, pid: i32) {
        self.set_state(pid, State::Working);
        let (now, computer, agent) = (self.now, self.programs[&pid].computer, self.agent(pid).unwrap().clone());
        if self.is_smooth() && [now, now - BUDGET_LAG].iter().all(|time| self.night().is_spent(*time)) {
            self.breaks("a spent budget stops work", format!("{} makes another request", agent.name));
        }
        let wall = self.night().walls.get_mut(&agent.args[0]).filter(|wall| now < wall.until);
        if let Some((is_first, cause)) =
            wall.map(|wall| (*wall.met.get_or_insert((now, computer)) == (now, computer), wall.cause))
        {
            return self.refuse(pid, cause, is_first);
        }
        let delay = SHORTEST_REQUEST + self.delay(5000);
        self.after(delay, move |world| {
            if world.agent(pid).is_some_and(|own| own.state == State::Working && own.turns == agent.turns) {
                world.serve(pid);
            }
        });
    }

    fn refuse(&mut self, pid: i32, cause: RefusalCause, is_first: bool) {
        let agent = self.agent(pid).unwrap().clone();
        trace!(self, "{} is refused: {cause:?}", self.describe(pid));
        self.write_transcript(pid, Event::Error("not now".into(), cause));
        self.set_state(pid, State::Idle);
        let (night, now) = (self.night.as_mut().unwrap(), self.now);
        night.halts.insert(agent.name.to_string(), Halt::Refused);
        // An error that follows another with no answer between is waited out for longer.
        let is_first = night.refused.insert(pid) && is_first;
        let is_only = night.walls.len() == 1 && night.answers.last().is_none_or(|at| now - at < FIRST_RETRY);
        if cause == RefusalCause::Passing
            && is_first
            && is_only
            && night.settings.waits
            && night.settings.budget.is_none()
        {
            self.after(FIRST_RETRY, move |world| {
                let is_same = world.night().walls.values().all(|wall| wall.cause == cause);
                if world.is_smooth() && is_same && world.agent(pid).is_some_and(|own| own.turns == agent.turns) {
                    world.breaks("a passing error is tried again", format!("{} still waits", agent.name));
                }
            });
        }
    }

    fn serve(&mut self, pid: i32) {
        self.write_transcript(pid, Event::Said("a step".into()));
        let conversation = self.agent(pid).unwrap().conversation.clone();
        let (night, now) = (self.night.as_mut().unwrap(), self.now);
        let heard = night.awaiting_answer.remove(&conversation).unwrap_or_default();
        night.awaiting_answer.values_mut().for_each(|messages| messages.retain(|text| !heard.contains(text)));
        night.answers.push(now);
        night.unanswered.remove(&pid);
        night.refused.remove(&pid);
        let left = *night.requests_left.entry(pid).and_modify(|left| *left -= 1).or_default();
        match (left, night.settings.has_phase) {
            (1.., _) => self.request(pid),
            _ if self.duty(pid).is_some() => self.finish_duty(pid),
            (_, true) => self.say_done(pid, false),
            _ => self.end_turn(pid),
        }
        self.note_change();
    }

    pub fn note_night_interrupt(&mut self, pid: i32) {
        let agent = self.agent(pid).unwrap().clone();
        if !agent.is_winding_up {
            self.night().halts.insert(agent.name.to_string(), Halt::Interrupted);
        }
    }

    /// Judged by what this task could have seen.
    pub fn check_night_paste(&mut self, pid: i32) {
        let (now, looked_at) = (self.now, self.task().looks.each_ref().map(|look| look.at));
        let Some(account) = self.agent(pid).map(|agent| agent.args[0].clone()) else { return };
        if let Some(&Wall { until, cause: RefusalCause::Limit(limit), met: Some((at, computer)) }) =
            self.night().walls.get(&account)
            && limit.resets_at == Some(Time(until))
            && now < until
            && at < looked_at[computer]
        {
            self.breaks("nothing is sent into a limit", format!("it pastes into {}", self.describe(pid)));
        }
    }

    pub fn note_night_wait(&mut self, after: i64) {
        self.night().waits += 1;
        if self.night().waits > MOST_WAITS {
            self.breaks("it rests while it waits", format!("it looks again after {after} ms"));
        }
    }

    /// A prompt that one role has had no answer to is given to the next.
    pub fn may_pass_on(&self, earlier: i32, pid: i32) -> bool {
        earlier != pid && self.night.as_ref().is_some_and(|night| night.unanswered.contains(&earlier))
    }
}
