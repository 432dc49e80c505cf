//! Which copies a group keeps when it is scaled.

use std::collections::BTreeSet;

use super::lifecycle::hold;
use crate::base::names::{AgentName, split_copy};
use crate::model::snapshot::{Presence, Snapshot};
use crate::model::team::Team;

/// What the end of a copy would cost. The copies that cost most are kept.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum KillCost {
    NotRunning,
    Idle,
    /// It has a task of the queue or a prompt on its way, or its host does not answer.
    Awaited,
    /// A kill would be held back.
    AtWork,
}

/// The numbers of `count` copies. Among equals the lowest stay, and new ones fill the gaps.
pub fn copies_to_keep(team: &Team, snapshot: &Snapshot, group: &str, count: usize) -> BTreeSet<u32> {
    // An earlier scaling may have left a copy whose kill is still held back.
    let leaving = snapshot.agents.values().filter(|observed| observed.pane.is_some()).map(|observed| &observed.name);
    let leaving = leaving
        .filter(|name| !team.agents.contains_key(*name) && split_copy(name).is_some_and(|(own, _)| own == group));
    let index = |name: &AgentName| split_copy(name).filter(|_| **name != *group).map_or(1, |(_, index)| index);
    let mut present: Vec<(KillCost, u32)> =
        team.named(group).iter().chain(leaving).map(|name| (kill_cost(team, snapshot, name), index(name))).collect();
    present.sort_by(|(one, first), (other, second)| other.cmp(one).then(first.cmp(second)));
    let mut kept: BTreeSet<u32> = present.into_iter().take(count).map(|(_, index)| index).collect();
    let added: Vec<u32> = (1..).filter(|index| !kept.contains(index)).take(count - kept.len()).collect();
    kept.extend(added);
    kept
}

fn kill_cost(team: &Team, snapshot: &Snapshot, name: &AgentName) -> KillCost {
    let Some(observed) = snapshot.agents.get(name) else { return KillCost::NotRunning };
    // A task that has ended keeps its worker for a moment longer.
    let task = snapshot.backlog.as_ref().and_then(|backlog| backlog.record.tasks.get(backlog.record.task_of(name)?));
    let has_task = task.is_some_and(|task| task.outcome().is_none());

    if hold(team, snapshot, observed, snapshot.now).is_some() {
        KillCost::AtWork
    } else if has_task || observed.has_open_prompt() || observed.presence == Presence::Unknown {
        KillCost::Awaited
    } else if observed.is_running() {
        KillCost::Idle
    } else {
        KillCost::NotRunning
    }
}
