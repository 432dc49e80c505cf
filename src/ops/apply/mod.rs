//! `apply`, and its dry run.

mod load;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::json;

use super::Watcher;
use super::saved::SavedPlan;
use crate::base::error::{Error, Result};
use crate::base::names::{HostName, TeamId};
use crate::base::text::{count, list_paths};
use crate::base::time::Time;
use crate::engine::converge::{Outcome, Pass, Run, WaitPolicy};
use crate::engine::execute::copy_team_info;
use crate::engine::observe::ObserveOptions;
use crate::events::{Event, announce};
use crate::machine::context::{self, Found, TeamContext};
use crate::manifest::source::Disk;
use crate::manifest::{Local, Manifest, Resolved};
use crate::model::record::LaunchFlags;
use crate::model::team::layout::Size;
use crate::model::team::spec::Change;
use crate::model::team::webhook::Topic;
use crate::model::team::{Overrides, Team};
use crate::model::team_info::TeamInfo;
use crate::plan::{Action, Cause, Plan, Request};
use crate::store::environment::Environments;
use crate::store::{Ledger, Lock, TeamDir};
use crate::sys::tmux::Tmux;
use crate::worktree::prepare::Preparation;
use load::{Loaded, connect, load, variables};

#[derive(Clone, Default)]
pub struct Options {
    pub manifest: PathBuf,
    pub overrides: Overrides,
    /// Drop the overrides that have stayed with the team.
    pub reset: bool,
    pub flags: LaunchFlags,
    pub patience: WaitPolicy,
    pub terminal: Option<Size>,
    /// For `run`, which refuses a team that is up.
    pub is_run: bool,
    /// Hosts to forget without clearing them.
    pub abandon: Vec<HostName>,
    /// The one plan that may be carried out.
    pub saved: Option<SavedPlan>,
}

impl Options {
    /// For a team's own manifest, under the name that the team has.
    pub fn of_info(info: &TeamInfo) -> Options {
        let declared = Manifest::load(&info.manifest, &Disk, Local::Merge).map(|manifest| manifest.name());
        let name = Some(info.name.clone())
            .filter(|name| !declared.is_ok_and(|declared| declared == *name) || info.overrides.name.is_some());
        Options {
            manifest: info.manifest.to_path_buf(),
            overrides: Overrides { name, ..Overrides::default() },
            ..Options::default()
        }
    }
}

/// A plan, with what a reader needs to know beside it.
pub struct Proposal {
    pub team: Arc<Team>,
    /// The team that it replaces.
    pub stored: Option<Arc<Team>>,
    pub plan: Plan,
    pub size: Size,
    pub local_file: Option<String>,
    pub overrides: Overrides,
    /// What the plan was made against, if that is not the running team.
    pub against: Option<String>,
    /// The files that the team was read from, each with a hash of its text.
    pub sources: Vec<(PathBuf, String)>,
    /// The env files, and the files that are copied into worktrees.
    pub other_files: Vec<PathBuf>,
    /// The branch of each worktree, where the repository was asked.
    pub branches: BTreeMap<String, String>,
    pub notes: Vec<String>,
    /// Why each host that the plan leaves out could not be reached.
    pub faults: Vec<Error>,
}

impl Proposal {
    /// For a pass over the stored team.
    pub fn of_stored(pass: &Pass, info: &TeamInfo) -> Proposal {
        Proposal {
            team: pass.team.clone(),
            stored: None,
            plan: pass.plan.clone(),
            size: pass.team.grid.size.unwrap_or(info.size),
            local_file: None,
            overrides: info.overrides.clone(),
            against: None,
            sources: Vec::new(),
            other_files: Vec::new(),
            branches: BTreeMap::new(),
            notes: Vec::new(),
            faults: pass.snapshot.faults(),
        }
    }
}

pub struct Applied {
    pub proposal: Proposal,
    pub outcome: Outcome,
    pub ctx: TeamContext,
}

/// The first pass, before anything has been changed.
struct Prepared {
    ctx: TeamContext,
    /// The card as it will be once the plan is accepted.
    info: TeamInfo,
    resolved: Resolved,
    pass: Pass,
    proposal: Proposal,
    trees: Preparation,
}

pub fn dry_run(options: &Options, watcher: &mut dyn Watcher) -> Result<Proposal> {
    let loaded = load(options, None)?;
    connect(&loaded)?;
    Ok(prepare(options, loaded, None, watcher)?.proposal)
}

pub fn is_valid(options: &Options) -> bool {
    load(options, None).is_ok()
}

