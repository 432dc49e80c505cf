//! Talks to tmux. It knows panes, windows and marks, and nothing of plans or kinds.

mod capture;
pub mod command_line;
mod layout_string;
mod listing;
mod running_call;
pub mod script;
pub mod shim;
#[cfg(target_os = "linux")]
mod socket;

use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::time::{Duration, Instant};

use crate::base::child;
use crate::base::error::{Error, Result};
use crate::base::names::PaneId;
use crate::base::text::one_line;
use crate::model::pane::Listing;
use script::Script;

pub use layout_string::layout_string;

const TIMEOUT: Duration = Duration::from_secs(8);
/// A new server first runs the user's configuration, which may load plugins.
const START_TIMEOUT: Duration = Duration::from_secs(20);
/// The pauses between attempts while a server starts or exits.
const RETRY_PAUSES_MS: [u64; 4] = [5, 20, 100, 300];
const OLDEST_VERSION: (u32, u32) = (3, 2);

/// The only variables, besides `LC_*`, that a server started by ensemble gets. tmux passes its environment to every
/// pane.
const SERVER_VARIABLES: [&str; 18] = [
    "HOME",
    "PATH",
    "SHELL",
    "USER",
    "LOGNAME",
    "LANG",
    "LANGUAGE",
    "TZ",
    "TERM",
    "TERMINFO",
    "TERMINFO_DIRS",
    "TMPDIR",
    "TMUX_TMPDIR",
    "DISPLAY",
    "WAYLAND_DISPLAY",
    "XAUTHORITY",
    "XDG_CONFIG_HOME",
    "XDG_RUNTIME_DIR",
];

pub fn ordinary_variables() -> impl Iterator<Item = (std::ffi::OsString, std::ffi::OsString)> {
    std::env::vars_os()
        .filter(|(key, _)| key.to_str().is_some_and(|key| SERVER_VARIABLES.contains(&key) || key.starts_with("LC_")))
        .chain(shim::plain_path().map(|path| ("PATH".into(), path)))
}

/// One tmux server, which need not be running.
#[derive(Clone, Debug)]
pub struct Tmux {
    pub socket: PathBuf,
    address: Address,
    timeout: Duration,
}

#[derive(Clone, Debug)]
enum Address {
    Default,
    Named(String),
    Path,
}

/// What a call may do to the server.
#[derive(Clone, Copy, PartialEq)]
enum Access {
    /// It is the program that is asked, and no server.
    None,
    Read,
    /// Changes that the server makes without a pause, so that it makes none in part if the caller dies.
    Step,
    Change,
}

/// A script's output, and tmux's error message. A failed line does not stop later lines.
#[derive(Debug, Default)]
pub struct Reply {
    pub output: String,
    pub complaint: Option<String>,
}

impl Reply {
    fn server_has_exited(&self) -> bool {
        self.complaint
            .as_ref()
            .is_some_and(|message| message.contains("server exited") || message.contains("lost server"))
    }
}

impl Tmux {
    /// The private server of that name, else the one that `tmux` would use.
    pub fn wanted(name: Option<&str>) -> Tmux {
        let in_folder = |name: &str| {
            let folder = std::env::var_os("TMUX_TMPDIR").and_then(|folder| Path::new(&folder).canonicalize().ok());
            let folder = folder.or_else(|| Path::new("/tmp").canonicalize().ok()).unwrap_or_else(|| "/tmp".into());
            folder.join(format!("tmux-{}", nix::unistd::getuid())).join(name)
        };
        match (name, Tmux::enclosing_socket()) {
            (Some(name), _) => {
                Tmux { socket: in_folder(name), address: Address::Named(name.to_owned()), timeout: TIMEOUT }
            }
            (None, Some(socket)) => Tmux::at(socket),
            (None, None) => Tmux { socket: in_folder("default"), address: Address::Default, timeout: TIMEOUT },
        }
    }

    pub fn at(socket: PathBuf) -> Tmux {
        Tmux { socket, address: Address::Path, timeout: TIMEOUT }
    }

    /// Shortens the timeout, for an observation that can do without this server.
    pub fn with_short_timeout(self) -> Tmux {
        Tmux { timeout: Duration::from_secs(1), ..self }
    }

