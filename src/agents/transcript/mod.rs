//! Reads the files that Claude Code, Codex and Gemini keep: which conversation a process has, and what was said in it.

mod claude;
mod codex;
mod content;
mod gemini;
mod lines;
pub mod recap;
#[cfg(test)]
mod tests;

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs::File;
use std::path::{Path, PathBuf};

use crate::base::time::Time;
use crate::model::kind::Program;
use crate::model::transcript::{Entry, Event, Live, Trace};
use lines::Line;

pub use gemini::{lacks_header, restore_header};

/// How many bytes at the end of a transcript are searched.
const MAX_SEARCH_BYTES: u64 = 128 << 20;
/// How many records back a search goes, so that its cost does not grow with the transcript.
const MAX_RECORDS: usize = 300;

/// When a process started, and when the next one of its program did in the same folder.
#[derive(Debug, Clone, Copy)]
pub struct Start {
    pub at: Time,
    pub next: Option<Time>,
}

/// The files that one agent program keeps.
#[derive(Clone, Copy)]
pub struct ProgramFiles(pub Program);

impl ProgramFiles {
    /// The folder in which the program keeps its files, for a process with these variables.
    pub fn home(self, variable: impl Fn(&str) -> Option<OsString>) -> Option<PathBuf> {
        let path = |key: &str| variable(key).filter(|value| !value.is_empty()).map(PathBuf::from);
        match self.0 {
            Program::Claude => path("CLAUDE_CONFIG_DIR").or_else(|| Some(path("HOME")?.join(".claude"))),
            Program::Codex => path("CODEX_HOME").or_else(|| Some(path("HOME")?.join(".codex"))),
            Program::Gemini => Some(path("GEMINI_CLI_HOME").or_else(|| path("HOME"))?.join(".gemini")),
        }
    }

    /// What the program's files say of a running process. `pid` may also be a wrapper around the program.
    pub fn live(self, home: &Path, pid: i32) -> Live {
        let mut pids = crate::sys::process::nearest_first(pid);
        match self.0 {
            Program::Claude => pids.find_map(|pid| claude::live(home, pid)),
            Program::Codex => pids.find_map(codex::live),
            Program::Gemini => None,
        }
        .unwrap_or_default()
    }

    /// The conversation that replaced this one, for a process that started at `since` and whose program does not report
    /// it.
    pub fn successor(self, transcript: &Path, since: Time) -> Live {
        let (conversation, transcript) =
            (self.0 == Program::Gemini).then(|| gemini::successor(transcript, since)).flatten().unzip();
        Live { conversation, transcript, status: None }
    }

    /// Reads the session file that a killed process left behind.
    pub fn last_words(self, home: &Path, process: crate::model::process::ProcessId) -> Live {
        (self.0 == Program::Claude)
            .then(|| claude::session(home, process.pid, Some(process.started)))
            .flatten()
            .unwrap_or_default()
    }

    pub fn transcript_of(self, home: &Path, conversation: &str) -> Option<PathBuf> {
        match self.0 {
            Program::Claude => claude::transcript_of(home, conversation),
            Program::Codex => codex::transcript_of(home, conversation),
            Program::Gemini => gemini::transcript_of(home, conversation),
        }
    }

    /// When the program's files last showed that it had loaded this conversation. Only Gemini needs this.
    pub fn loaded_at(self, home: &Path, conversation: &str, resumed: bool) -> Option<Time> {
        match self.0 {
            Program::Gemini if resumed => modified(&gemini::transcript_of(home, conversation)?),
            Program::Gemini => gemini::files_of(home, conversation).iter().filter_map(|file| modified(file)).max(),
            Program::Claude | Program::Codex => None,
        }
    }