pub fn apply(options: &Options, watcher: &mut dyn Watcher) -> Result<Applied> {
    let loaded = load(options, None)?;
    let can_end = |team: Team| team.with_kinds().next().is_some() || !team.phases.is_empty();
    if options.is_run && !can_end(loaded.resolved.team("")) {
        return Err(Error::usage("no agent has a `kind`, so nobody can say `done`")
            .hint("use `ensemble apply` for plain processes"));
    }
    connect(&loaded)?;
    let lock = TeamDir::of(&loaded.name)?.lock()?;
    let Prepared { mut ctx, info, resolved, pass, proposal, trees } = prepare(options, loaded, Some(&lock), watcher)?;
    let mut request = request(options);
    if let Some(saved) = &options.saved {
        saved.check(&proposal)?;
        let launched = pass.plan.launches().map(|launch| &launch.agent);
        request.only = Some(launched.chain(pass.plan.kills().map(|kill| &kill.agent)).cloned().collect());
    }
    watcher.planned(&proposal);
    if !ctx.info.up {
        ctx.ledger.begin_team(options.flags.resume)?;
    }
    trees.carry_out(&ctx.dir, &info, &pass.team)?;
    store(&mut ctx, info, &resolved, &pass)?;
    let mut run = Run::new(&mut ctx, request, options.patience, None);
    let mut outcome = run.converge(lock, pass, watcher)?;
    if ctx.info.hosts.len() > outcome.last.team.hosts_in_use().len() {
        let _lock = ctx.dir.lock()?;
        // A later apply may have a use for them again.
        let is_newest = ctx.ledger.generation()?.is_some_and(|newest| newest.team.is_same(&outcome.last.team));
        if let Some(info) = TeamInfo::read(&ctx.dir)?.filter(|info| is_newest && info.up && info.id == ctx.info.id) {
            ctx.info = info;
            outcome.faults.extend(super::hosts::leave_unused(&mut ctx, &outcome.last.team, &outcome.last.snapshot)?);
        }
        super::hosts::add_way_out(&mut outcome);
    }
    Ok(Applied { proposal, outcome, ctx })
}

fn request(options: &Options) -> Request {
    Request { flags: options.flags, ..Request::default() }
}

fn prepare(options: &Options, mut loaded: Loaded, lock: Option<&Lock>, watcher: &mut dyn Watcher) -> Result<Prepared> {
    let (dir, path) = (TeamDir::of(&loaded.name)?, &options.manifest);
    let Found { info: old, tmux, listing } = context::find(&dir, &loaded.name, Some(path), loaded.socket.as_deref())?;
    let is_other = |info: &TeamInfo| *info.manifest != *path && info.manifest.exists();
    let running = old.as_ref().filter(|info| info.up);
    if let Some(info) = running {
        if is_other(info) {
            return Err(conflict(info, path));
        }
        if options.is_run {
            return Err(Error::usage(format!("team {} is already up", info.name)).hint(format!(
                "`run` takes its team down at the end; use --name for another, or `ensemble down {}`",
                info.name
            )));
        }
        // They were recovered from tmux, or another apply has just changed them.
        if !options.reset && options.overrides.clone().over(info.overrides.clone()) != loaded.overrides {
            loaded = load(options, Some(&info.overrides))?;
        }
    }
    let id = running.map_or_else(TeamId::random, |info| Ok(info.id.clone()))?;
    let mut info = TeamInfo {
        hosts: running.map(|info| info.hosts.clone()).unwrap_or_default(),
        server: running.filter(|info| *info.socket == tmux.socket).and_then(|info| info.server),
        size: running.map(|info| info.size).or(options.terminal).unwrap_or_default(),
        overrides: loaded.overrides.clone(),
        began: running.map_or_else(Time::now, |info| info.began),
        is_run: running.map_or(options.is_run, |info| info.is_run),
        started_by: running.map_or_else(super::select::calling_team, |info| info.started_by.clone()),
        ..TeamInfo::new(id, loaded.name.clone(), path, &tmux.socket)
    };
    let team = Arc::new(loaded.resolved.team(&info.id));
    info.abandon(&options.abandon)?;
    super::hosts::warn_of_abandoned(&options.abandon, watcher);
    info.add_hosts(&team);
    let is_takeover = old.as_ref().is_some_and(is_other);
    let ledger = match lock {
        Some(lock) => Ledger::open(&dir, lock)?,
        None if is_takeover => Ledger::absent(),
        None => Ledger::read(&dir)?,
    };
    if is_takeover {
        ledger.forget_agents()?;
    }
    ledger.damage.iter().for_each(|damage| watcher.warn(damage));
    let mut ctx = TeamContext { dir, info: TeamInfo { up: running.is_some(), ..info.clone() }, tmux, ledger };
    let request = Request {
        observe_options: ObserveOptions { is_dry: lock.is_none() || running.is_none(), ..ObserveOptions::default() },
        ..request(options)
    };
    let pass = Pass::take(&mut ctx, team.clone(), Some(listing), &request)?;
    running.map_or(Ok(()), |old| super::hosts::check_new_routes(old, &info, &pass.snapshot))?;

    // A team that has only lost its state folder still has its own branches.
    let is_recovered = running.is_some() && pass.snapshot.stored.is_none();
    let starting = pass.plan.launches().filter_map(|launch| team.agents.get(&launch.agent)?.spec.worktree.as_deref());
    let trees = Preparation::new(&ctx.dir, &info, &team, options.flags.resume || is_recovered, &starting.collect())?;
    let mut notes = loaded.notes;
    notes.extend(trees.notes.iter().cloned());
    let snapshot = &pass.snapshot;
    if snapshot.stored.is_none()
        && ctx.ledger.damage.is_none()
        && snapshot.all().any(|observed| observed.pane.is_some())
    {
        watcher.warn("the team's ledger is missing, so the team is read from its panes' marks");
    }
    if running.is_some_and(|info| info.server.is_some_and(|server| !server.is_alive()))
        && pass.plan.launches().any(|launch| launch.cause == Cause::PaneGone)
    {
        notes.push("the tmux server that the team ran on is gone, so its agents are started again".into());
    }
    if snapshot.here.session.is_none()
        && snapshot.here.free_session_name != *team.name
        && pass.plan.windows.iter().any(|window| window.host.is_none())
    {
        notes.push(format!(
            "a tmux session named {} exists and is not this team's, so the team takes {}",
            team.name, snapshot.here.free_session_name
        ));
    }
    for observed in snapshot
        .agents
        .values()
        .filter(|observed| observed.mail.waiting > 0 && !team.with_kinds().any(|name| *name == observed.name))
    {
        let is_renamed = pass
            .plan
            .actions
            .iter()
            .any(|action| matches!(action, Action::Rename { from, .. } if *from == observed.name));
        let waiting = count(observed.mail.waiting as usize, "message");
        notes.extend((!is_renamed).then(|| {
            format!("{} has {waiting} waiting, which only an agent of that name with a kind can get", observed.name)
        }));
    }
    if loaded.socket.is_some() && ctx.tmux.socket != Tmux::wanted(loaded.socket.as_deref()).socket {
        notes.push(
            "the team stays on the tmux server that it runs on; `[tmux] socket` counts again after `down`".into(),
        );
    }
    let local_file = loaded.local.as_deref().and_then(Path::file_name).map(|name| name.to_string_lossy().into_owned());
    let mut proposal = Proposal {
        stored: pass.snapshot.stored.clone(),
        local_file,
        sources: loaded.resolved.sources.clone(),
        other_files: loaded.resolved.env_files.iter().chain(trees.originals()).cloned().collect(),
        branches: trees.branches.clone(),
        notes,
        ..Proposal::of_stored(&pass, &info)
    };
    for (tree, files) in &trees.stale_copies {
        let change = Change::shown("worktree.copy", None, Some(format!("{} into {tree}", list_paths(files))));
        proposal.plan.actions.extend(change.map(|change| Action::Update { agent: None, change }));
    }
    Ok(Prepared { ctx, info, resolved: loaded.resolved, pass, proposal, trees })
}

