//! Events for `[[webhooks]]`. Each is stored together with its cause, and a process of its own posts it afterwards,
//! so that no receiver can hold up the team.

mod post;
pub mod sender;

use serde_json::{Value, json};

use crate::base::JSON_FORMAT;
use crate::base::digest::digest;
use crate::base::error::Result;
use crate::base::text::one_line;
use crate::base::time::Time;
use crate::machine::context::TeamContext;
use crate::model::message::{Added, MessageKind, NewMessage};
use crate::model::outbox::PendingEvent;
use crate::model::secrets::redacted;
use crate::model::team::Team;
use crate::model::team::webhook::Topic;
use crate::store::environment::Environments;

pub struct Event {
    pub topic: Topic,
    /// Names the occasion within the team's life. A second event with the same key is dropped.
    pub key: String,
    /// What happened, in a line for people.
    pub text: String,
    /// More fields for the body.
    pub details: Value,
}

/// Stores the event for each webhook that asks for it. The supervisor has it posted.
pub fn announce(ctx: &TeamContext, team: &Team, event: Event) -> Result<()> {
    let mut hooks = team.webhooks.iter().filter(|hook| hook.events.contains(&event.topic)).peekable();
    if hooks.peek().is_none() {
        return Ok(());
    }
    let Event { topic, key, text, mut details } = event;
    let (id, time) = (digest([&*ctx.info.id, topic.word(), &key]), Time::now());
    let secrets = Environments::read(&ctx.dir).secret_values();
    redact(&mut details, &secrets);
    let mut body = json!({
        "format": JSON_FORMAT,
        "id": id,
        "event": topic,
        "time": time.to_string(),
        "team": team.name,
        "text": one_line(&format!("Team {}: {}", team.name, redacted(&text, &secrets)), 500),
    });
    details.as_object_mut().into_iter().flatten().for_each(|(key, value)| body[key] = value.take());
    let body = body.to_string();
    hooks.try_for_each(|hook| {
        let (id, hook, body) = (id.clone(), hook.clone(), body.clone());
        ctx.ledger.add_event(&PendingEvent { id, topic, time, hook, body, attempts: 0, due: Some(time), cause: None })
    })
}

/// Stores a letter, and for a `done` its event too.
pub fn add_and_announce(ctx: &TeamContext, team: &Team, new_message: &NewMessage<'_>) -> Result<Added> {
    let topic = match new_message.sort {
        MessageKind::Done => Topic::Done,
        MessageKind::Fail => Topic::Failed,
        _ => return ctx.ledger.add_message(new_message),
    };
    ctx.ledger.together(|| {
        let (posted, NewMessage { from, text, .. }) = (ctx.ledger.add_message(new_message)?, new_message);
        let details = json!({"agent": from, "result": text, "cause": null, "preview": null});
        announce(ctx, team, Event { topic, key: posted.id.to_string(), text: agent_line(from, topic, text), details })?;
        Ok(posted)
    })
}

pub fn agent_line(name: &str, topic: Topic, more: &str) -> String {
    let verb = if matches!(topic, Topic::Failed | Topic::Stalled) { "has" } else { "is" };
    format!("{name} {verb} {}{}{more}", topic.word(), if more.is_empty() { "" } else { ": " })
}

/// Names and states are left as they are, even if some variable has the same value.
fn redact(details: &mut Value, secrets: &[String]) {
    for key in ["task", "result", "cause", "preview"] {
        if let Some(Value::String(text)) = details.get_mut(key) {
            *text = redacted(text, secrets);
        }
    }
}
