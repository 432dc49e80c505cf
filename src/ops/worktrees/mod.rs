//! The commands on a team's worktrees. They work whether the team is up or down, and with its state folder lost.

pub mod diff;
pub mod discard;
pub mod merge;
mod reviews;
pub mod sync;
mod users;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexSet;

use super::select::{self, Target};
use super::{Quiet, Watcher};
use crate::base::error::{Class, Error, Exit, Result};
use crate::base::names::TeamId;
use crate::base::os_text::StoredPath;
use crate::base::text::list;
use crate::machine::Machine;
use crate::manifest::source::{Disk, read_text};
use crate::manifest::{Inputs, Local, MAX_MANIFEST, Manifest, Resolved, Scrutiny, find};
use crate::model::ports::Ports;
use crate::model::secrets::Secrets;
use crate::model::team::queue::DEFAULT_TARGET;
use crate::model::team::{Overrides, Team};
use crate::model::team_info::TeamInfo;
use crate::ops::manifest_inputs::local_inputs;
use crate::store::environment::{Environments, searchable};
use crate::store::{Ledger, Lock, TeamDir, TeamInfoFile};
use crate::sys::process::Interrupt;
use crate::worktree::check::{self, Runner};
use crate::worktree::remove::{Cleanup, Removal, Saved};
use crate::worktree::{self, Worktree};
use users::Progress;

/// Which worktrees a command is about, and their target.
#[derive(Clone, Copy)]
pub struct Selection<'a> {
    /// An agent, a counted group or a shared worktree. `None` is all.
    pub who: Option<&'a str>,
    pub into: Option<&'a str>,
}

/// A worktree that a command has left as it was.
pub struct Skipped {
    pub agent: String,
    pub reason: String,
    pub hint: Option<String>,
    pub exit: Exit,
}

/// A team with its worktrees.
struct TeamWorktrees {
    target: Target,
    dir: TeamDir,
    info: Option<TeamInfo>,
    /// The team as its manifest declares it now, else as it was last applied.
    team: Arc<Team>,
    /// The team as it was last applied.
    stored: Option<Arc<Team>>,
    /// The manifest's error, if it cannot be loaded and has a `[merge]` table.
    manifest_error: Option<Error>,
    secrets: Secrets,
    worktrees: Vec<Worktree>,
}

impl TeamWorktrees {
    fn open(target: &Target, who: Option<&str>, watcher: &mut dyn Watcher) -> Result<TeamWorktrees> {
        let mut opened = TeamWorktrees::read(target)?;
        // The worktrees may belong to a team that `run --name` started from this manifest.
        if opened.worktrees.is_empty()
            && let Some(manifest) = &target.manifest
        {
            match &select::with_worktrees_of(manifest)?[..] {
                [] => {}
                [info] => {
                    watcher.warn(&format!(
                        "team {} has no worktrees, so those of team {} are meant",
                        target.name, info.name
                    ));
                    opened = TeamWorktrees::read(&Target { name: info.name.clone(), ..target.clone() })?;
                }
                team_infos => {
                    let names = list(team_infos.iter().map(|info| &info.name));
                    return Err(Error::usage(format!("several teams of this manifest have worktrees: {names}"))
                        .hint("choose one with --team"));
                }
            }
        }
        if opened.info.is_none() && opened.worktrees.is_empty() {
            return Err(target.not_running());
        }
        if let Some(who) = who {
            opened.keep_only(who)?;
        }
        Ok(opened)
    }

