//! Gemini: `tmp/PROJECT/chats/session-TIME-ID8.jsonl`, made at launch. It has no record for the end of a turn.

use std::fs::File;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::agents::files::{entries, file_name, modified};
use crate::agents::transcript::content::Content;
use crate::agents::transcript::{FILE_TIME_ERROR, ProgramFiles, Start, lines};
use crate::base::digest::sha256_hex;
use crate::base::time::Time;
use crate::model::kind::Program;
use crate::model::transcript::{Entry, Event, HookRefusal};

fn transcripts_in(projects: impl Iterator<Item = PathBuf>) -> Vec<PathBuf> {
    let files = projects.flat_map(|project| entries(&project.join("chats")));
    files.filter(|file| file_name(file).starts_with("session-") && file_name(file).ends_with(".jsonl")).collect()
}

pub fn transcripts(home: &Path) -> Vec<PathBuf> {
    transcripts_in(entries(&home.join("tmp")).into_iter())
}

pub fn transcripts_for(home: &Path, cwd: &Path) -> Vec<PathBuf> {
    let is_for = |project: &PathBuf| match std::fs::read_to_string(project.join(".project_root")) {
        Ok(root) => Path::new(root.trim_end()) == cwd,
        Err(_) => project.file_name() == cwd.file_name(),
    };
    transcripts_in(entries(&home.join("tmp")).into_iter().filter(is_for))
}

/// The files whose names have the start of that id.
pub fn files_of(home: &Path, conversation: &str) -> Vec<PathBuf> {
    let ending = format!("-{}.jsonl", conversation.get(..8).unwrap_or(conversation));
    transcripts(home).into_iter().filter(|file| file_name(file).ends_with(&ending)).collect()
}

/// A resume can leave a second, empty file with the same id.
pub fn transcript_of(home: &Path, conversation: &str) -> Option<PathBuf> {
    let with_entries = files_of(home, conversation)
        .into_iter()
        .filter(|file| ProgramFiles(Program::Gemini).last_entry(file).is_some());
    with_entries
        .filter(|file| conversation_in(file).is_some_and(|id| conversation.starts_with(&id)))
        .max_by_key(|file| modified(file))
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Header {
    session_id: String,
    start_time: Option<String>,
    kind: Option<String>,
}

fn header(transcript: &Path) -> Option<Header> {
    // `restore_header` appends it, so it need not be on the first line.
    const MAX_LINES: usize = 200;
    let mut lines_read = 0;
    lines::forwards(&File::open(transcript).ok()?, 0, |line| {
        lines_read += 1;
        let header = line.may_contain("sessionId").then(|| line.parse()).flatten();
        (header.is_some() || lines_read > MAX_LINES).then_some(header)
    })?
}

/// The minute and the start of the id, from the file's name.
fn name_parts(transcript: &Path) -> Option<(&str, &str)> {
    file_name(transcript).strip_prefix("session-")?.strip_suffix(".jsonl")?.rsplit_once('-')
}

/// A sort key for how well a file matches a process; the lowest is the best. Gemini creates its file as it starts, so a
/// file from before the next Gemini started in that folder belongs to this process. If the header is lost, only the
/// minute is known.
pub fn match_rank(transcript: &Path, start: Start) -> (u8, Option<Time>) {
    let is_soon = |begun: &Time| *begun >= start.at && begun.since(start.at).as_secs() < 120;
    let end_of_minute =
        || name_parts(transcript)?.0.rsplit_once('-').map(|(hour, minute)| format!("{hour}:{minute}:59.999Z"));
    let exact = header(transcript).and_then(|header| header.start_time);
    let is_exact = exact.is_some();
    match exact.or_else(end_of_minute).and_then(|text| Time::parse(&text)).filter(is_soon) {
        Some(begun) if !is_exact => (1, Some(begun)),
        Some(begun) if start.next.is_none_or(|next| begun < next) => (0, Some(begun)),
        Some(begun) => (2, Some(begun)),
        None => (3, None),
    }
}

/// The conversation that took this one's place, if its process, which started at `since`, was told to `/clear`.
/// Gemini logs what is typed under the id that it started with, and begins the new file at once.
pub fn successor(transcript: &Path, since: Time) -> Option<(String, PathBuf)> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Typed {
        session_id: String,
        message: String,
        timestamp: String,
    }
    let chats = transcript.parent().filter(|chats| modified(chats) >= modified(transcript))?;
    let log = std::fs::read(chats.with_file_name("logs.json")).ok()?;
    let commands = ["/clear", "/new"];
    commands.iter().find_map(|command| memchr::memmem::find(&log, format!("\"{command}").as_bytes()))?;
    let clears: Vec<(String, Time)> = (serde_json::from_slice::<Vec<Typed>>(&log).ok()?.into_iter())
        .filter(|typed| commands.contains(&typed.message.trim()))
        .filter_map(|typed| Some((typed.session_id, Time::parse(&typed.timestamp).filter(|at| *at >= since)?)))
        .collect();
    let begun = |file: &Path| Time::parse(&header(file)?.start_time?);
    let led_to = |clear: Time, begun: Time| clear <= begun && begun.since(clear).as_secs() < 2;
    let (id, own_begin) = (conversation_in(transcript)?, begun(transcript));
    let origin = clears.iter().rfind(|(_, at)| own_begin.is_some_and(|begun| led_to(*at, begun)));
    let is_ours = |logger: &String| logger.starts_with(&id) || origin.is_some_and(|(first, _)| first == logger);
    let (_, cleared) = clears.iter().rfind(|(logger, at)| is_ours(logger) && Some(*at) > own_begin)?;
    let recent =
        entries(chats).into_iter().filter(|file| modified(file).is_some_and(|at| at >= *cleared - FILE_TIME_ERROR));
    let (_, file) = recent.filter_map(|file| Some((begun(&file).filter(|at| led_to(*cleared, *at))?, file))).min()?;
    Some((conversation_in(&file)?, file))
}

