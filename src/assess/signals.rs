//! What a program says of its own state, by its hooks and its files. These outrank its title and its screen.
//!
//! No hook fires for an Esc in Claude or Gemini, for a failure in Codex, or for a prompt that another hook refuses. So a
//! turn that a hook has opened lasts only while the signals below bear it out.

use std::time::Duration;

use super::{Facts, Milestone};
use crate::base::time::Time;
use crate::model::hooks::{Background, HookEvent, Hooks, Signal};
use crate::model::kind::Program;
use crate::model::refusal::{Refusal, RefusalCause};
use crate::model::snapshot::ObservedAgent;
use crate::model::transcript::{Entry, Event, LiveStatus, Trace};

/// For this long after a hook, the program's files and title may not show the same yet.
const LAG: Duration = Duration::from_secs(2);

pub fn read_hooks(observed: &mut ObservedAgent, facts: &dyn Facts) {
    let (Some(launch), Some(pane), Some(_)) = (&observed.history.record.launch, &observed.pane, observed.program())
    else {
        return;
    };
    let events = facts.hook_events(&launch.id, pane.id);
    observed.signals.has_tools = facts.has_reached(&launch.id, Milestone::ToolsListed);
    observed.signals.hooks = Hooks::of(events.as_deref());
    observed.hook_events = events.unwrap_or_default();
    let prompt = observed.hook_events.iter().rfind(|event| matches!(event.signal, Signal::Prompted(_)));
    observed.prompted_at = prompt.map(|event| event.at);
}

/// The newest event that began or ended a turn.
fn turn_event(observed: &ObservedAgent) -> Option<&HookEvent> {
    observed.hook_events.iter().rfind(|event| event.signal.is_in_turn().is_some())
}

pub fn has_opened_dialog(observed: &ObservedAgent) -> bool {
    turn_event(observed).is_some_and(|event| event.signal == Signal::Dialog)
}

/// Claude says that it is busy for as long as it has a subagent or a teammate, though it takes prompts meanwhile.
fn is_between_turns(observed: &ObservedAgent, now: Time) -> bool {
    let started = observed.launch().map(|launch| launch.at);
    let last = observed.last_entry.as_ref().filter(|entry| entry.time >= started);
    if last.is_some_and(Entry::is_open) {
        return false;
    }
    match turn_event(observed).map(|event| &event.signal) {
        Some(Signal::Ended(background)) => matches!(background, Background::Subagents | Background::Teammates),
        // What began after the turn's end, such as a compaction, is no subagent of that turn.
        _ => last.and_then(|last| last.time).is_some_and(|ended| {
            // Claude dates its status when it writes it, which can be after the end of a short turn.
            let is_of_prompt = |since: Time| observed.prompted_at.is_some_and(|prompted| since.since(prompted) < LAG);
            now.since(ended) > LAG
                && observed.prompted_at <= Some(ended)
                && observed.status_since.is_none_or(|since| since <= ended || is_of_prompt(since))
        }),
    }
}

/// `of_session` is what the program's session file says. `None` leaves it to the title and the screen.
pub fn status(observed: &ObservedAgent, of_session: Option<LiveStatus>, now: Time) -> Option<LiveStatus> {
    let (program, launch) = (observed.program()?, observed.launch()?);
    let last = observed.last_entry.as_ref().filter(|entry| entry.time >= Some(launch.at));
    let hook = turn_event(observed);
    if of_session == Some(LiveStatus::Busy) && is_between_turns(observed, now) {
        // With no hook for the turn's end, the screen shows whether a hook of the user's still runs.
        return hook.filter(|event| event.signal.is_in_turn() == Some(false)).map(|_| LiveStatus::Idle);
    } else if of_session.is_some() {
        return of_session;
    }
    // Only Codex records the end of every turn.
    let is_exact = program == Program::Codex;
    let ends_turn = |entry: &Entry| match entry.event {
        Event::Interrupted | Event::Error(..) => true,
        _ => is_exact && !entry.is_open(),
    };
    let is_open = last.is_some_and(Entry::is_open);
    let is_busy = match hook {
        Some(event) if event.signal.is_in_turn() == Some(true) => {
            let has_ended = last.is_some_and(|last| ends_turn(last) && last.time >= Some(event.at));
            let is_title_idle = observed.screen.as_ref().is_some_and(|screen| program.is_title_idle(screen));
            !has_ended && (now.since(event.at) < LAG || (is_open && !is_title_idle))
        }
        Some(_) => false,
        None => is_exact && is_open,
    };
    if is_busy {
        Some(LiveStatus::Busy)
    } else {
        (is_exact && !is_open && observed.last_entry.is_some()).then_some(LiveStatus::Idle)
    }
}

