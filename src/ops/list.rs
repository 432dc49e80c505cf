//! `list`: every agent of this user, with no manifest.

use std::path::PathBuf;

use crate::base::error::Result;
use crate::base::git;
use crate::base::names::PaneId;
use crate::base::time::Time;
use crate::machine::discover::{Discovered, discover};
use crate::model::agent_state::State;

#[derive(Clone)]
pub struct Listed {
    pub pid: i32,
    pub kind: String,
    pub state: State,
    pub since: Option<Time>,
    pub cwd: Option<PathBuf>,
    /// The top of its git worktree, if that is not its folder.
    pub worktree: Option<PathBuf>,
    pub branch: Option<String>,
    pub preview: Option<String>,
    pub team: Option<String>,
    pub name: Option<String>,
    pub conversation: Option<String>,
    /// Its tmux server's socket, and its pane.
    pub place: Option<(PathBuf, PaneId)>,
}

/// Those that need input come first.
pub fn list() -> Result<Vec<Listed>> {
    let now = Time::now();
    let listed = |Discovered { pid, cwd, place, team, name, observed }: Discovered| {
        let (checkout, recap) = (cwd.as_deref().map(git::checkout).unwrap_or_default(), observed.recap());
        Listed {
            pid,
            kind: observed.name.to_string(),
            state: observed.state(now),
            since: observed.since(&recap),
            worktree: checkout.worktree.filter(|top| Some(top) != cwd.as_ref()),
            cwd,
            branch: checkout.branch,
            preview: recap.preview,
            team,
            name,
            conversation: observed.history.record.conversation.map(|conversation| conversation.id),
            place,
        }
    };
    let mut agents: Vec<Listed> = discover(now)?.into_iter().map(listed).collect();
    agents.sort_by_key(|agent| (agent.state.urgency(), agent.pid));
    Ok(agents)
}
