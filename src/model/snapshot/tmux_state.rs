//! The team's session, windows and panes, as one tmux server has them.

use serde::{Deserialize, Serialize};

use crate::base::names::{LaunchId, PaneId, SessionId, WindowId};
use crate::base::os_text::StoredPath;
use crate::model::fencing::FencingToken;
use crate::model::labels::Labelling;
use crate::model::mark::{Label, Mark};
use crate::model::pane::Pane;
use crate::model::process::ProcessId;
use crate::model::query::Query;
use crate::model::team::layout::Size;
use crate::model::window_layout::Cell;

/// The team's place in one tmux server.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TmuxState {
    pub server: Option<i32>,
    pub socket: StoredPath,
    pub session: Option<Session>,
    /// The name for the team's session, if one must be made.
    pub free_session_name: String,
    /// An earlier session of the team that has that name, and is used in place of a new one.
    pub vacated_session: Option<Session>,
    /// The panes that the team's agents have opened.
    pub opened: Vec<OpenedPane>,
    /// Every window that holds a pane of the team.
    pub windows: Vec<ObservedWindow>,
    /// On a host: whether the team has a folder there, and the fencing token for the next action.
    pub knows_team: bool,
    pub fencing_token: FencingToken,
    /// On a host: what its agents wait to be told.
    pub queries: Vec<Query>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Session {
    pub id: SessionId,
    pub name: String,
    pub attached: bool,
}

impl Session {
    pub fn of(pane: &Pane) -> Session {
        Session { id: pane.session, name: pane.session_name.clone(), attached: pane.session_attached }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ObservedWindow {
    pub id: WindowId,
    pub in_session: bool,
    /// Some session that has it is attached.
    pub is_attached: bool,
    pub size: Size,
    pub has_fixed_size: bool,
    pub label: Option<Label>,
    pub labelling: Labelling,
    /// Foreign panes too, in the order of their indexes.
    pub panes: Vec<PaneId>,
    pub layout: Option<Cell>,
}

impl ObservedWindow {
    /// Whether a terminal has made it smaller than that.
    pub fn is_shrunk_from(&self, size: Size) -> bool {
        !self.has_fixed_size && self.size.is_smaller_than(size)
    }
}

/// A pane that an agent has opened. It ends with that launch, and nothing is typed into it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OpenedPane {
    pub id: PaneId,
    pub pid: i32,
    pub process: Option<ProcessId>,
    pub launch: LaunchId,
}

/// An attached terminal has shrunk a window so far that a program may not fit in its pane.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Squeeze {
    pub window: Size,
    pub pane: Size,
}

impl std::fmt::Display for Squeeze {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Squeeze { window, pane } = self;
        write!(f, "its pane is too small ({pane}), since an attached terminal has shrunk its window to {window}")?;
        f.write_str("; enlarge or detach that terminal")
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OwnPane {
    pub id: PaneId,
    pub pid: i32,
    pub input_off: bool,
    pub mark_text: String,
    pub mark: Option<Mark>,
}

impl OwnPane {
    pub fn unmarked(id: PaneId, pid: i32) -> OwnPane {
        OwnPane { id, pid, input_off: false, mark_text: String::new(), mark: None }
    }
}
