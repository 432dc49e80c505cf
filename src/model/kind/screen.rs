//! Reads what an agent is doing from its screen, by its kind's regexes and by where its cursor is.

use super::echo::{Pasted, typed};
use super::input_box::{self, InputBox};
use super::{Kind, Pattern, Program};
use crate::base::digest::digest;
use crate::base::text::last_lines;
use crate::model::dialog::screen::DialogScreen;
use crate::model::pane::Screen;

const LINES_READ: usize = 15;
/// The lines from an empty input box to the end of a screen with default settings.
const USUAL_FOOTER: usize = 4;
/// The lines of text in which Codex tells of its work and its queue.
const LINES_OVER_BOX: usize = 6;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reading<'a> {
    Blocked,
    Busy,
    Ready,
    /// The kind's `input` regex found this text in the input box.
    Input(&'a str),
    NoMatch,
}

/// A key that moves a trust dialog towards "yes".
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TrustKey {
    Down,
    Enter,
}

/// A screen's text without its blanks, and without a spinner that may turn beside a dialog.
pub fn without_blanks_or_spinner(text: &str) -> String {
    text.chars().filter(|c| !c.is_whitespace() && !is_spinner(*c)).collect()
}

pub fn is_spinner(c: char) -> bool {
    ('\u{2800}'..='\u{28ff}').contains(&c)
}

impl Program {
    /// Whether the pane's title says that the program is idle. Only Gemini's does; the others' may have been set by the
    /// user.
    pub fn is_title_idle(self, screen: &Screen) -> bool {
        self == Program::Gemini && screen.title.starts_with('◇')
    }
}

/// Where a screen of `Depth::Rows` stands in its pane's history. The same words may be shown anew, and then follow other
/// lines there. A mere repaint adds only copies of them. `None` if the history has no other line.
pub fn place_in_history(screen: &Screen) -> Option<usize> {
    let lines: Vec<&str> = screen.visible().lines().collect();
    let history: Vec<&str> = screen.text.lines().take(screen.history_lines).collect();
    let newest_other = history.iter().rev().position(|line| !line.is_empty() && !lines.contains(line));
    newest_other.map(|copies| (screen.scrolled as usize).saturating_sub(copies))
}

