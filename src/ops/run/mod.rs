//! `run`: apply, and watch until every agent with a kind is done and the backlog can get no further. The supervisor
//! delivers, reminds, restarts and lands.

mod results;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use super::messages::feed::{Feed, Item};
use super::select::Target;
use super::status::{Detail, look};
use super::{Quiet, Watcher, apply, down, summary};
use crate::base::error::{Error, Exit, Result};
use crate::base::names::AgentName;
use crate::base::time::Time;
use crate::engine::converge::WaitPolicy;
use crate::engine::{Engine, Goal, Next, Pace, Pass, Round};
use crate::events::announce;
use crate::machine::context::TeamContext;
use crate::model::message::ENSEMBLE;
use crate::model::outbox::unsent_warning;
use crate::model::phase_progress::PhaseProgress;
use crate::model::snapshot::ObserveOptions;
use crate::model::team::Team;
use crate::model::team_info::TeamInfo;
use crate::plan::phases;
use crate::plan::requeue::Requeue;
use crate::plan::work::{Work, is_answering};
use crate::store::{Ledger, TeamInfoFile};
use crate::sys::process::Interrupt;
use results::results;

pub use results::{AgentResult, BacklogResult, End, Ran};

/// How long a dialog or a draft is given to pass by itself.
const GRACE: Duration = Duration::from_secs(3);
/// How long agents that the run does not wait for are given for a last message.
const LAST_MESSAGE_WAIT: Duration = Duration::from_secs(10);
const LAST_MESSAGE_POLL: Duration = Duration::from_millis(100);

/// How long a host that has stopped answering is waited for.
const HOST_WAIT: Duration = Duration::from_secs(300);

pub struct Options {
    pub apply: apply::Options,
    pub timeout: Option<Duration>,
    /// Somebody is there to answer a dialog.
    pub is_attended: bool,
}

/// A team that `run` has brought up.
pub struct Running {
    pub target: Target,
    ctx: TeamContext,
    team: Arc<Team>,
    started: Time,
    /// Its agents on a host that was never reached have not been started, and nothing will start them.
    has_missed_host: bool,
}

/// The plan that a run would begin with.
pub fn dry_run(options: &apply::Options, watcher: &mut dyn Watcher) -> Result<apply::Proposal> {
    apply::dry_run(&apply::Options { is_run: true, ..options.clone() }, watcher)
}

pub fn start(options: &Options, watcher: &mut dyn Watcher) -> Result<Running> {
    let started = Time::now();
    let apply = apply::Options { is_run: true, wait_policy: WaitPolicy::None, ..options.apply.clone() };
    let apply::Applied { ctx, outcome, .. } = apply::apply(&apply, watcher)?;
    Ok(Running {
        target: Target::of_info(&ctx.info),
        ctx,
        started,
        has_missed_host: !outcome.faults.is_empty(),
        team: outcome.last.team,
    })
}

/// The goal of a run: no agent can get any further.
struct AllDone<'a> {
    options: &'a Options,
    running: &'a Running,
    interrupt: &'a Interrupt,
    watcher: &'a mut dyn Watcher,
    show: &'a mut dyn FnMut(Item<'_>) -> bool,
    feed: Feed,
    ran: Ran,
    /// When `max_duration` is over.
    expiry: Option<Time>,
    /// Since when some agent has been blocked, some host unknown, and all work over.
    blocked_since: Option<Time>,
    unknown_since: Option<Time>,
    over_since: Option<Time>,
    /// The blocked agents that the user has been told of.
    told: HashSet<AgentName>,
    told_of_jobs: HashSet<AgentName>,
    last_error: Option<String>,
}

