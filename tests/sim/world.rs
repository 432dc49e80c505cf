//! Everything that exists in one simulated run: the clock, chance, the disk, two computers and ensemble's processes.

use std::cell::RefCell;
use std::collections::BTreeMap;

use ensemble::base::time::Time;
use fastrand::Rng;

use crate::backlog::Backlog;
use crate::computer::{Computer, Program};
use crate::disk::Files;
use crate::night::Night;
use crate::promises::Audit;
use crate::tasks::{Task, TaskBody};

/// The indexes of the two computers: the one with the manifest, and the host.
pub const HERE: usize = 0;
pub const FAR: usize = 1;

const START: i64 = 1_800_000_000_000;

thread_local! {
    static WORLD: RefCell<World> = RefCell::new(World::new(0, false));
}

/// `work` must not call ensemble's code, which would come back here.
pub fn with<T>(work: impl FnOnce(&mut World) -> T) -> T {
    WORLD.with_borrow_mut(work)
}

/// Adds a line to the trace, if the run has one.
macro_rules! trace {
    ($world:expr, $($text:tt)*) => {
        if $world.trace.is_some() {
            let line = format!($($text)*);
            $world.add_to_trace(&line);
        }
    };
}
pub(crate) use trace;

pub type Timer = Box<dyn FnOnce(&mut World)>;

/// How often things go wrong, each as one in so many. Zero is never.
#[derive(Default, Debug)]
pub struct Odds {
    /// A call fails, hangs, or happens and loses its reply.
    pub call: u32,
    /// One of ensemble's processes dies at a step.
    pub death: u32,
    /// An agent has a bad habit.
    pub habit: u32,
    /// A person gets in the way of a paste.
    pub person: u32,
}

/// How one call goes.
#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Fault {
    None,
    Fails,
    /// It works after this many milliseconds.
    Hangs(i64),
    LosesReply,
}

pub struct World {
    pub now: i64,
    pub rng: Rng,
    pub odds: Odds,
    pub files: Files,
    pub computers: [Computer; 2],
    /// The processes in panes, and their children. Those that have ended stay.
    pub programs: BTreeMap<i32, Program>,
    /// ensemble's own processes, and the one that is taking a step.
    pub tasks: Vec<Task>,
    pub current: Option<usize>,
    pub unstarted: Vec<(usize, TaskBody)>,
    /// The supervisor's task, and whether a command has called it.
    pub supervisor: Option<(usize, bool)>,
    /// Since when the link to the host has been cut.
    pub cut_since: Option<i64>,
    /// When each phase check ends, and whether it passes.
    pub checks: BTreeMap<(u32, Time), (i64, bool)>,
    pub backlog: Backlog,
    pub night: Option<Night>,
    pub audit: Audit,
    /// How often anything that ensemble can observe has changed, and when it last did.
    pub changes: u64,
    pub changed_at: i64,
    pub timers: BTreeMap<(i64, u64), Timer>,
    pub trace: Option<String>,
    last_number: u64,
}

impl World {
    pub fn new(seed: u64, is_traced: bool) -> World {
        World {
            now: START,
            rng: Rng::with_seed(seed),
            odds: Odds::default(),
            files: Files::default(),
            computers: Default::default(),
            programs: BTreeMap::new(),
            tasks: Vec::new(),
            current: None,
            unstarted: Vec::new(),
            supervisor: None,
            cut_since: None,
            checks: BTreeMap::new(),
            backlog: Backlog::default(),
            night: None,
            audit: Audit::default(),
            changes: 0,
            changed_at: START,
            timers: BTreeMap::new(),
            trace: is_traced.then(String::new),
            last_number: 100,
        }
    }

    pub fn time(&self) -> Time {
        Time(self.now)
    }

    /// A number that nothing else in this run has.
    pub fn number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    pub fn one_in(&mut self, odds: u32) -> bool {
        odds > 0 && self.rng.u32(..odds) == 0
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())].clone()
    }

    /// Up to `most` milliseconds. Short times are as likely as long ones in scale, since races need both.
    pub fn delay(&mut self, most: i64) -> i64 {
        let limit = most >> self.rng.u32(..=most.max(1).ilog2());
        self.rng.i64(limit / 2..=limit)
    }

    pub fn fault(&mut self) -> Fault {
        if !self.one_in(self.odds.call) {
            return Fault::None;
        }
        let hang = Fault::Hangs(self.rng.i64(200..9000));
        self.pick(&[Fault::Fails, Fault::LosesReply, hang])
    }

    pub fn after(&mut self, milliseconds: i64, timer: impl FnOnce(&mut World) + 'static) {
        let key = (self.now + milliseconds, self.number());
        self.timers.insert(key, Box::new(timer));
    }

    /// Moves the clock on, and fires the timers on the way.
    pub fn advance_to(&mut self, time: i64) {
        while let Some(next) = self.timers.first_entry().filter(|next| next.key().0 <= time) {
            let ((due, _), timer) = next.remove_entry();
            self.now = self.now.max(due);
            timer(self);
        }
        self.now = self.now.max(time);
    }

    pub fn note_change(&mut self) {
        (self.changes, self.changed_at) = (self.changes + 1, self.now);
        if let Some(current) = self.current {
            self.tasks[current].known_changes += 1;
        }
    }

    pub fn add_to_trace(&mut self, line: &str) {
        let who = self.current.map(|task| format!("[{task} {}] ", self.tasks[task].name)).unwrap_or_default();
        if let Some(trace) = self.trace.as_mut().filter(|_| self.audit.broken.is_none()) {
            trace.push_str(&format!("{:>8.3}  {who}{line}\n", (self.now - START) as f64 / 1000.0));
        }
    }
}
