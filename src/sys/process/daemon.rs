//! The daemons that Claude Code and Codex share among all of a user's conversations.
//!
//! Whoever needs one first starts it, and all that it runs then has that starter's marker. So a marker says nothing of
//! whose work is inside.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::Variables;
use crate::base::time::Time;
use crate::model::process::Process;

/// How long before a daemon's start the request can be that caused it.
const START_MS: u64 = 10_000;

pub enum Daemon {
    /// With the folder of Claude's files. The host of a conversation's terminal counts too, since it outlives a daemon.
    Claude(PathBuf),
    Codex,
}

impl Daemon {
    pub fn of(process: &Process) -> Option<Daemon> {
        if process.session != process.id.pid {
            return None;
        }
        let arguments = super::arguments(process.id.pid);
        let has = |word: &str| arguments.iter().any(|argument| argument == word);
        let program = arguments.first()?;
        if program.contains("claude") && (has("--bg-pty-host") || arguments.get(1..3)? == ["daemon", "run"]) {
            let variables = Variables::of(process.id.pid);
            let usual = || Some(Path::new(&variables.get("HOME")?).join(".claude"));
            variables.get("CLAUDE_CONFIG_DIR").map(PathBuf::from).or_else(usual).map(Daemon::Claude)
        } else {
            (program.ends_with("codex") && (has("--managed-daemon") || has("pid-update-loop"))).then_some(Daemon::Codex)
        }
    }
}

/// Whether this process may be a Codex that works through the daemon.
pub fn is_codex_client(process: &Process) -> bool {
    process.name == "codex" && !super::arguments(process.id.pid).iter().any(|argument| argument == "--no-daemon")
}

/// A conversation in Claude's daemon.
#[derive(Deserialize)]
pub struct Worker {
    /// The host of its terminal.
    pub pid: i32,
    dispatch: Dispatch,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Dispatch {
    created_at: u64,
    source: String,
    launch: serde_json::Value,
}

impl Worker {
    /// Whether it was moved there since then, from a terminal in which it had this id.
    pub fn was_moved(&self, conversation: &str, since: Time) -> bool {
        self.dispatch.source == "slash"
            && Time::of_milliseconds(self.dispatch.created_at) >= since
            && self.dispatch.launch["sessionId"].as_str().is_some_and(|origin| origin.contains(conversation))
    }

    /// Whether the daemon with this pid was started in order to run it.
    pub fn has_started(&self, daemon: i32, home: &Path) -> bool {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Lock {
            pid: i32,
            started_at: u64,
        }
        read(&home.join("daemon.lock")).is_some_and(|lock: Lock| {
            lock.pid == daemon && lock.started_at.checked_sub(self.dispatch.created_at).is_some_and(|ms| ms < START_MS)
        })
    }
}

/// Without those that it keeps ready for nobody yet. `None` if its list cannot be read.
pub fn workers(home: &Path) -> Option<Vec<Worker>> {
    #[derive(Deserialize)]
    struct Roster {
        workers: BTreeMap<String, Worker>,
    }
    let roster: Roster = read(&home.join("daemon/roster.json"))?;
    Some(roster.workers.into_values().filter(|worker| worker.dispatch.source != "spare").collect())
}

fn read<T: DeserializeOwned>(file: &Path) -> Option<T> {
    serde_json::from_slice(&std::fs::read(file).ok()?).ok()
}
