//! Looks for the team in tmux, and uses the time that tmux takes to answer.

use std::collections::HashSet;
use std::path::Path;

use super::Loaded;
use crate::base::error::Result;
use crate::machine::Machine;
use crate::machine::context::{self, Found};
use crate::model::process::ProcessId;
use crate::model::team_info::TeamInfo;
use crate::store::{Ledger, Lock, TeamDir, TeamInfoFile};

/// With a lock, it also opens the ledger for writing, unless that is another manifest's.
pub fn find_and_open(
    loaded: &Loaded,
    dir: &TeamDir,
    path: &Path,
    lock: Option<&Lock>,
) -> Result<(Found, Option<Ledger>)> {
    let machine = loaded.machine;
    let find = || context::find(machine, dir, &loaded.name, Some(path), loaded.socket.as_deref());
    let is_own = TeamInfo::read(dir)?.is_none_or(|info| *info.manifest == *path);
    let (mut found, mut opened, mut alive) = (None, None, HashSet::new());
    if let Some(lock) = lock.filter(|_| is_own) {
        machine.side_by_side(&mut || found = Some(find()), &mut || {
            if let Ok(ledger) = opened.insert(Ledger::open(dir, lock)) {
                alive = live_processes(machine, ledger);
            }
        });
    }
    let mut found = found.unwrap_or_else(find)?;
    found.listing.alive = alive;
    Ok((found, opened.transpose()?))
}

/// Those of the ledger's launches on this computer.
fn live_processes(machine: &dyn Machine, ledger: &mut Ledger) -> HashSet<ProcessId> {
    let histories = ledger.read_ahead().into_iter().flat_map(|histories| histories.values());
    let launches =
        histories.filter_map(|history| history.record.launch.as_ref()).filter(|launch| launch.host.is_none());
    launches.filter_map(|launch| machine.live_process(launch.process?.pid)).collect()
}
