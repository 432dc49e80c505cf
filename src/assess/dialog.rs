//! Which dialog an agent shows, what it asks, and how it differs from every dialog before it.
//!
//! The screen says what is open and which keys it takes. A request from a hook or a transcript has the whole text and
//! an id of its own, and counts only where the screen bears it out.

use std::time::Duration;

use super::Facts;
use crate::base::digest::digest;
use crate::base::time::Time;
use crate::model::agent_state::State;
use crate::model::dialog::keyed::KEY_WAIT;
use crate::model::dialog::request::{Asks, Question, Request};
use crate::model::dialog::screen::{DialogScreen, TOO_LONG};
use crate::model::dialog::{Choice, Dialog, Pick, Purpose};
use crate::model::hooks::Hooks;
use crate::model::kind::echo::typed;
use crate::model::kind::screen::{place_in_history, without_blanks_or_spinner};
use crate::model::kind::{Kind, Program};
use crate::model::pane::{Depth, Screen};
use crate::model::snapshot::{Activity, ObservedAgent, Presence};
use crate::model::transcript::LiveStatus;

/// For this long, Claude's dialog may be on the screen before its request is written.
const REQUEST_LAG: Duration = Duration::from_secs(2);
/// For this long, a file or a title may tell of a dialog that the screen does not have.
const SCREEN_LAG: Duration = Duration::from_secs(3);
const UNREADABLE: &str = "it says that it waits for an answer, and its screen shows no dialog that ensemble knows";

/// `status` is what the program's session file says.
pub fn follow(observed: &mut ObservedAgent, status: Option<LiveStatus>, facts: &dyn Facts, now: Time) {
    let is_asking = observed.state(now) == State::Blocked && !observed.is_suspended;
    let shown = observed.kind.as_ref().zip(observed.screen.as_ref()).filter(|_| is_asking);
    let found = shown.map(|(kind, screen)| read(observed, kind, screen, facts));
    let Some(launch) = &mut observed.history.record.launch else { return };
    let first_seen = launch.dialogs.follow(found.as_ref().map(|(dialog, _)| dialog.showing.as_str()), now);
    let Some((mut dialog, source)) = found else { return };
    let is_due = match source {
        Source::Request | Source::Screen => true,
        Source::ScreenForNow => {
            let waits_since = observed.status_since.filter(|_| status == Some(LiveStatus::Blocked));
            now.since(waits_since.unwrap_or(first_seen).min(first_seen)) >= REQUEST_LAG
        }
        Source::Nothing => now.since(first_seen) >= SCREEN_LAG,
    };
    // Gemini clears the screen and draws a start-up dialog anew for each notice that it puts above it.
    let is_at_start = launch.ready_at.is_none() && dialog.purpose == Purpose::Menu && source == Source::Screen;
    let count =
        if source == Source::Request || is_at_start { String::new() } else { launch.dialogs.closed.to_string() };
    dialog.showing = digest([&*launch.id, &dialog.showing, &count]);
    dialog.seen_at = first_seen;
    if source != Source::Request {
        dialog.since = first_seen;
    }
    if let Some(keyed) = launch.keyed.as_ref().filter(|keyed| keyed.subject == dialog.showing) {
        let is_overdue = now.since(keyed.at) > KEY_WAIT;
        dialog.round = keyed.round.wrapping_add(u8::from(is_overdue));
        dialog.is_answered = keyed.stage.ends_answer() && !is_overdue;
    }
    observed.dialog = is_due.then_some(dialog);
}

/// What tells one showing from the next.
#[derive(PartialEq)]
enum Source {
    Request,
    Screen,
    /// Its request is probably on its way.
    ScreenForNow,
    Nothing,
}

