//! What a plan consists of. An action and its reason are separate things.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::base::names::{AgentName, Location, PaneId, Token, WindowId, WindowName};
use crate::model::kind::screen::TrustKey;
use crate::model::process::Ending;
use crate::model::record::LaunchFlags;
use crate::model::team::layout::{Size, Window};
use crate::model::team::shape::Shape;
use crate::model::team::spec::Change;

/// Who asks, and with which flags.
#[derive(Clone, Debug, Default)]
pub struct Request {
    pub scope: Scope,
    pub observe_options: crate::engine::observe::ObserveOptions,
    pub flags: LaunchFlags,
    /// For a saved plan: the agents that it launches or kills. What drifts while it runs is not its business.
    pub only: Option<BTreeSet<AgentName>>,
    /// What `stop`, `start` or `restart` asks for.
    pub asked: BTreeMap<AgentName, Ask>,
    /// The launches that there were when that was asked.
    pub replacing: BTreeSet<crate::base::names::LaunchId>,
    /// Nobody is waiting for this run, so its restarts are subject to the budget.
    pub automatic: bool,
    /// `down`: adopted agents go too.
    pub closing: bool,
    pub moves: Option<super::phases::Move>,
    /// `send`: the verdicts are about this message.
    pub message: Option<crate::model::message::MessageId>,
    /// Agents that this run launched and saw die. That stands, even if the supervisor then restarts them.
    pub died: BTreeMap<AgentName, super::verdict::Finding>,
    /// Agents that this run has launched. It launches none twice.
    pub launched: BTreeSet<AgentName>,
    /// Agents for which an action of this run failed, and why. Nothing more is tried for them.
    pub failed: BTreeMap<AgentName, String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ask {
    Stop,
    Start,
    Restart,
}

impl Request {
    pub fn is_supervisor(&self) -> bool {
        self.automatic && self.scope == Scope::Requested
    }

    /// Whether any difference of this agent may be acted on.
    pub fn covers(&self, agent: &AgentName) -> bool {
        self.scope == Scope::Everything && self.only.as_ref().is_none_or(|only| only.contains(agent))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Scope {
    /// Every difference: `apply` and `down`.
    #[default]
    Everything,
    /// Only what has already been asked for. Drift and held-back kills wait for the next `apply`.
    Requested,
}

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
    /// Where panes go now.
    pub placements: Vec<Placement>,
    /// The phase that the plan is for, and the change of course that it begins with.
    pub phase: Option<String>,
    pub transition: Option<super::phases::PhaseTransition>,
    /// `max_duration` is over, and the team is to be taken down.
    pub expires: bool,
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
    Sweep(crate::model::pane::Helper),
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
    TreeGone,
    /// The keys that changed. Empty if only a hash of the old ones is known.
    Edited(Vec<Change>),
    Ended(Ending),
    /// An earlier stop or start was cut short.
    Unfinished,
    /// By `start` or `restart`.
    Asked,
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
    After(AgentName),
    Held(Hold),
    NextApply,
    /// The host that it is to run on does not answer.
    Unreachable,
    /// An automatic restart pauses until then.
    Backoff(crate::base::time::Time),
    /// The budget for automatic restarts is used up.
    GaveUp,
}

/// The work that a kill would lose.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Hold {
    Turn,
    Question,
    Draft,
    Unreadable,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    Paste(Token),
    /// Paste the oldest waiting messages, as one delivery.
    Post,
    /// Give up messages that the agent's terminal would cut.
    Bounce(Token),
    Enter(Token),
    Trust(TrustKey),
    Mark,
    /// Drop a queued brief that the manifest no longer has.
    Withdraw,
    RestoreHeader,
    /// Remember the occasion that the agent is in, tell the webhooks, and perhaps run the `[notify]` command.
    Notice {
        key: Option<String>,
        occasion: Option<crate::model::team::Occasion>,
        notifies: bool,
    },
    /// Run the `[notify]` command, if it is asked to, for this `done`.
    NoticeDone(crate::model::message::MessageId, crate::model::team::Occasion),
    Nudge,
    Stall,
    /// Remember that the budget for automatic restarts is used up.
    GiveUp,
    /// Remember, or forget, that a launch waits.
    Want(Option<LaunchFlags>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Placement {
    pub location: Location,
    pub name: WindowName,
    /// Only the panes that exist or are being made.
    pub shape: Shape,
    /// The window to use. Without one, a new window is made.
    pub window: Option<WindowId>,
    /// Whether that window's whole layout may be set.
    pub tile: bool,
    pub size: Size,
    /// A new window, or a new `size` in the manifest.
    pub resize: bool,
    pub stamp: String,
}

impl Plan {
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

    pub fn swept(&self) -> impl Iterator<Item = &crate::model::pane::Helper> {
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
            Action::Arrange(_) | Action::Update { .. } => false,
        };
        self.expires
            || self.transition.is_some()
            || !self.steps.is_empty()
            || !self.placements.is_empty()
            || self.actions.iter().any(is_due)
    }
}
