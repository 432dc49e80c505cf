//! Summarises a conversation for people: its last answer, and its entries in order.

use std::fs::File;
use std::path::Path;

use super::{MAX_RECORDS, MAX_SEARCH_BYTES, ProgramFiles, lines};
use crate::base::text::{without_controls, without_escapes};
use crate::base::time::Time;
use crate::model::snapshot::ObservedAgent;
use crate::model::transcript::{Entry, Event, Recap};

const PREVIEW_LINES: usize = 3;
const PREVIEW_CHARACTERS: usize = 200;

/// The first lines of an answer, as plain text. `None` if it has none.
pub fn preview(answer: &str) -> Option<String> {
    let start: String = answer.trim_start().chars().take(20 * PREVIEW_CHARACTERS).collect();
    let clean = without_controls(&without_escapes(&start)).replace('\t', " ");
    let lines: Vec<&str> =
        clean.lines().map(str::trim_end).filter(|line| !line.is_empty()).take(PREVIEW_LINES).collect();
    let text = lines.join("\n");
    let is_cut = text.chars().count() > PREVIEW_CHARACTERS;
    let text = if is_cut { text.chars().take(PREVIEW_CHARACTERS - 1).chain(['…']).collect() } else { text };
    (!text.is_empty()).then_some(text)
}

impl ProgramFiles {
    /// The start of the last answer, and the time of any prompt that has come since.
    pub fn recap(self, transcript: &Path) -> Recap {
        let (mut recap, mut records) = (Recap::default(), 0);
        let Ok(file) = File::open(transcript) else { return recap };
        lines::backwards(&file, MAX_SEARCH_BYTES, |line| {
            match self.entry(line) {
                Some(Entry {
                    event:
                        Event::Said(text) | Event::Ended(text) | Event::Error(text, _) | Event::ToolCall { said: text, .. },
                    ..
                }) => recap.preview = preview(&text),
                Some(Entry { event: Event::Prompt(_), time }) => recap.prompted = recap.prompted.or(time),
                _ => {}
            }
            records += 1;
            (recap.preview.is_some() || records >= MAX_RECORDS).then_some(())
        });
        recap
    }

    /// The newest entries, oldest first.
    pub fn recent_entries(self, transcript: &Path) -> Vec<Entry> {
        let mut entries = Vec::new();
        let Ok(file) = File::open(transcript) else { return entries };
        lines::backwards(&file, MAX_SEARCH_BYTES, |line| {
            entries.push(self.entry(line).filter(|entry| entry.event != Event::Progress)?);
            (entries.len() >= MAX_RECORDS).then_some(())
        });
        entries.reverse();
        entries
    }

    /// The newest prompt or end of a turn after `time`. If there are too many records to search, it reports an end at
    /// the oldest one that was read.
    pub fn turn_boundary_since(self, transcript: &Path, time: Time) -> Option<Entry> {
        self.newest_since(transcript, time, |event| {
            matches!(event, Event::Prompt(_) | Event::Ended(_) | Event::Interrupted | Event::Error(..))
        })
    }

    /// When the agent took its newest prompt after `time`. If there are too many records to search, a later time is
    /// given.
    pub fn prompted_since(self, transcript: &Path, time: Time) -> Option<Time> {
        self.newest_since(transcript, time, |event| matches!(event, Event::Prompt(_)))?.time
    }

    fn newest_since(self, transcript: &Path, time: Time, is_wanted: fn(&Event) -> bool) -> Option<Entry> {
        // Claude gives a prompt that it has queued the time at which it was typed. It was taken after the record before
        // it.
        let (mut records, mut queued) = (0, None);
        lines::backwards(&File::open(transcript).ok()?, MAX_SEARCH_BYTES, |line| {
            let entry = self.entry(line).filter(|entry| entry.time.is_some())?;
            records += 1;
            if entry.time <= Some(time) {
                if !matches!(entry.event, Event::Prompt(_)) || records >= MAX_RECORDS {
                    return Some(None);
                }
                queued.get_or_insert(entry.event);
                None
            } else if let Some(event) = queued.take() {
                Some(Some(Entry { event, ..entry }))
            } else if is_wanted(&entry.event) {
                Some(Some(entry))
            } else {
                (records >= MAX_RECORDS).then_some(Some(Entry { event: Event::Interrupted, ..entry }))
            }
        })?
    }

    /// Visits the entries from byte `from` on, and returns the offset to continue from. An incomplete last line is not
    /// read.
    pub fn read_on(self, transcript: &Path, from: u64, mut visit: impl FnMut(Entry)) -> u64 {
        let Ok(file) = File::open(transcript) else { return from };
        let mut next = from;
        lines::forwards::<()>(&file, from, |line| {
            let entry = self.entry(line);
            if entry.is_some() || line.has_newline {
                next = line.end();
            }
            if let Some(entry) = entry {
                visit(entry);
            }
            None
        });
        next
    }
}

/// The agent's program and its transcript, if that is on this computer.
fn local_transcript(observed: &ObservedAgent) -> Option<(ProgramFiles, &Path)> {
    let file = observed.transcript().filter(|_| observed.host.is_none())?;
    Some((ProgramFiles(observed.kind.as_ref()?.program?), file))
}

/// From a detailed observation, else from the agent's transcript if that is on this computer.
pub fn recap_of(observed: &ObservedAgent) -> Recap {
    match &observed.detail {
        Some(detail) => detail.recap.clone(),
        None => local_transcript(observed).map(|(program, file)| program.recap(file)).unwrap_or_default(),
    }
}

/// From the agent's transcript if that is on this computer. Of any other, only the last answer is known.
pub fn recent_entries_of(observed: &ObservedAgent) -> Vec<Entry> {
    match local_transcript(observed) {
        Some((program, file)) => program.recent_entries(file),
        None => Vec::from_iter(recap_of(observed).preview.map(|text| Entry { time: None, event: Event::Said(text) })),
    }
}
