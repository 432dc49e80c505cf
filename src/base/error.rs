//! The one error type, and the exit codes of the contract.

use std::fmt;

use serde::{Deserialize, Serialize};

/// How a command ended. Later variants outrank earlier ones when several agents report.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Exit {
    Done,
    Changes,
    Unproven,
    Failed,
    Usage,
    TimedOut,
    Interrupted,
}

impl Exit {
    pub fn code(self) -> u8 {
        match self {
            Exit::Done => 0,
            Exit::Failed => 1,
            Exit::Usage => 2,
            Exit::Unproven => 3,
            Exit::Changes => 4,
            Exit::TimedOut => 124,
            Exit::Interrupted => 130,
        }
    }
}

/// What sort of failure it is, for a caller that treats some differently.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Class {
    Other,
    /// There is no such team or agent.
    Missing,
    /// The request does not fit what is there.
    Conflict,
    TooLarge,
    /// Stored state is from a newer ensemble.
    Newer,
    /// A host did not answer, or the answer came too late to act on.
    Unreachable,
}

/// What failed, why, and what to do next.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Error {
    pub exit: Exit,
    pub class: Class,
    pub message: String,
    pub hints: Vec<String>,
    #[serde(skip)]
    pub detail: Option<Box<Detail>>,
}

/// A manifest's problems, which are shown before the error's message.
#[derive(Clone, Debug)]
pub struct Detail {
    pub text: String,
    pub json: Vec<serde_json::Value>,
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    pub fn failed(message: impl Into<String>) -> Self {
        Self { exit: Exit::Failed, class: Class::Other, message: message.into(), hints: Vec::new(), detail: None }
    }

    /// Bad usage or a bad manifest. Only for errors that are raised before anything is touched.
    pub fn usage(message: impl Into<String>) -> Self {
        Self::failed(message).with_exit(Exit::Usage)
    }

    /// For what a build without that cargo feature lacks.
    pub fn left_out(feature: &str) -> Self {
        Self::usage(format!("this ensemble was built without its `{feature}` feature"))
            .hint("install it with the default features: `cargo install --locked --path .` in its source")
    }

    pub fn with_exit(self, exit: Exit) -> Self {
        Self { exit, ..self }
    }

    /// The same error, of that class.
    pub fn of(self, class: Class) -> Self {
        Self { class, ..self }
    }

    pub fn hint(mut self, hint: impl Into<String>) -> Self {
        self.hints.push(hint.into());
        self
    }

    /// As one line, for a prompt or a log.
    pub fn with_hints(&self) -> String {
        self.hints.iter().fold(self.message.clone(), |all, hint| all + "; " + hint)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

/// Names the step that a lower-level error interrupted.
pub trait Context<T> {
    fn context(self, step: impl FnOnce() -> String) -> Result<T>;
}

impl<T, E: fmt::Display> Context<T> for std::result::Result<T, E> {
    fn context(self, step: impl FnOnce() -> String) -> Result<T> {
        match self {
            Ok(value) => Ok(value),
            Err(cause) => Err(failed_step(step(), &cause)),
        }
    }
}

/// Apart from `context`, which is compiled once for each of its callers.
#[cold]
fn failed_step(step: String, cause: &dyn fmt::Display) -> Error {
    let error = Error::failed(format!("cannot {step}: {cause}"));
    if error.message.contains("No space left") || error.message.contains("disk is full") {
        error.hint("free some space on that disk, then run the command again")
    } else {
        error
    }
}
