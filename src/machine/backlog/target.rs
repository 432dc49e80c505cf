//! Reads which tasks have landed. A history is searched once: after that, only the commits that are new.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde::{Deserialize, Serialize};

use crate::base::error::{Error, Result};
use crate::machine::local::supervisor;
use crate::model::backlog::{Branches, TargetState};
use crate::model::team::Team;
use crate::store::TeamDir;
use crate::store::disk::Stamp;
use crate::store::environment::Environments;
use crate::worktree::target::{Repository, Tips};

/// What this process last read for each team's folder.
static CACHE: Mutex<BTreeMap<PathBuf, CachedTarget>> = Mutex::new(BTreeMap::new());

#[derive(Clone)]
struct CachedTarget {
    state: TargetState,
    searched: Searched,
    /// The files that held its refs then.
    files: Vec<(PathBuf, Option<Stamp>)>,
}

/// What one commit reaches. That never changes, so the supervisor leaves it in a file for other processes.
#[derive(Clone, Serialize, Deserialize)]
struct Searched {
    tip: String,
    landed: Arc<HashMap<String, String>>,
    /// The base's tip, if it was found among them. git would walk over every task to find it again.
    base: Option<String>,
}

fn cache() -> MutexGuard<'static, BTreeMap<PathBuf, CachedTarget>> {
    CACHE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// git is not run while the files that hold the refs are unchanged.
pub fn read(dir: &TeamDir, team: &Team, branches: Option<&Branches>) -> Result<TargetState> {
    let into = team.queue.as_ref().ok_or_else(|| Error::failed("the team has no queue"))?.into.as_deref();
    let branches = branches.filter(|branches| branches.into.as_deref() == into);
    let known = cache().get(dir.path()).cloned();
    if let Some(CachedTarget { state, files, .. }) = &known
        && state.exists
        && Some(&state.branches) == branches
        && !files.is_empty()
        && files.iter().all(|(file, stamp)| dir.disk.stamp(file) == *stamp)
    {
        return Ok(state.clone());
    }
    let repository = Repository::of_queue(team, Environments::read(dir).of_last_apply())?;
    let branches = branches.cloned().map_or_else(|| repository.choose_branches(&team.name, into), Ok)?;
    // Stamped first, so that a move during the reading is not missed.
    let files = repository.ref_files(&branches).into_iter().map(|file| (file.clone(), dir.disk.stamp(&file))).collect();
    let Tips { target, remote, base, taken } = repository.tips(&branches)?;
    let exists = target.is_some();
    let tip = target.or(remote).or(base.clone()).map_or_else(|| repository.commit("HEAD"), Ok)?;
    let searched = search(dir, &repository, &tip, base.as_deref(), known.map(|known| known.searched))?;
    let (mut behind, mut on_base) = (None, Vec::new());
    // Whether the base no longer has the last of its commits that the target took in, as after a rebase.
    let has_dropped = |base: &str| match &taken {
        Some(taken) if exists => repository.is_ancestor(taken, base).map(|is_kept| !is_kept),
        _ => Ok(false),
    };
    if let Some(base) = base
        && (searched.base.is_none() || has_dropped(&base)?)
    {
        on_base = repository.tasks_between(Some(&tip), &base)?;
        behind = Some(base);
    }
    let landed_on_base = Arc::new(on_base.into_iter().rev().collect());
    let state = TargetState { branches, tip, exists, behind, landed: searched.landed.clone(), landed_on_base };
    cache().insert(dir.path().to_owned(), CachedTarget { state: state.clone(), searched, files });
    Ok(state)
}

/// Each task that `tip` has landed, with its commit, and whether it has `base`.
fn search(
    dir: &TeamDir,
    repository: &Repository,
    tip: &str,
    base: Option<&str>,
    earlier: Option<Searched>,
) -> Result<Searched> {
    let file = dir.path().join("trailers.json");
    let earlier = earlier.or_else(|| serde_json::from_slice(&dir.disk.read(&file).ok()?).ok());
    // Its commit may have been pruned, or be another repository's.
    let earlier = earlier.filter(|earlier: &Searched| repository.is_ancestor(&earlier.tip, tip).unwrap_or(false));
    let known_base = earlier.as_ref().and_then(|earlier| earlier.base.as_deref());
    let base = match base {
        Some(base) if known_base == Some(base) || repository.is_ancestor(base, tip)? => Some(base.to_owned()),
        _ => None,
    };
    if let Some(same) = earlier.as_ref().filter(|earlier| earlier.tip == tip && earlier.base == base) {
        return Ok(same.clone());
    }
    let new = repository.tasks_between(earlier.as_ref().map(|earlier| &*earlier.tip), tip)?;
    let mut landed = earlier.map(|earlier| earlier.landed).unwrap_or_default();
    Arc::make_mut(&mut landed).extend(new.into_iter().rev());
    let searched = Searched { tip: tip.to_owned(), landed, base };
    if supervisor::is_this_process(dir) {
        let _ = dir.disk.replace(&file, &serde_json::to_vec(&searched).unwrap_or_default());
    }
    Ok(searched)
}
