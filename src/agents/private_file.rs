//! Writes the files in a launch's folder, which only the user may read.

use std::fs::{DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;

pub(super) fn write_private(path: &Path, content: &str) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path.parent().unwrap_or(path))?;
    File::options().write(true).create(true).truncate(true).mode(0o600).open(path)?.write_all(content.as_bytes())
}