    fn read(target: &Target) -> Result<TeamWorktrees> {
        let dir = TeamDir::of(&target.name)?;
        let info = match TeamInfo::read(&dir)? {
            Some(info) if !target.is(&info) => return Err(target.not_running()),
            Some(info) => Some(info.refuse_on_host()?),
            None => target.find(&mut Quiet)?.info,
        };
        let stored = open_ledger(&dir)?.generation()?.map(|generation| generation.team);
        let known = info.as_ref().map(|info| &info.manifest).or(stored.as_ref().map(|team| &team.manifest));
        let manifest = target.manifest.clone().or(known.map(|path| path.to_path_buf()).filter(|path| path.exists()));
        let manifest = manifest.or_else(|| manifest_nearby(target));
        let overrides = overrides_of(target, info.as_ref(), stored.as_deref());
        let mut secrets = Environments::read(&dir).secrets().and(Environments::own().secrets());
        let ports = info.as_ref().map(|info| info.ports.clone()).unwrap_or_default();
        let (declared, manifest_error) = match manifest.as_deref().map(|path| (path, resolve(path, &overrides, &ports)))
        {
            Some((_, Ok(resolved))) => {
                secrets = secrets.and(searchable(resolved.secret_values.clone()));
                (Some(Arc::new(resolved.team(""))), None)
            }
            Some((path, Err(error))) => (None, has_merge_table(path).then_some(error)),
            None => (None, None),
        };
        let empty = || Arc::new(Team::empty(target.name.clone(), StoredPath(manifest.clone().unwrap_or_default())));
        let team = declared.or(stored.clone()).unwrap_or_else(empty);
        let mut repositories: IndexSet<PathBuf> =
            std::iter::once(&team).chain(&stored).flat_map(|team| worktree::find::repositories(team)).collect();
        repositories
            .extend(manifest.as_deref().and_then(Path::parent).and_then(worktree::repository_of).map(|(top, _)| top));

        let worktrees = worktree::find::all(&dir, &Vec::from_iter(repositories))?;
        Ok(TeamWorktrees { target: target.clone(), dir, info, team, stored, manifest_error, secrets, worktrees })
    }

    fn keep_only(&mut self, who: &str) -> Result<()> {
        let mut names = vec![who.to_owned()];
        if !self.worktrees.iter().any(|worktree| worktree.name == who) {
            let team = self.stored.as_ref().filter(|team| !team.named(who).is_empty()).unwrap_or(&self.team);
            names =
                select::agents(team, who)?.iter().filter_map(|name| team.agents[name].spec.worktree.clone()).collect();
        }
        self.worktrees.retain(|worktree| names.contains(&worktree.name));
        if self.worktrees.is_empty() {
            let is_declared = self
                .team
                .agents
                .values()
                .any(|agent| agent.spec.worktree.as_ref().is_some_and(|name| names.contains(name)));
            let hint =
                if is_declared { "`ensemble apply` makes it" } else { "`worktree = true` gives it one when it starts" };
            return Err(Error::usage(format!("{who} has no worktree")).hint(hint));
        }
        Ok(())
    }

    /// Whether it is the queue's default target, which has a branch and no folder.
    fn is_queue_target(&self, worktree: &Worktree) -> bool {
        [Some(&self.team), self.stored.as_ref()].into_iter().flatten().any(|team| is_queue_target(team, worktree))
    }

    /// Leaves out the worktrees that the queue works in, and unless `keeps_target`, its target. It is an error to name one.
    fn without_queue(mut self, who: Option<&str>, keeps_target: bool) -> Result<TeamWorktrees> {
        let team = self.stored.clone().filter(|_| self.info.as_ref().is_some_and(TeamInfo::is_up));
        let is_in_use = |worktree: &Worktree| team.as_ref().is_some_and(|team| team.is_queue_worktree(&worktree.name));
        let (left_out, kept): (Vec<Worktree>, _) = std::mem::take(&mut self.worktrees)
            .into_iter()
            .partition(|worktree| is_in_use(worktree) || (!keeps_target && self.is_queue_target(worktree)));
        match (who, left_out.first()) {
            (Some(who), Some(worktree)) if is_in_use(worktree) => {
                Err(Error::usage(format!("{who} works for the queue, which lands its tasks itself"))
                    .hint("`ensemble tasks` shows them, and `ensemble tasks cancel ID` gives one up"))
            }
            (Some(_), Some(Worktree { branch, .. })) => Err(Error::usage(format!("{branch} is the queue's target"))
                .hint(format!("`ensemble merge` takes it; after `git branch -D {branch}` its tasks run again"))),
            _ => Ok(TeamWorktrees { worktrees: kept, ..self }),
        }
    }

    fn target_branch<'a>(&'a self, given: Option<&'a str>) -> Option<&'a str> {
        given.or(self.team.merge.into.as_deref())
    }

