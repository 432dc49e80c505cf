//! Removes a worktree, unless it has work that could be merged. Anything else that exists only there is saved first.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use super::listing::Listing;
use super::provided::Provided;
use super::record::{Sidecar, Stage};
use super::unique::{OwnBranch, Unique};
use super::{Worktree, checkout, files, find, submodules};
use crate::base::error::{Context, Result};
use crate::base::git::read_link;
use crate::base::text::{count, list, list_paths, one_line};
use crate::model::team::queue::DEFAULT_TARGET;
use crate::store::TeamDir;
use crate::sys::process::family;

/// Where a worktree's unique commits and files were saved.
#[derive(Clone, Debug, Default)]
pub struct Saved {
    pub refs: Vec<String>,
    pub folder: Option<PathBuf>,
    /// The files in `folder`. A submodule's repository counts as one.
    pub files: Vec<PathBuf>,
}

/// The result of trying to remove one worktree.
pub struct Removal {
    pub worktree: Worktree,
    /// Why the worktree is kept. `None` if it is removed.
    pub kept_because: Option<String>,
    pub saved: Saved,
}

/// The options for removing worktrees.
pub struct Cleanup<'a> {
    pub dir: &'a TeamDir,
    /// Commits on this branch count as merged, as do those on the checkout's branch.
    pub into: Option<&'a str>,
    /// In a dry run: processes whose marker starts with this are ignored, since a real run would have ended them.
    pub ignored_marker: Option<&'a str>,
    /// False for a dry run.
    pub removes: bool,
}

impl Saved {
    /// The saved repositories of submodules.
    pub fn repositories(&self) -> impl Iterator<Item = PathBuf> {
        let is_one = |name: &&PathBuf| name.starts_with("modules") && name.extension().is_some_and(|it| it == "git");
        self.files.iter().filter(is_one).filter_map(|name| Some(self.folder.as_ref()?.join(name)))
    }

    /// A sentence about what was saved, or `None` if nothing was. `verb` is "is saved" or "would be saved".
    pub fn words(&self, verb: &str) -> Option<String> {
        let refs = (!self.refs.is_empty()).then(|| format!("commits under {}", list(&self.refs)));
        let folder = self.folder.as_ref().map(|folder| format!("{} in {}", list_paths(&self.files), folder.display()));
        let places: Vec<String> = folder.into_iter().chain(refs).collect();
        (!places.is_empty()).then(|| format!("what exists nowhere else {verb}: {}", places.join("; ")))
    }
}

/// The folders of saved files.
pub fn saved_folders(dir: &TeamDir) -> Result<Vec<PathBuf>> {
    files::entries(&dir.saved())
}

impl Cleanup<'_> {
    /// Removes each worktree that holds no work. One whose state cannot be read is kept.
    pub fn run(&self, worktrees: Vec<Worktree>) -> Vec<Removal> {
        let processes = std::cell::LazyCell::new(|| find::processes_in_worktrees(self.ignored_marker));
        let remove = |mut worktree: Worktree| {
            let judged = processes
                .as_ref()
                .map_err(Clone::clone)
                .and_then(|processes| self.remove_if_no_work(&mut worktree, processes));
            let (kept_because, saved) =
                judged.unwrap_or_else(|error| (Some(format!("an unknown state ({error})")), Saved::default()));
            Removal { worktree, kept_because, saved }
        };
        worktrees.into_iter().map(remove).collect()
    }

    /// Returns why the worktree is kept, if it is, and what was saved of it.
    fn remove_if_no_work(
        &self,
        worktree: &mut Worktree,
        processes: &[(i32, PathBuf)],
    ) -> Result<(Option<String>, Saved)> {
        let is_half_made = worktree.stage == Some(Stage::Incomplete);
        if !is_half_made && let Some((pid, _)) = processes.iter().find(|(_, folder)| worktree.contains(folder)) {
            return Ok((Some(format!("a team's process at work in it (pid {pid})")), Saved::default()));
        }
        if self.removes {
            worktree.repair()?;
            if is_half_made {
                family::end_marked(worktree.marker(), None)?;
            }
        }
        let is_for_tasks = worktree.common_dir().is_ok() && worktree.is_for_tasks()?;
        if is_for_tasks && self.removes && worktree.is_usable() {
            worktree.remove_stale_locks(&[]);
            worktree.commit_unfinished()?;
        }
        if let Some(work) = worktree.reason_to_keep(self.into, is_for_tasks)? {
            return Ok((Some(work), Saved::default()));
        }
        let tip = worktree.repository().branch_tip(&worktree.branch)?;
        let (mut unique, mut caches) = (worktree.survey(OwnBranch::Deleted)?, files::Caches::under(&worktree.path));
        // Each run of a queue would save another copy of every worker's build.
        let cached: Vec<PathBuf> = unique.files.extract_if(.., |name| is_for_tasks && caches.contains(name)).collect();
        if !self.removes {
            return Ok((None, worktree.would_save(self.dir, &unique)));
        }
        for file in cached.iter().map(|name| worktree.path.join(name)) {
            files::make_parent_writable(&file);
            files::remove_all(&file)?;
        }
        let saved = worktree.clear(self.dir, &unique, &[])?;
        worktree.unregister()?;
        worktree.drop_expendable_branch()?;
        if let Some(tip) = tip {
            worktree.repository().call("update-ref -d").args([format!("refs/heads/{}", worktree.branch), tip]).run()?;
        }
        for file in [
            Sidecar::Ready,
            Sidecar::SetupBegun,
            Sidecar::SetupLock,
            Sidecar::Copies,
            Sidecar::SetupFiles,
            Sidecar::Record,
        ] {
            files::remove_all(&worktree.sidecar(file))?;
        }
        Ok((None, saved))
    }
}

