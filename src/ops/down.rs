//! `down`: converge on a team with no agents, then make sure that nothing of it is left.

use std::sync::Arc;

use super::select::{Opened, Target};
use super::{Watcher, summary, worktrees};
use crate::base::error::{Class, Error, Exit, Result};
use crate::base::names::{HostName, TeamId};
use crate::base::text::list;
use crate::engine::converge::{Outcome, Pass, Run, WaitPolicy};
use crate::engine::observe::ObserveOptions;
use crate::events::sender;
use crate::machine::context::TeamContext;
use crate::machine::local::supervisor;
use crate::model::outbox::PendingEvent;
use crate::model::pane::Helper;
use crate::model::record::LaunchFlags;
use crate::model::team::Team;
use crate::model::team_info::{HostInfo, TeamInfo};
use crate::plan::verdict::Finding;
use crate::plan::{Kill, Request};
use crate::store::TeamDir;
use crate::sys::process::family;
use crate::worktree::remove::Tidied;

pub struct Options {
    pub force: bool,
    pub dry_run: bool,
    /// Hosts to forget without clearing them.
    pub abandon: Vec<HostName>,
    pub patience: WaitPolicy,
}

pub struct Closed {
    pub ctx: TeamContext,
    /// What the first pass found to close.
    pub kills: Vec<Kill>,
    pub swept: Vec<Helper>,
    pub trees: Vec<Tidied>,
    /// Events that have not reached their webhooks.
    pub unsent: Vec<PendingEvent>,
    /// Why each host that was missed could not be reached.
    pub faults: Vec<Error>,
    /// `None` for a dry run.
    pub outcome: Option<Outcome>,
}

/// `None` if the team was not up.
pub fn down(target: &Target, options: &Options, watcher: &mut dyn Watcher) -> Result<Option<Closed>> {
    let dir = TeamDir::of(&target.name)?;
    if !dir.path().exists() && target.find(watcher)?.info.is_none() {
        return Ok(None);
    }
    let info = TeamInfo::read(&dir)?.filter(|info| info.up);
    let is_awaited = |(name, host_info): &(&HostName, &HostInfo)| host_info.is_used && !options.abandon.contains(name);
    crate::machine::hosts::connect(
        info.iter().flat_map(|info| &info.hosts).filter(is_awaited).map(|(name, host_info)| (name, &host_info.host)),
    );
    let lock = if options.dry_run { None } else { Some(dir.lock()?) };
    let Some(Opened { mut ctx, team, listing }) = target.open(lock.as_ref(), watcher)? else { return Ok(None) };
    let nobody = Arc::new(Team {
        kinds: team.kinds.clone(),
        sweep: team.sweep.clone(),
        socket: team.socket.clone(),
        webhooks: team.webhooks.clone(),
        ..Team::empty(team.name.clone(), team.manifest.clone())
    });
    ctx.info.abandon(&options.abandon)?;
    super::hosts::warn_of_abandoned(&options.abandon, watcher);
    ctx.info.add_hosts(&nobody);
    let observe_options = ObserveOptions { is_detailed: true, is_dry: options.dry_run, only: None };
    let mut request = Request {
        flags: LaunchFlags { force: options.force, ..LaunchFlags::default() },
        closing: true,
        observe_options,
        ..Request::default()
    };
    let pass = Pass::take(&mut ctx, nobody, Some(listing), &request)?;
    request.observe_options.is_detailed = false;
    let is_open = |kill: &&Kill| {
        !pass
            .snapshot
            .agents
            .get(&kill.agent)
            .is_some_and(|observed| observed.history.record.dormant && observed.pane.is_none())
    };
    let (kills, swept) = (pass.plan.kills().filter(is_open).cloned().collect(), pass.plan.swept().cloned().collect());
    let Some(lock) = lock else {
        return Ok(Some(Closed {
            trees: worktrees::tidy(&ctx.dir, Some(&team), Some(&ctx.info.id), false)?,
            ctx,
            kills,
            swept,
            unsent: Vec::new(),
            faults: pass.snapshot.faults(),
            outcome: None,
        }));
    };

    supervisor::stop(&ctx.dir, &lock);
    ctx.ledger.is_optional = true;
    ctx.info.closing = true;
    let _ = ctx.info.write(&ctx.dir);
    let summary = summary::summarise(&ctx, &team, &pass.snapshot)?;
    ctx.ledger.store_summary(&summary)?;
    let mut run = Run::new(&mut ctx, request, options.patience, None);
    let mut outcome = run.converge(lock, pass, watcher)?;
    if !ctx.info.hosts.is_empty() {
        let _lock = ctx.dir.lock()?;
        if TeamInfo::read(&ctx.dir)?.is_some_and(|info| info.closing) {
            outcome.faults.extend(super::hosts::leave_unused(&mut ctx, &outcome.last.team, &outcome.last.snapshot)?);
        }
        super::hosts::add_way_out(&mut outcome);
    }
    let mut trees = Vec::new();
    if outcome.exit() == Exit::Done {
        summary::announce_finish(&ctx, &team, &summary)?;
        sender::last_attempt(&ctx).err().into_iter().for_each(|error| watcher.warn(&error.message));
        trees = finish(&mut ctx, &team, outcome.last.snapshot.here.server)?;
    } else if outcome.last.verdicts.iter().any(|verdict| verdict.finding != Finding::Unreachable) {
        // What was held back goes on as a team. If only a host was missed, the team stays on its way down.
        let lock = ctx.dir.lock()?;
        ctx.info.closing = false;
        if TeamInfo::read(&ctx.dir)?.is_some_and(|info| info.up && info.closing)
            && ctx.info.write(&ctx.dir).is_ok()
            && team.is_supervised()
        {
            supervisor::ensure(&ctx, &lock)?;
        }
    }
    Ok(Some(Closed {
        faults: outcome.faults.clone(),
        unsent: ctx.ledger.unsent()?,
        ctx,
        kills,
        swept,
        trees,
        outcome: Some(outcome),
    }))
}

fn finish(ctx: &mut TeamContext, team: &Team, server: Option<i32>) -> Result<Vec<Tidied>> {
    let lock = ctx.dir.lock()?;
    let listing = ctx.tmux.list()?;
    let is_another_team = TeamInfo::read(&ctx.dir)?.is_some_and(|info| {
        info.up && info.id != ctx.info.id && crate::machine::context::has_panes(&listing, &info.id)
    });
    if is_another_team || crate::machine::context::has_panes(&listing, &ctx.info.id) {
        return Err(
            Error::failed(format!("team {} was applied again while it went down", ctx.info.name)).of(Class::Conflict)
        );
    }
    // This finds what no record tells of, such as the strays of a launch from before a lost ledger.
    supervisor::stop(&ctx.dir, &lock);
    let ended = end_strays(&ctx.info.id, server);
    summary::remove_secrets(&ctx.dir, &ctx.info, &ctx.ledger).and(ended)?;
    ctx.info = TeamInfo { up: false, closing: false, server: None, overrides: Default::default(), ..ctx.info.clone() };
    ctx.info.write(&ctx.dir)?;
    worktrees::tidy(&ctx.dir, Some(team), Some(&ctx.info.id), true)
}

pub fn end_strays(team: &TeamId, server: Option<i32>) -> Result<()> {
    let pids = list(family::end_marked(format!("{team}/"), server)?.iter().map(|member| member.pid));
    let error =
        || Error::failed(format!("the team's processes {pids} outlived KILL")).hint("run `ensemble down` again");
    if pids.is_empty() { Ok(()) } else { Err(error()) }
}
