//! `run`: apply, and watch until every agent with a kind is done. The supervisor delivers, reminds and restarts.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use super::messages::feed::{Feed, Item};
use super::select::Target;
use super::status::{Detail, look};
use super::{Quiet, Watcher, apply, down, summary};
use crate::base::error::{Error, Exit, Result};
use crate::base::names::{AgentName, PaneId};
use crate::base::time::Time;
use crate::engine::converge::{Pass, WaitPolicy};
use crate::machine::context::TeamContext;
use crate::model::phase_progress::{PhaseProgress, PhaseState};
use crate::model::secrets::quote_screen;
use crate::model::team_info::TeamInfo;
use crate::plan::verdict::verdicts;
use crate::plan::watchdog::is_out_of_time;
use crate::plan::work::{Work, is_answering, work};
use crate::plan::{Request, Scope, phases, plan};
use crate::store::environment::Environments;
use crate::sys::process::Interrupt;

const PAUSE: Duration = Duration::from_millis(100);
const RETRY_PAUSE: Duration = Duration::from_millis(500);
/// How long a dialog or a draft is given to pass by itself.
const GRACE: Duration = Duration::from_secs(3);
const SCREEN_LINES: usize = 15;
/// How long agents that the run does not wait for are given for a last message.
const LAST_WORDS: Duration = Duration::from_secs(10);

/// How long a host that has stopped answering is waited for.
const LINK_PATIENCE: Duration = Duration::from_secs(300);