    /// The socket of the server that this process runs in.
    pub fn enclosing_socket() -> Option<PathBuf> {
        Tmux::server_in(&std::env::var_os("TMUX")?).map(|(socket, _)| socket)
    }

    /// The socket and the server's pid in a value of the variable `TMUX`.
    pub fn server_in(variable: &std::ffi::OsStr) -> Option<(PathBuf, i32)> {
        use std::os::unix::ffi::OsStrExt;
        let parts: Vec<&[u8]> = variable.as_bytes().rsplitn(3, |&byte| byte == b',').collect();
        let socket = parts.last().filter(|socket| !socket.is_empty())?;
        let pid = parts.get(1).and_then(|pid| std::str::from_utf8(pid).ok()?.parse().ok());
        Some((std::ffi::OsStr::from_bytes(socket).into(), pid.unwrap_or(0)))
    }

    pub fn require_program() -> Result<()> {
        shim::real_program().map(drop).ok_or_else(not_installed)
    }

    pub fn command(&self) -> Command {
        let mut command = Command::new("tmux");
        // In an agent's pane, PATH has its team's shim first.
        command.envs(shim::team_dir().and_then(|_| Some(("PATH", shim::plain_path()?))));
        match &self.address {
            Address::Default => &mut command,
            Address::Named(name) => command.args(["-L", name]),
            Address::Path => command.arg("-S").arg(&self.socket),
        };
        command
    }

