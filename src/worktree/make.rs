//! Makes a worktree. It is recorded as incomplete first, so one that is interrupted is made again.

use std::path::Path;
use std::sync::Arc;

use super::copies::Originals;
use super::provided::Provided;
use super::record::{Sidecar, Stage};
use super::target::Repository;
use super::unique::{OwnBranch, Unique};
use super::{Worktree, files, find, folder_of, origin, prefix_in, submodules};
use crate::base::error::{Context, Error, Result};
use crate::base::time::Time;
use crate::model::team::spec::Spec;
use crate::model::team::{Team, Worktrees};
use crate::model::team_info::{TeamInfo, TeamState};
use crate::store::environment::Environments;
use crate::store::{TeamDir, TeamInfoFile};
use crate::sys::process::family;
use crate::sys::process::launch::LAUNCH_VARIABLE;

/// Makes the agent's worktree unless it is already usable. git gets the stored variables, since the supervisor has only
/// tmux's.
pub fn provide(
    dir: &TeamDir,
    info: &TeamInfo,
    team: &Team,
    spec: &Spec,
    home: &Path,
    environments: &Environments,
) -> Result<Option<Worktree>> {
    let Some(name) = &spec.worktree else { return Ok(None) };
    let gone = || Error::failed(format!("the repository for worktree {name} is gone"));
    let repository = if info.is_on_host() {
        Repository::on_host(dir, spec, home)?.top
    } else {
        origin(team, spec, home).ok_or_else(gone)?.0
    };
    // Another process may be making it just now.
    let is_usable = Worktree::read(&dir.worktrees().join(name))?.is_some_and(|worktree| worktree.is_usable());
    let _lock = if is_usable { None } else { Some(dir.lock_worktrees()?) };
    // A host has no `team.json` before its first pane.
    if !is_usable
        && !info.is_on_host()
        && !TeamInfo::read(dir)?.is_some_and(|stored| stored.id == info.id && stored.state() == TeamState::Up)
    {
        return Err(Error::failed("the team was taken down meanwhile"));
    }
    let mut worktree = match Worktree::read(&dir.worktrees().join(name))? {
        Some(worktree) => find::follow_move(worktree, std::slice::from_ref(&repository)),
        None => Worktree::new(dir, name, &repository, String::new()),
    };
    if worktree.stage == Some(Stage::Incomplete) {
        family::end_marked(worktree.marker(), None)?;
    }
    let is_recorded = worktree.team_id == *info.id;
    worktree.team_id = info.id.to_string();
    let mut variables = environments.of_last_apply();
    variables.insert(LAUNCH_VARIABLE.into(), worktree.marker().into());
    worktree.variables = Some(Arc::new(variables));
    if worktree.branch.is_empty() {
        worktree.branch = prefix_in(worktree.repository(), &team.name)? + name;
    }
    if !worktree.is_usable() {
        worktree.make(dir, &team.worktree)?;
    } else if !is_recorded {
        worktree.save()?;
    }
    worktree.repair()?;
    let cwd = folder_of(dir, team, spec, home);
    std::fs::create_dir_all(&cwd).context(|| format!("make {}", cwd.display()))?;
    Ok(Some(worktree))
}

impl Worktree {
    /// Makes the worktree at its last HEAD, else at its branch, else at the base.
    pub(super) fn make(&mut self, dir: &TeamDir, settings: &Worktrees) -> Result<()> {
        self.common_dir()?;
        let head = self.head()?;
        let unique = Unique::survey(self, OwnBranch::Kept)?;
        if let Some(words) = self.clear(dir, &unique, &[])?.words("is saved") {
            dir.note(&format!("worktree {} is made anew; {words}", self.name));
        }
        self.unregister()?;
        if head.is_none() {
            (self.start, self.started_at) = (Some(self.base(settings)?), Time::now());
            self.save()?;
        }
        let add = self.repository().call("worktree add --quiet").arg(&*self.path);
        let added = match head {
            Some(head) if head.branch.is_none() => add.args(["--detach", &head.commit]),
            Some(head) => add.args(head.branch),
            None => add.args(["--no-track", "-b", &self.branch]).args(&self.start),
        }
        .run();
        *self = self.clone().with_git_dir_found();
        // git keeps a new worktree only if its checkout succeeded.
        let what = if self.git_dir.is_some() { "its post-checkout hook failed: " } else { "" };
        added.map_err(|error| Error { message: format!("cannot make its worktree: {what}{error}"), ..error })?;
        self.complete(settings)
    }

    pub(super) fn base(&self, settings: &Worktrees) -> Result<String> {
        let base = settings.base();
        self.repository()
            .commit(base)?
            .ok_or_else(|| Error::failed(format!("the worktree's base, {base}, is no commit")))
    }

    /// Gives a new checkout its submodules and its copies.
    pub(super) fn populate(&self, settings: &Worktrees) -> Result<()> {
        if submodules::are_declared_in(&self.path) {
            submodules::initialise(self.repository().within(&self.path), &self.source()?)?;
        }
        Originals::find(self, &settings.copy)?.copy_into(self)
    }

    /// The last step of making it: forgets any earlier setup, populates it, and records it as made.
    pub(super) fn complete(&mut self, settings: &Worktrees) -> Result<()> {
        self.copied.clear();
        for list in [Sidecar::Ready, Sidecar::SetupBegun, Sidecar::Copies, Sidecar::SetupFiles] {
            files::remove_all(&self.sidecar(list))?;
        }
        self.populate(settings)?;
        Provided::of(self).record_made(&[])?;
        self.set_stage(Stage::Made)
    }
}
