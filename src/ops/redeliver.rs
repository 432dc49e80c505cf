//! `redeliver`: the only way that a brief is sent a second time.

use super::Watcher;
use super::select::{self, Opened, Target};
use crate::base::error::{Error, Result};
use crate::base::names::AgentName;
use crate::engine::converge::{Outcome, Pass, Run, WaitPolicy};
use crate::machine::context::TeamContext;
use crate::model::record::{Stage, brief_hash};
use crate::model::snapshot::{Activity, ObservedAgent, Presence};
use crate::plan::{Request, Scope};

/// `who` is an agent, a counted group, or `all` for those whose briefs are unproven.
pub fn redeliver(
    target: &Target,
    who: &str,
    patience: WaitPolicy,
    watcher: &mut dyn Watcher,
) -> Result<(TeamContext, Outcome)> {
    let (lock, Opened { mut ctx, team, listing }) = target.lock(watcher)?;
    let request = Request { scope: Scope::Requested, ..Request::default() };
    let mut snapshot = Pass::take(&mut ctx, team.clone(), Some(listing), &request)?.snapshot;

    let is_unproven = |observed: &ObservedAgent| {
        observed.history.queued_brief().is_some()
            || observed.history.brief().is_none_or(|sent| sent.stage() != Stage::Confirmed)
    };
    let agents: Vec<AgentName> = match who {
        "all" => {
            let briefed = team.agents.iter().filter(|(_, agent)| agent.brief.is_some());
            briefed
                .map(|(name, _)| name)
                .filter(|&name| {
                    snapshot.agents.get(name).is_some_and(|observed| observed.is_running() && is_unproven(observed))
                })
                .cloned()
                .collect()
        }
        name => select::agents(&team, name)?,
    };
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
        )?;
    }
    ctx.ledger.save(snapshot.agents.values().map(|observed| (&observed.name, &observed.history)))?;

    let pass = Pass::take(&mut ctx, team, None, &request)?;
    let mut run = Run::new(&mut ctx, request, patience, Some(agents));
    let outcome = run.converge(lock, pass, watcher)?;
    Ok((ctx, outcome))
}

fn send_again(observed: &mut ObservedAgent, brief: &str) -> Result<()> {
    let sent = observed.history.sent().map(|sent| (sent.token.clone(), sent.progress.brief == brief_hash(brief)));
    let in_box = observed.presence == Presence::Running(Activity::Draft { ours: true });
    if let Some(((token, is_current), history)) = sent.zip(Some(&mut observed.history))
        && let Some(progress) = history.progress_mut(&token)
    {
        if in_box {
            // The text is still in the input box, so only Enter is owed.
            (progress.stage, progress.enters_forgiven) = (Stage::Submitted, progress.enters);
            progress.entered_at = crate::base::time::Time::now();
            if is_current {
                return Ok(());
            }
        } else if matches!(progress.stage, Stage::Pasted | Stage::Submitted) {
            progress.stage = Stage::Uncertain;
        }
    }
    observed.history.queue_brief(brief)
}
