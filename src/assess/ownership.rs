//! Sorts a server's panes into the team's and the rest, and pairs the team's with the ledger's records.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::{Facts, Observation};
use crate::base::names::{AgentName, LaunchId, PaneId, WindowId};
use crate::base::os_text::StoredPath;
use crate::base::time::Time;
use crate::model::delivery::{Delivery, Progress, Stage, brief_hash};
use crate::model::launch::{ADOPTED, Conversation, Launch};
use crate::model::mark::{Claim, Label, session_mark};
use crate::model::pane::{Listing, Pane};
use crate::model::process::{Ending, ProcessId};
use crate::model::record::{History, Record};
use crate::model::session::vacated_session;
use crate::model::snapshot::{
    Activity, ObservedAgent, ObservedWindow, OpenedPane, OwnPane, Presence, Session, Squeeze, TmuxState,
};
use crate::model::stop::Stop;
use crate::model::team::Team;
use crate::model::team::introduction::Reach;
use crate::model::team::layout::Size;
use crate::model::team_info::TeamInfo;

/// In a smaller pane, an agent's program may have no room for its input box.
const SMALLEST_USABLE_PANE: Size = Size { width: 40, height: 10 };

pub fn identify_panes(
    info: &TeamInfo,
    team: &Team,
    listing: &Listing,
    histories: &BTreeMap<AgentName, History>,
    facts: &dyn Facts,
    now: Time,
) -> Observation {
    let claim_of = |pane: &'_ Pane| pane.claim.clone().filter(|claim| claim.team_id == info.id);
    // A crash can leave the session without its mark.
    let marked = listing.panes.iter().find(|pane| pane.session_mark == session_mark(pane.session, &info.id));
    let unmarked = || {
        listing
            .panes
            .iter()
            .find(|pane| pane.mark.is_none() && claim_of(pane).is_some() && pane.session_name.starts_with(&*info.name))
    };
    let session = marked.or_else(unmarked).map(Session::of);

    let taken: HashSet<&str> = listing.panes.iter().map(|pane| pane.session_name.as_str()).collect();
    let vacated_session = if session.is_none() { vacated_session(info, team, listing) } else { None };
    let free_session_name = match &vacated_session {
        Some(vacated) => vacated.name.clone(),
        None => info.session_name(|name| taken.contains(name)),
    };

    // A window that is linked into several sessions is listed once for each.
    let in_session = |pane: &&Pane| session.as_ref().is_some_and(|session| session.id == pane.session);
    let mut listed = HashSet::new();
    let panes: Vec<&Pane> =
        listing.panes.iter().filter(in_session).chain(&listing.panes).filter(|pane| listed.insert(pane.id)).collect();
    let own: Vec<(&Pane, Claim)> = panes.iter().filter_map(|&pane| Some((pane, claim_of(pane)?))).collect();
    let own_windows: HashSet<WindowId> = own.iter().map(|(pane, _)| pane.window).collect();
    let attached: HashSet<WindowId> =
        listing.panes.iter().filter(|pane| pane.session_attached).map(|pane| pane.window).collect();
    let windows = panes
        .chunk_by(|a, b| a.window == b.window)
        .filter(|panes| own_windows.contains(&panes[0].window))
        .map(|panes| ObservedWindow {
            id: panes[0].window,
            in_session: in_session(&panes[0]),
            is_attached: attached.contains(&panes[0].window),
            size: panes[0].window_size,
            has_fixed_size: panes[0].window_has_fixed_size,
            layout: panes.iter().find_map(|pane| pane.window_layout.clone()),
            label: Label::parse(&panes[0].window_mark, panes[0].window, &info.id),
            labelling: panes[0].window_labelling,
            panes: panes.iter().map(|pane| pane.id).collect(),
        });

    let opened = |pane: &&Pane| {
        let claim = pane.opened_by.as_ref().filter(|claim| claim.team_id == info.id)?;
        let process = if pane.dead { None } else { facts.process(pane.pid).map(|process| process.id) };
        Some(OpenedPane { id: pane.id, pid: pane.pid, process, launch: claim.launch.clone() })
    };

    let size = team.grid.size.unwrap_or(info.size);
    let is_squeezed = |pane: &Pane| {
        let is_shrunk = !pane.window_has_fixed_size && pane.window_size.is_smaller_than(size);
        is_shrunk && attached.contains(&pane.window) && pane.size.is_smaller_than(SMALLEST_USABLE_PANE)
    };
    let squeezed: HashMap<PaneId, Squeeze> = own
        .iter()
        .filter(|(pane, _)| is_squeezed(pane))
        .map(|(pane, _)| (pane.id, Squeeze { window: pane.window_size, pane: pane.size }))
        .collect();
    let (mut agents, doubles) = pair(team, own, &listing.alive, histories, facts, now);
    for observed in agents.values_mut().filter(|observed| observed.kind.is_some() && observed.is_running()) {
        observed.squeeze = observed.pane.as_ref().and_then(|pane| squeezed.get(&pane.id).copied());
    }
    let tmux_state = TmuxState {
        server: listing.server,
        windows: windows.collect(),
        session,
        free_session_name,
        vacated_session,
        opened: panes.iter().filter_map(opened).collect(),
        ..TmuxState::default()
    };
    Observation { tmux_state, agents, doubles }
}