/// Whether a command or a subagent that it started still runs. The program's files may have told already.
pub fn has_background_job(
    observed: &ObservedAgent,
    of_session: Option<LiveStatus>,
    facts: &dyn Facts,
    now: Time,
) -> bool {
    let (Some(program), Some(pane)) = (observed.program(), &observed.pane) else {
        return false;
    };
    let tells = |event: &HookEvent| match event.signal {
        Signal::Ended(Background::Teammates) => Some(!observed.teammates_rest),
        Signal::Ended(background) => Some(background != Background::None),
        Signal::Backgrounded => Some(true),
        _ => None,
    };
    let left_running = observed.hook_events.iter().rev().find_map(tells).unwrap_or(false);
    match program {
        _ if observed.has_background_job => true,
        Program::Claude => {
            // It is idle for a moment between a job's end and the turn in which it takes the result.
            let has_rested = observed.status_since.is_none_or(|since| now.since(since) > LAG);
            let is_kept_busy = of_session == Some(LiveStatus::Busy) && is_between_turns(observed, now);
            (is_kept_busy && !observed.teammates_rest)
                || (left_running && !(of_session == Some(LiveStatus::Idle) && has_rested))
        }
        // These two tell no hook. Each command leads a session of its own, and so may the helpers of an MCP server.
        Program::Codex => {
            let shown = observed.kind.as_ref().zip(observed.screen.as_ref());
            shown.is_some_and(|(kind, screen)| kind.shows_background_terminal(screen))
                && !facts.session_leaders_under(pane.pid).is_empty()
        }
        Program::Gemini => facts.session_leaders_under(pane.pid).iter().any(|process| process.name == "bash"),
    }
}

