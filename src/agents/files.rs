//! Reads the programs' files, any of which may be missing or damaged, and writes those in a launch's folder, which only
//! the user may read.

use std::fs::{DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;

use crate::base::time::Time;

pub(super) fn modified(file: &Path) -> Option<Time> {
    file.metadata().and_then(|metadata| metadata.modified()).ok().map(Time::from)
}

/// The entries of a folder, in reverse order of their names. Where those start with a time, that is newest first.
pub(super) fn entries(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<PathBuf> = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    paths.sort_by(|a, b| b.cmp(a));
    paths
}

pub(super) fn file_name(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

/// A file of settings, in which the programs allow comments. One that a program cannot read, it ignores too.
pub(super) fn read_settings<T: DeserializeOwned>(file: &Path) -> Option<T> {
    let text = std::fs::read_to_string(file).ok()?;
    jsonc_parser::parse_to_serde_value(text.trim_start_matches('\u{feff}'), &Default::default()).ok()
}

pub(super) fn read_json<T: DeserializeOwned>(file: &Path) -> Option<T> {
    serde_json::from_slice(&std::fs::read(file).ok()?).ok()
}

pub(super) fn write_private(path: &Path, content: &str) -> io::Result<()> {
    write(path, content.as_bytes(), 0o600)
}

/// Like `write_private`, for a file that another process may read meanwhile.
pub(super) fn write_atomically(path: &Path, content: &str) -> io::Result<()> {
    let draft = path.with_extension(std::process::id().to_string());
    write_private(&draft, content)?;
    std::fs::rename(draft, path)
}

pub(super) fn write_executable(path: &Path, content: &[u8]) -> io::Result<()> {
    write(path, content, 0o700)
}

fn write(path: &Path, content: &[u8], mode: u32) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path.parent().unwrap_or(path))?;
    File::options().write(true).create(true).truncate(true).mode(mode).open(path)?.write_all(content)
}
