//! When to look again, and the budget for automatic restarts.

use std::time::Duration;

use super::verdict::{Finding, Standing, Verdict};
pub use super::wake::Requeue;
use super::{Intent, Plan, Wait, delivery, limits, phases, watchdog};
use crate::base::time::Time;
use crate::model::agent_state::{RECENT, State};
use crate::model::hooks::Hooks;
use crate::model::phase_progress::{PhaseProgress, PhaseState};
use crate::model::snapshot::{ObservedAgent, Presence, Snapshot};
use crate::model::team::{Restart, Team};

/// A launch that lived this long ends a run of crashes.
const HEALTHY: Duration = Duration::from_secs(10);
/// While events are being posted, the sender is checked on this often.
const SENDER_CHECK: Duration = Duration::from_millis(500);
/// For this long after a hook, the screen and the program's files may not show the same yet.
const HOOK_LAG: Duration = Duration::from_secs(2);
/// The pauses between looks at an agent that rests and has no hooks. They grow with its rest.
const SHORTEST_LABEL_LAG: Duration = Duration::from_millis(250);
const LONGEST_LABEL_LAG: Duration = Duration::from_secs(5);
const FIRST_BACKOFF: Duration = Duration::from_millis(250);
const MOST_IN_A_ROW: u32 = 5;
const MOST_IN_AN_HOUR: usize = 20;
pub const HOUR: Duration = Duration::from_secs(3600);

/// The one answer to whether the team needs a supervisor, and what wakes that. `None` if nothing is pending.
pub fn requeue(team: &Team, snapshot: &Snapshot) -> Option<Requeue> {
    let intent = Intent::supervisor();
    let plan = super::plan(team, snapshot, snapshot.now, &intent);
    requeue_after(team, snapshot, &plan, &super::verdict::verdicts(team, snapshot, &plan, snapshot.now, &intent))
}

/// The same from a plan and verdicts that were made for the supervisor.
pub fn requeue_after(team: &Team, snapshot: &Snapshot, plan: &Plan, verdicts: &[Verdict]) -> Option<Requeue> {
    // Whoever has ended the tmux server does not want it back.
    if snapshot.here.server.is_none() && snapshot.hosts.is_empty() {
        return None;
    } else if plan.is_due() || !plan.preparations.is_empty() {
        return Some(Requeue::Now);
    } else if snapshot.agents.values().any(ObservedAgent::is_being_stopped) {
        return Some(Requeue::Screens);
    }
    let events = snapshot
        .next_event_at
        .map(|due| Requeue::At(if due > snapshot.now { due } else { snapshot.now + SENDER_CHECK }));
    let launches = plan.launches().filter_map(|launch| match launch.wait {
        Some(Wait::Backoff(time)) => Some(Requeue::At(time)),
        Some(Wait::Unreachable) => Some(Requeue::Screens),
        _ => None,
    });
    let waits = verdicts.iter().filter(|verdict| {
        matches!(verdict.finding, Finding::After(_, Standing::Pending | Standing::Stuck) | Finding::AwaitsAnswer)
    });
    let of_agent = |observed: &ObservedAgent| {
        let label = || for_label(observed, snapshot.now).filter(|_| team.grid.labels);
        if let Some(wake_up) = limits::wake_up(observed) {
            return label().into_iter().chain([wake_up]).min();
        }
        let is_watched = team.has_listeners()
            || (watchdog::watches_for_quiet(team, snapshot)
                && !team.is_in_queue(&observed.name)
                && observed.done().is_none()
                && !observed.history.record.stalled);
        let is_on_its_way = observed.history.has_open_delivery()
            || (observed.kind.is_some() && (is_watched || observed.mail.waiting > 0));
        // Its first `ready` tells a later draft from a start, and a resume may have to fall back on a fresh start.
        let is_starting = observed.kind.is_some() && !observed.was_ready();
        let has_policy = team.agents.get(&observed.name).is_some_and(|agent| agent.conduct.restart != Restart::Never);
        // These change, choose or damage their conversation by themselves, which shows only while they run.
        let may_move = observed.program().is_some();
        // Without a transcript, only observing the end of this turn tells it from a later one.
        let is_winding_up = observed.done().is_some() && observed.may_be_in_turn() && observed.last_entry.is_none();
        // Its `done` counts for the phase again once a later turn has ended.
        let holds_up_phase = snapshot.current_phase().is_some_and(PhaseProgress::is_moving)
            && observed.last_result().is_some()
            && observed.is_past_done();
        let is_to_clear =
            observed.holds_refused_text() && observed.history.sent().and_then(delivery::clear_at).is_some();
        // Only a stored gap tells a dialog from the next one that looks the same.
        let is_asking = observed.kind.is_some() && observed.state(snapshot.now) == State::Blocked;
        // No hook tells of each answer's tokens, nor of a limit in Codex or Gemini.
        let may_spend = (may_move && (observed.may_be_in_turn() || observed.has_background_job && team.has_budgets()))
            || observed.is_over_budget()
            || observed.goes_on_by_itself(team, snapshot.is_run);
        (is_on_its_way || is_to_clear || is_starting || is_winding_up || holds_up_phase || is_asking || may_spend)
            .then_some(Requeue::Screens)
            .or_else(label)
            .or((has_policy || may_move || team.has_listeners()).then_some(Requeue::Exits))
    };
    let agents = snapshot.agents.values().filter(|observed| observed.is_running()).filter_map(of_agent);
    let phase_progress = snapshot
        .current_phase()
        .filter(|phase_progress| phase_progress.is_moving() && !team.phases.is_empty())
        .map(|phase_progress| match phase_progress.state() {
            PhaseState::Checking(_) => Requeue::Screens,
            // Its clock stands still, and whatever ends that wakes the team.
            _ if snapshot.agents.values().any(|own| {
                team.is_in(&phase_progress.phase, &own.name) && own.held_up_since(snapshot.now).is_some()
            }) =>
            {
                Requeue::Exits
            }
            _ => phases::deadline(team, snapshot, phase_progress).map_or(Requeue::Exits, Requeue::At),
        });
    // A host cannot call, so its messages and its agents' ends are known only by asking.
    let on_hosts = snapshot
        .all()
        .find(|observed| observed.host.is_some() && (observed.is_running() || observed.presence == Presence::Unknown));
    launches
        .chain(on_hosts.map(|_| Requeue::Screens))
        .chain(phase_progress)
        .chain(plan.backlog.requeue)
        .chain(waits.map(|_| Requeue::Screens))
        .chain(agents)
        .chain(events)
        .chain(
            snapshot
                .account_outages()
                .map(|(_, outage)| outage.due)
                .filter(|due| *due > snapshot.now && team.agents.values().any(|agent| !agent.fallbacks.is_empty()))
                .map(Requeue::At),
        )
        .chain(watchdog::deadline(team, snapshot).map(Requeue::At))
        .min()
}

