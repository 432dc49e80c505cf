//! `redeliver`: the only way that a brief is sent a second time.

use super::Watcher;
use super::select::{self, Opened, Target};
use crate::base::error::{Error, Result};
use crate::base::names::AgentName;
use crate::converge::{Outcome, Pass, Patience, Run};
use crate::observe::{Activity, Life, Seen};
use crate::plan::{Request, Scope};
use crate::site::Site;
use crate::state::record::{Stage, brief_hash};

/// `who` is an agent, a counted group, or `all` for those whose briefs are unproven.
pub fn redeliver(target: &Target, who: &str, patience: Patience, watcher: &mut dyn Watcher) -> Result<(Site, Outcome)> {
    let (lock, Opened { mut site, team, listing }) = target.lock(watcher)?;
    let request = Request { scope: Scope::Upkeep, ..Request::default() };
    let mut snapshot = Pass::take(&mut site, team.clone(), Some(listing), &request)?.snapshot;

    let is_unproven = |seen: &Seen| {
        seen.history.queued_brief().is_some()
            || seen.history.brief().is_none_or(|sent| sent.stage() != Stage::Confirmed)
    };
    let agents: Vec<AgentName> = match who {
        "all" => {
            let briefed = team.agents.iter().filter(|(_, agent)| agent.brief.is_some());
            briefed
                .map(|(name, _)| name)
                .filter(|&name| snapshot.agents.get(name).is_some_and(|seen| seen.is_running() && is_unproven(seen)))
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
        let seen = snapshot.agents.get_mut(name).filter(|seen| seen.is_running());
        send_again(
            seen.ok_or_else(|| Error::failed(format!("{name} is not running")).hint("`ensemble apply` starts it"))?,
            brief,
        )?;
    }
    site.ledger.save(snapshot.agents.values().map(|seen| (&seen.name, &seen.history)))?;

    let pass = Pass::take(&mut site, team, None, &request)?;
    let mut run = Run::new(&mut site, request, patience, Some(agents));
    let outcome = run.converge(lock, pass, watcher)?;
    Ok((site, outcome))
}

fn send_again(seen: &mut Seen, brief: &str) -> Result<()> {
    let sent = seen.history.sent().map(|sent| (sent.token.clone(), sent.progress.brief == brief_hash(brief)));
    let in_box = seen.life == Life::Running(Activity::Draft { ours: true });
    if let Some(((token, is_current), history)) = sent.zip(Some(&mut seen.history))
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
    seen.history.queue_brief(brief)
}
