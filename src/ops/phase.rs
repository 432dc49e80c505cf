//! `phase`: where a team is in its phases, and moving it by hand.

use super::Watcher;
use super::apply::Proposal;
use super::select::{Opened, Target};
use super::status::{Detail, look};
use crate::base::error::{Class, Error, Exit, Result};
use crate::base::text::{list, suggestion};
use crate::engine::converge::{Converge, Outcome, WaitPolicy};
use crate::engine::{Pass, revive_supervisor};
use crate::machine::context::TeamContext;
use crate::model::phase_progress::{PhaseProgress, PhaseState};
use crate::plan::{Intent, Move, Wait, Why};
use crate::store::Ledger;

pub struct Options<'a> {
    /// A phase's name, or `next`.
    pub to: &'a str,
    /// The entry that the caller has seen. If the team has left it, nothing is done.
    pub from: Option<u32>,
    pub dry_run: bool,
    pub force: bool,
    pub wait_policy: WaitPolicy,
}

fn phase_progress_of(pass: &Pass) -> Result<PhaseProgress> {
    let phase_progress =
        pass.snapshot.current_phase().filter(|phase_progress| pass.team.phases.contains_key(&phase_progress.phase));
    phase_progress.cloned().ok_or_else(|| {
        Error::usage(format!("team {} has no phases", pass.team.name))
            .hint("add [[phases]] to its manifest, then run `ensemble apply`")
    })
}

pub fn show(target: &Target, watcher: &mut dyn Watcher) -> Result<(Pass, PhaseProgress)> {
    let (ctx, pass) = look(target, Detail::States, watcher)?.ok_or_else(|| target.not_running())?;
    revive_supervisor(&ctx, &pass);
    phase_progress_of(&pass).map(|phase_progress| (pass, phase_progress))
}

/// There is no outcome of a dry run.
pub fn go(
    target: &Target,
    options: &Options<'_>,
    watcher: &mut dyn Watcher,
) -> Result<(TeamContext, Proposal, Option<Outcome>)> {
    // Read before the wait for the lock, during which the supervisor may move the team on.
    let seen = Ledger::read(&target.dir()?).and_then(|ledger| ledger.phase_progress()).ok().flatten();
    let (lock, Opened { mut ctx, team, listing }) = target.lock(watcher)?;
    let mut intent = Intent::requested();
    let phase_progress = phase_progress_of(&Pass::take(&mut ctx, team.clone(), Some(listing.clone()), &intent)?)?;
    if (options.to == "next" || options.from.is_some())
        && let Some(seen) = seen
        && (&seen.team_id, options.from.unwrap_or(seen.serial)) != (&phase_progress.team_id, phase_progress.serial)
    {
        return Err(Error::failed(format!(
            "team {} has moved on from phase {} meanwhile, and is in {}",
            team.name, seen.phase, phase_progress.phase
        ))
        .hint("nothing was changed; run the command again to leave that phase too")
        .with_exit(Exit::Unproven)
        .of(Class::Conflict));
    }
    let to = match options.to {
        "next" if *phase_progress.state() == PhaseState::Complete => {
            return Err(Error::usage(format!("team {} is through its last phase", team.name))
                .hint("name a phase to go back to"));
        }
        "next" => team.phase_after(&phase_progress.phase),
        name if team.phases.contains_key(name) => Some(name),
        name => {
            let hint = suggestion(name, team.phases.keys().map(String::as_str))
                .unwrap_or(format!("its phases: {}", list(team.phases.keys())));
            return Err(Error::usage(format!("team {} has no phase `{name}`", team.name)).hint(hint));
        }
    };
    let mut take = |closes_at_once: bool| {
        intent.moves = Some(Move { from: phase_progress.serial, to: to.map(str::to_owned), closes_at_once });
        Pass::take(&mut ctx, team.clone(), Some(listing.clone()), &intent)
    };
    let mut pass = take(options.force)?;
    if !options.dry_run {
        let held = pass.plan.kills().find_map(|kill| {
            if let (Why::Phase, Some(Wait::Held(hold))) = (kill.why, &kill.wait) {
                Some((&kill.agent, hold))
            } else {
                None
            }
        });
        if let Some((agent, hold)) = held {
            return Err(Error::failed(format!(
                "the team stays in phase {}: {agent} would be closed, and {}",
                phase_progress.phase, hold
            ))
            .hint("run the command again when it is free, or pass --force")
            .with_exit(Exit::Unproven));
        }
        pass = take(true)?;
    }
    let proposal = Proposal::of_stored(&pass, &ctx.info);
    if options.dry_run {
        return Ok((ctx, proposal, None));
    }
    watcher.planned(&proposal);
    let focus = to.and_then(|phase| team.phases.get(phase)).map(|phase| phase.agents.clone()).unwrap_or_default();
    let outcome = Converge::new(options.wait_policy, Some(focus), watcher).run(&mut ctx, intent, Some(lock), pass)?;
    Ok((ctx, proposal, Some(outcome)))
}
