//! Codex: `sessions/YYYY/MM/DD/rollout-TIME-ID.jsonl`, made at the first prompt and held open.

use std::fs::File;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::agents::files::{entries, file_name, modified};
use crate::agents::transcript::calls::Call;
use crate::agents::transcript::content::Content;
use crate::agents::transcript::{MAX_SEARCH_BYTES, lines};
use crate::base::time::Time;
use crate::model::transcript::{Entry, Event, HookRefusal, Live};

fn is_transcript(file: &Path) -> bool {
    file_name(file).starts_with("rollout-") && file_name(file).ends_with(".jsonl")
}

pub fn live(pid: i32) -> Option<Live> {
    let mut open: Vec<PathBuf> =
        crate::sys::process::open_files(pid).into_iter().filter(|file| is_transcript(file)).collect();
    // After /new it may still hold the old one.
    open.sort_by_key(|file| modified(file));
    let (at, own) = open.iter().enumerate().rev().find_map(|(at, file)| Some((at, conversation_in(file, None)?)))?;
    let transcript = open.remove(at);
    // Each subagent has a file of its own, which is no conversation.
    let mut of_subagents = open.iter().filter(|file| conversation_in(file, None).is_none());
    Some(Live { has_background_job: of_subagents.any(|file| is_in_turn(file)), ..Live::of(Some((own, transcript))) })
}

fn is_in_turn(transcript: &Path) -> bool {
    let last = |file| lines::backwards(&file, MAX_SEARCH_BYTES, |line| line.parse::<Row>()?.entry());
    File::open(transcript).ok().and_then(last).is_none_or(|entry| entry.is_open())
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

pub fn calls_in(record: &serde_json::Value) -> Vec<Call> {
    let text = |key: &str| record["payload"][key].as_str().map(str::to_owned);
    let call = |id: String| {
        let Some(tool) = text("name") else { return Call::Ended(id) };
        let arguments = text("arguments").and_then(|json| serde_json::from_str(&json).ok());
        Call::Made { id, tool, input: arguments.unwrap_or_else(|| record["payload"]["input"].clone()) }
    };
    text("call_id").filter(|_| record["type"] == "response_item").map(call).into_iter().collect()
}

pub fn conversation_in(transcript: &Path, cwd: Option<&Path>) -> Option<String> {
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
    message: Option<serde_json::Value>,
    last_agent_message: Option<String>,
    error: Option<Failure>,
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
    #[serde(default)]
    codex_error_info: serde_json::Value,
}

impl Row {
    /// A refused prompt leaves only a turn that ends with no answer and no error. The reason is on the screen.
    pub fn hook_refusal(self) -> Option<HookRefusal> {
        let Payload { kind, last_agent_message: None, error: None, .. } = self.payload else { return None };
        (kind == "task_complete").then_some(HookRefusal { at: Time::parse(&self.timestamp?)?, reason: None })
    }

    pub fn entry(self) -> Option<Entry> {
        let payload = self.payload;
        let message = || Some(payload.message.as_ref()?.as_str()?.to_owned());
        let event = match (self.kind.as_str(), payload.kind.as_str()) {
            ("event_msg", "item_completed") => match payload.item? {
                Item { kind, content } if kind == "UserMessage" => Event::Prompt(content.text),
                Item { kind, content } if kind == "AgentMessage" => Event::Said(content.text),
                // A command in the background ends after its turn. Any other has an output too.
                Item { kind, .. } if kind == "CommandExecution" => return None,
                _ => Event::Progress,
            },
            // A thread that an older Codex began keeps these forms when it is resumed.
            ("event_msg", "user_message") => Event::Prompt(message()?),
            ("event_msg", "agent_message") => Event::Said(message()?),
            ("event_msg", "task_complete") => match payload.error {
                Some(Failure { message, codex_error_info }) => {
                    let cause = super::usage::cause(&codex_error_info, &message);
                    Event::Error(message, cause)
                }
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