    /// Fails if the `[merge]` table cannot be read. Without its target or check, work would be landed wrongly.
    fn require_merge_settings(&self) -> Result<()> {
        match &self.manifest_error {
            Some(error) => Err(error.clone().hint("its [merge] table says how work lands, so mend it first")),
            None => Ok(()),
        }
    }

    /// Waits for the lock that allows one merge, sync or discard at a time. Take it before the team's lock.
    fn lock_landing(&self, interrupt: &Interrupt, watcher: &mut dyn Watcher) -> Result<Lock> {
        let mut is_told = false;
        while !interrupt.is_received() {
            if let Some(lock) = self.dir.lock_landing(Duration::from_millis(300))? {
                return Ok(lock);
            } else if !std::mem::replace(&mut is_told, true) {
                watcher.warn("another merge, sync or discard of this team is at work; this one waits for it");
            }
        }
        Err(Error::failed("interrupted").with_exit(Exit::Interrupted))
    }

    /// Does `work` for each worktree, under the landing lock unless it is a dry run. An interrupt ends the list with an
    /// error for the next worktree, so that what was done to the earlier ones is still reported.
    fn for_each_worktree<T>(
        &self,
        dry_run: bool,
        watcher: &mut dyn Watcher,
        work: impl Fn(&Worktree, &Interrupt, &mut dyn Watcher) -> Result<T>,
    ) -> Result<Vec<(Worktree, Result<T>)>> {
        let (interrupt, mut results) = (Interrupt::catch(), Vec::new());
        for worktree in &self.worktrees {
            match (!dry_run).then(|| self.lock_landing(&interrupt, watcher)).transpose() {
                Ok(_lock) => results.push((worktree.clone(), work(worktree, &interrupt, watcher))),
                Err(error) if results.is_empty() => return Err(error),
                Err(error) => {
                    results.push((worktree.clone(), Err(error)));
                    break;
                }
            }
        }
        Ok(results)
    }

    /// Runs the user's commands with this process's environment.
    fn runner(&self, interrupt: &Interrupt) -> Runner<'_> {
        let (variables, interrupt) = (Environments::own().of_last_apply(), *interrupt);
        let is_cancelled = Box::new(move || interrupt.is_received());
        Runner { variables, secrets: &self.secrets, timeout: self.team.merge.timeout(), is_cancelled }
    }

    /// A command line for a hint. It has `--team` unless the nearby manifest already selects this team.
    fn command(&self, words: &str) -> String {
        let is_nearby = Target::nearby(None, select::Purpose::End)
            .is_ok_and(|near| near.is_some_and(|near| near.name == self.target.name));
        if is_nearby {
            format!("`ensemble {words}`")
        } else {
            format!("`ensemble {words} --team {}`", self.target.name)
        }
    }
}

fn is_queue_target(team: &Team, worktree: &Worktree) -> bool {
    team.queue.is_some() && worktree.name == DEFAULT_TARGET
}

/// A ledger that cannot be read is treated as absent, unless it is from a newer ensemble.
fn open_ledger(dir: &TeamDir) -> Result<Ledger> {
    Ledger::read(dir).or_else(|error| if error.class == Class::Newer { Err(error) } else { Ok(Ledger::absent()) })
}

/// The nearby manifest, if it is this team's. Needed when the team's `TeamInfo` is lost, or names a path from before a
/// move.
fn manifest_nearby(target: &Target) -> Option<PathBuf> {
    let path = find::nearby().ok()??;
    let is_named = Manifest::load(&path, &Disk, Local::Merge).is_ok_and(|manifest| manifest.name() == target.name);
    (is_named || select::with_worktrees_of(&path).ok()?.iter().any(|info| info.name == target.name)).then_some(path)
}

/// A team that is down has no overrides, so it is read with the values that it last ran with.
fn overrides_of(target: &Target, info: Option<&TeamInfo>, stored: Option<&Team>) -> Overrides {
    let mut overrides = info.map(|info| info.overrides.clone()).unwrap_or_default();
    if let Some(stored) = stored
        && !info.is_some_and(TeamInfo::is_up)
    {
        overrides.task = stored.values.get("task").cloned();
        let variable = |(key, value): (&String, &String)| Some((key.strip_prefix("vars.")?.to_owned(), value.clone()));
        overrides.vars = stored.values.iter().filter_map(variable).collect();
    }
    Overrides { name: Some(target.name.clone()), ..overrides }
}

