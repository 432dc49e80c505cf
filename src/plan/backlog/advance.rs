//! Moves each task that is in work on by one stage, once its agent has answered or its job has ended.

use std::time::Duration;

use super::Planner;
use super::members::{Answer, is_at_work};
use crate::base::names::TaskId;
use crate::base::text::one_line;
use crate::model::backlog::job::{Job, JobOutput, JobState, TaskJob};
use crate::model::backlog::progress::{Outcome, Prompt, TaskProgress, TaskStage};
use crate::model::backlog::{TargetCheck, TargetState};

/// How much of a cause is kept, in characters.
const CAUSE_LENGTH: usize = 16 << 10;

/// How long a task that has ended waits for its worker's host, to bring its branch home or let go of it there.
const HOST_WAIT: Duration = Duration::from_secs(300);

impl Planner<'_> {
    pub fn advance(&mut self, target: &TargetState) {
        let agents = &self.snapshot.agents;
        self.record
            .overdue
            .retain(|name, id| agents.get(name).and_then(|own| own.launch()).is_some_and(|own| own.id == *id));
        self.follow_called_off_reviews();
        let in_work: Vec<_> = self.record.in_work().map(|(id, progress)| (id.clone(), progress.clone())).collect();
        for (id, mut progress) in in_work {
            let (before, prompt) = (std::mem::discriminant(progress.stage()), progress.last_prompt());
            self.advance_task(&id, &mut progress, target);
            if std::mem::discriminant(progress.stage()) != before {
                self.plan.withdrawals.extend(prompt);
            }
            self.record.tasks.insert(id, progress);
        }
    }

    /// A review that was called off keeps its time limit, or a reviewer that hangs would keep every other task waiting.
    fn follow_called_off_reviews(&mut self) {
        let reviews = self.record.tasks.iter().filter_map(|(id, own)| Some((id.clone(), own.called_off.clone()?)));
        for (id, review) in reviews.collect::<Vec<_>>() {
            let observed = self.snapshot.agents.get(&review.agent).filter(|observed| is_at_work(observed));
            let launch = observed.and_then(|observed| observed.launch());
            match review.told.filter(|told| launch.is_some_and(|launch| launch.id == told.launch)) {
                Some(told) if !self.is_late(&review.agent, &told) => continue,
                Some(_) => self.mark_overdue(&review.agent),
                None => {}
            }
            self.record.tasks.entry(id).or_default().called_off = None;
        }
    }

    fn advance_task(&mut self, id: &TaskId, progress: &mut TaskProgress, target: &TargetState) {
        let now = self.now;
        if !matches!(progress.stage(), TaskStage::Landing { .. } | TaskStage::Ending(..)) {
            let has_worker = progress.worker.as_ref().is_some_and(|own| self.queue.workers.contains(&own.agent));
            if self.backlog().landed_as(id).is_some() {
                self.report(id, "has landed by another way, so its worker stops".into());
                return progress.land(None, now);
            } else if !has_worker {
                return self.requeue_task(id, progress);
            } else if let Some(task) = self.by_id.get(id).filter(|task| progress.digest != Some(task.digest())) {
                progress.edit(task, now);
                return self.report(id, "has been edited, and its worker is told".into());
            }
        }
        if let Some((job, output)) = self.output_for(id, progress, target) {
            return self.take_output(id, progress, job, output, target);
        }
        match progress.stage().clone() {
            TaskStage::Working => self.follow_worker(id, progress),
            TaskStage::Reviewing { change, .. } if self.queue.reviewers.is_empty() => progress.await_check(change, now),
            TaskStage::Reviewing { .. } => self.follow_reviewer(id, progress),
            // The next check gives the cause again, and meanwhile other tasks can land.
            TaskStage::Landing { change, .. } if self.record.lasting_failure(id).is_some() => {
                progress.check_again(change)
            }
            TaskStage::Returning(_) if self.record.lasting_failure(id).is_some() => {
                progress.hand_back(Prompt::Cause, now)
            }
            // Its worker may have left the worktree in a state that git refuses.
            TaskStage::Collecting(_)
                if let Some(trouble) = self.record.lasting_failure(id)
                    && progress
                        .worker
                        .as_ref()
                        .and_then(|own| self.snapshot.agents.get(&own.agent))
                        .is_some_and(|own| own.is_running()) =>
            {
                self.hand_back(id, progress, format!("its work could not be committed: {}", trouble.cause))
            }
            TaskStage::Ending(..) => self.follow_ending(progress),
            _ => {}
        }
    }

    pub fn report(&mut self, id: &TaskId, what: String) {
        self.plan.lines.push(format!("task {id} {what}"));
    }

    fn requeue_task(&mut self, id: &TaskId, progress: &mut TaskProgress) {
        if let Some(worker) = progress.worker.as_ref().filter(|worker| worker.told.is_some()) {
            self.report(id, format!("goes back into the queue, since {} cannot go on with it", worker.agent));
        }
        progress.end(Outcome::Requeued, self.now);
    }

    fn fail(&mut self, id: &TaskId, progress: &mut TaskProgress, cause: String) {
        progress.fail_attempt(cause, 0, self.now);
        self.report(id, format!("has failed: {}", one_line(progress.cause.as_deref().unwrap_or_default(), 300)));
    }

    /// Returns whether another attempt is left.
    fn fail_attempt(&mut self, id: &TaskId, progress: &mut TaskProgress, cause: String) -> bool {
        let cause: String = cause.chars().take(CAUSE_LENGTH).collect();
        let (attempt, most) = (progress.failures + 1, self.queue.attempts);
        if attempt >= most {
            self.fail(id, progress, cause);
            return false;
        }
        self.report(
            id,
            format!("goes back to its worker after attempt {attempt} of {most}: {}", one_line(&cause, 300)),
        );
        progress.fail_attempt(cause, most, self.now)
    }

    fn hand_back(&mut self, id: &TaskId, progress: &mut TaskProgress, cause: String) {
        if self.fail_attempt(id, progress, cause) {
            progress.hand_back(Prompt::Cause, self.now);
        }
    }

    fn follow_worker(&mut self, id: &TaskId, progress: &mut TaskProgress) {
        let (since, prompt) = (progress.since, progress.last_prompt());
        let Some(worker) = progress.worker.as_mut() else { return };
        let name = worker.agent.clone();
        match self.follow(worker, &self.queue.workers, since) {
            Answer::Pending => {}
            Answer::Done { failed: false, text } => progress.collect(text, self.now),
            Answer::Done { text, .. } => self.hand_back(id, progress, with_words(format!("{name} gave up"), &text)),
            Answer::Late(cause) if self.fail_attempt(id, progress, cause.clone()) => {
                self.plan.withdrawals.extend(prompt);
                progress.hand_back(Prompt::Timeout, self.now);
            }
            Answer::Late(_) => self.mark_overdue(&name),
            Answer::Crashes => self.fail(id, progress, format!("{name} crashed again and again")),
            Answer::Lost => self.requeue_task(id, progress),
        }
    }

    fn follow_reviewer(&mut self, id: &TaskId, progress: &mut TaskProgress) {
        let (since, prompt, stage) = (progress.since, progress.last_prompt(), progress.stage().clone());
        let (TaskStage::Reviewing { change, .. }, Some(review)) = (stage, progress.awaited_mut()) else { return };
        let name = review.agent.clone();
        let cause = match self.follow(review, &self.queue.reviewers, since) {
            Answer::Pending => return,
            Answer::Done { failed: false, .. } => return progress.await_check(change, self.now),
            Answer::Done { text, .. } => {
                return self.hand_back(id, progress, with_words(format!("{name} rejected it"), &text));
            }
            Answer::Lost => None,
            Answer::Late(cause) => Some(cause),
            Answer::Crashes => Some(format!("{name} crashed again and again")),
        };
        self.plan.withdrawals.extend(prompt);
        progress.set_review(None);
        // That is no fault of the worker's, so the review is tried again.
        if let Some(cause) = cause {
            self.mark_overdue(&name);
            if progress.note_overrun() >= self.queue.attempts {
                self.fail(id, progress, format!("no review came to an end: {cause}"));
            }
        }
    }

    /// A worker that is still at work on the task is interrupted, and ended only once its time is over.
    fn follow_ending(&mut self, progress: &mut TaskProgress) {
        let is_at_rest = self.has_come_to_rest(progress);
        // One that goes back into the queue has other workers to go to.
        let awaits_host = progress.outcome() != Some(Outcome::Requeued) && self.now.since(progress.since) < HOST_WAIT;
        let Some(worker) = progress.worker.as_mut().filter(|worker| worker.start.is_none()) else {
            return progress.release_worker();
        };
        let observed = self.snapshot.agents.get(&worker.agent).filter(|_| self.team.is_in_queue(&worker.agent));
        match (observed, &worker.told) {
            (None, _) => progress.release_worker(),
            (Some(observed), _) if self.snapshot.is_unreachable(&observed.host) && awaits_host => {}
            (Some(observed), _) if self.snapshot.is_unreachable(&observed.host) => progress.release_worker(),
            (Some(observed), Some(told)) if !is_at_rest && !self.is_overdue(observed) && worker.owed.is_none() => {
                if self.is_late(&observed.name, told) {
                    self.plan.withdrawals.push(told.message);
                    self.mark_overdue(&observed.name);
                } else if told.prompt != Prompt::Stop && observed.mail.waiting == 0 {
                    worker.owe(Prompt::Stop);
                }
            }
            _ => {}
        }
    }

    /// Whether the worker of a task that is ending has stopped working on it.
    pub fn has_come_to_rest(&self, progress: &TaskProgress) -> bool {
        let observed = progress.worker.as_ref().and_then(|worker| self.snapshot.agents.get(&worker.agent));
        let told = progress.awaited().and_then(|assignment| assignment.told.as_ref());
        let Some((observed, told)) = observed.zip(told) else { return true };
        // What a later launch is busy with is not this task.
        matches!(progress.stage(), TaskStage::Ending(_, Some(_)))
            || observed.launch().is_some_and(|launch| launch.id != told.launch)
            || !(is_at_work(observed) || self.is_overdue(observed))
    }

    /// What the job of the task's stage has come to, once it has succeeded.
    fn output_for(
        &mut self,
        id: &TaskId,
        progress: &TaskProgress,
        target: &TargetState,
    ) -> Option<(TaskJob, JobOutput)> {
        let wanted = self.job_of(id, progress, target)?;
        let (Job::Task(.., job), JobState::Ended(result)) =
            self.observed.jobs.iter().find(|(job, _)| *job == wanted)?
        else {
            return None;
        };
        match result {
            Ok(_) => _ = self.record.troubles.remove(&**id),
            Err(cause) => self.record.note_failure(id.to_string(), cause.clone(), self.now),
        }
        Some((job.clone(), result.clone().ok()?))
    }

    fn take_output(
        &mut self,
        id: &TaskId,
        progress: &mut TaskProgress,
        job: TaskJob,
        output: JobOutput,
        target: &TargetState,
    ) {
        let (now, key) = (self.now, self.check_key(&target.tip));
        let expects_changes = self.by_id.get(id).is_some_and(|task| task.expect_changes);
        match (job, output, progress.stage().clone()) {
            (TaskJob::Prepare { .. }, output, _) => {
                let Some(assignment) = progress.awaited_mut() else { return };
                let launch = self.snapshot.agents.get(&assignment.agent).and_then(|observed| observed.launch());
                assignment.start = None;
                assignment.outdated = launch.filter(|_| output == JobOutput::NeedsSetup).map(|own| own.id.clone());
            }
            (_, JobOutput::Collected { is_empty: true, .. }, _) if expects_changes => {
                self.hand_back(id, progress, "it was reported as done, and no file has changed".into())
            }
            (_, JobOutput::Collected { change, .. }, _) if self.queue.reviewers.is_empty() => {
                progress.await_check(change, now)
            }
            (_, JobOutput::Collected { change, .. }, _) => progress.await_review(change, now),
            (TaskJob::Collect { .. }, JobOutput::Refused(cause), _) => self.hand_back(id, progress, cause),
            (TaskJob::Check { tip, .. }, output @ (JobOutput::Refused(_) | JobOutput::FailsMergeCheck(_)), _) => {
                if matches!(output, JobOutput::FailsMergeCheck(_)) {
                    self.record.target_check = Some(TargetCheck { key, failure: None });
                }
                if let JobOutput::Refused(cause) | JobOutput::FailsMergeCheck(cause) = output
                    && self.fail_attempt(id, progress, cause)
                {
                    progress.begin_return(tip, now);
                }
            }
            (_, JobOutput::TargetFails(cause), _) => {
                progress.hold(key.clone());
                self.note_failing_target(key, cause, target);
            }
            (TaskJob::Check { change, tip, .. }, JobOutput::Checked(commit), _) => {
                progress.begin_landing(change, tip, commit)
            }
            (_, JobOutput::Landed(hook_failure), TaskStage::Landing { change, commit, .. }) => {
                self.record.target_check = Some(TargetCheck { key: self.check_key(&commit), failure: None });
                self.record.hook_failure =
                    hook_failure.map(|cause| (id.clone(), cause, now)).or(self.record.hook_failure.take());
                progress.land(Some(change.head), now);
                self.report(id, format!("has landed on {} as {commit:.12}", target.branches.target));
            }
            (_, JobOutput::TargetMoved, TaskStage::Landing { change, .. }) => progress.check_again(change),
            (TaskJob::Sync { .. }, ..) => progress.hand_back(Prompt::Cause, now),
            (TaskJob::Release { .. }, ..) => progress.release_worker(),
            _ => {}
        }
    }

    /// Records that the check fails on the target. The user is told once, however many tasks run into it and however
    /// often the target moves.
    fn note_failing_target(&mut self, key: String, cause: Option<String>, target: &TargetState) {
        let Some(cause) = cause else { return };
        let earlier = self.record.target_check.take().and_then(|check| check.failure);
        if earlier.is_none() {
            let branch = &target.branches.target;
            self.plan
                .lines
                .push(format!("the check fails on {branch} itself, so tasks wait: {}", one_line(&cause, 300)));
        }
        let failure = Some((cause, earlier.map_or(self.now, |(_, since)| since)));
        self.record.target_check = Some(TargetCheck { key, failure });
    }
}

fn with_words(what: String, words: &str) -> String {
    if words.trim().is_empty() { what } else { format!("{what}: {}", words.trim()) }
}
