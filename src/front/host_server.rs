//! `ensemble __host`: carries out calls for a team that is run from another machine.
//!
//! It decides nothing, and ends with its standard input. Between calls the team has only a folder here, with the
//! messages that its agents have written.

use std::fs::File;
use std::io::{BufRead, Write};
use std::process::ExitCode;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use serde::Serialize;
use serde_json::value::RawValue;

use crate::base::error::{Context, Error, Result};
use crate::base::os_text::StoredPath;
use crate::base::time::Time;
use crate::machine::System;
use crate::machine::backlog::transfer::Transfer;
use crate::machine::backlog::worktree_calls::WorktreeCall;
use crate::machine::calls::{LeaveHost, ListProcesses, Observe, PlacePanes, SendKeys, SignalProcesses};
use crate::machine::context::TeamContext;
use crate::machine::hosts::protocol::{HEARTBEAT, Hello, IDLE, MARKER, PROTOCOL, Request, Response, VERSION};
use crate::machine::hosts::{HostCall, Ping};
use crate::machine::local::prepare::PrepareLaunch;
use crate::machine::local::queries::AnswerQuery;
use crate::model::fencing::FencingToken;
use crate::model::team::Team;
use crate::model::team_info::TeamInfo;
use crate::ops::doctor::Checkup;
use crate::ops::logs::ReadLog;
use crate::ops::messages::reply::ReadAnswer;
use crate::ops::place::Capture;
use crate::store::{Ledger, Lock, TeamDir, TeamInfoFile, write_private};
use crate::sys::tmux::Tmux;

type RawRequest = Request<TeamInfo, Team, Box<RawValue>>;

pub fn main() -> ExitCode {
    // A call that has begun is finished, even if the link is cut.
    crate::sys::process::ignore_hangups();
    let (lines, requests) = mpsc::channel();
    std::thread::spawn(move || {
        std::io::stdin().lock().lines().map_while(Result::ok).try_for_each(|line| lines.send(line))
    });
    write_line(&json(&Hello { protocol: PROTOCOL, version: VERSION.into(), now: Time::now_here() }));
    let mut team = None;
    while let Ok(line) = requests.recv_timeout(IDLE) {
        let request = serde_json::from_slice(line.as_bytes()).map_err(|error| unreadable(&error));
        write_line(
            &with_heartbeat(|| request.and_then(|request| answer(request, &mut team)))
                .unwrap_or_else(|error| json(&Response::<()>::Err(error))),
        );
    }
    ExitCode::SUCCESS
}

fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).unwrap_or_default()
}

/// Writes a reply on a line of its own, whatever was printed before.
fn write_line(line: &str) {
    let _ = std::io::stdout().write_all(format!("\n{MARKER}{line}\n").as_bytes());
}

/// Leaves out the parser's message, which might quote a secret.
fn unreadable(error: &serde_json::Error) -> Error {
    Error::failed(format!("the request cannot be read ({:?} error)", error.classify()))
        .hint("install the same build of ensemble on both machines")
}

fn with_heartbeat<T>(work: impl FnOnce() -> T) -> T {
    std::thread::scope(|scope| {
        let (_working, ended) = mpsc::channel::<()>();
        scope.spawn(move || {
            while ended.recv_timeout(HEARTBEAT) == Err(RecvTimeoutError::Timeout) {
                write_line("");
            }
        });
        work()
    })
}

fn answer(mut request: RawRequest, known: &mut Option<Team>) -> Result<String> {
    // Paths start from the manifest's folder, which here is the home folder.
    let manifest = StoredPath(std::env::home_dir().unwrap_or("/".into()).join("team.toml"));
    if let Some(team) = request.team.take() {
        *known = Some(Team { manifest: manifest.clone(), ..team });
    }
    let empty = Team::empty(request.info.name.clone(), manifest);
    let team = known.as_ref().filter(|team| team.name == empty.name).unwrap_or(&empty);
    macro_rules! one_of {
        ($($call:ty),*) => {
            match request.call.as_str() {
                $(<$call>::NAME => carry_out::<$call>(request, team),)*
                other => Err(Error::failed(format!("this ensemble has no call `{other}`"))),
            }
        };
    }
    one_of!(
        Observe,
        SendKeys,
        ListProcesses,
        SignalProcesses,
        PrepareLaunch,
        Transfer,
        WorktreeCall,
        PlacePanes,
        LeaveHost,
        ReadLog,
        ReadAnswer,
        AnswerQuery,
        Capture,
        Checkup,
        Ping
    )
}

/// Any call may write to the team's folder, so the one that removes it runs alone. The lock is on the folder that holds
/// all such teams, which stays.
fn lock_against_removal(dir: &TeamDir, removes: bool) -> Option<File> {
    let folder = File::open(dir.root()?.parent()?).ok()?;
    if removes { folder.lock() } else { folder.lock_shared() }.ok().map(|()| folder)
}

fn carry_out<E: HostCall>(request: RawRequest, team: &Team) -> Result<String> {
    let call: E = serde_json::from_slice(request.body.get().as_bytes()).map_err(|error| unreadable(&error))?;
    let mut visit = Visit::begin(request, team, E::ACTS_WITHIN)?;
    let reply = call.run(&mut visit.ctx, team)?;
    serde_json::to_string(&Response::Ok((reply, FencingToken { acts: visit.acts, at: Time::now_here() })))
        .context(|| "write the answer".into())
}

/// The team's part on this host, open for one call.
struct Visit {
    ctx: TeamContext,
    /// How many calls have acted here, this one included.
    acts: u64,
    _locks: (Option<Lock>, Option<File>),
}

impl Visit {
    fn begin(request: RawRequest, team: &Team, acts_within: Option<Duration>) -> Result<Visit> {
        let dir = TeamDir::on_host(&request.info)?;
        let folder_lock = lock_against_removal(&dir, request.call == LeaveHost::NAME);
        // An observation waits for any action under way. An action that begins later invalidates the observation's fencing
        // token.
        let lock = (acts_within.is_some() || dir.path().exists()).then(|| dir.lock()).transpose()?;
        let counter = dir.path().join("acts");
        let mut acts = std::fs::read_to_string(&counter).ok().and_then(|text| text.parse().ok()).unwrap_or(0);
        let lock = lock.filter(|_| acts_within.is_some());
        let stored = TeamInfo::read(&dir)?;
        let tmux = stored
            .as_ref()
            .map_or_else(|| Tmux::wanted(team.socket.as_deref()), |info| Tmux::at(info.socket.to_path_buf()));
        // tmux creates a socket's folder, which a reboot removes, only if the server is addressed by name.
        let tmux =
            Some(Tmux::wanted(team.socket.as_deref())).filter(|wanted| wanted.socket == tmux.socket).unwrap_or(tmux);
        let is_new = stored.is_none();
        let info = stored.unwrap_or_else(|| {
            let mut info = request.info;
            (info.socket, info.began) = (StoredPath(tmux.socket.clone()), Time::now_here());
            info
        });
        let ledger = match acts_within.zip(lock.as_ref()) {
            None => Ledger::read(&dir)?,
            Some((limit, lock)) => {
                request.fencing_token.check(FencingToken { acts, at: Time::now_here() }, limit)?;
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
        crate::machine::local::program_link::refresh(&dir);
        Ok(Visit { ctx: TeamContext::new(&System, dir, info, tmux, ledger), acts, _locks: (lock, folder_lock) })
    }
}
