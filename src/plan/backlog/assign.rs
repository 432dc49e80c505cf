//! Gives free workers the tasks that are ready, and free reviewers those that wait for them.

use std::cmp::Reverse;

use super::Planner;
use crate::base::names::{AgentName, TaskId};
use crate::model::backlog::TargetState;
use crate::model::backlog::job::FOLLOWING;
use crate::model::backlog::progress::{Assignment, TaskProgress, TaskStage};

impl Planner<'_> {
    pub fn assign(&mut self, target: &TargetState) {
        let free = |role: &[AgentName]| -> Vec<AgentName> {
            role.iter().filter(|name| self.record.task_of(name).is_none() && self.is_free(name)).cloned().collect()
        };
        let (workers, reviewers) = (free(&self.queue.workers), free(&self.queue.reviewers));
        self.assign_reviews(reviewers);
        // A task starts from the base's newest commit, unless a landing or a conflict is in the way of that.
        let is_catching_up =
            target.behind.is_some() && !self.is_landing() && !self.record.troubles.contains_key(FOLLOWING);
        if workers.is_empty() || !target.exists || is_catching_up {
            return;
        }
        let mut ready: Vec<_> = self.ready_tasks().collect();
        ready.sort_by_key(|task| Reverse(task.priority));
        for (task, worker) in ready.into_iter().zip(workers) {
            let progress = self.record.tasks.entry(task.id.clone()).or_default();
            // It had landed, and its commit has left the target.
            if progress.outcome().is_some() {
                *progress = TaskProgress::default();
            }
            progress.assign(task, worker, &target.tip, self.now);
        }
    }

    fn assign_reviews(&mut self, reviewers: Vec<AgentName>) {
        let waiting = self.record.in_work().filter_map(|(id, progress)| match progress.stage() {
            TaskStage::Reviewing { change, review: None, .. } => {
                Some((progress.since, id.clone(), change.commit.clone()))
            }
            _ => None,
        });
        let mut waiting: Vec<(_, TaskId, _)> = waiting.collect();
        waiting.sort();
        for ((_, id, commit), reviewer) in waiting.into_iter().zip(reviewers) {
            let has_tree = self.team.agents.get(&reviewer).is_some_and(|agent| agent.spec.worktree.is_some());
            let review = Assignment::new(reviewer, &id, has_tree.then_some(commit), self.now);
            self.record.tasks.entry(id).or_default().set_review(Some(review));
        }
    }
}