impl Goal for AllDone<'_> {
    type Output = End;
    const PACE: Pace = Pace::OBSERVER;

    fn judge(&mut self, engine: &mut Engine<'_>, round: Result<&mut Round>) -> Result<Next<End>> {
        let (ctx, now) = (&*engine.ctx, engine.ctx.now());
        let timeout = self.options.timeout.map(|timeout| self.running.started + timeout);
        let end = round.and_then(|round| match round.pass() {
            Some(pass) if !ctx.info.is_closing() => self.after_pass(ctx, pass, now),
            _ => {
                self.feed.read(self.show)?;
                Ok(Some(if self.expiry.is_some_and(|expiry| now >= expiry) { End::TimedOut } else { End::TakenDown }))
            }
        });
        let deadline = timeout.into_iter().chain(self.expiry).min();
        match end {
            // Ctrl-C also reaches a tmux client that is at work for this pass.
            _ if self.interrupt.is_received() => return Ok(Next::Finish(End::Interrupted)),
            Ok(Some(end)) => return Ok(Next::Finish(end)),
            Ok(None) if self.over_since.is_some() => return Ok(Next::Wait(Requeue::At(now + LAST_MESSAGE_POLL), None)),
            _ if deadline.is_some_and(|deadline| now >= deadline) => return Ok(Next::Finish(End::TimedOut)),
            Ok(None) => self.last_error = None,
            // The agents work on, and the next pass may succeed.
            Err(error) => {
                if self.last_error.replace(error.message.clone()).as_ref() != Some(&error.message) {
                    self.watcher.warn(&format!("{error}; the team runs on, and this run tries again"));
                }
                (self.blocked_since, self.over_since) = (None, None);
            }
        }
        Ok(Next::Wait(Requeue::Screens, deadline))
    }
}

impl AllDone<'_> {
    fn after_pass(&mut self, ctx: &TeamContext, pass: &Pass, now: Time) -> Result<Option<End>> {
        if pass.snapshot.stored.is_none() {
            return Err(Error::failed("the team's ledger is lost until `ensemble apply` rebuilds it"));
        } else if !self.feed.is_current() {
            self.feed = Feed::open(&self.running.target, 0)?;
        }
        (self.ran, self.expiry) = (results(ctx, pass)?, crate::plan::watchdog::deadline(&pass.team, &pass.snapshot));
        // What an agent said while the screens were read is not in this pass.
        let known = self.feed.since;
        // A line says where each task goes. Its whole prompt would bury those lines.
        self.feed.read(&mut |item| {
            let (Item::New(message) | Item::Settled(message)) = &item;
            (message.from == ENSEMBLE && pass.team.is_in_queue(&message.to)) || (self.show)(item)
        })?;
        let is_current = self.feed.since == known;

        let with = |work: Work| self.ran.agents.iter().filter(move |agent| agent.work == work).map(|agent| &agent.name);
        let since = |is_so: bool, since: Option<Time>| is_so.then(|| since.unwrap_or(now));
        self.blocked_since = since(with(Work::Blocked).next().is_some(), self.blocked_since);
        let is_stuck = self.blocked_since.is_some_and(|since| now.since(since) > GRACE);
        self.told.retain(|name| with(Work::Blocked).any(|blocked| blocked == name));
        for name in with(Work::Blocked) {
            if is_stuck && self.options.is_attended && self.told.insert(name.clone()) {
                let team = &ctx.info.name;
                self.watcher.warn(&format!(
                    "{name} needs you: in another terminal, `ensemble inbox --team {team}` shows why, and \
                     `ensemble attach {name} --team {team}` goes there"
                ));
            }
        }
        let faults = pass.snapshot.faults();
        if self.unknown_since.is_none() {
            faults.iter().for_each(|fault| self.watcher.warn(&fault.message));
        }
        self.unknown_since = since(!faults.is_empty(), self.unknown_since);
        let is_cut_off =
            self.unknown_since.is_some_and(|since| self.running.has_missed_host || now.since(since) > HOST_WAIT);

        // A phase goes on by itself if its agents are done, or when its timeout is over.
        let goes_on = |progress: &PhaseProgress| {
            let is_all_done = self.ran.agents.iter().all(|agent| matches!(agent.work, Work::Done(..)));
            let can_time_out =
                phases::deadline(&pass.team, &pass.snapshot, progress).is_some() && !self.ran.is_held_up();
            progress.is_moving() && (can_time_out || is_all_done)
        };
        let is_open = |agent: &AgentResult| matches!(agent.work, Work::Going | Work::Blocked | Work::Unknown);
        let is_moving = self.ran.backlog.as_ref().is_some_and(|backlog| backlog.is_moving);
        let is_over = !is_moving
            && !self.ran.agents.iter().any(is_open)
            && !self.ran.phase_progress.as_ref().is_some_and(goes_on);
        // The end of the run would kill these, and a `done` does not give them up.
        let with_jobs: Vec<&AgentName> = pass
            .snapshot
            .all()
            .filter(|observed| observed.has_background_job && !pass.team.is_in_queue(&observed.name))
            .map(|observed| &observed.name)
            .collect();
        for &name in with_jobs.iter().filter(|_| is_over) {
            if self.told_of_jobs.insert(name.clone()) {
                self.watcher
                    .warn(&format!("{name} still has a job running in the background, and this run waits for it"));
            }
        }
        self.over_since = since(is_over && with_jobs.is_empty(), self.over_since);
        let is_settled = match self.over_since {
            Some(since) => {
                now.since(since) > LAST_MESSAGE_WAIT || (is_current && !pass.snapshot.all().any(is_answering))
            }
            None => !is_moving && (is_cut_off || (is_stuck && !self.options.is_attended)),
        };
        Ok(is_settled.then_some(End::Settled))
    }
}

