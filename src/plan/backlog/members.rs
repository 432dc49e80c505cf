//! The state of a worker or a reviewer: whether it is free, and what has come of its last prompt.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{FreshStart, Planner};
use crate::base::names::AgentName;
use crate::base::time::{Time, show_duration};
use crate::model::backlog::progress::{Assignment, Prompt, SentPrompt, TaskStage};
use crate::model::held_up::time_lost;
use crate::model::launch::Launch;
use crate::model::snapshot::{ObservedAgent, Presence};
use crate::plan::lifecycle::hold;

/// An agent that a draft or a turn keeps from its fresh start for this long gives the task back.
const HOLD_LIMIT: Duration = Duration::from_secs(5);
/// A limit for one assignment. The budget for restarts alone would let slow crashes go on for ever.
const MOST_RELAUNCHES: u32 = 20;

/// What has come of an assignment.
pub enum Answer {
    Pending,
    Done {
        failed: bool,
        text: String,
    },
    /// It is over its time, or has gone quiet, for this cause.
    Late(String),
    /// Its process ends whenever it has this task.
    Crashes,
    /// Its agent cannot do it, through no fault of the task.
    Lost,
}

/// Whether its conversation has anything in it, or may have.
pub fn is_used(observed: &ObservedAgent) -> bool {
    observed.launch().is_some_and(|launch| {
        launch.resumed
            || launch.was_found()
            || observed.history.sent_to_launch().is_some()
            || observed.last_entry_time() >= Some(launch.at)
    })
}

/// Whether the message has yet to be pasted.
pub fn is_waiting(observed: &ObservedAgent, told: &SentPrompt) -> bool {
    let queued = observed.history.queued().and_then(|queued| queued.progress.mail);
    observed.mail.holds_up_to(told.message) || queued.is_some_and(|batch| batch.first <= told.message)
}

/// Whether it may still be changing files.
pub fn is_at_work(observed: &ObservedAgent) -> bool {
    observed.is_running() && observed.done().is_none() && (observed.is_busy_or_blocked() || observed.has_open_prompt())
}

/// Whether the agent is stopped, retired or could not be launched, so that only a command would start it.
fn is_out_of_service(observed: &ObservedAgent) -> bool {
    let record = &observed.history.record;
    record.is_stopped() || record.is_retired() || record.launch_failure().is_some()
}

