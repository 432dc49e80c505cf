//! Finds a team's trees: by their records, else their folders, else their branches. It also mends their links after a move.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::git::Git;
use super::{Tree, checkout, files, origin, prefixes, related_branches, repository_of, submodules, usual_branch};
use crate::base::error::{Context, Result};
use crate::base::git::{common_dir, read_link};
use crate::base::names::{TeamName, is_name};
use crate::base::os_text::StoredPath;
use crate::model::team::Team;
use crate::store::{self, TeamDir};
use crate::sys::process;
use crate::sys::process::launch::LAUNCH_VARIABLE;

/// The repositories that a team's trees are made from.
pub fn repositories(team: &Team) -> Vec<PathBuf> {
    let home = std::env::home_dir().unwrap_or_default();
    let specs = team.agents.values().map(|agent| &agent.spec).filter(|spec| spec.worktree.is_some());
    let folders: BTreeMap<&str, _> = specs.map(|spec| (spec.cwd.as_str(), spec)).collect();
    let tops: BTreeSet<PathBuf> = folders.values().filter_map(|spec| Some(origin(team, spec, &home)?.0)).collect();
    tops.into_iter().collect()
}

fn team_name(dir: &TeamDir) -> String {
    dir.path().file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// Every tree of the team, from any of its lives, by name. Branches are looked for in `repositories`.
pub fn all(dir: &TeamDir, repositories: &[PathBuf]) -> Result<Vec<Tree>> {
    let team = team_name(dir);
    let stem = |path: &PathBuf| Some(path.file_stem()?.to_str()?.to_owned()).filter(|name| is_name(name));
    let is_telling = |path: &&PathBuf| path.is_dir() || path.extension().is_some_and(|ending| ending == "json");
    let names: BTreeSet<String> =
        files::entries(&dir.worktrees())?.iter().filter(is_telling).filter_map(stem).collect();
    let mut trees: BTreeMap<String, Tree> = BTreeMap::new();
    for name in &names {
        trees.extend(Tree::read(&dir.worktrees().join(name))?.map(|tree| (name.clone(), tree)));
    }
    for repository in repositories {
        let git = Git::at(repository);
        for branch in related_branches(git, &team)? {
            let name = prefixes(&team).iter().find_map(|prefix| branch.strip_prefix(prefix)).map(str::to_owned);
            let Some(name) = name.filter(|name| is_name(name) && !trees.contains_key(name)) else { continue };
            let tree = Tree::new(dir, &name, repository, branch);
            // A team of this name in another state folder may be at work on it.
            let holder = checkout::holder(git, &tree.branch)?.filter(|holder| holder.exists());
            if !holder.is_some_and(|holder| enclosing_team(&holder).is_some() && holder != files::resolved(&tree.path))
            {
                trees.insert(name, tree);
            }
        }
    }
    for name in names {
        let repository = repositories.first().map_or(Path::new(""), PathBuf::as_path);
        trees.entry(name).or_insert_with_key(|name| Tree::new(dir, name, repository, usual_branch(&team, name)));
    }
    Ok(trees.into_values().map(|tree| follow_move(tree, repositories)).collect())
}

/// The tree with the repository that has its entry, if the recorded one has none.
pub(super) fn follow_move(tree: Tree, repositories: &[PathBuf]) -> Tree {
    if tree.git_dir.is_some() {
        return tree;
    }
    let linked = common_dir(&tree.path).and_then(|common| repository_of(common.parent()?));
    let here = std::env::current_dir().ok().and_then(|here| repository_of(&here));
    let others = linked.into_iter().chain(here).map(|(top, _)| top).filter(|top| enclosing_team(top).is_none());
    let moved = |top: &PathBuf| Tree { repository: StoredPath(top.clone()), ..tree.clone() }.registered();
    let by_entry =
        repositories.iter().cloned().chain(others).map(|top| moved(&top)).find(|tree| tree.git_dir.is_some());
    let has_branch = |top: &&PathBuf| Git::at(top).branch_tip(&tree.branch).is_ok_and(|tip| tip.is_some());
    let by_branch = || repositories.iter().filter(|_| tree.common_dir().is_err()).find(has_branch).map(moved);
    by_entry.or_else(by_branch).unwrap_or(tree)
}

/// Whether there is any folder among the trees, even one that ensemble did not make.
pub fn has_any_folder(dir: &TeamDir) -> Result<bool> {
    Ok(files::entries(&dir.worktrees())?.iter().any(|path| path.is_dir()))
}

/// Whether this repository has the entry of one of the team's trees.
pub fn has_tree_in(dir: &TeamDir, repository: &Path) -> bool {
    let is_there = |path: &PathBuf| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        path.is_dir() && Tree::new(dir, &name, repository, String::new()).git_dir.is_some()
    };
    files::entries(&dir.worktrees()).is_ok_and(|paths| paths.iter().any(is_there))
}

