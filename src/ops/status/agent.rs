//! One agent's part of a team's status.

use std::collections::BTreeMap;

use crate::agents::transcript::recap::recap_of;
use crate::base::names::{AgentName, Location, PaneId, TaskId};
use crate::base::text::{count, one_line};
use crate::base::time::Time;
use crate::model::agent_state::State;
use crate::model::delivery::{Delivery, Stage};
use crate::model::hooks::Signals;
use crate::model::inbox::ItemId;
use crate::model::kind::Kind;
use crate::model::pause::Pause;
use crate::model::refusal::RefusalCause;
use crate::model::secrets::{Redacted, Secrets};
use crate::model::snapshot::{Activity, ObservedAgent, Presence};
use crate::model::team::Team;
use crate::model::usage::shown::Consumption;
use crate::ops::place::Place;
use crate::plan::messages::{MessageStatus, Queue, waits_for};

const OUTPUT_LINES: usize = 8;

pub struct AgentStatus {
    pub name: AgentName,
    pub kind: Option<String>,
    /// Left out of counts: a monitor, a trace pane, or an agent that is not in the current phase.
    pub is_aside: bool,
    pub state: State,
    pub since: Option<Time>,
    pub pane: Option<PaneId>,
    pub host: Location,
    pub place: Option<Place>,
    pub pid: Option<i32>,
    pub conversation: Option<String>,
    /// The task that it works on or reviews.
    pub task: Option<TaskId>,
    /// The ports that it was started with, by name.
    pub ports: BTreeMap<String, u16>,
    pub delivery: Option<Stage>,
    pub restarts: u32,
    pub branch: Option<String>,
    pub consumption: Consumption,
    pub limited_until: Option<Time>,
    /// The role that it runs as in place of its own.
    pub fallback: Option<String>,
    pub preview: Option<Redacted>,
    /// False after `/clear`. `None` if it has no brief to have.
    pub has_brief: Option<bool>,
    pub cut_short: bool,
    /// Whether the `done` that holds is a failure.
    pub done: Option<bool>,
    pub stalled: bool,
    /// Its process has ended with a failure, or its pane is gone.
    pub has_crashed: bool,
    /// How many messages wait for it.
    pub waiting: u32,
    pub waits_for: Option<MessageStatus>,
    /// Its oldest item, or its dialog if it has one.
    pub item: Option<ItemId>,
    /// `None` unless it runs, and has a kind.
    pub signals: Option<(Kind, Signals)>,
    pub notes: Vec<String>,
    /// The last lines of an agent that has failed.
    pub output: Vec<Redacted>,
}

pub(super) fn agent_status(name: &AgentName, team: &Team, observed: Option<&ObservedAgent>) -> AgentStatus {
    let declared = team.agents.get(name);
    let state = observed.map_or(State::Starting, |observed| observed.state(Time::now()));
    let observed = observed.filter(|observed| {
        observed.pane.is_some() || !observed.history.record.is_retired() || observed.history.record.wanted().is_some()
    });
    let pane = observed.and_then(|observed| observed.pane.as_ref());
    let spec = observed.and_then(|observed| observed.launch()?.spec.as_ref()).or(declared.map(|agent| &agent.spec));
    let is_briefed = |observed: &ObservedAgent| {
        !is_cleared(observed) && observed.history.brief().is_some_and(|sent| sent.stage() == Stage::Confirmed)
    };
    AgentStatus {
        name: name.clone(),
        kind: observed
            .and_then(ObservedAgent::launch)
            .map_or(declared.and_then(|agent| agent.spec.kind.clone()), |launch| launch.kind.clone()),
        is_aside: declared.is_some_and(|agent| agent.is_view()),
        state,
        since: None,
        pane: pane.map(|pane| pane.id),
        host: observed.map_or(team.location_of(name), |observed| observed.host.clone()),
        place: None,
        pid: pane.filter(|_| observed.is_some_and(ObservedAgent::is_running)).map(|pane| pane.pid),
        conversation: observed.and_then(|observed| Some(observed.history.record.conversation.as_ref()?.id.clone())),
        task: None,
        ports: spec
            .iter()
            .flat_map(|spec| &spec.ports)
            .filter_map(|(name, port)| Some((name.clone(), (*port)?)))
            .collect(),
        delivery: observed.and_then(newest_delivery),
        restarts: observed.map_or(0, |observed| observed.history.record.restarts),
        branch: None,
        consumption: Consumption::default(),
        limited_until: observed.and_then(ObservedAgent::limited_until),
        fallback: observed.and_then(|observed| observed.launch()?.fallback.clone()),
        preview: None,
        has_brief: declared.and_then(|agent| agent.brief.as_ref()).map(|_| observed.is_some_and(is_briefed)),
        cut_short: observed.is_some_and(ObservedAgent::was_cut_short),
        done: observed.and_then(ObservedAgent::done).map(|(_, failed)| failed),
        has_crashed: state == State::Exited && !observed.is_some_and(ObservedAgent::has_exited_cleanly),
        stalled: observed.is_some_and(ObservedAgent::is_stalled),
        waiting: observed.map_or(0, |observed| observed.mail.waiting),
        waits_for: observed.and_then(|observed| waits_for(team, observed, Time::now())),
        item: None,
        signals: observed
            .filter(|observed| observed.is_running())
            .and_then(|observed| Some((*observed.kind.clone()?, observed.signals))),
        notes: observed.map(|observed| notes(team, observed)).unwrap_or_default(),
        output: Vec::new(),
    }
}

