//! The one pass: take the team's lock, observe, plan, carry out what is due, and release the lock.

use std::sync::Arc;

use super::execute::FRESH_FOR;
use super::execute::execute;
use super::observe::{self, hosts};
use super::{Engine, Role, Round};
use crate::base::error::{Class, Result};
use crate::base::names::HostName;
use crate::machine::calls::Prepared;
use crate::machine::context::TeamContext;
use crate::model::hooks::Hooks;
use crate::model::pane::Listing;
use crate::model::snapshot::{ObservedAgent, Snapshot};
use crate::model::team::Team;
use crate::model::team_info::{TeamInfo, TeamState};
use crate::plan::requeue::{self, Requeue};
use crate::plan::verdict::{Verdict, verdicts};
use crate::plan::{Intent, Plan, Wait, plan};
use crate::store::{Ledger, Lock, TeamInfoFile};

/// One observation, and what follows from it.
pub struct Pass {
    pub team: Arc<Team>,
    /// Once the pass has acted, this has what it did.
    pub snapshot: Snapshot,
    pub plan: Plan,
    pub verdicts: Vec<Verdict>,
    /// It changed something, so the next pass follows at once.
    pub has_acted: bool,
    is_for_supervisor: bool,
}

impl Pass {
    /// Observes and plans, and changes nothing. `listing` saves a call of tmux. For a pass that is acted on, it must
    /// be newer than the last write to the ledger, which holding the team's lock ensures.
    pub fn take(ctx: &mut TeamContext, team: Arc<Team>, listing: Option<Listing>, intent: &Intent) -> Result<Pass> {
        let snapshot = observe::observe(ctx, &team, listing, intent, None)?;
        Ok(Pass::of(team, snapshot, intent))
    }

    pub fn of(team: Arc<Team>, snapshot: Snapshot, intent: &Intent) -> Pass {
        let plan = plan(&team, &snapshot, snapshot.now, intent);
        let verdicts = verdicts(&team, &snapshot, &plan, snapshot.now, intent);
        Pass { team, snapshot, plan, verdicts, has_acted: false, is_for_supervisor: intent.is_supervisor() }
    }

    /// When to look again. `None` if nothing is pending, so that the team needs no supervisor.
    pub fn requeue(&self) -> Option<Requeue> {
        if self.is_for_supervisor && !self.has_acted {
            requeue::requeue_after(&self.team, &self.snapshot, &self.plan, &self.verdicts)
        } else {
            requeue::requeue(&self.team, &self.snapshot)
        }
    }

    /// The team that its launches are made from.
    fn team_in_effect(&self) -> Arc<Team> {
        self.team.with_fallbacks(&self.plan.fallbacks.roles).map_or_else(|| self.team.clone(), Arc::new)
    }

    /// Stores what the observation has learned. The caller has held the team's lock since before it.
    fn record(&self, ctx: &TeamContext) -> Result<()> {
        if self.snapshot.has_new_usage {
            // What could not be stored is counted again by the next pass.
            let _ = ctx.dir.store_usage(&self.snapshot.usage);
        }
        let learned = self.snapshot.agents.values().filter(|observed| observed.learned);
        ctx.ledger.save(learned.map(|observed| (&observed.name, &observed.history)))
    }
}

