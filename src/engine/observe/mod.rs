//! Finds out what is: tmux, processes, transcripts and the ledger become one `Snapshot`.
//!
//! What it learns, such as evidence for a delivery, is in the histories that it returns. The loop stores those. Its only
//! write is to store the messages that it fetches from hosts.

mod check;
mod hosts;

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use crate::assess::{KnownAgents, Observation};
use crate::base::error::Result;
use crate::base::names::{AgentName, HostName, Location};
use crate::base::time::Time;
use crate::machine::context::TeamContext;
use crate::model::pane::Listing;
use crate::model::phase_progress::PhaseState;
use crate::model::record::History;
use crate::model::snapshot::{ObservedAgent, Snapshot, TmuxState};
use crate::model::team::Team;
use crate::model::team_info::TeamInfo;

pub use check::Check;
pub use hosts::Observe;

/// A screen that has had to wait this long for a host is too old to type by.
const STALE: Duration = Duration::from_secs(1);

/// How much is looked at.
#[derive(Clone, Debug, Default)]
pub struct ObserveOptions {
    /// Previews, tokens and branches too.
    pub is_detailed: bool,
    /// No message is fetched from a host.
    pub is_dry: bool,
    /// The agents on other hosts than these are left unknown.
    pub only: Option<BTreeSet<HostName>>,
}

/// `listing` saves a call of tmux. It must be newer than the last write to the ledger, which holding the team's lock ensures.
pub fn observe(
    ctx: &mut TeamContext,
    team: &Team,
    mut listing: Option<Listing>,
    observe_options: &ObserveOptions,
) -> Result<Snapshot> {
    let stored = ctx.ledger.generation()?.filter(|_| ctx.info.up).map(|generation| generation.team);
    let histories = ctx.ledger.histories()?;
    let mut mailboxes = if ctx.info.up { ctx.ledger.mailboxes()? } else { BTreeMap::new() };
    let (mut here, mut on_hosts) = (
        KnownAgents::default(),
        ctx.info.hosts.keys().map(|host| (host.clone(), KnownAgents::default())).collect::<BTreeMap<_, _>>(),
    );
    for (name, history) in &histories {
        let (location, history) = location_of_agent(&ctx.info, team, name, history.clone());
        let known = location.and_then(|host| on_hosts.get_mut(&host)).unwrap_or(&mut here);
        known.spoke_at.extend(mailboxes.get(name).map(|mail| (name.clone(), mail.spoke_at)));
        known.done_at.extend(mailboxes.get(name).and_then(|mail| Some((name.clone(), mail.done_at?))));
        known.histories.insert(name.clone(), history);
    }

    let mut hosts = BTreeMap::new();
    if !on_hosts.is_empty() {
        let started = Instant::now();
        hosts = hosts::look(ctx, team, &on_hosts, observe_options)?;
        listing = listing.filter(|_| started.elapsed() < STALE);
        mailboxes = if ctx.info.up { ctx.ledger.mailboxes()? } else { mailboxes };
    }
    // No screen may be older than the time that it is judged at.
    let (now, mut listing) = (Time::now(), listing.map_or_else(|| ctx.list_for(here.histories.values()), Ok)?);
    let Observation { tmux_state, agents, doubles } =
        crate::assess::sight(ctx, team, &mut listing, &here, now, observe_options.is_detailed)?;
    let info = &ctx.info;
    let (team_id, began, is_run, size) = (info.id.to_string(), info.up.then_some(info.began), info.is_run, info.size);
    let mut snapshot = Snapshot {
        now,
        stored,
        team_id,
        began,
        is_run,
        size,
        here: tmux_state,
        agents,
        doubles,
        ..Snapshot::default()
    };
    for (host, (observation, fault)) in hosts {
        let tmux_state = add(&mut snapshot, team, &histories, &host, observation);
        snapshot.hosts.insert(host, fault.map_or(Ok(tmux_state), Err));
    }
    for observed in snapshot.agents.values_mut() {
        observed.mail = mailboxes.remove(&observed.name).unwrap_or_default();
        if let Some((_, failed)) = observed.mail.done {
            observed.history.record.failed_at = observed.mail.done_at.filter(|_| failed);
        }
        observed.learned =
            histories.get(&observed.name).map_or(observed.pane.is_some(), |history| *history != observed.history);
    }

    if !team.phases.is_empty() {
        observe_phase(ctx, &mut snapshot)?;
    }
    if let Some(session) = snapshot.here.session.as_ref().filter(|_| !team.sweep.is_empty()) {
        snapshot.helpers = crate::sys::sweep::helpers(&ctx.tmux, &listing, session.id, &team.sweep)?;
    }
    Ok(snapshot)
}

/// An agent is looked for where it was launched. What was on a host that the team has left is over.
fn location_of_agent(info: &TeamInfo, team: &Team, name: &AgentName, mut history: History) -> (Location, History) {
    let launched = history.record.launch.as_ref().map(|launch| launch.host.clone());
    history.record.retired |= matches!(&launched, Some(Some(host)) if !info.up || !info.hosts.contains_key(host));
    (launched.filter(|_| !history.record.retired).unwrap_or_else(|| team.location_of(name)), history)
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
        observed
            .history
            .record
            .launch
            .iter_mut()
            .filter(|_| observed.pane.is_some())
            .for_each(|launch| launch.host = Some(host.clone()));
    }
    let claim = |observed: &ObservedAgent| {
        let recorded =
            histories.get(&observed.name).and_then(|history| history.record.launch.as_ref()).map(|launch| &launch.id);
        let is_recorded =
            !observed.history.record.retired && observed.launch().is_some_and(|launch| Some(&launch.id) == recorded);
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

fn observe_phase(ctx: &TeamContext, snapshot: &mut Snapshot) -> Result<()> {
    // Read after the mailboxes, so that no `done` that ends one round counts for the next.
    (snapshot.phase_progress, snapshot.last_message) = (ctx.ledger.phase_progress()?, ctx.ledger.last_message()?);
    if let Some(phase_progress) =
        snapshot.current_phase().filter(|phase_progress| matches!(phase_progress.state, PhaseState::Checking(_)))
    {
        snapshot.check = check::check(&ctx.dir, phase_progress)?;
    }
    for observed in snapshot.agents.values_mut() {
        let done = observed.mail.done.map(|(id, _)| ctx.ledger.message(id)).transpose()?.flatten();
        observed.mail.result = done.map(|done| done.text).unwrap_or_default();
    }
    Ok(())
}
