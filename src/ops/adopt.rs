//! `adopt`: takes a running pane into the team, without restarting it.

use std::sync::Arc;

use super::Watcher;
use super::select::{self, Opened, Target};
use crate::base::clock::SystemClock;
use crate::base::error::{Error, Result};
use crate::base::names::{AgentName, LaunchId, NAME_RULE, PaneId, TeamId};
use crate::base::os_text::StoredPath;
use crate::base::text::{list, suggestion};
use crate::base::time::Time;
use crate::engine::Pass;
use crate::engine::converge::{Converge, WaitPolicy};
use crate::machine::context::{self, Found, TeamContext};
use crate::machine::local::keys::claim_pane;
use crate::machine::local::program_link;
use crate::model::kind::resolver::{Resolver, program_name};
use crate::model::launch::{ADOPTED, Launch};
use crate::model::pane::{Listing, Pane};
use crate::model::record::{History, Record};
use crate::model::team::Team;
use crate::model::team_info::TeamInfo;
use crate::plan::Intent;
use crate::store::{Ledger, Lock, TeamDir, TeamInfoFile};
use crate::sys::process;

pub struct Adopted {
    pub pane: PaneId,
    pub agent: AgentName,
    pub kind: Option<String>,
    pub is_declared: bool,
}

pub fn adopt(
    target: &Target,
    pane: &str,
    agent: &str,
    kind: Option<&str>,
    watcher: &mut dyn Watcher,
) -> Result<Adopted> {
    let agent = AgentName::parse(agent).filter(|name| !["all", "user"].contains(&&**name));
    let agent = agent.ok_or_else(|| {
        Error::usage("that is no valid name for an agent").hint(format!("{NAME_RULE}; `all` and `user` are reserved"))
    })?;
    let (lock, Opened { mut ctx, team, listing }, is_new) = open_or_begin(target, watcher)?;
    let pane = free_pane(&ctx, &listing, pane)?;
    let snapshot = Pass::take(&mut ctx, team.clone(), Some(listing.clone()), &Intent::default())?.snapshot;
    if let Some(own) =
        snapshot.agents.get(&agent).filter(|observed| observed.is_running()).and_then(|observed| observed.pane.as_ref())
    {
        return Err(Error::usage(format!("{agent} already runs, in pane {}", own.id))
            .hint(format!("choose another name, or `ensemble stop {agent}` first")));
    }
    // The agent may have been added to the manifest for this very purpose, and not yet applied.
    let on_disk = select::declared(&ctx.info);
    let declaring =
        [on_disk.as_ref(), Some(&*team)].into_iter().flatten().find(|team| team.agents.contains_key(&agent));
    if let Some(host) = declaring.and_then(|team| team.location_of(&agent)).or(snapshot
        .agents
        .get(&agent)
        .filter(|observed| !observed.history.record.is_retired())
        .and_then(|observed| observed.host.clone()))
    {
        return Err(Error::usage(format!("{agent} runs on {host}, and only a pane of this machine can be adopted"))
            .hint("choose another name"));
    }
    let kinds = &declaring.or(on_disk.as_ref()).unwrap_or(&team).kinds;
    let declared = declaring.map(|team| team.agents[&agent].spec.kind.as_deref());
    let kind = choose_kind(&agent, kind, declared, &Resolver::new(kinds), &pane)?;

    let mut launch = Launch::new(LaunchId::random(&SystemClock)?, ADOPTED.to_owned(), kind.clone(), Time(0));
    launch.kind_keys = kind.as_ref().and_then(|kind| kinds.get(kind)).cloned().map(Box::new);
    launch.process = process::inspect(pane.pid).map(|process| process.id);
    // Usually the pane's own process is the user's shell.
    let is_program = |pid: &i32| {
        program_name(&process::arguments(*pid)).is_some_and(|name| !["fish", "nu", "ksh", "tcsh"].contains(&name))
    };
    launch.inner = process::nearest_first(pane.pid)
        .find(is_program)
        .filter(|_| kind.is_some())
        .and_then(process::inspect)
        .map(|process| process.id);
    launch.ready_at = Some(Time::now());
    let mut history = snapshot.agents.get(&agent).map(|observed| observed.history.clone()).unwrap_or_default();
    history.retire(|_| true);
    let history = History { record: Record::of_running(launch), ..history };

    if is_new {
        ctx.info.write(&ctx.dir)?;
        ctx.ledger.store_generation(team.clone())?;
    }
    // Its introduction gives this path, since ensemble need not be on its PATH.
    program_link::ensure(&ctx.dir);
    ctx.ledger.save([(&agent, &history)])?;
    claim_pane(&ctx, listing.server, &pane, &agent, &history)?;
    let intent = Intent::requested();
    let pass = Pass::take(&mut ctx, team.clone(), None, &intent)?;
    if pass.snapshot.agents.get(&agent).and_then(|observed| observed.pane.as_ref()).is_none_or(|own| own.id != pane.id)
    {
        return Err(
            Error::failed(format!("pane {} changed while it was being adopted", pane.id)).hint("run the command again")
        );
    }
    Converge::new(WaitPolicy::None, None, watcher).run(&mut ctx, intent, Some(lock), pass)?;
    Ok(Adopted { pane: pane.id, agent, kind, is_declared: declared.is_some() })
}

