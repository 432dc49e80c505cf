//! When waiting messages may be pasted, and how one message stands with a recipient.

use super::Hold;
use super::notices::MINUTE;
use super::verdict::Standing;
use crate::base::time::Time;
use crate::observe::{Activity, Life, Seen};
use crate::state::mail::{MessageId, Rank};
use crate::state::record::{Delivery, Stage};
use crate::team::Team;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    Delivered,
    /// It waits, and needs nobody's help.
    Queued(Queue),
    Sending,
    AwaitsEvidence,
    Held(Hold),
    InputOff,
    Unreachable,
    Uncertain,
    Failed,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Queue {
    Turn,
    NotReady,
    /// The recipient has had this many deliveries from other agents in the last minute.
    Rate(u32),
    Login,
}

impl Fate {
    pub fn standing(self) -> Standing {
        match self {
            Fate::Delivered | Fate::Queued(_) => Standing::Proven,
            Fate::Sending | Fate::AwaitsEvidence => Standing::Pending,
            Fate::Held(_) | Fate::InputOff | Fate::Unreachable | Fate::Uncertain => Standing::Stuck,
            Fate::Failed => Standing::Failed,
        }
    }
}

/// What keeps other agents' messages from a ready agent. One from the user goes at once, and takes them along.
pub fn brake(team: &Team, seen: &Seen, now: Time) -> Option<Queue> {
    let most = team.watchdog.deliveries_per_minute();
    let lately = seen.history.record.posted.iter().filter(|&&at| now.since(at) < MINUTE).count();
    match seen.mail.rank {
        _ if seen.mail.waiting == 0 => None,
        Rank::Peer if seen.refusal.as_ref().is_some_and(|refusal| refusal.is_login) => Some(Queue::Login),
        Rank::Peer if lately >= most as usize => Some(Queue::Rate(most)),
        _ => None,
    }
}

/// `stored` is the message's stage in the ledger, which the observation may have overtaken.
pub fn fate(team: &Team, seen: Option<&Seen>, id: MessageId, stored: Stage, now: Time) -> Fate {
    let holds_it =
        |delivery: &&Delivery| delivery.progress.mail.is_some_and(|batch| (batch.first..=batch.last).contains(&id));
    let stage = seen.and_then(|seen| seen.history.live().find(holds_it)).map_or(stored, Delivery::stage);
    let running =
        seen.and_then(|seen| if let Life::Running(activity) = seen.life { Some((seen, activity)) } else { None });
    match (stage, running) {
        (Stage::Confirmed, _) => Fate::Delivered,
        (Stage::Failed, _) => Fate::Failed,
        _ if seen.is_some_and(|seen| seen.life == Life::Unknown) => Fate::Unreachable,
        (Stage::Uncertain, _) => Fate::Uncertain,
        (Stage::Submitted, _) => Fate::AwaitsEvidence,
        (_, None | Some((_, Activity::Starting | Activity::Plain))) => Fate::Queued(Queue::NotReady),
        (_, Some((_, Activity::Blocked))) => Fate::Held(Hold::Question),
        (_, Some((_, Activity::Draft { ours: false }))) => Fate::Held(Hold::Draft),
        (_, Some((_, Activity::Unreadable))) => Fate::Held(Hold::Unreadable),
        (_, Some((seen, _))) if seen.pane.as_ref().is_some_and(|pane| pane.input_off) => Fate::InputOff,
        (Stage::Queued, Some((_, Activity::Busy))) => Fate::Queued(Queue::Turn),
        // An earlier delivery sits in its input box, and no more is tried for that.
        (Stage::Queued, Some((seen, Activity::Draft { .. }))) if !seen.history.is_in_flight() => {
            Fate::Held(Hold::Draft)
        }
        (Stage::Queued, Some((seen, _))) => brake(team, seen, now).map_or(Fate::Sending, Fate::Queued),
        (Stage::Pasting | Stage::Pasted, _) => Fate::Sending,
    }
}
