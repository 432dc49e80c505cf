//! ensemble's own processes, and the scheduler that takes them in turns. Each is a coroutine that runs the real code,
//! and gives way whenever it calls the machine or writes a file.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::path::Path;

use corosensei::stack::DefaultStack;
use corosensei::{Coroutine, CoroutineResult, Yielder};

use crate::disk::TEAM_FOLDER;
use crate::promises::Look;
use crate::world::{World, trace, with};

const STACK_BYTES: usize = 2 << 20;

pub type TaskBody = Box<dyn FnOnce()>;
pub type Condition = Box<dyn Fn(&World) -> bool>;
/// It is told whether the task was killed.
pub type Epilogue = Box<dyn FnOnce(&mut World, bool)>;

#[derive(Clone, Copy, PartialEq, Default)]
pub enum Role {
    #[default]
    Command,
    DryRun,
    Supervisor,
}

#[derive(Default)]
pub struct Task {
    pub name: String,
    pub role: Role,
    /// The agent's process that runs it.
    pub parent: Option<i32>,
    pub epilogue: Option<Epilogue>,
    /// It is dead, and has no further effect, though its stack has yet to be unwound.
    pub is_killed: bool,
    pub has_ended: bool,
    /// The world's count of changes when it last woke, plus its own since.
    pub known_changes: u64,
    /// When it started, or last came out of the engine's wait.
    pub woke_at: i64,
    /// Its link to the host has failed, so further calls fail at once.
    pub knows_of_cut: bool,
    /// False for a command that began before the team had its host, and so could not ask that before taking the lock.
    pub may_know_host: bool,
    /// How many of its calls have hung.
    pub hangs: u32,
    /// When the launches that it has asked for are prepared.
    pub prepared_at: Option<i64>,
    /// The dialog that its user was shown, and answers.
    pub answers: Option<u64>,
    /// What was true on each computer when it last looked.
    pub looks: [Look; 2],
}

/// What a task waits for.
pub struct Pause {
    /// It goes on then in any case.
    pub until: i64,
    /// It goes on earlier once this holds.
    pub condition: Option<Condition>,
    /// A time at which the condition may come to hold with no other change.
    pub check_at: Option<i64>,
}

thread_local! {
    static YIELDER: Cell<*const Yielder<(), Pause>> = const { Cell::new(std::ptr::null()) };
}

pub fn pause(pause: Pause) {
    let yielder = YIELDER.get();
    assert!(!yielder.is_null(), "only a task can pause");
    // SAFETY: the pointer is set only while its own coroutine runs, and that coroutine's stack holds the yielder.
    unsafe { &*yielder }.suspend(pause);
    YIELDER.set(yielder);
}

pub fn sleep(milliseconds: i64) {
    pause(Pause { until: with(|world| world.now) + milliseconds, condition: None, check_at: None });
}

/// Others may run here, and this task may die.
pub fn step() {
    sleep(0);
}

/// Returns whether the condition came to hold in time.
pub fn wait_for(milliseconds: i64, condition: impl Fn(&World) -> bool + Clone + 'static) -> bool {
    let until = with(|world| world.now) + milliseconds;
    pause(Pause { until, condition: Some(Box::new(condition.clone())), check_at: None });
    with(|world| condition(world))
}

impl World {
    pub fn spawn(&mut self, task: Task, body: impl FnOnce() + 'static) -> usize {
        let id = self.tasks.len();
        trace!(self, "starts [{id} {}]", task.name);
        let info = self.files.by_path.get(&Path::new(TEAM_FOLDER).join("team.json"));
        let may_know_host = task.role == Role::Supervisor
            || info.is_some_and(|info| String::from_utf8_lossy(&info.bytes).contains("\"far\""));
        self.tasks.push(Task { may_know_host, woke_at: self.now, known_changes: self.changes, ..task });
        self.unstarted.push((id, Box::new(body)));
        id
    }

    pub fn task_id(&self) -> usize {
        self.current.expect("only a task calls the machine")
    }

    pub fn task(&mut self) -> &mut Task {
        let id = self.task_id();
        &mut self.tasks[id]
    }

