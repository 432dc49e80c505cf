//! Runs a program to its end, within a deadline, and keeps no more of its output than is needed.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

/// How many bytes are kept of the end of an output that is not needed whole.
const KEPT_BYTES: usize = 1 << 20;
/// How often a file that takes a program's standard error is cut down to its end.
const TRIM_INTERVAL: Duration = Duration::from_millis(100);

/// How much of standard output is kept. Of standard error, only the end is ever kept.
#[derive(Clone, Copy, PartialEq)]
enum Keep {
    End,
    Whole,
}

/// Returns the end of each output, however much the program prints.
///
/// Fails with `TimedOut`, having killed the program, if it is not done in time. The deadline covers the reads too:
/// a stopped tmux server keeps its client's pipes open after the client is dead.
pub fn run(command: &mut Command, input: &[u8], limit: Duration) -> io::Result<Output> {
    run_keeping(command, input, limit, Keep::End, None)
}

/// Like `run`, for a program whose standard output is data that is needed whole.
pub fn query(command: &mut Command, input: &[u8], limit: Duration) -> io::Result<Output> {
    run_keeping(command, input, limit, Keep::Whole, None)
}

/// Like `query`, with an empty file as its standard error. Unlike a pipe, a file can still be written by a job that
/// the program leaves behind, as git's hooks may.
pub fn query_with_error_file(
    command: &mut Command,
    input: &[u8],
    limit: Duration,
    errors: &File,
) -> io::Result<Output> {
    let mut output = run_keeping(command, input, limit, Keep::Whole, Some(errors))?;
    let length = errors.metadata()?.len();
    // One byte more than is kept, so that a cut is noticed.
    let start = length.saturating_sub(KEPT_BYTES as u64 + 1);
    output.stderr.resize((length - start) as usize, 0);
    let read = errors.read_at(&mut output.stderr, start)?;
    output.stderr.truncate(read);
    keep_end(&mut output.stderr);
    Ok(output)
}

fn run_keeping(
    command: &mut Command,
    input: &[u8],
    limit: Duration,
    keep: Keep,
    errors: Option<&File>,
) -> io::Result<Output> {
    let stdin = if input.is_empty() { Stdio::null() } else { Stdio::piped() };
    let stderr = match errors {
        Some(file) => file.try_clone()?.into(),
        None => Stdio::piped(),
    };
    let mut child = command.stdin(stdin).stdout(Stdio::piped()).stderr(stderr).spawn()?;
    let result = exchange(&mut child, input, Instant::now() + limit, keep, errors);
    if result.is_err() {
        let _ = child.kill();
        let _ = child.wait();
    }
    result
}

/// Drops all but the last lines. A line is never cut in two, since part of a secret could not be redacted.
fn keep_end(output: &mut Vec<u8>) {
    const CUT: &[u8] = b"[...]";
    if output.len() > KEPT_BYTES {
        let start = output.len() - KEPT_BYTES + CUT.len();
        let end = memchr::memchr(b'\n', &output[start..]).map_or(output.len(), |at| start + at);
        output.drain(CUT.len()..end);
        output[..CUT.len()].copy_from_slice(CUT);
    }
}

/// Like `keep_end`, while more may follow. It leaves more than is kept, so the final cut is still made at a line's end.
fn trim(output: &mut Vec<u8>) {
    if output.len() > 2 * KEPT_BYTES {
        output.drain(..output.len() - KEPT_BYTES - 1);
    }
}

/// Gives back the disk space of all but the file's end, where the system can.
pub fn trim_file(file: &File) {
    #[cfg(target_os = "linux")]
    if let Ok(metadata) = file.metadata()
        && let Some(length) = metadata.len().checked_sub(2 * KEPT_BYTES as u64)
        && let Ok(length) = length.try_into()
    {
        use nix::fcntl::{FallocateFlags as Flags, fallocate};
        let _ = fallocate(file, Flags::FALLOC_FL_PUNCH_HOLE | Flags::FALLOC_FL_KEEP_SIZE, 0, length);
    }
    #[cfg(not(target_os = "linux"))]
    let _ = file;
}

