//! One night from a seed, and what must hold in the morning.

use ensemble::base::error::{Exit, Result};
use ensemble::engine::converge::WaitPolicy;
use ensemble::model::backlog::view::TaskState;
use ensemble::model::message::Manner;
use ensemble::ops::{Quiet, status};

use super::Night;
use super::accounts::Halt;
use super::manifest::{ACCOUNTS, HOUR, NEW_ACCOUNT, Settings};
use crate::calm::{self, GOES_ON};
use crate::commands::{Command, target};
use crate::facts::ANSWER_TOKENS;
use crate::tasks::{Scheduler, Task};
use crate::world::{Odds, World, trace, with};

/// Longer than the longest wait for a limit that has no reset, with all the work that is left.
const MORNING: i64 = HOUR;

fn apply() -> Command {
    Command::Apply { flags: Default::default(), policy: WaitPolicy::Usual }
}

pub fn run(scheduler: &mut Scheduler) {
    scheduler.run(with(plan_night), |_| false);
    let mut settings = with(|world| world.night().settings.clone());
    let was_smooth = with(|world| {
        trace!(world, "the night is over");
        world.is_smooth()
    });
    if settings.budget.is_some() || !was_smooth {
        settings.budget = settings.budget.map(|_| u64::from(u32::MAX));
        with(|world| (world.odds, world.night().settings) = (Odds::default(), settings.clone()));
        calm::run(scheduler, apply(), &settings.manifest());
    }
    scheduler.run(with(|world| world.now) + MORNING, |_| false);
    with(|world| {
        world.spawn(Task { name: "audit".into(), ..Task::default() }, move || check_morning(was_smooth).unwrap())
    });
    calm::finish_commands(scheduler);
    calm::take_down(scheduler, &settings.manifest());
}

/// Returns when its last limit is over.
fn plan_night(world: &mut World) -> i64 {
    world.odds = Odds { call: world.pick(&[0, 0, 0, 300]), death: world.pick(&[0, 0, 0, 500]), ..Odds::default() };
    world.audit.is_stormy = true;
    let settings = Settings::random(world);
    trace!(world, "{:?}\n{}", world.odds, settings.manifest().text());
    world.night = Some(Night {
        settings: settings.clone(),
        walls: Default::default(),
        answers: Vec::new(),
        halts: Default::default(),
        unanswered: Default::default(),
        refused: Default::default(),
        requests_left: Default::default(),
        awaiting_answer: Default::default(),
        waits: 0,
        sent: Vec::new(),
    });
    world.run(apply(), &settings.manifest(), drop);
    let (delay, walls) = (world.delay(20_000), world.rng.u8(1..=3));
    world.after(delay, move |world| raise_walls(world, walls));
    world.now + i64::from(walls) * 5 * HOUR + HOUR
}

/// The next comes while this one stands, or as the work goes on after it.
fn raise_walls(world: &mut World, left: u8) {
    let account = world.pick(&[ACCOUNTS[0], ACCOUNTS[0], ACCOUNTS[0], ACCOUNTS[1], ACCOUNTS[2]]);
    let length = world.raise_wall(account) - world.now;
    for _ in 0..world.rng.u8(..4) {
        let delay = world.pick(&[0, 0, length / 2, length]) + world.delay(20_000);
        world.after(delay, happen);
    }
    if left > 1 {
        let delay = world.pick(&[0, length, length]) + world.delay(30_000);
        world.after(delay, move |world| raise_walls(world, left - 1));
    }
}

fn happen(world: &mut World) {
    let settings = world.night().settings.clone();
    match world.rng.u8(..7) {
        6 if world.is_smooth() => {
            // The user gives an agent a login of its own.
            let index = world.rng.usize(..settings.agents.len());
            world.night().settings.agents[index].1 = NEW_ACCOUNT;
            let manifest = world.night().settings.manifest();
            world.run(apply(), &manifest, drop);
        }
        0 => _ = world.run(apply(), &settings.manifest(), drop),
        1 | 2 if !world.is_smooth() => world.supervisor.into_iter().for_each(|(task, _)| world.kill_task(task)),
        _ if !settings.has_phase => {
            let (to, text) = (world.pick(&settings.agents).0.to_owned(), format!("message-{}", world.number()));
            let has_queue = !settings.tasks.is_empty();
            let (sent, policy) = ((to.clone(), text.clone()), world.pick(&[WaitPolicy::Usual, WaitPolicy::None]));
            world.run(Command::Send { to, text, policy, manner: Manner::Plain }, &settings.manifest(), move |report| {
                // A worker that is started anew for a task may leave a message uncertain.
                let is_owed = matches!(report.exit, Some(Exit::Done | Exit::Unproven)) && !has_queue;
                with(|world| world.night().sent.extend(is_owed.then_some(sent)));
            });
        }
        _ => _ = world.run(Command::Status, &settings.manifest(), drop),
    }
}

fn check_morning(was_smooth: bool) -> Result<()> {
    let status = status::status(&target(), status::Detail::States, &mut Quiet)?;
    with(|world| {
        let (night, mut problems) = (world.night.as_ref().unwrap(), Vec::new());
        for (name, halt) in night.halts.iter().filter(|(_, halt)| night.settings.waits || **halt == Halt::Interrupted) {
            problems.push(format!("{name} never goes on after {halt:?}"));
        }
        for agent in status.agents.iter().filter(|agent| agent.waiting > 0 || agent.limited_until.is_some()) {
            problems.push(format!("{} still waits: {:?}", agent.name, agent.notes));
        }
        for (to, text) in night.sent.iter().filter(|(_, text)| was_smooth && world.takers(text).next().is_none()) {
            problems.push(format!("{to} never gets {text}"));
        }
        for task in status.tasks.iter().flatten().filter(|task| (task.state, task.attempts) != (TaskState::Landed, 1)) {
            problems
                .push(format!("{} is {:?} after {} attempts: {:?}", task.id, task.state, task.attempts, task.reason));
        }
        for text in night.awaiting_answer.values().flatten().filter(|_| was_smooth && night.settings.waits) {
            problems.push(format!("no model ever answers {text}"));
        }
        let phase = status.phase_progress.as_ref().filter(|progress| progress.state_word() != "complete");
        problems.extend(phase.map(|progress| progress.line()));
        let (served, counted) =
            (night.answers.len() as u64 * ANSWER_TOKENS, status.usage.map_or(0, |usage| usage.tokens));
        if served != counted {
            world.breaks("usage is counted once", format!("{served} tokens were served, and {counted} counted"));
        }
        problems.into_iter().for_each(|problem| world.breaks(GOES_ON, problem));
    });
    Ok(())
}
