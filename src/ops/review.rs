//! What needs only the manifest: `validate`, and a plan against another version of it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::apply::Proposal;
use crate::base::error::{Error, Result};
use crate::base::text::list_paths;
use crate::base::time::Time;
use crate::manifest::revision::Revision;
use crate::manifest::source::{Disk, Files};
use crate::manifest::{Inputs, Local, Manifest, Resolved, Scrutiny, find};
use crate::model::snapshot::Snapshot;
use crate::model::team::{Overrides, Team};
use crate::ops::manifest_inputs::local_inputs;
use crate::plan::{Intent, ideal, plan};

pub fn validate(manifest: &Path, overrides: &Overrides) -> Result<Resolved> {
    let environment = std::env::vars_os().collect();
    let inputs = local_inputs(Scrutiny::Validate, overrides, &environment);
    Manifest::load(manifest, &Disk, Local::Merge)?.resolve(&inputs)
}

/// The plan for a team that runs `against`, a file or a git revision. Nothing of this machine goes into it.
pub fn against(manifest: &Path, against: &Path, overrides: &Overrides) -> Result<Proposal> {
    let resolved = reviewed(Manifest::load(manifest, &Disk, Local::Ignore)?, &Disk, overrides)?;
    let (team, name) = (resolved.team(""), against.to_string_lossy().into_owned());
    let revision = if is_file(against) { None } else { Some(Revision::open(team.folder(), &name)?) };
    let old = old_team(&team, against, revision.as_ref(), overrides).map_err(|error| match error.detail {
        Some(_) => Error { message: format!("in {name}, {}", error.message), ..error }
            .hint("the version to plan against must be valid too"),
        None => error,
    })?;
    let (snapshot, note) = match old {
        Some(old) if old.name == team.name => (ideal::snapshot(old), None),
        Some(old) => (
            Snapshot::default(),
            Some(format!(
                "the name changes from {} to {}: this is a new team, and the old one runs on until its `down`",
                old.name, team.name
            )),
        ),
        None => (Snapshot::default(), Some(format!("{} does not exist in {name}", team.file_name()))),
    };
    let unlisted = team.queue.as_ref().and_then(|queue| queue.command.as_ref());
    let unlisted =
        unlisted.map(|_| "the queue's command is not run for a review, so its tasks are left out".to_owned());
    let is_outside = |path: &&PathBuf| revision.as_ref().is_some_and(|revision| !revision.covers(path));
    let outside: Vec<PathBuf> = resolved
        .sources
        .iter()
        .map(|(path, _)| path)
        .filter(is_outside)
        .map(|path| path.strip_prefix(team.folder()).unwrap_or(path).to_owned())
        .collect();
    let outside = (!outside.is_empty())
        .then(|| format!("an edit outside the repository does not show here: {}", list_paths(&outside)));
    Ok(Proposal {
        plan: plan(&team, &snapshot, Time(0), &Intent::default()),
        size: team.grid.size.unwrap_or(snapshot.size),
        team: Arc::new(team),
        stored: snapshot.stored,
        earlier_contents: Default::default(),
        local_file: None,
        overrides: overrides.clone(),
        against: Some(if is_file(against) {
            against.file_name().unwrap_or_default().to_string_lossy().into_owned()
        } else {
            name
        }),
        sources: Vec::new(),
        other_files: Vec::new(),
        branches: Default::default(),
        worktree_steps: Vec::new(),
        faults: Vec::new(),
        notes: note.into_iter().chain(unlisted).chain(outside).collect(),
    })
}

/// A pipe counts, as in `--against <(git show main:team.toml)`.
fn is_file(path: &Path) -> bool {
    path.exists() && !path.is_dir()
}

fn reviewed(manifest: Manifest, files: &dyn Files, overrides: &Overrides) -> Result<Resolved> {
    manifest.resolve(&Inputs { files, ..local_inputs(Scrutiny::Review, overrides, &Default::default()) })
}

fn old_team(new: &Team, against: &Path, revision: Option<&Revision>, overrides: &Overrides) -> Result<Option<Team>> {
    let (files, path): (&dyn Files, PathBuf) = if let Some(revision) = revision {
        // team.toml may have been team.yaml.
        let spellings = ["toml", "yaml", "yml"].map(|ending| new.manifest.with_extension(ending));
        let exists =
            |path: &PathBuf| !revision.read(path, 0).is_err_and(|error| error.kind() == std::io::ErrorKind::NotFound);
        let Some(path) = std::iter::once(new.manifest.to_path_buf()).chain(spellings).find(exists) else {
            return Ok(None);
        };
        (revision, path)
    } else {
        (&Disk, find::absolute(against)?)
    };
    let read = |given: &Overrides| {
        let manifest = Manifest::load(&path, files, Local::Ignore)?;
        // A copy under another file name is still this team.
        let name =
            overrides.name.clone().or(manifest.declared_name()).unwrap_or_else(|| find::default_name(&new.manifest));
        reviewed(manifest, files, &Overrides { name: Some(name), ..given.clone() })
    };
    // Overrides are part of the change, unless the old version cannot do without them.
    let old = read(&Overrides::default())
        .or_else(|error| if overrides.vars.is_empty() { Err(error) } else { read(overrides) })?;
    Ok(Some(Team { manifest: new.manifest.clone(), ..old.team("") }))
}
