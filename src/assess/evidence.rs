//! How far each delivery has come. Only something observed moves one to `confirmed`.

use std::time::Duration;

use super::{Facts, signals};
use crate::base::time::Time;
use crate::model::delivery::{Evidence, Leftover, MarkEvidence, Stage};
use crate::model::hooks::Signal;
use crate::model::kind::echo::Pasted;
use crate::model::kind::screen::Reading;
use crate::model::refusal::{Refusal, RefusalCause};
use crate::model::snapshot::{Activity, ObservedAgent, Presence};
use crate::model::transcript::{HookRefusal, Trace};

/// After this long without evidence a delivery is uncertain. Evidence that comes later still counts.
const EVIDENCE_WAIT: Duration = Duration::from_secs(20);

/// The pane's mark is set in the same step as a paste or an Enter, so it says which of them happened.
pub fn follow_keys(observed: &mut ObservedAgent) {
    let on_pane = observed.pane.as_ref().map(|pane| pane.mark.as_ref().and_then(|mark| mark.sent.clone()));
    let launch = observed.launch().map(|launch| launch.id.clone());
    for delivery in observed.history.deliveries.iter_mut().filter(|delivery| !delivery.progress.retired) {
        let evidence = match &on_pane {
            Some(_) if delivery.progress.launch != launch => MarkEvidence::Missing,
            Some(Some((token, enters))) if *token == delivery.token => MarkEvidence::Pasted { enters: *enters },
            Some(_) => MarkEvidence::NotPasted,
            None => MarkEvidence::Missing,
        };
        delivery.follow_mark(evidence);
    }
    let kept =
        [observed.history.sent(), observed.history.brief()].map(|kept| kept.map(|delivery| delivery.token.clone()));
    observed
        .history
        .retire(|delivery| delivery.stage() != Stage::Queued && !kept.contains(&Some(delivery.token.clone())));
}

/// With `retries`, a passing error is tried again.
pub fn weigh(observed: &mut ObservedAgent, retries: bool, facts: &dyn Facts, now: Time) {
    weigh_newest(observed, retries, facts, now);
    // Only a transcript can still confirm a brief that messages have followed.
    let history = &observed.history;
    if let Some(brief) = history.brief()
        && brief.stage() == Stage::Uncertain
        && history.sent() != Some(brief)
        && let (Some(program), Some(file)) = (observed.program(), observed.transcript())
    {
        let token = brief.token.clone();
        let trace = facts.transcripts(program).trace(file, brief.progress.transcript_length, &token);
        if trace.taken
            && let Some(brief) = observed.history.delivery_mut(&token)
        {
            brief.weigh(if trace.answered { Evidence::Answered } else { Evidence::Taken }, now);
        }
    }
}

