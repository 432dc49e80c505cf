//! What an agent program's own files say about a conversation.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::refusal::{Refusal, RefusalCause};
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
    Error(String, RefusalCause),
}

impl Entry {
    pub fn refusal(&self) -> Option<Refusal> {
        let Event::Error(message, cause) = &self.event else { return None };
        Some(Refusal { message: message.clone(), cause: *cause, recorded_at: Some(self.time.unwrap_or_default()) })
    }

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
    pub error: Option<Refusal>,
    /// If the prompt is on record, the refusal that directly follows it, as for `"continue": false`. Else the newest of any.
    pub hook_refusal: Option<HookRefusal>,
}

/// One of the user's own hooks has kept a prompt from the model.
#[derive(Clone, Debug, PartialEq)]
pub struct HookRefusal {
    pub at: Time,
    pub reason: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Recap {
    pub preview: Option<String>,
    /// When the newest prompt came, if it is after that answer.
    pub prompted: Option<Time>,
}
