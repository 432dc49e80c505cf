//! When an agent's latest turn began, and so whether its `done` covers what it is doing.

use std::time::Duration;

use super::Facts;
use crate::base::time::Time;
use crate::model::delivery::Stage;
use crate::model::kind::Program;
use crate::model::kind::echo::Pasted;
use crate::model::kind::screen::Reading;
use crate::model::launch::{Launch, Turn};
use crate::model::snapshot::{Activity, ObservedAgent, Presence};
use crate::model::transcript::{Entry, Event};

/// How long a screen may still show work after the transcript has the turn's end.
const SCREEN_LAG: Duration = Duration::from_secs(2);
/// The longest that Claude is taken to keep a record from its transcript. It is about 0.1 s on an idle machine.
const WRITE_LAG: Duration = Duration::from_secs(2);

pub fn follow(observed: &mut ObservedAgent, facts: &dyn Facts, now: Time) {
    // First, so that a prompt that leaves the queue between two reads is found by the second.
    observed.may_have_queued_prompt = may_have_queued_prompt(observed, facts, now);
    let is_open = |observed: &ObservedAgent| observed.launch().and_then(Launch::in_turn_since).is_some();
    let was_open = is_open(observed);
    follow_current(observed, facts, now);
    let (known, done_at) = (observed.history.record.broken_turn, observed.mail.done_at);
    let broken = match &observed.last_entry {
        Some(last) => broken_by_transcript(observed, facts, last),
        None if was_open && !is_open(observed) => None,
        None if was_open => known,
        None => crashed_in_turn(observed).or(known),
    };
    observed.history.record.broken_turn = broken.filter(|&began| Some(began) > done_at);
}

/// Whether a prompt may wait in the program's own queue. It would start with no pause, and look like a part of the turn
/// that said `done`.
fn may_have_queued_prompt(observed: &ObservedAgent, facts: &dyn Facts, now: Time) -> bool {
    let (Some(done_at), Some(kind)) = (observed.mail.done_at, &observed.kind) else { return false };
    if !observed.may_be_in_turn() {
        return false;
    } else if observed.screen.as_ref().is_some_and(|screen| kind.shows_queued_prompt(screen)) {
        return true;
    }
    let (Some(program), Some(transcript)) = (kind.program, observed.transcript()) else { return false };
    // Only a record from after the `done` shows that those from before it have been written.
    let may_be_behind = program == Program::Claude
        && now.since(done_at) < WRITE_LAG
        && observed.last_entry.as_ref().is_none_or(|last| last.time <= Some(done_at));
    may_be_behind || facts.transcripts(program).has_queued_prompt(transcript)
}

/// When the process ended, if it crashed and its last screen shows a turn.
fn crashed_in_turn(observed: &ObservedAgent) -> Option<Time> {
    let launch = observed.launch()?;
    let (_, ended_at) = launch.ended?;
    if launch.stop.is_some() || !observed.was_ready() || observed.has_exited_cleanly() {
        return None;
    }
    let reading = observed.kind.as_ref()?.read(observed.screen.as_ref()?, Pasted::default());
    matches!(reading, Reading::Busy | Reading::Blocked).then_some(ended_at)
}

/// A turn that is over counts as broken until the transcript has its end, which may be written a moment later.
fn broken_by_transcript(observed: &ObservedAgent, facts: &dyn Facts, last: &Entry) -> Option<Time> {
    let (known, launch) = (observed.history.record.broken_turn, observed.launch()?);
    let (program, transcript) = (facts.transcripts(observed.program()?), observed.transcript()?);
    let since = observed.mail.done_at.unwrap_or_default().max(launch.at);
    let is_ended = |entry: &Entry| matches!(entry.event, Event::Ended(_));
    if last.time < Some(launch.at) {
        return known;
    } else if is_ended(last) {
        return None;
    }
    let may_go_on = observed.may_be_in_turn() || observed.presence == Presence::Unknown;
    // Of a team that is down, no `done` is known.
    if (may_go_on && last.is_open()) || observed.history.record.is_retired() {
        return known;
    } else if program.turn_boundary_since(transcript, since).as_ref().is_some_and(is_ended) {
        return None;
    }
    program.prompted_since(transcript, since).or(known)
}

/// Updates `Launch::turn`. A turn whose start was not observed counts from now, so that in doubt the agent is not
/// killed.
fn follow_current(observed: &mut ObservedAgent, facts: &dyn Facts, now: Time) {
    // What a program shows on its way out is no turn.
    let Some(launch) = observed.launch().filter(|_| observed.is_running() && !observed.is_being_stopped()) else {
        return;
    };
    let turn = if observed.may_be_in_turn() || may_hide_later_turn(observed) {
        let first_seen = launch.busy_at.filter(|_| launch.turn.is_none() && launch.in_turn);
        let began = known_start(observed).or(first_seen).unwrap_or(now);
        Some(Turn { began: by_transcript(observed, facts, began, now).unwrap_or(began), is_over: false })
    } else {
        launch.turn.map(|turn| Turn { is_over: true, ..turn })
    };
    if let Some(launch) = &mut observed.history.record.launch {
        launch.turn = turn;
    }
}

/// Without an `input` regex, a screen that is half drawn reads as a draft. So only a `ready` ends a turn that began after
/// the `done`. The turn that has the `done` does end at a draft, or the next one would seem to be covered by it.
fn may_hide_later_turn(observed: &ObservedAgent) -> bool {
    let (Some(done_at), Some(kind)) = (observed.mail.done_at, &observed.kind) else { return false };
    kind.input.is_none()
        && observed.presence == Presence::Running(Activity::Draft { ours: false })
        && known_start(observed).is_some_and(|began| began > done_at)
}

/// When the open turn began, else when Enter was pressed for a prompt that still awaits its evidence.
fn known_start(observed: &ObservedAgent) -> Option<Time> {
    let submitted = observed.history.sent().filter(|sent| sent.stage() == Stage::Submitted);
    observed.launch()?.in_turn_since().or(submitted.map(|sent| sent.progress.entered_at))
}

/// A transcript also tells of a turn that ended, and another that began, between two observations.
fn by_transcript(observed: &ObservedAgent, facts: &dyn Facts, began: Time, now: Time) -> Option<Time> {
    let (done_at, last) = (observed.mail.done_at?, observed.last_entry.as_ref()?);
    match facts.transcripts(observed.program()?).turn_boundary_since(observed.transcript()?, done_at) {
        Some(Entry { event: Event::Prompt(_), time }) => time,
        Some(Entry { time, .. }) => Some(began.max(time.filter(|&end| last.is_open() || now.since(end) > SCREEN_LAG)?)),
        None => last.is_open().then_some(began.min(done_at)),
    }
}
