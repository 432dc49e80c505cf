//! Processes on macOS, from libproc and sysctl.

use std::ffi::OsString;
use std::io;
use std::mem::{MaybeUninit, size_of};
use std::os::fd::RawFd;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use nix::unistd::{Pid, getsid};

use crate::model::process::{Process, ProcessId};

/// `T` is the C struct of integers that `flavor` fills.
fn pid_info<T>(pid: i32, flavor: i32) -> Option<T> {
    let mut info = MaybeUninit::<T>::zeroed();
    let size = i32::try_from(size_of::<T>()).ok()?;
    // SAFETY: the buffer has the size that is passed, and any bytes are a valid struct of integers.
    unsafe { (libc::proc_pidinfo(pid, flavor, 0, info.as_mut_ptr().cast(), size) == size).then(|| info.assume_init()) }
}

/// `None` for a zombie too: the system keeps no such record of one.
pub fn inspect(pid: i32) -> Option<Process> {
    let info: libc::proc_bsdinfo = pid_info(pid, libc::PROC_PIDTBSDINFO)?;
    let name: Vec<u8> = info.pbi_comm.iter().map(|c| c.cast_unsigned()).take_while(|&byte| byte != 0).collect();
    Some(Process {
        id: ProcessId { pid, started: info.pbi_start_tvsec * 1_000_000 + info.pbi_start_tvusec, boot: 0 },
        parent: i32::try_from(info.pbi_ppid).ok()?,
        session: getsid(Some(Pid::from_raw(pid))).map_or(0, Pid::as_raw),
        name: String::from_utf8_lossy(&name).into_owned(),
        ending: None,
    })
}

/// The system counts in microseconds since 1970.
pub fn start_time(started: u64) -> crate::base::time::Time {
    crate::base::time::Time(started.cast_signed() / 1000)
}

pub fn is_own(pid: i32) -> bool {
    pid_info::<libc::proc_bsdinfo>(pid, libc::PROC_PIDTBSDINFO)
        .is_some_and(|info| info.pbi_uid == nix::unistd::geteuid().as_raw())
}

/// By a signal such as that of Ctrl-Z.
pub fn is_stopped(pid: i32) -> bool {
    pid_info::<libc::proc_bsdinfo>(pid, libc::PROC_PIDTBSDINFO).is_some_and(|info| info.pbi_status == libc::SSTOP)
}

pub fn cwd(pid: i32) -> Option<PathBuf> {
    Some(path_of(&pid_info::<libc::proc_vnodepathinfo>(pid, libc::PROC_PIDVNODEPATHINFO)?.pvi_cdir))
}

fn path_of(vnode: &libc::vnode_info_path) -> PathBuf {
    let bytes = vnode.vip_path.as_flattened().iter().map(|c| c.cast_unsigned()).take_while(|&byte| byte != 0);
    OsString::from_vec(bytes.collect()).into()
}

pub fn pids() -> io::Result<Vec<i32>> {
    // Pids on macOS end at 99,998.
    let mut pids = vec![0_i32; 100_000];
    let size = i32::try_from(pids.len() * size_of::<i32>()).unwrap_or(i32::MAX);
    // SAFETY: the buffer has the size that is passed.
    let count = unsafe { libc::proc_listallpids(pids.as_mut_ptr().cast(), size) };
    pids.truncate(usize::try_from(count).map_err(|_| io::Error::last_os_error())?);
    Ok(pids)
}

pub fn children(pid: i32) -> Vec<i32> {
    super::all()
        .unwrap_or_default()
        .into_iter()
        .filter(|process| process.parent == pid)
        .map(|process| process.id.pid)
        .collect()
}

pub use children as children_of_all_threads;

/// NUL-separated. The system gives it only for this user's processes, and not for its own programs, such as `sh`.
pub fn environment(pid: i32) -> Option<Vec<u8>> {
    arguments_and_environment(pid).map(|(count, words)| words.get(count..).unwrap_or_default().join(&0))
}

pub fn arguments(pid: i32) -> Vec<String> {
    let (count, words) = arguments_and_environment(pid).unwrap_or_default();
    words.iter().take(count).map(|word| String::from_utf8_lossy(word).into_owned()).collect()
}

/// Not used on macOS, where exits are found by polling.
pub fn exit_notice(_pid: i32) -> Option<std::os::fd::OwnedFd> {
    None
}

/// The number of arguments; then the arguments and the variables.
fn arguments_and_environment(pid: i32) -> Option<(usize, Vec<Vec<u8>>)> {
    let mut name = [libc::CTL_KERN, libc::KERN_PROCARGS2, pid];
    let mut buffer = vec![0_u8; 1 << 20];
    let mut length = buffer.len();
    // SAFETY: `name` has three items, and the buffer has the length that is passed.
    let status =
        unsafe { libc::sysctl(name.as_mut_ptr(), 3, buffer.as_mut_ptr().cast(), &mut length, std::ptr::null_mut(), 0) };
    (status == 0).then_some(())?;
    // The number of arguments, the program's path, padding, the arguments, then the environment.
    let (count, rest) = buffer.get(..length)?.split_first_chunk::<4>()?;
    let words = rest.split(|&byte| byte == 0).skip(1).skip_while(|word| word.is_empty());
    Some((usize::try_from(i32::from_ne_bytes(*count)).ok()?, words.map(<[u8]>::to_vec).collect()))
}

pub fn open_files(pid: i32) -> Vec<PathBuf> {
    // SAFETY: with no buffer, the call only returns the size that one needs.
    let needed = unsafe { libc::proc_pidinfo(pid, libc::PROC_PIDLISTFDS, 0, std::ptr::null_mut(), 0) };
    let count = |bytes: i32| usize::try_from(bytes / libc::PROC_PIDLISTFD_SIZE).unwrap_or(0);
    let mut list = vec![libc::proc_fdinfo { proc_fd: 0, proc_fdtype: 0 }; count(needed)];
    let size = i32::try_from(size_of_val(list.as_slice())).unwrap_or(0);
    // SAFETY: the buffer has the size that is passed.
    let filled = unsafe { libc::proc_pidinfo(pid, libc::PROC_PIDLISTFDS, 0, list.as_mut_ptr().cast(), size) };
    let files =
        list.iter().take(count(filled)).filter(|info| info.proc_fdtype.cast_signed() == libc::PROX_FDTYPE_VNODE);
    files.filter_map(|info| open_file(pid, info.proc_fd)).collect()
}

/// `struct vnode_fdinfowithpath` of sys/proc_info.h, which the libc crate lacks.
#[repr(C)]
struct OpenFile {
    /// `struct proc_fileinfo`: the descriptor's flags and offset.
    _descriptor: [u64; 3],
    vnode: libc::vnode_info_path,
}

const _: () = assert!(size_of::<OpenFile>() == 1200);

pub fn open_file(pid: i32, descriptor: RawFd) -> Option<PathBuf> {
    const PROC_PIDFDVNODEPATHINFO: i32 = 2;
    let mut info = MaybeUninit::<OpenFile>::zeroed();
    let size = i32::try_from(size_of::<OpenFile>()).ok()?;
    // SAFETY: the buffer has the size that is passed, and any bytes are a valid struct of integers.
    unsafe {
        let filled = libc::proc_pidfdinfo(pid, descriptor, PROC_PIDFDVNODEPATHINFO, info.as_mut_ptr().cast(), size);
        (filled == size).then(|| path_of(&info.assume_init().vnode))
    }
}

/// macOS has no subreaper.
pub fn become_subreaper() {}
