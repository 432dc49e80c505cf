//! Counts what an agent has used since its meter was stored.

use std::time::Duration;

use super::Facts;
use crate::base::time::Time;
use crate::model::snapshot::ObservedAgent;
use crate::model::usage::meter::{CostReport, Followed, Meter, Reading, Spend, Tally};
use crate::model::usage::{Usage, Usd};

/// How long after it is ready a program is given to run its status line. Until then, it is not known how to price its tokens.
const REPORT_WAIT: Duration = Duration::from_secs(3);

/// `began` is the team's last fresh start.
pub fn read(
    observed: &ObservedAgent,
    known: Option<&Meter>,
    began: Time,
    facts: &dyn Facts,
    now: Time,
) -> Option<Reading> {
    let (program, launch) = (observed.program()?, observed.launch()?);
    let home = launch.program_home.as_ref()?;
    if observed.history.record.is_retired() && observed.pane.is_none() {
        return None;
    }
    let mut reading = Reading { meter: known.cloned().unwrap_or_default(), spends: Vec::new() };
    let report = facts.cost_report(&launch.id);
    if report == CostReport::Silent
        && observed.is_running()
        && launch.ready_at.is_none_or(|at| now.since(at) < REPORT_WAIT)
    {
        return Some(reading);
    }
    let count = |reading: &mut Reading, index: usize| {
        let Some(conversation) = reading.meter.conversations.get_mut(index) else { return };
        reading.spends.extend(facts.transcripts(conversation.program).count(home, conversation, now));
    };
    let is_current = |conversation: &Followed| conversation.own().map(|own| &own.file) == observed.transcript();
    let (has_cost, window) = if let CostReport::Given { window, .. } = report { (true, window) } else { (false, None) };
    for index in 0..reading.meter.conversations.len() {
        let conversation = &mut reading.meter.conversations[index];
        // A launch's folder is removed once it has ended.
        if is_current(conversation) && (has_cost || observed.is_running()) {
            conversation.has_cost = has_cost;
        }
        count(&mut reading, index);
    }
    note_answer(&mut reading.meter);
    let conversations = &mut reading.meter.conversations;
    match (observed.transcript(), conversations.iter().position(is_current)) {
        (_, Some(index)) => conversations[index..].rotate_left(1),
        (Some(file), None) => {
            let floor = reading.meter.counted_until.max(began).min(now);
            conversations.drain(..conversations.len().saturating_sub(1));
            conversations.push(Followed { program, files: vec![Tally::new(file.clone())], floor, has_cost });
            let index = conversations.len() - 1;
            count(&mut reading, index);
        }
        (None, None) => {}
    }
    note_answer(&mut reading.meter);
    if let Some(current) = reading.meter.conversations.last_mut().filter(|last| is_current(last))
        && let Some(own) = current.files.first_mut()
    {
        own.window = window.or(own.window);
    }
    if let CostReport::Given { usd, .. } = report {
        let counted = reading.meter.reported.take().filter(|(id, _)| *id == launch.id).map_or(Usd(0), |(_, usd)| usd);
        if usd > counted {
            reading.spends.push(Spend { at: now, usage: Usage { usd: Usd(usd.0 - counted.0), ..Usage::default() } });
        }
        reading.meter.reported = Some((launch.id.clone(), usd.max(counted)));
    }
    Some(reading)
}

fn note_answer(meter: &mut Meter) {
    let newest = meter.conversations.iter().rev().find_map(|conversation| Some(conversation.own()?.last.as_ref()?.at));
    meter.answered_at = newest.or(meter.answered_at);
    meter.counted_until = meter.counted_until.max(newest.unwrap_or_default());
}
