//! Claude Code: `sessions/PID.json` while it runs, and `projects/FOLDER/ID.jsonl`.

use std::fs::File;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::usage::Failure;
use crate::agents::files::{entries, file_name, read_json};
use crate::agents::transcript::calls::Call;
use crate::agents::transcript::content::Content;
use crate::agents::transcript::lines::{self, Line};
use crate::agents::transcript::{MAX_RECORDS, MAX_SEARCH_BYTES};
use crate::base::time::Time;
use crate::model::transcript::{Entry, Event, HookRefusal, Live, LiveStatus};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Session {
    session_id: String,
    cwd: Option<String>,
    proc_start: Option<String>,
    status: Option<String>,
    status_updated_at: Option<u64>,
    prompted_at: Option<u64>,
}

/// What the session file of that process says. `started` is given for a process that has ended, whose start can no
/// longer be looked up.
pub fn session(home: &Path, pid: i32, started: Option<u64>) -> Option<Live> {
    let session: Session = read_json(&home.join(format!("sessions/{pid}.json")))?;
    // A killed Claude leaves its file behind, and a later process may get the same pid.
    let written_by =
        session.proc_start.and_then(|ticks| ticks.parse::<u64>().ok()).filter(|_| cfg!(target_os = "linux"));
    if (written_by.is_some() || started.is_some())
        && written_by != started.or_else(|| Some(crate::sys::process::inspect(pid)?.id.started))
    {
        return None;
    }
    let status = match session.status.as_deref() {
        Some("busy") => Some(LiveStatus::Busy),
        Some("waiting") => Some(LiveStatus::Blocked),
        Some("idle" | "shell") => Some(LiveStatus::Idle),
        _ => None,
    };
    let transcript = session.cwd.map(|cwd| project(home, &cwd).join(format!("{}.jsonl", session.session_id)));
    Some(Live {
        transcript: transcript.filter(|file| file.exists()),
        conversation: Some(session.session_id),
        status,
        status_since: session.status_updated_at.map(Time::of_milliseconds),
        has_background_job: session.status.as_deref() == Some("shell"),
        teammates_rest: status == Some(LiveStatus::Busy) && super::teammates::are_all_idle(home, pid),
        prompted_at: session.prompted_at.map(Time::of_milliseconds),
    })
}

/// Claude names the folder after the working folder, by UTF-16 units, and shortens long names with a hash.
fn project(home: &Path, cwd: &str) -> PathBuf {
    let character = |unit: u16| u8::try_from(unit).ok().filter(u8::is_ascii_alphanumeric).map_or('-', char::from);
    let mut name: String = cwd.encode_utf16().map(character).collect();
    if name.len() > 200 {
        let hash =
            cwd.encode_utf16().fold(0_i32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into())).unsigned_abs();
        let digits = std::iter::successors(Some(hash), |rest| Some(rest / 36).filter(|&rest| rest > 0));
        let digits: Vec<char> = digits.filter_map(|rest| char::from_digit(rest % 36, 36)).collect();
        name.truncate(200);
        name.extend(std::iter::once('-').chain(digits.into_iter().rev()));
    }
    home.join("projects").join(name)
}

/// Subagents' transcripts are in folders of their own, or in older versions named `agent-*`.
pub fn transcripts_for(home: &Path, cwd: &Path) -> Vec<PathBuf> {
    let files = entries(&project(home, &cwd.to_string_lossy())).into_iter();
    files.filter(|file| file_name(file).ends_with(".jsonl") && !file_name(file).starts_with("agent-")).collect()
}

pub fn transcript_of(home: &Path, conversation: &str) -> Option<PathBuf> {
    let name = format!("{conversation}.jsonl");
    entries(&home.join("projects")).into_iter().map(|project| project.join(&name)).find(|file| file.exists())
}

/// Whether the queue was used after the newest prompt. A prompt that leaves it counts until its own record follows.
pub fn has_queued_prompt(file: &File) -> bool {
    let mut records = 0;
    let found = lines::backwards(file, MAX_SEARCH_BYTES, |line| {
        let row = line.parse::<Row>()?;
        if row.kind == "queue-operation" {
            // The up arrow takes the whole queue back into the input box.
            return Some(row.operation.as_deref() != Some("popAll"));
        }
        let entry = row.entry(Failure::default)?;
        records += 1;
        (matches!(entry.event, Event::Prompt(_)) || records >= MAX_RECORDS).then_some(false)
    });
    found == Some(true)
}

