//! The stored forms of an agent's record and of its deliveries.
//!
//! Every pass reads all records, so they leave out the defaults that no release needs to read them.

use std::collections::BTreeSet;
use std::time::Duration;

use super::stored;
use crate::base::is_default;
use crate::base::names::{LaunchId, Location, Token};
use crate::base::os_text::StoredPath;
use crate::base::time::{self, Time};
use crate::model::delivery::{Delivery, Leftover, Progress, Stage};
use crate::model::dialog::DialogCount;
use crate::model::dialog::keyed::Keyed;
use crate::model::kind::Kind;
use crate::model::launch::{Conversation, Launch, LaunchFlags, Terminal, Turn};
use crate::model::message::{Batch, MessageId};
use crate::model::outage::Outage;
use crate::model::pause::{Halt, LostTime};
use crate::model::process::{Ending, ProcessId};
use crate::model::record::{Lifecycle, NextLaunch, Record};
use crate::model::secrets::Redacted;
use crate::model::stop::{Stop, StopPurpose, StopStage};
use crate::model::team::spec::Spec;

stored! {
    #[derive(Default)]
    #[serde(default)]
    StoredRecord for Record {
        #[serde(skip_serializing_if = "Option::is_none")]
        closed_at: Option<Time>,
        #[serde(skip_serializing_if = "is_default")]
        restarts: u32,
        #[serde(skip_serializing_if = "is_default")]
        streak: u32,
        #[serde(skip_serializing_if = "is_default")]
        automatic: Vec<Time>,
        #[serde(skip_serializing_if = "Option::is_none")]
        noticed: Option<String>,
        #[serde(skip_serializing_if = "is_default")]
        notices: Vec<Time>,
        #[serde(skip_serializing_if = "is_default")]
        noticed_done: MessageId,
        #[serde(skip_serializing_if = "is_default")]
        voided: MessageId,
        #[serde(skip_serializing_if = "Option::is_none")]
        standing: Option<MessageId>,
        #[serde(skip_serializing_if = "Option::is_none")]
        broken_turn: Option<Time>,
        #[serde(skip_serializing_if = "Option::is_none")]
        failed_at: Option<Time>,
        #[serde(skip_serializing_if = "Option::is_none")]
        prompted: Option<(String, MessageId)>,
        #[serde(skip_serializing_if = "is_default")]
        introduced: bool,
        #[serde(skip_serializing_if = "is_default")]
        posted as peer_deliveries: Vec<Time>,
        #[serde(skip_serializing_if = "is_default")]
        nudges: u32,
        #[serde(skip_serializing_if = "is_default")]
        stalled: bool,
        #[serde(skip_serializing_if = "is_default")]
        outages: Vec<Outage>,
        #[serde(skip_serializing_if = "Option::is_none")]
        halt: Option<Halt>,
        #[serde(skip_serializing_if = "is_default")]
        goes_on_with_message: bool,
        #[serde(skip_serializing_if = "is_default")]
        lost_time: LostTime,
        #[serde(skip_serializing_if = "Option::is_none")]
        handover: Option<Redacted>,
        #[serde(skip_serializing_if = "is_default")]
        unanswered: BTreeSet<Token>,
    } with {
        #[serde(skip_serializing_if = "Option::is_none")]
        launch: Option<StoredLaunch>,
        #[serde(skip_serializing_if = "Option::is_none")]
        conversation: Option<StoredConversation>,
        #[serde(skip_serializing_if = "Option::is_none")]
        wanted: Option<LaunchFlags>,
        #[serde(skip_serializing_if = "Option::is_none")]
        wanted_fingerprint: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        launch_failure: Option<Redacted>,
        #[serde(skip_serializing_if = "is_default")]
        retired: bool,
        #[serde(skip_serializing_if = "is_default")]
        stopped: bool,
        #[serde(skip_serializing_if = "is_default")]
        dormant: bool,
        #[serde(skip_serializing_if = "is_default")]
        adopted: bool,
        #[serde(skip_serializing_if = "is_default")]
        gave_up: bool,
    }
}

impl From<&Record> for StoredRecord {
    fn from(record: &Record) -> StoredRecord {
        StoredRecord {
            launch: record.launch.as_ref().map(StoredLaunch::from),
            conversation: record.conversation.as_ref().map(StoredConversation::copy_from),
            wanted: record.wanted(),
            wanted_fingerprint: match record.next_launch() {
                NextLaunch::Wanted { fingerprint, .. } => fingerprint.clone(),
                _ => None,
            },
            launch_failure: record.launch_failure().cloned(),
            retired: record.is_retired(),
            stopped: record.is_stopped(),
            dormant: record.is_dormant(),
            adopted: record.is_adopted(),
            gave_up: record.has_given_up(),
            ..StoredRecord::copy_from(record)
        }
    }
}

impl From<StoredRecord> for Record {
    fn from(mut stored: StoredRecord) -> Record {
        let lifecycle = match stored {
            StoredRecord { retired: true, .. } => Lifecycle::Retired,
            StoredRecord { dormant: true, .. } => Lifecycle::Dormant,
            StoredRecord { stopped: true, .. } => Lifecycle::Stopped,
            StoredRecord { adopted: true, .. } => Lifecycle::Adopted,
            StoredRecord { gave_up: true, .. } => Lifecycle::GaveUp,
            _ => Lifecycle::Active,
        };
        let next_launch = match (stored.launch_failure.take(), stored.wanted) {
            (Some(cause), _) => NextLaunch::Failed(cause),
            (None, Some(flags)) => NextLaunch::Wanted { flags, fingerprint: stored.wanted_fingerprint.take() },
            (None, None) => NextLaunch::None,
        };
        let mut record = Record::restore(lifecycle, next_launch);
        record.launch = stored.launch.take().map(Launch::from);
        record.conversation = stored.conversation.take().map(|stored| stored.copy_into(Conversation::default()));
        stored.copy_into(record)
    }
}

