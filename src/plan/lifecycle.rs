//! Which agents to start and to stop, and what holds that back.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use super::{
    Ask, Cause, Fresh, Hold, Inputs, Kill, Launch, Opening, Step, Wait, Why, fallback, limits, requeue, watchdog,
};
use crate::base::names::{AgentName, WindowName};
use crate::base::time::Time;
use crate::model::delivery::Stage;
use crate::model::kind::Kind;
use crate::model::launch::LaunchFlags;
use crate::model::record::{Lifecycle, NextLaunch};
use crate::model::snapshot::{Activity, ObservedAgent, Presence, Resumable, Snapshot};
use crate::model::team::layout::Window;
use crate::model::team::{Agent, Restart, Team};

/// After Enter, an agent can be in a turn for this long before its screen shows it.
const TURN_UNSEEN: Duration = Duration::from_secs(2);

pub fn launches(inputs: &Inputs<'_>, layout: &[Window]) -> HashMap<AgentName, Launch> {
    let window_of: HashMap<&AgentName, &WindowName> = layout
        .iter()
        .flat_map(|window| window.shape.panes().into_iter().map(move |pane| (pane, &window.name)))
        .collect();
    let launch = |(name, agent): (&AgentName, &Agent)| {
        let observed = inputs.observed.get(name).copied();
        let fresh_start = inputs.fresh_start(name);
        // The supervisor makes the queue's fresh starts. A command joins in only if it has asked for a launch itself.
        if fresh_start.is_some()
            && !inputs.intent.is_supervisor()
            && !observed.is_some_and(|own| awaits_launch(inputs, own))
        {
            return None;
        }
        let cause = fresh_start.map(|_| Cause::Task).or_else(|| cause(inputs, name, agent, observed));
        let cause = cause.filter(|_| !inputs.is_dormant(name))?;
        // A resume that finds its conversation gone is followed by a fresh start, which cannot repeat.
        let failed_to_resume = |observed: &ObservedAgent| {
            !observed.is_running() && !observed.was_ready() && observed.launch().is_some_and(|launch| launch.resumed)
        };
        let falls_back =
            observed.is_some_and(|observed| observed.resumable == Resumable::Gone && failed_to_resume(observed));
        let intent = inputs.intent;
        let is_back =
            inputs.is_woken(name, observed) && observed.is_some_and(|observed| observed.history.record.is_dormant());
        let is_for_outage = matches!(cause, Cause::Fallback(_) | Cause::LimitOver);
        if intent.failed.contains_key(name)
            || (intent.launched.contains(name) && !falls_back && !is_back && !is_for_outage)
        {
            return None;
        }
        let flags = flags(inputs, name, observed);
        // A launch that was stored and then cut short is completed by whoever finds it.
        let is_unmade = observed.is_some_and(|observed| {
            !observed.is_running()
                && observed.history.record.lifecycle() == Lifecycle::Active
                && observed.launch().is_some_and(|launch| launch.process.is_none() && launch.ended.is_none())
        });
        let is_asked = falls_back
            || is_for_outage
            || fresh_start.is_some()
            || is_unmade
            || match observed {
                Some(observed) => inputs.ask(observed).is_some(),
                None => intent.asked.get(name).map_or(inputs.is_woken(name, None), |ask| *ask != Ask::Stop),
            };
        let by_policy = intent.automatic
            && agent.conduct.restart != Restart::Never
            && observed.is_some_and(|observed| match observed.presence {
                Presence::Gone => inputs.has_lost_queue_pane(observed),
                presence => matches!(presence, Presence::Ended(_)),
            });
        let budgeted = observed
            .filter(|observed| intent.automatic && !is_asked && !observed.is_running() && !matches!(cause, Cause::New));
        let held = if flags.force {
            None
        } else {
            observed.and_then(|observed| hold(inputs.team, inputs.snapshot, observed, inputs.now)).map(Wait::Held)
        };
        let has_failed = observed.is_some_and(|observed| observed.history.record.launch_failure().is_some());
        let wait = match is_asked || by_policy || intent.covers(name) {
            _ if has_failed && !intent.covers(name) && !intent.asked.contains_key(name) => Some(Wait::NextApply),
            true if inputs.snapshot.is_unreachable(&agent.spec.host) => Some(Wait::Unreachable),
            true => held.or(budgeted.and_then(|observed| requeue::restart_wait(observed, inputs.now))),
            false => Some(Wait::NextApply),
        };
        let launch = Launch {
            agent: name.clone(),
            pane: observed.and_then(|observed| Some(observed.pane.as_ref()?.id)),
            window: window_of.get(name).map(|&window| window.clone()),
            opening: opening(inputs, agent, observed, flags),
            cause,
            streak: budgeted.map(|observed| requeue::streak(observed, inputs.now) + 1),
            wait,
        };
        Some((name.clone(), launch))
    };
    let mut launches: HashMap<AgentName, Launch> = inputs.team.agents.iter().filter_map(launch).collect();

    let coming: HashSet<AgentName> =
        launches.values().filter(|launch| launch.wait.is_none()).map(|launch| launch.agent.clone()).collect();
    let is_ready = |name: &AgentName| {
        inputs.is_dormant(name)
            || !coming.contains(name)
                && inputs.observed.get(name).is_some_and(|observed| {
                    observed.was_ready() && (observed.is_running() || observed.has_exited_cleanly())
                })
    };
    for launch in launches.values_mut().filter(|launch| launch.wait.is_none()) {
        let after = inputs.team.agents.get(&launch.agent).map_or(&[][..], |agent| &agent.conduct.after);
        launch.wait = after.iter().find(|name| !is_ready(name)).cloned().map(Wait::After);
    }
    launches
}

