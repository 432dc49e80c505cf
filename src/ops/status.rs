//! `status`: one team as it is. It waits for no lock, and touches no pane.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::attach::Place;
use super::select::{self, Opened, Target};
use super::{Quiet, Watcher, apply};
use crate::base::error::{Error, Exit, Result};
use crate::base::names::{AgentName, HostName, Machine, PaneId, TeamName};
use crate::base::text::count;
use crate::base::time::Time;
use crate::converge::{Pass, Patience, Run};
use crate::observe::{Activity, Gaze, Life, Seen, State};
use crate::plan::mail::{Fate, brake};
use crate::plan::upkeep::need;
use crate::plan::{Request, Scope, Wait, plan};
use crate::site::Site;
use crate::state::course::Course;
use crate::state::environment::{Environments, quote_screen};
use crate::state::outbox::Parcel;
use crate::state::record::{Delivery, Stage};
use crate::state::{Card, Ledger, TeamDir};
use crate::supervisor;
use crate::team::Team;

const OUTPUT_LINES: usize = 8;

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Detail {
    States,
    /// Previews, tokens and branches too.
    Activity,
    /// And what `apply` would change, which takes a second observation.
    Drift,
}

pub struct TeamStatus {
    pub name: TeamName,
    pub up: bool,
    /// A `down` is at work, or has missed a host.
    pub is_closing: bool,
    pub manifest: Option<PathBuf>,
    pub session: Option<String>,
    pub supervisor: Option<i32>,
    pub needs_supervisor: bool,
    pub has_ledger: bool,
    pub course: Option<Course>,
    pub agents: Vec<AgentStatus>,
    pub drift: Option<apply::Proposal>,
    /// Why the drift is from the stored team, and not from the manifest.
    pub manifest_fault: Option<String>,
    /// Why tmux could not be observed.
    pub fault: Option<Error>,
    /// Why each host whose agents are unknown could not be.
    pub unreachable: Vec<Error>,
    /// Events that have not reached their webhooks.
    pub unsent: Vec<Parcel>,
}

pub struct AgentStatus {
    pub name: AgentName,
    pub kind: Option<String>,
    /// It is a monitor or a trace pane, or has no place in the phase, and so is left out of counts.
    pub is_aside: bool,
    pub state: State,
    pub since: Option<Time>,
    pub pane: Option<PaneId>,
    pub host: Machine,
    pub place: Option<Place>,
    pub pid: Option<i32>,
    pub conversation: Option<String>,
    pub delivery: Option<Stage>,
    pub restarts: u32,
    pub branch: Option<String>,
    pub tokens: Option<u64>,
    pub preview: Option<String>,
    /// False after `/clear`. `None` if it has no brief to have.
    pub has_brief: Option<bool>,
    pub cut_short: bool,
    /// Whether the `done` that holds is a failure.
    pub done: Option<bool>,
    pub stalled: bool,
    /// How many messages wait for it.
    pub waiting: u32,
    pub notes: Vec<String>,
    /// The last lines of an agent that has failed.
    pub output: Vec<String>,
}

impl TeamStatus {
    pub fn exit(&self) -> Exit {
        if self.fault.is_some() || !self.unreachable.is_empty() { Exit::Unproven } else { Exit::Done }
    }
}

/// Every team that is up.
pub fn teams(watcher: &mut dyn Watcher) -> Result<Vec<TeamStatus>> {
    // With no tmux to ask, the cards still tell which teams there are.
    let names =
        select::running().or_else(|_| Ok::<_, Error>(select::cards()?.into_iter().map(|card| card.name).collect()))?;
    names.into_iter().map(|name| status(&Target::named(name), Detail::States, watcher)).collect()
}

