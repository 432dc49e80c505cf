//! The steps that touch only the ledger, and the events that go with them.

use std::collections::HashSet;

use super::Executor;
use crate::base::error::Result;
use crate::base::names::{AgentName, Token};
use crate::events::{self, Event};
use crate::model::delivery::Stage;
use crate::model::inbox::Item;
use crate::model::team::Occasion;
use crate::plan::notices::MINUTE;
use crate::plan::{Action, Plan, Step, inbox};

/// Who is told of an event, if they have asked for its kind.
#[derive(PartialEq)]
enum Audience {
    Webhooks,
    Notify,
    Both,
}

impl Executor<'_> {
    /// A brief for an agent that is being launched is queued with the launch.
    pub(super) fn update_records(&mut self, plan: &Plan) -> Result<()> {
        let mut touched = Vec::new();
        for (name, step) in &plan.steps {
            if self.update_record(name, step)? {
                touched.push(name);
            }
        }
        let launching: HashSet<&AgentName> = plan.launches().map(|launch| &launch.agent).collect();
        for deliver in plan.delivers().filter(|deliver| !deliver.queued && !launching.contains(&deliver.agent)) {
            self.queue_brief(&deliver.agent)?;
            touched.push(&deliver.agent);
        }
        for action in &plan.actions {
            if let Action::Prompt { agent, is_due: true } = action {
                self.add_prompt(agent)?;
                touched.push(agent);
            }
        }
        if !touched.is_empty() {
            // A step may have made an item, as a stall does.
            let items = if self.team.has_listeners() {
                inbox::items(self.team, self.snapshot, plan, self.now)
            } else {
                Vec::new()
            };
            let events: Vec<_> =
                plan.steps.iter().filter_map(|(name, step)| self.event_of(name, step, &items)).collect();
            self.ctx.ledger.together(|| {
                self.save(touched.iter().copied())?;
                let mut announced = events.iter().filter(|(_, audience)| *audience != Audience::Notify);
                announced.try_for_each(|(event, _)| events::announce(self.ctx, self.team, event))
            })?;
            for (event, _) in events.iter().filter(|(_, audience)| *audience != Audience::Webhooks) {
                events::notify(self.ctx, self.team, event);
            }
        }
        self.update_inbox(plan)?;
        if plan.expires {
            // On a full disk the team must end all the same.
            let _ = self.announce_expiry();
        }
        Ok(())
    }

    /// Stores what was announced. This follows the events: after a crash between the two, a webhook drops the repeated
    /// event.
    fn update_inbox(&mut self, plan: &Plan) -> Result<()> {
        let record = &mut self.snapshot.inbox;
        let before = record.clone();
        for (_, step) in &plan.steps {
            if let Step::Announce { item, .. } = step {
                record.announce(item);
            }
        }
        if let Some(floor) = plan.inbox_floor {
            record.raise_floor(floor, self.ctx.ledger.message_time(floor)?.unwrap_or_default());
        }
        if *record == before { Ok(()) } else { self.ctx.dir.store_inbox(record) }
    }

    /// Returns whether the step is one that only changes the agent's record.
    fn update_record(&mut self, name: &AgentName, step: &Step) -> Result<bool> {
        let (now, team) = (self.now, self.team);
        let history = &mut self.agent_mut(name).history;
        match step {
            Step::Withdraw => history.retire(|delivery| delivery.stage() == Stage::Queued),
            Step::Want(Some(flags)) if let Some(agent) = team.agents.get(name) => {
                history.record.want_launch(*flags, agent.spec.fingerprint())
            }
            Step::Want(_) => history.record.cancel_wanted_launch(),
            Step::GiveUp => history.record.give_up(),
            Step::Notice { notifies, .. } | Step::Announce { notifies, .. } => {
                if let Step::Notice { key, .. } = step {
                    history.record.noticed.clone_from(key);
                }
                history.record.notices.retain(|&at| now.since(at) < MINUTE);
                history.record.notices.extend(notifies.then_some(now));
            }
            Step::NoticeDone(id, _) => history.record.noticed_done = *id,
            Step::Reject(token) if let Some(delivery) = history.delivery_mut(token) => delivery.reject(),
            Step::StopWaiting(token) if let Some(delivery) = history.delivery_mut(token) => delivery.stop_waiting(),
            Step::RestoreHeader if let Some(conversation) = &mut history.record.conversation => {
                conversation.mended = true
            }
            Step::FailLaunch(cause) => self.fail_launch(name, cause)?,
            Step::GoOn => self.go_on(name)?,
            Step::DropHalt => history.record.halt = None,
            Step::Return(token) => self.return_prompt(name, token)?,
            Step::LoseTime(Some(since)) => history.record.lost_time.begin(*since),
            Step::LoseTime(None) => history.record.lost_time.end(now),
            Step::Nudge => self.nudge(name)?,
            Step::Stall => self.stall(name)?,
            _ => return Ok(false),
        }
        Ok(true)
    }

    pub(super) fn queue_brief(&mut self, name: &AgentName) -> Result<()> {
        if let Some(brief) = self.team.agents.get(name).and_then(|agent| agent.brief.as_ref()) {
            let token = Token::random(self.ctx.dir.disk)?;
            self.agent_mut(name).history.queue_brief(token, brief);
        }
        Ok(())
    }

    /// Stores the cause, so that `status`, `wait` and `run` show it, whoever tried the launch.
    pub(super) fn fail_launch(&mut self, name: &AgentName, cause: &str) -> Result<()> {
        let cause = self.ctx.dir.secrets_or_own().redact(cause);
        self.agent_mut(name).history.record.fail_launch(cause.clone());
        self.ctx.ledger.together(|| {
            self.save([name])?;
            self.ctx.tell_user(None, &format!("{name} could not be started: {cause}"))
        })?;
        self.done.failed.insert(name.clone(), cause.into());
        Ok(())
    }

    fn event_of(&self, name: &AgentName, step: &Step, items: &[Item]) -> Option<(Event<'_>, Audience)> {
        let audience = |notifies: bool| if notifies { Audience::Both } else { Audience::Webhooks };
        let (occasion, audience) = match *step {
            Step::Notice { occasion, notifies, .. } => (occasion?, audience(notifies)),
            Step::Announce { occasion, notifies, .. } => (occasion, audience(notifies)),
            // Webhooks got it as it was stored.
            Step::NoticeDone(_, occasion) => (occasion, Audience::Notify),
            Step::Stall => (Occasion::Stalled, Audience::Both),
            _ => return None,
        };
        let item = match step {
            Step::Announce { item, .. } => Some(item),
            _ => items.iter().rfind(|item| item.agent.as_ref() == Some(name) && item.kind.goes_with(occasion)),
        };
        let item = item.map(|item| self.ctx.show(item, self.snapshot, &self.ctx.dir.secrets()));
        Some((Event::Agent { observed: self.snapshot.agents.get(name)?, occasion, item, at: self.now }, audience))
    }
}
