//! Runs a program to its end, within a deadline.

use std::io::{self, Read, Seek, Write};
use std::os::fd::AsFd;
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

/// Fails with `TimedOut`, having killed the program, if it is not done in time. The deadline covers the reads too:
/// a stopped tmux server keeps its client's pipes open after the client is dead.
pub fn run(command: &mut Command, input: &[u8], limit: Duration) -> io::Result<Output> {
    run_piped(command.stderr(Stdio::piped()), input, limit)
}

/// Like `run`, for a program whose hooks may leave jobs behind that still write to its standard error.
pub fn run_with_hooks(command: &mut Command, input: &[u8], limit: Duration) -> io::Result<Output> {
    let mut errors = tempfile::tempfile()?;
    let mut output = run_piped(command.stderr(errors.try_clone()?), input, limit)?;
    errors.rewind()?;
    errors.take(1 << 20).read_to_end(&mut output.stderr)?;
    Ok(output)
}

fn run_piped(command: &mut Command, input: &[u8], limit: Duration) -> io::Result<Output> {
    let stdin = if input.is_empty() { Stdio::null() } else { Stdio::piped() };
    let mut child = command.stdin(stdin).stdout(Stdio::piped()).spawn()?;
    let result = exchange(&mut child, input, Instant::now() + limit);
    if result.is_err() {
        let _ = child.kill();
        let _ = child.wait();
    }
    result
}

fn exchange(child: &mut Child, mut input: &[u8], deadline: Instant) -> io::Result<Output> {
    let left = || deadline.checked_duration_since(Instant::now()).ok_or(io::ErrorKind::TimedOut);
    let (mut stdin, mut out, mut err) = (child.stdin.take(), child.stdout.take(), child.stderr.take());
    let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
    for fd in [stdin.as_ref().map(AsFd::as_fd), out.as_ref().map(AsFd::as_fd), err.as_ref().map(AsFd::as_fd)]
        .into_iter()
        .flatten()
    {
        fcntl(fd, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
    }
    loop {
        if let Some(pipe) = &mut stdin {
            match pipe.write(input) {
                Ok(written) => input = &input[written..],
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                // It has stopped reading. Its output and status say why.
                Err(_) => input = &[],
            }
        }
        stdin = stdin.filter(|_| !input.is_empty());
        drain(&mut out, &mut stdout)?;
        drain(&mut err, &mut stderr)?;
        if out.is_none() && err.is_none() {
            break;
        }
        let readers = [out.as_ref().map(AsFd::as_fd), err.as_ref().map(AsFd::as_fd)].into_iter().flatten();
        let writer = stdin.as_ref().map(|pipe| PollFd::new(pipe.as_fd(), PollFlags::POLLOUT));
        let mut fds: Vec<PollFd<'_>> = readers.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).chain(writer).collect();
        match poll(&mut fds, PollTimeout::try_from(left()?).unwrap_or(PollTimeout::MAX)) {
            Ok(_) | Err(nix::Error::EINTR) => {}
            Err(error) => return Err(error.into()),
        }
    }
    let mut pause = Duration::from_micros(20);
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(Output { status, stdout, stderr });
        }
        std::thread::sleep(pause.min(left()?));
        pause = (pause * 2).min(Duration::from_millis(20));
    }
}

/// Reads what is there, and drops the pipe at its end.
pub fn drain(pipe: &mut Option<impl Read>, into: &mut Vec<u8>) -> io::Result<()> {
    const AT_ONCE: u64 = 1 << 20;
    match pipe.as_mut().map(|pipe| pipe.take(AT_ONCE).read_to_end(into)) {
        Some(Ok(read)) if (read as u64) < AT_ONCE => *pipe = None,
        Some(Err(error)) if error.kind() != io::ErrorKind::WouldBlock => return Err(error),
        _ => {}
    }
    Ok(())
}
