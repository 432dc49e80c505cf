//! Starts the process that looks for a plain process's `ready` line in its pane's output.
//!
//! Reading the screen is not enough: the line may have left tmux's history before the first read.

use std::path::Path;

use crate::base::names::PaneId;
use crate::base::shell;
use crate::model::kind::Pattern;
use crate::model::mark::Claim;
use crate::store::TeamDir;
use crate::sys::process::launch::LAUNCH_VARIABLE;
use crate::sys::tmux::script::{self, Line};

/// The watcher's first argument. The claim, the team's folder and the regex follow it.
pub const COMMAND: &str = "__ready";

/// The shell line that runs the watcher. It has the launch's marker, so it is ended with the launch's other processes.
pub fn shell_line(ensemble: &Path, dir: &TeamDir, claim: &Claim, ready: &Pattern) -> String {
    let [ensemble, dir] = [ensemble, dir.path()].map(shell::quote);
    format!(
        "cd /; export {LAUNCH_VARIABLE}={}/{}; exec {ensemble} {COMMAND} {} {dir} {} >/dev/null",
        claim.team_id,
        claim.launch,
        claim.word(),
        shell::quote(ready.text())
    )
}

/// Pipes the pane's output to the watcher. A pane has at most one pipe, so one that the user's hooks have opened stays.
pub fn attach(pane: PaneId, shell_line: &str) -> Line {
    script::pipe_pane(pane, shell_line).only_if(pane, &[("pane_pipe", "0")], None)
}
