//! Finds out what is: tmux, processes, transcripts and the ledger become one `Snapshot`.
//!
//! What it learns, such as evidence for a delivery, is in the histories that it returns. The loop stores those. Its only
//! write is to store the messages that it fetches from hosts.

mod activity;
mod check;
pub mod discover;
mod evidence;
mod machine;
mod ownership;
mod remote;
mod snapshot;
mod state;
mod talk;
mod turn;

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use crate::base::error::Result;
use crate::base::names::{AgentName, HostName, Machine};
use crate::base::time::Time;
use crate::site::Site;
use crate::state::Card;
use crate::state::course::PhaseState;
use crate::state::record::History;
use crate::team::Team;
use crate::tmux::Listing;
pub use activity::screen_hash;
pub use check::Check;
use machine::{Known, Sighting};
pub use remote::Look;
pub use snapshot::*;
pub use state::State;
#[cfg(test)]
pub use state::state_by_transcript;

/// A screen that has had to wait this long for a host is too old to type by.
const STALE: Duration = Duration::from_secs(1);

/// How much is looked at.
#[derive(Clone, Debug, Default)]
pub struct Gaze {
    /// Previews, tokens and branches too.
    pub is_detailed: bool,
    /// No message is fetched from a host.
    pub is_dry: bool,
    /// The agents on other hosts than these are left unknown.
    pub only: Option<BTreeSet<HostName>>,
}

/// `listing` saves a call of tmux. It must be newer than the last write to the ledger, which holding the team's lock ensures.
pub fn observe(site: &mut Site, team: &Team, mut listing: Option<Listing>, gaze: &Gaze) -> Result<Snapshot> {
    let stored = site.ledger.generation()?.filter(|_| site.card.up).map(|generation| generation.team);
    let histories = site.ledger.histories()?;
    let mut mailboxes = if site.card.up { site.ledger.mailboxes()? } else { BTreeMap::new() };
    let (mut here, mut abroad) = (
        Known::default(),
        site.card.hosts.keys().map(|host| (host.clone(), Known::default())).collect::<BTreeMap<_, _>>(),
    );
    for (name, history) in &histories {
        let (machine, history) = whereabouts(&site.card, team, name, history.clone());
        let known = machine.and_then(|host| abroad.get_mut(&host)).unwrap_or(&mut here);
        known.spoke_at.extend(mailboxes.get(name).map(|mail| (name.clone(), mail.spoke_at)));
        known.done_at.extend(mailboxes.get(name).and_then(|mail| Some((name.clone(), mail.done_at?))));
        known.histories.insert(name.clone(), history);
    }

    let mut hosts = BTreeMap::new();
    if !abroad.is_empty() {
        let started = Instant::now();
        hosts = remote::look(site, team, &abroad, gaze)?;
        listing = listing.filter(|_| started.elapsed() < STALE);
        mailboxes = if site.card.up { site.ledger.mailboxes()? } else { mailboxes };
    }
    // No screen may be older than the time that it is judged at.
    let (now, mut listing) = (Time::now(), listing.map_or_else(|| site.list_for(here.histories.values()), Ok)?);
    let Sighting { ground, agents, doubles } = machine::sight(site, team, &mut listing, &here, now, gaze.is_detailed)?;
    let card = &site.card;
    let (life, began, is_run, size) = (card.id.to_string(), card.up.then_some(card.began), card.is_run, card.size);
    let mut snapshot =
        Snapshot { now, stored, life, began, is_run, size, here: ground, agents, doubles, ..Snapshot::default() };
    for (host, (sighting, fault)) in hosts {
        let ground = add(&mut snapshot, team, &histories, &host, sighting);
        snapshot.hosts.insert(host, fault.map_or(Ok(ground), Err));
    }
    for seen in snapshot.agents.values_mut() {
        seen.mail = mailboxes.remove(&seen.name).unwrap_or_default();
        if let Some((_, failed)) = seen.mail.done {
            seen.history.record.failed_at = seen.mail.done_at.filter(|_| failed);
        }
        seen.learned = histories.get(&seen.name).map_or(seen.pane.is_some(), |history| *history != seen.history);
    }

    if !team.phases.is_empty() {
        observe_course(site, &mut snapshot)?;
    }
    if let Some(session) = snapshot.here.session.as_ref().filter(|_| !team.sweep.is_empty()) {
        snapshot.helpers = crate::sweep::helpers(&site.tmux, &listing, session.id, &team.sweep)?;
    }
    Ok(snapshot)
}

/// An agent is looked for where it was launched. What was on a host that the team has left is over.
fn whereabouts(card: &Card, team: &Team, name: &AgentName, mut history: History) -> (Machine, History) {
    let launched = history.record.launch.as_ref().map(|launch| launch.host.clone());
    history.record.retired |= matches!(&launched, Some(Some(host)) if !card.up || !card.hosts.contains_key(host));
    (launched.filter(|_| !history.record.retired).unwrap_or_else(|| team.machine_of(name)), history)
}

/// A pane that a move has left behind has the name of an agent on another machine, and is that one's double.
fn add(
    snapshot: &mut Snapshot,
    team: &Team,
    histories: &BTreeMap<AgentName, History>,
    host: &HostName,
    mut sighting: Sighting,
) -> Ground {
    for seen in sighting.all_mut() {
        seen.host = Some(host.clone());
        seen.history
            .record
            .launch
            .iter_mut()
            .filter(|_| seen.pane.is_some())
            .for_each(|launch| launch.host = Some(host.clone()));
    }
    let claim = |seen: &Seen| {
        let recorded =
            histories.get(&seen.name).and_then(|history| history.record.launch.as_ref()).map(|launch| &launch.id);
        let is_recorded =
            !seen.history.record.retired && seen.launch().is_some_and(|launch| Some(&launch.id) == recorded);
        (is_recorded, seen.pane.is_some(), seen.host == team.machine_of(&seen.name))
    };
    for (name, mut seen) in sighting.agents {
        match snapshot.agents.entry(name) {
            Entry::Vacant(place) => _ = place.insert(seen),
            Entry::Occupied(mut place) => {
                if claim(&seen) > claim(place.get()) {
                    seen = place.insert(seen);
                }
                snapshot.doubles.extend(seen.pane.is_some().then_some(seen));
            }
        }
    }
    snapshot.doubles.extend(sighting.doubles);
    sighting.ground
}

fn observe_course(site: &Site, snapshot: &mut Snapshot) -> Result<()> {
    // Read after the mailboxes, so that no `done` that ends one round counts for the next.
    (snapshot.course, snapshot.last_message) = (site.ledger.course()?, site.ledger.last_message()?);
    if let Some(course) = snapshot.course_now().filter(|course| matches!(course.state, PhaseState::Checking(_))) {
        snapshot.check = check::check(&site.dir, course)?;
    }
    for seen in snapshot.agents.values_mut() {
        let done = seen.mail.done.map(|(id, _)| site.ledger.message(id)).transpose()?.flatten();
        seen.mail.result = done.map(|done| done.text).unwrap_or_default();
    }
    Ok(())
}
