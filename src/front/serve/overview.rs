//! The stream of every team's status and of the inbox. All its clients share one observer, which runs only while there
//! is a client.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use axum::response::sse::Event;
use futures_util::{Stream, StreamExt, stream};
use serde::Serialize;
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use super::json::{event, opening};
use super::observer::{FeedVersion, Observer};
use super::task;
use crate::base::names::TeamName;
use crate::front::output;
use crate::model::secrets::Redacted;
use crate::report;

/// A pulse is sent at least this often, so that a client can tell a quiet stream from a dead one.
const PULSE_INTERVAL: Duration = Duration::from_secs(2);
/// How long the first events wait for a slow team, so that a client does not take that team for down.
const FIRST_WAIT: Duration = Duration::from_secs(1);
const LONGEST_SLEEP: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct Overview(Mutex<Option<watch::Sender<Option<Arc<Documents>>>>>);

/// The data of each event.
#[derive(Default, PartialEq)]
struct Documents {
    teams: Redacted,
    inbox: Redacted,
    pulse: Redacted,
}

/// The last event of each batch, which tells a client that the batch is complete.
#[derive(Serialize)]
struct Pulse<'a> {
    feeds: &'a BTreeMap<TeamName, FeedVersion>,
    /// The teams of which nothing new is known, since their observation is overdue.
    late: Vec<TeamName>,
}

impl Documents {
    fn of(observer: &Observer) -> Documents {
        let mut inbox = report::inbox::wire(&observer.teams);
        inbox.errors.extend(observer.errors());
        Documents {
            teams: output::json(&report::status::teams_wire(&observer.teams)),
            inbox: output::json(&inbox),
            pulse: output::json(&Pulse { feeds: &observer.feeds, late: observer.late() }),
        }
    }

    /// The events that bring a client from `known` to these.
    fn events_after(&self, known: &Documents) -> Vec<Event> {
        let parts = [("teams", &self.teams, &known.teams), ("inbox", &self.inbox, &known.inbox)];
        let changed = parts.into_iter().filter(|(_, new, old)| new != old).map(|(name, new, _)| event(name, None, new));
        changed.chain([event("pulse", None, &self.pulse)]).collect()
    }
}

impl Overview {
    /// A client that reads slowly skips to the newest state.
    pub fn events(&self, stopping: watch::Receiver<bool>) -> impl Stream<Item = Result<Event, Infallible>> + use<> {
        let start = (self.subscribe(), stopping, Arc::<Documents>::default());
        let batches = stream::unfold(start, async |(mut published, mut stopping, known)| {
            loop {
                tokio::select! {
                    changed = published.changed() => changed.ok()?,
                    _ = stopping.wait_for(|is_stopping| *is_stopping) => return None,
                }
                let newest = published.borrow_and_update().clone();
                if let Some(newest) = newest {
                    return Some((stream::iter(newest.events_after(&known)), (published, stopping, newest)));
                }
            }
        });
        stream::iter([opening()]).chain(batches.flatten()).map(Ok)
    }

    fn subscribe(&self) -> watch::Receiver<Option<Arc<Documents>>> {
        let mut shared = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(sender) = shared.as_ref().filter(|sender| !sender.is_closed()) {
            let mut receiver = sender.subscribe();
            receiver.mark_changed();
            return receiver;
        }
        let (sender, receiver) = watch::channel(None);
        tokio::spawn(task(publish(shared.insert(sender).clone())));
        receiver
    }
}

/// Runs until the last client has gone.
async fn publish(clients: watch::Sender<Option<Arc<Documents>>>) {
    let (mut observer, began) = (Observer::start(), Instant::now());
    let mut sent = None;
    while !clients.is_closed() {
        let _ = timeout(LONGEST_SLEEP, observer.advance()).await;
        if sent.is_none() && !observer.is_complete() && began.elapsed() < FIRST_WAIT {
            continue;
        }
        let documents = Documents::of(&observer);
        let is_due = sent.is_none_or(|sent: Instant| sent.elapsed() >= PULSE_INTERVAL);
        if is_due || clients.borrow().as_deref() != Some(&documents) {
            clients.send_replace(Some(Arc::new(documents)));
            sent = Some(Instant::now());
        }
    }
}
