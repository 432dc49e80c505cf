//! Records an agent's usage limits and errors, and whether the turn that one has halted still needs to be resumed.

use std::time::Duration;

use super::Facts;
use crate::base::time::Time;
use crate::model::message::Batch;
use crate::model::outage::Outage;
use crate::model::pause::{Halt, HaltCause};
use crate::model::refusal::{Refusal, RefusalCause};
use crate::model::snapshot::{Activity, ObservedAgent, Presence};
use crate::model::transcript::Event;

/// A program that retries within its turn has failed again if it still waits this long after the reset.
const RETRY_LAG: Duration = Duration::from_secs(10);

/// With `retries`, a passing error is tried again.
pub fn follow(observed: &mut ObservedAgent, retries: bool, facts: &dyn Facts, now: Time) {
    let answered_at = observed.reading.as_ref().and_then(|reading| reading.meter.answered_at);
    end_answered(observed, answered_at, now);
    end_halt(observed, facts);
    if observed.history.sent().is_some_and(|sent| sent.progress.answered) {
        observed.history.record.unanswered.clear();
    }
    let is_outage = |refusal: &Refusal| match refusal.cause {
        RefusalCause::Limit(_) | RefusalCause::Login => true,
        RefusalCause::Passing => retries,
        RefusalCause::Other => false,
    };
    if let Some(refusal) =
        observed.refusal.clone().filter(|refusal| is_outage(refusal) && is_new(observed, refusal, now))
    {
        add_failure(observed, &refusal, answered_at, facts, now);
    }
    let shown = observed.kind.as_ref().zip(observed.screen.as_ref()).filter(|_| observed.halt().is_some());
    observed.resumes_itself =
        observed.is_running() && shown.is_some_and(|(kind, screen)| kind.shows_own_resume(screen));
}

fn end_answered(observed: &mut ObservedAgent, answered_at: Option<Time>, now: Time) {
    let own = observed.outage().cloned();
    // Without a transcript, only the screen tells that a login is refused.
    let has_answered = |own: &Outage| match &observed.reading {
        Some(_) => answered_at != own.answered_at && answered_at.is_some(),
        None => observed.refusal.is_none() && observed.done().is_some(),
    };
    let ended = own.filter(has_answered);
    let outages = &mut observed.history.record.outages;
    outages.retain(|outage| Some(outage) != ended.as_ref());
    for outage in outages {
        outage.follow_clock(now);
        // An answer on one account says nothing of the others.
        outage.answered_at = answered_at.or(outage.answered_at);
    }
}

/// A halted turn needs no "go on" once another turn has begun, or if it had finished after all.
fn end_halt(observed: &mut ObservedAgent, facts: &dyn Facts) {
    let Some(halt) = observed.halt() else { return };
    let pasted_at = observed.history.sent().map(|sent| sent.progress.pasted_at);
    let last = observed.last_entry.as_ref().filter(|last| last.time > pasted_at);
    let has_ended = last.is_some_and(|last| matches!(last.event, Event::Ended(_))) && !observed.may_be_in_turn();
    let has_prompt = || {
        let program = facts.transcripts(observed.program()?);
        program.prompted_since(observed.transcript()?, halt.at)
    };
    // A later launch may be on another account, where the turn is still to be taken up.
    let was_answered = observed.outage().is_none()
        && halt.cause != HaltCause::Handover
        && observed.launch().is_some_and(|launch| launch.at <= halt.at);
    let is_over = match halt.cause {
        _ if has_said_done(observed) => true,
        // Whatever begins meanwhile is interrupted too, or is not that turn.
        HaltCause::Budget => has_ended && has_prompt().is_none(),
        _ => observed.refusal.is_none() && (has_ended || has_prompt().is_some() || was_answered),
    };
    if is_over {
        observed.history.record.halt = None;
    }
}

fn has_said_done(observed: &ObservedAgent) -> bool {
    let pasted_at = observed.history.sent().map(|sent| sent.progress.pasted_at);
    observed.mail.done_at > pasted_at.max(observed.prompted_at)
}

fn is_new(observed: &ObservedAgent, refusal: &Refusal, now: Time) -> bool {
    let (Some(known), Some(launch)) = (observed.outage(), observed.launch()) else { return true };
    let retries_again = observed.presence == Presence::Running(Activity::Busy) && now >= known.due + RETRY_LAG;
    known.launch != launch.id
        || known.recorded_at != refusal.recorded_at
        || (refusal.holds_turn_open() && retries_again)
}

fn add_failure(
    observed: &mut ObservedAgent,
    refusal: &Refusal,
    answered_at: Option<Time>,
    facts: &dyn Facts,
    now: Time,
) {
    let Some(launch) = observed.launch() else { return };
    let (earlier, mut cause) = (observed.outage().cloned(), refusal.cause);
    if let RefusalCause::Limit(limit) = &mut cause
        && let Some((program, file)) = observed.program().zip(observed.transcript())
    {
        limit.resets_at = limit.resets_at.or_else(|| facts.transcripts(program).reset_time(file, &refusal.message));
    }
    let failed_at = refusal.recorded_at.unwrap_or(now);
    let series = earlier.as_ref().filter(|own| std::mem::discriminant(&own.cause) == std::mem::discriminant(&cause));
    let mut outage = Outage {
        account: launch.spec.as_ref().map_or(launch.id.to_string(), |spec| spec.account()),
        model: launch.spec.as_ref().and_then(|spec| spec.model.clone()),
        cause,
        since: series.map_or(failed_at, |own| own.since),
        failures: series.map_or(1, |own| own.failures.saturating_add(1)),
        launch: launch.id.clone(),
        recorded_at: refusal.recorded_at,
        answered_at,
        seen_at: now,
        due: now,
    };
    outage.schedule(now);
    let halt = match cause {
        _ if has_said_done(observed) || outage.is_given_up() => None,
        RefusalCause::Limit(_) => Some(HaltCause::Limit),
        RefusalCause::Passing => Some(HaltCause::Passing),
        RefusalCause::Login | RefusalCause::Other => None,
    };
    // A batch that an earlier release stored lacks `has_plain_message`.
    let is_irreplaceable = |batch: Batch| batch.has_only_plain_messages() || batch.has_plain_message;
    let unanswered = observed
        .history
        .sent()
        .filter(|sent| !sent.progress.answered && sent.progress.mail.is_some_and(is_irreplaceable));
    let token = unanswered.map(|sent| sent.token.clone());
    let record = &mut observed.history.record;
    record.unanswered.extend(token);
    record.outages.retain(|own| Some(own) != earlier.as_ref());
    record.outages.push(outage);
    record.halt = halt.map(|cause| Halt { at: failed_at, cause });
}
