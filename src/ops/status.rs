//! `status`: one team as it is. It waits for no lock, and touches no pane.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use super::place::Place;
use super::select::{self, Opened, Target};
use super::{Quiet, Watcher, apply};
use crate::agents::transcript::recap::recap_of;
use crate::base::error::{Error, Exit, Result};
use crate::base::names::{AgentName, HostName, Location, PaneId, TaskId, TeamName};
use crate::base::text::{count, one_line};
use crate::base::time::Time;
use crate::engine::{Engine, Goal, Pass};
use crate::machine::context::TeamContext;
use crate::machine::local::supervisor;
use crate::model::agent_state::State;
use crate::model::backlog::view::TaskView;
use crate::model::delivery::{Delivery, Stage};
use crate::model::hooks::Signals;
use crate::model::inbox::{Item, ItemId, ItemType, ShownItem};
use crate::model::kind::Kind;
use crate::model::outbox::PendingEvent;
use crate::model::pause::Pause;
use crate::model::phase_progress::PhaseProgress;
use crate::model::refusal::RefusalCause;
use crate::model::secrets::{Redacted, Secrets};
use crate::model::snapshot::{Activity, ObserveOptions, ObservedAgent, Presence};
use crate::model::team::Team;
use crate::model::team::budget::BudgetState;
use crate::model::team_info::TeamInfo;
use crate::model::usage::Amount;
use crate::model::usage::shown::Consumption;
use crate::plan::messages::{MessageStatus, Queue, waits_for};
use crate::plan::{Intent, Wait, plan};
use crate::store::{Ledger, TeamDir, TeamInfoFile};

const OUTPUT_LINES: usize = 8;

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Detail {
    States,
    /// Previews and branches too.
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
    pub phase_progress: Option<PhaseProgress>,
    pub agents: Vec<AgentStatus>,
    /// `None` for a team with no queue.
    pub tasks: Option<Vec<TaskView>>,
    /// `None` if none of it can be read.
    pub usage: Option<Amount>,
    pub budgets: Vec<BudgetState>,
    /// What needs a person. At `Detail::States` the items have no texts.
    pub items: Vec<ShownItem>,
    pub drift: Option<apply::Proposal>,
    /// Why the drift is from the stored team, and not from the manifest.
    pub manifest_fault: Option<String>,
    /// Why tmux could not be observed.
    pub fault: Option<Error>,
    /// The error for each host that could not be reached.
    pub unreachable: Vec<Error>,
    /// Events that have not reached their webhooks.
    pub unsent: Vec<PendingEvent>,
}

pub struct AgentStatus {
    pub name: AgentName,
    pub kind: Option<String>,
    /// Left out of counts: a monitor, a trace pane, or an agent that is not in the current phase.
    pub is_aside: bool,
    pub state: State,
    pub since: Option<Time>,
    pub pane: Option<PaneId>,
    pub host: Location,
    pub place: Option<Place>,
    pub pid: Option<i32>,
    pub conversation: Option<String>,
    /// The task that it works on or reviews.
    pub task: Option<TaskId>,
    /// The ports that it was started with, by name.
    pub ports: BTreeMap<String, u16>,
    pub delivery: Option<Stage>,
    pub restarts: u32,
    pub branch: Option<String>,
    pub consumption: Consumption,
    pub limited_until: Option<Time>,
    /// The role that it runs as in place of its own.
    pub fallback: Option<String>,
    pub preview: Option<Redacted>,
    /// False after `/clear`. `None` if it has no brief to have.
    pub has_brief: Option<bool>,
    pub cut_short: bool,
    /// Whether the `done` that holds is a failure.
    pub done: Option<bool>,
    pub stalled: bool,
    /// Its process has ended with a failure, or its pane is gone.
    pub has_crashed: bool,
    /// How many messages wait for it.
    pub waiting: u32,
    pub waits_for: Option<MessageStatus>,
    /// Its oldest item, or its dialog if it has one.
    pub item: Option<ItemId>,
    /// `None` unless it runs, and has a kind.
    pub signals: Option<(Kind, Signals)>,
    pub notes: Vec<String>,
    /// The last lines of an agent that has failed.
    pub output: Vec<Redacted>,
}

