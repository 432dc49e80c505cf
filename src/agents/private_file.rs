//! Writes the files in a launch's folder, which only the user may read.

use std::fs::{DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;

pub(super) fn write_private(path: &Path, content: &str) -> io::Result<()> {
    write(path, content.as_bytes(), 0o600)
}

pub(super) fn write_executable(path: &Path, content: &[u8]) -> io::Result<()> {
    write(path, content, 0o700)
}

fn write(path: &Path, content: &[u8], mode: u32) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path.parent().unwrap_or(path))?;
    File::options().write(true).create(true).truncate(true).mode(mode).open(path)?.write_all(content)
}
