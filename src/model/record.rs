//! What the ledger remembers of one agent. A new field needs a default, so that older ledgers still open.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::kind::Kind;
use super::message::{Batch, MessageId};
use super::process::{Ending, ProcessId};
use super::team::DEFAULT_STOP_TIMEOUT;
use super::team::spec::Spec;
use crate::base::digest::digest;
use crate::base::error::Result;
use crate::base::names::{LaunchId, Location, Token};
use crate::base::os_text::StoredPath;
use crate::base::time::{self, Time};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct History {
    pub record: Record,
    /// Oldest first: those still on their way, the last that was sent, and the last brief of this conversation.
    pub deliveries: Vec<Delivery>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    pub launch: Option<Launch>,
    pub conversation: Option<Conversation>,
    /// A launch that was asked for, and has had to wait.
    pub wanted: Option<LaunchFlags>,
    /// It was removed from the team, or the team went down. Its conversation is kept for `--resume`.
    pub retired: bool,
    /// It was stopped on purpose, and stays so until `start`.
    pub stopped: bool,
    /// It was stopped because its phase was over, and starts again with its next.
    pub dormant: bool,
    /// It was adopted, and no applied manifest has declared it yet. `apply` leaves it alone.
    pub adopted: bool,
    pub restarts: u32,
    /// Automatic restarts since the last launch that was healthy, or that someone asked for.
    pub streak: u32,
    /// When the automatic restarts of the last hour were.
    pub automatic: Vec<Time>,
    /// Its budget for automatic restarts is used up.
    pub gave_up: bool,
    /// The occasion for `[notify]` that it is in and that has been dealt with, and when the last minute's commands ran.
    pub noticed: Option<String>,
    pub notices: Vec<Time>,
    /// The last `done` that `[notify]` has dealt with.
    pub noticed_done: MessageId,
    /// A `done` up to this message is from before its latest task.
    pub voided: MessageId,
    /// A `done` that only messages from the user have voided. It is still the agent's result.
    pub standing: Option<MessageId>,
    /// When its latest turn began, if that was interrupted, refused or killed, and no `done` covers it.
    pub broken_turn: Option<Time>,
    /// When it said `done --fail`, if that is its last `done`. Unlike that message, it counts in a resumed team.
    pub failed_at: Option<Time>,
    /// Why its last launch could not be made. The supervisor does not try again.
    pub launch_failure: Option<String>,
    /// The last phase prompt that it was sent: its key, and its message.
    pub prompted: Option<(String, MessageId)>,
    /// This conversation has been told of its team.
    pub introduced: bool,
    /// When it got the last minute's deliveries that held only other agents' messages.
    pub posted: Vec<Time>,
    /// The watchdog's nudges since its latest task, and whether it has been reported as stalled.
    pub nudges: u32,
    pub stalled: bool,
}

/// The fingerprint of an adopted pane, which counts as running whatever is declared for its kind.
pub const ADOPTED: &str = "adopted";

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LaunchFlags {
    pub fresh: bool,
    pub resume: bool,
    pub force: bool,
    /// Even though it runs as declared.
    pub restart: bool,
}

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
    pub kind_keys: Option<Kind>,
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
    /// It was in a turn when it was last looked at.
    pub in_turn: bool,
    #[serde(default)]
    pub turn: Option<Turn>,
    /// The launch before it ended in the middle of a turn, and there has been no turn since.
    pub cut_short: bool,
    pub ended: Option<(Ending, Time)>,
    /// Set before it is stopped, with the processes that were listed then.
    pub stopping: Option<Vec<ProcessId>>,
    /// How many keys have gone into its trust dialog, and when the last did.
    pub trust_keys: (u8, Time),
}

/// The latest turn that an agent was seen in, or may have been in.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Turn {
    pub began: Time,
    pub is_over: bool,
}

