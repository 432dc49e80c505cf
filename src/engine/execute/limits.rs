//! The steps for a halted turn, and the handover from one role to another.

use super::Executor;
use crate::base::error::Result;
use crate::base::names::{AgentName, Token};
use crate::model::delivery::{Delivery, Stage};
use crate::model::handover::Handover;
use crate::model::message::{Batch, Manner, MessageKind, NewMessage, Rank};
use crate::model::pause::{Halt, HaltCause};
use crate::model::secrets::Redacted;
use crate::model::team::Agent;
use crate::plan::{Opening, Switch};

/// What a new conversation inherits from the one that it replaces.
pub(super) struct Takeover {
    pub handover: Option<Redacted>,
    /// Set if no brief, task or message will be sent anew, so that the agent needs a "go on".
    pub halt: Option<Halt>,
}

impl Executor<'_> {
    /// Tells the agent to resume its halted turn. The message has a key, so a crash before the record is saved does not
    /// repeat it.
    pub(super) fn go_on(&mut self, name: &AgentName) -> Result<()> {
        let observed = self.agent_mut(name);
        let Some(Halt { at, cause }) = observed.history.record.halt.take() else { return Ok(()) };
        observed.history.record.goes_on_with_message = observed.is_on_message();
        let why = match cause {
            HaltCause::Limit | HaltCause::Asked => "A usage limit ended your turn, and may be over now.",
            HaltCause::Passing => "A passing error ended your turn.",
            HaltCause::Budget => "Your turn was interrupted when a budget was spent, which now has room again.",
            HaltCause::Handover => "You take over unfinished work.",
        };
        let text = format!("{why} Please go on from where it stopped, and do not repeat what is done.");
        let key = format!("go-on/{}/{name}/{}", self.ctx.info.id, at.0);
        let nudge = NewMessage::to_agent(name, MessageKind::Nudge, &text, Some(key));
        self.ctx.ledger.add_message(&NewMessage { manner: Manner::First, ..nudge })?;
        Ok(())
    }

    /// Takes back a delivery that the model has not seen. Its messages wait again, and a brief is owed again.
    pub(super) fn return_prompt(&mut self, name: &AgentName, token: &Token) -> Result<()> {
        let observed = self.agent_mut(name);
        observed.history.record.unanswered.remove(token);
        let Some(delivery) = observed.history.delivery_mut(token) else {
            return self.ctx.ledger.return_messages(token);
        };
        delivery.progress.retired = true;
        let (batch, had_introduction) = (delivery.progress.mail, delivery.progress.introduction.is_some());
        observed.history.record.introduced &= !had_introduction;
        observed.history.record.halt = None;
        if let Some(batch) = batch {
            observed.mail.first = observed.mail.first.into_iter().chain([batch.first]).min();
        }
        self.ctx.ledger.together(|| self.save([name]).and_then(|()| self.ctx.ledger.return_messages(token)))?;
        // Another save of it would take its messages again.
        self.agent_mut(name).history.deliveries.retain(|delivery| delivery.token != *token);
        Ok(())
    }

    /// For a launch that has no conversation to resume. If a limit met the very first prompt, that goes to the new one.
    pub(super) fn begin_again(&mut self, name: &AgentName) -> Result<Option<Takeover>> {
        let observed = self.agent_mut(name);
        let record = &observed.history.record;
        if record.halt.is_none() || record.is_retired() {
            return Ok(None);
        }
        let Some(sent) = observed.history.unanswered_prompt() else { return Ok(None) };
        let (token, handover) = (sent.token.clone(), record.handover.clone());
        self.return_prompt(name, &token)?;
        Ok(Some(Takeover { handover, halt: None }))
    }

    /// Returns the unanswered prompts to the queue, and writes the handover for the next role. To be called before that
    /// role's launch is recorded.
    pub(super) fn hand_over(
        &mut self,
        name: &AgentName,
        agent: &Agent,
        switch: Switch,
        opening: &Opening,
    ) -> Result<Takeover> {
        let (observed, now) = (self.agent_mut(name).clone(), self.now);
        let was_cut_off = observed.halt().is_some() || (switch == Switch::Login && observed.done().is_none());
        // Without a transcript, only a failure shows that the prompt had no answer.
        let is_known = |sent: &Delivery| observed.program().is_some() || sent.stage() == Stage::Failed;
        // A nudge or a "go on" is about the conversation that ends here.
        let is_nudge = |batch: Batch| batch.rank == Rank::Nudge && !batch.has_plain_message;
        let unanswered = observed.history.unanswered_prompt();
        let unanswered =
            unanswered.filter(|sent| was_cut_off && is_known(sent) && !sent.progress.mail.is_some_and(is_nudge));
        if let Some(sent) = unanswered {
            self.return_prompt(name, &sent.token)?;
        }
        // A "go on" may have come between those and the newest.
        for token in &observed.history.record.unanswered {
            self.return_prompt(name, token)?;
        }
        let is_in_queue = self.team.is_in_queue(name);
        let has_task = self.snapshot.backlog.as_ref().is_some_and(|backlog| backlog.record.has_told(name));
        let is_done = !opening.begins_anew();
        let is_asked_anew = !is_done && (agent.brief.is_some() || observed.history.record.prompted.is_some());
        let needs_go_on = was_cut_off
            && unanswered.is_none()
            && observed.history.sent().is_some()
            && !has_task
            && (is_in_queue || !is_asked_anew);

        let kind = observed.launch().and_then(|launch| launch.kind.clone()).unwrap_or_default();
        let entries = self.ctx.machine.recent_entries(&observed);
        let handover =
            Handover { kind: &kind, why: switch.why(), brief: agent.brief.as_deref(), entries: &entries, is_done };
        // A role that has had no answer has only its own handover to pass on.
        let earlier = observed.history.record.handover.clone();
        let has_work = has_task || was_cut_off || !is_in_queue;
        let is_needed = has_task || (has_work && observed.history.sent().is_some());
        let handover = earlier.or_else(|| is_needed.then(|| self.ctx.dir.secrets_or_own().redact(&handover.text())));

        let role =
            agent.runs_as.as_ref().map_or("goes back to its own role".to_owned(), |role| format!("goes on as {role}"));
        let since = if switch == Switch::Back { String::new() } else { format!(", since its {kind} {}", switch.why()) };
        let key = observed.launch().map(|launch| format!("fallback/{}", launch.id));
        self.ctx.tell_user(key, &format!("{name} {role}{since}"))?;
        let halt = needs_go_on.then_some(Halt { at: now, cause: HaltCause::Handover });
        Ok(Takeover { handover: handover.filter(|_| has_work), halt })
    }
}
