//! What a team has used: by agent, by task and over time. It is stored whole, with the meters, so that nothing is
//! counted twice or left out, whenever a process dies.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Usage;
use super::meter::{Meter, Reading, Spend};
use crate::base::names::{AgentName, TaskId};
use crate::base::time::Time;

/// A slot of a timeline spans at most its age divided by this, so a timeline grows with the logarithm of its length.
const RESOLUTION: u32 = 32;
const SHORTEST_SLOT: Duration = Duration::from_millis(500);
/// No budget's window is longer.
const KEPT: Duration = Duration::from_secs(366 * 24 * 3600);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct UsageLog {
    /// The id that the team had when this was stored, and when it last started fresh.
    pub team_id: String,
    pub began: Time,
    pub agents: BTreeMap<AgentName, AgentUsage>,
    pub tasks: BTreeMap<TaskId, TaskUsage>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct AgentUsage {
    pub meter: Meter,
    /// Since the team's fresh start. `None` if it has had no program whose usage can be read.
    pub total: Option<Usage>,
    /// Over all of the team's runs, oldest first.
    pub timeline: Vec<Slot>,
    /// Its latest task or review. The answer that ends a turn may come after the task has moved on.
    pub task: Option<TaskId>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TaskUsage {
    pub usage: Usage,
    /// As its worker last had them.
    pub model: Option<String>,
    pub context_percent: Option<u8>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Slot {
    pub from: Time,
    pub to: Time,
    pub usage: Usage,
}

/// An agent's part in a task.
pub struct TaskRole<'a> {
    pub task: &'a TaskId,
    /// When it was told. `None` if it has yet to be.
    pub since: Option<Time>,
    pub is_worker: bool,
}

impl UsageLog {
    /// The log as a team with this id has it. Only a resume goes on with the earlier team's totals.
    pub fn for_team(mut self, team_id: &str, began: Time, resumes: bool) -> UsageLog {
        if self.team_id == team_id {
            return self;
        }
        if !resumes || self.team_id.is_empty() {
            (self.began, self.tasks) = (began, BTreeMap::new());
            self.agents.retain(|_, agent| !agent.timeline.is_empty());
            for agent in self.agents.values_mut() {
                (agent.total, agent.task) = (None, None);
                // A person may have gone on with these while the team was down.
                agent.meter.conversations.iter_mut().for_each(|conversation| conversation.floor = began);
            }
        }
        UsageLog { team_id: team_id.to_owned(), ..self }
    }

    /// Takes in what an observation has counted. Returns whether that changes anything.
    pub fn take_in(&mut self, name: &AgentName, reading: Reading, role: Option<TaskRole<'_>>, now: Time) -> bool {
        let agent = self.agents.entry(name.clone()).or_default();
        let told = role.as_ref().and_then(|role| Some((role.task, role.since?)));
        let mut is_changed = agent.meter != reading.meter || !reading.spends.is_empty() || agent.total.is_none();
        agent.meter = reading.meter;
        for Spend { at, usage } in &reading.spends {
            if let Some((task, _)) = told.filter(|(_, since)| since <= at) {
                agent.task = Some(task.clone());
            }
            if let Some(task) = &agent.task {
                self.tasks.entry(task.clone()).or_default().usage += usage;
            }
            agent.add((*at).min(now), usage, self.began, now);
        }
        agent.total.get_or_insert_default();
        if let Some(TaskRole { task, is_worker: true, .. }) = role.filter(|role| agent.task.as_ref() == Some(role.task))
            && let Some(own) = agent.meter.conversations.last().and_then(|current| current.own())
            && !reading.spends.is_empty()
        {
            let task = self.tasks.entry(task.clone()).or_default();
            (task.model, task.context_percent) = (own.model.clone(), own.context_percent());
        }
        // What the clock has put in the future would never leave a window.
        for slot in agent.timeline.iter_mut().rev().take_while(|slot| slot.to > now) {
            (slot.from, slot.to, is_changed) = (slot.from.min(now), now, true);
        }
        is_changed
    }

    /// The agent is no longer in the queue, so its usage counts for no task.
    pub fn leave_queue(&mut self, name: &AgentName) {
        if let Some(agent) = self.agents.get_mut(name) {
            agent.task = None;
        }
    }

    /// Returns whether the agent had any usage.
    pub fn rename(&mut self, from: &AgentName, to: &AgentName) -> bool {
        let Some(mut agent) = self.agents.remove(from) else { return false };
        if let Some(earlier) = self.agents.remove(to) {
            if let Some(total) = &earlier.total {
                *agent.total.get_or_insert_default() += total;
            }
            agent.timeline.extend(earlier.timeline);
            agent.timeline.sort_by_key(|slot| slot.to);
        }
        self.agents.insert(to.clone(), agent);
        true
    }

    /// That agent, or all of them.
    fn of<'a>(&'a self, agent: Option<&'a AgentName>) -> impl Iterator<Item = &'a AgentUsage> {
        let (one, all) = (agent.and_then(|name| self.agents.get(name)), agent.is_none().then(|| self.agents.values()));
        one.into_iter().chain(all.into_iter().flatten())
    }

    /// Since the fresh start. `None` if nothing could be counted.
    pub fn total(&self, agent: Option<&AgentName>) -> Option<Usage> {
        let mut totals = self.of(agent).filter_map(|agent| agent.total.as_ref()).peekable();
        totals.peek().is_some().then(|| totals.sum())
    }

    /// The slots that end after `time`, oldest first.
    pub fn slots_after<'a>(&'a self, agent: Option<&'a AgentName>, time: Time) -> Vec<&'a Slot> {
        let recent = |agent: &'a AgentUsage| agent.timeline.iter().rev().take_while(move |slot| slot.to > time);
        let mut slots: Vec<&Slot> = self.of(agent).flat_map(recent).collect();
        slots.sort_by_key(|slot| slot.to);
        slots
    }
}

impl AgentUsage {
    fn add(&mut self, at: Time, usage: &Usage, began: Time, now: Time) {
        *self.total.get_or_insert_default() += usage;
        let place = self.timeline.partition_point(|slot| slot.to <= at);
        self.timeline.insert(place, Slot { from: at, to: at, usage: usage.clone() });
        self.timeline.retain(|slot| now.since(slot.to) < KEPT);
        self.timeline.dedup_by(|later, earlier| {
            let is_short = later.to.since(earlier.from) <= (now.since(later.to) / RESOLUTION).max(SHORTEST_SLOT);
            let merges = is_short && (earlier.to < began) == (later.to < began);
            if merges {
                earlier.to = later.to;
                earlier.usage += &later.usage;
            }
            merges
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::usage::{Prices, Tokens};

    fn spend(log: &mut UsageLog, at: i64, role: Option<TaskRole<'_>>) {
        let usage = Usage { reported: Tokens { input: 1, ..Tokens::default() }, ..Usage::default() };
        let reading = Reading { spends: vec![Spend { at: Time(at), usage }], ..Reading::default() };
        log.take_in(&AgentName::parse("a").unwrap(), reading, role, Time(at));
    }

    fn tokens<'a>(all: impl IntoIterator<Item = &'a Usage>) -> u64 {
        all.into_iter().sum::<Usage>().amount(&Prices::default()).tokens
    }

    #[test]
    fn a_week_of_answers_stays_small_and_a_window_errs_by_little_and_only_upwards() {
        let (mut log, minute) = (UsageLog::default(), 60_000);
        (1..=7 * 1440).for_each(|at| spend(&mut log, at * minute, None));
        assert!(log.slots_after(None, Time(0)).len() < 400);
        let day = tokens(log.slots_after(None, Time(6 * 1440 * minute)).iter().map(|slot| &slot.usage));
        assert!((1440..1490).contains(&day), "{day}");
        assert_eq!(tokens(&log.total(None)), 7 * 1440);
    }

    #[test]
    fn a_fresh_start_ends_the_totals_and_keeps_the_timeline() {
        let mut log = UsageLog::default().for_team("one", Time(0), false);
        spend(&mut log, 1000, None);
        assert_eq!(tokens(&log.clone().for_team("two", Time(2000), true).total(None)), 1);
        let fresh = log.for_team("two", Time(2000), false);
        assert_eq!((fresh.total(None), fresh.slots_after(None, Time(0)).len()), (None, 1));
    }

    #[test]
    fn an_answer_from_before_the_next_task_was_given_counts_for_the_last() {
        let (mut log, [one, two]) = (UsageLog::default(), ["one", "two"].map(|id| TaskId::parse(id).unwrap()));
        let role = |task, since: Option<i64>| Some(TaskRole { task, since: since.map(Time), is_worker: true });
        spend(&mut log, 10, role(&one, Some(5)));
        spend(&mut log, 20, role(&two, None));
        spend(&mut log, 30, role(&two, Some(35)));
        spend(&mut log, 40, role(&two, Some(35)));
        assert_eq!([&one, &two].map(|id| tokens([&log.tasks[id].usage])), [3, 1]);
    }
}
