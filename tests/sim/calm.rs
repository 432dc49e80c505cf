//! What must hold once the faults stop: nothing waits in vain, `apply` converges, and `down` leaves nothing.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;

use ensemble::base::error::{Exit, Result};
use ensemble::engine::Pass;
use ensemble::engine::converge::WaitPolicy;
use ensemble::machine::context::TeamContext;
use ensemble::model::labels::{Labelling, Relabel};
use ensemble::model::launch::LaunchFlags;
use ensemble::model::snapshot::{Activity, Presence};
use ensemble::model::team::Restart;
use ensemble::model::team_info::TeamState;
use ensemble::plan::verdict::Finding;
use ensemble::plan::{Action, Intent, Step, Wait};
use ensemble::store::environment::Environments;

use crate::agent::Kind;
use crate::commands::{Command, Report};
use crate::machine::{SimulatedMachine, team_dir};
use crate::manifest::Manifest;
use crate::promises::aliases;
use crate::tasks::{Role, Scheduler, Task};
use crate::world::{Odds, World, trace, with};

pub const GOES_ON: &str = "10 it goes on or says so";
/// Longer than any wait of ensemble's in a simulated team, the 20 s for evidence included.
const QUIET: i64 = 30_000;
const LONGEST_WAIT: i64 = 900_000;

pub fn check(scheduler: &mut Scheduler, mut manifest: Manifest) {
    with(|world| {
        trace!(world, "the faults stop");
        (world.odds, world.audit.is_stormy) = (Odds::default(), false);
    });
    manifest.repair();
    if manifest.queue.is_some() {
        crate::backlog::calm::check(scheduler, &manifest);
    } else {
        settle(scheduler);
        with(|world| world.spawn(Task { name: "audit".into(), ..Task::default() }, || check_nothing_waits().unwrap()));
        finish_commands(scheduler);
        check_convergence(scheduler, &manifest);
    }
    take_down(scheduler, &manifest);
}

pub fn take_down(scheduler: &mut Scheduler, manifest: &Manifest) {
    check_ledger_has_no_secret();
    let down = run(scheduler, Command::Down { force: true }, manifest);
    scheduler.run(with(|world| world.now) + QUIET, |world| world.tasks.iter().all(|task| task.has_ended));
    with(|world| check_nothing_is_left(world, down));
}

pub fn finish_commands(scheduler: &mut Scheduler) {
    if !scheduler.run(with(|world| world.now) + LONGEST_WAIT, |world| !world.has_commands()) {
        with(|world| world.breaks(GOES_ON, "a command never ends".into()));
    }
}

/// Runs until nothing has changed for a long time, with a person who deals with dialogs and drafts.
fn settle(scheduler: &mut Scheduler) {
    let deadline = with(|world| world.now) + LONGEST_WAIT;
    loop {
        with(World::person_tidies_up);
        scheduler.run(with(|world| world.now.max(world.changed_at + QUIET - 1)) + 1, |_| false);
        let is_quiet =
            |world: &World| world.timers.is_empty() && !world.has_commands() && world.now >= world.changed_at + QUIET;
        if with(|world| world.audit.broken.is_some() || (is_quiet(world) && !world.person_tidies_up())) {
            return;
        } else if with(|world| world.now > deadline) {
            return with(|world| world.breaks(GOES_ON, "the team never comes to rest".into()));
        } else if with(|world| world.now >= world.changed_at + QUIET) {
            scheduler.run(with(|world| world.now) + QUIET, |_| false);
        }
    }
}

pub fn run(scheduler: &mut Scheduler, command: Command, manifest: &Manifest) -> Report {
    let report = Rc::new(RefCell::new(Report::default()));
    let slot = report.clone();
    with(|world| world.run(command, manifest, move |report| *slot.borrow_mut() = report));
    finish_commands(scheduler);
    report.take()
}