/// `None` for a subagent's transcript. Of a file that has lost its header, only the start of the id is known.
pub fn conversation_in(transcript: &Path) -> Option<String> {
    match header(transcript) {
        Some(header) => header.kind.as_ref().is_none_or(|kind| kind == "main").then_some(header.session_id),
        None => name_parts(transcript).map(|(_, id)| id.to_owned()),
    }
}

/// On starting, Gemini deletes its folder's files that hold no prompt yet, even those of other running Geminis. The
/// other process then writes a new file without a header, which it could not resume.
pub fn lacks_header(transcript: &Path) -> bool {
    transcript.exists() && header(transcript).is_none()
}

/// Gemini reads a header on any line, so it can be appended while Gemini itself appends.
pub fn restore_header(transcript: &Path, conversation: &str) -> std::io::Result<()> {
    use std::io::Write;
    let root = std::fs::read_to_string(transcript.with_file_name("..").join(".project_root"))?;
    let hash = sha256_hex(root.trim_end());
    let now = jiff::Timestamp::now().to_string();
    let header = serde_json::json!({"sessionId": conversation, "projectHash": hash, "startTime": now, "lastUpdated": now, "kind": "main"});
    File::options().append(true).open(transcript)?.write_all(format!("{header}\n").as_bytes())
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    #[serde(rename = "type")]
    kind: String,
    timestamp: Option<String>,
    #[serde(default)]
    content: Content,
    #[serde(default)]
    tool_calls: Vec<ToolCall>,
}

#[derive(Deserialize)]
struct ToolCall {
    name: String,
}

impl Row {
    pub fn hook_refusal(self) -> Option<HookRefusal> {
        let notice = self
            .content
            .text
            .strip_prefix("Agent execution ")
            .filter(|_| !["user", "gemini"].contains(&&*self.kind))?;
        let reason = notice.strip_prefix("blocked: ").or(notice.strip_prefix("stopped: "))?;
        Some(HookRefusal { at: Time::parse(&self.timestamp?)?, reason: Some(reason.to_owned()) })
    }

    pub fn entry(mut self) -> Option<Entry> {
        let (text, time) = (self.content.text, self.timestamp.as_deref().and_then(Time::parse));
        let event = match (self.kind.as_str(), self.tool_calls.pop()) {
            ("user", _) if self.content.has_tool_result => Event::Progress,
            ("user", _) if !text.starts_with("<session_context>") => Event::Prompt(text),
            ("gemini", Some(call)) => Event::ToolCall { name: call.name, said: text },
            ("gemini", None) if text.is_empty() => Event::Said(text),
            ("gemini", None) => Event::Ended(text),
            ("error", _) if text.contains("API Error") => {
                let cause = super::usage::cause(&text, time);
                Event::Error(text, cause)
            }
            ("info", _) if text.starts_with("Request cancelled") => Event::Interrupted,
            _ => return None,
        };
        Some(Entry { time, event })
    }
}
