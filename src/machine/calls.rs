//! What the engine asks of a computer, and the replies. They are plain data, so that a host can be sent them.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::assess::{KnownAgents, Observation};
use crate::base::error::Result;
use crate::base::names::{AgentName, LaunchId, PaneId, SessionId};
use crate::base::os_text::StoredPath;
use crate::base::time::Time;
use crate::model::dialog::form::Stroke;
use crate::model::hooks::Hooks;
use crate::model::kind::{Kind, Program};
use crate::model::labels::Relabel;
use crate::model::mark::Mark;
use crate::model::message::Message;
use crate::model::pane::Helper;
use crate::model::placement::{Placement, Resize};
use crate::model::process::{Family, ProcessId};
use crate::model::snapshot::{OwnPane, Session, TmuxState};
use crate::model::stop::StopSignal;
use crate::model::team::spec::Spec;
use crate::store::{HostNote, Lock};

/// A host does not act on a screen that is older than this.
pub const SCREEN_LIFE: Duration = Duration::from_secs(5);

pub struct ObservedHere {
    /// The time that it was assessed at.
    pub now: Time,
    pub observation: Observation,
    /// The panes in the team's session that `[sweep]` would close.
    pub helpers: Vec<Helper>,
}

/// Assesses the agents on a host, and fetches what they have said.
#[derive(Serialize, Deserialize)]
pub struct Observe {
    pub known: KnownAgents,
    pub note: HostNote,
    pub is_detailed: bool,
    pub is_dry: bool,
}

#[derive(Serialize, Deserialize)]
pub struct ObservedHost {
    pub observation: Observation,
    /// When the team's part there began. Its messages are numbered from then.
    pub began: Time,
    pub messages: Vec<Message<String>>,
    pub has_more: bool,
}

/// Ends what is left of the team on a host that has none of its panes, and removes its folder.
#[derive(Serialize, Deserialize)]
pub struct LeaveHost {
    pub taken: HostNote,
}

/// Whether an agent can be launched with this spec. An error of the class `Unreachable` leaves that open.
pub struct Prepared {
    pub agent: AgentName,
    pub spec: Spec,
    pub result: Result<()>,
}

/// All that is typed on one computer in a pass, and the marks and labels that are set there.
#[derive(Default, Serialize, Deserialize)]
pub struct SendKeys {
    pub server: Option<i32>,
    pub session: Option<SessionId>,
    pub inputs: Vec<Input>,
    /// Each pane with the mark that it should have.
    pub marks: Vec<(OwnPane, Mark)>,
    pub relabels: Vec<Relabel>,
    /// Transcripts that lack their header, and their conversations.
    pub headers: Vec<(StoredPath, String)>,
}

/// It is typed only if the pane is alive and has the process that was observed. With a new mark, the pane must also
/// have the mark that was observed, and gets the new one in the same step.
#[derive(Serialize, Deserialize)]
pub struct Input {
    pub pane: OwnPane,
    pub keys: Keys,
    pub mark: Option<Mark>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Keys {
    /// A delivery, which may be long or private.
    Paste(String),
    /// A few words that the manifest gives, such as a polite exit.
    Command(String),
    Enter,
    /// Enter, or the key that the user has bound in its place.
    Submit(Keymap),
    /// Keys by tmux's names, which a kind has in place of Enter.
    Named(Vec<String>),
    Down,
    /// Ctrl-C, which empties an input box.
    Clear,
    /// A key of a person's answer or of an interrupt. It is typed only if a new look at the pane finds what it is for.
    Stroke(Stroke, Box<Sight>),
}

/// What a pane must show.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sight {
    /// Its kind, and the manifest's keys for that.
    pub kind: (String, Option<Kind>),
    /// The state of its dialog. With `None`, it must show no dialog.
    pub dialog: Option<String>,
    /// With no dialog, the state of its input box.
    pub input: String,
    /// Its launch, whose hooks must have told of nothing since.
    pub hooks: (LaunchId, Hooks),
}

/// Where a program's keybindings are, on the computer that it runs on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Keymap {
    pub program: Program,
    pub home: StoredPath,
    pub args: Vec<String>,
}

/// Lists the families' members. They are stored before any is signalled, since a root's end can hide the rest.
#[derive(Default, Serialize, Deserialize)]
pub struct ListProcesses {
    pub server: Option<i32>,
    pub families: Vec<Family>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct SignalProcesses {
    pub server: Option<i32>,
    pub families: Vec<(Family, StopSignal)>,
    /// Launches whose launcher must no longer start them.
    pub withdrawn: Vec<LaunchId>,
    /// The panes' own processes of agents that are suspended, and are to go on.
    pub continued: Vec<ProcessId>,
}

/// All that is done to the panes of one machine in a pass.
#[derive(Default, Serialize, Deserialize)]
pub struct PlacePanes {
    pub tmux_state: TmuxState,
    /// The panes that the agents there have.
    pub panes: BTreeMap<AgentName, OwnPane>,
    pub starts: Vec<StartAgent>,
    pub doomed: Vec<OwnPane>,
    pub placements: Vec<Placement>,
    pub resizes: Vec<Resize>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Placed {
    pub server: Option<i32>,
    pub session: Option<Session>,
    pub started: Vec<(AgentName, Result<Started, String>)>,
    /// Launches that were not tried, and why.
    pub refused: Vec<(AgentName, String)>,
    /// What tmux said of a command that it did not carry out.
    pub complaint: Option<String>,
    /// The launchers wait until this is dropped.
    #[serde(skip)]
    pub gate: Option<Lock>,
}

#[derive(Serialize, Deserialize)]
pub struct Started {
    pub pane: PaneId,
    pub pid: i32,
    pub process: Option<ProcessId>,
    pub program_home: Option<StoredPath>,
}

/// A launch that is on record.
#[derive(Serialize, Deserialize)]
pub struct StartAgent {
    pub mark: Mark,
    pub conversation: String,
    pub resumes: bool,
    pub declared: BTreeMap<String, String>,
}
