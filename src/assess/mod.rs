//! The observation of one machine: its tmux, its processes and its transcripts.

pub mod activity;
pub mod conversation;
mod evidence;
mod ownership;
mod turn;

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::base::error::Result;
use crate::base::git;
use crate::base::names::{AgentName, PaneId};
use crate::base::os_text::StoredPath;
use crate::base::time::Time;
use crate::machine::context::TeamContext;
use crate::model::pane::{Depth, Listing, Screen};
use crate::model::record::History;
use crate::model::snapshot::Detail;
use crate::model::snapshot::{ObservedAgent, OwnPane, TmuxState, mark_for};
use crate::model::team::Team;

/// What the ledger says of the agents on one machine.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct KnownAgents {
    pub histories: BTreeMap<AgentName, History>,
    pub spoke_at: BTreeMap<AgentName, Time>,
    #[serde(default)]
    pub done_at: BTreeMap<AgentName, Time>,
}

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

pub fn sight(
    ctx: &TeamContext,
    team: &Team,
    listing: &mut Listing,
    known: &KnownAgents,
    now: Time,
    is_detailed: bool,
) -> Result<Observation> {
    let mut early = std::mem::take(&mut listing.screens);
    let mut observation = ownership::sort_out(&ctx.info, team, listing, &known.histories, now);
    observation.tmux_state.socket = StoredPath(ctx.tmux.socket.clone());
    let wanted: Vec<(PaneId, Depth)> =
        observation.all_mut().filter_map(|observed| activity::screen_needed(observed, team)).collect();
    let missing: Vec<(PaneId, Depth)> = wanted.iter().copied().filter(|wanted| !early.contains_key(wanted)).collect();
    let mut screens: HashMap<PaneId, Screen> = ctx.tmux.capture(listing.server, &missing)?;
    screens.extend(wanted.iter().filter_map(|wanted| Some((wanted.0, early.remove(wanted)?))));
    for observed in observation.all_mut() {
        // A `down` that could not write its ledger has ended the team all the same. One that abandoned a host has not.
        let (is_running, record) = (observed.is_running(), &mut observed.history.record);
        record.retired = !is_running && (record.retired || (!ctx.info.up && observed.pane.is_none()));
        observed.mail.spoke_at = known.spoke_at.get(&observed.name).copied().unwrap_or_default();
        observed.mail.done_at = known.done_at.get(&observed.name).copied();
        observed.screen = observed.pane.as_ref().and_then(|pane| screens.remove(&pane.id));
        let status = conversation::follow(observed);
        observed.transcript_length =
            observed.transcript().and_then(|file| file.metadata().ok()).map_or(0, |metadata| metadata.len());
        evidence::follow_keys(observed);
        activity::judge(observed, team.agents.get(&observed.name), status, &ctx.dir, now);
        turn::follow(observed, now);
        evidence::weigh(observed, now);
        observed.has_lost_tree = has_lost_tree(observed);
        let is_marked = |pane: &OwnPane| pane.mark == mark_for(&ctx.info, &observed.name, &observed.history);
        observed.stale_mark = observed.is_running() && !observed.pane.as_ref().is_some_and(is_marked);
        if is_detailed && (observed.pane.is_some() || !observed.history.record.retired) {
            observed.count_tokens();
            observed.detail = Some(Detail { recap: observed.recap(), branch: branch(ctx, team, observed) });
        }
    }
    Ok(observation)
}

/// A tree that has been made again under the same name is not the folder that the process is in.
fn has_lost_tree(observed: &ObservedAgent) -> bool {
    let tree = observed.launch().and_then(|launch| launch.spec.as_ref()?.worktree.as_ref());
    let Some((tree, pane)) = tree.zip(observed.pane.as_ref()).filter(|_| observed.is_running()) else { return false };
    let is_in_tree = |folder: &Path| {
        // Linux adds this to the name of a folder that is gone.
        let name = folder.to_string_lossy().trim_end_matches(" (deleted)").to_owned();
        Path::new(&name).ancestors().any(|top| top.ends_with(Path::new("worktrees").join(tree)))
    };
    crate::sys::process::cwd(pane.pid).is_some_and(|folder| !folder.exists() && is_in_tree(&folder))
}

fn branch(ctx: &TeamContext, team: &Team, observed: &ObservedAgent) -> Option<String> {
    let declared = || {
        Some(crate::worktree::folder_of(
            &ctx.dir,
            team,
            observed.launch()?.spec.as_ref()?,
            &std::env::home_dir().unwrap_or_default(),
        ))
    };
    let running =
        observed.pane.as_ref().filter(|_| observed.is_running()).and_then(|pane| crate::sys::process::cwd(pane.pid));
    git::checkout(&running.or_else(declared)?).branch
}
