//! The planner: from the desired team and a snapshot to actions. It does no I/O, and is told the time.

mod action;
mod delivery;
pub mod ideal;
mod lifecycle;
pub mod mail;
pub mod notices;
pub mod phases;
mod placement;
mod updates;
pub mod upkeep;
pub mod verdict;
pub mod watchdog;
pub mod work;

#[cfg(test)]
mod tests;

use std::collections::{HashMap, HashSet};

use crate::base::names::AgentName;
use crate::base::time::Time;
use crate::observe::{Life, Seen, Snapshot};
use crate::state::course::Course;
use crate::team::Team;
pub use action::*;
pub use placement::cramped;

/// The planner's inputs, with each desired agent paired with what runs under its name.
struct Inputs<'a> {
    team: &'a Team,
    snapshot: &'a Snapshot,
    now: Time,
    request: &'a Request,
    seen: HashMap<&'a AgentName, &'a Seen>,
    /// Since when every agent has been quiet.
    quiet_since: Option<Time>,
    /// The course that the plan leads to.
    course: Option<&'a Course>,
}

pub fn plan(team: &Team, snapshot: &Snapshot, now: Time, request: &Request) -> Plan {
    let quiet_since = watchdog::team_quiet_since(snapshot);
    let passage = phases::passage(team, snapshot, now, request);
    let course =
        passage.as_ref().map(|passage| &passage.course).or(snapshot.course_now()).filter(|_| !team.phases.is_empty());
    let inputs = Inputs { team, snapshot, now, request, seen: pair(team, snapshot), quiet_since, course };
    let layout = team.layout(inputs.size(), course.map(|course| &*course.phase));
    let mut launches = lifecycle::launches(&inputs, &layout);
    let kills = lifecycle::kills(&inputs);
    let mut plan = placement::place(&inputs, &layout, &launches, &kills);
    let arranges = std::mem::take(&mut plan.actions);

    for (name, agent) in team.agents.iter().filter(|(name, _)| !inputs.is_unknown(name)) {
        let (seen, launch) = (inputs.seen.get(name).copied(), launches.remove(name));
        let deliver = delivery::deliver(&inputs, name, agent, launch.as_ref());
        let steps = lifecycle::want(&inputs, seen, launch.as_ref())
            .into_iter()
            .chain(seen.and_then(|seen| delivery::step(&inputs, seen, agent, launch.as_ref())));
        let steps = steps.chain(seen.and_then(|seen| notices::notice(&inputs, seen)));
        let steps = steps.chain(seen.and_then(|seen| notices::done(&inputs, seen)));
        let steps = steps.chain(
            seen.filter(|_| launch.is_none() && deliver.is_none()).and_then(|seen| watchdog::step(&inputs, seen)),
        );
        let steps = steps.chain(seen.filter(|seen| seen.lacks_header).map(|_| Step::RestoreHeader));
        plan.steps.extend(steps.map(|step| (name.clone(), step)));
        plan.actions.extend(
            seen.filter(|seen| seen.name != *name)
                .map(|seen| Action::Rename { from: seen.name.clone(), to: name.clone() }),
        );
        let prompt = delivery::prompt(&inputs, name, launch.as_ref());
        plan.actions.extend(launch.map(Action::Launch).into_iter().chain(deliver.map(Action::Deliver)).chain(prompt));
    }
    let strangers = snapshot.agents.values().filter(|seen| {
        seen.history.record.adopted && seen.pane.is_some() && !kills.iter().any(|kill| kill.agent == seen.name)
    });
    plan.adopted = strangers.clone().map(|seen| seen.name.clone()).collect();
    plan.steps.extend(strangers.filter(|seen| seen.stale_mark).map(|seen| (seen.name.clone(), Step::Mark)));
    let sweeps = request.closing || passage.as_ref().is_some_and(|passage| passage.from.is_some());
    let swept = snapshot.helpers.iter().filter(|_| sweeps).cloned().map(Action::Sweep);
    plan.actions.extend(kills.into_iter().map(Action::Kill).chain(swept).chain(arranges));
    plan.phase = course.map(|course| course.phase.clone());
    let updates = updates::updates(&inputs, &plan);
    plan.actions.extend(updates);
    plan.expires = request.is_supervisor() && watchdog::is_out_of_time(team, snapshot, now);
    Plan { passage, ..plan }
}

/// Adding `count` keeps the running agent as the first copy, and removing it keeps the first copy.
fn pair<'a>(team: &'a Team, snapshot: &'a Snapshot) -> HashMap<&'a AgentName, &'a Seen> {
    let present =
        |name: &str| snapshot.agents.get(name).filter(|seen| seen.pane.is_some() || !seen.history.record.retired);
    let was_copy = |name: &str| {
        snapshot.stored.as_ref().is_none_or(|stored| stored.agents.get(name).is_none_or(|agent| agent.group.is_some()))
    };
    let mut taken = HashSet::new();
    let pairs = team.agents.iter().filter_map(|(name, agent)| {
        let seen = present(name).or_else(|| {
            let earlier = match &agent.group {
                Some(group) => Some(group.to_string()).filter(|group| **name == format!("{group}-1")),
                None => Some(format!("{name}-1")).filter(|copy| was_copy(copy)),
            };
            present(
                &earlier
                    .filter(|earlier| !team.agents.contains_key(earlier.as_str()) && taken.insert(earlier.clone()))?,
            )
        });
        Some((name, seen.or(snapshot.agents.get(name))?))
    });
    pairs.collect()
}

impl Inputs<'_> {
    /// `start` and `restart` count until the agent has been launched, by this run or by the supervisor. One that has
    /// had to wait is remembered in the record.
    fn ask(&self, seen: &Seen) -> Option<Ask> {
        let is_open = |ask: &Ask| {
            *ask == Ask::Stop || seen.launch().is_none_or(|launch| self.request.replacing.contains(&launch.id))
        };
        let remembered =
            seen.history.record.wanted.map(|wanted| if wanted.restart { Ask::Restart } else { Ask::Start });
        self.request
            .asked
            .get(&seen.name)
            .copied()
            .filter(is_open)
            .or(remembered)
            .or(self.is_woken(&seen.name, Some(seen)).then_some(Ask::Start))
    }

    /// Whether the agent is to have no pane, though it is in the team.
    fn is_stopping(&self, seen: &Seen) -> bool {
        self.is_dormant(&seen.name)
            || self
                .ask(seen)
                .map_or(seen.history.record.stopped && !seen.history.record.retired, |ask| ask == Ask::Stop)
    }

    /// Nothing is done to an agent that cannot be seen.
    fn is_unknown(&self, name: &AgentName) -> bool {
        self.seen.get(name).is_some_and(|seen| seen.life == Life::Unknown)
    }

    fn size(&self) -> crate::team::layout::Size {
        self.team.grid.size.unwrap_or(self.snapshot.size)
    }
}
