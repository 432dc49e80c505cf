//! Agents' git worktrees. They live in the team's folder, each beside a record that says that ensemble made it.

mod git;
pub mod merge;
pub mod setup;

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::base::error::{Context, Error, Result};
use crate::base::git::checkout;
use crate::base::os_text::StoredPath;
use crate::base::text::{count, list};
use crate::state::{Card, TeamDir, write_private};
use crate::team::Team;
use crate::team::spec::{Spec, locate};
use git::Git;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Tree {
    pub name: String,
    pub path: StoredPath,
    /// The checkout that it was made from, and is merged into.
    pub repository: StoredPath,
    pub branch: String,
    /// The commit that it started from.
    start: Option<String>,
    /// The id of the team that uses it.
    life: String,
    copied: Vec<String>,
}

/// A tree that was looked at for removal.
pub struct Tidied {
    pub tree: Tree,
    /// Why it is kept.
    pub work: Option<String>,
}

pub fn branch(team: &str, tree: &str) -> String {
    format!("ensemble/{team}/{tree}")
}

fn folder(dir: &TeamDir) -> PathBuf {
    dir.path().join("worktrees")
}

/// The top of the checkout that holds the agent's declared folder, and the way from there to that folder.
fn origin(team: &Team, spec: &Spec, home: &Path) -> Option<(PathBuf, PathBuf)> {
    let cwd = locate(&spec.cwd, team.folder(), home).canonicalize().ok()?;
    let top = checkout(&cwd).worktree?;
    Some((top.clone(), cwd.strip_prefix(top).ok()?.to_owned()))
}

/// The folder that an agent works in.
pub fn folder_of(dir: &TeamDir, team: &Team, spec: &Spec, home: &Path) -> PathBuf {
    match &spec.worktree {
        Some(name) => {
            folder(dir).join(name).join(origin(team, spec, home).map(|(_, within)| within).unwrap_or_default())
        }
        None => locate(&spec.cwd, team.folder(), home),
    }
}

/// Why no tree can be made from `base` for an agent in `cwd`.
pub fn obstacle(cwd: &Path, base: &str) -> Option<String> {
    let Some(top) = cwd.canonicalize().ok().and_then(|cwd| checkout(&cwd).worktree) else {
        return Some(format!("a worktree needs a git repository, and {} is in none", cwd.display()));
    };
    match Git::at(&top).commit(base) {
        Ok(Some(_)) => None,
        Ok(None) if base == "HEAD" => {
            Some(format!("a worktree starts from a commit, and the repository {} has none", top.display()))
        }
        Ok(None) => Some(format!("the worktree's `base`, {base}, is no commit of {}", top.display())),
        Err(error) => Some(error.message),
    }
}

/// Every tree that ensemble has made for this team, in any of its lives.
pub fn recorded(dir: &TeamDir) -> Vec<Tree> {
    let files = std::fs::read_dir(folder(dir)).into_iter().flatten().flatten().map(|entry| entry.path());
    let records = files.filter(|file| file.extension() == Some(OsStr::new("json")));
    let mut trees: Vec<Tree> =
        records.filter_map(|file| serde_json::from_slice(&std::fs::read(file).ok()?).ok()).collect();
    trees.sort_by(|a, b| a.name.cmp(&b.name));
    trees
}

/// Whether anything, recorded or not, is left in the team's folder of trees.
pub fn any_left(dir: &TeamDir) -> bool {
    std::fs::read_dir(folder(dir)).into_iter().flatten().flatten().any(|entry| entry.path().is_dir())
}

fn declared(dir: &TeamDir, team: &Team, spec: &Spec, home: &Path) -> Result<Option<Tree>> {
    let Some(name) = &spec.worktree else { return Ok(None) };
    let (repository, _) =
        origin(team, spec, home).ok_or_else(|| Error::failed(format!("the repository for worktree {name} is gone")))?;
    let (path, repository) = (StoredPath(folder(dir).join(name)), StoredPath(repository));
    Ok(Some(Tree {
        name: name.clone(),
        path,
        repository,
        branch: branch(&team.name, name),
        start: None,
        life: String::new(),
        copied: Vec::new(),
    }))
}

