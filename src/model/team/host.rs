//! Other machines that agents run on.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::Team;
use crate::base::names::{AgentName, HostName, Location, TeamName};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Host {
    #[serde(flatten)]
    pub route: Route,
    /// The path of `ensemble` there, if it is not on PATH.
    pub ensemble: Option<String>,
    /// The prefix that gives a command a terminal, if `exec` cannot be made to.
    pub attach: Option<Vec<String>>,
    /// Where a prefix is run: the manifest's folder. A plan for review has none.
    pub folder: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Route {
    Ssh(String),
    Exec(Vec<String>),
}

impl Team {
    pub fn location_of(&self, agent: &AgentName) -> Location {
        self.agents.get(agent)?.spec.host.clone()
    }

    pub fn hosts_in_use(&self) -> BTreeSet<&HostName> {
        self.agents.values().filter_map(|agent| agent.spec.host.as_ref()).collect()
    }

    /// What a host is told of the team: its own agents, and of the others only their names and kinds.
    pub fn as_told_to(&self, host: &HostName) -> Team {
        let mut team = Team {
            agents: self.agents.clone(),
            kinds: self.kinds.clone(),
            socket: self.socket.clone(),
            watchdog: self.watchdog.clone(),
            phases: self.phases.clone(),
            worktree: super::Worktrees { base: Some(received_ref(&self.name)), ..self.worktree.clone() },
            ..Team::empty(self.name.clone(), self.manifest.clone())
        };
        for agent in team.agents.values_mut().filter(|agent| agent.spec.host.as_ref() != Some(host)) {
            (agent.brief, agent.spec) = (None, super::Spec { kind: agent.spec.kind.take(), ..Default::default() });
            agent.fallbacks.clear();
        }
        let ids = team.agents.values().flat_map(|agent| agent.spec.role.content_ids());
        team.contents = ids.filter_map(|id| Some((id.clone(), self.contents.get(id)?.clone()))).collect();
        team.phases.values_mut().for_each(|phase| (phase.prompt, phase.check) = (None, None));
        team
    }
}

pub const RECEIVED_REFS: &str = "refs/ensemble/received";

/// On a host: the last commit that it was sent. A worktree there is made from that.
pub fn received_ref(team: &TeamName) -> String {
    format!("{RECEIVED_REFS}/{team}")
}
