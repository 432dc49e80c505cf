//! One run from a seed: a storm of commands, edits, people and faults. `calm` then checks what comes of it.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use ensemble::engine::converge::WaitPolicy;
use ensemble::model::launch::LaunchFlags;
use ensemble::model::message::Manner;
use ensemble::plan::Ask;

use crate::commands::Command;
use crate::manifest::Manifest;
use crate::night;
use crate::tasks::Scheduler;
use crate::world::{Odds, World, trace, with};
use crate::{backlog, calm};

/// One seed in so many has a team with a queue, and takes twice as long. An odd number spreads those over the threads.
const QUEUE_EVERY: u64 = 7;
/// The same for a night with limits and budgets.
const NIGHT_EVERY: u64 = 19;

/// Runs the seed in a new world. The world is left as it ended, for its trace and its broken promise.
pub fn run(scheduler: &mut Scheduler, seed: u64, is_traced: bool) {
    with(|world| *world = World::new(seed, is_traced));
    if seed % NIGHT_EVERY == NIGHT_EVERY - 1 {
        night::run(scheduler);
    } else {
        let (manifest, end) = with(|world| plan_storm(world, seed % QUEUE_EVERY == QUEUE_EVERY - 1));
        scheduler.run(end, |_| false);
        let manifest = manifest.borrow().clone();
        calm::check(scheduler, manifest);
    }
    let trace = with(|world| world.trace.take());
    scheduler.end_all();
    with(|world| world.trace = trace);
}

/// Returns the manifest, which the storm edits, and when the storm is over.
fn plan_storm(world: &mut World, has_queue: bool) -> (Rc<RefCell<Manifest>>, i64) {
    // Each run has its own mix, so that some are all races and others all faults.
    world.odds = Odds {
        call: world.pick(&[0, 0, 100, 25]),
        death: world.pick(&[0, 0, 300, 80]),
        habit: world.pick(&[0, 10, 4]),
        person: world.pick(&[0, 0, 8, 3]),
    };
    world.audit.is_stormy = true;
    let manifest = if has_queue { backlog::storm::begin(world) } else { Manifest::random(world) };
    trace!(world, "{:?}\n{}", world.odds, manifest.text());
    world.run(Command::Apply { flags: LaunchFlags::default(), policy: WaitPolicy::Usual }, &manifest, drop);
    let (manifest, mut at) = (Rc::new(RefCell::new(manifest)), 0);
    for _ in 0..world.rng.u8(2..=6) {
        // A task takes seconds, and each of its stages is to be met.
        at += if has_queue && world.rng.bool() { world.rng.i64(0..3000) } else { world.delay(4000) };
        let manifest = manifest.clone();
        world.after(at, move |world| happen(world, &mut manifest.borrow_mut()));
    }
    (manifest, world.now + at + world.delay(4000) + 1)
}

fn happen(world: &mut World, manifest: &mut Manifest) {
    if manifest.queue.is_some() && world.rng.bool() {
        return backlog::storm::happen(world, manifest);
    }
    let names: Vec<&str> = manifest.agents.keys().copied().chain(["all"]).collect();
    let (who, force) = (world.pick(&names).to_owned(), world.one_in(3));
    let policy = world.pick(&[WaitPolicy::Usual, WaitPolicy::None, WaitPolicy::Timeout(Duration::from_secs(2))]);
    let command = match world.rng.u8(..30) {
        0..=6 => {
            for _ in 0..world.rng.u8(1..=2) {
                manifest.edit(world);
            }
            trace!(world, "the manifest is edited:\n{}", manifest.text());
            Command::Apply { flags: LaunchFlags { force, resume: world.one_in(6), ..LaunchFlags::default() }, policy }
        }
        7..=10 => {
            let manner = world.pick(&[Manner::Plain, Manner::Plain, Manner::Interrupt]);
            Command::Send { to: who, text: format!("message-{}", world.number()), policy, manner }
        }
        11..=14 => Command::Steer { ask: world.pick(&[Ask::Stop, Ask::Restart, Ask::Restart, Ask::Start]), who, force },
        15 | 16 => Command::Down { force },
        17 | 18 if manifest.has_phases => Command::PhaseNext { force },
        17 => world.pick(&[Command::DryRun, Command::Status, Command::Wait { who }]),
        18..=22 => return world.person_acts(),
        23..=26 => return world.ask_and_answer(manifest),
        _ => return mishap(world),
    };
    let task = world.run(command, manifest, drop);
    world.may_interrupt(task);
}

impl World {
    pub fn lose_ledger(&mut self) {
        trace!(self, "the ledger is lost");
        self.files.by_path.retain(|path, _| !path.ends_with("ledger.db"));
        self.audit.ledger_lost_at = Some(self.now);
        self.note_change();
    }

    /// Ctrl-C.
    pub fn may_interrupt(&mut self, task: usize) {
        if self.one_in(8) {
            let delay = self.delay(2000);
            self.after(delay, move |world| world.kill_task(task));
        }
    }
}

fn mishap(world: &mut World) {
    let duration = world.rng.i64(1..=60) * world.pick(&[10, 1000]);
    match world.rng.u8(..7) {
        0 | 1 => {
            trace!(world, "the disk is full for {duration} ms");
            world.files.is_full = true;
            world.after(duration, |world| {
                world.files.is_full = false;
                world.note_change();
            });
        }
        2 | 3 => {
            trace!(world, "the link is cut for {duration} ms");
            world.cut_since.get_or_insert(world.now);
            world.after(duration, |world| {
                world.cut_since = None;
                world.note_change();
            });
        }
        4 | 5 => {
            if let Some((task, _)) = world.supervisor {
                world.kill_task(task);
            }
        }
        _ => world.lose_ledger(),
    }
}
