//! The list of secrets, and the text that has been through it.
//!
//! Whatever shows, stores or posts text takes a `Redacted`, and only `Secrets` makes one.

mod search;
#[cfg(test)]
mod tests;
pub mod variables;

use std::fmt;
use std::ops::Deref;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::kind::Pattern;

const SECRET: &str = "[secret]";
const PRIVATE_LINK: &str = "[private link]";
/// What stands for a whole text while the list cannot be read.
pub const WITHHELD: &str = "[withheld: the team's list of secrets cannot be read; `ensemble apply` restores it]";

const LINK: &str = concat!(
    r"(?i-u:(?:https?://)?(?:www\.)?\b(?:claude\.(?:ai|com)/(?:chat|code|share|project)|(?:chatgpt|chat\.openai)\.com/",
    r"(?:c|g|s|share|codex/tasks)|gemini\.google\.com/(?:u/\d+/)?(?:app|share)|g\.co/gemini/share|",
    r"aistudio\.google\.com/(?:u/\d+/)?(?:app/)?prompts|(?:opencode|opncd)\.ai/(?:s|share))/[\w./?=&%#~+-]*[\w/-])"
);

/// The JSON fields that hold names, states and times. Programs compare these, so they stay as they are even if some
/// variable has the same value.
const NAME_FIELDS: [&str; 15] = [
    "agent", "agents", "began", "ending", "event", "from", "id", "kind", "name", "outcome", "pane", "phase", "state",
    "team", "time",
];

/// The longest line that is quoted from a screen, in characters.
const LONGEST_QUOTE: usize = 400;

/// Text without secrets. One that is deserialized was redacted before it was stored, or on the host that sent it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(transparent)]
#[schemars(inline, description = "")]
pub struct Redacted(String);

impl Redacted {
    pub fn is_withheld(&self) -> bool {
        self.0 == WITHHELD
    }

    pub fn split_lines(&self) -> impl DoubleEndedIterator<Item = Redacted> {
        self.0.lines().map(|line| Redacted(line.to_owned()))
    }

    /// The last lines that are not blank, none of them very long.
    pub fn last_lines(&self, count: usize) -> Vec<Redacted> {
        let lines = self.0.lines().rev().filter(|line| !line.trim().is_empty()).take(count);
        let mut last: Vec<Redacted> = lines.map(|line| Redacted(line.chars().take(LONGEST_QUOTE).collect())).collect();
        last.reverse();
        last
    }
}

impl Deref for Redacted {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl PartialEq<&str> for Redacted {
    fn eq(&self, other: &&str) -> bool {
        self.0 == *other
    }
}

impl fmt::Display for Redacted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl From<Redacted> for String {
    fn from(text: Redacted) -> String {
        text.0
    }
}

/// The values to hide. It has no `Debug`, so that it cannot end up in a log.
#[derive(Clone)]
pub struct Secrets {
    /// `None` if the list could not be read.
    values: Option<Vec<String>>,
    hides_links: bool,
}

impl Secrets {
    pub fn new(values: impl IntoIterator<Item = String>) -> Secrets {
        let mut values: Vec<String> = values.into_iter().filter(|value| !value.is_empty()).collect();
        values.sort();
        values.dedup();
        Secrets { values: Some(values), hides_links: false }
    }

    /// A list that could not be read. It withholds every text.
    pub fn unknown() -> Secrets {
        Secrets { values: None, hides_links: false }
    }

    pub fn is_known(&self) -> bool {
        self.values.is_some()
    }

    /// The values of both lists. It is unknown if either is.
    pub fn and(self, other: Secrets) -> Secrets {
        let both = self.values.zip(other.values).map(|(own, other)| own.into_iter().chain(other));
        Secrets { hides_links: self.hides_links || other.hides_links, ..both.map_or(Secrets::unknown(), Secrets::new) }
    }

    /// For text that leaves the machine. It also loses links to conversations with agents, which may open for anyone.
    pub fn and_links(self) -> Secrets {
        Secrets { hides_links: true, ..self }
    }

    pub fn redact(&self, text: &str) -> Redacted {
        let mut text = match &self.values {
            _ if text.is_empty() => return Redacted::default(),
            Some(values) if text != WITHHELD => search::replace(text, values, SECRET),
            _ => return Redacted(WITHHELD.to_owned()),
        };
        if self.hides_links && text.contains('/') {
            for link in Pattern::new(LINK).matches(&text).into_iter().rev() {
                text.replace_range(link, PRIVATE_LINK);
            }
        }
        Redacted(text)
    }

    /// A screen may begin with the last rows of a secret whose first has scrolled away.
    pub fn redact_screen(&self, screen: &str) -> Redacted {
        match search::cut_off_start(screen, self.values.as_deref().unwrap_or_default()) {
            Some(start) => self.redact(&[&screen[..start.start], SECRET, &screen[start.end..]].concat()),
            None => self.redact(screen),
        }
    }

    /// A document on one line, with every string redacted but those of the fields for names.
    pub fn redact_json(&self, document: &impl Serialize) -> Redacted {
        Redacted(self.redacted_value(document).to_string())
    }

    /// Like `redact_json`, indented.
    pub fn redact_pretty_json(&self, document: &impl Serialize) -> Redacted {
        Redacted(format!("{:#}", self.redacted_value(document)))
    }

    fn redacted_value(&self, document: &impl Serialize) -> Value {
        let mut value = serde_json::to_value(document).unwrap_or_default();
        self.redact_strings(&mut value, false);
        value
    }

    fn redact_strings(&self, value: &mut Value, is_name: bool) {
        match value {
            Value::String(text) if !is_name => *text = self.redact(text).0,
            Value::Array(items) => items.iter_mut().for_each(|item| self.redact_strings(item, is_name)),
            Value::Object(fields) => {
                for (key, field) in fields {
                    self.redact_strings(field, NAME_FIELDS.contains(&key.as_str()));
                }
            }
            _ => {}
        }
    }
}