    /// The conversation that holds a prompt with this token, among those written to since then.
    pub fn search(self, home: &Path, token: &str, since: Time) -> Live {
        let files = match self.0 {
            // Its session file always names the conversation.
            Program::Claude => Vec::new(),
            Program::Codex => codex::transcripts(home).take(50).collect(),
            Program::Gemini => gemini::transcripts(home),
        };
        let recent = files.into_iter().filter(|file| modified(file).is_some_and(|time| time.0 + 2000 >= since.0));
        let mut holding = recent.filter(|file| self.trace(file, 0, token).taken);
        let found = holding.find_map(|file| {
            Some((
                if self.0 == Program::Codex { codex::conversation_in(&file) } else { gemini::conversation_in(&file) }?,
                file,
            ))
        });
        let (conversation, transcript) = found.unzip();
        Live { conversation, transcript, status: None }
    }

    /// The id and file of the conversation that a process in `cwd` most likely has, when it does not say.
    pub fn newest_for(
        self,
        home: &Path,
        cwd: &Path,
        start: Start,
        only_since: bool,
        taken: &HashSet<PathBuf>,
    ) -> Option<(String, PathBuf)> {
        let files = match self.0 {
            Program::Claude => claude::transcripts_for(home, cwd),
            Program::Codex => codex::transcripts(home).take(300).collect(),
            Program::Gemini => gemini::transcripts_for(home, cwd),
        };
        let free =
            files.into_iter().filter(|file| !taken.contains(file)).filter_map(|file| Some((modified(&file)?, file)));
        let mut files: Vec<(Time, PathBuf)> = free.filter(|(written, _)| !only_since || *written >= start.at).collect();
        files.sort_by(|a, b| b.cmp(a));
        if self.0 == Program::Gemini {
            files.sort_by_cached_key(|(_, file)| gemini::match_rank(file, start));
        }
        let id = |file: &Path| match self.0 {
            Program::Claude => self.last_entry(file).and(file.file_stem()?.to_str().map(str::to_owned)),
            Program::Codex => codex::conversation_for(file, Some(cwd)),
            Program::Gemini => gemini::conversation_in(file),
        };
        files.into_iter().find_map(|(_, file)| Some((id(&file)?, file)))
    }

    fn entry(self, line: &Line<'_>) -> Option<Entry> {
        match self.0 {
            Program::Claude => line.parse::<claude::Row>()?.entry(),
            Program::Codex => line.parse::<codex::Row>()?.entry(),
            Program::Gemini => line.parse::<gemini::Row>()?.entry(),
        }
    }

    pub fn last_entry(self, transcript: &Path) -> Option<Entry> {
        let file = File::open(transcript).ok()?;
        lines::backwards(&file, MAX_SEARCH_BYTES, |line| self.entry(line))
    }

    /// Whether a prompt was queued during a turn, and has been neither taken nor withdrawn. Only Claude records that.
    pub fn has_queued_prompt(self, transcript: &Path) -> bool {
        self.0 == Program::Claude && File::open(transcript).is_ok_and(|file| claude::has_queued_prompt(&file))
    }

    /// Looks for the prompt that holds `token`, from byte `from` on, and for what followed it.
    pub fn trace(self, transcript: &Path, from: u64, token: &str) -> Trace {
        let mut trace = Trace::default();
        let Ok(file) = File::open(transcript) else { return trace };
        lines::forwards(&file, from, |line| {
            match self.entry(line)?.event {
                // The same text also appears in bookkeeping records, and a model can repeat it.
                Event::Prompt(text) => trace.taken |= text.contains(token),
                _ if !trace.taken => {}
                Event::Said(_) | Event::ToolCall { .. } | Event::Ended(_) => {
                    (trace.answered, trace.error) = (true, None)
                }
                Event::Error(message) => trace.error = Some(message),
                Event::Progress | Event::Interrupted => {}
            }
            trace.answered.then_some(())
        });
        trace
    }
}

fn modified(file: &Path) -> Option<Time> {
    file.metadata().and_then(|metadata| metadata.modified()).ok().map(Time::from)
}

/// The entries of a folder, last name first.
fn entries(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<PathBuf> = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    paths.sort_by(|a, b| b.cmp(a));
    paths
}

fn file_name(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}
