//! `gc`: what dead teams left. A team is dead if tmux says that it has no pane; if tmux cannot say, it is left alone.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use super::{Watcher, worktrees};
use crate::base::error::{Context, Result};
use crate::base::names::TeamId;
use crate::base::time::Time;
use crate::machine::local::{launch_folders, supervisor};
use crate::machine::{Machine, System};
use crate::model::process::{Family, ProcessId};
use crate::model::team::DEFAULT_STOP_TIMEOUT;
use crate::model::team_info::TeamInfo;
use crate::store::environment::Environments;
use crate::store::{self, Ledger, TeamDir, TeamInfoFile};
use crate::sys::process::launch::LAUNCH_VARIABLE;
use crate::sys::process::{self, family};
use crate::sys::tmux::Tmux;
use crate::worktree::remove::{Removal, saved_folders};

/// A dead team's ledger is what `apply` resumes its conversations from, so it is kept for this long.
pub const HISTORY_KEPT: Duration = Duration::from_secs(30 * 24 * 3600);

pub struct Leftover {
    pub team: String,
    /// Pids and program names. After `--force`, those that were ended.
    pub processes: Vec<(i32, String)>,
    /// The private file with the team's variables.
    pub has_secrets: bool,
    /// Its whole folder, once its history is old.
    pub old_folder: Option<PathBuf>,
    pub worktrees: Vec<Removal>,
    /// Folders with files from its removed worktrees. They are kept.
    pub saved: Vec<PathBuf>,
    /// How many events have not reached their webhooks. They are kept.
    pub unsent: usize,
    /// The processes that outlived KILL. Their team's files are kept.
    pub survivors: Vec<i32>,
}

impl Leftover {
    /// Whether it has anything that `--force` acts on.
    pub fn can_be_cleared(&self) -> bool {
        !self.processes.is_empty() || self.has_secrets || self.old_folder.is_some() || !self.worktrees.is_empty()
    }
}

pub fn gc(force: bool, watcher: &mut dyn Watcher) -> Result<Vec<Leftover>> {
    let dirs = store::team_dirs()?;
    let known: Vec<TeamId> = dirs.iter().filter_map(|dir| Some(TeamInfo::read(dir).ok()??.id)).collect();
    let (mut leftovers, mut alive) = (Vec::new(), Vec::new());
    for (id, (team, is_dead)) in teams_without_info(&known)? {
        if is_dead { leftovers.push(clear(team, vec![whole_team(&id)], force)?) } else { alive.push(team) }
    }
    for dir in dirs {
        match of_folder(&dir, &alive, force) {
            Ok(leftover) => leftovers.extend(leftover),
            Err(error) => watcher.warn(&format!("{} is left alone: {error}", dir.path().display())),
        }
    }
    leftovers.retain(|leftover| leftover.can_be_cleared() || !leftover.saved.is_empty() || leftover.unsent > 0);
    Ok(leftovers)
}

fn whole_team(id: &TeamId) -> Family {
    Family::marked(format!("{id}/"))
}

