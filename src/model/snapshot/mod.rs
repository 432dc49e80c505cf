//! What one observation found.

mod agent;
mod tmux_state;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::backlog::ObservedBacklog;
use super::delivery::Stage;
use super::inbox::{Envelope, InboxRecord};
use super::message::MessageId;
use super::pane::Helper;
use super::phase_progress::PhaseProgress;
use super::team::Team;
use super::team::budget::BudgetState;
use super::team::layout::Size;
use super::usage::log::UsageLog;
use crate::base::error::{Error, Exit, Result};
use crate::base::names::{AgentName, HostName, Location};
use crate::base::time::Time;

pub use agent::{Activity, Detail, ObservedAgent, Presence, Resumable, mark_for};
pub use tmux_state::{ObservedWindow, OpenedPane, OwnPane, Session, Squeeze, TmuxState};

#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    /// The time of the observation.
    pub now: Time,
    /// The team as the last `apply` stored it.
    pub stored: Option<Arc<Team>>,
    /// The terminal's size when the team was created.
    pub size: Size,
    /// What this machine's tmux holds, and each host's, or why that is not known.
    pub here: TmuxState,
    pub hosts: BTreeMap<HostName, Result<TmuxState>>,
    /// When the team came up, if it is up.
    pub began: Option<Time>,
    pub is_run: bool,
    /// The team's id, and the progress through its phases that was last stored under this or an earlier one.
    pub team_id: String,
    pub phase_progress: Option<PhaseProgress>,
    pub check: Check,
    /// `None` for a team with no queue.
    pub backlog: Option<ObservedBacklog>,
    pub last_message: MessageId,
    /// When the next event is due to be posted to a webhook.
    pub next_event_at: Option<Time>,
    /// The panes in its session that `[sweep]` would close.
    pub helpers: Vec<Helper>,
    /// For `Intent::message`: its stored stage for each recipient.
    pub followed: Vec<(AgentName, Stage)>,
    pub inbox: InboxRecord,
    /// With what this observation has counted, and whether that differs from what is stored.
    pub usage: UsageLog,
    pub has_new_usage: bool,
    pub budgets: Vec<BudgetState>,
    /// The messages to the user that are above the floor of that record.
    pub to_user: Vec<Envelope>,
    pub agents: BTreeMap<AgentName, ObservedAgent>,
    /// Second panes of an agent, which a crash can leave.
    pub doubles: Vec<ObservedAgent>,
}

/// How much is observed.
#[derive(Clone, Debug, Default)]
pub struct ObserveOptions {
    /// Previews and branches too.
    pub is_detailed: bool,
    /// No message is fetched from a host.
    pub is_dry: bool,
    /// The agents on other hosts than these are left unknown.
    pub only: Option<BTreeSet<HostName>>,
}

/// How far a phase's check has come.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Check {
    #[default]
    Absent,
    Running,
    Ended {
        passed: bool,
        output: String,
    },
}

impl Snapshot {
    pub fn current_phase(&self) -> Option<&PhaseProgress> {
        self.phase_progress.as_ref().filter(|phase_progress| phase_progress.team_id == self.team_id)
    }

    /// The backlog, if the agent is one of the queue's workers or reviewers.
    pub fn backlog_for(&self, team: &Team, agent: &AgentName) -> Option<&ObservedBacklog> {
        self.backlog.as_ref().filter(|_| team.is_in_queue(agent))
    }

    pub fn tmux_state(&self, location: &Location) -> Option<&TmuxState> {
        location.as_ref().map_or(Some(&self.here), |host| self.hosts.get(host)?.as_ref().ok())
    }

    /// This machine's, and that of each host which answered.
    pub fn tmux_states(&self) -> impl Iterator<Item = (Location, &TmuxState)> {
        let hosts = self.hosts.iter().filter_map(|(host, state)| Some((Some(host.clone()), state.as_ref().ok()?)));
        [(None, &self.here)].into_iter().chain(hosts)
    }

    /// The panes that the agent's latest launch has opened.
    pub fn opened_by<'a>(&'a self, observed: &'a ObservedAgent) -> impl Iterator<Item = &'a OpenedPane> {
        let opened = self.tmux_state(&observed.host).into_iter().flat_map(|tmux_state| &tmux_state.opened);
        opened.filter(|pane| observed.launch().is_some_and(|launch| launch.id == pane.launch))
    }

    pub fn tmux_state_mut(&mut self, location: &Location) -> Option<&mut TmuxState> {
        location.as_ref().map_or(Some(&mut self.here), |host| self.hosts.get_mut(host)?.as_mut().ok())
    }

    pub fn is_unreachable(&self, location: &Location) -> bool {
        location.as_ref().is_some_and(|host| self.hosts.get(host).is_some_and(Result::is_err))
    }

    /// The error for each host that could not be observed.
    pub fn faults(&self) -> Vec<Error> {
        self.hosts.values().filter_map(|tmux_state| tmux_state.as_ref().err().cloned()).collect()
    }

    /// Why that agent is unknown, if it is.
    pub fn fault_of(&self, agent: &AgentName) -> Option<Error> {
        let fault = self.hosts.get(self.agents.get(agent)?.host.as_ref()?)?.as_ref().err()?;
        Some(fault.clone().with_exit(Exit::Unproven))
    }

    /// Whether the team has a pane anywhere, or may have.
    pub fn has_panes(&self) -> bool {
        self.all().any(|observed| observed.pane.is_some() || observed.presence == Presence::Unknown)
    }

    /// The agents with a kind that were adopted, and that no manifest declares.
    pub fn adopted(&self) -> impl Iterator<Item = &AgentName> {
        let running = self.agents.values().filter(|observed| observed.kind.is_some() && observed.is_running());
        running.filter(|observed| observed.history.record.is_adopted()).map(|observed| &observed.name)
    }

    pub fn takes_messages(&self, team: &Team, name: &AgentName) -> bool {
        team.agents.get(name).map_or_else(|| self.adopted().any(|own| own == name), |agent| agent.spec.kind.is_some())
    }

    pub fn all(&self) -> impl Iterator<Item = &ObservedAgent> {
        self.agents.values().chain(&self.doubles)
    }
}
