//! An event on its way to one webhook.

use serde::{Deserialize, Serialize};

use super::team::webhook::{Topic, Webhook};
use crate::base::time::Time;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PendingEvent {
    /// The event's id, which is the same in every attempt.
    pub id: String,
    pub topic: Topic,
    pub time: Time,
    pub hook: Webhook,
    pub body: String,
    pub attempts: u32,
    /// When to post it next. `None` once it has failed for good.
    pub due: Option<Time>,
    /// Why the last attempt failed.
    pub cause: Option<String>,
}
