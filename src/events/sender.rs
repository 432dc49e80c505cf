//! The process that posts what is due, and ends. It runs with the variables of the team's `apply`.

use std::collections::HashMap;
use std::path::Path;
use std::process::ExitCode;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use super::post::{Failure, post};
use crate::base::error::Result;
use crate::base::time::Time;
use crate::machine::context::TeamContext;
use crate::model::outbox::PendingEvent;
use crate::store::{Ledger, TeamDir};

const FIRST_BACKOFF: Duration = Duration::from_secs(1);
const MAX_BACKOFF: Duration = Duration::from_secs(300);
/// About eight hours' worth.
const MAX_ATTEMPTS: u32 = 100;
/// After this long without an answer, an address's next event is posted all the same.
const SLOW_ANSWER: Duration = Duration::from_millis(200);
const MAX_AT_ONCE: usize = 8;
const LAST_ATTEMPT_LIMIT: Duration = Duration::from_millis(1900);

/// Has every waiting event tried once more, as the team goes down. The caller ends a sender that is still running.
pub fn last_attempt(ctx: &TeamContext) -> Result<()> {
    if ctx.ledger.next_event_at()?.is_none() {
        return Ok(());
    }
    let started = ctx.now();
    ctx.ledger.hurry_events()?;
    while ctx.now().since(started) < LAST_ATTEMPT_LIMIT && ctx.ledger.next_event_at()?.is_some_and(|due| due <= started)
    {
        ctx.machine.start_sender(ctx)?;
        ctx.dir.disk.sleep(Duration::from_millis(10));
    }
    Ok(())
}

pub fn main(folder: &Path) -> ExitCode {
    let dir = TeamDir::at(folder);
    match post_due_events(&dir) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            dir.note(&format!("cannot post events: {error}"));
            ExitCode::FAILURE
        }
    }
}

/// Each address gets its events in order, and none waits for another address, nor long for a slow answer.
fn post_due_events(dir: &TeamDir) -> Result<()> {
    let (mut ledger, (results, finished)) = (Ledger::for_messages(dir)?, mpsc::channel());
    // For each address, the id and the start of each attempt that is under way.
    let mut busy: HashMap<String, Vec<(String, Instant)>> = HashMap::new();
    loop {
        let team = ledger.generation()?.map(|generation| generation.team);
        for mut pending in ledger.due_events(Time::now())? {
            let open = busy.entry(pending.hook.url.clone()).or_default();
            if open.len() >= MAX_AT_ONCE
                || open.iter().any(|(id, since)| *id == pending.id || since.elapsed() < SLOW_ANSWER)
            {
                continue;
            }
            open.push((pending.id.clone(), Instant::now()));
            let declared =
                team.iter().flat_map(|team| &team.webhooks).find(|hook| hook.url == pending.hook.url).cloned();
            let results = results.clone();
            std::thread::spawn(move || {
                let result = match declared {
                    Some(hook) => {
                        pending.hook = hook;
                        post(&pending)
                    }
                    None => Err(Failure::permanent("its webhook is no longer in the manifest".into())),
                };
                results.send((pending, result)).ok()
            });
        }
        if busy.values().all(Vec::is_empty) {
            return Ok(());
        }
        if let Ok((pending, result)) = finished.recv_timeout(Duration::from_millis(50)) {
            busy.entry(pending.hook.url.clone()).or_default().retain(|(id, _)| *id != pending.id);
            record(&ledger, pending, result)?;
        }
    }
}

/// One attempt for each of these, now, with this process's variables.
pub fn resend(ledger: &Ledger, events: &[PendingEvent]) -> Result<()> {
    // An address that does not answer, or wants a pause, is not tried for each of its events.
    let mut unavailable: HashMap<&str, Failure> = HashMap::new();
    for pending in events {
        let result = unavailable.get(&*pending.hook.url).map_or_else(|| post(pending), |failure| Err(failure.clone()));
        if let Err(failure) = &result
            && failure.is_transient
            && (failure.pause.is_some() || !failure.has_answered)
        {
            unavailable.insert(&pending.hook.url, failure.clone());
        }
        record(ledger, pending.clone(), result)?;
    }
    Ok(())
}

fn record(ledger: &Ledger, pending: PendingEvent, result: Result<(), Failure>) -> Result<()> {
    let Err(Failure { cause, is_transient, pause, .. }) = result else { return ledger.close_event(&pending) };
    let backoff = (FIRST_BACKOFF * (1 << pending.attempts.min(16))).min(MAX_BACKOFF);
    let attempts = pending.attempts + 1;
    let due = (is_transient && attempts < MAX_ATTEMPTS).then(|| Time::now() + backoff);
    ledger.keep_event(&PendingEvent { attempts, due, cause: Some(cause), ..pending }, pause)
}
