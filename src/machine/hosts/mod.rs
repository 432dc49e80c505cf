//! Sends calls to hosts, all at once.
//!
//! A host only observes and executes, by the same code that does it for this computer. The ledger and every decision
//! stay on the computer that has the manifest.

mod link;
mod pool;
pub mod protocol;
mod route;

use std::collections::BTreeMap;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::context::TeamContext;
use crate::base::error::{Error, Result};
use crate::base::names::{HostName, Location};
use crate::model::fencing::FencingToken;
use crate::model::team::Team;
use crate::model::team::host::Host;
use crate::model::team_info::TeamInfo;

pub use pool::{clock_offset, hang_up, use_variables};
pub use route::attach_command;

/// A call that took this long to fail has met a tmux that hangs.
const SLOW_FAILURE: Duration = Duration::from_secs(5);

pub trait HostCall: Serialize + DeserializeOwned + Send {
    const NAME: &'static str;
    /// For one that changes anything: how long after the observation that it was planned from a host may still carry it
    /// out.
    const ACTS_WITHIN: Option<Duration> = None;
    type Reply: Serialize + DeserializeOwned + Send;

    fn run(self, ctx: &mut TeamContext, team: &Team) -> Result<Self::Reply>;
}

/// Whether a host's tmux answers.
#[derive(Serialize, Deserialize)]
pub struct Ping;

impl HostCall for Ping {
    const NAME: &'static str = "ping";
    type Reply = ();

    fn run(self, ctx: &mut TeamContext, _: &Team) -> Result<()> {
        ctx.tmux.list().map(drop)
    }
}

/// Each host's reply to a call, and the fencing token for the next.
pub type Replies<T> = BTreeMap<HostName, Result<(T, FencingToken)>>;

/// Opens the links. This can take seconds, so it is done before the team's lock is taken. A failure is remembered.
pub fn connect<'a>(hosts: impl IntoIterator<Item = (&'a HostName, &'a Host)>) {
    std::thread::scope(|scope| {
        hosts.into_iter().for_each(|(name, host)| _ = scope.spawn(|| pool::warm_up(name, host)))
    });
}

/// Sends each host its call, and does `meanwhile`.
pub fn dispatch<E: HostCall, T>(
    info: &TeamInfo,
    team: &Team,
    calls: BTreeMap<HostName, (E, FencingToken)>,
    meanwhile: impl FnOnce() -> T,
) -> (Replies<E::Reply>, T) {
    std::thread::scope(|scope| {
        let start = |(name, (call, fencing_token)): (HostName, (E, FencingToken))| {
            (name.clone(), scope.spawn(move || call_host(info, &name, Some(team), &call, fencing_token)))
        };
        let calls: Vec<_> = calls.into_iter().map(start).collect();
        let own = meanwhile();
        let lost = |_| Err(Error::failed("the exchange with a host broke off"));
        (calls.into_iter().map(|(name, call)| (name, call.join().unwrap_or_else(lost))).collect(), own)
    })
}

/// Runs one call that changes nothing, here or on a host.
pub fn ask<E: HostCall>(ctx: &mut TeamContext, team: &Team, location: &Location, call: E) -> Result<E::Reply> {
    match location {
        None => call.run(ctx, team),
        Some(name) => call_host(&ctx.info, name, Some(team), &call, FencingToken::default()).map(|(reply, _)| reply),
    }
}

pub fn call_host<E: HostCall>(
    info: &TeamInfo,
    name: &HostName,
    team: Option<&Team>,
    call: &E,
    fencing_token: FencingToken,
) -> Result<(E::Reply, FencingToken)> {
    let host_info =
        info.hosts.get(name).ok_or_else(|| Error::failed(format!("team {} no longer has a host {name}", info.name)))?;
    let (info, team) = (info.on(&Some(name.clone())).into_owned(), team.map(|team| team.as_told_to(name)));
    let started = std::time::Instant::now();
    let reply = pool::with_link(name, &host_info.host, E::ACTS_WITHIN.is_none(), |link| {
        link.exchange(&info, team.as_ref(), call, fencing_token)
    });
    tracing::debug!(host = %name, call = E::NAME, took = ?started.elapsed(), "exchange");
    if let Ok(Err(error)) = &reply
        && started.elapsed() > SLOW_FAILURE
    {
        pool::note_hang(name, &host_info.host, info, error);
    }
    // The token stays that of the observation, unless the host has acted or has been observed.
    let is_newer = E::ACTS_WITHIN.is_some() || E::NAME == <crate::machine::calls::Observe as HostCall>::NAME;
    reply
        .flatten()
        .map(|(reply, token)| (reply, if is_newer { token } else { fencing_token }))
        .map_err(|error| Error { message: format!("host {name}: {error}"), ..error })
}
