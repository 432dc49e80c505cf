//! Records launches, has each machine make and close its panes, and records what came of that.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::Executor;
use super::order::Start;
use super::place::{Placed, Placing};
use crate::base::digest::random_uuid;
use crate::base::error::Result;
use crate::base::names::{AgentName, LaunchId, Machine};
use crate::base::time::Time;
use crate::kinds::Kind;
use crate::observe::{Activity, Life, OwnPane, Seen, mark_for};
use crate::plan::upkeep::HOUR;
use crate::plan::{self, Cause, Opening, Plan};
use crate::state::environment::{Environments, without_secrets};
use crate::state::record::{Conversation, History, Launch, Stage};
use crate::team::Agent;

impl Executor<'_> {
    pub(super) fn launch_and_place(&mut self, plan: &Plan) -> Result<()> {
        let mut errands: BTreeMap<Machine, Placing> = BTreeMap::new();
        for kill in plan.due_kills().filter(|kill| !self.done.failed.contains_key(&kill.agent)) {
            let is_it = |seen: &&Seen| seen.host == kill.machine && seen.pane.as_ref().map(|pane| pane.id) == kill.pane;
            let seen = self
                .snapshot
                .agents
                .get(&kill.agent)
                .filter(is_it)
                .or_else(|| self.snapshot.doubles.iter().find(is_it));
            if let Some(pane) = seen.and_then(|seen| seen.pane.clone()) {
                errands.entry(kill.machine.clone()).or_default().doomed.push(pane);
            }
        }
        let before = self.intend_launches(plan, &mut errands)?;
        plan.placements.iter().for_each(|placement| {
            errands.entry(placement.machine.clone()).or_default().placements.push(placement.clone())
        });
        for (machine, errand) in &mut errands {
            let own = self.snapshot.agents.values().filter(|seen| seen.host == *machine);
            errand.panes = own.filter_map(|seen| Some((seen.name.clone(), seen.pane.clone()?))).collect();
            errand.ground = self.snapshot.ground(machine).cloned().unwrap_or_default();
        }
        self.save(before.keys())?;

        for (machine, Placed { server, session, started, refused, complaint, gate }) in self.dispatch(errands)? {
            if let Some(ground) = self.snapshot.ground_mut(&machine) {
                (ground.server, ground.session) = (server, session);
            }
            self.done.gate = gate.or(self.done.gate.take());
            self.done.complaint = complaint.or(self.done.complaint.take());
            for (name, cause) in refused {
                before.get(&name).into_iter().for_each(|history| restore(&mut self.seen_mut(&name).history, history));
                let cause = without_secrets(&cause, &Environments::read(&self.site.dir).secret_values());
                self.seen_mut(&name).history.record.launch_failure = Some(cause.clone());
                self.tell_user(None, &format!("{name} could not be started: {cause}"))?;
                self.done.failed.insert(name, cause);
            }
            for (name, started) in started {
                let Ok(started) = started.map_err(|cause| self.done.failed.insert(name.clone(), cause)) else {
                    continue;
                };
                let seen = self.seen_mut(&name);
                for launch in seen.history.record.launch.iter_mut() {
                    (launch.process, launch.program_home) = (started.process, started.program_home.clone());
                }
                let pane = OwnPane {
                    id: started.pane,
                    pid: started.pid,
                    input_off: false,
                    mark_text: String::new(),
                    mark: None,
                };
                (seen.pane, seen.life) = (Some(pane), Life::Running(Activity::Starting));
                seen.resolve_kind();
                self.done.launched.push(name);
            }
        }
        self.save(before.keys())
    }

    /// Returns the histories as they were.
    fn intend_launches(
        &mut self,
        plan: &Plan,
        errands: &mut BTreeMap<Machine, Placing>,
    ) -> Result<HashMap<AgentName, History>> {
        let environments = std::cell::LazyCell::new({
            let dir = self.site.dir.clone();
            move || Environments::read(&dir)
        });
        let owed: HashSet<&AgentName> =
            plan.delivers().filter(|deliver| !deliver.queued).map(|deliver| &deliver.agent).collect();
        let mut before = HashMap::new();
        for action in plan.due_launches() {
            let (name, team) = (&action.agent, self.team);
            let (from, to) = (self.seen_mut(name).host.clone(), team.machine_of(name));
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
            before.insert(name.clone(), self.seen_mut(name).history.clone());
            let conversation = self.record_launch(action, agent)?;
            if owed.contains(name) {
                self.queue_brief(name)?;
            }
            let seen = self.seen_mut(name);
            seen.host.clone_from(&to);
            if let Some(left) = seen.pane.take_if(|_| from != to) {
                errands.entry(from).or_default().doomed.push(left);
            }
            let Some(mark) = mark_for(&self.site.card.on(&to), name, &self.snapshot.agents[name].history) else {
                continue;
            };
            let resumes = matches!(action.opening, Opening::Resume(_));
            errands.entry(to).or_default().starts.push(Start {
                mark,
                conversation,
                resumes,
                declared: declared.clone(),
            });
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
        let last_message = self.site.ledger.last_message()?;
        let (now, seen) = (self.now, self.seen_mut(&action.agent));
        // A forced restart cuts a turn short too.
        let cut_short = resumed && (seen.was_cut_short() || seen.life == Life::Running(Activity::Busy));
        let prompt_waits = seen.history.record.prompted.as_ref().is_some_and(|(_, id)| seen.mail.holds_up_to(*id));
        seen.end_turn();
        let history = &mut seen.history;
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