/// When the state on a running agent's border may next change.
fn for_label(observed: &ObservedAgent, now: Time) -> Option<Requeue> {
    observed.kind.as_ref()?;
    let state = observed.state(now);
    match observed.signals.hooks {
        _ if !matches!(state, State::Idle | State::Waiting | State::Error) => Some(Requeue::Screens),
        Hooks::Heard(at) if now.since(at) <= HOOK_LAG => Some(Requeue::Screens),
        Hooks::Heard(_) if state == State::Waiting => {
            observed.last_turn().map(|ended| Requeue::At(ended + RECENT + HOOK_LAG))
        }
        Hooks::Heard(_) => Some(Requeue::Exits),
        // Whoever sends it a prompt calls. Only a person at its pane starts a turn unannounced, and they see that.
        _ => {
            let rest = observed.last_turn().map_or(LONGEST_LABEL_LAG, |ended| now.since(ended));
            Some(Requeue::At(now + rest.clamp(SHORTEST_LABEL_LAG, LONGEST_LABEL_LAG)))
        }
    }
}

/// How many automatic restarts in a row have led to no healthy launch.
pub fn streak(observed: &ObservedAgent, now: Time) -> u32 {
    let lived = observed.launch().map(|launch| launch.ended.map_or(now, |(_, at)| at).since(launch.at));
    if observed.was_ready() && lived >= Some(HEALTHY) { 0 } else { observed.history.record.streak }
}

/// What an automatic restart must wait for.
pub fn restart_wait(observed: &ObservedAgent, now: Time) -> Option<Wait> {
    let streak = streak(observed, now);
    let this_hour = observed.history.record.automatic.iter().filter(|&&at| now.since(at) < HOUR).count();
    if observed.history.record.has_given_up() || streak >= MOST_IN_A_ROW || this_hour >= MOST_IN_AN_HOUR {
        return Some(Wait::GaveUp);
    }
    // One that never got ready waits even the first time, so that the `apply` that started it sees how it died.
    let pause = if streak == 0 && observed.was_ready() { Duration::ZERO } else { FIRST_BACKOFF * (1 << streak) };
    let due = observed.launch().map(|launch| launch.ended.map_or(launch.at, |(_, at)| at) + pause)?;
    (now < due).then_some(Wait::Backoff(due))
}
