//! `report`: a record of a team's work, while it runs or afterwards.

use super::Watcher;
use super::select::Target;
use super::status::{Detail, look};
use crate::base::error::{Error, Result};
use crate::base::names::{AgentName, TeamName};
use crate::base::text::count;
use crate::base::time::Time;
use crate::machine::context::TeamContext;
use crate::machine::local::launch_folders;
use crate::model::agent_state::State;
use crate::model::message::Message;
use crate::model::outbox::PendingEvent;
use crate::model::phase_progress::PhaseProgress;
use crate::model::snapshot::{ObservedAgent, Presence, Snapshot};
use crate::model::summary::{AgentSummary, Outcome, PhaseSummary, Summary};
use crate::model::team::{Restart, Team};
use crate::model::team_info::TeamInfo;
use crate::model::usage::Amount;
use crate::store::{Ledger, TeamDir};

pub struct Report {
    pub team: TeamName,
    pub is_up: bool,
    pub summary: Summary,
    pub messages: Vec<Message>,
    pub unsent: Vec<PendingEvent>,
}

pub fn report(target: &Target, watcher: &mut dyn Watcher) -> Result<Report> {
    let (dir, info) = target.info()?;
    let ledger = Ledger::read_messages(&dir)?;
    let (summary, ledger) = match look(target, Detail::Activity, watcher)? {
        Some((ctx, pass)) => (Some(summarise(&ctx, &pass.team, &pass.snapshot)?), ctx.ledger),
        None => (ledger.summary()?.map(Summary::after_down), ledger),
    };
    let summary = summary.filter(|summary| summary.team_id == info.id).ok_or_else(|| {
        Error::failed(format!("team {} went down without a summary", info.name))
            .hint("`ensemble feed` has its messages")
    })?;
    let secrets = ledger.secrets().and_links();
    let (mut messages, mut since) = (Vec::new(), ledger.last_before(info.began)?);
    while let page = ledger.messages(since, 1000)?
        && let Some(last) = page.last()
    {
        since = last.id;
        messages.extend(page.into_iter().map(|message| Message { text: secrets.redact(&message.text), ..message }));
    }
    let unsent = ledger.unsent()?.into_iter().filter(|pending| pending.time >= info.began).collect();
    super::warn_of_damage(&ledger, watcher);
    Ok(Report { is_up: info.is_up(), team: info.name, summary, messages, unsent })
}

