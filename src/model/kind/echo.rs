//! Tells an echo of our own text on a screen from what the agent printed.

use std::ops::Range;

use super::Pattern;

/// How many letters and digits around a match must agree with the pasted text.
const CONTEXT: usize = 12;
const STAND_IN: &str = r"\[(?:Pasted |[Pp]aste #|Saved pasted |Image |\.\.\.Truncated )[^\]]*\]";

/// Only the letters and digits. Input boxes wrap text, indent it and draw borders around it.
pub fn alphanumerics(text: &str) -> String {
    text.chars().filter(|c| c.is_alphanumeric()).collect()
}

/// Only what a person could have typed, without the blanks and borders that an input box adds.
pub fn typed(text: &str) -> String {
    text.chars().filter(|c| c.is_alphanumeric() || c.is_ascii_punctuation()).collect()
}

fn tail(text: &str, chars: usize) -> String {
    let reversed: Vec<char> = text.chars().rev().filter(|c| c.is_alphanumeric()).take(chars).collect();
    reversed.into_iter().rev().collect()
}

/// The text that was last pasted into a pane.
#[derive(Clone, Copy, Default)]
pub struct Pasted<'a>(pub &'a str);

impl Pasted<'_> {
    /// Whether the text before `screen[found]`, and the text after it, match what surrounds it in the pasted text.
    fn agrees(self, screen: &str, found: &Range<usize>) -> (bool, bool) {
        let matched = alphanumerics(&screen[found.clone()]);
        if matched.is_empty() || self.0.is_empty() {
            return (false, false);
        }
        let pasted = alphanumerics(self.0);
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

    /// Whether an input box holds the pasted text and nothing else. A program may show only the end of a long text,
    /// or a stand-in such as `[Pasted text #1 +19 lines]` for all or part of it.
    pub fn is_all_of(self, input: &str) -> bool {
        let (own, shown) = (typed(self.0), typed(input));
        let is_telling = |part: &str| part.chars().count() >= CONTEXT;
        if !shown.is_empty() && own.ends_with(&shown) {
            return is_telling(&shown) || shown == typed(self.last_line());
        }
        let stand_ins = Pattern::new(STAND_IN).matches(input);
        let (Some(first), Some(last)) = (stand_ins.first(), stand_ins.last()) else { return false };
        let (before, after) = (typed(&input[..first.start]), typed(&input[last.end..]));
        let mut between = stand_ins.windows(2).map(|pair| typed(&input[pair[0].end..pair[1].start]));
        !own.is_empty()
            && (before.is_empty() || (is_telling(&before) && own.contains(&before)))
            && (after.is_empty() || (is_telling(&after) && own.ends_with(&after)))
            && between.all(|part| part.is_empty() || (is_telling(&part) && own.contains(&part)))
    }

    /// Whether a screen ends as the pasted text does, or with a stand-in for it.
    pub fn ends(self, screen: &str) -> bool {
        let own = typed(self.0);
        let end = own.char_indices().rev().nth(2 * CONTEXT).map_or(&*own, |(at, _)| &own[at..]);
        let has_stand_in =
            Pattern::new(STAND_IN).matches(screen).last().is_some_and(|at| screen[at.end..].trim().is_empty());
        !own.is_empty() && (has_stand_in || typed(screen).ends_with(end))
    }

    /// Whether a screen shows the end of the pasted text with more characters after it on its line.
    pub fn is_continued(self, screen: &str) -> bool {
        let own = typed(self.last_line());
        let end = own.char_indices().rev().nth(CONTEXT).map_or(&*own, |(at, _)| &own[at..]);
        let line = screen.lines().rev().map(typed).find(|line| line.contains(end));
        !end.is_empty() && line.is_some_and(|line| !line.ends_with(end))
    }

    /// Whether an input box shows the end of the pasted text, or something in brackets: its header, or a stand-in.
    pub fn shows_in(self, input: &str) -> bool {
        Pattern::new(r"\[[^\]]+\]").is_match(input) || alphanumerics(input).contains(&tail(self.0, CONTEXT))
    }

    /// The letters and digits before the pasted text on its first line.
    pub fn lead_in(self, input: &str) -> String {
        let start: String = self.0.chars().take(CONTEXT).collect();
        input
            .lines()
            .find_map(|line| line.split_once(&start))
            .map(|(before, _)| alphanumerics(before))
            .unwrap_or_default()
    }

    fn last_line(&self) -> &str {
        self.0.lines().rfind(|line| !line.trim().is_empty()).unwrap_or_default()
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
    fn a_box_is_ours_only_if_it_holds_our_text_and_nothing_else() {
        let whole = PASTED.0.replace('\n', "\n│ ");
        for ours in [&*whole, "  When you are done, say\n  GOT 1\n  GOT 2\n", " [Pasted text #1 +19 lines]"] {
            assert!(PASTED.is_all_of(ours), "{ours}");
            for typed in ["x", ".", "2", "한"] {
                assert!(!PASTED.is_all_of(&format!("{ours}{typed}")), "{ours}{typed}");
                assert!(!PASTED.is_all_of(&format!("{typed}{ours}")), "{typed}{ours}");
            }
        }
        assert!(!PASTED.is_all_of(&whole[..40]), "only a part has been read");
    }

    #[test]
    fn typing_shows_on_a_screen_whose_box_cannot_be_told() {
        assert!(PASTED.ends("> say GOT 1\nWhen you are done, say GOT 1\nGOT 2") && !PASTED.ends("say GOT 1\nGOT 2."));
        assert!(PASTED.is_continued("│ GOT 2 x │\nfooter") && !PASTED.is_continued("│ GOT 2 │\nfooter"));
    }
}
