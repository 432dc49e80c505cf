//! Reads a dialog of claude, codex or gemini from the end of its screen.
//!
//! A model's words can look like any part of a dialog. So each part is found by what the program alone can draw: a
//! rule or a frame at the screen's edge, or the last list before the screen's end.

use super::Purpose;
use super::form::{CODEX_OTHER, Form, Row, Selected};
use crate::base::digest::digest;
use crate::model::kind::Program;
use crate::model::kind::echo::typed;

const MARKERS: [char; 3] = ['❯', '›', '●'];
const PLACEHOLDERS: [&str; 5] =
    ["Type something", "Tell Claude what to change", "Enter a custom value", "Enter your response", "Add notes"];
/// The rows that allow something once, and change no setting.
pub const ONCE: [&str; 6] =
    ["Yes", "Yes, proceed (y)", "Yes, just this once (y)", "Allow once", "Allow", "Yes, proceed"];
/// What Claude shows in place of a very long command.
pub const TOO_LONG: &str = "(value cannot be shown in full";
/// The most lines that follow a list: its keys, and Codex's field.
const FOOTER: usize = 12;

#[derive(Debug)]
pub struct DialogScreen<'a> {
    /// Its lines as the screen has them.
    pub lines: Vec<&'a str>,
    /// The text above its rows, without a frame.
    pub body: String,
    pub purpose: Purpose,
    pub form: Form,
    /// The command that it asks about.
    pub command: Option<ShownCommand>,
}

#[derive(Debug, PartialEq)]
pub struct ShownCommand {
    /// Without blanks, since it is wrapped.
    letters: String,
    is_cut: bool,
}

impl ShownCommand {
    pub fn is_of(&self, command: &str) -> bool {
        if self.is_cut { typed(command).contains(&self.letters) } else { typed(command) == self.letters }
    }
}

impl DialogScreen<'_> {
    pub fn read(program: Program, screen: &str) -> DialogScreen<'_> {
        let all: Vec<&str> = screen.lines().collect();
        let lines = all[start(program, &all)..].to_vec();
        let plain: Vec<&str> = lines.iter().map(|line| unframed(line)).collect();
        let list = numbered(&plain).or_else(|| unnumbered(&plain).filter(|_| program == Program::Claude));
        let List { first, end, mut form } =
            list.unwrap_or(List { first: plain.len(), end: plain.len(), form: Form::default() });
        let purpose = purpose(program, &plain[..first], &form);
        form.takes_digits = purpose != Purpose::Menu;
        let mut above = &plain[..first];
        if matches!(purpose, Purpose::Question | Purpose::Plan) {
            let field = find_field(program, &mut form, above, &plain[end..]);
            above = &above[..field.unwrap_or(first)];
        }
        let command = command(program, above).filter(|_| purpose == Purpose::Permission);
        DialogScreen { body: text_of(above), lines, purpose, form, command }
    }

    /// A hash of what it asks and offers. Wrapping, the selection and what is typed or ticked leave it as it is.
    pub fn subject(&self) -> String {
        digest([typed(&self.body), self.offer()])
    }

    /// The same for its rows alone. Those of a question may scroll.
    pub fn offer(&self) -> String {
        let rows = self.form.rows.iter().filter(|row| !row.is_field && self.purpose != Purpose::Question);
        digest(rows.map(|row| typed(&row.label)))
    }

    /// Whether its frame is open at the bottom. A large dialog reaches tmux in several writes.
    pub fn is_half_drawn(&self) -> bool {
        let margin = self.lines.first().and_then(|top| top.split_once('╭')).map(|(margin, _)| margin);
        let is_closed = |margin: &str| self.lines.iter().any(|line| line.starts_with(&format!("{margin}╰")));
        margin.is_some_and(|margin| margin.trim().is_empty() && !is_closed(margin))
    }

    /// Whether it has a numbered line that is added or removed.
    pub fn shows_diff(&self) -> bool {
        self.body.lines().any(|line| {
            let (number, rest) = line.trim_start().split_once(' ').unwrap_or_default();
            number.parse::<u32>().is_ok() && rest.trim_start().starts_with(['+', '-'])
        })
    }

    pub fn state(&self) -> String {
        digest([typed(&self.lines.concat()), format!("{:?}", self.form)])
    }
}

