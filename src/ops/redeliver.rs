//! `redeliver`: the only way that a brief is sent a second time.

use super::Watcher;
use super::select::{self, Opened, Target};
use crate::base::error::{Error, Result};
use crate::base::names::Token;
use crate::engine::Pass;
use crate::engine::converge::{Converge, Outcome, WaitPolicy};
use crate::machine::context::TeamContext;
use crate::model::delivery::{Stage, brief_hash};
use crate::model::snapshot::{Activity, ObservedAgent, Presence};
use crate::plan::Intent;
use crate::store::Lock;

/// Each of `who` is an agent, a counted group, or `all` for those whose briefs are unproven.
pub fn redeliver(
    target: &Target,
    who: &[&str],
    wait_policy: WaitPolicy,
    watcher: &mut dyn Watcher,
) -> Result<(TeamContext, Outcome)> {
    let (lock, Opened { mut ctx, team, listing }) = target.lock(watcher)?;
    let pass = Pass::take(&mut ctx, team, Some(listing), &Intent::requested())?;
    under_lock((ctx, lock), pass, who, wait_policy, watcher)
}

/// The same, from a pass that was taken under this lock.
pub fn under_lock(
    (mut ctx, lock): (TeamContext, Lock),
    Pass { team, mut snapshot, .. }: Pass,
    who: &[&str],
    wait_policy: WaitPolicy,
    watcher: &mut dyn Watcher,
) -> Result<(TeamContext, Outcome)> {
    let intent = Intent::requested();
    let is_unproven = |observed: &ObservedAgent| {
        observed.history.queued_brief().is_some()
            || observed.history.brief().is_none_or(|sent| sent.stage() != Stage::Confirmed)
    };
    let agents = select::all_of(who, |name| match name {
        "all" => {
            let briefed = team.agents.iter().filter(|(_, agent)| agent.brief.is_some());
            Ok(briefed
                .map(|(name, _)| name)
                .filter(|&name| {
                    snapshot.agents.get(name).is_some_and(|observed| observed.is_running() && is_unproven(observed))
                })
                .cloned()
                .collect())
        }
        name => select::agents(&team, name),
    })?;
    for name in &agents {
        let brief = team.agents.get(name).and_then(|agent| agent.brief.as_ref());
        let brief = brief.ok_or_else(|| {
            Error::usage(format!("{name} has no brief"))
                .hint("give it a `kind` and a `prompt`, then run `ensemble apply`")
        })?;
        if let Some(fault) = snapshot.fault_of(name) {
            return Err(fault);
        }
        let observed = snapshot.agents.get_mut(name).filter(|observed| observed.is_running());
        send_again(
            observed
                .ok_or_else(|| Error::failed(format!("{name} is not running")).hint("`ensemble apply` starts it"))?,
            brief,
            &ctx,
        )?;
    }
    ctx.guard();
    ctx.ledger.save(snapshot.agents.values().map(|observed| (&observed.name, &observed.history)))?;

    let pass = Pass::take(&mut ctx, team, None, &intent)?;
    let outcome = Converge::new(wait_policy, Some(agents), watcher).run(&mut ctx, intent, Some(lock), pass)?;
    Ok((ctx, outcome))
}

fn send_again(observed: &mut ObservedAgent, brief: &str, ctx: &TeamContext) -> Result<()> {
    let is_in_box =
        observed.presence == Presence::Running(Activity::Draft { ours: true }) && !observed.holds_refused_text();
    if let Some(token) = observed.history.sent().map(|sent| sent.token.clone())
        && let Some(sent) = observed.history.delivery_mut(&token)
    {
        if !is_in_box {
            sent.stop_waiting();
        } else {
            sent.retry_enter(ctx.now());
            // The text is already in the input box, so only Enter is repeated.
            if sent.progress.brief == brief_hash(brief) {
                return Ok(());
            }
        }
    }
    observed.history.queue_brief(Token::random(ctx.dir.disk)?, brief);
    Ok(())
}