pub struct Options {
    pub apply: apply::Options,
    pub timeout: Option<Duration>,
    /// Somebody is there to answer a dialog.
    pub is_attended: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum End {
    /// No agent can get any further.
    Settled,
    TimedOut,
    Interrupted,
    TakenDown,
}

pub struct AgentResult {
    pub name: AgentName,
    pub work: Work,
    /// What it said with `done`.
    pub text: Option<String>,
    /// The last lines of one that is not done.
    pub screen: Vec<String>,
}

pub struct Ran {
    pub end: End,
    pub agents: Vec<AgentResult>,
    pub panes: Vec<(AgentName, PaneId)>,
    pub phase_progress: Option<PhaseProgress>,
}

/// A team that `run` has brought up.
pub struct Running {
    pub target: Target,
    ctx: TeamContext,
    started: Instant,
    /// Its agents on a host that was never reached have not been started, and nothing will start them.
    has_missed_host: bool,
}

impl Ran {
    pub fn exit(&self) -> Exit {
        let has = |which: fn(&Work) -> bool| self.agents.iter().any(|agent| which(&agent.work));
        match self.end {
            End::Interrupted => Exit::Interrupted,
            End::TimedOut => Exit::TimedOut,
            End::TakenDown => Exit::Failed,
            End::Settled if let Some(phase_progress) = &self.phase_progress => match phase_progress.state {
                PhaseState::Complete => Exit::Done,
                PhaseState::Halted(_) => Exit::Failed,
                _ if has(|work| matches!(work, Work::Broken(_))) => Exit::Failed,
                _ => Exit::Unproven,
            },
            End::Settled if has(|work| matches!(work, Work::Done(_, true) | Work::Broken(_))) => Exit::Failed,
            End::Settled if has(|work| !matches!(work, Work::Done(..))) => Exit::Unproven,
            End::Settled => Exit::Done,
        }
    }
}

pub fn start(options: &Options, watcher: &mut dyn Watcher) -> Result<Running> {
    let started = Instant::now();
    let apply = apply::Options { is_run: true, patience: WaitPolicy::None, ..options.apply.clone() };
    let apply::Applied { ctx, outcome, .. } = apply::apply(&apply, watcher)?;
    Ok(Running { target: Target::of_info(&ctx.info), ctx, started, has_missed_host: !outcome.faults.is_empty() })
}

impl Running {
    pub fn watch(
        &self,
        options: &Options,
        interrupt: &Interrupt,
        watcher: &mut dyn Watcher,
        show: &mut dyn FnMut(Item<'_>) -> bool,
    ) -> Result<Ran> {
        let mut feed = Feed::open(&self.target, self.ctx.ledger.last_before(self.ctx.info.began)?)?;
        let (mut ran, mut deadline) =
            (Ran { end: End::Settled, agents: Vec::new(), panes: Vec::new(), phase_progress: None }, None);
        let (mut blocked_since, mut over_since, mut told) = (None, None, HashSet::new());
        let (mut unknown_since, mut last_error): (Option<Instant>, Option<String>) = (None, None);
        let is_late = || options.timeout.is_some_and(|timeout| self.started.elapsed() >= timeout);
        loop {
            let now = Time::now();
            let (looked, is_current) = match self.look(&mut feed, &mut ran, show) {
                Ok(looked) => looked,
                // Ctrl-C also reaches a tmux client that is at work for this look.
                Err(_) if interrupt.came() => return Ok(Ran { end: End::Interrupted, ..ran }),
                Err(_) if is_late() || deadline.is_some_and(|deadline| now >= deadline) => {
                    return Ok(Ran { end: End::TimedOut, ..ran });
                }
                // A failed look is unknown: the agents work on, and the next may succeed.
                Err(error) => {
                    if last_error.replace(error.message.clone()).as_ref() != Some(&error.message) {
                        watcher.warn(&format!("{error}; the team runs on, and this run tries again"));
                    }
                    (blocked_since, over_since) = (None, None);
                    std::thread::sleep(RETRY_PAUSE);
                    continue;
                }
            };
            last_error = None;
            if let Some((_, pass)) = &looked {
                deadline = crate::plan::watchdog::deadline(&pass.team, &pass.snapshot);
            }
            let with = |work: Work| ran.agents.iter().filter(move |agent| agent.work == work);
            blocked_since = with(Work::Blocked).next().map(|_| blocked_since.unwrap_or_else(Instant::now));
            let is_stuck = blocked_since.is_some_and(|since| since.elapsed() > GRACE);
            told.retain(|name| with(Work::Blocked).any(|agent| agent.name == *name));
            for AgentResult { name, .. } in
                with(Work::Blocked).filter(|agent| is_stuck && options.is_attended && told.insert(agent.name.clone()))
            {
                watcher.warn(&format!("{name} needs you: `ensemble attach {name} --team {}`", self.target.name));
            }
            // A phase goes on by itself if its agents are done, or when its timeout is over.
            let has_timeout = |phase_progress: &PhaseProgress| {
                looked.as_ref().is_some_and(|(_, pass)| phases::deadline(&pass.team, phase_progress).is_some())
            };
            let goes_on = |phase_progress: &PhaseProgress| {
                phase_progress.is_moving()
                    && (has_timeout(phase_progress)
                        || ran.agents.iter().all(|agent| matches!(agent.work, Work::Done(..))))
            };
            let faults = looked.as_ref().map(|(_, pass)| pass.snapshot.faults()).unwrap_or_default();
            faults.iter().filter(|_| unknown_since.is_none()).for_each(|fault| watcher.warn(&fault.message));
            unknown_since = faults.first().map(|_| unknown_since.unwrap_or_else(Instant::now));
            let is_cut_off = unknown_since.is_some_and(|since| self.has_missed_host || since.elapsed() > LINK_PATIENCE);
            let is_over = blocked_since.is_none()
                && with(Work::Unknown).next().is_none()
                && with(Work::Going).next().is_none()
                && !ran.phase_progress.as_ref().is_some_and(goes_on);
            over_since = is_over.then(|| over_since.unwrap_or_else(Instant::now));
            let may_end = |pass: &Pass| {
                over_since.is_some_and(|since| {
                    since.elapsed() > LAST_WORDS || (is_current && !pass.snapshot.all().any(is_answering))
                })
            };
            let end = match &looked {
                _ if interrupt.came() => Some(End::Interrupted),
                Some((_, pass)) if may_end(pass) => Some(End::Settled),
                Some(_) if is_over => None,
                Some((_, pass)) if is_out_of_time(&pass.team, &pass.snapshot, now) => Some(End::TimedOut),
                None => {
                    Some(if deadline.is_some_and(|deadline| now >= deadline) { End::TimedOut } else { End::TakenDown })
                }
                _ if is_late() => Some(End::TimedOut),
                _ => (is_cut_off || (is_stuck && !options.is_attended)).then_some(End::Settled),
            };
            if let Some(end) = end {
                return Ok(Ran { end, ..ran });
            }
            std::thread::sleep(PAUSE);
        }
    }

    /// Brings `ran` and the feed up to date. There is no pass once the team is on its way down. The flag is false if
    /// an agent said something while the screens were read, which is not in this look.
    fn look(
        &self,
        feed: &mut Feed,
        ran: &mut Ran,
        show: &mut dyn FnMut(Item<'_>) -> bool,
    ) -> Result<(Option<(TeamContext, Pass)>, bool)> {
        let looked = look(&self.target, Detail::States, &mut Quiet)?;
        let looked = looked.filter(|(ctx, _)| ctx.info.id == self.ctx.info.id && !ctx.info.closing);
        if let Some((ctx, pass)) = &looked {
            if pass.snapshot.stored.is_none() {
                return Err(Error::failed("the team's ledger is lost until `ensemble apply` rebuilds it"));
            } else if !feed.is_current() {
                *feed = Feed::open(&self.target, 0)?;
            }
            pass.revive_supervisor(ctx);
            *ran = Self::results(ctx, pass, Time::now())?;
        }
        let known = feed.since;
        feed.read(show)?;
        Ok((looked, feed.since == known))
    }

    fn results(ctx: &TeamContext, Pass { team, snapshot, .. }: &Pass, now: Time) -> Result<Ran> {
        let request = Request { scope: Scope::Requested, automatic: true, ..Request::default() };
        let verdicts = verdicts(team, snapshot, &plan(team, snapshot, now, &request), now, &request);
        let secrets = Environments::read(&ctx.dir).secret_values();
        let result = |(name, work): (AgentName, Work)| {
            let text = if let Work::Done(id, _) = work { ctx.ledger.message(id)?.map(|done| done.text) } else { None };
            let screen =
                snapshot.agents.get(&name).and_then(|observed| observed.screen.as_ref()).filter(|_| text.is_none());
            let screen = screen.map(|screen| quote_screen(&screen.text, &secrets, SCREEN_LINES)).unwrap_or_default();
            Ok(AgentResult { name, work, text, screen })
        };
        let agents = work(team, snapshot, &verdicts, now).into_iter().map(result).collect::<Result<_>>()?;
        let panes =
            snapshot.all().filter_map(|observed| Some((observed.name.clone(), observed.pane.as_ref()?.id))).collect();
        Ok(Ran { end: End::Settled, agents, panes, phase_progress: snapshot.current_phase().cloned() })
    }

    /// Its card, unless it has gone down or another team has taken its name.
    fn info(&self) -> Result<Option<TeamInfo>> {
        Ok(TeamInfo::read(&self.ctx.dir)?.filter(|info| info.up && info.id == self.ctx.info.id))
    }

    /// A run that ended since something could not be seen, or since another `down` is at work, cuts no turn short.
    pub fn close(self, ran: &Ran, watcher: &mut dyn Watcher) -> Result<()> {
        let is_cut_off = ran.end == End::Settled && ran.agents.iter().any(|agent| agent.work == Work::Unknown);
        let force = !is_cut_off && ran.end != End::TakenDown;
        let options = down::Options { force, dry_run: false, abandon: Vec::new(), patience: WaitPolicy::Usual };
        let closed = self.info()?.map_or(Ok(None), |_| down::down(&self.target, &options, watcher))?;
        for tidied in closed.iter().flat_map(|closed| &closed.trees) {
            let line = crate::report::worktrees::line(tidied, true);
            if tidied.work.is_some() {
                watcher.warn(&format!("{line}; {}", super::worktrees::advice(&self.target, &tidied.tree)));
            } else if tidied.saved.words("").is_some() {
                watcher.warn(&line);
            }
        }
        closed
            .iter()
            .filter_map(|closed| crate::report::webhooks::warning(&self.target.name, &closed.unsent))
            .for_each(|warning| watcher.warn(&warning));
        match closed.and_then(|closed| closed.outcome).map(|outcome| outcome.exit()) {
            None | Some(Exit::Done) => Ok(()),
            Some(exit) => Err(Error::failed(format!("team {} is not wholly down", self.target.name))
                .with_exit(exit)
                .hint(format!("`ensemble down {} --force` says why", self.target.name))),
        }
    }

    /// It goes on as any applied team, with no more reminders.
    pub fn keep(self) -> Result<()> {
        if let Some((ctx, pass)) =
            look(&self.target, Detail::Activity, &mut Quiet)?.filter(|(_, pass)| !pass.team.webhooks.is_empty())
        {
            summary::announce_finish(&ctx, &pass.team, &summary::summarise(&ctx, &pass.team, &pass.snapshot)?)?;
            crate::machine::local::supervisor::summon(&ctx)?;
        }
        let _lock = self.ctx.dir.lock()?;
        self.info()?.map_or(Ok(()), |info| TeamInfo { is_run: false, ..info }.write(&self.ctx.dir))
    }
}
