//! One agent as it was observed.

use serde::{Deserialize, Serialize};

use super::{OwnPane, Squeeze};
use crate::base::names::{AgentName, Location, TeamId};
use crate::base::os_text::StoredPath;
use crate::base::time::Time;
use crate::model::delivery::{Delivery, Stage};
use crate::model::dialog::Dialog;
use crate::model::dialog::keyed::Keyed;
use crate::model::hooks::{HookEvent, Signals};
use crate::model::kind::{Kind, Program};
use crate::model::launch::Launch;
use crate::model::mark::{BriefMark, Claim, Mark};
use crate::model::message::Mailbox;
use crate::model::pane::Screen;
use crate::model::pause::Pause;
use crate::model::process::{Ending, Family};
use crate::model::record::History;
use crate::model::refusal::Refusal;
use crate::model::stop::Stop;
use crate::model::team_info::TeamInfo;
use crate::model::transcript::{Entry, Recap};
use crate::model::usage::meter::Reading;

/// One agent that has a pane or a record.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ObservedAgent {
    pub name: AgentName,
    pub history: History,
    pub host: Location,
    #[serde(skip)]
    pub mail: Mailbox,
    /// The history differs from the ledger's.
    pub learned: bool,
    pub pane: Option<OwnPane>,
    pub squeeze: Option<Squeeze>,
    /// The state that its pane's border shows.
    pub shown_state: String,
    /// Set while its state is `Blocked`, once it is known what it asks.
    pub dialog: Option<Dialog>,
    /// Its input box holds the prompt of a turn that ensemble has interrupted.
    pub holds_interrupted_prompt: bool,
    /// Its pane's mark is missing, or behind its history.
    pub stale_mark: bool,
    /// Its terminal would cut a line of the delivery that is queued.
    pub would_cut_line: bool,
    pub presence: Presence,
    /// The kind that it was launched as.
    #[serde(skip)]
    pub kind: Option<Box<Kind>>,
    pub screen: Option<Screen>,
    /// The last thing that happened in its conversation.
    pub last_entry: Option<Entry>,
    pub transcript_length: u64,
    /// Only from a detailed observation.
    pub detail: Option<Detail>,
    pub signals: Signals,
    /// The newest that its launch's hooks have recorded, oldest first.
    #[serde(skip)]
    pub hook_events: Vec<HookEvent>,
    /// When its session file last changed its state.
    pub status_since: Option<Time>,
    /// When its program says that a prompt last left its input box.
    pub prompted_at: Option<Time>,
    /// Why a hook of the user's refused the last delivery. It may quote a secret, so it is never stored.
    pub hook_refusal: Option<String>,
    /// A command or a subagent that it started runs on, outside any turn.
    pub has_background_job: bool,
    /// It has teammates in panes, and none has work.
    pub teammates_rest: bool,
    /// It has stopped reading its terminal, as after Ctrl-Z. Its activity is then `Blocked`.
    pub is_suspended: bool,
    /// Its program says that it is in no turn.
    pub says_idle: bool,
    /// A prompt that was typed during its turn may wait in its program's own queue. Known only after a `done`.
    pub may_have_queued_prompt: bool,
    /// Its transcript has lost what its program needs to resume it.
    pub lacks_header: bool,
    /// The worktree that it was started in has been deleted.
    #[serde(default)]
    pub has_lost_worktree: bool,
    /// Its launch has no pane and no process on record, and yet processes with its marker live.
    #[serde(default)]
    pub has_unrecorded_processes: bool,
    pub resumable: Resumable,
    /// What it said when its model refused a turn.
    pub refusal: Option<Refusal>,
    /// Its program says that it will go on once its limit is over.
    pub resumes_itself: bool,
    /// The usage that was newly counted, until `pauses::follow` adds it to the team's. `None` if it cannot be read.
    pub reading: Option<Reading>,
    #[serde(skip)]
    pub pause: Option<Pause>,
}

