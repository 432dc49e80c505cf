//! `report`: a record of a team's work, while it runs or afterwards.

use super::Watcher;
use super::select::Target;
use super::status::{Detail, look};
use crate::base::error::{Error, Result};
use crate::base::names::{AgentName, TeamName};
use crate::base::text::{count, one_line};
use crate::base::time::Time;
use crate::observe::{Life, Seen, Snapshot, State};
use crate::report;
use crate::site::Site;
use crate::state::environment::{Environments, redacted};
use crate::state::mail::Message;
use crate::state::outbox::Parcel;
use crate::state::summary::{AgentSummary, Outcome, PhaseSummary, Summary};
use crate::state::{Card, Ledger, TeamDir};
use crate::team::webhook::Topic;
use crate::team::{Restart, Team};
use crate::webhooks::{Event, announce};

/// Every text in it is redacted.
pub struct Report {
    pub team: TeamName,
    pub is_up: bool,
    pub summary: Summary,
    pub messages: Vec<Message>,
    pub unsent: Vec<Parcel>,
}

pub fn report(target: &Target, watcher: &mut dyn Watcher) -> Result<Report> {
    let (dir, card) = target.card()?;
    let ledger = Ledger::for_mail(&dir)?;
    let summary = match look(target, Detail::Activity, watcher)? {
        Some((site, pass)) => summarise(&site, &pass.team, &pass.snapshot)?,
        None => ledger.summary()?.filter(|summary| summary.life == card.id).ok_or_else(|| {
            Error::failed(format!("team {} went down without a summary", card.name))
                .hint("`ensemble feed` has its messages")
        })?,
    };
    let (secrets, mut redactions) = (Environments::read(&dir).secret_values(), ledger.redactions()?);
    let (mut messages, mut since) = (Vec::new(), ledger.last_before(card.began)?);
    while let page = ledger.messages(since, 1000)?
        && let Some(last) = page.last()
    {
        since = last.id;
        messages.extend(page.into_iter().map(|message| {
            let text = redactions.remove(&message.id).unwrap_or(message.text);
            Message { text: redacted(&text, &secrets), ..message }
        }));
    }
    let unsent = ledger.unsent()?.into_iter().filter(|parcel| parcel.time >= card.began).collect();
    Ok(Report { team: card.name, is_up: card.up, summary, messages, unsent })
}

pub fn summarise(site: &Site, team: &Team, snapshot: &Snapshot) -> Result<Summary> {
    let (secrets, redactions) = (Environments::read(&site.dir).secret_values(), site.ledger.redactions()?);
    let clean = |text: &str| redacted(text, &secrets);
    let earlier = site.ledger.summary()?.filter(|summary| summary.life == site.card.id);
    let of_agent = |name: &AgentName| {
        let (agent, seen) = (team.agents.get(name), snapshot.agents.get(name));
        // An earlier `down` has closed it, and not all of the others.
        if seen.is_some_and(|seen| seen.history.record.retired)
            && let Some(known) = earlier.iter().flat_map(|summary| &summary.agents).find(|known| known.name == *name)
        {
            return Ok(known.clone());
        }
        let seen =
            seen.filter(|seen| seen.launch().is_some_and(|launch| seen.pane.is_some() || launch.at >= site.card.began));
        let done = seen.and_then(|seen| seen.mail.done).map(|(id, _)| site.ledger.message(id)).transpose()?.flatten();
        let result = done.map(|done| clean(redactions.get(&done.id).unwrap_or(&done.text)));
        let (outcome, fault) = seen.map_or((Outcome::Stopped, None), |seen| outcome(seen, result.as_deref()));
        let crashes = seen
            .filter(|_| agent.is_some_and(|agent| agent.conduct.restart == Restart::OnFailure))
            .map_or(0, |seen| seen.history.record.automatic.len());
        let fault = fault.or((crashes > 0).then(|| format!("it crashed and was restarted {}", count(crashes, "time"))));
        Ok(AgentSummary {
            name: name.clone(),
            kind: agent
                .map(|agent| &agent.spec.kind)
                .or(seen.and_then(|seen| Some(&seen.launch()?.kind)))
                .cloned()
                .flatten(),
            outcome,
            result,
            tokens: seen.and_then(Seen::tokens),
            restarts: seen.map_or(0, |seen| seen.history.record.restarts),
            fault: fault.as_deref().map(clean),
        })
    };
    let course = site.ledger.course()?.filter(|course| course.life == *site.card.id);
    let phases = team.phases.iter().map(|(name, phase)| {
        let current = course.as_ref().filter(|course| course.phase == *name);
        PhaseSummary {
            name: name.clone(),
            agents: phase.agents.clone(),
            rounds: course.as_ref().and_then(|course| course.rounds.get(name)).copied().unwrap_or(0),
            state: current.map(|course| report::phase::state(course).to_owned()),
            fault: current.and_then(report::phase::cause).map(clean),
        }
    });
    let declared = team.agents.iter().filter(|(_, agent)| !agent.is_view()).map(|(name, _)| name);
    let removed =
        snapshot.agents.values().filter(|seen| seen.mail.done.is_some() && !team.agents.contains_key(&seen.name));
    Ok(Summary {
        life: site.card.id.clone(),
        task: team.values.get("task").map(|task| clean(task)),
        began: site.card.began,
        at: Time::now(),
        phases: phases.collect(),
        agents: declared.chain(removed.map(|seen| &seen.name)).map(of_agent).collect::<Result<_>>()?,
    })
}

