//! What needs a person. `inbox`, `status`, the monitor, the page, the labels and the events all take it from here.

use std::collections::BTreeSet;

use super::action::Switch;
use super::messages::{MessageStatus, waits_for};
use super::{Cause, Hold, Launch, Plan, Wait, delivery, limit_items};
use crate::base::names::AgentName;
use crate::base::text::{count, one_line};
use crate::base::time::Time;
use crate::model::delivery::Stage;
use crate::model::dialog::Purpose;
use crate::model::dialog::keyed::KeyStage;
use crate::model::inbox::{Body, Envelope, Item, ItemId, ItemType, Remedy};
use crate::model::message::MessageId;
use crate::model::snapshot::{ObservedAgent, Presence, Snapshot};
use crate::model::team::Team;
use crate::model::transcript::Event;

/// The floor of the inbox's record is raised once it is this many messages behind.
const FLOOR_STEP: MessageId = 500;

/// Oldest first, with the replies last.
pub fn items(team: &Team, snapshot: &Snapshot, plan: &Plan, now: Time) -> Vec<Item> {
    let members = snapshot.agents.values().filter(|observed| {
        let is_view = team.agents.get(&observed.name).is_some_and(|agent| agent.is_view());
        !is_view
            && (observed.pane.is_some()
                || !observed.history.record.is_retired()
                || team.agents.contains_key(&observed.name))
    });
    let mut items: Vec<Item> =
        members.flat_map(|observed| AgentItems { team, snapshot, plan, observed, now }.items()).collect();
    items.extend(snapshot.to_user.iter().map(|envelope| message(team, snapshot, envelope)));
    items.extend(halted_phase(team, snapshot));
    items.extend(limit_items::budget_items(team, snapshot));
    items.extend(super::backlog::items::items(team, snapshot, &plan.backlog));
    let closed: BTreeSet<&ItemId> = snapshot.inbox.closed().collect();
    items.retain(|item| !closed.contains(&item.id));
    items.sort_by_key(|item| (item.kind == ItemType::Reply, item.since));
    items
}

/// The message up to which none is an item any more, if that is worth storing.
pub(super) fn floor(snapshot: &Snapshot, items: &[Item]) -> Option<MessageId> {
    let open = items.iter().filter_map(|item| match item.body {
        Body::Message(id, _) if item.kind == ItemType::Message => Some(id - 1),
        _ => None,
    });
    let read = snapshot.to_user.last().map_or(snapshot.last_message, |last| last.id);
    Some(open.min().unwrap_or(read)).filter(|floor| floor - snapshot.inbox.floor.0 >= FLOOR_STEP)
}

fn message(team: &Team, snapshot: &Snapshot, Envelope { id, time, from }: &Envelope) -> Item {
    let agent = AgentName::parse(from).filter(|name| snapshot.agents.contains_key(name));
    Item {
        id: ItemId::new(&team.name, &["message", &id.to_string(), &time.0.to_string()]),
        takes_reply: agent.as_ref().is_some_and(|name| snapshot.takes_messages(team, name)),
        agent,
        kind: ItemType::Message,
        since: Some(*time),
        body: Body::Message(*id, from.clone()),
        remedies: Vec::new(),
    }
}

fn halted_phase(team: &Team, snapshot: &Snapshot) -> Option<Item> {
    let progress = snapshot.current_phase().filter(|progress| team.phases.contains_key(&progress.phase))?;
    Some(Item {
        body: Body::Words(format!("phase {} has stopped, since {}", progress.phase, progress.halt_cause()?)),
        id: ItemId::of_halt(&team.name, &snapshot.team_id, progress.serial),
        agent: None,
        kind: ItemType::Failed,
        since: Some(progress.rejections.get(&progress.phase).map_or(progress.since, |rejection| rejection.at)),
        remedies: vec![Remedy::RetryPhase(progress.serial, progress.phase.clone()), Remedy::SkipPhase(progress.serial)],
        takes_reply: false,
    })
}

struct AgentItems<'a> {
    team: &'a Team,
    snapshot: &'a Snapshot,
    plan: &'a Plan,
    observed: &'a ObservedAgent,
    now: Time,
}

