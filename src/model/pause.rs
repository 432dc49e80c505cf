//! Why an agent starts no turn for now, and the turn that it is to go on with afterwards.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::base::time::Time;

/// How many past pauses of an agent are remembered one by one.
const MOST_SPANS: usize = 64;

/// Why nothing is pasted to an agent for now. It is not stored, but derived in each observation.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pause {
    /// Its account is at a usage limit, until `until`. It is looked at again at `ends`.
    Limit { until: Time, ends: Time, is_reset_known: bool },
    /// A passing error is tried again then.
    Retry(Time),
    /// A budget is spent. A sliding window has room again at that time.
    Budget(Option<Time>),
}

/// A turn that did not come to its own end, and is to be taken up again.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Halt {
    pub at: Time,
    pub cause: HaltCause,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum HaltCause {
    /// It goes on only with `on_limit = "wait"`.
    Limit,
    Passing,
    Budget,
    /// Another role has taken its work over.
    Handover,
    /// A person has asked for it to go on.
    Asked,
}

/// The times in which an agent could not work, oldest first. No timeout counts them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LostTime {
    past: Vec<(Time, Time)>,
    open: Option<Time>,
}

impl Pause {
    /// `None` if only a person can end it.
    pub fn ends(self) -> Option<Time> {
        match self {
            Pause::Limit { ends, .. } | Pause::Retry(ends) => Some(ends),
            Pause::Budget(ends) => ends,
        }
    }

    pub fn is_budget(self) -> bool {
        matches!(self, Pause::Budget(_))
    }
}

impl fmt::Display for Pause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Pause::Limit { until, is_reset_known: true, .. } => {
                write!(f, "its account is at a usage limit until {until}")
            }
            Pause::Limit { until, .. } => {
                write!(f, "its account is at a usage limit with no known reset, and is not tried before {until}")
            }
            Pause::Retry(at) => write!(f, "its last turn met a passing error, and is tried again at {at}"),
            Pause::Budget(_) => f.write_str("its budget is spent"),
        }
    }
}

impl LostTime {
    pub fn is_open(&self) -> bool {
        self.open.is_some()
    }

    pub fn begin(&mut self, at: Time) {
        self.open.get_or_insert(at);
    }

    pub fn end(&mut self, at: Time) {
        self.past.extend(self.open.take().map(|began| (began.min(at), at)));
        if let [first, second, ..] = self.past[..]
            && self.past.len() > MOST_SPANS
        {
            self.past.splice(..2, [(first.0, second.1)]);
        }
    }

    /// `since` is when it began to lose time, if that has not been noted yet.
    pub fn spans(&self, since: Option<Time>, now: Time) -> impl Iterator<Item = (Time, Time)> {
        self.past.iter().copied().chain(self.open.or(since).map(|at| (at, now)))
    }

    pub fn last_end(&self) -> Option<Time> {
        self.past.last().map(|(_, end)| *end)
    }
}
