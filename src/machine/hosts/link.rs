//! One running `ensemble __host`, and the exchanges with it. No wait here is without a deadline.

use std::io::{self, Write};
use std::os::fd::AsFd;
use std::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use super::HostCall;
use super::protocol::{COMMAND, Hello, MARKER, PROTOCOL, Request, Response, VERSION};
use crate::base::child::drain;
use crate::base::digest::digest_json;
use crate::base::error::{Class, Error, Exit, Result};
use crate::base::text::{last_lines, one_line};
use crate::base::time::Time;
use crate::model::fencing::FencingToken;
use crate::model::team::Team;
use crate::model::team_info::TeamInfo;
use crate::sys::process;

const HELLO_TIMEOUT: Duration = Duration::from_secs(10);
const SILENCE_TIMEOUT: Duration = Duration::from_secs(6);
const MAX_LOGIN_OUTPUT: usize = 1 << 20;

pub struct Link {
    child: Child,
    stdin: ChildStdin,
    stdout: Option<ChildStdout>,
    stderr: Option<ChildStderr>,
    /// The start of a line of standard output that has not ended yet.
    unread: Vec<u8>,
    /// The end of standard error, and of the lines that are not the host's own. A failure quotes it.
    diagnostics: Vec<u8>,
    /// The hash of the team that the host has.
    team: String,
    /// How many milliseconds the host's clock is behind.
    pub offset: i64,
    pub last_used: Instant,
}

#[derive(Clone)]
pub struct LinkFailure {
    pub error: Error,
    /// The link went silent, and did not end.
    pub is_timeout: bool,
    /// The host answered, and will answer the same until somebody fixes it.
    pub is_permanent: bool,
}

fn link_failure(cause: String, hint: impl Into<String>, is_permanent: bool) -> LinkFailure {
    let error = Error::failed(cause).hint(hint).of(Class::Unreachable).with_exit(Exit::Unproven);
    LinkFailure { error, is_timeout: false, is_permanent }
}

fn incompatible(cause: String) -> LinkFailure {
    link_failure(
        cause,
        format!("install ensemble {VERSION} there, or give its path as `ensemble` under the host"),
        true,
    )
}

impl Link {
    pub fn open(mut command: Command) -> Result<Link, LinkFailure> {
        let program = command.get_program().display().to_string();
        let cannot_run = |error: io::Error| {
            link_failure(format!("cannot run {program}: {error}"), "install it, or add its folder to PATH", true)
        };
        // With no terminal, not even the ssh of a jump host can ask for a password.
        process::in_own_session(command.env("SSH_ASKPASS_REQUIRE", "never"));
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().map_err(cannot_run)?;
        let stdin = child.stdin.take().ok_or_else(|| cannot_run(io::ErrorKind::BrokenPipe.into()))?;
        let (stdout, stderr, unread, diagnostics) = (child.stdout.take(), child.stderr.take(), Vec::new(), Vec::new());
        let mut link = Link {
            child,
            stdin,
            stdout,
            stderr,
            unread,
            diagnostics,
            team: String::new(),
            offset: 0,
            last_used: Instant::now(),
        };
        let fds =
            [Some(link.stdin.as_fd()), link.stdout.as_ref().map(AsFd::as_fd), link.stderr.as_ref().map(AsFd::as_fd)];
        fds.into_iter()
            .flatten()
            .try_for_each(|fd| fcntl(fd, FcntlArg::F_SETFL(OFlag::O_NONBLOCK)).map(drop))
            .map_err(|error| cannot_run(error.into()))?;

        // Nothing is sent before this, so a login script cannot eat a request, nor another program get a secret.
        let hello: Hello = serde_json::from_slice(&link.round_trip(b"", true)?)
            .map_err(|_| incompatible("what answers there is no ensemble that this one knows".into()))?;
        if (hello.protocol, &*hello.version) != (PROTOCOL, VERSION) {
            let theirs = format!("{} (protocol {})", one_line(&hello.version, 40), hello.protocol);
            return Err(incompatible(format!("it has ensemble {theirs}, and this is {VERSION} (protocol {PROTOCOL})")));
        }
        link.offset = Time::now().0.saturating_sub(hello.now.0);
        link.diagnostics.clear();
        Ok(link)
    }

    pub fn exchange<E: HostCall>(
        &mut self,
        info: &TeamInfo,
        team: Option<&Team>,
        body: &E,
        fencing_token: FencingToken,
    ) -> Result<Response<E::Reply>, LinkFailure> {
        let hash = team.map(digest_json).filter(|hash| *hash != self.team);
        let team = if hash.is_some() { team } else { None };
        let request = Request { call: E::NAME.to_owned(), info, team, fencing_token, body };
        let mut line = serde_json::to_vec(&request).unwrap_or_default();
        line.push(b'\n');
        let answer = self.round_trip(&line, false)?;
        if let Some(hash) = hash {
            self.team = hash;
        }
        self.last_used = Instant::now();
        serde_json::from_slice(&answer)
            .map_err(|error| incompatible(format!("its answer cannot be read ({:?} error)", error.classify())))
    }

