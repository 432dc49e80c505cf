//! What tmux shows of a team: each pane's name and state on its border, and a flag on a window that needs a person.

use serde::{Deserialize, Serialize};

use crate::base::names::{PaneId, WindowId};

/// The pane option with its agent's state. A plain process has none, since tmux itself knows whether that runs.
pub const STATE_OPTION: &str = "@ensemble_state";
pub const WINDOW_OPTION: &str = "@ensemble_labels";
/// It follows the state of an agent that has an item in the inbox.
pub const FLAG: &str = "!";

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Labelling {
    /// None of its options are ours.
    #[default]
    Off,
    On,
    /// One of its agents has an item in the inbox.
    Flagged,
}

impl Labelling {
    pub fn word(self) -> &'static str {
        ["", "on", "flagged"][self as usize]
    }

    pub fn parse(word: &str) -> Labelling {
        [Labelling::On, Labelling::Flagged].into_iter().find(|known| known.word() == word).unwrap_or_default()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Relabel {
    Pane(PaneId, String),
    Window(WindowId, Labelling),
}
