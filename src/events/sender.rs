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
const LONGEST_BACKOFF: Duration = Duration::from_secs(300);
/// About eight hours' worth.
const MOST_ATTEMPTS: u32 = 100;
const SLOW_ANSWER: Duration = Duration::from_millis(200);
const MOST_AT_ONCE: usize = 8;
const LAST_CHANCE: Duration = Duration::from_millis(1900);

/// One more attempt for all that waits. The caller ends a sender that is still at it.
pub fn last_attempt(ctx: &TeamContext) -> Result<()> {
    if ctx.ledger.next_event_at()?.is_none() {
        return Ok(());
    }
    let started = ctx.now();
    ctx.ledger.hurry_events()?;
    while ctx.now().since(started) < LAST_CHANCE && ctx.ledger.next_event_at()?.is_some_and(|due| due <= started) {
        ctx.machine.start_sender(ctx)?;
        ctx.dir.disk.sleep(Duration::from_millis(10));
    }
    Ok(())
}

pub fn main(folder: &Path) -> ExitCode {
    let dir = TeamDir::at(folder);
    let noted = |error: &_| dir.note(&format!("cannot post events: {error}"));
    work(&dir).inspect_err(noted).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

/// Each address gets its events in order, and none waits for another address, nor long for a slow answer.
fn work(dir: &TeamDir) -> Result<()> {
    let (mut ledger, (results, finished)) = (Ledger::for_messages(dir)?, mpsc::channel());
    let mut busy: HashMap<String, Vec<(String, Instant)>> = HashMap::new();
    loop {
        let team = ledger.generation()?.map(|generation| generation.team);
        for mut pending in ledger.due_events(Time::now())? {
            let open = busy.entry(pending.hook.url.clone()).or_default();
            if open.len() >= MOST_AT_ONCE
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
                    None => Err(Failure::lasting("its webhook is no longer in the manifest".into())),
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
    let mut silent: Vec<(&str, String, Option<Time>)> = Vec::new();
    for pending in events {
        // An address that does not answer, or wants a pause, is not tried for each of its events.
        let result = match silent.iter().find(|(url, ..)| *url == pending.hook.url) {
            Some((_, cause, pause)) => Err(Failure { cause: cause.clone(), may_pass: true, pause: *pause }),
            None => post(pending),
        };
        if let Err(Failure { cause, may_pass: true, pause }) = &result
            && (pause.is_some() || !cause.starts_with("HTTP"))
        {
            silent.push((&pending.hook.url, cause.clone(), *pause));
        }
        record(ledger, pending.clone(), result)?;
    }
    Ok(())
}

fn record(ledger: &Ledger, pending: PendingEvent, result: Result<(), Failure>) -> Result<()> {
    let Err(Failure { cause, may_pass, pause }) = result else { return ledger.close_event(&pending) };
    let backoff = (FIRST_BACKOFF * (1 << pending.attempts.min(16))).min(LONGEST_BACKOFF);
    let attempts = pending.attempts + 1;
    let due = (may_pass && attempts < MOST_ATTEMPTS).then(|| Time::now() + backoff);
    ledger.keep_event(&PendingEvent { attempts, due, cause: Some(cause), ..pending }, pause)
}
