//! An agent's `state`, as `status` shows it. Live signals count first, then the transcript's last message.

use std::time::Duration;

use serde::Serialize;

use super::snapshot::{Activity, ObservedAgent, Presence};
use super::transcript::{Entry, Event, Recap};
use crate::base::time::Time;

/// A message that is older than this says only that the agent is `idle`.
pub const RECENT: Duration = Duration::from_secs(60);
const QUESTION_TOOLS: [&str; 3] = ["AskUserQuestion", "request_user_input", "ask_user"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Starting,
    Working,
    Blocked,
    Waiting,
    Idle,
    Error,
    Exited,
    Stopped,
    Unknown,
}

impl State {
    pub fn word(self) -> &'static str {
        ["starting", "working", "blocked", "waiting", "idle", "error", "exited", "stopped", "unknown"][self as usize]
    }

    /// Lower for the states that need a person sooner.
    pub fn urgency(self) -> u8 {
        match self {
            State::Blocked => 0,
            State::Waiting => 1,
            State::Error => 2,
            State::Working => 3,
            State::Starting => 4,
            State::Idle => 5,
            State::Unknown => 6,
            State::Exited => 7,
            State::Stopped => 8,
        }
    }
}

fn is_question(entry: &Entry) -> bool {
    matches!(&entry.event, Event::ToolCall { name, .. } if QUESTION_TOOLS.contains(&name.as_str()))
}

pub fn state_by_transcript(last: Option<&Entry>, now: Time) -> State {
    let Some(entry) = last else { return State::Unknown };
    match entry.event {
        Event::Error(..) => State::Error,
        _ if entry.time.is_none_or(|time| now.since(time) > RECENT) => State::Idle,
        Event::Ended(_) | Event::Interrupted => State::Waiting,
        _ if is_question(entry) => State::Blocked,
        Event::Prompt(_) | Event::Said(_) | Event::ToolCall { .. } | Event::Progress => State::Working,
    }
}

impl ObservedAgent {
    pub fn state(&self, now: Time) -> State {
        let record = &self.history.record;
        let activity = match self.presence {
            Presence::Running(activity) => activity,
            Presence::Unknown => return State::Unknown,
            _ if record.wanted().is_some() && (self.pane.is_none() || self.stop().is_some()) => return State::Starting,
            _ if record.is_stopped() || record.is_retired() || self.launch().is_none() => return State::Stopped,
            Presence::Gone | Presence::Ended(_) => return State::Exited,
        };
        match activity {
            _ if self.waits_in_turn() || self.limited_until().is_some() => State::Error,
            Activity::Blocked => State::Blocked,
            _ if self.refusal.is_some() => State::Error,
            Activity::Busy if self.last_entry.as_ref().is_some_and(is_question) => State::Blocked,
            Activity::Starting => State::Starting,
            Activity::Plain | Activity::Busy => State::Working,
            _ if self.has_background_job => State::Working,
            Activity::Unreadable if !self.says_idle => state_by_transcript(self.last_entry.as_ref(), now),
            // It is in no turn. Esc before any answer leaves a prompt as the last message, and that turn has ended too.
            _ if self.last_turn().is_some_and(|time| now.since(time) <= RECENT) => State::Waiting,
            _ => State::Idle,
        }
    }

    /// When its last turn ended. A turn that was broken off may have no record of that, only the time it was seen to.
    pub fn last_turn(&self) -> Option<Time> {
        match &self.last_entry {
            Some(entry) if !entry.is_open() => entry.time,
            None if self.history.record.conversation.as_ref().is_some_and(|conversation| conversation.cleared) => None,
            open => open.as_ref().and_then(|entry| entry.time).max(self.launch()?.busy_at),
        }
    }

    pub fn last_entry_time(&self) -> Option<Time> {
        self.last_entry.as_ref()?.time
    }

    /// Whether its transcript ends with an interrupt. Claude records none for a prompt that it takes back.
    pub fn has_recorded_interrupt(&self) -> bool {
        self.last_entry.as_ref().is_some_and(|last| last.event == Event::Interrupted)
    }

    /// When a turn of this launch ended, once that is on record, so that each turn has one such time.
    pub fn turn_end(&self) -> Option<Time> {
        let launch = self.launch()?;
        let has_transcript = self.program().is_some() && launch.spec.as_ref().is_none_or(|spec| spec.command.is_none());
        match &self.last_entry {
            Some(entry) => entry.time.filter(|time| !entry.is_open() && *time >= launch.at),
            None => launch.busy_at.filter(|_| !has_transcript),
        }
    }

    /// Since when it has been in its state, as far as anything tells.
    pub fn since(&self, recap: &Recap) -> Option<Time> {
        let launch = self.launch()?;
        let last = self.last_entry_time();
        let time = match self.presence {
            Presence::Unknown => None,
            Presence::Gone | Presence::Ended(_) => launch.ended.map(|(_, at)| at),
            Presence::Running(Activity::Starting | Activity::Plain) => Some(launch.at),
            Presence::Running(Activity::Busy) => recap.prompted.or(last).or(launch.busy_at),
            Presence::Running(Activity::Blocked) if self.last_entry.as_ref().is_some_and(Entry::is_open) => last,
            Presence::Running(Activity::Blocked) => launch.busy_at.max(last).or(Some(launch.at)),
            Presence::Running(_) => self.last_turn().or(launch.busy_at).or(Some(launch.at)),
        };
        // A launch that is known only from its pane's mark has no time.
        time.filter(|time| time.0 > 0)
    }
}
