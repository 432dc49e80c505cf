//! Events for `[[webhooks]]`. Each is stored together with its cause, and a process of its own posts it afterwards,
//! so that no receiver can hold up the team.

pub mod courier;
mod post;

use serde_json::{Value, json};

use crate::base::JSON_FORMAT;
use crate::base::digest::digest;
use crate::base::error::Result;
use crate::base::text::one_line;
use crate::base::time::Time;
use crate::site::Site;
use crate::state::environment::{Environments, redacted};
use crate::state::mail::{Letter, Posted, Sort};
use crate::state::outbox::Parcel;
use crate::team::Team;
use crate::team::webhook::Topic;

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
pub fn announce(site: &Site, team: &Team, event: Event) -> Result<()> {
    let mut hooks = team.webhooks.iter().filter(|hook| hook.events.contains(&event.topic)).peekable();
    if hooks.peek().is_none() {
        return Ok(());
    }
    let Event { topic, key, text, mut details } = event;
    let (id, time) = (digest([&*site.card.id, topic.word(), &key]), Time::now());
    let secrets = Environments::read(&site.dir).secret_values();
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
        site.ledger.add_parcel(&Parcel { id, topic, time, hook, body, attempts: 0, due: Some(time), cause: None })
    })
}

/// Stores a letter, and for a `done` its event too.
pub fn post_and_announce(site: &Site, team: &Team, letter: &Letter<'_>) -> Result<Posted> {
    let topic = match letter.sort {
        Sort::Done => Topic::Done,
        Sort::Fail => Topic::Failed,
        _ => return site.ledger.post(letter),
    };
    site.ledger.together(|| {
        let (posted, Letter { from, text, .. }) = (site.ledger.post(letter)?, letter);
        let details = json!({"agent": from, "result": text, "cause": null, "preview": null});
        announce(
            site,
            team,
            Event { topic, key: posted.id.to_string(), text: agent_line(from, topic, text), details },
        )?;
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
