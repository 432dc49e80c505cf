//! What a command or the supervisor wants of the planner.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::action::Plan;
use super::finding::Finding;
use crate::base::names::{AgentName, LaunchId};
use crate::base::time::Time;
use crate::model::launch::LaunchFlags;
use crate::model::message::MessageId;
use crate::model::snapshot::{ObserveOptions, ObservedAgent, Snapshot};
use crate::model::team::Team;
use crate::model::team::spec::Spec;

/// How long a launch that cannot be prepared is tried again. A program is missing for a while as it updates itself.
const PREPARE_RETRY_LIMIT: Duration = Duration::from_secs(40);

#[derive(Clone, Debug, Default)]
pub struct Intent {
    pub scope: Scope,
    pub observe_options: ObserveOptions,
    pub flags: LaunchFlags,
    /// The team that `flags` were given for. They do not cover what another command has changed since.
    pub given: Option<Arc<Team>>,
    /// The agents outside that team which `flags` cover. One that another command has renamed is not among them.
    pub removing: BTreeSet<AgentName>,
    /// For a saved plan: the agents that it launches or kills. It leaves any other drift alone.
    pub only: Option<BTreeSet<AgentName>>,
    /// What `stop`, `start` or `restart` asks for.
    pub asked: BTreeMap<AgentName, Ask>,
    /// The launches that there were when the command began. `asked` and `flags` are about these.
    pub replacing: BTreeSet<LaunchId>,
    /// Nobody is waiting for this run, so its restarts are subject to the budget.
    pub automatic: bool,
    /// `down`: adopted agents go too.
    pub closing: bool,
    pub moves: Option<Move>,
    /// `send`: the verdicts are about this message.
    pub message: Option<MessageId>,
    pub answer: Option<super::answer::Answer>,
    /// The spec of each agent whose launch this run has prepared.
    pub prepared: BTreeMap<AgentName, Spec>,
    /// Agents that this run launched and saw die. That stands, even if the supervisor then restarts them.
    pub died: BTreeMap<AgentName, Finding>,
    /// Agents that have been launched for this run. It launches none twice.
    pub launched: BTreeSet<AgentName>,
    /// Agents for which an action of this run failed, and why. Nothing more is tried for them.
    pub failed: BTreeMap<AgentName, String>,
    /// Those of them whose launch could not be prepared.
    pub unprepared: BTreeSet<AgentName>,
    /// The first and the last of a series of failed tries to prepare an agent's launch. It outlasts `forget_failures`.
    pub failed_tries: BTreeMap<AgentName, (Time, Time)>,
    /// Agents whose delivery's evidence this run no longer waits for.
    pub unproven: BTreeSet<AgentName>,
}

impl Intent {
    /// Carries on with what has been asked for, and changes nothing else.
    pub fn requested() -> Intent {
        Intent { scope: Scope::Requested, ..Intent::default() }
    }

    pub fn supervisor() -> Intent {
        Intent { automatic: true, ..Intent::requested() }
    }

    pub fn is_supervisor(&self) -> bool {
        self.automatic && self.scope == Scope::Requested
    }

    /// Whether an action has failed for the agent, so that it is left alone. A launch that could not be prepared has not
    /// touched it.
    pub fn has_failed_on(&self, agent: &AgentName) -> bool {
        self.failed.contains_key(agent) && !self.unprepared.contains(agent)
    }

    pub fn note_prepared(&mut self, agent: AgentName, spec: Spec) {
        self.failed_tries.remove(&agent);
        self.prepared.insert(agent, spec);
    }

    pub fn note_unprepared(&mut self, agent: AgentName, cause: String, now: Time) {
        let series = self.failed_tries.get(&agent).filter(|(_, last)| now.since(*last) <= PREPARE_RETRY_LIMIT);
        self.failed_tries.insert(agent.clone(), (series.map_or(now, |(first, _)| *first), now));
        self.failed.insert(agent.clone(), cause);
        self.unprepared.insert(agent);
    }

    /// A series of tries is over once its failure is in the agent's record, where a command can clear it.
    pub fn end_stored_series(&mut self, snapshot: &Snapshot) {
        let is_stored = |observed: &ObservedAgent| observed.history.record.launch_failure().is_some();
        self.failed_tries.retain(|name, _| !snapshot.agents.get(name).is_some_and(is_stored));
    }

    /// Whether preparing the agent's launch has failed for longer than `PREPARE_RETRY_LIMIT`.
    pub fn has_tried_long_enough(&self, agent: &AgentName) -> bool {
        self.failed_tries.get(agent).is_some_and(|(first, last)| last.since(*first) > PREPARE_RETRY_LIMIT)
    }

    /// Lets the actions that have failed be tried again.
    pub fn forget_failures(&mut self) {
        self.failed.clear();
        self.unprepared.clear();
    }

    /// Whether any difference of this agent may be acted on.
    pub fn covers(&self, agent: &AgentName) -> bool {
        self.scope == Scope::Everything && self.only.as_ref().is_none_or(|only| only.contains(agent))
    }

    /// Limits the flags to this team, and to the launches that this snapshot has.
    pub fn limit_flags_to(&mut self, team: Arc<Team>, snapshot: &Snapshot, plan: &Plan) {
        self.given = Some(team);
        self.removing = plan.kills().map(|kill| kill.agent.clone()).collect();
        self.replacing = snapshot.all().filter_map(|observed| Some(observed.launch()?.id.clone())).collect();
    }

    /// The flags, if they cover the change that `team` makes to this agent.
    pub fn flags_for(&self, team: &Team, name: &AgentName, observed: Option<&ObservedAgent>) -> LaunchFlags {
        let Some(given) = &self.given else { return self.flags };
        let is_same_spec = match (given.agents.get(name), team.agents.get(name)) {
            (Some(given), Some(agent)) => given.specs().any(|spec| *spec == agent.spec),
            (given, agent) => given.is_none() && agent.is_none(),
        };
        let is_same_change = is_same_spec
            && (given.agents.contains_key(name) || self.removing.contains(name))
            && team.phases.keys().all(|phase| given.is_in(phase, name) == team.is_in(phase, name));
        let is_same_launch =
            observed.and_then(ObservedAgent::launch).is_none_or(|launch| self.replacing.contains(&launch.id));
        if is_same_change && is_same_launch { self.flags } else { LaunchFlags::default() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ask {
    Stop,
    Start,
    Restart,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Scope {
    /// Every difference: `apply` and `down`.
    #[default]
    Everything,
    /// Only what has already been asked for. Drift and held-back kills wait for the next `apply`.
    Requested,
}

/// What `phase next|NAME` asks for.
#[derive(Clone, Debug)]
pub struct Move {
    /// The entry that the user saw. Once the team has left it, nothing more is asked.
    pub from: u32,
    /// `None` is past the last phase.
    pub to: Option<String>,
    pub closes_at_once: bool,
}
