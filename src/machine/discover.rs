//! Finds this user's Claude Code, Codex and Gemini processes, whoever started them, and observes each as a team's
//! agent is observed.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::PathBuf;

use super::local::facts::LocalFacts;
use crate::agents::transcript::{ProgramFiles, Start};
use crate::assess::{activity, conversation};
use crate::base::error::{Context, Result};
use crate::base::names::{AgentName, LaunchId, PaneId};
use crate::base::os_text::StoredPath;
use crate::base::time::Time;
use crate::model::kind::resolver::{Resolver, is_interpreted};
use crate::model::kind::service::is_service;
use crate::model::kind::{Kind, Program};
use crate::model::launch::{Conversation, Launch};
use crate::model::mark::Claim;
use crate::model::pane::Depth;
use crate::model::process::Process;
use crate::model::record::History;
use crate::model::snapshot::{Activity, ObservedAgent, OwnPane, Presence};
use crate::model::transcript::LiveStatus;
use crate::store::TeamDir;
use crate::sys::process::{self, ProcessIdExt, Variables};
use crate::sys::tmux::Tmux;

pub struct Discovered {
    pub pid: i32,
    pub cwd: Option<PathBuf>,
    /// Its tmux server and pane, if it is what that pane shows.
    pub place: Option<(PathBuf, PaneId)>,
    pub team: Option<String>,
    pub name: Option<String>,
    pub observed: ObservedAgent,
}

struct Candidate {
    process: Process,
    kind: String,
    argv: Vec<String>,
}

/// A process that ends meanwhile is left out. A tmux server that does not answer only costs its agents their screens.
pub fn discover(now: Time) -> Result<Vec<Discovered>> {
    // These agents have no team, and their screens are read apart.
    let facts = &LocalFacts { tmux: &Tmux::wanted(None), server: None, dir: &TeamDir::at("".as_ref()) };
    let candidates = agents_among(candidates()?);
    let ancestors: HashSet<i32> = candidates.iter().map(|candidate| candidate.process.id.pid).collect();
    let mut found: Vec<(Discovered, Candidate, Variables)> = candidates.into_iter().filter_map(describe).collect();
    found.sort_by_key(|(_, candidate, _)| (candidate.process.id.started, candidate.process.id.pid));
    // An agent that another agent runs as a tool has that one's variables, but neither its pane nor its name.
    let is_nested = |process: &Process| {
        std::iter::successors(process::inspect(process.parent), |above| process::inspect(above.parent))
            .take(8)
            .any(|above| ancestors.contains(&above.id.pid))
    };
    let mut by_server: BTreeMap<PathBuf, Vec<(&mut Discovered, &Candidate, PaneId)>> = BTreeMap::new();
    for (agent, candidate, variables) in &mut found {
        let text = |key: &str| variables.get(key).map(|value| value.to_string_lossy().into_owned());
        let place = variables
            .get("TMUX")
            .and_then(|value| Tmux::server_in(&value))
            .zip(text("TMUX_PANE").and_then(|pane| PaneId::parse(&pane)));
        if (place.is_some() || text("ENSEMBLE_TEAM").is_some()) && !is_nested(&candidate.process) {
            (agent.team, agent.name) = (text("ENSEMBLE_TEAM"), text("ENSEMBLE_AGENT"));
            if let Some(((socket, _), pane)) = place {
                by_server.entry(socket).or_default().push((agent, candidate, pane));
            }
        }
    }
    by_server.into_iter().for_each(|(socket, agents)| look_at_panes(&Tmux::at(socket).with_short_timeout(), agents));

    let mut agents: Vec<(Discovered, Option<LiveStatus>)> = found
        .into_iter()
        .map(|(mut agent, ..)| (conversation::follow(&mut agent.observed, facts), agent))
        .map(|(status, agent)| (agent, status))
        .collect();
    let transcript = |agent: &Discovered| {
        Some(agent.observed.history.record.conversation.as_ref()?.transcript.as_ref()?.to_path_buf())
    };
    let mut taken: HashSet<PathBuf> = agents.iter().filter_map(|(agent, _)| transcript(agent)).collect();
    let next_start = |index: usize| {
        let mut from_here = agents[index..].iter().map(|(agent, _)| agent);
        let agent = from_here.next()?;
        Some(
            from_here
                .find(|later| later.observed.name == agent.observed.name && later.cwd == agent.cwd)?
                .observed
                .launch()?
                .at,
        )
    };
    let next_starts: Vec<Option<Time>> = (0..agents.len()).map(next_start).collect();
    for ((agent, status), next) in agents.iter_mut().zip(next_starts) {
        agent.observed.presence = Presence::Running(activity::activity(&mut agent.observed, *status, facts, now));
        if is_loading(&agent.observed, now) {
            agent.observed.presence = Presence::Running(Activity::Starting);
        }
        if agent.observed.history.record.conversation.is_none() && guess_conversation(agent, next, &taken).is_some() {
            conversation::follow(&mut agent.observed, facts);
            taken.extend(transcript(agent));
        }
    }
    Ok(agents
        .into_iter()
        .map(|(agent, _)| agent)
        .filter(|agent| agent.observed.launch().and_then(|launch| launch.process).is_some_and(|id| id.is_alive()))
        .collect())
}

fn candidates() -> Result<Vec<Candidate>> {
    let resolver = Resolver::new(&BTreeMap::new());
    let candidate = |pid: i32| {
        let argv = process::arguments(pid);
        let kind = resolver
            .of_program(&argv)
            .filter(|kind| Program::named(kind).is_some() && !is_service(kind, &argv) && process::is_own(pid))?;
        Some(Candidate {
            kind: kind.to_owned(),
            process: process::inspect(pid).filter(|process| process.ending.is_none())?,
            argv,
        })
    };
    Ok(process::pids().context(|| "list the processes".into())?.into_iter().filter_map(candidate).collect())
}

