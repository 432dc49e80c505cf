//! Finds out what is: tmux, processes, transcripts and the ledger become one `Snapshot`. It changes nothing.
//!
//! What it learns, such as evidence for a delivery, is in the histories that it returns. The loop stores those.

mod activity;
mod check;
pub mod discover;
mod evidence;
mod ownership;
mod snapshot;
mod state;
mod talk;

use std::collections::HashMap;

use crate::base::error::Result;
use crate::base::names::PaneId;
use crate::base::time::Time;
use crate::site::Site;
use crate::state::course::PhaseState;
use crate::team::Team;
use crate::tmux::{Depth, Listing, Screen};
pub use activity::screen_hash;
pub use check::Check;
pub use snapshot::*;
pub use state::State;
#[cfg(test)]
pub use state::state_by_transcript;

/// `listing` must be newer than the last write to the ledger, which holding the team's lock ensures.
pub fn observe(site: &mut Site, team: &Team, mut listing: Listing, now: Time) -> Result<Snapshot> {
    let stored = site.ledger.generation()?.filter(|_| site.card.up).map(|generation| generation.team);
    let histories = site.ledger.histories()?;
    let mut early = std::mem::take(&mut listing.screens);
    let mut snapshot = ownership::sort_out(&site.card, team, &listing, &histories, now);
    // A `down` that could not write its ledger has ended the team all the same.
    snapshot.agents.values_mut().for_each(|seen| seen.history.record.retired |= !site.card.up && seen.pane.is_none());
    snapshot.stored = stored;
    for (name, mail) in site.ledger.mailboxes()?.into_iter().filter(|_| site.card.up) {
        snapshot.agents.get_mut(&name).into_iter().for_each(|seen| seen.mail = mail.clone());
    }

    if !team.phases.is_empty() {
        observe_course(site, &mut snapshot)?;
    }
    if let Some(session) = snapshot.session.as_ref().filter(|_| !team.sweep.is_empty()) {
        snapshot.helpers = crate::sweep::helpers(&site.tmux, &listing, session.id, &team.sweep)?;
    }
    let wanted: Vec<(PaneId, Depth)> = snapshot.all().filter_map(|seen| activity::screen_needed(seen, team)).collect();
    let missing: Vec<(PaneId, Depth)> = wanted.iter().copied().filter(|wanted| !early.contains_key(wanted)).collect();
    let mut screens: HashMap<PaneId, Screen> = site.tmux.capture(snapshot.server, &missing)?;
    screens.extend(wanted.iter().filter_map(|wanted| Some((wanted.0, early.remove(wanted)?))));
    for seen in snapshot.agents.values_mut().chain(&mut snapshot.doubles) {
        seen.screen = seen.pane.as_ref().and_then(|pane| screens.remove(&pane.id));
        let status = talk::follow(seen);
        evidence::follow_keys(seen);
        activity::judge(seen, team.agents.get(&seen.name), status, &site.dir, now);
        evidence::weigh(seen, now);
        seen.learned = histories.get(&seen.name) != Some(&seen.history);
        let is_marked = |pane: &OwnPane| pane.mark == mark_for(&site.card, &seen.name, &seen.history);
        seen.stale_mark = seen.is_running() && !seen.pane.as_ref().is_some_and(is_marked);
    }
    Ok(snapshot)
}

fn observe_course(site: &Site, snapshot: &mut Snapshot) -> Result<()> {
    // Read after the mailboxes, so that no `done` that ends one round counts for the next.
    (snapshot.course, snapshot.last_message) = (site.ledger.course()?, site.ledger.last_message()?);
    if let Some(course) = snapshot.course_now().filter(|course| matches!(course.state, PhaseState::Checking(_))) {
        snapshot.check = check::check(&site.dir, course.serial)?;
    }
    for seen in snapshot.agents.values_mut() {
        let done = seen.mail.done.map(|(id, _)| site.ledger.message(id)).transpose()?.flatten();
        seen.mail.result = done.map(|done| done.text).unwrap_or_default();
    }
    Ok(())
}