stored! {
    StoredLaunch for Launch {
        id: LaunchId,
        #[serde(skip_serializing_if = "Option::is_none")]
        spec: Option<Spec>,
        fingerprint: String,
        #[serde(default, skip_serializing_if = "is_default")]
        host: Location,
        #[serde(skip_serializing_if = "Option::is_none")]
        kind: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        kind_keys: Option<Box<Kind>>,
        #[serde(with = "time::as_text")]
        stop_timeout: Duration,
        #[serde(skip_serializing_if = "Option::is_none")]
        program_home: Option<StoredPath>,
        resumed: bool,
        at: Time,
        #[serde(skip_serializing_if = "Option::is_none")]
        process: Option<ProcessId>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pane: Option<u32>,
        #[serde(skip_serializing_if = "Option::is_none")]
        inner: Option<ProcessId>,
        #[serde(skip_serializing_if = "Option::is_none")]
        ready_at: Option<Time>,
        #[serde(skip_serializing_if = "Option::is_none")]
        looks_ready_since: Option<Time>,
        #[serde(skip_serializing_if = "Option::is_none")]
        busy_at: Option<Time>,
        in_turn: bool,
        #[serde(skip_serializing_if = "Option::is_none")]
        turn: Option<Turn>,
        cut_short: bool,
        #[serde(skip_serializing_if = "Option::is_none")]
        ended: Option<(Ending, Time)>,
        trust_keys: (u8, Time),
        #[serde(default, skip_serializing_if = "is_default")]
        terminal: Terminal,
        #[serde(default, skip_serializing_if = "is_default")]
        hooks_followed: Time,
        #[serde(default, skip_serializing_if = "is_default")]
        dialogs: DialogCount,
        #[serde(skip_serializing_if = "Option::is_none")]
        keyed: Option<Keyed>,
        #[serde(skip_serializing_if = "Option::is_none")]
        fallback: Option<String>,
        #[serde(default, skip_serializing_if = "is_default")]
        follows_outage: bool,
    } with {
        /// The members of a stop. An older ledger has nothing more of it.
        #[serde(skip_serializing_if = "Option::is_none")]
        stopping: Option<Vec<ProcessId>>,
        #[serde(skip_serializing_if = "Option::is_none")]
        stop: Option<StoredStop>,
    }
}

#[derive(serde::Serialize, serde::Deserialize)]
struct StoredStop {
    stage: StopStage,
    purpose: StopPurpose,
    since: Time,
    signalled: bool,
    signalled_at: Option<Time>,
}

impl From<&Launch> for StoredLaunch {
    fn from(launch: &Launch) -> StoredLaunch {
        let stop = launch.stop.as_ref();
        StoredLaunch {
            stopping: stop.map(|stop| stop.members.clone()),
            stop: stop.map(|stop| StoredStop {
                stage: stop.stage(),
                purpose: stop.purpose,
                since: stop.since,
                signalled: stop.is_signalled,
                signalled_at: stop.signalled_at,
            }),
            ..StoredLaunch::copy_from(launch)
        }
    }
}

impl From<StoredLaunch> for Launch {
    fn from(mut stored: StoredLaunch) -> Launch {
        let mut launch = Launch::new(stored.id.clone(), String::new(), None, stored.at);
        launch.stop = stored.stopping.take().map(|members| match stored.stop.take() {
            Some(stop) => {
                Stop::restore(stop.stage, stop.purpose, stop.since, members, stop.signalled, stop.signalled_at)
            }
            None => Stop::past(members),
        });
        stored.copy_into(launch)
    }
}

stored! {
    #[derive(Default)]
    #[serde(default)]
    StoredConversation for Conversation {
        id: String,
        transcript: Option<StoredPath>,
        begun: bool,
        cleared: bool,
        mended: bool,
    } with {}
}

stored! {
    #[derive(Default)]
    #[serde(default)]
    StoredProgress for Progress {
        brief: String,
        mail: Option<Batch>,
        introduction: Option<String>,
        order: u64,
        replaces: bool,
        launch: Option<LaunchId>,
        pasted_at: Time,
        shown_at: Option<Time>,
        disturbed: bool,
        enters: u8,
        enters_forgiven: u8,
        entered_at: Time,
        screen_at_enter: Option<String>,
        receipts: Option<Vec<String>>,
        transcript_length: u64,
        confirmed_at: Time,
        answered: bool,
        leftover: Option<Leftover>,
        is_taken_back: bool,
        retired: bool,
    } with {
        stage: Stage,
    }
}

impl From<&Delivery> for StoredProgress {
    fn from(delivery: &Delivery) -> StoredProgress {
        StoredProgress { stage: delivery.stage(), ..StoredProgress::copy_from(&delivery.progress) }
    }
}

impl StoredProgress {
    /// A delivery's token and text have columns of their own.
    pub fn into_delivery(self, token: Token, text: String) -> Delivery {
        Delivery::restore(token, text, self.stage, self.copy_into(Progress::default()))
    }
}
