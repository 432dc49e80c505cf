//! `diff`: what `merge` would bring from each worktree, finished or not. It takes no lock, and changes no ref or index.

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use super::{Selection, TeamWorktrees};
use crate::base::child;
use crate::base::error::{Context, Error, Result};
use crate::base::names::TeamName;
use crate::base::text::one_line;
use crate::model::secrets::{Redacted, Secrets};
use crate::model::team::Strategy;
use crate::ops::Watcher;
use crate::ops::select::Target;
use crate::worktree::content::Extent;
use crate::worktree::land::Trial;
use crate::worktree::work::Message;
use crate::worktree::{Signing, Worktree};

const GIT_LIMIT: Duration = Duration::from_secs(60);

pub struct Diffs {
    pub team: TeamName,
    pub secrets: Secrets,
    pub worktrees: Vec<(Worktree, Result<Diff>)>,
}

pub struct Diff {
    pub branch: String,
    pub into: String,
    pub files: Vec<PathBuf>,
    pub uncommitted: Vec<PathBuf>,
    pub conflicts: Vec<PathBuf>,
    /// Why `merge` would refuse it as it is.
    pub obstacle: Option<String>,
    pub notes: Vec<String>,
    /// `git diff`, to which options can be added.
    pub command: Command,
}

impl Diff {
    /// The unified diff, without colours.
    pub fn text(&mut self, secrets: &Secrets) -> Result<Redacted> {
        let output = child::query(self.command.args(["--no-color", "--no-ext-diff", "--"]), b"", GIT_LIMIT);
        let output = output.context(|| "run git".into())?;
        if !output.status.success() {
            let cause = one_line(&String::from_utf8_lossy(&output.stderr), 300);
            return Err(Error::failed(format!("git diff failed ({}): {cause}", output.status)));
        }
        Ok(secrets.redact(&String::from_utf8_lossy(&output.stdout)))
    }
}

pub fn diff(target: &Target, selection: Selection<'_>, watcher: &mut dyn Watcher) -> Result<Diffs> {
    let team = TeamWorktrees::open(target, selection.who, watcher)?;
    if let Some(error) = &team.manifest_error {
        watcher.warn(&format!("{error}, so its [merge] table does not count"));
    }
    let queue_target = team.dir.backlog()?.branches.map(|branches| branches.target);
    // A task's work is on its way to the queue's target.
    let into = |worktree: &Worktree| {
        let own = queue_target.as_deref().filter(|_| team.team.is_queue_worktree(&worktree.name));
        team.target_branch(selection.into.or(own))
    };
    let worktrees = team
        .worktrees
        .iter()
        .filter_map(|worktree| Some((worktree.clone(), of_worktree(worktree, into(worktree)).transpose()?)))
        .collect();
    Ok(Diffs { team: team.target.name, secrets: team.secrets, worktrees })
}

/// `None` if it was never made.
fn of_worktree(worktree: &Worktree, into: Option<&str>) -> Result<Option<Diff>> {
    let target = worktree.target(into)?;
    let Some(content) = worktree.content(Extent::WithUncommitted)? else { return Ok(None) };
    let work = worktree.work_for(content, &target, Message::default(), Signing::Never)?;
    let trial = worktree.try_landing(&work, &target, Strategy::Merge, Signing::Never)?;
    let (files, command) = worktree.difference(&work, &target, &trial)?;
    Ok(Some(Diff {
        notes: work.notes(),
        branch: work.branch,
        into: target.branch,
        files,
        uncommitted: work.content.uncommitted,
        conflicts: if let Trial::Conflict(conflicts) = trial { conflicts } else { Vec::new() },
        obstacle: work.content.obstacle.map(|obstacle| obstacle.message),
        command,
    }))
}
