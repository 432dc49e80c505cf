//! Codex: `sessions/YYYY/MM/DD/rollout-TIME-ID.jsonl`, made at the first prompt and held open.

use std::fs::File;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::content::Content;
use super::{entries, file_name, lines};
use crate::base::time::Time;
use crate::model::transcript::{Entry, Event, Live};

fn is_transcript(file: &Path) -> bool {
    file_name(file).starts_with("rollout-") && file_name(file).ends_with(".jsonl")
}

pub fn live(pid: i32) -> Option<Live> {
    let mut open: Vec<PathBuf> =
        crate::sys::process::open_files(pid).into_iter().filter(|file| is_transcript(file)).collect();
    // After /new it may still hold the old one.
    open.sort_by_key(|file| super::modified(file));
    open.into_iter().rev().find_map(|file| {
        Some(Live { conversation: Some(conversation_in(&file)?), transcript: Some(file), status: None })
    })
}

/// Newest first.
pub fn transcripts(home: &Path) -> impl Iterator<Item = PathBuf> {
    let days =
        entries(&home.join("sessions")).into_iter().flat_map(|year| entries(&year)).flat_map(|month| entries(&month));
    days.flat_map(|day| entries(&day)).filter(|file| is_transcript(file))
}

pub fn transcript_of(home: &Path, conversation: &str) -> Option<PathBuf> {
    transcripts(home).find(|file| file_name(file).ends_with(&format!("-{conversation}.jsonl")))
}

/// `None` for a subagent's transcript.
pub fn conversation_in(transcript: &Path) -> Option<String> {
    conversation_for(transcript, None)
}

pub fn total_tokens(line: &lines::Line<'_>) -> Option<u64> {
    line.may_contain("total_token_usage").then(|| line.parse::<Row>())??.payload.info?["total_token_usage"]["total_tokens"]
        .as_u64()
}

/// Also `None` if it was begun in another folder than `cwd`.
pub fn conversation_for(transcript: &Path, cwd: Option<&Path>) -> Option<String> {
    #[derive(Deserialize)]
    struct Header {
        payload: Meta,
    }
    #[derive(Deserialize)]
    struct Meta {
        id: String,
        cwd: Option<PathBuf>,
        #[serde(default)]
        source: serde_json::Value,
    }
    let meta = lines::forwards(&File::open(transcript).ok()?, 0, |line| Some(line.parse::<Header>()))??.payload;
    (!meta.source.is_object() && (cwd.is_none() || cwd == meta.cwd.as_deref())).then_some(meta.id)
}

#[derive(Deserialize)]
pub struct Row {
    #[serde(rename = "type")]
    kind: String,
    timestamp: Option<String>,
    payload: Payload,
}

#[derive(Deserialize)]
struct Payload {
    #[serde(rename = "type")]
    kind: String,
    item: Option<Item>,
    name: Option<String>,
    last_agent_message: Option<String>,
    error: Option<Failure>,
    info: Option<serde_json::Value>,
}

#[derive(Deserialize)]
struct Item {
    #[serde(rename = "type")]
    kind: String,
    #[serde(default)]
    content: Content,
}

#[derive(Deserialize)]
struct Failure {
    message: String,
}

impl Row {
    pub fn entry(self) -> Option<Entry> {
        let payload = self.payload;
        let event = match (self.kind.as_str(), payload.kind.as_str()) {
            ("event_msg", "item_completed") => match payload.item? {
                Item { kind, content } if kind == "UserMessage" => Event::Prompt(content.text),
                Item { kind, content } if kind == "AgentMessage" => Event::Said(content.text),
                _ => Event::Progress,
            },
            ("event_msg", "task_complete") => match payload.error {
                Some(failure) => Event::Error(failure.message),
                None => Event::Ended(payload.last_agent_message.unwrap_or_default()),
            },
            ("event_msg", "turn_aborted") => Event::Interrupted,
            ("event_msg", "task_started") | ("response_item", "function_call_output" | "custom_tool_call_output") => {
                Event::Progress
            }
            ("response_item", "function_call" | "custom_tool_call") => {
                Event::ToolCall { name: payload.name.unwrap_or_default(), said: String::new() }
            }
            ("response_item", "reasoning") => Event::Said(String::new()),
            _ => return None,
        };
        Some(Entry { time: self.timestamp.as_deref().and_then(Time::parse), event })
    }
}
