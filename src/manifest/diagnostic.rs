//! Problems in a manifest, gathered and then shown with their source lines.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};

use super::tree::{Node, Span, Value};
use crate::base::digest::digest;
use crate::base::error::{Detail, Error};
use crate::base::text::{count, one_line};

/// More than anyone reads. It also bounds the time that a hostile file can take.
const MAX_SHOWN: usize = 100;

pub struct Problem {
    pub at: Span,
    pub message: String,
    pub help: Option<String>,
    pub is_warning: bool,
}

impl Problem {
    pub fn new(at: Span, message: impl Into<String>) -> Self {
        Self { at, message: message.into(), help: None, is_warning: false }
    }

    /// Such as "unknown role `x`".
    pub fn unknown(at: Span, noun: &str, name: &str) -> Self {
        Self::new(at, format!("unknown {noun} `{}`", one_line(name, 80)))
    }

    pub fn into_warning(self) -> Self {
        self.warning_if(true)
    }

    pub fn warning_if(self, is_warning: bool) -> Self {
        Self { is_warning, ..self }
    }

    /// Adds the next step, if there is one.
    pub fn help(self, help: impl Into<Option<String>>) -> Self {
        Self { help: help.into(), ..self }
    }

    /// `help` for a fixed text.
    pub fn hint(self, help: &str) -> Self {
        self.help(help.to_owned())
    }
}

/// A file that problems can point into.
struct Source {
    path: PathBuf,
    display_name: String,
    text: String,
}

#[derive(Default)]
pub struct Diagnostics {
    sources: Vec<Source>,
    problems: Vec<Problem>,
    /// A default, or an agent with `count`, raises the same problem for each agent. It is shown once.
    reported: HashSet<(Span, String)>,
}

impl Diagnostics {
    /// Returns the number by which a `Span` refers to the file.
    pub fn add_source(&mut self, path: &Path, display_name: String, text: String) -> u32 {
        self.sources.push(Source { path: path.to_owned(), display_name, text });
        u32::try_from(self.sources.len() - 1).unwrap_or(u32::MAX)
    }

    pub fn text(&self, file: u32) -> &str {
        self.sources.get(file as usize).map_or("", |source| &source.text)
    }

    fn display_name(&self, file: u32) -> &str {
        self.sources.get(file as usize).map_or("", |source| &source.display_name)
    }

    /// Every file that was read, with a hash of its text.
    pub fn sources(&self) -> Vec<(PathBuf, String)> {
        self.sources.iter().map(|source| (source.path.clone(), digest([&source.text]))).collect()
    }

    /// `FILE:LINE`.
    pub fn place(&self, at: Span) -> String {
        let before = self.text(at.file).as_bytes().get(..at.range().start).unwrap_or_default();
        format!("{}:{}", self.display_name(at.file), 1 + memchr::memchr_iter(b'\n', before).count())
    }

    /// Where `needle` is written inside `at`, else `at`.
    pub fn narrow(&self, at: Span, needle: &str) -> Span {
        let found = self.text(at.file).get(at.range()).and_then(|text| text.find(needle));
        found.map_or(at, |offset| {
            Span::new(at.file, at.range().start + offset..at.range().start + offset + needle.len())
        })
    }

    /// Whether further problems would be dropped, so that there is no use in looking for them.
    pub fn is_full(&self) -> bool {
        self.problems.len() >= MAX_SHOWN && self.has_errors()
    }

    pub fn push(&mut self, problem: Problem) {
        let has_room = if problem.is_warning { self.problems.len() < MAX_SHOWN / 2 } else { !self.is_full() };
        if has_room && self.reported.insert((problem.at, problem.message.clone())) {
            self.problems.push(problem);
        }
    }

    pub fn has_errors(&self) -> bool {
        self.problems.iter().any(|problem| !problem.is_warning)
    }

    /// Whether a key of this table was refused. If so, a key that seems to be missing need not be reported too.
    pub fn has_error_in(&self, table: &Node) -> bool {
        let Value::Table(keys) = &table.value else { return false };
        keys.values()
            .any(|key| self.problems.iter().any(|p| !p.is_warning && (key.key_at == p.at || key.has_value_at(p.at))))
    }

