//! Runs errands on this machine and on hosts, all at once.
//!
//! The ledger and every decision stay here. A host only does what needs its tmux, its processes or its files, by the
//! same code that does it for this machine.

mod link;
mod pool;
pub mod protocol;
mod route;

use std::collections::BTreeMap;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::base::error::{Error, Result};
use crate::base::names::{HostName, Machine};
use crate::site::Site;
use crate::state::Card;
use crate::team::Team;
use crate::team::host::Host;
pub use pool::{clock_offset, hang_up, use_variables};
use protocol::Ticket;
pub use route::attach_command;

/// An errand that took this long to fail has met a tmux that hangs.
const SLOW_FAILURE: Duration = Duration::from_secs(5);

pub trait Errand: Serialize + DeserializeOwned + Send {
    const NAME: &'static str;
    /// For one that changes anything: how long after the look that it rests on a host may still carry it out.
    const ACTS_WITHIN: Option<Duration> = None;
    type Reply: Serialize + DeserializeOwned + Send;

    fn run(self, site: &mut Site, team: &Team) -> Result<Self::Reply>;
}

/// Whether a host's tmux answers.
#[derive(Serialize, Deserialize)]
pub struct Ping;

impl Errand for Ping {
    const NAME: &'static str = "ping";
    type Reply = ();

    fn run(self, site: &mut Site, _: &Team) -> Result<()> {
        site.tmux.list().map(drop)
    }
}

/// What came of an errand on each host, and the ticket for the next.
pub type Replies<T> = BTreeMap<HostName, Result<(T, Ticket)>>;

/// Opens the links. This can take seconds, so it is done before the team's lock is taken. A failure is remembered.
pub fn connect<'a>(hosts: impl IntoIterator<Item = (&'a HostName, &'a Host)>) {
    std::thread::scope(|scope| {
        hosts.into_iter().for_each(|(name, host)| _ = scope.spawn(|| pool::warm_up(name, host)))
    });
}

/// Those of a team that is up.
pub fn connect_to_all(dir: &crate::state::TeamDir) {
    let card = Card::read(dir).ok().flatten().filter(|card| card.up);
    connect(card.iter().flat_map(|card| &card.hosts).map(|(name, outpost)| (name, &outpost.host)));
}

/// Sends each host its errand, and does `meanwhile`.
pub fn dispatch<E: Errand, T>(
    card: &Card,
    team: &Team,
    errands: BTreeMap<HostName, (E, Ticket)>,
    meanwhile: impl FnOnce() -> T,
) -> (Replies<E::Reply>, T) {
    std::thread::scope(|scope| {
        let start = |(name, (errand, ticket)): (HostName, (E, Ticket))| {
            (name.clone(), scope.spawn(move || call(card, &name, Some(team), &errand, ticket)))
        };
        let calls: Vec<_> = errands.into_iter().map(start).collect();
        let own = meanwhile();
        let lost = |_| Err(Error::failed("the exchange with a host broke off"));
        (calls.into_iter().map(|(name, call)| (name, call.join().unwrap_or_else(lost))).collect(), own)
    })
}

/// One errand that changes nothing, wherever it has to run.
pub fn ask<E: Errand>(site: &mut Site, team: &Team, machine: &Machine, errand: E) -> Result<E::Reply> {
    match machine {
        None => errand.run(site, team),
        Some(name) => call(&site.card, name, Some(team), &errand, Ticket::default()).map(|(reply, _)| reply),
    }
}

pub fn call<E: Errand>(
    card: &Card,
    name: &HostName,
    team: Option<&Team>,
    errand: &E,
    ticket: Ticket,
) -> Result<(E::Reply, Ticket)> {
    let outpost =
        card.hosts.get(name).ok_or_else(|| Error::failed(format!("team {} no longer has a host {name}", card.name)))?;
    let (card, team) = (card.on(&Some(name.clone())).into_owned(), team.map(|team| team.as_told_to(name)));
    let started = std::time::Instant::now();
    let reply = pool::with_link(name, &outpost.host, E::ACTS_WITHIN.is_none(), |link| {
        link.exchange(&card, team.as_ref(), errand, ticket)
    });
    tracing::debug!(host = %name, errand = E::NAME, took = ?started.elapsed(), "exchange");
    if let Ok(Err(error)) = &reply
        && started.elapsed() > SLOW_FAILURE
    {
        pool::note_hang(name, &outpost.host, card, error);
    }
    reply.flatten().map_err(|error| Error { message: format!("host {name}: {error}"), ..error })
}