fn is_rule(line: &str) -> bool {
    line.starts_with("──")
}

/// The index of the dialog's first line. If that has scrolled off, the whole screen is the dialog.
fn start(program: Program, lines: &[&str]) -> usize {
    let last_row = lines.iter().rposition(|line| split_row(unframed(line)).is_some()).unwrap_or(lines.len());
    match program {
        Program::Claude => {
            let rule_above = |end: usize| lines[..end].iter().rposition(|line| is_rule(line));
            let has_list = numbered(lines).is_some();
            let rule = rule_above(if has_list { last_row } else { lines.len() }).unwrap_or(0);
            // A plan has a second rule, between its text and its rows.
            let is_plan = lines.get(rule + 1).is_some_and(|line| line.trim() == "Would you like to proceed?");
            if is_plan { rule_above(rule).unwrap_or(0) } else { rule }
        }
        Program::Gemini => lines.iter().rposition(|line| line.starts_with('╭') || line.starts_with(" ╭")).unwrap_or(0),
        Program::Codex => {
            // Each entry of its history starts at the edge, and nothing of a dialog does but the selected row.
            let is_entry = |line: &&str| line.starts_with(|c: char| !c.is_whitespace()) && split_row(line).is_none();
            let history = lines[..last_row].iter().rposition(is_entry).map_or(0, |at| at + 1);
            let is_title = |line: &&str| {
                ["  Would you like", "  Question ", "  Field "].iter().any(|title| line.starts_with(title))
            };
            history + lines[history..].iter().position(is_title).unwrap_or(0)
        }
    }
}

fn unframed(line: &str) -> &str {
    let inner = line.trim_start().strip_prefix('│').filter(|_| line.starts_with('│') || line.starts_with(" │"));
    inner.map_or(line, |inner| inner.strip_suffix('│').unwrap_or(inner).trim_end())
}

fn is_decoration(line: &str) -> bool {
    !line.trim().is_empty() && line.chars().all(|c| c.is_whitespace() || "─╌╭╮╰╯▲▼".contains(c))
}

/// Without rules, inner frames, the margin and runs of empty lines.
fn text_of(lines: &[&str]) -> String {
    let kept = lines.iter().filter(|line| !is_decoration(line)).map(|line| unframed(line));
    let mut kept: Vec<&str> = kept.collect();
    kept.dedup_by(|line, before| line.is_empty() && before.is_empty());
    let margin = kept.iter().filter_map(|line| line.find(|c| c != ' ')).min().unwrap_or(0);
    kept.iter().map(|line| line.get(margin..).unwrap_or_default()).collect::<Vec<_>>().join("\n").trim().to_owned()
}

struct List {
    /// The list takes the lines `first..end`.
    first: usize,
    end: usize,
    form: Form,
}

/// A line's text, the column in which that starts, and whether a marker stands before it.
fn split_marker(line: &str) -> (&str, usize, bool) {
    let rest = line.trim_start();
    let text = rest.strip_prefix(MARKERS).map_or(rest, str::trim_start);
    (text, line[..line.len() - text.len()].chars().count(), text.len() < rest.len())
}

/// A numbered row's number, its label, and the column of its dot.
fn split_row(line: &str) -> Option<(usize, &str, usize)> {
    let (text, column, _) = split_marker(line);
    let (number, label) = text.split_once(". ")?;
    Some((number.parse().ok().filter(|_| number.len() < 3)?, label.trim_start(), column + number.len()))
}

