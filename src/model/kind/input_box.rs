//! Finds a program's input box by the cursor, which stays in it. Neither a status line nor a model's words can move that.

use super::Program;
use crate::model::pane::Screen;

pub struct InputBox<'a> {
    /// What stands after the prompt's mark.
    pub text: &'a str,
    /// It waits for a prompt, and shows nothing but its placeholder.
    pub is_empty: bool,
    /// The screen above its first line, and from that line on.
    pub above: &'a str,
    pub rest: &'a str,
}

/// How one program draws its box.
struct Frame {
    /// What its first line starts with. The last of these is for shell commands.
    marks: &'static [&'static str],
    /// What each later line starts with, unless it is empty.
    indent: &'static str,
    /// Past prompts look like the box, but for the rules above and below it.
    has_rules: bool,
    /// How its placeholders begin. Dim ones are not in the screen's text, so these are for terminals without colours.
    placeholders: &'static [&'static str],
}

fn frame(program: Program) -> Frame {
    match program {
        Program::Claude => Frame {
            marks: &["❯", "!"],
            indent: "  ",
            has_rules: true,
            placeholders: &["Try \"", "Once fixed, send a message", "Send a message to try again"],
        },
        Program::Codex => {
            Frame { marks: &["›", "!"], indent: "  ", has_rules: false, placeholders: &["Ask Codex to do anything"] }
        }
        Program::Gemini => Frame {
            marks: &[" >", " *", " !"],
            indent: "   ",
            has_rules: false,
            placeholders: &["Type your message", "Press 'Esc' for NORMAL mode", "Press 'i' for INSERT mode"],
        },
    }
}

pub fn find(program: Program, screen: &Screen) -> Option<InputBox<'_>> {
    framed(program, screen).or_else(|| for_screen_reader(screen).filter(|_| program == Program::Gemini))
}

/// Gemini then prints its box last, with no margin, and leaves the cursor after it.
fn for_screen_reader(screen: &Screen) -> Option<InputBox<'_>> {
    const MARK: usize = ">  ".len();
    screen.cursor_row.filter(|&row| row + 1 >= screen.text.lines().count())?;
    let start = ["\n>  ", "\n*  ", "\n!  "].iter().filter_map(|mark| screen.text.rfind(mark)).max()? + 1;
    let (above, rest) = screen.text.split_at(start);
    let text = &rest[MARK..];
    // A placeholder stands further to the right than typed text.
    let is_placeholder = |words: &&str| text.strip_prefix("  ").is_some_and(|text| text.starts_with(words));
    let is_empty = !rest.starts_with('!')
        && !text.contains('\n')
        && frame(Program::Gemini).placeholders.iter().any(is_placeholder);
    Some(InputBox { text, is_empty, above, rest })
}

fn framed(program: Program, screen: &Screen) -> Option<InputBox<'_>> {
    let Frame { marks, indent, has_rules, placeholders } = frame(program);
    let cursor = screen.cursor_row.filter(|_| screen.cursor_column >= indent.len())?;
    let lines: Vec<&str> = screen.text.split('\n').collect();
    // Empty lines at the screen's end are not in its text.
    let line = |row: usize| lines.get(row).copied().unwrap_or_default();
    let is_inside = |row: usize| line(row).is_empty() || line(row).starts_with(indent);
    // Claude's box grows with its text, until its first lines are above the screen.
    let (first, mark) = match (0..=cursor).rfind(|&row| !is_inside(row)) {
        Some(first) => (first, marks.iter().find(|mark| line(first).starts_with(**mark))?),
        None if has_rules => (0, &""),
        None => return None,
    };
    // Without a rule below it, the box ends at an empty line, or at a footer that starts further to the right.
    let goes_on = |row: usize| match line(row).strip_prefix(indent) {
        _ if has_rules => is_inside(row),
        rest => rest.is_some_and(|rest| !rest.starts_with(' ')),
    };
    let end = (cursor + 1..lines.len()).find(|&row| !goes_on(row)).unwrap_or(lines.len());
    if has_rules && !first.checked_sub(1).into_iter().chain([end]).all(|row| line(row).starts_with('─')) {
        return None;
    }
    let offset = |row: usize| lines.iter().take(row).map(|line| line.len() + 1).sum::<usize>();
    let text = &screen.text[offset(first) + mark.len()..offset(end) - 1];
    let is_at_start = cursor == first && screen.cursor_column == indent.len();
    let is_blank = text.trim().is_empty() || placeholders.iter().any(|words| text.trim_start().starts_with(words));
    let (above, rest) = screen.text.split_at(offset(first));
    Some(InputBox { text, is_empty: is_at_start && is_blank && Some(mark) != marks.last(), above, rest })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `▏` stands for the cursor.
    fn found(program: Program, screen: &str) -> Option<(String, bool)> {
        let before = screen.split_once('▏').unwrap().0;
        let screen = Screen {
            text: screen.replace('▏', ""),
            cursor_row: Some(before.matches('\n').count()),
            cursor_column: before.rsplit('\n').next().unwrap().chars().count(),
            ..Screen::default()
        };
        find(program, &screen).map(|found| (found.text.trim().to_owned(), found.is_empty))
    }

    #[test]
    fn only_the_box_with_the_cursor_counts() {
        let claude =
            |lines: &str| found(Program::Claude, &format!("──\n❯ quoted\n──\n──\n{lines}\n──\n❯\n──\n  1\n  2"));
        assert_eq!(claude("❯ ▏"), Some((String::new(), true)));
        assert_eq!(claude("❯ one\n\n  two▏"), Some(("one\n\n  two".into(), false)));
        assert_eq!(claude("❯ ▏a draft"), Some(("a draft".into(), false)));
        assert_eq!(claude("❯ \n  ▏"), Some((String::new(), false)));
        assert_eq!(found(Program::Claude, "❯ a past prompt\n  its answer▏"), None);
    }

    #[test]
    fn a_box_that_is_taller_than_the_pane_is_found_by_its_end() {
        assert_eq!(found(Program::Claude, "  8\n\n  9▏\n──\n  footer"), Some(("8\n\n  9".into(), false)));
        assert_eq!(found(Program::Claude, "❯ 1\n  2▏\n──"), Some(("1\n  2".into(), false)));
        assert_eq!(found(Program::Claude, "  an answer\n  goes on▏"), None);
    }

    #[test]
    fn for_a_screen_reader_the_box_is_what_gemini_printed_last() {
        let gemini = |lines: &str| found(Program::Gemini, &format!("Model:\n*  a bullet\nfooter\n{lines}▏")).unwrap();
        assert!(gemini(">    Type your message or @path/to/file").1);
        assert_eq!(gemini(">  Type your message\nhere"), ("Type your message\nhere".into(), false));
    }

    #[test]
    fn a_placeholder_is_no_draft_and_an_empty_shell_box_takes_no_prompt() {
        let is_empty = |program, screen| found(program, screen).unwrap().1;
        assert!(is_empty(Program::Gemini, " > ▏  Press 'i' for INSERT mode.\n\n footer"));
        assert!(is_empty(Program::Codex, "› ▏Ask Codex to do anything\n\n  footer"));
        assert!(!is_empty(Program::Codex, "› Ask Codex to do anything▏\n\n  footer"));
        assert!(!is_empty(Program::Claude, "──\n! ▏\n──"));
    }
}
