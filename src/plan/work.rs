//! How far each agent is with its task, for `run`. Like the planner, this does no I/O.

use std::time::Duration;

use super::phases;
use super::verdict::{Finding, Standing, Verdict};
use crate::base::names::AgentName;
use crate::base::time::Time;
use crate::model::message::MessageId;
use crate::model::phase_progress::PhaseState;

use crate::model::snapshot::{Activity, ObservedAgent, Presence, Snapshot};
use crate::model::team::Team;

/// An agent that is not ready this long after its launch has stalled.
const LONGEST_START: Duration = Duration::from_secs(120);

#[derive(Clone, Debug, PartialEq)]
pub enum Work {
    Going,
    /// It needs a person.
    Blocked,
    Stalled,
    /// A usage limit has ended its turn, and it is not to go on by itself.
    Limited,
    OverBudget,
    /// Its host does not answer.
    Unknown,
    /// With its `done`, and whether that is a failure.
    Done(MessageId, bool),
    /// It cannot say `done` any more.
    Broken(Finding),
}

/// One for each agent with a kind; with phases, for each that is waited for or has said `done`. None is the queue's.
/// `verdicts` are the supervisor's, which count on its restarts.
pub fn work(team: &Team, snapshot: &Snapshot, verdicts: &[Verdict], now: Time) -> Vec<(AgentName, Work)> {
    let of = |name: &AgentName| {
        let finding = verdicts.iter().find(|verdict| verdict.agent == *name).map(|verdict| &verdict.finding);
        (snapshot.agents.get(name), finding)
    };
    let work = |name: &AgentName| {
        // One that waits for another stands as the first of that chain does.
        let chain = std::iter::successors(Some(of(name)), |(_, finding)| match finding {
            Some(Finding::After(other, _)) => Some(of(other)),
            _ => None,
        });
        match (of(name), chain.last()) {
            ((_, Some(Finding::After(other, _))), Some((Some(first), Some(finding)))) => {
                match of_agent(team, snapshot, first, finding, now) {
                    Work::Broken(_) => Work::Broken(Finding::After(other.clone(), Standing::Failed)),
                    work @ (Work::Stalled | Work::Unknown | Work::Limited | Work::OverBudget) => work,
                    _ => Work::Going,
                }
            }
            ((Some(observed), Some(finding)), _) => of_agent(team, snapshot, observed, finding, now),
            _ => Work::Going,
        }
    };
    let Some(phase_progress) = snapshot.current_phase() else {
        return team
            .with_kinds()
            .filter(|name| !team.is_in_queue(name))
            .map(|name| (name.clone(), work(name)))
            .collect();
    };
    let phase = team.phases.get(&phase_progress.phase).filter(|_| *phase_progress.state() == PhaseState::Open);
    let awaited = phase.map(|phase| phases::awaited(team, phase)).unwrap_or_default();
    let in_phase = |name: &AgentName| {
        let observed = snapshot.agents.get(name);
        let is_open = awaited.contains(&name)
            && observed.and_then(|observed| phases::outcome(team, phase_progress, observed)).is_none();
        match (work(name), observed.and_then(|observed| observed.mail.done)) {
            (Work::Done(..), _) if is_open => Some(Work::Going),
            (work, _) if is_open => Some(work),
            (work @ (Work::Going | Work::Blocked), _)
                if observed.is_some_and(|observed| observed.is_running() && observed.is_past_done()) =>
            {
                Some(work)
            }
            (_, done) => done.map(|(id, failed)| Work::Done(id, failed)),
        }
    };
    let others = team.agents.keys().filter(|name| !team.is_in_queue(name));
    others.filter_map(|name| Some((name.clone(), in_phase(name)?))).collect()
}

/// Whether the agent is dealing with a message that came after its last `send` or `done`.
pub fn is_answering(observed: &ObservedAgent) -> bool {
    let is_later = observed.history.sent().is_some_and(|sent| sent.progress.pasted_at > observed.mail.spoke_at);
    observed.is_running()
        && (observed.mail.waiting > 0
            || (is_later
                && (observed.history.is_in_flight() || observed.presence == Presence::Running(Activity::Busy))))
}

/// What keeps it from work until a person steps in, apart from its own pane.
pub(super) fn stopped_by(team: &Team, snapshot: &Snapshot, observed: &ObservedAgent) -> Option<Work> {
    let rests = observed.presence == Presence::Running(Activity::Ready) || observed.waits_in_turn();
    let is_held =
        observed.halt().is_some() && !observed.goes_on_by_itself(team, snapshot.is_run) && !observed.has_open_prompt();
    if rests && observed.is_over_budget() {
        Some(Work::OverBudget)
    } else {
        (rests && is_held).then_some(Work::Limited)
    }
}

pub(super) fn of_agent(
    team: &Team,
    snapshot: &Snapshot,
    observed: &ObservedAgent,
    finding: &Finding,
    now: Time,
) -> Work {
    if let Some((id, failed)) = observed.result() {
        return Work::Done(id, failed);
    }
    match (observed.presence, finding) {
        (_, Finding::Unreachable) => Work::Unknown,
        (_, Finding::Stopped) => Work::Stalled,
        _ if let Some(work) = stopped_by(team, snapshot, observed).filter(|_| *finding != Finding::Starting) => work,
        (Presence::Running(activity), _)
            if observed.waits_in_turn()
                || (matches!(activity, Activity::Ready | Activity::Draft { ours: true })
                    && observed.held_up_since(now).is_some()
                    && !observed.is_login_refused()) =>
        {
            Work::Going
        }
        (Presence::Gone | Presence::Ended(_), Finding::LeftToApply | Finding::Uncertain | Finding::Finished(_)) => {
            Work::Broken(Finding::Died { ending: observed.ending(), was_ready: observed.was_ready() })
        }
        _ if finding.standing() == Standing::Failed => Work::Broken(finding.clone()),
        (Presence::Running(Activity::Starting), _)
            if observed.launch().is_some_and(|launch| now.since(launch.at) > LONGEST_START) =>
        {
            Work::Stalled
        }
        (_, Finding::Starting) => Work::Going,
        (Presence::Running(Activity::Blocked | Activity::Unreadable | Activity::Draft { .. }), _)
            if !observed.history.is_in_flight() =>
        {
            Work::Blocked
        }
        (_, Finding::Hindered(_) | Finding::InputOff) => Work::Blocked,
        _ if observed.is_stalled() && observed.mail.waiting == 0 => Work::Stalled,
        _ => Work::Going,
    }
}
