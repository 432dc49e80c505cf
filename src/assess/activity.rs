//! What an agent is doing, from what its program says and from its screen.

use std::time::Duration;

use super::{Facts, Milestone, signals};
use crate::base::digest::digest;
use crate::base::names::PaneId;
use crate::base::time::Time;
use crate::model::delivery::{Delivery, Leftover, Stage};
use crate::model::dialog::keyed::{EMPTY_BOX, KeyStage};
use crate::model::hooks::{HookEvent, Hooks, Signal};
use crate::model::kind::echo::{Pasted, alphanumerics, typed};
use crate::model::kind::screen::Reading;
use crate::model::kind::{Kind, Program};
use crate::model::launch::{Launch, Terminal};
use crate::model::message::has_long_line;
use crate::model::pane::{Depth, Screen};
use crate::model::process::Ending;
use crate::model::refusal::{Refusal, RefusalCause};
use crate::model::snapshot::{Activity, ObservedAgent, Presence};
use crate::model::team::{Agent, Team};
use crate::model::transcript::{Entry, Event, LiveStatus};

/// For this long after a paste, a draft in a kind that has only regexes is taken to be that paste.
const JUST_PASTED: Duration = Duration::from_secs(5);
/// For this long after a turn's record, the screen may still show an empty input box and no sign of work.
const SCREEN_LAG: Duration = Duration::from_secs(2);

/// A prompt that is in the input box later than this after an interrupt has been recalled by a person.
const PROMPT_RETURN: Duration = Duration::from_secs(15);

/// How long a first prompt waits for the agent to fetch its MCP tools. A policy or a container may keep it from that.
const TOOLS_WAIT: Duration = Duration::from_secs(5);

/// How long a prompt waits for the hook that ends a `/clear`.
const CLEAR_WAIT: Duration = Duration::from_secs(15);

/// Plain processes that are up need no reading, which keeps a pass over them to one call of tmux.
pub fn screen_needed(observed: &ObservedAgent, team: &Team) -> Option<(PaneId, Depth)> {
    let awaits_line =
        || !observed.was_ready() && team.agents.get(&observed.name).is_some_and(|agent| agent.conduct.ready.is_some());
    let depth = match (&observed.presence, &observed.kind) {
        (Presence::Ended(_), _) => Depth::History,
        (_, Some(kind)) if kind.program.is_some() => Depth::InputBox,
        (_, Some(_)) => Depth::Screen,
        (_, None) if awaits_line() => Depth::History,
        (_, None) => return None,
    };
    Some((observed.pane.as_ref()?.id, depth))
}

pub fn screen_hash(screen: &Screen) -> String {
    digest([alphanumerics(&screen.text)])
}

pub fn judge(
    observed: &mut ObservedAgent,
    agent: Option<&Agent>,
    status: Option<LiveStatus>,
    retries: bool,
    facts: &dyn Facts,
    now: Time,
) {
    read_death_notice(observed);
    let is_watched = observed.kind.as_ref().is_some_and(|kind| kind.ready.is_some());
    let is_ready = match observed.presence {
        Presence::Gone | Presence::Unknown => false,
        _ if !is_watched => observed.was_ready() || plain_is_ready(observed, agent, facts, now),
        // Nobody may have seen it ready, but with no brief owed, its exit is the user's doing.
        Presence::Ended(ending) => {
            ending == Ending::Status(0)
                && observed.history.queued_brief().is_none()
                && observed.launch().is_some_and(|launch| now.since(launch.at) > JUST_PASTED)
        }
        Presence::Running(_) => {
            let activity = activity(observed, status, facts, now);
            let activity = once_loaded(observed, activity, facts, now);
            let activity =
                if activity == Activity::Ready && is_clearing(observed, now) { Activity::Starting } else { activity };
            observed.is_suspended = is_suspended(observed, facts);
            let activity = if observed.is_suspended { Activity::Blocked } else { activity };
            observed.refusal = shown_outage(observed, activity, retries, now).or(observed.refusal.take());
            // A turn protects its jobs, until a `done` says that it is only winding up.
            let is_in_turn = matches!(activity, Activity::Busy | Activity::Blocked)
                && observed.mail.done_at.is_none()
                && !observed.waits_in_turn();
            observed.has_background_job = !is_in_turn && signals::has_background_job(observed, status, facts, now);
            observed.says_idle &= !observed.is_suspended;
            observed.would_cut_line = would_cut_line(observed, facts);
            observed.presence = Presence::Running(activity);
            let last = observed.last_entry.as_ref().zip(observed.launch());
            let spoke = last.is_some_and(|(entry, launch)| is_of_turn_in(entry, launch));
            spoke || matches!(activity, Activity::Ready | Activity::Draft { .. })
        }
    };
    if is_ready && !is_watched && observed.is_running() {
        observed.presence = Presence::Running(Activity::Plain);
    }

    let Some(launch) = &mut observed.history.record.launch else { return };
    if is_ready {
        launch.ready_at.get_or_insert(now);
    }
    if let Presence::Running(activity) = observed.presence {
        let in_turn = launch.ready_at.is_some() && matches!(activity, Activity::Busy | Activity::Blocked);
        if std::mem::replace(&mut launch.in_turn, in_turn) != in_turn {
            launch.busy_at = Some(now);
        }
        let last = observed.last_entry.as_ref();
        launch.cut_short &= !last.map_or(launch.busy_at.is_some(), |entry| is_of_turn_in(entry, launch));
    }
    // A program whose transcript is read says for itself whether there is anything to resume.
    if let Some(conversation) = observed.history.record.conversation.as_mut().filter(|_| is_ready) {
        conversation.begun |= observed.kind.as_ref().is_some_and(|kind| kind.program.is_none());
    }
}

