//! The statuses that an agent or a message can have.

use super::Hold;
use crate::base::error::Exit;
use crate::base::names::AgentName;
use crate::model::pause::Pause;
use crate::model::process::Ending;
use crate::model::refusal::Refusal;

#[derive(Clone, Debug, PartialEq)]
pub enum Finding {
    Running,
    Ready,
    Briefed,
    /// The brief was taken, and the wait for an answer is over.
    Unanswered,
    /// It runs as declared, and waits where its last turn was cut short.
    CutShort,
    Finished(Ending),
    Stopped,
    /// The queue is starting it anew.
    BetweenTasks,

    Starting,
    Stopping,
    /// It waits for another agent, and has that one's standing.
    After(AgentName, Standing),
    QueuedBehindTurn,
    Sending,
    AwaitsEvidence,
    AwaitsAnswer,

    /// What keeps a brief from being pasted, or the agent from becoming ready.
    Hindered(Hold),
    /// Its brief or its turn waits for a limit, a retry or a budget.
    Paused(Pause),
    InputOff,
    Held(Hold),
    Uncertain,
    LeftToApply,
    /// Another command has started or stopped it since this one saw it.
    Superseded,
    Unreachable,
    Died {
        ending: Option<Ending>,
        was_ready: bool,
    },
    Refused(Option<Refusal>),
    /// One of the user's own hooks refused its brief, or the message that is followed. The reason may be empty.
    RefusedByHook(String),
    CrashLoop,
    LineTooLong,
    /// An interrupt came before any answer to its brief, and its program has dropped that.
    TakenBack,
    ActionFailed(String),

    /// How the message that the request follows stands with this agent.
    Message(MessageStatus),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    Proven,
    /// It goes on by itself.
    Pending,
    /// Only a person, or the end of a turn, can change it.
    Stuck,
    Failed,
}

impl Finding {
    pub fn standing(&self) -> Standing {
        use Finding::*;
        match self {
            Running | Ready | Briefed | Unanswered | CutShort | Finished(_) | Stopped | BetweenTasks => {
                Standing::Proven
            }
            Starting | Stopping | QueuedBehindTurn | Sending | AwaitsEvidence | AwaitsAnswer => Standing::Pending,
            After(_, standing) => *standing,
            Paused(Pause::Retry(_)) => Standing::Pending,
            Paused(_) => Standing::Stuck,
            Message(message_status) => message_status.standing(),
            Hindered(_) | InputOff | Held(_) | Uncertain | LeftToApply | Superseded | Unreachable => Standing::Stuck,
            Died { .. } | Refused(_) | RefusedByHook(_) | CrashLoop | LineTooLong | TakenBack | ActionFailed(_) => {
                Standing::Failed
            }
        }
    }

    /// Whether it would stay stuck even if a person went to the agent's pane.
    pub fn is_beyond_people(&self) -> bool {
        matches!(
            self,
            Finding::LeftToApply
                | Finding::Superseded
                | Finding::Unreachable
                | Finding::Paused(_)
                | Finding::Message(MessageStatus::Uncertain | MessageStatus::Unreachable | MessageStatus::Queued(_))
        )
    }

    pub fn awaits_evidence(&self) -> bool {
        matches!(self, Finding::AwaitsEvidence | Finding::Message(MessageStatus::AwaitsEvidence))
    }

    /// Turns a wait for evidence into `Uncertain`, once its time is up.
    pub fn stop_waiting(&mut self) {
        match self {
            Finding::AwaitsEvidence => *self = Finding::Uncertain,
            Finding::Message(status @ MessageStatus::AwaitsEvidence) => *status = MessageStatus::Uncertain,
            _ => {}
        }
    }

    /// The exit code for this finding, once the waiting is over.
    pub fn exit(&self) -> Exit {
        match self.standing() {
            _ if *self == Finding::AwaitsAnswer => Exit::Done,
            Standing::Proven => Exit::Done,
            Standing::Pending | Standing::Stuck => Exit::Unproven,
            Standing::Failed => Exit::Failed,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MessageStatus {
    Delivered,
    /// It waits, and needs nobody's help.
    Queued(Queue),
    Sending,
    AwaitsEvidence,
    Held(Hold),
    InputOff,
    Unreachable,
    Uncertain,
    Withdrawn,
    Failed,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Queue {
    Turn,
    NotReady,
    /// The recipient has had this many deliveries from other agents in the last minute.
    Rate(u32),
    Login,
    Paused(Pause),
}

impl std::fmt::Display for Queue {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Queue::Turn => f.write_str("queued until its turn ends"),
            Queue::NotReady => f.write_str("queued until it runs and is ready"),
            Queue::Login => f.write_str("queued while its login is refused"),
            Queue::Paused(pause) => write!(f, "queued, since {pause}"),
            Queue::Rate(most) => write!(f, "queued by the rate limit of {most} deliveries_per_minute"),
        }
    }
}

impl std::fmt::Display for MessageStatus {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            MessageStatus::Queued(queue) => return queue.fmt(f),
            MessageStatus::Held(hold) => return write!(f, "held: {hold}"),
            MessageStatus::Delivered => "confirmed",
            MessageStatus::Sending => "sending",
            MessageStatus::AwaitsEvidence => "submitted, no evidence yet",
            MessageStatus::InputOff => "held: input to its pane is turned off",
            MessageStatus::Unreachable => "stored, and waits until its host can be reached",
            MessageStatus::Uncertain => "uncertain: it was sent, but there is no evidence that it was taken",
            MessageStatus::Withdrawn => "withdrawn",
            MessageStatus::Failed => {
                "failed: its model refused the turn, an interrupt took it back, or its terminal would cut a long line"
            }
        })
    }
}

impl MessageStatus {
    pub fn standing(self) -> Standing {
        match self {
            MessageStatus::Queued(Queue::Paused(Pause::Budget(_))) => Standing::Stuck,
            MessageStatus::Delivered | MessageStatus::Queued(_) => Standing::Proven,
            MessageStatus::Sending | MessageStatus::AwaitsEvidence => Standing::Pending,
            MessageStatus::Held(_)
            | MessageStatus::InputOff
            | MessageStatus::Unreachable
            | MessageStatus::Uncertain => Standing::Stuck,
            MessageStatus::Withdrawn | MessageStatus::Failed => Standing::Failed,
        }
    }
}
