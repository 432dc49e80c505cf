//! The system's processes. A process is known by its pid and start time together, never by its pid alone.

mod daemon;
pub mod family;
pub mod launch;
pub mod marker;
#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(target_os = "macos", path = "macos.rs")]
mod system;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::model::process::{Process, ProcessId};

pub use system::{
    arguments, become_subreaper, children, cwd, exit_notice, inspect, is_own, is_stopped, open_files, pids,
};

/// What the system can tell of a process, and do to it.
pub trait ProcessIdExt {
    fn is_alive(&self) -> bool;

    fn start_time(self) -> crate::base::time::Time;

    /// Does nothing if the pid now belongs to another process.
    fn signal(self, signal: Signal);
}

impl ProcessIdExt for ProcessId {
    fn is_alive(&self) -> bool {
        inspect(self.pid).is_some_and(|process| process.id == *self && process.ending.is_none())
    }

    fn start_time(self) -> crate::base::time::Time {
        system::start_time(self.started)
    }

    fn signal(self, signal: Signal) {
        if self.pid > 1 && self.is_alive() {
            tracing::debug!(pid = self.pid, %signal, "signal");
            let _ = kill(Pid::from_raw(self.pid), signal);
        }
    }
}

/// Every process. One that ends during the scan is skipped.
pub fn all() -> std::io::Result<Vec<Process>> {
    Ok(pids()?.into_iter().filter_map(inspect).collect())
}

/// The environment that a process started with. Empty for another user's.
pub struct Variables(Vec<u8>);

impl Variables {
    pub fn of(pid: i32) -> Variables {
        Variables(is_own(pid).then(|| system::environment(pid)).flatten().unwrap_or_default())
    }

    pub fn get(&self, key: &str) -> Option<std::ffi::OsString> {
        use std::os::unix::ffi::OsStringExt;
        let value =
            self.0.split(|&byte| byte == 0).find_map(|pair| pair.strip_prefix(key.as_bytes())?.strip_prefix(b"="))?;
        Some(std::ffi::OsString::from_vec(value.to_vec()))
    }
}

pub fn variable(pid: i32, key: &str) -> Option<std::ffi::OsString> {
    Variables::of(pid).get(key)
}

/// `root` and a few levels of its descendants, nearest first. This finds an agent behind its wrappers.
pub fn nearest_first(root: i32) -> impl Iterator<Item = i32> {
    let mut queue = std::collections::VecDeque::from([(root, 0)]);
    let mut last: Option<(i32, u8)> = None;
    std::iter::from_fn(move || {
        if let Some((pid, depth)) = last.filter(|&(_, depth)| depth < 4) {
            queue.extend(children(pid).into_iter().map(|child| (child, depth + 1)));
        }
        last = queue.pop_front();
        last.map(|(pid, _)| pid)
    })
}

/// The descendants of `root` that have begun sessions of their own, without theirs.
pub fn session_leaders_under(root: i32) -> Vec<Process> {
    let children = system::children_of_all_threads(root).into_iter().filter_map(inspect);
    let leaders =
        |child: Process| if child.session == child.id.pid { vec![child] } else { session_leaders_under(child.id.pid) };
    children.filter(|child| child.ending.is_none()).flat_map(leaders).collect()
}

/// The command gets no terminal, and leads a process group.
pub fn in_own_session(command: &mut std::process::Command) {
    // SAFETY: `setsid` may be called between fork and exec.
    unsafe {
        std::os::unix::process::CommandExt::pre_exec(command, || nix::unistd::setsid().map(drop).map_err(Into::into))
    };
}

/// Keeps this process alive when its own terminal closes.
pub fn ignore_hangups() {
    // SAFETY: ignoring a signal installs no handler.
    let _ = unsafe { nix::sys::signal::signal(Signal::SIGHUP, nix::sys::signal::SigHandler::SigIgn) };
}

/// Records Ctrl-C, TERM or a hangup instead of dying of it, so that a command can clean up first.
#[derive(Clone, Copy)]
pub struct Interrupt(());

/// When the first signal came, in milliseconds.
static INTERRUPTED: std::sync::atomic::AtomicI64 = std::sync::atomic::AtomicI64::new(0);

impl Interrupt {
    /// Installs the handler. A second signal ends the process at once, unless it comes within 200 ms, since `timeout`
    /// sends two. A signal that is ignored, as under `nohup`, stays ignored.
    pub fn catch() -> Interrupt {
        use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, sigaction};
        use std::sync::atomic::Ordering::Relaxed;
        extern "C" fn note(signal: libc::c_int) {
            let now = crate::base::time::Time::now().0;
            if INTERRUPTED.compare_exchange(0, now, Relaxed, Relaxed).is_err_and(|first| now - first > 200) {
                // SAFETY: `_exit` may be called from a signal handler.
                unsafe { libc::_exit(128 + signal) }
            }
        }
        let action = SigAction::new(SigHandler::Handler(note), SaFlags::SA_RESTART, SigSet::empty());
        for signal in [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP, Signal::SIGQUIT] {
            // SAFETY: the handler only reads the clock, uses an atomic and exits.
            let before = unsafe { sigaction(signal, &action) };
            if let Some(ignored) = before.ok().filter(|before| matches!(before.handler(), SigHandler::SigIgn)) {
                // SAFETY: ignoring a signal installs no handler.
                let _ = unsafe { sigaction(signal, &ignored) };
            }
        }
        Interrupt(())
    }

    pub fn is_received(&self) -> bool {
        Interrupt::any_received()
    }

    pub fn any_received() -> bool {
        INTERRUPTED.load(std::sync::atomic::Ordering::Relaxed) != 0
    }
}