fn exchange(
    child: &mut Child,
    mut input: &[u8],
    deadline: Instant,
    keep: Keep,
    errors: Option<&File>,
) -> io::Result<Output> {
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
                // The program has stopped reading. Its output and status say why.
                Err(_) => input = &[],
            }
        }
        if input.is_empty() {
            stdin = None;
        }
        drain(&mut out, &mut stdout)?;
        drain(&mut err, &mut stderr)?;
        trim(&mut stderr);
        if keep == Keep::End {
            trim(&mut stdout);
        }
        // A program that has sent its outputs elsewhere may still be reading its input.
        if out.is_none() && err.is_none() && (stdin.is_none() || child.try_wait()?.is_some()) {
            break;
        }
        let readers = [out.as_ref().map(AsFd::as_fd), err.as_ref().map(AsFd::as_fd)].into_iter().flatten();
        let writer = stdin.as_ref().map(|pipe| PollFd::new(pipe.as_fd(), PollFlags::POLLOUT));
        let mut fds: Vec<PollFd<'_>> = readers.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).chain(writer).collect();
        match poll(&mut fds, PollTimeout::try_from(left()?.min(TRIM_INTERVAL)).unwrap_or(PollTimeout::MAX)) {
            Ok(_) | Err(nix::Error::EINTR) => {}
            Err(error) => return Err(error.into()),
        }
        if let Some(file) = errors {
            trim_file(file);
        }
    }
    keep_end(&mut stderr);
    if keep == Keep::End {
        keep_end(&mut stdout);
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

#[cfg(test)]
mod tests {
    use super::*;

    const LIMIT: Duration = Duration::from_secs(60);
    const FLOOD: &str = "yes 0123456789 | head -n 2000000; echo last";

    fn shell(script: &str) -> Command {
        let mut command = Command::new("/bin/sh");
        command.args(["-c", script]).env_clear().env("PATH", "/usr/bin:/bin");
        command
    }

    #[track_caller]
    fn assert_is_the_end(output: &Vec<u8>) {
        assert!(
            output.len() <= KEPT_BYTES && output.capacity() <= 8 * KEPT_BYTES,
            "{} bytes were held",
            output.capacity()
        );
        assert!(output.starts_with(b"[...]\n0123456789\n") && output.ends_with(b"\nlast\n"));
    }

    #[test]
    fn only_the_end_of_a_flood_is_kept() {
        let output = run(&mut shell(&format!("{FLOOD}; exec >&2; {FLOOD}")), b"", LIMIT).unwrap();
        assert_is_the_end(&output.stdout);
        assert_is_the_end(&output.stderr);
    }

    #[test]
    fn a_query_keeps_its_answer_whole_and_the_end_of_its_errors() {
        let (script, errors) = (format!("({FLOOD}) >&2; {FLOOD}"), tempfile::tempfile().unwrap());
        let output = query_with_error_file(&mut shell(&script), b"", LIMIT, &errors).unwrap();
        assert_eq!(output.stdout.len(), 22_000_005);
        assert_is_the_end(&output.stderr);
        #[cfg(target_os = "linux")]
        assert!(std::os::unix::fs::MetadataExt::blocks(&errors.metadata().unwrap()) * 512 < 8 * KEPT_BYTES as u64);
    }

    #[test]
    fn a_program_that_closes_its_outputs_gets_all_of_its_input() {
        let mut count = shell("exec >/dev/null 2>&1; test $(wc -c) -eq 1000000");
        assert!(run(&mut count, &vec![b'x'; 1_000_000], LIMIT).unwrap().status.success());
    }

    #[test]
    fn no_part_of_a_line_is_kept() {
        let output = run(&mut shell("yes secret | head -n 1000000 | tr -d '\\n'"), b"", LIMIT).unwrap();
        assert_eq!(output.stdout, b"[...]");
    }
}
