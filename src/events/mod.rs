//! The one list of events, for `[[webhooks]]` and `[notify]`.
//!
//! An event for a webhook is stored together with its cause, and a process of its own posts it afterwards, so that no
//! receiver can hold up the team.

mod format;
mod post;
pub(crate) mod proxy;
pub mod sender;

use serde_json::{Value, json};

use crate::base::JSON_FORMAT;
use crate::base::digest::digest;
use crate::base::error::Result;
use crate::base::text::{count, last_lines, one_line};
use crate::base::time::Time;
use crate::machine::context::TeamContext;
use crate::model::inbox::{ItemId, ItemType, ShownItem};
use crate::model::message::{Added, MessageId, MessageKind, NewMessage};
use crate::model::outbox::PendingEvent;
use crate::model::phase_progress::PhaseTransition;
use crate::model::secrets::Secrets;
use crate::model::snapshot::ObservedAgent;
use crate::model::summary::{Outcome, Summary, summary_json};
use crate::model::team::webhook::Topic;
use crate::model::team::{Occasion, Team};

const SCREEN_LINES: usize = 15;
/// How many lines of a dialog that is known only by its screen go into the line for people.
const LINES_ASKED: usize = 4;

pub enum Event<'a> {
    Started,
    /// Once for a team, as it goes down or its run ends.
    Finished(&'a Summary),
    Phase(&'a PhaseTransition),
    /// An agent has entered a state, or has an item, that people may want to know of.
    Agent {
        observed: &'a ObservedAgent,
        occasion: Occasion,
        /// What is in the inbox for it.
        item: Option<ShownItem>,
        at: Time,
    },
    /// An agent has said `done`, in the message with this id.
    Done {
        message: &'a NewMessage<'a>,
        id: MessageId,
    },
}

/// An event as a webhook gets it.
struct Description {
    topic: Topic,
    /// Names the occasion within the team. A second event with the same key is dropped.
    key: String,
    /// What happened, in a line for people.
    text: String,
    /// More fields for the body.
    details: Value,
}

impl Event<'_> {
    /// `None` for one that no webhook can ask for.
    fn describe(&self, ctx: &TeamContext, team: &Team, secrets: &Secrets) -> Option<Description> {
        let (topic, key, text, details) = match *self {
            Event::Started => {
                let agents: Vec<_> =
                    team.agents.iter().filter(|(_, agent)| !agent.is_view()).map(|(name, _)| name).collect();
                let text = format!("started with {}", count(agents.len(), "agent"));
                (Topic::Started, String::new(), text, json!({"task": team.values.get("task"), "agents": agents}))
            }
            Event::Finished(summary) => {
                let done = summary.agents.iter().filter(|agent| agent.outcome == Outcome::Done).count();
                let failures = summary.failures();
                let first =
                    failures.first().map(|failure| format!(" ({})", one_line(failure, 200))).unwrap_or_default();
                let (agents, failures) = (count(summary.agents.len(), "agent"), count(failures.len(), "failure"));
                let text = format!("finished with {done} of {agents} done and {failures}{first}");
                (Topic::Finished, String::new(), text, json!({"summary": summary_json(summary)}))
            }
            Event::Phase(transition @ PhaseTransition { phase_progress: progress, from, why, .. }) => {
                let state = progress.state_word();
                let halt = |cause| failure_item(ItemId::of_halt(&team.name, &ctx.info.id, progress.serial), cause);
                let details = json!({
                    "phase": progress.phase, "round": progress.round(), "state": state, "from": from, "cause": why,
                    "item": progress.halt_cause().map(halt),
                });
                (Topic::Phase, format!("{}/{state}", progress.serial), transition.line(), details)
            }
            Event::Agent { observed, occasion, ref item, at } => {
                return Some(describe_agent(ctx, secrets, observed, Topic::of(occasion)?, item.as_ref(), at));
            }
            Event::Done { message: NewMessage { from, text, sort, .. }, id } => {
                let topic = if *sort == MessageKind::Fail { Topic::Failed } else { Topic::Done };
                let item = (topic == Topic::Failed && team.lists_failure_of(from))
                    .then(|| failure_item(ItemId::of_failure(&team.name, &ctx.info.id, id), text));
                let details = json!({"agent": from, "result": text, "cause": null, "preview": null, "item": item});
                (topic, id.to_string(), agent_line(from, topic, text), details)
            }
        };
        Some(Description { topic, key, text, details })
    }
}

fn describe_agent(
    ctx: &TeamContext,
    secrets: &Secrets,
    observed: &ObservedAgent,
    topic: Topic,
    item: Option<&ShownItem>,
    at: Time,
) -> Description {
    let name = &observed.name;
    let ending = observed.ending().map(|ending| format!("it {ending}"));
    let cause = ending.or(observed.refusal.as_ref().map(|refusal| refusal.message.clone()));
    let preview = match topic {
        Topic::Blocked | Topic::Failed => observed
            .screen
            .as_ref()
            .map(|screen| last_lines(&secrets.redact_screen(&screen.text), SCREEN_LINES).to_owned()),
        _ => ctx.machine.recap(observed).preview,
    };
    let more = cause.as_deref().or(item.map(|item| &*item.text)).unwrap_or_default();
    let is_from_screen = observed.dialog.as_ref().is_some_and(|dialog| dialog.is_from_screen);
    let text = match item {
        Some(ShownItem { id, kind: ItemType::Limited, text, .. }) => format!("{name} is held up: {text} (item {id})"),
        // The end of a screen has the question.
        Some(ShownItem { id, .. }) if is_from_screen => {
            agent_line(name, topic, &format!("item {id}: {}", last_lines(more, LINES_ASKED).trim()))
        }
        Some(ShownItem { id, .. }) if cause.is_none() => agent_line(name, topic, &format!("item {id}: {more}")),
        Some(ShownItem { id, .. }) => agent_line(name, topic, &format!("{more} (item {id})")),
        None => agent_line(name, topic, more),
    };
    let key = match item {
        Some(item) if matches!(topic, Topic::Message | Topic::Notice) => item.id.to_string(),
        _ => format!("{name}/{}", at.0),
    };
    let item = item.map(item_json);
    let details = json!({"agent": name, "result": null, "cause": cause, "preview": preview, "item": item});
    Description { topic, key, text, details }
}

