//! How far each delivery has come. Only something observed moves one to `confirmed`.

use std::time::Duration;

use crate::base::time::Time;
use crate::model::kind::echo::Pasted;
use crate::model::record::Stage;
use crate::model::snapshot::{Activity, ObservedAgent, Presence, Refusal};
use crate::model::transcript::{Trace, is_login_error};

/// After this long without evidence a delivery is uncertain. Evidence that comes later still counts.
const EVIDENCE_WAIT: Duration = Duration::from_secs(20);

/// The pane's mark is set in the same step as a paste or an Enter, so it says which of them happened.
pub fn follow_keys(observed: &mut ObservedAgent) {
    let on_pane = observed.pane.as_ref().map(|pane| pane.mark.as_ref().and_then(|mark| mark.sent.clone()));
    let launch = observed.launch().map(|launch| launch.id.clone());
    for delivery in observed.history.deliveries.iter_mut().filter(|delivery| !delivery.progress.retired) {
        let progress = &mut delivery.progress;
        let on_pane = on_pane.as_ref().filter(|_| progress.launch == launch);
        let enters =
            on_pane.and_then(Option::as_ref).filter(|(token, _)| *token == delivery.token).map(|(_, enters)| *enters);
        progress.enters = enters.unwrap_or(progress.enters);
        progress.stage = match (progress.stage, enters) {
            (Stage::Queued | Stage::Pasting, Some(0)) => Stage::Pasted,
            (Stage::Queued | Stage::Pasting | Stage::Pasted, Some(1..)) => Stage::Submitted,
            (Stage::Pasting, None) if on_pane.is_some() => Stage::Queued,
            (Stage::Pasting, None) => Stage::Uncertain,
            (stage, _) => stage,
        };
    }
    let kept =
        [observed.history.sent(), observed.history.brief()].map(|kept| kept.map(|delivery| delivery.token.clone()));
    observed
        .history
        .retire(|delivery| delivery.stage() != Stage::Queued && !kept.contains(&Some(delivery.token.clone())));
}

pub fn weigh(observed: &mut ObservedAgent, now: Time) {
    weigh_newest(observed, now);
    // Only a transcript can still speak for a brief that messages have followed.
    let older = observed
        .history
        .brief()
        .filter(|brief| brief.stage() == Stage::Uncertain && observed.history.sent() != Some(brief));
    let transcript = observed.transcript();
    let (Some(brief), Some(program), Some(file)) =
        (older, observed.kind.as_ref().and_then(|kind| kind.program), transcript)
    else {
        return;
    };
    let (token, trace) = (brief.token.clone(), program.trace(file, brief.progress.transcript_length, &brief.token));
    if let Some(progress) = observed.history.progress_mut(&token).filter(|_| trace.taken) {
        (progress.stage, progress.answered) = (Stage::Confirmed, trace.answered);
    }
}

fn weigh_newest(observed: &mut ObservedAgent, now: Time) {
    let (Some(kind), Some(sent)) = (&observed.kind, observed.history.sent()) else { return };
    if sent.stage() == Stage::Confirmed && sent.progress.answered {
        return;
    }
    let (token, mut progress) = (sent.token.clone(), sent.progress.clone());
    let launch = observed.launch().filter(|launch| progress.launch.as_ref() == Some(&launch.id));
    let transcript = observed.transcript();
    let mut trace = Trace::default();
    if let (Some(program), Some(transcript)) = (kind.program, transcript) {
        trace = program.trace(transcript, progress.transcript_length, &token);
    } else if let (Some(launch), Some(screen)) = (launch, &observed.screen) {
        let payload = sent.payload(kind);
        let receipts = kind.receipts(screen, Pasted(&payload));
        // Receipts scroll off the top, so only one that the old ones don't end with is new.
        let is_new = progress.receipts.as_ref().is_some_and(|before| !before.ends_with(&receipts));
        if !is_new {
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
    }

    let refused =
        launch.is_some() && progress.enters > 0 && observed.refusal.as_ref().is_some_and(|refusal| refusal.is_login);
    let waited = now.since(progress.pasted_at.max(progress.entered_at)) > EVIDENCE_WAIT;
    let is_lost = launch.is_none() || !observed.is_running();
    if observed.presence == Presence::Running(Activity::Draft { ours: true }) {
        progress.shown_at.get_or_insert(now);
    }
    progress.disturbed |= progress.enters == 0
        && (observed.presence == Presence::Running(Activity::Blocked)
            || (observed.presence == Presence::Running(Activity::Ready) && progress.shown_at.is_some()));
    progress.answered = trace.answered;
    progress.stage = match progress.stage {
        _ if trace.answered => Stage::Confirmed,
        _ if trace.error.is_some() || refused => Stage::Failed,
        Stage::Failed => Stage::Failed,
        _ if trace.taken => Stage::Confirmed,
        Stage::Pasted | Stage::Submitted if is_lost => Stage::Uncertain,
        Stage::Pasted
            if matches!(observed.presence, Presence::Running(Activity::Blocked | Activity::Draft { ours: true })) =>
        {
            Stage::Pasted
        }
        // The text is not in the input box. Only a kind that may not echo at all still gets its Enter.
        Stage::Pasted if progress.disturbed => Stage::Uncertain,
        Stage::Pasted
            if waited && (kind.input.is_some() || observed.presence != Presence::Running(Activity::Ready)) =>
        {
            Stage::Uncertain
        }
        Stage::Submitted if waited => Stage::Uncertain,
        stage => stage,
    };
    let newly_confirmed = progress.stage == Stage::Confirmed && sent.stage() != Stage::Confirmed;
    if let Some(message) = trace.error.filter(|_| observed.refusal.is_none() && launch.is_some()) {
        observed.refusal = Some(Refusal { is_login: is_login_error(&message), message });
    }
    if newly_confirmed {
        progress.confirmed_at = now;
        observed.history.record.conversation.iter_mut().for_each(|conversation| {
            (conversation.begun, conversation.cleared) = (true, conversation.cleared && progress.mail.is_some())
        });
        observed.history.record.introduced |= progress.introduction.is_some();
        observed.history.record.launch.iter_mut().for_each(|launch| launch.busy_at = Some(now));
    }
    observed.history.progress_mut(&token).into_iter().for_each(|stored| *stored = progress.clone());
}
