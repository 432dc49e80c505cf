//! Which briefs are owed, and which paste or key may go into a pane now.

use std::time::Duration;

use super::{Action, Deliver, Inputs, Kill, Launch, Step, Wait, interrupt, limits, messages, phases};
use crate::base::names::AgentName;
use crate::base::time::Time;
use crate::model::delivery::{Delivery, Leftover, Stage, brief_hash};
use crate::model::kind::Kind;
use crate::model::kind::screen::TrustKey;
use crate::model::launch::Terminal;
use crate::model::snapshot::{Activity, ObservedAgent, Presence};
use crate::model::team::Agent;

const MOST_ENTERS: u8 = 4;
/// How long a paste is given to show, or to raise a dialog, in a kind whose input box can't be read.
pub(super) const ECHO_WAIT: Duration = Duration::from_millis(150);
const MOST_CLEARS: u8 = 3;
/// A second Ctrl-C that follows sooner would end the program. The first waits too, since the prompt before may have had one.
const CLEAR_GAP: Duration = Duration::from_secs(3);
const CONTINUE_GAP: Duration = Duration::from_secs(10);
const MOST_TRUST_KEYS: u8 = 8;
/// A key must have had its effect on the dialog before the next is chosen.
const TRUST_KEY_GAP: Duration = Duration::from_millis(400);

pub fn deliver(inputs: &Inputs<'_>, name: &AgentName, agent: &Agent, launch: Option<&Launch>) -> Option<Deliver> {
    let hash = brief_hash(agent.brief.as_ref()?);
    let observed = inputs.observed.get(name);
    if launch.is_none() && !observed.is_some_and(|observed| observed.is_running() && !inputs.is_stopping(observed)) {
        return None;
    }
    let is_fresh = launch.is_some_and(|launch| launch.opening.begins_anew());
    let history = observed.filter(|_| !is_fresh).map(|observed| &observed.history);
    let sent = history.and_then(|history| history.brief());
    let queued = history.and_then(|history| history.queued_brief()).is_some_and(|queued| queued.progress.brief == hash);
    (queued || sent.is_none_or(|sent| sent.progress.brief != hash)).then(|| Deliver {
        agent: name.clone(),
        replaces: sent.filter(|sent| sent.progress.brief != hash).map(|sent| sent.text.clone()),
        queued,
        after_launch: launch.is_some_and(|launch| launch.wait.is_some()),
    })
}

pub fn prompt(inputs: &Inputs<'_>, name: &AgentName, launch: Option<&Launch>) -> Option<Action> {
    let (phase_progress, observed) = (
        inputs.phase_progress.filter(|phase_progress| phase_progress.is_moving())?,
        inputs.observed.get(name).copied(),
    );
    let is_fresh = launch.is_some_and(|launch| launch.opening.begins_anew());
    let runs = observed.is_some_and(|observed| observed.is_running() && !inputs.is_stopping(observed));
    let is_owed = phases::owes_prompt(inputs.team, phase_progress, name, observed.filter(|_| !is_fresh));
    let is_due = runs && launch.is_none_or(|launch| launch.wait == Some(Wait::NextApply) && !is_fresh);
    (is_owed && (runs || launch.is_some())).then(|| Action::Prompt { agent: name.clone(), is_due })
}

/// At most one step for an agent in a pass: each is chosen from a screen that the one before would change.
/// `agent` is `None` for one that was adopted, and that no manifest declares.
pub fn step(
    inputs: &Inputs<'_>,
    observed: &ObservedAgent,
    agent: Option<&Agent>,
    launch: Option<&Launch>,
    kill: Option<&Kill>,
) -> Option<Step> {
    let wanted = agent.and_then(|agent| agent.brief.as_deref()).map(brief_hash);
    if observed.history.queued_brief().is_some_and(|queued| Some(&queued.progress.brief) != wanted.as_ref()) {
        // Queueing a changed brief withdraws this one by itself, but that may have to wait for a launch.
        let is_replaced = wanted.is_some()
            && launch.is_none()
            && kill.is_none()
            && observed.history.brief().map(|sent| &sent.progress.brief) != wanted.as_ref();
        return (!is_replaced).then_some(Step::Withdraw);
    }
    if inputs.intent.unproven.contains(&observed.name)
        && let Some(sent) = observed.history.sent()
        && sent.stage() == Stage::Submitted
    {
        return Some(Step::StopWaiting(sent.token.clone()));
    }
    if is_continue_due(observed, inputs.now) && !inputs.intent.has_failed_on(&observed.name) {
        return Some(Step::Continue);
    }
    // A restart or a kill that is left to the next `apply` must not keep messages from the agent until then.
    // One that is held back lets a pasted message have its Enter, and a spent budget its interrupt.
    let is_urgent = observed.is_over_budget()
        || (observed.history.is_in_flight()
            && observed.history.sent().is_some_and(|sent| sent.progress.mail.is_some()));
    let lets_type =
        |wait: &Option<Wait>| *wait == Some(Wait::NextApply) || (is_urgent && matches!(wait, Some(Wait::Held(_))));
    let may_type = launch.is_none_or(|launch| lets_type(&launch.wait))
        && (!inputs.is_stopping(observed) || kill.is_some_and(|kill| lets_type(&kill.wait)))
        && !observed.is_being_stopped()
        && !inputs.intent.has_failed_on(&observed.name)
        && observed.pane.as_ref().is_some_and(|pane| !pane.input_off);
    let key = observed
        .kind
        .as_ref()
        .filter(|_| may_type)
        .and_then(|kind| key(inputs, observed, kind, agent, launch.is_some() || kill.is_some()));
    key.or(observed.stale_mark.then_some(Step::Mark))
}

