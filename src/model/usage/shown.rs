//! Usage as people are shown it. It is stored with the summary of a team that goes down.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};

use super::log::UsageLog;
use super::meter::Tally;
use super::{Amount, Prices, Usage};
use crate::base::names::{AgentName, TaskId};
use crate::base::time::Time;
use crate::model::snapshot::{ObservedAgent, Snapshot};
use crate::model::team::Team;

/// A chart has a line for the team, and one for each of the agents that have used most.
const CHARTED_AGENTS: usize = 6;
const CHART_STEPS: i64 = 120;

/// What an agent or a task has used, and with which model.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Consumption {
    /// As its program names it, else as it was declared.
    pub model: Option<String>,
    /// How full the conversation's context window is. Null if its size is unknown.
    pub context_percent: Option<u8>,
    /// Since the team's last fresh start, subagents included. Null if it cannot be read.
    pub usage: Option<Amount>,
}

/// The running total of an agent, or of the team.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Series {
    pub agent: Option<AgentName>,
    pub points: Vec<(Time, Amount)>,
}

impl Snapshot {
    pub fn consumption(&self, team: &Team, name: &AgentName) -> Consumption {
        let observed = self.agents.get(name);
        let tally = observed.and_then(|observed| self.tally_of(observed));
        let launched = observed.and_then(|observed| observed.launch()?.spec.as_ref());
        let declared = || launched.or(team.agents.get(name).map(|agent| &agent.spec))?.model.clone();
        Consumption {
            model: tally.and_then(|tally| tally.model.clone()).or_else(declared),
            context_percent: tally.and_then(Tally::context_percent),
            usage: self.usage.amount(Some(name), &team.prices),
        }
    }

    /// The agent's current transcript, as it was last counted.
    fn tally_of(&self, observed: &ObservedAgent) -> Option<&Tally> {
        let current = self.usage.agents.get(&observed.name)?.meter.conversations.last()?.own();
        current.filter(|tally| Some(&tally.file) == observed.transcript())
    }
}

impl UsageLog {
    pub fn amount(&self, agent: Option<&AgentName>, prices: &Prices) -> Option<Amount> {
        self.total(agent).map(|usage| usage.amount(prices))
    }

    pub fn of_task(&self, id: &TaskId, prices: &Prices) -> Option<Consumption> {
        let task = self.tasks.get(id)?;
        Some(Consumption {
            model: task.model.clone(),
            context_percent: task.context_percent,
            usage: Some(task.usage.amount(prices)),
        })
    }

    /// The team's comes first. Empty if nothing has been used.
    pub fn series(&self, prices: &Prices, now: Time) -> Vec<Series> {
        let used = |name| Some((name, self.amount(Some(name), prices)?.tokens)).filter(|(_, tokens)| *tokens > 0);
        let mut agents: Vec<(&AgentName, u64)> = self.agents.keys().filter_map(used).collect();
        agents.sort_by_key(|(_, tokens)| Reverse(*tokens));
        let step = |at: Time| (at.0 - self.began.0).saturating_mul(CHART_STEPS) / (now.0 - self.began.0).max(1);
        let series = |agent: Option<&AgentName>| {
            let (slots, mut total) = (self.slots_after(agent, self.began), Usage::default());
            let points = slots.chunk_by(|one, next| step(one.to) == step(next.to)).filter_map(|chunk| {
                chunk.iter().for_each(|slot| total += &slot.usage);
                Some((chunk.last()?.to, total.amount(prices)))
            });
            Series { agent: agent.cloned(), points: points.collect() }
        };
        let lines = [None].into_iter().chain(agents.iter().take(CHARTED_AGENTS).map(|(name, _)| Some(*name)));
        lines.map(series).filter(|series| !series.points.is_empty()).collect()
    }
}
