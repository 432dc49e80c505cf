//! What exists only in one worktree, in every place that git and a folder can hold it. It changes nothing.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs::Metadata;

use std::path::{Path, PathBuf};

use super::git::{Git, fields, path, words_and_path};
use super::listing::Listing;
use super::provided::{Provided, Stamp};
use super::record::Sidecar;
use super::{Worktree, files};
use crate::base::error::Result;
use crate::base::git::{git_dir, read_link};

/// What is to become of the worktree's own branch.
#[derive(Clone, Copy, PartialEq)]
pub enum OwnBranch {
    Kept,
    /// The commits that only it reaches count as unique.
    Deleted,
}

#[derive(Default)]
pub struct Unique {
    /// The tips of the commits that no other ref reaches.
    pub commits: Vec<String>,
    pub files: Vec<PathBuf>,
    /// The files that are neither committed nor provided, but of which the checkout has an identical copy.
    pub duplicates: Vec<PathBuf>,
    /// Submodules' repositories with commits or tags of their own, by their path from the worktree's entry.
    pub repositories: Vec<PathBuf>,
    /// A stamp of each file from the time of the survey. A file is deleted only if it is not in `files` and still
    /// matches.
    pub disposable: HashMap<PathBuf, Stamp>,
}

impl Unique {
    pub fn survey(worktree: &Worktree, branch: OwnBranch) -> Result<Unique> {
        // The files are stamped before git is asked, so that one that changes in between no longer matches its stamp.
        let all = files::walk_all(&worktree.path)?;
        let listing = worktree.git_if_usable().map(Listing::take).transpose()?;
        let mut unique = Unique { commits: commits(worktree, branch, listing.as_ref())?, ..Unique::default() };
        if all.is_empty() && worktree.git_dir.is_none() {
            return Ok(unique);
        }
        let (sources, provided) = (worktree.sources()?, Provided::of(worktree));
        let committed = listing.as_ref().map(|listing| committed(worktree, listing)).transpose()?;
        let is_elsewhere = |name: &Path| {
            let (own, mut originals) = (worktree.path.join(name), sources.iter().map(|top| top.join(name)));
            // The checkout's file may be only a link into this worktree.
            originals.any(|original| {
                let has_it = if worktree.was_made() {
                    files::is_same(&original, &own)
                } else {
                    files::starts_with(&original, &own)
                };
                has_it && (own.is_symlink() || !worktree.contains(&files::resolved(&original)))
            })
        };
        let is_disposable = |name: &Path, metadata: &Metadata| {
            let is_link = name.ends_with(".git")
                && committed.is_none()
                && read_link(&worktree.path.join(name), "gitdir: ").is_some();
            !(metadata.is_file() || metadata.is_symlink())
                || is_link
                || committed.as_ref().is_some_and(|committed| committed.contains(name))
                || provided.is_disposable(name, &sources)
        };
        for (name, metadata) in &all {
            unique.disposable.insert(name.clone(), Stamp::of(metadata));
            if is_disposable(name, metadata) {
                continue;
            }
            if is_elsewhere(name) {
                unique.duplicates.push(name.clone());
            } else {
                unique.files.push(name.clone());
            }
        }
        if committed.is_none()
            && let Some(head) = worktree.head()?
        {
            unique.leave_out_files_of(worktree, &head.commit)?;
        }
        unique.add_whole_repositories(worktree, &all);
        if let (Some(entry), Some(source)) = (&worktree.git_dir, sources.first()) {
            unique.repositories = repositories(worktree.repository(), entry, &git_dir(source))?;
        }
        Ok(unique)
    }

    /// Drops the files that this commit has, byte for byte.
    pub fn leave_out_files_of(&mut self, worktree: &Worktree, commit: &str) -> Result<()> {
        let git = worktree.repository();
        let entry = |row: &[u8]| {
            let (words, path) = words_and_path(row)?;
            Some((path, words.last()?.to_string()))
        };
        let rows = git.call("ls-tree -r -z --full-tree").arg(commit).bytes()?;
        let blobs: HashMap<PathBuf, String> = fields(&rows).filter_map(entry).collect();
        let mut same = HashSet::new();
        let (links, plain): (Vec<&PathBuf>, Vec<&PathBuf>) = self
            .files
            .iter()
            .filter(|name| blobs.contains_key(*name))
            .partition(|name| worktree.path.join(name).is_symlink());
        for names in plain.chunks(200) {
            let ids = git
                .call("hash-object --no-filters --")
                .args(names.iter().map(|name| worktree.path.join(name)))
                .lines()?;
            same.extend(
                names.iter().zip(ids).filter(|(name, id)| blobs[**name] == *id).map(|(name, _)| (*name).clone()),
            );
        }
        for name in links {
            let stored = path(&git.call("cat-file -p").arg(&blobs[name]).bytes()?);
            if std::fs::read_link(worktree.path.join(name)).is_ok_and(|own| own == stored) {
                same.insert(name.clone());
            }
        }
        self.files.retain(|name| !same.contains(name));
        Ok(())
    }

    /// A part of a repository is of no use, so one with anything unique is saved whole.
    fn add_whole_repositories(&mut self, worktree: &Worktree, all: &[(PathBuf, Metadata)]) {
        let folders: BTreeSet<&Path> = self.files.iter().flat_map(|name| name.ancestors().skip(1)).collect();
        let is_repository = |folder: &&Path| {
            let own = worktree.path.join(folder);
            files::is_folder(&own.join(".git")) || (own.join("HEAD").is_file() && own.join("objects").is_dir())
        };
        let tops: Vec<&Path> = folders.into_iter().filter(is_repository).collect();
        let inside = all.iter().map(|(name, _)| name).filter(|name| tops.iter().any(|top| name.starts_with(top)));
        let files: BTreeSet<PathBuf> = inside.chain(&self.files).cloned().collect();
        self.duplicates.retain(|name| !files.contains(name));
        self.files = files.into_iter().collect();
    }
}