fn pair(
    team: &Team,
    own: Vec<(&Pane, Claim)>,
    alive: &HashSet<ProcessId>,
    histories: &BTreeMap<AgentName, History>,
    facts: &dyn Facts,
    now: Time,
) -> (BTreeMap<AgentName, ObservedAgent>, Vec<ObservedAgent>) {
    // `collect` would sort these large values in two more copies.
    let mut agents = BTreeMap::new();
    for (name, history) in histories {
        agents.insert(name.clone(), ObservedAgent::new(name.clone(), history.clone()));
    }
    let by_launch: HashMap<&LaunchId, &AgentName> =
        histories.iter().filter_map(|(name, history)| Some((&history.record.launch.as_ref()?.id, name))).collect();
    let (known, mut unknown): (Vec<_>, Vec<_>) =
        own.into_iter().partition(|(_, claim)| by_launch.contains_key(&claim.launch));
    unknown.sort_by_key(|(pane, _)| (pane.dead, pane.mark.is_none()));

    let mut doubles = Vec::new();
    for (pane, claim) in known.into_iter().chain(unknown) {
        let recorded = by_launch.get(&claim.launch).copied();
        let name = recorded.unwrap_or(&claim.agent);
        let observed =
            agents.entry(name.clone()).or_insert_with(|| ObservedAgent::new(name.clone(), History::default()));
        if observed.pane.is_some() {
            let mut double = ObservedAgent::new(name.clone(), recover(team, pane, &claim, now));
            attach(&mut double, pane, true, alive, facts, now);
            doubles.push(double);
        } else if recorded.is_none() && pane.dead && observed.launch().is_some_and(|launch| launch.process.is_none()) {
            // A restart was stored and then cut short. The dead pane is the last launch's.
            attach(observed, pane, false, alive, facts, now);
        } else {
            if recorded.is_none() {
                observed.history.retire(|_| true);
                let recovered = recover(team, pane, &claim, now);
                observed.history.record = recovered.record;
                observed.history.deliveries.extend(recovered.deliveries);
            }
            attach(observed, pane, true, alive, facts, now);
        }
    }
    agents.values_mut().chain(&mut doubles).for_each(|observed| refresh(observed, team, facts));
    (agents, doubles)
}

fn attach(
    observed: &mut ObservedAgent,
    pane: &Pane,
    is_its_launch: bool,
    alive: &HashSet<ProcessId>,
    facts: &dyn Facts,
    now: Time,
) {
    let (id, pid, input_off) = (pane.id, pane.pid, pane.input_off);
    observed.pane = Some(OwnPane { id, pid, input_off, mark_text: pane.mark_text.clone(), mark: pane.mark.clone() });
    observed.shown_state.clone_from(&pane.shown_state);
    let Some(launch) = &mut observed.history.record.launch else { return };
    launch.keyed = pane.mark.as_ref().filter(|mark| mark.claim.launch == launch.id).and_then(|mark| mark.keyed.clone());
    if !is_its_launch {
        launch.stop.get_or_insert_with(|| Stop::past(Vec::new()));
        observed.presence = Presence::Ended(Ending::Unknown);
        return;
    }
    launch.pane = launch.kind.as_ref().map(|_| id.0);
    if !pane.dead && launch.inner.is_none() && launch.process.is_some_and(|own| own.pid == pid && alive.contains(&own))
    {
        (launch.ended, observed.presence) = (None, Presence::Running(Activity::Starting));
        return;
    }
    let process = facts.process(pid).filter(|process| launch.process.is_none_or(|known| known == process.id));
    if !pane.dead {
        // It passed for a restart that was cut short, and the call that makes it has now reached its host.
        if launch.process.is_none() && launch.stop == Some(Stop::past(Vec::new())) {
            launch.stop = None;
        }
        launch.process = launch.process.or(process.as_ref().map(|process| process.id));
    }
    let ending = match (pane.status, &pane.signal, process) {
        (Some(status), ..) if pane.dead => Some(Ending::Status(status)),
        (_, Some(signal), _) if pane.dead => Some(Ending::by_signal(signal)),
        // An adopted agent has ended, and the shell that it was started from is doing nothing.
        _ if launch.inner.is_some_and(|inner| !facts.is_alive(inner)) && !facts.has_children(pid) => {
            Some(Ending::Unknown)
        }
        // Debian's tmux 3.3a can miss an exit, and leave a zombie. And a live process can close its terminal.
        (_, _, Some(process)) if launch.process.is_some() || process.ending.is_some() => process.ending,
        _ if !pane.dead => None,
        _ => Some(launch.ended.map_or(Ending::Unknown, |(ending, _)| ending)),
    };
    launch.ended = ending.map(|ending| (ending, launch.ended.map_or(now, |(_, at)| at)));
    observed.presence = ending.map_or(Presence::Running(Activity::Starting), Presence::Ended);
}

