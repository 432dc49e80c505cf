//! Reads what is new in a transcript or a pane, on the machine where the agent runs.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use crate::agents::transcript::ProgramFiles;
use crate::base::error::Result;
use crate::base::os_text::StoredPath;
use crate::base::time::Time;
use crate::machine::context::TeamContext;
use crate::machine::hosts::HostCall;
use crate::model::kind::Program;
use crate::model::pane::{Depth, Screen};
use crate::model::secrets::{Redacted, Secrets};
use crate::model::snapshot::ObservedAgent;
use crate::model::team::Team;
use crate::model::transcript::{Entry, Event};
use crate::store::environment::Environments;
use crate::sys::tmux::Tmux;

/// If fewer lines than this are all new, the program has redrawn its screen, and no output was missed.
const A_SCREENFUL: usize = 200;
/// How much of a transcript's end is read first, for its last entries. The whole file may have a gigabyte.
const FIRST_TAIL_BYTES: u64 = 256 << 10;

#[derive(Serialize, Deserialize)]
pub struct Item {
    pub source: Source,
    pub time: Option<Time>,
    pub text: Redacted,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Source {
    /// A line of a pane.
    Output,
    /// Output came faster than it was read, and lines left tmux's history unseen.
    Gap,
    User,
    Agent,
    /// The text is the tool's name.
    Tool,
    Error,
    Interruption,
}

impl Source {
    pub fn word(self) -> &'static str {
        ["output", "gap", "user", "agent", "tool", "error", "interrupted"][self as usize]
    }
}

impl Item {
    fn of_entry(entry: &Entry, secrets: &Secrets) -> Item {
        let (source, text) = match &entry.event {
            Event::Prompt(text) => (Source::User, text.as_str()),
            Event::Said(text) | Event::Ended(text) => (Source::Agent, text.as_str()),
            Event::ToolCall { name, .. } => (Source::Tool, name.as_str()),
            Event::Error(text, _) => (Source::Error, text.as_str()),
            Event::Interrupted | Event::Progress => (Source::Interruption, ""),
        };
        Item { source, time: entry.time, text: secrets.redact(text) }
    }
}

/// How far the log has been read.
#[derive(Default, Serialize, Deserialize)]
pub struct Cursor {
    transcript: (StoredPath, u64),
    last_entry: Option<Entry>,
    /// The launch whose lines these are, and those that were shown.
    lines: (String, Vec<Redacted>),
}

/// Reads more of the log, on the machine where the agent runs.
#[derive(Serialize, Deserialize)]
pub struct ReadLog {
    pub(super) observed: ObservedAgent,
    pub(super) cursor: Cursor,
    pub(super) goes_on: bool,
    /// Only this many items from the end are wanted. The cursor still moves to the end.
    pub(super) last: Option<usize>,
    /// What its pane held when it was closed.
    pub(super) last_output: String,
}

impl HostCall for ReadLog {
    const NAME: &'static str = "log";
    type Reply = (Vec<Item>, Cursor);

    fn run(mut self, ctx: &mut TeamContext, _: &Team) -> Result<Self::Reply> {
        let mut items = Vec::new();
        self.read(&ctx.tmux, &Environments::own().secrets(), &mut |item| {
            items.push(item);
            true
        })?;
        Ok((items, self.cursor))
    }
}

impl ReadLog {
    pub(super) fn read(&mut self, tmux: &Tmux, secrets: &Secrets, show: &mut dyn FnMut(Item) -> bool) -> Result<bool> {
        let ReadLog { observed, cursor, goes_on, last, last_output } = self;
        let program = observed.launch().and_then(|launch| Program::named(launch.kind.as_ref()?));
        let screen = match (program, observed.transcript().filter(|file| file.exists()), &observed.pane) {
            (Some(program), Some(file), _) if let Some(count) = *last => {
                let items;
                (items, *cursor) = transcript_tail(program, file, count, secrets);
                return Ok(items.into_iter().all(show));
            }
            (Some(program), Some(file), _) => return Ok(cursor.read_transcript(program, file, secrets, show)),
            // Its screen is a user interface, and there is no conversation yet.
            (Some(_), None, _) if observed.is_running() => return Ok(true),
            (.., Some(pane)) => tmux.capture(None, &[(pane.id, Depth::All)])?.remove(&pane.id).unwrap_or_default(),
            (.., None) => Screen { text: std::mem::take(last_output), ..Screen::default() },
        };
        Ok(cursor.read_output(observed, &screen, *goes_on, *last, secrets, show))
    }
}

