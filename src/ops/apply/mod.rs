//! `apply`, and its dry run.

mod backlog;
mod find;
mod load;
mod notes;
mod ports;
mod reread;

pub use load::Loaded;
pub use reread::correct_unexpanded_values;
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Watcher;
use crate::base::error::{Error, Result};
use crate::base::names::{HostName, TeamId};
use crate::base::text::list_paths;
use crate::engine::Pass;
use crate::engine::converge::{Converge, Outcome, WaitPolicy};
use crate::events::{Event, announce};
use crate::machine::context::{Found, TeamContext};
use crate::manifest::source::Disk;
use crate::manifest::{Local, Manifest, Resolved};
use crate::model::backlog::job::{Job, JobState};
use crate::model::launch::LaunchFlags;
use crate::model::pane::Listing;
use crate::model::ports::Ports;
use crate::model::snapshot::ObserveOptions;
use crate::model::team::change::Change;
use crate::model::team::layout::Size;
use crate::model::team::role::{ContentId, Contents};
use crate::model::team::{Overrides, Team};
use crate::model::team_info::TeamInfo;
use crate::plan::{Action, Intent, Plan};
use crate::store::environment::{Environments, Variables};
use crate::store::{Ledger, Lock, TeamInfoFile};
use crate::worktree::prepare::{Preparation, WorktreeSteps};
use find::find_and_open;
use load::{add_ports, connect, load};

#[derive(Clone, Default)]
pub struct Options {
    pub manifest: PathBuf,
    pub overrides: Overrides,
    /// Drop the overrides that have stayed with the team.
    pub reset: bool,
    pub flags: LaunchFlags,
    pub wait_policy: WaitPolicy,
    pub terminal: Option<Size>,
    /// For `run`, which refuses a team that is up, unless it has a backlog that was cut short.
    pub is_run: bool,
    /// The queue's command is not run, and its last list counts.
    pub keeps_list: bool,
    /// Hosts to forget without cleaning them up.
    pub abandon: Vec<HostName>,
    /// The one plan that may be carried out.
    pub approved: Option<Arc<dyn ApprovedPlan>>,
}

/// A plan that a person has reviewed.
pub trait ApprovedPlan: Send + Sync {
    /// Fails, naming the cause, unless `proposal` is this very plan.
    fn check(&self, proposal: &Proposal) -> Result<()>;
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
    /// The texts that running agents were started with, and that neither team has any more.
    pub earlier_contents: Contents,
    pub plan: Plan,
    pub size: Size,
    pub local_file: Option<String>,
    pub overrides: Overrides,
    /// What the plan was made against, if that is not the running team.
    pub against: Option<String>,
    /// The files that the team was read from, each with a hash of its text.
    pub sources: Vec<(PathBuf, String)>,
    /// The other files and folders whose change may change the plan.
    pub other_files: Vec<PathBuf>,
    /// The branch of each worktree, where the repository was asked.
    pub branches: BTreeMap<String, String>,
    pub worktree_steps: Vec<WorktreeSteps>,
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
            earlier_contents: Contents::new(),
            plan: pass.plan.clone(),
            size: pass.team.grid.size.unwrap_or(info.size),
            local_file: None,
            overrides: info.overrides.clone(),
            against: None,
            sources: Vec::new(),
            other_files: Vec::new(),
            branches: BTreeMap::new(),
            worktree_steps: Vec::new(),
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
    /// The team's info as it will be once the plan is accepted.
    info: TeamInfo,
    resolved: Resolved,
    variables: Variables,
    pass: Pass,
    proposal: Proposal,
    preparation: Preparation,
    ports_lock: Option<Lock>,
}

pub fn dry_run(options: &Options, watcher: &mut dyn Watcher) -> Result<Proposal> {
    dry_run_loaded(options, load(options, None)?, watcher)
}

pub fn dry_run_loaded(options: &Options, loaded: Loaded, watcher: &mut dyn Watcher) -> Result<Proposal> {
    check_run_can_end(options, &loaded)?;
    connect(&loaded)?;
    let listed = backlog::run_command(options, &loaded);
    Ok(prepare(options, loaded, listed, None, watcher)?.proposal)
}

pub fn is_valid(options: &Options) -> bool {
    load(options, None).is_ok()
}