/// The trees and branches that an earlier team left under the names that this one wants. Without `resumes`, work in
/// one is an error. It changes nothing.
pub fn inherited(dir: &TeamDir, card: &Card, team: &Team, resumes: bool) -> Result<Vec<Tree>> {
    let (home, recorded) = (std::env::home_dir().unwrap_or_default(), recorded(dir));
    let mut wanted: BTreeMap<String, Tree> = BTreeMap::new();
    for agent in team.agents.values() {
        let Some(tree) = declared(dir, team, &agent.spec, &home)? else { continue };
        let known = wanted.get(&tree.name).or(recorded.iter().find(|known| known.name == tree.name));
        if let Some(known) = known.filter(|known| {
            known.repository != tree.repository && (known.life.is_empty() || known.life == *card.id || resumes)
        }) {
            return Err(Error::usage(format!(
                "worktree {} is of {}, and cannot also be of {}",
                tree.name,
                known.repository.display(),
                tree.repository.display()
            ))
            .hint("give one of them another name, with worktree = \"NAME\""));
        }
        wanted.insert(tree.name.clone(), known.cloned().unwrap_or(tree));
    }
    let old: Vec<Tree> = wanted.into_values().filter(|tree| tree.life != *card.id).collect();
    for tree in old.iter().filter(|_| !resumes) {
        if let Some(work) = tree.work()? {
            return Err(Error::usage(format!("branch {} of an earlier team has {work}", tree.branch))
                .hint("pass --resume to go on with it; or run `ensemble merge`, or use --name for a separate team"));
        }
    }
    Ok(old)
}

/// Takes over what `inherited` found: as it is for a resume, else by removing it, since it holds no work.
pub fn take_over(old: Vec<Tree>, card: &Card, resumes: bool) -> Result<()> {
    old.into_iter()
        .try_for_each(|tree| if resumes { Tree { life: card.id.to_string(), ..tree }.save() } else { tree.remove() })
}

/// Makes the agent's tree unless it is there. Each step can be repeated after a crash.
pub fn provide(dir: &TeamDir, card: &Card, team: &Team, spec: &Spec, home: &Path) -> Result<Option<Tree>> {
    let Some(new) = declared(dir, team, spec, home)? else { return Ok(None) };
    let mut tree = Tree {
        life: card.id.to_string(),
        ..recorded(dir).into_iter().find(|known| known.name == new.name).unwrap_or(new)
    };
    let repository = tree.repository.clone();
    let git = Git::at(&repository);
    if !tree.exists() {
        let base = team.worktree.base();
        let is_new = tree.tip()?.is_none();
        if is_new {
            tree.start = Some(
                git.commit(base)?.ok_or_else(|| Error::failed(format!("the worktree's base, {base}, is no commit")))?,
            );
        }
        tree.save()?;
        let _ = std::fs::remove_file(tree.ready_marker());
        tree.forget_if_removed()?;
        let place = [OsStr::new("worktree"), OsStr::new("add"), OsStr::new("--quiet"), tree.path.as_os_str()];
        let from = if is_new {
            vec!["--no-track", "-b", &tree.branch, tree.start.as_deref().unwrap_or(base)]
        } else {
            vec![&*tree.branch]
        };
        git.run(&place.into_iter().chain(from.into_iter().map(OsStr::new)).collect::<Vec<_>>())?;
    }
    if !tree.ready_marker().exists() {
        let missing = setup::to_copy(&tree, &team.worktree.copy);
        tree.copied.extend(missing.iter().filter(|name| !tree.copied.contains(name)).cloned().collect::<Vec<_>>());
        tree.save()?;
        missing.iter().try_for_each(|name| setup::copy(&tree, name))?;
    }
    let cwd = folder_of(dir, team, spec, home);
    std::fs::create_dir_all(&cwd).context(|| format!("make {}", cwd.display()))?;
    Ok(Some(tree))
}

/// Looks at each recorded tree, and with `removes` takes away those that hold no work. One that git cannot judge is kept.
pub fn tidy(dir: &TeamDir, removes: bool) -> Vec<Tidied> {
    let tidy = |tree: Tree| {
        let work = tree
            .work()
            .and_then(|work| if work.is_none() && removes { tree.remove().map(|()| None) } else { Ok(work) });
        Tidied { work: work.unwrap_or_else(|error| Some(format!("an unknown state ({error})"))), tree }
    };
    recorded(dir).into_iter().map(tidy).collect()
}