pub fn status(target: &Target, detail: Detail, watcher: &mut dyn Watcher) -> Result<TeamStatus> {
    let dir = TeamDir::of(&target.name)?;
    let is_closing = Card::read(&dir)?.map(Card::refuse_guest).transpose()?.is_some_and(|card| card.up && card.closing);
    let down = TeamStatus {
        is_closing,
        name: target.name.clone(),
        up: false,
        manifest: target.manifest.clone(),
        session: None,
        supervisor: supervisor::find(&dir).map(|process| process.pid),
        needs_supervisor: false,
        has_ledger: false,
        course: None,
        agents: Vec::new(),
        drift: None,
        manifest_fault: None,
        fault: None,
        unreachable: Vec::new(),
        unsent: Vec::new(),
    };
    match look(target, detail, watcher) {
        Ok(None) if target.manifest.is_none() && Card::read(&dir)?.is_none() => Err(target.not_running()),
        Ok(None) => Ok(TeamStatus { unsent: Ledger::read(&dir)?.unsent()?, ..down }),
        Ok(Some((site, pass))) => {
            let Pass { team, snapshot, plan, verdicts } = &pass;
            let secrets = std::cell::LazyCell::new(|| Environments::read(&dir).secret_values());
            let others = snapshot
                .agents
                .values()
                .filter(|seen| seen.pane.is_some() && !team.agents.contains_key(&seen.name))
                .map(|seen| &seen.name);
            let agent = |name: &AgentName| {
                let seen = snapshot.agents.get(name);
                let mut agent = agent_status(name, team, seen);
                agent.place = seen.and_then(|seen| Place::of(&site.card, snapshot, seen));
                if team.is_dormant(plan.phase.as_deref(), name)
                    && agent.pane.is_none()
                    && seen.is_none_or(|seen| {
                        seen.life != Life::Unknown || seen.launch().is_none() || seen.history.record.dormant
                    })
                {
                    (agent.state, agent.is_aside) = (State::Stopped, true);
                    agent.notes = vec!["not in this phase".into()];
                }
                let waits =
                    plan.launches().find(|launch| launch.agent == *name).and_then(|launch| launch.wait.as_ref());
                if let Some(Wait::After(other)) = waits {
                    agent.notes.push(format!("waits for {other}, which is not ready"));
                }
                seen.filter(|_| detail > Detail::States)
                    .into_iter()
                    .for_each(|seen| add_activity(&mut agent, seen, &secrets));
                agent
            };
            let (drift, manifest_fault) =
                if detail == Detail::Drift && !is_closing { drift(&site, &pass) } else { (None, None) };
            Ok(TeamStatus {
                up: true,
                manifest: Some(site.card.manifest.to_path_buf()),
                unreachable: snapshot.faults(),
                session: snapshot.here.session.as_ref().map(|session| session.name.clone()),
                needs_supervisor: need(team, snapshot, plan, verdicts).is_some(),
                agents: team.agents.keys().chain(others).map(agent).collect(),
                has_ledger: snapshot.stored.is_some(),
                unsent: site.ledger.unsent()?,
                course: snapshot.course_now().cloned(),
                drift,
                manifest_fault,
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

/// One observation of a team that is up. What is seen now, such as a new conversation, may not be there to see after
/// a crash, so it is stored if nobody is at work.
pub fn look(target: &Target, detail: Detail, watcher: &mut dyn Watcher) -> Result<Option<(Site, Pass)>> {
    look_at(target, None, detail, watcher)
}

/// With an agent or a group, it does not wait for the hosts of the others.
pub fn look_at(
    target: &Target,
    who: Option<&str>,
    detail: Detail,
    watcher: &mut dyn Watcher,
) -> Result<Option<(Site, Pass)>> {
    let dir = TeamDir::of(&target.name)?;
    let hosts = Card::read(&dir)?.filter(|card| card.up).map(|card| card.hosts).unwrap_or_default();
    let only = who.filter(|_| !hosts.is_empty()).and_then(|who| hosts_of(&dir, who));
    crate::hosts::connect(
        hosts
            .iter()
            .filter(|(name, _)| only.as_ref().is_none_or(|only| only.contains(*name)))
            .map(|(name, outpost)| (name, &outpost.host)),
    );
    let lock = dir.path().join("ledger.db").exists().then(|| dir.try_lock()).flatten();
    let Some(Opened { mut site, team, listing }) = target.open(None, watcher)? else { return Ok(None) };
    let gaze = Gaze { is_detailed: detail > Detail::States, only, ..Gaze::default() };
    let request = Request { scope: Scope::Upkeep, automatic: true, gaze, ..Request::default() };
    let pass = Pass::take(&mut site, team, Some(listing), &request)?;
    if pass.snapshot.stored.is_none() && site.ledger.damage.is_none() {
        watcher.warn("the team's ledger is missing, so nothing is restarted or delivered; `ensemble apply` rebuilds it from the panes' marks");
    }
    if lock.is_some() && pass.snapshot.stored.is_some() {
        let _ = Run::new(&mut site, request, Patience::None, None).record(&pass);
    }
    Ok(Some((site, pass)))
}

/// Where those agents are declared, and where they were launched.
fn hosts_of(dir: &TeamDir, who: &str) -> Option<BTreeSet<HostName>> {
    let mut ledger = Ledger::read(dir).ok()?;
    let (team, histories) = (ledger.generation().ok()??.team, ledger.histories().ok()?);
    let launched = |name: &AgentName| histories.get(name)?.record.launch.as_ref()?.host.clone();
    let agents = Some(team.named(who)).filter(|agents| !agents.is_empty())?;
    Some(agents.iter().flat_map(|name| [team.machine_of(name), launched(name)]).flatten().collect())
}

fn drift(site: &Site, pass: &Pass) -> (Option<apply::Proposal>, Option<String>) {
    let card = &site.card;
    match apply::dry_run(&apply::Options::of_card(card), &mut Quiet) {
        Ok(proposal) => (Some(proposal), None),
        Err(error) => {
            let plan = pass
                .snapshot
                .stored
                .as_ref()
                .map(|_| plan(&pass.team, &pass.snapshot, Time::now(), &Request::default()));
            (plan.map(|plan| apply::Proposal { plan, ..apply::Proposal::of_stored(pass, card) }), Some(error.message))
        }
    }
}

fn agent_status(name: &AgentName, team: &Team, seen: Option<&Seen>) -> AgentStatus {
    let declared = team.agents.get(name);
    let state = seen.map_or(State::Starting, |seen| seen.state(Time::now()));
    let seen =
        seen.filter(|seen| seen.pane.is_some() || !seen.history.record.retired || seen.history.record.wanted.is_some());
    let pane = seen.and_then(|seen| seen.pane.as_ref());
    let is_briefed =
        |seen: &Seen| !is_cleared(seen) && seen.history.brief().is_some_and(|sent| sent.stage() == Stage::Confirmed);
    AgentStatus {
        name: name.clone(),
        kind: seen
            .and_then(Seen::launch)
            .map_or(declared.and_then(|agent| agent.spec.kind.clone()), |launch| launch.kind.clone()),
        is_aside: declared.is_some_and(|agent| agent.is_view()),
        state,
        since: None,
        pane: pane.map(|pane| pane.id),
        host: seen.map_or(team.machine_of(name), |seen| seen.host.clone()),
        place: None,
        pid: pane.filter(|_| seen.is_some_and(Seen::is_running)).map(|pane| pane.pid),
        conversation: seen.and_then(|seen| Some(seen.history.record.conversation.as_ref()?.id.clone())),
        delivery: seen.and_then(newest_delivery),
        restarts: seen.map_or(0, |seen| seen.history.record.restarts),
        branch: None,
        tokens: None,
        preview: None,
        has_brief: declared.and_then(|agent| agent.brief.as_ref()).map(|_| seen.is_some_and(is_briefed)),
        cut_short: seen.is_some_and(Seen::was_cut_short),
        done: seen.and_then(Seen::done).map(|(_, failed)| failed),
        stalled: seen.is_some_and(Seen::is_stalled),
        waiting: seen.map_or(0, |seen| seen.mail.waiting),
        notes: seen.map(|seen| notes(team, seen)).unwrap_or_default(),
        output: Vec::new(),
    }
}

fn add_activity<F: FnOnce() -> Vec<String>>(
    agent: &mut AgentStatus,
    seen: &Seen,
    secrets: &std::cell::LazyCell<Vec<String>, F>,
) {
    let recap = seen.recap();
    agent.since = seen.since(&recap);
    agent.branch = seen.detail.as_ref().and_then(|detail| detail.branch.clone());
    agent.tokens = seen.tokens();
    agent.preview = recap.preview.map(|preview| quote_screen(&preview, secrets, 3).join("\n"));
    if let Some(screen) = seen.screen.as_ref().filter(|_| matches!(seen.life, Life::Ended(_)) && !seen.is_finished()) {
        agent.output = quote_screen(&screen.text, secrets, OUTPUT_LINES);
    }
}

fn newest_delivery(seen: &Seen) -> Option<Stage> {
    let waits = seen.mail.waiting > 0 || seen.history.queued().is_some();
    waits.then_some(Stage::Queued).or(seen.history.sent().map(Delivery::stage))
}

fn is_cleared(seen: &Seen) -> bool {
    seen.history.brief().is_some()
        && seen.history.record.conversation.as_ref().is_some_and(|conversation| conversation.cleared)
}

fn notes(team: &Team, seen: &Seen) -> Vec<String> {
    let (name, record) = (&seen.name, &seen.history.record);
    let of_life = match (seen.life, seen.ending()) {
        (Life::Unknown, _) => Some("its host cannot be reached".into()),
        _ if let Some(cause) = &record.launch_failure => Some(format!("could not be started: {cause}")),
        _ if record.stopped => None,
        (_, Some(ending)) if record.gave_up => Some(format!(
            "crash loop: it {ending}, and its budget is used up after {} restarts; `ensemble start {name}` tries again",
            record.automatic.len()
        )),
        (_, Some(ending)) => Some(ending.to_string()),
        (Life::Gone, _) if record.wanted.is_some() => None,
        (Life::Gone, _) => Some("its pane is gone".into()),
        (Life::Running(Activity::Draft { ours: false }), _) => Some("holds a draft".into()),
        (Life::Running(Activity::Unreadable), _) => Some("its screen is none that its kind knows".into()),
        _ => None,
    };
    let cleared = is_cleared(seen)
        .then(|| format!("has no brief, since its conversation was cleared; `ensemble redeliver {name}` sends it"));
    let others = [
        seen.refusal
            .as_ref()
            .map(|refusal| if refusal.is_login { "its login is refused" } else { "its last turn failed" }),
        seen.done().map(|(_, failed)| if failed { "done, and has failed" } else { "done" }),
        seen.is_stalled().then_some("stalled"),
        seen.was_cut_short().then_some("its last turn was cut short"),
        record.adopted.then_some("adopted, not in the manifest"),
    ];
    let braked =
        brake(team, seen, Time::now()).map(|queue| format!(", {}", crate::report::feed::fate(Fate::Queued(queue))));
    let mail = (seen.mail.waiting > 0)
        .then(|| format!("{} waiting{}", count(seen.mail.waiting as usize, "message"), braked.unwrap_or_default()));
    of_life.into_iter().chain(cleared).chain(mail).chain(others.into_iter().flatten().map(str::to_owned)).collect()
}
