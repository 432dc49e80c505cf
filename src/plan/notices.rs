//! When `[notify]` and webhooks are told: once each time that an agent enters a state.

use std::time::Duration;

use super::{Inputs, Step};
use crate::model::agent_state::State;
use crate::model::snapshot::{ObservedAgent, Presence};
use crate::model::team::{Notify, Occasion};

pub const MOST_IN_A_MINUTE: usize = 20;
pub const MINUTE: Duration = Duration::from_secs(60);

/// Only the supervisor notifies, since only it lives long enough to see the command through.
pub(super) fn notice(inputs: &Inputs<'_>, observed: &ObservedAgent) -> Option<Step> {
    let is_watched = inputs.team.has_listeners() && inputs.intent.is_supervisor();
    let (launch, record) = (observed.launch().filter(|_| is_watched)?, &observed.history.record);
    let occasion = match observed.state(inputs.now) {
        _ if launch.stop.is_some() || inputs.team.agents.get(&observed.name).is_some_and(|agent| agent.is_view()) => {
            None
        }
        State::Blocked => Some(Occasion::Blocked),
        State::Error => Some(Occasion::Failed),
        State::Exited if observed.has_exited_cleanly() => observed.done().is_none().then_some(Occasion::Done),
        State::Exited if matches!(observed.presence, Presence::Ended(_)) => Some(Occasion::Failed),
        State::Waiting => observed.turn_end().map(|_| Occasion::Waiting),
        _ => None,
    };
    // A short turn can begin and end between two observations, so the end of a turn is known by its time.
    let moment = observed.turn_end().filter(|_| occasion == Some(Occasion::Waiting));
    let key = occasion.map(|occasion| format!("{occasion:?} {} {}", launch.id, moment.unwrap_or_default().0));
    let has_budget = record.notices.iter().filter(|&&at| inputs.now.since(at) < MINUTE).count() < MOST_IN_A_MINUTE;
    let is_same_turn = key.is_none() && record.noticed.as_ref().is_some_and(|noticed| noticed.starts_with("Waiting"));
    let is_asked = |(notify, occasion): (&Notify, Occasion)| notify.events.contains(&occasion);
    let notifies = has_budget && inputs.team.notify.as_ref().zip(occasion).is_some_and(is_asked);
    (key != record.noticed && !is_same_turn).then_some(Step::Notice { key, occasion, notifies })
}

pub(super) fn done(inputs: &Inputs<'_>, observed: &ObservedAgent) -> Option<Step> {
    let is_watched = inputs.team.notify.is_some() && inputs.intent.is_supervisor();
    let (id, failed) = observed.mail.done.filter(|(id, _)| is_watched && *id > observed.history.record.noticed_done)?;
    Some(Step::NoticeDone(id, if failed { Occasion::Failed } else { Occasion::Done }))
}
