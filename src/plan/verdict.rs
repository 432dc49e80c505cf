//! How each agent stands: proven, still to be waited for, or neither. Like the planner, this does no I/O.

use std::collections::HashMap;
use std::time::Duration;

use super::messages::{MessageStatus, Queue, message_status};
use super::{Action, Ask, Hold, Intent, Launch, Plan, Wait, Why, interrupt};
use crate::base::names::AgentName;
use crate::base::time::Time;
use crate::model::delivery::{Delivery, Stage};
use crate::model::snapshot::{Activity, ObservedAgent, Presence, Snapshot};
use crate::model::team::Team;

pub use super::finding::{Finding, Standing};

/// How long the first answer to a brief is waited for, so that a revoked key shows.
const FIRST_ANSWER: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq)]
pub struct Verdict {
    pub agent: AgentName,
    pub finding: Finding,
}

/// One for each agent of the team, then one for each that should be gone and is not. For `send`, one for each recipient.
pub fn verdicts(team: &Team, snapshot: &Snapshot, plan: &Plan, now: Time, intent: &Intent) -> Vec<Verdict> {
    if let Some(id) = intent.message {
        let is_moving = |agent: &AgentName| {
            plan.steps.iter().any(|(name, _)| name == agent)
                || plan.delivers().any(|deliver| deliver.agent == *agent && !deliver.queued && !deliver.after_launch)
                || snapshot
                    .agents
                    .get(agent)
                    .is_some_and(|observed| observed.history.is_in_flight() || interrupt::is_under_way(observed, now))
        };
        let verdict = |(agent, stored): &(AgentName, Stage)| {
            let message_status = match message_status(team, snapshot.agents.get(agent), id, *stored, now) {
                // It waits for something that only a later `apply` does.
                MessageStatus::Sending if !is_moving(agent) => MessageStatus::Queued(Queue::NotReady),
                message_status => message_status,
            };
            let finding = match snapshot.agents.get(agent).and_then(|observed| observed.hook_refusal.clone()) {
                Some(reason) if message_status == MessageStatus::Failed => Finding::RefusedByHook(reason),
                _ => Finding::Message(message_status),
            };
            Verdict { agent: agent.clone(), finding }
        };
        return snapshot.followed.iter().map(verdict).collect();
    }
    let launches: HashMap<&AgentName, &Launch> = plan.launches().map(|launch| (&launch.agent, launch)).collect();
    let owed: HashMap<&AgentName, bool> = plan.delivers().map(|deliver| (&deliver.agent, deliver.queued)).collect();
    let finding = |name: &AgentName| match (intent.failed.get(name), launches.get(name), snapshot.agents.get(name)) {
        (Some(cause), ..) => Finding::ActionFailed(cause.clone()),
        (_, _, Some(observed)) if observed.presence == Presence::Unknown => Finding::Unreachable,
        (_, None, observed) if plan.backlog.restarts.contains_key(name) => {
            if observed.is_some_and(|observed| is_superseded(intent, observed)) {
                Finding::Superseded
            } else {
                Finding::BetweenTasks
            }
        }
        _ if let Some(death) = intent.died.get(name) => death.clone(),
        (_, Some(Launch { wait: Some(Wait::NextApply), .. }), Some(observed))
            if let Some(cause) = observed.history.record.launch_failure() =>
        {
            Finding::ActionFailed(cause.to_string())
        }
        (_, _, Some(observed)) if is_superseded(intent, observed) => Finding::Superseded,
        (_, Some(launch), _) => waiting(&launch.wait, Finding::Starting),
        (_, _, Some(observed))
            if team.agents.get(name).is_some_and(|agent| super::delivery::trust_key(observed, agent).is_some()) =>
        {
            Finding::Starting
        }
        (_, _, Some(observed)) if owed.get(name) != Some(&false) => {
            with_prompt(team, observed, plan, of_agent(observed, intent.launched.contains(name), now), now)
        }
        _ => Finding::Sending,
    };
    let mut findings: HashMap<&AgentName, Finding> = team.agents.keys().map(|name| (name, finding(name))).collect();
    for name in team.agents.keys() {
        let chain = std::iter::successors(findings.get(name), |finding| {
            if let Finding::After(other, _) = finding { findings.get(other) } else { None }
        });
        let root = chain
            .last()
            .map_or(Standing::Pending, |root| if *root == Finding::Stopped { Standing::Stuck } else { root.standing() })
            .max(Standing::Pending);
        if let Some(Finding::After(_, standing)) = findings.get_mut(name) {
            *standing = root;
        }
    }
    for kill in plan.kills().filter(|kill| kill.why != Why::Double) {
        findings.remove(&kill.agent);
    }
    let is_traced_away = |name: &AgentName| {
        team.agents[name].follows.is_some()
            && snapshot.agents.get(name).is_none_or(|observed| observed.pane.is_none())
            && !launches.contains_key(name)
    };
    findings.retain(|name, _| !team.is_dormant(plan.phase.as_deref(), name) && !is_traced_away(name));

    let kept = team.agents.keys().filter_map(|name| Some((name, findings.remove(name)?)));
    let leaving = plan.kills().map(|kill| (&kill.agent, waiting(&kill.wait, Finding::Stopping)));
    let failed = intent
        .failed
        .iter()
        .filter(|(name, _)| !team.agents.contains_key(*name))
        .map(|(name, cause)| (name, Finding::ActionFailed(cause.clone())));
    let is_left = |observed: &&ObservedAgent| {
        observed.presence == Presence::Unknown
            && !observed.history.record.is_retired()
            && !team.agents.contains_key(&observed.name)
    };
    let unknown = snapshot.agents.values().filter(is_left).map(|observed| (&observed.name, Finding::Unreachable));
    // Another command has removed or renamed it, or its phase is over.
    let is_removed = |(name, ask): &(&AgentName, &Ask)| {
        let is_as_asked = **ask == Ask::Stop && snapshot.agents.contains_key(*name);
        let is_out = team.is_dormant(plan.phase.as_deref(), name) && !intent.launched.contains(*name);
        (is_out || !team.agents.contains_key(*name)) && !is_as_asked && !plan.kills().any(|kill| kill.agent == **name)
    };
    let removed = intent.asked.iter().filter(is_removed).map(|(name, _)| (name, Finding::Superseded));
    kept.chain(leaving)
        .chain(failed)
        .chain(unknown)
        .chain(removed)
        .map(|(name, finding)| Verdict { agent: name.clone(), finding })
        .collect()
}