impl Worktree {
    /// Why the worktree must be kept. `None` if it can be removed. A task's work is on the task's branch, or is saved.
    fn reason_to_keep(&self, into: Option<&str>, is_for_tasks: bool) -> Result<Option<String>> {
        self.common_dir()?;
        if !is_for_tasks && let Some(work) = self.work_in_folder()? {
            return Ok(Some(work));
        }
        if let Some(obstacle) = self.obstacle_to_clearing()? {
            return Ok(Some(obstacle));
        }
        let own = self.repository().branch_tip(&self.branch)?;
        let head = if is_for_tasks { None } else { self.work_head()? };
        for tip in own.into_iter().chain(head.map(|head| head.commit)) {
            if !self.is_merged(&tip, into)? {
                return Ok(Some("unmerged commits".into()));
            }
        }
        Ok(None)
    }

    /// What its folder has that no commit does.
    fn work_in_folder(&self) -> Result<Option<String>> {
        if let Some(git) = self.git_if_usable() {
            let uncommitted = self.uncommitted(&Listing::take(git)?)?;
            if !uncommitted.is_empty() {
                return Ok(Some(format!(
                    "uncommitted changes in {}: {}",
                    count(uncommitted.len(), "file"),
                    list_paths(&uncommitted)
                )));
            } else if let Some(operation) = git.operation()? {
                return Ok(Some(format!("a {operation} under way")));
            }
        } else if self.was_made() && !files::entries(&self.path)?.is_empty() {
            return Ok(Some("files that git does not know".into()));
        }
        Ok(None)
    }

    /// The uncommitted files that are its agents' work.
    fn uncommitted(&self, listing: &Listing) -> Result<Vec<PathBuf>> {
        let (provided, mut changed) = (Provided::of(self), Vec::new());
        for name in listing.uncommitted() {
            // git names a repository within the worktree by its folder alone.
            let inside =
                if files::is_folder(&self.path.join(name)) { files::walk(&self.path, name)? } else { Vec::new() };
            let is_untouched = provided.is_untouched(name)
                || (provided.is_copy(name) && files::is_same(&self.repository.join(name), &self.path.join(name)))
                || (!inside.is_empty() && inside.iter().all(|(file, _)| provided.is_untouched(file)));
            if !is_untouched {
                changed.push(name.clone());
            }
        }
        Ok(changed)
    }

    /// Why the folder must not be emptied or the branch moved: a git lock, a nested worktree, or another checkout of
    /// the branch.
    pub(super) fn obstacle_to_clearing(&self) -> Result<Option<String>> {
        if self.was_made() && self.git_dir.as_ref().is_some_and(|entry| entry.join("locked").exists()) {
            return Ok(Some("a lock from `git worktree lock`".into()));
        }
        let entries = files::entries(&self.common_dir()?.join("worktrees"))?;
        let others = entries.iter().filter(|entry| Some(*entry) != self.git_dir.as_ref());
        let mut links = others.filter_map(|entry| read_link(&entry.join("gitdir"), "")?.canonicalize().ok());
        if let Some(link) = links.find(|link| self.contains(link)) {
            return Ok(Some(format!("another worktree inside it, {}", link.with_file_name("").display())));
        }
        let holder = checkout::holder(self.repository(), &self.branch)?
            .filter(|holder| !self.contains(holder) && holder.exists());
        Ok(holder.map(|holder| format!("its branch checked out in {}", holder.display())))
    }

