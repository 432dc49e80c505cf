//! How one key differs between two versions of a team.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use schemars::JsonSchema;
use serde::Serialize;

use super::role::ContentId;
use crate::base::text::one_line;

/// One key whose value differs.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Change {
    pub key: String,
    #[serde(flatten)]
    pub edit: Edit,
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(untagged)]
pub enum Edit {
    Shown {
        from: Option<String>,
        to: Option<String>,
    },
    /// For a value that may be secret, and for a text that is shown as a diff.
    Hidden {
        change: Hidden,
        #[serde(skip)]
        texts: [Option<ContentId>; 2],
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Hidden {
    Added,
    Changed,
    Removed,
}

impl Change {
    /// For a key of an agent that is new.
    pub fn as_new(&self) -> String {
        match &self.edit {
            Edit::Shown { to, .. } => one_line(&format!("{}: {}", self.key, to.as_deref().unwrap_or_default()), 2000),
            Edit::Hidden { .. } => one_line(&self.key, 200),
        }
    }

    pub fn hidden<T: PartialEq>(key: String, from: Option<T>, to: Option<T>) -> Option<Change> {
        let change = match (from, to) {
            (None, Some(_)) => Hidden::Added,
            (Some(_), None) => Hidden::Removed,
            (Some(from), Some(to)) if from != to => Hidden::Changed,
            _ => return None,
        };
        Some(Change { key, edit: Edit::Hidden { change, texts: [None, None] } })
    }

    pub fn of_content(key: String, from: Option<&ContentId>, to: Option<&ContentId>) -> Option<Change> {
        let mut change = Change::hidden(key, from, to)?;
        if let Edit::Hidden { texts, .. } = &mut change.edit {
            *texts = [from.cloned(), to.cloned()];
        }
        Some(change)
    }

    pub fn without_values(self) -> Option<Change> {
        match self.edit {
            Edit::Shown { from, to } => Change::hidden(self.key, from, to),
            Edit::Hidden { .. } => Some(self),
        }
    }

    pub fn shown(key: &str, from: Option<String>, to: Option<String>) -> Option<Change> {
        (from != to).then(|| Change { key: key.to_owned(), edit: Edit::Shown { from, to } })
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let colon = if matches!(self.edit, Edit::Shown { .. }) { ":" } else { "" };
        write!(f, "{}{colon} {}", one_line(&self.key, 200), self.edit)
    }
}

impl fmt::Display for Edit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Edit::Shown { from, to } => {
                // Long values are cut, so skip what they share: the difference must stay in view.
                let pairs = from.iter().zip(to).flat_map(|(from, to)| from.chars().zip(to.chars()));
                let shared = pairs.take_while(|(a, b)| a == b).count();
                let skip = if shared > 80 { shared - 30 } else { 0 };
                let show = |value: &Option<String>| match value {
                    None => "(unset)".to_owned(),
                    Some(text) if skip == 0 => one_line(text, 160),
                    Some(text) => format!("…{}", one_line(&text.chars().skip(skip).collect::<String>(), 160)),
                };
                write!(f, "{} -> {}", show(from), show(to))
            }
            Edit::Hidden { change: Hidden::Added, .. } => f.write_str("added"),
            Edit::Hidden { change: Hidden::Changed, .. } => f.write_str("changed"),
            Edit::Hidden { change: Hidden::Removed, .. } => f.write_str("removed"),
        }
    }
}

/// Each key of either table, with its value in both.
pub fn paired<'a, K: Ord, V>(
    old: &'a BTreeMap<K, V>,
    new: &'a BTreeMap<K, V>,
) -> impl Iterator<Item = (&'a K, Option<&'a V>, Option<&'a V>)> {
    let keys: BTreeSet<&K> = old.keys().chain(new.keys()).collect();
    keys.into_iter().map(|key| (key, old.get(key), new.get(key)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_change_shows_the_part_that_differs() {
        let value = |end: &str| Some(format!("{} {end}", "x".repeat(500)));
        let text = Change::shown("command", value("old"), value("new")).unwrap().to_string();
        assert!(text.contains(" old -> ") && text.ends_with(" new") && text.len() < 120, "{text}");
    }
}
