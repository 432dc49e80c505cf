//! What must happen before a launch or a kill that is due: a launch is prepared, and the old processes are ended.
//!
//! Both take time, so each pass plans only the next step of them, and the launch or kill waits.

use std::collections::HashMap;
use std::time::Duration;

use super::{Cause, Inputs, Kill, Launch, Step, StopStep, Wait, Why};
use crate::base::names::AgentName;
use crate::base::time::Time;
use crate::model::record::Closure;
use crate::model::snapshot::{Activity, ObservedAgent, Presence};
use crate::model::stop::{StopPurpose, StopSignal, StopStage};
use crate::model::team::Agent;

/// How long a process may outlive KILL, as in a read from a dead network disk, before that is an error.
const KILL_WAIT: Duration = Duration::from_secs(3);
/// How long a polite exit is given to show alone in the input box.
const EXIT_WAIT: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Prerequisites {
    pub steps: Vec<(AgentName, Step)>,
    /// The agents whose launches are to be prepared.
    pub preparations: Vec<AgentName>,
}

/// Makes the launches and kills that cannot be done yet wait, and returns what brings them nearer.
pub(super) fn prerequisites(
    inputs: &Inputs<'_>,
    launches: &mut HashMap<AgentName, Launch>,
    kills: &mut [Kill],
) -> Prerequisites {
    let mut found = Prerequisites::default();
    for observed in inputs.snapshot.agents.values() {
        if observed.presence != Presence::Unknown
            && !inputs.intent.has_failed_on(&observed.name)
            && let Some(step) = advance(observed, inputs.now)
        {
            found.steps.push((observed.name.clone(), Step::Stop(step)));
        }
    }
    for (name, agent) in &inputs.team.agents {
        let Some(launch) = launches.get_mut(name).filter(|launch| launch.wait.is_none()) else { continue };
        let observed = inputs.observed.get(name).copied();
        if needs_preparation(inputs, agent, launch, observed) {
            launch.wait = Some(Wait::Preparing);
            found.preparations.push(name.clone());
        } else if let Some(observed) = observed.filter(|observed| needs_stop(observed)) {
            launch.wait = Some(Wait::Stopping);
            let purpose = if launch.cause.is_restart() { StopPurpose::Restart } else { StopPurpose::Relaunch };
            found.steps.extend(begin(observed, purpose, None));
        } else if inputs.fresh_start(name).is_some_and(|start| start.awaits_tree) {
            launch.wait = Some(Wait::Preparing);
        }
    }
    for kill in kills.iter_mut().filter(|kill| kill.wait.is_none()) {
        if let Some(closure) = kill.why.closure()
            && let Some(observed) = inputs.snapshot.agents.get(&kill.agent)
            && needs_stop(observed)
        {
            kill.wait = Some(Wait::Stopping);
            let purpose = if closure == Closure::Remove { StopPurpose::Remove } else { StopPurpose::Close };
            found.steps.extend(begin(observed, purpose, Some(closure)));
        }
    }
    wait_together(launches, kills);
    found
}

/// The panes of one change are made and closed in one step, after all of its stops. A new process may need the port of
/// one that leaves, and tmux closes a window with its last pane. A `stop`, an automatic restart, and a start for a
/// task or after a limit wait for no other.
fn wait_together(launches: &mut HashMap<AgentName, Launch>, kills: &mut [Kill]) {
    let is_joint = |launch: &&mut Launch| {
        launch.streak.is_none() && !matches!(launch.cause, Cause::Task | Cause::Fallback(_) | Cause::LimitOver)
    };
    let of_launches = launches.values_mut().filter(is_joint).map(|launch| &mut launch.wait);
    let of_kills = kills.iter_mut().filter(|kill| kill.why != Why::Stop).map(|kill| &mut kill.wait);
    let waits: Vec<&mut Option<Wait>> = of_launches.chain(of_kills).collect();
    if waits.iter().any(|wait| wait.as_ref().is_some_and(Wait::is_under_way)) {
        for wait in waits {
            wait.get_or_insert(Wait::Others);
        }
    }
}

