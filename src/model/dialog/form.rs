//! The rows and the text field of a dialog of claude, codex or gemini, and the next key that answers it.

use serde::{Deserialize, Serialize};

use super::Pick;
use super::keyed::KeyStage;
use crate::model::kind::echo::{Pasted, typed};

/// Codex opens its text field from this row, with Tab.
pub const CODEX_OTHER: &str = "None of the above";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Form {
    /// Those that the screen shows. A list may scroll.
    pub rows: Vec<Row>,
    pub selected: Option<Selected>,
    /// A row's number picks it at once. In other lists a number may only move the selection.
    pub takes_digits: bool,
    pub takes_text: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Row {
    pub number: usize,
    pub label: String,
    /// `Some` in a list that takes several.
    pub is_ticked: Option<bool>,
    pub is_field: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Selected {
    Row(usize),
    /// The text field, with what has been typed there.
    Field(String),
    /// The row that submits a list which takes several.
    Submit,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Stroke {
    /// Keys, by tmux's names.
    Keys(Vec<String>),
    Paste(String),
    /// A text and the keys that submit it, for a dialog whose field cannot be read.
    Line(String, Vec<String>),
    /// Nothing is typed. The hook of this request gives the answer.
    Approve(String),
}

impl Stroke {
    pub fn key(name: impl ToString) -> Stroke {
        Stroke::Keys(vec![name.to_string()])
    }
}

/// What a form needs next for an answer.
#[derive(Debug, PartialEq)]
pub enum Next {
    Type(Stroke, KeyStage),
    /// The screen has yet to show what was pasted.
    Wait,
    /// A person has ticked a box or typed in the field, and the answer would be mixed with that.
    InUse,
}

impl Form {
    pub fn takes_several(&self) -> bool {
        self.rows.iter().any(|row| row.is_ticked.is_some())
    }

    /// `is_filled` says that this answer has ticked its box, or pasted its text.
    pub fn next(&self, pick: &Pick, is_filled: bool) -> Next {
        let stage = if is_filled { KeyStage::Filled } else { KeyStage::Moving };
        let (press, submit) =
            (|key: &str| Next::Type(Stroke::key(key), stage), || Next::Type(Stroke::key("Enter"), KeyStage::Answered));
        let is_on_other =
            |at: usize| self.rows.iter().any(|row| row.number == at && row.label.starts_with(CODEX_OTHER));
        let is_on_field = |at: usize| self.rows.iter().any(|row| row.number == at && row.is_field);
        match (pick, &self.selected) {
            (Pick::Refuse, _) => Next::Type(Stroke::key("Escape"), KeyStage::Refused),
            (Pick::Text(text), Some(Selected::Field(shown))) if is_filled && !holds(shown, text) => Next::Wait,
            (_, Some(Selected::Submit)) if is_filled => submit(),
            _ if is_filled && self.takes_several() => press("Down"),
            (Pick::Text(_), Some(Selected::Field(_))) if is_filled => submit(),
            _ if is_filled => Next::Wait,
            _ if self.rows.iter().any(|row| row.is_ticked == Some(true)) => Next::InUse,

            (Pick::Text(text), Some(Selected::Field(shown))) if shown.is_empty() => {
                Next::Type(Stroke::Paste(text.clone()), KeyStage::Filled)
            }
            (Pick::Text(_), Some(Selected::Field(_))) => Next::InUse,
            (Pick::Text(_), Some(Selected::Row(at))) if is_on_other(*at) => press("Tab"),
            // Gemini opens the field one frame after its row is selected.
            (Pick::Text(_), Some(Selected::Row(at))) if is_on_field(*at) => Next::Wait,
            (Pick::Text(_), Some(Selected::Row(_))) => press("Down"),
            // In the field, a digit would be text.
            (_, Some(Selected::Field(_) | Selected::Submit)) => press("Up"),

            (Pick::Row(number), _) if self.takes_several() => Next::Type(Stroke::key(number), KeyStage::Filled),
            (Pick::Row(number @ ..10), _) if self.takes_digits => Next::Type(Stroke::key(number), KeyStage::Answered),
            (Pick::Row(number), Some(Selected::Row(at))) if at == number => submit(),
            (Pick::Row(number), Some(Selected::Row(at))) => press(if at < number { "Down" } else { "Up" }),
            _ => Next::Wait,
        }
    }
}

/// Whether a field shows that text, its end, or a stand-in for it.
fn holds(shown: &str, text: &str) -> bool {
    !shown.is_empty() && (typed(shown) == typed(text) || Pasted(text).is_all_of(shown))
}