pub fn apply(options: &Options, watcher: &mut dyn Watcher) -> Result<Applied> {
    apply_loaded(options, load(options, None)?, watcher)
}

pub fn apply_loaded(options: &Options, loaded: Loaded, watcher: &mut dyn Watcher) -> Result<Applied> {
    check_run_can_end(options, &loaded)?;
    connect(&loaded)?;
    let listed = backlog::run_command(options, &loaded);
    let lock = loaded.machine.team_dir(&loaded.name)?.lock()?;
    let Prepared { mut ctx, info, resolved, variables, pass, proposal, preparation, ports_lock } =
        prepare(options, loaded, listed, Some(&lock), watcher)?;
    let mut intent = intent(options);
    if let Some(approved) = &options.approved {
        approved.check(&proposal)?;
        let launched = pass.plan.launches().map(|launch| &launch.agent);
        intent.only = Some(launched.chain(pass.plan.kills().map(|kill| &kill.agent)).cloned().collect());
    }
    watcher.planned(&proposal);
    ctx.machine.refresh_program_link(&ctx.dir);
    if !ctx.info.is_up() {
        ctx.ledger.begin_team(options.flags.resume)?;
    }
    preparation.carry_out(&ctx.dir, &info, &pass.team)?;
    if ctx.info.is_up() && Environments::exist(&ctx.dir) && !ctx.dir.secrets().is_known() {
        watcher.warn("the team's private file of variables is damaged, so it is made again from this shell's");
    }
    store(&mut ctx, info, &resolved, &variables, &pass)?;
    drop(ports_lock);
    intent.limit_flags_to(pass.team.clone(), &pass.snapshot, &pass.plan);
    let mut outcome = Converge::new(options.wait_policy, None, watcher).run(&mut ctx, intent, Some(lock), pass)?;
    if ctx.info.hosts.len() > outcome.last.team.hosts_in_use().len() {
        let _lock = ctx.dir.lock()?;
        // A later apply may use these hosts again.
        let is_newest = ctx.ledger.generation()?.is_some_and(|newest| newest.team.is_same(&outcome.last.team));
        if let Some(info) = TeamInfo::read(&ctx.dir)?.filter(|info| is_newest && info.is_up() && info.id == ctx.info.id)
        {
            ctx.info = info;
            super::hosts::leave_unused(&mut ctx, &mut outcome, watcher)?;
        }
        super::hosts::add_way_out(&mut outcome);
    }
    Ok(Applied { proposal, outcome, ctx })
}

fn check_run_can_end(options: &Options, loaded: &Loaded) -> Result<()> {
    let can_end = |team: Team| team.with_kinds().next().is_some() || !team.phases.is_empty();
    if options.is_run && !can_end(loaded.resolved.team("")) {
        return Err(Error::usage("no agent has a `kind`, so nobody can say `done`")
            .hint("use `ensemble apply` for plain processes"));
    }
    Ok(())
}

fn intent(options: &Options) -> Intent {
    Intent { flags: options.flags, ..Intent::default() }
}

