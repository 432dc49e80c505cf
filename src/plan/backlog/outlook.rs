//! Whether the backlog can get any further, for `run`.

use super::members::is_at_work;
use crate::base::names::AgentName;
use crate::model::backlog::BacklogRecord;
use crate::model::backlog::job::{Job, LISTING};
use crate::model::snapshot::{Presence, Snapshot};
use crate::model::team::Team;
use crate::plan::lifecycle::hold;
use crate::plan::verdict::Verdict;
use crate::plan::work::{Work, of_agent};
use crate::plan::{Hold, Plan};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Outlook {
    /// Something goes on by itself.
    pub is_moving: bool,
    /// Why it waits for a person, where no agent's state says so.
    pub troubles: Vec<String>,
    /// The agents that something waits for, and that cannot go on by themselves.
    pub stuck: Vec<(AgentName, Work)>,
}

/// `plan` and `verdicts` are the supervisor's.
pub fn outlook(team: &Team, snapshot: &Snapshot, plan: &Plan, verdicts: &[Verdict]) -> Outlook {
    let (Some(queue), Some(observed)) = (&team.queue, &snapshot.backlog) else { return Outlook::default() };
    let (backlog, record) = (&plan.backlog, plan.backlog.record_of(observed));
    let is_lasting = |subject: &str| record.lasting_failure(subject).is_some();
    // A command that is only asked again does not keep a run going.
    let counts = |job: &Job| if job.subject() == LISTING { record.asked.is_none() } else { !is_lasting(job.subject()) };
    let passing = record.troubles.iter().any(|(subject, trouble)| subject != LISTING && !trouble.is_lasting());
    let has_target = observed.target.as_ref().is_ok_and(|target| target.exists);
    let mut outlook = Outlook {
        is_moving: backlog.record.is_some()
            || !backlog.prompts.is_empty()
            || backlog.jobs.iter().any(counts)
            || passing,
        troubles: troubles(record),
        stuck: Vec::new(),
    };
    outlook.troubles.extend(observed.target.as_ref().err().map(|error| error.message.clone()));
    let free = backlog.wanted_agents(queue, record).filter(|_| has_target);
    let holders = record.in_work().filter(|(id, _)| has_target && !is_lasting(id)).filter_map(|(_, own)| own.awaited());
    for (name, has_task) in holders.map(|own| (&own.agent, true)).chain(free.map(|name| (name, false))) {
        let finding = verdicts.iter().find(|verdict| verdict.agent == *name).map(|verdict| &verdict.finding);
        let (Some(observed), Some(finding)) = (snapshot.agents.get(name), finding) else { continue };
        let held = hold(team, snapshot, observed, snapshot.now).filter(|held| !has_task && *held != Hold::Turn);
        let work = match of_agent(team, snapshot, observed, finding, snapshot.now) {
            _ if plan.will_launch(name) && snapshot.has_panes() && observed.presence != Presence::Unknown => {
                Work::Going
            }
            _ if observed.history.record.is_stopped() => Work::Stalled,
            _ if observed.history.record.launch_failure().is_some() => Work::Broken(finding.clone()),
            _ if held.is_some() && (held == Some(Hold::Background) || !is_at_work(observed)) => Work::Blocked,
            Work::Done(..) if !has_task && observed.is_over_budget() => Work::OverBudget,
            Work::Done(..) if observed.is_running() => Work::Going,
            Work::Done(..) if observed.presence == Presence::Unknown => Work::Unknown,
            Work::Done(..) => Work::Stalled,
            // Its time runs out, and it then has another attempt.
            Work::Stalled if observed.is_stalled() && queue.timeout.is_some() => Work::Going,
            work => work,
        };
        if work == Work::Going { outlook.is_moving = true } else { outlook.stuck.push((name.clone(), work)) }
    }
    outlook
}

fn troubles(record: &BacklogRecord) -> Vec<String> {
    let lasting = record.troubles.iter().filter(|(subject, trouble)| *subject != LISTING && trouble.is_lasting());
    let command = record.troubles.get(LISTING).map(|trouble| format!("the queue's command {}", trouble.cause));
    let failure = record.target_check.as_ref().and_then(|check| check.failure.as_ref());
    let check = failure.map(|(cause, _)| format!("the check fails on the target itself, where {cause}"));
    lasting.map(|(_, trouble)| trouble.cause.clone()).chain(command).chain(check).collect()
}
