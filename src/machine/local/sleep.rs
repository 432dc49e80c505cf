//! Sleeps until something may have changed.

use std::io::Read;
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::supervisor::{CALL, SupervisorClaim};
use crate::agents::transcript::ProgramFiles;
use crate::base::time::Time;
use crate::machine::Alarms;
use crate::model::kind::Program;
use crate::store::Lock;
use crate::store::disk::{Disk, Stamp, SystemDisk};
use crate::sys::process::{self, Interrupt, ProcessIdExt};

/// How often processes are looked at where the system cannot announce their end.
const PROCESS_CHECK: Duration = Duration::from_millis(200);
const CONVERSATION_CHECK: Duration = Duration::from_millis(500);
const FILE_CHECK: Duration = Duration::from_millis(20);
const CLOCK_CHECK: Duration = Duration::from_secs(1);

/// Returns whether a command woke it.
pub fn sleep(alarms: &Alarms<'_>) -> bool {
    let deadline = Instant::now() + alarms.after;
    let notices: Vec<OwnedFd> = alarms.processes.iter().filter_map(|id| process::exit_notice(id.pid)).collect();
    let has_all_notices = notices.len() == alarms.processes.len();
    let has_ended = || alarms.processes.iter().any(|id| !id.is_alive());
    let has_moved = |(home, pid, known): &(PathBuf, i32, String)| {
        ProgramFiles(Program::Claude).live(home, *pid).conversation.is_some_and(|id| id != *known)
    };
    let has_changed = |(file, known): &(PathBuf, Option<Stamp>)| SystemDisk.stamp(file) != *known;
    let tick = match has_all_notices {
        _ if !alarms.files.is_empty() => FILE_CHECK,
        false => PROCESS_CHECK,
        _ if !alarms.conversations.is_empty() => CONVERSATION_CHECK,
        _ if alarms.at.is_some() => CLOCK_CHECK,
        _ => alarms.after,
    };
    if has_ended() {
        // tmux needs a moment to notice too.
        std::thread::sleep(Duration::from_millis(10).min(alarms.after));
        return false;
    }
    let mut pipe = alarms.claim.and_then(Lock::holder::<SupervisorClaim>).map(|claim| &claim.pipe);
    while let Some(left) = deadline.checked_duration_since(Instant::now()) {
        let readers = notices.iter().map(AsFd::as_fd).chain(pipe.map(AsFd::as_fd));
        let mut fds: Vec<PollFd<'_>> = readers.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
        let timeout = PollTimeout::try_from(left.min(tick) + Duration::from_micros(999)).unwrap_or(PollTimeout::MAX);
        if poll(&mut fds, timeout).is_ok_and(|ready| ready > 0) {
            let mut bytes = [0; 4096];
            return pipe.as_mut().is_some_and(|pipe| pipe.read(&mut bytes).is_ok()) && bytes.contains(&CALL);
        } else if Interrupt::any_received()
            || (!has_all_notices && has_ended())
            || alarms.conversations.iter().any(has_moved)
            || alarms.files.iter().any(has_changed)
            || alarms.at.is_some_and(|at| Time::now() >= at)
        {
            break;
        }
    }
    false
}
