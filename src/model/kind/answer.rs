//! Cuts the answer to one prompt out of a pane's text, for a kind whose transcript is not read.

use super::Pattern;
use super::echo::alphanumerics;

/// What `screen` shows from the end of `pasted`, whose header has `token`, up to the next delivery.
/// Without the kind's `decoration`, only the last line is taken to be the program's own.
pub fn answer_on(screen: &str, token: &str, pasted: &str, decoration: Option<&Pattern>) -> String {
    let screen = screen.trim_end();
    let Some(decoration) = decoration else {
        let above_prompt = screen.rsplit_once('\n').map_or("", |(above, _)| above);
        return after_echo(above_prompt, token, pasted).join("\n");
    };
    let plain = blank_out(screen, decoration);
    let lines: Vec<&str> = after_echo(&plain, token, pasted).into_iter().map(str::trim_end).collect();
    let indent = |line: &&str| line.find(|c| c != ' ');
    let margin = lines.iter().filter_map(indent).min().unwrap_or(0);
    let lines: Vec<&str> = lines.iter().map(|line| line.get(margin..).unwrap_or_default()).collect();
    lines.join("\n").trim_matches('\n').to_owned()
}

fn after_echo<'a>(screen: &'a str, token: &str, pasted: &str) -> Vec<&'a str> {
    let lines: Vec<&str> = screen.split('\n').collect();
    let below = &lines[lines.iter().rposition(|line| line.contains(token)).map_or(0, |at| at + 1)..];
    let turn = below.split(|line| line.contains("[ensemble: ")).next().unwrap_or_default();
    turn[echoed_lines(turn, pasted)..].to_vec()
}

/// How many of the first lines repeat `pasted`. A program may put its prompt before each line, or wrap them anew.
fn echoed_lines(lines: &[&str], pasted: &str) -> usize {
    let is_own = |line: &str| pasted.lines().any(|own| !own.trim().is_empty() && line.ends_with(own.trim_end()));
    let prompted = lines.iter().take_while(|line| is_own(line.trim_end())).count();

    let letters = alphanumerics(pasted);
    let mut rest = letters.as_str();
    for (count, line) in lines.iter().enumerate() {
        match rest.strip_prefix(&alphanumerics(line)) {
            Some("") => return prompted.max(count + 1),
            Some(shorter) => rest = shorter,
            None => break,
        }
    }
    prompted
}

/// Spaces keep the columns, so that a line that had a bullet stays in line with those below it.
fn blank_out(screen: &str, decoration: &Pattern) -> String {
    /// It follows a symbol, and takes up no column.
    const TEXT_STYLE: char = '\u{fe0e}';
    let (mut plain, mut done) = (String::new(), 0);
    for found in decoration.matches(screen) {
        plain.push_str(&screen[done..found.start]);
        done = found.end;
        plain.extend(screen[found].chars().filter(|&c| c != TEXT_STYLE).map(|c| if c == '\n' { c } else { ' ' }));
    }
    plain + &screen[done..]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::kind::Kind;

    #[test]
    fn a_wrapped_echo_goes_and_an_answer_that_repeats_its_words_stays() {
        let screen = "> [ensemble: id ID]\n  Say one\n  or two.\n\ntwo\n> [ensemble: id next]\nlater\n>";
        assert_eq!(answer_on(screen, "ID", "Say one or two.", None), "\ntwo");
    }

    #[test]
    fn bullets_the_scroll_bar_and_the_input_box_are_no_part_of_an_answer() {
        let screen = "  > [ensemble: id ID] │\n    List them.        █\n\n  ◆\u{fe0e} Both:             █\n      - a\n\n\
                      ────\n>   Type your message\n────\n  status line";
        let decoration = Kind::resolve("qwen", None).unwrap().decoration;
        assert_eq!(answer_on(screen, "ID", "List them.", decoration.as_ref()), "Both:\n  - a");
    }
}
