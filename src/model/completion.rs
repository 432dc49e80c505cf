//! Whether an agent has finished. Every command, the phases and the watchdog ask here.

use super::delivery::{Delivery, Stage};
use super::launch::Launch;
use super::message::MessageId;
use super::process::Ending;
use super::snapshot::{Activity, ObservedAgent, Presence};
use super::transcript::Entry;
use crate::base::time::Time;

impl ObservedAgent {
    /// Whether the agent is in a turn, or could be. For a kind with no `busy` regex, a turn looks like a draft.
    pub fn may_be_in_turn(&self) -> bool {
        let shows_work = self.kind.as_ref().is_some_and(|kind| kind.busy.is_some() || kind.title_busy.is_some());
        match self.presence {
            // With the ledger lost, there is no record that it has been ready.
            Presence::Running(Activity::Busy | Activity::Blocked) => {
                self.was_ready() || self.launch().is_some_and(|launch| launch.spec.is_none())
            }
            Presence::Running(Activity::Unreadable) => !self.says_idle,
            Presence::Running(Activity::Draft { ours: false }) => !shows_work,
            _ => false,
        }
    }

    /// Whether the agent is idle and not done, with no prompt waiting for it.
    pub fn is_at_rest(&self) -> bool {
        matches!(self.presence, Presence::Running(Activity::Ready | Activity::Draft { ours: false }))
            && !self.may_be_in_turn()
            && !self.has_background_job
            && !self.has_open_prompt()
            && self.done().is_none()
            && self.halt().is_none()
    }

    /// Whether a turn began, or a prompt was pasted, after that time.
    pub fn has_worked_since(&self, time: Time) -> bool {
        self.launch().and_then(|launch| launch.turn).is_some_and(|turn| turn.began > time)
            || self.history.sent().is_some_and(|sent| sent.progress.pasted_at > time)
    }

    /// When its latest turn began, unless that has come to its own end or a `done` covers it.
    pub fn unfinished_turn(&self) -> Option<Time> {
        let may_be_open = !self.has_exited_cleanly() && self.last_entry.as_ref().is_none_or(Entry::is_open);
        let open = self.launch().and_then(Launch::in_turn_since).filter(|_| may_be_open);
        open.max(self.history.record.broken_turn).filter(|&began| Some(began) > self.mail.done_at)
    }

    /// To be called as the agent's process is ended or replaced. A turn that it was in is recorded as unfinished.
    pub fn end_turn(&mut self) {
        self.history.record.broken_turn = self.unfinished_turn();
        if let Some(turn) = self.history.record.launch.as_mut().and_then(|launch| launch.turn.as_mut()) {
            turn.is_over = true;
        }
    }

    /// Whether the agent has work from after its last `done`: waiting, in progress, or cut short by a crash.
    pub fn is_past_done(&self) -> bool {
        let (Some(done_at), Some(launch)) = (self.mail.done_at, self.launch()) else { return false };
        let is_in_later_turn = launch.in_turn_since().is_some_and(|began| began > done_at);
        let is_on_its_way = |delivery: &Delivery| match delivery.stage() {
            Stage::Queued => true,
            Stage::Pasting | Stage::Pasted | Stage::Submitted => delivery.progress.pasted_at >= done_at,
            Stage::Confirmed | Stage::Uncertain | Stage::Failed => false,
        };
        match self.presence {
            Presence::Running(_) | Presence::Unknown => {
                is_in_later_turn
                    || self.may_have_queued_prompt
                    || self.mail.waiting > 0
                    || self.history.live().any(is_on_its_way)
            }
            Presence::Gone | Presence::Ended(_) => {
                is_in_later_turn && launch.in_turn && launch.stop.is_none() && !self.has_exited_cleanly()
            }
        }
    }

    /// Whether the process exited with status 0 after it was ready, or by Ctrl-C, and ensemble did not stop it.
    pub fn has_exited_cleanly(&self) -> bool {
        let by_itself = self.launch().is_some_and(|launch| launch.stop.is_none()) && !self.history.record.is_retired();
        by_itself
            && self
                .ending()
                .is_some_and(|ending| ending.is_ctrl_c() || (ending == Ending::Status(0) && self.was_ready()))
    }

    /// The agent's `done`, unless later work has voided it, and whether it is a failure.
    pub fn done(&self) -> Option<(MessageId, bool)> {
        self.mail.done.filter(|(id, _)| *id > self.history.record.voided && !self.is_past_done())
    }

    /// The last `done` of its task, whatever it has been told since.
    pub fn last_result(&self) -> Option<(MessageId, bool)> {
        let record = &self.history.record;
        self.mail.done.filter(|(id, _)| *id > record.voided || Some(*id) == record.standing)
    }

    /// The `done` that counts for a run or a phase. Unlike `done()`, it counts again once a turn that the user's
    /// message began is over.
    pub fn result(&self) -> Option<(MessageId, bool)> {
        self.last_result().filter(|_| !self.is_past_done())
    }
}