impl Tree {
    fn exists(&self) -> bool {
        self.path.join(".git").exists()
    }

    fn ready_marker(&self) -> PathBuf {
        self.path.with_extension("ready")
    }

    fn save(&self) -> Result<()> {
        let draft = self.path.with_extension("new");
        write_private(&draft, &serde_json::to_vec(self).unwrap_or_default())?;
        std::fs::rename(&draft, self.path.with_extension("json")).context(|| format!("write {}", draft.display()))
    }

    fn tip(&self) -> Result<Option<String>> {
        Git::at(&self.repository).commit(&format!("refs/heads/{}", self.branch))
    }

    /// git holds on to the branch of a tree whose folder was removed by hand.
    fn forget_if_removed(&self) -> Result<()> {
        if self.path.exists() {
            Ok(())
        } else {
            Git::at(&self.repository)
                .output(&[OsStr::new("worktree"), OsStr::new("remove"), self.path.as_os_str()])
                .map(drop)
        }
    }

    fn is_copied(&self, file: &str) -> bool {
        self.copied.iter().any(|copied| Path::new(file).starts_with(copied))
    }

    /// Files that are not committed. A copy that is still the same as its original is none.
    fn uncommitted(&self) -> Result<Vec<String>> {
        let is_same = |file: &str| {
            std::fs::read(self.path.join(file))
                .ok()
                .is_some_and(|own| std::fs::read(self.repository.join(file)).ok() == Some(own))
        };
        let changes = if self.exists() { Git::at(&self.path).changes(true)? } else { Vec::new() };
        Ok(changes.into_iter().filter(|file| !(self.is_copied(file) && is_same(file))).collect())
    }

    /// What would be lost with it.
    fn work(&self) -> Result<Option<String>> {
        let files = self.uncommitted()?;
        if !files.is_empty() {
            return Ok(Some(format!(
                "uncommitted changes in {}: {}",
                count(files.len(), "file"),
                list(files.iter().take(5))
            )));
        } else if !self.exists() && std::fs::read_dir(&*self.path).is_ok_and(|mut entries| entries.next().is_some()) {
            return Ok(Some("files that git does not know".into()));
        }
        // The agent may have left its branch.
        let head = if self.exists() { Git::at(&self.path).commit("HEAD")? } else { None };
        // A detached checkout keeps no commit safe.
        let target = Git::at(&self.repository).branch()?.filter(|branch| *branch != self.branch);
        for tip in self.tip()?.into_iter().chain(head).filter(|tip| Some(tip) != self.start.as_ref()) {
            if target.is_none() || !Git::at(&self.repository).holds("HEAD", &tip)? {
                return Ok(Some("unmerged commits".into()));
            }
        }
        // A commit holds only the id of a repository within it.
        let entries =
            if self.exists() { Git::at(&self.path).names(&["ls-files", "--stage", "-z"])? } else { Vec::new() };
        for name in entries.iter().filter_map(|entry| Some(entry.strip_prefix("160000 ")?.split_once('\t')?.1)) {
            let inner = self.path.join(name);
            if inner.join(".git").exists()
                && !Git::at(&inner)
                    .run(&["rev-list", "-1", "HEAD", "--branches", "--not", "--remotes", "--tags"])?
                    .is_empty()
            {
                return Ok(Some(format!("commits that were never pushed, in the repository {name}")));
            }
        }
        Ok(None)
    }

    /// Only for a tree in which `work` has just found none.
    fn remove(&self) -> Result<()> {
        let git = Git::at(&self.repository);
        if self.exists() {
            // Forced for the copies, which git would count as work.
            git.run(&[OsStr::new("worktree"), OsStr::new("remove"), OsStr::new("--force"), self.path.as_os_str()])?;
        }
        if self.tip()?.is_some() {
            self.forget_if_removed()?;
            git.run(&["branch", "--quiet", "-D", &self.branch])?;
        }
        ["ready", "lock", "json"].iter().for_each(|ending| _ = std::fs::remove_file(self.path.with_extension(ending)));
        Ok(())
    }
}
