//! The raw facts of this computer: from tmux, the system's processes, and the files of agent programs.

use std::collections::HashMap;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use nix::sys::termios::{LocalFlags, tcgetattr};

use crate::agents::hooks;
use crate::agents::requests::Requests;
use crate::agents::status_line;
use crate::agents::transcript::ProgramFiles;
use crate::assess::{Facts, Milestone, Transcripts};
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
use crate::store::TeamDir;
use crate::sys::process::{self, family};
use crate::sys::tmux::Tmux;

pub struct LocalFacts<'a> {
    pub tmux: &'a Tmux,
    pub server: Option<i32>,
    pub dir: &'a TeamDir,
}

impl Facts for LocalFacts<'_> {
    fn screens(&self, panes: &[(PaneId, Depth)]) -> Result<HashMap<PaneId, Screen>> {
        self.tmux.capture(self.server, panes)
    }

    fn process(&self, pid: i32) -> Option<Process> {
        process::inspect(pid)
    }

    fn has_children(&self, pid: i32) -> bool {
        !process::children(pid).is_empty()
    }

    fn session_leaders_under(&self, pid: i32) -> Vec<Process> {
        process::session_leaders_under(pid)
    }

    fn is_stopped(&self, pid: i32) -> bool {
        process::is_stopped(pid)
    }

    fn list_members(&self, families: &mut [Family]) -> Result<()> {
        family::list_members(families, self.server)
    }

    fn deleted_folder(&self, pid: i32) -> Option<PathBuf> {
        let folder = process::cwd(pid).filter(|folder| !folder.exists())?;
        // Linux adds this to the name of a folder that is gone.
        let name = folder.as_os_str().as_bytes();
        Some(std::ffi::OsStr::from_bytes(name.strip_suffix(b" (deleted)").unwrap_or(name)).into())
    }

    fn program_home(&self, program: Program, pid: Option<i32>) -> Option<PathBuf> {
        ProgramFiles(program).home(|key| pid.map_or_else(|| std::env::var_os(key), |pid| process::variable(pid, key)))
    }

    fn has_reached(&self, launch: &LaunchId, milestone: Milestone) -> bool {
        match milestone {
            Milestone::Started => !self.dir.order(launch).exists(),
            Milestone::ToolsListed => self.dir.tools_listed(launch).exists(),
            Milestone::ReadyLine => self.dir.ready_line(launch).exists(),
        }
    }

    fn hook_events(&self, launch: &LaunchId, pane: PaneId) -> Option<Vec<HookEvent>> {
        hooks::read(&self.dir.journal(launch), pane)
    }

    fn requests(&self, launch: &LaunchId, pane: PaneId) -> Vec<Request> {
        Requests::beside(&self.dir.journal(launch)).read(pane)
    }

    fn cost_report(&self, launch: &LaunchId) -> CostReport {
        status_line::read(&self.dir.journal(launch))
    }

    fn is_in_line_mode(&self, tty: &str) -> bool {
        let tty = File::options().read(true).custom_flags(libc::O_NOCTTY | libc::O_NONBLOCK).open(tty);
        tty.ok().and_then(|tty| tcgetattr(tty).ok()).is_some_and(|modes| modes.local_flags.contains(LocalFlags::ICANON))
    }

    fn file_length(&self, file: &Path) -> Option<u64> {
        file.metadata().ok().map(|metadata| metadata.len())
    }

    fn transcripts(&self, program: Program) -> &dyn Transcripts {
        match program {
            Program::Claude => &ProgramFiles(Program::Claude),
            Program::Codex => &ProgramFiles(Program::Codex),
            Program::Gemini => &ProgramFiles(Program::Gemini),
        }
    }
}

impl Transcripts for ProgramFiles {
    fn live(&self, home: &Path, pid: i32) -> Live {
        ProgramFiles::live(*self, home, pid)
    }

    fn last_words(&self, home: &Path, process: ProcessId) -> Live {
        self.adapter().last_words(home, process).unwrap_or_default()
    }

    fn successor(&self, transcript: &Path, since: Time) -> Live {
        Live::of(self.adapter().successor(transcript, since))
    }

    fn search(&self, home: &Path, token: &str, since: Time) -> Live {
        Live::of(ProgramFiles::search(*self, home, token, since))
    }

    fn transcript_of(&self, home: &Path, conversation: &str) -> Option<PathBuf> {
        self.adapter().transcript_of(home, conversation)
    }

    fn loaded_at(&self, home: &Path, conversation: &str, resumed: bool) -> Option<Time> {
        self.adapter().loaded_at(home, conversation, resumed)
    }

    fn lacks_header(&self, file: &Path) -> bool {
        self.adapter().lacks_header(file)
    }

    fn last_entry(&self, transcript: &Path) -> Option<Entry> {
        ProgramFiles::last_entry(*self, transcript)
    }

    fn trace(&self, transcript: &Path, from: u64, token: &str) -> Trace {
        ProgramFiles::trace(*self, transcript, from, token)
    }

    fn turn_boundary_since(&self, transcript: &Path, time: Time) -> Option<Entry> {
        ProgramFiles::turn_boundary_since(*self, transcript, time)
    }

    fn prompted_since(&self, transcript: &Path, time: Time) -> Option<Time> {
        ProgramFiles::prompted_since(*self, transcript, time)
    }

    fn count(&self, home: &Path, conversation: &mut Followed, now: Time) -> Vec<Spend> {
        ProgramFiles::count(*self, home, conversation, now)
    }

    fn reset_time(&self, transcript: &Path, message: &str) -> Option<Time> {
        self.adapter().reset_time(transcript, message)
    }

    fn open_calls(&self, transcript: &Path) -> Vec<Request> {
        File::open(transcript).map(|file| self.adapter().open_calls(&file)).unwrap_or_default()
    }

    fn has_queued_prompt(&self, transcript: &Path) -> bool {
        self.adapter().has_queued_prompt(transcript)
    }
}
