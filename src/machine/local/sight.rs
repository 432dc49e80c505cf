//! The last look at a pane before a key goes into its dialog or its turn.
//!
//! The observation may be old by now, above all on a host. So the screen is read once more here, and the tmux server
//! compares it again in the same step as the key.

use crate::agents::hooks;
use crate::base::error::Result;
use crate::base::names::PaneId;
use crate::machine::calls::Sight;
use crate::machine::context::TeamContext;
use crate::model::hooks::Hooks;
use crate::model::kind::Kind;
use crate::model::kind::echo::Pasted;
use crate::model::kind::screen::{Reading, is_spinner, place_in_history};
use crate::model::pane::Depth;

/// How many of a dialog's last lines tmux compares.
const MOST_LINES: usize = 60;

/// The formats that tmux must still give these values. `None` if the pane shows something else.
pub fn confirm(
    ctx: &TeamContext,
    server: Option<i32>,
    pane: PaneId,
    sight: &Sight,
) -> Result<Option<Vec<(String, String)>>> {
    let Some(kind) = Kind::resolve(&sight.kind.0, sight.kind.1.as_ref()) else { return Ok(None) };
    let depth = if kind.dialog_program().is_some() || (kind.program.is_some() && sight.dialog.is_none()) {
        Depth::InputBox
    } else {
        Depth::Rows
    };
    let Some(screen) = ctx.tmux.capture(server, &[(pane, depth)])?.remove(&pane) else { return Ok(None) };
    // After the screen, since a hook runs before its dialog is drawn or as it is.
    let events = kind.program.and_then(|_| hooks::read(&ctx.dir.journal(&sight.hooks.0), pane));
    if Hooks::of(events.as_deref()) != sight.hooks.1 {
        return Ok(None);
    }
    let fact = |format: &str, value: usize| (format.to_owned(), value.to_string());
    let cursor = [fact("cursor_x", screen.cursor_column), fact("cursor_y", screen.cursor_row.unwrap_or_default())];
    let Some(wanted) = &sight.dialog else {
        let is_same =
            kind.read(&screen, Pasted::default()) != Reading::Blocked && kind.input_state(&screen) == sight.input;
        return Ok(is_same.then(|| cursor.into()));
    };
    let (lines, state) = kind.dialog_state(&screen);
    // tmux keeps a log of its commands.
    let redacted = ctx.dir.secrets_or_own().redact_screen(screen.visible());
    let is_fit = |line: &&&str| line.contains(char::is_alphanumeric) && redacted.lines().any(|own| own == **line);
    let shown = lines.iter().rev().filter(is_fit).take(MOST_LINES);
    let mut facts: Vec<_> = shown.map(|line| fact(&format!("!=:#{{C/r:{}}},0", regex_for(line)), 1)).collect();
    if kind.dialog_program().is_none() {
        // With a program that repaints, the history grows all the time.
        let is_repainted = place_in_history(&screen).unwrap_or(0) + lines.len() <= screen.scrolled as usize;
        facts.extend(cursor.into_iter().chain((!is_repainted).then(|| fact("history_size", screen.scrolled as usize))));
    }
    Ok((state == *wanted).then_some(facts))
}

/// It has no character that a format or a regex would take for its own. A spinner may have turned.
fn regex_for(line: &str) -> String {
    let is_open = |c: char| c.is_ascii_punctuation() || is_spinner(c);
    format!("^{}$", line.chars().map(|c| if is_open(c) { '.' } else { c }).collect::<String>())
}
