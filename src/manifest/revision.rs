//! A manifest and the files that it names as a git revision has them.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use super::find::normalize;
use super::source::{Disk, Files, is_match};
use crate::base::child;
use crate::base::error::{Error, Result};
use crate::base::text::one_line;

pub struct Revision {
    top: PathBuf,
    commit: String,
    /// The files that a glob has matched. They are read in one call of git, since there may be thousands.
    matched: RefCell<HashMap<PathBuf, Vec<u8>>>,
}

fn git(folder: &Path, args: &[&str], input: &[u8]) -> io::Result<Vec<u8>> {
    let mut git = Command::new("git");
    for key in crate::base::git::REPOSITORY_VARIABLES {
        git.env_remove(key);
    }
    let output = child::query(git.arg("-C").arg(folder).args(args).env("LC_ALL", "C"), input, Duration::from_secs(60))?;
    if output.status.success() {
        Ok(output.stdout)
    } else {
        Err(io::Error::other(one_line(&String::from_utf8_lossy(&output.stderr), 200)))
    }
}

/// Those of the files under `folder` that git ignores. It never ignores one that it tracks.
pub fn ignored(folder: &Path, files: &[&Path]) -> Vec<PathBuf> {
    // The `./` keeps a name that starts with a colon from being read as a pattern.
    let inside = files.iter().filter_map(|file| file.strip_prefix(folder).ok());
    let input: Vec<u8> = inside.flat_map(|name| [b"./", name.as_os_str().as_bytes(), b"\0"].concat()).collect();
    let names = git(folder, &["check-ignore", "-z", "--stdin"], &input).unwrap_or_default();
    let names = names.split(|&byte| byte == 0).filter_map(|name| name.strip_prefix(b"./"));
    names.map(|name| folder.join(OsStr::from_bytes(name))).collect()
}

impl Revision {
    /// `name` is anything that git takes for a commit, in the repository that holds `folder`.
    pub fn open(folder: &Path, name: &str) -> Result<Revision> {
        let not_found = |cause: String| Error::usage(format!("`{name}` is no file, and {cause}"));
        let top = git(folder, &["rev-parse", "--show-toplevel"], b"").map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => not_found("git, which could read it as a revision, was not found".into()),
            _ => not_found(format!("git finds no repository around the manifest: {error}")),
        })?;
        let top = Path::new(OsStr::from_bytes(top.strip_suffix(b"\n").unwrap_or(&top))).to_owned();
        let commit =
            git(&top, &["rev-parse", "--verify", "--quiet", "--end-of-options", &format!("{name}^{{commit}}")], b"");
        let commit = commit.map_err(|_| {
            not_found("no revision of this repository".into()).hint("a shallow clone may lack it; `git fetch` it first")
        })?;
        Ok(Revision {
            top: top.canonicalize().unwrap_or(top),
            commit: String::from_utf8_lossy(&commit).trim().to_owned(),
            matched: RefCell::default(),
        })
    }

    /// Whether the file is in the repository, and so has a version in this revision.
    pub fn covers(&self, path: &Path) -> bool {
        normalize(path).starts_with(&self.top)
            && path.canonicalize().ok().is_none_or(|real| real.starts_with(&self.top))
    }

    /// The submodule that holds `path`, at the commit that this revision has for it.
    fn submodule_with(&self, path: &Path) -> io::Result<Option<Revision>> {
        for folder in path.ancestors().filter(|folder| *folder != "" && self.top.join(folder).join(".git").exists()) {
            let row = git(&self.top, &["ls-tree", &self.commit, "--", &folder.to_string_lossy()], b"")?;
            if let ["160000", _, commit, ..] = String::from_utf8_lossy(&row).split_whitespace().collect::<Vec<_>>()[..]
            {
                let (top, commit) = (self.top.join(folder), commit.to_owned());
                git(&top, &["cat-file", "-e", &commit], b"").map_err(|_| {
                    io::Error::other(format!("the submodule {} lacks {commit}; fetch it there", folder.display()))
                })?;
                return Ok(Some(Revision { top, commit, matched: RefCell::default() }));
            }
        }
        Ok(None)
    }

    /// Runs `git cat-file` on `path`. Returns the header line and the bytes after it.
    fn cat_file(&self, mode: &str, path: &Path) -> io::Result<(String, Vec<u8>)> {
        let request = [self.commit.as_bytes(), b":", path.as_os_str().as_bytes(), b"\n"].concat();
        let mut output = git(&self.top, &["cat-file", mode, "--follow-symlinks"], &request)?;
        let line: Vec<u8> = output.drain(..memchr::memchr(b'\n', &output).map_or(0, |at| at + 1)).collect();
        Ok((String::from_utf8_lossy(&line).trim().to_owned(), output))
    }
}