pub fn calls_in(record: &serde_json::Value) -> Vec<Call> {
    let call = |block: &serde_json::Value| {
        let text = |key: &str| block[key].as_str().map(str::to_owned);
        match block["type"].as_str()? {
            "tool_use" => Some(Call::Made { id: text("id")?, tool: text("name")?, input: block["input"].clone() }),
            _ => text("tool_use_id").map(Call::Ended),
        }
    };
    record["message"]["content"].as_array().into_iter().flatten().filter_map(call).collect()
}

pub fn hook_refusal(line: &Line<'_>) -> Option<HookRefusal> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Notice {
        timestamp: String,
        content: String,
        prompt_submit_ending: serde_json::Value,
    }
    let notice: Notice = line.may_contain("promptSubmitEnding").then(|| line.parse())??;
    let reason = notice.prompt_submit_ending["ending"]["reason"].as_str().or(notice.content.lines().next());
    Some(HookRefusal { at: Time::parse(&notice.timestamp)?, reason: reason.map(str::to_owned) })
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    #[serde(rename = "type")]
    kind: String,
    operation: Option<String>,
    timestamp: Option<String>,
    message: Option<Message>,
    attachment: Option<Attachment>,
    turn_origin: Option<String>,
    #[serde(default)]
    is_sidechain: bool,
    #[serde(default)]
    is_meta: bool,
    #[serde(default)]
    is_compact_summary: bool,
    #[serde(default)]
    is_api_error_message: bool,
}

#[derive(Deserialize)]
struct Message {
    #[serde(default)]
    content: Content,
    stop_reason: Option<String>,
    model: Option<String>,
}

#[derive(Deserialize)]
struct Attachment {
    #[serde(rename = "type")]
    kind: String,
    #[serde(default)]
    prompt: Content,
}

impl Row {
    /// `failure` reads the rest of the record, if it is of a failed turn.
    pub fn entry(self, failure: impl FnOnce() -> Failure) -> Option<Entry> {
        // `isMeta` marks Claude's own notes to the model, but also the prompt with which it goes on after a limit.
        let is_note = self.is_meta && self.turn_origin.as_deref() != Some("auto_continuation");
        let event = match (self.kind.as_str(), self.message) {
            _ if self.is_sidechain || is_note || self.is_compact_summary => return None,
            ("user", Some(Message { content, .. })) => match content.text {
                text if text.starts_with("[Request interrupted by user") => Event::Interrupted,
                _ if content.has_tool_result => Event::Progress,
                // Slash commands and `!` commands start no turn.
                text if ["<command-", "<local-command-", "<bash-"].iter().any(|tag| text.starts_with(tag)) => {
                    return None;
                }
                text => Event::Prompt(text),
            },
            ("assistant", Some(Message { content, stop_reason, model })) => {
                match (content.tool_call, stop_reason.as_deref()) {
                    _ if self.is_api_error_message => {
                        let cause = failure().cause(&content.text);
                        Event::Error(content.text, cause)
                    }
                    // Claude closes a turn that a crash cut short with an answer of its own making.
                    _ if model.as_deref() == Some("<synthetic>") => Event::Interrupted,
                    (Some(tool), _) => Event::ToolCall { name: tool, said: content.text },
                    (None, None | Some("tool_use")) => Event::Said(content.text),
                    (None, Some(_)) => Event::Ended(content.text),
                }
            }
            // A prompt that arrives during a tool call joins the running turn, and has no `user` record.
            ("attachment", _) => {
                Event::Prompt(self.attachment.filter(|attachment| attachment.kind == "queued_command")?.prompt.text)
            }
            ("progress", _) => Event::Progress,
            _ => return None,
        };
        Some(Entry { time: self.timestamp.as_deref().and_then(Time::parse), event })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_project_folder_is_named_by_utf16_units() {
        assert_eq!(project(Path::new("/h"), "/a.b_c d/é日🙂"), Path::new("/h/projects/-a-b-c-d-----"));
    }
}
