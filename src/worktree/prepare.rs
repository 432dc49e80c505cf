//! What an `apply` does to the worktrees before it starts any agent, and what its plan says of them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::copies::Originals;
use super::record::{Sidecar, Stage};
use super::remove::{Cleanup, Removal};
use super::unique::{OwnBranch, Unique};
use super::{Worktree, branch_prefix, files, find, origin};
use crate::base::error::{Error, Result};
use crate::base::text::list_paths;
use crate::model::team::Team;
use crate::model::team::spec::Command;
use crate::model::team_info::TeamInfo;
use crate::store::TeamDir;

/// What is done to one worktree before an agent starts in it, in this order.
#[derive(Clone)]
pub struct WorktreeSteps {
    pub name: String,
    /// The branch of an earlier team that is removed, with its worktree.
    pub removed_branch: Option<String>,
    /// The files that a new worktree gets, by their path from its top.
    pub copies: Vec<PathBuf>,
    pub setup: Option<Command>,
}

#[derive(Default)]
pub struct Preparation {
    /// The branch of each worktree that the team declares.
    pub branches: BTreeMap<String, String>,
    /// For each worktree with copies that are missing or out of date, their names.
    pub stale_copies: Vec<(String, Vec<PathBuf>)>,
    /// A worktree that needs no steps is left out.
    pub steps: Vec<WorktreeSteps>,
    pub notes: Vec<String>,
    originals: BTreeMap<PathBuf, Originals>,
    /// The team's own worktrees, and those that it resumes from an earlier team.
    kept: Vec<Worktree>,
    /// An earlier team's worktrees that hold no work.
    obsolete: Vec<Worktree>,
}

impl Preparation {
    /// Works out what has to be done, and changes nothing. Without `resumes`, work in an earlier team's worktree is an
    /// error. `starting` names the worktrees that an agent is about to start in.
    pub fn new(dir: &TeamDir, info: &TeamInfo, team: &Team, resumes: bool, starting: &BTreeSet<&str>) -> Result<Self> {
        let (wanted, mut preparation) = (declared(team)?, Preparation::default());
        if wanted.is_empty() {
            return Ok(preparation);
        }
        let mut found = find::all(dir, &find::repositories(team))?;
        found.retain(|worktree| wanted.contains_key(&worktree.name));
        let (kept, old): (Vec<Worktree>, Vec<Worktree>) =
            found.into_iter().partition(|worktree| resumes || worktree.team_id == *info.id);
        let dry_run = Cleanup { dir, into: team.merge.into.as_deref(), ignored_marker: None, removes: false };
        for removal in dry_run.run(old) {
            if let Some(work) = removal.kept_because {
                return Err(Error::usage(format!("branch {} of an earlier team has {work}", removal.worktree.branch)).hint(format!(
                    "pass --resume to go on with it; or run `ensemble merge` or `ensemble discard {}`, or use --name for a separate team",
                    removal.worktree.name
                )));
            }
            let saved = removal.saved.words("is saved");
            preparation.notes.extend(
                saved.map(|words| format!("worktree {} of an earlier team is removed; {words}", removal.worktree.name)),
            );
            preparation.obsolete.push(removal.worktree);
        }
        let (mut prefixes, mut new_in) = (BTreeMap::new(), BTreeSet::new());
        for (name, repository) in &wanted {
            let known = kept.iter().find(|worktree| worktree.name == *name);
            let is_starting = starting.contains(name.as_str());
            let worktree = match known {
                Some(worktree) if *worktree.repository != **repository => {
                    return Err(two_repositories(name, &worktree.repository, repository));
                }
                Some(worktree) => worktree.clone(),
                None => {
                    if !prefixes.contains_key(repository) {
                        prefixes.insert(repository, branch_prefix(repository, &team.name)?);
                    }
                    Worktree::new(dir, name, repository, format!("{}{name}", prefixes[repository]))
                }
            };
            if !preparation.originals.contains_key(repository) {
                preparation.originals.insert(repository.clone(), Originals::find(&worktree, &team.worktree.copy)?);
            }
            if known.is_some() {
                preparation.inspect_existing(dir, &worktree, is_starting)?;
            } else if is_starting && new_in.insert(repository) {
                preparation.note_uncommitted(&worktree)?;
            }
            preparation.add_steps(team, &worktree, known.is_some(), is_starting);
            preparation.branches.insert(name.clone(), worktree.branch);
        }
        Ok(Preparation { kept, ..preparation })
    }

