//! What happens to a team with a queue, besides what happens to any team.

use ensemble::engine::converge::WaitPolicy;
use ensemble::model::launch::LaunchFlags;
use ensemble::model::process::Ending;

use super::manifest::Queue;
use crate::commands::Command;
use crate::manifest::Manifest;
use crate::world::{FAR, HERE, World, trace};

/// Returns the team's manifest.
pub fn begin(world: &mut World) -> Manifest {
    let queue = Queue::random(world);
    world.backlog.settings = Some(queue.settings);
    world.commit_on_base(false);
    if queue.settings.has_command {
        change_listing(world);
    }
    Manifest::with_queue(world, queue)
}

pub fn happen(world: &mut World, manifest: &mut Manifest) {
    let task = match world.rng.u8(..13) {
        0..=3 => world.steer_tasks(),
        4..=6 => {
            manifest.queue.as_mut().unwrap().edit(world);
            trace!(world, "the tasks are edited:\n{}", manifest.text());
            apply(world, manifest)
        }
        7 | 12 => {
            match world.rng.u8(..5) {
                0 | 1 => reboot(world),
                2 if world.computers[FAR].began.is_none() => {
                    world.lose_ledger();
                    lose_state_folder(world);
                }
                _ => world.lose_ledger(),
            }
            let (delay, manifest) = (world.delay(2000) + 1, manifest.clone());
            return world.after(delay, move |world| _ = apply(world, &manifest));
        }
        8 if world.backlog.settings.is_some_and(|settings| settings.has_command) => return change_listing(world),
        9 => return world.commit_on_target(),
        _ => {
            let is_broken = world.one_in(3);
            return world.commit_on_base(is_broken);
        }
    };
    world.may_interrupt(task);
}

fn apply(world: &mut World, manifest: &Manifest) -> usize {
    world.run(Command::Apply { flags: LaunchFlags::default(), policy: WaitPolicy::Usual }, manifest, drop)
}

fn change_listing(world: &mut World) {
    world.backlog.command_fails = world.one_in(3);
    if world.rng.bool()
        && let Some(id) = world.backlog.listed.pop()
    {
        world.note_new_round(&id);
    } else {
        let id = world.new_task(None);
        world.backlog.listed.push(id);
    }
    trace!(world, "the queue's command has {:?}, and fails: {}", world.backlog.listed, world.backlog.command_fails);
}

/// Every process ends at once. Sometimes only the repository is left.
fn reboot(world: &mut World) {
    trace!(world, "the computer reboots");
    world.audit.clearings += 1;
    world.backlog.has_rebooted = true;
    (0..world.tasks.len()).for_each(|task| world.kill_task(task));
    let panes: Vec<_> = world.computers[HERE].panes.keys().copied().collect();
    panes.into_iter().for_each(|pane| world.close_pane(HERE, pane));
    let here = world.programs.iter().filter(|(_, program)| program.computer == HERE);
    let programs: Vec<i32> = here.map(|(&pid, _)| pid).collect();
    programs.into_iter().for_each(|pid| world.end_program(pid, Ending::Signal(9)));
    if world.rng.bool() && world.computers[FAR].began.is_none() {
        world.backlog.repository.trees.clear();
        lose_state_folder(world);
    }
}

fn lose_state_folder(world: &mut World) {
    trace!(world, "the state folder is lost");
    world.files.by_path.clear();
    world.backlog.tasks.values_mut().for_each(|task| task.is_cancelled = false);
    world.note_new_team();
}
