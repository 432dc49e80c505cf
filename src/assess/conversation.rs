//! Follows an agent's conversation: its id, its transcript, and whether it could be resumed.

use super::{Facts, Transcripts};
use crate::base::os_text::StoredPath;
use crate::model::delivery::Stage;
use crate::model::hooks::{HookEvent, Signal};
use crate::model::launch::Conversation;
use crate::model::snapshot::{ObservedAgent, Resumable};
use crate::model::transcript::{Entry, Live, LiveStatus};

/// Returns the state that the program's session file gives.
pub fn follow(observed: &mut ObservedAgent, facts: &dyn Facts) -> Option<LiveStatus> {
    let program = observed.program();
    let status = program.and_then(|program| follow_transcript(observed, facts.transcripts(program), facts));
    let launch = observed.history.record.launch.as_ref()?;
    let failed_to_resume = launch.resumed && launch.ready_at.is_none() && launch.ended.is_some();
    let says_gone = failed_to_resume
        && observed
            .kind
            .as_ref()
            .zip(observed.screen.as_ref())
            .is_some_and(|(kind, screen)| kind.says_gone(&screen.text));
    // A wrapper, such as a container, may keep the transcript where ensemble cannot see it.
    let is_wrapped = launch.spec.as_ref().is_none_or(|spec| spec.command.is_some());
    observed.resumable = match &observed.history.record.conversation {
        _ if says_gone => Resumable::Gone,
        _ if observed.last_entry.is_some() => Resumable::Yes,
        Some(Conversation { cleared: true, transcript: Some(file), .. }) if facts.file_length(file).is_some() => {
            Resumable::Yes
        }
        Some(Conversation { begun: true, transcript: None, .. }) if program.is_none() || is_wrapped => Resumable::Yes,
        Some(Conversation { begun: true, .. }) => Resumable::Gone,
        _ => Resumable::NotBegun,
    };
    status
}

fn follow_transcript(observed: &mut ObservedAgent, program: &dyn Transcripts, facts: &dyn Facts) -> Option<LiveStatus> {
    let home = observed.launch()?.program_home.clone()?;
    let pid = observed
        .pane
        .as_ref()
        .map(|pane| pane.pid)
        .or(observed.launch()?.process.map(|process| process.pid))
        .filter(|_| observed.is_running());
    let last_words = || {
        observed
            .launch()?
            .process
            .filter(|_| !observed.history.record.is_retired())
            .map(|process| program.last_words(&home, process))
    };
    let started = observed.launch()?.at;
    let live = pid.map(|pid| program.live(&home, pid)).or_else(last_words).unwrap_or_default();
    let status = live.status.filter(|_| pid.is_some());
    observed.has_background_job = live.has_background_job && pid.is_some();
    (observed.status_since, observed.teammates_rest) = (live.status_since, live.teammates_rest);
    observed.prompted_at = observed.prompted_at.max(live.prompted_at);
    follow_hooks(observed, live.conversation.is_none());
    switch_conversation(observed, live);
    if let Some(conversation) = &mut observed.history.record.conversation
        && conversation.transcript.as_ref().is_none_or(|file| facts.file_length(file).is_none())
        && let Some(file) = program.transcript_of(&home, &conversation.id)
    {
        conversation.transcript = Some(StoredPath(file));
    }
    let current = observed.history.record.conversation.as_ref().filter(|_| !observed.history.record.is_retired());
    if let Some(file) = current.and_then(|conversation| conversation.transcript.as_ref()) {
        switch_conversation(observed, program.successor(file, started));
    }
    // Codex's open files can't always be read, nor can every new conversation of Gemini's be told.
    if let Some(sent) =
        observed.history.sent().filter(|sent| matches!(sent.stage(), Stage::Submitted | Stage::Uncertain))
    {
        let known =
            observed.history.record.conversation.as_ref().and_then(|conversation| conversation.transcript.as_ref());
        if !known.is_some_and(|file| program.trace(file, sent.progress.transcript_length, &sent.token).taken) {
            let found = program.search(&home, &sent.token, sent.progress.pasted_at);
            switch_conversation(observed, found);
        }
    }

    let Some(conversation) = &mut observed.history.record.conversation else { return status };
    observed.signals.has_files = status.is_some() || conversation.transcript.is_some();
    observed.last_entry = conversation.transcript.as_ref().and_then(|file| program.last_entry(file));
    conversation.begun |= observed.last_entry.is_some();
    observed.lacks_header = !conversation.mended
        && conversation.id.len() > 8
        && conversation.transcript.as_ref().is_some_and(|file| program.lacks_header(file));
    // An error from before a restart says nothing about the login that it has now.
    observed.refusal =
        observed.last_entry.as_ref().filter(|entry| entry.time >= Some(started)).and_then(Entry::refusal);
    status
}

/// Takes each event into the record once, so that it cannot undo what the program's files have shown since.
fn follow_hooks(observed: &mut ObservedAgent, names_conversation: bool) {
    let Some(launch) = &mut observed.history.record.launch else { return };
    let followed = launch.hooks_followed;
    let events: Vec<HookEvent> = observed.hook_events.iter().filter(|event| event.at > followed).cloned().collect();
    launch.hooks_followed = events.last().map_or(followed, |newest| newest.at);
    for HookEvent { signal, conversation, .. } in events {
        match signal {
            // A summary may leave out how to reach the team.
            Signal::Compacted => observed.history.record.introduced = false,
            // As Gemini resumes, `Started` may name another conversation than the one that it then loads.
            Signal::Cleared | Signal::Prompted(_) if names_conversation => {
                switch_conversation(observed, Live { conversation, ..Live::default() })
            }
            _ => {}
        }
    }
}

fn switch_conversation(observed: &mut ObservedAgent, live: Live) {
    let Some(id) = live.conversation else { return };
    let conversation = observed
        .history
        .record
        .conversation
        .get_or_insert_with(|| Conversation { id: id.clone(), ..Conversation::default() });
    // The start of an id is all that some files tell.
    if !conversation.id.starts_with(&id) {
        *conversation =
            Conversation { id, cleared: conversation.begun || conversation.cleared, ..Conversation::default() };
        observed.history.deliveries.iter_mut().for_each(|delivery| delivery.progress.transcript_length = 0);
        observed.history.record.introduced = false;
    }
    if let Some(file) = live.transcript {
        conversation.transcript = Some(StoredPath(file));
    }
}
