//! A regex that is stored as its text and compiled on first use.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use regex::Regex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Pattern(String);

thread_local! {
    /// Records are read anew in each pass, so the compiled form is kept by text.
    static COMPILED: RefCell<HashMap<String, Result<Rc<Regex>, String>>> = RefCell::default();
}

impl Pattern {
    pub fn new(text: impl Into<String>) -> Self {
        Self(text.into())
    }

    pub fn text(&self) -> &str {
        &self.0
    }

    /// The same regex with `^` and `$` matching at every line.
    pub fn by_line(&self) -> Pattern {
        Self(format!("(?m){}", self.0))
    }

    fn compiled(&self) -> Result<Rc<Regex>, String> {
        COMPILED.with_borrow_mut(|cache| {
            if let Some(known) = cache.get(&self.0) {
                return known.clone();
            }
            let last_line =
                |error: regex::Error| error.to_string().lines().last().unwrap_or_default().replace("error: ", "");
            cache.entry(self.0.clone()).or_insert(Regex::new(&self.0).map(Rc::new).map_err(last_line)).clone()
        })
    }

    pub fn check(&self) -> Result<(), String> {
        self.compiled().map(drop)
    }

    pub fn is_match(&self, text: &str) -> bool {
        self.compiled().is_ok_and(|regex| regex.is_match(text))
    }

    /// As `is_match`, but a group named `cursor` must start in the cursor's column. Without colours, only that tells
    /// a suggestion in an input box from a draft.
    pub fn is_match_with_cursor(&self, text: &str, column: usize) -> bool {
        let Some(groups) = self.compiled().ok().and_then(|regex| regex.captures(text)) else { return false };
        groups.name("cursor").is_none_or(|group| {
            text[..group.start()].rsplit('\n').next().is_some_and(|before| before.chars().count() == column)
        })
    }

    pub fn matches(&self, text: &str) -> Vec<std::ops::Range<usize>> {
        self.compiled().map(|regex| regex.find_iter(text).map(|found| found.range()).collect()).unwrap_or_default()
    }

    pub fn first_group<'t>(&self, text: &'t str) -> Option<&'t str> {
        Some(self.compiled().ok()?.captures(text)?.get(1).map_or("", |group| group.as_str()))
    }
}

#[cfg(test)]
mod tests {
    use crate::model::kind::Kind;

    #[test]
    fn the_cursor_tells_qwens_suggestion_from_a_draft() {
        let ready = Kind::resolve("qwen", None).unwrap().ready.unwrap();
        let is_ready = |text, column| ready.is_match_with_cursor(&format!("\n────\n> {text}\n────\n  footer"), column);
        assert!(is_ready("run the tests", 2));
        assert!(!is_ready("run the tests", 6));
        assert!(!is_ready("run the tests\n   \u{200b}", 2));
    }
}
