//! `[worktree] setup`, which runs once in a new worktree: in its first agent's pane, or in `discard`.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::process::{Command as Process, Stdio};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::provided::Provided;
use super::record::Sidecar;
use super::{Worktree, files};
use crate::base::error::{Context, Error, Result};
use crate::base::os_text::StoredPath;
use crate::model::team::spec::Command;
use crate::sys::process::launch::Order;

/// The variable that passes a `Setup` to the launcher. The agent does not get it.
pub const SETUP_VARIABLE: &str = "ENSEMBLE_SETUP";

#[derive(Serialize, Deserialize)]
pub struct Setup {
    #[serde(rename = "tree")]
    worktree: StoredPath,
    command: Option<Command>,
}

/// Who may have written into the worktree while its setup ran.
#[derive(PartialEq)]
pub enum Writers {
    SetupAlone,
    /// The setup's files cannot be told from the agents', so all count as work.
    AgentsToo,
}

impl Setup {
    /// The value for `SETUP_VARIABLE`. `None` once the setup has succeeded.
    pub fn of(worktree: &Worktree, command: Option<&Command>) -> Option<OsString> {
        if worktree.sidecar(Sidecar::Ready).exists() {
            return None;
        }
        let setup = Setup { worktree: worktree.path.clone(), command: command.cloned() };
        serde_json::to_string(&setup).ok().map(Into::into)
    }

    pub fn run(setup: &OsStr, order: &Order) -> Result<()> {
        let Setup { worktree, command } =
            serde_json::from_slice(setup.as_encoded_bytes()).context(|| "read the order".into())?;
        let worktree = Worktree::read(&worktree)?.ok_or_else(|| Error::failed("the worktree is gone"))?;
        let worktree = Worktree { variables: Some(Arc::new(order.env.clone())), ..worktree };
        let run = |command: &Command| {
            let argv = command.argv();
            let Some((program, args)) = argv.split_first() else { return Ok(()) };
            let mut process = Process::new(program);
            order.set_environment(process.args(args).current_dir(&*worktree.path).stdin(Stdio::null()));
            let status = process.status().context(|| format!("run {program}"))?;
            if status.success() { Ok(()) } else { Err(Error::failed(format!("it ended with {status}"))) }
        };
        worktree.set_up(command.as_ref(), &mut |command| (run(command), Writers::SetupAlone))
    }
}

impl Worktree {
    /// The commit that its setup ran on.
    pub(super) fn setup_commit(&self) -> Option<String> {
        std::fs::read_to_string(self.sidecar(Sidecar::Ready)).ok().filter(|commit| !commit.is_empty())
    }

    /// Runs the setup unless it has already succeeded. Agents that share the worktree wait for the first one's run.
    /// After a failure, the next start tries again.
    pub fn set_up(
        &self,
        command: Option<&Command>,
        run: &mut dyn FnMut(&Command) -> (Result<()>, Writers),
    ) -> Result<()> {
        let (lock, marker) = (self.sidecar(Sidecar::SetupLock), self.sidecar(Sidecar::Ready));
        let file = File::create(&lock).context(|| format!("open {}", lock.display()))?;
        file.lock().context(|| format!("lock {}", lock.display()))?;
        if marker.exists() {
            return Ok(());
        }
        let mut commit = None;
        if let Some(command) = command {
            commit = self.head()?.map(|head| head.commit);
            let begun = self.sidecar(Sidecar::SetupBegun);
            if begun.exists() {
                Provided::of(self).record_unsure()?;
            }
            let before = Provided::of(self).unknown()?;
            File::create(&begun).context(|| format!("write {}", begun.display()))?;
            let (ran, writers) = run(command);
            if writers == Writers::SetupAlone {
                Provided::of(self).record_made(&before)?;
            }
            files::remove_all(&begun)?;
            ran?;
        }
        std::fs::write(&marker, commit.unwrap_or_default()).context(|| format!("write {}", marker.display()))
    }
}
