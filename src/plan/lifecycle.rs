//! Which agents to start and to stop, and what holds that back.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use super::{Cause, Fresh, Hold, Inputs, Kill, Launch, Opening, Step, Wait};
use crate::base::names::{AgentName, WindowName};
use crate::base::time::Time;
use crate::kinds::Kind;
use crate::observe::{Activity, Life, Resumable, Seen};
use crate::state::record::{Stage, Wanted};
use crate::team::Agent;
use crate::team::layout::Window;

/// After Enter, an agent can be in a turn for this long before its screen shows it.
const TURN_UNSEEN: Duration = Duration::from_secs(2);

pub fn launches(inputs: &Inputs<'_>, layout: &[Window]) -> HashMap<AgentName, Launch> {
    let window_of: HashMap<&AgentName, &WindowName> = layout
        .iter()
        .flat_map(|window| window.shape.panes().into_iter().map(move |pane| (pane, &window.name)))
        .collect();
    let launch = |(name, agent): (&AgentName, &Agent)| {
        let seen = inputs.seen.get(name).copied();
        let cause = cause(agent, seen)?;
        // A resume that finds its conversation gone is followed by a fresh start, which cannot repeat.
        let falls_back = seen.is_some_and(|seen| {
            seen.resumable == Resumable::Gone && seen.launch().is_some_and(|launch| launch.resumed)
        });
        if inputs.request.failed.contains_key(name) || (inputs.request.launched.contains(name) && !falls_back) {
            return None;
        }
        let flags = flags(inputs, seen);
        let is_asked =
            inputs.request.covers(name) || seen.is_some_and(|seen| seen.history.record.wanted.is_some()) || falls_back;
        let held = seen.and_then(|seen| hold(seen, inputs.now)).filter(|_| !flags.force).map(Wait::Held);
        let launch = Launch {
            agent: name.clone(),
            pane: seen.and_then(|seen| Some(seen.pane.as_ref()?.id)),
            window: window_of.get(name).map(|&window| window.clone()),
            opening: opening(inputs, agent, seen, flags),
            cause,
            wait: if is_asked { held } else { Some(Wait::NextApply) },
        };
        Some((name.clone(), launch))
    };
    let mut launches: HashMap<AgentName, Launch> = inputs.team.agents.iter().filter_map(launch).collect();

    let coming: HashSet<AgentName> =
        launches.values().filter(|launch| launch.wait.is_none()).map(|launch| launch.agent.clone()).collect();
    let is_ready = |name: &AgentName| {
        !coming.contains(name)
            && inputs.seen.get(name).is_some_and(|seen| seen.was_ready() && (seen.is_running() || seen.is_finished()))
    };
    for launch in launches.values_mut().filter(|launch| launch.wait.is_none()) {
        let after = inputs.team.agents.get(&launch.agent).map_or(&[][..], |agent| &agent.conduct.after);
        launch.wait = after.iter().find(|name| !is_ready(name)).cloned().map(Wait::After);
    }
    launches
}

/// A launch that had to wait keeps the flags of the command that asked for it.
fn flags(inputs: &Inputs<'_>, seen: Option<&Seen>) -> Wanted {
    let (asked, kept) = (inputs.request.flags, seen.and_then(|seen| seen.history.record.wanted).unwrap_or_default());
    Wanted { fresh: asked.fresh || kept.fresh, resume: asked.resume || kept.resume, force: asked.force || kept.force }
}

fn cause(agent: &Agent, seen: Option<&Seen>) -> Option<Cause> {
    let Some((seen, launch)) = seen.and_then(|seen| Some((seen, seen.launch()?))) else { return Some(Cause::New) };
    let edit = match &launch.spec {
        Some(spec) => Some(agent.spec.changes_from(spec)).filter(|changes| !changes.is_empty()),
        None => (launch.fingerprint != agent.spec.fingerprint()).then(Vec::new),
    };
    match (seen.life, edit) {
        (Life::Gone, _) if seen.history.record.retired => Some(Cause::New),
        (_, Some(changes)) => Some(Cause::Edited(changes)),
        _ if launch.stopping.is_some() => Some(Cause::Unfinished),
        _ if seen.is_finished() => None,
        (Life::Gone, _) if launch.process.is_none() && launch.ended.is_none() => Some(Cause::Unfinished),
        (Life::Gone, _) => Some(Cause::PaneGone),
        (Life::Ended(ending), _) => Some(Cause::Ended(ending)),
        (Life::Running(_), _) => None,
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
        seen.history.sent().is_some_and(|sent| sent.stage() == Stage::Failed && !sent.progress.replaces);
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

pub fn hold(seen: &Seen, now: Time) -> Option<Hold> {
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
    let kept: HashSet<&AgentName> = inputs.seen.values().map(|seen| &seen.name).collect();
    let unwanted = inputs
        .snapshot
        .agents
        .values()
        .filter(|seen| !kept.contains(&seen.name) && (seen.pane.is_some() || !seen.history.record.retired));
    let doomed = unwanted.map(|seen| (seen, false)).chain(inputs.snapshot.doubles.iter().map(|seen| (seen, true)));
    let kill = |(seen, is_double): (&Seen, bool)| {
        let wait = match inputs.request.covers(&seen.name) {
            true => hold(seen, inputs.now).filter(|_| !inputs.request.flags.force).map(Wait::Held),
            false => Some(Wait::NextApply),
        };
        Kill { agent: seen.name.clone(), pane: seen.pane.as_ref().map(|pane| pane.id), is_double, wait }
    };
    doomed.filter(|(seen, _)| !inputs.request.failed.contains_key(&seen.name)).map(kill).collect()
}

/// A launch that waits for `after` is stored, so that it goes ahead when the `apply` has returned.
pub fn want(inputs: &Inputs<'_>, seen: Option<&Seen>, launch: Option<&Launch>) -> Option<Step> {
    let wanted = match launch.map(|launch| &launch.wait) {
        Some(Some(Wait::After(_))) => Some(flags(inputs, seen)),
        Some(None) => return None,
        None | Some(Some(Wait::Held(_) | Wait::NextApply)) => None,
    };
    (wanted != seen.and_then(|seen| seen.history.record.wanted)).then_some(Step::Want(wanted))
}