/// Applies the edits that need no restart to the launch's record. An agent that awaits a restart is still read as its
/// old kind.
fn refresh(observed: &mut ObservedAgent, team: &Team, facts: &dyn Facts) {
    if team.agents.contains_key(&observed.name) {
        observed.history.record.declare();
    }
    let Some(launch) = &mut observed.history.record.launch else { return };
    if let Some(agent) = team.agents.get(&observed.name) {
        launch.stop_timeout = agent.conduct.stop_timeout;
        if launch.fingerprint == ADOPTED && launch.kind == agent.spec.kind {
            launch.fingerprint = agent.spec.fingerprint();
        }
        if launch.spec.is_none()
            && let Some(fallback) =
                agent.fallbacks.iter().find(|fallback| fallback.spec.fingerprint() == launch.fingerprint)
            && launch.fingerprint != agent.spec.fingerprint()
        {
            (launch.spec, launch.fallback) = (Some(fallback.spec.clone()), Some(fallback.role.clone()));
            launch.kind_keys = team.declared_kind(&fallback.spec).cloned().map(Box::new);
        }
        if launch.spec.is_none() && launch.fingerprint == agent.spec.fingerprint() {
            launch.spec = Some(agent.spec.clone());
        }
        if launch
            .spec
            .as_ref()
            .is_some_and(|spec| (&spec.kind, &spec.command) == (&agent.spec.kind, &agent.spec.command))
        {
            launch.kind_keys = team.declared_kind(&agent.spec).cloned().map(Box::new);
        }
    }
    observed.kind = launch.resolved_kind();
    if let (None, Some(program), Some(pane)) =
        (&launch.program_home, observed.kind.as_ref().and_then(|kind| kind.program), &observed.pane)
    {
        let pid = launch.ended.is_none().then(|| launch.inner.map_or(pane.pid, |inner| inner.pid));
        launch.program_home = facts.program_home(program, pid).map(StoredPath);
    }
}

/// The history of a pane that the ledger does not know, from its mark. It leads to no restart and no second brief.
fn recover(team: &Team, pane: &Pane, claim: &Claim, now: Time) -> History {
    let agent = team.agents.get(&claim.agent);
    let (fingerprint, kind) = match &pane.mark {
        Some(mark) => (mark.fingerprint.clone(), mark.kind.clone()),
        None => agent.map_or(("-".to_owned(), None), |agent| (agent.spec.fingerprint(), agent.spec.kind.clone())),
    };
    let mut launch = Launch::new(claim.launch.clone(), fingerprint, kind, Time(0));
    launch.kind_keys = launch.kind.as_ref().and_then(|kind| team.kinds.get(kind)).cloned().map(Box::new);
    let mark = pane.mark.as_ref();
    let brief = mark.and_then(|mark| mark.brief.as_ref());
    // What a plain process printed when it became ready may be long gone from its screen.
    launch.ready_at = (brief.is_some() || launch.kind.is_none()).then_some(now);
    let kind = launch.resolved_kind();
    let delivery = brief.map(|brief| {
        let enters = mark
            .and_then(|mark| mark.sent.as_ref())
            .filter(|(token, _)| *token == brief.token)
            .map(|(_, enters)| *enters);
        let stage = match enters {
            _ if brief.proven => Stage::Confirmed,
            Some(0) => Stage::Pasted,
            _ => Stage::Uncertain,
        };
        let text = agent
            .and_then(|agent| agent.brief.clone())
            .filter(|text| brief_hash(text) == brief.hash)
            .unwrap_or_default();
        let launch = enters.map(|_| claim.launch.clone());
        let progress = Progress {
            brief: brief.hash.clone(),
            launch,
            enters: enters.unwrap_or(0),
            answered: brief.proven,
            introduction: kind
                .filter(|_| !brief.proven)
                .map(|kind| if kind.has_mcp() { Reach::Tools } else { Reach::Commands })
                .and_then(|reach| team.introduction(&claim.agent, &[], &reach, false)),
            ..Progress::default()
        };
        Delivery::restore(brief.token.clone(), text, stage, progress)
    });
    let conversation = mark.and_then(|mark| mark.conversation.clone()).map(|id| Conversation {
        id,
        begun: brief.is_some(),
        ..Conversation::default()
    });
    let mut record = Record::of_running(launch);
    (record.introduced, record.conversation) = (brief.is_some_and(|brief| brief.proven), conversation);
    History { record, deliveries: delivery.into_iter().collect() }
}
