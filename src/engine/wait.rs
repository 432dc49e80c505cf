//! The one wait.

use std::path::PathBuf;
use std::time::Duration;

use super::{Engine, Goal, Pass};
use crate::base::time::Time;
use crate::machine::Alarms;
use crate::model::hooks::Hooks;
use crate::model::kind::Program;
use crate::model::snapshot::Snapshot;
use crate::plan::requeue::Requeue;
use crate::store::disk::Stamp;

/// With nothing to poll, exits and commands end a wait. This limit is for whatever those miss.
const LONGEST_WAIT: Duration = Duration::from_secs(15);

/// Screens are polled less often the longer nothing has changed.
#[derive(Clone, Copy)]
pub struct Pace {
    /// The pause is the time since the last change, divided by this.
    divisor: u32,
    shortest: Duration,
    longest: Duration,
}

impl Pace {
    /// For a command that a person is waiting for.
    pub const COMMAND: Pace = Pace::new(3, 4, 80);
    /// For one that a script is waiting for.
    pub const WATCH: Pace = Pace::new(20, 20, 250);
    /// For what runs for hours.
    pub const BACKGROUND: Pace = Pace::new(20, 10, 1000);
    /// For what runs for hours beside the supervisor, which stores what matters.
    pub const OBSERVER: Pace = Pace::new(4, 100, 1000);

    const fn new(divisor: u32, shortest_ms: u64, longest_ms: u64) -> Pace {
        Pace { divisor, shortest: Duration::from_millis(shortest_ms), longest: Duration::from_millis(longest_ms) }
    }
}

impl Engine<'_> {
    /// Returns whether a command ended it.
    pub(super) fn wait<G: Goal>(
        &mut self,
        pass: Option<&Pass>,
        requeue: Requeue,
        deadline: Option<Time>,
        files: &[(PathBuf, Option<Stamp>)],
        goal: &G,
    ) -> bool {
        let (now, Pace { divisor, shortest, longest }) = (self.ctx.now(), G::PACE);
        let after = match requeue {
            // Commands wait for the lock by trying it, so even a busy supervisor leaves them a gap.
            Requeue::Now => Duration::from_millis(2),
            Requeue::Screens => (now.since(self.changed) / divisor).clamp(shortest, longest),
            Requeue::At(time) => time.since(now).min(LONGEST_WAIT),
            Requeue::Exits => LONGEST_WAIT,
        };
        let after = deadline.map_or(after, |deadline| after.min(deadline.since(now))).max(Duration::from_millis(1));
        let at = if let Requeue::At(time) = requeue { Some(time).filter(|time| *time > now) } else { None };
        let mut alarms = Alarms { after, at, files, claim: goal.claim(), ..Alarms::default() };
        // Polling finds an exit about as soon.
        if let Some(pass) = pass
            && after > Pace::COMMAND.longest
        {
            self.add_exits(&pass.snapshot, &mut alarms);
        }
        let is_called = self.ctx.machine.wait(&alarms);
        if is_called {
            self.changed = self.ctx.now();
        }
        is_called
    }

    /// The files that the hooks of this computer's agents append to.
    pub(super) fn journals(&self, snapshot: &Snapshot) -> Vec<PathBuf> {
        let agents = snapshot.agents.values();
        let with_hooks = agents.filter(|observed| observed.host.is_none() && observed.signals.hooks != Hooks::Absent);
        with_hooks.filter_map(|observed| Some(self.ctx.dir.journal(&observed.launch()?.id))).collect()
    }

    fn add_exits(&self, snapshot: &Snapshot, alarms: &mut Alarms<'_>) {
        let machine = self.ctx.machine;
        alarms.processes.extend(snapshot.here.server.and_then(|pid| machine.live_process(pid)));
        for observed in snapshot.agents.values().filter(|observed| observed.is_running() && observed.host.is_none()) {
            let Some(launch) = observed.launch() else { continue };
            alarms.processes.extend(launch.process);
            alarms.processes.extend(launch.inner.filter(|inner| machine.live_process(inner.pid) == Some(*inner)));
            if observed.kind.as_ref().is_some_and(|kind| kind.program == Some(Program::Claude))
                && let (Some(home), Some(pane)) = (&launch.program_home, &observed.pane)
                && let Some(conversation) = &observed.history.record.conversation
            {
                alarms.conversations.push((home.to_path_buf(), pane.pid, conversation.id.clone()));
            }
        }
    }
}

/// The transcripts that are being written on this computer, if a budget counts them. Each answer is then seen as it comes.
pub(super) fn transcripts_under_budget(snapshot: &Snapshot) -> Vec<PathBuf> {
    let at_work = snapshot.agents.values().filter(|observed| {
        let is_counted = snapshot.budgets.iter().any(|budget| budget.covers(&observed.name));
        is_counted && observed.host.is_none() && (observed.may_be_in_turn() || observed.has_background_job)
    });
    let conversations =
        at_work.filter_map(|observed| snapshot.usage.agents.get(&observed.name)?.meter.conversations.last());
    conversations.flat_map(|conversation| &conversation.files).map(|tally| tally.file.to_path_buf()).collect()
}
