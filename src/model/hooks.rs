//! What an agent's program tells ensemble's hook, and which signals an agent has.

use serde::{Deserialize, Serialize};

use crate::base::names::{PaneId, Token};
use crate::base::os_text::StoredPath;
use crate::base::time::Time;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HookEvent {
    pub at: Time,
    pub signal: Signal,
    pub conversation: Option<String>,
    /// The file need not exist yet.
    pub transcript: Option<StoredPath>,
    pub pane: Option<PaneId>,
}

/// The user's own hooks run beside ours, and may overrule what it was told.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Signal {
    Started,
    /// It has begun a new conversation.
    Cleared,
    /// A prompt has left the input box. Another hook may still refuse it.
    Prompted(Option<Token>),
    /// A dialog has opened. No hook says when it closes.
    Dialog,
    /// It has put a command or a subagent in the background. Only Claude says this.
    Backgrounded,
    /// The model has finished. Another hook may still make it go on.
    Ended(Background),
    Failed,
    /// Only Codex says this.
    Interrupted,
    Compacted,
}

impl Signal {
    /// Whether a turn goes on after it. `None` if it says nothing of turns.
    pub fn is_in_turn(&self) -> Option<bool> {
        match self {
            Signal::Prompted(_) | Signal::Dialog => Some(true),
            Signal::Ended(_) | Signal::Failed | Signal::Interrupted | Signal::Cleared => Some(false),
            Signal::Started | Signal::Backgrounded | Signal::Compacted => None,
        }
    }
}

/// What still runs when a turn ends.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Background {
    None,
    Commands,
    /// Claude lists them also while they rest.
    Teammates,
    /// Or any mix.
    Subagents,
}

/// The signals that one launch has given, beside its screen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Signals {
    pub hooks: Hooks,
    /// Its program's own files have been found.
    pub has_files: bool,
    /// Its program has fetched ensemble's MCP tools.
    pub has_tools: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Hooks {
    /// It was started without them.
    #[default]
    Absent,
    /// None has fired. A setting or a policy may have turned them off.
    Silent,
    /// The newest fired at this time.
    Heard(Time),
}

impl Hooks {
    /// From a launch's journal, if it has one.
    pub fn of(events: Option<&[HookEvent]>) -> Hooks {
        events.map_or(Hooks::Absent, |events| events.last().map_or(Hooks::Silent, |newest| Hooks::Heard(newest.at)))
    }
}
