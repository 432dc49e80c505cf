//! Which role each agent with fallbacks is to run as. Nothing is stored for this but the role of its launch.

use std::collections::HashMap;

use super::action::{Fallbacks, Switch};
use super::{Ask, Intent};
use crate::base::names::AgentName;
use crate::model::outage::{Account, Outage};
use crate::model::refusal::RefusalCause;
use crate::model::snapshot::{Activity, ObservedAgent, Presence, Snapshot};
use crate::model::team::spec::Spec;
use crate::model::team::{Agent, Team};

pub(super) fn choose(
    team: &Team,
    snapshot: &Snapshot,
    paired: &HashMap<&AgentName, &ObservedAgent>,
    intent: &Intent,
) -> Fallbacks {
    let mut all = Fallbacks::default();
    for (name, agent) in team.agents.iter().filter(|(_, agent)| !agent.fallbacks.is_empty()) {
        let Some(observed) = paired.get(name) else { continue };
        let (role, switch) = RoleChooser { team, snapshot, intent, agent, observed }.choose();
        all.roles.extend(role.map(|role| (name.clone(), role.to_owned())));
        all.switches.extend(switch.map(|switch| (name.clone(), switch)));
    }
    all
}

/// Whether what it was asked is done, so that a role which takes over must not be asked that again.
pub(super) fn has_finished(team: &Team, observed: &ObservedAgent) -> bool {
    !team.is_in_queue(&observed.name) && (observed.last_result().is_some() || observed.awaits_phase_prompt())
}

struct RoleChooser<'a> {
    team: &'a Team,
    snapshot: &'a Snapshot,
    intent: &'a Intent,
    agent: &'a Agent,
    observed: &'a ObservedAgent,
}

impl<'a> RoleChooser<'a> {
    fn choose(&self) -> (Option<&'a str>, Option<Switch>) {
        let (observed, record) = (self.observed, &self.observed.history.record);
        let Some(launch) = observed.launch().filter(|_| !record.is_retired() || self.intent.flags.resume) else {
            return (None, None);
        };
        let current = launch.fallback.as_deref().map(|role| self.agent.fallback(role));
        let (role, spec) = match current {
            None => (None, &self.agent.spec),
            Some(Some(fallback)) => (Some(fallback.role.as_str()), &fallback.spec),
            // An edit has taken its role off the list. That is drift like any other.
            Some(None) => return (None, None),
        };
        let is_asked =
            self.intent.asked.get(&observed.name) == Some(&Ask::Restart) && self.intent.replacing.contains(&launch.id);
        if is_asked || record.wanted().is_some_and(|flags| flags.restart) {
            return (None, role.map(|_| Switch::Back));
        }
        let is_changing = observed.stop().is_some() && record.wanted().is_some();
        if !(observed.is_running() || is_changing || record.is_dormant()) || observed.is_over_budget() {
            return (role, None);
        }
        let is_usable = |spec: &Spec| {
            let account = Account::from(spec);
            self.snapshot.outage_of(&account).is_none() && !self.refused_login().is_some_and(|own| own.covers(&account))
        };
        let others = self.agent.fallbacks.iter().map(|fallback| (Some(fallback.role.as_str()), &fallback.spec));
        let next = [(None, &self.agent.spec)].into_iter().chain(others).find(|(_, spec)| is_usable(spec));
        match (self.obstacle(spec), next) {
            (Some(switch), Some((next, _))) => (next, Some(switch)),
            (_, Some((None, _)))
                if role.is_some()
                    && self.is_between_tasks()
                    && observed.halt().is_none()
                    && observed.mail.urgent.is_none() =>
            {
                (None, Some(Switch::Back))
            }
            _ => (role, None),
        }
    }

    /// The outage of the agent's refused login. It counts for as long as the last turn shows the refusal, since no
    /// login is retried unasked.
    fn refused_login(&self) -> Option<&'a Outage> {
        let is_shown = self.observed.is_login_refused();
        self.observed.outage().filter(|outage| is_shown && outage.cause == RefusalCause::Login)
    }

    /// Why the agent must leave its current role, if it has work that this role's account refuses.
    fn obstacle(&self, spec: &Spec) -> Option<Switch> {
        let observed = self.observed;
        let outage = self.refused_login().or_else(|| self.snapshot.outage_of(&spec.into()))?;
        let switch = if outage.cause == RefusalCause::Login { Switch::Login } else { Switch::Limit };
        let is_refused = switch == Switch::Login && observed.outage() == Some(outage);
        // A turn that still gets answers runs on.
        let is_free = is_refused || !observed.may_be_in_turn() || observed.waits_in_turn();
        let has_work = is_refused
            || observed.halt().is_some()
            || observed.has_prompt_to_paste()
            || (self.team.is_in_queue(&observed.name) && self.is_between_tasks());
        (is_free && has_work).then_some(switch)
    }

    fn is_between_tasks(&self) -> bool {
        let observed = self.observed;
        if let Some(backlog) = self.snapshot.backlog_for(self.team, &observed.name) {
            return !backlog.record.has_told(&observed.name);
        }
        let rests =
            matches!(observed.presence, Presence::Running(Activity::Ready) | Presence::Gone | Presence::Ended(_));
        let is_done =
            observed.result().is_some() || observed.awaits_phase_prompt() || observed.history.record.is_dormant();
        is_done && (observed.is_being_stopped() || (rests && !observed.has_background_job))
    }
}
