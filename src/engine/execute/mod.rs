//! Carries out the part of a plan that is due. It decides nothing.
//!
//! Each step stores its intents, gives every location one call, and stores what came of those.

mod backlog;
mod keys;
mod launch;
mod limits;
mod phase;
mod records;
mod stop;
mod watchdog;

use std::collections::BTreeMap;
use std::time::Duration;

use crate::base::error::{Class, Error, Result};
use crate::base::names::{AgentName, HostName, Location};
use crate::base::time::Time;
use crate::machine::context::TeamContext;
use crate::machine::{Calls, Machine, Replies};
use crate::model::record::History;
use crate::model::snapshot::{ObservedAgent, Presence, Snapshot};
use crate::model::team::Team;
use crate::plan::{Kill, Plan};
use crate::store::Lock;

/// After this long, as when tmux has stalled, a screen may show something else.
pub const FRESH_FOR: Duration = Duration::from_secs(2);

/// What became of a plan's launches and kills. One agent's failure does not stop the others.
#[derive(Default)]
pub struct Done {
    pub launched: Vec<AgentName>,
    pub failed: BTreeMap<AgentName, String>,
    /// What tmux said of a command that it did not carry out.
    pub complaint: Option<String>,
    /// Keys or stops were left to the next pass, since the screens had become too old.
    pub was_too_late: bool,
    /// The new panes of this computer start their agents once this is dropped.
    pub gate: Option<Lock>,
}

struct Executor<'a> {
    ctx: &'a mut TeamContext,
    team: &'a Team,
    snapshot: &'a mut Snapshot,
    now: Time,
    fresh_for: Duration,
    done: Done,
    /// Hosts on which a call has failed, and why. Nothing more is tried there in this pass.
    lost: BTreeMap<HostName, Error>,
}

/// One of the methods of `Machine` that take a call for each location.
type Method<C, R> = fn(&(dyn Machine + 'static), &mut TeamContext, &Team, Calls<C>) -> Replies<R>;

/// The caller holds the team's lock, and has held it since before `snapshot` was taken.
pub fn execute(
    ctx: &mut TeamContext,
    team: &Team,
    snapshot: &mut Snapshot,
    plan: &Plan,
    fresh_for: Duration,
) -> Result<Done> {
    if plan.renames().next().is_some() {
        // The next pass finds the agents under their new names, and does the rest.
        for (from, to) in plan.renames() {
            ctx.ledger.rename(from, to)?;
            if snapshot.usage.rename(from, to) {
                ctx.dir.store_usage(&snapshot.usage)?;
            }
        }
        return Ok(Done::default());
    }
    let now = ctx.now();
    let mut executor = Executor { ctx, team, snapshot, now, fresh_for, done: Done::default(), lost: BTreeMap::new() };
    executor.change_phase(plan)?;
    executor.update_backlog(&plan.backlog)?;
    executor.update_records(plan)?;
    if executor.has_fresh_screens(plan) {
        executor.begin_stops(plan)?;
    }
    if executor.has_fresh_screens(plan) {
        executor.send_keys(plan)?;
    }
    executor.send_signals(plan)?;
    executor.keep_outputs(plan);
    executor.launch_and_place(plan)?;
    executor.close_records(plan)?;
    executor.report_losses(plan)?;
    Ok(executor.done)
}

impl Executor<'_> {
    fn has_fresh_screens(&mut self, plan: &Plan) -> bool {
        self.done.was_too_late = !plan.steps.is_empty() && self.ctx.now().since(self.snapshot.now) > self.fresh_for;
        !self.done.was_too_late
    }

    fn agent_mut(&mut self, name: &AgentName) -> &mut ObservedAgent {
        self.snapshot.agents.entry(name.clone()).or_insert_with(|| ObservedAgent::new(name.clone(), History::default()))
    }

    fn save<'n>(&self, names: impl IntoIterator<Item = &'n AgentName>) -> Result<()> {
        let agents = names.into_iter().filter_map(|name| self.snapshot.agents.get(name));
        self.ctx.ledger.save(agents.map(|observed| (&observed.name, &observed.history)))
    }

    fn server(&self, location: &Location) -> Option<i32> {
        self.snapshot.tmux_state(location)?.server
    }

    fn is_lost(&self, location: &Location) -> bool {
        location.as_ref().is_some_and(|host| self.lost.contains_key(host))
    }

    /// The agent or the second pane that a kill is of.
    fn target_of(&self, kill: &Kill) -> Option<&ObservedAgent> {
        let is_it = |observed: &&ObservedAgent| {
            observed.host == kill.location && observed.pane.as_ref().map(|pane| pane.id) == kill.pane
        };
        self.snapshot.agents.get(&kill.agent).filter(is_it).or_else(|| self.snapshot.doubles.iter().find(is_it))
    }

    /// Makes the calls, all at once. A host on which one fails is left out of the replies.
    fn dispatch<C, R>(&mut self, method: Method<C, R>, calls: BTreeMap<Location, C>) -> Result<BTreeMap<Location, R>> {
        let with_token = |(location, call): (Location, C)| {
            let token = self.snapshot.tmux_state(&location)?.fencing_token;
            (!self.is_lost(&location)).then_some((location, (call, token)))
        };
        let (calls, mut replies): (Calls<C>, _) = (calls.into_iter().filter_map(with_token).collect(), BTreeMap::new());
        if calls.is_empty() {
            return Ok(replies);
        }
        for (location, reply) in method(self.ctx.machine, self.ctx, self.team, calls) {
            match (reply, location) {
                (Ok((reply, token)), location) => {
                    if let Some(state) = self.snapshot.tmux_state_mut(&location) {
                        state.fencing_token = token;
                    }
                    replies.insert(location, reply);
                }
                (Err(error), Some(host)) => _ = self.lost.insert(host, error),
                (Err(error), None) => return Err(error),
            }
        }
        Ok(replies)
    }

    /// Deals with the hosts on which a call failed. If the link broke, the next observation tells what was done. If the
    /// host answered with an error, its launches and kills have failed.
    fn report_losses(&mut self, plan: &Plan) -> Result<()> {
        for (host, error) in std::mem::take(&mut self.lost) {
            let location = Some(host.clone());
            for name in plan.changing() {
                let is_there = self.team.location_of(name) == location
                    || self.snapshot.agents.get(name).is_some_and(|observed| observed.host == location);
                if !is_there || error.class == Class::Unreachable {
                    continue;
                } else if plan.due_launches().any(|launch| launch.agent == *name) {
                    self.fail_launch(name, &error.message)?;
                } else {
                    self.done.failed.insert(name.clone(), error.message.clone());
                }
            }
            for observed in self.snapshot.agents.values_mut().filter(|observed| observed.host == location) {
                observed.presence = Presence::Unknown;
            }
            self.done.complaint = Some(error.message.clone());
            self.snapshot.hosts.insert(host, Err(error));
        }
        Ok(())
    }
}
