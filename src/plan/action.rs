//! What a plan consists of. An action and its reason are separate things.

use std::collections::BTreeMap;

use super::backlog::BacklogPlan;
use crate::base::names::{AgentName, Location, PaneId, Token, WindowName};
use crate::base::time::Time;
use crate::model::backlog::view::TaskState;
use crate::model::dialog::form::Stroke;
use crate::model::dialog::keyed::Keyed;
use crate::model::inbox::Item;
use crate::model::kind::screen::TrustKey;
use crate::model::labels::Relabel;
use crate::model::launch::LaunchFlags;
use crate::model::message::MessageId;
use crate::model::pane::Helper;
use crate::model::phase_progress::PhaseTransition;
use crate::model::placement::{Placement, Resize};
use crate::model::process::Ending;
use crate::model::record::Closure;
use crate::model::snapshot::{ObservedAgent, OpenedPane};
use crate::model::stop::{StopPurpose, StopSignal};
use crate::model::team::Occasion;
use crate::model::team::change::Change;
use crate::model::team::fallback::FallbackRoles;
use crate::model::team::layout::Window;
use crate::model::team::queue::Task;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Plan {
    /// What `--dry-run` lists, including what must wait.
    pub actions: Vec<Action>,
    /// The windows that will be made or changed, as they will end up.
    pub windows: Vec<Window>,
    /// Windows whose layout is left alone, because they hold a pane that is not theirs.
    pub untiled: Vec<WindowName>,
    /// Adopted agents that the manifest does not declare. They are left as they are.
    pub adopted: Vec<AgentName>,
    /// The keys and bookkeeping that are due now.
    pub steps: Vec<(AgentName, Step)>,
    /// The agents whose launches are prepared now. That may take long, so it is done without the team's lock.
    pub preparations: Vec<AgentName>,
    /// Where panes go now.
    pub placements: Vec<Placement>,
    /// The windows that get their size back now.
    pub resizes: Vec<Resize>,
    /// The panes that agents have opened, and that are closed now.
    pub closes: Vec<(Location, OpenedPane)>,
    /// The phase that the plan is for, and the change of phase that it begins with.
    pub phase: Option<String>,
    pub transition: Option<PhaseTransition>,
    pub backlog: BacklogPlan,
    pub fallbacks: Fallbacks,
    /// `max_duration` is over, and the team is to be taken down.
    pub expires: bool,
    /// What needs a person.
    pub items: Vec<Item>,
    /// The labels in tmux that are set now.
    pub relabels: Vec<(Location, Relabel)>,
    /// The message up to which the inbox need not be searched from now on.
    pub inbox_floor: Option<MessageId>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Launch(Launch),
    Deliver(Deliver),
    Kill(Kill),
    /// The phase's prompt. It is due once the agent runs.
    Prompt {
        agent: AgentName,
        is_due: bool,
    },
    Sweep(Helper),
    Arrange(Window),
    /// `count` was added or removed, and the running agent goes on under another name.
    Rename {
        from: AgentName,
        to: AgentName,
    },
    Update {
        agent: Option<AgentName>,
        change: Change,
    },
    Task(Box<TaskAction>),
}

/// What becomes of a task. The supervisor sees to it, whenever its turn comes.
#[derive(Clone, Debug, PartialEq)]
pub struct TaskAction {
    pub task: Task,
    /// The task as the stored team has it, if that differs.
    pub old: Option<Task>,
    /// The manifest declares the task, and the stored team does not.
    pub is_new: bool,
    pub effect: TaskEffect,
}

#[derive(Clone, Debug, PartialEq)]
pub enum TaskEffect {
    /// It is still to run.
    Assign,
    /// Its new text goes to this worker.
    Deliver(AgentName),
    /// It has been edited in this state, in which that has no effect.
    Note(TaskState),
    /// It has been removed, before or after it landed.
    Cancel,
    Forget,
}

