//! A launch's journal: one line for each time that its program ran ensemble's hook.
//!
//! The three programs give a hook nearly the same JSON. The journal keeps no text of a prompt or an answer, since that
//! may hold a secret.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::asks;
use super::requests::{Asker, Requests};
use super::transcript::lines;
use crate::base::names::{PaneId, Token};
use crate::base::os_text::StoredPath;
use crate::base::time::Time;
use crate::model::dialog::request::Asks;
use crate::model::hooks::{Background, HookEvent, Signal};

/// The hook's first argument. The journal's path follows it.
pub const COMMAND: &str = "__hook";
/// A further argument, for the hook that may wait with a plan, and approve it with edits accepted.
pub const AWAITS_PLANS: &str = "--await-plans";
/// How many seconds a program gives the hook. Codex allows no more for some events.
pub(super) const TIMEOUT: u32 = 3;
/// How many of the newest events are read.
const MAX_EVENTS: usize = 16;
const MAX_BYTES: u64 = 64 << 10;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Payload {
    hook_event_name: String,
    session_id: Option<String>,
    transcript_path: Option<PathBuf>,
    /// Set in a subagent's events.
    agent_id: Option<String>,
    source: Option<String>,
    prompt: Option<String>,
    prompt_response: Option<String>,
    notification_type: Option<String>,
    background_tasks: Vec<Task>,
    tool_name: String,
    tool_input: serde_json::Value,
    tool_response: serde_json::Value,
    details: serde_json::Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Task {
    #[serde(rename = "type")]
    kind: String,
    status: String,
}

impl Payload {
    fn signal(&self) -> Option<Signal> {
        Some(match self.hook_event_name.as_str() {
            "PermissionRequest" => Signal::Dialog,
            "Notification" if self.notification_type.as_deref() == Some("ToolPermission") => Signal::Dialog,
            _ if self.agent_id.is_some() => return None,
            "SessionStart" if self.source.as_deref() == Some("clear") => Signal::Cleared,
            "SessionStart" => Signal::Started,
            "UserPromptSubmit" | "BeforeAgent" => Signal::Prompted(self.prompt.as_deref().and_then(token_in)),
            // Gemini has no event of its own for a failed turn.
            "AfterAgent" if self.prompt_response.as_deref() == Some("[no response text]") => Signal::Failed,
            "PostToolUse"
                if self.tool_response["backgroundTaskId"].is_string() || self.tool_response["isAsync"] == true =>
            {
                Signal::Backgrounded
            }
            "StopFailure" => Signal::Failed,
            "Stop" | "AfterAgent" => Signal::Ended(self.background()),
            "Interrupt" => Signal::Interrupted,
            "PostCompact" | "PreCompress" => Signal::Compacted,
            _ => return None,
        })
    }

    fn asks(&self) -> Option<Asks> {
        match self.hook_event_name.as_str() {
            "PermissionRequest" | "BeforeTool" => Some(asks::of_call(&self.tool_name, &self.tool_input)),
            "Notification" => asks::of_details(&self.details),
            _ => None,
        }
    }

    fn background(&self) -> Background {
        let running = self.background_tasks.iter().filter(|task| task.status == "running");
        let of_task = |task: &Task| match task.kind.as_str() {
            "shell" => Background::Commands,
            "teammate" => Background::Teammates,
            _ => Background::Subagents,
        };
        // A mix counts as subagents.
        let both = |one, other| if one == other { one } else { Background::Subagents };
        running.map(of_task).reduce(both).unwrap_or(Background::None)
    }
}

/// The id in the header of a delivery.
fn token_in(prompt: &str) -> Option<Token> {
    let header = prompt.split_once("[ensemble: ")?.1.split([']', '\n']).next()?;
    Token::parse(header.split_once(", id ")?.1)
}

/// What the hook has stored.
#[derive(PartialEq)]
pub enum Recorded {
    Nothing,
    Event,
    /// With the id of a plan's request, which the hook is to wait with.
    Awaited(String),
}

/// Stores the event that a program has written to `input`. A team that is down has no journal any more.
pub fn record(journal: &Path, mut input: impl Read, awaits_plans: bool) -> io::Result<Recorded> {
    let mut bytes = Vec::new();
    input.read_to_end(&mut bytes)?;
    let payload: Payload = serde_json::from_slice(&bytes)?;
    // A Gemini that the agent runs as a command has the agent's hooks too.
    if std::env::var_os("GEMINI_CLI_IN_SHELL").is_some() {
        return Ok(Recorded::Nothing);
    }
    let mut file = File::options().append(true).open(journal)?;
    let pane = std::env::var("TMUX_PANE").ok().and_then(|pane| PaneId::parse(&pane));
    let (signal, requests) = (payload.signal(), Requests::beside(journal));
    let asker = Asker { pane, subagent: payload.agent_id.clone() };
    // Claude asks about one call at a time, and opens the next dialog before its hook has told of it.
    let has_gone_on = ["PreToolUse", "PostToolUse"].contains(&payload.hook_event_name.as_str());
    if signal == Some(Signal::Ended(Background::None)) {
        requests.close_pane(pane);
    } else if has_gone_on || signal.as_ref().is_some_and(|own| *own != Signal::Dialog && own.is_in_turn().is_some()) {
        requests.close(&asker);
    }
    let awaited = payload.asks().and_then(|asks| {
        let is_awaited = awaits_plans && matches!(asks, Asks::Plan(_)) && asker.subagent.is_none();
        // Without its request, a dialog is read from the screen.
        requests.add(asker, asks, is_awaited).ok().filter(|_| is_awaited)
    });
    let Some(signal) = signal else { return Ok(Recorded::Nothing) };
    let transcript = payload.transcript_path.map(StoredPath);
    let event = HookEvent { at: Time::now(), signal, conversation: payload.session_id, transcript, pane };
    file.write_all(format!("{}\n", serde_json::to_string(&event)?).as_bytes())?;
    Ok(awaited.map_or(Recorded::Event, Recorded::Awaited))
}

/// The newest events of the program in that pane, oldest first. `None` if the launch was given no hooks.
pub fn read(journal: &Path, pane: PaneId) -> Option<Vec<HookEvent>> {
    let mut events = Vec::new();
    lines::backwards(&File::open(journal).ok()?, MAX_BYTES, |line| {
        // Claude's teammates have its hooks too, in panes of their own.
        let event = line.parse::<HookEvent>().filter(|event| event.pane.is_none_or(|own| own == pane))?;
        events.push(HookEvent { at: Time::of_milliseconds(event.at.0.unsigned_abs()), ..event });
        (events.len() == MAX_EVENTS).then_some(())
    });
    events.reverse();
    Some(events)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn signal(payload: serde_json::Value) -> Option<Signal> {
        serde_json::from_value::<Payload>(payload).unwrap().signal()
    }

    #[test]
    fn a_journal_keeps_the_id_of_a_prompt_and_none_of_its_text() {
        let journal = tempfile::NamedTempFile::new().unwrap();
        let prompt = "[ensemble: message 1 from user, id 0123456789abcdef]\nthe key is hunter2";
        let payload = json!({"hook_event_name": "BeforeAgent", "session_id": "s", "prompt": prompt});
        record(journal.path(), payload.to_string().as_bytes(), false).unwrap();
        let events = read(journal.path(), PaneId(0)).unwrap();
        assert_eq!(events[0].signal, Signal::Prompted(Token::parse("0123456789abcdef")));
        assert!(!std::fs::read_to_string(journal.path()).unwrap().contains("hunter2"));
    }

    #[test]
    fn a_teammate_and_a_subagent_do_not_speak_for_the_agent() {
        assert_eq!(signal(json!({"hook_event_name": "Stop", "agent_id": "a1"})), None);
        assert_eq!(signal(json!({"hook_event_name": "PermissionRequest", "agent_id": "a1"})), Some(Signal::Dialog));

        let journal = tempfile::NamedTempFile::new().unwrap();
        let line = |pane| {
            let (at, signal, pane) = (Time(1), Signal::Started, Some(PaneId(pane)));
            json!(HookEvent { at, signal, conversation: None, transcript: None, pane })
        };
        std::fs::write(journal.path(), format!("{}\n{}\n{{\"at\":", line(1), line(2))).unwrap();
        assert_eq!(read(journal.path(), PaneId(1)).unwrap().len(), 1);
    }

    #[test]
    fn the_end_of_a_turn_tells_what_still_runs() {
        let stop = |tasks: &[(&str, &str)]| {
            let tasks: Vec<_> = tasks.iter().map(|(kind, status)| json!({"type": kind, "status": status})).collect();
            signal(json!({"hook_event_name": "Stop", "background_tasks": tasks})).unwrap()
        };
        assert_eq!(stop(&[("shell", "completed")]), Signal::Ended(Background::None));
        assert_eq!(stop(&[("shell", "running")]), Signal::Ended(Background::Commands));
        assert_eq!(stop(&[("teammate", "running")]), Signal::Ended(Background::Teammates));
        assert_eq!(stop(&[("teammate", "running"), ("shell", "running")]), Signal::Ended(Background::Subagents));
        assert_eq!(stop(&[("subagent", "running"), ("shell", "running")]), Signal::Ended(Background::Subagents));
    }
}
