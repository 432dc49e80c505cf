//! The link to ensemble in a team's folder. Agents are given this path, since an upgrade may remove the program's own.

use std::path::PathBuf;

use crate::store::TeamDir;
use crate::sys::process::launch::new_link_target;

pub fn path(dir: &TeamDir) -> PathBuf {
    dir.path().join("bin/ensemble")
}

/// Makes or updates the link, and returns it if it works.
pub fn ensure(dir: &TeamDir) -> Option<PathBuf> {
    let link = path(dir);
    if let Some(target) = new_link_target(&link) {
        // Another command may be doing the same, and a sandbox may forbid it.
        let _ = dir.link_program(&target);
    }
    link.exists().then_some(link)
}

/// Points the link at this program, if the team has one.
pub fn refresh(dir: &TeamDir) {
    if path(dir).is_symlink() {
        ensure(dir);
    }
}