fn outcome(seen: &Seen, result: Option<&str>) -> (Outcome, Option<String>) {
    let fault = |outcome: Outcome, cause: &str| (outcome, Some(cause.to_owned()));
    let done = if seen.history.record.dormant { seen.mail.done } else { seen.result() };
    match (done, seen.state(Time::now())) {
        (Some((_, false)), _) => (Outcome::Done, None),
        (Some((_, true)), _) => {
            fault(Outcome::Failed, result.filter(|text| !text.is_empty()).unwrap_or("it reported a failure"))
        }
        (_, State::Exited) if seen.is_finished() && seen.kind.is_none() => (Outcome::Done, None),
        (_, State::Exited) if seen.is_finished() => (Outcome::Unfinished, None),
        (_, State::Exited) => {
            let how = seen.ending().map_or("its pane is gone".to_owned(), |ending| format!("it {ending}"));
            fault(Outcome::Failed, &(how + if seen.history.record.gave_up { ", again and again" } else { "" }))
        }
        (_, State::Error) => {
            fault(Outcome::Failed, seen.refusal.as_ref().map_or("its turn failed", |refusal| &refusal.message))
        }
        (_, State::Blocked) => fault(Outcome::Blocked, "it is at a dialog or a question"),
        _ if seen.is_stalled() => fault(Outcome::Stalled, "it went quiet without `done`"),
        _ if seen.life == Life::Unknown => fault(Outcome::Unknown, "its host cannot be reached"),
        (_, State::Stopped) => (Outcome::Stopped, None),
        _ if seen.kind.is_none() => (Outcome::Running, None),
        _ => (Outcome::Unfinished, None),
    }
}

/// Once in a team's life.
pub fn announce_finish(site: &Site, team: &Team, summary: &Summary) -> Result<()> {
    let done = summary.agents.iter().filter(|agent| agent.outcome == Outcome::Done).count();
    let failures = summary.failures();
    let first = failures.first().map(|failure| format!(" ({})", one_line(failure, 200))).unwrap_or_default();
    let text = format!(
        "finished with {done} of {} done and {}{first}",
        count(summary.agents.len(), "agent"),
        count(failures.len(), "failure")
    );
    let details = serde_json::json!({"summary": report::summary::summary_json(summary)});
    announce(site, team, Event { topic: Topic::Finished, key: String::new(), text, details })
}

/// Removes the team's private variables, after noting where its messages quote them.
pub fn remove_secrets(dir: &TeamDir, card: &Card, ledger: &Ledger) -> Result<()> {
    // They must go even if the ledger takes no writes.
    let _ = ledger
        .last_before(card.began)
        .and_then(|since| ledger.store_redactions(since, &Environments::read(dir).secret_values()));
    dir.remove_secrets()
}