/// What the hooks say became of the prompt with this token, for an agent whose transcript cannot be found.
pub fn trace(observed: &ObservedAgent, token: &str, now: Time) -> Trace {
    let is_ours = |event: &HookEvent| matches!(&event.signal, Signal::Prompted(Some(own)) if **own == *token);
    let later = observed.hook_events.iter().skip_while(|event| !is_ours(event)).skip(1);
    // A transcript that is only late would be missed by a restart that followed at once.
    let mut later = later.filter(|event| now.since(event.at) > LAG);
    match later.find(|event| event.signal.is_in_turn().is_some()).map(|event| &event.signal) {
        Some(Signal::Ended(_)) => Trace { taken: true, answered: true, ..Trace::default() },
        Some(Signal::Failed) => {
            let error =
                Refusal { message: "its turn failed".into(), cause: RefusalCause::Other, recorded_at: Some(now) };
            Trace { taken: true, error: Some(error), ..Trace::default() }
        }
        Some(Signal::Dialog | Signal::Interrupted) => Trace { taken: true, ..Trace::default() },
        _ => Trace::default(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::names::{AgentName, LaunchId, Token};
    use crate::model::kind::Kind;
    use crate::model::launch::Launch;
    use crate::model::pane::Screen;
    use crate::model::record::{History, Record};

    const TOKEN: &str = "0123456789abcdef";

    /// Its hooks fired at second 10, and its transcript's last record is of second 11.
    fn agent(kind: &str, signals: &[Signal], last: Option<Event>, title: &str) -> ObservedAgent {
        let launch = Launch::new(LaunchId::of_parts(&[]), String::new(), Some(kind.into()), Time(0));
        let history = History { record: Record::of_running(launch), deliveries: Vec::new() };
        let event = |signal: &Signal| HookEvent {
            at: Time(10_000),
            signal: signal.clone(),
            conversation: None,
            transcript: None,
            pane: None,
        };
        ObservedAgent {
            kind: Kind::resolve(kind, None).map(Box::new),
            hook_events: signals.iter().map(event).collect(),
            last_entry: last.map(|event| Entry { time: Some(Time(11_000)), event }),
            screen: Some(Screen { title: title.into(), ..Screen::default() }),
            ..ObservedAgent::new(AgentName::parse("a").unwrap(), history)
        }
    }

    #[test]
    fn a_turn_that_a_hook_opened_lasts_only_while_other_signals_bear_it_out() {
        use LiveStatus::*;
        let (prompted, open) = ([Signal::Prompted(None)], || Some(Event::Progress));
        let (soon, later) = (Time(11_500), Time(60_000));
        for (observed, now, expected) in [
            (agent("gemini", &prompted, None, "◇  Ready"), soon, Some(Busy)),
            (agent("gemini", &prompted, None, ""), later, None),
            (agent("gemini", &prompted, open(), ""), later, Some(Busy)),
            (agent("gemini", &prompted, open(), "◇  Ready"), later, None),
            (agent("gemini", &prompted, Some(Event::Interrupted), ""), soon, None),
            (agent("gemini", &[Signal::Failed], open(), ""), later, None),
            (agent("codex", &prompted, Some(Event::Error(String::new(), RefusalCause::Other)), ""), soon, Some(Idle)),
            (agent("codex", &[], open(), ""), later, Some(Busy)),
            (agent("codex", &[], None, ""), later, None),
        ] {
            assert_eq!(status(&observed, None, now), expected, "{:?} {:?}", observed.hook_events, observed.last_entry);
        }
    }

    #[test]
    fn claude_takes_prompts_while_only_a_subagent_keeps_it_busy() {
        let of = |background, last| {
            status(&agent("claude", &[Signal::Ended(background)], Some(last), ""), Some(LiveStatus::Busy), Time(60_000))
        };
        assert_eq!(of(Background::Subagents, Event::Ended(String::new())), Some(LiveStatus::Idle));
        // The user's own Stop hook is slow, or has sent it back to work.
        assert_eq!(of(Background::None, Event::Ended(String::new())), Some(LiveStatus::Busy));
        assert_eq!(of(Background::Subagents, Event::Progress), Some(LiveStatus::Busy));
    }

    #[test]
    fn so_it_does_after_a_failure_or_an_esc_and_with_hooks_off() {
        let of = |observed: &ObservedAgent, now| status(observed, Some(LiveStatus::Busy), Time(now));
        let failed = agent("claude", &[Signal::Failed], Some(Event::Error(String::new(), RefusalCause::Other)), "");
        assert_eq!(of(&failed, 60_000), Some(LiveStatus::Idle));
        assert_eq!(of(&agent("claude", &[Signal::Prompted(None)], Some(Event::Interrupted), ""), 60_000), None);
        let mut unhooked = agent("claude", &[], Some(Event::Ended(String::new())), "");
        assert_eq!([of(&unhooked, 11_500), of(&unhooked, 60_000)], [Some(LiveStatus::Busy), None]);
        unhooked.prompted_at = Some(Time(59_000));
        assert_eq!(of(&unhooked, 60_000), Some(LiveStatus::Busy));
    }

    #[test]
    fn a_status_that_is_written_just_after_a_short_turn_is_of_that_turn() {
        let mut unhooked = agent("claude", &[], Some(Event::Ended(String::new())), "");
        unhooked.prompted_at = Some(Time(10_800));
        for (since, expected) in [(10_900, true), (11_050, true), (30_000, false)] {
            unhooked.status_since = Some(Time(since));
            assert_eq!(is_between_turns(&unhooked, Time(60_000)), expected, "{since}");
        }
    }

    #[test]
    fn the_hook_for_a_prompt_proves_nothing_until_its_own_turn_goes_on() {
        let (ours, ended) = (Signal::Prompted(Token::parse(TOKEN)), Signal::Ended(Background::None));
        let of = |signals: &[Signal]| trace(&agent("claude", signals, None, ""), TOKEN, Time(60_000));
        assert!(of(&[ours.clone(), ended.clone()]).answered);
        assert!(of(&[ours.clone(), Signal::Failed]).error.is_some());
        assert!(!of(&[ended.clone(), ours.clone()]).taken);
        assert!(!of(&[ours, Signal::Prompted(None), ended]).taken);
    }
}