/// A team whose ledger is lost, or whose `down` missed a host or met a full disk, has said that it needs a command.
fn check_nothing_waits() -> Result<()> {
    let Some(mut ctx) = TeamContext::open(&SimulatedMachine, &team_dir())? else { return Ok(()) };
    let Some(generation) = ctx.ledger.generation()?.filter(|_| ctx.info.state() != TeamState::AwaitingHosts) else {
        return Ok(());
    };
    if !Environments::exist(&ctx.dir) {
        return Ok(());
    }
    let pass = Pass::take(&mut ctx, generation.team, None, &Intent::supervisor())?;
    // With its tmux server gone, or never started, the team is left as it is.
    let has_server = pass.snapshot.has_panes() || ctx.info.server.map(|server| server.pid) == pass.snapshot.here.server;
    let Some(requeue) = pass.requeue().filter(|_| has_server) else { return Ok(()) };
    let mut problems = Vec::new();
    for observed in pass.snapshot.agents.values() {
        let (name, record) = (&observed.name, &observed.history.record);
        let declared = pass.team.agents.get(name).filter(|_| !record.is_stopped() && record.launch_failure().is_none());
        let is_idle = declared.is_some() && observed.presence == Presence::Running(Activity::Ready);
        let is_after =
            pass.verdicts.iter().any(|verdict| verdict.agent == *name && matches!(verdict.finding, Finding::After(..)));
        if observed.is_being_stopped() {
            problems.push(format!("the stop of {name} is never finished"));
        } else if is_after {
            // The command that asked for its launch has said what that waits for.
        } else if is_idle && (observed.mail.waiting > 0 || observed.history.has_open_delivery()) {
            problems.push(format!("{name} is idle, and what waits for it is never delivered"));
        } else if declared.is_some_and(|agent| agent.conduct.restart == Restart::Always)
            && matches!(observed.presence, Presence::Ended(_))
            && !record.has_given_up()
            && !pass.team.is_dormant(pass.plan.phase.as_deref(), name)
        {
            problems.push(format!("{name} is never restarted"));
        }
    }
    // Nothing waits for a mark that is behind, as after a person has submitted an uncertain brief.
    let mut plan = pass.plan.clone();
    plan.steps.retain(|(_, step)| *step != Step::Mark);
    // A label turns from waiting to idle at the supervisor's next look, and a window's flag alone keeps no supervisor.
    plan.relabels.retain(|(location, relabel)| match relabel {
        Relabel::Pane(pane, state) => !pass.snapshot.all().any(|own| {
            (&own.host, own.pane.as_ref().map(|own| own.id)) == (location, Some(*pane))
                && own.shown_state.replace("waiting", "idle") == *state
        }),
        Relabel::Window(_, labelling) => *labelling == Labelling::Off || with(|world| world.supervisor.is_some()),
    });
    if ctx.info.state() == TeamState::Closing {
        problems.push("the team stays on its way down".into());
    } else if plan.is_due() {
        problems
            .push(format!("this is due, and nobody does it: {:?} {:?} {:?}", plan.actions, plan.steps, plan.relabels));
    } else if plan == pass.plan && with(|world| world.supervisor.is_none()) {
        problems.push(format!("the team waits for {requeue:?}, and has no supervisor"));
    }
    with(|world| problems.into_iter().for_each(|problem| world.breaks(GOES_ON, problem)));
    Ok(())
}

fn check_convergence(scheduler: &mut Scheduler, manifest: &Manifest) {
    // If its kind's regexes have gone with the ledger, an agent cannot be seen to be idle.
    let force = with(|world| world.audit.ledger_lost_at.is_some());
    let apply = Command::Apply { flags: LaunchFlags { force, ..LaunchFlags::default() }, policy: WaitPolicy::Usual };
    with(|world| {
        trace!(world, "the last manifest:\n{}", manifest.text());
        world.programs.values_mut().filter_map(|program| program.agent.as_mut()).for_each(|agent| agent.deafness = 0);
    });
    let (planned, began) = (run(scheduler, Command::DryRun, manifest), with(|world| world.now));
    let applied = run(scheduler, apply.clone(), manifest);
    with(|world| {
        check_plan_was_true(world, &planned, applied.phase.clone(), began);
        check_team(world, manifest, &applied);
        check_replaced_launches_are_over(world);
    });
    let before = with(|world| world.programs.len());
    let again = run(scheduler, apply, manifest);
    // A check that passed while the tmux server was gone ends its phase once the first has started a supervisor.
    let has_supervisor_moved_on = again.phase != applied.phase
        && again.proposal.as_ref().is_some_and(|proposal| proposal.plan.transition.is_none());
    if has_supervisor_moved_on {
        return;
    }
    let actions = again.proposal.map(|proposal| proposal.plan.actions).unwrap_or_default();
    // What the first has left waiting, for a turn or for another agent, is listed until it is done.
    let waits = actions.iter().any(|action| matches!(action, Action::Launch(launch) if launch.wait.is_some()));
    let is_new = |action: &&Action| match action {
        Action::Deliver(deliver) => !deliver.queued && !deliver.after_launch,
        Action::Launch(launch) => !matches!(launch.wait, Some(Wait::After(_))),
        Action::Arrange(_) => !waits,
        _ => true,
    };
    with(|world| {
        if actions.iter().any(|action| is_new(&action)) || world.programs.len() != before {
            world.breaks("4 the least change", format!("a second apply does something: {actions:?}"));
        }
    });
}

fn check_plan_was_true(world: &mut World, planned: &Report, phase_after: Option<String>, began: i64) {
    // A plan covers one phase, and that may have ended while `apply` waited.
    if planned.proposal.as_ref().is_some_and(|proposal| proposal.plan.phase != phase_after) {
        return;
    }
    let launches = planned.proposal.iter().flat_map(|proposal| proposal.plan.launches());
    let planned: BTreeSet<String> = launches.map(|launch| launch.agent.to_string()).collect();
    let new = world.programs.values().filter(|program| program.born >= began);
    let launched: BTreeSet<String> = new.filter_map(|program| Some(program.agent.as_ref()?.name.to_string())).collect();
    if !launched.is_subset(&planned) {
        world.breaks("8 the plan is the truth", format!("the plan launches {planned:?}, and apply {launched:?}"));
    }
}

