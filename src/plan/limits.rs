//! What becomes of a turn that a limit, a passing error or a budget has halted.

use super::requeue::Requeue;
use super::{Inputs, Step};
use crate::model::delivery::{Delivery, Stage};
use crate::model::kind::Program;
use crate::model::snapshot::{Activity, ObservedAgent, Presence, Snapshot};
use crate::model::team::Team;
use crate::model::transcript::Event;

/// The step for a halted agent that is at an empty input box. It goes before any paste.
pub(super) fn step(inputs: &Inputs<'_>, observed: &ObservedAgent) -> Option<Step> {
    observed.halt()?;
    let backlog = inputs.snapshot.backlog_for(inputs.team, &observed.name);
    if !observed.is_on_message()
        && backlog.is_some_and(|backlog| !inputs.backlog.record_of(backlog).awaits_answer_of(&observed.name))
    {
        // Its task has been taken from it, or it is about to be told something newer.
        Some(Step::DropHalt)
    } else if let Some(dropped) = dropped_prompt(observed) {
        Some(Step::Return(dropped.token.clone()))
    } else {
        let is_due = observed.pause.is_none() && observed.goes_on_by_itself(inputs.team, inputs.snapshot.is_run);
        (is_due && observed.history.queued_brief().is_none()).then_some(Step::GoOn)
    }
}

/// The prompt of the halted turn, if its program has left it out of the conversation. A "go on" would then mean nothing.
fn dropped_prompt(observed: &ObservedAgent) -> Option<&Delivery> {
    let sent = observed.history.unanswered_prompt()?;
    let is_gemini = observed.kind.as_ref()?.program == Some(Program::Gemini);
    let has_failed =
        observed.last_entry.as_ref().is_some_and(|last| matches!(last.event, Event::Error(..) | Event::Interrupted));
    // Gemini records a prompt only once it has chosen a model, and forgets one that gets no answer.
    (sent.progress.is_taken_back || (is_gemini && (has_failed || sent.stage() == Stage::Uncertain))).then_some(sent)
}

/// Whether its program waits at a dialog about a limit that is over, or an error that is to be tried again. No key may go
/// into that, so it is started again, and resumes its conversation.
pub(super) fn needs_restart(team: &Team, snapshot: &Snapshot, observed: &ObservedAgent) -> bool {
    let has_work = || observed.goes_on_by_itself(team, snapshot.is_run) || observed.has_prompt_to_paste();
    observed.presence == Presence::Running(Activity::Blocked)
        && observed.waits_in_turn()
        && observed.pause.is_none()
        && has_work()
}

/// Records when a limit or a budget begins and ceases to keep an agent from working, since timeouts leave that time
/// out.
pub(super) fn clock_step(inputs: &Inputs<'_>, observed: &ObservedAgent) -> Option<Step> {
    let since = observed.held_up_since(inputs.now);
    let is_noted = since.is_some() == observed.history.record.lost_time.is_open();
    (inputs.intent.is_supervisor() && !is_noted && observed.presence != Presence::Unknown)
        .then_some(Step::LoseTime(since))
}

/// What wakes an agent that only waits for its pause to end. `None` for any other.
pub(super) fn wake_up(observed: &ObservedAgent) -> Option<Requeue> {
    let is_still = match observed.presence {
        Presence::Running(Activity::Ready) => {
            !observed.history.is_in_flight() && observed.halt().and(dropped_prompt(observed)).is_none()
        }
        Presence::Running(Activity::Blocked) => observed.waits_in_turn(),
        _ => false,
    };
    let pause = observed.pause.filter(|_| is_still)?;
    Some(pause.ends().map_or(Requeue::Exits, Requeue::At))
}
