//! Events that have not reached their webhooks.

use super::wire::UnsentEvent;
use super::{BOLD, GREY, PLAIN, RED, YELLOW, aligned};
use crate::base::text::{count, list, one_line};
use crate::state::outbox::Parcel;

fn state(parcel: &Parcel) -> &'static str {
    if parcel.due.is_some() { "waiting" } else { "failed" }
}

pub fn lines(unsent: &[Parcel]) -> Vec<String> {
    let row = |parcel: &Parcel| {
        let cause =
            parcel.cause.as_ref().map(|cause| format!("{cause}, after {}", count(parcel.attempts as usize, "attempt")));
        vec![
            (if parcel.due.is_some() { YELLOW } else { RED }, state(parcel).to_owned()),
            (BOLD, parcel.topic.word().to_owned()),
            (GREY, parcel.time.to_string()),
            (PLAIN, one_line(&parcel.hook.label(), 100)),
            (PLAIN, cause.unwrap_or_default()),
        ]
    };
    aligned(&unsent.iter().map(row).collect::<Vec<_>>()).iter().map(|line| format!("  {line}")).collect()
}

/// The last few, for `status`.
pub fn section(team: &str, unsent: &[Parcel]) -> Vec<String> {
    let title = format!(
        "\nWebhooks have not had {}; `ensemble webhooks --resend --team {team}` sends them:",
        count(unsent.len(), "event")
    );
    (!unsent.is_empty()).then_some(title).into_iter().chain(lines(&unsent[unsent.len().saturating_sub(10)..])).collect()
}

pub fn warning(team: &str, unsent: &[Parcel]) -> Option<String> {
    let what = list(unsent.iter().map(|parcel| format!("{} to {}", parcel.topic.word(), parcel.hook.label())));
    let (number, what) = (count(unsent.len(), "webhook event"), one_line(&what, 300));
    (!unsent.is_empty())
        .then(|| format!("{number} unsent ({what}); `ensemble webhooks --resend --team {team}` sends them"))
}

pub fn wire(unsent: &[Parcel]) -> Vec<UnsentEvent> {
    let event = |parcel: &Parcel| UnsentEvent {
        id: parcel.id.clone(),
        event: parcel.topic,
        time: parcel.time.to_string(),
        webhook: parcel.hook.label(),
        state: state(parcel),
        attempts: parcel.attempts,
        cause: parcel.cause.clone(),
    };
    unsent.iter().map(event).collect()
}