fn conflict(info: &TeamInfo, path: &Path) -> Error {
    Error::usage(format!(
        "team {} already runs from {}, and this is {}",
        info.name,
        info.manifest.display(),
        path.display()
    ))
    .hint(format!("run this one under another name with --name, or end the other with `ensemble down {}`", info.name))
}

/// Makes the plan's team the stored one. An apply with nothing new writes nothing.
fn store(ctx: &mut TeamContext, info: TeamInfo, resolved: &Resolved, pass: &Pass) -> Result<()> {
    let was_up = std::mem::replace(&mut ctx.info, info).up;
    if TeamInfo::read(&ctx.dir)?.as_ref() != Some(&ctx.info) {
        ctx.info.write(&ctx.dir)?;
        copy_team_info(ctx, &pass.snapshot)?;
    }
    let is_new = pass.snapshot.stored.as_ref().is_none_or(|stored| !stored.is_same(&pass.team));
    let starting: std::collections::HashSet<_> = pass.plan.launches().map(|launch| &launch.agent).collect();
    // The supervisor reaches hosts with the newest variables, which have the current ssh agent.
    if is_new || !starting.is_empty() || !ctx.info.hosts.is_empty() || !Environments::exist(&ctx.dir) {
        let environments = Environments::read(&ctx.dir);
        environments
            .updated(&variables(), &resolved.env, &resolved.secret_values, |name| starting.contains(name))
            .with_webhooks(&resolved.webhook_env)
            .write(&ctx.dir)?;
    }
    if !was_up {
        let team = &pass.team;
        let agents: Vec<_> = team.agents.iter().filter(|(_, agent)| !agent.is_view()).map(|(name, _)| name).collect();
        let (text, details) = (
            format!("started with {}", count(agents.len(), "agent")),
            json!({"task": team.values.get("task"), "agents": agents}),
        );
        announce(ctx, team, Event { topic: Topic::Started, key: String::new(), text, details })?;
    }
    if is_new {
        ctx.ledger.store_generation(pass.team.clone())?;
    }
    Ok(())
}
