//! What an agent program's own files say about a conversation.

use std::path::PathBuf;
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

use super::kind::Pattern;
use crate::base::time::Time;

/// One record of a transcript that says something about the conversation. Bookkeeping records give none.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub time: Option<Time>,
    pub event: Event,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Event {
    Prompt(String),
    /// Text from the model, with the turn going on.
    Said(String),
    /// `said` is the text that came with it.
    ToolCall {
        name: String,
        said: String,
    },
    /// A tool's result, or another sign of work that is no output of the model.
    Progress,
    /// The turn ended, perhaps with a last answer.
    Ended(String),
    Interrupted,
    Error(String),
}

impl Entry {
    /// A turn went on after it, unless that was broken off.
    pub fn is_open(&self) -> bool {
        matches!(self.event, Event::Prompt(_) | Event::Said(_) | Event::ToolCall { .. } | Event::Progress)
    }
}

/// What the program itself says of a running process.
#[derive(Clone, Debug, Default)]
pub struct Live {
    pub conversation: Option<String>,
    pub transcript: Option<PathBuf>,
    pub status: Option<LiveStatus>,
    pub status_since: Option<Time>,
    pub has_background_job: bool,
    /// It has teammates in panes, and none has work. It says that it is busy all the same.
    pub teammates_rest: bool,
    /// When a prompt last left its input box.
    pub prompted_at: Option<Time>,
}

impl Live {
    /// Where only the conversation's id and its transcript are known, if those.
    pub fn of(found: Option<(String, PathBuf)>) -> Live {
        let (conversation, transcript) = found.unzip();
        Live { conversation, transcript, ..Live::default() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LiveStatus {
    Idle,
    Busy,
    Blocked,
}

/// What became of one prompt.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Trace {
    pub taken: bool,
    pub answered: bool,
    /// The error that came instead of an answer.
    pub error: Option<String>,
    /// If the prompt is on record, the refusal that directly follows it, as for `"continue": false`. Else the newest of any.
    pub hook_refusal: Option<HookRefusal>,
}

/// One of the user's own hooks has kept a prompt from the model.
#[derive(Clone, Debug, PartialEq)]
pub struct HookRefusal {
    pub at: Time,
    pub reason: Option<String>,
}

pub fn is_login_error(message: &str) -> bool {
    static LOGIN: LazyLock<Pattern> = LazyLock::new(|| {
        Pattern::new(
            r"(?i-u)\b40[13]\b|/login|not logged in|unauthori[sz]ed|unauthenticated|authentication|api[ _-]?key|missing environment variable",
        )
    });
    LOGIN.is_match(message)
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Recap {
    pub preview: Option<String>,
    /// When the newest prompt came, if it is after that answer.
    pub prompted: Option<Time>,
}

/// Tokens used so far. It remembers how far it has read, so each part of a transcript is read once.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tally {
    pub tokens: u64,
    pub read: u64,
    /// The last answer counted, and its tokens. One answer can have several records, each with the whole count.
    pub last: (String, u64),
}
