//! What one observation found.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::backlog::ObservedBacklog;
use super::delivery::{Delivery, Stage};
use super::dialog::Dialog;
use super::dialog::keyed::Keyed;
use super::fencing::FencingToken;
use super::hooks::{HookEvent, Signals};
use super::inbox::{Envelope, InboxRecord};
use super::kind::{Kind, Program};
use super::labels::Labelling;
use super::launch::Launch;
use super::mark::{BriefMark, Claim, Label, Mark};
use super::message::{Mailbox, MessageId};
use super::pane::{Helper, Pane, Screen};
use super::pause::Pause;
use super::phase_progress::PhaseProgress;
use super::process::{Ending, Family, ProcessId};
use super::query::Query;
use super::record::History;
use super::refusal::Refusal;
use super::stop::Stop;
use super::team::Team;
use super::team::budget::BudgetState;
use super::team::layout::Size;
use super::team_info::TeamInfo;
use super::transcript::{Entry, Recap};
use super::usage::log::UsageLog;
use super::usage::meter::Reading;
use super::window_layout::Cell;
use crate::base::error::{Error, Exit, Result};
use crate::base::names::{AgentName, HostName, LaunchId, Location, PaneId, SessionId, TeamId, WindowId};
use crate::base::os_text::StoredPath;
use crate::base::time::Time;

#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    /// The time of the observation.
    pub now: Time,
    /// The team as the last `apply` stored it.
    pub stored: Option<Arc<Team>>,
    /// The terminal's size when the team was created.
    pub size: Size,
    /// What this machine's tmux holds, and each host's, or why that is not known.
    pub here: TmuxState,
    pub hosts: BTreeMap<HostName, Result<TmuxState>>,
    /// When the team came up, if it is up.
    pub began: Option<Time>,
    pub is_run: bool,
    /// The team's id, and the progress through its phases that was last stored under this or an earlier one.
    pub team_id: String,
    pub phase_progress: Option<PhaseProgress>,
    pub check: Check,
    /// `None` for a team with no queue.
    pub backlog: Option<ObservedBacklog>,
    pub last_message: MessageId,
    /// When the next event is due to be posted to a webhook.
    pub next_event_at: Option<Time>,
    /// The panes in its session that `[sweep]` would close.
    pub helpers: Vec<Helper>,
    /// For `Intent::message`: its stored stage for each recipient.
    pub followed: Vec<(AgentName, Stage)>,
    pub inbox: InboxRecord,
    /// With what this observation has counted, and whether that differs from what is stored.
    pub usage: UsageLog,
    pub has_new_usage: bool,
    pub budgets: Vec<BudgetState>,
    /// The messages to the user that are above the floor of that record.
    pub to_user: Vec<Envelope>,
    pub agents: BTreeMap<AgentName, ObservedAgent>,
    /// Second panes of an agent, which a crash can leave.
    pub doubles: Vec<ObservedAgent>,
}

/// How much is observed.
#[derive(Clone, Debug, Default)]
pub struct ObserveOptions {
    /// Previews and branches too.
    pub is_detailed: bool,
    /// No message is fetched from a host.
    pub is_dry: bool,
    /// The agents on other hosts than these are left unknown.
    pub only: Option<BTreeSet<HostName>>,
}

/// How far a phase's check has come.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Check {
    #[default]
    Absent,
    Running,
    Ended {
        passed: bool,
        output: String,
    },
}

/// The team's place in one tmux server.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TmuxState {
    pub server: Option<i32>,
    pub socket: StoredPath,
    pub session: Option<Session>,
    /// The name for the team's session, if one must be made.
    pub free_session_name: String,
    /// An earlier session of the team that has that name, and is used in place of a new one.
    pub vacated_session: Option<Session>,
    /// The panes that the team's agents have opened.
    pub opened: Vec<OpenedPane>,
    /// Every window that holds a pane of the team.
    pub windows: Vec<ObservedWindow>,
    /// On a host: whether the team has a folder there, and the fencing token for the next action.
    pub knows_team: bool,
    pub fencing_token: FencingToken,
    /// On a host: what its agents wait to be told.
    pub queries: Vec<Query>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Session {
    pub id: SessionId,
    pub name: String,
    pub attached: bool,
}