/// Whether this `start` or `restart` has yet to see the launch that it asks for.
fn awaits_launch(inputs: &Inputs<'_>, observed: &ObservedAgent) -> bool {
    let is_open = observed.launch().is_none_or(|launch| inputs.intent.replacing.contains(&launch.id));
    match inputs.intent.asked.get(&observed.name) {
        Some(Ask::Restart) => is_open,
        Some(Ask::Start) => is_open && (!observed.is_running() || observed.is_being_stopped()),
        Some(Ask::Stop) | None => false,
    }
}

/// A launch that had to wait keeps the flags of the command that asked for it.
fn flags(inputs: &Inputs<'_>, name: &AgentName, observed: Option<&ObservedAgent>) -> LaunchFlags {
    let is_meant = inputs.intent.covers(name) || inputs.intent.asked.contains_key(name);
    let asked = if is_meant { inputs.intent.flags_for(inputs.team, name, observed) } else { LaunchFlags::default() };
    let kept = match observed.map(|observed| observed.history.record.next_launch()) {
        Some(NextLaunch::Wanted { flags, fingerprint }) => {
            let current = inputs.team.agents.get(name).map(|agent| agent.spec.fingerprint());
            LaunchFlags { force: flags.force && (fingerprint.is_none() || *fingerprint == current), ..*flags }
        }
        _ => LaunchFlags::default(),
    };
    let fresh_start = inputs.fresh_start(name);
    LaunchFlags {
        fresh: asked.fresh || kept.fresh || fresh_start.is_some(),
        resume: asked.resume
            || kept.resume
            || inputs.phase_progress.is_some_and(|phase_progress| phase_progress.resumes),
        force: asked.force || kept.force || fresh_start.is_some_and(|start| start.is_forced),
        restart: observed.and_then(|observed| inputs.ask(observed)) == Some(Ask::Restart),
    }
}

fn cause(inputs: &Inputs<'_>, name: &AgentName, agent: &Agent, observed: Option<&ObservedAgent>) -> Option<Cause> {
    if observed.is_some_and(|observed| inputs.is_stopping(observed) || observed.presence == Presence::Unknown) {
        return None;
    }
    let Some((observed, launch)) = observed.and_then(|observed| Some((observed, observed.launch()?))) else {
        return Some(Cause::New);
    };
    let edit = match &launch.spec {
        Some(spec) => Some(agent.spec.changes_from(spec)).filter(|changes| !changes.is_empty()),
        None => (launch.fingerprint != agent.spec.fingerprint()).then(Vec::new),
    };
    // It still runs, but takes no task until it has been started anew.
    let needs_relaunch = inputs.team.is_in_queue(&observed.name) && observed.history.record.launch_failure().is_some();
    match (observed.presence, edit) {
        (Presence::Gone, _) if observed.history.record.is_retired() => Some(Cause::New),
        // `start` leaves a running agent as it is.
        (Presence::Running(_), _)
            if inputs.intent.asked.get(&observed.name) == Some(&Ask::Start)
                && !observed.history.record.is_stopped()
                && !observed.is_being_stopped()
                && !needs_relaunch =>
        {
            None
        }
        _ if let Some(switch) = inputs.fallbacks.switches.get(name) => Some(Cause::Fallback(*switch)),
        _ if limits::needs_restart(inputs.team, inputs.snapshot, observed) => Some(Cause::LimitOver),
        (_, Some(changes)) => Some(Cause::Edited(changes)),
        _ if inputs.ask(observed) == Some(Ask::Restart) => Some(Cause::Asked),
        _ if inputs.ask(observed) == Some(Ask::Start)
            && (observed.history.record.is_stopped() || observed.has_exited_cleanly()) =>
        {
            Some(Cause::Asked)
        }
        _ if launch.stop.is_some() => Some(Cause::Unfinished),
        _ if observed.has_lost_worktree => Some(Cause::WorktreeGone),
        _ if observed.has_exited_cleanly() && agent.conduct.restart != Restart::Always && !agent.is_view() => None,
        (Presence::Gone, _) if launch.process.is_none() && launch.ended.is_none() => Some(Cause::Unfinished),
        (Presence::Gone, _) => Some(Cause::PaneGone),
        (Presence::Ended(ending), _) => Some(Cause::Ended(ending)),
        (Presence::Running(_), _) if needs_relaunch => Some(Cause::Unfinished),
        (Presence::Running(_) | Presence::Unknown, _) => None,
    }
}