impl AgentItems<'_> {
    fn items(&self) -> Vec<Item> {
        let own = match self.observed.presence {
            Presence::Unknown => self.unreachable(),
            Presence::Gone | Presence::Ended(_) => self.ended(),
            _ if self.observed.is_being_stopped() => None,
            _ if self.observed.dialog.is_some() => self.dialog(),
            _ if self.observed.history.record.launch_failure().is_some() => self.ended(),
            _ => self.limited().or_else(|| self.refused()).or_else(|| self.held()).or_else(|| self.at_rest()),
        };
        own.into_iter().chain(self.failed_task()).collect()
    }

    /// `which` tells it from the other items of this launch.
    fn item(&self, kind: ItemType, which: &[&str], body: Body) -> Item {
        let (observed, launch) = (self.observed, self.observed.launch());
        let parts = [&[launch.map_or(&*observed.name, |launch| &*launch.id)], which].concat();
        Item {
            id: ItemId::new(&self.team.name, &parts),
            agent: Some(observed.name.clone()),
            kind,
            since: observed.since(&Default::default()),
            body,
            remedies: Vec::new(),
            takes_reply: observed.is_running() && self.snapshot.takes_messages(self.team, &observed.name),
        }
    }

    fn notice(&self, which: &[&str], words: impl Into<String>) -> Item {
        self.item(ItemType::Notice, which, Body::Words(words.into()))
    }

    fn last_delivery(&self) -> &str {
        self.observed.history.sent().map_or("", |sent| &sent.token)
    }

    /// What tells its last turn from the others. A command is a delivery and no turn, which only a transcript shows.
    fn last_turn(&self) -> String {
        if let Some(time) = self.observed.last_entry_time() {
            return time.0.to_string();
        }
        let began = self.observed.launch().and_then(|launch| launch.turn).map(|turn| turn.began);
        format!("{}/{}", self.last_delivery(), began.unwrap_or_default().0)
    }

    fn dialog(&self) -> Option<Item> {
        let agent = self.team.agents.get(&self.observed.name);
        let is_trusted = agent.is_some_and(|agent| delivery::trust_key(self.observed, agent).is_some());
        let dialog = self.observed.dialog.as_ref().filter(|dialog| !dialog.is_answered && !is_trusted)?;
        let kind = match dialog.purpose {
            Purpose::Permission | Purpose::Plan => ItemType::Permission,
            Purpose::Question | Purpose::Menu => ItemType::Question,
        };
        let item = self.item(kind, &[&dialog.showing, &dialog.round.to_string()], Body::Dialog);
        Some(Item { since: Some(dialog.since), takes_reply: false, ..item })
    }

    fn unreachable(&self) -> Option<Item> {
        let fault =
            self.snapshot.fault_of(&self.observed.name).filter(|_| !self.observed.history.record.is_stopped())?;
        Some(self.notice(&["unreachable", self.last_delivery()], fault.message))
    }

    fn ended(&self) -> Option<Item> {
        let (observed, record) = (self.observed, &self.observed.history.record);
        let is_over = || {
            let is_meant = record.is_stopped() || record.is_retired() || observed.stop().is_some();
            observed.launch().is_some() && !is_meant && !observed.has_exited_cleanly()
        };
        let cause = match (record.launch_failure(), observed.ending()) {
            _ if self.plan.will_launch(&observed.name) || self.plan.backlog.restarts.contains_key(&observed.name) => {
                return None;
            }
            (Some(cause), _) => format!("it could not be started: {cause}"),
            _ if !is_over() => return None,
            (_, Some(ending)) if record.has_given_up() => {
                format!("it {ending}, and has crashed too often to be restarted")
            }
            (_, Some(ending)) => format!("it {ending}"),
            (_, None) => "its pane is gone".to_owned(),
        };
        let which = record.launch_failure().map_or("", |cause| cause);
        let remedies = self.team.agents.contains_key(&observed.name).then_some(Remedy::Start).into_iter().collect();
        Some(Item { remedies, ..self.item(ItemType::Failed, &["ended", which], Body::WithOutput(cause)) })
    }

    /// A phase or the queue deals with that of its own agents.
    fn failed_task(&self) -> Option<Item> {
        let (id, _) =
            self.observed.done().filter(|(_, failed)| *failed && self.team.lists_failure_of(&self.observed.name))?;
        let item = self.item(ItemType::Failed, &[], Body::Message(id, self.observed.name.to_string()));
        Some(Item {
            id: ItemId::of_failure(&self.team.name, &self.snapshot.team_id, id),
            since: self.observed.mail.done_at,
            remedies: item.takes_reply.then_some(Remedy::Retry).into_iter().collect(),
            ..item
        })
    }

    fn limited(&self) -> Option<Item> {
        let words = limit_items::limit_words(self.team, self.snapshot, self.observed)?;
        let since = self.observed.own_limit().map(|outage| outage.since);
        let which = since.or(self.observed.limited_until()).unwrap_or_default().0.to_string();
        let item = self.item(ItemType::Limited, &["limited", &which], Body::Words(words));
        Some(Item { since: since.or(item.since), remedies: vec![Remedy::TryNow], ..item })
    }

    fn refused(&self) -> Option<Item> {
        let (observed, history) = (self.observed, &self.observed.history);
        let cause = match (&observed.refusal, &observed.hook_refusal) {
            _ if history.has_open_delivery() || observed.own_limit().is_some() || observed.is_retrying() => {
                return None;
            }
            (Some(_), _)
                if self.plan.fallbacks.switches.contains_key(&observed.name)
                    && self.plan.under_way().any(|own| *own == observed.name) =>
            {
                return None;
            }
            (Some(refusal), _) if refusal.is_login() => format!("its login or key is refused: {}", refusal.message),
            (Some(refusal), _) => format!("its last turn failed: {}", refusal.message),
            (_, Some(reason)) => format!("one of its own hooks refused the prompt: {}", one_line(reason, 1000)),
            _ => return None,
        };
        let remedy = match history.brief() {
            Some(brief) if brief.stage() == Stage::Failed => Some(Remedy::Redeliver),
            _ => observed.refusal.as_ref().map(|_| Remedy::Retry),
        };
        // No turn runs for a prompt that a hook refuses.
        let prompt = if observed.hook_refusal.is_some() { self.last_delivery() } else { "" };
        let item = self.item(ItemType::Failed, &["refused", &self.last_turn(), prompt], Body::Words(cause));
        Some(Item { remedies: remedy.into_iter().collect(), ..item })
    }

    /// What is on its way to it, and gets no further without a person.
    fn held(&self) -> Option<Item> {
        let (observed, history) = (self.observed, &self.observed.history);
        let launch = self.plan.launches().find(|launch| launch.agent == observed.name);
        if let Some(Launch {
            cause: Cause::LimitOver | Cause::Fallback(Switch::Limit),
            wait: Some(Wait::Held(hold)),
            ..
        }) = launch
        {
            let words = format!(
                "it must be started again to go on after its limit, and {hold}; `ensemble restart {} --force` does that",
                observed.name
            );
            return Some(self.notice(&["held at its limit"], words));
        }
        if observed.is_suspended {
            let notice = self.notice(&["suspended", self.last_delivery()], Hold::Suspended.to_string());
            return Some(Item { takes_reply: false, ..notice });
        }
        let cause = match waits_for(self.team, observed, self.now) {
            Some(MessageStatus::Held(Hold::Draft)) if !observed.may_be_in_turn() => Hold::Draft.to_string(),
            Some(MessageStatus::Held(hold @ Hold::Unreadable)) => hold.to_string(),
            Some(MessageStatus::InputOff) => "input to its pane is turned off".to_owned(),
            _ => return self.uncertain(),
        };
        let (what, first) = match (history.queued_brief(), observed.mail.first) {
            (Some(brief), _) => ("its brief".to_owned(), brief.token.to_string()),
            (_, first) => (count(observed.mail.waiting.max(1) as usize, "message"), format!("{first:?}")),
        };
        let notice = self.notice(&["held", &first], format!("{what} cannot be delivered: {cause}"));
        Some(Item { takes_reply: false, ..notice })
    }

    fn uncertain(&self) -> Option<Item> {
        let sent = self.observed.history.sent().filter(|sent| {
            sent.stage() == Stage::Uncertain && !self.observed.may_be_in_turn() && self.observed.halt().is_none()
        })?;
        let what = sent.progress.mail.map_or("its brief".to_owned(), |batch| format!("message {}", batch.last));
        let notice = self.notice(
            &["uncertain", &sent.token],
            format!("{what} was sent, but there is no evidence that it was taken"),
        );
        Some(Item { remedies: sent.is_brief().then_some(Remedy::Redeliver).into_iter().collect(), ..notice })
    }

    fn at_rest(&self) -> Option<Item> {
        let observed = self.observed;
        // Whoever refuses from outside the pane does not see that the turn has ended with it.
        let was_refused = observed.keyed().is_some_and(|keyed| keyed.stage == KeyStage::Refused);
        let body = match observed.last_entry.as_ref().map(|last| &last.event) {
            None | Some(Event::Ended(_)) => Some(Body::LastAnswer),
            Some(Event::Interrupted) if was_refused => {
                Some(Body::Words("you refused its request, which ended its turn, and it waits".into()))
            }
            Some(_) => None,
        };
        let backlog = self.snapshot.backlog_for(self.team, &observed.name);
        if !observed.is_at_rest() || backlog.is_some_and(|backlog| !backlog.record.awaits_answer_of(&observed.name)) {
            None
        } else if observed.was_cut_short() {
            let words = "its last turn was cut short when its process ended, and it waits";
            Some(Item { remedies: vec![Remedy::GoOn], ..self.notice(&["cut short"], words) })
        } else if observed.is_stalled() {
            let nudges = count(observed.history.record.nudges as usize, "nudge");
            let notice = self.notice(
                &["stalled", self.last_delivery()],
                format!("it has stalled: it is quiet and not done after {nudges}"),
            );
            Some(Item { remedies: vec![Remedy::GoOn], ..notice })
        } else {
            let since = Some(observed.turn_end()?);
            Some(Item { since, ..self.item(ItemType::Reply, &["reply", &self.last_turn()], body?) })
        }
    }
}