/// The limit or temporary error that the screen shows. Without `retries`, a dialog about a temporary error is left to a
/// person.
fn shown_outage(observed: &ObservedAgent, activity: Activity, retries: bool, now: Time) -> Option<Refusal> {
    let (kind, screen) = (observed.kind.as_ref()?, observed.screen.as_ref()?);
    let is_given_up = observed.outage().is_some_and(|outage| outage.is_given_up());
    let refusal = match activity {
        Activity::Blocked if !observed.is_suspended => kind.shown_quota_dialog(screen, now)?,
        Activity::Busy => kind.shown_limit_retry(screen, now)?,
        _ => return None,
    };
    (refusal.cause != RefusalCause::Passing || (retries && !is_given_up)).then_some(refusal)
}

/// A program that resumes a turn that was cut short may first record that turn's end: Gemini adds a result for its call.
fn is_of_turn_in(entry: &Entry, launch: &Launch) -> bool {
    entry.time >= Some(launch.at) && (!launch.cut_short || matches!(entry.event, Event::Prompt(_) | Event::Ended(_)))
}

/// tmux writes a last line into a dead pane. Version 3.2a tells a signal nowhere else.
fn read_death_notice(observed: &mut ObservedAgent) {
    let (Presence::Ended(ending), Some(screen)) = (&mut observed.presence, &mut observed.screen) else { return };
    let (text, Some(notice)) = screen.without_death_notice() else { return };
    if *ending == Ending::Unknown {
        *ending = match notice.split([' ', '(', ',']).filter(|word| !word.is_empty()).collect::<Vec<_>>()[..] {
            ["signal", signal, ..] => Ending::by_signal(signal),
            ["status", status, ..] => status.parse().map_or(Ending::Unknown, Ending::Status),
            _ => Ending::Unknown,
        };
        if let Some(Launch { ended: Some((recorded, _)), .. }) = &mut observed.history.record.launch {
            *recorded = *ending;
        }
    }
    screen.text.truncate(text.len());
}

fn plain_is_ready(observed: &mut ObservedAgent, agent: Option<&Agent>, facts: &dyn Facts, now: Time) -> bool {
    let Some(launch) = &mut observed.history.record.launch else { return false };
    match (agent.and_then(|agent| agent.conduct.ready.as_ref()), observed.presence) {
        (Some(_), _) if facts.has_reached(&launch.id, Milestone::ReadyLine) => true,
        (Some(ready), _) => observed.screen.as_ref().is_some_and(|screen| ready.by_line().is_match(&screen.text)),
        (None, Presence::Ended(ending)) => ending == Ending::Status(0),
        // Its running time is counted from when the launcher became the program.
        (None, _) if !facts.has_reached(&launch.id, Milestone::Started) => {
            launch.at = now;
            false
        }
        (None, _) => now.since(launch.at) >= agent.map_or(Duration::ZERO, |agent| agent.conduct.settle),
    }
}

/// Whether the program waits to be continued after Ctrl-Z. As a pane's own process it is not stopped by the signal, so
/// only its leaving raw mode shows that. Codex goes on by itself.
fn is_suspended(observed: &mut ObservedAgent, facts: &dyn Facts) -> bool {
    let program = observed.program();
    let (Some(launch), Some(screen)) = (&mut observed.history.record.launch, &observed.screen) else { return false };
    if let Some(inner) = launch.inner {
        return facts.is_stopped(inner.pid);
    } else if !matches!(program, Some(Program::Claude | Program::Gemini)) || launch.stop.is_some() {
        return false;
    } else if !facts.is_in_line_mode(&screen.tty) {
        launch.terminal = Terminal::Read;
        return false;
    }
    launch.ready_at.is_some() && launch.terminal != Terminal::Unknown
}