impl Running {
    pub fn watch(
        &self,
        options: &Options,
        interrupt: &Interrupt,
        watcher: &mut dyn Watcher,
        show: &mut dyn FnMut(Item<'_>) -> bool,
    ) -> Result<Ran> {
        let TeamContext { machine, dir, info, tmux, ledger, .. } = &self.ctx;
        let mut goal = AllDone {
            options,
            running: self,
            interrupt,
            watcher,
            show,
            feed: Feed::open(&self.target, ledger.last_before(info.began)?)?,
            ran: Ran {
                end: End::Settled,
                agents: Vec::new(),
                panes: Vec::new(),
                phase_progress: None,
                backlog: None,
                spent: Vec::new(),
            },
            expiry: None,
            blocked_since: None,
            unknown_since: None,
            over_since: None,
            told: HashSet::new(),
            told_of_jobs: HashSet::new(),
            last_error: None,
        };
        let mut ctx = TeamContext::new(*machine, dir.clone(), info.clone(), tmux.clone(), Ledger::absent());
        let end = Engine::watching(&mut ctx, self.team.clone(), ObserveOptions::default()).run(None, &mut goal)?;
        Ok(Ran { end, ..goal.ran })
    }

    /// The team's `TeamInfo`, unless it has gone down or another team has taken its name.
    fn info(&self) -> Result<Option<TeamInfo>> {
        Ok(TeamInfo::read(&self.ctx.dir)?.filter(|info| info.is_up() && info.id == self.ctx.info.id))
    }

    /// Takes the team down. If the run ended because something could not be observed, or because of another `down`, no
    /// turn is interrupted.
    pub fn close(self, ran: &Ran, watcher: &mut dyn Watcher) -> Result<()> {
        let is_cut_off = ran.end == End::Settled && ran.agents.iter().any(|agent| agent.work == Work::Unknown);
        let force = !is_cut_off && ran.end != End::TakenDown;
        let options = down::Options { force, dry_run: false, abandon: Vec::new(), wait_policy: WaitPolicy::Usual };
        let closed = self.info()?.map_or(Ok(None), |_| down::down(&self.target, &options, watcher))?;
        for removal in closed.iter().flat_map(|closed| &closed.worktrees) {
            let line = removal.line(true);
            if removal.kept_because.is_some() {
                watcher.warn(&format!("{line}; {}", super::worktrees::advice(&self.target, &removal.worktree)));
            } else if removal.saved.words("").is_some() {
                watcher.warn(&line);
            }
        }
        if let Some(warning) = closed.as_ref().and_then(|closed| unsent_warning(&self.target.name, &closed.unsent)) {
            watcher.warn(&warning);
        }
        match closed.and_then(|closed| closed.outcome).map(|outcome| outcome.exit()) {
            None | Some(Exit::Done) => Ok(()),
            Some(exit) => Err(Error::failed(format!("team {} is not wholly down", self.target.name))
                .with_exit(exit)
                .hint(format!("`ensemble down {} --force` says why", self.target.name))),
        }
    }

    /// Leaves the team running like any applied team, with no more reminders.
    pub fn keep(self) -> Result<()> {
        if let Some((ctx, pass)) =
            look(&self.target, Detail::Activity, &mut Quiet)?.filter(|(_, pass)| !pass.team.webhooks.is_empty())
        {
            announce(
                &ctx,
                &pass.team,
                &crate::events::Event::Finished(&summary::summarise(&ctx, &pass.team, &pass.snapshot)?),
            )?;
            ctx.summon_supervisor(true)?;
        }
        let _lock = self.ctx.dir.lock()?;
        let Some(mut info) = self.info()? else { return Ok(()) };
        info.is_run = false;
        info.write(&self.ctx.dir)
    }
}