/// `alive` names the teams that may still run, though their `team.json` is lost.
fn of_folder(dir: &TeamDir, alive: &[String], force: bool) -> Result<Option<Leftover>> {
    let name = dir.path().file_name().unwrap_or_default().to_string_lossy().into_owned();
    // Read before the ledger is opened, which touches the folder.
    let written = ["team.json", "ledger.db", "lock"]
        .into_iter()
        .filter_map(|file| dir.path().join(file).metadata().ok()?.modified().ok())
        .max();
    let is_old = written.is_some_and(|written| Time::now().since(written.into()) > HISTORY_KEPT);
    // An apply that is making the team's first panes holds this.
    let _lock = dir.lock()?;
    let info = TeamInfo::read(dir)?;
    if info.as_ref().is_some_and(|info| info.is_on_host() || info.hosts.values().any(|host_info| host_info.is_used)) {
        return Ok(None);
    }
    if info.is_none() && alive.contains(&name) {
        return Ok(None);
    }
    let mut ledger = Ledger::read(dir)?;
    let team = ledger.generation()?.map(|generation| generation.team);
    let socket = team.as_ref().and_then(|team| team.socket.as_deref());
    let tmux = info.as_ref().map_or_else(|| Tmux::wanted(socket), |info| Tmux::at(info.socket.to_path_buf()));
    let listing = System.list_panes(&tmux, info.as_ref())?;
    let histories = ledger.histories()?;
    let records: Vec<_> = histories
        .values()
        .map(|history| &history.record)
        .filter(|record| !record.is_retired() && info.as_ref().is_some_and(|info| info.is_up()))
        .collect();
    let has_panes = match &info {
        Some(info) => listing.has_panes_of(&info.id),
        None => listing.panes.iter().any(|pane| pane.team().is_some_and(|team| **team == *name)),
    };
    // A team whose agents were all stopped on purpose has no pane either.
    if has_panes || (!records.is_empty() && records.iter().all(|record| record.is_stopped())) {
        return Ok(None);
    }
    let roots =
        records.iter().filter(|record| !record.is_stopped()).filter_map(|record| record.launch.as_ref()?.process);
    let families = info
        .iter()
        .flat_map(|info| roots.clone().map(Some).chain([None]).map(|root| Family { root, ..whole_team(&info.id) }));
    let mut leftover = clear(name, families.collect(), force)?;
    leftover.has_secrets = Environments::exist(dir);
    leftover.unsent = ledger.unsent()?.len();
    let id = info.as_ref().map(|info| &info.id);
    leftover.worktrees =
        worktrees::clean_up(&System, dir, team.as_deref(), id, force && leftover.survivors.is_empty())?;
    leftover.saved = saved_folders(dir)?;
    let holds_work = !leftover.saved.is_empty()
        || leftover.worktrees.iter().any(|removal| removal.kept_because.is_some() || removal.saved.folder.is_some())
        || (crate::worktree::find::has_any_folder(dir)? && (force || leftover.worktrees.is_empty()));
    leftover.old_folder = (is_old && !holds_work && leftover.unsent == 0).then(|| dir.path().to_owned());
    if force && leftover.survivors.is_empty() {
        supervisor::stop(dir);
        match info.as_ref().filter(|_| leftover.has_secrets) {
            Some(info) => super::summary::remove_secrets(dir, info, &ledger)?,
            None => dir.remove_secrets().and_then(|()| launch_folders::remove_all(dir))?,
        }
        leftover
            .old_folder
            .iter()
            .try_for_each(std::fs::remove_dir_all)
            .context(|| format!("remove {}", dir.path().display()))?;
    }
    Ok(Some(leftover))
}

fn clear(team: String, mut families: Vec<Family>, force: bool) -> Result<Leftover> {
    let members = |families: &[Family]| {
        families.iter().flat_map(|family| &family.members).map(|id| (id.pid, *id)).collect::<BTreeMap<i32, ProcessId>>()
    };
    family::list_members(&mut families, None)?;
    let processes = members(&families).into_keys().filter_map(|pid| Some((pid, process::inspect(pid)?.name))).collect();
    if force {
        family::end(&mut families, DEFAULT_STOP_TIMEOUT, None)?;
    }
    let survivors = members(&families).into_keys().filter(|_| force).collect();
    Ok(Leftover {
        team,
        processes,
        has_secrets: false,
        old_folder: None,
        worktrees: Vec::new(),
        saved: Vec::new(),
        unsent: 0,
        survivors,
    })
}

/// The teams of this state folder whose `team.json` is lost, found by their processes' variables. Gives each one's
/// name, and whether it is dead.
fn teams_without_info(known: &[TeamId]) -> Result<BTreeMap<TeamId, (String, bool)>> {
    let root = store::root()?;
    let mut teams = BTreeMap::new();
    for pid in process::all().context(|| "list the processes".into())?.into_iter().map(|process| process.id.pid) {
        let variable = |key: &str| process::variable(pid, key);
        let Some(id) = variable(LAUNCH_VARIABLE).and_then(|marker| TeamId::parse(marker.to_str()?.split_once('/')?.0))
        else {
            continue;
        };
        if known.contains(&id) || teams.contains_key(&id) || store::root_for(variable).as_ref() != Some(&root) {
            continue;
        }
        let Some((socket, server)) = variable("TMUX").and_then(|value| Tmux::server_in(&value)) else { continue };
        let is_dead = match Tmux::at(socket).list() {
            Ok(listing) if listing.server == Some(server) => !listing.has_panes_of(&id),
            // A server that has only lost its socket still runs.
            Ok(listing) => {
                !listing.has_panes_of(&id)
                    && process::inspect(server)
                        .is_none_or(|server| server.ending.is_some() || !server.name.starts_with("tmux"))
            }
            Err(_) => false,
        };
        teams.insert(id, (variable("ENSEMBLE_TEAM").unwrap_or_default().to_string_lossy().into_owned(), is_dead));
    }
    Ok(teams)
}
