//! Records launches, has each machine make and close its panes, and records what came of that.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::Executor;
use super::limits::Takeover;
use crate::base::digest::random_uuid;
use crate::base::error::Result;
use crate::base::names::{AgentName, LaunchId, Location};
use crate::machine::Machine;
use crate::machine::calls::{PlacePanes, Placed, StartAgent};
use crate::model::delivery::Stage;
use crate::model::kind::Kind;
use crate::model::launch::{Conversation, Launch};
use crate::model::record::History;
use crate::model::snapshot::{Activity, OpenedPane, OwnPane, Presence, mark_for};
use crate::model::stop::StopPurpose;
use crate::model::team::Agent;

use crate::plan::requeue::HOUR;
use crate::plan::{self, Cause, Fresh, Opening, Plan, Switch};
use crate::store::environment::Environments;

impl Executor<'_> {
    pub(super) fn launch_and_place(&mut self, plan: &Plan) -> Result<()> {
        let mut calls: BTreeMap<Location, PlacePanes> = BTreeMap::new();
        for kill in plan.due_kills() {
            if let Some(pane) = self.target_of(kill).and_then(|observed| observed.pane.clone()) {
                calls.entry(kill.location.clone()).or_default().doomed.push(pane);
            }
        }
        for (location, OpenedPane { id, pid, .. }) in &plan.closes {
            calls.entry(location.clone()).or_default().doomed.push(OwnPane::unmarked(*id, *pid));
        }
        for resize in &plan.resizes {
            calls.entry(resize.location.clone()).or_default().resizes.push(resize.clone());
        }
        let before = self.intend_launches(plan, &mut calls)?;
        for placement in &plan.placements {
            calls.entry(placement.location.clone()).or_default().placements.push(placement.clone());
        }
        for (location, call) in &mut calls {
            let own = self.snapshot.agents.values().filter(|observed| observed.host == *location);
            call.panes = own.filter_map(|observed| Some((observed.name.clone(), observed.pane.clone()?))).collect();
            call.tmux_state = self.snapshot.tmux_state(location).cloned().unwrap_or_default();
        }
        self.save(before.keys())?;

        for (location, Placed { server, session, started, refused, complaint, gate }) in
            self.dispatch(Machine::place, calls)?
        {
            if let Some(tmux_state) = self.snapshot.tmux_state_mut(&location) {
                (tmux_state.server, tmux_state.session) = (server, session);
            }
            self.done.gate = gate.or(self.done.gate.take());
            self.done.complaint = complaint.or(self.done.complaint.take());
            for (name, cause) in refused {
                if let Some(history) = before.get(&name) {
                    restore(&mut self.agent_mut(&name).history, history);
                }
                self.fail_launch(&name, &cause)?;
            }
            for (name, started) in started {
                let started = match started {
                    Ok(started) => started,
                    Err(cause) => {
                        self.fail_launch(&name, &cause)?;
                        continue;
                    }
                };
                let observed = self.agent_mut(&name);
                if let Some(launch) = &mut observed.history.record.launch {
                    (launch.process, launch.program_home) = (started.process, started.program_home.clone());
                }
                observed.pane = Some(OwnPane::unmarked(started.pane, started.pid));
                observed.presence = Presence::Running(Activity::Starting);
                observed.resolve_kind();
                self.done.launched.push(name);
            }
        }
        self.save(before.keys())
    }

    /// Returns the histories as they were.
    fn intend_launches(
        &mut self,
        plan: &Plan,
        calls: &mut BTreeMap<Location, PlacePanes>,
    ) -> Result<HashMap<AgentName, History>> {
        let environments = std::cell::LazyCell::new({
            let dir = self.ctx.dir.clone();
            move || Environments::read(&dir)
        });
        let owed: HashSet<&AgentName> =
            plan.delivers().filter(|deliver| !deliver.queued).map(|deliver| &deliver.agent).collect();
        let mut before = HashMap::new();
        for action in plan.due_launches() {
            let (name, team) = (&action.agent, self.team);
            let (from, to) = (self.agent_mut(name).host.clone(), team.location_of(name));
            // Until its last launch is known to have ended, another would be a second.
            if self.done.failed.contains_key(name) || self.is_lost(&from) || self.is_lost(&to) {
                continue;
            }
            let agent = team.agents.get(name);
            let Some((agent, declared)) = agent.and_then(|agent| Some((agent, environments.declared_as(name, agent)?)))
            else {
                self.fail_launch(name, &Environments::missing().message)?;
                continue;
            };
            // A role that an edit has taken off the list is left in the same way.
            let changes_role = matches!(action.opening, Opening::Fresh(Fresh::TakesOver | Fresh::AfterTask));
            let switch = plan.fallbacks.switches.get(name).copied().or(changes_role.then_some(Switch::Back));
            let takeover = switch.map(|switch| self.hand_over(name, agent, switch, &action.opening)).transpose()?;
            let takeover = match takeover.filter(|_| changes_role) {
                None if action.opening == Opening::Fresh(Fresh::NoneYet) && action.cause != Cause::Task => {
                    self.begin_again(name)?
                }
                takeover => takeover,
            };
            before.insert(name.clone(), self.agent_mut(name).history.clone());
            let conversation = self.record_launch(action, agent, takeover)?;
            if owed.contains(name) {
                self.queue_brief(name)?;
            }
            let observed = self.agent_mut(name);
            observed.host.clone_from(&to);
            if let Some(left) = observed.pane.take_if(|_| from != to) {
                calls.entry(from).or_default().doomed.push(left);
            }
            let Some(mark) = mark_for(&self.ctx.info.on(&to), name, &self.snapshot.agents[name].history) else {
                continue;
            };
            let resumes = matches!(action.opening, Opening::Resume(_));
            calls.entry(to).or_default().starts.push(StartAgent {
                mark,
                conversation,
                resumes,
                declared: declared.clone(),
            });
        }
        Ok(before)
    }

    /// Returns the id of the conversation that it is to have, or nothing.
    fn record_launch(&mut self, action: &plan::Launch, agent: &Agent, takeover: Option<Takeover>) -> Result<String> {
        let (spec, id) = (&agent.spec, LaunchId::random(self.ctx.dir.disk)?);
        let kind_keys = self.team.declared_kind(spec).cloned();
        let kind = spec.kind.as_ref().and_then(|name| Kind::resolve(name, kind_keys.as_ref()));
        let conversation = match (&action.opening, &kind) {
            (Opening::Resume(id), _) => Some(id.clone()),
            (_, Some(kind)) if kind.takes_conversation_id() => Some(random_uuid(self.ctx.dir.disk)?),
            // It goes on with "the last conversation", by flags that need no id.
            (_, Some(kind)) if kind.program.is_none() && kind.resume.is_some() => Some(random_uuid(self.ctx.dir.disk)?),
            _ => None,
        };
        let resumed = matches!(action.opening, Opening::Resume(_));
        let last_message = self.ctx.ledger.last_message()?;
        let (now, observed) = (self.ctx.now(), self.agent_mut(&action.agent));
        // A forced restart cuts a turn short too.
        let cut_short = resumed && (observed.was_cut_short() || observed.presence == Presence::Running(Activity::Busy));
        let awaits_phase_prompt = observed.awaits_phase_prompt();
        let follows_outage = takeover.is_some() || observed.halt().is_some();
        let is_asked =
            action.cause == Cause::Asked || observed.history.record.wanted().is_some_and(|flags| flags.restart);
        observed.end_turn();
        let history = &mut observed.history;
        // A restart is how a new login gets in.
        if is_asked {
            history.record.outages.iter_mut().for_each(|outage| outage.try_now(now));
        }
        if !resumed {
            history.record.introduced = false;
            history.record.unanswered.clear();
            history.record.conversation = conversation.clone().map(|id| Conversation { id, ..Conversation::default() });
            if action.opening != Opening::Fresh(Fresh::NoneYet) || action.cause == Cause::Task {
                history.record.handover = None;
            }
        }
        if action.opening.begins_anew() {
            history.retire(|_| true);
            // Messages that were on their way when its team went down were for the conversation that ended then.
            if history.record.is_retired() {
                history.deliveries.iter_mut().for_each(|delivery| delivery.progress.retired = true);
            }
            history.record.begin_task(last_message);
            if !awaits_phase_prompt {
                history.record.prompted = None;
            }
        } else if history.queued_brief().map(|queued| &queued.text) != agent.brief.as_ref() {
            history.retire(|delivery| delivery.stage() == Stage::Queued);
        }
        let record = &mut history.record;
        if let Some(Takeover { handover, halt }) = takeover {
            (record.handover, record.halt) = (handover, halt);
        }
        let is_restart =
            action.cause.is_restart() || record.stop().is_some_and(|stop| stop.purpose == StopPurpose::Restart);
        record.restarts += u32::from(is_restart && !record.is_dormant());
        record.streak = action.streak.unwrap_or(0);
        record.automatic.retain(|&at| action.streak.is_some() && now.since(at) < HOUR);
        record.automatic.extend(action.streak.map(|_| now));
        record.start(Launch {
            spec: Some(spec.clone()),
            host: spec.host.clone(),
            kind_keys: kind_keys.map(Box::new),
            stop_timeout: agent.conduct.stop_timeout,
            resumed,
            cut_short: cut_short && !follows_outage,
            fallback: agent.runs_as.clone(),
            follows_outage,
            ..Launch::new(id, spec.fingerprint(), spec.kind.clone(), now)
        });
        Ok(conversation.unwrap_or_default())
    }
}

/// Takes back a launch that was never tried. Its brief is in the ledger by now, so that is retired.
fn restore(history: &mut History, before: &History) {
    let mut added = std::mem::replace(history, before.clone()).deliveries;
    added.retain(|delivery| before.deliveries.iter().all(|old| old.token != delivery.token));
    added.iter_mut().for_each(|delivery| delivery.progress.retired = true);
    history.deliveries.extend(added);
}