impl Kind {
    pub(super) fn input_box<'a>(&self, screen: &'a Screen) -> Option<InputBox<'a>> {
        input_box::find(self.program.filter(|_| !self.has_own_regexes)?, screen)
    }

    /// The end of the screen that the kind's regexes are matched against. A status line under the input box does not
    /// count towards `lines`.
    fn end<'a>(&self, screen: &'a Screen) -> &'a str {
        let below = self.input_box(screen).map_or(0, |found| found.rest.lines().count().saturating_sub(USUAL_FOOTER));
        last_lines(screen.visible(), self.lines.map_or(LINES_READ, |lines| lines as usize) + below)
    }

    fn printed<'a>(&self, pattern: &Option<Pattern>, screen: &'a Screen, pasted: Pasted<'_>) -> Vec<&'a str> {
        let end = self.end(screen);
        let found = pattern.iter().flat_map(|pattern| pattern.matches(end));
        found.filter(|at| !pasted.could_echo(end, at)).map(|at| &end[at]).collect()
    }

    pub fn read<'a>(&self, screen: &'a Screen, pasted: Pasted<'_>) -> Reading<'a> {
        self.read_with(screen, pasted, false)
    }

    /// With `is_idle`, its program has said that it is in no turn. Words of work on its screen are then the model's or
    /// the user's.
    pub fn read_with<'a>(&self, screen: &'a Screen, pasted: Pasted<'_>, is_idle: bool) -> Reading<'a> {
        let (end, input_box) = (self.end(screen), self.input_box(screen));
        let titled = |pattern: &Option<Pattern>| pattern.as_ref().is_some_and(|p| p.is_match(&screen.title));
        let shown = |pattern: &Option<Pattern>, text: &str| {
            pattern.iter().flat_map(|p| p.matches(text)).any(|at| !pasted.surrounds(text, &at))
        };
        let dialog_place = match &input_box {
            None => end,
            // Only its status line can be under its box.
            Some(_) if self.program == Some(Program::Claude) => "",
            // The choices of Codex's dialogs look like its box.
            Some(found) => found.rest,
        };
        if titled(&self.title_blocked) || shown(&self.blocked, dialog_place) {
            Reading::Blocked
        } else if titled(&self.title_busy) || ((!is_idle || self.has_own_regexes) && shown(&self.busy, end)) {
            Reading::Busy
        } else if let Some(found) = input_box {
            if found.is_empty { Reading::Ready } else { Reading::Input(found.text) }
        } else if self.matches_ready(screen) {
            Reading::Ready
        } else {
            self.input
                .as_ref()
                .and_then(|input| input.first_group(&screen.text))
                .map_or(Reading::NoMatch, Reading::Input)
        }
    }

    pub fn matches_ready(&self, screen: &Screen) -> bool {
        self.ready.as_ref().is_some_and(|ready| ready.is_match_with_cursor(self.end(screen), screen.cursor_column))
    }

    /// Whether Codex counts a command in the background. A model that quotes this has no process to bear it out.
    pub fn shows_background_terminal(&self, screen: &Screen) -> bool {
        let counts = |line: &str| {
            let (count, rest) = line.rsplit_once(" background terminal").unwrap_or_default();
            count.ends_with(|c: char| c.is_ascii_digit()) && rest.trim_start_matches('s').starts_with(" run")
        };
        let above = self.input_box(screen).map_or(&*screen.text, |found| found.above);
        above.lines().rev().filter(|line| !line.trim_matches(['─', ' ']).is_empty()).take(LINES_OVER_BOX).any(counts)
    }

    /// Why a hook refused its last prompt. Codex says that nowhere else.
    pub fn shown_hook_refusal(&self, screen: &Screen) -> Option<String> {
        let above = self.input_box(screen)?.above;
        let notices = ["by hook\n", "Hook stopped\n"].map(|words| Some(above.rfind(words)? + words.len()));
        let after = &above[notices.into_iter().max()??..];
        let reason = after.trim_start().strip_prefix("└ ")?.lines().take_while(|line| !line.is_empty());
        Some(reason.map(str::trim).collect::<Vec<_>>().join(" "))
    }

    /// A hash of each receipt on the screen that is no echo, oldest first.
    pub fn receipts(&self, screen: &Screen, pasted: Pasted<'_>) -> Vec<String> {
        self.printed(&self.receipt, screen, pasted).into_iter().map(|receipt| digest([receipt])).collect()
    }

    pub fn shows_busy(&self, screen: &Screen, pasted: Pasted<'_>) -> bool {
        !self.printed(&self.busy, screen, pasted).is_empty()
    }

    /// The line on which the agent says that its login is refused.
    pub fn shows_login_error(&self, screen: &Screen, pasted: Pasted<'_>) -> Option<String> {
        let found = self.printed(&self.login_error, screen, pasted).pop()?;
        // Codex has the cause on a line under its notice.
        let found = found.rfind('└').map_or(found, |at| &found[at..]).lines().find(|line| !line.is_empty())?;
        self.end(screen).lines().rfind(|line| line.contains(found)).map(|line| line.trim().to_owned())
    }

    /// Whether it lists a prompt that was typed during its turn, and that it has yet to take.
    pub fn shows_queued_prompt(&self, screen: &Screen) -> bool {
        let headings: &[&str] = match self.program {
            Some(Program::Codex) => &["• Messages to be submitted", "• Queued follow-up"],
            Some(Program::Gemini) => &["Queued (press"],
            // Claude's transcript tells.
            Some(Program::Claude) | None => &[],
        };
        headings.iter().any(|heading| screen.has_line(heading))
    }

    /// Whether the input box shows, which means that no dialog is open, whatever a title or a file still says.
    pub fn shows_prompt(&self, screen: &Screen) -> bool {
        let is_dialog = |rest: &str| self.blocked.as_ref().is_some_and(|blocked| blocked.is_match(rest));
        self.input_box(screen).is_some_and(|found| self.program == Some(Program::Claude) || !is_dialog(found.rest))
    }

    pub fn shows_empty_box(&self, screen: &Screen) -> bool {
        self.input_box(screen).is_some_and(|found| found.is_empty)
    }

    /// A hash of the draft in its input box.
    pub fn input_state(&self, screen: &Screen) -> String {
        digest(self.input_box(screen).filter(|found| !found.is_empty).map(|found| typed(found.text)))
    }

    /// Whether its input box holds this text and no more.
    pub fn holds_all_of(&self, screen: &Screen, text: &str) -> bool {
        self.input_box(screen).is_some_and(|found| Pasted(text).is_all_of(found.text))
    }

    /// The lines of the dialog on its screen, and a hash of their state. Without a `dialog_program`, it takes
    /// a screen of `Depth::Rows`.
    pub fn dialog_state<'a>(&self, screen: &'a Screen) -> (Vec<&'a str>, String) {
        if let Some(program) = self.dialog_program() {
            let dialog = DialogScreen::read(program, &screen.text);
            let state = dialog.state();
            return (dialog.lines, state);
        }
        let place = place_in_history(screen).unwrap_or(0);
        (screen.visible().lines().collect(), digest([without_blanks_or_spinner(screen.visible()), place.to_string()]))
    }

    /// The next key for a trust dialog on the screen, for a program that has no flag or variable for trust.
    pub fn trust_key(&self, screen: &Screen) -> Option<TrustKey> {
        if self.trust_dialog.as_ref().is_some_and(|dialog| dialog.is_match(self.end(screen))) {
            Some(TrustKey::Enter)
        } else if self.program != Some(Program::Claude) {
            None
        } else if screen.has_line("❯ Yes, I trust this") {
            Some(TrustKey::Enter)
        } else {
            (screen.has_line("❯ No, exit") && screen.has_line("Yes, I trust this")).then_some(TrustKey::Down)
        }
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;

    /// Each file is a recorded screen, named `EXPECTED-anything.txt`.
    #[test]
    fn recorded_screens_read_as_their_names_say() {
        let mut checked = 0;
        for folder in Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/screens").read_dir().unwrap() {
            let folder = folder.unwrap();
            let kind = Kind::resolve(folder.file_name().to_str().unwrap(), None).unwrap();
            for file in folder.path().read_dir().unwrap().map(|file| file.unwrap().path()) {
                let screen =
                    Screen { text: std::fs::read_to_string(&file).unwrap().trim_end().to_owned(), ..Screen::default() };
                let reading = match kind.read(&screen, Pasted::default()) {
                    Reading::Blocked => "blocked",
                    Reading::Busy => "busy",
                    Reading::Ready => "ready",
                    Reading::Input(text) if text.contains("half typed") => "draft",
                    Reading::NoMatch if kind.input.is_none() && screen.text.contains("half typed") => "draft",
                    Reading::Input(_) | Reading::NoMatch => "other",
                };
                let name = file.file_stem().unwrap().to_str().unwrap();
                assert_eq!(name.split('-').next(), Some(reading), "{}", file.display());
                let refused = kind.shows_login_error(&screen, Pasted::default()).is_some();
                assert_eq!(refused, name.contains("retrying-401"), "{}", file.display());
                checked += 1;
            }
        }
        assert!(checked > 15);
    }
}
