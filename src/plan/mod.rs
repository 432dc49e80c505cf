//! The planner: from the desired team and a snapshot to actions. It does no I/O, and is told the time.

mod action;
pub mod answer;
pub mod backlog;
mod delivery;
mod fallback;
mod finding;
pub mod ideal;
pub mod inbox;
mod intent;
mod interrupt;
mod labels;
mod lifecycle;
mod limit_items;
mod limits;
pub mod messages;
pub mod notices;
mod opened_panes;
pub mod phases;
mod placement;
pub mod requeue;
mod resize;
pub mod scale;
mod stop;
mod updates;
pub mod verdict;
mod wake;
pub mod watchdog;
pub mod widening;
pub mod work;

#[cfg(test)]
mod launch_tests;
#[cfg(test)]
mod tests;

use std::collections::{HashMap, HashSet};

use crate::base::names::AgentName;
use crate::base::time::Time;
use crate::model::phase_progress::PhaseProgress;
use crate::model::snapshot::{ObservedAgent, Presence, Snapshot};
use crate::model::stop::StopPurpose;
use crate::model::team::Team;
use crate::model::team::layout::Size;

pub use action::*;
pub use intent::{Ask, Intent, Move, Scope};

/// The planner's inputs, with each desired agent paired with what runs under its name.
struct Inputs<'a> {
    /// With the fallbacks that its agents are to run as, and without.
    team: &'a Team,
    declared: &'a Team,
    fallbacks: &'a Fallbacks,
    snapshot: &'a Snapshot,
    now: Time,
    intent: &'a Intent,
    observed: HashMap<&'a AgentName, &'a ObservedAgent>,
    /// Since when every agent has been quiet.
    quiet_since: Option<Time>,
    /// Where the plan leaves the team in its phases.
    phase_progress: Option<&'a PhaseProgress>,
    backlog: &'a backlog::BacklogPlan,
}

pub fn plan(team: &Team, snapshot: &Snapshot, now: Time, intent: &Intent) -> Plan {
    let quiet_since = watchdog::team_quiet_since(team, snapshot);
    let transition = phases::transition(team, snapshot, now, intent);
    let phase_progress = transition
        .as_ref()
        .map(|transition| &transition.phase_progress)
        .or(snapshot.current_phase())
        .filter(|_| !team.phases.is_empty());
    let observed = pair(team, snapshot);
    let fallbacks = fallback::choose(team, snapshot, &observed, intent);
    let backlog = backlog::plan(team, snapshot, now, intent, &fallbacks);
    let (declared, in_effect) = (team, team.with_fallbacks(&fallbacks.roles));
    let team = in_effect.as_ref().unwrap_or(declared);
    let inputs = Inputs {
        team,
        declared,
        fallbacks: &fallbacks,
        snapshot,
        now,
        intent,
        observed,
        quiet_since,
        phase_progress,
        backlog: &backlog,
    };
    let layout = team.layout(inputs.size(), phase_progress.map(|phase_progress| &*phase_progress.phase));
    let mut launches = lifecycle::launches(&inputs, &layout);
    let mut kills = lifecycle::kills(&inputs);
    let prerequisites = stop::prerequisites(&inputs, &mut launches, &mut kills);
    let mut plan = placement::place(&inputs, &layout, &launches, &kills);
    let arranges = std::mem::take(&mut plan.actions);
    (plan.steps, plan.preparations) = (prerequisites.steps, prerequisites.preparations);

    for (name, agent) in team.agents.iter().filter(|(name, _)| !inputs.is_unknown(name)) {
        let (observed, launch) = (inputs.observed.get(name).copied(), launches.remove(name));
        let deliver = delivery::deliver(&inputs, name, agent, launch.as_ref());
        let kill = kills.iter().find(|kill| kill.agent == *name && kill.why != Why::Double);
        let mut steps = Vec::from_iter(lifecycle::want(&inputs, name, observed, launch.as_ref()));
        if let Some(observed) = observed {
            steps.extend(delivery::step(&inputs, observed, Some(agent), launch.as_ref(), kill));
            steps.extend(notices::notice(&inputs, observed));
            steps.extend(notices::done(&inputs, observed));
            if launch.is_none() && deliver.is_none() {
                steps.extend(watchdog::step(&inputs, observed));
            }
            steps.extend(limits::clock_step(&inputs, observed));
            if observed.lacks_header {
                steps.push(Step::RestoreHeader);
            }
            if observed.name != *name {
                plan.actions.push(Action::Rename { from: observed.name.clone(), to: name.clone() });
            }
        }
        plan.steps.extend(steps.into_iter().map(|step| (name.clone(), step)));
        let prompt = delivery::prompt(&inputs, name, launch.as_ref());
        plan.actions.extend(launch.map(Action::Launch).into_iter().chain(deliver.map(Action::Deliver)).chain(prompt));
    }
    let adopted = snapshot.agents.values().filter(|observed| {
        observed.history.record.is_adopted()
            && observed.pane.is_some()
            && !kills.iter().any(|kill| kill.agent == observed.name)
    });
    plan.adopted = adopted.clone().map(|observed| observed.name.clone()).collect();
    for observed in adopted.filter(|observed| !inputs.observed.values().any(|paired| paired.name == observed.name)) {
        let steps = [
            delivery::step(&inputs, observed, None, None, None),
            notices::notice(&inputs, observed),
            notices::done(&inputs, observed),
        ];
        plan.steps.extend(steps.into_iter().flatten().map(|step| (observed.name.clone(), step)));
    }
    let sweeps = intent.closing || transition.as_ref().is_some_and(|transition| transition.from.is_some());
    let swept = snapshot.helpers.iter().filter(|_| sweeps).cloned().map(Action::Sweep);
    plan.actions.extend(kills.into_iter().map(Action::Kill).chain(swept).chain(arranges));
    plan.phase = phase_progress.map(|phase_progress| phase_progress.phase.clone());
    let updates = updates::updates(&inputs, &plan);
    plan.actions.extend(updates);
    if intent.scope == Scope::Everything && !intent.automatic && !intent.closing {
        plan.actions.extend(backlog::actions::actions(declared, snapshot, &backlog));
    }
    (plan.backlog, plan.fallbacks) = (backlog.clone(), fallbacks.clone());
    plan.expires = intent.is_supervisor() && watchdog::is_out_of_time(team, snapshot, now);
    add_inbox(&inputs, &mut plan);
    Plan { transition, ..plan }
}

