//! Follows an agent's conversation: its id, its transcript, and whether it could be resumed.

use super::{Refusal, Resumable, Seen};
use crate::base::os_text::StoredPath;
use crate::kinds::Program;
use crate::state::record::{Conversation, Stage};
use crate::transcript::{Event, Live, LiveStatus, is_login_error, lacks_header};

/// Returns what the program says of its own state.
pub fn follow(seen: &mut Seen) -> Option<LiveStatus> {
    let program = seen.kind.as_ref().and_then(|kind| kind.program);
    let status = program.and_then(|program| follow_transcript(seen, program));
    let launch = seen.history.record.launch.as_ref()?;
    let failed_to_resume = launch.resumed && launch.ready_at.is_none() && launch.ended.is_some();
    let says_gone = failed_to_resume
        && seen.kind.as_ref().zip(seen.screen.as_ref()).is_some_and(|(kind, screen)| kind.says_gone(&screen.text));
    // A wrapper, such as a container, may keep the transcript where ensemble cannot see it.
    let is_wrapped = launch.spec.as_ref().is_none_or(|spec| spec.command.is_some());
    seen.resumable = match &seen.history.record.conversation {
        _ if says_gone => Resumable::Gone,
        _ if seen.last_entry.is_some() => Resumable::Yes,
        Some(Conversation { cleared: true, transcript: Some(file), .. }) if file.exists() => Resumable::Yes,
        Some(Conversation { begun: true, transcript: None, .. }) if program.is_none() || is_wrapped => Resumable::Yes,
        Some(Conversation { begun: true, .. }) => Resumable::Gone,
        _ => Resumable::NotBegun,
    };
    status
}

fn follow_transcript(seen: &mut Seen, program: Program) -> Option<LiveStatus> {
    let home = seen.launch()?.program_home.clone()?;
    let pid = seen
        .pane
        .as_ref()
        .map(|pane| pane.pid)
        .or(seen.launch()?.process.map(|process| process.pid))
        .filter(|_| seen.is_running());
    let last_words = || {
        seen.launch()?
            .process
            .filter(|_| !seen.history.record.retired)
            .map(|process| program.last_words(&home, process))
    };
    let started = seen.launch()?.at;
    let live = pid.map(|pid| program.live(&home, pid)).or_else(last_words).unwrap_or_default();
    let status = live.status.filter(|_| pid.is_some());
    adopt(seen, live);
    if let Some(conversation) = &mut seen.history.record.conversation
        && conversation.transcript.as_ref().is_none_or(|file| !file.exists())
        && let Some(file) = program.transcript_of(&home, &conversation.id)
    {
        conversation.transcript = Some(StoredPath(file));
    }
    let current = seen.history.record.conversation.as_ref().filter(|_| !seen.history.record.retired);
    if let Some(file) = current.and_then(|conversation| conversation.transcript.as_ref()) {
        adopt(seen, program.successor(file, started));
    }
    // Codex's open files can't always be read, nor can every new conversation of Gemini's be told.
    if let Some(sent) = seen.history.sent().filter(|sent| matches!(sent.stage(), Stage::Submitted | Stage::Uncertain)) {
        let known = seen.history.record.conversation.as_ref().and_then(|conversation| conversation.transcript.as_ref());
        if !known.is_some_and(|file| program.trace(file, sent.progress.transcript_length, &sent.token).taken) {
            let found = program.search(&home, &sent.token, sent.progress.pasted_at);
            adopt(seen, found);
        }
    }

    let Some(conversation) = &mut seen.history.record.conversation else { return status };
    seen.last_entry = conversation.transcript.as_ref().and_then(|file| program.last_entry(file));
    conversation.begun |= seen.last_entry.is_some();
    seen.lacks_header = program == Program::Gemini
        && !conversation.mended
        && conversation.id.len() > 8
        && conversation.transcript.as_ref().is_some_and(|file| lacks_header(file));
    // An error from before a restart says nothing about the login that it has now.
    if let Some(Event::Error(message)) =
        seen.last_entry.as_ref().filter(|entry| entry.time >= Some(started)).map(|entry| &entry.event)
    {
        seen.refusal = Some(Refusal { message: message.clone(), is_login: is_login_error(message) });
    }
    status
}

fn adopt(seen: &mut Seen, live: Live) {
    let Some(id) = live.conversation else { return };
    let conversation = seen
        .history
        .record
        .conversation
        .get_or_insert_with(|| Conversation { id: id.clone(), ..Conversation::default() });
    // The start of an id is all that some files tell.
    if !conversation.id.starts_with(&id) {
        *conversation =
            Conversation { id, cleared: conversation.begun || conversation.cleared, ..Conversation::default() };
        seen.history.deliveries.iter_mut().for_each(|delivery| delivery.progress.transcript_length = 0);
        seen.history.record.introduced = false;
    }
    if let Some(file) = live.transcript {
        conversation.transcript = Some(StoredPath(file));
    }
}