/// Whether the agent has had a new launch since `stop`, `start` or `restart` saw it, and is not as that command asked.
fn is_superseded(intent: &Intent, observed: &ObservedAgent) -> bool {
    let is_new = observed.launch().is_some_and(|launch| !intent.replacing.contains(&launch.id));
    is_new
        && intent
            .asked
            .get(&observed.name)
            .is_some_and(|ask| (*ask == Ask::Stop) != observed.history.record.is_stopped())
}

/// A phase's prompt needs its evidence like a brief, unless it waits behind a turn.
fn with_prompt(team: &Team, observed: &ObservedAgent, plan: &Plan, finding: Finding, now: Time) -> Finding {
    let is_owed =
        plan.actions.iter().any(|action| matches!(action, Action::Prompt { agent, .. } if *agent == observed.name));
    let message_status = match &observed.history.record.prompted {
        _ if plan.phase.is_none() || finding.standing() != Standing::Proven || !observed.is_running() => {
            return finding;
        }
        _ if is_owed => MessageStatus::Sending,
        Some((_, id)) => {
            let waits = observed.mail.holds_up_to(*id);
            message_status(team, Some(observed), *id, if waits { Stage::Queued } else { Stage::Confirmed }, now)
        }
        None => return finding,
    };
    if message_status.standing() == Standing::Proven { finding } else { Finding::Message(message_status) }
}