impl Planner<'_> {
    /// Whether the queue's timeout has passed since that prompt. Waits for a limit or a budget do not count.
    pub fn is_late(&self, agent: &AgentName, told: &SentPrompt) -> bool {
        let lost = || time_lost(self.snapshot.agents.get(agent).into_iter(), told.at, self.now);
        self.queue.timeout.is_some_and(|timeout| self.now >= told.at + timeout + lost())
    }

    pub fn is_overdue(&self, observed: &ObservedAgent) -> bool {
        observed.launch().is_some_and(|launch| self.record.overdue.get(&observed.name) == Some(&launch.id))
    }

    pub fn mark_overdue(&mut self, agent: &AgentName) {
        if let Some(launch) = self.snapshot.agents.get(agent).filter(|own| is_at_work(own)).and_then(|own| own.launch())
        {
            self.record.overdue.insert(agent.clone(), launch.id.clone());
        }
    }

    /// Whether it can be given a task, if it has none.
    pub fn is_free(&self, name: &AgentName) -> bool {
        let Some(observed) = self.snapshot.agents.get(name).filter(|own| own.was_ready() && !is_out_of_service(own))
        else {
            return false;
        };
        if self.intent.failed.contains_key(name)
            || observed.pause.is_some()
            || self.fallbacks.switches.contains_key(name)
        {
            return false;
        }
        match observed.presence {
            Presence::Running(_) => {
                observed.stop().is_none()
                    && hold(self.team, self.snapshot, observed, self.now).is_none()
                    && !observed.has_open_prompt()
                    && !observed.is_login_refused()
            }
            // Its last task has made it crash.
            Presence::Ended(_) => observed.history.record.has_given_up() && is_used(observed),
            Presence::Gone | Presence::Unknown => false,
        }
    }

    pub fn needs_fresh_start(&self, assignment: &Assignment, observed: &ObservedAgent) -> bool {
        let is_outdated = observed.launch().is_some_and(|launch| assignment.outdated.as_ref() == Some(&launch.id));
        assignment.told.is_none() && (is_used(observed) || is_outdated)
    }

    pub fn fresh_starts(&self) -> BTreeMap<AgentName, FreshStart> {
        let open = self.record.in_work().filter(|(_, progress)| !matches!(progress.stage(), TaskStage::Ending(..)));
        let assignments: Vec<&Assignment> = open.filter_map(|(_, progress)| progress.awaited()).collect();
        let start = |name: &AgentName| {
            let observed = self.snapshot.agents.get(name).filter(|observed| !is_out_of_service(observed))?;
            let own = assignments.iter().find(|own| own.agent == *name && self.needs_fresh_start(own, observed));
            let (is_forced, awaits_tree) = (self.is_overdue(observed), own.is_some_and(|own| own.start.is_some()));
            // A message's turn is finished first, in the conversation that has it.
            let is_halted = observed.is_running()
                && (observed.goes_on_by_itself(self.team, self.snapshot.is_run) || observed.mail.urgent.is_some())
                && !self.fallbacks.switches.contains_key(name);
            (is_forced || (own.is_some() && !is_halted)).then(|| (name.clone(), FreshStart { is_forced, awaits_tree }))
        };
        self.queue.members().filter_map(start).collect()
    }

    /// `role` has the agents that may do it, and `since` is when it was given.
    pub fn follow(&mut self, assignment: &mut Assignment, role: &[AgentName], since: Time) -> Answer {
        let Some(observed) = self.snapshot.agents.get(&assignment.agent).filter(|own| role.contains(&own.name)) else {
            return Answer::Lost;
        };
        let record = &observed.history.record;
        if record.launch_failure().is_some() || (record.has_given_up() && !observed.was_ready()) {
            return Answer::Lost;
        }
        let Some(told) = assignment.told.clone() else {
            let is_held = self.needs_fresh_start(assignment, observed)
                && !self.is_overdue(observed)
                && hold(self.team, self.snapshot, observed, self.now).is_some();
            let is_kept_waiting =
                (is_held || observed.presence == Presence::Unknown) && self.now.since(since) > HOLD_LIMIT;
            let has_died = record.has_given_up() && !is_used(observed);
            let cannot_start = is_out_of_service(observed) || self.intent.failed.contains_key(&observed.name);
            return if cannot_start || is_kept_waiting || has_died { Answer::Lost } else { Answer::Pending };
        };
        let is_waiting = is_waiting(observed, &told);
        // A ledger that has been rebuilt counts its messages from the start again.
        let is_later = observed.launch().is_some_and(Launch::was_found) && observed.mail.done_at > Some(told.at);
        if let Some((id, failed)) = observed.result()
            && (id > told.message || is_later)
            && !is_waiting
            && assignment.owed.is_none()
        {
            return Answer::Done { failed, text: observed.mail.result.clone() };
        }
        let launch = match (observed.presence, observed.launch()) {
            (Presence::Unknown, _) if self.is_late(&observed.name, &told) => return Answer::Lost,
            _ if record.has_given_up() || assignment.relaunches > MOST_RELAUNCHES => return Answer::Crashes,
            (Presence::Running(_), Some(launch)) if launch.stop.is_none() && assignment.owed.is_none() => launch,
            _ => return Answer::Pending,
        };
        if launch.id != told.launch {
            assignment.relaunches += u32::from(!launch.follows_outage);
            if launch.resumed && launch.follows_outage {
                // It is told to go on.
                assignment.told = Some(SentPrompt { launch: launch.id.clone(), ..told });
            } else if is_waiting && launch.resumed {
                assignment.told = Some(SentPrompt { launch: launch.id.clone(), at: self.now, ..told });
            } else {
                self.plan.withdrawals.push(told.message);
                assignment.owe(Prompt::Task);
            }
            Answer::Pending
        } else if self.is_late(&observed.name, &told) {
            Answer::Late(format!(
                "its timeout of {} was over",
                self.queue.timeout.map(show_duration).unwrap_or_default()
            ))
        } else if observed.is_stalled()
            && !is_waiting
            && observed.refusal.is_none()
            && observed.held_up_since(self.now).is_none()
        {
            Answer::Late(format!("{} went quiet without `done`", observed.name))
        } else {
            Answer::Pending
        }
    }
}
