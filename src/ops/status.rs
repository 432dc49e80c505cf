//! `status`: one team as it is. It takes no lock, and changes nothing.

use std::path::PathBuf;

use super::Watcher;
use super::select::{Opened, Target};
use crate::base::error::{Error, Exit, Result};
use crate::base::names::{AgentName, PaneId, TeamName};
use crate::base::time::Time;
use crate::observe::{Activity, Life, Seen, State, observe};
use crate::state::record::{Delivery, Stage};
use crate::state::{Card, Ledger, TeamDir};
use crate::team::Team;

pub struct TeamStatus {
    pub name: TeamName,
    pub up: bool,
    pub manifest: Option<PathBuf>,
    pub session: Option<String>,
    pub agents: Vec<AgentStatus>,
    /// Why tmux could not be observed.
    pub fault: Option<Error>,
}

pub struct AgentStatus {
    pub name: AgentName,
    pub kind: Option<String>,
    pub state: State,
    pub pane: Option<PaneId>,
    pub pid: Option<i32>,
    pub conversation: Option<String>,
    pub delivery: Option<Stage>,
    pub restarts: u32,
    pub notes: Vec<String>,
}

impl TeamStatus {
    pub fn exit(&self) -> Exit {
        if self.fault.is_some() { Exit::Unproven } else { Exit::Done }
    }
}

pub fn status(target: &Target, watcher: &mut dyn Watcher) -> Result<TeamStatus> {
    let down = TeamStatus {
        name: target.name.clone(),
        up: false,
        manifest: target.manifest.clone(),
        session: None,
        agents: Vec::new(),
        fault: None,
    };
    let dir = TeamDir::of(&target.name)?;
    let observed = target.open(None, watcher).and_then(|opened| {
        let Some(Opened { mut site, team, listing }) = opened else { return Ok(None) };
        Ok(Some((observe(&mut site, &team, listing, Time::now())?, team)))
    });
    match observed {
        Ok(None) if target.manifest.is_none() && Card::read(&dir)?.is_none() => Err(target.not_running()),
        Ok(None) => Ok(down),
        Ok(Some((snapshot, team))) => {
            let others = snapshot
                .agents
                .values()
                .filter(|seen| seen.pane.is_some() && !team.agents.contains_key(&seen.name))
                .map(|seen| &seen.name);
            let agents = team
                .agents
                .keys()
                .chain(others)
                .map(|name| agent_status(name, &team, snapshot.agents.get(name)))
                .collect();
            let session = snapshot.session.map(|session| session.name);
            Ok(TeamStatus { up: true, manifest: Some(team.manifest.to_path_buf()), session, agents, ..down })
        }
        // A failed query is unknown, never absent.
        Err(fault) => {
            let up = Card::read(&dir)?.is_some_and(|card| card.up);
            let team = Ledger::read(&dir)?.generation()?.filter(|_| up).map(|generation| generation.team);
            let unknown = |team: &Team, name| AgentStatus { state: State::Unknown, ..agent_status(name, team, None) };
            let agents = team.iter().flat_map(|team| team.agents.keys().map(|name| unknown(team, name))).collect();
            Ok(TeamStatus { up, agents, fault: Some(fault), ..down })
        }
    }
}

fn agent_status(name: &AgentName, team: &Team, seen: Option<&Seen>) -> AgentStatus {
    let declared = team.agents.get(name).and_then(|agent| agent.spec.kind.clone());
    let seen =
        seen.filter(|seen| seen.pane.is_some() || !seen.history.record.retired || seen.history.record.wanted.is_some());
    let pane = seen.and_then(|seen| seen.pane.as_ref());
    AgentStatus {
        name: name.clone(),
        kind: seen.and_then(Seen::launch).map_or(declared, |launch| launch.kind.clone()),
        state: seen.map_or(State::Starting, |seen| seen.state(Time::now())),
        pane: pane.map(|pane| pane.id),
        pid: pane.filter(|_| seen.is_some_and(Seen::is_running)).map(|pane| pane.pid),
        conversation: seen.and_then(|seen| Some(seen.history.record.conversation.as_ref()?.id.clone())),
        delivery: seen.and_then(|seen| seen.history.live().next_back()).map(Delivery::stage),
        restarts: seen.map_or(0, |seen| seen.history.record.restarts),
        notes: seen.map(notes).unwrap_or_default(),
    }
}

fn notes(seen: &Seen) -> Vec<String> {
    let of_life = match (seen.life, seen.ending()) {
        (_, Some(ending)) => Some(ending.to_string()),
        (Life::Gone, _) if seen.history.record.wanted.is_some() => Some("waits for the agents in its `after`".into()),
        (Life::Gone, _) => Some("its pane is gone".into()),
        (Life::Running(Activity::Draft { ours: false }), _) => Some("holds a draft".into()),
        (Life::Running(Activity::Unreadable), _) => Some("its screen is none that its kind knows".into()),
        _ => None,
    };
    let refused = seen
        .refusal
        .as_ref()
        .map(|refusal| if refusal.is_login { "its login is refused" } else { "its last turn failed" });
    of_life.into_iter().chain(refused.map(str::to_owned)).collect()
}
