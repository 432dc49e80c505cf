//! The steps of stops, none of which waits, and the records of agents whose panes are closed.

use std::collections::BTreeMap;

use super::Executor;
use crate::base::error::Result;
use crate::base::names::{AgentName, Location};
use crate::base::text::list;
use crate::machine::Machine;
use crate::machine::calls::{ListProcesses, SignalProcesses};
use crate::model::delivery::Stage;
use crate::model::launch::Terminal;
use crate::model::process::Family;
use crate::model::record::Closure;
use crate::model::snapshot::{ObservedAgent, Presence};
use crate::model::stop::{Stop, StopSignal};
use crate::plan::{Plan, Step, StopStep, Why};

impl Executor<'_> {
    /// Lists each launch's processes, and stores its stop.
    pub(super) fn begin_stops(&mut self, plan: &Plan) -> Result<()> {
        let mut calls: BTreeMap<Location, ListProcesses> = BTreeMap::new();
        let mut begun: BTreeMap<Location, Vec<(&AgentName, &Step)>> = BTreeMap::new();
        for (name, step) in &plan.steps {
            if let Step::Stop(StopStep::Begin { .. }) = step
                && let Some(observed) = self.snapshot.agents.get(name)
                && let Some(family) = self.family(observed)
            {
                let call = calls.entry(observed.host.clone()).or_default();
                call.server = self.server(&observed.host);
                call.families.push(family);
                begun.entry(observed.host.clone()).or_default().push((name, step));
            }
        }
        for (location, families) in self.dispatch(Machine::list_processes, calls)? {
            for (&(name, step), family) in begun.get(&location).into_iter().flatten().zip(families) {
                let Step::Stop(StopStep::Begin { purpose, closure, is_polite }) = *step else { continue };
                let (now, record) = (self.now, &mut self.agent_mut(name).history.record);
                if let Some(closure) = closure {
                    record.begin_closing(closure);
                }
                if let Some(launch) = &mut record.launch {
                    launch.stop = Some(Stop::begin(purpose, family.members, is_polite, now));
                }
            }
        }
        self.save(begun.values().flatten().map(|(name, _)| *name))
    }

    pub(super) fn send_signals(&mut self, plan: &Plan) -> Result<()> {
        let mut calls: BTreeMap<Location, SignalProcesses> = BTreeMap::new();
        let mut signalled: BTreeMap<Location, Vec<&AgentName>> = BTreeMap::new();
        let mut failed = Vec::new();
        for (name, step) in &plan.steps {
            let (Step::Stop(step), now) = (step, self.now) else { continue };
            let Some(stop) = self.agent_mut(name).history.record.stop_mut() else { continue };
            match step {
                StopStep::Begin { .. } => {}
                StopStep::Signal(signal) => stop.escalate(*signal, now),
                StopStep::Enter => continue,
                StopStep::Fail => {
                    stop.fail(now);
                    failed.push((
                        name,
                        format!("its processes {} outlived KILL", list(stop.members.iter().map(|member| member.pid))),
                    ));
                    continue;
                }
            }
            let (signal, observed) = (stop.signal(), &self.snapshot.agents[name]);
            let call = calls.entry(observed.host.clone()).or_default();
            call.withdrawn.extend(observed.launch().map(|launch| launch.id.clone()));
            if let Some(signal) = signal
                && let Some(family) = self.family(observed)
            {
                call.families.push((family, signal));
                signalled.entry(observed.host.clone()).or_default().push(name);
            }
        }
        let continued = || plan.steps.iter().filter(|(_, step)| *step == Step::Continue).map(|(name, _)| name);
        for name in continued() {
            let (now, observed) = (self.now, self.agent_mut(name));
            if let Some(launch) = &mut observed.history.record.launch {
                launch.terminal = Terminal::Continued(now);
                calls.entry(observed.host.clone()).or_default().continued.extend(launch.process);
            }
        }
        // A second pane has no record in which a stop could be stored, so it is ended in one step.
        for kill in plan.due_kills().filter(|kill| kill.why == Why::Double) {
            if let Some(family) = self.target_of(kill).and_then(|observed| self.family(observed)) {
                calls.entry(kill.location.clone()).or_default().families.push((family, StopSignal::Kill));
            }
        }
        for (location, call) in &mut calls {
            call.server = self.server(location);
        }
        for (location, families) in self.dispatch(Machine::signal, calls)? {
            for (name, family) in signalled.get(&location).into_iter().flatten().zip(families) {
                let now = self.ctx.now();
                if let Some(stop) = self.agent_mut(name).history.record.stop_mut() {
                    stop.signalled(family.members, now);
                }
            }
        }
        self.save(signalled.into_values().flatten().chain(continued()))?;
        for (name, cause) in failed {
            if plan.launches().any(|launch| launch.agent == *name) {
                self.fail_launch(name, &cause)?;
            } else {
                self.ctx.ledger.together(|| {
                    self.save([name])
                        .and_then(|()| self.ctx.tell_user(None, &format!("{name} could not be stopped: {cause}")))
                })?;
                self.done.failed.insert(name.clone(), cause);
            }
        }
        Ok(())
    }

    fn family(&self, observed: &ObservedAgent) -> Option<Family> {
        let mut family = observed.family(&self.ctx.info.on(&observed.host).id)?;
        // The process of a pane that it has opened is no child of its own, and may have cleared its variables.
        family.members.extend(self.snapshot.opened_by(observed).filter_map(|pane| pane.process));
        Some(family)
    }

    /// Keeps what the panes that are about to close hold, for `logs`. An agent with a transcript needs no other record.
    pub(super) fn keep_outputs(&self, plan: &Plan) {
        let dir = &self.ctx.dir;
        let secrets = std::cell::LazyCell::new(|| dir.secrets());
        for kill in plan.due_kills().filter(|kill| kill.why != Why::Double) {
            let Some(observed) = self.target_of(kill).filter(|observed| observed.last_entry.is_none()) else {
                continue;
            };
            let (Some(screen), file) = (&observed.screen, dir.last_output(&kill.agent)) else { continue };
            // Without the team's variables there is no telling what is secret. And a full disk must not stop a kill.
            if screen.text.is_empty() || !secrets.is_known() {
                let _ = dir.disk.remove(&file);
            } else {
                let _ = dir.keep_output(&kill.agent, &secrets.redact_screen(&screen.text));
            }
        }
    }

    pub(super) fn close_records(&mut self, plan: &Plan) -> Result<()> {
        let mut closed = Vec::new();
        for kill in plan.due_kills() {
            if let Some(closure) = kill.why.closure()
                && !self.is_lost(&kill.location)
            {
                let (now, observed) = (self.now, self.agent_mut(&kill.agent));
                observed.end_turn();
                (observed.pane, observed.presence) = (None, Presence::Gone);
                observed.history.record.close(closure, now);
                if closure == Closure::Remove {
                    observed.history.retire(|delivery| delivery.stage() == Stage::Queued);
                }
                closed.push(&kill.agent);
            }
        }
        self.save(closed)
    }
}