    pub fn to_error(&self) -> Error {
        let errors: Vec<&Problem> = self.problems.iter().filter(|problem| !problem.is_warning).collect();
        let file = errors.first().map(|first| first.at.file).filter(|&file| errors.iter().all(|it| it.at.file == file));
        let name = self.display_name(file.unwrap_or(0));
        let at_least = if self.is_full() { "at least " } else { "" };
        let mut message = format!("{name} has {at_least}{}", count(errors.len(), "problem"));
        if let [only] = errors[..] {
            message += &format!(": {}", one_line(&only.message, 200));
        }
        Error { detail: self.render().map(Box::new), ..Error::usage(message) }
    }

    /// In the order of the files, with colours that the output stream strips if it must.
    pub fn render(&self) -> Option<Detail> {
        let mut problems: Vec<&Problem> = self.problems.iter().collect();
        problems.sort_by_key(|problem| problem.at);
        let (texts, json): (String, Vec<_>) = problems.into_iter().map(|problem| self.render_one(problem)).unzip();
        (!json.is_empty()).then_some(Detail { text: texts, json })
    }

    fn render_one(&self, problem: &Problem) -> (String, serde_json::Value) {
        let text = self.text(problem.at.file);
        let name = self.display_name(problem.at.file);
        let start = text.floor_char_boundary(problem.at.range().start.min(text.trim_end_matches('\n').len()));
        let line_start = text[..start].rfind('\n').map_or(0, |at| at + 1);
        let line_end = text[start..].find('\n').map_or(text.len(), |at| start + at);
        let line_end = text.floor_char_boundary(line_end.min(start + 400));
        let end = text.floor_char_boundary(problem.at.range().end).clamp(start, line_end);
        let line = 1 + memchr::memchr_iter(b'\n', &text.as_bytes()[..line_start]).count();

        let column = 1 + text[line_start..start].chars().count();
        let json = serde_json::json!({
            "level": if problem.is_warning { "warning" } else { "error" },
            "file": name,
            "line": line,
            "column": column,
            "message": problem.message,
            "help": problem.help,
        });

        let level = if problem.is_warning { Level::WARNING } else { Level::ERROR };
        let mut group = annotate_snippets::Group::with_title(level.primary_title(one_line(&problem.message, 400)));
        if start - line_start > 2000 {
            group = group.element(annotate_snippets::Origin::path(name).line(line).char_column(column));
        } else {
            let mark = AnnotationKind::Primary.span(start - line_start..end - line_start);
            group = group
                .element(Snippet::source(&text[line_start..line_end]).path(name).line_start(line).annotation(mark));
        }
        if let Some(help) = &problem.help {
            group = group.element(Level::HELP.message(one_line(help, 400)));
        }
        (Renderer::styled().render(&[group]) + "\n\n", json)
    }
}

/// The usual reasons why a line that looks right does not parse.
pub fn lookalike_help(line: &str) -> Option<String> {
    let help = if line.contains(['“', '”', '‘', '’', '„', '«', '»']) {
        "this line has curly quotes; use straight ones, \" or '"
    } else if line.contains(['\u{a0}', '\u{200b}', '\u{feff}', '\u{3000}', '\u{202f}', '\u{2009}']) {
        "this line has a non-breaking or invisible space; type it again with plain spaces"
    } else if ["<<<<<<<", "=======", ">>>>>>>"].iter().any(|marker| line.starts_with(marker)) {
        "this is a marker of a merge conflict; resolve the conflict"
    } else if line.starts_with("```") {
        "this is a Markdown code fence; remove it"
    } else {
        return None;
    };
    Some(help.to_owned())
}

pub fn line_at(text: &str, offset: usize) -> &str {
    let bytes = text.as_bytes();
    let offset = offset.min(text.len());
    let start = memchr::memrchr(b'\n', &bytes[..offset]).map_or(0, |at| at + 1);
    &text[start..memchr::memchr(b'\n', &bytes[offset..]).map_or(text.len(), |at| offset + at)]
}