/// A launch is prepared first if it needs a worktree, which takes time. So is one that must be known to be possible: it
/// replaces a running agent, has failed before, or no command is there to report its failure.
fn needs_preparation(inputs: &Inputs<'_>, agent: &Agent, launch: &Launch, observed: Option<&ObservedAgent>) -> bool {
    let replaces = observed.is_some_and(|observed| observed.is_running() && !observed.is_being_stopped());
    let is_unwatched = inputs.intent.is_supervisor() && launch.streak.is_none();
    let has_failed = observed.is_some_and(|observed| observed.history.record.launch_failure().is_some());
    (agent.spec.worktree.is_some() || replaces || is_unwatched || has_failed)
        && inputs.intent.prepared.get(&launch.agent) != Some(&agent.spec)
}

/// An agent whose pane is gone may have left processes, unless ensemble itself closed it.
fn needs_stop(observed: &ObservedAgent) -> bool {
    let record = &observed.history.record;
    match observed.stop() {
        Some(stop) => stop.stage() != StopStage::Over || observed.is_running(),
        // The call that makes it may still reach its host. Then the next is refused, and it runs as it should.
        None if observed.pane.is_none()
            && observed.host.is_some()
            && observed.launch().is_some_and(|launch| launch.process.is_none()) =>
        {
            observed.has_unrecorded_processes
        }
        None => record.launch.is_some() && (observed.pane.is_some() || !(record.is_retired() || record.is_stopped())),
    }
}

fn begin(observed: &ObservedAgent, purpose: StopPurpose, closure: Option<Closure>) -> Option<(AgentName, Step)> {
    // Only an agent at an empty input box is asked. Anywhere else the keys would mean something else.
    let is_polite = observed.presence == Presence::Running(Activity::Ready)
        && observed.pane.as_ref().is_some_and(|pane| !pane.input_off)
        && observed.kind.as_ref().and_then(|kind| kind.exit.as_ref()).is_some_and(|exit| !exit.is_empty());
    (!observed.is_being_stopped())
        .then(|| (observed.name.clone(), Step::Stop(StopStep::Begin { purpose, closure, is_polite })))
}

fn advance(observed: &ObservedAgent, now: Time) -> Option<StopStep> {
    let (launch, stop) = (observed.launch()?, observed.stop()?);
    let waited = now.since(stop.signalled_at.unwrap_or(stop.since));
    let terminate = Some(StopStep::Signal(StopSignal::Term));
    match stop.stage() {
        StopStage::Over | StopStage::Failed => None,
        StopStage::ExitPasted | StopStage::ExitEntered if !observed.is_running() => terminate,
        StopStage::ExitPasted => {
            let Some(kind) = &observed.kind else { return terminate };
            let is_alone_in_box = match observed.presence {
                Presence::Running(Activity::Draft { ours }) => ours,
                // Such a kind may not echo at all.
                Presence::Running(Activity::Ready) => kind.input.is_none() && waited >= super::delivery::ECHO_WAIT,
                _ => false,
            };
            if is_alone_in_box && waited >= kind.enter_delay() {
                Some(StopStep::Enter)
            } else if waited >= kind.enter_delay() + EXIT_WAIT {
                terminate
            } else {
                None
            }
        }
        StopStage::ExitEntered if waited >= launch.stop_timeout => terminate,
        StopStage::ExitEntered => None,
        StopStage::Killing if stop.is_signalled && waited >= KILL_WAIT => Some(StopStep::Fail),
        StopStage::Terminating if stop.is_signalled && waited >= launch.stop_timeout => {
            Some(StopStep::Signal(StopSignal::Kill))
        }
        StopStage::Terminating | StopStage::Killing if stop.is_signalled => None,
        StopStage::Terminating | StopStage::Killing => stop.signal().map(StopStep::Signal),
    }
}