impl Launch {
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
            stopping: None,
            trust_keys: (0, Time(0)),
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
    pub tally: crate::model::transcript::Tally,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Delivery {
    pub token: Token,
    pub text: String,
    pub progress: Progress,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Stage {
    #[default]
    Queued,
    /// The intent to paste is stored. The pane's mark tells whether the paste happened.
    Pasting,
    Pasted,
    Submitted,
    Confirmed,
    Uncertain,
    /// The agent took it, and its model refused the turn.
    Failed,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Progress {
    pub stage: Stage,
    /// The hash of the brief that this delivers.
    pub brief: String,
    /// The messages that it delivers instead.
    pub mail: Option<Batch>,
    /// What follows the text, in a conversation's first delivery.
    pub introduction: Option<String>,
    /// Its place among the agent's pastes.
    pub order: u64,
    /// An earlier brief was sent in this conversation.
    pub replaces: bool,
    /// The launch that it was pasted into.
    pub launch: Option<LaunchId>,
    pub pasted_at: Time,
    /// When the paste was first seen in the input box.
    pub shown_at: Option<Time>,
    /// Something came between the paste and its Enter, so the input box may now hold anything.
    pub disturbed: bool,
    pub enters: u8,
    /// Enters before this many don't count against the retries. `redeliver` raises it.
    pub enters_forgiven: u8,
    pub entered_at: Time,
    /// A hash of the screen, with our text in the input box, before the last Enter.
    pub screen_at_enter: Option<String>,
    /// Hashes of the receipts that were on the screen before the paste.
    pub receipts: Option<Vec<String>>,
    /// How long the transcript was before the paste.
    pub transcript_length: u64,
    pub confirmed_at: Time,
    pub answered: bool,
    /// No longer of interest to the planner, only as history.
    pub retired: bool,
}

pub fn brief_hash(text: &str) -> String {
    digest([text])
}

impl Delivery {
    pub fn of_brief(text: &str, replaces: bool) -> Result<Delivery> {
        let progress = Progress { brief: brief_hash(text), replaces, ..Progress::default() };
        Ok(Delivery { token: Token::random()?, text: text.to_owned(), progress })
    }

    pub fn stage(&self) -> Stage {
        self.progress.stage
    }

    pub fn is_brief(&self) -> bool {
        self.progress.mail.is_none()
    }

    /// What is pasted. The header makes `!cmd` and `/exit` plain text, and its id finds the prompt in a transcript.
    pub fn payload(&self, kind: &Kind) -> String {
        let header = |what: &str| format!("[ensemble: {what}, id {}]\n", self.token);
        let head = match self.progress.replaces {
            // Each message has a header of its own.
            _ if !self.is_brief() => String::new(),
            true => header("new brief from user, which replaces your last brief"),
            false => header("brief from user"),
        };
        let tail = self.progress.introduction.as_ref().map(|text| format!("\n{}{text}", header("your team")));
        format!("{head}{}{}{}", self.text, tail.unwrap_or_default(), kind.trailer.as_deref().unwrap_or(" "))
    }
}

impl Record {
    /// It has a new task, so what it said or failed to say of the last one no longer counts.
    pub fn begin_task(&mut self, last_message: MessageId) {
        (self.voided, self.standing, self.nudges, self.stalled) = (last_message, None, 0, false);
    }
}

impl History {
    pub fn live(&self) -> impl DoubleEndedIterator<Item = &Delivery> {
        self.deliveries.iter().filter(|delivery| !delivery.progress.retired)
    }

    /// Whether a delivery has yet to be pasted, submitted or given time for its evidence.
    pub fn has_open_delivery(&self) -> bool {
        self.live().any(|delivery| {
            matches!(delivery.stage(), Stage::Queued | Stage::Pasting | Stage::Pasted | Stage::Submitted)
        })
    }

    /// Whether the last paste still awaits its Enter or its evidence.
    pub fn is_in_flight(&self) -> bool {
        let launch = self.record.launch.as_ref().map(|launch| &launch.id);
        self.sent().is_some_and(|sent| {
            sent.progress.launch.as_ref() == launch && matches!(sent.stage(), Stage::Pasted | Stage::Submitted)
        })
    }

    /// The next delivery to paste. A brief goes before messages.
    pub fn queued(&self) -> Option<&Delivery> {
        self.queued_brief().or_else(|| self.live().find(|delivery| delivery.stage() == Stage::Queued))
    }

    pub fn queued_brief(&self) -> Option<&Delivery> {
        self.live().find(|delivery| delivery.is_brief() && delivery.stage() == Stage::Queued)
    }

    /// The newest delivery that has been pasted, or may have been.
    pub fn sent(&self) -> Option<&Delivery> {
        self.live().filter(|delivery| delivery.stage() != Stage::Queued).max_by_key(|delivery| delivery.progress.order)
    }

    /// The newest such brief.
    pub fn brief(&self) -> Option<&Delivery> {
        self.live().rfind(|delivery| delivery.is_brief() && delivery.stage() != Stage::Queued)
    }

    /// Messages that have not been pasted are never retired this way: they wait for the agent.
    pub fn retire(&mut self, which: impl Fn(&Delivery) -> bool) {
        self.deliveries
            .iter_mut()
            .filter(|delivery| which(delivery) && (delivery.is_brief() || delivery.stage() != Stage::Queued))
            .for_each(|delivery| delivery.progress.retired = true);
    }

    /// Queues a brief in place of any that is still queued.
    pub fn queue_brief(&mut self, text: &str) -> Result<()> {
        self.retire(|delivery| delivery.stage() == Stage::Queued);
        let replaces =
            self.brief().is_some_and(|sent| sent.progress.replaces || sent.progress.brief != brief_hash(text));
        self.deliveries.push(Delivery::of_brief(text, replaces)?);
        Ok(())
    }

    pub fn progress_mut(&mut self, token: &Token) -> Option<&mut Progress> {
        self.deliveries.iter_mut().find(|delivery| delivery.token == *token).map(|delivery| &mut delivery.progress)
    }
}
