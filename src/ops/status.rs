//! `status`: one team as it is. It waits for no lock, and touches no pane.

use std::path::PathBuf;

use super::Watcher;
use super::select::{Opened, Target};
use crate::base::error::{Error, Exit, Result};
use crate::base::names::{AgentName, PaneId, TeamName};
use crate::base::time::Time;
use crate::converge::{Pass, Patience, Run};
use crate::observe::{Activity, Life, Seen, State};
use crate::plan::upkeep::need;
use crate::plan::{Request, Scope};
use crate::state::environment::{Environments, quote_screen};
use crate::state::record::{Delivery, Stage};
use crate::state::{Card, Ledger, TeamDir};
use crate::supervisor;
use crate::team::Team;

pub struct TeamStatus {
    pub name: TeamName,
    pub up: bool,
    pub manifest: Option<PathBuf>,
    pub session: Option<String>,
    pub supervisor: Option<i32>,
    pub needs_supervisor: bool,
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
    /// False after `/clear`. `None` if it has no brief to have.
    pub has_brief: Option<bool>,
    pub cut_short: bool,
    pub notes: Vec<String>,
    /// The last lines of an agent that has failed.
    pub output: Vec<String>,
}

impl TeamStatus {
    pub fn exit(&self) -> Exit {
        if self.fault.is_some() { Exit::Unproven } else { Exit::Done }
    }
}

pub fn status(target: &Target, watcher: &mut dyn Watcher) -> Result<TeamStatus> {
    let dir = TeamDir::of(&target.name)?;
    let (name, manifest, supervisor) =
        (target.name.clone(), target.manifest.clone(), supervisor::find(&dir).map(|process| process.pid));
    let down = TeamStatus {
        name,
        up: false,
        manifest,
        session: None,
        supervisor,
        needs_supervisor: false,
        agents: Vec::new(),
        fault: None,
    };
    // What is seen now, such as a new conversation, may not be there to see after a crash. So it is stored if nobody is at work.
    let lock = dir.path().join("ledger.db").exists().then(|| dir.try_lock()).flatten();
    let observed = target.open(None, watcher).and_then(|opened| {
        let Some(Opened { mut site, team, listing }) = opened else { return Ok(None) };
        let request = Request { scope: Scope::Upkeep, automatic: true, ..Request::default() };
        let pass = Pass::take(&mut site, team, listing, &request)?;
        if lock.is_some() && pass.snapshot.stored.is_some() {
            let _ = Run::new(&mut site, request, Patience::None, None).record(&pass);
        }
        Ok(Some(pass))
    });
    drop(lock);
    match observed {
        Ok(None) if target.manifest.is_none() && Card::read(&dir)?.is_none() => Err(target.not_running()),
        Ok(None) => Ok(down),
        Ok(Some(Pass { team, snapshot, plan, verdicts })) => {
            let needs_supervisor = need(&team, &snapshot, &plan, &verdicts).is_some();
            let secrets = std::cell::LazyCell::new(|| Environments::read(&dir).secret_values());
            let failed = |seen: &&Seen| matches!(seen.life, Life::Ended(_)) && !seen.is_finished();
            let output = |name: &AgentName| {
                Some(quote_screen(&snapshot.agents.get(name).filter(failed)?.screen.as_ref()?.text, &secrets, 8))
            };
            let others = snapshot
                .agents
                .values()
                .filter(|seen| seen.pane.is_some() && !team.agents.contains_key(&seen.name))
                .map(|seen| &seen.name);
            let agents = team
                .agents
                .keys()
                .chain(others)
                .map(|name| AgentStatus {
                    output: output(name).unwrap_or_default(),
                    ..agent_status(name, &team, snapshot.agents.get(name))
                })
                .collect();
            let session = snapshot.session.map(|session| session.name);
            Ok(TeamStatus {
                up: true,
                manifest: Some(team.manifest.to_path_buf()),
                session,
                needs_supervisor,
                agents,
                ..down
            })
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
        has_brief: team.agents.get(name).and_then(|agent| agent.brief.as_ref()).map(|_| {
            seen.is_some_and(|seen| {
                !is_cleared(seen) && seen.history.sent().is_some_and(|sent| sent.stage() == Stage::Confirmed)
            })
        }),
        cut_short: seen.is_some_and(Seen::was_cut_short),
        notes: seen.map(notes).unwrap_or_default(),
        output: Vec::new(),
    }
}

fn is_cleared(seen: &Seen) -> bool {
    seen.history.sent().is_some()
        && seen.history.record.conversation.as_ref().is_some_and(|conversation| conversation.cleared)
}

fn notes(seen: &Seen) -> Vec<String> {
    let of_life = match (seen.life, seen.ending()) {
        _ if seen.history.record.stopped => None,
        (_, Some(ending)) if seen.history.record.gave_up => {
            let restarts = seen.history.record.automatic.len();
            Some(format!(
                "crash loop: it {ending}, and its budget is used up after {restarts} restarts; `ensemble start {}` tries again",
                seen.name
            ))
        }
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
    let cleared = is_cleared(seen).then(|| {
        format!("has no brief, since its conversation was cleared; `ensemble redeliver {}` sends it", seen.name)
    });
    let others = [
        refused,
        seen.was_cut_short().then_some("its last turn was cut short"),
        seen.history.record.adopted.then_some("adopted, not in the manifest"),
    ];
    of_life.into_iter().chain(cleared).chain(others.into_iter().flatten().map(str::to_owned)).collect()
}
