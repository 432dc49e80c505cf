//! The raw facts that an assessment asks for. They are asked one at a time, because which screen or which part of a
//! transcript matters follows from the facts before it. None of these calls changes anything.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use crate::base::error::Result;
use crate::base::names::{LaunchId, PaneId};
use crate::base::time::Time;
use crate::model::dialog::request::Request;
use crate::model::hooks::HookEvent;
use crate::model::kind::Program;
use crate::model::pane::{Depth, Screen};
use crate::model::process::{Family, Process, ProcessId};
use crate::model::transcript::{Entry, Live, Trace};
use crate::model::usage::meter::{CostReport, Followed, Spend};

/// What one computer can tell of its panes, processes and files.
pub trait Facts {
    /// A pane that has closed meanwhile is left out.
    fn screens(&self, panes: &[(PaneId, Depth)]) -> Result<HashMap<PaneId, Screen>>;

    fn process(&self, pid: i32) -> Option<Process>;

    fn has_children(&self, pid: i32) -> bool;

    /// The descendants of a process that have begun sessions of their own.
    fn session_leaders_under(&self, pid: i32) -> Vec<Process>;

    fn is_stopped(&self, pid: i32) -> bool;

    /// Fills in each family's members.
    fn list_members(&self, families: &mut [Family]) -> Result<()>;

    /// The folder that a process is in, if that has been deleted.
    fn deleted_folder(&self, pid: i32) -> Option<PathBuf>;

    /// Where the program keeps its files, by the variables of that process, else by the observer's own.
    fn program_home(&self, program: Program, pid: Option<i32>) -> Option<PathBuf>;

    fn has_reached(&self, launch: &LaunchId, milestone: Milestone) -> bool;

    /// The newest events from the program in that pane, oldest first. `None` if the launch was given no hooks.
    fn hook_events(&self, launch: &LaunchId, pane: PaneId) -> Option<Vec<HookEvent>>;

    /// What that program's hooks were told of the dialogs of its turn, newest first.
    fn requests(&self, launch: &LaunchId, pane: PaneId) -> Vec<Request>;

    fn cost_report(&self, launch: &LaunchId) -> CostReport;

    /// A terminal in line mode silently cuts a line at the size of its buffer.
    fn is_in_line_mode(&self, tty: &str) -> bool;

    /// `None` if there is no such file.
    fn file_length(&self, file: &Path) -> Option<u64>;

    fn transcripts(&self, program: Program) -> &dyn Transcripts;

    fn is_alive(&self, id: ProcessId) -> bool {
        self.process(id.pid).is_some_and(|process| process.id == id && process.ending.is_none())
    }
}

/// A step in the start of a launch.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Milestone {
    /// The launcher has become the agent's program.
    Started,
    /// The program has fetched ensemble's MCP tools.
    ToolsListed,
    /// It has printed the line that its `ready` matches.
    ReadyLine,
}

/// What one agent program's files say. `home` is the folder that holds them.
pub trait Transcripts {
    /// What the program says of a process that runs.
    fn live(&self, home: &Path, pid: i32) -> Live;

    /// The same, from the files that a killed process left behind.
    fn last_words(&self, home: &Path, process: ProcessId) -> Live;

    /// The conversation that a process which started at `since` went on to.
    fn successor(&self, transcript: &Path, since: Time) -> Live;

    /// The conversation that holds a prompt with this token.
    fn search(&self, home: &Path, token: &str, since: Time) -> Live;

    fn transcript_of(&self, home: &Path, conversation: &str) -> Option<PathBuf>;

    /// When the program last showed that it had loaded this conversation.
    fn loaded_at(&self, home: &Path, conversation: &str, resumed: bool) -> Option<Time>;

    fn lacks_header(&self, transcript: &Path) -> bool;

    fn last_entry(&self, transcript: &Path) -> Option<Entry>;

    /// What became of the prompt that holds `token`, from byte `from` on.
    fn trace(&self, transcript: &Path, from: u64, token: &str) -> Trace;

    /// The newest start or end of a turn after `time`.
    fn turn_boundary_since(&self, transcript: &Path, time: Time) -> Option<Entry>;

    fn prompted_since(&self, transcript: &Path, time: Time) -> Option<Time>;

    /// What the conversation and its subagents have used since they were last counted.
    fn count(&self, home: &Path, conversation: &mut Followed, now: Time) -> Vec<Spend>;

    /// When the limit that the transcript ends with is over, if the record with this message does not say.
    fn reset_time(&self, transcript: &Path, message: &str) -> Option<Time>;

    /// The tool calls of the newest turn that have no result yet, newest first.
    fn open_calls(&self, transcript: &Path) -> Vec<Request>;

    /// Whether a prompt was queued during a turn, and has been neither taken nor withdrawn. Only Claude records that.
    fn has_queued_prompt(&self, transcript: &Path) -> bool;
}
