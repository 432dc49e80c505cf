//! What the backlog needs a person for.

use super::BacklogPlan;
use crate::base::names::{AgentName, TaskId};
use crate::base::text::{count, list, one_line};
use crate::base::time::Time;
use crate::model::backlog::job::{FOLLOWING, LISTING};
use crate::model::backlog::progress::{Outcome, TaskProgress};
use crate::model::backlog::{BacklogRecord, JobFailure};
use crate::model::inbox::{Body, Item, ItemId, ItemType, Remedy};
use crate::model::snapshot::Snapshot;
use crate::model::team::Team;
use crate::model::team::queue::Queue;
use crate::plan::Hold;
use crate::plan::lifecycle::hold;

/// A job that has failed less often may only have met a kill or a cut link.
const FAILURES_TO_TELL: u32 = 3;

struct Items<'a> {
    team: &'a Team,
    snapshot: &'a Snapshot,
    record: &'a BacklogRecord,
}

/// The items come from the stored record and not from the plan, since their ids must be the same for every observer.
pub fn items(team: &Team, snapshot: &Snapshot, plan: &BacklogPlan) -> Vec<Item> {
    let (Some(queue), Some(observed)) = (&team.queue, &snapshot.backlog) else { return Vec::new() };
    let (record, mut found) = (&observed.record, Vec::new());
    let items = Items { team, snapshot, record };
    if let Err(error) = &observed.target {
        found.push(items.notice("unreadable", None, format!("the backlog waits, since git cannot be asked: {error}")));
    }
    if record.team_id != snapshot.team_id {
        return found;
    }
    let has_landed = |id: &TaskId| observed.target.as_ref().is_ok_and(|target| target.commit_of(id).is_some());
    let failed = record
        .tasks
        .iter()
        .filter(|(id, own)| own.outcome() == Some(Outcome::Failed) && (own.is_rerun || !has_landed(id)));
    found.extend(failed.map(|(id, progress)| items.failed_task(id, progress)));
    found.extend(record.troubles.iter().filter_map(|(subject, trouble)| items.trouble(subject, trouble)));
    found.extend(items.failing_target());
    if let Ok(target) = &observed.target
        && observed.lists.listed.iter().chain(&observed.lists.added).any(|task| !task.after.is_empty())
    {
        let mut ids = super::order::stranded(&observed.lists.all(queue), target);
        ids.retain(|id| !record.has_ended_as(id, Outcome::Cancelled));
        let names = one_line(&list(&ids), 300);
        let words = format!(
            "these tasks wait for each other or for a task that does not exist, as `ensemble tasks` shows: {names}"
        );
        found.extend((!ids.is_empty()).then(|| items.notice(&format!("stranded {names}"), None, words)));
    }
    if let Some((id, cause, at)) = &record.hook_failure {
        found.push(items.notice("hook", Some(*at), format!("task {id} has landed, but on_landed {cause}")));
    }
    found.extend(items.idle_agents(queue, plan));
    found
}

impl Items<'_> {
    fn notice(&self, which: &str, since: Option<Time>, words: String) -> Item {
        let parts = ["backlog", &self.snapshot.team_id, which, &since.unwrap_or_default().0.to_string()];
        Item {
            id: ItemId::new(&self.team.name, &parts),
            agent: None,
            kind: ItemType::Notice,
            since,
            body: Body::Words(words),
            remedies: Vec::new(),
            takes_reply: false,
        }
    }

    fn failed_task(&self, id: &TaskId, progress: &TaskProgress) -> Item {
        let (attempts, cause) = (count(progress.attempts() as usize, "attempt"), progress.cause.as_deref());
        let branch = self.record.branches.as_ref().map(|branches| branches.of_task(id)).unwrap_or_default();
        let words = format!(
            "task {id} has failed after {attempts}, since {}\nIts work is on {branch}.",
            cause.unwrap_or_default()
        );
        Item {
            agent: progress.worker.as_ref().map(|worker| worker.agent.clone()),
            kind: ItemType::Failed,
            remedies: vec![Remedy::RetryTask(id.clone()), Remedy::CancelTask(id.clone())],
            ..self.notice(&format!("failed {id}"), Some(progress.since), words)
        }
    }

    fn trouble(&self, subject: &str, JobFailure { cause, since, failures, .. }: &JobFailure) -> Option<Item> {
        let words = match subject {
            LISTING if self.record.has_list => format!("the queue's command {cause}\nIts last good list stays."),
            LISTING => format!("the queue's command {cause}\nIt has given no list yet, so any earlier one stays."),
            _ if *failures < FAILURES_TO_TELL => return None,
            FOLLOWING => format!("the queue's target cannot be brought up to date: {cause}"),
            id => format!("task {id} waits, and is tried again from time to time: {cause}"),
        };
        Some(Item { remedies: vec![Remedy::RetryBacklog], ..self.notice(subject, Some(*since), words) })
    }

    fn failing_target(&self) -> Option<Item> {
        let (cause, since) = self.record.target_check.as_ref()?.failure.as_ref()?;
        self.record.in_work().find(|(_, progress)| progress.is_held())?;
        let words = format!(
            "{} fails its check with no task's change, so tasks wait, and use up no attempt. They go on once a commit \
             mends that. There, {cause}",
            self.record.branches.as_ref()?.target
        );
        Some(Item { remedies: vec![Remedy::RetryBacklog], ..self.notice("check", Some(*since), words) })
    }

    /// The agents that something waits for, and that only a person can free.
    fn idle_agents(&self, queue: &Queue, plan: &BacklogPlan) -> Vec<Item> {
        let item = |name: &AgentName| {
            let observed = self.snapshot.agents.get(name)?;
            let held = hold(self.team, self.snapshot, observed, self.snapshot.now);
            let held =
                held.filter(|held| *held == Hold::Background || (*held == Hold::Draft && !observed.may_be_in_turn()))?;
            let words = format!("it takes no task, since {held}; `ensemble restart {name} --force` ends that");
            Some(Item {
                agent: Some(name.clone()),
                ..self.notice(&format!("held {name}"), observed.launch().map(|own| own.at), words)
            })
        };
        plan.wanted_agents(queue, self.record).filter_map(item).collect()
    }
}
