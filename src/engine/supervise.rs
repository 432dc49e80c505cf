//! The supervisor: the one loop on the stored team, for as long as anything is pending.
//!
//! Before it ends it gives up its claim, and then takes one more pass. Whoever stores something after that pass has
//! begun finds no supervisor, and starts one. So no wake-up is lost, and nobody needs the lock for it.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use super::{Engine, Goal, Next, Pace, Pass, Round};
use crate::base::error::{Class, Error, Exit, Result};
use crate::base::names::AgentName;
use crate::base::time::Time;
use crate::machine::Machine;
use crate::machine::context::TeamContext;
use crate::plan::requeue::Requeue;
use crate::plan::{Intent, Launch};
use crate::store::{Lock, TeamDir};

const FIRST_BACKOFF: Duration = Duration::from_millis(250);
const LONGEST_BACKOFF: Duration = Duration::from_secs(4);
/// After this many passes in a row that all had to act, it slows down.
const MOST_BUSY_PASSES: u32 = 1000;
/// How long it stays after a call, so that an exchange of messages does not start it anew for each.
const LINGER: Duration = Duration::from_secs(2);
/// Calls that come closer together than this are served in batches.
const FLOOD: Duration = Duration::from_millis(40);
/// How often it looks whether a `down` is still at work.
const CLOSING_CHECK: Duration = Duration::from_millis(500);
/// How long a queue with work to do leaves an agent untried whose start has failed.
const QUEUE_RETRY: Duration = Duration::from_secs(15);
/// How long the start of a supervisor is tried for a command that has died.
const SUMMON_LIMIT: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum End {
    /// Nothing is pending, or another process is the supervisor.
    Unneeded,
    /// `max_duration` is over. The caller takes the team down.
    Expired,
}

/// What the supervisor's process does beside the loop.
pub trait Sideline {
    /// A command has woken the supervisor.
    fn on_call(&self) {}

    /// The team's lock is free again.
    fn after_pass(&self, _: &mut TeamContext, _: &Pass) {}
}

struct Supervise<'a> {
    claim: Option<Lock>,
    sideline: &'a dyn Sideline,
    called: Option<Time>,
    /// Since when an agent of the queue has been left untried.
    untried_since: Option<Time>,
    failures: u32,
    last_error: Option<String>,
    busy_passes: u32,
    /// The agents that it has started, and that have not yet been ready.
    starting: BTreeSet<AgentName>,
    /// The failures that are in the log.
    logged: BTreeSet<AgentName>,
}

pub fn supervise(machine: &'static dyn Machine, dir: &TeamDir, sideline: &dyn Sideline) -> Result<End> {
    let mut last_team = None;
    // A team that came up under the same name may have woken this process in place of starting its own.
    while let Some(mut ctx) = TeamContext::open(machine, dir)?
        && last_team.replace(ctx.info.id.clone()).as_ref() != Some(&ctx.info.id)
        && let Some(claim) = machine.claim_supervisor(dir)?
    {
        let mut goal = Supervise {
            claim: Some(claim),
            sideline,
            called: None,
            untried_since: None,
            failures: 0,
            last_error: None,
            busy_passes: 0,
            starting: BTreeSet::new(),
            logged: BTreeSet::new(),
        };
        if Engine::acting(&mut ctx, Intent::supervisor()).run(None, &mut goal)? == End::Expired {
            return Ok(End::Expired);
        }
    }
    Ok(End::Unneeded)
}

/// Starts the supervisor of a team that is up, and tries again while tmux or the disk fails.
pub fn summon_patiently(machine: &'static dyn Machine, dir: &TeamDir) -> Result<()> {
    let deadline = dir.disk.now() + SUMMON_LIMIT;
    loop {
        match TeamContext::open(machine, dir).and_then(|ctx| ctx.map_or(Ok(()), |ctx| ctx.summon_supervisor(true))) {
            Err(error) if error.exit != Exit::Usage && error.class != Class::Newer && dir.disk.now() < deadline => {
                dir.disk.sleep(Duration::from_secs(1))
            }
            result => return result,
        }
    }
}

