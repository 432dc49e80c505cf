//! Makes a tree. That it is incomplete is stored first, so one whose making is cut short is made anew.

use std::path::Path;
use std::sync::Arc;

use super::copies::Originals;
use super::provided::Provided;
use super::tree::{Sidecar, Stage};
use super::unique::{Branch, Unique};
use super::{Tree, files, find, folder_of, origin, prefix_in, submodules};
use crate::base::error::{Context, Error, Result};
use crate::base::time::Time;
use crate::model::team::spec::Spec;
use crate::model::team::{Team, Worktrees};
use crate::model::team_info::TeamInfo;
use crate::store::TeamDir;
use crate::store::environment::Environments;
use crate::sys::process::family;
use crate::sys::process::launch::LAUNCH_VARIABLE;

/// Makes the agent's tree unless it is whole. git gets the stored variables, since the supervisor has only tmux's.
pub fn provide(
    dir: &TeamDir,
    info: &TeamInfo,
    team: &Team,
    spec: &Spec,
    home: &Path,
    environments: &Environments,
) -> Result<Option<Tree>> {
    let Some(name) = &spec.worktree else { return Ok(None) };
    let (repository, _) =
        origin(team, spec, home).ok_or_else(|| Error::failed(format!("the repository for worktree {name} is gone")))?;
    let mut tree = match Tree::read(&dir.worktrees().join(name))? {
        Some(tree) => find::follow_move(tree, std::slice::from_ref(&repository)),
        None => Tree::new(dir, name, &repository, String::new()),
    };
    if tree.stage == Some(Stage::Incomplete) {
        family::end_marked(tree.marker(), None)?;
    }
    let is_recorded = tree.team_id == *info.id;
    tree.team_id = info.id.to_string();
    let mut variables = environments.of_last_apply();
    variables.insert(LAUNCH_VARIABLE.into(), tree.marker().into());
    tree.variables = Some(Arc::new(variables));
    if tree.branch.is_empty() {
        tree.branch = prefix_in(tree.repository(), &team.name)? + name;
    }
    if !tree.is_whole() {
        tree.make(dir, &team.worktree)?;
    } else if !is_recorded {
        tree.save()?;
    }
    tree.repair()?;
    let cwd = folder_of(dir, team, spec, home);
    std::fs::create_dir_all(&cwd).context(|| format!("make {}", cwd.display()))?;
    Ok(Some(tree))
}

impl Tree {
    /// It goes on from its branch, or from wherever its agent had gone.
    pub(super) fn make(&mut self, dir: &TeamDir, rules: &Worktrees) -> Result<()> {
        self.common_dir()?;
        let head = self.head()?;
        let unique = Unique::survey(self, Branch::Stays)?;
        if let Some(words) = self.clear(dir, &unique, &[])?.words("is saved") {
            dir.note(&format!("worktree {} is made anew; {words}", self.name));
        }
        self.unregister()?;
        if head.is_none() {
            (self.start, self.started_at) = (Some(self.base(rules)?), Time::now());
            self.save()?;
        }
        let add = self.repository().call("worktree add --quiet").arg(&*self.path);
        let added = match head {
            Some(head) if head.branch.is_none() => add.args(["--detach", &head.commit]),
            Some(head) => add.args(head.branch),
            None => add.args(["--no-track", "-b", &self.branch]).args(&self.start),
        }
        .run();
        *self = self.clone().registered();
        // git keeps a new worktree only if its checkout succeeded.
        let what = if self.git_dir.is_some() { "its post-checkout hook failed: " } else { "" };
        added.map_err(|error| Error { message: format!("cannot make its worktree: {what}{error}"), ..error })?;
        self.finish(rules)
    }

    pub(super) fn base(&self, rules: &Worktrees) -> Result<String> {
        let base = rules.base();
        self.repository()
            .commit(base)?
            .ok_or_else(|| Error::failed(format!("the worktree's base, {base}, is no commit")))
    }

    /// Gives a new checkout its submodules and its copies.
    pub(super) fn fill(&self, rules: &Worktrees) -> Result<()> {
        if self.path.join(".gitmodules").exists()
            && let Some(source) = self.sources()?.first()
        {
            submodules::initialise(self.repository().within(&self.path), source)?;
        }
        Originals::find(self, &rules.copy)?.copy_into(self)
    }

    pub(super) fn finish(&mut self, rules: &Worktrees) -> Result<()> {
        self.copied.clear();
        for list in [Sidecar::Ready, Sidecar::SetupBegun, Sidecar::Copies, Sidecar::SetupFiles] {
            files::remove_all(&self.sidecar(list))?;
        }
        self.fill(rules)?;
        Provided::of(self).note_made(&[])?;
        self.enter(Stage::Made)
    }
}
