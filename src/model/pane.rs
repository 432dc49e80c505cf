//! Panes and their screens, as tmux describes them.

use std::collections::{HashMap, HashSet};

use serde::{Deserialize, Serialize};

use super::labels::Labelling;
use super::mark::{self, Claim, Mark};
use super::process::ProcessId;
use super::team::layout::Size;
use super::window_layout::Cell;
use crate::base::names::{PaneId, SessionId, TeamId, TeamName, WindowId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Depth {
    /// The screen, with wrapped lines joined.
    Screen,
    /// The screen of a full-screen program, without the dim placeholder in its input box.
    InputBox,
    /// The screen row by row, as tmux searches it, and the last 2,000 rows that have scrolled off it.
    Rows,
    /// The screen and the last 2,000 lines that have scrolled off it.
    History,
    /// All that tmux has.
    All,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Screen {
    /// Without trailing blanks, on each line and at the end.
    pub text: String,
    /// How many of its first lines are the pane's history.
    pub history_lines: usize,
    /// How many lines tmux has kept of what scrolled off it.
    pub scrolled: u32,
    pub title: String,
    pub cursor_column: usize,
    /// The line of `text` that the cursor is on. Known only where no lines are joined.
    pub cursor_row: Option<usize>,
    pub tty: String,
}

impl Screen {
    /// The text without the history, where tmux also keeps each screen that the program has cleared.
    pub fn visible(&self) -> &str {
        self.text.splitn(self.history_lines + 1, '\n').nth(self.history_lines).unwrap_or_default()
    }

    /// Whether a line starts with these words, after any indent.
    pub fn has_line(&self, words: &str) -> bool {
        self.text.lines().any(|line| line.trim_start().starts_with(words))
    }

    /// The text, and the rest of the last line that tmux writes into a dead pane.
    pub fn without_death_notice(&self) -> (&str, Option<&str>) {
        let start = self.text.rfind('\n').map_or(0, |at| at + 1);
        self.text[start..]
            .strip_prefix("Pane is dead")
            .map_or((&self.text, None), |notice| (self.text[..start].trim_end(), Some(notice)))
    }
}

#[derive(Clone, Debug, Default)]
pub struct Listing {
    /// `None` if no server runs.
    pub server: Option<i32>,
    /// In the order of sessions, windows and pane indexes. A window in several sessions is listed for each.
    pub panes: Vec<Pane>,
    /// Screens that were read in the same call.
    pub screens: HashMap<(PaneId, Depth), Screen>,
    /// Processes that were found alive while tmux answered. Any other may be alive too.
    pub alive: HashSet<ProcessId>,
}

#[derive(Clone, Debug)]
pub struct Pane {
    pub id: PaneId,
    pub pid: i32,
    pub size: Size,
    pub active: bool,
    pub dead: bool,
    pub status: Option<i32>,
    pub signal: Option<String>,
    pub input_off: bool,
    pub window: WindowId,
    pub window_name: String,
    pub window_size: Size,
    /// The window's size is set by hand, and follows no terminal.
    pub window_has_fixed_size: bool,
    /// Only a window's active pane has it.
    pub window_layout: Option<Cell>,
    pub window_mark: String,
    pub window_labelling: Labelling,
    /// The state that its border shows.
    pub shown_state: String,
    pub session: SessionId,
    pub session_name: String,
    pub session_attached: bool,
    pub session_mark: String,
    /// The pane's mark as tmux holds it, valid or not.
    pub mark_text: String,
    pub mark: Option<Mark>,
    /// Whose pane it is, by its mark or else by its launcher's argv.
    pub claim: Option<Claim>,
    /// The launch that opened it, if it is no agent's own pane.
    pub opened_by: Option<Claim>,
}

impl Pane {
    /// The team of this machine that it belongs to. One that is run from another machine does not count.
    pub fn team(&self) -> Option<&TeamName> {
        let is_on_host = self.mark.as_ref().is_some_and(|mark| mark::is_on_host(&mark.manifest));
        self.claim.as_ref().filter(|_| !is_on_host).map(|claim| &claim.team)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Helper {
    pub pane: PaneId,
    pub pid: i32,
    pub title: String,
    pub mark_text: String,
}

impl Listing {
    pub fn has_panes_of(&self, team: &TeamId) -> bool {
        self.panes.iter().any(|pane| pane.claim.as_ref().is_some_and(|claim| claim.team_id == *team))
    }
}