fn waiting(wait: &Option<Wait>, due: Finding) -> Finding {
    match wait {
        None | Some(Wait::Preparing | Wait::Stopping | Wait::Others | Wait::Backoff(_)) => due,
        Some(Wait::After(other)) => Finding::After(other.clone(), Standing::Pending),
        Some(Wait::Held(hold)) => Finding::Held(*hold),

        Some(Wait::GaveUp) => Finding::CrashLoop,
        Some(Wait::NextApply) => Finding::LeftToApply,
        Some(Wait::Unreachable) => Finding::Unreachable,
    }
}

fn of_agent(observed: &ObservedAgent, launched_now: bool, now: Time) -> Finding {
    let (sent, queued) = (observed.history.brief(), observed.history.queued_brief());
    let Presence::Running(activity) = observed.presence else {
        let is_unproven = sent.is_some_and(|sent| sent.stage() != Stage::Confirmed);
        return match observed.ending() {
            _ if observed.history.record.is_stopped() => Finding::Stopped,
            Some(ending)
                if observed.has_exited_cleanly()
                    && !(launched_now && (queued.is_some() || is_unproven || !observed.was_ready())) =>
            {
                if is_unproven {
                    Finding::Uncertain
                } else {
                    Finding::Finished(ending)
                }
            }
            ending => Finding::Died { ending, was_ready: observed.was_ready() },
        };
    };
    let awaits_turn = queued.is_some() || observed.halt().is_some() || observed.waits_in_turn();
    if let Some(pause) = observed.pause.filter(|_| awaits_turn && activity != Activity::Starting) {
        return Finding::Paused(pause);
    }
    let hindrance = match activity {
        Activity::Blocked => Some(Finding::Hindered(Hold::of_blocked(observed))),
        Activity::Draft { ours: false } => Some(Finding::Hindered(Hold::Draft)),
        Activity::Unreadable => Some(Finding::Hindered(Hold::Unreadable)),
        _ => observed.pane.as_ref().filter(|pane| pane.input_off).map(|_| Finding::InputOff),
    };
    match (queued, sent.map(Delivery::stage)) {
        (_, Some(Stage::Pasting | Stage::Pasted)) => hindrance.unwrap_or(Finding::Sending),
        (None, Some(Stage::Submitted)) => Finding::AwaitsEvidence,
        (Some(_), _) if activity == Activity::Starting => Finding::Starting,
        (Some(_), _) if activity == Activity::Ready && observed.would_cut_line => Finding::LineTooLong,
        (Some(_), _) if activity == Activity::Busy => Finding::QueuedBehindTurn,
        (Some(_), _) => hindrance.unwrap_or(Finding::Sending),
        (None, _) if sent.is_some_and(Delivery::is_refused_by_hook) => {
            Finding::RefusedByHook(observed.hook_refusal.clone().unwrap_or_default())
        }
        (None, Some(Stage::Failed)) if sent.is_some_and(|sent| sent.progress.is_taken_back) => Finding::TakenBack,
        (None, Some(Stage::Failed)) => Finding::Refused(observed.refusal.clone()),
        _ if observed.is_login_refused() => Finding::Refused(observed.refusal.clone()),
        (None, Some(Stage::Uncertain)) => Finding::Uncertain,
        _ if !observed.was_ready() && activity == Activity::Blocked => Finding::Hindered(Hold::Question),
        _ if !observed.was_ready() => Finding::Starting,
        _ if activity == Activity::Unreadable && observed.launch().is_some_and(|launch| launch.inner.is_some()) => {
            Finding::Hindered(Hold::Unreadable)
        }
        _ if observed.was_cut_short() && observed.is_at_rest() => Finding::CutShort,
        _ => match sent.map(|sent| &sent.progress) {
            Some(progress) if progress.answered => Finding::Briefed,
            Some(progress) if now.since(progress.confirmed_at) < FIRST_ANSWER => Finding::AwaitsAnswer,
            Some(_) => Finding::Unanswered,
            None if activity == Activity::Plain => Finding::Running,
            None => Finding::Ready,
        },
    }
}
