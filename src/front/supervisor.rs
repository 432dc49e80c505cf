//! The supervisor's own process.

use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use crate::base::error::{Context, Error, Result};
use crate::base::time::Time;
use crate::engine::converge::{Pass, Run, WaitPolicy};
use crate::machine::context::TeamContext;
use crate::machine::hosts;
use crate::machine::local::sleep::{Alarms, sleep};
use crate::model::kind::Program;
use crate::model::message::MessageId;
use crate::model::team_info::TeamInfo;
use crate::plan::requeue::{Requeue, requeue};
use crate::plan::verdict::Verdict;
use crate::plan::{Launch, Request, Scope};
use crate::store::environment::Environments;
use crate::store::{Ledger, Lock, TeamDir, write_private};
use crate::sys::process::{self, launch};
use crate::sys::tmux::Tmux;

/// With nothing pending, exits and commands wake it. This pass is for whatever those miss.
const IDLE: Duration = Duration::from_secs(15);
const LONGEST_POLL: Duration = Duration::from_secs(1);
/// It gives up after this many failed passes in a row, or this many passes in a row that all had to act.
const MOST_FAILURES: u32 = 8;
const MOST_BUSY_PASSES: u32 = 5000;
/// How long it stays after a message, so that an exchange does not start it anew for each.
const LINGER: Duration = Duration::from_secs(2);
const FLOOD: Duration = Duration::from_millis(40);

struct Supervisor {
    dir: TeamDir,
    /// The server that it was started for.
    server: Option<i32>,
    /// Agents whose action failed stay in here, untried, until a command wakes it.
    request: Request,
    verdicts: Vec<Verdict>,
    changed: Instant,
    /// When a command last woke it, and the last message that its last pass knew of.
    woken: Option<Instant>,
    last_message: MessageId,
    has_expired: bool,
}

/// The pipe and the claim to be the one supervisor. Both must be given up before the team's lock is.
struct Post {
    pipe: File,
    _claim: Lock,
}

