//! How a run's agents and tasks stand, and the exit status that follows.

use crate::base::error::{Exit, Result};
use crate::base::names::{AgentName, PaneId};
use crate::engine::Pass;
use crate::machine::context::TeamContext;
use crate::model::backlog::Branches;
use crate::model::backlog::view::{TaskState, TaskView};
use crate::model::phase_progress::{PhaseProgress, PhaseState};
use crate::model::secrets::Redacted;
use crate::model::team::budget::BudgetState;
use crate::plan::backlog::outlook::{Outlook, outlook};
use crate::plan::work::{Work, work};

const SCREEN_LINES: usize = 15;

#[derive(Clone, Copy, PartialEq)]
pub enum End {
    /// No agent can get any further.
    Settled,
    TimedOut,
    Interrupted,
    TakenDown,
}

pub struct AgentResult {
    pub name: AgentName,
    pub work: Work,
    /// What it said with `done`.
    pub text: Option<Redacted>,
    /// The last lines of one that is not done.
    pub screen: Vec<Redacted>,
}

pub struct Ran {
    pub end: End,
    pub agents: Vec<AgentResult>,
    pub panes: Vec<(AgentName, PaneId)>,
    pub phase_progress: Option<PhaseProgress>,
    pub backlog: Option<BacklogResult>,
    /// The budgets that stop work.
    pub spent: Vec<BudgetState>,
}

pub struct BacklogResult {
    pub tasks: Vec<TaskView>,
    pub branches: Option<Branches>,
    /// What holds tasks back, or hides some, and is no task's own fault.
    pub troubles: Vec<String>,
    /// The queue's command has never given a list, so there may be more tasks.
    lacks_list: bool,
    pub(super) is_moving: bool,
}

impl BacklogResult {
    fn has_all_landed(&self) -> bool {
        !self.lacks_list && self.tasks.iter().all(|task| task.state == TaskState::Landed || task.is_removed)
    }
}

impl Ran {
    /// Whether work is left that a spent budget keeps from being done.
    pub fn is_over_budget(&self) -> bool {
        self.agents.iter().any(|agent| agent.work == Work::OverBudget)
    }

    /// No timeout runs meanwhile.
    pub(super) fn is_held_up(&self) -> bool {
        self.is_over_budget() || self.agents.iter().any(|agent| agent.work == Work::Limited)
    }

    pub fn exit(&self) -> Exit {
        let has = |which: fn(&Work) -> bool| self.agents.iter().any(|agent| which(&agent.work));
        match self.end {
            End::Interrupted => Exit::Interrupted,
            End::TimedOut => Exit::TimedOut,
            End::TakenDown => Exit::Failed,
            End::Settled if self.is_held_up() => Exit::Unproven,
            End::Settled if self.backlog.as_ref().is_some_and(|backlog| !backlog.has_all_landed()) => Exit::Failed,
            End::Settled if let Some(phase_progress) = &self.phase_progress => match phase_progress.state() {
                PhaseState::Complete => Exit::Done,
                PhaseState::Halted(_) => Exit::Failed,
                _ if has(|work| matches!(work, Work::Broken(_))) => Exit::Failed,
                _ => Exit::Unproven,
            },
            End::Settled if has(|work| matches!(work, Work::Done(_, true) | Work::Broken(_))) => Exit::Failed,
            End::Settled if has(|work| !matches!(work, Work::Done(..))) => Exit::Unproven,
            End::Settled => Exit::Done,
        }
    }
}

pub(super) fn results(ctx: &TeamContext, Pass { team, snapshot, plan, verdicts, .. }: &Pass) -> Result<Ran> {
    let secrets = ctx.dir.secrets();
    let result = |(name, work): (AgentName, Work)| {
        let text = if let Work::Done(id, _) = work { ctx.ledger.message(id)?.map(|done| done.text) } else { None };
        let screen = match snapshot.agents.get(&name).and_then(|observed| observed.screen.as_ref()) {
            Some(screen) if text.is_none() => secrets.redact_screen(&screen.text).last_lines(SCREEN_LINES),
            _ => Vec::new(),
        };
        Ok(AgentResult { name, work, text, screen })
    };
    let Outlook { is_moving, troubles, stuck } = outlook(team, snapshot, plan, verdicts);
    let backlog = team.queue.as_ref().zip(snapshot.backlog.as_ref()).map(|(queue, observed)| BacklogResult {
        tasks: observed.views(queue, &ctx.info.id, &secrets),
        branches: observed.record.branches.clone(),
        troubles,
        lacks_list: queue.command.is_some() && !observed.record.has_list,
        is_moving,
    });
    let agents =
        work(team, snapshot, verdicts, snapshot.now).into_iter().chain(stuck).map(result).collect::<Result<_>>()?;
    let panes =
        snapshot.all().filter_map(|observed| Some((observed.name.clone(), observed.pane.as_ref()?.id))).collect();
    let spent = snapshot.budgets.iter().filter(|budget| budget.level.stops_work()).cloned().collect();
    Ok(Ran { spent, end: End::Settled, agents, panes, phase_progress: snapshot.current_phase().cloned(), backlog })
}
