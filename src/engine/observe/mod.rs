//! Makes one `Snapshot` of the ledger and of what each computer reports. Its only write is to store the messages that
//! it fetches from hosts.

pub mod hosts;

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::time::Duration;

use crate::assess::{KnownAgents, Observation, pauses};
use crate::base::error::Result;
use crate::base::names::{AgentName, HostName, Location};
use crate::machine::calls::ObservedHere;
use crate::machine::context::TeamContext;
use crate::model::backlog::ObservedBacklog;
use crate::model::message::Mailbox;
use crate::model::pane::Listing;
use crate::model::phase_progress::PhaseState;
use crate::model::record::History;
use crate::model::snapshot::{Activity, ObservedAgent, Presence, Snapshot, TmuxState};
use crate::model::team::Team;
use crate::model::team::budget::OnLimit;
use crate::model::team_info::TeamInfo;
use crate::model::usage::log::UsageLog;
use crate::plan::Intent;

/// A screen that has had to wait this long for a host is too old to type by.
const STALE: Duration = Duration::from_secs(1);
/// Later messages to the user become items as these are dealt with.
const MOST_MESSAGE_ITEMS: usize = 500;

/// `early` is what the hosts said before the team's lock was taken.
pub fn observe(
    ctx: &mut TeamContext,
    team: &Team,
    mut listing: Option<Listing>,
    intent: &Intent,
    early: Option<hosts::Early>,
) -> Result<Snapshot> {
    let (options, is_up) = (&intent.observe_options, ctx.info.is_up());
    let stored = if is_up { ctx.ledger.generation()?.map(|generation| generation.team) } else { None };
    let Records { histories, mut mailboxes, usage, is_usage_new, here, on_hosts } =
        Records::read(ctx, team, intent.flags.resume)?;
    // Marks from before an Enter, with a screen from after it, would show a paste that has vanished unsent.
    if histories.values().any(History::is_in_flight) {
        listing = None;
    }
    let mut observations = BTreeMap::new();
    if !on_hosts.is_empty() {
        let started = ctx.now();
        observations = match early.and_then(|early| early.if_current(team, &on_hosts, started)) {
            Some(observations) => observations,
            None => hosts::observe(ctx, team, &on_hosts, options)?,
        };
        if ctx.now().since(started) >= STALE {
            listing = None;
        }
        if is_up {
            let earlier = std::mem::replace(&mut mailboxes, ctx.ledger.mailboxes()?);
            // Whether a turn began after a `done` is judged on the host, which has to know of that `done`.
            if mailboxes.iter().any(|(name, mail)| mail.done_at != earlier.get(name).and_then(|mail| mail.done_at)) {
                return observe(ctx, team, listing, intent, None);
            }
        }
    }
    let ObservedHere { now, observation, helpers } =
        ctx.machine.observe_here(ctx, team, listing, &here, options.is_detailed)?;
    let mut snapshot = Snapshot {
        now,
        stored,
        team_id: ctx.info.id.to_string(),
        began: is_up.then_some(ctx.info.began),
        is_run: ctx.info.is_run,
        size: ctx.info.size,
        here: observation.tmux_state,
        agents: observation.agents,
        doubles: observation.doubles,
        helpers,
        usage,
        has_new_usage: is_usage_new,
        next_event_at: ctx.ledger.next_event_at()?,
        followed: intent.message.map_or(Ok(Vec::new()), |id| ctx.ledger.stages(id))?,
        ..Snapshot::default()
    };
    for (host, (observation, fault)) in observations {
        let tmux_state = add(&mut snapshot, team, &histories, &host, observation);
        snapshot.hosts.insert(host, fault.map_or(Ok(tmux_state), Err));
    }
    if is_ahead_of_ledger(ctx, &snapshot, &histories)? {
        return observe(ctx, team, None, intent, None);
    }
    for observed in snapshot.agents.values_mut() {
        observed.mail = mailboxes.remove(&observed.name).unwrap_or_default();
        if let Some((_, failed)) = observed.mail.done {
            observed.history.record.failed_at = if failed { observed.mail.done_at } else { None };
        }
        observed.learned =
            histories.get(&observed.name).map_or(observed.pane.is_some(), |history| *history != observed.history);
    }
    // Read after the mailboxes, so that no `done` that ends one round of a phase counts for the next.
    snapshot.last_message = ctx.ledger.last_message()?;
    if is_up {
        observe_inbox(ctx, &mut snapshot)?;
    }
    if !team.phases.is_empty() {
        observe_phase(ctx, &mut snapshot)?;
    }
    if team.queue.is_some() {
        snapshot.backlog = Some(observe_backlog(ctx, team, intent)?);
    }
    for observed in snapshot.agents.values_mut().filter(|own| !team.phases.is_empty() || team.is_in_queue(&own.name)) {
        if let Some((done, _)) = observed.mail.done {
            observed.mail.result = ctx.ledger.result(done)?;
        }
    }
    pauses::follow(team, &mut snapshot);
    Ok(snapshot)
}

