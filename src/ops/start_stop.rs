//! `stop`, `start` and `restart`: runs the engine with an intent for the named agents.

use std::collections::BTreeMap;

use super::Watcher;
use super::apply::Proposal;
use super::select::{self, Opened, Target};
use super::status::{Detail, look};
use crate::base::error::{Error, Exit, Result};
use crate::base::names::AgentName;
use crate::engine::Pass;
use crate::engine::converge::{Converge, Outcome, WaitPolicy};
use crate::machine::context::TeamContext;
use crate::model::launch::LaunchFlags;
use crate::model::record::History;
use crate::model::team::Team;
use crate::plan::{Action, Ask, Intent, Scope};

pub struct Options {
    pub ask: Ask,
    pub flags: LaunchFlags,
    /// After a stop, drop the agent's conversation from the team.
    pub forget: bool,
    pub wait_policy: WaitPolicy,
}

pub struct Changed {
    pub ctx: TeamContext,
    /// Only the launches and kills that were asked for.
    pub proposal: Proposal,
    pub outcome: Outcome,
}

/// Each of `who` is an agent, a counted group or `all`.
pub fn steer(target: &Target, who: &[&str], options: &Options, watcher: &mut dyn Watcher) -> Result<Changed> {
    let (lock, Opened { mut ctx, team, listing }) = target.lock(watcher)?;
    let (agents, intent) = request(&ctx, &team, who, options)?;
    if options.ask != Ask::Stop {
        super::apply::correct_unexpanded_values(&ctx, &team)?;
    }
    let mut pass = Pass::take(&mut ctx, team, Some(listing), &intent)?;
    // One that an `apply` has yet to launch has no record to be marked as stopped.
    let unknown: Vec<_> = agents.iter().filter(|name| !pass.snapshot.agents.contains_key(*name)).collect();
    if options.ask == Ask::Stop && !unknown.is_empty() {
        let empty = History::default();
        ctx.ledger.save(unknown.into_iter().map(|name| (name, &empty)))?;
        pass = Pass::take(&mut ctx, pass.team, None, &intent)?;
    }
    let proposal = proposal_for(&agents, &pass, &ctx);
    if !proposal.plan.actions.is_empty() {
        watcher.planned(&proposal);
    }
    let outcome =
        Converge::new(options.wait_policy, Some(agents.clone()), watcher).run(&mut ctx, intent, Some(lock), pass)?;

    if options.forget && outcome.exit() == Exit::Done {
        let _lock = ctx.dir.lock()?;
        let mut histories = ctx.ledger.histories()?;
        histories.retain(|name, history| {
            agents.contains(name) && (history.record.is_stopped() || history.record.is_retired())
        });
        for history in histories.values_mut() {
            history.record.conversation = None;
            history.retire(|_| true);
        }
        ctx.ledger.save(&histories)?;
    }
    Ok(Changed { ctx, proposal, outcome })
}

/// What `steer` would do.
pub fn dry_run(target: &Target, who: &[&str], options: &Options, watcher: &mut dyn Watcher) -> Result<Proposal> {
    let (mut ctx, pass) = look(target, Detail::States, watcher)?.ok_or_else(|| target.not_running())?;
    let (agents, mut intent) = request(&ctx, &pass.team, who, options)?;
    intent.observe_options.is_dry = true;
    let pass = Pass::take(&mut ctx, pass.team, None, &intent)?;
    Ok(proposal_for(&agents, &pass, &ctx))
}

/// The agents that are meant and have a place in the current phase, and the intent for them.
fn request(ctx: &TeamContext, team: &Team, who: &[&str], options: &Options) -> Result<(Vec<AgentName>, Intent)> {
    let histories = ctx.ledger.histories()?;
    let phase = ctx.ledger.phase_progress()?.filter(|progress| !progress.is_lost()).map(|progress| progress.phase);
    let agents = select::all_of(who, |name| {
        let (dormant, agents): (Vec<_>, Vec<_>) = named(team, &histories, name, options.ask)?
            .into_iter()
            .partition(|name| team.is_dormant(phase.as_deref(), name));
        match dormant.first().zip(phase.as_ref()) {
            Some((name, phase)) if agents.is_empty() && options.ask != Ask::Stop => {
                Err(Error::usage(format!("{name} has no place in phase {phase}"))
                    .hint("`ensemble phase NAME` moves the team"))
            }
            _ => Ok(agents),
        }
    })?;
    let replacing = histories.values().filter_map(|history| Some(history.record.launch.as_ref()?.id.clone())).collect();
    let asked = agents.iter().map(|name| (name.clone(), options.ask)).collect();
    Ok((agents, Intent { scope: Scope::Requested, flags: options.flags, asked, replacing, ..Intent::default() }))
}

fn named(team: &Team, histories: &BTreeMap<AgentName, History>, who: &str, ask: Ask) -> Result<Vec<AgentName>> {
    if who == "all" {
        let adopted = histories.iter().filter(|(_, history)| history.record.is_adopted() && ask == Ask::Stop);
        return Ok(team.agents.keys().chain(adopted.map(|(name, _)| name)).cloned().collect());
    }
    // One that was adopted, or whose kill was held back, is not in the stored team and can still be stopped.
    let undeclared = histories.get_key_value(who).filter(|(name, history)| {
        ask == Ask::Stop && !team.agents.contains_key(*name) && history.record.launch.is_some()
    });
    match undeclared {
        None if histories.get(who).is_some_and(|history| history.record.is_adopted()) => {
            Err(Error::usage(format!("{who} was adopted, and no applied manifest says how to start it"))
                .hint("declare it, then run `ensemble apply`"))
        }
        Some((name, _)) if team.named(who).is_empty() => Ok(vec![name.clone()]),
        _ => select::agents(team, who),
    }
}

fn proposal_for(agents: &[AgentName], pass: &Pass, ctx: &TeamContext) -> Proposal {
    let mut proposal = Proposal::of_stored(pass, &ctx.info);
    proposal.plan.actions.retain(|action| match action {
        Action::Launch(launch) => agents.contains(&launch.agent),
        Action::Kill(kill) => agents.contains(&kill.agent),
        _ => false,
    });
    proposal
}