    pub fn kill_task(&mut self, id: usize) {
        if !self.tasks[id].has_ended && !std::mem::replace(&mut self.tasks[id].is_killed, true) {
            trace!(self, "[{id} {}] is killed", self.tasks[id].name);
        }
    }

    pub fn has_commands(&self) -> bool {
        self.tasks.iter().any(|task| !task.has_ended && task.role != Role::Supervisor)
    }

    fn may_run(&self, pause: &Pause) -> bool {
        self.now >= pause.until || pause.condition.as_ref().is_some_and(|condition| condition(self))
    }
}

#[derive(Default)]
pub struct Scheduler {
    running: BTreeMap<usize, (Coroutine<(), Pause, ()>, Pause)>,
    spare_stacks: Vec<DefaultStack>,
    last: usize,
}

impl Scheduler {
    /// Runs until `is_over`, a broken promise, or that time. Returns whether `is_over` ended it.
    pub fn run(&mut self, limit: i64, is_over: impl Fn(&World) -> bool) -> bool {
        loop {
            self.start_and_reap();
            if with(|world| world.audit.broken.is_some() || is_over(world)) {
                return true;
            } else if with(|world| world.now >= limit) {
                return false;
            } else if let Some(id) = with(|world| self.choose(world, limit)) {
                self.resume(id);
            }
        }
    }

    /// Picks the task to take the next step. With none ready, it moves the clock to when one may be.
    fn choose(&self, world: &mut World, limit: i64) -> Option<usize> {
        let ready = self.running.iter().filter(|(_, (_, pause))| world.may_run(pause));
        let ready: Vec<usize> = ready.map(|(&id, _)| id).collect();
        if ready.is_empty() {
            let pauses = self.running.values().flat_map(|(_, pause)| [Some(pause.until), pause.check_at]).flatten();
            let timer = world.timers.keys().next().map(|&(due, _)| due);
            let next = pauses.filter(|&time| time > world.now).chain(timer).fold(limit, i64::min);
            world.advance_to(next);
            return None;
        }
        // A task often takes many steps in a row, so that it can overtake another whole.
        let id = if ready.contains(&self.last) && !world.one_in(6) { self.last } else { world.pick(&ready) };
        let next = world.now + world.rng.i64(0..=2);
        world.advance_to(next);
        if world.one_in(world.odds.death) {
            world.kill_task(id);
        }
        (!world.tasks[id].is_killed).then_some(id)
    }

    fn resume(&mut self, id: usize) {
        self.last = id;
        let Some((coroutine, pause)) = self.running.get_mut(&id) else { return };
        with(|world| world.current = Some(id));
        let result = coroutine.resume(());
        YIELDER.set(std::ptr::null());
        with(|world| world.current = None);
        match result {
            CoroutineResult::Yield(next) => *pause = next,
            CoroutineResult::Return(()) => self.end(id),
        }
    }

    fn start_and_reap(&mut self) {
        loop {
            for (id, body) in with(|world| std::mem::take(&mut world.unstarted)) {
                let stack = self.spare_stacks.pop().unwrap_or_else(|| DefaultStack::new(STACK_BYTES).unwrap());
                let coroutine = Coroutine::with_stack(stack, move |yielder: &Yielder<(), Pause>, ()| {
                    YIELDER.set(yielder);
                    body();
                });
                self.running.insert(id, (coroutine, Pause { until: 0, condition: None, check_at: None }));
            }
            match with(|world| self.running.keys().copied().find(|&id| world.tasks[id].is_killed)) {
                Some(id) => self.end(id),
                None => return,
            }
        }
    }

    /// Unwinding a killed task releases its locks, as the system would.
    fn end(&mut self, id: usize) {
        if let Some((mut coroutine, _)) = self.running.remove(&id) {
            with(|world| world.current = Some(id));
            coroutine.force_unwind();
            self.spare_stacks.push(coroutine.into_stack());
        }
        with(|world| {
            (world.current, world.tasks[id].has_ended) = (None, true);
            if let Some(epilogue) = world.tasks[id].epilogue.take() {
                epilogue(world, world.tasks[id].is_killed);
            }
        });
    }

    pub fn end_all(&mut self) {
        self.last = 0;
        while let Some(&id) = self.running.keys().next() {
            with(|world| world.tasks[id].is_killed = true);
            self.end(id);
        }
    }
}
