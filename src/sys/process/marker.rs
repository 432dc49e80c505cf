//! The marker that says which launch a process came from: `ENSEMBLE_LAUNCH`, else an inherited descriptor.
//!
//! macOS hides the environment of system programs such as `sh` and `sleep`, and `env -i` drops it anywhere. Their open
//! files can still be read, so a launch also holds an empty file that is named after its marker.

use std::fs::{DirBuilder, File};
use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use super::launch::LAUNCH_VARIABLE;

/// Only this one counts, so that a backup or a search that opens the file is not taken for a member. It is above what
/// scripts use, and below both bash's own 255 and macOS's usual limit of 256.
const DESCRIPTOR: RawFd = 237;
const ENDING: &str = ".ensemble-launch";

/// `None` for another user's process too.
pub fn of(pid: i32) -> Option<String> {
    match super::variable(pid, LAUNCH_VARIABLE) {
        Some(marker) => marker.into_string().ok(),
        None => held_by(pid).filter(|_| super::is_own(pid)),
    }
}

fn held_by(pid: i32) -> Option<String> {
    let file = super::system::open_file(pid, DESCRIPTOR)?;
    // Linux adds ` (deleted)` to the name of a file that has been removed.
    Some(file.file_name()?.to_str()?.split_once(ENDING)?.0.replace('+', "/"))
}

fn create(folder: &Path, marker: &str) -> io::Result<File> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    File::options().append(true).create(true).mode(0o600).open(folder.join(marker.replace('/', "+") + ENDING))
}

/// The copy stays open through `exec`. Under a low limit of open files there is none, and the variable alone counts.
fn copy_to_descriptor(file: &File) {
    // SAFETY: the call takes two integers. No file of this program's has that number in a launcher, which has few,
    // and a child between fork and exec uses none of its own again.
    unsafe { libc::dup2(file.as_raw_fd(), DESCRIPTOR) };
}

/// Marks this process and all that it starts. The file is made in `folder`.
pub fn hold(folder: &Path, marker: &str) {
    if let Ok(file) = create(folder, marker) {
        copy_to_descriptor(&file);
    }
}

/// Marks the command and all that it starts, in both ways. The file is made in `folder`.
pub fn mark(command: &mut Command, folder: &Path, marker: &str) {
    command.env(LAUNCH_VARIABLE, marker);
    let Ok(file) = create(folder, marker) else { return };
    let pass_on = move || {
        copy_to_descriptor(&file);
        Ok(())
    };
    // SAFETY: `dup2` may be called between fork and exec.
    unsafe { command.pre_exec(pass_on) };
}

/// Keeps an inherited descriptor from this process's children. A tmux server or a guard that ensemble starts for an
/// agent's command must outlive that agent.
pub fn stop_passing_on() {
    if held_by(std::process::id().cast_signed()).is_some() {
        // SAFETY: the call takes integers, and changes only a flag of the marker's descriptor.
        unsafe { libc::fcntl(DESCRIPTOR, libc::F_SETFD, libc::FD_CLOEXEC) };
    }
}
