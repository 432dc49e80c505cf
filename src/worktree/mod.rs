//! Agents' git worktrees. They live in the team's folder, each beside a record that says that ensemble made it.
//!
//! One rule holds throughout: a file, commit or index entry is deleted or overwritten only once it is known to exist
//! somewhere else, or to be what `setup` or `copy` made.
//!
//! Some words that recur:
//! - The *checkout* is the user's own working folder, from whose repository the worktrees are made.
//! - A worktree's *entry* is git's folder for it, under `.git/worktrees`.
//! - The *target* is the branch that work lands on, and a branch's *holder* is the folder that has it checked out.
//! - *Provided* files are those that `copy`, a checkout hook or `setup` made. They are nobody's work.

pub mod check;
mod checkout;
pub mod content;
mod copies;
mod discard;
mod files;
pub mod find;
mod follow;
mod git;
mod history;
pub mod land;
mod listing;
mod make;
mod pack;
mod pattern;
pub mod prepare;
mod provided;
mod record;
pub mod remove;
pub mod setup;
mod submodules;
pub mod sync;
pub mod target;
mod task;
mod unique;
pub mod work;

use std::path::{Path, PathBuf};

use crate::base::error::Result;
use crate::model::team::Team;
use crate::model::team::spec::{Spec, locate};
use crate::store::TeamDir;
use git::Git;

pub use history::Signing;
pub use make::provide;
pub use record::Worktree;

pub fn usual_branch(team: &str, worktree: &str) -> String {
    format!("ensemble/{team}/{worktree}")
}

/// The two possible prefixes of a team's branches. git refuses the first if a branch named `ensemble` exists.
fn prefixes(team: &str) -> [String; 2] {
    [usual_branch(team, ""), format!("ensemble-{team}/")]
}

/// The team of a branch that is right under one of `prefixes`, with or without a remote's name before it.
fn team_of_branch(branch: &str) -> Option<&str> {
    let mut parts = branch.rsplit('/').skip(1);
    let parent = parts.next()?;
    if parts.next() == Some("ensemble") { Some(parent) } else { parent.strip_prefix("ensemble-") }
}

/// The branches that start with one of `prefixes`, and those that would make git refuse the first prefix.
fn related_branches(git: Git<'_>, team: &str) -> Result<Vec<String>> {
    let patterns = ["refs/heads/ensemble".to_owned(), format!("refs/heads/ensemble-{team}/")];
    git.call("for-each-ref --format=%(refname:lstrip=2)").args(patterns).lines()
}

/// The prefix of a team's branches in this repository. It does not change while the team has any branch.
pub fn branch_prefix(repository: &Path, team: &str) -> Result<String> {
    prefix_in(Git::at(repository), team)
}

fn prefix_in(git: Git<'_>, team: &str) -> Result<String> {
    let [usual, other] = prefixes(team);
    let rules_out = |name: &String| usual.starts_with(&format!("{name}/")) || name.starts_with(&other);
    Ok(if related_branches(git, team)?.iter().any(rules_out) { other } else { usual })
}

/// The top of the checkout that holds `folder`, and the path of `folder` relative to that top.
pub fn repository_of(folder: &Path) -> Option<(PathBuf, PathBuf)> {
    let folder = folder.canonicalize().ok()?;
    let top = crate::base::git::checkout(&folder).worktree?;
    Some((top.clone(), folder.strip_prefix(top).ok()?.to_owned()))
}

/// `repository_of` for the agent's `cwd`.
fn origin(team: &Team, spec: &Spec, home: &Path) -> Option<(PathBuf, PathBuf)> {
    repository_of(&locate(&spec.cwd, team.folder(), home))
}

/// The folder that an agent works in.
pub fn folder_of(dir: &TeamDir, team: &Team, spec: &Spec, home: &Path) -> PathBuf {
    match &spec.worktree {
        Some(name) => {
            dir.worktrees().join(name).join(origin(team, spec, home).map(|(_, within)| within).unwrap_or_default())
        }
        None => locate(&spec.cwd, team.folder(), home),
    }
}

/// Why no worktree can be made from `base` for an agent in `cwd`.
pub fn obstacle(cwd: &Path, base: &str) -> Option<String> {
    let Some((top, _)) = repository_of(cwd) else {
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
