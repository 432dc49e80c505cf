//! The runs that last a night: a team whose accounts meet limits and errors, and whose budget runs out.

mod accounts;
mod manifest;
mod scenario;

use std::collections::{BTreeMap, BTreeSet};

pub use scenario::run;

use accounts::{Halt, Wall};
use manifest::Settings;

/// What is true of the night. Only a night's world has one.
pub struct Night {
    settings: Settings,
    /// The newest limit or error of each account.
    walls: BTreeMap<String, Wall>,
    /// When each answer was served.
    answers: Vec<i64>,
    /// The agents whose turn was ended for them, and that have taken no prompt since.
    halts: BTreeMap<String, Halt>,
    /// The processes whose newest prompt has had no answer.
    unanswered: BTreeSet<i32>,
    /// The agents that have been refused since their last answer.
    refused: BTreeSet<i32>,
    /// The messages that each conversation has taken, and that no model has had since.
    awaiting_answer: BTreeMap<String, BTreeSet<String>>,
    /// How many more requests each process's turn takes.
    requests_left: BTreeMap<i32, u8>,
    /// How many waits ensemble has begun.
    waits: u32,
    /// Every message that was stored, with its recipient.
    sent: Vec<(String, String)>,
}
