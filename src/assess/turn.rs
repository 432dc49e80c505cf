//! When an agent's latest turn began, and so whether its `done` covers what it is doing.

use std::time::Duration;

use crate::base::time::Time;
use crate::model::kind::echo::Pasted;
use crate::model::kind::screen::Reading;
use crate::model::message::MessageId;
use crate::model::record::{Delivery, Stage, Turn};
use crate::model::snapshot::{Activity, ObservedAgent, Presence};
use crate::model::transcript::{Entry, Event};

/// How long a screen may still show work after the transcript has the turn's end.
const SCREEN_LAG: Duration = Duration::from_secs(2);

pub fn follow(observed: &mut ObservedAgent, now: Time) {
    let is_open =
        |observed: &ObservedAgent| observed.launch().and_then(|launch| launch.turn).is_some_and(|turn| !turn.is_over);
    let was_open = is_open(observed);
    follow_current(observed, now);
    let (known, done_at) = (observed.history.record.broken_turn, observed.mail.done_at);
    let broken = match &observed.last_entry {
        Some(last) => broken_by_transcript(observed, last),
        None if was_open && !is_open(observed) => None,
        None if was_open => known,
        None => crashed_in_turn(observed).or(known),
    };
    observed.history.record.broken_turn = broken.filter(|&began| Some(began) > done_at);
}

/// When it ended, if its last screen shows a turn.
fn crashed_in_turn(observed: &ObservedAgent) -> Option<Time> {
    let (_, at) = observed.launch()?.ended.filter(|_| observed.was_ready() && !observed.is_finished())?;
    matches!(observed.kind.as_ref()?.read(observed.screen.as_ref()?, Pasted("")), Reading::Busy | Reading::Blocked)
        .then_some(at)
}

/// A turn that is over counts as broken until the transcript has its end, which may be written a moment later.
fn broken_by_transcript(observed: &ObservedAgent, last: &Entry) -> Option<Time> {
    let (known, launch) = (observed.history.record.broken_turn, observed.launch()?);
    let (program, transcript) = (observed.kind.as_ref()?.program?, observed.transcript()?);
    let since = observed.mail.done_at.unwrap_or_default().max(launch.at);
    let is_ended = |entry: &Entry| matches!(entry.event, Event::Ended(_));
    if last.time < Some(launch.at) {
        return known;
    } else if is_ended(last) {
        return None;
    }
    let may_go_on = observed.may_be_in_turn() || observed.presence == Presence::Unknown;
    // Of a team that is down, no `done` is known.
    if (may_go_on && last.is_open()) || observed.history.record.retired {
        return known;
    } else if program.turn_boundary_since(transcript, since).as_ref().is_some_and(is_ended) {
        return None;
    }
    program.prompted_since(transcript, since).or(known)
}

/// A turn whose start nobody saw counts from now, so a doubt protects the agent.
fn follow_current(observed: &mut ObservedAgent, now: Time) {
    let Some(launch) = observed.launch().filter(|_| observed.is_running()) else { return };
    let turn = if observed.may_be_in_turn() {
        let open = launch.turn.filter(|turn| !turn.is_over).map(|turn| turn.began);
        let submitted = observed.history.sent().filter(|sent| sent.stage() == Stage::Submitted);
        let first_seen = launch.busy_at.filter(|_| launch.turn.is_none() && launch.in_turn);
        let began = open.or(submitted.map(|sent| sent.progress.entered_at)).or(first_seen).unwrap_or(now);
        Some(Turn { began: by_transcript(observed, began, now).unwrap_or(began), is_over: false })
    } else {
        launch.turn.map(|turn| Turn { is_over: true, ..turn })
    };
    if let Some(launch) = &mut observed.history.record.launch {
        launch.turn = turn;
    }
}

