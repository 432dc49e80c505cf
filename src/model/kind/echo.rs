//! Tells an echo of our own text on a screen from what the agent printed.

use std::ops::Range;

/// How many letters and digits around a match must agree with the pasted text.
const CONTEXT: usize = 12;

/// Only the letters and digits. Input boxes wrap text, indent it and draw borders around it.
pub fn squeeze(text: &str) -> String {
    text.chars().filter(|c| c.is_alphanumeric()).collect()
}

fn tail(text: &str, chars: usize) -> String {
    let reversed: Vec<char> = text.chars().rev().filter(|c| c.is_alphanumeric()).take(chars).collect();
    reversed.into_iter().rev().collect()
}

/// The text that was last pasted into a pane.
#[derive(Clone, Copy, Default)]
pub struct Pasted<'a>(pub &'a str);

impl Pasted<'_> {
    /// Whether the words before `screen[found]`, and those after it, are the same as around it in the pasted text.
    fn agrees(self, screen: &str, found: &Range<usize>) -> (bool, bool) {
        let matched = squeeze(&screen[found.clone()]);
        if matched.is_empty() || self.0.is_empty() {
            return (false, false);
        }
        let pasted = squeeze(self.0);
        let before = tail(&screen[..found.start], CONTEXT);
        let after: String = screen[found.end..].chars().filter(|c| c.is_alphanumeric()).take(CONTEXT).collect();
        let is_whole = |context: &str| context.chars().count() == CONTEXT;
        let runs_on = |at: usize| {
            let rest: String = pasted[at + matched.len()..].chars().take(CONTEXT).collect();
            after.starts_with(&rest) && (is_whole(&rest) || pasted[..at].ends_with(&before))
        };
        (
            is_whole(&before) && pasted.contains(&format!("{before}{matched}")),
            pasted.match_indices(&matched).any(|(at, _)| runs_on(at)),
        )
    }

    /// Whether `screen[found]` is surely an echo. A brief may quote a dialog, so agreement on one side is not enough.
    pub fn surrounds(self, screen: &str, found: &Range<usize>) -> bool {
        self.agrees(screen, found) == (true, true)
    }

    /// Whether `screen[found]` could be an echo. Evidence must pass this stricter test.
    pub fn could_echo(self, screen: &str, found: &Range<usize>) -> bool {
        let matched = screen[found.clone()].trim();
        let start = screen[..found.start].rfind('\n').map_or(0, |at| at + 1);
        let end = screen[found.end..].find('\n').map_or(screen.len(), |at| found.end + at);
        let line = &screen[start..end];
        let whole_line = self.0.lines().any(|own| own.contains(matched) && line.contains(own.trim()));
        // At the top of the screen, the words that led up to an echo have scrolled away.
        let at_top = start == 0 && self.0.contains(line.trim());
        whole_line || at_top || self.agrees(screen, found) != (false, false)
    }

    /// Whether the text in an input box ends as the pasted text does, or with a program's stand-in for a long paste.
    pub fn ends(self, input: &str) -> bool {
        let own = tail(self.0, 2 * CONTEXT);
        let stand_in = input
            .rfind("Pasted ")
            .is_some_and(|at| input[at..].trim_end().find(']') == Some(input[at..].trim_end().len() - 1));
        !own.is_empty() && (stand_in || tail(input, 2 * CONTEXT) == own)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PASTED: Pasted<'_> =
        Pasted("[ensemble: brief from user, id 0123456789abcdef]\nWhen you are done, say GOT 1\nGOT 2 ");

    fn echoes(screen: &str, word: &str) -> bool {
        let at = screen.rfind(word).unwrap();
        PASTED.could_echo(screen, &(at..at + word.len()))
    }

    #[test]
    fn an_echo_is_known_however_it_is_wrapped_or_framed() {
        assert!(echoes("top\n> When you are done, say GOT 1", "GOT 1"));
        assert!(echoes("top\n│ When you are do │\n│ ne, say │\n│ GOT 1 │", "GOT 1"));
        assert!(echoes("top\nyou said: GOT 2", "GOT 2"));
        assert!(echoes("GOT 1\nREADY>", "GOT 1"));
    }

    #[test]
    fn the_same_words_elsewhere_are_no_echo() {
        assert!(!echoes("> When you are done, say GOT 1\n> GOT 2\nworking on it\nGOT 1\nREADY>", "GOT 1"));
        assert!(!echoes("> GOT 2\nGOT 3", "GOT 3"));
    }

    #[test]
    fn a_dialog_that_the_brief_quotes_is_still_a_dialog() {
        let pasted = Pasted("[ensemble: brief]\nIf a tool asks 'Allow this? Type yes or no to go on', wait.");
        let surrounds = |screen: &str| pasted.surrounds(screen, &screen.find("Allow").map(|at| at..at + 11).unwrap());
        assert!(surrounds("[ensemble: brief]\n> If a tool asks 'Allow this? Type yes or no to go on', wait."));
        assert!(!surrounds("Allow this? Type yes or no to go on\n>"));
    }

    #[test]
    fn a_box_is_ours_only_if_nothing_follows_our_text() {
        assert!(PASTED.ends("  When you are done, say\n  GOT 1\n  GOT 2\n"));
        assert!(PASTED.ends(" [Pasted text #1 +19 lines]"));
        assert!(!PASTED.ends("When you are done, say GOT 1\nGOT 2 and then"));
        assert!(!PASTED.ends("[Pasted text #1 +19 lines] and then"));
    }
}