impl Engine<'_> {
    pub(super) fn round(&mut self, first: Option<(Option<Lock>, Pass)>, leaves_at_once: bool) -> Result<Round> {
        let (lock, mut pass) = match first {
            Some(first) => first,
            None => match self.take()? {
                (lock, Round::Passed(pass)) => (lock, *pass),
                (_, other) => return Ok(other),
            },
        };
        self.team = Some(pass.team.clone());
        if self.role == Role::Act {
            let gate = self.act(&mut pass)?;
            if gate.is_some() && leaves_at_once {
                self.ctx.ledger.skip_checkpoint();
            }
            drop((lock, gate));
            self.prepare(&mut pass);
        } else {
            revive_supervisor(self.ctx, &pass);
        }
        if pass.has_acted || pass.verdicts != self.verdicts {
            (self.changed, self.verdicts) = (self.ctx.now(), pass.verdicts.clone());
        }
        // The screen and the transcript follow a hook within moments.
        for observed in pass.snapshot.agents.values() {
            if let Hooks::Heard(at) = observed.signals.hooks {
                self.changed = self.changed.max(at.min(pass.snapshot.now));
            }
        }
        Ok(Round::Passed(Box::new(pass)))
    }

    fn take(&mut self) -> Result<(Option<Lock>, Round)> {
        // Taking the lock would make the folder again.
        if self.role == Role::Act && !self.intent.closing && !self.ctx.dir.exists() {
            return Ok((None, Round::Down));
        }
        let known_hosts: Vec<HostName> = self.ctx.info.hosts.keys().filter(|_| self.team.is_some()).cloned().collect();
        // A host may take seconds to fail, so hosts are asked before the lock is taken.
        let early = match &self.team {
            Some(team) if self.role == Role::Act => hosts::observe_early(self.ctx, team, &self.intent.observe_options),
            _ => None,
        };
        let lock = match self.role {
            Role::Act if self.intent.closing => self.ctx.dir.lock_if_writable()?,
            Role::Act => Some(self.ctx.dir.lock()?),
            Role::Watch => None,
        };
        let team = match self.refresh()? {
            Ok(team) => team,
            Err(round) => return Ok((None, round)),
        };
        if lock.is_some() && self.ctx.info.hosts.keys().any(|host| !known_hosts.contains(host)) {
            drop(lock);
            self.team = Some(team);
            return self.take();
        }
        // What failed for an earlier manifest may work for this one.
        if self.intent.is_supervisor()
            && !self.intent.failed.is_empty()
            && self.team.as_ref().is_some_and(|earlier| !earlier.is_same(&team))
        {
            self.intent.forget_failures();
        }
        let snapshot = observe::observe(self.ctx, &team, None, &self.intent, early)?;
        if snapshot.stored.is_none() && !snapshot.has_panes() && !self.intent.closing {
            return Ok((None, Round::Down));
        }
        self.intent.end_stored_series(&snapshot);
        for (name, old) in &self.replaced {
            let launch = snapshot.agents.get(name).and_then(ObservedAgent::launch);
            if launch.is_some_and(|launch| Some(&launch.id) != old.as_ref() && launch.process.is_some()) {
                self.intent.launched.insert(name.clone());
            }
        }
        Ok((lock, Round::Passed(Box::new(Pass::of(team, snapshot, &self.intent)))))
    }

    /// Reads again what other commands may have changed, and returns the team to plan for. That is the stored one, so
    /// that racing applies agree on the newest.
    fn refresh(&mut self) -> Result<Result<Arc<Team>, Round>> {
        let (ctx, acts) = (&mut *self.ctx, self.role == Role::Act);
        let stored = TeamInfo::read(&ctx.dir)?;
        if let Some(nobody) = self.team.clone().filter(|_| self.intent.closing) {
            // A `down` that could not write `team.json` cannot tell.
            let is_reopened = |info: &TeamInfo| info.is_up() && (info.id != ctx.info.id || !info.is_closing());
            if ctx.info.is_closing() && stored.as_ref().is_some_and(is_reopened) {
                return Err(super::applied_again(&ctx.info.name));
            }
            return Ok(Ok(nobody));
        }
        match stored {
            Some(mut info) if info.is_up() && info.id == ctx.info.id => {
                if acts && info.state() == TeamState::Closing && !ctx.dir.is_down_at_work() {
                    info.reopen();
                    info.write(&ctx.dir)?;
                }
                // A command that began after the `down` knew of it, and goes on.
                let gives_way = acts && info.is_closing() && (self.intent.is_supervisor() || !ctx.info.is_closing());
                if gives_way {
                    return Ok(Err(if info.state() == TeamState::Closing { Round::Closing } else { Round::Down }));
                }
                ctx.set_info(info);
            }
            // The marks still tell of a team whose folder is lost.
            None if !acts => {}
            _ => return Ok(Err(Round::Down)),
        }
        if !ctx.ledger.is_current() {
            ctx.ledger = if acts { Ledger::reopen(&ctx.dir)? } else { Ledger::read(&ctx.dir)? };
        }
        match (ctx.ledger.generation()?, &self.team) {
            (Some(generation), _) => Ok(Ok(generation.team)),
            (None, Some(last)) if !acts => Ok(Ok(last.clone())),
            (None, _) => Err(super::lost_ledger(&ctx.info.name)),
        }
    }

    /// Stores what the pass learned, and does what is due. Returns the gate at which new agents wait.
    fn act(&mut self, pass: &mut Pass) -> Result<Option<Lock>> {
        pass.record(self.ctx)?;
        self.note_hosts_in_use(pass)?;
        // A pass that renames an agent does nothing else, and still has it under its old name.
        if !self.intent.is_supervisor() && pass.plan.renames().next().is_none() {
            for launch in pass.plan.launches().filter(|launch| launch.wait != Some(Wait::NextApply)) {
                let old = pass.snapshot.agents.get(&launch.agent).and_then(ObservedAgent::launch);
                self.replaced.entry(launch.agent.clone()).or_insert_with(|| old.map(|old| old.id.clone()));
            }
        }
        let mut gate = None;
        if pass.plan.is_due() {
            tracing::debug!(actions = pass.plan.actions.len(), steps = ?pass.plan.steps, placements = pass.plan.placements.len(), "due");
            if !self.intent.is_supervisor() {
                self.ctx.guard();
            }
            let done = execute(self.ctx, &pass.team_in_effect(), &mut pass.snapshot, &pass.plan, self.fresh_for)?;
            // Where every pass is slow, keys must still go in the end.
            self.fresh_for = if done.was_too_late { self.fresh_for * 2 } else { FRESH_FOR };
            // A new phase forgets its agents' failures, and tries them again.
            if self.intent.is_supervisor() && pass.plan.transition.as_ref().is_some_and(|transition| transition.enters)
            {
                self.intent.forget_failures();
            }
            self.intent.prepared.retain(|name, _| !done.launched.contains(name));
            self.intent.launched.extend(done.launched);
            self.intent.failed.extend(done.failed);
            pass.snapshot.next_event_at = self.ctx.ledger.next_event_at()?;
            (pass.has_acted, self.complaint, gate) = (true, done.complaint, done.gate);
        }
        self.ctx.ledger.redact_delivered()?;
        if !self.intent.closing {
            self.ctx.note_server(pass.snapshot.here.server, pass.snapshot.here.session.as_ref())?;
        }
        Ok(gate)
    }

    /// Stored before anything is started on a host, so that `down` cannot miss it.
    fn note_hosts_in_use(&mut self, Pass { team, snapshot, plan, .. }: &Pass) -> Result<()> {
        let mut is_changed = false;
        for (name, host) in self.ctx.info.hosts.iter_mut().filter(|(_, host)| !host.is_used) {
            let location = Some(name.clone());
            host.is_used = snapshot.tmux_state(&location).is_some_and(|state| state.knows_team)
                || plan.due_launches().any(|launch| team.location_of(&launch.agent) == location);
            is_changed |= host.is_used;
        }
        if is_changed { self.ctx.info.write(&self.ctx.dir) } else { Ok(()) }
    }

    /// The one part of a plan that may take long, and so is done without the lock.
    fn prepare(&mut self, pass: &mut Pass) {
        if pass.plan.preparations.is_empty() || pass.plan.renames().next().is_some() {
            return;
        }
        for Prepared { agent, spec, result } in
            self.ctx.machine.prepare(self.ctx, &pass.team_in_effect(), &pass.plan.preparations).unwrap_or_default()
        {
            match result {
                Ok(()) => self.intent.note_prepared(agent, spec),
                // The next observation finds the host unknown, or back.
                Err(error) if error.class == Class::Unreachable => continue,
                Err(error) => {
                    let cause = self.ctx.dir.secrets_or_own().redact(&error.message).into();
                    self.intent.note_unprepared(agent, cause, self.ctx.now());
                }
            }
            pass.has_acted = true;
        }
    }
}

/// For a command that only watches, and would wait in vain with no supervisor.
pub fn revive_supervisor(ctx: &TeamContext, pass: &Pass) {
    let can_act = pass.snapshot.stored.is_some() && ctx.info.state() != TeamState::AwaitingHosts;
    if can_act && !ctx.machine.has_supervisor(&ctx.dir) && pass.requeue().is_some() {
        let _ = ctx.machine.start_supervisor(ctx);
    }
}
