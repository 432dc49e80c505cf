//! Which agents to start and to stop, and what holds that back.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use super::{Ask, Cause, Fresh, Hold, Inputs, Kill, Launch, Opening, Step, Wait, Why, upkeep, watchdog};
use crate::base::names::{AgentName, WindowName};
use crate::kinds::Kind;
use crate::observe::{Activity, Life, Resumable, Seen};
use crate::state::record::{Stage, Wanted};
use crate::team::layout::Window;
use crate::team::{Agent, Restart};

/// After Enter, an agent can be in a turn for this long before its screen shows it.
const TURN_UNSEEN: Duration = Duration::from_secs(2);

pub fn launches(inputs: &Inputs<'_>, layout: &[Window]) -> HashMap<AgentName, Launch> {
    let window_of: HashMap<&AgentName, &WindowName> = layout
        .iter()
        .flat_map(|window| window.shape.panes().into_iter().map(move |pane| (pane, &window.name)))
        .collect();
    let launch = |(name, agent): (&AgentName, &Agent)| {
        let seen = inputs.seen.get(name).copied();
        let cause = cause(inputs, agent, seen).filter(|_| !inputs.is_dormant(name))?;
        // A resume that finds its conversation gone is followed by a fresh start, which cannot repeat.
        let failed_to_resume =
            |seen: &Seen| !seen.is_running() && !seen.was_ready() && seen.launch().is_some_and(|launch| launch.resumed);
        let falls_back = seen.is_some_and(|seen| seen.resumable == Resumable::Gone && failed_to_resume(seen));
        let request = inputs.request;
        let is_back = inputs.is_woken(name, seen) && seen.is_some_and(|seen| seen.history.record.dormant);
        if request.failed.contains_key(name) || (request.launched.contains(name) && !falls_back && !is_back) {
            return None;
        }
        let flags = flags(inputs, name, seen);
        let is_asked = falls_back
            || seen.map_or(request.asked.contains_key(name) || inputs.is_woken(name, None), |seen| {
                inputs.ask(seen).is_some()
            });
        let by_policy = request.automatic
            && agent.conduct.restart != Restart::Never
            && seen.is_some_and(|seen| matches!(seen.life, Life::Ended(_)));
        let budgeted =
            seen.filter(|seen| request.automatic && !is_asked && !seen.is_running() && !matches!(cause, Cause::New));
        let held = seen.and_then(|seen| hold(inputs, seen)).filter(|_| !flags.force).map(Wait::Held);
        let has_failed = seen.is_some_and(|seen| seen.history.record.launch_failure.is_some());
        let wait = match is_asked || by_policy || request.covers(name) {
            _ if has_failed && !request.covers(name) && !request.asked.contains_key(name) => Some(Wait::NextApply),
            true if inputs.snapshot.is_unreachable(&agent.spec.host) => Some(Wait::Unreachable),
            true => held.or(budgeted.and_then(|seen| upkeep::budget(seen, inputs.now))),
            false => Some(Wait::NextApply),
        };
        let launch = Launch {
            agent: name.clone(),
            pane: seen.and_then(|seen| Some(seen.pane.as_ref()?.id)),
            window: window_of.get(name).map(|&window| window.clone()),
            opening: opening(inputs, agent, seen, flags),
            cause,
            streak: budgeted.map(|seen| upkeep::streak(seen, inputs.now) + 1),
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
                && inputs
                    .seen
                    .get(name)
                    .is_some_and(|seen| seen.was_ready() && (seen.is_running() || seen.is_finished()))
    };
    for launch in launches.values_mut().filter(|launch| launch.wait.is_none()) {
        let after = inputs.team.agents.get(&launch.agent).map_or(&[][..], |agent| &agent.conduct.after);
        launch.wait = after.iter().find(|name| !is_ready(name)).cloned().map(Wait::After);
    }
    launches
}

/// A launch that had to wait keeps the flags of the command that asked for it.
fn flags(inputs: &Inputs<'_>, name: &AgentName, seen: Option<&Seen>) -> Wanted {
    let is_meant = inputs.request.covers(name) || inputs.request.asked.contains_key(name);
    let asked = if is_meant { inputs.request.flags } else { Wanted::default() };
    let kept = seen.and_then(|seen| seen.history.record.wanted).unwrap_or_default();
    Wanted {
        fresh: asked.fresh || kept.fresh,
        resume: asked.resume || kept.resume || inputs.course.is_some_and(|course| course.resumes),
        force: asked.force || kept.force,
        restart: seen.and_then(|seen| inputs.ask(seen)) == Some(Ask::Restart),
    }
}

fn cause(inputs: &Inputs<'_>, agent: &Agent, seen: Option<&Seen>) -> Option<Cause> {
    if seen.is_some_and(|seen| inputs.is_stopping(seen) || seen.life == Life::Unknown) {
        return None;
    }
    let Some((seen, launch)) = seen.and_then(|seen| Some((seen, seen.launch()?))) else { return Some(Cause::New) };
    let edit = match &launch.spec {
        Some(spec) => Some(agent.spec.changes_from(spec)).filter(|changes| !changes.is_empty()),
        None => (launch.fingerprint != agent.spec.fingerprint()).then(Vec::new),
    };
    match (seen.life, edit) {
        (Life::Gone, _) if seen.history.record.retired => Some(Cause::New),
        // `start` leaves a running agent as it is.
        (Life::Running(_), _)
            if inputs.request.asked.get(&seen.name) == Some(&Ask::Start) && !seen.history.record.stopped =>
        {
            None
        }
        (_, Some(changes)) => Some(Cause::Edited(changes)),
        _ if inputs.ask(seen) == Some(Ask::Restart) => Some(Cause::Asked),
        _ if inputs.ask(seen) == Some(Ask::Start) && (seen.history.record.stopped || seen.is_finished()) => {
            Some(Cause::Asked)
        }
        _ if launch.stopping.is_some() => Some(Cause::Unfinished),
        _ if seen.has_lost_tree => Some(Cause::TreeGone),
        _ if seen.is_finished() && agent.conduct.restart != Restart::Always && !agent.is_view() => None,
        (Life::Gone, _) if launch.process.is_none() && launch.ended.is_none() => Some(Cause::Unfinished),
        (Life::Gone, _) => Some(Cause::PaneGone),
        (Life::Ended(ending), _) => Some(Cause::Ended(ending)),
        (Life::Running(_) | Life::Unknown, _) => None,
    }
}

fn opening(inputs: &Inputs<'_>, agent: &Agent, seen: Option<&Seen>, flags: Wanted) -> Opening {
    let Some(kind) =
        agent.spec.kind.as_ref().and_then(|name| Kind::resolve(name, inputs.team.declared_kind(&agent.spec)))
    else {
        return Opening::Plain;
    };
    let Some((seen, launch)) = seen.and_then(|seen| Some((seen, seen.launch()?))) else {
        return Opening::Fresh(Fresh::NoneYet);
    };
    let retired = seen.history.record.retired;
    let first_brief_failed =
        seen.history.brief().is_some_and(|sent| sent.stage() == Stage::Failed && !sent.progress.replaces);
    let obstacle = match seen.resumable {
        _ if !agent.spec.continues(&launch.fingerprint) => Some(Fresh::Moved),
        _ if kind.resume.is_none() => Some(Fresh::KindCannotResume),
        Resumable::NotBegun => Some(Fresh::NoneYet),
        Resumable::Gone => Some(Fresh::Gone),
        Resumable::Yes => first_brief_failed.then_some(Fresh::BriefFailed),
    };
    match (obstacle, &seen.history.record.conversation) {
        (Some(_), _) if retired && !flags.resume => Opening::Fresh(Fresh::NoneYet),
        (Some(obstacle), _) => Opening::Fresh(obstacle),
        _ if flags.fresh => Opening::Fresh(Fresh::Asked),
        _ if retired && !flags.resume => Opening::Fresh(Fresh::Ended),
        (None, Some(conversation)) => Opening::Resume(conversation.id.clone()),
        (None, None) => Opening::Fresh(Fresh::NoneYet),
    }
}

fn hold(inputs: &Inputs<'_>, seen: &Seen) -> Option<Hold> {
    let now = inputs.now;
    let stored = inputs.snapshot.stored.as_deref().unwrap_or(inputs.team);
    let Life::Running(activity) = seen.life else { return None };
    let just_prompted = seen
        .history
        .sent()
        .is_some_and(|sent| sent.stage() == Stage::Submitted && now.since(sent.progress.entered_at) < TURN_UNSEEN);
    // A start-up dialog guards no work. That it is one is known from a transcript, or from having watched for it.
    let never_worked = !seen.was_ready()
        && (seen.history.queued().is_some() || seen.kind.as_ref().is_some_and(|kind| kind.program.is_some()));
    match activity {
        Activity::Starting | Activity::Plain | Activity::Draft { ours: true } => None,
        _ if watchdog::is_out_of_time(stored, inputs.snapshot, now) => None,
        // It is only winding up the turn in which it said `done`.
        _ if seen.done().is_some() && seen.may_be_in_turn() && activity != Activity::Blocked => None,
        _ if never_worked => None,
        // Retrying a refused login is no work, and a restart is how a new key gets in.
        Activity::Busy if seen.refusal.as_ref().is_some_and(|refusal| refusal.is_login) => None,
        Activity::Busy => Some(Hold::Turn),
        Activity::Ready => just_prompted.then_some(Hold::Turn),
        Activity::Blocked => Some(Hold::Question),
        Activity::Draft { ours: false } => Some(Hold::Draft),
        Activity::Unreadable => Some(Hold::Unreadable),
    }
}

pub fn kills(inputs: &Inputs<'_>) -> Vec<Kill> {
    let request = inputs.request;
    let kept: HashSet<&AgentName> = inputs.seen.values().map(|seen| &seen.name).collect();
    let why = |seen: &Seen| {
        let (record, is_asked) = (&seen.history.record, request.asked.get(&seen.name) == Some(&Ask::Stop));
        if kept.contains(&seen.name) && inputs.is_dormant(&seen.name) {
            (seen.pane.is_some() || !(record.stopped || record.retired || record.launch.is_none()))
                .then_some(Why::Phase)
        } else if kept.contains(&seen.name) {
            (inputs.is_stopping(seen) && (seen.pane.is_some() || !record.stopped)).then_some(Why::Stop)
        } else {
            let is_spared = record.adopted && seen.pane.is_some() && !request.closing && !is_asked;
            ((seen.pane.is_some() || !record.retired) && !is_spared).then_some(Why::Undeclared)
        }
    };
    let doomed = inputs
        .snapshot
        .agents
        .values()
        .filter(|seen| seen.life != Life::Unknown)
        .filter_map(|seen| Some((seen, why(seen)?)));
    let kill = |(seen, why): (&Seen, Why)| {
        let is_decided = why == Why::Phase && inputs.course.is_some_and(|course| course.closing.contains(&seen.name));
        let traced = inputs.team.agents.get(&seen.name).and_then(|agent| inputs.seen.get(agent.follows.as_ref()?));
        let is_meant = request.covers(&seen.name)
            || (request.asked.contains_key(&seen.name) && why != Why::Double)
            || is_decided
            || (why == Why::Phase && (request.moves.is_some() || traced.is_some()));
        // A trace pane stays for as long as its agent does.
        let held =
            hold(inputs, traced.unwrap_or(&seen)).filter(|_| !request.flags.force && !is_decided).map(Wait::Held);
        Kill {
            agent: seen.name.clone(),
            pane: seen.pane.as_ref().map(|pane| pane.id),
            machine: seen.host.clone(),
            why,
            wait: if is_meant { held } else { Some(Wait::NextApply) },
        }
    };
    let doubles = inputs.snapshot.doubles.iter().map(|seen| (seen, Why::Double));
    doomed.chain(doubles).filter(|(seen, _)| !request.failed.contains_key(&seen.name)).map(kill).collect()
}

/// A launch that waits for `after` is stored, so that it goes ahead when the `apply` has returned.
pub fn want(inputs: &Inputs<'_>, seen: Option<&Seen>, launch: Option<&Launch>) -> Option<Step> {
    let wanted = match launch.map(|launch| (launch, &launch.wait)) {
        // An automatic restart is not remembered as asked for, which would take it out of its budget.
        Some((launch, Some(Wait::After(_)))) if launch.streak.is_none() => Some(flags(inputs, &launch.agent, seen)),
        Some((_, Some(Wait::GaveUp))) => return seen.filter(|seen| !seen.history.record.gave_up).map(|_| Step::GiveUp),
        Some((_, None)) => return None,
        _ => None,
    };
    (wanted != seen.and_then(|seen| seen.history.record.wanted)).then_some(Step::Want(wanted))
}