    /// Whether the changes up to `tip` are on the checkout's branch, on `into`, or on a branch that it has landed on.
    pub(super) fn is_merged(&self, tip: &str, into: Option<&str>) -> Result<bool> {
        let git = self.repository();
        if self.start.as_deref() == Some(tip) {
            return Ok(true);
        }
        // A commit that only a detached HEAD has could be lost, so only branches count.
        let current = git.branch()?;
        let targets =
            current.as_deref().into_iter().chain(into).chain(self.landings.iter().map(|landing| &*landing.into));
        for branch in targets.filter(|branch| *branch != self.branch).collect::<indexmap::IndexSet<_>>() {
            if let Some(target) = git.branch_tip(branch)?
                && git.contains_changes(&self.with_squashes(&target)?, tip)?
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn saved_ref(&self, commit: &str) -> String {
        // The path ends in `TEAM/worktrees/NAME`.
        let team = self.path.iter().rev().nth(2).unwrap_or_default().to_string_lossy();
        format!("refs/ensemble/saved/{team}/{}/{commit:.12}", self.name)
    }

    /// Returns the ref that keeps the commit from being pruned.
    pub(super) fn save_commit(&self, commit: &str) -> Result<String> {
        let name = self.saved_ref(commit);
        self.repository().call("update-ref").args([&name, commit]).run().map(|()| name)
    }

    pub(super) fn save_commits(&self, unique: &Unique) -> Result<Saved> {
        let refs = unique.commits.iter().map(|commit| self.save_commit(commit)).collect::<Result<_>>()?;
        Ok(Saved { refs, ..Saved::default() })
    }

    pub(super) fn would_save(&self, dir: &TeamDir, unique: &Unique) -> Saved {
        let repositories = unique.repositories.iter().map(|name| saved_repository(name));
        let files: Vec<PathBuf> = unique.files.iter().cloned().chain(repositories).collect();
        let folder = (!files.is_empty()).then(|| self.next_saved_folder(dir));
        Saved { refs: unique.commits.iter().map(|commit| self.saved_ref(commit)).collect(), folder, files }
    }

    pub(super) fn next_saved_folder(&self, dir: &TeamDir) -> PathBuf {
        let mut folders = (1..).map(|number| dir.saved().join(format!("{}.{number}", self.name)));
        folders.find(|folder| !files::exists(folder)).unwrap_or_default()
    }

    /// Saves what is unique, then empties the folder. The folders in `kept` stay, and if there are any, so does the
    /// `.git` file.
    pub(super) fn clear(&mut self, dir: &TeamDir, unique: &Unique, kept: &[PathBuf]) -> Result<Saved> {
        let mut saved = self.save_commits(unique)?;
        self.set_stage(Stage::Incomplete)?;
        files::make_writable(&self.path);
        let (folder, named) = (self.next_saved_folder(dir), unique.files.iter().collect::<HashSet<_>>());
        let is_disposable = |name: &PathBuf| {
            !named.contains(name)
                && unique.disposable.get(name).is_some_and(|stamp| stamp.matches(&self.path.join(name)))
        };
        let all = files::walk_all(&self.path)?
            .into_iter()
            .map(|(name, _)| name)
            .filter(|name| kept.is_empty() || name != Path::new(".git"));
        let (to_delete, to_save): (Vec<PathBuf>, Vec<PathBuf>) = all.partition(is_disposable);
        let save = |from: PathBuf, name: &Path| {
            files::move_to(&from, &folder.join(name))
                .context(|| format!("save {} in {}", from.display(), folder.display()))
        };
        for name in to_save {
            save(self.path.join(&name), &name)?;
            saved.files.push(name);
        }
        if let Some(entry) = &self.git_dir {
            for name in &unique.repositories {
                save(entry.join(name), &saved_repository(name))?;
                submodules::set_worktree(self.repository(), &folder.join(saved_repository(name)), None)?;
                saved.files.push(saved_repository(name));
            }
        }
        saved.folder = (!saved.files.is_empty()).then_some(folder);
        for file in to_delete.iter().map(|name| self.path.join(name)) {
            fs::remove_file(&file).context(|| format!("remove {}", file.display()))?;
        }
        // This fails for a folder that something has been written into meanwhile.
        for folder in files::folders(&self.path).filter(|folder| !kept.iter().any(|kept| kept.starts_with(folder))) {
            fs::remove_dir(&folder).context(|| format!("remove {}", folder.display()))?;
        }
        Ok(saved)
    }

    /// Deletes the worktree's entry in the repository. Call it only after `clear`. `gitdir` goes first, so that git can
    /// prune an entry that is only half deleted.
    pub(super) fn unregister(&mut self) -> Result<()> {
        let Some(entry) = self.git_dir.take() else { return Ok(()) };
        files::remove_all(&entry.join("gitdir")).and_then(|()| files::remove_all(&entry))
    }
}

fn saved_repository(name: &Path) -> PathBuf {
    name.with_added_extension("git")
}

impl Removal {
    /// What became of the worktree, or would become of it.
    pub fn line(&self, is_done: bool) -> String {
        let Removal { worktree, kept_because, saved } = self;
        let (removed, is_saved) =
            if is_done { ("are removed", "is saved") } else { ("would be removed", "would be saved") };
        match (kept_because, saved.words(is_saved)) {
            (Some(work), _) if worktree.name == DEFAULT_TARGET && !worktree.path.exists() => {
                format!("{} is kept: it has {}", worktree.branch, one_line(work, 600))
            }
            (Some(work), _) => {
                format!("{} is kept in {}: it has {}", worktree.branch, worktree.path.display(), one_line(work, 600))
            }
            (None, Some(words)) => format!("{} and its worktree {removed}; {words}", worktree.branch),
            (None, None) if let Some(task) = worktree.task_branch() => {
                format!("{} and its worktree {removed}; the work on its last task is on {task}", worktree.branch)
            }
            (None, None) => format!("{} and its worktree {removed}: they hold no work", worktree.branch),
        }
    }
}
