//! Finds the team that a command is about. None of this needs the manifest to be valid, or to exist.

mod beside;
mod place;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use indexmap::IndexSet;

use super::Watcher;
use crate::base::error::{Class, Error, Result};
use crate::base::names::{AgentName, NAME_RULE, TeamName};
use crate::base::text::{list, suggestion};
use crate::engine::lost_ledger;
use crate::machine::context::{self, Found, TeamContext};
use crate::machine::{Machine, System};
use crate::manifest::source::Disk;
use crate::manifest::{Local, Manifest, Scrutiny, find};
use crate::model::pane::Listing;
use crate::model::team::{Overrides, Team};
use crate::model::team_info::TeamInfo;
use crate::ops::manifest_inputs::local_inputs;
use crate::store::{self, Ledger, Lock, TeamDir, TeamInfoFile};
use crate::sys::tmux::Tmux;

pub use beside::IfStopped;
pub use place::{Purpose, calling_team, enclosing_info, moved_to, with_worktrees_of};

/// How many running teams an error names.
const MOST_OTHERS_NAMED: usize = 5;

/// The team that the user means. It need not be up.
#[derive(Clone)]
pub struct Target {
    pub machine: &'static dyn Machine,
    pub name: TeamName,
    /// Set if the team was found by its manifest. A team of the same name from another manifest then does not match.
    pub manifest: Option<PathBuf>,
    pub socket: Option<String>,
}

/// A team that is up, as it is now.
pub struct Opened {
    pub ctx: TeamContext,
    pub team: Arc<Team>,
    pub listing: Listing,
}

/// The `TeamInfo`s of the teams that are up. One that cannot be read is left for its own commands to report.
pub fn team_infos() -> Result<Vec<TeamInfo>> {
    Ok(running_in(&store::team_dirs()?))
}

fn running_in(dirs: &[TeamDir]) -> Vec<TeamInfo> {
    dirs.iter().filter_map(|dir| TeamInfo::read(dir).ok()?).filter(|info| info.is_up()).collect()
}

pub fn team_infos_of(manifest: &Path) -> Result<Vec<TeamInfo>> {
    Ok(team_infos()?.into_iter().filter(|info| *info.manifest == *manifest).collect())
}

/// The names of the teams that are up, by their `team.json` or by their marks on the usual server.
pub fn running() -> Result<BTreeSet<TeamName>> {
    let marked = Tmux::wanted(None).list()?.panes.into_iter().filter_map(|pane| pane.team().cloned());
    Ok(team_infos()?.into_iter().map(|info| info.name).chain(marked).collect())
}

pub fn from_variable() -> Option<PathBuf> {
    std::env::var_os("ENSEMBLE_TEAM").filter(|name| !name.is_empty()).map(PathBuf::from)
}

/// The name that a manifest gives its team, even if it cannot be read.
pub fn declared_name(path: &Path) -> TeamName {
    Manifest::load(path, &Disk, Local::Merge).map_or_else(|_| find::default_name(path), |manifest| manifest.name())
}

impl Target {
    pub fn named(name: TeamName) -> Target {
        Target { machine: &System, name, manifest: None, socket: None }
    }

    pub fn of_info(info: &TeamInfo) -> Target {
        Target::named(info.name.clone())
    }

    pub fn dir(&self) -> Result<TeamDir> {
        self.machine.team_dir(&self.name)
    }

    /// Its `team.json`. The team may be down.
    pub fn info(&self) -> Result<(TeamDir, TeamInfo)> {
        let dir = self.dir()?;
        let info = TeamInfo::read(&dir)?.filter(|info| self.is(info)).ok_or_else(|| self.not_running())?;
        Ok((dir, info.refuse_on_host()?))
    }

    /// `given` is a team's name or a manifest. Without it: `ENSEMBLE_TEAM`, else the manifest nearby.
    pub fn nearby(given: Option<&Path>, purpose: Purpose) -> Result<Option<Target>> {
        let from_variable = from_variable();
        if given.is_none()
            && let Some(other) = place::instead_of_own(purpose)?
        {
            return Ok(Some(other));
        }
        let Some(given) = given.or(from_variable.as_deref()) else {
            return Target::around_here();
        };
        match given.to_str().and_then(TeamName::parse) {
            Some(name) if let Some(info) = TeamInfo::read(&TeamDir::of(&name)?)?.filter(|info| info.is_up()) => {
                Ok(Some(Target::of_info(&info)))
            }
            Some(name)
                if TeamDir::of(&name)?.path().exists() || !(given.is_file() || find::in_folder(given)?.is_some()) =>
            {
                let manifest =
                    find::nearby().ok().flatten().and_then(|path| Manifest::load(&path, &Disk, Local::Merge).ok());
                let socket = manifest
                    .filter(|manifest| manifest.name() == name)
                    .and_then(|manifest| manifest.socket().map(str::to_owned));
                Ok(Some(Target { machine: &System, name, manifest: None, socket }))
            }
            None if !given.exists() && given.extension().is_none() && given.components().count() < 2 => {
                Err(Error::usage(format!("`{}` is neither a team's name nor a manifest", given.display()))
                    .hint(NAME_RULE))
            }
            _ => Target::of_manifest(find::manifest(Some(given))?).map(Some),
        }
    }

