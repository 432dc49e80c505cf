//! The supervisor's process, its keeper, the guard that stands in for a command that dies, and the wait.

use std::time::Duration;

use ensemble::base::error::Result;
use ensemble::engine::supervise::{summon_patiently, supervise};
use ensemble::machine::{Alarms, Guard};
use ensemble::store::{Lock, TeamDir};

use crate::disk::stamp;
use crate::machine::{SimulatedMachine, team_dir};
use crate::tasks::{Pause, Role, Task, pause, step, wait_for};
use crate::world::{World, trace, with};

/// The engine's wait for whatever its alarms miss. Here it never ends, so that a lost wake-up shows.
const FALLBACK: Duration = Duration::from_secs(15);

impl World {
    /// Its keeper starts it again a second after it dies, unless `down` has ended that too.
    pub fn spawn_supervisor(&mut self) -> usize {
        let downs = self.audit.clearings;
        let keeper = move |world: &mut World, is_killed: bool| {
            if is_killed {
                world.after(1000, move |world| {
                    if world.audit.clearings == downs {
                        world.spawn_supervisor();
                    }
                });
            }
        };
        let name = "supervisor".to_owned();
        self.spawn(Task { name, role: Role::Supervisor, epilogue: Some(Box::new(keeper)), ..Task::default() }, || {
            let end = supervise(&SimulatedMachine, &team_dir(), &Nothing);
            with(|world| match end {
                Ok(_) => trace!(world, "ends"),
                Err(error) => {
                    trace!(world, "fails: {error}");
                    world.kill_task(world.task_id());
                }
            });
        })
    }

    pub fn wake_supervisor(&mut self) -> bool {
        self.supervisor.as_mut().map(|(_, is_called)| *is_called = true).is_some()
    }
}

pub fn start() {
    let task = with(World::spawn_supervisor);
    wait_for(10_000, move |world| world.supervisor.is_some() || world.tasks[task].has_ended);
    with(World::wake_supervisor);
}

struct Claim {
    _lock: Lock,
}

impl Drop for Claim {
    fn drop(&mut self) {
        with(|world| world.supervisor = None);
    }
}

pub fn claim(dir: &TeamDir) -> Result<Option<Lock>> {
    let Some(lock) = dir.lock_supervisor()? else { return Ok(None) };
    step();
    with(|world| world.supervisor = Some((world.task_id(), false)));
    Ok(Some(Lock::new(Claim { _lock: lock })))
}

pub struct Handover {
    pub is_released: bool,
}

impl Guard for Handover {
    fn release(mut self: Box<Self>) {
        self.is_released = !with(|world| world.task().is_killed);
    }
}

impl Drop for Handover {
    /// Two kills in a row, of a command and of its stand-in, are beyond what ensemble promises to get over.
    fn drop(&mut self) {
        fn hand_over(world: &mut World) {
            let again = |world: &mut World, is_killed: bool| {
                if is_killed {
                    hand_over(world);
                }
            };
            let task = Task { name: "handover".into(), epilogue: Some(Box::new(again)), ..Task::default() };
            world.spawn(task, || summon_patiently(&SimulatedMachine, &team_dir()).unwrap());
        }
        if !self.is_released {
            with(hand_over);
        }
    }
}

/// A poll that would find nothing new is put off, which only makes the poller slower than it need be.
pub fn wait(alarms: &Alarms<'_>) -> bool {
    let (after, has_claim) = (alarms.after.as_millis() as i64, alarms.claim.is_some());
    let (processes, files) = (alarms.processes.clone(), alarms.files.to_vec());
    pause(with(|world| {
        world.check_unlocked("waits");
        if world.night.is_some() {
            world.note_night_wait(after);
        }
        let (due, known) = (world.now + after, world.task().known_changes);
        let quiet = world.now - world.changed_at;
        let until = match after {
            _ if alarms.after >= FALLBACK => alarms.at.map_or(i64::MAX, |at| at.0),
            ..=2 | 1001.. => due,
            // A team with a host is polled all night.
            _ if world.night.is_some() && quiet > 60_000 => world.now + (quiet / 4).min(240_000),
            _ => due
                .max(world.now + (3 * (world.now - world.changed_at.max(world.task().woke_at - 2000))).clamp(50, 8000)),
        };
        let is_poll = alarms.after < FALLBACK;
        let condition = move |world: &World| {
            (is_poll && world.now >= due && world.changes != known)
                || (has_claim
                    && world.supervisor.is_some_and(|(_, is_called)| is_called || world.backlog.has_job_ended))
                || processes.iter().any(|process| !world.is_alive(process.pid))
                || files.iter().any(|(file, known)| stamp(world, file) != *known)
        };
        Pause { until, condition: Some(Box::new(condition)), check_at: is_poll.then_some(due) }
    }));
    with(|world| {
        (world.task().known_changes, world.task().woke_at) = (world.changes, world.now);
        world.backlog.has_job_ended &= !has_claim;
        has_claim && world.supervisor.as_mut().is_some_and(|(_, is_called)| std::mem::take(is_called))
    })
}

struct Nothing;

impl ensemble::engine::supervise::Sideline for Nothing {}
