//! `down`: converge on a team with no agents, then make sure that nothing of it is left.

use std::sync::Arc;

use super::select::{Opened, Target};
use super::{Watcher, summary, worktrees};
use crate::base::error::{Error, Exit, Result};
use crate::base::names::HostName;
use crate::base::text::list;
use crate::engine::converge::{Converge, Outcome, WaitPolicy};
use crate::engine::{Pass, applied_again};
use crate::events::{Event, announce, sender};
use crate::machine::context::TeamContext;
use crate::model::backlog::job::{Job, TaskJob};
use crate::model::backlog::progress::TaskStage;
use crate::model::launch::LaunchFlags;
use crate::model::outbox::PendingEvent;
use crate::model::pane::Helper;
use crate::model::snapshot::ObserveOptions;
use crate::model::team::Team;
use crate::model::team_info::{TeamInfo, TeamState};
use crate::plan::verdict::Finding;
use crate::plan::{Intent, Kill};
use crate::store::TeamInfoFile;
use crate::worktree::remove::Removal;

pub struct Options {
    pub force: bool,
    pub dry_run: bool,
    /// Hosts to forget without cleaning them up.
    pub abandon: Vec<HostName>,
    pub wait_policy: WaitPolicy,
}

pub struct Closed {
    pub ctx: TeamContext,
    /// What the first pass found to close.
    pub kills: Vec<Kill>,
    pub swept: Vec<Helper>,
    pub worktrees: Vec<Removal>,
    /// Events that have not reached their webhooks.
    pub unsent: Vec<PendingEvent>,
    /// Why each host that was missed could not be reached.
    pub faults: Vec<Error>,
    /// `None` for a dry run.
    pub outcome: Option<Outcome>,
}

/// `None` if the team was not up.
pub fn down(target: &Target, options: &Options, watcher: &mut dyn Watcher) -> Result<Option<Closed>> {
    let dir = target.dir()?;
    if !dir.exists() && target.find(watcher)?.info.is_none() {
        return Ok(None);
    }
    if let Some(info) = TeamInfo::read(&dir)?.filter(TeamInfo::is_up) {
        target.machine.connect(&info.hosts_where(|name, host| host.is_used && !options.abandon.contains(name)));
    }
    // `down` needs only the panes' marks, so it goes on if the state folder cannot be written to.
    let (at_work, lock) =
        if options.dry_run { (None, None) } else { (dir.lock_closing().ok().flatten(), dir.lock_if_writable()?) };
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
    ctx.info.add_hosts(&nobody, &ctx.machine.host_name());
    let mut intent = Intent {
        flags: LaunchFlags { force: options.force, ..LaunchFlags::default() },
        closing: true,
        observe_options: ObserveOptions { is_detailed: true, is_dry: options.dry_run, only: None },
        ..Intent::default()
    };
    let pass = Pass::take(&mut ctx, nobody, Some(listing), &intent)?;
    intent.observe_options.is_detailed = false;
    let is_open = |kill: &&Kill| {
        !pass
            .snapshot
            .agents
            .get(&kill.agent)
            .is_some_and(|observed| observed.history.record.is_dormant() && observed.pane.is_none())
    };
    let (kills, swept) = (pass.plan.kills().filter(is_open).cloned().collect(), pass.plan.swept().cloned().collect());
    if options.dry_run {
        super::warn_of_damage(&ctx.ledger, watcher);
        let worktrees = worktrees::clean_up(ctx.machine, &ctx.dir, Some(&team), Some(&ctx.info.id), false)?;
        return Ok(Some(Closed {
            ctx,
            kills,
            swept,
            worktrees,
            unsent: Vec::new(),
            faults: pass.snapshot.faults(),
            outcome: None,
        }));
    }

    ctx.ledger.is_optional = true;
    ctx.guard();
    ctx.info.begin_closing();
    if ctx.info.write(&ctx.dir).is_err() {
        ctx.info.reopen();
    }
    let summary = summary::summarise(&ctx, &team, &pass.snapshot)?;
    ctx.ledger.store_summary(&summary)?;
    let mut outcome = Converge::new(options.wait_policy, None, watcher).run(&mut ctx, intent, lock, pass)?;
    if !ctx.info.hosts.is_empty() {
        if outcome.exit() == Exit::Done {
            bring_tasks_home(&ctx, &team, watcher)?;
        }
        let _lock = ctx.dir.lock()?;
        if TeamInfo::read(&ctx.dir)?.is_some_and(|info| info.is_closing()) {
            super::hosts::leave_unused(&mut ctx, &mut outcome, watcher)?;
        }
        super::hosts::add_way_out(&mut outcome);
    }
    let mut worktrees = Vec::new();
    if outcome.exit() == Exit::Done {
        announce(&ctx, &team, &Event::Finished(&summary.after_down()))?;
        if let Err(error) = sender::last_attempt(&ctx) {
            watcher.warn(&error.message);
        }
        worktrees = finish(&mut ctx, &team, outcome.last.snapshot.here.server, watcher)?;
        ctx.hand_over(false)?;
    } else {
        drop(at_work);
        let has_only_missed_hosts = outcome.last.verdicts.iter().all(|verdict| verdict.finding == Finding::Unreachable);
        leave_open(&mut ctx, has_only_missed_hosts)?;
    }
    let (faults, unsent) = (outcome.faults.clone(), ctx.ledger.unsent()?);
    super::warn_of_damage(&ctx.ledger, watcher);
    Ok(Some(Closed { ctx, kills, swept, worktrees, unsent, faults, outcome: Some(outcome) }))
}