impl Goal for Supervise<'_> {
    type Output = End;
    const PACE: Pace = Pace::BACKGROUND;

    fn judge(&mut self, engine: &mut Engine<'_>, round: Result<&mut Round>) -> Result<Next<End>> {
        let now = engine.ctx.now();
        let requeue = match round {
            Ok(Round::Passed(pass)) if pass.plan.expires => return Ok(Next::Finish(End::Expired)),
            Ok(Round::Passed(pass)) => self.after_pass(engine, pass, now),
            Ok(Round::Closing) => Some(Requeue::At(now + CLOSING_CHECK)),
            Ok(Round::Down) => None,
            Err(error) if error.class == Class::Newer => return Err(error),
            Err(error) => self.after_failure(engine.ctx, error, now),
        };
        // Another supervisor may have the new folder, and the jobs of two would undo each other's work.
        let ctx = &*engine.ctx;
        if self.claim.take_if(|claim| !ctx.machine.holds_claim(claim, &ctx.dir)).is_some() && !ctx.dir.exists() {
            return Ok(Next::Finish(End::Unneeded));
        }
        Ok(match (requeue, &self.claim) {
            (Some(requeue), Some(_)) => Next::Wait(requeue, None),
            (None, None) => Next::Finish(End::Unneeded),
            (None, Some(_)) => {
                self.claim = None;
                Next::Again
            }
            (Some(_), None) => {
                self.claim = engine.ctx.machine.claim_supervisor(&engine.ctx.dir)?;
                if self.claim.is_some() { Next::Again } else { Next::Finish(End::Unneeded) }
            }
        })
    }

    fn files(&self, _: &TeamDir) -> Vec<PathBuf> {
        Vec::new()
    }

    fn claim(&self) -> Option<&Lock> {
        self.claim.as_ref()
    }

    fn called(&mut self, engine: &mut Engine<'_>) {
        // The end of a job is a call too, and a worker may be waiting for the next.
        let is_flood = self.called.is_some_and(|called| engine.ctx.now().since(called) < FLOOD);
        if is_flood && engine.ctx.machine.jobs(engine.ctx).is_empty() {
            engine.ctx.dir.disk.sleep(FLOOD);
        }
        (self.called, self.busy_passes) = (Some(engine.ctx.now()), 0);
        // An agent whose action failed is left untried until now.
        engine.intent.forget_failures();
        self.logged.clear();
        self.sideline.on_call();
    }
}

impl Supervise<'_> {
    fn after_pass(&mut self, engine: &mut Engine<'_>, pass: &Pass, now: Time) -> Option<Requeue> {
        self.log(engine, pass);
        // Nobody calls at night.
        let is_untried = engine.intent.failed.keys().any(|name| pass.team.is_in_queue(name));
        self.untried_since = is_untried.then(|| self.untried_since.unwrap_or(now));
        if self.untried_since.take_if(|since| now.since(*since) >= QUEUE_RETRY).is_some() {
            engine.intent.forget_failures();
        }
        self.sideline.after_pass(engine.ctx, pass);
        let ctx = &*engine.ctx;
        if pass.snapshot.next_event_at.is_some_and(|due| due <= now)
            && let Err(error) = ctx.machine.start_sender(ctx)
        {
            self.note_error(ctx, error);
        } else {
            self.last_error = None;
        }
        (self.failures, self.busy_passes) = (0, if pass.has_acted { self.busy_passes + 1 } else { 0 });
        if self.busy_passes == MOST_BUSY_PASSES {
            ctx.dir.note("its actions seem to have no effect, so it slows down");
        }
        match self.busy_passes {
            0 => {
                let linger = self.called.map(|called| called + LINGER).filter(|until| now < *until);
                pass.requeue().or(linger.map(Requeue::At))
            }
            1..MOST_BUSY_PASSES => Some(Requeue::Now),
            _ => Some(Requeue::At(now + LONGEST_BACKOFF)),
        }
    }

    /// A full disk or a stalled tmux may pass, so it never gives up. Only `apply` can replace a ledger that is gone.
    fn after_failure(&mut self, ctx: &TeamContext, error: Error, now: Time) -> Option<Requeue> {
        let is_lost = error.message == super::lost_ledger(&ctx.info.name).message;
        self.note_error(ctx, error);
        self.failures += 1;
        (!is_lost).then(|| Requeue::At(now + (FIRST_BACKOFF * (1 << self.failures.min(8))).min(LONGEST_BACKOFF)))
    }

    fn note_error(&mut self, ctx: &TeamContext, error: Error) {
        if self.last_error.as_ref() != Some(&error.message) {
            ctx.dir.note(&error.with_hints());
        }
        self.last_error = Some(error.message);
    }

    fn log(&mut self, engine: &mut Engine<'_>, pass: &Pass) {
        let dir = &engine.ctx.dir;
        self.logged.retain(|name| engine.intent.failed.contains_key(name));
        for (name, cause) in &engine.intent.failed {
            if self.logged.insert(name.clone()) {
                let verb = if pass.plan.kills().any(|kill| kill.agent == *name) { "stop" } else { "start" };
                dir.note(&format!("could not {verb} {name}: {cause}"));
            }
        }
        self.starting.retain(|name| {
            let Some(observed) = pass.snapshot.agents.get(name).filter(|observed| !observed.was_ready()) else {
                return false;
            };
            if let Some(ending) = observed.ending() {
                dir.note(&format!("{name} {ending} before it was ready; see `ensemble logs {name}`"));
            }
            observed.is_running()
        });
        for Launch { agent, .. } in
            pass.plan.due_launches().filter(|launch| engine.intent.launched.contains(&launch.agent))
        {
            dir.note(&format!("started {agent}"));
            self.starting.insert(agent.clone());
        }
        // Its restarts are limited by their budget, not to one for each run.
        engine.intent.launched.clear();
    }
}