    /// The team of the worktree that this is, else of the manifest here or above, even if that file has been removed.
    fn around_here() -> Result<Option<Target>> {
        if let Some(name) = place::enclosing_team()? {
            return Ok(Some(Target::named(name)));
        }
        let (manifest, here) = (find::nearby()?, std::env::current_dir().unwrap_or_default());
        let depth = |file: &Path| file.components().count();
        let is_nearer = |info: &TeamInfo| manifest.as_ref().is_none_or(|found| depth(&info.manifest) > depth(found));
        let is_ours = |info: &TeamInfo| {
            info.manifest.file_stem().is_some_and(|stem| stem == "team")
                && info.manifest.parent().is_some_and(|folder| here.starts_with(folder))
        };
        let beside = manifest.as_ref().is_some_and(|found| found.parent() == Some(&here));
        let team_infos = if beside { Vec::new() } else { team_infos()? };
        let removed = team_infos
            .into_iter()
            .filter(|info| is_ours(info) && is_nearer(info))
            .map(|info| info.manifest.0)
            .max_by_key(|file| depth(file));
        removed.or(manifest).map(Target::of_manifest).transpose()
    }

    /// Like `nearby`, else the only team that runs.
    pub fn choose(given: Option<&Path>, purpose: Purpose) -> Result<Target> {
        if let Some(target) = Target::nearby(given, purpose)? {
            return Ok(target);
        }
        let mut names = running()?;
        match (names.len(), names.first()) {
            (2.., _) => Err(Error::usage(format!("several teams run: {}", list(&names)))
                .hint("choose one with --team, or go to its manifest's folder")),
            _ => names.pop_first().map(Target::named).ok_or_else(|| {
                Error::usage("no team runs, and there is no manifest here or above")
                    .hint("`ensemble apply team.toml` starts one")
            }),
        }
    }

    fn of_manifest(path: PathBuf) -> Result<Target> {
        let manifest = Manifest::load(&path, &Disk, Local::Merge).ok();
        let socket = manifest.as_ref().and_then(|manifest| manifest.socket().map(str::to_owned));
        let declared = manifest.map_or_else(|| find::default_name(&path), |manifest| manifest.name());
        let mut names: BTreeSet<TeamName> = team_infos_of(&path)?.into_iter().map(|info| info.name).collect();
        if names.is_empty() {
            let marks = Tmux::wanted(socket.as_deref())
                .list()
                .unwrap_or_default()
                .panes
                .into_iter()
                .filter_map(|pane| pane.mark);
            names = marks.filter(|mark| *mark.manifest == path).map(|mark| mark.claim.team).collect();
        }
        if names.is_empty() {
            names.extend(moved_to(&path, &declared)?.map(|info| info.name));
        }
        if names.is_empty() && !path.exists() && !TeamDir::of(&declared)?.path().exists() {
            return Err(Error::usage(format!("there is no {}, and no team runs from it", find::shown(&path)))
                .hint("`ensemble status --all` lists the teams"));
        }
        if names.len() > 1 && !names.contains(&declared) {
            return Err(Error::usage(format!("{} runs as several teams: {}", find::shown(&path), list(&names)))
                .hint("choose one with --team"));
        }
        let name = if names.len() == 1 { names.pop_first().unwrap_or(declared) } else { declared };
        Ok(Target { machine: &System, name, manifest: Some(path), socket })
    }

    /// A manifest that has moved is still its team's.
    pub fn is(&self, info: &TeamInfo) -> bool {
        self.manifest.as_ref().is_none_or(|path| *info.manifest == **path || (!info.manifest.exists() && path.exists()))
    }

    pub fn find(&self, watcher: &mut dyn Watcher) -> Result<Found> {
        let mut found =
            context::find(self.machine, &self.dir()?, &self.name, self.manifest.as_deref(), self.socket.as_deref())?;
        if let Some(other) = found.info.take_if(|info| !self.is(info)).filter(|info| info.is_up()) {
            watcher.warn(&format!(
                "a team named {} runs from another manifest, {}; give its name to mean that one",
                other.name,
                other.manifest.display()
            ));
        }
        Ok(found)
    }