/// Codex and Gemini each run under a wrapper of the same name, and any program's fork looks like it for a moment.
fn agents_among(candidates: Vec<Candidate>) -> Vec<Candidate> {
    let by_pid: HashMap<i32, &Candidate> =
        candidates.iter().map(|candidate| (candidate.process.id.pid, candidate)).collect();
    let extra = |child: &Candidate| {
        let parent = by_pid.get(&child.process.parent).filter(|parent| parent.kind == child.kind)?;
        match parent.argv == child.argv {
            true => Some(child.process.id.pid),
            false => is_interpreted(&parent.argv).then_some(parent.process.id.pid),
        }
    };
    let extras: HashSet<i32> = candidates.iter().filter_map(extra).collect();
    candidates.into_iter().filter(|candidate| !extras.contains(&candidate.process.id.pid)).collect()
}

fn describe(candidate: Candidate) -> Option<(Discovered, Candidate, Variables)> {
    let (id, kind) = (candidate.process.id, Kind::resolve(&candidate.kind, None)?);
    let (variables, cwd) = (Variables::of(id.pid), process::cwd(id.pid));
    let home = ProgramFiles(kind.program?)
        .home(|key| variables.get(key).or_else(|| std::env::var_os(key).filter(|_| key == "HOME")));
    let mut launch =
        Launch::new(LaunchId::parse("found")?, String::new(), Some(candidate.kind.clone()), id.start_time());
    (launch.process, launch.ready_at) = (Some(id), Some(launch.at));
    launch.program_home = home.map(|home| StoredPath(cwd.clone().unwrap_or_default().join(home)));
    let mut history = History::default();
    history.record.conversation =
        named_conversation(&candidate.argv).map(|id| Conversation { id, ..Conversation::default() });
    history.record.launch = Some(launch);
    let observed = ObservedAgent {
        kind: Some(Box::new(kind)),
        presence: Presence::Running(Activity::Unreadable),
        ..ObservedAgent::new(AgentName::parse(&candidate.kind)?, history)
    };
    Some((Discovered { pid: id.pid, cwd, place: None, team: None, name: None, observed }, candidate, variables))
}

fn named_conversation(argv: &[String]) -> Option<String> {
    let words: Vec<&str> = argv.iter().flat_map(|word| word.splitn(2, '=')).collect();
    let is_id = |word: &str| word.len() == 36 && word.chars().all(|c| c.is_ascii_hexdigit() || c == '-');
    words
        .windows(2)
        .find(|pair| ["--session-id", "--resume", "-r", "resume"].contains(&pair[0]) && is_id(pair[1]))
        .map(|pair| pair[1].to_owned())
}

fn look_at_panes(tmux: &Tmux, agents: Vec<(&mut Discovered, &Candidate, PaneId)>) {
    let Ok(listing) = tmux.list() else { return };
    // A process that has left the pane's terminal session still has its variables.
    let pane_of = |candidate: &Candidate, id: PaneId| {
        listing.panes.iter().find(|pane| pane.id == id && pane.pid == candidate.process.session)
    };
    let shown: Vec<_> =
        agents.into_iter().filter_map(|(agent, candidate, id)| Some((agent, pane_of(candidate, id)?))).collect();
    let wanted: Vec<(PaneId, Depth)> = shown.iter().map(|(_, pane)| (pane.id, Depth::InputBox)).collect();
    let screens = tmux.capture(listing.server, &wanted).unwrap_or_default();
    for (agent, pane) in shown {
        if let Some(Claim { team, agent: name, .. }) = &pane.claim {
            (agent.team, agent.name) = (Some(team.to_string()), Some(name.to_string()));
        }
        agent.place = Some((tmux.socket.clone(), pane.id));
        agent.observed.screen = screens.get(&pane.id).cloned();
        agent.observed.pane = Some(OwnPane {
            id: pane.id,
            pid: agent.pid,
            input_off: pane.input_off,
            mark_text: String::new(),
            mark: None,
        });
    }
}

/// A Gemini that has drawn nothing known yet has made no file either, and would be given that of an earlier one.
fn is_loading(observed: &ObservedAgent, now: Time) -> bool {
    observed.presence == Presence::Running(Activity::Unreadable)
        && observed.screen.is_some()
        && observed.kind.as_ref().is_some_and(|kind| kind.program == Some(Program::Gemini))
        && observed.launch().is_some_and(|launch| now.since(launch.at).as_secs() < 20)
}

/// With no live source: the newest top-level transcript for its folder that no other agent has.
fn guess_conversation(agent: &mut Discovered, next: Option<Time>, taken: &HashSet<PathBuf>) -> Option<()> {
    let (launch, program) = (agent.observed.launch()?, agent.observed.kind.as_ref()?.program?);
    // One that shows its own screen and has written nothing since it started has had no prompt.
    let is_on_screen = agent.observed.presence != Presence::Running(Activity::Unreadable);
    let (id, file) = ProgramFiles(program).newest_for(
        launch.program_home.as_ref()?,
        agent.cwd.as_ref()?,
        Start { at: launch.at, next },
        is_on_screen,
        taken,
    )?;
    agent.observed.history.record.conversation =
        Some(Conversation { id, transcript: Some(StoredPath(file)), ..Conversation::default() });
    Some(())
}
