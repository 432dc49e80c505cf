//! Reads the files that people write, however their editor saved them.

use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

/// Where a manifest and the files that it names come from: the disk, a git revision, or memory.
pub trait Files {
    /// At most the first `most` bytes.
    fn read(&self, path: &Path, most: usize) -> io::Result<Vec<u8>>;

    /// The files that a glob matches, in any order. It starts from `folder`, whose own name is no glob.
    fn matching(&self, folder: &Path, pattern: &glob::Pattern) -> io::Result<Vec<PathBuf>>;

    /// Where the user's settings for every team would be.
    fn personal_settings(&self) -> Option<PathBuf> {
        None
    }

    /// How messages refer to `path`.
    fn display_name(&self, path: &Path) -> String {
        path.display().to_string()
    }
}

/// As in a shell: `*` matches neither a `/` nor the dot of a hidden file.
const GLOB_OPTIONS: glob::MatchOptions =
    glob::MatchOptions { case_sensitive: true, require_literal_separator: true, require_literal_leading_dot: true };

pub struct Disk;

impl Files for Disk {
    fn matching(&self, folder: &Path, pattern: &glob::Pattern) -> io::Result<Vec<PathBuf>> {
        let depth = if pattern.as_str().contains("**") { usize::MAX } else { pattern.as_str().split('/').count() };
        let entries = walkdir::WalkDir::new(folder).max_depth(depth).into_iter();
        let mut found = Vec::new();
        for entry in entries.filter_entry(|entry| entry.depth() == 0 || entry.file_name() != ".git") {
            match entry.map_err(io::Error::from) {
                Ok(entry) if entry.file_type().is_dir() => {}
                Ok(entry) => found.extend(is_match(folder, pattern, entry.path()).then(|| entry.into_path())),
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => return Err(error),
            }
        }
        Ok(found)
    }

    fn read(&self, path: &Path, most: usize) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        // Opening a named pipe, as a password manager serves an env file, waits for its writer.
        if most == 0 && path.metadata()?.file_type().is_fifo() {
            return Ok(bytes);
        }
        File::open(path)?.take(most as u64).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    fn personal_settings(&self) -> Option<PathBuf> {
        let named = std::env::var_os("XDG_CONFIG_HOME").map(PathBuf::from).filter(|folder| folder.is_absolute());
        Some(named.or_else(|| Some(std::env::home_dir()?.join(".config")))?.join("ensemble/config.toml"))
    }

    fn display_name(&self, path: &Path) -> String {
        super::find::shown(path)
    }
}

pub fn is_match(folder: &Path, pattern: &glob::Pattern, file: &Path) -> bool {
    file.strip_prefix(folder).is_ok_and(|name| pattern.matches_with(&name.to_string_lossy(), GLOB_OPTIONS))
}

#[derive(Clone, Debug, PartialEq)]
pub enum ReadError {
    Missing,
    TooLarge,
    NotText { line: usize },
    Other(String),
}

impl From<io::Error> for ReadError {
    fn from(error: io::Error) -> ReadError {
        match error.kind() {
            io::ErrorKind::NotFound => ReadError::Missing,
            io::ErrorKind::FileTooLarge => ReadError::TooLarge,
            _ => ReadError::Other(error.to_string()),
        }
    }
}

impl fmt::Display for ReadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            ReadError::Missing => f.write_str("there is no such file"),
            ReadError::TooLarge => f.write_str("it is too large"),
            ReadError::NotText { line } => write!(f, "line {line} is not UTF-8 text; save the file as UTF-8"),
            ReadError::Other(cause) => f.write_str(cause),
        }
    }
}

pub fn read_bytes(files: &dyn Files, path: &Path, limit: usize) -> Result<Vec<u8>, ReadError> {
    let bytes = files.read(path, limit + 1)?;
    if bytes.len() > limit { Err(ReadError::TooLarge) } else { Ok(bytes) }
}

/// The file as text of at most `limit` bytes, with LF line ends and no byte order mark.
pub fn read_text(files: &dyn Files, path: &Path, limit: usize) -> Result<String, ReadError> {
    // UTF-16 with CRLF can take four bytes for one.
    let text = decode(read_bytes(files, path, 4 * limit + 4)?)?;
    if text.len() > limit { Err(ReadError::TooLarge) } else { Ok(text) }
}

pub fn decode(bytes: Vec<u8>) -> Result<String, ReadError> {
    let bad_after = |good: &[u8]| ReadError::NotText { line: 1 + good.iter().filter(|&&byte| byte == b'\n').count() };
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let (pairs, odd) = bytes.as_chunks::<2>();
        let mut text = String::new();
        for c in char::decode_utf16(pairs.iter().copied().map(unit)) {
            text.push(c.map_err(|_| bad_after(text.as_bytes()))?);
        }
        if odd.is_empty() { Ok(text) } else { Err(bad_after(text.as_bytes())) }
    };
    let mut text = match bytes.as_slice() {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes)?,
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes)?,
        _ => String::from_utf8(bytes)
            .map_err(|error| bad_after(&error.as_bytes()[..error.utf8_error().valid_up_to()]))?,
    };
    if let Some(at) = text.find('\0') {
        return Err(bad_after(&text.as_bytes()[..at]));
    }
    let marks = text.len() - text.trim_start_matches('\u{feff}').len();
    text.drain(..marks);
    if text.contains('\r') {
        // Converting a CRLF file twice leaves CR CR LF.
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace('\r', "\n");
    }
    // DOS tools end a file with Ctrl-Z.
    text.truncate(text.trim_end_matches('\u{1a}').len());
    Ok(text)
}
