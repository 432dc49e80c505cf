//! What an `apply` does to the trees before it starts any agent, and what its plan says of them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use super::copies::Originals;
use super::remove::Tidying;
use super::unique::{Branch, Unique};
use super::{Tree, branch_prefix, files, find, origin};
use crate::base::error::{Error, Result};
use crate::base::text::list_paths;
use crate::model::team::Team;
use crate::model::team_info::TeamInfo;
use crate::store::TeamDir;

#[derive(Default)]
pub struct Preparation {
    /// The branch of each tree that the team declares.
    pub branches: BTreeMap<String, String>,
    /// For each tree with copies that are missing or out of date, their names.
    pub stale_copies: Vec<(String, Vec<PathBuf>)>,
    pub notes: Vec<String>,
    originals: BTreeMap<PathBuf, Originals>,
    /// The team's own, and those of an earlier team that it goes on with.
    kept: Vec<Tree>,
    /// Those of an earlier team that hold no work.
    obsolete: Vec<Tree>,
}

impl Preparation {
    /// Without `resumes`, work in an earlier team's tree is an error. `starting` are the trees that an agent is launched
    /// in. It changes nothing.
    pub fn new(dir: &TeamDir, info: &TeamInfo, team: &Team, resumes: bool, starting: &BTreeSet<&str>) -> Result<Self> {
        let (wanted, mut preparation) = (declared(team)?, Preparation::default());
        if wanted.is_empty() {
            return Ok(preparation);
        }
        let mut found = find::all(dir, &find::repositories(team))?;
        found.retain(|tree| wanted.contains_key(&tree.name));
        let (kept, old): (Vec<Tree>, Vec<Tree>) =
            found.into_iter().partition(|tree| resumes || tree.team_id == *info.id);
        for tidied in (Tidying { dir, into: team.merge.into.as_deref(), ending: None, removes: false }).tidy(old) {
            if let Some(work) = tidied.work {
                return Err(Error::usage(format!("branch {} of an earlier team has {work}", tidied.tree.branch)).hint(format!(
                    "pass --resume to go on with it; or run `ensemble merge` or `ensemble discard {}`, or use --name for a separate team",
                    tidied.tree.name
                )));
            }
            let saved = tidied.saved.words("is saved");
            preparation.notes.extend(
                saved.map(|words| format!("worktree {} of an earlier team is removed; {words}", tidied.tree.name)),
            );
            preparation.obsolete.push(tidied.tree);
        }
        let (mut prefixes, mut new_in) = (BTreeMap::new(), BTreeSet::new());
        for (name, repository) in &wanted {
            let known = kept.iter().find(|tree| tree.name == *name);
            let tree = match known {
                Some(tree) if *tree.repository != **repository => {
                    return Err(two_repositories(name, &tree.repository, repository));
                }
                Some(tree) => tree.clone(),
                None => {
                    if !prefixes.contains_key(repository) {
                        prefixes.insert(repository, branch_prefix(repository, &team.name)?);
                    }
                    Tree::new(dir, name, repository, format!("{}{name}", prefixes[repository]))
                }
            };
            if !preparation.originals.contains_key(repository) {
                preparation.originals.insert(repository.clone(), Originals::find(&tree, &team.worktree.copy)?);
            }
            if known.is_some() {
                preparation.look_at(dir, &tree, starting.contains(name.as_str()))?;
            } else if starting.contains(name.as_str()) && new_in.insert(repository) {
                preparation.note_uncommitted(&tree)?;
            }
            preparation.branches.insert(name.clone(), tree.branch);
        }
        Ok(Preparation { kept, ..preparation })
    }

    fn look_at(&mut self, dir: &TeamDir, tree: &Tree, is_starting: bool) -> Result<()> {
        let name = &tree.name;
        if tree.needs_repair()? {
            self.notes.push(format!("worktree {name} is linked to {} again, after a move", tree.repository.display()));
        }
        if tree.is_whole() {
            let due = self.originals[&*tree.repository].due_in(tree);
            self.stale_copies.extend((!due.is_empty()).then(|| (name.clone(), due)));
            return Ok(());
        }
        let what = match (tree.stage, files::entries(&tree.path)?.is_empty()) {
            (Some(super::tree::Stage::Incomplete), _) => "was left half made",
            (_, true) => "is gone, with any uncommitted files that it had",
            (_, false) if tree.was_made() => "is no longer known to git",
            (_, false) => "was left half made",
        };
        let from = tree
            .head()?
            .map_or("its base, since its branch is gone too".into(), |head| head.branch.unwrap_or(head.commit));
        let when = if is_starting { "" } else { " when an agent starts in it" };
        self.notes.push(format!("worktree {name} {what}; it is made anew from {from}{when}"));
        if is_starting {
            let saved = tree.would_save(dir, &Unique::survey(tree, Branch::Stays)?).words("is saved");
            self.notes.extend(saved.map(|words| format!("of worktree {name}, {words}")));
        }
        Ok(())
    }

    fn note_uncommitted(&mut self, tree: &Tree) -> Result<()> {
        let source = tree.sources()?.swap_remove(0);
        let git = tree.repository().within(&source);
        if git.call("rev-parse --is-inside-work-tree").text()? != "true" {
            return Ok(());
        }
        let mut changed: Vec<PathBuf> = git.status()?.into_iter().map(|change| change.path).collect();
        changed.retain(|name| !self.originals[&*tree.repository].has(name));
        if !changed.is_empty() {
            self.notes.push(format!(
                "the checkout has uncommitted changes, which new worktrees will lack: {}",
                list_paths(&changed)
            ));
        }
        Ok(())
    }

    /// The files whose edits reach the trees.
    pub fn originals(&self) -> impl Iterator<Item = &PathBuf> {
        self.originals.values().flat_map(Originals::files)
    }

    pub fn carry_out(self, dir: &TeamDir, info: &TeamInfo, team: &Team) -> Result<()> {
        let tidying = Tidying { dir, into: team.merge.into.as_deref(), ending: None, removes: true };
        if let Some((tree, work)) = tidying.tidy(self.obsolete).into_iter().find_map(|it| Some((it.tree, it.work?))) {
            return Err(Error::failed(format!("cannot remove the worktree {}: it has {work}", tree.path.display())));
        }
        for mut tree in self.kept {
            tree.repair()?;
            if tree.team_id != *info.id {
                tree.team_id = info.id.to_string();
                tree.save()?;
            }
            if self.stale_copies.iter().any(|(name, _)| *name == tree.name) {
                self.originals[&*tree.repository].copy_into(&tree)?;
            }
        }
        Ok(())
    }
}

/// The repository of each tree, by its name.
fn declared(team: &Team) -> Result<BTreeMap<String, PathBuf>> {
    let (home, mut wanted) = (std::env::home_dir().unwrap_or_default(), BTreeMap::new());
    for (name, spec) in team.agents.values().filter_map(|agent| Some((agent.spec.worktree.as_ref()?, &agent.spec))) {
        let (repository, _) = origin(team, spec, &home)
            .ok_or_else(|| Error::failed(format!("the repository for worktree {name} is gone")))?;
        if let Some(other) = wanted.insert(name.clone(), repository.clone()).filter(|other| *other != repository) {
            return Err(two_repositories(name, &other, &repository));
        }
    }
    Ok(wanted)
}

fn two_repositories(name: &str, one: &std::path::Path, other: &std::path::Path) -> Error {
    Error::usage(format!("worktree {name} is of {}, and cannot also be of {}", one.display(), other.display()))
        .hint("give one of them another name, with worktree = \"NAME\"")
}
