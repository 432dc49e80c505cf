//! Works out what each agent on one computer is doing, from raw facts and the ledger's records. It does no I/O of its
//! own, and is told the time.
//!
//! What it learns, such as evidence for a delivery, is in the histories that it returns. The engine stores those.

pub mod activity;
pub mod conversation;
mod dialog;
mod evidence;
mod facts;
mod outage;
mod ownership;
pub mod pauses;
mod signals;
mod turn;
mod usage;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::base::error::Result;
use crate::base::names::{AgentName, PaneId};
use crate::base::time::Time;
use crate::model::delivery::Delivery;
use crate::model::pane::{Depth, Listing};
use crate::model::process::{Family, ProcessId};
use crate::model::record::History;
use crate::model::snapshot::{ObservedAgent, OwnPane, TmuxState, mark_for};
use crate::model::team::Team;
use crate::model::team_info::TeamInfo;
use crate::model::usage::meter::Meter;

pub use facts::{Facts, Milestone, Transcripts};

/// What the ledger says of the agents on one computer.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct KnownAgents {
    pub histories: BTreeMap<AgentName, History>,
    pub spoke_at: BTreeMap<AgentName, Time>,
    pub done_at: BTreeMap<AgentName, Time>,
    pub meters: BTreeMap<AgentName, Meter>,
    /// The team's last fresh start, from which usage counts.
    pub counted_from: Time,
    /// The agents for which a passing error is tried again.
    pub retrying: BTreeSet<AgentName>,
}

/// The team's part on one computer.
#[derive(Default, Serialize, Deserialize)]
pub struct Observation {
    pub tmux_state: TmuxState,
    pub agents: BTreeMap<AgentName, ObservedAgent>,
    pub doubles: Vec<ObservedAgent>,
}

impl Observation {
    pub fn all_mut(&mut self) -> impl Iterator<Item = &mut ObservedAgent> {
        self.agents.values_mut().chain(&mut self.doubles)
    }
}

/// No screen may be older than `now`. Those that `listing` holds are used, and taken out of it.
pub fn assess(
    info: &TeamInfo,
    team: &Team,
    listing: &mut Listing,
    known: &KnownAgents,
    facts: &dyn Facts,
    now: Time,
) -> Result<Observation> {
    let mut early = std::mem::take(&mut listing.screens);
    let mut observation = ownership::identify_panes(info, team, listing, &known.histories, facts, now);
    let wanted: Vec<(PaneId, Depth)> =
        observation.all_mut().filter_map(|observed| activity::screen_needed(observed, team)).collect();
    let missing: Vec<(PaneId, Depth)> = wanted.iter().copied().filter(|wanted| !early.contains_key(wanted)).collect();
    let mut screens = facts.screens(&missing)?;
    screens.extend(wanted.iter().filter_map(|wanted| Some((wanted.0, early.remove(wanted)?))));
    for observed in observation.all_mut() {
        // A `down` that could not write its ledger has ended the team all the same. One that abandoned a host has not.
        if observed.is_running() {
            observed.history.record.found_running();
        } else if !info.is_up() && observed.pane.is_none() {
            observed.history.record.retire();
        }
        observed.mail.spoke_at = known.spoke_at.get(&observed.name).copied().unwrap_or_default();
        observed.mail.done_at = known.done_at.get(&observed.name).copied();
        observed.screen = observed.pane.as_ref().and_then(|pane| screens.remove(&pane.id));
        signals::read_hooks(observed, facts);
        let status = conversation::follow(observed, facts);
        observed.transcript_length = observed.transcript().and_then(|file| facts.file_length(file)).unwrap_or(0);
        evidence::follow_keys(observed);
        let retries = known.retrying.contains(&observed.name);
        activity::judge(observed, team.agents.get(&observed.name), status, retries, facts, now);
        turn::follow(observed, facts, now);
        evidence::weigh(observed, retries, facts, now);
        observed.reading = usage::read(observed, known.meters.get(&observed.name), known.counted_from, facts, now);
        outage::follow(observed, retries, facts, now);
        dialog::follow(observed, status, facts, now);
        observed.has_lost_worktree = has_lost_worktree(observed, facts);
        let is_marked = |pane: &OwnPane| pane.mark == mark_for(info, &observed.name, &observed.history);
        observed.stale_mark = observed.is_running() && !observed.pane.as_ref().is_some_and(is_marked);
    }
    follow_stops(info, &mut observation, facts)?;
    if info.is_on_host() {
        find_unrecorded_processes(info, &mut observation, facts)?;
    }
    Ok(observation)
}

/// A host may have made a launch whose reply was lost, and then have lost its pane too.
fn find_unrecorded_processes(info: &TeamInfo, observation: &mut Observation, facts: &dyn Facts) -> Result<()> {
    let is_unrecorded = |observed: &&mut ObservedAgent| {
        observed.pane.is_none()
            && observed.launch().is_some_and(|launch| launch.process.is_none() && launch.stop.is_none())
    };
    let agents = observation.agents.values_mut().filter(is_unrecorded).collect();
    for (observed, members) in with_members(agents, info, facts)? {
        observed.has_unrecorded_processes = !members.is_empty();
    }
    Ok(())
}

/// Each agent with the processes of its launch, from one scan. Each must have a launch.
fn with_members<'a>(
    agents: Vec<&'a mut ObservedAgent>,
    info: &TeamInfo,
    facts: &dyn Facts,
) -> Result<Vec<(&'a mut ObservedAgent, Vec<ProcessId>)>> {
    let mut families: Vec<Family> = agents.iter().filter_map(|observed| observed.family(&info.id)).collect();
    facts.list_members(&mut families)?;
    Ok(agents.into_iter().zip(families.into_iter().map(|family| family.members)).collect())
}

/// A stop is over only when a new scan finds no process of its launch.
fn follow_stops(info: &TeamInfo, observation: &mut Observation, facts: &dyn Facts) -> Result<()> {
    // Once the root has ended, the next pass must see its pane dead before anything is done with that.
    let may_be_over = |observed: &&mut ObservedAgent| {
        let stop = observed.stop().filter(|stop| stop.is_under_way() && !observed.is_running());
        stop.is_some_and(|stop| !stop.members.iter().any(|member| facts.is_alive(*member)))
    };
    let agents = observation.agents.values_mut().filter(may_be_over).collect();
    for (observed, members) in with_members(agents, info, facts)? {
        if let Some(stop) = observed.history.record.stop_mut() {
            stop.found(members);
        }
    }
    Ok(())
}

/// A worktree that has been made again under the same name is not the folder that the process is in.
fn has_lost_worktree(observed: &ObservedAgent, facts: &dyn Facts) -> bool {
    let worktree = observed.launch().and_then(|launch| launch.spec.as_ref()?.worktree.as_ref());
    if let (Some(worktree), Some(pane)) = (worktree, &observed.pane)
        && observed.is_running()
        && let Some(folder) = facts.deleted_folder(pane.pid)
    {
        return folder.ancestors().any(|top| top.ends_with(Path::new("worktrees").join(worktree)));
    }
    false
}

/// The text of a delivery that the ledger has, which a host need not send back.
pub fn known_text<'a>(known: &'a KnownAgents, name: &AgentName, delivery: &Delivery) -> Option<&'a String> {
    known.histories.get(name)?.deliveries.iter().find(|own| own.token == delivery.token).map(|own| &own.text)
}
