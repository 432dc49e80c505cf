//! Events that have not reached their webhooks.

use super::wire::UnsentEvent;
use super::{BOLD, GREY, PLAIN, RED, YELLOW, aligned};
use crate::base::text::{count, one_line};
use crate::model::outbox::PendingEvent;

fn state(pending: &PendingEvent) -> &'static str {
    if pending.due.is_some() { "waiting" } else { "failed" }
}

pub fn lines(unsent: &[PendingEvent]) -> Vec<String> {
    let row = |pending: &PendingEvent| {
        let cause = pending
            .cause
            .as_ref()
            .map(|cause| format!("{cause}, after {}", count(pending.attempts as usize, "attempt")));
        vec![
            (if pending.due.is_some() { YELLOW } else { RED }, state(pending).to_owned()),
            (BOLD, pending.topic.word().to_owned()),
            (GREY, pending.time.to_string()),
            (PLAIN, one_line(&pending.hook.label(), 100)),
            (PLAIN, cause.unwrap_or_default()),
        ]
    };
    aligned(&unsent.iter().map(row).collect::<Vec<_>>()).iter().map(|line| format!("  {line}")).collect()
}

/// The last few, for `status`.
pub fn section(team: &str, unsent: &[PendingEvent]) -> Vec<String> {
    let title = format!(
        "\nWebhooks have not had {}; `ensemble webhooks --resend --team {team}` sends them:",
        count(unsent.len(), "event")
    );
    (!unsent.is_empty()).then_some(title).into_iter().chain(lines(&unsent[unsent.len().saturating_sub(10)..])).collect()
}

pub fn wire(unsent: &[PendingEvent]) -> Vec<UnsentEvent> {
    let event = |pending: &PendingEvent| UnsentEvent {
        id: pending.id.clone(),
        event: pending.topic,
        time: pending.time.to_string(),
        webhook: pending.hook.label(),
        state: state(pending),
        attempts: pending.attempts,
        cause: pending.cause.clone(),
    };
    unsent.iter().map(event).collect()
}
