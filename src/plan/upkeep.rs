//! What happens with no command running: whether the supervisor is needed, and the budget for automatic restarts.

use std::time::Duration;

use super::verdict::{Finding, Standing, Verdict};
use super::{Plan, Wait, phases, watchdog};
use crate::base::time::Time;
use crate::observe::{Life, Seen, Snapshot};
use crate::state::course::PhaseState;
use crate::team::{Restart, Team};

/// A launch that lived this long ends a run of crashes.
const HEALTHY: Duration = Duration::from_secs(10);
const FIRST_BACKOFF: Duration = Duration::from_millis(250);
pub const MOST_IN_A_ROW: u32 = 5;
pub const MOST_IN_AN_HOUR: usize = 20;
pub const HOUR: Duration = Duration::from_secs(3600);

/// The closest attention that anything in the team needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    Screens,
    At(Time),
    Exits,
}

pub fn need(team: &Team, snapshot: &Snapshot, plan: &Plan, verdicts: &[Verdict]) -> Option<Need> {
    let launches = plan
        .launches()
        .filter_map(|launch| if let Some(Wait::Backoff(time)) = launch.wait { Some(Need::At(time)) } else { None });
    let waits = verdicts.iter().filter(|verdict| {
        matches!(verdict.finding, Finding::After(_, Standing::Pending | Standing::Stuck) | Finding::AwaitsAnswer)
    });
    let of_agent = |seen: &Seen| {
        let is_watched = team.has_listeners()
            || (watchdog::watches_for_quiet(team, snapshot) && seen.done().is_none() && !seen.history.record.stalled);
        let is_on_its_way =
            seen.history.has_open_delivery() || (seen.kind.is_some() && (is_watched || seen.mail.waiting > 0));
        // Its first `ready` tells a later draft from a start, and a resume may have to fall back on a fresh start.
        let is_starting = seen.kind.is_some() && !seen.was_ready();
        let has_policy = team.agents.get(&seen.name).is_some_and(|agent| agent.conduct.restart != Restart::Never);
        // These change, choose or damage their conversation by themselves, which shows only while they run.
        let may_move = seen.kind.as_ref().is_some_and(|kind| kind.program.is_some());
        // Without a transcript, only a look at the end of this turn tells it from a later one.
        let is_winding_up = seen.done().is_some() && seen.may_be_in_turn() && seen.last_entry.is_none();
        (is_on_its_way || is_starting || is_winding_up)
            .then_some(Need::Screens)
            .or((has_policy || may_move || team.has_listeners()).then_some(Need::Exits))
    };
    let agents = snapshot.agents.values().filter(|seen| seen.is_running()).filter_map(of_agent);
    let course =
        snapshot.course_now().filter(|course| course.is_moving() && !team.phases.is_empty()).map(|course| match course
            .state
        {
            PhaseState::Checking(_) => Need::Screens,
            _ => phases::deadline(team, course).map_or(Need::Exits, Need::At),
        });
    // A host cannot call, so its messages and its agents' ends are known only by asking.
    let abroad = snapshot.all().find(|seen| seen.host.is_some() && (seen.is_running() || seen.life == Life::Unknown));
    launches
        .chain(abroad.map(|_| Need::Screens))
        .chain(course)
        .chain(waits.map(|_| Need::Screens))
        .chain(agents)
        .chain(watchdog::deadline(team, snapshot).map(Need::At))
        .min()
}

/// How many automatic restarts in a row have led to no healthy launch.
pub fn streak(seen: &Seen, now: Time) -> u32 {
    let lived = seen.launch().map(|launch| launch.ended.map_or(now, |(_, at)| at).since(launch.at));
    if seen.was_ready() && lived >= Some(HEALTHY) { 0 } else { seen.history.record.streak }
}

/// What an automatic restart must wait for.
pub fn budget(seen: &Seen, now: Time) -> Option<Wait> {
    let streak = streak(seen, now);
    let this_hour = seen.history.record.automatic.iter().filter(|&&at| now.since(at) < HOUR).count();
    if seen.history.record.gave_up || streak >= MOST_IN_A_ROW || this_hour >= MOST_IN_AN_HOUR {
        return Some(Wait::GaveUp);
    }
    // One that never got ready waits even the first time, so that the `apply` that started it sees how it died.
    let pause = if streak == 0 && seen.was_ready() { Duration::ZERO } else { FIRST_BACKOFF * (1 << streak) };
    let due = seen.launch().map(|launch| launch.ended.map_or(launch.at, |(_, at)| at) + pause)?;
    (now < due).then_some(Wait::Backoff(due))
}