/// Resolves the manifest with its secrets if this shell has them, so that they can be redacted. Nothing else here needs
/// them.
pub(super) fn resolve(manifest: &Path, overrides: &Overrides, ports: &Ports) -> Result<Resolved> {
    let environment = std::env::vars_os().collect();
    let with = |scrutiny| {
        Manifest::load(manifest, &Disk, Local::Merge)?
            .resolve(&Inputs { ports, ..local_inputs(scrutiny, overrides, &environment) })
    };
    with(Scrutiny::Run).or_else(|_| with(Scrutiny::Consult))
}

/// Whether the manifest has a `[merge]` table. This searches the text, since the file may not parse.
fn has_merge_table(manifest: &Path) -> bool {
    let files = find::local_files(manifest).into_iter().chain([manifest.to_owned()]);
    let starts_table = |line: &str| line.trim_start_matches(['[', ' ', '\t', '"']).starts_with("merge");
    files.filter_map(|file| read_text(&Disk, &file, MAX_MANIFEST).ok()).any(|text| text.lines().any(starts_table))
}

/// Removes the worktrees that hold no work, or only says which would go. The processes of the team `id` count as ended.
pub fn clean_up(
    machine: &dyn Machine,
    dir: &TeamDir,
    team: Option<&Team>,
    id: Option<&TeamId>,
    removes: bool,
) -> Result<Vec<Removal>> {
    let mut worktrees = machine.find_worktrees(dir, team)?;
    if worktrees.is_empty() {
        return Ok(Vec::new());
    }
    // The queue's target stays, since it is the record of what has landed.
    worktrees.retain(|worktree| !team.is_some_and(|team| is_queue_target(team, worktree)));
    let _making = removes.then(|| dir.lock_worktrees()).transpose()?;
    let lock = if removes { dir.lock_landing(Duration::ZERO)? } else { None };
    if removes && lock.is_none() {
        let keep = |worktree| Removal {
            worktree,
            kept_because: Some("a merge, sync or discard under way".into()),
            saved: Saved::default(),
        };
        return Ok(worktrees.into_iter().map(keep).collect());
    } else if removes {
        check::remove_worktree(dir)?;
    }
    let (into, ignored_marker) =
        (team.and_then(|team| team.merge.into.as_deref()), id.filter(|_| !removes).map(|id| format!("{id}/")));
    Ok(Cleanup { dir, into, ignored_marker: ignored_marker.as_deref(), removes }.run(worktrees))
}

/// Advice for the user about a worktree that `run` has kept.
pub fn advice(target: &Target, worktree: &Worktree) -> String {
    let advise = || -> Result<String> {
        let team = TeamWorktrees::read(target)?;
        let (users, name) = (team.users_of(worktree, &mut Quiet)?, &worktree.name);
        let [diff, merge, force, discard] = [("diff", ""), ("merge", ""), ("merge", " --force"), ("discard", "")]
            .map(|(verb, flag)| team.command(&format!("{verb} {name}{flag}")));
        let reason = match users.progress(false) {
            Progress::OnlyCommits(reason) | Progress::Unfinished(Skipped { reason, .. }) => Some(reason),
            Progress::Finished => users.without_result().map(|agent| format!("{agent} has not said `done`")),
        };
        let awaited = users.awaited.as_ref().map(|phase| format!("phase {phase} has not passed it"));
        Ok(match (&users.rejection, users.doubt().map(|doubt| doubt.reason).or(reason).or(awaited)) {
            (Some(cause), _) => {
                format!(
                    "{cause}, so it is not to be merged: {diff} shows it, {discard} drops it, and only {force} lands it"
                )
            }
            (None, Some(reason)) => format!("{reason}: {diff} shows how far it got"),
            (None, None) => format!("{diff} shows it, and {merge} takes it"),
        })
    };
    advise().unwrap_or_else(|_| "`ensemble diff` shows it".into())
}
