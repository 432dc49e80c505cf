//! `wait`: until an agent is ready or done, or has ended.

use std::time::Duration;

use super::Watcher;
use super::select::{self, Target};
use crate::base::error::{Error, Exit, Result};
use crate::base::names::{AgentName, LaunchId};
use crate::base::time::{Time, show_duration};
use crate::engine::{Engine, Goal, Next, Pace, Pass, Round, taken_down};
use crate::machine::context::TeamContext;
use crate::model::message::Message;
use crate::model::phase_progress::PhaseProgress;
use crate::model::process::Ending;
use crate::model::snapshot::{Activity, ObservedAgent, Presence};
use crate::plan::requeue::Requeue;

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

fn is_ready(observed: &ObservedAgent) -> bool {
    matches!(observed.presence, Presence::Running(Activity::Ready | Activity::Plain))
        && !observed.has_background_job
        && !observed.history.has_open_delivery()
        && observed.mail.waiting == 0
        && !observed.is_being_stopped()
}

struct Await<'a> {
    until: Until,
    /// The agents that are still waited for, each with the launch that it had at first. Under a restart policy an end
    /// may last only a moment, so a new launch counts as one too.
    open: Vec<(AgentName, Option<LaunchId>)>,
    reached: Vec<Reached>,
    timeout: Option<(Duration, Time)>,
    watcher: &'a mut dyn Watcher,
    has_warned: bool,
}

pub fn wait(
    target: &Target,
    who: &[&str],
    until: Until,
    timeout: Option<Duration>,
    watcher: &mut dyn Watcher,
) -> Result<Vec<Reached>> {
    let started = target.dir()?.disk.now();
    let goal = |pass: &Pass, watcher| {
        let agents = select::all_of(who, |name| match pass.snapshot.agents.get(name) {
            _ if name == "all" && until == Until::Done => Ok(pass.team.with_kinds().cloned().collect()),
            _ if name == "all" => Ok(pass.team.agents.keys().cloned().collect()),
            Some(observed) if observed.pane.is_some() => Ok(vec![observed.name.clone()]),
            _ => select::agents(&pass.team, name),
        })?;
        let open = agents.into_iter().map(|name| (name.clone(), launch_of(pass, &name))).collect();
        let timeout = timeout.map(|timeout| (timeout, started + timeout));
        Ok(Await { until, open, reached: Vec::new(), timeout, watcher, has_warned: false })
    };
    let only = if let [only] = who { Some(*only) } else { None };
    super::status::watch(target, only, watcher, goal)?.ok_or_else(|| target.not_running())
}

impl Goal for Await<'_> {
    type Output = Vec<Reached>;
    const PACE: Pace = Pace::WATCH;

    fn judge(&mut self, engine: &mut Engine<'_>, round: Result<&mut Round>) -> Result<Next<Vec<Reached>>> {
        let (mut state, now) = ("unknown", engine.ctx.now());
        match round {
            Ok(Round::Passed(pass)) => {
                for (name, first_launch) in std::mem::take(&mut self.open) {
                    match self.check(engine.ctx, pass, &name, &first_launch)? {
                        Some(reached) => self.reached.push(reached),
                        None => self.open.push((name, first_launch)),
                    }
                }
                // A link may come back, so it is waited for like anything else.
                if let Some(fault) = self.open.iter().find_map(|(name, _)| pass.snapshot.fault_of(name)) {
                    self.warn_once(&fault.message);
                }
                let late = self.open.first().and_then(|(name, _)| pass.snapshot.agents.get(name));
                state = late.map_or("starting", |observed| observed.state(now).word());
            }
            Ok(_) if self.until == Until::Exit => {
                self.reached.extend(self.open.drain(..).map(|(name, _)| Reached { name, ending: None, done: None }));
            }
            Ok(_) => return Err(taken_down(&engine.ctx.info.name)),
            Err(error) => self.warn_once(&format!("{error}; trying again")),
        }
        match (self.open.first(), self.timeout) {
            (None, _) => Ok(Next::Finish(std::mem::take(&mut self.reached))),
            (Some((late, _)), Some((timeout, deadline))) if now >= deadline => {
                Err(Error::failed(format!("{late} is still {state} after {}", show_duration(timeout)))
                    .hint(format!("`ensemble logs {late} -n 5` shows what it is doing"))
                    .with_exit(Exit::TimedOut))
            }
            (_, timeout) => Ok(Next::Wait(Requeue::Screens, timeout.map(|(_, deadline)| deadline))),
        }
    }
}

impl Await<'_> {
    fn warn_once(&mut self, warning: &str) {
        if !std::mem::replace(&mut self.has_warned, true) {
            self.watcher.warn(warning);
        }
    }

    /// Fails if the agent can never reach the awaited state.
    fn check(
        &self,
        ctx: &TeamContext,
        pass: &Pass,
        name: &AgentName,
        first_launch: &Option<LaunchId>,
    ) -> Result<Option<Reached>> {
        let known = pass.snapshot.agents.get(name);
        let observed = known.filter(|observed| observed.launch().is_some());
        let is_later = pass.team.is_dormant(pass.plan.phase.as_deref(), name)
            && pass.snapshot.current_phase().is_some_and(PhaseProgress::is_moving);
        let is_coming = is_later || pass.plan.will_launch(name);
        let is_over = match observed {
            _ if known.is_some_and(|known| known.presence == Presence::Unknown) => false,
            Some(observed) => !observed.is_running() && observed.history.record.wanted().is_none(),
            None => !is_coming && pass.plan.phase.is_some(),
        };
        let reached = Reached { name: name.clone(), ending: None, done: None };
        let ending = observed.and_then(ObservedAgent::ending);
        match self.until {
            Until::Ready if observed.is_some_and(is_ready) => Ok(Some(reached)),
            Until::Done if let Some((id, _)) = observed.and_then(ObservedAgent::done) => {
                Ok(Some(Reached { done: ctx.ledger.message(id)?, ..reached }))
            }
            Until::Exit if is_over || (first_launch.is_some() && *first_launch != launch_of(pass, name)) => {
                Ok(Some(Reached { ending, ..reached }))
            }
            Until::Exit => Ok(None),
            _ if let Some(cause) = known.and_then(|known| known.history.record.launch_failure()) => {
                Err(Error::failed(format!("{name} could not be started: {cause}"))
                    .hint(format!("`ensemble start {name}` tries again")))
            }
            until if is_over && !is_coming => {
                let goal = if until == Until::Done { "be done" } else { "become ready" };
                let how = ending.map_or("is not running".to_owned(), |ending| ending.to_string());
                Err(Error::failed(format!("{name} will not {goal}: it {how}"))
                    .hint(format!("see `ensemble logs {name}`; `ensemble start {name}` starts it")))
            }
            _ => Ok(None),
        }
    }
}

fn launch_of(pass: &Pass, name: &AgentName) -> Option<LaunchId> {
    pass.snapshot.agents.get(name)?.launch().map(|launch| launch.id.clone())
}
