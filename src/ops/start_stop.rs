//! `stop`, `start` and `restart`: runs the engine with an intent for the named agents.

use super::Watcher;
use super::apply::Proposal;
use super::select::{self, Opened, Target};
use crate::base::error::{Error, Exit, Result};
use crate::engine::Pass;
use crate::engine::converge::{Converge, Outcome, WaitPolicy};
use crate::machine::context::TeamContext;
use crate::model::launch::LaunchFlags;
use crate::model::record::History;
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

/// `who` is an agent, a counted group or `all`.
pub fn steer(target: &Target, who: &str, options: &Options, watcher: &mut dyn Watcher) -> Result<Changed> {
    let (lock, Opened { mut ctx, team, listing }) = target.lock(watcher)?;
    let histories = ctx.ledger.histories()?;
    // One that was adopted, or whose kill was held back, is not in the stored team and can still be stopped.
    let undeclared = histories.get_key_value(who).filter(|(name, history)| {
        options.ask == Ask::Stop && !team.agents.contains_key(*name) && history.record.launch.is_some()
    });
    let agents = match undeclared {
        _ if who == "all" => {
            let adopted = histories
                .iter()
                .filter(|(_, history)| history.record.is_adopted() && options.ask == Ask::Stop)
                .map(|(name, _)| name);
            team.agents.keys().chain(adopted).cloned().collect()
        }
        None if histories.get(who).is_some_and(|history| history.record.is_adopted()) => {
            return Err(Error::usage(format!("{who} was adopted, and no applied manifest says how to start it"))
                .hint("declare it, then run `ensemble apply`"));
        }
        Some((name, _)) if team.named(who).is_empty() => vec![name.clone()],
        _ => select::agents(&team, who)?,
    };
    let phase_progress =
        ctx.ledger.phase_progress()?.filter(|progress| !progress.is_lost()).map(|progress| progress.phase);
    let (dormant, agents): (Vec<_>, Vec<_>) =
        agents.into_iter().partition(|name| team.is_dormant(phase_progress.as_deref(), name));
    if let Some(name) = dormant.first().filter(|_| agents.is_empty() && options.ask != Ask::Stop) {
        return Err(Error::usage(format!("{name} has no place in phase {}", phase_progress.unwrap_or_default()))
            .hint("`ensemble phase NAME` moves the team"));
    }
    if options.ask != Ask::Stop {
        super::apply::correct_unexpanded_values(&ctx, &team)?;
    }
    let replacing = histories.values().filter_map(|history| Some(history.record.launch.as_ref()?.id.clone())).collect();
    let asked = agents.iter().map(|name| (name.clone(), options.ask)).collect();
    let intent = Intent { scope: Scope::Requested, flags: options.flags, asked, replacing, ..Intent::default() };
    let mut pass = Pass::take(&mut ctx, team, Some(listing), &intent)?;
    // One that an `apply` has yet to launch has no record to be marked as stopped.
    let unknown: Vec<_> = agents.iter().filter(|name| !pass.snapshot.agents.contains_key(*name)).collect();
    if options.ask == Ask::Stop && !unknown.is_empty() {
        let empty = History::default();
        ctx.ledger.save(unknown.into_iter().map(|name| (name, &empty)))?;
        pass = Pass::take(&mut ctx, pass.team, None, &intent)?;
    }
    let mut proposal = Proposal::of_stored(&pass, &ctx.info);
    proposal.plan.actions.retain(|action| match action {
        Action::Launch(launch) => agents.contains(&launch.agent),
        Action::Kill(kill) => agents.contains(&kill.agent),
        _ => false,
    });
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