/// Every agent runs as declared, and has its brief, or the `apply` has said why not.
fn check_team(world: &mut World, manifest: &Manifest, applied: &Report) {
    let mut problems = Vec::new();
    let copies = manifest.copies();
    for (name, declared) in &copies {
        let finding = applied.verdicts.iter().find(|verdict| *verdict.agent == **name).map(|verdict| &verdict.finding);
        let running: Vec<_> =
            world.agents().filter(|(_, agent)| aliases(name).contains(&agent.name.to_string())).collect();
        let is_briefed = |brief: &String| {
            let agent = running[0].1;
            let is_unsure = finding == Some(&Finding::Uncertain) || (agent.is_shared && agent.kind != Kind::Claude);
            agent.kind == Kind::Plain
                || is_unsure
                || world.takers(brief).any(|taker| taker.conversation == agent.conversation)
        };
        let is_right = match finding {
            None => manifest.has_phases && running.is_empty(),
            Some(Finding::Stopped | Finding::Finished(_)) => running.is_empty(),
            Some(Finding::After(other, _)) => {
                applied.verdicts.iter().any(|verdict| verdict.agent == *other && verdict.finding == Finding::Stopped)
            }
            Some(Finding::Uncertain) if running.is_empty() => true,
            Some(finding) => {
                (finding.exit() == Exit::Done || matches!(finding, Finding::Uncertain | Finding::Message(_)))
                    && matches!(&running[..], [(pid, agent)] if agent.args[0] == declared.launch.argument || world.is_unknowable(*pid))
                    && declared.brief.as_ref().is_none_or(is_briefed)
            }
        };
        if !is_right {
            problems.push(format!("{name} is {finding:?}, with {} processes", running.len()));
        }
    }
    let is_declared = |name: &str| aliases(name).iter().any(|name| copies.contains_key(name));
    problems.extend(
        world
            .agents()
            .filter(|(_, agent)| !is_declared(&agent.name))
            .map(|(_, agent)| format!("{} still runs", agent.name)),
    );
    if applied.proposal.is_none() {
        problems.push("it fails".into());
    }
    problems.into_iter().for_each(|problem| world.breaks("apply converges", problem));
}

/// What an agent's earlier launch has left does not live on beside its new one, until `down`.
fn check_replaced_launches_are_over(world: &mut World) {
    let Some(db) = world.files.ledger().filter(|_| world.audit.ledger_lost_at.is_none()) else { return };
    let is_replaced = |marker: &str| {
        let sql = "SELECT 1 FROM agents WHERE record ->> '$.launch.id' = ?";
        !marker.is_empty() && db.query_row(sql, [marker.rsplit('/').next()], |_| Ok(())).is_err()
    };
    let left = world.programs.iter().find(|(_, program)| program.ending.is_none() && is_replaced(&program.marker));
    if let Some((&pid, _)) = left {
        let how = format!("{} is of a launch that has been replaced", world.describe(pid));
        world.breaks("6 nothing left behind", how);
    }
}

fn check_ledger_has_no_secret() {
    let sql = "SELECT concat((SELECT group_concat(text) FROM messages), (SELECT group_concat(record) FROM agents),
        (SELECT group_concat(text) FROM deliveries), (SELECT group_concat(team) FROM generations))";
    with(|world| {
        let all: Option<String> = world.files.ledger().map(|db| db.query_row(sql, [], |row| row.get(0)).unwrap());
        world.check_secret(&all.unwrap_or_default(), "the ledger");
    });
}

fn check_nothing_is_left(world: &mut World, down: Report) {
    let ours = world.programs.iter().filter(|(_, program)| program.ending.is_none() && !program.marker.is_empty());
    let mut left: Vec<String> = ours.map(|(&pid, _)| world.describe(pid)).collect();
    let panes = (0..world.computers.len()).flat_map(|computer| world.listing(computer).panes);
    left.extend(
        panes
            .filter(|pane| pane.claim.is_some() || pane.opened_by.is_some())
            .map(|pane| format!("the pane {}", pane.id)),
    );
    let supervisors = world.tasks.iter().filter(|task| task.role == Role::Supervisor && !task.has_ended);
    left.extend(supervisors.map(|_| "the supervisor".to_owned()));
    let files = world.files.by_path.keys().filter(|path| path.ends_with("environment.json"));
    left.extend(files.map(|path| path.display().to_string()));
    if down.exit != Some(Exit::Done) || !left.is_empty() {
        world.breaks("6 nothing left behind", format!("down exits {:?}, and leaves {left:?}", down.exit));
    }
}
