//! The links that this process keeps open. After a host has failed, every call to it fails at once, until a retry in
//! the background succeeds. So a dead host costs the rest of the team one wait, and not one in each pass.

use std::collections::HashMap;
use std::process::Command;
use std::sync::{LazyLock, Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::link::{Link, LinkFailure};
use super::{Ping, protocol, route};
use crate::base::child;
use crate::base::error::{Error, Result};
use crate::base::names::HostName;
use crate::model::team::host::Host;
use crate::model::team_info::TeamInfo;
use crate::store::environment::Variables;

const RETRY: Duration = Duration::from_secs(1);
/// The pause after a permanent failure. Refused logins in quick succession get an address banned.
const PERMANENT_RETRY: Duration = Duration::from_secs(30);
/// A failure that nobody has asked about for this long is forgotten.
const FORGET_AFTER: Duration = Duration::from_secs(45);

static SLOTS: LazyLock<Mutex<HashMap<(HostName, Host), Slot>>> = LazyLock::new(Mutex::default);
static VARIABLES: Mutex<Option<Variables>> = Mutex::new(None);

/// What is known of one host.
#[derive(Default)]
struct Slot {
    idle: Vec<Link>,
    failure: Option<(LinkFailure, Instant)>,
    is_trying: bool,
    /// The team whose tmux must answer too before the host counts as back.
    hung: Option<TeamInfo>,
}

/// For the supervisor, whose own variables have no ssh agent.
pub fn use_variables(variables: Variables) {
    *VARIABLES.lock().unwrap_or_else(PoisonError::into_inner) =
        Some(variables).filter(|variables| !variables.is_empty());
}

fn with_variables(mut command: Command) -> Command {
    if let Some(variables) = &*VARIABLES.lock().unwrap_or_else(PoisonError::into_inner) {
        command.env_clear().envs(variables);
    }
    // A prefix such as `env` passes these on, and they are about this process's pane.
    for key in ["TMUX", "TMUX_PANE", "ENSEMBLE_TEAM", "ENSEMBLE_AGENT", "ENSEMBLE_LAUNCH"] {
        command.env_remove(key);
    }
    command
}

fn slot<T>(name: &HostName, host: &Host, work: impl FnOnce(&mut Slot) -> T) -> T {
    work(SLOTS.lock().unwrap_or_else(PoisonError::into_inner).entry((name.clone(), host.clone())).or_default())
}

/// Gives an order to ssh's shared connection to the host, if it is reached by ssh.
fn control(name: &HostName, host: &Host, order: &str) {
    if let Some(command) = route::control_command(name, host, order) {
        let _ = child::run(&mut with_variables(command), b"", Duration::from_secs(2));
    }
}

fn note_failure(name: &HostName, host: &Host, failure: &LinkFailure) {
    if failure.is_timeout {
        // Every later link would hang in the same shared connection.
        control(name, host, "exit");
    }
    slot(name, host, |slot| (slot.idle, slot.failure) = (Vec::new(), Some((failure.clone(), Instant::now()))));
}

pub fn note_hang(name: &HostName, host: &Host, info: TeamInfo, error: &Error) {
    note_failure(name, host, &LinkFailure { error: error.clone(), is_timeout: false, is_permanent: false });
    slot(name, host, |slot| slot.hung = Some(info));
}

fn try_again(name: &HostName, host: &Host, hung: Option<TeamInfo>) {
    if let Ok(mut link) = open(name, host) {
        match hung.map(|info| link.exchange(&info, None, &Ping, Default::default())) {
            None | Some(Ok(Ok(_))) => give_back(name, host, link),
            Some(Ok(Err(error))) => {
                note_failure(name, host, &LinkFailure { error, is_timeout: false, is_permanent: false })
            }
            Some(Err(failure)) => note_failure(name, host, &failure),
        }
    }
    slot(name, host, |slot| slot.is_trying = false);
}

fn open(name: &HostName, host: &Host) -> Result<Link, LinkFailure> {
    Link::open(with_variables(route::link_command(name, host))).inspect_err(|failure| note_failure(name, host, failure))
}

fn give_back(name: &HostName, host: &Host, link: Link) {
    slot(name, host, |slot| {
        (slot.failure, slot.hung) = (None, None);
        slot.idle.push(link);
    });
}

/// `None` if a link has to be opened.
fn take(name: &HostName, host: &Host) -> Result<Option<Link>> {
    slot(name, host, |slot| {
        slot.idle.retain(|link| link.last_used.elapsed() < protocol::IDLE / 2);
        let Some((failure, at)) = slot.failure.as_ref().filter(|(_, at)| at.elapsed() < FORGET_AFTER) else {
            return Ok(slot.idle.pop());
        };
        let pause = if failure.is_permanent { PERMANENT_RETRY } else { RETRY };
        if !slot.is_trying && at.elapsed() > pause {
            slot.is_trying = true;
            let (name, host, hung) = (name.clone(), host.clone(), slot.hung.clone());
            std::thread::spawn(move || try_again(&name, &host, hung));
        }
        Err(failure.error.clone())
    })
}

pub fn warm_up(name: &HostName, host: &Host) {
    let _ = with_link(name, host, false, &mut |_| Ok(()));
}

/// `may_repeat` allows a second try if a link that was open turns out to have ended meanwhile.
pub fn with_link(
    name: &HostName,
    host: &Host,
    may_repeat: bool,
    work: &mut dyn FnMut(&mut Link) -> Result<(), LinkFailure>,
) -> Result<()> {
    let mut idle = take(name, host)?;
    loop {
        let was_open = idle.is_some();
        let mut link = idle.take().map_or_else(|| open(name, host), Ok).map_err(|failure| failure.error)?;
        match work(&mut link) {
            Ok(()) => {
                give_back(name, host, link);
                return Ok(());
            }
            Err(failure) if was_open && may_repeat && !failure.is_timeout && !failure.is_permanent => {}
            Err(failure) => {
                note_failure(name, host, &failure);
                return Err(failure.error);
            }
        }
    }
}

/// How many milliseconds its clock is behind this machine's, if a link is open.
pub fn clock_offset(name: &HostName, host: &Host) -> Option<i64> {
    slot(name, host, |slot| slot.idle.last().map(|link| link.offset))
}

/// Ends the links, and the shared connection once nothing else uses it.
pub fn hang_up(name: &HostName, host: &Host) {
    slot(name, host, |slot| slot.idle.clear());
    control(name, host, "stop");
}