/// The last numbered list, if it has the selection. A row's further lines stand to the right of its number.
fn numbered(lines: &[&str]) -> Option<List> {
    let is_marked = |line: &&str| split_marker(line).2;
    let near_end = |at: &usize| lines.len() - at <= 3 * FOOTER;
    let marked = lines.iter().rposition(|line| is_marked(line) && split_row(line).is_some()).filter(near_end);
    // With Submit selected, no numbered row is.
    let last = lines.iter().rposition(|line| split_row(line).is_some_and(|(_, label, _)| label.starts_with('[')));
    let anchor = marked.max(last.filter(|&last| lines[last..].iter().any(is_marked)))?;
    let (mut lowest, _, dot) = split_row(lines[anchor])?;
    let row_at = |at: usize| split_row(lines[at]).filter(|row| row.2 == dot);
    let goes_on = |at: usize| !lines[at].trim().is_empty() && split_marker(lines[at]).1 >= dot;
    let mut first = anchor;
    for at in (0..anchor).rev().take_while(|&at| row_at(at).is_some() || goes_on(at)) {
        if lowest > 1 && row_at(at).is_some_and(|row| row.0 == lowest - 1) {
            (first, lowest) = (at, lowest - 1);
        }
    }
    let end = (anchor..lines.len()).find(|&at| row_at(at).is_none() && !goes_on(at)).unwrap_or(lines.len());

    let (mut form, mut is_past_rows) = (Form::default(), false);
    for (at, line) in lines.iter().enumerate().take(end).skip(first) {
        let (text, _, is_selected) = split_marker(line);
        let takes_several = form.takes_several();
        match (row_at(at), form.rows.last_mut()) {
            (Some((number, label, _)), _) => {
                let (is_ticked, label) = split_box(label);
                form.rows.push(Row { number, label: label.to_owned(), is_ticked, is_field: false });
                form.selected = form.selected.or(is_selected.then_some(Selected::Row(number)));
            }
            _ if takes_several && ["Submit", "Next", "Done"].contains(&text) => {
                is_past_rows = true;
                form.selected = form.selected.or(is_selected.then_some(Selected::Submit));
            }
            (_, Some(row)) if !is_past_rows => row.label = format!("{} {text}", row.label),
            _ => {}
        }
    }
    Some(List { first, end, form })
}

fn split_box(label: &str) -> (Option<bool>, &str) {
    let boxed = |mark: &str, is_ticked: bool| Some((Some(is_ticked), label.strip_prefix(mark)?.trim_start()));
    boxed("[ ]", false).or(boxed("[x]", true)).or(boxed("[✔]", true)).unwrap_or((None, label))
}

/// Claude's lists before its first prompt have no numbers.
fn unnumbered(lines: &[&str]) -> Option<List> {
    let selected = lines.iter().rposition(|line| line.starts_with(' ') && split_marker(line).2)?;
    let column = split_marker(lines[selected]).1;
    let is_row = |at: &usize| !lines[*at].trim().is_empty() && split_marker(lines[*at]).1 == column;
    let first = (0..=selected).rev().take_while(is_row).last()?;
    let end = (selected..lines.len()).take_while(is_row).last()? + 1;
    let row = |(line, number): (&&str, usize)| Row {
        number,
        label: split_marker(line).0.to_owned(),
        is_ticked: None,
        is_field: false,
    };
    let rows = lines[first..end].iter().zip(1..).map(row).collect();
    let form = Form { rows, selected: Some(Selected::Row(selected - first + 1)), ..Form::default() };
    (lines.len() - end <= FOOTER).then_some(List { first, end, form })
}