fn prepare(
    options: &Options,
    mut loaded: Loaded,
    listed: Option<(Job, JobState)>,
    lock: Option<&Lock>,
    watcher: &mut dyn Watcher,
) -> Result<Prepared> {
    let machine = loaded.machine;
    let (dir, path) = (loaded.machine.team_dir(&loaded.name)?, &options.manifest);
    let (Found { info: old, tmux, listing }, opened) = find_and_open(&loaded, &dir, path, lock)?;
    let is_other = |info: &TeamInfo| *info.manifest != *path && info.manifest.exists();
    let running = old.as_ref().filter(|info| info.is_up());
    if let Some(info) = running {
        if is_other(info) {
            return Err(conflict(info, path));
        }
        if options.is_run && !backlog::is_cut_short(&loaded, &dir, info, &listing) {
            return Err(Error::usage(format!("team {} is already up", info.name)).hint(format!(
                "`ensemble apply --task TEXT` gives it a new task; to `run`, use --name for another team, or `ensemble down {}`",
                info.name
            )));
        }
        // They were recovered from tmux, or another apply has just changed them.
        let has_others = !options.reset && options.overrides.clone().over(info.overrides.clone()) != loaded.overrides;
        if has_others || info.ports != loaded.ports {
            loaded = load(options, Some((&info.overrides, &info.ports)))?;
        }
    } else if !loaded.ports.is_empty() {
        // A `down` has just given them up.
        loaded = load(options, Some((&loaded.overrides, &Ports::new())))?;
    }
    let ports_lock = add_ports(options, &mut loaded, &dir, lock.is_some())?;
    let id = running.map_or_else(|| TeamId::random(dir.disk), |info| Ok(info.id.clone()))?;
    let mut info = TeamInfo::new(id, loaded.name.clone(), path, &tmux.socket, dir.disk.now());
    (info.overrides, info.ports) = (loaded.overrides.clone(), loaded.ports.clone());
    info.last_session = old.as_ref().and_then(|old| old.last_session.clone());
    if let Some(old) = running {
        (info.hosts, info.size, info.began, info.is_run) =
            (old.hosts.clone(), old.size, old.began, old.is_run || options.is_run);
        info.started_by.clone_from(&old.started_by);
        info.server = if *old.socket == tmux.socket { old.server } else { None };
    } else {
        (info.size, info.is_run) = (options.terminal.unwrap_or_default(), options.is_run);
        info.started_by = super::select::calling_team(machine);
    }
    let mut team = loaded.resolved.team(&info.id);
    loaded.resolved.apply_warnings.iter().for_each(|warning| watcher.warn(warning));
    info.abandon(&options.abandon)?;
    super::hosts::warn_of_abandoned(&options.abandon, watcher);
    info.add_hosts(&team, &machine.host_name());
    let is_takeover = old.as_ref().is_some_and(is_other);
    let mut ledger = match (opened, lock) {
        (Some(ledger), _) => ledger,
        (None, Some(lock)) => Ledger::open(&dir, lock)?,
        (None, None) if is_takeover => Ledger::absent(),
        (None, None) => Ledger::read(&dir)?,
    };
    if is_takeover {
        ledger.forget_agents()?;
        if lock.is_some() {
            dir.forget_backlog();
            dir.forget_usage();
        }
    }
    loaded.resolved.keep_unexpanded_specs(&mut team, &info.id, || fingerprints_in_use(&mut ledger, &listing));
    let team = Arc::new(team);
    let current = if running.is_some() { info.clone() } else { info.before_start() };
    let mut ctx = TeamContext::new(machine, dir, current, tmux, ledger);
    let intent = Intent {
        observe_options: ObserveOptions { is_dry: lock.is_none() || running.is_none(), ..ObserveOptions::default() },
        ..intent(options)
    };
    let pass = Pass::take(&mut ctx, team.clone(), Some(listing), &intent)?;
    let pass = backlog::complete(pass, listed, &intent)?;
    backlog::check_name(&loaded, &pass)?;
    super::warn_of_damage(&ctx.ledger, watcher);
    running.map_or(Ok(()), |old| super::hosts::check_new_routes(old, &info, &pass.snapshot))?;

    // A team that has only lost its state folder still has its own branches.
    let is_recovered = running.is_some() && pass.snapshot.stored.is_none();
    let starting = pass.plan.launches().filter_map(|launch| team.agents.get(&launch.agent)?.spec.worktree.as_deref());
    let preparation =
        machine.survey_worktrees(&ctx.dir, &info, &team, options.flags.resume || is_recovered, &starting.collect())?;
    let mut notes = loaded.notes;
    notes.extend(preparation.notes.iter().cloned());
    notes.extend(backlog::notes(&pass));
    let snapshot = &pass.snapshot;
    if snapshot.stored.is_none()
        && ctx.ledger.damage().is_none()
        && snapshot.all().any(|observed| observed.pane.is_some())
    {
        watcher.warn("the team's ledger is missing, so the team is read from its panes' marks");
    }
    notes.extend(notes::of_pass(&ctx, running, &pass, loaded.socket.as_deref()));
    let personal = loaded.resolved.personal_file.as_ref();
    notes.extend(personal.map(|file| format!("your own settings in {} are merged in", file.display())));
    let local_file = loaded.local.as_deref().and_then(Path::file_name).map(|name| name.to_string_lossy().into_owned());
    let mut proposal = Proposal {
        stored: pass.snapshot.stored.clone(),
        earlier_contents: earlier_contents(&ctx.ledger, &pass),
        local_file,
        sources: loaded.resolved.sources.clone(),
        other_files: loaded.resolved.watched.iter().chain(preparation.originals()).cloned().collect(),
        branches: preparation.branches.clone(),
        worktree_steps: preparation.steps.clone(),
        notes,
        ..Proposal::of_stored(&pass, &info)
    };
    for (worktree, files) in &preparation.stale_copies {
        let change = Change::shown("worktree.copy", None, Some(format!("{} into {worktree}", list_paths(files))));
        proposal.plan.actions.extend(change.map(|change| Action::Update { agent: None, change }));
    }
    Ok(Prepared {
        ctx,
        info,
        resolved: loaded.resolved,
        variables: loaded.variables,
        pass,
        proposal,
        preparation,
        ports_lock,
    })
}