    /// With a lock, the ledger is opened for writing.
    pub fn open(&self, lock: Option<&Lock>, watcher: &mut dyn Watcher) -> Result<Option<Opened>> {
        let Found { info, mut tmux, mut listing } = self.find(watcher)?;
        let Some(info) = info.filter(|info| info.is_up()) else { return Ok(None) };
        let dir = self.dir()?;
        let mut ledger = match lock.map_or_else(|| Ledger::read(&dir), |lock| Ledger::open(&dir, lock)) {
            Err(error) if error.class != Class::Newer => {
                watcher.warn(&format!("{error}; the team is read from its panes' marks"));
                Ledger::absent()
            }
            ledger => ledger?,
        };
        super::warn_of_damage(&ledger, watcher);
        let team = match ledger.generation()? {
            Some(generation) => generation.team,
            // The manifest still says how to read its own kinds.
            None => Arc::new(Team {
                kinds: declared(&info).map(|team| team.kinds).unwrap_or_default(),
                ..Team::empty(info.name.clone(), info.manifest.clone())
            }),
        };
        if team.socket.is_some() && !listing.has_panes_of(&info.id) {
            tmux = self.machine.tmux_server(team.socket.as_deref());
            listing = self.machine.list_panes(&tmux, Some(&info))?;
        }
        let ctx = TeamContext::new(self.machine, dir, info, tmux, ledger);
        if lock.is_some() {
            self.machine.replace_older_supervisor(&ctx);
        }
        Ok(Some(Opened { ctx, team, listing }))
    }

    /// Takes the lock of a team that is up and has its ledger, in order to steer it.
    pub fn lock(&self, watcher: &mut dyn Watcher) -> Result<(Lock, Opened)> {
        let dir = self.dir()?;
        let lost = || lost_ledger(&self.name);
        let Some(info) = TeamInfo::read(&dir)? else {
            return Err(if self.find(watcher)?.info.is_some() { lost() } else { self.not_running() });
        };
        if info.is_up() {
            self.machine.connect(&info.hosts_where(|_, _| true));
        }
        let lock = dir.lock()?;
        let mut opened = self.open(Some(&lock), watcher)?.ok_or_else(|| self.not_running())?;
        opened.ctx.ledger.generation()?.ok_or_else(lost)?;
        Ok((lock, opened))
    }

    /// The team as it was last applied, else as its manifest declares it.
    pub fn team(&self) -> Option<Arc<Team>> {
        let stored =
            || Some(Ledger::read(&self.info().ok().filter(|(_, info)| info.is_up())?.0).ok()?.generation().ok()??.team);
        stored().or_else(|| read_team(self.manifest.as_ref()?, &Overrides::default()).map(Arc::new))
    }

    pub fn not_running(&self) -> Error {
        let error = Error::usage(format!("team {} is not running", self.name)).of(Class::Missing);
        let running = running_in(&self.machine.team_dirs().unwrap_or_default());
        match suggestion(&self.name, running.iter().map(|info| &*info.name)) {
            Some(other) if self.manifest.is_none() => error.hint(other),
            _ => {
                let others = running.iter().take(MOST_OTHERS_NAMED).map(beside::how_to_choose);
                others.fold(error.hint("`ensemble apply` starts it"), Error::hint)
            }
        }
    }
}

/// The team as its manifest on disk declares it, if that can be read. It lacks what comes from the environment.
pub fn declared(info: &TeamInfo) -> Option<Team> {
    read_team(&info.manifest, &info.overrides)
}

fn read_team(manifest: &Path, overrides: &Overrides) -> Option<Team> {
    Manifest::load(manifest, &Disk, Local::Merge)
        .and_then(|manifest| manifest.resolve(&local_inputs(Scrutiny::Review, overrides, &Default::default())))
        .ok()
        .map(|resolved| resolved.team(""))
}

/// The agents that `name` stands for: one, or a counted group.
pub fn agents(team: &Team, name: &str) -> Result<Vec<AgentName>> {
    let agents = Some(team.named(name)).filter(|agents| !agents.is_empty());
    agents.ok_or_else(|| no_such_agent(&team.name, name, team.agents.keys().map(|name| &**name)))
}

/// The agents that all the names stand for, each once. One unknown name fails the whole, before anything is done.
pub fn all_of(names: &[&str], mut agents_of: impl FnMut(&str) -> Result<Vec<AgentName>>) -> Result<Vec<AgentName>> {
    let mut agents = IndexSet::new();
    for name in names {
        agents.extend(agents_of(name)?);
    }
    Ok(agents.into_iter().collect())
}

pub fn no_such_agent<'a>(team: &str, name: &str, known: impl IntoIterator<Item = &'a str>) -> Error {
    let hint = suggestion(name, known).unwrap_or("add it to the manifest, then run `ensemble apply`".into());
    Error::usage(format!("team {team} has no agent `{name}`")).of(Class::Missing).hint(hint)
}
