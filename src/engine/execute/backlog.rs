//! The backlog's steps. Its record is stored before any prompt is sent or any job begins.

use super::Executor;
use crate::base::error::Result;
use crate::model::message::{MessageKind, NewMessage};
use crate::plan::backlog::{BacklogPlan, TaskPrompt};

impl Executor<'_> {
    pub(super) fn update_backlog(&mut self, plan: &BacklogPlan) -> Result<()> {
        let Some(observed) = self.snapshot.backlog.as_mut().filter(|_| plan.is_due()) else { return Ok(()) };
        let (dir, ledger) = (&self.ctx.dir, &self.ctx.ledger);
        plan.withdrawals.iter().try_for_each(|&message| ledger.withdraw(message))?;
        if let Some(lists) = &plan.lists {
            dir.store_task_lists(lists)?;
            observed.lists.clone_from(lists);
        }
        if let Some(record) = &plan.record {
            dir.store_backlog(record)?;
            observed.record.clone_from(record);
        }
        if plan.changes_jobs {
            self.ctx.machine.run_jobs(self.ctx, self.team, &observed.record, &plan.jobs);
        }
        plan.lines.iter().try_for_each(|line| self.ctx.tell_user(None, line))?;
        plan.prompts.iter().try_for_each(|prompt| self.send_prompt(prompt))
    }

    fn send_prompt(
        &mut self,
        TaskPrompt { task, agent, launch, key, text, manner, diff_of }: &TaskPrompt,
    ) -> Result<()> {
        let diff = diff_of.as_ref().map(|commit| format!("\n\n{}", self.ctx.dir.diff_for_review(task, commit)));
        let text = format!("{text}{}", diff.unwrap_or_default());
        let prompt = NewMessage::to_agent(agent, MessageKind::Message, &text, Some(key.clone()));
        let message = self.ctx.ledger.add_message(&NewMessage { manner: *manner, ..prompt })?;
        let Some(record) = self.snapshot.backlog.as_mut().map(|backlog| &mut backlog.record) else { return Ok(()) };
        if let Some(assignment) = record.tasks.get_mut(task).and_then(|progress| progress.awaited_mut()) {
            assignment.note_told(message.id, launch.clone(), self.now);
        }
        self.ctx.dir.store_backlog(record)
    }
}
