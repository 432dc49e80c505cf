//! One start of an agent's process, and the conversation that it has.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::dialog::DialogCount;
use super::dialog::keyed::Keyed;
use super::kind::Kind;
use super::process::{Ending, ProcessId};
use super::stop::Stop;
use super::team::DEFAULT_STOP_TIMEOUT;
use super::team::spec::Spec;
use crate::base::names::{LaunchId, Location};
use crate::base::os_text::StoredPath;
use crate::base::time::{self, Time};

/// What a command's flags say about the launches that it causes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LaunchFlags {
    pub fresh: bool,
    pub resume: bool,
    pub force: bool,
    /// Even though it runs as declared.
    pub restart: bool,
}

/// The fingerprint of an adopted pane, which counts as running whatever is declared for its kind.
pub const ADOPTED: &str = "adopted";

/// One start of the agent. Stored before its pane is made.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Launch {
    pub id: LaunchId,
    /// `None` if the launch is known only from its pane's mark.
    pub spec: Option<Spec>,
    pub fingerprint: String,
    #[serde(default)]
    pub host: Location,
    pub kind: Option<String>,
    /// The manifest's keys for that kind. They are needed to read and stop the agent after it has left the manifest.
    pub kind_keys: Option<Box<Kind>>,
    #[serde(with = "time::as_text")]
    pub stop_timeout: Duration,
    /// Where its program keeps transcripts.
    pub program_home: Option<StoredPath>,
    pub resumed: bool,
    pub at: Time,
    pub process: Option<ProcessId>,
    /// The number of the pane that it was last seen in. Only a guess at which screen to read, and never a claim.
    pub pane: Option<u32>,
    /// In an adopted pane: the agent's own process, under the user's shell.
    pub inner: Option<ProcessId>,
    pub ready_at: Option<Time>,
    /// Since when it has looked ready, while its kind's `ready_delay` runs.
    pub looks_ready_since: Option<Time>,
    /// When it was last seen to begin or end a turn.
    pub busy_at: Option<Time>,
    /// It was in a turn when it was last observed.
    pub in_turn: bool,
    #[serde(default)]
    pub turn: Option<Turn>,
    /// The launch before it ended in the middle of a turn, and there has been no turn since.
    pub cut_short: bool,
    pub ended: Option<(Ending, Time)>,
    /// Set before any of its processes is signalled.
    pub stop: Option<Stop>,
    /// How many keys have gone into its trust dialog, and when the last did.
    pub trust_keys: (u8, Time),
    #[serde(default)]
    pub terminal: Terminal,
    /// The time of the newest hook event that has been taken into its record.
    #[serde(default)]
    pub hooks_followed: Time,
    #[serde(default)]
    pub dialogs: DialogCount,
    /// As its pane's mark has it.
    #[serde(default)]
    pub keyed: Option<Keyed>,
    /// The fallback role that it runs as.
    #[serde(default)]
    pub fallback: Option<String>,
    /// It was made to get past a limit or a refused login, and so is no sign of a crash.
    #[serde(default)]
    pub follows_outage: bool,
}

/// Whether a full-screen program reads its terminal key by key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Terminal {
    /// It has not been seen to.
    #[default]
    Unknown,
    Read,
    /// It had stopped, and was last told to continue at this time.
    Continued(Time),
}

/// The latest turn that an agent was seen in, or may have been in.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Turn {
    pub began: Time,
    pub is_over: bool,
}

impl Launch {
    /// Boxed, since a kind is large and a pass moves each agent's state several times.
    pub fn resolved_kind(&self) -> Option<Box<Kind>> {
        Kind::resolve(self.kind.as_ref()?, self.kind_keys.as_deref()).map(Box::new)
    }

    /// When its latest turn began, unless that is over.
    pub fn in_turn_since(&self) -> Option<Time> {
        self.turn.filter(|turn| !turn.is_over).map(|turn| turn.began)
    }

    /// It was found running, so it may have none of what ensemble gives a launch.
    pub fn was_found(&self) -> bool {
        self.at == Time(0)
    }

    pub fn new(id: LaunchId, fingerprint: String, kind: Option<String>, at: Time) -> Launch {
        Launch {
            id,
            spec: None,
            host: None,
            fingerprint,
            kind,
            kind_keys: None,
            stop_timeout: DEFAULT_STOP_TIMEOUT,
            program_home: None,
            resumed: false,
            at,
            process: None,
            pane: None,
            ready_at: None,
            looks_ready_since: None,
            busy_at: None,
            inner: None,
            in_turn: false,
            turn: None,
            cut_short: false,
            ended: None,
            stop: None,
            trust_keys: (0, Time(0)),
            terminal: Terminal::Unknown,
            hooks_followed: Time(0),
            dialogs: DialogCount::default(),
            keyed: None,
            fallback: None,
            follows_outage: false,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Conversation {
    pub id: String,
    pub transcript: Option<StoredPath>,
    /// There has been something to resume.
    pub begun: bool,
    /// It took the place of the conversation that had the brief, as after `/clear`.
    pub cleared: bool,
    /// Its transcript's header has been restored, which is tried once.
    pub mended: bool,
}
