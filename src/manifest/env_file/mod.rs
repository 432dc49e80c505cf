//! `.env` files, read as Docker Compose and the dotenv libraries read them. No message quotes a value.
//!
//! The dotenvy crate does not fit: it drops unknown names, refuses a bare `KEY` and quotes the line in its errors.

mod expand;
mod syntax;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};

use super::MAX_PROMPT;
use expand::Expansion;
use syntax::Value;

pub use syntax::{Entry, is_variable_name, parse};

/// An error or a warning.
#[derive(Clone, Debug, PartialEq)]
pub struct Finding {
    pub line: usize,
    pub cause: String,
}

/// What one or more files declare.
#[derive(Default)]
pub struct Variables {
    pub values: BTreeMap<String, String>,
    /// The values that have a `$` or a `\`, as they were read by releases that expanded nothing. With these, an upgrade
    /// recognises the specs of agents that already run.
    pub unexpanded: BTreeMap<String, String>,
}

impl Variables {
    /// Adds a file's entries, and returns its warnings. A name is looked for among the earlier entries, then in
    /// `environment`.
    pub fn add<'a>(
        &mut self,
        entries: impl IntoIterator<Item = &'a Entry>,
        environment: &BTreeMap<OsString, OsString>,
    ) -> Result<Vec<Finding>, Finding> {
        let (mut warnings, mut bytes_left) = (Vec::new(), MAX_PROMPT);
        for Entry { line, key, value } in entries {
            let finding = |cause| Finding { line: *line, cause };
            let lookup = |name: &str| match (self.values.get(name), environment.get(OsStr::new(name))) {
                (Some(value), _) => Ok(Some(value.as_str())),
                (None, Some(value)) => value.to_str().map(Some).ok_or(format!("the value of {name} is not UTF-8")),
                (None, None) => Ok(None),
            };
            let mut expansion = Expansion::new(&lookup, bytes_left);
            let (text, unexpanded) = match value {
                Value::Inherited if self.values.contains_key(key) => continue,
                Value::Inherited => match lookup(key).map_err(finding)? {
                    Some(text) => (text.to_owned(), None),
                    None => continue,
                },
                Value::SingleQuoted(text) => (text.clone(), Some(text.clone())),
                Value::Unquoted(text) => (expansion.unquoted(text).map_err(finding)?, Some(text.clone())),
                Value::DoubleQuoted(text) => {
                    (expansion.double_quoted(text).map_err(finding)?, Some(expand::without_expansion(text)))
                }
            };
            warnings.extend(expansion.warnings(key).map(finding));
            bytes_left = bytes_left.saturating_sub(text.len());
            self.values.insert(key.clone(), text);
            match unexpanded.filter(|text| text.contains(['$', '\\'])) {
                Some(text) => self.unexpanded.insert(key.clone(), text),
                None => self.unexpanded.remove(key),
            };
        }
        Ok(warnings)
    }
}
