//! Processes on Linux, from /proc.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::{FromRawFd, OwnedFd, RawFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use crate::base::time::Time;
use crate::model::process::{Ending, Process, ProcessId};

/// Start times count from the boot, so the same pid and time can come up again after one.
static BOOT: LazyLock<u64> = LazyLock::new(|| {
    let id = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    id.get(..8).and_then(|digits| u64::from_str_radix(digits, 16).ok()).unwrap_or(0)
});

fn folder(pid: i32) -> PathBuf {
    Path::new("/proc").join(pid.to_string())
}

pub fn inspect(pid: i32) -> Option<Process> {
    let mut buffer = [0; 1200];
    let length = File::open(folder(pid).join("stat")).ok()?.read(&mut buffer).ok()?;
    parse_stat(pid, &String::from_utf8_lossy(&buffer[..length]))
}

fn parse_stat(pid: i32, stat: &str) -> Option<Process> {
    // The name may hold spaces and brackets.
    let (name, fields) = stat.split_once('(')?.1.rsplit_once(") ")?;
    let fields: Vec<&str> = fields.split_ascii_whitespace().collect();
    let field = |number: usize| fields.get(number - 3).copied();
    // A process whose main thread has ended shows as a zombie while its other threads run.
    let ended = matches!(field(3)?, "Z" | "X") && matches!(field(20)?, "0" | "1");
    let ending = ended.then(|| match field(52).and_then(|status| status.parse::<i32>().ok()) {
        Some(status) if libc::WIFSIGNALED(status) => Ending::Signal(libc::WTERMSIG(status)),
        Some(status) => Ending::Status(libc::WEXITSTATUS(status)),
        None => Ending::Unknown,
    });
    let id = ProcessId { pid, started: field(22)?.parse().ok()?, boot: *BOOT };
    Some(Process {
        id,
        parent: field(4)?.parse().ok()?,
        session: field(6)?.parse().ok()?,
        name: name.to_owned(),
        ending,
    })
}

/// By a signal such as that of Ctrl-Z.
pub fn is_stopped(pid: i32) -> bool {
    let stat = fs::read_to_string(folder(pid).join("stat")).unwrap_or_default();
    stat.rsplit_once(") ").is_some_and(|(_, fields)| fields.starts_with('T'))
}

pub fn pids() -> io::Result<Vec<i32>> {
    Ok(fs::read_dir("/proc")?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect())
}

pub fn is_own(pid: i32) -> bool {
    folder(pid).metadata().is_ok_and(|metadata| metadata.uid() == nix::unistd::geteuid().as_raw())
}

pub fn cwd(pid: i32) -> Option<PathBuf> {
    fs::read_link(folder(pid).join("cwd")).ok()
}

/// /proc counts in hundredths of a second since the boot.
pub fn start_time(started: u64) -> Time {
    static BOOTED: LazyLock<i64> = LazyLock::new(|| {
        let uptime =
            fs::read_to_string("/proc/uptime").ok().and_then(|text| text.split(' ').next()?.parse::<f64>().ok());
        Time::now().0 - (uptime.unwrap_or(0.0) * 1000.0) as i64
    });
    Time(*BOOTED + started.cast_signed() * 10)
}

pub fn children(pid: i32) -> Vec<i32> {
    match fs::read_to_string(folder(pid).join(format!("task/{pid}/children"))) {
        Ok(list) => list.split_ascii_whitespace().filter_map(|child| child.parse().ok()).collect(),
        // Not every kernel has that file.
        Err(_) => super::all()
            .unwrap_or_default()
            .into_iter()
            .filter(|process| process.parent == pid)
            .map(|process| process.id.pid)
            .collect(),
    }
}

/// `children` has only those that the main thread started, which is quicker.
pub fn children_of_all_threads(pid: i32) -> Vec<i32> {
    let threads = fs::read_dir(folder(pid).join("task")).into_iter().flatten().flatten();
    let lists: Vec<String> =
        threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok()).collect();
    if lists.is_empty() {
        return children(pid);
    }
    lists.iter().flat_map(|list| list.split_ascii_whitespace()).filter_map(|child| child.parse().ok()).collect()
}

/// NUL-separated.
pub fn environment(pid: i32) -> Option<Vec<u8>> {
    fs::read(folder(pid).join("environ")).ok()
}

/// One read gets nearly every command line: this is called for every process.
pub fn arguments(pid: i32) -> Vec<String> {
    let (mut buffer, file) = ([0; 4096], folder(pid).join("cmdline"));
    let length = File::open(&file).and_then(|mut file| file.read(&mut buffer)).unwrap_or(0);
    let whole = (length == buffer.len()).then(|| fs::read(&file).ok()).flatten();
    let bytes = whole.as_deref().unwrap_or(&buffer[..length]);
    bytes
        .split(|&byte| byte == 0)
        .filter(|word| !word.is_empty())
        .map(|word| String::from_utf8_lossy(word).into_owned())
        .collect()
}

/// Becomes readable when the process ends. Kernels before 5.3 have none.
pub fn exit_notice(pid: i32) -> Option<OwnedFd> {
    // SAFETY: the call takes two integers, and a result that is not negative is a new descriptor that nothing else owns.
    unsafe {
        i32::try_from(libc::syscall(libc::SYS_pidfd_open, pid, 0))
            .ok()
            .filter(|&fd| fd >= 0)
            .map(|fd| OwnedFd::from_raw_fd(fd))
    }
}

pub fn open_files(pid: i32) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder(pid).join("fd")).into_iter().flatten();
    entries.filter_map(|entry| fs::read_link(entry.ok()?.path()).ok()).collect()
}

pub fn open_file(pid: i32, descriptor: RawFd) -> Option<PathBuf> {
    fs::read_link(folder(pid).join(format!("fd/{descriptor}"))).ok()
}

/// Orphans of the agent's children then stay its descendants, whatever session or environment they take.
pub fn become_subreaper() {
    let _ = nix::sys::prctl::set_child_subreaper(true);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_forge_fields_and_a_zombie_tells_its_ending() {
        let stat = format!("9 (a) Z 1 (b) Z 7 9 8 {}1 0 555 {}9\n", "0 ".repeat(13), "0 ".repeat(29));
        let process = parse_stat(9, &stat).unwrap();
        assert_eq!(
            (process.name.as_str(), process.parent, process.session, process.id.started),
            ("a) Z 1 (b", 7, 8, 555)
        );
        assert_eq!(process.ending, Some(Ending::Signal(9)));
    }
}