fn purpose(program: Program, above: &[&str], form: &Form) -> Purpose {
    let mut texts =
        above.iter().filter(|line| !is_decoration(line)).map(|line| line.trim()).filter(|line| !line.is_empty());
    let (first, last) = (texts.next().unwrap_or_default(), texts.next_back());
    let has_row = |labels: &[&str]| form.rows.iter().any(|row| labels.iter().any(|label| row.label.starts_with(label)));
    let is_question = match program {
        Program::Claude => first.starts_with("Ask ") || has_row(&PLACEHOLDERS[..1]),
        Program::Codex => first.starts_with("Question ") || has_row(&[CODEX_OTHER]),
        Program::Gemini => first == "Answer Questions" || has_row(&PLACEHOLDERS[2..3]),
    };
    if is_question {
        Purpose::Question
    } else if program == Program::Claude && last.unwrap_or(first) == "Would you like to proceed?" {
        Purpose::Plan
    } else if form.rows.iter().any(|row| ONCE.contains(&row.label.as_str())) {
        Purpose::Permission
    } else {
        Purpose::Menu
    }
}

/// Notes the text field in the form. Returns its first line, if that is among those `above`.
fn find_field(program: Program, form: &mut Form, above: &[&str], below: &[&str]) -> Option<usize> {
    let content = |text: &str| {
        let is_empty = PLACEHOLDERS.iter().any(|placeholder| text.starts_with(placeholder));
        if is_empty { String::new() } else { text.trim().to_owned() }
    };
    let lines_from = |lines: &[&str], marker: char| {
        let first = lines.iter().rposition(|line| line.trim_start().starts_with(marker))?;
        let field = lines[first..].iter().take_while(|line| !line.trim().is_empty() && !is_decoration(line));
        Some((first, content(field.map(|line| line.trim()).collect::<Vec<_>>().join(" ")[marker.len_utf8()..].trim())))
    };
    let says_submit = |lines: &[&str]| lines.iter().any(|line| line.trim_start().starts_with("Enter to submit"));
    let is_review = form.rows.first().is_some_and(|row| row.label == "Submit answers");
    form.takes_text = !is_review;
    let field = match (program, &form.selected) {
        (Program::Claude, _) => form.rows.last().filter(|_| !is_review).map(|row| row.number),
        (Program::Gemini, Some(Selected::Row(number))) if says_submit(below) => {
            form.rows.last().map(|row| row.number).filter(|last| last == number)
        }
        (Program::Gemini, None) if above.iter().any(|line| line.trim() == "Review your answers:") => {
            form.rows = vec![Row { number: 1, label: "Submit answers".into(), is_ticked: None, is_field: false }];
            (form.selected, form.takes_digits, form.takes_text) = (Some(Selected::Row(1)), false, false);
            return None;
        }
        (Program::Gemini, None) => {
            let (first, text) = lines_from(above, '>')?;
            form.selected = Some(Selected::Field(text));
            return Some(first);
        }
        (Program::Gemini, _) => None,
        (Program::Codex, _) => {
            form.selected = lines_from(below, '›').map(|(_, text)| Selected::Field(text)).or(form.selected.take());
            None
        }
    };
    for row in &mut form.rows {
        row.is_field =
            field == Some(row.number) || content(&row.label).is_empty() || row.label.starts_with(CODEX_OTHER);
        if field == Some(row.number) && form.selected == Some(Selected::Row(row.number)) {
            let hint = row.label.find(" shift+tab to approve").unwrap_or(row.label.len());
            form.selected = Some(Selected::Field(content(&row.label[..hint])));
        }
    }
    None
}

fn command(program: Program, above: &[&str]) -> Option<ShownCommand> {
    let title = above.iter().map(|line| line.trim()).find(|line| !line.is_empty() && !is_decoration(line))?;
    let between =
        |is_edge: fn(&&str) -> bool| above.get(above.iter().position(is_edge)? + 1..above.iter().rposition(is_edge)?);
    let lines = match program {
        Program::Claude if title.starts_with("Bash command") => between(|line| line.starts_with('╌'))?,
        Program::Gemini if title.starts_with("? Shell") => {
            between(|line| line.starts_with(" ╭") || line.starts_with(" ╰"))?
        }
        Program::Codex => &above[above.iter().position(|line| line.starts_with("  $ "))?..],
        _ => return None,
    };
    if lines.first()?.trim_start().starts_with(TOO_LONG) {
        return None;
    }

    let part =
        lines.split(|line| is_gap(line)).map(|part| typed(&part.concat())).max_by_key(String::len).unwrap_or_default();
    let letters = if program == Program::Codex { part.strip_prefix('$').unwrap_or(&part).to_owned() } else { part };
    // Every command contains the empty text, so that would match any request.
    (!letters.is_empty()).then(|| ShownCommand { letters, is_cut: lines.iter().any(|line| is_gap(line)) })
}

