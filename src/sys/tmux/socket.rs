//! Asks a tmux server through its socket, as its own client would. Starting that client is most of a query's cost.
//!
//! Control mode is no use for this: it needs an attached client, which the user's hooks and `session_attached` see.
//!
//! The protocol is tmux's own affair, so this is only a short cut. It is taken for queries, and for keys. Whatever is
//! unexpected leaves the call to the program, unless the server may already have acted on it.

use std::ffi::OsStr;
use std::io::{self, BufReader, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{ExitStatus, Output};
use std::time::{Duration, Instant};

use nix::sys::socket::{self, AddressFamily, SockFlag, SockType, UnixAddr, sockopt};

/// The same in every tmux that ensemble supports. A server with another answers with a message of its own.
const PROTOCOL_VERSION: u32 = 8;
/// A message's type, its length with this header, the protocol's version and a pid.
const HEADER: usize = 16;
const LONGEST_MESSAGE: usize = 16384;

const IDENTIFY_FLAGS: u32 = 100;
const IDENTIFY_TERM: u32 = 101;
const IDENTIFY_TTY_NAME: u32 = 102;
const IDENTIFY_DONE: u32 = 106;
const IDENTIFY_PID: u32 = 107;
const IDENTIFY_FOLDER: u32 = 108;
const COMMAND: u32 = 200;
const EXIT: u32 = 203;
const READ_OPEN: u32 = 300;
const READ: u32 = 301;
const READ_DONE: u32 = 302;
const WRITE_OPEN: u32 = 303;
const WRITE: u32 = 304;
const WRITE_READY: u32 = 305;

/// What `tmux -u` sets.
const UTF8_FLAG: u32 = 0x10000;

/// What `program -u ARGS` would give with this input. The error is `ConnectionAborted` if the server had begun to read
/// the input, and so may have run it.
pub fn query(program: &Path, socket: &Path, args: &[&str], input: &[u8], limit: Duration) -> io::Result<Output> {
    let stream = BufReader::new(connect(program, socket)?);
    let mut connection = Connection { stream, deadline: Instant::now() + limit, has_sent_input: false };
    connection.exchange(args, input).map_err(|error| match error.kind() {
        io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut => io::ErrorKind::TimedOut.into(),
        _ if connection.has_sent_input => io::ErrorKind::ConnectionAborted.into(),
        _ => error,
    })
}

/// Only to a server of this user's that runs this very program. A script by the name of tmux may do more than run it.
fn connect(program: &Path, path: &Path) -> io::Result<UnixStream> {
    // A blocking connect would wait without a limit for a stopped server whose queue is full.
    let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
    let stream = UnixStream::from(socket::socket(AddressFamily::Unix, SockType::Stream, flags, None)?);
    socket::connect(stream.as_raw_fd(), &UnixAddr::new(path)?)?;
    stream.set_nonblocking(false)?;
    let peer = socket::getsockopt(&stream, sockopt::PeerCredentials)?;
    let (server, program) = (std::fs::metadata(format!("/proc/{}/exe", peer.pid()))?, program.metadata()?);
    if peer.uid() != nix::unistd::geteuid().as_raw() || (server.dev(), server.ino()) != (program.dev(), program.ino()) {
        return Err(io::ErrorKind::Unsupported.into());
    }
    Ok(stream)
}

struct Connection {
    stream: BufReader<UnixStream>,
    deadline: Instant,
    has_sent_input: bool,
}

impl Connection {
    fn exchange(&mut self, args: &[&str], input: &[u8]) -> io::Result<Output> {
        let words: Vec<u8> = args.iter().flat_map(|word| word.bytes().chain([0])).collect();
        self.send(&[
            message(IDENTIFY_FLAGS, &[UTF8_FLAG], b"")?,
            message(IDENTIFY_TERM, &[], b"unknown\0")?,
            message(IDENTIFY_TTY_NAME, &[], b"\0")?,
            message(IDENTIFY_FOLDER, &[], b"/\0")?,
            message(IDENTIFY_PID, &[std::process::id()], b"")?,
            message(IDENTIFY_DONE, &[], b"")?,
            message(COMMAND, &[args.len() as u32], &words)?,
        ])?;
        let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
        loop {
            let (kind, body) = self.receive()?;
            // The first number is a stream's, which for a standard one is that of its descriptor, or the exit status.
            let (number, rest) = body.split_first_chunk().ok_or(io::ErrorKind::InvalidData)?;
            match (kind, u32::from_ne_bytes(*number)) {
                (READ_OPEN, stream) if rest.starts_with(&[0; 4]) => {
                    self.has_sent_input = true;
                    self.send_content(stream, input)?;
                }
                // For `load-buffer`. The path follows a descriptor of -1.
                (READ_OPEN, stream) if let [0xff, 0xff, 0xff, 0xff, path @ .., 0] = rest => {
                    match std::fs::read(OsStr::from_bytes(path)) {
                        Ok(content) => self.send_content(stream, &content)?,
                        Err(error) => {
                            let code = error.raw_os_error().unwrap_or(libc::EIO).cast_unsigned();
                            self.send(&[message(READ_DONE, &[stream, code], b"")?])?;
                        }
                    }
                }
                (WRITE_OPEN, stream @ (1 | 2)) => self.send(&[message(WRITE_READY, &[stream, 0], b"")?])?,
                (WRITE, 1) => stdout.extend_from_slice(rest),
                (WRITE, 2) => stderr.extend_from_slice(rest),
                (EXIT, code @ (0 | 1)) if rest.is_empty() => {
                    return Ok(Output { status: ExitStatus::from_raw(code.cast_signed() << 8), stdout, stderr });
                }
                _ => return Err(io::ErrorKind::InvalidData.into()),
            }
        }
    }

    fn send_content(&mut self, stream: u32, content: &[u8]) -> io::Result<()> {
        let parts = content.chunks(LONGEST_MESSAGE / 2).map(|part| message(READ, &[stream], part));
        self.send(&parts.chain([message(READ_DONE, &[stream, 0], b"")]).collect::<io::Result<Vec<_>>>()?)
    }

    fn time_left(&self) -> io::Result<Option<Duration>> {
        let left = self.deadline.saturating_duration_since(Instant::now());
        if left.is_zero() { Err(io::ErrorKind::TimedOut.into()) } else { Ok(Some(left)) }
    }

    fn send(&mut self, messages: &[Vec<u8>]) -> io::Result<()> {
        self.stream.get_ref().set_write_timeout(self.time_left()?)?;
        self.stream.get_mut().write_all(&messages.concat())
    }

    fn receive(&mut self) -> io::Result<(u32, Vec<u8>)> {
        let mut header = [[0; 4]; 4];
        self.read(header.as_flattened_mut())?;
        let [kind, length, version, _] = header.map(u32::from_ne_bytes);
        if !(HEADER..=LONGEST_MESSAGE).contains(&(length as usize)) || version != PROTOCOL_VERSION {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let mut body = vec![0; length as usize - HEADER];
        self.read(&mut body)?;
        Ok((kind, body))
    }

    fn read(&mut self, bytes: &mut [u8]) -> io::Result<()> {
        if self.stream.buffer().len() < bytes.len() {
            self.stream.get_ref().set_read_timeout(self.time_left()?)?;
        }
        self.stream.read_exact(bytes)
    }
}

fn message(kind: u32, numbers: &[u32], bytes: &[u8]) -> io::Result<Vec<u8>> {
    let length = HEADER + size_of_val(numbers) + bytes.len();
    if length > LONGEST_MESSAGE {
        return Err(io::ErrorKind::InvalidInput.into());
    }
    let header = [kind, length as u32, PROTOCOL_VERSION, std::process::id()];
    Ok(header.iter().chain(numbers).flat_map(|number| number.to_ne_bytes()).chain(bytes.iter().copied()).collect())
}

#[cfg(test)]
mod tests {
    use std::path::PathBuf;
    use std::process::Command;

    use nix::sys::signal::{Signal, kill};
    use nix::unistd::Pid;

    use super::*;
    use crate::base::child;
    use crate::sys::tmux::script;

    const LIMIT: Duration = Duration::from_secs(60);

    struct Server {
        home: tempfile::TempDir,
        program: PathBuf,
    }

    impl Server {
        fn start() -> Server {
            let server =
                Server { home: tempfile::tempdir().unwrap(), program: super::super::shim::real_program().unwrap() };
            assert!(
                server
                    .by_program(&["-f", "/dev/null", "new-session", "-d", "-s", "é", "sleep", "600"], "")
                    .status
                    .success()
            );
            server
        }

        fn socket(&self) -> PathBuf {
            self.home.path().join("socket")
        }

        fn by_program(&self, args: &[&str], input: &str) -> Output {
            let mut command = Command::new(&self.program);
            command.env_clear().env("HOME", self.home.path()).env("PATH", "/usr/bin:/bin");
            child::query(command.arg("-uS").arg(self.socket()).args(args), input.as_bytes(), LIMIT).unwrap()
        }

        fn by_socket(&self, args: &[&str], input: &str) -> io::Result<Output> {
            query(&self.program, &self.socket(), args, input.as_bytes(), LIMIT)
        }
    }

    impl Drop for Server {
        fn drop(&mut self) {
            self.by_program(&["kill-server"], "");
        }
    }

    #[test]
    fn it_gets_what_the_program_gets() {
        let (server, source) = (Server::start(), ["source-file", "-"]);
        let long = "display-message -p '#{session_name} #{pane_id} #{session_attached}'\n".repeat(3000);
        let file = server.home.path().join("text");
        std::fs::write(&file, &long).unwrap();
        let load = format!("load-buffer -b own {} ; list-buffers ; delete-buffer -b own\n", file.display());
        for (args, input) in [
            (&["display-message", "-p", "#{pid}", ";", "list-panes", "-a", "-F", "#{session_name}"][..], ""),
            (&source, &long),
            (&source, &load),
            (&source, "load-buffer /no/such/file\n"),
            (&source, "capture-pane -p -t %9\ndisplay-message -p after\n"),
            (&source, "no-such-command\n"),
        ] {
            let output = server.by_socket(args, input).unwrap();
            assert!(!output.stdout.is_empty() || !output.stderr.is_empty());
            assert_eq!(output, server.by_program(args, input));
        }
    }

    #[test]
    fn every_byte_survives_quoting_in_nested_commands() {
        let server = Server::start();
        let tricky = ["~", "$HOME", ";", "a;", "#{pid}", "\n # a", "%if", "{", "}", "'", "a=b", "\\"];
        let words = (1..=255).map(|byte| vec![byte]).chain(tricky.map(|word| word.into())).chain([(1..=255).collect()]);
        for word in words {
            let set = script::words(["set-buffer", "-b", "own", "--"]).with([OsStr::from_bytes(&word)]);
            let nested = || set.clone().only_if("%0", &[("pane_id", "%0")], None);
            for line in [set.clone(), nested(), nested().only_if("%0", &[("pane_id", "%0")], None)] {
                let mut script = script::Script::for_server(None);
                script.line(line);
                script.line(script::words(["save-buffer", "-b", "own", "-"]));
                script.line(script::words(["delete-buffer", "-b", "own"]));
                assert_eq!(server.by_program(&["source-file", "-"], &script.text()).stdout, word);
            }
        }
    }

    #[test]
    fn a_script_that_may_have_run_is_told_from_one_that_was_never_sent() {
        let server = Server::start();
        let kill = || server.by_socket(&["source-file", "-"], "run-shell 'kill -9 #{pid}'\n").unwrap_err().kind();
        assert_eq!(kill(), io::ErrorKind::ConnectionAborted);
        assert_ne!(kill(), io::ErrorKind::ConnectionAborted);
    }

    #[test]
    fn a_script_by_the_name_of_tmux_is_not_passed_over() {
        let server = Server::start();
        let refused = query(Path::new("/bin/sh"), &server.socket(), &["list-panes"], b"", LIMIT);
        assert_eq!(refused.unwrap_err().kind(), io::ErrorKind::Unsupported);
    }

    #[test]
    fn a_stopped_server_times_out_and_outlives_the_connections_that_were_dropped() {
        let server = Server::start();
        let pid = server.by_socket(&["display-message", "-p", "#{pid}"], "").unwrap().stdout;
        let process = Pid::from_raw(String::from_utf8_lossy(&pid).trim().parse().unwrap());
        let ask = |limit| query(&server.program, &server.socket(), &["source-file", "-"], b"list-panes -a\n", limit);
        kill(process, Signal::SIGSTOP).unwrap();
        let stopped = ask(Duration::from_millis(50));
        kill(process, Signal::SIGCONT).unwrap();
        assert_eq!(stopped.unwrap_err().kind(), io::ErrorKind::TimedOut);
        // These limits end a connection at each of its stages.
        (0..500).for_each(|micros| drop(ask(Duration::from_micros(micros))));
        assert_eq!(server.by_program(&["display-message", "-p", "#{pid}"], "").stdout, pid);
    }
}
