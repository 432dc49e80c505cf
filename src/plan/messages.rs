//! When waiting messages may be pasted, and how one message stands with a recipient.

use super::notices::MINUTE;
use super::{Hold, interrupt};
use crate::base::time::Time;
use crate::model::delivery::{Delivery, Stage};
use crate::model::message::{MessageId, Rank};
use crate::model::snapshot::{Activity, ObservedAgent, Presence};
use crate::model::team::Team;

pub use super::finding::{MessageStatus, Queue};

/// Why messages wait though the agent is ready. A message from the user waits only for a pause, and takes other agents'
/// messages along.
pub fn throttle(team: &Team, observed: &ObservedAgent, now: Time) -> Option<Queue> {
    let most = team.watchdog.deliveries_per_minute();
    let lately = observed.history.record.peer_deliveries.iter().filter(|&&at| now.since(at) < MINUTE).count();
    match observed.mail.rank {
        _ if observed.mail.waiting == 0 => None,
        _ if let Some(pause) = observed.pause => Some(Queue::Paused(pause)),
        Rank::Peer if observed.is_login_refused() => Some(Queue::Login),
        Rank::Peer if lately >= most as usize => Some(Queue::Rate(most)),
        _ => None,
    }
}

/// The status of the brief or the messages that have yet to be pasted for an agent, if there are any.
pub fn waits_for(team: &Team, observed: &ObservedAgent, now: Time) -> Option<MessageStatus> {
    observed.has_prompt_to_paste().then(|| status_at(team, Some(observed), Stage::Queued, now))
}

/// `stored` is the message's stage in the ledger, which the observation may have overtaken.
pub fn message_status(
    team: &Team,
    observed: Option<&ObservedAgent>,
    id: MessageId,
    stored: Stage,
    now: Time,
) -> MessageStatus {
    // A batch's span has a gap where a message was withdrawn or went ahead.
    let holds_it = |delivery: &&Delivery| {
        delivery.progress.mail.is_some_and(|batch| {
            [batch.first, batch.last].contains(&id) || (stored.is_open() && (batch.first..batch.last).contains(&id))
        })
    };
    let carrier =
        observed.filter(|_| stored != Stage::Failed).and_then(|observed| observed.history.live().find(holds_it));
    let stage = carrier.map_or(stored, Delivery::stage);
    status_at(team, observed, stage, now)
}

fn status_at(team: &Team, observed: Option<&ObservedAgent>, stage: Stage, now: Time) -> MessageStatus {
    let running = observed.and_then(|observed| {
        if let Presence::Running(activity) = observed.presence { Some((observed, activity)) } else { None }
    });
    match (stage, running) {
        (Stage::Confirmed, _) => MessageStatus::Delivered,
        (Stage::Failed, _) => MessageStatus::Failed,
        _ if observed.is_some_and(|observed| observed.presence == Presence::Unknown) => MessageStatus::Unreachable,
        // Its program met the limit before it had recorded the prompt, which is therefore delivered again.
        (Stage::Submitted | Stage::Uncertain, Some((observed, Activity::Blocked)))
            if let Some(pause) = observed.pause.filter(|_| observed.waits_in_turn()) =>
        {
            MessageStatus::Queued(Queue::Paused(pause))
        }
        (Stage::Uncertain, _) => MessageStatus::Uncertain,
        (Stage::Submitted, _) => MessageStatus::AwaitsEvidence,
        (Stage::Queued, _) if let Some(pause) = observed.and_then(|observed| observed.pause) => {
            MessageStatus::Queued(Queue::Paused(pause))
        }
        (_, None | Some((_, Activity::Starting | Activity::Plain))) => MessageStatus::Queued(Queue::NotReady),
        (_, Some((observed, Activity::Blocked))) => MessageStatus::Held(Hold::of_blocked(observed)),
        (_, Some((_, Activity::Draft { ours: false }))) => MessageStatus::Held(Hold::Draft),
        (_, Some((_, Activity::Unreadable))) => MessageStatus::Held(Hold::Unreadable),
        (_, Some((observed, _))) if observed.pane.as_ref().is_some_and(|pane| pane.input_off) => {
            MessageStatus::InputOff
        }
        (Stage::Queued, Some((observed, _))) if interrupt::is_under_way(observed, now) => {
            throttle(team, observed, now).map_or(MessageStatus::Sending, MessageStatus::Queued)
        }
        // The keys have not ended its turn.
        (Stage::Queued, Some((observed, Activity::Busy)))
            if observed.mail.interrupt.is_some() && observed.was_ready() =>
        {
            MessageStatus::Held(Hold::Turn)
        }
        (Stage::Queued, Some((_, Activity::Busy))) => MessageStatus::Queued(Queue::Turn),
        // An earlier delivery sits in its input box, and no more is tried for that.
        (Stage::Queued, Some((observed, Activity::Draft { .. }))) if !observed.history.is_in_flight() => {
            MessageStatus::Held(Hold::Draft)
        }
        (Stage::Queued, Some((observed, _))) => {
            throttle(team, observed, now).map_or(MessageStatus::Sending, MessageStatus::Queued)
        }
        (Stage::Pasting | Stage::Pasted, _) => MessageStatus::Sending,
    }
}