/// `status` is what the program's session file says.
pub fn activity(observed: &mut ObservedAgent, status: Option<LiveStatus>, facts: &dyn Facts, now: Time) -> Activity {
    let status = signals::status(observed, status, now);
    observed.says_idle = status == Some(LiveStatus::Idle);
    let (Some(kind), Some(screen), Some(launch)) = (&observed.kind, &observed.screen, observed.launch()) else {
        return match status {
            Some(LiveStatus::Busy) => Activity::Busy,
            Some(LiveStatus::Blocked) => Activity::Blocked,
            _ => Activity::Unreadable,
        };
    };
    // The agent has ended, and what is left in its adopted pane is the user's shell.
    if launch.inner.is_some_and(|inner| !facts.is_alive(inner)) {
        observed.last_entry = None;
        return Activity::Unreadable;
    }
    let sent = observed.history.sent_to_launch();
    let payload = sent.map(|sent| sent.payload(kind)).unwrap_or_default();
    let pasted = Pasted(&payload);
    let is_our_exit = |input: Option<&str>| {
        launch.stop.is_some()
            && kind.exit.as_ref().is_some_and(|exit| {
                let ends_screen = || screen.text.trim_end().ends_with(exit.trim_end());
                input.map_or_else(ends_screen, |input| Pasted(exit).is_all_of(input))
            })
    };
    let reading = kind.read_with(screen, pasted, observed.says_idle);
    let is_back = matches!(reading, Reading::Input(text) if is_interrupted_prompt(observed, pasted, text, now));
    let draft = |input: Option<&str>| Activity::Draft {
        ours: is_back || is_our_exit(input) || sent.is_some_and(|sent| is_ours(sent, kind, pasted, input, screen, now)),
    };
    let has_just_begun = observed.last_entry.as_ref().is_some_and(|entry| {
        entry.is_open() && is_of_turn_in(entry, launch) && entry.time.is_some_and(|time| now.since(time) < SCREEN_LAG)
    });
    let activity = match (reading, status) {
        (Reading::Blocked, _) | (_, Some(LiveStatus::Blocked)) => Activity::Blocked,
        (Reading::NoMatch, _) if !observed.says_idle && signals::has_opened_dialog(observed) => Activity::Blocked,
        (Reading::Busy, _) | (_, Some(LiveStatus::Busy)) => Activity::Busy,
        (Reading::Ready, None) if has_just_begun => Activity::Busy,
        (Reading::Ready, _) => Activity::Ready,
        (Reading::Input(text), _)
            if !text.trim().is_empty() && (launch.ready_at.is_some() || !is_placeholder(kind, text)) =>
        {
            draft(Some(text))
        }
        _ if launch.ready_at.is_none() => Activity::Starting,
        (Reading::NoMatch, _) if kind.input.is_none() => draft(None),
        _ => Activity::Unreadable,
    };
    if let Some(message) =
        kind.shows_login_error(screen, pasted).filter(|_| activity == Activity::Busy || kind.program.is_none())
    {
        observed.refusal = Some(Refusal::on_screen(message, RefusalCause::Login));
    }
    observed.holds_interrupted_prompt = is_back && activity == Activity::Draft { ours: true };
    activity
}

/// After an Esc that comes before any answer, Claude puts the turn's prompt back into its input box.
fn is_interrupted_prompt(observed: &ObservedAgent, pasted: Pasted<'_>, input: &str, now: Time) -> bool {
    let Some(keyed) = observed.keyed().filter(|keyed| keyed.state == EMPTY_BOX) else { return false };
    let limit = if keyed.stage == KeyStage::Interrupted { PROMPT_RETURN } else { SCREEN_LAG };
    let is_recorded = |entry: &Entry| matches!(&entry.event, Event::Prompt(text) if Pasted(text).is_all_of(input));
    now.since(keyed.at) < limit
        && !observed.has_recorded_interrupt()
        && observed.history.sent().is_none_or(|sent| sent.progress.pasted_at < keyed.at)
        && (pasted.is_all_of(input) || observed.last_entry.as_ref().is_some_and(is_recorded))
}