fn opening(inputs: &Inputs<'_>, agent: &Agent, observed: Option<&ObservedAgent>, flags: LaunchFlags) -> Opening {
    let Some(kind) =
        agent.spec.kind.as_ref().and_then(|name| Kind::resolve(name, inputs.team.declared_kind(&agent.spec)))
    else {
        return Opening::Plain;
    };
    let Some((observed, launch)) = observed.and_then(|observed| Some((observed, observed.launch()?))) else {
        return Opening::Fresh(Fresh::NoneYet);
    };
    let retired = observed.history.record.is_retired();
    let first_brief_failed =
        observed.history.brief().is_some_and(|sent| sent.stage() == Stage::Failed && !sent.progress.replaces);
    let changes_role = launch.fallback != agent.runs_as;
    let obstacle = match observed.resumable {
        _ if changes_role && !retired && !flags.fresh && fallback::has_finished(inputs.team, observed) => {
            Some(Fresh::AfterTask)
        }
        _ if changes_role && !retired && !flags.fresh => Some(Fresh::TakesOver),
        _ if !agent.spec.continues(&launch.fingerprint) => Some(Fresh::Moved),
        _ if kind.resume.is_none() => Some(Fresh::KindCannotResume),
        Resumable::NotBegun => Some(Fresh::NoneYet),
        Resumable::Gone => Some(Fresh::Gone),
        Resumable::Yes => first_brief_failed.then_some(Fresh::BriefFailed),
    };
    match (obstacle, &observed.history.record.conversation) {
        (Some(_), _) if retired && !flags.resume => Opening::Fresh(Fresh::NoneYet),
        (Some(obstacle), _) => Opening::Fresh(obstacle),
        _ if flags.fresh => Opening::Fresh(Fresh::Asked),
        _ if retired && !flags.resume => Opening::Fresh(Fresh::Ended),
        (None, Some(conversation)) => Opening::Resume(conversation.id.clone()),
        (None, None) => Opening::Fresh(Fresh::NoneYet),
    }
}

/// The work that a stop of the agent would lose.
pub(super) fn hold(team: &Team, snapshot: &Snapshot, observed: &ObservedAgent, now: Time) -> Option<Hold> {
    let stored = snapshot.stored.as_deref().unwrap_or(team);
    let Presence::Running(activity) = observed.presence else { return None };
    let just_prompted = observed
        .history
        .sent()
        .is_some_and(|sent| sent.stage() == Stage::Submitted && now.since(sent.progress.entered_at) < TURN_UNSEEN);
    // A brief is sent again to a new conversation, and a message is not.
    let is_taking_message = observed.history.is_in_flight()
        && observed
            .history
            .sent()
            .is_some_and(|sent| sent.progress.mail.is_some() && now.since(sent.progress.pasted_at) < TURN_UNSEEN);
    // A start-up dialog guards no work. That it is one is known from a transcript, or from having watched for it.
    let never_worked = !observed.was_ready() && (observed.history.queued().is_some() || observed.program().is_some());
    match activity {
        Activity::Starting | Activity::Plain => None,
        // That was decided when the stop began.
        _ if observed.is_being_stopped() => None,
        _ if watchdog::is_out_of_time(stored, snapshot, now) => None,
        _ if observed.waits_in_turn() => observed.has_background_job.then_some(Hold::Background),
        Activity::Busy if observed.has_background_job && observed.done().is_some() => Some(Hold::Background),
        Activity::Ready | Activity::Draft { .. } | Activity::Unreadable if observed.has_background_job => {
            Some(Hold::Background)
        }
        Activity::Ready | Activity::Draft { ours: true } if is_taking_message => Some(Hold::Turn),
        Activity::Draft { ours: true } => None,
        // It is only winding up the turn in which it said `done`.
        _ if observed.done().is_some() && observed.may_be_in_turn() && activity != Activity::Blocked => None,
        _ if never_worked => None,
        // Retrying a refused login is no work, and a restart is how a new key gets in.
        Activity::Busy if observed.is_login_refused() => None,
        Activity::Busy => Some(Hold::Turn),
        Activity::Ready => just_prompted.then_some(Hold::Turn),
        Activity::Blocked => Some(Hold::of_blocked(observed)),
        Activity::Draft { ours: false } => Some(Hold::Draft),
        Activity::Unreadable => Some(Hold::Unreadable),
    }
}