    /// Sends `input`, and returns the next line of the host's own that is no heartbeat.
    fn round_trip(&mut self, mut input: &[u8], is_greeting: bool) -> Result<Vec<u8>, LinkFailure> {
        let limit = if is_greeting { HELLO_TIMEOUT } else { SILENCE_TIMEOUT };
        let (mut deadline, mut searched) = (Instant::now() + limit, 0);
        loop {
            let before = (input.len(), self.unread.len());
            match self.stdin.write(input) {
                Ok(written) => input = &input[written..],
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                Err(_) => input = &[],
            }
            if drain(&mut self.stdout, &mut self.unread).and(drain(&mut self.stderr, &mut self.diagnostics)).is_err() {
                self.stdout = None;
            }
            self.diagnostics.drain(..self.diagnostics.len().saturating_sub(8192));
            if !is_greeting && before != (input.len(), self.unread.len()) {
                deadline = Instant::now() + limit;
            }
            while let Some(end) = memchr::memchr(b'\n', &self.unread[searched..]).map(|at| searched + at) {
                let line: Vec<u8> = self.unread.drain(..=end).collect();
                searched = 0;
                match memchr::memmem::find(&line, MARKER.as_bytes()).map(|at| line[at + MARKER.len()..].trim_ascii()) {
                    Some([]) => {}
                    Some(answer) => return Ok(answer.to_vec()),
                    None => self.diagnostics.extend(line.trim_ascii().iter().chain(b"\n")),
                }
            }
            searched = self.unread.len();
            let left = deadline.saturating_duration_since(Instant::now());
            if self.stdout.is_none() {
                return Err(self.why_it_ended(is_greeting));
            } else if left.is_zero() || (is_greeting && searched > MAX_LOGIN_OUTPUT) {
                let cause = format!(
                    "no answer within {} s{}",
                    limit.as_secs(),
                    self.last_diagnostic().map(|said| format!(", after: {said}")).unwrap_or_default()
                );
                return Err(LinkFailure {
                    is_timeout: true,
                    ..link_failure(cause, "check that it is up, and that its login asks for nothing", false)
                });
            }
            let readers =
                [self.stdout.as_ref().map(AsFd::as_fd), self.stderr.as_ref().map(AsFd::as_fd)].into_iter().flatten();
            let writer = (!input.is_empty()).then(|| PollFd::new(self.stdin.as_fd(), PollFlags::POLLOUT));
            let mut fds: Vec<PollFd<'_>> = readers.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).chain(writer).collect();
            let _ = poll(&mut fds, PollTimeout::try_from(left + Duration::from_millis(1)).unwrap_or(PollTimeout::MAX));
        }
    }

    fn last_diagnostic(&self) -> Option<String> {
        Some(one_line(last_lines(String::from_utf8_lossy(&self.diagnostics).trim(), 1), 300))
            .filter(|said| !said.is_empty())
    }

    /// A program closes its output a moment before it exits, so this waits a little.
    fn exit_status(&mut self) -> Option<ExitStatus> {
        for _ in 0..50 {
            if let Ok(Some(status)) = self.child.try_wait() {
                return Some(status);
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        None
    }

    fn why_it_ended(&mut self, is_greeting: bool) -> LinkFailure {
        let status = self.exit_status();
        let _ = drain(&mut self.stderr, &mut self.diagnostics);
        let (all, code) =
            (String::from_utf8_lossy(&self.diagnostics).into_owned(), status.and_then(|status| status.code()));
        let said = self
            .last_diagnostic()
            .or(status.map(|status| format!("it ended ({status})")))
            .unwrap_or("it closed the link".into());
        match code {
            _ if !is_greeting => link_failure(
                format!("the link broke: {said}"),
                "its agents go on; run the command again when it is back",
                false,
            ),
            _ if all.contains("HOST IDENTIFICATION HAS CHANGED") => link_failure(
                "its host key has changed".into(),
                "find out why; if that is as it should be, remove the old key with `ssh-keygen -R`",
                true,
            ),
            _ if all.contains("Host key verification failed") => {
                link_failure("its host key is not known".into(), "connect once with ssh, to check and accept it", true)
            }
            Some(255) if all.contains("Permission denied") || all.contains("authentication failures") => link_failure(
                format!("the login was refused: {said}"),
                "ensemble never asks for a password: authorise a key there, and `ssh-add` it if it has a passphrase",
                true,
            ),
            Some(126 | 127) => incompatible(format!("ensemble cannot be run there: {said}")),
            Some(2) if all.contains(COMMAND) => {
                incompatible("the ensemble there is too old, or is another program".into())
            }
            _ => link_failure(
                format!("cannot be reached: {said}"),
                "its agents are left as they are; run the command again when it is back",
                false,
            ),
        }
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        if matches!(self.child.try_wait(), Ok(None)) {
            let _ = killpg(Pid::from_raw(self.child.id().cast_signed()), Signal::SIGKILL);
            let _ = self.child.wait();
        }
    }
}
