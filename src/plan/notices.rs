//! When `[notify]` and webhooks are told: once each time that an agent enters a state, shows a dialog or has another item.

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use super::{Inputs, Step};
use crate::base::names::AgentName;
use crate::model::agent_state::State;
use crate::model::dialog::Purpose;
use crate::model::inbox::{Body, Item, ItemId, ItemType, Remedy};
use crate::model::snapshot::{Activity, ObservedAgent, Presence};
use crate::model::team::Occasion;

const MOST_IN_A_MINUTE: usize = 20;
pub const MINUTE: Duration = Duration::from_secs(60);
/// How long a dialog that is known only by its screen must stand still. It may be half drawn.
const STILL: Duration = Duration::from_millis(100);
/// The same for one that directly follows another. It may be the same one, with a clock or with typing.
const STILL_AGAIN: Duration = Duration::from_secs(2);

/// Only the supervisor notifies, since only it runs long enough to wait for the `[notify]` command.
pub(super) fn notice(inputs: &Inputs<'_>, observed: &ObservedAgent) -> Option<Step> {
    let is_watched = inputs.team.has_listeners() && inputs.intent.is_supervisor();
    let (launch, record) = (observed.launch().filter(|_| is_watched)?, &observed.history.record);
    // A limit is told of once, by the agent that has met it, however often it is tried.
    let limit = observed.own_limit().filter(|_| observed.is_running() || launch.stop.is_some());
    // Its record of the limit can come before its turn is seen to end, and only then is there an item.
    if limit.is_some()
        && launch.stop.is_none()
        && observed.presence == Presence::Running(Activity::Busy)
        && !observed.waits_in_turn()
    {
        return None;
    }
    let occasion = match observed.state(inputs.now) {
        _ if limit.is_some() => Some(Occasion::Failed),
        State::Error if observed.refusal.is_none() || observed.is_retrying() => None,
        State::Waiting if observed.halt().is_some() => None,
        _ if launch.stop.is_some() || inputs.team.agents.get(&observed.name).is_some_and(|agent| agent.is_view()) => {
            None
        }
        State::Blocked => Some(Occasion::Blocked),
        State::Error => Some(Occasion::Failed),
        State::Exited if observed.has_exited_cleanly() => observed.done().is_none().then_some(Occasion::Done),
        State::Exited if matches!(observed.presence, Presence::Ended(_)) => Some(Occasion::Failed),
        // The queue deals with the ends of its agents' turns, and has items for what needs a person.
        State::Waiting if !inputs.team.is_in_queue(&observed.name) => observed.turn_end().map(|_| Occasion::Waiting),
        _ => None,
    };
    // A short turn can begin and end between two observations, so the end of a turn is known by its time.
    let moment = observed.turn_end().filter(|_| occasion == Some(Occasion::Waiting));
    let which = match (occasion, &observed.dialog) {
        (Some(Occasion::Blocked), Some(dialog)) => {
            let follows = record.noticed.as_ref().is_some_and(|noticed| noticed.starts_with("Blocked"));
            let still = if follows && dialog.form.is_none() { STILL_AGAIN } else { STILL };
            if dialog.is_from_screen && inputs.now.since(dialog.since) < still {
                return None;
            }
            // A menu changes with each key of the person who uses it.
            if dialog.purpose == Purpose::Menu { String::new() } else { format!("{}/{}", dialog.showing, dialog.round) }
        }
        // What it asks is not known yet.
        (Some(Occasion::Blocked), None) if !observed.is_suspended => return None,
        _ => moment.unwrap_or_default().0.to_string(),
    };
    let key = limit
        .map(|limit| format!("Limited {}", limit.since.0))
        .or(occasion.map(|occasion| format!("{occasion:?} {} {which}", launch.id)));
    let is_same_turn = key.is_none() && record.noticed.as_ref().is_some_and(|noticed| noticed.starts_with("Waiting"));
    let notifies = occasion.is_some_and(|occasion| notifies(inputs, observed, occasion));
    (key != record.noticed && !is_same_turn).then_some(Step::Notice { key, occasion, notifies })
}

pub(super) fn done(inputs: &Inputs<'_>, observed: &ObservedAgent) -> Option<Step> {
    let is_watched =
        inputs.team.notify.is_some() && inputs.intent.is_supervisor() && !inputs.team.is_in_queue(&observed.name);
    let (id, failed) = observed.mail.done.filter(|(id, _)| is_watched && *id > observed.history.record.noticed_done)?;
    Some(Step::NoticeDone(id, if failed { Occasion::Failed } else { Occasion::Done }))
}

fn notifies(inputs: &Inputs<'_>, observed: &ObservedAgent, occasion: Occasion) -> bool {
    let lately = observed.history.record.notices.iter().filter(|&&at| inputs.now.since(at) < MINUTE).count();
    lately < MOST_IN_A_MINUTE && inputs.team.notify.as_ref().is_some_and(|notify| notify.events.contains(&occasion))
}

/// The items that no change of state tells of, one for each agent in a pass.
pub(super) fn announcements(inputs: &Inputs<'_>, items: &[Item]) -> Vec<(AgentName, Step)> {
    let (announced, mut told): (BTreeSet<&ItemId>, _) = (inputs.snapshot.inbox.announced().collect(), HashSet::new());
    let announce = |item: &Item| {
        // An event is always of an agent, so what concerns the whole team is told of its first worker or agent.
        let first_worker = inputs.team.queue.as_ref().and_then(|queue| queue.workers.first());
        let first_worker =
            first_worker.or_else(|| inputs.team.with_kinds().find(|name| inputs.snapshot.agents.contains_key(*name)));
        let observed = inputs.snapshot.agents.get(item.agent.as_ref().or(first_worker)?)?;
        let occasion = match item.kind {
            ItemType::Message if item.agent.is_some() => Occasion::Message,
            ItemType::Failed if matches!(item.remedies.first(), Some(Remedy::RetryTask(_))) => Occasion::Failed,
            ItemType::Limited if matches!(item.body, Body::Budget(_)) => Occasion::Failed,
            ItemType::Notice if item.agent.is_none() => Occasion::Notice,
            ItemType::Notice if !observed.is_stalled() && !observed.is_suspended => Occasion::Notice,
            _ => return None,
        };
        let is_due = inputs.team.listens_for(occasion) && !announced.contains(&item.id) && told.insert(&observed.name);
        let notifies = is_due.then(|| notifies(inputs, observed, occasion))?;
        Some((observed.name.clone(), Step::Announce { item: item.clone(), occasion, notifies }))
    };
    items.iter().filter_map(announce).collect()
}
