//! Observes every team that is up, again and again. Each has a task of its own, so that a slow host or tmux server holds
//! up no other team.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::Serialize;
use tokio::sync::mpsc;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{Instant, sleep};

use super::{blocking, task};
use crate::base::digest::random_hex;
use crate::base::error::{Class, Result};
use crate::base::names::TeamName;
use crate::front::output;
use crate::ops::Quiet;
use crate::ops::messages::feed::Feed;
use crate::ops::select::{self, Target};
use crate::ops::status::{self, Detail, TeamStatus};

/// The pause between observations. With one observation, it must fit in the 300 ms that a dialog may take to reach the
/// page.
const PAUSE: Duration = Duration::from_millis(150);
const LISTING_PAUSE: Duration = Duration::from_millis(250);
/// A team whose last observation is older than this is reported as late.
const LATE_AFTER: Duration = Duration::from_secs(4);
/// The same for a team's first observation, without which a client would take it for down.
const FIRST_LATE_AFTER: Duration = Duration::from_millis(700);

/// Tells a client when to read a team's feed again.
#[derive(Clone, Serialize)]
pub struct FeedVersion {
    /// When this changes, the ledger may be another, and its ids may mean other messages.
    ledger: String,
    revision: i64,
}

struct Observation {
    status: Result<TeamStatus>,
    feed: Option<FeedVersion>,
}

enum Update {
    Teams(Result<BTreeSet<TeamName>>),
    Observed(TeamName, Box<Observation>),
}

struct Followed {
    task: AbortHandle,
    /// When its last observation came in, or it was first listed.
    updated_at: Instant,
    is_observed: bool,
}

/// The newest observation of each team. Dropping it ends the observing.
pub struct Observer {
    tasks: JoinSet<()>,
    sender: mpsc::Sender<Update>,
    updates: mpsc::Receiver<Update>,
    /// `None` until the teams have been listed.
    followed: Option<BTreeMap<TeamName, Followed>>,
    /// Sorted by name.
    pub teams: Vec<TeamStatus>,
    pub feeds: BTreeMap<TeamName, FeedVersion>,
    /// Why each team that is missing from `teams` could not be observed.
    errors: BTreeMap<TeamName, String>,
    listing_error: Option<String>,
}

impl Observer {
    pub fn start() -> Observer {
        let ((sender, updates), mut tasks) = (mpsc::channel(64), JoinSet::new());
        tasks.spawn(task(keep_listing(sender.clone())));
        Observer {
            tasks,
            sender,
            updates,
            followed: None,
            teams: Vec::new(),
            feeds: BTreeMap::new(),
            errors: BTreeMap::new(),
            listing_error: None,
        }
    }

    /// Waits for an update, and takes in all that have come. It can be cancelled with nothing lost.
    pub async fn advance(&mut self) {
        let mut next = self.updates.recv().await;
        while let Some(update) = next {
            match update {
                Update::Teams(Ok(names)) => self.follow(names),
                Update::Teams(Err(error)) => self.listing_error = Some(error.message),
                Update::Observed(name, observation) => self.record(name, *observation),
            }
            next = self.updates.try_recv().ok();
        }
    }

    /// Whether every team has been observed once.
    pub fn is_complete(&self) -> bool {
        self.followed.as_ref().is_some_and(|followed| followed.values().all(|team| team.is_observed))
    }

    /// The teams whose observation is overdue.
    pub fn late(&self) -> Vec<TeamName> {
        let followed = self.followed.iter().flatten();
        let limit = |team: &Followed| if team.is_observed { LATE_AFTER } else { FIRST_LATE_AFTER };
        followed.filter(|(_, team)| team.updated_at.elapsed() > limit(team)).map(|(name, _)| name.clone()).collect()
    }

    /// Why teams are missing from `teams`.
    pub fn errors(&self) -> impl Iterator<Item = String> {
        self.listing_error
            .iter()
            .cloned()
            .chain(self.errors.iter().map(|(team, error)| format!("team {team}: {error}")))
    }

    fn follow(&mut self, names: BTreeSet<TeamName>) {
        self.listing_error = None;
        let followed = self.followed.get_or_insert_default();
        for (_, team) in followed.extract_if(.., |name, _| !names.contains(name)) {
            team.task.abort();
        }
        while self.tasks.try_join_next().is_some() {}
        self.teams.retain(|team| names.contains(&team.name));
        self.feeds.retain(|name, _| names.contains(name));
        self.errors.retain(|name, _| names.contains(name));
        for name in names {
            followed.entry(name).or_insert_with_key(|name| Followed {
                task: self.tasks.spawn(task(keep_observing(name.clone(), self.sender.clone()))),
                updated_at: Instant::now(),
                is_observed: false,
            });
        }
    }

    fn record(&mut self, name: TeamName, Observation { status, feed }: Observation) {
        let Some(team) = self.followed.as_mut().and_then(|followed| followed.get_mut(&name)) else { return };
        (team.updated_at, team.is_observed) = (Instant::now(), true);
        self.teams.retain(|team| team.name != name);
        self.feeds.remove(&name);
        self.errors.remove(&name);
        self.feeds.extend(feed.map(|feed| (name.clone(), feed)));
        match status {
            Ok(status) => self.teams.insert(self.teams.partition_point(|team| team.name < name), status),
            // It has gone since it was listed.
            Err(error) if error.class == Class::Missing => {}
            Err(error) => _ = self.errors.insert(name, error.message),
        }
    }
}

/// The teams' files say at once which are up. tmux is asked only now and then, for one whose files are lost.
async fn keep_listing(updates: mpsc::Sender<Update>) {
    const ASK_TMUX_EVERY: u32 = 20;
    let mut only_marked = BTreeSet::new();
    let mut asking = JoinSet::new();
    for round in (0..ASK_TMUX_EVERY).cycle() {
        if round == 0 && asking.is_empty() {
            asking.spawn_blocking(select::running);
        }
        let names = blocking(select::team_infos).await.map(|infos| {
            if let Some(Ok(Ok(running))) = asking.try_join_next() {
                only_marked = running;
            }
            only_marked.retain(|name| infos.iter().all(|info| info.name != *name));
            // A team that has only some of its agents here is observed on the machine that runs it.
            let own = infos.into_iter().filter(|info| !info.is_on_host()).map(|info| info.name);
            own.chain(only_marked.iter().cloned()).collect()
        });
        let _ = updates.send(Update::Teams(names)).await;
        sleep(LISTING_PAUSE).await;
    }
}

async fn keep_observing(name: TeamName, updates: mpsc::Sender<Update>) {
    let mut feed = None;
    loop {
        let (target, mut open) = (Target::named(name.clone()), feed.take());
        if let Ok((observation, open)) = blocking(move || Ok((observe(&target, &mut open), open))).await {
            feed = open;
            let _ = updates.send(Update::Observed(name.clone(), Box::new(observation))).await;
        }
        sleep(PAUSE).await;
    }
}

/// `feed` stays open from one observation to the next, with a random name for this opening of it.
fn observe(target: &Target, feed: &mut Option<(Feed, String)>) -> Observation {
    output::include_team(target);
    let status = status::status(target, Detail::Activity, &mut Quiet);
    if !feed.as_ref().is_some_and(|(feed, _)| feed.is_current()) {
        *feed = Feed::open(target, 0).ok().zip(random_hex::<8>().ok());
    }
    let version =
        |(feed, ledger): &(Feed, String)| Some(FeedVersion { ledger: ledger.clone(), revision: feed.revision().ok()? });
    Observation { status, feed: feed.as_ref().and_then(version) }
}
