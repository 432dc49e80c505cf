//! This process's links. Once a host has failed, it fails at once until a try in the background gets through, so that
//! it costs the rest of the team one wait and not one in each pass.

use std::collections::HashMap;
use std::process::Command;
use std::sync::{LazyLock, Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::link::{Broken, Link};
use super::{Ping, protocol, route};
use crate::base::child;
use crate::base::error::{Error, Result};
use crate::base::names::HostName;
use crate::model::team::host::Host;
use crate::model::team_info::TeamInfo;
use crate::store::environment::Variables;

const RETRY: Duration = Duration::from_secs(1);
/// Refused logins in quick succession get an address banned.
const LASTING_RETRY: Duration = Duration::from_secs(30);
/// A failure that nobody has asked about for this long is forgotten.
const FORGOTTEN: Duration = Duration::from_secs(45);

static SLOTS: LazyLock<Mutex<HashMap<(HostName, Host), Slot>>> = LazyLock::new(Mutex::default);
static VARIABLES: Mutex<Option<Variables>> = Mutex::new(None);

#[derive(Default)]
struct Slot {
    idle: Vec<Link>,
    failure: Option<(Broken, Instant)>,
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
    ["TMUX", "TMUX_PANE", "ENSEMBLE_TEAM", "ENSEMBLE_AGENT", "ENSEMBLE_LAUNCH"]
        .iter()
        .for_each(|key| _ = command.env_remove(key));
    command
}

fn slot<T>(name: &HostName, host: &Host, work: impl FnOnce(&mut Slot) -> T) -> T {
    work(SLOTS.lock().unwrap_or_else(PoisonError::into_inner).entry((name.clone(), host.clone())).or_default())
}

fn control(name: &HostName, host: &Host, order: &str) {
    let _ = route::control_command(name, host, order)
        .map(|command| child::run(&mut with_variables(command), b"", Duration::from_secs(2)));
}

fn note_failure(name: &HostName, host: &Host, broken: &Broken) {
    if broken.is_silent {
        // Every later link would hang in the same shared connection.
        control(name, host, "exit");
    }
    slot(name, host, |slot| (slot.idle, slot.failure) = (Vec::new(), Some((broken.clone(), Instant::now()))));
}

pub fn note_hang(name: &HostName, host: &Host, info: TeamInfo, error: &Error) {
    note_failure(name, host, &Broken { error: error.clone(), is_silent: false, is_lasting: false });
    slot(name, host, |slot| slot.hung = Some(info));
}

fn try_again(name: &HostName, host: &Host, hung: Option<TeamInfo>) {
    if let Ok(mut link) = open(name, host) {
        match hung.map(|info| link.exchange(&info, None, &Ping, Default::default())) {
            None | Some(Ok(Ok(_))) => give_back(name, host, link),
            Some(Ok(Err(error))) => note_failure(name, host, &Broken { error, is_silent: false, is_lasting: false }),
            Some(Err(broken)) => note_failure(name, host, &broken),
        }
    }
    slot(name, host, |slot| slot.is_trying = false);
}

fn open(name: &HostName, host: &Host) -> Result<Link, Broken> {
    Link::open(with_variables(route::link_command(name, host))).inspect_err(|broken| note_failure(name, host, broken))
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
        slot.idle.retain(|link| link.used.elapsed() < protocol::IDLE / 2);
        let Some((broken, at)) = slot.failure.as_ref().filter(|(_, at)| at.elapsed() < FORGOTTEN) else {
            return Ok(slot.idle.pop());
        };
        if !slot.is_trying && at.elapsed() > if broken.is_lasting { LASTING_RETRY } else { RETRY } {
            slot.is_trying = true;
            let (name, host, hung) = (name.clone(), host.clone(), slot.hung.clone());
            std::thread::spawn(move || try_again(&name, &host, hung));
        }
        Err(broken.error.clone())
    })
}

pub fn warm_up(name: &HostName, host: &Host) {
    let _ = with_link(name, host, false, |_| Ok(()));
}

/// `may_repeat` allows a second try if a link that was open turns out to have ended meanwhile.
pub fn with_link<T>(
    name: &HostName,
    host: &Host,
    may_repeat: bool,
    work: impl Fn(&mut Link) -> Result<T, Broken>,
) -> Result<T> {
    let mut idle = take(name, host)?;
    loop {
        let was_open = idle.is_some();
        let mut link = idle.take().map_or_else(|| open(name, host), Ok).map_err(|broken| broken.error)?;
        match work(&mut link) {
            Ok(value) => {
                give_back(name, host, link);
                return Ok(value);
            }
            Err(broken) if was_open && may_repeat && !broken.is_silent && !broken.is_lasting => {}
            Err(broken) => {
                note_failure(name, host, &broken);
                return Err(broken.error);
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
