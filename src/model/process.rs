//! A process as the system describes it. It is known by its pid and start time together, never by its pid alone.

use std::fmt;

use nix::sys::signal::Signal;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ProcessId {
    pub pid: i32,
    /// In the system's own unit. Comparable only within one `boot`.
    pub started: u64,
    pub boot: u64,
}

#[derive(Clone, Debug)]
pub struct Process {
    pub id: ProcessId,
    pub parent: i32,
    pub session: i32,
    pub name: String,
    /// For a zombie, how it ended.
    pub ending: Option<Ending>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Ending {
    Status(i32),
    Signal(i32),
    Unknown,
}

impl Ending {
    /// From a signal's number or name, as tmux gives it.
    pub fn by_signal(signal: &str) -> Ending {
        let named = || format!("SIG{}", signal.to_uppercase()).parse::<Signal>().ok().map(|signal| signal as i32);
        signal.parse().ok().or_else(named).map_or(Ending::Unknown, Ending::Signal)
    }

    pub fn is_ctrl_c(self) -> bool {
        matches!(self, Ending::Signal(libc::SIGINT) | Ending::Status(130))
    }
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Ending::Status(status) => write!(f, "exited with status {status}"),
            Ending::Signal(number) => match Signal::try_from(number) {
                Ok(signal) => write!(f, "was ended by signal {number} ({signal})"),
                Err(_) => write!(f, "was ended by signal {number}"),
            },
            Ending::Unknown => f.write_str("ended"),
        }
    }
}

/// The processes that came from one launch, and how to find them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Family {
    /// The pane's own process.
    pub root: Option<ProcessId>,
    /// The start of its processes' marker: `TEAM-ID/` or `TEAM-ID/LAUNCH-ID`.
    pub marker: String,
    /// Members that were listed earlier. Once the root has ended, nothing else may tie them to it.
    pub members: Vec<ProcessId>,
    /// The id of its conversation, which Claude can move into a daemon that is no member.
    pub conversation: Option<String>,
}

impl Family {
    pub fn marked(marker: String) -> Family {
        Family { root: None, marker, members: Vec::new(), conversation: None }
    }
}