impl Session {
    pub fn of(pane: &Pane) -> Session {
        Session { id: pane.session, name: pane.session_name.clone(), attached: pane.session_attached }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ObservedWindow {
    pub id: WindowId,
    pub in_session: bool,
    /// Some session that has it is attached.
    pub is_attached: bool,
    pub size: Size,
    pub has_fixed_size: bool,
    pub label: Option<Label>,
    pub labelling: Labelling,
    /// Foreign panes too, in the order of their indexes.
    pub panes: Vec<PaneId>,
    pub layout: Option<Cell>,
}

impl ObservedWindow {
    /// Whether a terminal has made it smaller than that.
    pub fn is_shrunk_from(&self, size: Size) -> bool {
        !self.has_fixed_size && self.size.is_smaller_than(size)
    }
}

/// A pane that an agent has opened. It ends with that launch, and nothing is typed into it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OpenedPane {
    pub id: PaneId,
    pub pid: i32,
    pub process: Option<ProcessId>,
    pub launch: LaunchId,
}

/// An attached terminal has shrunk a window so far that a program may not fit in its pane.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Squeeze {
    pub window: Size,
    pub pane: Size,
}

impl std::fmt::Display for Squeeze {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Squeeze { window, pane } = self;
        write!(f, "its pane is too small ({pane}), since an attached terminal has shrunk its window to {window}")?;
        f.write_str("; enlarge or detach that terminal")
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OwnPane {
    pub id: PaneId,
    pub pid: i32,
    pub input_off: bool,
    pub mark_text: String,
    pub mark: Option<Mark>,
}

impl OwnPane {
    pub fn unmarked(id: PaneId, pid: i32) -> OwnPane {
        OwnPane { id, pid, input_off: false, mark_text: String::new(), mark: None }
    }
}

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

impl Snapshot {
    pub fn current_phase(&self) -> Option<&PhaseProgress> {
        self.phase_progress.as_ref().filter(|phase_progress| phase_progress.team_id == self.team_id)
    }

    /// The backlog, if the agent is one of the queue's workers or reviewers.
    pub fn backlog_for(&self, team: &Team, agent: &AgentName) -> Option<&ObservedBacklog> {
        self.backlog.as_ref().filter(|_| team.is_in_queue(agent))
    }

    pub fn tmux_state(&self, location: &Location) -> Option<&TmuxState> {
        location.as_ref().map_or(Some(&self.here), |host| self.hosts.get(host)?.as_ref().ok())
    }

    /// This machine's, and that of each host which answered.
    pub fn tmux_states(&self) -> impl Iterator<Item = (Location, &TmuxState)> {
        let hosts = self.hosts.iter().filter_map(|(host, state)| Some((Some(host.clone()), state.as_ref().ok()?)));
        [(None, &self.here)].into_iter().chain(hosts)
    }

    /// The panes that the agent's latest launch has opened.
    pub fn opened_by<'a>(&'a self, observed: &'a ObservedAgent) -> impl Iterator<Item = &'a OpenedPane> {
        let opened = self.tmux_state(&observed.host).into_iter().flat_map(|tmux_state| &tmux_state.opened);
        opened.filter(|pane| observed.launch().is_some_and(|launch| launch.id == pane.launch))
    }

    pub fn tmux_state_mut(&mut self, location: &Location) -> Option<&mut TmuxState> {
        location.as_ref().map_or(Some(&mut self.here), |host| self.hosts.get_mut(host)?.as_mut().ok())
    }

    pub fn is_unreachable(&self, location: &Location) -> bool {
        location.as_ref().is_some_and(|host| self.hosts.get(host).is_some_and(Result::is_err))
    }

    /// The error for each host that could not be observed.
    pub fn faults(&self) -> Vec<Error> {
        self.hosts.values().filter_map(|tmux_state| tmux_state.as_ref().err().cloned()).collect()
    }

    /// Why that agent is unknown, if it is.
    pub fn fault_of(&self, agent: &AgentName) -> Option<Error> {
        let fault = self.hosts.get(self.agents.get(agent)?.host.as_ref()?)?.as_ref().err()?;
        Some(fault.clone().with_exit(Exit::Unproven))
    }

    /// Whether the team has a pane anywhere, or may have.
    pub fn has_panes(&self) -> bool {
        self.all().any(|observed| observed.pane.is_some() || observed.presence == Presence::Unknown)
    }

    /// The agents with a kind that were adopted, and that no manifest declares.
    pub fn adopted(&self) -> impl Iterator<Item = &AgentName> {
        let running = self.agents.values().filter(|observed| observed.kind.is_some() && observed.is_running());
        running.filter(|observed| observed.history.record.is_adopted()).map(|observed| &observed.name)
    }

    pub fn takes_messages(&self, team: &Team, name: &AgentName) -> bool {
        team.agents.get(name).map_or_else(|| self.adopted().any(|own| own == name), |agent| agent.spec.kind.is_some())
    }

    pub fn all(&self) -> impl Iterator<Item = &ObservedAgent> {
        self.agents.values().chain(&self.doubles)
    }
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
