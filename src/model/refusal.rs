//! Why a model did not answer a turn.

use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

use super::kind::Pattern;
use crate::base::time::Time;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Refusal {
    /// In the program's words.
    pub message: String,
    pub cause: RefusalCause,
    /// The time of its record. `None` for one that only the screen shows, in a turn that has not ended.
    pub recorded_at: Option<Time>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum RefusalCause {
    Login,
    /// The account's plan, quota or credit is used up.
    Limit(Limit),
    /// A rate limit, an overload or a broken connection. A later try may work.
    Passing,
    /// The same request would fail again.
    Other,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Limit {
    pub resets_at: Option<Time>,
    /// The account's other models still work.
    pub is_for_model: bool,
}

impl RefusalCause {
    /// For an error whose record has only words.
    pub fn of_words(message: &str) -> RefusalCause {
        static LOGIN: LazyLock<Pattern> = LazyLock::new(|| {
            Pattern::new(
                r"(?i-u)\b40[13]\b|/login|not logged in|unauthori[sz]ed|unauthenticated|authentication|api[ _-]?key|missing environment variable",
            )
        });
        static PASSING: LazyLock<Pattern> = LazyLock::new(|| {
            Pattern::new(
                r"(?i-u)\b(?:408|429|5[0-2][0-9])\b|overload|rate[ _-]?limit|high demand|at capacity|timed? ?out|connect|fetch failed|econnre",
            )
        });
        if LOGIN.is_match(message) {
            RefusalCause::Login
        } else if PASSING.is_match(message) {
            RefusalCause::Passing
        } else {
            RefusalCause::Other
        }
    }

    /// By the HTTP status, where a record has that.
    pub fn of_status(status: Option<u64>, message: &str) -> RefusalCause {
        match (status, RefusalCause::of_words(message)) {
            (Some(408 | 429 | 500..), _) => RefusalCause::Passing,
            (Some(_), RefusalCause::Passing) => RefusalCause::Other,
            (_, cause) => cause,
        }
    }
}

impl Refusal {
    pub fn on_screen(message: String, cause: RefusalCause) -> Refusal {
        Refusal { message, cause, recorded_at: None }
    }

    pub fn is_login(&self) -> bool {
        self.cause == RefusalCause::Login
    }

    /// Whether the program keeps the turn open while it waits at a dialog or between retries. Such a turn has no work
    /// to lose.
    pub fn holds_turn_open(&self) -> bool {
        self.recorded_at.is_none() && matches!(self.cause, RefusalCause::Limit(_) | RefusalCause::Passing)
    }
}