/// Whether the line stands for lines that are left out: `… +3 lines`, or in Gemini `... first 3 lines hidden ...`.
fn is_gap(line: &str) -> bool {
    (line.contains("… ") && line.contains(" line")) || (line.contains("... ") && line.contains(" hidden"))
}

#[cfg(test)]
mod tests {
    use super::super::Pick;
    use super::super::form::{Next, Stroke};
    use super::super::keyed::KeyStage;
    use super::*;

    #[test]
    fn recorded_dialogs_have_their_purpose_and_a_selected_row() {
        for (program, name) in [(Program::Claude, "claude"), (Program::Codex, "codex"), (Program::Gemini, "gemini")] {
            for (file, purpose) in [("permission", Purpose::Permission), ("trust", Purpose::Menu)] {
                let path = format!("{}/tests/fixtures/screens/{name}/blocked-{file}.txt", env!("CARGO_MANIFEST_DIR"));
                let screen = std::fs::read_to_string(path).unwrap();
                let shown = DialogScreen::read(program, screen.trim_end());
                assert!(shown.purpose == purpose && shown.form.rows.len() > 1, "{name}: {shown:?}");
                assert!(matches!(shown.form.selected, Some(Selected::Row(_))) && !shown.is_half_drawn(), "{shown:?}");
                let cut = &screen[..screen.rfind("2. ").unwrap_or_default()];
                assert!(program != Program::Gemini || DialogScreen::read(program, cut).is_half_drawn());
            }
        }
    }

    #[test]
    fn a_command_with_the_words_of_a_gap_passes_for_no_other() {
        let shown = |command: &str| {
            let screen =
                format!("────\n Bash command\n╌╌╌╌\n {command}\n╌╌╌╌\n Do you want to proceed?\n ❯ 1. Yes\n   2. No");
            DialogScreen::read(Program::Claude, &screen).command
        };
        for (own, other) in [("rm -r hidden", "ls"), ("cd docs\n rm -r hidden", "cd docs")] {
            assert!(shown(own).is_some_and(|shown| shown.is_of(own) && !shown.is_of(other)), "{own}");
        }
        assert_eq!(shown("echo … one line"), None);
        for gap in ["… +3 lines", "... last 3 lines hidden (Ctrl+O to show) ..."] {
            assert!(shown(&format!("cd docs\n {gap}")).unwrap().is_of("cd docs\na\nb\nc"), "{gap}");
        }
    }

    #[test]
    fn a_text_for_gemini_waits_for_the_footer_that_follows_its_selection() {
        let next = |selected: usize, footer: &str| {
            let [red, own] = [1, 2].map(|row| if row == selected { '●' } else { ' ' });
            let rows = format!("│ {red} 1.  Red │\n│ {own} 2.  Enter a custom value │");
            let screen = format!("╭──╮\n│ Answer Questions │\n│ Which? │\n{rows}\n│ │\n│ Enter to {footer} │\n╰──╯");
            DialogScreen::read(Program::Gemini, &screen).form.next(&Pick::Text("green".into()), false)
        };
        assert_eq!(next(1, "submit"), Next::Type(Stroke::key("Down"), KeyStage::Moving));
        assert_eq!(next(2, "select"), Next::Wait);
        assert_eq!(next(2, "submit"), Next::Type(Stroke::Paste("green".into()), KeyStage::Filled));
    }
}