/// Stores the event for each webhook that asks for it. The supervisor has it posted.
pub fn announce(ctx: &TeamContext, team: &Team, event: &Event<'_>) -> Result<()> {
    if team.webhooks.is_empty() {
        return Ok(());
    }
    let secrets = ctx.dir.secrets().and_links();
    let Some(Description { topic, key, text, mut details }) = event.describe(ctx, team, &secrets) else {
        return Ok(());
    };
    let (id, time) = (digest([&*ctx.info.id, topic.word(), &key]), ctx.now());
    let mut body = json!({
        "format": JSON_FORMAT, "id": id, "event": topic, "time": time.to_string(), "team": team.name,
        "text": one_line(&format!("Team {}: {}", team.name, secrets.redact(&text)), 500),
    });
    for (key, value) in details.as_object_mut().into_iter().flatten() {
        body[key] = value.take();
    }
    let body = secrets.redact_json(&body);
    for hook in team.webhooks.iter().filter(|hook| hook.events.contains(&topic)) {
        let (id, hook, body) = (id.clone(), hook.clone(), body.clone());
        ctx.ledger.add_event(&PendingEvent {
            id,
            topic,
            time,
            hook,
            body,
            attempts: 0,
            due: Some(time),
            cause: None,
        })?;
    }
    Ok(())
}

/// Stores a message, and for a `done` its event too.
pub fn add_and_announce(ctx: &TeamContext, team: &Team, message: &NewMessage<'_>) -> Result<Added> {
    ctx.ledger.together(|| {
        let added = ctx.ledger.add_message(message)?;
        if matches!(message.sort, MessageKind::Done | MessageKind::Fail) {
            announce(ctx, team, &Event::Done { message, id: added.id })?;
            // The machine that runs the team reports a host's, once it has fetched that.
            if added.repeat.is_none() && !ctx.info.is_on_host() {
                report_to_leads(ctx, team, message, added.id)?;
            }
        }
        Ok(added)
    })
}

/// Stores a `done` again, as it was redacted, in a message to each agent that its sender reports to.
fn report_to_leads(ctx: &TeamContext, team: &Team, done: &NewMessage<'_>, id: MessageId) -> Result<()> {
    let Some(agent) = team.agents.get(done.from).filter(|agent| !agent.conduct.reports_to.is_empty()) else {
        return Ok(());
    };
    let outcome = if done.sort == MessageKind::Fail { "has failed" } else { "is done" };
    let text = match ctx.ledger.result(id)?.trim() {
        "" => format!("{} {outcome}.", done.from),
        result => format!("{} {outcome}:\n{result}", done.from),
    };
    for lead in &agent.conduct.reports_to {
        let recipients = std::slice::from_ref(lead);
        let report = NewMessage { to: lead, recipients, sort: MessageKind::Message, text: &text, key: None, ..*done };
        ctx.ledger.add_message(&report)?;
    }
    Ok(())
}

/// Runs the `[notify]` command, if it asks for this event. It can ask only for those of an agent.
pub fn notify(ctx: &TeamContext, team: &Team, event: &Event<'_>) {
    let Event::Agent { observed, occasion, ref item, at } = *event else { return };
    if !team.notify.as_ref().is_some_and(|notify| notify.events.contains(&occasion)) {
        return;
    }
    let secrets = ctx.dir.secrets();
    let result = observed.last_result().and_then(|(id, _)| ctx.ledger.message(id).ok()?).map(|done| done.text);
    let details = json!({
        "format": JSON_FORMAT, "event": occasion, "time": at.to_string(), "team": team.name, "agent": observed.name,
        "kind": observed.launch().and_then(|launch| launch.kind.as_ref()), "state": observed.state(at),
        "pane": observed.pane.as_ref().map(|pane| pane.id),
        "ending": observed.ending().map(|ending| ending.to_string()),
        "result": result,
        "item": item.as_ref().map(item_json),
        "preview": ctx.machine.recap(observed).preview,
        "screen": observed.screen.as_ref().map(|screen| secrets.redact_screen(&screen.text).last_lines(SCREEN_LINES)),
    });
    ctx.machine.notify(ctx, team, &observed.name, format!("{}\n", secrets.redact_json(&details)));
}

fn item_json(ShownItem { id, kind, text, choices, .. }: &ShownItem) -> Value {
    json!({"id": id, "type": kind, "text": text, "choices": choices})
}

/// The item of a failure that is announced as it is stored, before any observation.
fn failure_item(id: ItemId, text: &str) -> Value {
    json!({"id": id, "type": ItemType::Failed, "text": text})
}

fn agent_line(name: &str, topic: Topic, more: &str) -> String {
    let verb = match topic {
        Topic::Failed | Topic::Stalled => "has",
        Topic::Message | Topic::Notice => "has a",
        _ => "is",
    };
    format!("{name} {verb} {}{}{more}", topic.word(), if more.is_empty() { "" } else { ": " })
}
