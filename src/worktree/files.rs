//! The files in a folder, apart from git. No link is ever followed.

use std::collections::HashMap;
use std::fs::{self, File, Metadata};
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use walkdir::WalkDir;

use crate::base::error::{Context, Result};

/// Whether the path exists. A broken link counts.
pub fn exists(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}

/// Whether `name` exists under `top`, without going through a link to a folder.
pub fn exists_in(top: &Path, name: &Path) -> bool {
    exists(&top.join(name)) && blocking_parent(top, name).is_none()
}

pub fn is_folder(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|metadata| metadata.is_dir())
}

/// Seconds and nanoseconds since 1970.
pub type FileTime = (i64, i64);

/// When the file's content was last written.
pub fn mtime(metadata: &Metadata) -> FileTime {
    (metadata.mtime(), metadata.mtime_nsec())
}

/// When the file was last changed in any way. Unlike the mtime, no program can set it.
pub fn ctime(metadata: &Metadata) -> FileTime {
    (metadata.ctime(), metadata.ctime_nsec())
}

pub fn mtime_of(file: &Path) -> Option<FileTime> {
    file.metadata().ok().as_ref().map(mtime)
}

/// The folders that a relative path leads through, the deepest first.
pub fn parents(name: &Path) -> impl Iterator<Item = &Path> {
    name.ancestors().skip(1).filter(|parent| !parent.as_os_str().is_empty())
}

/// The sorted paths in a folder. A missing folder counts as empty.
pub fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let listed = match fs::read_dir(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        listed => listed.and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect()),
    };
    let mut paths: Vec<PathBuf> = listed.context(|| format!("read {}", folder.display()))?;
    paths.sort();
    Ok(paths)
}

/// Everything but folders at or under `top`/`start`, by its path from `top`. A mounted folder is not entered.
pub fn walk(top: &Path, start: &Path) -> Result<Vec<(PathBuf, Metadata)>> {
    let mut found = Vec::new();
    for entry in WalkDir::new(top.join(start)).follow_root_links(false).same_file_system(true).sort_by_file_name() {
        match entry.map_err(io::Error::from).and_then(|entry| Ok((entry.path().symlink_metadata()?, entry))) {
            Ok((metadata, _)) if metadata.is_dir() => {}
            Ok((metadata, entry)) => found.extend(entry.path().strip_prefix(top).map(|name| (name.into(), metadata))),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => return Err(error).context(|| format!("read {}", top.display())),
        }
    }
    Ok(found)
}

/// Everything but folders under `top`. Empty unless `top` is a folder.
pub fn walk_all(top: &Path) -> Result<Vec<(PathBuf, Metadata)>> {
    if is_folder(top) { walk(top, Path::new("")) } else { Ok(Vec::new()) }
}

/// Whether `whole` is a link to the same place as `part`, or a file that starts with all its bytes.
pub fn starts_with(whole: &Path, part: &Path) -> bool {
    let compare = || {
        if part.is_symlink() {
            return Ok(fs::read_link(part)? == fs::read_link(whole)?);
        } else if !part.is_file() || !whole.is_file() {
            return Ok(false);
        }
        let (mut whole, mut part) = (BufReader::new(File::open(whole)?), BufReader::new(File::open(part)?));
        loop {
            let (more, wanted) = (whole.fill_buf()?, part.fill_buf()?);
            let length = more.len().min(wanted.len());
            if length == 0 || more[..length] != wanted[..length] {
                return io::Result::Ok(wanted.is_empty());
            }
            whole.consume(length);
            part.consume(length);
        }
    };
    compare().unwrap_or(false)
}

pub fn is_same(one: &Path, other: &Path) -> bool {
    let size = |path: &Path| path.metadata().map(|metadata| metadata.len()).ok();
    (other.is_symlink() || size(one) == size(other)) && starts_with(one, other)
}