/// A create, or a restart if it has a pane to replace.
#[derive(Clone, Debug, PartialEq)]
pub struct Launch {
    pub agent: AgentName,
    pub pane: Option<PaneId>,
    pub window: Option<WindowName>,
    pub cause: Cause,
    pub opening: Opening,
    /// For an automatic restart: how many in a row this one makes.
    pub streak: Option<u32>,
    pub wait: Option<Wait>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Cause {
    New,
    PaneGone,
    /// It runs in a folder that has been deleted.
    WorktreeGone,
    /// The keys that changed. Empty if only a hash of the old ones is known.
    Edited(Vec<Change>),
    Ended(Ending),
    /// An earlier stop or start was cut short.
    Unfinished,
    /// By `start` or `restart`.
    Asked,
    /// The queue starts it with a new conversation.
    Task,
    /// It changes its role.
    Fallback(Switch),
    /// Its program waits at a dialog about a limit that is over.
    LimitOver,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Opening {
    /// A plain process has no conversation.
    Plain,
    Fresh(Fresh),
    Resume(String),
}

/// Why there is no conversation to go on with.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fresh {
    NoneYet,
    Asked,
    /// There is one from before `down`, which `--resume` would take.
    Ended,
    Moved,
    KindCannotResume,
    Gone,
    BriefFailed,
    /// Another role takes over, and is asked what the last was asked.
    TakesOver,
    /// Another role takes over, and what the last was asked stays done.
    AfterTask,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Deliver {
    pub agent: AgentName,
    /// The brief that this replaces. Empty if only its hash is known.
    pub replaces: Option<String>,
    /// It is in the ledger already, and waits for the agent.
    pub queued: bool,
    /// It must wait for a launch that is not due.
    pub after_launch: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Kill {
    pub agent: AgentName,
    pub pane: Option<PaneId>,
    pub location: Location,
    pub why: Why,
    pub wait: Option<Wait>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Why {
    Undeclared,
    Stop,
    /// It has no place in the phase, or traces an agent that is closed.
    Phase,
    /// A second pane of the same agent.
    Double,
}

/// Why an action is not due.
#[derive(Clone, Debug, PartialEq)]
pub enum Wait {
    /// Its worktree is being made, or it is not yet known that it can be launched.
    Preparing,
    /// Its old processes are being ended.
    Stopping,
    /// It is done together with others that are `Preparing` or `Stopping`.
    Others,
    After(AgentName),
    Held(Hold),
    NextApply,
    /// The host that it is to run on does not answer.
    Unreachable,
    /// An automatic restart pauses until then.
    Backoff(Time),
    /// The budget for automatic restarts is used up.
    GaveUp,
}

/// The work that a kill would lose.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Hold {
    Turn,
    Question,
    Draft,
    Background,
    Suspended,
    Unreadable,
}

impl Hold {
    /// For an agent whose activity is `Blocked`.
    pub fn of_blocked(observed: &ObservedAgent) -> Hold {
        if observed.is_suspended { Hold::Suspended } else { Hold::Question }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    Paste(Token),
    /// Paste the oldest waiting messages, as one delivery.
    PasteMessages,
    /// Call a delivery uncertain, since nobody waits for its evidence any longer.
    StopWaiting(Token),
    Stop(StopStep),
    /// Give up messages that the agent's terminal would cut.
    Reject(Token),
    Enter(Token),
    /// Empty an input box that holds only this delivery, which a hook has refused.
    Clear(Token),
    /// Tell a suspended program to go on.
    Continue,
    Trust(TrustKey),
    /// A key of a person's answer or of an interrupt, and what the pane's mark then says of it.
    Key(Stroke, Keyed),
    Mark,
    /// Drop a queued brief that the manifest no longer has.
    Withdraw,
    RestoreHeader,
    /// Remember the occasion that the agent is in, tell the webhooks, and perhaps run the `[notify]` command.
    Notice {
        key: Option<String>,
        occasion: Option<Occasion>,
        notifies: bool,
    },
    /// Run the `[notify]` command, if it is asked to, for this `done`.
    NoticeDone(MessageId, Occasion),
    /// Tell the webhooks of a message or a notice, and perhaps run the `[notify]` command.
    Announce {
        item: Item,
        occasion: Occasion,
        notifies: bool,
    },
    /// Tell it to go on with its halted turn, or forget that turn.
    GoOn,
    DropHalt,
    /// Put back into the queue a prompt that its program has dropped.
    Return(Token),
    /// Record since when a limit or a budget has kept the agent from working, or that this is over.
    LoseTime(Option<Time>),
    Nudge,
    Stall,
    /// Remember why its launch could not be prepared.
    FailLaunch(String),
    /// Remember that the budget for automatic restarts is used up.
    GiveUp,
    /// Remember, or forget, that a launch waits.
    Want(Option<LaunchFlags>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StopStep {
    /// List its processes and store the stop, then paste the polite exit or send TERM.
    Begin {
        purpose: StopPurpose,
        closure: Option<Closure>,
        is_polite: bool,
    },
    /// Submit the polite exit.
    Enter,
    Signal(StopSignal),
    /// Some process has outlived KILL.
    Fail,
}

impl std::fmt::Display for Hold {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Hold::Turn => "it is in a turn",
            Hold::Question => "it is at a dialog or a question",
            Hold::Draft => "its input box holds a draft",
            Hold::Background => "it has a job running in the background",
            Hold::Suspended => "it is suspended, or waits for an editor",
            Hold::Unreadable => "its screen is none that its kind knows",
        })
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Fallbacks {
    pub roles: FallbackRoles,
    /// The agents that are to change their role.
    pub switches: BTreeMap<AgentName, Switch>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Switch {
    Limit,
    Login,
    /// To its own role.
    Back,
}

impl Switch {
    /// Why the last role does not go on, as the end of a sentence about it.
    pub fn why(self) -> &'static str {
        match self {
            Switch::Limit => "is at its usage limit",
            Switch::Login => "has a login that is refused",
            Switch::Back => "only stood in",
        }
    }
}

impl Cause {
    /// Whether the launch counts in the agent's `restarts`.
    pub fn is_restart(&self) -> bool {
        !matches!(self, Cause::New | Cause::Unfinished | Cause::Task | Cause::Fallback(_) | Cause::LimitOver)
    }
}

impl Opening {
    /// Whether the agent begins its task anew, with its brief and its phase's prompt.
    pub fn begins_anew(&self) -> bool {
        !matches!(self, Opening::Resume(_) | Opening::Fresh(Fresh::AfterTask))
    }
}

impl Why {
    /// `None` for a second pane, which has no record.
    pub fn closure(self) -> Option<Closure> {
        match self {
            Why::Undeclared => Some(Closure::Remove),
            Why::Stop => Some(Closure::Stop),
            Why::Phase => Some(Closure::Phase),
            Why::Double => None,
        }
    }
}

impl Wait {
    /// The action has been decided on, and follows with nobody's help.
    pub fn is_under_way(&self) -> bool {
        matches!(self, Wait::Preparing | Wait::Stopping | Wait::Others)
    }
}

impl Plan {
    /// The agents whose launch or kill is due or under way.
    pub fn changing(&self) -> impl Iterator<Item = &AgentName> {
        self.waits().filter(|(_, wait)| wait.as_ref().is_none_or(Wait::is_under_way)).map(|(agent, _)| agent)
    }

    /// The agents whose launch or kill waits only for preparations and stops.
    pub fn under_way(&self) -> impl Iterator<Item = &AgentName> {
        self.waits().filter(|(_, wait)| wait.as_ref().is_some_and(Wait::is_under_way)).map(|(agent, _)| agent)
    }

    fn waits(&self) -> impl Iterator<Item = (&AgentName, &Option<Wait>)> {
        self.launches()
            .map(|launch| (&launch.agent, &launch.wait))
            .chain(self.kills().map(|kill| (&kill.agent, &kill.wait)))
    }

    pub fn has_key_for(&self, agent: &AgentName) -> bool {
        self.steps.iter().any(|(name, step)| name == agent && matches!(step, Step::Key(..)))
    }

    pub fn renames(&self) -> impl Iterator<Item = (&AgentName, &AgentName)> {
        self.actions
            .iter()
            .filter_map(|action| if let Action::Rename { from, to } = action { Some((from, to)) } else { None })
    }

    pub fn launches(&self) -> impl Iterator<Item = &Launch> {
        self.actions.iter().filter_map(|action| if let Action::Launch(launch) = action { Some(launch) } else { None })
    }

    pub fn due_launches(&self) -> impl Iterator<Item = &Launch> {
        self.launches().filter(|launch| launch.wait.is_none())
    }

    pub fn due_kills(&self) -> impl Iterator<Item = &Kill> {
        self.kills().filter(|kill| kill.wait.is_none())
    }

    /// Whether the agent is launched with no further command.
    pub fn will_launch(&self, agent: &AgentName) -> bool {
        self.launches()
            .any(|launch| launch.agent == *agent && !matches!(launch.wait, Some(Wait::NextApply | Wait::GaveUp)))
    }

    pub fn kills(&self) -> impl Iterator<Item = &Kill> {
        self.actions.iter().filter_map(|action| if let Action::Kill(kill) = action { Some(kill) } else { None })
    }

    pub fn swept(&self) -> impl Iterator<Item = &Helper> {
        self.actions.iter().filter_map(|action| if let Action::Sweep(helper) = action { Some(helper) } else { None })
    }

    pub fn delivers(&self) -> impl Iterator<Item = &Deliver> {
        self.actions
            .iter()
            .filter_map(|action| if let Action::Deliver(deliver) = action { Some(deliver) } else { None })
    }

    /// Whether the executor has anything to do now. Updates take effect when the generation is stored.
    pub fn is_due(&self) -> bool {
        let is_due = |action: &Action| match action {
            Action::Launch(Launch { wait, .. }) | Action::Kill(Kill { wait, .. }) => wait.is_none(),
            Action::Deliver(deliver) => !deliver.queued && !deliver.after_launch,
            Action::Prompt { is_due, .. } => *is_due,
            Action::Rename { .. } | Action::Sweep(_) => true,
            Action::Arrange(_) | Action::Update { .. } | Action::Task(_) => false,
        };
        self.expires
            || self.transition.is_some()
            || self.backlog.is_due()
            || !self.steps.is_empty()
            || !self.relabels.is_empty()
            || self.inbox_floor.is_some()
            || !self.placements.is_empty()
            || !self.resizes.is_empty()
            || !self.closes.is_empty()
            || self.actions.iter().any(is_due)
    }
}