/// Puts the work of the tasks that hosts have on their branches here.
fn bring_tasks_home(ctx: &TeamContext, team: &Team, watcher: &mut dyn Watcher) -> Result<()> {
    let record = ctx.dir.backlog()?.for_team(&ctx.info.id);
    let Some(branches) = &record.branches else { return Ok(()) };
    for (id, progress) in record.in_work() {
        let Some(worker) = progress.worker.as_ref().filter(|worker| worker.start.is_none()) else { continue };
        let landed = if let TaskStage::Ending(_, landed) = progress.stage() { landed.clone() } else { None };
        let job = Job::Task(id.clone(), worker.agent.clone(), TaskJob::Release { landed });
        if team.location_of(&worker.agent).is_some_and(|host| ctx.info.hosts.contains_key(&host))
            && let Err(error) = ctx.machine.run_job(ctx, team, branches, &job)
        {
            watcher.warn(&format!("the work on task {id} stays on its host: {error}"));
        }
    }
    Ok(())
}

/// Ends a `down` that is incomplete. Agents that were held back stay up as a team. If only a host was unreachable, the
/// team waits for another `down`.
fn leave_open(ctx: &mut TeamContext, has_only_missed_hosts: bool) -> Result<()> {
    let lock = ctx.dir.lock_if_writable()?;
    if let Some(mut info) = TeamInfo::read(&ctx.dir)?.filter(|info| info.id == ctx.info.id)
        && !ctx.dir.is_down_at_work()
    {
        if has_only_missed_hosts {
            info.await_hosts()
        } else {
            info.reopen()
        }
        // If this fails, the supervisor reopens the team.
        let _ = info.write(&ctx.dir);
        ctx.info = info;
    }
    drop(lock);
    ctx.hand_over(ctx.info.state() != TeamState::AwaitingHosts)
}

/// The lock is held throughout, since an `apply` must not start agents that would be taken for strays.
fn finish(ctx: &mut TeamContext, team: &Team, server: Option<i32>, watcher: &mut dyn Watcher) -> Result<Vec<Removal>> {
    let _lock = ctx.dir.lock_if_writable()?;
    let listing = ctx.machine.list_panes(&ctx.tmux, None)?;
    let is_applied_again =
        |info: &TeamInfo| info.is_up() && (info.id != ctx.info.id || (ctx.info.is_closing() && !info.is_closing()));
    if TeamInfo::read(&ctx.dir)?.as_ref().is_some_and(is_applied_again) || listing.has_panes_of(&ctx.info.id) {
        return Err(applied_again(&ctx.info.name));
    }
    // This also finds processes that have no record, such as those of a launch from before the ledger was lost.
    let survivors = ctx.machine.end_team_processes(ctx, server)?;
    let removed = summary::remove_secrets(&ctx.dir, &ctx.info, &ctx.ledger);
    if !survivors.is_empty() {
        let pids = list(survivors.iter().map(|member| member.pid));
        return Err(
            Error::failed(format!("the team's processes {pids} outlived KILL")).hint("run `ensemble down` again")
        );
    }
    ctx.info.finish_closing();
    if let Err(error) = removed.and_then(|()| ctx.info.write(&ctx.dir)) {
        watcher.warn(&format!(
            "{error}; nothing of the team runs, and `ensemble down` clears its state folder once that can be written to"
        ));
        return Ok(Vec::new());
    }
    worktrees::clean_up(ctx.machine, &ctx.dir, Some(team), Some(&ctx.info.id), true)
}