/// Holds back a first `ready` until the program's own files show that it has loaded, or else its kind's delay is over.
/// Claude and qwen also take a prompt before MCP servers are connected, and that turn would have no `done` to call.
fn once_loaded(observed: &mut ObservedAgent, activity: Activity, facts: &dyn Facts, now: Time) -> Activity {
    /// Nobody has watched this start, and it is long past.
    const LONG_AGO: Duration = Duration::from_secs(60);
    let record = &mut observed.history.record;
    let (Some(kind), Some(launch)) = (&observed.kind, &mut record.launch) else { return activity };
    if launch.ready_at.is_some() || activity != Activity::Ready {
        launch.looks_ready_since = None;
        return activity;
    }
    let files = kind.program.zip(launch.program_home.as_ref()).zip(record.conversation.as_ref());
    let loaded_at = files.and_then(|((program, home), conversation)| {
        facts.transcripts(program).loaded_at(home, &conversation.id, launch.resumed)
    });
    // The screen was read after `now`, so it is no older than what the file records.
    let has_loaded = match (kind.program, &observed.screen) {
        // Its footer comes after its dialogs.
        (Some(Program::Codex), Some(screen)) => kind.matches_ready(screen),
        _ => loaded_at.is_some_and(|at| launch.at <= at && at < now),
    };
    // Gemini's tools come with its hooks.
    let has_extension = kind.program == Some(Program::Gemini) && observed.signals.hooks != Hooks::Absent;
    let is_offered_tools = kind.has_mcp() || (has_extension && kind.mcp.is_none());
    let lacks_tools = kind.is_built_in && is_offered_tools && !observed.signals.has_tools;
    let delay = [(!has_loaded).then(|| kind.ready_delay()), lacks_tools.then_some(TOOLS_WAIT)];
    let delay = delay.into_iter().flatten().max().unwrap_or_default();
    if delay.is_zero()
        || now.since(*launch.looks_ready_since.get_or_insert(now)) >= delay
        || now.since(launch.at) > LONG_AGO + delay
    {
        activity
    } else {
        Activity::Starting
    }
}

/// Gemini shows an empty input box while `/clear` is still at work, and drops a prompt that it gets meanwhile.
fn is_clearing(observed: &ObservedAgent, now: Time) -> bool {
    let is_clear = |sent: &&Delivery| {
        sent.is_command() && ["/clear", "/new"].contains(&sent.text.trim()) && sent.progress.enters > 0
    };
    let Some(sent) = observed.history.sent_to_launch().filter(is_clear) else { return false };
    let is_over = |event: &HookEvent| matches!(event.signal, Signal::Cleared) && event.at >= sent.progress.pasted_at;
    let limit = if matches!(observed.signals.hooks, Hooks::Heard(_)) { CLEAR_WAIT } else { SCREEN_LAG };
    observed.program() == Some(Program::Gemini)
        && now.since(sent.progress.entered_at) < limit
        && !observed.hook_events.iter().any(is_over)
}

fn would_cut_line(observed: &ObservedAgent, facts: &dyn Facts) -> bool {
    observed.history.queued().is_some_and(|queued| has_long_line(&queued.text))
        && observed.screen.as_ref().is_some_and(|screen| facts.is_in_line_mode(&screen.tty))
}

/// Codex draws its box before it is ready. Without colours, nothing else tells its placeholder from a draft.
fn is_placeholder(kind: &Kind, text: &str) -> bool {
    kind.ready.as_ref().is_some_and(|ready| ready.text().contains(text.trim()))
}

/// Whether these letters belong to an empty input box.
fn is_prompt(kind: &Kind, letters: &str) -> bool {
    letters.is_empty() || kind.ready.as_ref().is_some_and(|ready| alphanumerics(ready.text()).contains(letters))
}

fn is_command_with_hint(command: &str, input: &str) -> bool {
    typed(input)
        .strip_prefix(&typed(command))
        .is_some_and(|rest| rest.starts_with(['<', '[']) && rest.ends_with(['>', ']']))
}

/// Whether the draft in the input box is the pasted text. `input` is the box's text, for a kind that can tell.
fn is_ours(sent: &Delivery, kind: &Kind, pasted: Pasted<'_>, input: Option<&str>, screen: &Screen, now: Time) -> bool {
    let progress = &sent.progress;
    match (sent.stage(), input) {
        (Stage::Failed, Some(input)) if matches!(progress.leftover, Some(Leftover::InBox(..))) => {
            pasted.is_all_of(input)
        }
        (Stage::Queued | Stage::Pasting | Stage::Confirmed | Stage::Failed, _) => false,
        // A program may follow a command with a hint at its arguments.
        (_, Some(input)) if sent.is_command() && is_command_with_hint(&sent.text, input) => true,
        (_, Some(input)) if kind.program.is_some() || pasted.is_all_of(input) => pasted.is_all_of(input),
        (_, Some(input)) if !pasted.shows_in(input) || !is_prompt(kind, &pasted.lead_in(input)) => false,
        // What its regexes take for the input box may include a frame and a footer.
        (Stage::Pasted, _) if !progress.disturbed && now.since(progress.pasted_at) < JUST_PASTED => {
            !pasted.is_continued(input.unwrap_or(&screen.text))
        }
        // The terminal has moved on to a new line, so Enter was taken and what shows is only an echo.
        (_, None) if progress.enters > 0 && screen.cursor_column == 0 => false,
        _ => pasted.ends(input.unwrap_or(&screen.text)) || progress.screen_at_enter == Some(screen_hash(screen)),
    }
}