pub fn summarise(ctx: &TeamContext, team: &Team, snapshot: &Snapshot) -> Result<Summary> {
    let secrets = ctx.dir.secrets().and_links();
    let clean = |text: &str| secrets.redact(text);
    let earlier = ctx.ledger.summary()?.filter(|summary| summary.team_id == ctx.info.id);
    let of_agent = |name: &AgentName| {
        let (agent, observed) = (team.agents.get(name), snapshot.agents.get(name));
        // An earlier, incomplete `down` has already closed this agent.
        if observed.is_some_and(|observed| observed.history.record.is_retired())
            && let Some(known) = earlier.iter().flat_map(|summary| &summary.agents).find(|known| known.name == *name)
        {
            let mut known = known.clone();
            known.close();
            return Ok(known);
        }
        let observed = observed.filter(|observed| {
            observed.launch().is_some_and(|launch| observed.pane.is_some() || launch.at >= ctx.info.began)
        });
        let done = observed
            .and_then(|observed| observed.mail.done)
            .map(|(id, _)| ctx.ledger.message(id))
            .transpose()?
            .flatten();
        let result = done.map(|done| clean(&done.text));
        let (outcome, fault) =
            observed.map_or((Outcome::Stopped, None), |observed| outcome(observed, result.as_deref(), snapshot.now));
        let crashes = observed
            .filter(|_| agent.is_some_and(|agent| agent.conduct.restart == Restart::OnFailure))
            .map_or(0, |observed| observed.history.record.automatic.len());
        let fault = fault.or((crashes > 0).then(|| format!("it crashed and was restarted {}", count(crashes, "time"))));
        let consumption = snapshot.consumption(team, name);
        Ok(AgentSummary {
            name: name.clone(),
            kind: agent
                .map(|agent| &agent.spec.kind)
                .or(observed.and_then(|observed| Some(&observed.launch()?.kind)))
                .cloned()
                .flatten(),
            outcome,
            result,
            tokens: consumption.usage.map(Amount::with_cached),
            consumption,
            restarts: observed.map_or(0, |observed| observed.history.record.restarts),
            fault: fault.as_deref().map(clean),
        })
    };
    let phase_progress = ctx.ledger.phase_progress()?.filter(|phase_progress| phase_progress.team_id == *ctx.info.id);
    let phases = team.phases.iter().map(|(name, phase)| {
        let current = phase_progress.as_ref().filter(|phase_progress| phase_progress.phase == *name);
        PhaseSummary {
            name: name.clone(),
            agents: phase.agents.clone(),
            rounds: phase_progress
                .as_ref()
                .and_then(|phase_progress| phase_progress.rounds.get(name))
                .copied()
                .unwrap_or(0),
            state: current.map(|phase_progress| phase_progress.state_word().to_owned()),
            fault: current.and_then(PhaseProgress::halt_cause).map(clean),
        }
    });
    let declared = team.agents.iter().filter(|(_, agent)| !agent.is_view()).map(|(name, _)| name);
    let removed = snapshot
        .agents
        .values()
        .filter(|observed| observed.mail.done.is_some() && !team.agents.contains_key(&observed.name));
    let (log, tasks) = (&snapshot.usage, super::tasks::views(ctx, team, &secrets));
    Ok(Summary {
        team_id: ctx.info.id.clone(),
        task: team.values.get("task").map(|task| clean(task)),
        began: ctx.info.began,
        at: ctx.now(),
        phases: phases.collect(),
        usage: log.amount(None, &team.prices),
        task_usage: tasks
            .iter()
            .filter_map(|task| Some((task.id.clone(), log.of_task(&task.id, &team.prices)?)))
            .collect(),
        counted_from: Some(log.began),
        series: log.series(&team.prices, ctx.now()),
        tasks,
        agents: declared.chain(removed.map(|observed| &observed.name)).map(of_agent).collect::<Result<_>>()?,
    })
}

fn outcome(observed: &ObservedAgent, result: Option<&str>, now: Time) -> (Outcome, Option<String>) {
    let fault = |outcome: Outcome, cause: &str| (outcome, Some(cause.to_owned()));
    let done = if observed.history.record.is_dormant() { observed.mail.done } else { observed.result() };
    match (done, observed.state(now)) {
        (Some((_, false)), _) => (Outcome::Done, None),
        (Some((_, true)), _) => {
            fault(Outcome::Failed, result.filter(|text| !text.is_empty()).unwrap_or("it reported a failure"))
        }
        (_, State::Exited) if observed.has_exited_cleanly() && observed.kind.is_none() => (Outcome::Done, None),
        (_, State::Exited) if observed.has_exited_cleanly() => (Outcome::Unfinished, None),
        (_, State::Exited) => {
            let how = observed.ending().map_or("its pane is gone".to_owned(), |ending| format!("it {ending}"));
            fault(
                Outcome::Failed,
                &(how + if observed.history.record.has_given_up() { ", again and again" } else { "" }),
            )
        }
        _ if let Some(pause) = observed.pause.filter(|_| observed.held_up_since(now).is_some()) => {
            fault(Outcome::Blocked, &pause.to_string())
        }
        (_, State::Error) => {
            fault(Outcome::Failed, observed.refusal.as_ref().map_or("its turn failed", |refusal| &refusal.message))
        }
        (_, State::Blocked) => fault(Outcome::Blocked, "it is at a dialog or a question"),
        _ if observed.is_stalled() => fault(Outcome::Stalled, "it went quiet without `done`"),
        _ if observed.presence == Presence::Unknown => fault(Outcome::Unknown, "its host cannot be reached"),
        (_, State::Stopped) => (Outcome::Stopped, None),
        _ if observed.kind.is_none() => (Outcome::Running, None),
        _ => (Outcome::Unfinished, None),
    }
}

/// Removes the team's private variables, after taking them out of its messages.
pub fn remove_secrets(dir: &TeamDir, info: &TeamInfo, ledger: &Ledger) -> Result<()> {
    // They must go even if the ledger takes no writes.
    let _ = ledger.last_before(info.began).and_then(|since| ledger.redact_for_good(since));
    dir.remove_secrets()?;
    launch_folders::remove_all(dir)
}