/// Without the lock, another process can act after the ledger is read and before the panes are. A new launch then looks
/// like one whose record is lost and whose start is long past, and a paste like a person's draft.
fn is_ahead_of_ledger(ctx: &TeamContext, snapshot: &Snapshot, read: &BTreeMap<AgentName, History>) -> Result<bool> {
    let has_launch = |histories: &BTreeMap<AgentName, History>, observed: &ObservedAgent| {
        let recorded = histories.get(&observed.name).and_then(|history| history.record.launch.as_ref());
        recorded.map(|launch| &launch.id) == observed.launch().map(|launch| &launch.id)
    };
    let is_drafting = |observed: &ObservedAgent| {
        matches!(observed.presence, Presence::Running(Activity::Draft { ours: false } | Activity::Unreadable))
    };
    if snapshot.agents.values().all(|observed| has_launch(read, observed) && !is_drafting(observed)) {
        return Ok(false);
    }
    let current = ctx.ledger.histories()?;
    let sent = |histories: &BTreeMap<AgentName, History>, name| Some(histories.get(name)?.sent()?.token.clone());
    Ok(snapshot.agents.iter().any(|(name, observed)| {
        (!has_launch(read, observed) && has_launch(&current, observed))
            || (is_drafting(observed) && sent(read, name) != sent(&current, name))
    }))
}

/// What the ledger says of the agents, and the part of that for each computer.
struct Records {
    histories: BTreeMap<AgentName, History>,
    mailboxes: BTreeMap<AgentName, Mailbox>,
    usage: UsageLog,
    /// The stored log is of an earlier team.
    is_usage_new: bool,
    here: KnownAgents,
    on_hosts: BTreeMap<HostName, KnownAgents>,
}

impl Records {
    /// With `resumes`, a team that comes up goes on with the earlier one's usage.
    fn read(ctx: &TeamContext, team: &Team, resumes: bool) -> Result<Records> {
        let stored = ctx.dir.usage()?;
        let is_usage_new = stored.team_id != *ctx.info.id && !stored.agents.is_empty();
        let usage = stored.for_team(&ctx.info.id, ctx.info.began, resumes);
        let histories = ctx.ledger.histories()?;
        let mailboxes = if ctx.info.is_up() { ctx.ledger.mailboxes()? } else { BTreeMap::new() };
        let nobody = KnownAgents { counted_from: usage.began, ..KnownAgents::default() };
        let mut here = nobody.clone();
        let mut on_hosts: BTreeMap<HostName, KnownAgents> =
            ctx.info.hosts.keys().map(|host| (host.clone(), nobody.clone())).collect();
        for (name, history) in &histories {
            let (location, history) = location_of_agent(&ctx.info, team, name, history.clone());
            let known = location.and_then(|host| on_hosts.get_mut(&host)).unwrap_or(&mut here);
            if let Some(mail) = mailboxes.get(name) {
                known.spoke_at.insert(name.clone(), mail.spoke_at);
                known.done_at.extend(mail.done_at.map(|at| (name.clone(), at)));
            }
            known.meters.extend(usage.agents.get(name).map(|agent| (name.clone(), agent.meter.clone())));
            if team.on_limit(name, ctx.info.is_run) == OnLimit::Wait {
                known.retrying.insert(name.clone());
            }
            known.histories.insert(name.clone(), history);
        }
        Ok(Records { histories, mailboxes, usage, is_usage_new, here, on_hosts })
    }
}

