//! Sends calls to hosts, all at once.
//!
//! A host only observes and executes, by the same code that does it for this computer. The ledger and every decision
//! stay on the computer that has the manifest.

mod link;
mod pool;
pub mod protocol;
mod route;

use std::collections::BTreeMap;
use std::thread::{Scope, ScopedJoinHandle};
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::context::TeamContext;
use crate::base::error::{Error, Result};
use crate::base::names::{HostName, Location};
use crate::model::fencing::FencingToken;
use crate::model::team::Team;
use crate::model::team::host::Host;
use crate::model::team_info::TeamInfo;
use link::{Link, LinkFailure};

pub use pool::{clock_offset, hang_up, use_variables};
pub use route::attach_command;

/// A call that took this long to fail has met a tmux that hangs.
const SLOW_FAILURE: Duration = Duration::from_secs(5);

/// Plain data that can be run on this computer, or sent to a host as JSON and run there.
pub trait HostCall: Serialize + DeserializeOwned + Send {
    const NAME: &'static str;
    /// Set for a call that must not be repeated or arrive late. A host refuses it once this long has passed since the
    /// observation that it was planned from.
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
        for (name, host) in hosts {
            spawn(scope, Box::new(|| pool::warm_up(name, host)));
        }
    });
}

/// Takes a box, so that the code that starts a thread is compiled once and not for each type of call.
fn spawn<'scope>(
    scope: &'scope Scope<'scope, '_>,
    work: Box<dyn FnOnce() + Send + 'scope>,
) -> ScopedJoinHandle<'scope, ()> {
    scope.spawn(work)
}

fn no_reply() -> Error {
    Error::failed("the exchange with a host broke off")
}

/// Sends each host its call, and does `meanwhile`.
pub fn dispatch<E: HostCall, T>(
    info: &TeamInfo,
    team: &Team,
    calls: BTreeMap<HostName, (E, FencingToken)>,
    meanwhile: impl FnOnce() -> T,
) -> (Replies<E::Reply>, T) {
    let mut replies: Replies<E::Reply> = calls.keys().map(|name| (name.clone(), Err(no_reply()))).collect();
    let own = std::thread::scope(|scope| {
        let mut threads = Vec::new();
        for ((name, reply), (call, token)) in replies.iter_mut().zip(calls.into_values()) {
            threads.push(spawn(scope, Box::new(move || *reply = call_host(info, name, Some(team), &call, token))));
        }
        let own = meanwhile();
        for thread in threads {
            // A thread that has panicked leaves `no_reply` as its host's reply.
            let _ = thread.join();
        }
        own
    });
    (replies, own)
}

/// Runs one call that is safe to repeat, here or on a host.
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
    let mut reply = None;
    exchange(info, name, team, E::NAME, E::ACTS_WITHIN.is_none(), &mut |link, info, team| {
        Ok(link.exchange(info, team, call, fencing_token)?.map(|answer| reply = Some(answer)))
    })?;
    let (reply, token) = reply.ok_or_else(no_reply)?;
    // The token stays that of the observation, unless the host has acted or has been observed.
    let is_newer = E::ACTS_WITHIN.is_some() || E::NAME == <crate::machine::calls::Observe as HostCall>::NAME;
    Ok((reply, if is_newer { token } else { fencing_token }))
}

/// Sends one call over a link. The inner error is the host's own.
type SendCall<'a> = dyn FnMut(&mut Link, &TeamInfo, Option<&Team>) -> Result<Result<()>, LinkFailure> + 'a;

/// The part of `call_host` that is the same for every type of call.
fn exchange(
    info: &TeamInfo,
    name: &HostName,
    team: Option<&Team>,
    call: &str,
    may_repeat: bool,
    send: &mut SendCall<'_>,
) -> Result<()> {
    let host_info =
        info.hosts.get(name).ok_or_else(|| Error::failed(format!("team {} no longer has a host {name}", info.name)))?;
    let (info, team) = (info.on(&Some(name.clone())).into_owned(), team.map(|team| team.as_told_to(name)));
    let (started, mut on_host) = (Instant::now(), Ok(()));
    let sent = pool::with_link(name, &host_info.host, may_repeat, &mut |link| {
        send(link, &info, team.as_ref()).map(|result| on_host = result)
    });
    tracing::debug!(host = %name, call, took = ?started.elapsed(), "exchange");
    if let Err(error) = &on_host
        && started.elapsed() > SLOW_FAILURE
    {
        pool::note_hang(name, &host_info.host, info, error);
    }
    sent.and(on_host).map_err(|error| Error { message: format!("host {name}: {error}"), ..error })
}
