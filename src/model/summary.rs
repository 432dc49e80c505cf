//! How a team's work stands. It is stored as the team goes down, since the agents' records then lose their states.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::backlog::view::{TaskState, TaskView};
use super::secrets::Redacted;
use super::usage::Amount;
use super::usage::shown::{Consumption, Series};
use crate::base::names::{AgentName, TaskId, TeamId};
use crate::base::time::Time;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Summary {
    #[serde(rename = "life")]
    pub team_id: TeamId,
    pub task: Option<Redacted>,
    pub began: Time,
    pub at: Time,
    pub phases: Vec<PhaseSummary>,
    pub agents: Vec<AgentSummary>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tasks: Vec<TaskView>,
    /// The whole team's, with the agents that have left it.
    pub usage: Option<Amount>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub task_usage: BTreeMap<TaskId, Consumption>,
    /// From when usage is counted, and how it grew.
    pub counted_from: Option<Time>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub series: Vec<Series>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PhaseSummary {
    pub name: String,
    pub agents: Vec<AgentName>,
    pub rounds: u32,
    /// `None` for any but the phase that the team is in.
    pub state: Option<String>,
    /// Why the team stopped advancing there.
    pub fault: Option<Redacted>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AgentSummary {
    pub name: AgentName,
    pub kind: Option<String>,
    pub outcome: Outcome,
    /// What it last said with `done`.
    pub result: Option<Redacted>,
    /// With cache reads.
    pub tokens: Option<u64>,
    #[serde(flatten)]
    pub consumption: Consumption,
    pub restarts: u32,
    pub fault: Option<Redacted>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Done,
    Failed,
    Stalled,
    Blocked,
    /// An agent with a kind that has not said `done`.
    Unfinished,
    /// A plain process that runs.
    Running,
    Stopped,
    /// Its host could not be reached.
    Unknown,
}

impl Outcome {
    pub fn word(self) -> &'static str {
        ["done", "failed", "stalled", "blocked", "unfinished", "running", "stopped", "unknown"][self as usize]
    }
}

impl AgentSummary {
    pub fn close(&mut self) {
        if self.outcome == Outcome::Running {
            self.outcome = Outcome::Stopped;
        }
    }
}

impl Summary {
    /// It is taken before `down` closes anything. This is how it stands afterwards, when nothing is under way.
    pub fn after_down(mut self) -> Summary {
        self.agents.iter_mut().for_each(AgentSummary::close);
        for state in self.phases.iter_mut().filter_map(|phase| phase.state.as_mut()) {
            if state != "complete" {
                "stopped".clone_into(state);
            }
        }
        for task in self.tasks.iter_mut().filter(|task| task.state.is_in_work()) {
            task.state = TaskState::Ready;
        }
        self
    }

    pub fn tokens(&self) -> Option<u64> {
        self.agents.iter().filter_map(|agent| agent.tokens).reduce(u64::saturating_add)
    }

    pub fn failures(&self) -> Vec<String> {
        let phases =
            self.phases.iter().filter_map(|phase| Some(format!("phase {}: {}", phase.name, phase.fault.as_ref()?)));
        let agents = self.agents.iter().filter_map(|agent| Some(format!("{}: {}", agent.name, agent.fault.as_ref()?)));
        let failed = self.tasks.iter().filter(|task| task.state == TaskState::Failed);
        let tasks = failed.map(|task| format!("task {}: {}", task.id, task.reason.as_deref().unwrap_or_default()));
        phases.chain(tasks).chain(agents).collect()
    }
}

pub fn summary_json(summary: &Summary) -> Value {
    json!({
        "task": summary.task,
        "began": summary.began.to_string(),
        "seconds": summary.at.since(summary.began).as_secs(),
        "tokens": summary.tokens(),
        "usage": summary.usage,
        "phases": summary.phases,
        "agents": summary.agents,
        "failures": summary.failures(),
    })
}
