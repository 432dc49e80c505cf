//! The list of what was not carried over, and the readers of values that add to it.

use std::collections::BTreeSet;
use std::fmt;

use serde::Serialize;

use super::document::{Node, Table, Value};
use crate::base::text::{one_line, with_visible_controls};

/// Stands for an ERB tag in the parsed file. A value that holds it is left out; the tag's line has a note.
pub const UNEVALUATED: char = '\u{e000}';

/// Something in the source file that the manifest lacks, or has in another form.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Note {
    pub line: usize,
    /// What the source says.
    pub text: String,
    pub reason: String,
}

impl fmt::Display for Note {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "line {}: `{}`: {}", self.line, self.text, self.reason)
    }
}

/// In the order of the source's lines, and each once.
#[derive(Default)]
pub struct Notes(pub BTreeSet<Note>);

impl Notes {
    pub fn add(&mut self, line: usize, text: impl fmt::Display, reason: impl fmt::Display) {
        let shown = |text: String| with_visible_controls(&one_line(&text.replace(UNEVALUATED, "<%= … %>"), 400));
        self.0.insert(Note { line, text: shown(text.to_string()), reason: shown(reason.to_string()) });
    }

    /// Lists the keys that nothing has taken.
    pub fn add_rest(&mut self, table: Table) {
        for (key, node) in table.0 {
            if !matches!(node.value, Value::Null) {
                self.add(node.line, format!("{key}: {node}"), reason_for(&key));
            }
        }
    }

    pub fn text(&mut self, node: &Node) -> Option<String> {
        match &node.value {
            Value::Null => return None,
            Value::Text(text) if text.contains(UNEVALUATED) => return None,
            Value::Text(text) if text.contains('\0') => self.add(node.line, node, "no program can be given a NUL"),
            Value::Text(text) => return Some(text.clone()),
            _ => self.add(node.line, node, "text was expected here; in YAML, put text that holds `: ` in quotes"),
        }
        None
    }

    pub fn take_text(&mut self, table: &mut Table, key: &str) -> Option<Located> {
        let node = table.take(key)?;
        Some(Located { line: node.line, text: self.text(&node).filter(|text| !text.is_empty())? })
    }

    /// One text, or a list of them, without the blank ones.
    pub fn texts(&mut self, node: Option<Node>) -> Vec<Located> {
        let items = node.map(Node::into_items).unwrap_or_default();
        let texts = items.iter().filter_map(|item| Some(Located { line: item.line, text: self.text(item)? }));
        texts.filter(|item| !item.text.trim().is_empty()).collect()
    }

    pub fn table(&mut self, node: Node) -> Option<Table> {
        match node.value {
            Value::Table(table) => Some(table),
            Value::Null => Some(Table::default()),
            _ => {
                self.add(node.line, &node, "keys with values were expected here");
                None
            }
        }
    }
}

/// Text from the source file.
#[derive(Clone)]
pub struct Located {
    pub line: usize,
    pub text: String,
}

fn reason_for(key: &str) -> &'static str {
    match key {
        "pre" | "before_script" | "on_project_start" | "on_project_first_start" | "on_project_restart" => {
            "a team has no start hook; run it before `ensemble apply`, or make it an agent that the others name in `after`"
        }
        "post" | "on_project_exit" | "on_project_stop" => "a team has no end hook; run it after `ensemble down`",
        "startup_window" | "startup_pane" | "focused_pane" | "focus" => {
            "the focus is not part of a team; `ensemble attach AGENT` goes to a pane"
        }
        "attach" | "tmux_detached" => "`ensemble apply` never attaches; `ensemble attach` does",
        "options" | "options_after" | "global_options" | "synchronize" | "tmux_options" | "cli_args" | "config" => {
            "a manifest sets no tmux options; put them in your tmux.conf"
        }
        "enable_pane_titles" | "pane_title_position" | "pane_title_format" => {
            "ensemble labels each pane with its agent's name and state"
        }
        "socket_path" => "[tmux] socket takes a name, not a path",
        "tmux_command" => "ensemble runs the tmux on PATH",
        "window_index" => "windows are numbered in the manifest's order",
        "suppress_history" => "commands go into the shell's history as typed",
        "plugins" => "ensemble runs no tmuxp plugins",
        _ => "it is unknown in this place, or another key outranks it",
    }
}