/// The name of the team whose tree this folder is in, by its path alone, and that tree's top.
fn enclosing_team(folder: &Path) -> Option<(TeamName, &Path)> {
    folder.ancestors().find_map(|top| {
        let names: Vec<&str> = top.iter().rev().take(4).filter_map(|name| name.to_str()).collect();
        let [_, "worktrees", team, "teams"] = names[..] else { return None };
        Some((TeamName::parse(team)?, top))
    })
}

/// The team of this state folder whose tree this folder is in, and that tree.
pub fn enclosing(folder: &Path) -> Option<(TeamName, Tree)> {
    let (team, top) = enclosing_team(folder)?;
    let is_ours = top.starts_with(files::resolved(&store::root().ok()?));
    let unrecorded = || Tree { path: StoredPath(top.to_owned()), ..Tree::default() };
    is_ours.then(|| (team, Tree::read(top).ok().flatten().unwrap_or_else(unrecorded)))
}

/// The pid and the folder of each process of any team, but this one and those whose marker starts with `except`.
pub fn workers(except: Option<&str>) -> Result<Vec<(i32, PathBuf)>> {
    let me = std::process::id().cast_signed();
    let is_meant = |pid: i32| {
        let marker = process::variable(pid, LAUNCH_VARIABLE).and_then(|marker| marker.into_string().ok());
        marker.is_some_and(|marker| except.is_none_or(|start| !marker.starts_with(start)))
    };
    let in_tree = |pid: i32| Some((pid, process::cwd(pid).filter(|cwd| enclosing_team(cwd).is_some())?));
    let pids = process::pids().context(|| "list the processes".into())?;
    Ok(pids.into_iter().filter(|&pid| pid != me).filter_map(in_tree).filter(|(pid, _)| is_meant(*pid)).collect())
}

impl Tree {
    /// Whether that folder, as the system names it, is in the tree.
    pub fn contains(&self, folder: &Path) -> bool {
        folder.starts_with(files::resolved(&self.path))
    }

    /// A folder in the tree as the system names it, by the tree's own path.
    pub fn own_path(&self, folder: &Path) -> Option<PathBuf> {
        Some(self.path.join(folder.strip_prefix(files::resolved(&self.path)).ok()?))
    }

    /// Whether its repository or the state folder has moved, and its record or links don't say so yet.
    pub(super) fn needs_repair(&self) -> Result<bool> {
        Ok(self.has_stale_links() || Tree::read(&self.path)?.is_some_and(|stored| stored.repository != self.repository))
    }

    /// `git worktree repair` would also touch the user's own worktrees, and leaves out submodules.
    pub fn repair(&self) -> Result<()> {
        if !self.needs_repair()? {
            return Ok(());
        }
        if let Some(entry) = self.git_dir.as_ref().filter(|_| self.path.join(".git").is_file()) {
            let own = files::resolved(&self.path).join(".git");
            submodules::relink(self.repository().within(&self.path).with_git_dir(entry), entry)?;
            if read_link(&entry.join("gitdir"), "").as_ref() != Some(&own) {
                write_link(&entry.join("gitdir"), "", &own)?;
            }
            write_link(&own, "gitdir: ", entry)?;
        }
        self.save()
    }
}

pub(super) fn write_link(file: &Path, prefix: &str, to: &Path) -> Result<()> {
    let line = [prefix.as_bytes(), to.as_os_str().as_encoded_bytes(), b"\n"].concat();
    std::fs::write(file, line).context(|| format!("write {}", file.display()))
}