/// The files whose content is the same as in HEAD.
fn committed(worktree: &Worktree, listing: &Listing) -> Result<HashSet<PathBuf>> {
    let mut files = listing.tracked.clone();
    for name in listing.uncommitted() {
        files.remove(name);
    }
    // A file that `git status` may miss is compared, unless it has not changed since the setup's list was written.
    let made = files::mtime_of(&worktree.sidecar(Sidecar::SetupFiles));
    for (repository, name) in &listing.unwatched {
        let (folder, file) = (worktree.path.join(repository), worktree.path.join(repository).join(name));
        if !file.symlink_metadata().is_ok_and(|metadata| Some(files::ctime(&metadata)) >= made) {
            continue;
        }
        let git = match worktree.git() {
            Some(git) if *repository == Path::new("") => git,
            _ => worktree.repository().within(&folder),
        };
        if !git.is_as_stored(":0", name)? {
            files.remove(&repository.join(name));
        }
    }
    Ok(files)
}

/// The tips of the commits that only the worktree reaches: by its HEAD, reflog, index or an operation under way.
fn commits(worktree: &Worktree, branch: OwnBranch, listing: Option<&Listing>) -> Result<Vec<String>> {
    let repository = worktree.repository();
    let mut tips = Vec::new();
    if branch == OwnBranch::Deleted
        && let Some(tip) = repository.branch_tip(&worktree.branch)?
    {
        tips.push(tip);
        tips.extend(
            repository.reflog(&format!("refs/heads/{}", worktree.branch))?.into_iter().map(|(commit, _)| commit),
        );
    }
    if let (Some(git), Some(entry)) = (worktree.git(), &worktree.git_dir) {
        let read = |file: &str| {
            std::fs::read(entry.join(file))
                .map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
                .unwrap_or_default()
        };
        let head = git.commit("HEAD")?;
        match &head {
            Some(_) => tips.extend(git.reflog("HEAD")?.into_iter().map(|(commit, _)| commit)),
            // git shows no reflog of a HEAD that is on a branch with no commit.
            None => tips.extend(read("logs/HEAD").lines().filter_map(|line| line.split(' ').nth(1)).map(str::to_owned)),
        }
        tips.extend(git.call("for-each-ref --format=%(objectname) refs/worktree refs/bisect refs/rewritten").lines()?);
        for file in ["ORIG_HEAD", "MERGE_HEAD", "MERGE_AUTOSTASH", "rebase-merge/autostash", "rebase-apply/autostash"] {
            tips.extend(read(file).lines().map(str::to_owned));
        }
        let has_own_index = match (listing, &head) {
            (Some(listing), _) => listing.changes.iter().any(|change| change.has_own_version_staged()),
            (None, _) if !entry.join("index").exists() => false,
            (None, Some(_)) => git.has_staged_content()?,
            (None, None) => true,
        };
        if has_own_index {
            tips.push(git.commit_index(head.as_deref())?);
        }
        tips.extend(head);
    }
    if tips.is_empty() {
        return Ok(tips);
    }
    let own = (branch == OwnBranch::Deleted).then(|| format!("--exclude={}", worktree.branch));
    let lost = repository.call("rev-list --parents --ignore-missing --stdin --not").args(own);
    let lost = lost.args(["--branches", "--tags", "--remotes", "--glob=refs/ensemble"]).input(tips, b'\n').lines()?;
    let parents: HashSet<&str> = lost.iter().flat_map(|line| line.split(' ').skip(1)).collect();
    let tips = lost.iter().filter_map(|line| line.split(' ').next()).filter(|commit| !parents.contains(commit));
    Ok(tips.map(str::to_owned).collect())
}

/// The submodule repositories under `entry` that have something which their counterparts under `original` lack. A
/// submodule that was deinitialised still has its repository.
fn repositories(git: Git<'_>, entry: &Path, original: &Path) -> Result<Vec<PathBuf>> {
    let (mut found, mut queue) = (Vec::new(), vec![PathBuf::from("modules")]);
    while let Some(name) = queue.pop() {
        let own = entry.join(&name);
        if !own.join("HEAD").is_file() {
            queue.extend(
                files::entries(&own)?
                    .iter()
                    .filter(|path| path.is_dir())
                    .filter_map(|path| Some(name.join(path.file_name()?))),
            );
        } else if has_more(git, &own, &original.join(&name)).unwrap_or(true) {
            found.push(name);
        } else {
            queue.push(name.join("modules"));
        }
    }
    Ok(found)
}

/// Whether the repository `own` has a staged file, a tag or a commit that `original` lacks.
fn has_more(git: Git<'_>, own: &Path, original: &Path) -> Result<bool> {
    let ours = git.within(own).with_git_dir(own);
    let commits = ours.call("rev-list --all --reflog --not --remotes").lines()?;
    let has_staged = ours.has_staged_content()?;
    if !original.join("HEAD").is_file() {
        // The tags that a clone brings are packed.
        return Ok(has_staged || !commits.is_empty() || !files::entries(&own.join("refs/tags"))?.is_empty());
    }
    let theirs = git.within(original).with_git_dir(original);
    let tags = |git: Git<'_>| git.call("for-each-ref refs/tags").lines();
    let known: HashSet<String> = tags(theirs)?.into_iter().collect();
    Ok(has_staged
        || tags(ours)?.iter().any(|tag| !known.contains(tag))
        || (!commits.is_empty()
            && !theirs.call("rev-list --stdin --not --all").input(commits, b'\n').bytes()?.is_empty()))
}
