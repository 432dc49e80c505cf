//! The folders with what adapters give to launches. Each outlasts its launch a while, since a stop takes time.

use std::path::PathBuf;
use std::time::Duration;

use crate::agents::setup;
use crate::base::error::{Context, Result};
use crate::base::names::LaunchId;
use crate::store::TeamDir;

const STOPPED: &str = "stopped";
/// After the last step of its stop. A queue ends two launches for each task, and each launch looks at every folder.
const KEPT: Duration = Duration::from_secs(300);

fn all(dir: &TeamDir) -> impl Iterator<Item = PathBuf> {
    dir.launches().read_dir().into_iter().flatten().flatten().map(|entry| entry.path())
}

pub fn mark_stopped(dir: &TeamDir, launch: &LaunchId) {
    // Most launches have no folder.
    let _ = std::fs::write(dir.launch_folder(launch).join(STOPPED), "");
}

/// Before a new launch, which should find what an earlier one has saved. Whatever fails is tried again at `down`.
pub fn tidy(dir: &TeamDir) {
    for folder in all(dir) {
        let _ = match folder.join(STOPPED).metadata().and_then(|stopped| stopped.modified()) {
            Ok(at) if at.elapsed().is_ok_and(|age| age > KEPT) => setup::remove_folder(&folder),
            Ok(_) => setup::hand_back(&folder),
            Err(_) => Ok(()),
        };
    }
}

/// For a team that has no process left.
pub fn remove_all(dir: &TeamDir) -> Result<()> {
    all(dir).try_for_each(|folder| match setup::remove_folder(&folder) {
        // Another `down` is doing the same.
        Err(_) if !folder.exists() => Ok(()),
        removed => removed.context(|| format!("remove {}", folder.display())),
    })
}
