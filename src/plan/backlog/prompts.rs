//! What workers and reviewers are told.

use super::{Planner, TaskPrompt};
use crate::base::names::{AgentName, TaskId};
use crate::base::template;
use crate::base::text::list;
use crate::model::backlog::TargetState;
use crate::model::backlog::progress::{Change, Prompt, TaskProgress, TaskStage};
use crate::model::message::Manner;
use crate::model::team::queue::Task;

const RESTARTED: &str = "Your program was restarted in the middle of this. See first what is already done, then go on.";
const EDITED: &str = "Your task has been edited. This text replaces the earlier one.";
const AGAIN: &str = "Mend that, then report that you are done again.";

impl Planner<'_> {
    /// The prompts that are owed to agents that can now be sent them.
    pub fn prompts(&mut self, target: &TargetState) -> Vec<TaskPrompt> {
        let prompts: Vec<_> =
            self.record.in_work().filter_map(|(id, progress)| self.prompt(id, progress, target)).collect();
        for TaskPrompt { task, agent, diff_of, .. } in &prompts {
            if self.record.tasks[task].awaited().is_some_and(|assignment| assignment.told.is_none()) {
                self.report(task, format!("goes to {agent}{}", if diff_of.is_some() { " for review" } else { "" }));
            }
        }
        prompts
    }

    fn prompt(&self, id: &TaskId, progress: &TaskProgress, target: &TargetState) -> Option<TaskPrompt> {
        let assignment = progress.awaited().filter(|assignment| assignment.start.is_none())?;
        let (owed, observed) = (assignment.owed?, self.snapshot.agents.get(&assignment.agent)?);
        let launch = observed.launch().filter(|launch| observed.is_running() && launch.stop.is_none())?;
        if self.needs_fresh_start(assignment, observed)
            || self.is_overdue(observed)
            || (assignment.told.is_none() && self.fallbacks.switches.contains_key(&observed.name))
        {
            return None;
        }
        let is_restarted = assignment.told.as_ref().is_some_and(|told| told.launch != launch.id);
        let needs_task = assignment.told.is_none() || is_restarted || matches!(owed, Prompt::Task | Prompt::Edit);
        let mut parts: Vec<String> = is_restarted.then(|| RESTARTED.to_owned()).into_iter().collect();
        let change = if let TaskStage::Reviewing { change, .. } = progress.stage() { Some(change) } else { None };
        match (owed, self.by_id.get(id), change) {
            (Prompt::Stop, ..) | (_, None, _) => {
                parts = vec![format!("Task {id} has been withdrawn. Change nothing more, and end your turn.")]
            }
            (_, Some(task), Some(change)) => parts.extend(self.review(task, change, &assignment.agent)),
            (_, Some(task), None) => {
                if owed == Prompt::Edit {
                    parts.push(EDITED.to_owned());
                }
                if needs_task {
                    parts.extend(self.task(task, &assignment.agent, target));
                }
                if let Some(cause) = progress.cause.as_ref().filter(|_| owed != Prompt::Edit) {
                    let (attempt, most) = (progress.failures + 1, self.queue.attempts);
                    parts.push(format!(
                        "This is attempt {attempt} of {most} at task {id}. The last one failed, since {cause}"
                    ));
                    parts.push(AGAIN.to_owned());
                }
            }
        }
        Some(TaskPrompt {
            task: id.clone(),
            agent: assignment.agent.clone(),
            launch: launch.id.clone(),
            key: format!("task/{}/{}/{}", assignment.id, assignment.prompts, launch.id),
            text: parts.join("\n\n"),
            manner: if matches!(owed, Prompt::Timeout | Prompt::Stop) { Manner::Interrupt } else { Manner::Plain },
            diff_of: change.map(|change| change.commit.clone()),
        })
    }

    fn task(&self, task: &Task, worker: &AgentName, target: &TargetState) -> Vec<String> {
        let branch = target.branches.of_task(&task.id);
        let text = template::fill(self.queue.prompt.as_deref().unwrap_or("{{ item.prompt }}"), |key| match key {
            "item.id" => Some(task.id.to_string()),
            "item.title" => Some(task.title.clone()),
            "item.prompt" => Some(task.prompt.clone()),
            "branch" => Some(branch.clone()),
            _ => self.team.prompt_value(worker, key),
        });
        let title = if text.contains(&task.title) { ".".to_owned() } else { format!(": {}", task.title) };
        let checks: Vec<String> =
            self.team.merge.check.iter().chain(&task.check).map(|check| format!("`{check}`")).collect();
        let checks =
            if checks.is_empty() { String::new() } else { format!(" It lands only if it passes {}.", list(checks)) };
        let rules = format!(
            "Work in your folder, a git worktree on the branch {branch}. Stay on that branch; you need not commit. Leave no \
             job running in the background.{checks} When the task is finished, report that you are done, with a short summary \
             for the commit's message. If you cannot do it, report a failure with the cause."
        );
        let brief = self.queue.briefs.get(worker).cloned();
        brief.into_iter().chain([format!("Your task is {}{title}", task.id), text, rules]).collect()
    }

    fn review(&self, task: &Task, Change { commit, .. }: &Change, reviewer: &AgentName) -> Vec<String> {
        let spec = &self.team.agents[reviewer].spec;
        let place = match (&spec.worktree, &spec.host) {
            (Some(_), _) => format!("Your folder has the change checked out, as the commit {commit}."),
            (None, None) => format!("Your folder does not have the change; `git show {commit}` shows it."),
            (None, Some(_)) => "Your folder does not have the change.".to_owned(),
        };
        let quoted =
            task.prompt.lines().map(|line| format!("> {line}").trim_end().to_owned()).collect::<Vec<_>>().join("\n");
        let rules = format!(
            "Change no file. {place} If the change does the task well, report that you are done. If not, report a failure \
             that says what must be mended: that goes to its author. Its message and its diff:"
        );
        let brief = self.queue.briefs.get(reviewer).cloned();
        brief
            .into_iter()
            .chain([format!("Review a change that was made for task {}: {}", task.id, task.title), quoted, rules])
            .collect()
    }
}