    fn add_steps(&mut self, team: &Team, worktree: &Worktree, is_kept: bool, is_starting: bool) {
        let is_made = is_starting && !(is_kept && worktree.is_usable());
        let runs_setup = is_made || (is_starting && !worktree.sidecar(Sidecar::Ready).exists());
        let steps = WorktreeSteps {
            name: worktree.name.clone(),
            removed_branch: self.obsolete.iter().find(|old| old.name == worktree.name).map(|old| old.branch.clone()),
            copies: if is_made { self.originals[&*worktree.repository].names().cloned().collect() } else { Vec::new() },
            setup: if runs_setup { team.worktree.setup.clone() } else { None },
        };
        if steps.removed_branch.is_some() || !steps.copies.is_empty() || steps.setup.is_some() {
            self.steps.push(steps);
        }
    }

    fn inspect_existing(&mut self, dir: &TeamDir, worktree: &Worktree, is_starting: bool) -> Result<()> {
        let name = &worktree.name;
        if worktree.needs_repair()? {
            self.notes
                .push(format!("worktree {name} is linked to {} again, after a move", worktree.repository.display()));
        }
        if worktree.is_usable() {
            let due = self.originals[&*worktree.repository].due_in(worktree);
            if !due.is_empty() {
                self.stale_copies.push((name.clone(), due));
            }
            return Ok(());
        }
        let what = match (worktree.stage, files::entries(&worktree.path)?.is_empty()) {
            (Some(Stage::Incomplete), _) => "was left half made",
            (_, true) => "is gone, with any uncommitted files that it had",
            (_, false) if worktree.was_made() => "is no longer known to git",
            (_, false) => "was left half made",
        };
        let from = worktree
            .head()?
            .map_or("its base, since its branch is gone too".into(), |head| head.branch.unwrap_or(head.commit));
        let when = if is_starting { "" } else { " when an agent starts in it" };
        self.notes.push(format!("worktree {name} {what}; it is made anew from {from}{when}"));
        if is_starting {
            let saved = worktree.would_save(dir, &Unique::survey(worktree, OwnBranch::Kept)?).words("is saved");
            self.notes.extend(saved.map(|words| format!("of worktree {name}, {words}")));
        }
        Ok(())
    }

    fn note_uncommitted(&mut self, worktree: &Worktree) -> Result<()> {
        let source = worktree.source()?;
        let git = worktree.repository().within(&source);
        if !git.is_work_tree()? {
            return Ok(());
        }
        let mut changed: Vec<PathBuf> = git.status()?.into_iter().map(|change| change.path).collect();
        changed.retain(|name| !self.originals[&*worktree.repository].has(name));
        if !changed.is_empty() {
            self.notes.push(format!(
                "the checkout has uncommitted changes, which new worktrees will lack: {}",
                list_paths(&changed)
            ));
        }
        Ok(())
    }

    /// The checkout's files that `copy` names.
    pub fn originals(&self) -> impl Iterator<Item = &PathBuf> {
        self.originals.values().flat_map(Originals::files)
    }

    pub fn carry_out(self, dir: &TeamDir, info: &TeamInfo, team: &Team) -> Result<()> {
        let cleanup = Cleanup { dir, into: team.merge.into.as_deref(), ignored_marker: None, removes: true };
        for Removal { worktree, kept_because, .. } in cleanup.run(self.obsolete) {
            if let Some(work) = kept_because {
                let path = worktree.path.display();
                return Err(Error::failed(format!("cannot remove the worktree {path}: it has {work}")));
            }
        }
        for mut worktree in self.kept {
            worktree.repair()?;
            if worktree.team_id != *info.id {
                worktree.team_id = info.id.to_string();
                worktree.save()?;
            }
            if self.stale_copies.iter().any(|(name, _)| *name == worktree.name) {
                self.originals[&*worktree.repository].copy_into(&worktree)?;
            }
        }
        Ok(())
    }
}

/// The repository of each worktree, by its name.
fn declared(team: &Team) -> Result<BTreeMap<String, PathBuf>> {
    let (home, mut wanted) = (std::env::home_dir().unwrap_or_default(), BTreeMap::new());
    for spec in team.agents.values().map(|agent| &agent.spec) {
        let (Some(name), None) = (&spec.worktree, &spec.host) else { continue };
        let (repository, _) = origin(team, spec, &home)
            .ok_or_else(|| Error::failed(format!("the repository for worktree {name} is gone")))?;
        if let Some(other) = wanted.insert(name.clone(), repository.clone()).filter(|other| *other != repository) {
            return Err(two_repositories(name, &other, &repository));
        }
    }
    Ok(wanted)
}

fn two_repositories(name: &str, one: &Path, other: &Path) -> Error {
    Error::usage(format!("worktree {name} is of {}, and cannot also be of {}", one.display(), other.display()))
        .hint("give one of them another name, with worktree = \"NAME\"")
}