pub fn run(folder: &Path) -> ExitCode {
    let dir = TeamDir::at(folder);
    let _ = nix::unistd::setsid();
    let _ = std::env::set_current_dir("/");
    let result = take_post(&dir).and_then(|post| {
        let request = Request { scope: Scope::Requested, automatic: true, ..Request::default() };
        let mut supervisor = Supervisor {
            dir: dir.clone(),
            server: None,
            request,
            verdicts: Vec::new(),
            changed: Instant::now(),
            woken: None,
            last_message: 0,
            has_expired: false,
        };
        let mut post = post;
        while let Some(held) = post {
            supervisor.serve(held)?;
            post = if supervisor.has_missed_mail() { take_post(&dir)? } else { None };
        }
        crate::engine::execute::finish_notifying();
        if supervisor.has_expired { take_down(&dir) } else { Ok(()) }
    });
    crate::engine::execute::finish_notifying();
    result.inspect_err(|error| dir.note(&format!("ended: {error}"))).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

/// Becomes `ensemble down`, which ends any supervisor as its first step.
fn take_down(dir: &TeamDir) -> Result<()> {
    dir.note("max_duration is over, so the team is taken down");
    let mut down = std::process::Command::new(launch::own_path().context(|| "find ensemble's own program".into())?);
    down.args(["down", "--force"])
        .envs(Environments::read(dir).of_team())
        .args(dir.path().file_name())
        .envs(dir.root().map(|root| ("ENSEMBLE_STATE_DIR", root)));
    Err(down.exec()).context(|| "take the team down".into())
}

/// `None` if there is a supervisor already, or no team.
fn take_post(dir: &TeamDir) -> Result<Option<Post>> {
    if TeamInfo::read(dir)?.is_none() {
        return Ok(None);
    }
    let Some(claim) = dir.lock_supervisor()? else { return Ok(None) };
    Ledger::read(dir)?;
    let me = process::inspect(std::process::id().cast_signed()).map(|process| process.id);
    write_private(&crate::machine::local::supervisor::identity(dir), &serde_json::to_vec(&me).unwrap_or_default())?;
    let path = crate::machine::local::supervisor::pipe(dir);
    let _ = nix::unistd::mkfifo(&path, nix::sys::stat::Mode::S_IRUSR | nix::sys::stat::Mode::S_IWUSR);
    // Opened for writing too, so that it never reads as ended.
    let pipe = File::options().read(true).write(true).custom_flags(libc::O_NONBLOCK).open(&path);
    Ok(Some(Post { pipe: pipe.context(|| format!("open {}", path.display()))?, _claim: claim }))
}

impl Supervisor {
    fn serve(&mut self, mut post: Post) -> Result<()> {
        let (mut failures, mut busy_passes) = (0, 0);
        loop {
            // Taking the lock would make the folder again.
            if !crate::machine::local::supervisor::pipe(&self.dir).exists() {
                return Ok(());
            }
            let known = self.last_message;
            if TeamInfo::read(&self.dir).is_ok_and(|info| info.is_some_and(|info| !info.hosts.is_empty())) {
                hosts::use_variables(Environments::read(&self.dir).of_team());
                hosts::connect_to_all(&self.dir);
            }
            let (lock, pass) = match self.dir.lock() {
                Ok(lock) => (Some(lock), self.pass()),
                Err(error) => (None, Err(error)),
            };
            failures = if pass.is_ok() { 0 } else { failures + 1 };
            let alarms = match pass {
                Ok(Some(alarms)) => alarms,
                Err(error) if failures < MOST_FAILURES => {
                    self.dir.note(&error.message);
                    Alarms { after: Duration::from_millis(250 << failures), ..Alarms::default() }
                }
                last => {
                    drop(post);
                    return last.map(drop);
                }
            };
            drop(lock);
            busy_passes = if alarms.after.is_zero() && known == self.last_message { busy_passes + 1 } else { 0 };
            if busy_passes > MOST_BUSY_PASSES {
                return Err(Error::failed("its actions have no effect"));
            }
            // Commands wait for the lock by trying it, so even a busy supervisor leaves them a gap.
            if sleep(&mut post.pipe, &Alarms { after: alarms.after.max(Duration::from_millis(2)), ..alarms }) {
                // A flood of messages is better taken in batches than with a pass for each.
                if self.woken.is_some_and(|woken| woken.elapsed() < FLOOD) {
                    std::thread::sleep(FLOOD);
                }
                (self.request.failed, self.changed, self.woken) =
                    (Default::default(), Instant::now(), Some(Instant::now()));
                self.follow_upgrade();
            }
        }
    }

    /// A sender takes no lock, and may have woken it just after it had decided to end.
    fn has_missed_mail(&mut self) -> bool {
        let last = Ledger::read(&self.dir).and_then(|ledger| ledger.last_message()).unwrap_or(0);
        !self.has_expired && last > std::mem::replace(&mut self.last_message, last)
    }

    /// A command has run since the program was replaced, so the new one works, and may write what this one cannot read.
    fn follow_upgrade(&self) {
        if let Some(program) = launch::replacement() {
            let error = std::process::Command::new(program)
                .arg(crate::machine::local::supervisor::COMMAND)
                .arg(self.dir.path())
                .exec();
            self.dir.note(&format!("cannot run the new ensemble: {error}"));
        }
    }

    /// One pass, under the team's lock. `None` once it is no longer needed.
    fn pass(&mut self) -> Result<Option<Alarms>> {
        let Some(info) = TeamInfo::read(&self.dir)?.filter(|info| info.up && !info.closing) else { return Ok(None) };
        // Opened anew each time: the file may have been removed, damaged or replaced. Mending it is for `apply`.
        let mut ledger = Ledger::read(&self.dir)?;
        let Some(team) = ledger.generation()?.map(|generation| generation.team) else {
            self.dir.note("ended: the ledger is missing or damaged; `ensemble apply` rebuilds it");
            return Ok(None);
        };
        self.last_message = ledger.last_message()?;
        let newest = ledger.message_time(self.last_message)?;
        let tmux = Tmux::at(info.socket.to_path_buf());
        let mut ctx = TeamContext { dir: self.dir.clone(), info, tmux, ledger };
        self.request.launched.clear();
        let mut pass = Pass::take(&mut ctx, team, None, &self.request)?;
        let server = pass.snapshot.here.server;
        if ctx.info.hosts.is_empty() && (server.is_none() || self.server.is_some_and(|known| server != Some(known))) {
            return Ok(None);
        }
        self.server = server;
        let mut run = Run::new(&mut ctx, std::mem::take(&mut self.request), WaitPolicy::None, None);
        let acted = run.act(&mut pass);
        self.request = std::mem::take(&mut run.request);
        drop(run);
        let acted = acted?;
        let next_post = crate::events::sender::dispatch(&ctx)?;
        self.has_expired = pass.plan.expires;
        if self.has_expired {
            return Ok(None);
        } else if acted {
            for Launch { agent, .. } in pass.plan.due_launches() {
                if let Some(cause) = self.request.failed.get(agent) {
                    self.dir.note(&format!("could not start {agent}: {cause}"));
                } else if self.request.launched.contains(agent) {
                    self.dir.note(&format!("started {agent}"));
                }
            }
            self.changed = Instant::now();
            return Ok(Some(Alarms::default()));
        }
        if pass.verdicts != self.verdicts {
            self.changed = Instant::now();
        }
        let linger = newest.map(|time| time + LINGER).filter(|until| Time::now() < *until).map(Requeue::At);
        let alarms = requeue(&pass.team, &pass.snapshot, &pass.plan, &pass.verdicts)
            .or(linger)
            .into_iter()
            .chain(next_post.map(Requeue::At))
            .min()
            .map(|requeue| self.alarms(&pass, requeue));
        self.verdicts = pass.verdicts;
        Ok(alarms)
    }

    fn alarms(&self, pass: &Pass, requeue: Requeue) -> Alarms {
        let after = match requeue {
            Requeue::Screens => (self.changed.elapsed() / 20).clamp(Duration::from_millis(10), LONGEST_POLL),
            Requeue::At(time) => time.since(Time::now()).clamp(Duration::from_millis(1), IDLE),
            Requeue::Exits => IDLE,
        };
        let running =
            || pass.snapshot.agents.values().filter(|observed| observed.is_running() && observed.host.is_none());
        let server = pass.snapshot.here.server.and_then(process::inspect).map(|server| server.id);
        let claudes = running()
            .filter(|observed| observed.kind.as_ref().is_some_and(|kind| kind.program == Some(Program::Claude)));
        let conversations = claudes.filter_map(|observed| {
            Some((
                observed.launch()?.program_home.as_ref()?.to_path_buf(),
                observed.pane.as_ref()?.pid,
                observed.history.record.conversation.as_ref()?.id.clone(),
            ))
        });
        Alarms {
            after,
            processes: running()
                .filter_map(|observed| observed.launch())
                .flat_map(|launch| [launch.process, launch.inner.filter(|inner| inner.is_alive())])
                .flatten()
                .chain(server)
                .collect(),
            conversations: conversations.collect(),
        }
    }
}
