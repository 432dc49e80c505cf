//! A webhook as the manifest declares it. `{{ env.X }}` stays as written, and is filled only as an event is posted.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Occasion;
use crate::base::template;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Webhook {
    pub url: String,
    pub events: Vec<Topic>,
    pub headers: BTreeMap<String, String>,
    /// A salted hash of each variable that it uses.
    pub env: BTreeMap<String, String>,
    /// With `None` the address tells, once its variables are filled.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub format: Option<Format>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "WebhookFormat")]
pub enum Format {
    Json,
    Slack,
    Discord,
    Ntfy,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Topic {
    Started,
    Finished,
    Blocked,
    Failed,
    Stalled,
    Done,
    Phase,
    Message,
    Notice,
}

impl Topic {
    /// What a webhook gets unless it says otherwise.
    pub const USUAL: [Topic; 7] =
        [Topic::Started, Topic::Finished, Topic::Blocked, Topic::Failed, Topic::Stalled, Topic::Done, Topic::Phase];

    pub fn of(occasion: Occasion) -> Option<Topic> {
        match occasion {
            Occasion::Blocked => Some(Topic::Blocked),
            Occasion::Failed => Some(Topic::Failed),
            Occasion::Done => Some(Topic::Done),
            Occasion::Stalled => Some(Topic::Stalled),
            Occasion::Message => Some(Topic::Message),
            Occasion::Notice => Some(Topic::Notice),
            Occasion::Waiting => None,
        }
    }

    pub fn word(self) -> &'static str {
        ["started", "finished", "blocked", "failed", "stalled", "done", "phase", "message", "notice"][self as usize]
    }
}

impl Webhook {
    /// The names of the variables that it uses.
    pub fn variables(&self) -> impl Iterator<Item = &str> {
        let texts = std::iter::once(&self.url).chain(self.headers.values());
        texts.flat_map(|text| template::placeholders(text)).filter_map(|(_, name)| name.strip_prefix("env."))
    }

    /// Its address without the parts that many services use as a password.
    pub fn label(&self) -> String {
        let Some((scheme, rest)) = self.url.split_once("://") else { return self.url.clone() };
        let authority = rest.split(['/', '?', '#']).next().unwrap_or_default();
        format!("{scheme}://{}", authority.rsplit('@').next().unwrap_or_default())
    }
}
