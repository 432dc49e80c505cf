//! What the ledger remembers of one agent.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::delivery::{Delivery, Stage, brief_hash};
use super::launch::{ADOPTED, Conversation, Launch, LaunchFlags};
use super::message::MessageId;
use super::outage::Outage;
use super::pause::{Halt, LostTime};
use super::secrets::Redacted;
use super::stop::{Stop, StopPurpose, StopStage};
use crate::base::names::Token;
use crate::base::time::Time;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct History {
    pub record: Record,
    /// Oldest first: those still on their way, the last that was sent, and the last brief of this conversation.
    pub deliveries: Vec<Delivery>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Record {
    lifecycle: Lifecycle,
    next_launch: NextLaunch,
    pub launch: Option<Launch>,
    pub conversation: Option<Conversation>,
    /// When ensemble last closed its pane.
    pub closed_at: Option<Time>,
    pub restarts: u32,
    /// Automatic restarts since the last launch that was healthy, or that someone asked for.
    pub streak: u32,
    /// When the automatic restarts of the last hour were.
    pub automatic: Vec<Time>,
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
    /// The last phase prompt that it was sent: its key, and its message.
    pub prompted: Option<(String, MessageId)>,
    /// This conversation has been told of its team.
    pub introduced: bool,
    /// When it got the last minute's deliveries that held only other agents' messages.
    pub peer_deliveries: Vec<Time>,
    /// The watchdog's nudges since its latest task, and whether it has been reported as stalled.
    pub nudges: u32,
    pub stalled: bool,
    /// One for each account that has refused the agent's turn, and has not answered since.
    pub outages: Vec<Outage>,
    pub halt: Option<Halt>,
    /// The turn that it was last told to go on with was for a message.
    pub goes_on_with_message: bool,
    pub lost_time: LostTime,
    /// What its conversation has yet to be told of the role that it has taken over from.
    pub handover: Option<Redacted>,
    /// The deliveries of messages that were refused, with no answer since.
    pub unanswered: BTreeSet<Token>,
}

/// An agent's place in its team. Only the methods of `Record` change it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Lifecycle {
    /// It is meant to run.
    #[default]
    Active,
    /// No applied manifest has declared it yet, so `apply` leaves it alone.
    Adopted,
    /// Its budget for automatic restarts is used up. Only a command starts it again.
    GaveUp,
    /// It was stopped on purpose, and stays so until `start`.
    Stopped,
    /// It has no place in the phase, and starts again with its next.
    Dormant,
    /// It was removed from the team, or the team went down. Its conversation is kept for `--resume`.
    Retired,
}

/// What is known of a launch that has not happened.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum NextLaunch {
    #[default]
    None,
    /// It was asked for and has had to wait, so any pass may make it. `force` holds only for the spec with this
    /// fingerprint.
    Wanted { flags: LaunchFlags, fingerprint: Option<String> },
    /// It could not be made, for this cause. Only a command or a new phase tries again.
    Failed(Redacted),
}

impl Record {
    /// Rebuilds the value that the ledger holds.
    pub fn restore(lifecycle: Lifecycle, next_launch: NextLaunch) -> Record {
        Record { lifecycle, next_launch, ..Record::default() }
    }

    /// For a launch that was found running: by its pane's mark, or by `adopt`.
    pub fn of_running(launch: Launch) -> Record {
        let lifecycle = if launch.fingerprint == ADOPTED { Lifecycle::Adopted } else { Lifecycle::Active };
        Record { lifecycle, launch: Some(launch), ..Record::default() }
    }

    pub fn lifecycle(&self) -> Lifecycle {
        self.lifecycle
    }

    pub fn next_launch(&self) -> &NextLaunch {
        &self.next_launch
    }

    pub fn is_retired(&self) -> bool {
        self.lifecycle == Lifecycle::Retired
    }

    /// By `stop` or by its phase.
    pub fn is_stopped(&self) -> bool {
        matches!(self.lifecycle, Lifecycle::Stopped | Lifecycle::Dormant)
    }

    pub fn is_dormant(&self) -> bool {
        self.lifecycle == Lifecycle::Dormant
    }

    pub fn is_adopted(&self) -> bool {
        self.lifecycle == Lifecycle::Adopted
    }

    pub fn has_given_up(&self) -> bool {
        self.lifecycle == Lifecycle::GaveUp
    }

    pub fn wanted(&self) -> Option<LaunchFlags> {
        if let NextLaunch::Wanted { flags, .. } = self.next_launch { Some(flags) } else { None }
    }

    pub fn launch_failure(&self) -> Option<&Redacted> {
        if let NextLaunch::Failed(cause) = &self.next_launch { Some(cause) } else { None }
    }

    pub fn stop(&self) -> Option<&Stop> {
        self.launch.as_ref()?.stop.as_ref()
    }

    /// Its processes are being ended, or have been, and its pane is still to be closed.
    pub fn is_closing(&self) -> bool {
        self.stop().is_some_and(|stop| {
            matches!(stop.purpose, StopPurpose::Close | StopPurpose::Remove) && stop.stage() != StopStage::Failed
        })
    }

    pub fn stop_mut(&mut self) -> Option<&mut Stop> {
        self.launch.as_mut()?.stop.as_mut()
    }

