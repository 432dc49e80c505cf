//! How usage limits, temporary errors and budgets keep an agent from working.

use std::time::Duration;

use super::message::Rank;
use super::outage::{Account, Outage};
use super::pause::{Halt, HaltCause, Pause};
use super::refusal::RefusalCause;
use super::snapshot::{ObservedAgent, Presence, Snapshot};
use super::team::Team;
use super::team::budget::OnLimit;

use crate::base::time::Time;

/// For how long between `from` and `now` at least one of these agents was kept from working.
pub fn time_lost<'a>(agents: impl Iterator<Item = &'a ObservedAgent>, from: Time, now: Time) -> Duration {
    let mut spans = Vec::new();
    for observed in agents {
        let lost = &observed.history.record.lost_time;
        spans.extend(lost.spans(observed.held_up_since(now), now));
    }
    spans.sort();
    let (mut total, mut counted) = (Duration::ZERO, from);
    for (began, ended) in spans {
        total += ended.min(now).since(began.max(counted));
        counted = counted.max(ended);
    }
    total
}

impl ObservedAgent {
    /// The outage that this agent has run into on its current account.
    pub fn outage(&self) -> Option<&Outage> {
        let account = self.launch()?.spec.as_ref().map(Account::from);
        self.history.record.outages.iter().find(|outage| account.as_ref().is_none_or(|account| outage.covers(account)))
    }

    /// That outage, if it is a usage limit.
    pub fn own_limit(&self) -> Option<&Outage> {
        self.outage().filter(|outage| outage.limit().is_some())
    }

    /// Whether the agent's last turn failed with a temporary error that is still being retried.
    pub fn is_retrying(&self) -> bool {
        self.outage().is_some_and(|outage| outage.cause == RefusalCause::Passing && !outage.is_given_up())
    }

    pub fn is_over_budget(&self) -> bool {
        self.pause.is_some_and(Pause::is_budget)
    }

    pub fn halt(&self) -> Option<Halt> {
        self.history.record.halt
    }

    /// Whether the agent's newest turn is for a message from a person or an agent, or resumes such a turn.
    pub fn is_on_message(&self) -> bool {
        let batch = self.history.sent().and_then(|sent| sent.progress.mail);
        batch.is_some_and(|batch| {
            batch.has_only_plain_messages() || (batch.rank == Rank::Nudge && self.history.record.goes_on_with_message)
        })
    }

    /// Whether the agent's turn is still open, but only waits for a limit or an error to pass.
    pub fn waits_in_turn(&self) -> bool {
        self.refusal.as_ref().is_some_and(|refusal| refusal.holds_turn_open())
    }

    /// When the limit on the agent's account ends. `None` during a turn that still gets answers, whatever other agents
    /// have run into.
    pub fn limited_until(&self) -> Option<Time> {
        let is_at_work = self.is_busy_or_blocked() && !self.waits_in_turn();
        match self.pause? {
            Pause::Limit { until, .. } if self.is_running() && !is_at_work => Some(until),
            _ => None,
        }
    }

    /// Since when it has had work that a limit, an error or a budget keeps it from.
    pub fn held_up_since(&self, now: Time) -> Option<Time> {
        let is_paused =
            self.limited_until().is_some() || matches!(self.pause, Some(Pause::Budget(_) | Pause::Retry(_)));
        let since = self.halt().map(|halt| halt.at.min(now)).or(is_paused.then_some(now));
        since.filter(|_| self.result().is_none() && self.presence != Presence::Unknown)
    }

    /// Whether the agent's halted turn is resumed automatically once its pause is over.
    pub fn goes_on_by_itself(&self, team: &Team, is_run: bool) -> bool {
        let waits = || team.on_limit(&self.name, is_run) == OnLimit::Wait;
        self.halt().is_some_and(|halt| !matches!(halt.cause, HaltCause::Limit | HaltCause::Passing) || waits())
    }
}

impl Snapshot {
    /// The limits and refused logins that the team's agents have met. A passing error is only its own agent's.
    pub fn account_outages(&self) -> impl Iterator<Item = (&ObservedAgent, &Outage)> {
        let members = self.agents.values().filter(|observed| !observed.history.record.is_retired());
        members
            .flat_map(|observed| observed.history.record.outages.iter().map(move |outage| (observed, outage)))
            .filter(|(_, outage)| outage.cause != RefusalCause::Passing)
    }

    /// An outage that would refuse a launch on that account now.
    pub fn outage_of(&self, account: &Account<'_>) -> Option<&Outage> {
        self.account_outages().map(|(_, outage)| outage).find(|outage| self.now < outage.due && outage.covers(account))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::names::AgentName;

    #[test]
    fn time_that_several_agents_lose_together_counts_once() {
        let agent = |spans: &[(i64, Option<i64>)]| {
            let mut observed = ObservedAgent::new(AgentName::parse("a").unwrap(), Default::default());
            for (began, ended) in spans {
                observed.history.record.lost_time.begin(Time(*began));
                ended.iter().for_each(|ended| observed.history.record.lost_time.end(Time(*ended)));
            }
            observed
        };
        let agents = [agent(&[(0, Some(20)), (40, Some(60))]), agent(&[(50, Some(70)), (90, None)])];
        assert_eq!(time_lost(agents.iter(), Time(10), Time(100)), Duration::from_millis(10 + 30 + 10));
    }
}