fn weigh_newest(observed: &mut ObservedAgent, retries: bool, facts: &dyn Facts, now: Time) {
    let (Some(kind), Some(sent)) = (&observed.kind, observed.history.sent()) else { return };
    if sent.stage() == Stage::Confirmed && sent.progress.answered {
        return;
    }
    let (token, mut progress) = (sent.token.clone(), sent.progress.clone());
    let launch = observed.launch().filter(|launch| progress.launch.as_ref() == Some(&launch.id));
    let transcript = observed.transcript();
    let (mut trace, has_transcript) = (Trace::default(), kind.program.is_some());
    if let (Some(program), Some(transcript)) = (kind.program, transcript) {
        trace = facts.transcripts(program).trace(transcript, progress.transcript_length, &token);
    } else if let (Some(launch), Some(screen)) = (launch, &observed.screen) {
        let payload = sent.payload(kind);
        let receipts = kind.receipts(screen, Pasted(&payload));
        // Receipts scroll off the top, so only one that the old ones don't end with is new.
        let is_new = progress.receipts.as_ref().is_some_and(|before| !before.ends_with(&receipts));
        // A screen that is half drawn lacks old receipts that will be back. Before Enter, any receipt is an old one.
        let is_whole = kind.read(screen, Pasted(&payload)) != Reading::NoMatch || Pasted(&payload).ends(&screen.text);
        if is_whole && (!is_new || progress.enters == 0) {
            progress.receipts = Some(receipts);
        }
        // A program's own transcript is awaited, unless a wrapper may be hiding it.
        let may_use_screen = kind.program.is_none() || launch.spec.as_ref().is_some_and(|spec| spec.command.is_some());
        // It was in no turn at the paste, so its own `send` or `done` since then came of this prompt.
        let has_spoken = observed.mail.spoke_at > progress.pasted_at
            && !matches!(observed.presence, Presence::Running(Activity::Draft { .. }));
        trace.taken = progress.enters > 0
            && (is_new || (may_use_screen && (has_spoken || kind.shows_busy(screen, Pasted(&payload)))));
        // With no transcript and no regex for a refused login, there is nothing more to wait for.
        trace.answered = trace.taken && kind.program.is_none() && kind.login_error.is_none();
        let by_hooks = signals::trace(observed, &token, now);
        if by_hooks.taken {
            trace = by_hooks;
        }
        trace.hook_refusal = refusal_of_first_prompt(observed, facts, &token);
    }
    if sent.is_command() {
        // A command leaves no record. That it was in the input box and has left it is all that can be seen.
        let has_left = !matches!(observed.presence, Presence::Running(Activity::Draft { .. }));
        let taken = trace.taken || (progress.shown_at.is_some() && progress.enters > 0 && has_left);
        trace = Trace { taken, answered: taken, ..Trace::default() };
    }
    let hook_refusal = trace.hook_refusal.filter(|refusal| progress.enters > 0 && refusal.at >= progress.pasted_at);
    let on_screen = || kind.shown_hook_refusal(observed.screen.as_ref()?);
    let reason = hook_refusal.map(|refusal| refusal.reason.or_else(on_screen).unwrap_or_default());
    if let (Some(Leftover::InBox(1.., _)), Presence::Running(Activity::Ready)) = (progress.leftover, observed.presence)
    {
        progress.leftover = Some(Leftover::Gone);
    }

    let refused = launch.is_some() && progress.enters > 0 && observed.is_login_refused();
    // A prompt that a limit has met is in the conversation, and is answered once that goes on.
    let is_for_good = |error: &Refusal| match error.cause {
        RefusalCause::Limit(_) => false,
        RefusalCause::Passing => !retries,
        RefusalCause::Login | RefusalCause::Other => true,
    };
    let is_overdue = now.since(progress.pasted_at.max(progress.entered_at)) > EVIDENCE_WAIT;
    let is_lost = launch.is_none() || !observed.is_running();
    if observed.presence == Presence::Running(Activity::Draft { ours: true }) {
        progress.shown_at.get_or_insert(now);
    }
    progress.disturbed |= progress.enters == 0
        && (observed.presence == Presence::Running(Activity::Blocked)
            || (observed.presence == Presence::Running(Activity::Ready) && progress.shown_at.is_some()));
    let evidence = match observed.presence {
        _ if trace.answered => Evidence::Answered,
        _ if reason.is_some() => Evidence::RefusedByHook,
        _ if trace.error.as_ref().is_some_and(is_for_good) || refused => Evidence::Refused,
        _ if trace.taken => Evidence::Taken,
        _ if is_lost => Evidence::AgentEnded,
        Presence::Running(Activity::Blocked | Activity::Draft { ours: true }) => Evidence::AwaitsEnter { is_overdue },
        presence => {
            // A kind that may not echo at all still gets its Enter.
            let should_show = kind.input.is_some() || presence != Presence::Running(Activity::Ready);
            Evidence::Nothing { is_overdue, is_text_gone: progress.disturbed || (is_overdue && should_show) }
        }
    };
    if observed.refusal.is_none() && launch.is_some() {
        observed.refusal = trace.error.filter(is_for_good);
    }
    observed.hook_refusal = reason;
    let Some(delivery) = observed.history.delivery_mut(&token) else { return };
    delivery.progress = progress;
    let (is_brief, has_introduction) = (delivery.is_brief(), delivery.progress.introduction.is_some());
    if delivery.weigh(evidence, now) && !delivery.is_command() {
        let record = &mut observed.history.record;
        record.introduced |= has_introduction;
        if let Some(conversation) = &mut record.conversation {
            (conversation.begun, conversation.cleared) = (true, conversation.cleared && !is_brief);
        }
        if let Some(launch) = &mut record.launch {
            launch.busy_at = Some(now);
        }
    }
    // Until then, the prompt that it came with may still be dropped.
    if has_introduction && (evidence == Evidence::Answered || (evidence == Evidence::Taken && !has_transcript)) {
        observed.history.record.handover = None;
    }
}

/// A file that holds nothing but a refusal does not count as the conversation's transcript, so only a hook leads to it.
fn refusal_of_first_prompt(observed: &ObservedAgent, facts: &dyn Facts, token: &str) -> Option<HookRefusal> {
    let is_ours = |signal: &Signal| matches!(signal, Signal::Prompted(Some(own)) if **own == *token);
    let file = observed.hook_events.iter().rfind(|event| is_ours(&event.signal))?.transcript.as_ref()?;
    facts.transcripts(observed.program()?).trace(file, 0, token).hook_refusal
}
