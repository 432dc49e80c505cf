//! `wait`: until an agent is ready or done, or has ended.

use std::time::{Duration, Instant};

use super::select::{self, Target};
use super::status::{Detail, look_at};
use super::{Quiet, Watcher};
use crate::base::error::{Error, Exit, Result};
use crate::base::names::AgentName;
use crate::base::time::{Time, show_duration};
use crate::engine::converge::Pass;
use crate::model::message::Message;
use crate::model::process::Ending;
use crate::model::snapshot::{Activity, ObservedAgent, Presence};
use crate::report;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Until {
    /// It waits for a prompt and none is on its way; or, as a plain process, it has started
    Ready,
    /// It has said `done`
    Done,
    /// Its process has ended
    Exit,
}

pub struct Reached {
    pub name: AgentName,
    pub ending: Option<Ending>,
    /// Its `done`, when that was waited for.
    pub done: Option<Message>,
}

pub fn wait(
    target: &Target,
    who: &str,
    until: Until,
    timeout: Option<Duration>,
    watcher: &mut dyn Watcher,
) -> Result<Vec<Reached>> {
    let started = Instant::now();
    let (mut ctx, mut pass) =
        look_at(target, Some(who), Detail::States, watcher)?.ok_or_else(|| target.not_running())?;
    let undeclared = pass
        .snapshot
        .agents
        .get(who)
        .filter(|observed| observed.pane.is_some())
        .map(|observed| vec![observed.name.clone()]);
    let agents = if who == "all" {
        if until == Until::Done {
            pass.team.with_kinds().cloned().collect()
        } else {
            pass.team.agents.keys().cloned().collect()
        }
    } else {
        undeclared.map_or_else(|| select::agents(&pass.team, who), Ok)?
    };
    // Under a restart policy an end may last only a moment, so a new launch counts as one too.
    let launch_of =
        |pass: &Pass, name: &AgentName| pass.snapshot.agents.get(name)?.launch().map(|launch| launch.id.clone());
    let mut open: Vec<_> = agents.iter().map(|name| (name, launch_of(&pass, name))).collect();
    let (mut reached, mut is_warned) = (Vec::new(), false);
    let plain = |name: &AgentName| Reached { name: name.clone(), ending: None, done: None };
    loop {
        pass.revive_supervisor(&ctx);
        for (name, first_launch) in std::mem::take(&mut open) {
            let observed = pass.snapshot.agents.get(name).filter(|observed| observed.launch().is_some());
            let is_later = pass.team.is_dormant(pass.plan.phase.as_deref(), name)
                && pass.snapshot.current_phase().is_some_and(|phase_progress| phase_progress.is_moving());
            let is_coming = is_later || pass.plan.will_launch(name);
            let is_unknown =
                pass.snapshot.agents.get(name).is_some_and(|observed| observed.presence == Presence::Unknown);
            let is_over = (observed.is_none() && !is_unknown && !is_coming && pass.plan.phase.is_some())
                || observed.is_some_and(|observed| {
                    !observed.is_running()
                        && observed.presence != Presence::Unknown
                        && observed.history.record.wanted.is_none()
                });
            match until {
                Until::Ready if observed.is_some_and(is_ready) => reached.push(plain(name)),
                Until::Done if let Some((id, _)) = observed.and_then(ObservedAgent::done) => {
                    reached.push(Reached { done: ctx.ledger.message(id)?, ..plain(name) })
                }
                Until::Ready | Until::Done if let Some(cause) = launch_failure(&pass, name) => {
                    return Err(Error::failed(format!("{name} could not be started: {cause}"))
                        .hint(format!("`ensemble start {name}` tries again")));
                }
                Until::Ready | Until::Done if is_over && !is_coming => {
                    let how = observed
                        .and_then(ObservedAgent::ending)
                        .map_or("is not running".to_owned(), |ending| ending.to_string());
                    return Err(Error::failed(format!(
                        "{name} will not {}: it {how}",
                        if until == Until::Done { "be done" } else { "become ready" }
                    ))
                    .hint(format!("see `ensemble logs {name}`; `ensemble start {name}` starts it")));
                }
                Until::Exit if is_over || (first_launch.is_some() && first_launch != launch_of(&pass, name)) => {
                    reached.push(Reached { ending: observed.and_then(ObservedAgent::ending), ..plain(name) })
                }
                _ => open.push((name, first_launch)),
            }
        }
        let Some((late, _)) = open.first() else { return Ok(reached) };
        // A link may come back, so it is waited for like anything else.
        let fault = open.iter().find_map(|(name, _)| pass.snapshot.fault_of(name));
        if let Some(fault) = fault.filter(|_| !std::mem::replace(&mut is_warned, true)) {
            watcher.warn(&fault.message);
        }
        if let Some(timeout) = timeout.filter(|timeout| started.elapsed() >= *timeout) {
            let state = pass
                .snapshot
                .agents
                .get(*late)
                .map_or("starting", |observed| report::status::state(observed.state(Time::now())).1);
            return Err(Error::failed(format!("{late} is still {state} after {}", show_duration(timeout)))
                .with_exit(Exit::TimedOut));
        }
        std::thread::sleep((started.elapsed() / 20).clamp(Duration::from_millis(20), Duration::from_millis(250)));
        let Ok(looked) = look_at(target, Some(who), Detail::States, &mut Quiet).inspect_err(|error| {
            if !std::mem::replace(&mut is_warned, true) {
                watcher.warn(&format!("{error}; trying again"));
            }
        }) else {
            continue;
        };
        match looked {
            Some(next) => (ctx, pass) = next,
            None if until == Until::Exit => {
                return Ok(reached.into_iter().chain(open.into_iter().map(|(name, _)| plain(name))).collect());
            }
            None => return Err(Error::failed(format!("team {} was taken down meanwhile", target.name))),
        }
    }
}

fn launch_failure<'a>(pass: &'a Pass, name: &AgentName) -> Option<&'a str> {
    pass.snapshot.agents.get(name)?.history.record.launch_failure.as_deref()
}

fn is_ready(observed: &ObservedAgent) -> bool {
    matches!(observed.presence, Presence::Running(Activity::Ready | Activity::Plain))
        && !observed.history.has_open_delivery()
        && observed.mail.waiting == 0
}
