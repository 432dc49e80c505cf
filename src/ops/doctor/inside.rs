//! Whether a child of the tmux server can do what a child of this shell can.
//!
//! A server that outlives its login session can lose name lookup and the keychain, most often on macOS. Agents get
//! their variables from `apply`, so only what does not travel in variables is compared.

use std::collections::BTreeMap;
use std::net::ToSocketAddrs;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::Check;
use crate::agents::adapter;
use crate::agents::login::{Login, login_file};
use crate::base::digest::random_hex;
use crate::base::error::{Context, Error, Result};
use crate::base::os_text::StoredPath;
use crate::base::text::list;
use crate::base::url::address;
use crate::base::{child, shell};
use crate::model::kind::{Kind, Program};
use crate::store::{self, write_private};
use crate::sys::process::launch::own_path;
use crate::sys::tmux::Tmux;

/// The first argument of the process that the server runs. A file with the trials follows it, and gets the results.
pub const COMMAND: &str = "__try";
const TRIAL_TIME: Duration = Duration::from_secs(3);

#[derive(Clone, Serialize, Deserialize)]
enum Trial {
    Host(String),
    User,
    File(StoredPath),
    Keychain,
}

type Results = BTreeMap<String, bool>;

impl Trial {
    fn name(&self) -> String {
        match self {
            Trial::Host(host) => format!("the host {host}"),
            Trial::User => "this user's name".into(),
            Trial::File(file) => file.display().to_string(),
            Trial::Keychain => "the keychain".into(),
        }
    }

    fn works(&self) -> bool {
        match self {
            Trial::Host(host) => (host.as_str(), 443).to_socket_addrs().is_ok(),
            Trial::User => nix::unistd::User::from_uid(nix::unistd::getuid()).is_ok_and(|user| user.is_some()),
            Trial::File(file) => std::fs::File::open(&**file).is_ok(),
            Trial::Keychain => child::run(Command::new("/usr/bin/security").arg("show-keychain-info"), b"", TRIAL_TIME)
                .is_ok_and(|output| output.status.success()),
        }
    }
}

/// One that takes too long has failed. A lookup cannot be given a deadline, so each runs in a thread.
fn run(trials: &[Trial]) -> Results {
    let (sender, receiver) = mpsc::channel();
    for trial in trials {
        let (sender, trial) = (sender.clone(), trial.clone());
        std::thread::spawn(move || sender.send((trial.name(), trial.works())));
    }
    drop(sender);
    let deadline = Instant::now() + TRIAL_TIME;
    std::iter::from_fn(|| receiver.recv_timeout(deadline.saturating_duration_since(Instant::now())).ok()).collect()
}

pub fn main(file: &Path) -> ExitCode {
    let trials: Vec<Trial> =
        std::fs::read(file).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default();
    std::fs::write(file, serde_json::to_vec(&run(&trials)).unwrap_or_default())
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn run_inside(tmux: &Tmux, trials: &[Trial]) -> Result<Results> {
    let file: PathBuf = store::root()?.join(format!("doctor-{}.json", random_hex::<8>()?));
    write_private(&file, &serde_json::to_vec(trials).unwrap_or_default())?;
    let program = own_path().context(|| "find ensemble's own program".into())?;
    // tmux would show any output, or a status other than 0, in one of the user's panes.
    let ran =
        tmux.run_shell(&format!("{} {COMMAND} {} >/dev/null 2>&1; true", shell::quote(&program), shell::quote(&file)));
    let results = std::fs::read(&file).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
    let _ = std::fs::remove_file(&file);
    ran?;
    results.ok_or_else(|| Error::failed("the tmux server cannot run ensemble, or reach its state folder"))
}

fn needs(program: Program) -> (Vec<Trial>, Vec<Trial>) {
    let Login { host, url_variable, .. } = adapter(program).login();
    let url = std::env::var(url_variable).ok().and_then(|url| address(&url));
    // A URL has an IPv6 address in brackets.
    let own_host = url.as_ref().and_then(|url| url.host()).map(|host| host.trim_matches(['[', ']']));
    let file = login_file(program).map(|file| Trial::File(StoredPath(file)));
    (vec![Trial::Host(own_host.unwrap_or(host).to_owned())], file.into_iter().collect())
}

pub fn compare(tmux: &Tmux, kinds: &[&str]) -> Vec<Check> {
    const RESTART: &str = "restart the tmux server from a terminal where this works: `ensemble down` each team, end tmux, then `ensemble apply --resume`";
    match tmux.list() {
        Ok(listing) if listing.server.is_none() => {
            return vec![Check::ok("tmux server", "none runs; one started from here will work as this shell does")];
        }
        Ok(_) => {}
        Err(error) => return vec![Check::of_error("tmux server", error, RESTART)],
    }
    let mut lookups = vec![Trial::Host("localhost".into()), Trial::User];
    let mut credentials: Vec<Trial> = cfg!(target_os = "macos").then_some(Trial::Keychain).into_iter().collect();
    for program in kinds
        .iter()
        .collect::<std::collections::BTreeSet<_>>()
        .into_iter()
        .filter_map(|kind| Kind::resolve(kind, None)?.program)
    {
        let (hosts, files) = needs(program);
        lookups.extend(hosts);
        credentials.extend(files);
    }
    let all = [lookups.clone(), credentials.clone()].concat();
    let (outside, inside) = match run_inside(tmux, &all) {
        Ok(inside) => (run(&all), inside),
        Err(error) => return vec![Check::of_error("tmux server", error, RESTART)],
    };
    let check = |name: &str, trials: &[Trial]| {
        let working: Vec<String> =
            trials.iter().map(Trial::name).filter(|trial| outside.get(trial) == Some(&true)).collect();
        let lost: Vec<&String> = working.iter().filter(|trial| inside.get(*trial) != Some(&true)).collect();
        let down: Vec<String> = trials
            .iter()
            .filter(|trial| matches!(trial, Trial::Host(_)))
            .map(Trial::name)
            .filter(|host| !working.contains(host))
            .collect();
        match (lost.is_empty(), down.is_empty()) {
            (false, _) => {
                Check::fault(name, format!("works here, but not inside the tmux server: {}", list(lost)), RESTART)
            }
            (_, false) => Check::warning(
                name,
                format!("fails here as inside the tmux server: {}", list(down)),
                "check the network, unless a proxy makes the lookups",
            ),
            _ if working.is_empty() => {
                Check::ok(name, "none are stored; variables reach agents from `apply`, not from tmux")
            }
            _ => Check::ok(name, format!("the same inside the tmux server as here: {}", list(working))),
        }
    };
    vec![check("name lookup", &lookups), check("credentials", &credentials)]
}