/// Opens the team. If it is not up, begins one with no other agents, whose `TeamInfo` is not yet written.
fn open_or_begin(target: &Target, watcher: &mut dyn Watcher) -> Result<(Lock, Opened, bool)> {
    let dir = TeamDir::of(&target.name)?;
    let Some(manifest) = target.manifest.as_ref().filter(|path| path.exists()) else {
        return target.lock(watcher).map(|(lock, opened)| (lock, opened, false));
    };
    let lock = dir.lock()?;
    let Found { info, tmux, listing } =
        context::find(target.machine, &dir, &target.name, Some(manifest), target.socket.as_deref())?;
    if info.as_ref().is_some_and(|info| info.is_up()) {
        drop(lock);
        return target.lock(watcher).map(|(lock, opened)| (lock, opened, false));
    }
    let info = TeamInfo::new(TeamId::random(&SystemClock)?, target.name.clone(), manifest, &tmux.socket, Time::now());
    let ledger = Ledger::open(&dir, &lock)?;
    let mut earlier = ledger.histories()?;
    earlier.values_mut().for_each(|history| history.record.retire());
    ledger.save(&earlier)?;
    ledger.begin_team(false)?;
    let team = Arc::new(Team::empty(info.name.clone(), StoredPath(manifest.clone())));
    Ok((lock, Opened { ctx: TeamContext::new(target.machine, dir, info, tmux, ledger), team, listing }, true))
}

fn free_pane(ctx: &TeamContext, listing: &Listing, given: &str) -> Result<Pane> {
    let id = PaneId::parse(given).map_or_else(|| ctx.tmux.pane_named(given), |id| Ok(Some(id)))?;
    let pane = listing.panes.iter().find(|pane| Some(pane.id) == id).ok_or_else(|| {
        Error::usage(format!("the team's tmux server has no pane `{given}`"))
            .hint("give its id, such as %3; `tmux list-panes -a` shows them")
    })?;
    match &pane.claim {
        Some(claim) => Err(Error::usage(format!("pane {} is {} of team {}", pane.id, claim.agent, claim.team))
            .hint("only a pane that no team owns can be adopted")),
        None if let Some(claim) = &pane.opened_by => Err(Error::usage(format!(
            "pane {} was opened by {} of team {}, and ends with it",
            pane.id, claim.agent, claim.team
        ))
        .hint("only a pane that no team owns can be adopted")),
        None if pane.dead => Err(Error::usage(format!("the process of pane {} has ended", pane.id))
            .hint("start the program in it again, then adopt it")),
        None => Ok(pane.clone()),
    }
}

/// `declared` is what the manifest says of this agent, if it has it: a kind, or none for a plain process.
fn choose_kind(
    agent: &AgentName,
    flag: Option<&str>,
    declared: Option<Option<&str>>,
    resolver: &Resolver,
    pane: &Pane,
) -> Result<Option<String>> {
    match (flag, declared) {
        (Some(flag), _) if !resolver.names().any(|name| name == flag) => Err(suggestion(flag, resolver.names())
            .into_iter()
            .fold(Error::usage(format!("unknown kind `{flag}`")), Error::hint)),
        (Some(flag), Some(declared)) if declared != Some(flag) => Err(Error::usage(format!(
            "the manifest declares {agent} as {}, not {flag}",
            declared.unwrap_or("a plain process")
        ))
        .hint("drop --kind, or choose another name")),
        (None, Some(None)) => Ok(None),
        _ => {
            let running = process::nearest_first(pane.pid).map(process::arguments);
            let kind = resolver.resolve(flag.or(declared.flatten()), Some(agent), running);
            kind.map(|kind| Some(kind.to_owned())).ok_or_else(|| {
                Error::usage(format!("cannot tell which kind runs in pane {}", pane.id))
                    .hint(format!("say so with --kind: {}", list(resolver.names())))
            })
        }
    }
}
