//! An event on its way to one webhook.

use serde::{Deserialize, Serialize};

use super::secrets::Redacted;
use super::team::webhook::{Topic, Webhook};
use crate::base::text::{count, list, one_line};
use crate::base::time::Time;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PendingEvent {
    /// The event's id, which is the same in every attempt.
    pub id: String,
    pub topic: Topic,
    pub time: Time,
    pub hook: Webhook,
    pub body: Redacted,
    pub attempts: u32,
    /// When to post it next. `None` once it has failed for good.
    pub due: Option<Time>,
    /// Why the last attempt failed.
    pub cause: Option<String>,
}

/// What a command says of the events that have not reached their webhooks.
pub fn unsent_warning(team: &str, unsent: &[PendingEvent]) -> Option<String> {
    let what = list(unsent.iter().map(|pending| format!("{} to {}", pending.topic.word(), pending.hook.label())));
    let (number, what) = (count(unsent.len(), "webhook event"), one_line(&what, 300));
    (!unsent.is_empty())
        .then(|| format!("{number} unsent ({what}); `ensemble webhooks --resend --team {team}` sends them"))
}
