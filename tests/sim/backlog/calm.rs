//! What must hold of a queue once the faults stop: every task comes to an end, and the queue then does nothing.

use std::collections::BTreeMap;

use ensemble::base::error::Result;
use ensemble::base::names::TaskId;
use ensemble::engine::converge::WaitPolicy;
use ensemble::machine::context::TeamContext;
use ensemble::model::backlog::progress::TaskProgress;
use ensemble::model::backlog::view::{TaskState, TaskView};
use ensemble::model::launch::LaunchFlags;
use ensemble::model::team_info::TeamState;
use ensemble::ops::tasks;
use ensemble::plan::Ask;
use ensemble::store::environment::Environments;

use crate::calm::{GOES_ON, finish_commands, run};
use crate::commands::{Command, target};
use crate::machine::{SimulatedMachine, team_dir};
use crate::manifest::Manifest;
use crate::tasks::{Scheduler, Task};
use crate::world::{World, trace, with};

/// Longer than the queue's timeout, and than the longest pause before a job is run again.
const QUIET: i64 = 40_000;
const MOST_ROUNDS: u32 = 40;

pub fn check(scheduler: &mut Scheduler, manifest: &Manifest) {
    // The apply that follows a reboot may be yet to come.
    scheduler.run(with(|world| world.now) + 2001, |_| false);
    with(|world| {
        world.backlog.command_fails = false;
        if world.backlog.repository.base.last().unwrap().is_broken {
            world.commit_on_base(false);
        }
    });
    settle(scheduler);
    audit(scheduler, || if needs_a_person()? { Ok(()) } else { check_tasks(&[]) });

    let force = with(|world| world.audit.ledger_lost_at.is_some());
    let apply = Command::Apply { flags: LaunchFlags { force, ..LaunchFlags::default() }, policy: WaitPolicy::Usual };
    with(|world| trace!(world, "the last manifest:\n{}", manifest.text()));
    run(scheduler, apply.clone(), manifest);
    if with(|world| world.agents().count()) < manifest.copies().len() {
        run(scheduler, Command::Steer { ask: Ask::Start, who: "all".into(), force: false }, manifest);
    }
    settle(scheduler);
    let mut ids: Vec<String> =
        manifest.queue.iter().flat_map(|queue| &queue.tasks).map(|task| task.id.clone()).collect();
    ids.extend(with(|world| world.backlog.listed.clone()));
    audit(scheduler, move || check_tasks(&ids));

    let before = with(|world| activity(world));
    run(scheduler, apply, manifest);
    scheduler.run(with(|world| world.now) + 3000, |_| false);
    with(|world| {
        if activity(world) != before {
            world.breaks("an idle queue does nothing", "a second apply sets it going".into());
        }
    });
}

fn audit(scheduler: &mut Scheduler, check: impl FnOnce() -> Result<()> + 'static) {
    with(|world| world.spawn(Task { name: "audit".into(), ..Task::default() }, || check().unwrap()));
    finish_commands(scheduler);
}

/// It changes with any launch, prompt, job of git's, or step of a task.
fn activity(world: &World) -> (usize, u32, u32, BTreeMap<TaskId, TaskProgress>) {
    (
        world.programs.len(),
        world.agents().map(|(_, agent)| agent.turns).sum(),
        world.backlog.git_jobs,
        world.stored_backlog().tasks,
    )
}

/// The queue's command is asked for ever, so the world as a whole need not come to rest.
fn settle(scheduler: &mut Scheduler) {
    for _ in 0..MOST_ROUNDS {
        let (was_busy, before) = with(|world| (world.person_tidies_up() || world.is_faulty(), activity(world)));
        scheduler.run(with(|world| world.now) + QUIET, |_| false);
        if with(|world| {
            world.audit.broken.is_some() || !(was_busy || world.has_commands() || activity(world) != before)
        }) {
            return;
        }
    }
    with(|world| world.breaks(GOES_ON, "the queue never comes to rest".into()));
}

/// Whether the team is down, has lost its ledger or has had no command since a reboot, or an agent of it does not run.
fn needs_a_person() -> Result<bool> {
    let Some(mut ctx) = TeamContext::open(&SimulatedMachine, &team_dir())? else { return Ok(true) };
    let Some(generation) = ctx.ledger.generation()? else { return Ok(true) };
    let runs = |name| with(|world| world.agents().any(|(_, agent)| agent.name == name));
    Ok(ctx.info.state() == TeamState::AwaitingHosts
        || with(|world| world.backlog.has_rebooted && world.supervisor.is_none())
        || !Environments::exist(&ctx.dir)
        || !generation.team.agents.keys().cloned().all(runs))
}

/// `expected` are ids that must be among them.
fn check_tasks(expected: &[String]) -> Result<()> {
    let views = tasks::list(&target())?.tasks;
    with(|world| {
        for id in expected.iter().filter(|id| !views.iter().any(|view| *view.id == ***id)) {
            world.breaks(GOES_ON, format!("{id} is not in the backlog"));
        }
        for TaskView { id, state, attempts, reason, .. } in &views {
            let (repository, own) = (&world.backlog.repository, &world.backlog.tasks[&**id]);
            let has_landed = repository.landings(id) > 0;
            let is_open = |id: &String| !views.iter().any(|view| *view.id == **id && view.state == TaskState::Landed);
            let is_right = match state {
                TaskState::Landed => has_landed,
                TaskState::Failed | TaskState::Cancelled => !has_landed || own.reruns > 0,
                TaskState::Waiting => own.after.as_ref().is_some_and(is_open),
                _ => false,
            };
            if !is_right || *attempts > world.backlog.settings.unwrap().attempts {
                world.breaks(GOES_ON, format!("{id} stays {state:?} after {attempts} attempts: {reason:?}"));
            }
        }
        if let Some((id, _)) = world.stored_backlog().tasks.iter().find(|(_, progress)| progress.holds_worker()) {
            world.breaks(GOES_ON, format!("{id} never lets go of its worker"));
        }
    });
    Ok(())
}