impl TeamStatus {
    /// How many items need a person, and how many replies there are beside those.
    pub fn item_counts(&self) -> (usize, usize) {
        let replies = self.items.iter().filter(|item| item.kind == ItemType::Reply).count();
        (self.items.len() - replies, replies)
    }

    pub fn exit(&self) -> Exit {
        if self.fault.is_some() || !self.unreachable.is_empty() { Exit::Unproven } else { Exit::Done }
    }
}

/// Every team that is up.
pub fn teams(watcher: &mut dyn Watcher) -> Result<Vec<TeamStatus>> {
    teams_at(Detail::States, watcher)
}

pub fn teams_at(detail: Detail, watcher: &mut dyn Watcher) -> Result<Vec<TeamStatus>> {
    // With no tmux to ask, the `team.json` files still say which teams exist.
    let names = select::running()
        .or_else(|_| Ok::<_, Error>(select::team_infos()?.into_iter().map(|info| info.name).collect()))?;
    names.into_iter().map(|name| status(&Target::named(name), detail, watcher)).collect()
}

pub fn status(target: &Target, detail: Detail, watcher: &mut dyn Watcher) -> Result<TeamStatus> {
    let dir = target.dir()?;
    let is_closing = TeamInfo::read(&dir)?
        .map(TeamInfo::refuse_on_host)
        .transpose()?
        .is_some_and(|info| info.is_up() && info.is_closing());
    let down = TeamStatus {
        is_closing,
        name: target.name.clone(),
        up: false,
        manifest: target.manifest.clone(),
        session: None,
        supervisor: supervisor::find(&dir).map(|process| process.pid),
        needs_supervisor: false,
        has_ledger: false,
        phase_progress: None,
        agents: Vec::new(),
        tasks: None,
        usage: None,
        budgets: Vec::new(),
        items: Vec::new(),
        drift: None,
        manifest_fault: None,
        fault: None,
        unreachable: Vec::new(),
        unsent: Vec::new(),
    };
    match look(target, detail, watcher) {
        Ok(None) if target.manifest.is_none() && TeamInfo::read(&dir)?.is_none() => Err(target.not_running()),
        Ok(None) => Ok(TeamStatus { unsent: Ledger::read(&dir)?.unsent()?, ..down }),
        Ok(Some((ctx, pass))) => {
            let Pass { team, snapshot, plan, .. } = &pass;
            let secrets = std::cell::LazyCell::new(|| dir.secrets());
            let others = snapshot
                .agents
                .values()
                .filter(|observed| observed.pane.is_some() && !team.agents.contains_key(&observed.name))
                .map(|observed| &observed.name);
            let agent = |name: &AgentName| {
                let observed = snapshot.agents.get(name);
                let mut agent = agent_status(name, team, observed);
                let own = plan.items.iter().filter(|item| item.agent.as_ref() == Some(name));
                agent.item = own.min_by_key(|item| !item.kind.is_dialog()).map(|item| item.id.clone());
                agent.task = snapshot.backlog.as_ref().and_then(|backlog| backlog.record.task_of(name)).cloned();
                agent.consumption = snapshot.consumption(team, name);
                agent.place = observed.and_then(|observed| Place::of(&ctx.info, snapshot, observed));
                if team.is_dormant(plan.phase.as_deref(), name)
                    && agent.pane.is_none()
                    && observed.is_none_or(|observed| {
                        observed.presence != Presence::Unknown
                            || observed.launch().is_none()
                            || observed.history.record.is_dormant()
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
                observed
                    .filter(|_| detail > Detail::States)
                    .into_iter()
                    .for_each(|observed| add_activity(&mut agent, observed, &secrets));
                if agent.state == State::Starting && plan.backlog.restarts.contains_key(name) {
                    (agent.notes, agent.output) = (vec!["starting anew for its next task".into()], Vec::new());
                }
                agent
            };
            let show = |item: &Item| {
                if detail > Detail::States { ctx.show(item, snapshot, &secrets) } else { item.outline() }
            };
            // An id may rest on what the supervisor has stored of a dialog.
            if snapshot
                .agents
                .values()
                .any(|observed| observed.learned && observed.state(snapshot.now) == State::Blocked)
            {
                supervisor::hint(&dir);
            }
            let (drift, manifest_fault) =
                if detail == Detail::Drift && !is_closing { drift(&ctx, &pass) } else { (None, None) };
            Ok(TeamStatus {
                up: true,
                manifest: Some(ctx.info.manifest.to_path_buf()),
                unreachable: snapshot.faults(),
                session: snapshot.here.session.as_ref().map(|session| session.name.clone()),
                needs_supervisor: pass.requeue().is_some(),
                agents: team.agents.keys().chain(others).map(agent).collect(),
                items: plan.items.iter().map(show).collect(),
                has_ledger: snapshot.stored.is_some(),
                usage: snapshot.usage.amount(None, &team.prices),
                budgets: snapshot.budgets.clone(),
                tasks: team
                    .queue
                    .as_ref()
                    .zip(snapshot.backlog.as_ref())
                    .map(|(queue, backlog)| backlog.views(queue, &ctx.info.id, &secrets)),
                unsent: ctx.ledger.unsent()?,
                phase_progress: snapshot.current_phase().cloned(),
                drift,
                manifest_fault,
                ..down
            })
        }
        // A failed query is unknown, never absent.
        Err(fault) => {
            let up = TeamInfo::read(&dir)?.is_some_and(|info| info.is_up());
            let team = Ledger::read(&dir)?.generation()?.filter(|_| up).map(|generation| generation.team);
            let unknown = |team: &Team, name| AgentStatus { state: State::Unknown, ..agent_status(name, team, None) };
            let agents = team.iter().flat_map(|team| team.agents.keys().map(|name| unknown(team, name))).collect();
            Ok(TeamStatus { up, agents, fault: Some(fault), ..down })
        }
    }
}

/// One observation of a team that is up. It takes no lock, and stores nothing of what it learns.
pub fn look(target: &Target, detail: Detail, watcher: &mut dyn Watcher) -> Result<Option<(TeamContext, Pass)>> {
    look_at(target, None, detail, watcher)
}

/// With an agent or a group, it does not wait for the hosts of the others.
pub fn look_at(
    target: &Target,
    who: Option<&str>,
    detail: Detail,
    watcher: &mut dyn Watcher,
) -> Result<Option<(TeamContext, Pass)>> {
    Ok(first_pass(target, who, detail, watcher)?.map(|(ctx, pass, _)| (ctx, pass)))
}

/// Observes the team until the goal is satisfied. `goal` makes that from the first pass. `None` if the team is not up.
pub fn watch<'a, G: Goal>(
    target: &Target,
    who: Option<&str>,
    watcher: &'a mut dyn Watcher,
    goal: impl FnOnce(&Pass, &'a mut dyn Watcher) -> Result<G>,
) -> Result<Option<G::Output>> {
    let Some((mut ctx, pass, options)) = first_pass(target, who, Detail::States, watcher)? else { return Ok(None) };
    let mut goal = goal(&pass, watcher)?;
    Engine::watching(&mut ctx, pass.team.clone(), options).run(Some((None, pass)), &mut goal).map(Some)
}

fn first_pass(
    target: &Target,
    who: Option<&str>,
    detail: Detail,
    watcher: &mut dyn Watcher,
) -> Result<Option<(TeamContext, Pass, ObserveOptions)>> {
    let dir = target.dir()?;
    let mut only = None;
    if let Some(info) = TeamInfo::read(&dir)?.filter(TeamInfo::is_up) {
        if let Some(who) = who
            && !info.hosts.is_empty()
        {
            only = hosts_of(&dir, who);
        }
        target.machine.connect(&info.hosts_where(|name, _| only.as_ref().is_none_or(|only| only.contains(name))));
    }
    let Some(Opened { mut ctx, team, listing }) = target.open(None, watcher)? else { return Ok(None) };
    let observe_options = ObserveOptions { is_detailed: detail > Detail::States, only, ..ObserveOptions::default() };
    let intent = Intent { observe_options, ..Intent::supervisor() };
    let pass = Pass::take(&mut ctx, team, Some(listing), &intent)?;
    super::warn_of_damage(&ctx.ledger, watcher);
    if pass.snapshot.stored.is_none() && ctx.ledger.damage().is_none() {
        watcher.warn("the team's ledger is missing, so nothing is restarted or delivered; `ensemble apply` rebuilds it from the panes' marks");
    }
    Ok(Some((ctx, pass, intent.observe_options)))
}

/// Where those agents are declared, and where they were launched.
fn hosts_of(dir: &TeamDir, who: &str) -> Option<BTreeSet<HostName>> {
    let mut ledger = Ledger::read(dir).ok()?;
    let (team, histories) = (ledger.generation().ok()??.team, ledger.histories().ok()?);
    let launched = |name: &AgentName| histories.get(name)?.record.launch.as_ref()?.host.clone();
    let agents = Some(team.named(who)).filter(|agents| !agents.is_empty())?;
    Some(agents.iter().flat_map(|name| [team.location_of(name), launched(name)]).flatten().collect())
}

fn drift(ctx: &TeamContext, pass: &Pass) -> (Option<apply::Proposal>, Option<String>) {
    let info = &ctx.info;
    match apply::dry_run(&apply::Options { keeps_list: true, ..apply::Options::of_info(info) }, &mut Quiet) {
        Ok(proposal) => (Some(proposal), None),
        Err(error) => {
            let plan = pass
                .snapshot
                .stored
                .as_ref()
                .map(|_| plan(&pass.team, &pass.snapshot, Time::now(), &Intent::default()));
            (plan.map(|plan| apply::Proposal { plan, ..apply::Proposal::of_stored(pass, info) }), Some(error.message))
        }
    }
}

fn agent_status(name: &AgentName, team: &Team, observed: Option<&ObservedAgent>) -> AgentStatus {
    let declared = team.agents.get(name);
    let state = observed.map_or(State::Starting, |observed| observed.state(Time::now()));
    let observed = observed.filter(|observed| {
        observed.pane.is_some() || !observed.history.record.is_retired() || observed.history.record.wanted().is_some()
    });
    let pane = observed.and_then(|observed| observed.pane.as_ref());
    let spec = observed.and_then(|observed| observed.launch()?.spec.as_ref()).or(declared.map(|agent| &agent.spec));
    let is_briefed = |observed: &ObservedAgent| {
        !is_cleared(observed) && observed.history.brief().is_some_and(|sent| sent.stage() == Stage::Confirmed)
    };
    AgentStatus {
        name: name.clone(),
        kind: observed
            .and_then(ObservedAgent::launch)
            .map_or(declared.and_then(|agent| agent.spec.kind.clone()), |launch| launch.kind.clone()),
        is_aside: declared.is_some_and(|agent| agent.is_view()),
        state,
        since: None,
        pane: pane.map(|pane| pane.id),
        host: observed.map_or(team.location_of(name), |observed| observed.host.clone()),
        place: None,
        pid: pane.filter(|_| observed.is_some_and(ObservedAgent::is_running)).map(|pane| pane.pid),
        conversation: observed.and_then(|observed| Some(observed.history.record.conversation.as_ref()?.id.clone())),
        task: None,
        ports: spec
            .iter()
            .flat_map(|spec| &spec.ports)
            .filter_map(|(name, port)| Some((name.clone(), (*port)?)))
            .collect(),
        delivery: observed.and_then(newest_delivery),
        restarts: observed.map_or(0, |observed| observed.history.record.restarts),
        branch: None,
        consumption: Consumption::default(),
        limited_until: observed.and_then(ObservedAgent::limited_until),
        fallback: observed.and_then(|observed| observed.launch()?.fallback.clone()),
        preview: None,
        has_brief: declared.and_then(|agent| agent.brief.as_ref()).map(|_| observed.is_some_and(is_briefed)),
        cut_short: observed.is_some_and(ObservedAgent::was_cut_short),
        done: observed.and_then(ObservedAgent::done).map(|(_, failed)| failed),
        has_crashed: state == State::Exited && !observed.is_some_and(ObservedAgent::has_exited_cleanly),
        stalled: observed.is_some_and(ObservedAgent::is_stalled),
        waiting: observed.map_or(0, |observed| observed.mail.waiting),
        waits_for: observed.and_then(|observed| waits_for(team, observed, Time::now())),
        item: None,
        signals: observed
            .filter(|observed| observed.is_running())
            .and_then(|observed| Some((*observed.kind.clone()?, observed.signals))),
        notes: observed.map(|observed| notes(team, observed)).unwrap_or_default(),
        output: Vec::new(),
    }
}

fn add_activity(agent: &mut AgentStatus, observed: &ObservedAgent, secrets: &Secrets) {
    let recap = recap_of(observed);
    agent.since = observed.since(&recap);
    agent.branch = observed.detail.as_ref().and_then(|detail| detail.branch.clone());
    agent.preview = recap.preview.map(|preview| secrets.redact(&preview));
    if let Some(screen) = observed
        .screen
        .as_ref()
        .filter(|_| matches!(observed.presence, Presence::Ended(_)) && !observed.has_exited_cleanly())
    {
        agent.output = secrets.redact_screen(&screen.text).last_lines(OUTPUT_LINES);
    }
}

fn newest_delivery(observed: &ObservedAgent) -> Option<Stage> {
    let waits = observed.mail.waiting > 0 || observed.history.queued().is_some();
    waits.then_some(Stage::Queued).or(observed.history.sent().map(Delivery::stage))
}

fn is_cleared(observed: &ObservedAgent) -> bool {
    observed.history.brief().is_some()
        && observed.history.record.conversation.as_ref().is_some_and(|conversation| conversation.cleared)
}

pub fn hook_refusal(reason: &str) -> String {
    let colon = if reason.is_empty() { "" } else { ": " };
    format!("one of its own hooks refused the prompt{colon}{}", one_line(reason, 300))
}

fn notes(team: &Team, observed: &ObservedAgent) -> Vec<String> {
    let (name, record) = (&observed.name, &observed.history.record);
    let process_note = match (observed.presence, observed.ending()) {
        (Presence::Unknown, _) => Some("its host cannot be reached".into()),
        _ if let Some(cause) = &record.launch_failure() => Some(format!("could not be started: {cause}")),
        _ if record.is_stopped() => None,
        (_, Some(ending)) if record.has_given_up() => Some(format!(
            "crash loop: it {ending}, and its budget is used up after {} restarts; `ensemble start {name}` tries again",
            record.automatic.len()
        )),
        (_, Some(ending)) => Some(ending.to_string()),
        (Presence::Gone, _) if record.wanted().is_some() => None,
        (Presence::Gone, _) => Some("its pane is gone".into()),
        _ if observed.is_suspended => Some("is suspended, or waits for an editor".into()),
        (Presence::Running(Activity::Draft { ours: false }), _) => Some("holds a draft".into()),
        (Presence::Running(Activity::Unreadable), _) => Some("its screen is none that its kind knows".into()),
        _ => None,
    };
    let cleared = is_cleared(observed)
        .then(|| format!("has no brief, since its conversation was cleared; `ensemble redeliver {name}` sends it"));
    let is_shown = |pause: &Pause| {
        observed.is_running() && (observed.limited_until().is_some() || !matches!(pause, Pause::Limit { .. }))
    };
    let pause = observed.pause.filter(is_shown).map(|pause| pause.to_string());
    let fallback = observed
        .launch()
        .and_then(|launch| launch.fallback.as_ref())
        .map(|role| format!("runs as its fallback {role}"));
    let others = [
        observed.refusal.as_ref().filter(|_| pause.is_none()).map(|refusal| match refusal.cause {
            RefusalCause::Login => "its login is refused",
            RefusalCause::Limit(_) => "a usage limit ended its last turn",
            _ => "its last turn failed",
        }),
        observed.done().map(|(_, failed)| if failed { "done, and has failed" } else { "done" }),
        (observed.has_background_job && !observed.may_be_in_turn()).then_some("has a job running in the background"),
        observed.is_stalled().then_some("stalled"),
        observed.was_cut_short().then_some("its last turn was cut short"),
        record.is_adopted().then_some("adopted, not in the manifest"),
    ];
    let queue_reason = waits_for(team, observed, Time::now())
        .filter(|status| !matches!(status, MessageStatus::Sending | MessageStatus::Queued(Queue::Paused(_))));
    let queue_reason = queue_reason.map(|status| format!(", {status}"));
    let mail = (observed.mail.waiting > 0).then(|| {
        format!("{} waiting{}", count(observed.mail.waiting as usize, "message"), queue_reason.unwrap_or_default())
    });
    let refused = observed.hook_refusal.as_deref().map(hook_refusal);
    let squeeze = observed.squeeze.map(|squeeze| squeeze.to_string());
    let others = others.into_iter().flatten().map(str::to_owned);
    [process_note, pause, fallback, squeeze, refused, cleared, mail].into_iter().flatten().chain(others).collect()
}