/// Facts about an agent that are only shown to people. The planner does not use them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Detail {
    pub recap: Recap,
    pub branch: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Presence {
    /// Its host could not be asked.
    Unknown,
    /// It has no pane.
    Gone,
    /// Its pane is dead.
    Ended(Ending),
    Running(Activity),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Activity {
    Starting,
    /// It has started, and there is no way to tell more: a plain process.
    Plain,
    Ready,
    Busy,
    Blocked,
    /// There is text in its input box: our own paste, or a human's.
    Draft {
        ours: bool,
    },
    /// Its screen is none that its kind knows, or could not be read.
    Unreadable,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Resumable {
    Yes,
    /// Nothing has been said yet.
    NotBegun,
    Gone,
}

impl ObservedAgent {
    pub fn new(name: AgentName, history: History) -> ObservedAgent {
        ObservedAgent {
            name,
            history,
            learned: false,
            mail: Mailbox::default(),
            pane: None,
            squeeze: None,
            shown_state: String::new(),
            dialog: None,
            holds_interrupted_prompt: false,
            stale_mark: false,
            would_cut_line: false,
            presence: Presence::Gone,
            kind: None,
            screen: None,
            last_entry: None,
            host: None,
            transcript_length: 0,
            detail: None,
            signals: Signals::default(),
            hook_events: Vec::new(),
            status_since: None,
            prompted_at: None,
            hook_refusal: None,
            resumes_itself: false,
            reading: None,
            pause: None,
            has_background_job: false,
            teammates_rest: false,
            is_suspended: false,
            says_idle: false,
            may_have_queued_prompt: false,
            lacks_header: false,
            has_lost_worktree: false,
            has_unrecorded_processes: false,
            resumable: Resumable::NotBegun,
            refusal: None,
        }
    }

    pub fn launch(&self) -> Option<&Launch> {
        self.history.record.launch.as_ref()
    }

    /// `None` for a plain process, and for a kind that has no adapter.
    pub fn program(&self) -> Option<Program> {
        self.kind.as_ref()?.program
    }

    pub fn transcript(&self) -> Option<&StoredPath> {
        self.history.record.conversation.as_ref()?.transcript.as_ref()
    }

    /// How to find the processes that came from its launch.
    pub fn family(&self, team: &TeamId) -> Option<Family> {
        let launch = self.launch()?;
        Some(Family {
            root: launch.process,
            marker: format!("{team}/{}", launch.id),
            members: launch.stop.as_ref().map(|stop| stop.members.clone()).unwrap_or_default(),
            conversation: self.history.record.conversation.as_ref().map(|conversation| conversation.id.clone()),
        })
    }

    pub fn resolve_kind(&mut self) {
        self.kind = self.launch().and_then(Launch::resolved_kind);
    }

    pub fn stop(&self) -> Option<&Stop> {
        self.history.record.stop()
    }

    pub fn is_being_stopped(&self) -> bool {
        self.stop().is_some_and(Stop::is_under_way)
    }

    pub fn is_running(&self) -> bool {
        matches!(self.presence, Presence::Running(_))
    }

    pub fn is_busy_or_blocked(&self) -> bool {
        matches!(self.presence, Presence::Running(Activity::Busy | Activity::Blocked))
    }

    pub fn is_login_refused(&self) -> bool {
        self.refusal.as_ref().is_some_and(Refusal::is_login)
    }

    /// Whether a brief or a message has yet to be pasted.
    pub fn has_prompt_to_paste(&self) -> bool {
        self.mail.waiting > 0 || self.history.queued().is_some()
    }

    /// Whether a brief or a message has yet to be pasted, submitted or given time for its evidence.
    pub fn has_open_prompt(&self) -> bool {
        self.mail.waiting > 0 || self.history.has_open_delivery()
    }

    /// Whether the last phase prompt for the agent still waits in its mailbox.
    pub fn awaits_phase_prompt(&self) -> bool {
        self.history.record.prompted.as_ref().is_some_and(|(_, id)| self.mail.holds_up_to(*id))
    }

    pub fn was_ready(&self) -> bool {
        self.launch().is_some_and(|launch| launch.ready_at.is_some())
    }

    /// Whether it can call ensemble's MCP tools, and need not be told of the commands.
    pub fn has_tools(&self) -> bool {
        let was_given_them = self.launch().is_some_and(|launch| !launch.was_found());
        self.signals.has_tools || (was_given_them && self.kind.as_deref().is_some_and(Kind::has_mcp))
    }

    /// The last key that went into one of its dialogs or turns.
    pub fn keyed(&self) -> Option<&Keyed> {
        self.launch()?.keyed.as_ref()
    }

    /// Whether its input box holds our text, which a hook has refused and its program has put back.
    pub fn holds_refused_text(&self) -> bool {
        self.presence == Presence::Running(Activity::Draft { ours: true })
            && self.history.sent().is_some_and(Delivery::is_refused_by_hook)
    }

    pub fn is_stalled(&self) -> bool {
        self.history.record.stalled
            && self.done().is_none()
            && !self.has_background_job
            && self.presence != Presence::Running(Activity::Busy)
    }

    /// How its process ended, even if its pane has been closed since.
    pub fn ending(&self) -> Option<Ending> {
        self.launch()?.ended.map(|(ending, _)| ending).filter(|_| !self.is_running())
    }

    /// Its process ended in the middle of a turn, and it has had no turn since.
    pub fn was_cut_short(&self) -> bool {
        let Some(launch) = self.launch() else { return false };
        launch.cut_short
            || (matches!(self.presence, Presence::Gone | Presence::Ended(_))
                && self.last_entry.as_ref().map_or(launch.in_turn, Entry::is_open))
    }
}

/// The mark that the pane of an agent with this history should have.
pub fn mark_for(info: &TeamInfo, name: &AgentName, history: &History) -> Option<Mark> {
    let launch = history.record.launch.as_ref()?;
    Some(Mark {
        claim: Claim {
            team: info.name.clone(),
            team_id: info.id.clone(),
            agent: name.clone(),
            launch: launch.id.clone(),
        },
        manifest: info.manifest.clone(),
        fingerprint: launch.fingerprint.clone(),
        kind: launch.kind.clone(),
        conversation: history.record.conversation.as_ref().map(|conversation| conversation.id.clone()),
        brief: history.brief().map(|sent| BriefMark {
            token: sent.token.clone(),
            hash: sent.progress.brief.clone(),
            proven: sent.stage() == Stage::Confirmed,
        }),
        sent: history.sent_to_launch().map(|sent| (sent.token.clone(), sent.progress.enters)),
        keyed: launch.keyed.clone(),
    })
}
