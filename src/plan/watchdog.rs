//! Nudges for an agent that is quiet and not done, and the team's time limit. Only the supervisor acts on these.

use std::time::Duration;

use super::work::stopped_by;
use super::{Inputs, Step};
use crate::base::time::Time;
use crate::model::phase_progress::PhaseState;
use crate::model::snapshot::{Activity, ObservedAgent, Presence, Snapshot};
use crate::model::team::Team;

/// In a run, how long the whole team is quiet before a reminder, unless the manifest says otherwise.
const RUN_QUIET: Duration = Duration::from_secs(15);
const DEFAULT_NUDGES: u32 = 3;

/// When `max_duration` is over.
pub fn deadline(team: &Team, snapshot: &Snapshot) -> Option<Time> {
    Some(snapshot.began? + team.watchdog.max_duration?)
}

pub fn is_out_of_time(team: &Team, snapshot: &Snapshot, now: Time) -> bool {
    deadline(team, snapshot).is_some_and(|deadline| now >= deadline)
}

pub fn watches_for_quiet(team: &Team, snapshot: &Snapshot) -> bool {
    team.watchdog.nudge_after.is_some() || snapshot.is_run
}

/// Since when it has been ready, with nothing on its way to it.
fn quiet_since(observed: &ObservedAgent) -> Option<Time> {
    let is_quiet = observed.presence == Presence::Running(Activity::Ready)
        && observed.pause.is_none()
        && observed.halt().is_none()
        && !observed.has_background_job
        && !observed.has_open_prompt();
    let launch = observed.launch().filter(|_| is_quiet)?;
    let sent = observed.history.sent().map(|sent| sent.progress.entered_at.max(sent.progress.pasted_at));
    let spoke = observed.last_entry_time();
    let lost = &observed.history.record.lost_time;
    // The end of a pause may not be on record yet.
    let freed = (!lost.is_open()).then(|| lost.last_end())?;
    [launch.ready_at, launch.busy_at, sent, spoke, freed, Some(observed.mail.spoke_at)].into_iter().flatten().max()
}

/// Since when no agent has worked. One that waits for a colleague has not stalled.
pub(super) fn team_quiet_since(team: &Team, snapshot: &Snapshot) -> Option<Time> {
    let agents = snapshot.agents.values().filter(|observed| {
        observed.kind.is_some() && (observed.is_running() || observed.presence == Presence::Unknown)
    });
    let mut may_work = agents.filter(|observed| {
        observed.presence != Presence::Running(Activity::Plain) && stopped_by(team, snapshot, observed).is_none()
    });
    may_work.try_fold(Time(0), |latest, observed| Some(latest.max(quiet_since(observed)?)))
}

pub(super) fn step(inputs: &Inputs<'_>, observed: &ObservedAgent) -> Option<Step> {
    let (watchdog, is_run) = (&inputs.team.watchdog, inputs.snapshot.is_run);
    let record = &observed.history.record;
    let is_in_queue = inputs.team.is_in_queue(&observed.name);
    let done =
        if is_run || is_in_queue || inputs.phase_progress.is_some() { observed.result() } else { observed.done() };
    if !inputs.intent.is_supervisor() || done.is_some() || record.stalled || inputs.is_stopping(observed) {
        return None;
    }
    // With phases, a `done` is expected only of those that the phase waits for.
    if !is_in_queue
        && inputs.phase_progress.is_some_and(|phase_progress| {
            *phase_progress.state() != PhaseState::Open
                || phase_progress.since == inputs.now
                || !inputs.team.is_in(&phase_progress.phase, &observed.name)
        })
    {
        return None;
    }
    let record_of_backlog = inputs.snapshot.backlog.as_ref().map(|backlog| inputs.backlog.record_of(backlog));
    if is_in_queue && !record_of_backlog.is_some_and(|backlog| backlog.awaits_answer_of(&observed.name)) {
        return None;
    }
    let own = quiet_since(observed)?.max(inputs.phase_progress.map_or(Time(0), |phase_progress| phase_progress.since));
    let (since, after) = match watchdog.nudge_after {
        Some(after) => (own, after),
        None if is_in_queue && is_run => (own, RUN_QUIET),
        None => (inputs.quiet_since.filter(|_| is_run)?, RUN_QUIET),
    };
    let most = watchdog.max_nudges.unwrap_or(if is_run { 1 } else { DEFAULT_NUDGES });
    (inputs.now.since(since) >= after).then_some(if record.nudges < most { Step::Nudge } else { Step::Stall })
}