fn earlier_contents(ledger: &Ledger, pass: &Pass) -> Contents {
    let is_known =
        |id: &ContentId| pass.snapshot.stored.iter().chain([&pass.team]).any(|team| team.contents.contains_key(id));
    let replaced =
        pass.plan.launches().filter_map(|launch| pass.snapshot.agents.get(&launch.agent)?.launch()?.spec.as_ref());
    let wanted: BTreeSet<&ContentId> =
        replaced.flat_map(|spec| spec.role.content_ids()).filter(|id| !is_known(id)).collect();
    // Without them, a plan only lacks a diff.
    if wanted.is_empty() { Contents::new() } else { ledger.earlier_contents(&wanted).unwrap_or_default() }
}

/// Those of the stored team's specs, and those in the panes' marks, which outlast the ledger.
fn fingerprints_in_use(ledger: &mut Ledger, listing: &Listing) -> HashSet<String> {
    let stored = ledger.generation().ok().flatten();
    let stored = stored.iter().flat_map(|generation| generation.team.agents.values());
    let marks = listing.panes.iter().filter_map(|pane| pane.mark.as_ref());
    stored.map(|agent| agent.spec.fingerprint()).chain(marks.map(|mark| mark.fingerprint.clone())).collect()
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
fn store(ctx: &mut TeamContext, info: TeamInfo, resolved: &Resolved, variables: &Variables, pass: &Pass) -> Result<()> {
    let was_up = std::mem::replace(&mut ctx.info, info).is_up();
    let is_new = pass.snapshot.stored.as_ref().is_none_or(|stored| !stored.is_same(&pass.team));
    if is_new {
        ctx.guard();
    }
    if TeamInfo::read(&ctx.dir)?.as_ref() != Some(&ctx.info) {
        ctx.info.write(&ctx.dir)?;
        ctx.machine.write_info_copy(ctx, &pass.snapshot.here)?;
    }
    // The ledger may still have the team that went down, and nothing can be launched from that without variables.
    if !was_up {
        ctx.ledger.store_generation(pass.team.clone())?;
    }
    let starting: HashSet<_> = pass.plan.launches().map(|launch| &launch.agent).collect();
    let stored = Environments::try_read(&ctx.dir);
    let is_current =
        |stored: &Environments| resolved.env.iter().all(|(name, values)| stored.declared_for(name) == Some(values));
    // The supervisor reaches hosts with the newest variables, which have the current ssh agent.
    if is_new || !starting.is_empty() || !ctx.info.hosts.is_empty() || !stored.as_ref().is_some_and(is_current) {
        let (stored, mut declared) = (stored.unwrap_or_default(), resolved.env.clone());
        // If this command dies before it has stored its team, the earlier team goes on and needs its own.
        for name in pass.snapshot.stored.iter().flat_map(|team| team.agents.keys()) {
            if let Some(values) = stored.declared_for(name) {
                declared.entry(name.clone()).or_insert_with(|| values.clone());
            }
        }
        stored
            .updated(variables, &declared, &resolved.secret_values, |name| starting.contains(name))
            .with_webhooks(&resolved.webhook_env)
            .with_fallbacks(&resolved.fallback_env)
            .write(&ctx.dir)?;
    }
    if !was_up {
        announce(ctx, &pass.team, &Event::Started)?;
    } else if is_new {
        ctx.ledger.store_generation(pass.team.clone())?;
    }
    Ok(())
}
