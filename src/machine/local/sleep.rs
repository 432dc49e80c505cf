//! Sleeps until something may have changed. What woke the supervisor is only a hint: each pass reads everything.

use std::fs::File;
use std::io::Read;
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use crate::model::kind::Program;
use crate::model::process::ProcessId;
use crate::sys::process;

/// How often processes are looked at where the system cannot announce their end.
const WITHOUT_NOTICE: Duration = Duration::from_millis(200);
const CONVERSATION_CHECK: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Alarms {
    pub after: Duration,
    /// The end of any of these.
    pub processes: Vec<ProcessId>,
    /// Claude's folder, its pid and its conversation. It removes its session file as it ends, so a `/clear` must be
    /// noticed while it runs.
    pub conversations: Vec<(PathBuf, i32, String)>,
}

/// Returns whether a command woke it.
pub fn sleep(pipe: &mut File, alarms: &Alarms) -> bool {
    let deadline = Instant::now() + alarms.after;
    let notices: Vec<OwnedFd> = alarms.processes.iter().filter_map(|id| process::exit_notice(id.pid)).collect();
    let has_all_notices = notices.len() == alarms.processes.len();
    let has_ended = || alarms.processes.iter().any(|id| !id.is_alive());
    let has_moved = |(home, pid, known): &(PathBuf, i32, String)| {
        Program::Claude.live(home, *pid).conversation.is_some_and(|id| id != *known)
    };
    let tick = match (has_all_notices, alarms.conversations.is_empty()) {
        (false, _) => WITHOUT_NOTICE,
        (_, false) => CONVERSATION_CHECK,
        _ => alarms.after,
    };
    if has_ended() {
        // tmux needs a moment to notice too.
        std::thread::sleep(Duration::from_millis(10));
        return false;
    }
    while let Some(left) = deadline.checked_duration_since(Instant::now()) {
        let mut fds: Vec<PollFd<'_>> = notices
            .iter()
            .map(AsFd::as_fd)
            .chain([pipe.as_fd()])
            .map(|fd| PollFd::new(fd, PollFlags::POLLIN))
            .collect();
        let timeout = PollTimeout::try_from(left.min(tick) + Duration::from_millis(1)).unwrap_or(PollTimeout::MAX);
        if poll(&mut fds, timeout).is_ok_and(|ready| ready > 0) {
            return pipe.read(&mut [0; 4096]).is_ok_and(|read| read > 0);
        } else if (!has_all_notices && has_ended()) || alarms.conversations.iter().any(has_moved) {
            break;
        }
    }
    false
}