/// With `awaits_apply`, a new brief is left to that `apply` too, so messages do not wait for it.
fn key(
    inputs: &Inputs<'_>,
    observed: &ObservedAgent,
    kind: &Kind,
    agent: Option<&Agent>,
    awaits_apply: bool,
) -> Option<Step> {
    let now = inputs.now;
    let (Presence::Running(activity), Some(launch)) = (observed.presence, observed.launch()) else { return None };
    if activity == Activity::Blocked {
        return trust_key(observed, agent?)
            .filter(|_| now.since(launch.trust_keys.1) >= TRUST_KEY_GAP)
            .map(Step::Trust);
    }
    let interrupt = interrupt::step(observed, messages::throttle(inputs.team, observed, now).is_some(), now);
    if interrupt.is_some() || observed.holds_interrupted_prompt {
        return interrupt;
    }
    let sent = observed.history.sent_to_launch();
    if let Some(sent) = sent.filter(|_| observed.holds_refused_text()) {
        return clear_at(sent).filter(|&due| due <= now).map(|_| Step::Clear(sent.token.clone()));
    }
    if let Some(sent) = sent.filter(|sent| is_enter_due(sent, activity, kind, now) && !has_left_box(observed, sent)) {
        return Some(Step::Enter(sent.token.clone()));
    }
    if activity != Activity::Ready || observed.history.is_in_flight() || interrupt::is_resting(observed, now) {
        return None;
    }
    let for_halt = limits::step(inputs, observed);
    if for_halt.is_some() || observed.pause.is_some() {
        return for_halt;
    }
    let brief = agent.and_then(|agent| agent.brief.as_deref());
    let is_briefed = brief.is_none()
        || awaits_apply
        || observed.history.brief().map(|sent| sent.progress.brief.clone()) == brief.map(brief_hash);
    match observed.history.queued() {
        Some(queued) if observed.would_cut_line => (!queued.is_brief()).then(|| Step::Reject(queued.token.clone())),
        Some(queued) => (queued.is_brief() || is_briefed).then(|| Step::Paste(queued.token.clone())),
        None => (observed.mail.waiting > 0 && is_briefed && messages::throttle(inputs.team, observed, now).is_none())
            .then_some(Step::PasteMessages),
    }
}

/// The next key for the one dialog that is ever answered, if the agent is at it and the manifest says to trust.
pub fn trust_key(observed: &ObservedAgent, agent: &Agent) -> Option<TrustKey> {
    let launch = observed.launch()?;
    let is_at_first_dialog = observed.presence == Presence::Running(Activity::Blocked) && launch.ready_at.is_none();
    if !agent.conduct.trust || !is_at_first_dialog || launch.trust_keys.0 >= MOST_TRUST_KEYS {
        return None;
    }
    observed.kind.as_ref()?.trust_key(observed.screen.as_ref()?)
}

/// An adopted agent is left to the user's shell, which has suspended it.
fn is_continue_due(observed: &ObservedAgent, now: Time) -> bool {
    observed.is_suspended
        && observed.launch().is_some_and(|launch| match launch.terminal {
            Terminal::Unknown => false,
            Terminal::Read => launch.inner.is_none(),
            Terminal::Continued(at) => now.since(at) >= CONTINUE_GAP,
        })
}

/// When the input box that holds this refused delivery may next be cleared.
pub(super) fn clear_at(sent: &Delivery) -> Option<Time> {
    match sent.progress.leftover? {
        Leftover::InBox(tries, at) => (tries < MOST_CLEARS).then_some(at + CLEAR_GAP),
        Leftover::Gone => None,
    }
}

/// Whether the program says that Enter has worked. The text is then only back in the box, and would go a second time.
fn has_left_box(observed: &ObservedAgent, sent: &Delivery) -> bool {
    let progress = &sent.progress;
    let since = if progress.enters_forgiven == 0 { progress.pasted_at } else { progress.entered_at };
    progress.enters > 0 && observed.prompted_at >= Some(since)
}

fn is_enter_due(sent: &Delivery, activity: Activity, kind: &Kind, now: Time) -> bool {
    let progress = &sent.progress;
    let since_paste = now.since(progress.pasted_at);
    let tries = progress.enters.saturating_sub(progress.enters_forgiven);
    match activity {
        // A program counts that delay from when it has read the paste, which under load is later.
        _ if now.since(progress.shown_at.unwrap_or(progress.pasted_at)) < kind.enter_delay() => false,
        Activity::Draft { ours: true } => {
            tries < MOST_ENTERS && now.since(progress.entered_at) >= kind.enter_retry() * u32::from(tries)
        }
        // Such a kind may not echo at all, or may have begun on the first lines.
        _ if progress.disturbed => false,
        Activity::Ready => sent.stage() == Stage::Pasted && kind.input.is_none() && since_paste >= ECHO_WAIT,
        Activity::Busy => sent.stage() == Stage::Pasted && kind.input.is_none(),
        _ => false,
    }
}
