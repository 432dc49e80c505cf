//! The process that posts what is due, and ends. It runs with the variables of the team's `apply`.

use std::collections::HashMap;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use super::post::{Failure, post};
use crate::base::error::{Context, Result};
use crate::base::time::Time;
use crate::process::launch::{LAUNCH_VARIABLE, own_path};
use crate::site::Site;
use crate::state::environment::Environments;
use crate::state::outbox::Parcel;
use crate::state::{Ledger, TeamDir};

/// The courier's first argument. The team's folder follows it.
pub const COMMAND: &str = "__post";
const FIRST_BACKOFF: Duration = Duration::from_secs(1);
const LONGEST_BACKOFF: Duration = Duration::from_secs(300);
/// About eight hours' worth.
const MOST_ATTEMPTS: u32 = 100;
const SLOW_ANSWER: Duration = Duration::from_millis(200);
const MOST_AT_ONCE: usize = 8;
const LAST_CHANCE: Duration = Duration::from_millis(1900);
const LOOK_AGAIN: Duration = Duration::from_millis(500);

/// Starts a courier if anything is due. Returns when to call this again.
pub fn dispatch(site: &Site) -> Result<Option<Time>> {
    let Some(due) = site.ledger.next_parcel_at()? else { return Ok(None) };
    let now = Time::now();
    if due > now {
        return Ok(Some(due));
    }
    if let Some(claim) = site.dir.lock_courier(Duration::ZERO)? {
        let mut courier = Command::new(own_path().context(|| "find ensemble's own program".into())?);
        courier.arg(COMMAND).arg(site.dir.path()).current_dir("/").process_group(0);
        let stored = Environments::read(&site.dir).of_team();
        if !stored.is_empty() {
            courier.env_clear().envs(stored);
        }
        courier.env(LAUNCH_VARIABLE, format!("{}/webhooks", site.card.id));
        let spawned = courier.stdin(claim.into_file()).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
        let mut child = spawned.context(|| "start posting the team's events".into())?;
        std::thread::spawn(move || child.wait());
    }
    Ok(Some(now + LOOK_AGAIN))
}

/// One more attempt for all that waits. The caller ends a courier that is still at it.
pub fn last_attempt(site: &Site) -> Result<()> {
    if site.ledger.next_parcel_at()?.is_none() {
        return Ok(());
    }
    let (started, now) = (Instant::now(), Time::now());
    site.ledger.hurry_parcels()?;
    while started.elapsed() < LAST_CHANCE && site.ledger.next_parcel_at()?.is_some_and(|due| due <= now) {
        dispatch(site)?;
        std::thread::sleep(Duration::from_millis(10));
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
    let (mut ledger, (results, finished)) = (Ledger::for_mail(dir)?, mpsc::channel());
    let mut busy: HashMap<String, Vec<(String, Instant)>> = HashMap::new();
    loop {
        let team = ledger.generation()?.map(|generation| generation.team);
        for mut parcel in ledger.due_parcels(Time::now())? {
            let open = busy.entry(parcel.hook.url.clone()).or_default();
            if open.len() >= MOST_AT_ONCE
                || open.iter().any(|(id, since)| *id == parcel.id || since.elapsed() < SLOW_ANSWER)
            {
                continue;
            }
            open.push((parcel.id.clone(), Instant::now()));
            let declared =
                team.iter().flat_map(|team| &team.webhooks).find(|hook| hook.url == parcel.hook.url).cloned();
            let results = results.clone();
            std::thread::spawn(move || {
                let result = match declared {
                    Some(hook) => {
                        parcel.hook = hook;
                        post(&parcel)
                    }
                    None => Err(Failure::lasting("its webhook is no longer in the manifest".into())),
                };
                results.send((parcel, result)).ok()
            });
        }
        if busy.values().all(Vec::is_empty) {
            return Ok(());
        }
        if let Ok((parcel, result)) = finished.recv_timeout(Duration::from_millis(50)) {
            busy.entry(parcel.hook.url.clone()).or_default().retain(|(id, _)| *id != parcel.id);
            record(&ledger, parcel, result)?;
        }
    }
}

/// One attempt for each of these, now, with this process's variables.
pub fn resend(ledger: &Ledger, parcels: &[Parcel]) -> Result<()> {
    let mut silent: Vec<(&str, String, Option<Time>)> = Vec::new();
    for parcel in parcels {
        // An address that does not answer, or wants a pause, is not tried for each of its events.
        let result = match silent.iter().find(|(url, ..)| *url == parcel.hook.url) {
            Some((_, cause, pause)) => Err(Failure { cause: cause.clone(), may_pass: true, pause: *pause }),
            None => post(parcel),
        };
        if let Err(Failure { cause, may_pass: true, pause }) = &result
            && (pause.is_some() || !cause.starts_with("HTTP"))
        {
            silent.push((&parcel.hook.url, cause.clone(), *pause));
        }
        record(ledger, parcel.clone(), result)?;
    }
    Ok(())
}

fn record(ledger: &Ledger, parcel: Parcel, result: Result<(), Failure>) -> Result<()> {
    let Err(Failure { cause, may_pass, pause }) = result else { return ledger.close_parcel(&parcel) };
    let backoff = (FIRST_BACKOFF * (1 << parcel.attempts.min(16))).min(LONGEST_BACKOFF);
    let attempts = parcel.attempts + 1;
    let due = (may_pass && attempts < MOST_ATTEMPTS).then(|| Time::now() + backoff);
    ledger.keep_parcel(&Parcel { attempts, due, cause: Some(cause), ..parcel }, pause)
}
