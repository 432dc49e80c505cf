//! Feeds and event streams. All the requests for one team share one connection to its ledger, and one poll for new
//! messages.

use std::collections::{HashMap, VecDeque};
use std::convert::Infallible;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use axum::response::sse::Event;
use futures_util::Stream;
use tokio::sync::watch;

use super::json::event;
use super::problem::Problem;
use super::{Server, blocking, task};
use crate::base::error::{Error, Result};
use crate::base::names::TeamName;
use crate::front::output;
use crate::model::message::MessageId;
use crate::model::secrets::Redacted;
use crate::ops::messages::feed::{Feed, Pending};
use crate::ops::select::Target;
use crate::ops::{Quiet, status};
use crate::report;

const POLL_INTERVAL: Duration = Duration::from_millis(20);
const IDLE_TIMEOUT: Duration = Duration::from_secs(2);
const STATUS_PAUSE: Duration = Duration::from_millis(700);

#[derive(Default)]
pub struct Feeds(Mutex<HashMap<TeamName, Arc<SharedFeed>>>);

pub struct SharedFeed {
    feed: Arc<tokio::sync::Mutex<Feed>>,
    /// The last message's id. `None` once the ledger is no longer the team's.
    last: watch::Sender<Option<MessageId>>,
}

impl Feeds {
    fn open(&self) -> std::sync::MutexGuard<'_, HashMap<TeamName, Arc<SharedFeed>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl SharedFeed {
    pub async fn of(server: &Arc<Server>, team: &TeamName) -> Result<Arc<SharedFeed>> {
        let known = server.feeds.open().get(team).cloned();
        if let Some(shared) = known
            && shared.feed.lock().await.is_current()
        {
            return Ok(shared);
        }
        let target = Target::named(team.clone());
        let feed = blocking(move || Feed::open(&target, 0)).await?;
        let shared = Arc::new(SharedFeed { feed: Arc::new(feed.into()), last: watch::Sender::new(Some(0)) });
        server.feeds.open().insert(team.clone(), shared.clone());
        tokio::spawn(task(shared.clone().poll_ledger(server.clone(), team.clone())));
        Ok(shared)
    }

    pub async fn with<T: Send + 'static>(
        &self,
        read: impl FnOnce(&mut Feed) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let mut feed = self.feed.clone().lock_owned().await;
        blocking(move || read(&mut feed)).await
    }

    /// Polls the ledger for as long as any request uses this feed.
    async fn poll_ledger(self: Arc<Self>, server: Arc<Server>, team: TeamName) {
        let is_listed = |open: &HashMap<_, _>| open.get(&team).is_some_and(|listed| Arc::ptr_eq(listed, &self));
        let mut used = Instant::now();
        loop {
            // Besides this task and the list, only a request holds a reference.
            if Arc::strong_count(&self) > 1 + usize::from(is_listed(&server.feeds.open())) {
                used = Instant::now();
            }
            let last = self.with(|feed| Ok(feed.last().ok().filter(|_| feed.is_current()))).await.unwrap_or_default();
            self.last.send_if_modified(|known| std::mem::replace(known, last) != last);
            if last.is_none()
                || (used.elapsed() > IDLE_TIMEOUT && Arc::strong_count(&self) <= 2 && self.last.is_closed())
            {
                break;
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        self.last.send_replace(None);
        let mut open = server.feeds.open();
        if is_listed(&open) {
            open.remove(&team);
        }
    }
}

/// One client's place in a team's events.
pub struct Follower {
    team: TeamName,
    shared: Arc<SharedFeed>,
    last_message: watch::Receiver<Option<MessageId>>,
    stopping: watch::Receiver<bool>,
    since: MessageId,
    ready: VecDeque<Event>,
    states: Option<States>,
    has_failed: bool,
}

/// For a client that also wants the agents' states and the ends of deliveries.
struct States {
    due: tokio::time::Instant,
    shown: Redacted,
    pending: Pending,
}

impl Follower {
    pub fn new(
        server: &Server,
        team: TeamName,
        shared: Arc<SharedFeed>,
        since: MessageId,
        with_states: bool,
    ) -> Follower {
        let states = with_states.then(|| States {
            due: tokio::time::Instant::now(),
            shown: Redacted::default(),
            pending: Pending::default(),
        });
        let (last_message, stopping) = (shared.last.subscribe(), server.stopping.clone());
        Follower { team, shared, last_message, stopping, since, ready: VecDeque::new(), states, has_failed: false }
    }

    pub fn stream(self) -> impl Stream<Item = Result<Event, Infallible>> {
        futures_util::stream::unfold(self, async |mut follower| {
            while follower.ready.is_empty() && !follower.has_failed && !*follower.stopping.borrow() {
                if let Err(error) = follower.advance().await {
                    follower.ready.push_back(event("error", None, &output::json(&Problem::from(error))));
                    follower.has_failed = true;
                }
            }
            Some((Ok(follower.ready.pop_front()?), follower))
        })
    }

    /// Reads the next events from the ledger. A notification only prompts a read, so no event can be missed.
    async fn advance(&mut self) -> Result<()> {
        let last = (*self.last_message.borrow_and_update()).ok_or_else(|| {
            Error::failed(format!("the ledger of team {} was removed or replaced", self.team))
                .hint("read its feed anew, from 0")
        })?;
        let (since, due) = (self.since, self.states.as_ref().map(|states| states.due));
        if due.is_some_and(|due| due <= tokio::time::Instant::now()) {
            return self.read_states().await;
        } else if last <= since {
            tokio::select! {
                _ = self.last_message.changed() => {}
                _ = self.stopping.changed() => {}
                () = tokio::time::sleep_until(due.unwrap_or_else(tokio::time::Instant::now)), if due.is_some() => {}
            }
            return Ok(());
        }
        for message in self.shared.with(move |feed| feed.page_after(since)).await? {
            self.since = message.id;
            if let Some(states) = &mut self.states {
                states.pending.follow(&message);
            }
            self.ready.push_back(event("message", Some(message.id), &output::json(&report::feed::wire(&message))));
        }
        Ok(())
    }

    async fn read_states(&mut self) -> Result<()> {
        let Some(states) = &mut self.states else { return Ok(()) };
        let (target, mut pending) = (Target::named(self.team.clone()), std::mem::take(&mut states.pending));
        let settled;
        (settled, states.pending) = self.shared.with(|feed| Ok((feed.settled(&mut pending)?, pending))).await?;
        self.ready
            .extend(settled.iter().map(|message| event("delivery", None, &output::json(&report::feed::wire(message)))));
        let status = blocking(move || status::status(&target, status::Detail::Activity, &mut Quiet)).await?;
        let status = output::json(&report::status::wire(&status));
        if status != states.shown {
            self.ready.push_back(event("status", None, &status));
        }
        (states.shown, states.due) = (status, tokio::time::Instant::now() + STATUS_PAUSE);
        Ok(())
    }
}