    fn call(&self, args: &[&str], script: Option<&Script>, access: Access) -> Result<Reply> {
        let session_folder = script.and_then(Script::new_session_in);
        let limit = self.timeout
            + script.map_or(Duration::ZERO, Script::extra_time)
            + session_folder.map_or(Duration::ZERO, |_| START_TIMEOUT - TIMEOUT);
        let (started, text) = (Instant::now(), script.map(Script::text).unwrap_or_default());
        let output = self.call_socket(args, &text, limit, access).unwrap_or_else(|| {
            let mut command = self.command();
            // Without -u, a C locale turns everything but ASCII into `_`.
            command.arg("-u").args(args).env_remove("TMUX").env_remove("TMUX_PANE");
            if let Some(folder) = session_folder {
                command.env_clear().envs(ordinary_variables());
                command.current_dir(if folder.is_dir() { folder } else { Path::new("/") });
            }
            let changes = matches!(access, Access::Step | Access::Change);
            // A sandbox may forbid the file and still allow the socket.
            match changes.then(|| running_call::announce(&self.socket)) {
                Some(Ok(file)) => child::query_with_error_file(&mut command, text.as_bytes(), limit, file.as_file()),
                _ => child::query(&mut command, text.as_bytes(), limit),
            }
        });
        let output = output.map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => not_installed(),
            io::ErrorKind::TimedOut => {
                Error::failed(format!("tmux did not answer within {} s", limit.as_secs())).hint(format!(
                    "the server at {} may be stopped, or stuck in a hook of its configuration",
                    self.socket.display()
                ))
            }
            _ => Error::failed(format!("cannot run tmux: {error}")),
        })?;
        tracing::debug!(command = args[0], lines = text.lines().count(), took = ?started.elapsed(), status = %output.status, "tmux");
        tracing::trace!("{text}");
        let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
        let complaint = (!output.status.success()).then(|| {
            // A parse error goes to standard output.
            let stderr = String::from_utf8_lossy(&output.stderr);
            let message = [stderr.trim(), stdout.trim()].into_iter().find(|message| !message.is_empty());
            message.map_or(output.status.to_string(), |message| one_line(message, 300))
        });
        Ok(Reply { output: stdout, complaint })
    }

    /// `None` if the program must be asked.
    #[cfg(target_os = "linux")]
    fn call_socket(&self, args: &[&str], input: &str, limit: Duration, access: Access) -> Option<io::Result<Output>> {
        use std::os::unix::process::ExitStatusExt;
        if !matches!(access, Access::Read | Access::Step) {
            return None;
        }
        match socket::query(&shim::real_program()?, &self.socket, args, input.as_bytes(), limit) {
            // A change is never repeated. This is what the program says in that case.
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted && access == Access::Step => {
                let status = ExitStatusExt::from_raw(1 << 8);
                Some(Ok(Output { status, stdout: Vec::new(), stderr: b"server exited unexpectedly".into() }))
            }
            Err(error) if error.kind() != io::ErrorKind::TimedOut => None,
            output => Some(output),
        }
    }

    #[cfg(not(target_os = "linux"))]
    fn call_socket(&self, _: &[&str], _: &str, _: Duration, _: Access) -> Option<io::Result<Output>> {
        None
    }

    /// Retries while tmux says that the server has exited. An older client says the same of a live, newer server.
    fn call_with_retries(&self, args: &[&str], script: Option<&Script>, access: Access) -> Result<Reply> {
        for pause in RETRY_PAUSES_MS {
            let reply = self.call(args, script, access)?;
            if !reply.server_has_exited() {
                return Ok(reply);
            }
            std::thread::sleep(Duration::from_millis(pause));
        }
        Err(Error::failed("tmux failed: server exited unexpectedly")
            .hint("if the server still runs, it is newer than the tmux on PATH; use the same version"))
    }

    /// Waits until no client of a killed ensemble is still changing the server. Skipped after `with_short_timeout`.
    fn await_orphans(&self) {
        if self.timeout == TIMEOUT {
            running_call::await_orphans(&self.socket, START_TIMEOUT);
        }
    }

    /// Every pane of the server. An empty listing means that tmux said that no server runs.
    pub fn list(&self) -> Result<Listing> {
        self.await_orphans();
        let query = listing::Query::new()?;
        let args = ["display-message", "-p", &query.server(), ";", "list-panes", "-a", "-F", &query.panes()];
        let mut pauses = RETRY_PAUSES_MS.into_iter();
        loop {
            let reply = self.call_with_retries(&args, None, Access::Read)?;
            let listing = match &reply.complaint {
                Some(message) if is_no_server(message) => return Ok(Listing::default()),
                Some(message) if !message.starts_with("no current target") && !message.starts_with("no sessions") => {
                    return Err(failed(message));
                }
                _ => query.parse(&reply.output),
            };
            // A server that exits may dismiss its client without an answer, and with status 0.
            match pauses.next() {
                Some(pause) if listing.is_err() => std::thread::sleep(Duration::from_millis(pause)),
                _ => return listing,
            }
        }
    }

    pub fn run(&self, script: &Script) -> Result<Reply> {
        self.source(script, Access::Change)
    }

    /// Like `run`, and quicker, for a script that only types into these panes and sets options.
    ///
    /// A hook of the user's can hold a script up between a key and its mark. Only a client of tmux's own then sees it
    /// through if ensemble is killed.
    pub fn run_keys(&self, script: &Script, panes: &[PaneId]) -> Result<Reply> {
        let is_one_step = !panes.is_empty() && !script.is_empty() && self.has_no_command_hooks(panes);
        self.source(script, if is_one_step { Access::Step } else { Access::Change })
    }

    /// False too if only the program could tell.
    fn has_no_command_hooks(&self, panes: &[PaneId]) -> bool {
        let targets: Vec<String> = panes.iter().map(ToString::to_string).collect();
        let of_sessions = targets.iter().flat_map(|pane| [";", "show-hooks", "-t", pane]);
        let args: Vec<&str> = ["show-hooks", "-g"].into_iter().chain(of_sessions).collect();
        let Some(Ok(shown)) = self.call_socket(&args, "", self.timeout, Access::Read) else { return false };
        // A hook that is set has an index.
        let is_set = |line: &str| line.starts_with("after-") && line.contains('[');
        shown.status.success() && !String::from_utf8_lossy(&shown.stdout).lines().any(is_set)
    }

    /// For a script that changes nothing.
    pub fn query(&self, script: &Script) -> Result<Reply> {
        self.source(script, Access::Read)
    }

    fn source(&self, script: &Script, access: Access) -> Result<Reply> {
        match script.new_session_in() {
            _ if script.is_empty() => Ok(Reply::default()),
            Some(_) => self.call_with_retries(&["start-server", ";", "source-file", "-"], Some(script), access),
            None => self.call(&["source-file", "-"], Some(script), access),
        }
    }

    /// Has the server run a shell line, and waits for that shell. Returns tmux's error message, if any.
    pub fn run_shell(&self, line: &str) -> Result<Option<String>> {
        let mut script = Script::for_server(None);
        script.line(script::words(["run-shell".into(), script::literal_path(Path::new(line))]));
        Ok(self.run(&script)?.complaint)
    }

    /// The pane that a target such as `work:1.0` names.
    pub fn pane_named(&self, target: &str) -> Result<Option<PaneId>> {
        if target.is_empty() {
            return Ok(None);
        }
        Ok(PaneId::parse(&self.expand(target, "#{pane_id}")?))
    }

    /// The value of a format for a target. It is empty if there is no such target.
    pub fn expand(&self, target: &str, format: &str) -> Result<String> {
        let mut script = Script::for_server(None);
        // display-message alone would fall back on some other pane.
        script.line(script::words(["has-session", "-t", target]).then(script::words([
            "display-message",
            "-p",
            "-t",
            target,
            format,
        ])));
        Ok(self.query(&script)?.output.trim().to_owned())
    }

    /// Runs a script, and lists the panes in the same call.
    pub fn run_and_list(&self, mut script: Script) -> Result<(Listing, Option<String>)> {
        let query = listing::Query::new()?;
        query.add_to(&mut script);
        let reply = self.run(&script)?;
        match query.parse(&reply.output) {
            Ok(listing) => Ok((listing, reply.complaint)),
            Err(_) if reply.complaint.is_some() => {
                Err(check_version(&version()?).err().unwrap_or(failed(&reply.complaint.unwrap_or_default())))
            }
            Err(error) => Err(error),
        }
    }
}

