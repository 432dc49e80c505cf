//! Finds a team's worktrees by their records, else their folders, else their branches, and repairs their links after a
//! move.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::git::Git;
use super::{Worktree, checkout, files, origin, prefixes, related_branches, repository_of, submodules, usual_branch};
use crate::base::error::{Context, Result};
use crate::base::git::{common_dir, read_link};
use crate::base::names::{TeamName, is_name};
use crate::base::os_text::StoredPath;
use crate::model::team::Team;
use crate::store::{self, TeamDir};
use crate::sys::process;
use crate::sys::process::launch::LAUNCH_VARIABLE;

/// The repositories that a team's worktrees are made from.
pub fn repositories(team: &Team) -> Vec<PathBuf> {
    let home = std::env::home_dir().unwrap_or_default();
    let specs =
        team.agents.values().map(|agent| &agent.spec).filter(|spec| spec.worktree.is_some() && spec.host.is_none());
    // One spec for each folder, since finding a repository reads files.
    let folders: BTreeMap<&str, _> = specs.map(|spec| (spec.cwd.as_str(), spec)).collect();
    let tops: BTreeSet<PathBuf> = folders.values().filter_map(|spec| Some(origin(team, spec, &home)?.0)).collect();
    tops.into_iter().collect()
}

fn team_name(dir: &TeamDir) -> String {
    dir.path().file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// Every worktree of this team or an earlier one of its name, sorted by name. Branches are looked for in
/// `repositories`.
pub fn all(dir: &TeamDir, repositories: &[PathBuf]) -> Result<Vec<Worktree>> {
    let team = team_name(dir);
    let stem = |path: &PathBuf| Some(path.file_stem()?.to_str()?.to_owned()).filter(|name| is_name(name));
    let names_a_worktree = |path: &&PathBuf| path.is_dir() || path.extension().is_some_and(|ending| ending == "json");
    let names: BTreeSet<String> =
        files::entries(&dir.worktrees())?.iter().filter(names_a_worktree).filter_map(stem).collect();
    let mut worktrees: BTreeMap<String, Worktree> = BTreeMap::new();
    for name in &names {
        if let Some(worktree) = Worktree::read(&dir.worktrees().join(name))? {
            worktrees.insert(name.clone(), worktree);
        }
    }
    for repository in repositories {
        let git = Git::at(repository);
        for branch in related_branches(git, &team)? {
            let name = prefixes(&team).iter().find_map(|prefix| branch.strip_prefix(prefix)).map(str::to_owned);
            let Some(name) = name.filter(|name| is_name(name) && !worktrees.contains_key(name)) else { continue };
            let worktree = Worktree::new(dir, &name, repository, branch);
            // The branch may belong to a team of the same name in another state folder.
            let is_foreign = checkout::holder(git, &worktree.branch)?.is_some_and(|holder| {
                holder.exists() && enclosing_team(&holder).is_some() && holder != files::resolved(&worktree.path)
            });
            if !is_foreign {
                worktrees.insert(name, worktree);
            }
        }
    }
    for name in names {
        let repository = repositories.first().map_or(Path::new(""), PathBuf::as_path);
        worktrees
            .entry(name)
            .or_insert_with_key(|name| Worktree::new(dir, name, repository, usual_branch(&team, name)));
    }
    Ok(worktrees.into_values().map(|worktree| follow_move(worktree, repositories)).collect())
}

/// If the recorded repository has no entry for the worktree, switches to the repository that has one.
pub(super) fn follow_move(worktree: Worktree, repositories: &[PathBuf]) -> Worktree {
    if worktree.git_dir.is_some() {
        return worktree;
    }
    let linked = common_dir(&worktree.path).and_then(|common| repository_of(common.parent()?));
    let here = std::env::current_dir().ok().and_then(|here| repository_of(&here));
    let others = linked.into_iter().chain(here).map(|(top, _)| top).filter(|top| enclosing_team(top).is_none());
    let moved =
        |top: &PathBuf| Worktree { repository: StoredPath(top.clone()), ..worktree.clone() }.with_git_dir_found();
    let mut candidates = repositories.iter().cloned().chain(others).map(|top| moved(&top));
    if let Some(with_entry) = candidates.find(|worktree| worktree.git_dir.is_some()) {
        return with_entry;
    }
    // If the recorded repository is gone, one that has the worktree's branch will do.
    let has_branch = |top: &&PathBuf| Git::at(top).branch_tip(&worktree.branch).is_ok_and(|tip| tip.is_some());
    if worktree.common_dir().is_err()
        && let Some(top) = repositories.iter().find(has_branch)
    {
        return moved(top);
    }
    worktree
}

/// Whether the team's `worktrees` folder holds any folder, even one that ensemble did not make.
pub fn has_any_folder(dir: &TeamDir) -> Result<bool> {
    Ok(files::entries(&dir.worktrees())?.iter().any(|path| path.is_dir()))
}

/// Whether this repository has the entry of one of the team's worktrees.
pub fn has_worktree_in(dir: &TeamDir, repository: &Path) -> bool {
    let is_there = |path: &PathBuf| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        path.is_dir() && Worktree::new(dir, &name, repository, String::new()).git_dir.is_some()
    };
    files::entries(&dir.worktrees()).is_ok_and(|paths| paths.iter().any(is_there))
}

