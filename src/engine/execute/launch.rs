//! Records launches, has each machine make and close its panes, and records what came of that.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::Executor;
use crate::base::digest::random_uuid;
use crate::base::error::Result;
use crate::base::names::{AgentName, LaunchId, Location};
use crate::base::time::Time;
use crate::machine::local::order::Start;
use crate::machine::local::place::{PlacePanes, Placed};
use crate::model::kind::Kind;
use crate::model::record::{Conversation, History, Launch, Stage};
use crate::model::secrets::without_secrets;
use crate::model::snapshot::{Activity, ObservedAgent, OwnPane, Presence, mark_for};
use crate::model::team::Agent;
use crate::plan::requeue::HOUR;
use crate::plan::{self, Cause, Opening, Plan};
use crate::store::environment::Environments;

impl Executor<'_> {
    pub(super) fn launch_and_place(&mut self, plan: &Plan) -> Result<()> {
        let mut calls: BTreeMap<Location, PlacePanes> = BTreeMap::new();
        for kill in plan.due_kills().filter(|kill| !self.done.failed.contains_key(&kill.agent)) {
            let is_it = |observed: &&ObservedAgent| {
                observed.host == kill.location && observed.pane.as_ref().map(|pane| pane.id) == kill.pane
            };
            let observed = self
                .snapshot
                .agents
                .get(&kill.agent)
                .filter(is_it)
                .or_else(|| self.snapshot.doubles.iter().find(is_it));
            if let Some(pane) = observed.and_then(|observed| observed.pane.clone()) {
                calls.entry(kill.location.clone()).or_default().doomed.push(pane);
            }
        }
        let before = self.intend_launches(plan, &mut calls)?;
        plan.placements.iter().for_each(|placement| {
            calls.entry(placement.location.clone()).or_default().placements.push(placement.clone())
        });
        for (location, call) in &mut calls {
            let own = self.snapshot.agents.values().filter(|observed| observed.host == *location);
            call.panes = own.filter_map(|observed| Some((observed.name.clone(), observed.pane.clone()?))).collect();
            call.tmux_state = self.snapshot.tmux_state(location).cloned().unwrap_or_default();
        }
        self.save(before.keys())?;

        for (location, Placed { server, session, started, refused, complaint, gate }) in self.dispatch(calls)? {
            if let Some(tmux_state) = self.snapshot.tmux_state_mut(&location) {
                (tmux_state.server, tmux_state.session) = (server, session);
            }
            self.done.gate = gate.or(self.done.gate.take());
            self.done.complaint = complaint.or(self.done.complaint.take());
            for (name, cause) in refused {
                before.get(&name).into_iter().for_each(|history| restore(&mut self.agent_mut(&name).history, history));
                let cause = without_secrets(&cause, &Environments::read(&self.ctx.dir).secret_values());
                self.agent_mut(&name).history.record.launch_failure = Some(cause.clone());
                self.tell_user(None, &format!("{name} could not be started: {cause}"))?;
                self.done.failed.insert(name, cause);
            }
            for (name, started) in started {
                let Ok(started) = started.map_err(|cause| self.done.failed.insert(name.clone(), cause)) else {
                    continue;
                };
                let observed = self.agent_mut(&name);
                for launch in observed.history.record.launch.iter_mut() {
                    (launch.process, launch.program_home) = (started.process, started.program_home.clone());
                }
                let pane = OwnPane {
                    id: started.pane,
                    pid: started.pid,
                    input_off: false,
                    mark_text: String::new(),
                    mark: None,
                };
                (observed.pane, observed.presence) = (Some(pane), Presence::Running(Activity::Starting));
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
            let (Some(agent), Some(declared)) = (team.agents.get(name), environments.declared_for(name)) else {
                self.done
                    .failed
                    .insert(name.clone(), "its stored environment is gone; `ensemble apply` stores it again".into());
                continue;
            };
            before.insert(name.clone(), self.agent_mut(name).history.clone());
            let conversation = self.record_launch(action, agent)?;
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
            calls.entry(to).or_default().starts.push(Start { mark, conversation, resumes, declared: declared.clone() });
        }
        Ok(before)
    }

    /// Returns the id of the conversation that it is to have, or nothing.
    fn record_launch(&mut self, action: &plan::Launch, agent: &Agent) -> Result<String> {
        let (spec, id) = (&agent.spec, LaunchId::random()?);
        let kind_keys = self.team.declared_kind(spec).cloned();
        let kind = spec.kind.as_ref().and_then(|name| Kind::resolve(name, kind_keys.as_ref()));
        let conversation = match (&action.opening, &kind) {
            (Opening::Resume(id), _) => Some(id.clone()),
            (_, Some(kind)) if kind.takes_conversation_id() => Some(random_uuid()?),
            // It goes on with "the last conversation", by flags that need no id.
            (_, Some(kind)) if kind.program.is_none() && kind.resume.is_some() => Some(random_uuid()?),
            _ => None,
        };
        let resumed = matches!(action.opening, Opening::Resume(_));
        let last_message = self.ctx.ledger.last_message()?;
        let (now, observed) = (self.now, self.agent_mut(&action.agent));
        // A forced restart cuts a turn short too.
        let cut_short = resumed && (observed.was_cut_short() || observed.presence == Presence::Running(Activity::Busy));
        let prompt_waits =
            observed.history.record.prompted.as_ref().is_some_and(|(_, id)| observed.mail.holds_up_to(*id));
        observed.end_turn();
        let history = &mut observed.history;
        if !resumed {
            history.retire(|_| true);
            // Messages that were on their way when its team went down were for the conversation that ended then.
            history.deliveries.iter_mut().for_each(|delivery| delivery.progress.retired |= history.record.retired);
            history.record.begin_task(last_message);
            history.record.introduced = false;
            history.record.prompted.take_if(|_| !prompt_waits);
            history.record.conversation = conversation.clone().map(|id| Conversation { id, ..Conversation::default() });
        } else if history.queued_brief().map(|queued| &queued.text) != agent.brief.as_ref() {
            history.retire(|delivery| delivery.stage() == Stage::Queued);
        }
        let record = &mut history.record;
        record.restarts +=
            u32::from(!std::mem::take(&mut record.dormant) && !matches!(action.cause, Cause::New | Cause::Unfinished));
        (record.retired, record.stopped, record.gave_up, record.wanted) = (false, false, false, None);
        record.launch_failure = None;
        record.streak = action.streak.unwrap_or(0);
        record.automatic.retain(|&at| action.streak.is_some() && now.since(at) < HOUR);
        record.automatic.extend(action.streak.map(|_| now));
        record.launch = Some(Launch {
            spec: Some(spec.clone()),
            host: spec.host.clone(),
            kind_keys,
            stop_timeout: agent.conduct.stop_timeout,
            resumed,
            cut_short,
            ..Launch::new(id, spec.fingerprint(), spec.kind.clone(), Time::now())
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