    pub fn want_launch(&mut self, flags: LaunchFlags, fingerprint: String) {
        self.next_launch = NextLaunch::Wanted { flags, fingerprint: Some(fingerprint) };
    }

    pub fn fail_launch(&mut self, cause: Redacted) {
        self.next_launch = NextLaunch::Failed(cause);
    }

    pub fn cancel_wanted_launch(&mut self) {
        if self.wanted().is_some() {
            self.next_launch = NextLaunch::None;
        }
    }

    pub fn forget_launch_failure(&mut self) {
        if self.launch_failure().is_some() {
            self.next_launch = NextLaunch::None;
        }
    }

    pub fn start(&mut self, launch: Launch) {
        (self.lifecycle, self.next_launch, self.launch) = (Lifecycle::Active, NextLaunch::None, Some(launch));
    }

    pub fn give_up(&mut self) {
        self.lifecycle = Lifecycle::GaveUp;
    }

    /// A manifest now declares the agent, so it no longer counts as adopted.
    pub fn declare(&mut self) {
        if self.is_adopted() {
            self.lifecycle = Lifecycle::Active;
        }
    }

    /// Retires an agent that no pass closed, since its team is down or has left its host.
    pub fn retire(&mut self) {
        self.lifecycle = Lifecycle::Retired;
    }

    /// The agent's process was found running, so it is not retired, whatever was recorded.
    pub fn found_running(&mut self) {
        if self.is_retired() {
            self.lifecycle = Lifecycle::Active;
        }
    }

    /// Its processes are about to be ended, and no launch is to follow.
    pub fn begin_closing(&mut self, closure: Closure) {
        self.next_launch = NextLaunch::None;
        match closure {
            Closure::Stop => self.lifecycle = Lifecycle::Stopped,
            Closure::Phase => self.lifecycle = Lifecycle::Dormant,
            Closure::Remove => {}
        }
    }

    /// Its pane has been closed. Only what its conversation and its results need is kept.
    pub fn close(&mut self, closure: Closure, now: Time) {
        let old = std::mem::take(self);
        *self = Record {
            lifecycle: Lifecycle::Retired,
            closed_at: Some(now),
            restarts: if closure == Closure::Remove { 0 } else { old.restarts },
            launch: old.launch,
            conversation: old.conversation,
            voided: old.voided,
            standing: old.standing,
            broken_turn: old.broken_turn,
            failed_at: old.failed_at,
            noticed_done: old.noticed_done,
            introduced: old.introduced,
            prompted: old.prompted,
            outages: if closure == Closure::Remove { Vec::new() } else { old.outages },
            halt: old.halt,
            handover: old.handover,
            goes_on_with_message: old.goes_on_with_message,
            unanswered: old.unanswered,
            ..Record::default()
        };
        self.begin_closing(closure);
        if let Some(stop) = self.stop_mut() {
            *stop = Stop::past(Vec::new());
        }
    }

    /// The agent has a new task, so its earlier `done`, nudges and halted turn no longer count.
    pub fn begin_task(&mut self, last_message: MessageId) {
        (self.voided, self.standing, self.nudges, self.stalled) = (last_message, None, 0, false);
        self.halt = None;
    }
}

/// Why an agent is left with no pane.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Closure {
    Stop,
    Phase,
    Remove,
}

impl History {
    pub fn live(&self) -> impl DoubleEndedIterator<Item = &Delivery> {
        self.deliveries.iter().filter(|delivery| !delivery.progress.retired)
    }

    /// Whether a delivery has yet to be pasted, submitted or given time for its evidence.
    pub fn has_open_delivery(&self) -> bool {
        self.live().any(|delivery| delivery.stage().is_open())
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

    /// `sent`, if that was pasted into the current launch.
    pub fn sent_to_launch(&self) -> Option<&Delivery> {
        let launch = self.record.launch.as_ref()?;
        self.sent().filter(|sent| sent.progress.launch.as_ref() == Some(&launch.id))
    }

    /// `sent`, if the model has yet to answer it. A command expects no answer.
    pub fn unanswered_prompt(&self) -> Option<&Delivery> {
        self.sent().filter(|sent| !sent.progress.answered && !sent.is_command())
    }

    /// The newest brief that has been pasted, or may have been.
    pub fn brief(&self) -> Option<&Delivery> {
        self.live().rfind(|delivery| delivery.is_brief() && delivery.stage() != Stage::Queued)
    }

    /// Retires the deliveries that `which` picks, but for messages that have not been pasted: those still wait for the
    /// agent.
    pub fn retire(&mut self, which: impl Fn(&Delivery) -> bool) {
        for delivery in &mut self.deliveries {
            if which(delivery) && (delivery.is_brief() || delivery.stage() != Stage::Queued) {
                delivery.progress.retired = true;
            }
        }
    }

    /// Queues a brief in place of any that is still queued.
    pub fn queue_brief(&mut self, token: Token, text: &str) {
        self.retire(|delivery| delivery.stage() == Stage::Queued);
        let replaces =
            self.brief().is_some_and(|sent| sent.progress.replaces || sent.progress.brief != brief_hash(text));
        self.deliveries.push(Delivery::of_brief(token, text, replaces));
    }

    pub fn delivery_mut(&mut self, token: &Token) -> Option<&mut Delivery> {
        self.deliveries.iter_mut().find(|delivery| delivery.token == *token)
    }
}
