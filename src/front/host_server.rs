//! `ensemble __host`: the front that carries out errands for a team that is run from another machine.
//!
//! It decides nothing, and ends with its standard input. Between errands the team has only a folder here, with the
//! messages that its agents have written.

use std::io::{BufRead, Write};
use std::process::ExitCode;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use serde::Serialize;
use serde_json::Value;

use crate::base::error::{Class, Context, Error, Result};
use crate::base::os_text::StoredPath;
use crate::base::time::Time;
use crate::engine::execute::{Census, SendKeys, Stopping};
use crate::engine::observe::Observe;
use crate::machine::context::TeamContext;
use crate::machine::hosts::protocol::{
    FencingToken, HEARTBEAT, Hello, IDLE, MARKER, PROTOCOL, Request, Response, VERSION,
};
use crate::machine::hosts::{HostCall, Ping};
use crate::machine::local::place::PlacePanes;
use crate::model::team::Team;
use crate::model::team_info::TeamInfo;
use crate::ops::attach::Capture;
use crate::ops::doctor::Checkup;
use crate::ops::hosts::LeaveHost;
use crate::ops::logs::ReadLog;
use crate::ops::messages::reply::ReadAnswer;
use crate::store::{Ledger, TeamDir, write_private};
use crate::sys::tmux::Tmux;

type Asked = Request<TeamInfo, Team, Value>;

pub fn main() -> ExitCode {
    // An errand that has begun is finished, even if the link is cut.
    crate::sys::process::ignore_hangups();
    let (lines, requests) = mpsc::channel();
    std::thread::spawn(move || {
        std::io::stdin().lock().lines().map_while(Result::ok).try_for_each(|line| lines.send(line))
    });
    say(&json(&Hello { protocol: PROTOCOL, version: VERSION.into(), now: Time::now_here() }));
    let mut team = None;
    while let Ok(line) = requests.recv_timeout(IDLE) {
        let asked = serde_json::from_str(&line).map_err(|error| unreadable(&error));
        say(&with_heartbeat(|| asked.and_then(|asked| answer(asked, &mut team)))
            .unwrap_or_else(|error| json(&Response::<()>::Err(error))));
    }
    ExitCode::SUCCESS
}

fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).unwrap_or_default()
}

/// On a line of its own, whatever was printed before.
fn say(line: &str) {
    let _ = std::io::stdout().write_all(format!("\n{MARKER}{line}\n").as_bytes());
}

/// The parser's own words might quote a secret.
fn unreadable(error: &serde_json::Error) -> Error {
    Error::failed(format!("the request cannot be read ({:?} error)", error.classify()))
        .hint("install the same build of ensemble on both machines")
}

fn with_heartbeat<T>(work: impl FnOnce() -> T) -> T {
    std::thread::scope(|scope| {
        let (_working, ended) = mpsc::channel::<()>();
        scope.spawn(move || {
            while ended.recv_timeout(HEARTBEAT) == Err(RecvTimeoutError::Timeout) {
                say("");
            }
        });
        work()
    })
}

fn answer(mut asked: Asked, known: &mut Option<Team>) -> Result<String> {
    // Paths start from the manifest's folder, which here is the home folder.
    let manifest = StoredPath(std::env::home_dir().unwrap_or("/".into()).join("team.toml"));
    if let Some(team) = asked.team.take() {
        *known = Some(Team { manifest: manifest.clone(), ..team });
    }
    let none = Team::empty(asked.info.name.clone(), manifest);
    let team = known.as_ref().filter(|team| team.name == none.name).unwrap_or(&none);
    macro_rules! one_of {
        ($($call:ty),*) => {
            match asked.call.as_str() {
                $(<$call>::NAME => carry_out::<$call>(asked, team),)*
                other => Err(Error::failed(format!("this ensemble has no errand `{other}`"))),
            }
        };
    }
    one_of!(Observe, SendKeys, Census, Stopping, PlacePanes, LeaveHost, ReadLog, ReadAnswer, Capture, Checkup, Ping)
}

fn carry_out<E: HostCall>(asked: Asked, team: &Team) -> Result<String> {
    let call: E = serde_json::from_value(asked.body).map_err(|error| unreadable(&error))?;
    let dir = TeamDir::on_host(&asked.info)?;
    // A look waits for an action that is still at work. One that begins later makes the look's ticket void.
    let lock = (E::ACTS_WITHIN.is_some() || dir.path().exists()).then(|| dir.lock()).transpose()?;
    let counter = dir.path().join("acts");
    let mut acts = std::fs::read_to_string(&counter).ok().and_then(|text| text.parse().ok()).unwrap_or(0);
    let lock = lock.filter(|_| E::ACTS_WITHIN.is_some());
    let stored = TeamInfo::read(&dir)?;
    let tmux = stored
        .as_ref()
        .map_or_else(|| Tmux::wanted(team.socket.as_deref()), |info| Tmux::at(info.socket.to_path_buf()));
    // Only by its name does tmux make the folder of a socket, which a reboot removes.
    let tmux = Some(Tmux::wanted(team.socket.as_deref())).filter(|wanted| wanted.socket == tmux.socket).unwrap_or(tmux);
    let is_new = stored.is_none();
    let info =
        stored.unwrap_or(TeamInfo { socket: StoredPath(tmux.socket.clone()), began: Time::now_here(), ..asked.info });
    let ledger = match E::ACTS_WITHIN.zip(lock.as_ref()) {
        None => Ledger::read(&dir)?,
        Some((limit, lock)) => {
            check(asked.fencing_token, acts, limit)?;
            acts += 1;
            write_private(&counter, acts.to_string().as_bytes())?;
            let mut ledger = Ledger::open(&dir, lock)?;
            if is_new || ledger.generation()?.is_none() {
                ledger.store_generation(team.clone().into())?;
                info.write(&dir)?;
            }
            ledger
        }
    };
    let reply = call.run(&mut TeamContext { dir, info, tmux, ledger }, team)?;
    serde_json::to_string(&Response::Ok((reply, FencingToken { acts, at: Time::now_here() })))
        .context(|| "write the answer".into())
}

fn check(fencing_token: FencingToken, acts: u64, limit: Duration) -> Result<()> {
    let is_current = fencing_token.acts == acts && Time::now_here().since(fencing_token.at) <= limit;
    is_current
        .then_some(())
        .ok_or_else(|| Error::failed("an action came too late, and was not carried out").of(Class::Unreachable))
}