fn read(observed: &ObservedAgent, kind: &Kind, screen: &Screen, facts: &dyn Facts) -> (Dialog, Source) {
    let pane = observed.pane.as_ref().filter(|_| kind.dialog_program().is_none());
    let rows = pane.and_then(|pane| facts.screens(&[(pane.id, Depth::Rows)]).ok()?.remove(&pane.id));
    let state = kind.dialog_state(rows.as_ref().unwrap_or(screen)).1;
    let sent = observed.history.sent().map(|sent| sent.token.to_string()).unwrap_or_default();
    let words = digest([&without_blanks_or_spinner(&screen.text), &sent]);
    let known = || Some(observed.launch()?.dialogs.open.as_ref()?.0.clone()).filter(|open| open.starts_with(&words));
    let has_no_place = rows.as_ref().is_some_and(|rows| place_in_history(rows).is_none());
    let bare = Dialog {
        // Repaints that push its place out of sight do not make it another.
        showing: has_no_place.then(known).flatten().unwrap_or_else(|| format!("{words}{state}")),
        round: 0,
        is_answered: false,
        state,
        since: Time::default(),
        seen_at: Time::default(),
        purpose: Purpose::Permission,
        text: screen.text.trim_matches('\n').to_owned(),
        note: None,
        is_from_screen: true,
        choices: Vec::new(),
        form: None,
        awaited: None,
    };
    if observed.presence != Presence::Running(Activity::Blocked) || kind.shows_prompt(screen) {
        let note = Some(UNREADABLE.to_owned());
        return (Dialog { showing: sent, purpose: Purpose::Menu, note, ..bare }, Source::Nothing);
    }
    let Some(program) = kind.dialog_program() else {
        let keys =
            [("allow", Pick::Allow, kind.keys(|keys| &keys.allow)), ("deny", Pick::Deny, kind.keys(|keys| &keys.deny))];
        let choices =
            keys.into_iter().filter_map(|(label, pick, keys)| keys.map(|_| Choice { label: label.into(), pick }));
        return (Dialog { choices: choices.collect(), ..bare }, Source::Screen);
    };
    let shown = DialogScreen::read(program, &screen.text);
    let rows = shown.form.rows.iter().filter(|row| !row.is_field);
    let mut dialog = Dialog {
        purpose: shown.purpose,
        text: shown.body.clone(),
        choices: rows.map(|row| Choice { label: row.label.clone(), pick: Pick::Row(row.number) }).collect(),
        form: Some(shown.form.clone()),
        ..bare
    };
    if program == Program::Gemini && shown.is_half_drawn() {
        return (dialog, Source::Nothing);
    }
    let candidates = candidates(observed, program, &shown, facts);
    let last = observed.last_entry_time();
    let Some(newest) = candidates.first() else {
        dialog.showing = digest([shown.subject(), sent, last.unwrap_or_default().0.to_string()]);
        let is_early = program == Program::Claude && shown.purpose != Purpose::Menu && observed.signals.has_files;
        return (dialog, if is_early { Source::ScreenForNow } else { Source::Screen });
    };
    // A transcript's calls are written before the first of them is asked about, so their times tell nothing.
    let paired = pair(&candidates, &shown, last.filter(|_| is_told(observed, program, &shown)));
    let request = paired.unwrap_or(newest);
    let has_twin = candidates.iter().filter(|other| other.asks == request.asks).count() > 1;
    // A program shows more or less of a long text as room allows, and that is still the same dialog.
    let is_known = paired.is_some() && !has_twin && shown.purpose != Purpose::Question && has_clue(request, &shown);
    let mut parts = vec![request.id.clone(), if is_known { shown.offer() } else { shown.subject() }];
    // Codex may have opened two alike at once. It notes each answer above the next.
    if program == Program::Codex && has_twin {
        parts.extend(screen.text.lines().filter(|line| line.starts_with(['✔', '✗'])).map(typed));
    }
    (dialog.showing, dialog.since) = (digest(parts), request.at);
    if let Some(request) = paired {
        fill_in(&mut dialog, request, &shown);
    }
    (dialog, Source::Request)
}

/// Whether the program's hooks report such a dialog. Codex's report no questions.
fn is_told(observed: &ObservedAgent, program: Program, shown: &DialogScreen<'_>) -> bool {
    matches!(observed.signals.hooks, Hooks::Heard(_)) && (program, shown.purpose) != (Program::Codex, Purpose::Question)
}

/// The requests that the screen does not rule out, newest first.
fn candidates(observed: &ObservedAgent, program: Program, shown: &DialogScreen<'_>, facts: &dyn Facts) -> Vec<Request> {
    let (Some(launch), Some(pane)) = (observed.launch(), &observed.pane) else { return Vec::new() };
    let mut requests = match observed.transcript() {
        _ if shown.purpose == Purpose::Menu => Vec::new(),
        _ if is_told(observed, program, shown) => facts.requests(&launch.id, pane.id),
        Some(transcript) => facts.transcripts(program).open_calls(transcript),
        None => Vec::new(),
    };
    requests.retain(|request| match (&request.asks, shown.purpose, &shown.command) {
        (Asks::Command { command, .. }, _, Some(on_screen)) => on_screen.is_of(command),
        (_, _, Some(_)) => false,
        (Asks::Plan(_), purpose, _) => purpose == Purpose::Plan,
        (Asks::Questions(_), purpose, _) => purpose == Purpose::Question,
        (_, purpose, _) => purpose == Purpose::Permission,
    });
    requests
}

/// Whether the screen has something that is particular to this request.
fn has_clue(request: &Request, shown: &DialogScreen<'_>) -> bool {
    let body = typed(&shown.body);
    let shows = |text: &str| body.contains(&typed(text));
    let last_line = |text: &str| text.lines().rfind(|line| !typed(line).is_empty()).is_some_and(shows);
    match &request.asks {
        Asks::Command { command, .. } => shown.command.is_some() || last_line(command) || shows(TOO_LONG),
        Asks::Edit { files, diff } => {
            // A long line is wrapped around the margin's numbers, so only its start is looked for.
            let changed = diff.lines().filter(|line| !line.starts_with("+++ ") && !line.starts_with("--- "));
            let starts = changed.filter_map(|line| line.strip_prefix(['+', '-'])).map(typed);
            let mut starts = starts.map(|line| line.chars().take(16).collect::<String>()).filter(|own| !own.is_empty());
            let has_lines = shown.shows_diff() && starts.clone().next().is_some();
            files.iter().all(|file| file.rsplit('/').next().is_some_and(shows))
                && (!has_lines || starts.any(|start| body.contains(&start)))
        }
        Asks::Plan(plan) => last_line(plan),
        Asks::Questions(questions) => questions.iter().any(|own| shows(&own.question)),
        Asks::Tool { name, .. } => name.rsplit("__").next().is_some_and(shows),
    }
}

