//! The one seam to the world. The engine reaches tmux, processes, git and hosts only through `Machine`, which is this
//! computer with its hosts (`System`) or the simulator's.

pub mod backlog;
pub mod calls;
pub mod context;
pub mod discover;
pub mod hosts;
pub mod local;
mod system;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use crate::assess::KnownAgents;
use crate::base::error::Result;
use crate::base::names::{AgentName, HostName, Location, SessionId, TeamName};
use crate::base::time::Time;
use crate::model::backlog::job::{Job, JobOutput, JobState};
use crate::model::backlog::{BacklogRecord, Branches, OtherTarget, TargetState};
use crate::model::fencing::FencingToken;
use crate::model::pane::{Helper, Listing};
use crate::model::phase_progress::PhaseProgress;
use crate::model::process::{Family, ProcessId};
use crate::model::snapshot::{Check, ObservedAgent, TmuxState};
use crate::model::team::Team;
use crate::model::team::host::Host;
use crate::model::team::queue::Task;
use crate::model::team::spec::Command;
use crate::model::team_info::TeamInfo;
use crate::model::transcript::{Entry, Recap};
use crate::store::disk::Stamp;
use crate::store::{Lock, TeamDir};
use crate::sys::tmux::Tmux;
use crate::worktree::Worktree;
use crate::worktree::prepare::Preparation;
use calls::{
    LeaveHost, ListProcesses, Observe, ObservedHere, ObservedHost, PlacePanes, Placed, Prepared, SendKeys,
    SignalProcesses,
};
use context::TeamContext;

pub use system::System;

/// One call for each location, with the token from the observation that it rests on.
pub type Calls<C> = BTreeMap<Location, (C, FencingToken)>;

/// What came of each call, and the token for the next.
pub type Replies<R> = BTreeMap<Location, Result<(R, FencingToken)>>;

/// No method decides anything. Those that take `Calls` run in all locations at once.
pub trait Machine: Sync {
    fn team_dir(&self, name: &TeamName) -> Result<TeamDir>;

    /// Every team that has a folder, up or down.
    fn team_dirs(&self) -> Result<Vec<TeamDir>>;

    fn host_name(&self) -> OsString;

    /// One of this process's own variables.
    fn variable(&self, key: &str) -> Option<String>;

    /// This process, its parent, and so on up.
    fn own_ancestors(&self) -> Vec<ProcessId>;

    /// The server with that socket name, else the one that this process runs in, else the usual one.
    fn tmux_server(&self, socket: Option<&str>) -> Tmux;

    /// Every pane of a server of this computer. An error is unknown, never absent.
    fn list_panes(&self, tmux: &Tmux, info: Option<&TeamInfo>) -> Result<Listing>;

    /// The copy of `team.json` that a session holds, for when the state folder is lost.
    fn read_info_copy(&self, tmux: &Tmux, server: Option<i32>, session: SessionId) -> Result<Option<TeamInfo>>;

    fn write_info_copy(&self, ctx: &TeamContext, state: &TmuxState) -> Result<()>;

    /// The process of this computer that has this pid, unless it has ended.
    fn live_process(&self, pid: i32) -> Option<ProcessId>;

    /// Assesses the agents on this computer. `listing` saves a call of tmux.
    fn observe_here(
        &self,
        ctx: &TeamContext,
        team: &Team,
        listing: Option<Listing>,
        known: &KnownAgents,
        is_detailed: bool,
    ) -> Result<ObservedHere>;

    /// Opens the links, which can take seconds. A host that fails then fails at once, until it is back.
    fn connect(&self, hosts: &BTreeMap<HostName, Host>);

    /// How many milliseconds a host's clock is behind this computer's, if a link is open.
    fn clock_offset(&self, name: &HostName, host: &Host) -> Option<i64>;

    fn observe_hosts(&self, ctx: &mut TeamContext, team: &Team, calls: Calls<Observe>) -> Replies<ObservedHost>;

    fn leave_hosts(&self, ctx: &mut TeamContext, team: &Team, calls: Calls<LeaveHost>) -> Replies<Option<String>>;

    fn recap(&self, observed: &ObservedAgent) -> Recap;

    /// The end of the agent's conversation, oldest first.
    fn recent_entries(&self, observed: &ObservedAgent) -> Vec<Entry>;

    /// What an `apply` would do to the team's worktrees. It changes nothing.
    fn survey_worktrees(
        &self,
        dir: &TeamDir,
        info: &TeamInfo,
        team: &Team,
        resumes: bool,
        starting: &BTreeSet<&str>,
    ) -> Result<Preparation>;

    /// The worktrees that ensemble has made for the team in that folder.
    fn find_worktrees(&self, dir: &TeamDir, team: Option<&Team>) -> Result<Vec<Worktree>>;

    /// Makes the agents' worktrees, and finds out whether each can be launched. `None` while that is still under way:
    /// the caller asks again later.
    fn prepare(&self, ctx: &TeamContext, team: &Arc<Team>, agents: &[AgentName]) -> Option<Vec<Prepared>>;

    fn send_keys(&self, ctx: &mut TeamContext, team: &Team, calls: Calls<SendKeys>) -> Replies<()>;