/// The last `count` items of a transcript, and the place after them.
fn transcript_tail(program: Program, file: &StoredPath, count: usize, secrets: &Secrets) -> (VecDeque<Item>, Cursor) {
    let (length, mut bytes) = (file.metadata().map_or(0, |metadata| metadata.len()), FIRST_TAIL_BYTES);
    loop {
        let from = length.saturating_sub(bytes);
        let (mut items, mut has_dropped) = (VecDeque::new(), false);
        let mut cursor = Cursor { transcript: (file.clone(), from), ..Cursor::default() };
        cursor.read_transcript(program, file, secrets, &mut |item| {
            items.push_back(item);
            has_dropped |= items.len() > count && items.pop_front().is_some();
            true
        });
        // The first item may be from half a line, or repeat the one before it.
        if has_dropped || from == 0 {
            return (items, cursor);
        }
        bytes = bytes.saturating_mul(4);
    }
}

impl Cursor {
    fn read_transcript(
        &mut self,
        program: Program,
        file: &StoredPath,
        secrets: &Secrets,
        show: &mut dyn FnMut(Item) -> bool,
    ) -> bool {
        let (from, mut wants_more) = (if self.transcript.0 == *file { self.transcript.1 } else { 0 }, true);
        let next = ProgramFiles(program).read_on(file, from, |entry| {
            // Codex repeats its answer as it ends a turn, and Gemini writes a record again when it updates it.
            let is_repeat = match (self.last_entry.as_ref(), &entry.event) {
                (_, Event::Progress) => return,
                (_, Event::Said(text) | Event::Ended(text)) if text.is_empty() => return,
                (Some(Entry { event: Event::Said(said), .. }), Event::Ended(text)) => said == text,
                (last, _) => last == Some(&entry),
            };
            wants_more = wants_more && (is_repeat || show(Item::of_entry(&entry, secrets)));
            self.last_entry = Some(entry);
        });
        self.transcript = (file.clone(), next);
        wants_more
    }

    fn read_output(
        &mut self,
        observed: &ObservedAgent,
        screen: &Screen,
        goes_on: bool,
        last: Option<usize>,
        secrets: &Secrets,
        show: &mut dyn FnMut(Item) -> bool,
    ) -> bool {
        let mut lines: Vec<Redacted> = secrets.redact_screen(screen.without_death_notice().0).split_lines().collect();
        // The line that the cursor is in may not be complete.
        if goes_on && secrets.is_known() && observed.is_running() && screen.cursor_column > 0 {
            lines.pop();
        }
        let launch = observed.launch().map(|launch| launch.id.to_string()).unwrap_or_default();
        let shown = if self.lines.0 == launch { overlap(&self.lines.1, &lines) } else { 0 };
        let has_gap = self.lines.0 == launch && shown == 0 && !self.lines.1.is_empty() && lines.len() > A_SCREENFUL;
        let shown = shown.max(last.map_or(0, |count| lines.len().saturating_sub(count)));
        let mut show = |source, text| show(Item { source, time: None, text });
        let wants_more = (!has_gap || show(Source::Gap, Redacted::default()))
            && lines[shown..].iter().all(|line| show(Source::Output, line.clone()));
        self.lines = (launch, lines);
        wants_more
    }
}

/// How many lines at the start of `new` were in `old`. Lines drop off the top of tmux's history, and a program may
/// redraw its last ones.
fn overlap<Line: PartialEq>(old: &[Line], new: &[Line]) -> usize {
    let rolled =
        (0..old.len()).map(|dropped| &old[dropped..]).find(|rest| new.starts_with(rest)).map_or(0, <[Line]>::len);
    rolled.max(old.iter().zip(new).take_while(|(old, new)| old == new).count())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tail_of_a_transcript_has_its_last_entries_however_long_they_are() {
        let line = |number: usize| {
            let message = serde_json::json!({"role": "user", "content": format!("{number} {}", "x".repeat(100_000))});
            format!("{}\n", serde_json::json!({"type": "user", "message": message}))
        };
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, (1..=20).map(line).collect::<String>()).unwrap();
        let numbers = |count| -> Vec<usize> {
            let (tail, _) = transcript_tail(Program::Claude, &StoredPath(file.path().into()), count, &Secrets::new([]));
            tail.iter().map(|item| item.text.split(' ').next().unwrap().parse().unwrap()).collect()
        };
        assert_eq!(numbers(2), [19, 20]);
        assert_eq!(numbers(7), Vec::from_iter(14..=20));
        assert_eq!(numbers(30), Vec::from_iter(1..=20));
    }

    #[test]
    fn only_new_lines_follow() {
        let overlap = |old: &str, new: &str| {
            super::overlap(
                &old.chars().map(String::from).collect::<Vec<_>>(),
                &new.chars().map(String::from).collect::<Vec<_>>(),
            )
        };
        assert_eq!(
            [
                overlap("aab", "aabb"),
                overlap("abcd", "cdef"),
                overlap("abx", "aby"),
                overlap("ab", "xy"),
                overlap("", "a")
            ],
            [3, 2, 2, 0, 0]
        );
    }
}