/// The items, and all that follows from them.
fn add_inbox(inputs: &Inputs<'_>, plan: &mut Plan) {
    plan.items = inbox::items(inputs.team, inputs.snapshot, plan, inputs.now);
    plan.relabels = labels::relabels(inputs, plan);
    if inputs.intent.is_supervisor() {
        plan.inbox_floor = inbox::floor(inputs.snapshot, &plan.items);
        let announcements = notices::announcements(inputs, &plan.items);
        plan.steps.extend(announcements);
    }
    if let Some(answer) = &inputs.intent.answer
        && let observed = inputs.snapshot.agents.get(&answer.agent)
        && let answer::Progress::Type(stroke, keyed) = answer.progress(observed, inputs.now)
    {
        plan.steps.retain(|(name, step)| *name != answer.agent || !matches!(step, Step::Mark | Step::Trust(_)));
        plan.steps.push((answer.agent.clone(), Step::Key(stroke, keyed)));
    }
}

/// Adding `count` keeps the running agent as the first copy, and removing it keeps the first copy.
fn pair<'a>(team: &'a Team, snapshot: &'a Snapshot) -> HashMap<&'a AgentName, &'a ObservedAgent> {
    let present = |name: &str| {
        snapshot.agents.get(name).filter(|observed| observed.pane.is_some() || !observed.history.record.is_retired())
    };
    let was_copy = |name: &str| {
        snapshot.stored.as_ref().is_none_or(|stored| stored.agents.get(name).is_none_or(|agent| agent.group.is_some()))
    };
    let mut taken = HashSet::new();
    let pairs = team.agents.iter().filter_map(|(name, agent)| {
        let observed = present(name).or_else(|| {
            let earlier = match &agent.group {
                Some(group) => Some(group.to_string()).filter(|group| **name == format!("{group}-1")),
                None => Some(format!("{name}-1")).filter(|copy| was_copy(copy)),
            };
            present(
                &earlier
                    .filter(|earlier| !team.agents.contains_key(earlier.as_str()) && taken.insert(earlier.clone()))?,
            )
        });
        Some((name, observed.or(snapshot.agents.get(name))?))
    });
    pairs.collect()
}

impl Inputs<'_> {
    /// `stop`, `start` and `restart` count until the agent has been launched, by this run or by the supervisor. One that has
    /// had to wait is remembered in the record.
    fn ask(&self, observed: &ObservedAgent) -> Option<Ask> {
        let is_open = observed.launch().is_none_or(|launch| self.intent.replacing.contains(&launch.id));
        let remembered =
            observed.history.record.wanted().map(|wanted| if wanted.restart { Ask::Restart } else { Ask::Start });
        let asked = if is_open { self.intent.asked.get(&observed.name).copied() } else { None };
        asked.or(remembered).or(self.is_woken(&observed.name, Some(observed)).then_some(Ask::Start))
    }

    /// Whether the agent is to have no pane, though it is in the team.
    fn is_stopping(&self, observed: &ObservedAgent) -> bool {
        self.is_dormant(&observed.name)
            || self.is_leaving(observed)
            || self.ask(observed).map_or(observed.history.record.is_stopped(), |ask| ask == Ask::Stop)
    }

    /// Whether a `down` has begun to remove the agent, and no later command wants it back.
    fn is_leaving(&self, observed: &ObservedAgent) -> bool {
        observed.history.record.is_closing()
            && observed.stop().is_some_and(|stop| stop.purpose == StopPurpose::Remove)
            && !self.intent.covers(&observed.name)
            && self.ask(observed).is_none()
    }

    /// The queue's wish to start the agent anew. One with no pane is left to whoever brings panes back.
    fn fresh_start(&self, name: &AgentName) -> Option<backlog::FreshStart> {
        let (start, observed) = (self.backlog.restarts.get(name)?, self.observed.get(name)?);
        let is_possible =
            observed.pane.is_some() || (self.intent.is_supervisor() && self.has_lost_queue_pane(observed));
        (is_possible && observed.presence != Presence::Unknown && !self.is_stopping(observed)).then_some(*start)
    }

    /// Whether it works for the queue, and has lost its pane while the team's session goes on.
    fn has_lost_queue_pane(&self, observed: &ObservedAgent) -> bool {
        self.team.is_in_queue(&observed.name)
            && !observed.history.record.is_retired()
            && self.snapshot.tmux_state(&observed.host).is_some_and(|state| !state.windows.is_empty())
    }

    /// Nothing is done to an agent that cannot be seen.
    fn is_unknown(&self, name: &AgentName) -> bool {
        self.observed.get(name).is_some_and(|observed| observed.presence == Presence::Unknown)
    }

    fn size(&self) -> Size {
        self.team.grid.size.unwrap_or(self.snapshot.size)
    }
}