/// The first folder on the way from `top` to `name` that is a file or a link instead.
pub fn blocking_parent<'a>(top: &Path, name: &'a Path) -> Option<&'a Path> {
    parents(name).filter(|parent| top.join(parent).symlink_metadata().is_ok_and(|metadata| !metadata.is_dir())).last()
}

pub fn move_to(from: &Path, to: &Path) -> io::Result<()> {
    to.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::rename(from, to)
}

/// Removes a file or a folder. Use it only on what is known to hold no work.
pub fn remove_all(path: &Path) -> Result<()> {
    make_writable(path);
    match if is_folder(path) { fs::remove_dir_all(path) } else { fs::remove_file(path) } {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed.context(|| format!("remove {}", path.display())),
    }
}

/// Some tools, such as Go's, leave read-only folders, from which nothing can be removed.
pub fn make_writable(top: &Path) {
    for folder in folders(top) {
        allow_writing(&folder);
    }
}

fn allow_writing(folder: &Path) {
    if let Some(mode) = folder.metadata().ok().map(|own| own.permissions().mode()).filter(|mode| mode & 0o200 == 0) {
        let _ = fs::set_permissions(folder, fs::Permissions::from_mode(mode | 0o700));
    }
}

pub fn make_parent_writable(file: &Path) {
    if let Some(folder) = file.parent() {
        allow_writing(folder);
    }
}

/// Removes the folders on the way from `top` to `name` that its removal has left empty, but not the outermost, which a
/// setup may have made.
pub fn remove_empty_parents(top: &Path, name: &Path) {
    for parent in parents(name) {
        if parent.components().count() == 1 || fs::remove_dir(top.join(parent)).is_err() {
            break;
        }
    }
}

/// Removes a lock file of git's that is too old to belong to a command that still runs.
pub fn remove_if_stale(lock: &Path) {
    const STALE: Duration = Duration::from_secs(3);
    if lock.metadata().and_then(|own| own.modified()).is_ok_and(|at| at.elapsed().is_ok_and(|age| age > STALE)) {
        let _ = fs::remove_file(lock);
    }
}

/// The folders that their programs have marked with a CACHEDIR.TAG, such as cargo's `target`.
pub struct Caches<'a> {
    top: &'a Path,
    known: HashMap<PathBuf, bool>,
}

impl<'a> Caches<'a> {
    pub fn under(top: &'a Path) -> Self {
        Caches { top, known: Default::default() }
    }

    /// Whether the file is in one of them.
    pub fn contains(&mut self, name: &Path) -> bool {
        parents(name).any(|folder| {
            *self.known.entry(folder.to_owned()).or_insert_with(|| {
                // uv marks a virtual environment too, though what is installed there changes how the code behaves.
                let has = |name: &str| self.top.join(folder).join(name).is_file();
                has("CACHEDIR.TAG") && !has("pyvenv.cfg")
            })
        })
    }
}

/// `top` and the folders under it, the deepest first.
pub fn folders(top: &Path) -> impl Iterator<Item = PathBuf> {
    let all = WalkDir::new(top).follow_root_links(false).same_file_system(true).contents_first(true).into_iter();
    all.flatten().filter(|entry| entry.file_type().is_dir()).map(walkdir::DirEntry::into_path)
}

/// The path with its links resolved, as far as it exists.
pub fn resolved(path: &Path) -> PathBuf {
    let real = |start: &Path| Some(start.canonicalize().ok()?.join(path.strip_prefix(start).ok()?));
    path.ancestors().find_map(real).unwrap_or_else(|| path.to_owned()).components().collect()
}

/// Writes one of git's files that hold a path, after `prefix`.
pub fn write_link(file: &Path, prefix: &str, to: &Path) -> Result<()> {
    let line = [prefix.as_bytes(), to.as_os_str().as_encoded_bytes(), b"\n"].concat();
    fs::write(file, line).context(|| format!("write {}", file.display()))
}