impl Files for Revision {
    fn matching(&self, folder: &Path, pattern: &glob::Pattern) -> io::Result<Vec<PathBuf>> {
        let normalized = normalize(folder);
        let Ok(inside) = normalized.strip_prefix(&self.top) else { return Disk.matching(folder, pattern) };
        let rows = match self.cat_file("--batch-check", inside)?.0.split(' ').collect::<Vec<_>>()[..] {
            [id, "tree", _] => git(&self.top, &["ls-tree", "-r", "-z", id], b"")?,
            ["symlink", _] => return Disk.matching(folder, pattern),
            _ => return self.submodule_with(inside)?.map_or(Ok(Vec::new()), |own| own.matching(folder, pattern)),
        };
        let (mut found, mut blobs, mut request) = (Vec::new(), Vec::new(), Vec::new());
        for row in rows.split(|&byte| byte == 0) {
            let Some((head, name)) = memchr::memchr(b'\t', row).map(|at| (&row[..at], &row[at + 1..])) else {
                continue;
            };
            let name = Path::new(OsStr::from_bytes(name));
            if is_match(folder, pattern, &folder.join(name)) && !head.starts_with(b"160000") {
                found.push(folder.join(name));
                // A link is left to `read`, which follows it.
                if let Some(id) = head.rsplit(|&byte| byte == b' ').next().filter(|_| head.starts_with(b"100")) {
                    blobs.push(folder.join(name));
                    request.extend(id.iter().chain(b"\n"));
                }
            }
        }
        let output = git(&self.top, &["cat-file", "--batch=%(objectsize)"], &request)?;
        let mut rest = &output[..];
        for file in blobs {
            let read = || {
                let end = memchr::memchr(b'\n', rest)?;
                let size: usize = std::str::from_utf8(&rest[..end]).ok()?.parse().ok()?;
                Some((rest.get(end + 1..end + 1 + size)?, rest.get(end + size + 2..)?))
            };
            let (bytes, later) = read().ok_or_else(|| io::Error::other(format!("git lacks {}", file.display())))?;
            self.matched.borrow_mut().insert(file, bytes.to_vec());
            rest = later;
        }
        Ok(found)
    }

    fn read(&self, path: &Path, most: usize) -> io::Result<Vec<u8>> {
        if let Some(bytes) = self.matched.borrow().get(path) {
            return Ok(bytes[..most.min(bytes.len())].to_vec());
        }
        let normalized = normalize(path);
        // A file outside the repository has no other version.
        let Ok(inside) = normalized.strip_prefix(&self.top) else { return Disk.read(path, most) };
        let size: usize = match self.cat_file("--batch-check", inside)?.0.split(' ').collect::<Vec<_>>()[..] {
            [_, "blob", size] => size.parse().map_err(io::Error::other)?,
            ["symlink", _] => return Disk.read(path, most),
            [_, "tree", _] => return Err(io::ErrorKind::IsADirectory.into()),
            _ => return self.submodule_with(inside)?.ok_or(io::ErrorKind::NotFound)?.read(path, most),
        };
        if size > most {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        let (_, mut bytes) = self.cat_file("--batch", inside)?;
        bytes.truncate(size);
        Ok(bytes)
    }

    fn display_name(&self, path: &Path) -> String {
        Disk.display_name(path)
    }
}
