//! What an agent's program says that it asks, by a hook or in its transcript. A screen may show only a part of it.

use serde::{Deserialize, Serialize};

use crate::base::time::Time;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Request {
    /// No other request of its launch has it.
    pub id: String,
    pub at: Time,
    pub asks: Asks,
    /// Its hook is still running, and can give the answer.
    pub is_awaited: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Asks {
    Command {
        command: String,
        reason: Option<String>,
    },
    Edit {
        files: Vec<String>,
        diff: String,
    },
    Plan(String),
    Questions(Vec<Question>),
    /// Any other tool, with its input as text if that is known.
    Tool {
        name: String,
        input: String,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Question {
    pub question: String,
    pub options: Vec<QuestionOption>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct QuestionOption {
    pub label: String,
    pub description: String,
}
