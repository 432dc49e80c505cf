//! A change of phase, its prompts and its check. The new progress is stored before any agent is closed or started.

use super::Executor;
use crate::base::error::Result;
use crate::base::names::AgentName;
use crate::base::text::list;
use crate::events::announce;
use crate::model::message::{MessageKind, NewMessage};
use crate::model::phase_progress::{PhaseState, PhaseTransition};
use crate::model::snapshot::Check;
use crate::plan::phases::prompt_key;
use crate::plan::{Plan, Why};

impl Executor<'_> {
    pub(super) fn change_phase(&mut self, plan: &Plan) -> Result<()> {
        let (machine, server, swept) = (self.ctx.machine, self.snapshot.here.server, plan.swept().collect::<Vec<_>>());
        if !swept.is_empty() {
            machine.close_helpers(self.ctx, server, &swept)?;
        }
        let Some(transition @ PhaseTransition { phase_progress, enters, .. }) = &plan.transition else { return Ok(()) };
        let stays_checking = matches!(phase_progress.state(), PhaseState::Checking(_));
        let starts_check = stays_checking && self.snapshot.check == Check::Absent;
        // A check from before a lost ledger may still run too.
        if starts_check || (self.snapshot.check == Check::Running && !stays_checking) {
            machine.cancel_checks(self.ctx, server)?;
        }
        let closed: Vec<&AgentName> =
            plan.kills().filter(|kill| kill.why == Why::Phase && kill.pane.is_some()).map(|kill| &kill.agent).collect();
        let closed = if closed.is_empty() { String::new() } else { format!("; closes {}", list(closed)) };
        let line = transition.line();
        self.ctx.ledger.together(|| {
            self.ctx.ledger.store_phase_progress(phase_progress, *enters, &format!("{line}{closed}"))?;
            if stays_checking {
                Ok(())
            } else {
                announce(self.ctx, self.team, &crate::events::Event::Phase(transition))
            }
        })?;
        self.snapshot.phase_progress = Some(phase_progress.clone());
        if starts_check {
            return machine.start_check(self.ctx, self.team, phase_progress);
        }
        let mut members = Vec::new();
        for observed in self.snapshot.agents.values_mut() {
            if *enters && self.team.is_in(&phase_progress.phase, &observed.name) {
                observed.history.record.begin_task(phase_progress.after_message);
                observed.history.record.forget_launch_failure();
                members.push(observed.name.clone());
            }
        }
        self.save(&members)
    }

    pub(super) fn add_prompt(&mut self, name: &AgentName) -> Result<()> {
        let Some(phase_progress) = &self.snapshot.phase_progress else { return Ok(()) };
        let text = self.team.phase_prompt(&phase_progress.phase, name, |phase| phase_progress.results_of(phase));
        let Some((text, key)) = text.zip(prompt_key(self.team, phase_progress, name)) else { return Ok(()) };
        // An agent that starts fresh within the phase gets it again.
        let launch = self.agent_mut(name).launch().map(|launch| launch.id.to_string()).unwrap_or_default();
        let new_message = NewMessage::to_agent(name, MessageKind::Phase, &text, Some(format!("{key}/{launch}")));
        let id = self.ctx.ledger.add_message(&new_message)?.id;
        self.agent_mut(name).history.record.prompted = Some((key, id));
        Ok(())
    }
}
