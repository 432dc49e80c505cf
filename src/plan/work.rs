//! How far each agent is with its task, for `run`. Like the planner, this does no I/O.

use std::time::Duration;

use super::phases;
use super::verdict::{Finding, Standing, Verdict};
use crate::base::names::AgentName;
use crate::base::time::Time;
use crate::observe::{Activity, Life, Seen, Snapshot};
use crate::state::course::PhaseState;
use crate::state::mail::MessageId;
use crate::team::Team;

/// An agent that is not ready this long after its launch has stalled.
const LONGEST_START: Duration = Duration::from_secs(120);

#[derive(Clone, Debug, PartialEq)]
pub enum Work {
    Going,
    /// It needs a person.
    Blocked,
    Stalled,
    /// Its host does not answer.
    Unknown,
    /// With its `done`, and whether that is a failure.
    Done(MessageId, bool),
    /// It cannot say `done` any more.
    Broken(Finding),
}

/// One for each agent with a kind; with phases, for each that is waited for or has said `done`.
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
                match of_agent(first, finding, now) {
                    Work::Broken(_) => Work::Broken(Finding::After(other.clone(), Standing::Failed)),
                    work @ (Work::Stalled | Work::Unknown) => work,
                    _ => Work::Going,
                }
            }
            ((Some(seen), Some(finding)), _) => of_agent(seen, finding, now),
            _ => Work::Going,
        }
    };
    let Some(course) = snapshot.course_now() else {
        return team.with_kinds().map(|name| (name.clone(), work(name))).collect();
    };
    let phase = team.phases.get(&course.phase).filter(|_| course.state == PhaseState::Open);
    let awaited = phase.map(|phase| phases::awaited(team, phase)).unwrap_or_default();
    let in_phase = |name: &AgentName| {
        let seen = snapshot.agents.get(name);
        let is_open = awaited.contains(&name) && seen.and_then(|seen| phases::outcome(team, course, seen)).is_none();
        match (work(name), seen.and_then(|seen| seen.mail.done)) {
            (Work::Done(..), _) if is_open => Some(Work::Going),
            (work, _) if is_open => Some(work),
            (work @ (Work::Going | Work::Blocked), _)
                if seen.is_some_and(|seen| seen.is_running() && seen.is_past_done()) =>
            {
                Some(work)
            }
            (_, done) => done.map(|(id, failed)| Work::Done(id, failed)),
        }
    };
    team.agents.keys().filter_map(|name| Some((name.clone(), in_phase(name)?))).collect()
}

/// Whether it is taking up a message that came after its last word.
pub fn is_answering(seen: &Seen) -> bool {
    let is_later = seen.history.sent().is_some_and(|sent| sent.progress.pasted_at > seen.mail.spoke_at);
    seen.is_running()
        && (seen.mail.waiting > 0
            || (is_later && (seen.history.is_in_flight() || seen.life == Life::Running(Activity::Busy))))
}

fn of_agent(seen: &Seen, finding: &Finding, now: Time) -> Work {
    if let Some((id, failed)) = seen.result() {
        return Work::Done(id, failed);
    }
    match (seen.life, finding) {
        (_, Finding::Unreachable) => Work::Unknown,
        (_, Finding::Stopped) => Work::Stalled,
        (Life::Gone | Life::Ended(_), Finding::LeftToApply | Finding::Uncertain | Finding::Finished(_)) => {
            Work::Broken(Finding::Died { ending: seen.ending(), was_ready: seen.was_ready() })
        }
        _ if finding.standing() == Standing::Failed => Work::Broken(finding.clone()),
        (Life::Running(Activity::Starting), _)
            if seen.launch().is_some_and(|launch| now.since(launch.at) > LONGEST_START) =>
        {
            Work::Stalled
        }
        (_, Finding::Starting) => Work::Going,
        (Life::Running(Activity::Blocked | Activity::Unreadable | Activity::Draft { .. }), _)
            if !seen.history.is_in_flight() =>
        {
            Work::Blocked
        }
        (_, Finding::Hindered(_) | Finding::InputOff) => Work::Blocked,
        _ if seen.is_stalled() && seen.mail.waiting == 0 => Work::Stalled,
        _ => Work::Going,
    }
}