/// The team and the top of the worktree that contains `folder`, judged by the path alone.
fn enclosing_team(folder: &Path) -> Option<(TeamName, &Path)> {
    folder.ancestors().find_map(|top| {
        let names: Vec<&str> = top.iter().rev().take(4).filter_map(|name| name.to_str()).collect();
        let [_, "worktrees", team, "teams"] = names[..] else { return None };
        Some((TeamName::parse(team)?, top))
    })
}

/// The team and the worktree that contain `folder`, if they belong to this state folder.
pub fn enclosing(folder: &Path) -> Option<(TeamName, Worktree)> {
    let (team, top) = enclosing_team(folder)?;
    let is_ours = top.starts_with(files::resolved(&store::root().ok()?));
    let unrecorded = || Worktree { path: StoredPath(top.to_owned()), ..Worktree::default() };
    is_ours.then(|| (team, Worktree::read(top).ok().flatten().unwrap_or_else(unrecorded)))
}

/// The pid and folder of every team's processes that run in a worktree. Leaves out this process, and those whose marker
/// starts with `except`.
pub fn processes_in_worktrees(except: Option<&str>) -> Result<Vec<(i32, PathBuf)>> {
    let me = std::process::id().cast_signed();
    let is_included = |pid: i32| {
        let marker = process::variable(pid, LAUNCH_VARIABLE).and_then(|marker| marker.into_string().ok());
        marker.is_some_and(|marker| except.is_none_or(|start| !marker.starts_with(start)))
    };
    let in_worktree = |pid: i32| Some((pid, process::cwd(pid).filter(|cwd| enclosing_team(cwd).is_some())?));
    let pids = process::pids().context(|| "list the processes".into())?;
    Ok(pids.into_iter().filter(|&pid| pid != me).filter_map(in_worktree).filter(|(pid, _)| is_included(*pid)).collect())
}

impl Worktree {
    /// Whether `folder`, whose links are already resolved, is in the worktree.
    pub fn contains(&self, folder: &Path) -> bool {
        folder.starts_with(files::resolved(&self.path))
    }

    /// Turns a path with resolved links into the same path under `self.path`.
    pub fn own_path(&self, folder: &Path) -> Option<PathBuf> {
        Some(self.path.join(folder.strip_prefix(files::resolved(&self.path)).ok()?))
    }

    /// Whether its repository or the state folder has moved, and its record or links don't say so yet.
    pub(super) fn needs_repair(&self) -> Result<bool> {
        Ok(self.has_stale_links()
            || Worktree::read(&self.path)?.is_some_and(|stored| stored.repository != self.repository))
    }

    /// Rewrites the links after a move. `git worktree repair` would also touch the user's own worktrees, and skips
    /// submodules.
    pub fn repair(&self) -> Result<()> {
        if !self.needs_repair()? {
            return Ok(());
        }
        if let Some(entry) = &self.git_dir
            && self.path.join(".git").is_file()
        {
            let own = files::resolved(&self.path).join(".git");
            submodules::relink(self.repository().within(&self.path).with_git_dir(entry), entry)?;
            if read_link(&entry.join("gitdir"), "").as_ref() != Some(&own) {
                files::write_link(&entry.join("gitdir"), "", &own)?;
            }
            files::write_link(&own, "gitdir: ", entry)?;
        }
        self.save()
    }
}
