//! A dialog that an agent shows, and what can be answered to it.

pub mod form;
pub mod keyed;
pub mod picks;
pub mod request;
pub mod screen;

use serde::{Deserialize, Serialize};

use crate::base::time::Time;
use form::Form;

/// One appearance of a dialog on an agent's screen.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Dialog {
    /// The id of this appearance. The next dialog gets another even if it asks the same, and so does this one if its
    /// question changes.
    pub showing: String,
    /// How many answers have been typed without closing it. Each round is an inbox item of its own, and takes one
    /// answer.
    pub round: u8,
    /// This round's answer has been typed, and the dialog may still close in time.
    pub is_answered: bool,
    /// A hash of what the screen shows of it. Unlike `showing`, it also changes as its selection moves.
    pub state: String,
    /// When it was asked, and when it was first seen on the screen.
    pub since: Time,
    pub seen_at: Time,
    pub purpose: Purpose,
    /// The whole command, diff, plan or question. It may hold a secret, so it is never stored.
    pub text: String,
    /// What it is about, or why the agent asks.
    pub note: Option<String>,
    /// `text` is a part of the screen, since the program has not said what it asks.
    pub is_from_screen: bool,
    pub choices: Vec<Choice>,
    /// `None` for a dialog that is answered with the `keys` of its kind, or that cannot be read.
    pub form: Option<Form>,
    /// The request that a hook waits with, for a plan's approval.
    pub awaited: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Purpose {
    Permission,
    /// Claude's approval of a plan.
    Plan,
    Question,
    /// One of the program's own, such as the one about trusting a folder.
    Menu,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Choice {
    pub label: String,
    pub pick: Pick,
}

/// What an answer does in a dialog.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Pick {
    /// The row with this number, counted from 1.
    Row(usize),
    /// The words go into its text field.
    Text(String),
    /// Esc.
    Refuse,
    /// The `keys.allow` or `keys.deny` of its kind.
    Allow,
    Deny,
    /// The hook that waits approves the plan, with edits accepted from then on. No row of the dialog does that.
    ApproveWithEdits,
}

/// The dialogs of one launch that passes have stored. With only a screen to go by, this tells two that look alike apart.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct DialogCount {
    pub closed: u32,
    /// A hash of the one that is open, and when it was first seen.
    pub open: Option<(String, Time)>,
}

impl DialogCount {
    /// Takes in an observation. Returns when what it shows was first seen.
    pub fn follow(&mut self, shown: Option<&str>, now: Time) -> Time {
        if self.open.as_ref().map(|(known, _)| known.as_str()) != shown {
            self.closed += u32::from(self.open.is_some());
            self.open = shown.map(|shown| (shown.to_owned(), now));
        }
        self.open.as_ref().map_or(now, |(_, since)| *since)
    }
}
