//! Reads what an agent is doing from its screen, by its kind's regexes.

use super::echo::Pasted;
use super::{Kind, Pattern, Program};
use crate::base::digest::digest;
use crate::base::text::last_lines;
use crate::model::pane::Screen;

const LINES_READ: usize = 15;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reading<'a> {
    Blocked,
    Busy,
    Ready,
    /// The kind's `input` regex found this text in the input box.
    Input(&'a str),
    NoMatch,
}

/// A key that moves Claude's trust dialog towards "yes".
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TrustKey {
    Down,
    Enter,
}

impl Kind {
    fn end<'a>(&self, screen: &'a Screen) -> &'a str {
        last_lines(screen.visible(), self.lines.map_or(LINES_READ, |lines| lines as usize))
    }

    fn printed<'a>(&self, pattern: &Option<Pattern>, screen: &'a Screen, pasted: Pasted<'_>) -> Vec<&'a str> {
        let end = self.end(screen);
        let found = pattern.iter().flat_map(|pattern| pattern.matches(end));
        found.filter(|at| !pasted.could_echo(end, at)).map(|at| &end[at]).collect()
    }

    pub fn read<'a>(&self, screen: &'a Screen, pasted: Pasted<'_>) -> Reading<'a> {
        let end = self.end(screen);
        let titled = |pattern: &Option<Pattern>| pattern.as_ref().is_some_and(|p| p.is_match(&screen.title));
        let shown = |pattern: &Option<Pattern>| {
            pattern.iter().flat_map(|p| p.matches(end)).any(|at| !pasted.surrounds(end, &at))
        };
        if titled(&self.title_blocked) || shown(&self.blocked) {
            Reading::Blocked
        } else if titled(&self.title_busy) || shown(&self.busy) {
            Reading::Busy
        } else if self.ready.as_ref().is_some_and(|ready| ready.is_match(end)) {
            Reading::Ready
        } else {
            self.input
                .as_ref()
                .and_then(|input| input.first_group(&screen.text))
                .map_or(Reading::NoMatch, Reading::Input)
        }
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
        let found = self.printed(&self.login_error, screen, pasted).pop()?.lines().next()?;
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

    /// Only Claude has no flag or variable for trust, so only its dialog is ever answered.
    pub fn trust_key(&self, screen: &Screen) -> Option<TrustKey> {
        if self.program != Some(Program::Claude) {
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