/// An agent is looked for where it was launched. What was on a host that the team has left is over, but a stop holds.
fn location_of_agent(info: &TeamInfo, team: &Team, name: &AgentName, mut history: History) -> (Location, History) {
    let launched = history.record.launch.as_ref().map(|launch| launch.host.clone());
    let has_left = matches!(&launched, Some(Some(host)) if !info.is_up() || !info.hosts.contains_key(host));
    if has_left && info.is_up() && history.record.is_stopped() {
        return (team.location_of(name), history);
    } else if has_left {
        history.record.retire();
    }
    match launched {
        Some(location) if !history.record.is_retired() => (location, history),
        _ => (team.location_of(name), history),
    }
}

/// A pane that a move has left behind has the name of an agent on another machine, and is that one's double.
fn add(
    snapshot: &mut Snapshot,
    team: &Team,
    histories: &BTreeMap<AgentName, History>,
    host: &HostName,
    mut observation: Observation,
) -> TmuxState {
    for observed in observation.all_mut() {
        observed.host = Some(host.clone());
        if observed.pane.is_some()
            && let Some(launch) = &mut observed.history.record.launch
        {
            launch.host = Some(host.clone());
        }
    }
    let claim = |observed: &ObservedAgent| {
        let recorded =
            histories.get(&observed.name).and_then(|history| history.record.launch.as_ref()).map(|launch| &launch.id);
        let is_recorded = !observed.history.record.is_retired()
            && observed.launch().is_some_and(|launch| Some(&launch.id) == recorded);
        (is_recorded, observed.pane.is_some(), observed.host == team.location_of(&observed.name))
    };
    for (name, mut observed) in observation.agents {
        match snapshot.agents.entry(name) {
            Entry::Vacant(place) => _ = place.insert(observed),
            Entry::Occupied(mut place) => {
                if claim(&observed) > claim(place.get()) {
                    observed = place.insert(observed);
                }
                snapshot.doubles.extend(observed.pane.is_some().then_some(observed));
            }
        }
    }
    snapshot.doubles.extend(observation.doubles);
    observation.tmux_state
}

fn observe_inbox(ctx: &TeamContext, snapshot: &mut Snapshot) -> Result<()> {
    snapshot.inbox = ctx.dir.inbox(&ctx.info.id);
    let (floor, time) = snapshot.inbox.floor;
    // A new ledger numbers its messages from the start.
    if floor > snapshot.last_message || (floor > 0 && ctx.ledger.message_time(floor)?.is_some_and(|own| own != time)) {
        snapshot.inbox.floor = Default::default();
    }
    let most = MOST_MESSAGE_ITEMS + snapshot.inbox.closed().count();
    snapshot.to_user = ctx.ledger.messages_to_user(snapshot.inbox.floor.0, ctx.info.began, most)?;
    Ok(())
}

fn observe_phase(ctx: &TeamContext, snapshot: &mut Snapshot) -> Result<()> {
    snapshot.phase_progress = ctx.ledger.phase_progress()?;
    if let Some(phase_progress) =
        snapshot.current_phase().filter(|phase_progress| matches!(phase_progress.state(), PhaseState::Checking(_)))
    {
        snapshot.check = ctx.machine.check_state(ctx, phase_progress)?;
    }
    Ok(())
}

/// The target is read last, so that it has whatever a job or the record says has landed.
fn observe_backlog(ctx: &TeamContext, team: &Team, intent: &Intent) -> Result<ObservedBacklog> {
    let jobs = if intent.is_supervisor() { ctx.machine.jobs(ctx) } else { Vec::new() };
    let (record, lists) = (ctx.dir.backlog()?, ctx.dir.task_lists()?);
    let branches = record.branches.as_ref().filter(|_| record.team_id == *ctx.info.id);
    Ok(ObservedBacklog { target: ctx.machine.read_target(&ctx.dir, team, branches), record, lists, jobs })
}