/// A transcript also tells of a turn that ended, and another that began, between two looks.
fn by_transcript(observed: &ObservedAgent, began: Time, now: Time) -> Option<Time> {
    let (done_at, last) = (observed.mail.done_at?, observed.last_entry.as_ref()?);
    match observed.kind.as_ref()?.program?.turn_boundary_since(observed.transcript()?, done_at) {
        Some(Entry { event: Event::Prompt(_), time }) => time,
        Some(Entry { time, .. }) => Some(began.max(time.filter(|&end| last.is_open() || now.since(end) > SCREEN_LAG)?)),
        None => last.is_open().then_some(began.min(done_at)),
    }
}

impl ObservedAgent {
    /// Without a regex for work, a turn looks like a draft.
    pub fn may_be_in_turn(&self) -> bool {
        let shows_work = self.kind.as_ref().is_some_and(|kind| kind.busy.is_some() || kind.title_busy.is_some());
        match self.presence {
            // With the ledger lost, nothing tells that it has been ready.
            Presence::Running(Activity::Busy | Activity::Blocked) => {
                self.was_ready() || self.launch().is_some_and(|launch| launch.spec.is_none())
            }
            Presence::Running(Activity::Unreadable) => !self.says_idle,
            Presence::Running(Activity::Draft { ours: false }) => !shows_work,
            _ => false,
        }
    }

    /// Whether a turn began, or a prompt was pasted, after that time.
    pub fn has_worked_since(&self, time: Time) -> bool {
        self.launch().and_then(|launch| launch.turn).is_some_and(|turn| turn.began > time)
            || self.history.sent().is_some_and(|sent| sent.progress.pasted_at > time)
    }

    /// When its latest turn began, unless that has come to its own end or a `done` covers it.
    pub fn unfinished_turn(&self) -> Option<Time> {
        let may_be_open = !self.is_finished() && self.last_entry.as_ref().is_none_or(Entry::is_open);
        let open = self.launch().and_then(|launch| launch.turn).filter(|turn| !turn.is_over && may_be_open);
        open.map(|turn| turn.began)
            .max(self.history.record.broken_turn)
            .filter(|&began| Some(began) > self.mail.done_at)
    }

    /// Its process is ended or replaced. That leaves a turn that it was in unfinished.
    pub fn end_turn(&mut self) {
        self.history.record.broken_turn = self.unfinished_turn();
        if let Some(turn) = self.history.record.launch.as_mut().and_then(|launch| launch.turn.as_mut()) {
            turn.is_over = true;
        }
    }

    /// Whether it has work that came after its last `done`: on its way, in hand, or cut short by a crash.
    pub fn is_past_done(&self) -> bool {
        let (Some(done_at), Some(launch)) = (self.mail.done_at, self.launch()) else { return false };
        let is_in_later_turn = launch.turn.is_some_and(|turn| !turn.is_over && turn.began > done_at);
        let is_on_its_way = |delivery: &Delivery| match delivery.stage() {
            Stage::Queued => true,
            Stage::Pasting | Stage::Pasted | Stage::Submitted => delivery.progress.pasted_at >= done_at,
            Stage::Confirmed | Stage::Uncertain | Stage::Failed => false,
        };
        match self.presence {
            Presence::Running(_) | Presence::Unknown => {
                is_in_later_turn || self.mail.waiting > 0 || self.history.live().any(is_on_its_way)
            }
            Presence::Gone | Presence::Ended(_) => {
                is_in_later_turn && launch.in_turn && launch.stopping.is_none() && !self.is_finished()
            }
        }
    }

    /// The `done` that holds, and whether it is a failure.
    pub fn done(&self) -> Option<(MessageId, bool)> {
        self.mail.done.filter(|(id, _)| *id > self.history.record.voided && !self.is_past_done())
    }

    /// The last `done` of its task, whatever it has been told since.
    pub fn last_result(&self) -> Option<(MessageId, bool)> {
        let record = &self.history.record;
        self.mail.done.filter(|(id, _)| *id > record.voided || Some(*id) == record.standing)
    }

    /// What a run or a phase goes by. Unlike `done`, it stands again after a turn that the user's message began.
    pub fn result(&self) -> Option<(MessageId, bool)> {
        self.last_result().filter(|_| !self.is_past_done())
    }
}
