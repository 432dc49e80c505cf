//! The watchdog's messages. Each has a key, so that a crash before its record is saved does not repeat it.

use super::Executor;
use crate::base::error::Result;
use crate::base::names::AgentName;
use crate::base::text::count;
use crate::base::time::show_duration;
use crate::model::message::{MessageKind, NewMessage};

const NUDGE: &str = "You have gone quiet, and have not reported that you are finished. If you are, or if you cannot go on, \
                     report it now with the ensemble tool `done`, or the command `ensemble done` (--fail for a failure). \
                     Otherwise go on with your task.";

impl Executor<'_> {
    pub(super) fn nudge(&mut self, name: &AgentName) -> Result<()> {
        let key = self.round_key("nudge", name);
        self.ctx.ledger.add_message(&NewMessage::to_agent(name, MessageKind::Nudge, NUDGE, Some(key)))?;
        self.agent_mut(name).history.record.nudges += 1;
        Ok(())
    }

    pub(super) fn stall(&mut self, name: &AgentName) -> Result<()> {
        let nudges = count(self.agent_mut(name).history.record.nudges as usize, "nudge");
        let key = self.round_key("stall", name);
        self.ctx.tell_user(Some(key), &format!("{name} has stalled: it is quiet and not done after {nudges}"))?;
        self.agent_mut(name).history.record.stalled = true;
        Ok(())
    }

    pub(super) fn announce_expiry(&self) -> Result<()> {
        let limit = self.team.watchdog.max_duration.map(show_duration).unwrap_or_default();
        let text = format!("the team has reached its max_duration of {limit}, and is being taken down");
        self.ctx.tell_user(Some(format!("{}/expiry/{limit}", self.ctx.info.id)), &text)
    }

    fn round_key(&mut self, what: &str, name: &AgentName) -> String {
        let history = &self.agent_mut(name).history;
        let launch = history.record.launch.as_ref().map(|launch| &*launch.id);
        let last = history.sent().map(|sent| &*sent.token).or(launch);
        format!("{what}/{}/{}", last.unwrap_or_default(), history.record.nudges)
    }
}
