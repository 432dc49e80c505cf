//! Valid and distinct names for windows and agents.

use std::collections::HashSet;

use super::notes::{Located, Notes};
use crate::base::names::{MAX_NAME, NAME_RULE, TeamName};

/// Leaves room for a number.
const MAX_STEM: usize = MAX_NAME - 8;

/// The nearest valid name, if `text` has anything to make one of.
pub fn valid(text: &str) -> Option<String> {
    text.contains(|c: char| c.is_ascii_alphanumeric()).then(|| TeamName::made_valid(text).to_string())
}

/// The names that are taken, in lower case: a manifest refuses two that differ only in case.
#[derive(Default)]
pub struct Names(HashSet<String>);

impl Names {
    pub fn for_agents() -> Names {
        Names(["all", "user"].map(str::to_owned).into())
    }

    /// The name that the source gives, with a note if that had to change, or else one made of `fallback`.
    pub fn claim(&mut self, given: Option<&Located>, fallback: &str, notes: &mut Notes) -> String {
        let wanted = given.and_then(|given| valid(&given.text)).unwrap_or(fallback.to_owned());
        let (mut name, mut number) = (wanted.clone(), 1);
        while !self.0.insert(name.to_lowercase()) {
            number += 1;
            name = format!("{wanted:.MAX_STEM$}-{number}");
        }
        if let Some(given) = given.filter(|given| given.text != name) {
            let cause = if given.text == wanted { "that name is taken" } else { NAME_RULE };
            notes.add(given.line, &given.text, format!("it is named `{name}`: {cause}"));
        }
        name
    }
}