pub fn kills(inputs: &Inputs<'_>) -> Vec<Kill> {
    let intent = inputs.intent;
    let kept: HashSet<&AgentName> = inputs.observed.values().map(|observed| &observed.name).collect();
    let why = |observed: &ObservedAgent| {
        let (record, is_asked) = (&observed.history.record, intent.asked.get(&observed.name) == Some(&Ask::Stop));
        let has_remains = observed.pane.is_some() || record.is_closing();
        if kept.contains(&observed.name) && inputs.is_leaving(observed) {
            Some(Why::Undeclared)
        } else if kept.contains(&observed.name) && inputs.is_dormant(&observed.name) {
            (has_remains || !(record.is_stopped() || record.is_retired() || record.launch.is_none()))
                .then_some(Why::Phase)
        } else if kept.contains(&observed.name) {
            (inputs.is_stopping(observed) && (has_remains || !record.is_stopped())).then_some(Why::Stop)
        } else {
            let is_spared =
                record.is_adopted() && observed.pane.is_some() && !intent.closing && !is_asked && !record.is_closing();
            ((observed.pane.is_some() || !record.is_retired()) && !is_spared).then_some(Why::Undeclared)
        }
    };
    let doomed = inputs
        .snapshot
        .agents
        .values()
        .filter(|observed| observed.presence != Presence::Unknown)
        .filter_map(|observed| Some((observed, why(observed)?)));
    let kill = |(observed, why): (&ObservedAgent, Why)| {
        let is_decided = why == Why::Phase
            && inputs.phase_progress.is_some_and(|phase_progress| phase_progress.closing.contains(&observed.name));
        let traced =
            inputs.team.agents.get(&observed.name).and_then(|agent| inputs.observed.get(agent.follows.as_ref()?));
        let is_meant = intent.covers(&observed.name)
            || (intent.asked.get(&observed.name) == Some(&Ask::Stop) && why != Why::Double)
            || is_decided
            || observed.history.record.is_closing()
            || (why == Why::Phase && (intent.moves.is_some() || traced.is_some()));
        // A trace pane stays for as long as its agent does.
        let is_forced = is_decided || intent.flags_for(inputs.team, &observed.name, Some(observed)).force;
        let held = if is_forced {
            None
        } else {
            hold(inputs.team, inputs.snapshot, traced.unwrap_or(&observed), inputs.now).map(Wait::Held)
        };
        Kill {
            agent: observed.name.clone(),
            pane: observed.pane.as_ref().map(|pane| pane.id),
            location: observed.host.clone(),
            why,
            wait: if is_meant { held } else { Some(Wait::NextApply) },
        }
    };
    let doubles = inputs.snapshot.doubles.iter().map(|observed| (observed, Why::Double));
    doomed.chain(doubles).filter(|(observed, _)| !intent.has_failed_on(&observed.name)).map(kill).collect()
}

/// A launch that waits for `after` or for a stop is stored, so that it goes ahead whatever becomes of its command.
pub fn want(
    inputs: &Inputs<'_>,
    name: &AgentName,
    observed: Option<&ObservedAgent>,
    launch: Option<&Launch>,
) -> Option<Step> {
    // A failed preparation is not recorded for an agent that still runs, unless the queue needs that launch for its
    // next task.
    let is_given_up = inputs.team.is_in_queue(name) && inputs.intent.has_tried_long_enough(name);
    if let Some(cause) = inputs.intent.failed.get(name)
        && inputs.intent.unprepared.contains(name)
        && observed.is_none_or(|observed| {
            (is_given_up || !observed.is_running()) && observed.history.record.launch_failure().is_none()
        })
    {
        return Some(Step::FailLaunch(cause.clone()));
    }
    let wanted = match launch.map(|launch| (launch, &launch.wait)) {
        // An automatic restart is not remembered as asked for, which would take it out of its budget.
        Some((launch, Some(Wait::After(_) | Wait::Stopping | Wait::Others))) if launch.streak.is_none() => {
            Some(flags(inputs, &launch.agent, observed))
        }
        Some((_, Some(Wait::GaveUp))) => {
            return observed.filter(|observed| !observed.history.record.has_given_up()).map(|_| Step::GiveUp);
        }

        Some((_, None | Some(Wait::Preparing | Wait::Others))) => return None,
        _ if observed.is_some_and(ObservedAgent::is_being_stopped) => return None,
        // It has been stopped for this launch, so that is made once the host is back.
        Some((_, Some(Wait::Unreachable))) if observed.is_some_and(|observed| observed.stop().is_some()) => {
            return None;
        }
        _ => None,
    };
    (wanted != observed.and_then(|observed| observed.history.record.wanted())).then_some(Step::Want(wanted))
}