    fn list_processes(&self, ctx: &mut TeamContext, team: &Team, calls: Calls<ListProcesses>) -> Replies<Vec<Family>>;

    /// Returns the families with the members that were signalled. It does not wait for them to end.
    fn signal(&self, ctx: &mut TeamContext, team: &Team, calls: Calls<SignalProcesses>) -> Replies<Vec<Family>>;

    fn place(&self, ctx: &mut TeamContext, team: &Team, calls: Calls<PlacePanes>) -> Replies<Placed>;

    fn close_helpers(&self, ctx: &TeamContext, server: Option<i32>, helpers: &[&Helper]) -> Result<()>;

    /// Ends every process of this computer that has the team's marker, its supervisor too. Returns those that outlived KILL.
    fn end_team_processes(&self, ctx: &TeamContext, server: Option<i32>) -> Result<Vec<ProcessId>>;

    fn check_state(&self, ctx: &TeamContext, progress: &PhaseProgress) -> Result<Check>;

    fn start_check(&self, ctx: &TeamContext, team: &Team, progress: &PhaseProgress) -> Result<()>;

    /// Begins to end any check of the team that runs.
    fn cancel_checks(&self, ctx: &TeamContext, server: Option<i32>) -> Result<()>;

    /// What git says of the queue's target. Without `branches`, they are chosen as for a team that comes up.
    fn read_target(&self, dir: &TeamDir, team: &Team, branches: Option<&Branches>) -> Result<TargetState>;

    /// The default targets in the queue's repository that have commits beyond `tip`.
    fn targets_beyond(&self, team: &Team, tip: &str) -> Result<Vec<OtherTarget>>;

    /// Runs the queue's command with this process's variables, and waits for it.
    fn list_tasks(&self, team: &Team, command: &Command) -> Result<Vec<Task>>;

    /// The backlog's jobs that this process has started, and has not forgotten.
    fn jobs(&self, ctx: &TeamContext) -> Vec<(Job, JobState)>;

    /// Starts those of these jobs that it does not have, and ends and forgets all others. It waits for none. Each wakes
    /// the supervisor as it ends.
    fn run_jobs(&self, ctx: &TeamContext, team: &Team, record: &BacklogRecord, jobs: &[Job]);

    /// Runs one job, and waits for it.
    fn run_job(&self, ctx: &TeamContext, team: &Team, branches: &Branches, job: &Job) -> Result<JobOutput>;

    /// Starts the `[notify]` command with this input, and does not wait for it.
    fn notify(&self, ctx: &TeamContext, team: &Team, agent: &AgentName, input: String);

    /// Starts the process that posts the team's events, unless one runs.
    fn start_sender(&self, ctx: &TeamContext) -> Result<()>;

    /// Points the team's link to ensemble at this program.
    fn refresh_program_link(&self, dir: &TeamDir);

    fn has_supervisor(&self, dir: &TeamDir) -> bool;

    /// One that an earlier release started ends at a ledger that this one has opened for writing, and nothing restarts it.
    fn replace_older_supervisor(&self, ctx: &TeamContext);

    /// Has the supervisor look at the team again. False if none runs.
    fn wake_supervisor(&self, dir: &TeamDir) -> bool;

    /// Starts one, and waits until it answers. It is started again whenever it is killed.
    fn start_supervisor(&self, ctx: &TeamContext) -> Result<()>;

    /// The claim to be the team's one supervisor, through which it is woken. `None` if another process has it.
    fn claim_supervisor(&self, dir: &TeamDir) -> Result<Option<Lock>>;

    /// Whether a claim still counts. It does not once the team's folder has been deleted, or made anew.
    fn holds_claim(&self, claim: &Lock, dir: &TeamDir) -> bool;

    /// Called before a command stores anything for the supervisor.
    fn guard(&self, ctx: &TeamContext) -> Option<Box<dyn Guard>>;

    /// Does two things that do not depend on each other, at the same time if it can.
    fn side_by_side(&self, first: &mut (dyn FnMut() + Send), second: &mut dyn FnMut()) {
        first();
        second();
    }

    /// Sleeps until an alarm goes off. Returns whether a command woke the supervisor.
    fn wait(&self, alarms: &Alarms<'_>) -> bool;
}

/// Starts the team's supervisor if it is dropped, or its process dies, without having been released.
pub trait Guard: Send {
    fn release(self: Box<Self>);
}

/// What ends a wait. Whichever did is only a hint: the next pass reads everything.
#[derive(Default)]
pub struct Alarms<'a> {
    pub after: Duration,
    /// This time by the wall clock, which runs on while the computer sleeps.
    pub at: Option<Time>,
    /// The end of any of these.
    pub processes: Vec<ProcessId>,
    /// Claude's folder, its pid and its conversation. It removes its session file as it ends, so a `/clear` must be
    /// noticed while it runs.
    pub conversations: Vec<(PathBuf, i32, String)>,
    /// A change of any of these.
    pub files: &'a [(PathBuf, Option<Stamp>)],
    /// A call to the supervisor that holds this claim.
    pub claim: Option<&'a Lock>,
}
