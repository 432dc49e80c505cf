//! What a team and its agents may use, and what they do at a usage limit.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Team;
use crate::base::names::AgentName;
use crate::base::time::{self, Time, show_duration};
use crate::model::usage::log::UsageLog;
use crate::model::usage::{Amount, Usage, Usd};

const WARNING_PERCENT: u64 = 80;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Budget {
    pub tokens: Option<u64>,
    pub usd: Option<Usd>,
    /// Without it, the budget counts from the team's last fresh start.
    #[serde(with = "time::as_optional_text")]
    pub per: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum OnLimit {
    Wait,
    Hold,
}

/// How one budget stands.
#[derive(Clone, Debug, PartialEq)]
pub struct BudgetState {
    /// `None` for the team's.
    pub agent: Option<AgentName>,
    pub budget: Budget,
    pub used: Amount,
    pub level: Level,
    /// When its window has room again, if it is spent.
    pub frees_at: Option<Time>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Level {
    Within,
    Near,
    Spent,
    /// It is in dollars, and this model has no price. That stops work as if it were spent.
    Uncountable(String),
}

impl OnLimit {
    pub fn word(self) -> &'static str {
        ["wait", "hold"][self as usize]
    }
}

impl fmt::Display for Budget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let amounts: Vec<String> = self
            .tokens
            .map(|most| format!("{most} tokens"))
            .into_iter()
            .chain(self.usd.map(|most| most.to_string()))
            .collect();
        f.write_str(&amounts.join(" and "))?;
        self.per.map_or(Ok(()), |per| write!(f, " per {}", show_duration(per)))
    }
}

impl Budget {
    /// Of whichever of its amounts is used most.
    fn percent(&self, used: Amount) -> u64 {
        let of = |used: u64, most: u64| u128::from(used) * 100 / u128::from(most.max(1));
        let tokens = self.tokens.map(|most| of(used.tokens, most));
        let usd = self.usd.zip(used.usd).map(|(most, used)| of(used.0, most.0));
        tokens.max(usd).map_or(0, |percent| u64::try_from(percent).unwrap_or(u64::MAX))
    }

    fn state(self, team: &Team, agent: Option<&AgentName>, log: &UsageLog, now: Time) -> BudgetState {
        let window = self.per.map(|per| log.slots_after(agent, now - per));
        let usage = match &window {
            Some(slots) => slots.iter().map(|slot| &slot.usage).sum(),
            None => log.total(agent).unwrap_or_default(),
        };
        let level = self.level(team, &usage);
        // From the newest slot back, the first that is too much is the last that has to leave.
        let mut kept = Usage::default();
        let last_to_leave = window.iter().flatten().rev().filter(|_| level.stops_work()).find(|slot| {
            kept += &slot.usage;
            self.level(team, &kept).stops_work()
        });
        let frees_at = last_to_leave.zip(self.per).map(|(slot, per)| slot.to + per);
        BudgetState { agent: agent.cloned(), budget: self, used: usage.amount(&team.prices), level, frees_at }
    }

    fn level(&self, team: &Team, usage: &Usage) -> Level {
        match (self.percent(usage.amount(&team.prices)), self.usd.and(usage.unpriced(&team.prices))) {
            (100.., _) => Level::Spent,
            (_, Some(model)) => Level::Uncountable(model.clone()),
            (WARNING_PERCENT.., _) => Level::Near,
            _ => Level::Within,
        }
    }
}

impl Level {
    pub fn stops_work(&self) -> bool {
        matches!(self, Level::Spent | Level::Uncountable(_))
    }
}

impl BudgetState {
    pub fn percent(&self) -> u64 {
        self.budget.percent(self.used)
    }

    /// Whether that agent's usage counts against this budget.
    pub fn covers(&self, agent: &AgentName) -> bool {
        self.agent.as_ref().is_none_or(|own| own == agent)
    }

    /// Whether this budget keeps that agent from working.
    pub fn stops(&self, agent: &AgentName) -> bool {
        self.level.stops_work() && self.covers(agent)
    }

    /// Such as "1200 of 2000 tokens and $1.50 of $25.00 in 24h".
    fn use_in_words(&self) -> String {
        let Budget { tokens, usd, per } = self.budget;
        let tokens = tokens.map(|most| format!("{} of {most} tokens", self.used.tokens));
        let amounts: Vec<String> =
            tokens.into_iter().chain(usd.map(|most| format!("{} of {most}", self.used.cost()))).collect();
        amounts.join(" and ") + &per.map(|per| format!(" in {}", show_duration(per))).unwrap_or_default()
    }

    pub fn owner(&self) -> String {
        self.agent.as_ref().map_or("the team's budget".to_owned(), |agent| format!("the budget of {agent}"))
    }

    /// How it stands, with what can be done once it stops work.
    pub fn line(&self) -> String {
        let (owner, used) = (self.owner(), self.use_in_words());
        let later = self.frees_at.map(|at| format!(", or wait until {at}")).unwrap_or_default();
        match &self.level {
            Level::Within | Level::Near => format!("{owner} is {}% used: {used}", self.percent()),
            Level::Spent => format!("{owner} is spent: {used}. To go on, raise it and run `ensemble apply`{later}"),
            Level::Uncountable(model) => format!(
                "{owner} cannot be counted, since the cost of {model} is unknown. To go on, add [prices.{model:?}] with \
                 `input` and `output`, and run `ensemble apply`"
            ),
        }
    }
}

impl Team {
    pub fn has_budgets(&self) -> bool {
        self.budget.is_some() || self.agents.values().any(|agent| agent.conduct.budget.is_some())
    }

    pub fn budgets(&self, log: &UsageLog, now: Time) -> Vec<BudgetState> {
        let own = self.agents.iter().map(|(name, agent)| (Some(name), agent.conduct.budget));
        let all = [(None, self.budget)].into_iter().chain(own);
        all.filter_map(|(agent, budget)| Some(budget?.state(self, agent, log, now))).collect()
    }

    pub fn on_limit(&self, name: &AgentName, is_run: bool) -> OnLimit {
        let usual = || if is_run || self.is_in_queue(name) { OnLimit::Wait } else { OnLimit::Hold };
        self.agents.get(name).and_then(|agent| agent.conduct.on_limit).unwrap_or_else(usual)
    }
}
