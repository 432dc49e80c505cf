//! What the three programs' files say: which conversation a process has, and what was said in it. Each adapter knows
//! its program's records.

pub(super) mod calls;
pub(super) mod content;
pub mod lines;
pub mod recap;
#[cfg(test)]
mod tests;
pub(super) mod usage;
#[cfg(test)]
mod usage_tests;

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::files::modified;
use super::{Adapter, Found, adapter};
use crate::base::time::Time;
use crate::model::kind::Program;
use crate::model::transcript::{Entry, Event, Live, Trace};
use lines::Line;

/// How many bytes at the end of a transcript are searched.
pub(super) const MAX_SEARCH_BYTES: u64 = 128 << 20;
/// How many records back a search goes, so that its cost does not grow with the transcript.
pub(super) const MAX_RECORDS: usize = 300;

/// How much earlier than a write its file's time may be, on a file system with coarse times.
pub(super) const FILE_TIME_ERROR: Duration = Duration::from_secs(2);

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
    pub fn adapter(self) -> &'static dyn Adapter {
        adapter(self.0)
    }

    /// The folder in which the program keeps its files, for a process with these variables.
    pub fn home(self, variable: impl Fn(&str) -> Option<OsString>) -> Option<PathBuf> {
        self.adapter().home(&|key| variable(key).filter(|value| !value.is_empty()).map(PathBuf::from))
    }

    /// What the program's files say of a running process. `pid` may also be a wrapper around the program.
    pub fn live(self, home: &Path, pid: i32) -> Live {
        crate::sys::process::nearest_first(pid).find_map(|pid| self.adapter().live(home, pid)).unwrap_or_default()
    }

    /// The conversation that holds a prompt with this token, among those written to since then.
    pub fn search(self, home: &Path, token: &str, since: Time) -> Option<Found> {
        let files = self.adapter().searched_transcripts(home).into_iter();
        let recent = files.filter(|file| modified(file).is_some_and(|time| time >= since - FILE_TIME_ERROR));
        let mut holding = recent.filter(|file| self.trace(file, 0, token).taken);
        holding.find_map(|file| Some((self.adapter().conversation_in(&file, None)?, file)))
    }

    /// The id and file of the conversation that a process in `cwd` most likely has, when it does not say. `taken` are
    /// the transcripts of other processes. With `only_since`, one that was last written before `start` does not count.
    pub fn newest_for(
        self,
        home: &Path,
        cwd: &Path,
        start: Start,
        only_since: bool,
        taken: &HashSet<PathBuf>,
    ) -> Option<Found> {
        let files = self.adapter().transcripts_for(home, cwd).into_iter();
        let free = files.filter(|file| !taken.contains(file)).filter_map(|file| Some((modified(&file)?, file)));
        let mut files: Vec<(Time, PathBuf)> = free.filter(|(written, _)| !only_since || *written >= start.at).collect();
        files.sort_by(|a, b| b.cmp(a));
        files.sort_by_cached_key(|(_, file)| self.adapter().match_rank(file, start));
        files.into_iter().find_map(|(_, file)| Some((self.adapter().conversation_in(&file, Some(cwd))?, file)))
    }

    fn entry(self, line: &Line<'_>) -> Option<Entry> {
        self.adapter().entry(line)
    }

    pub fn last_entry(self, transcript: &Path) -> Option<Entry> {
        let file = File::open(transcript).ok()?;
        lines::backwards(&file, MAX_SEARCH_BYTES, |line| self.entry(line))
    }

    /// Looks for the prompt that holds `token`, from byte `from` on, and for what followed it.
    pub fn trace(self, transcript: &Path, from: u64, token: &str) -> Trace {
        let mut trace = Trace::default();
        let Ok(file) = File::open(transcript) else { return trace };
        // Whether any entry has followed the prompt. A hook's refusal after that is of a later prompt.
        let mut has_gone_on = false;
        lines::forwards(&file, from, |line| {
            if !has_gone_on {
                trace.hook_refusal = self.adapter().hook_refusal(line).or(trace.hook_refusal.take());
            }
            let entry = self.entry(line)?;
            has_gone_on = trace.taken;
            match &entry.event {
                // The same text also appears in bookkeeping records, and a model can repeat it.
                Event::Prompt(text) if text.contains(token) => (trace.taken, trace.hook_refusal) = (true, None),
                Event::Prompt(_) => {}
                _ if !trace.taken => {}
                Event::Said(_) | Event::ToolCall { .. } | Event::Ended(_) => {
                    (trace.answered, trace.error) = (true, None)
                }
                Event::Error(..) => trace.error = entry.refusal(),
                Event::Progress | Event::Interrupted => {}
            }
            trace.answered.then_some(())
        });
        trace
    }
}
