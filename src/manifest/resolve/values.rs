//! Values that several tables have: commands, durations, regexes and HTTP headers.

use std::time::Duration;

use ureq::http::{HeaderName, HeaderValue};

use super::Resolver;
use super::text::Scope;
use crate::base::text::one_line;
use crate::base::time::parse_duration;
use crate::manifest::diagnostic::Problem;
use crate::manifest::raw::OrFalse;
use crate::manifest::tree::{Node, Span};
use crate::model::kind::Pattern;
use crate::model::team::spec::Command;

impl Resolver<'_> {
    /// A command that is no agent's, such as a check, with its placeholders filled.
    pub fn expand_command(&mut self, command: &Command, at: Span) -> Option<Command> {
        match command {
            Command::Shell(line) if !line.trim().is_empty() => {
                Some(Command::Shell(self.expand(line, at, Scope::default())))
            }
            Command::Direct(words) if words.first().is_some_and(|program| !program.trim().is_empty()) => {
                let mut words: Vec<String> = words.iter().map(|word| self.expand(word, at, Scope::default())).collect();
                words[0] = self.rebase_program(std::mem::take(&mut words[0]), at);
                Some(Command::Direct(words))
            }
            _ => {
                self.report(Problem::new(at, "this command is empty"));
                None
            }
        }
    }

    /// The command, filled in. `None` if it is missing, `false` or empty.
    pub fn optional_command(&mut self, value: &Option<OrFalse<Command>>, at: Span) -> Option<Command> {
        self.expand_command(given_command(value)?, at)
    }

    /// The text under `key` in `table`, filled in. `None` if it is missing, `false` or empty.
    pub fn optional_text(&mut self, value: &Option<OrFalse<String>>, table: &Node, key: &str) -> Option<String> {
        let text = self.expand(value.as_ref()?.value()?, table.get_or_self(key).at, Scope::default());
        Some(text.trim().to_owned()).filter(|text| !text.is_empty())
    }

    /// The duration under `key` in `table`, which cannot be 0. `None` if it is missing, `false` or empty.
    pub fn period(&mut self, value: &Option<OrFalse<String>>, table: &Node, key: &str) -> Option<Duration> {
        let (text, at) = (value.as_ref()?.value().filter(|text| !text.is_empty())?, table.get_or_self(key).at);
        let period = self.duration(text, at)?;
        if period.is_zero() {
            self.report(zero_value(key, at));
        }
        Some(period)
    }

    pub fn duration(&mut self, text: &str, at: Span) -> Option<Duration> {
        match parse_duration(text) {
            Ok(duration) => Some(duration),
            Err(cause) => {
                self.report(Problem::new(at, cause));
                None
            }
        }
    }

    pub fn check_pattern(&mut self, pattern: &Pattern, at: Span) {
        if let Err(cause) = pattern.check() {
            self.report(
                Problem::new(at, format!("invalid regex: {cause}"))
                    .hint("put `\\` before a character such as ( [ . ? to match it as text"),
            );
        }
    }

    /// Reports curly quotes around a value, which YAML takes as part of it.
    pub fn check_curly_quotes(&mut self, value: &str, at: Span) {
        let source = self.diagnostics.text(at.file);
        let bare = source.get(at.range()) == Some(value) && !source[..at.range().start].ends_with(['"', '\'']);
        if bare && value.starts_with(['“', '‘', '„']) && value.ends_with(['”', '’', '“']) {
            self.report(
                Problem::new(at, "this value is wrapped in curly quotes").hint("use straight ones, \" or ', around it"),
            );
        }
    }

    pub fn check_header_name(&mut self, name: &str, at: Span) -> bool {
        let is_valid = name.parse::<HeaderName>().is_ok();
        if !is_valid {
            self.report(Problem::new(at, format!("`{}` is no valid header name", one_line(name, 80))));
        }
        is_valid
    }

    pub fn check_header_value(&mut self, value: &str, at: Span) {
        if value.parse::<HeaderValue>().is_err() {
            self.report(Problem::new(at, "a header can hold only printable ASCII, on one line"));
        }
    }
}

/// The command, unless it is missing, `false` or empty.
pub fn given_command(value: &Option<OrFalse<Command>>) -> Option<&Command> {
    value.as_ref()?.value().filter(|command| match command {
        Command::Shell(line) => !line.is_empty(),
        Command::Direct(words) => !words.is_empty(),
    })
}

/// The error for a key that is 0 and cannot be.
pub fn zero_value(key: &str, at: Span) -> Problem {
    Problem::new(at, format!("`{key}` must be more than 0"))
}
