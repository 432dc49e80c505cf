//! `list`: every agent of this user, with no manifest.

use std::path::PathBuf;

use crate::agents::transcript::recap::recap_of;
use crate::base::error::Result;
use crate::base::git;
use crate::base::names::{PaneId, TeamName};
use crate::base::time::Time;
use crate::machine::discover::{Discovered, discover};
use crate::model::agent_state::State;
use crate::model::secrets::{Redacted, Secrets};
use crate::store::TeamDir;
use crate::store::environment::Environments;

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
    pub preview: Option<Redacted>,
    pub team: Option<String>,
    pub name: Option<String>,
    pub conversation: Option<String>,
    /// Its tmux server's socket, and its pane.
    pub place: Option<(PathBuf, PaneId)>,
}

/// The list for what an agent of this team, or of none, has said. Its team may be of another machine or state folder.
pub fn secrets_of(team: Option<&str>) -> Secrets {
    let dir = team.and_then(TeamName::parse).and_then(|team| TeamDir::of(&team).ok());
    match dir.filter(|dir| dir.exists() && !Environments::were_removed(dir)) {
        Some(dir) => dir.secrets(),
        None => Environments::own().secrets(),
    }
}

/// Those that need input come first.
pub fn list() -> Result<Vec<Listed>> {
    let now = Time::now();
    let listed = |Discovered { pid, cwd, place, team, name, observed }: Discovered| {
        let (checkout, recap) = (cwd.as_deref().map(git::checkout).unwrap_or_default(), recap_of(&observed));
        Listed {
            pid,
            kind: observed.name.to_string(),
            state: observed.state(now),
            since: observed.since(&recap),
            worktree: checkout.worktree.filter(|top| Some(top) != cwd.as_ref()),
            cwd,
            branch: checkout.branch,
            preview: recap.preview.map(|preview| secrets_of(team.as_deref()).redact(&preview)),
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