/// The request that the dialog is about. In doubt there is none, so that nobody approves one thing having read another.
/// One from before `last` has probably been answered.
fn pair<'a>(candidates: &'a [Request], shown: &DialogScreen<'_>, last: Option<Time>) -> Option<&'a Request> {
    let is_fresh = |request: &Request| Some(request.at) >= last;
    let only = |fits: &dyn Fn(&Request) -> bool| {
        let mut fitting = candidates.iter().filter(|request| fits(request));
        fitting.next().filter(|first| fitting.all(|other| other.asks == first.asks))
    };
    only(&|request| has_clue(request, shown) || is_fresh(request))
        .or_else(|| only(&|request| has_clue(request, shown) && is_fresh(request)))
        .filter(|request| shown.purpose != Purpose::Permission || has_clue(request, shown))
}

fn fill_in(dialog: &mut Dialog, request: &Request, shown: &DialogScreen<'_>) {
    let (text, note) = match &request.asks {
        Asks::Command { command, reason } => (command.clone(), reason.clone()),
        Asks::Edit { files, diff } => (diff.trim_end().to_owned(), Some(format!("changes {}", files.join(", ")))),
        Asks::Plan(plan) => (plan.clone(), Some("a plan".to_owned())),
        Asks::Tool { input, .. } if input.is_empty() => return,
        Asks::Tool { name, input } => (format!("{name}{input}"), None),
        Asks::Questions(questions) => {
            let body = typed(&shown.body);
            let on_screen = questions.iter().filter(|own| body.contains(&typed(&own.question)));
            // The last page of several lists them all, to be submitted.
            let is_alone = |one: &&Question| questions.iter().filter(|own| own.question == one.question).count() == 1;
            match on_screen.max_by_key(|own| own.question.len()).filter(is_alone).filter(|_| shown.form.takes_text) {
                Some(question) => (question.question.clone(), offer(dialog, question)),
                None => return,
            }
        }
    };
    (dialog.text, dialog.note, dialog.is_from_screen) = (text, note, false);
    dialog.awaited = request.is_awaited.then(|| request.id.clone());
}

/// Gives the dialog a question's own options, of which a screen may show only some. Returns what they mean.
fn offer(dialog: &mut Dialog, Question { options, .. }: &Question) -> Option<String> {
    if !options.is_empty() {
        let numbered = options.iter().zip(1..);
        dialog.choices = numbered.map(|(own, row)| Choice { label: own.label.clone(), pick: Pick::Row(row) }).collect();
    }
    let described = options.iter().filter(|own| !own.description.is_empty());
    described.map(|own| format!("{}: {}", own.label, own.description)).reduce(|all, line| all + "\n" + &line)
}

#[cfg(test)]
mod tests {
    use super::*;

    const EDIT: &str = "────────\n Edit file\n a.rs\n╌╌╌╌╌╌╌╌\n 1 -one\n 1 +first\n╌╌╌╌╌╌╌╌\n \
                        Do you want to make this edit to a.rs?\n ❯ 1. Yes\n   2. No\n\n Esc to cancel";

    fn request(at: i64, asks: Asks) -> Request {
        Request { id: at.to_string(), at: Time(at), asks, is_awaited: false }
    }

    fn edit(at: i64, lines: &str) -> Request {
        request(at, Asks::Edit { files: vec!["/app/a.rs".into()], diff: format!("--- a.rs\n+++ a.rs\n{lines}") })
    }

    fn paired(candidates: &[Request], last: Option<Time>) -> Option<String> {
        pair(candidates, &DialogScreen::read(Program::Claude, EDIT), last).map(|request| request.id.clone())
    }

    #[test]
    fn a_dialog_gets_only_a_request_that_its_screen_bears_out() {
        let (own, other) = (|at| edit(at, "-one\n+first"), |at| edit(at, "-two\n+second"));
        assert_eq!(paired(&[other(2), own(1)], None), Some("1".into()));
        assert_eq!(paired(&[other(2)], Some(Time(1))), None);
        assert_eq!(paired(&[request(2, Asks::Tool { name: "Agent".into(), input: "look".into() })], None), None);
    }

    #[test]
    fn of_two_requests_that_fit_only_a_hook_s_time_tells_which_is_open() {
        let both = [edit(3, "-one\n+again"), edit(1, "-one\n+first")];
        assert_eq!((paired(&both, None), paired(&both, Some(Time(2)))), (None, Some("3".into())));
    }
}