/// Reads any text as each thing that tmux prints. A mark that parses must survive being written again.
#[cfg(any(test, feature = "fuzz"))]
pub fn parse_any(text: &str) {
    let listing = listing::Query::with_separator("|".into()).parse(text).unwrap_or_default();
    for pane in listing.panes {
        crate::model::mark::Label::parse(&pane.window_mark, pane.window, &crate::base::names::TeamId::of_parts(&[]));
        assert!(pane.mark.is_none_or(|mark| crate::model::mark::Mark::parse(
            &mark.text(pane.id, pane.pid),
            pane.id,
            pane.pid
        ) == Some(mark)));
    }
    if let Some((_, screen)) = capture::parse(text) {
        screen.without_death_notice();
        let kinds =
            crate::model::kind::built_in_names().filter_map(|name| crate::model::kind::Kind::resolve(name, None));
        for kind in kinds {
            kind.read(&screen, crate::model::kind::echo::Pasted(&screen.title));
            kind.dialog_state(&screen);
        }
    }
}

pub fn is_no_server(complaint: &str) -> bool {
    complaint.starts_with("no server running")
        || complaint.starts_with("error connecting to") && complaint.ends_with("(No such file or directory)")
}

pub fn failed(complaint: &str) -> Error {
    Error::failed(format!("tmux failed: {complaint}"))
}

fn not_installed() -> Error {
    Error::usage("tmux was not found on PATH")
        .hint("install tmux 3.2a or later: `apt install tmux` or `brew install tmux`")
}

/// The version of the tmux on PATH.
pub fn version() -> Result<String> {
    let reply = Tmux::wanted(None).call(&["-V"], None, Access::None)?;
    reply
        .complaint
        .map_or(Ok(reply.output.trim().trim_start_matches("tmux ").to_owned()), |message| Err(failed(&message)))
}

pub fn check_version(version: &str) -> Result<()> {
    let mut numbers = version.trim_start_matches("next-").split(|c: char| !c.is_ascii_digit()).map(str::parse::<u32>);
    match (numbers.next(), numbers.next()) {
        (Some(Ok(major)), Some(Ok(minor))) if (major, minor) < OLDEST_VERSION => {
            Err(Error::usage(format!("tmux {version} is too old")).hint("install tmux 3.2a or later"))
        }
        _ => Ok(()),
    }
}
