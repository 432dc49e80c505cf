//! The observation of one machine: its tmux, its processes and its transcripts.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::{Detail, Ground, OwnPane, Seen, activity, evidence, mark_for, ownership, talk, turn};
use crate::base::error::Result;
use crate::base::git;
use crate::base::names::{AgentName, PaneId};
use crate::base::os_text::StoredPath;
use crate::base::time::Time;
use crate::site::Site;
use crate::state::record::History;
use crate::team::Team;
use crate::tmux::{Depth, Listing, Screen};

/// What the ledger says of the agents on one machine.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Known {
    pub histories: BTreeMap<AgentName, History>,
    pub spoke_at: BTreeMap<AgentName, Time>,
    #[serde(default)]
    pub done_at: BTreeMap<AgentName, Time>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Sighting {
    pub ground: Ground,
    pub agents: BTreeMap<AgentName, Seen>,
    pub doubles: Vec<Seen>,
}

impl Sighting {
    pub fn all_mut(&mut self) -> impl Iterator<Item = &mut Seen> {
        self.agents.values_mut().chain(&mut self.doubles)
    }
}

pub fn sight(
    site: &Site,
    team: &Team,
    listing: &mut Listing,
    known: &Known,
    now: Time,
    is_detailed: bool,
) -> Result<Sighting> {
    let mut early = std::mem::take(&mut listing.screens);
    let mut sighting = ownership::sort_out(&site.card, team, listing, &known.histories, now);
    sighting.ground.socket = StoredPath(site.tmux.socket.clone());
    let wanted: Vec<(PaneId, Depth)> =
        sighting.all_mut().filter_map(|seen| activity::screen_needed(seen, team)).collect();
    let missing: Vec<(PaneId, Depth)> = wanted.iter().copied().filter(|wanted| !early.contains_key(wanted)).collect();
    let mut screens: HashMap<PaneId, Screen> = site.tmux.capture(listing.server, &missing)?;
    screens.extend(wanted.iter().filter_map(|wanted| Some((wanted.0, early.remove(wanted)?))));
    for seen in sighting.all_mut() {
        // A `down` that could not write its ledger has ended the team all the same. One that abandoned a host has not.
        let (is_running, record) = (seen.is_running(), &mut seen.history.record);
        record.retired = !is_running && (record.retired || (!site.card.up && seen.pane.is_none()));
        seen.mail.spoke_at = known.spoke_at.get(&seen.name).copied().unwrap_or_default();
        seen.mail.done_at = known.done_at.get(&seen.name).copied();
        seen.screen = seen.pane.as_ref().and_then(|pane| screens.remove(&pane.id));
        let status = talk::follow(seen);
        seen.transcript_length =
            seen.transcript().and_then(|file| file.metadata().ok()).map_or(0, |metadata| metadata.len());
        evidence::follow_keys(seen);
        activity::judge(seen, team.agents.get(&seen.name), status, &site.dir, now);
        turn::follow(seen, now);
        evidence::weigh(seen, now);
        seen.has_lost_tree = has_lost_tree(seen);
        let is_marked = |pane: &OwnPane| pane.mark == mark_for(&site.card, &seen.name, &seen.history);
        seen.stale_mark = seen.is_running() && !seen.pane.as_ref().is_some_and(is_marked);
        if is_detailed && (seen.pane.is_some() || !seen.history.record.retired) {
            seen.count_tokens();
            seen.detail = Some(Detail { recap: seen.recap(), branch: branch(site, team, seen) });
        }
    }
    Ok(sighting)
}

/// A tree that has been made again under the same name is not the folder that the process is in.
fn has_lost_tree(seen: &Seen) -> bool {
    let tree = seen.launch().and_then(|launch| launch.spec.as_ref()?.worktree.as_ref());
    let Some((tree, pane)) = tree.zip(seen.pane.as_ref()).filter(|_| seen.is_running()) else { return false };
    let is_in_tree = |folder: &Path| {
        // Linux adds this to the name of a folder that is gone.
        let name = folder.to_string_lossy().trim_end_matches(" (deleted)").to_owned();
        Path::new(&name).ancestors().any(|top| top.ends_with(Path::new("worktrees").join(tree)))
    };
    crate::process::cwd(pane.pid).is_some_and(|folder| !folder.exists() && is_in_tree(&folder))
}

fn branch(site: &Site, team: &Team, seen: &Seen) -> Option<String> {
    let declared = || {
        Some(crate::trees::folder_of(
            &site.dir,
            team,
            seen.launch()?.spec.as_ref()?,
            &std::env::home_dir().unwrap_or_default(),
        ))
    };
    let running = seen.pane.as_ref().filter(|_| seen.is_running()).and_then(|pane| crate::process::cwd(pane.pid));
    git::checkout(&running.or_else(declared)?).branch
}