pub(super) fn add_activity(agent: &mut AgentStatus, observed: &ObservedAgent, secrets: &Secrets) {
    let recap = recap_of(observed);
    agent.since = observed.since(&recap);
    agent.branch = observed.detail.as_ref().and_then(|detail| detail.branch.clone());
    agent.preview = recap.preview.map(|preview| secrets.redact(&preview));
    if let Some(screen) = observed
        .screen
        .as_ref()
        .filter(|_| matches!(observed.presence, Presence::Ended(_)) && !observed.has_exited_cleanly())
    {
        agent.output = secrets.redact_screen(&screen.text).last_lines(OUTPUT_LINES);
    }
}

fn newest_delivery(observed: &ObservedAgent) -> Option<Stage> {
    let waits = observed.mail.waiting > 0 || observed.history.queued().is_some();
    waits.then_some(Stage::Queued).or(observed.history.sent().map(Delivery::stage))
}

fn is_cleared(observed: &ObservedAgent) -> bool {
    observed.history.brief().is_some()
        && observed.history.record.conversation.as_ref().is_some_and(|conversation| conversation.cleared)
}

pub fn hook_refusal(reason: &str) -> String {
    let colon = if reason.is_empty() { "" } else { ": " };
    format!("one of its own hooks refused the prompt{colon}{}", one_line(reason, 300))
}

fn notes(team: &Team, observed: &ObservedAgent) -> Vec<String> {
    let (name, record) = (&observed.name, &observed.history.record);
    let process_note = match (observed.presence, observed.ending()) {
        (Presence::Unknown, _) => Some("its host cannot be reached".into()),
        _ if let Some(cause) = &record.launch_failure() => Some(format!("could not be started: {cause}")),
        _ if record.is_stopped() => None,
        (_, Some(ending)) if record.has_given_up() => Some(format!(
            "crash loop: it {ending}, and its budget is used up after {} restarts; `ensemble start {name}` tries again",
            record.automatic.len()
        )),
        (_, Some(ending)) => Some(ending.to_string()),
        (Presence::Gone, _) if record.wanted().is_some() => None,
        (Presence::Gone, _) => Some("its pane is gone".into()),
        _ if observed.is_suspended => Some("is suspended, or waits for an editor".into()),
        (Presence::Running(Activity::Draft { ours: false }), _) => Some("holds a draft".into()),
        (Presence::Running(Activity::Unreadable), _) => Some("its screen is none that its kind knows".into()),
        _ => None,
    };
    let cleared = is_cleared(observed)
        .then(|| format!("has no brief, since its conversation was cleared; `ensemble redeliver {name}` sends it"));
    let is_shown = |pause: &Pause| {
        observed.is_running() && (observed.limited_until().is_some() || !matches!(pause, Pause::Limit { .. }))
    };
    let pause = observed.pause.filter(is_shown).map(|pause| pause.to_string());
    let fallback = observed
        .launch()
        .and_then(|launch| launch.fallback.as_ref())
        .map(|role| format!("runs as its fallback {role}"));
    let others = [
        observed.refusal.as_ref().filter(|_| pause.is_none()).map(|refusal| match refusal.cause {
            RefusalCause::Login => "its login is refused",
            RefusalCause::Limit(_) => "a usage limit ended its last turn",
            _ => "its last turn failed",
        }),
        observed.done().map(|(_, failed)| if failed { "done, and has failed" } else { "done" }),
        (observed.has_background_job && !observed.may_be_in_turn()).then_some("has a job running in the background"),
        observed.is_stalled().then_some("stalled"),
        observed.was_cut_short().then_some("its last turn was cut short"),
        record.is_adopted().then_some("adopted, not in the manifest"),
    ];
    let queue_reason = waits_for(team, observed, Time::now())
        .filter(|status| !matches!(status, MessageStatus::Sending | MessageStatus::Queued(Queue::Paused(_))));
    let queue_reason = queue_reason.map(|status| format!(", {status}"));
    let mail = (observed.mail.waiting > 0).then(|| {
        format!("{} waiting{}", count(observed.mail.waiting as usize, "message"), queue_reason.unwrap_or_default())
    });
    let refused = observed.hook_refusal.as_deref().map(hook_refusal);
    let squeeze = observed.squeeze.map(|squeeze| squeeze.to_string());
    let others = others.into_iter().flatten().map(str::to_owned);
    [process_note, pause, fallback, squeeze, refused, cleared, mail].into_iter().flatten().chain(others).collect()
}
