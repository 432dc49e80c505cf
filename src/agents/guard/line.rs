//! Splits a shell line into its simple commands. Nothing is expanded, and a line that is no valid shell still gives
//! whatever commands it seems to have.

use std::iter::Peekable;
use std::str::Chars;

/// How deep substitutions and subshells are followed.
const MAX_DEPTH: usize = 64;

#[derive(Default)]
pub struct Line {
    /// The words of each command, without quotes and redirections. Those in substitutions are among them.
    pub commands: Vec<Vec<String>>,
    /// The texts of its here-documents and here-strings.
    pub inputs: Vec<String>,
    /// It has a substitution, a subshell, a redirection to or from a file, or an open quote.
    pub has_side_effects: bool,
    /// It is nested so deeply that some commands may be missing.
    pub is_too_deep: bool,
}

struct HereDocument {
    end: String,
    is_expanded: bool,
}

struct Parser<'a> {
    chars: Peekable<Chars<'a>>,
    line: &'a mut Line,
    /// Those whose text begins after the next line break.
    pending: Vec<HereDocument>,
    depth: usize,
}

pub fn parse(text: &str) -> Line {
    let mut line = Line::default();
    Parser::new(text, &mut line, 0).commands();
    line
}

impl<'a> Parser<'a> {
    fn new(text: &'a str, line: &'a mut Line, depth: usize) -> Self {
        Parser { chars: text.chars().peekable(), line, pending: Vec::new(), depth }
    }

    fn takes(&mut self, wanted: char) -> bool {
        self.chars.next_if_eq(&wanted).is_some()
    }

    /// Reads up to the end, or the `)` that closes what the caller has opened.
    fn commands(&mut self) {
        let mut words = Vec::new();
        while let Some(&next) = self.chars.peek() {
            match next {
                ' ' | '\t' => drop(self.chars.next()),
                '#' => while self.chars.next_if(|&c| c != '\n').is_some() {},
                '<' | '>' => self.redirection(),
                ';' | '&' | '|' | '\n' | '(' | ')' => {
                    self.chars.next();
                    if next == '&' && self.chars.peek() == Some(&'>') {
                        continue;
                    }
                    self.end_command(&mut words);
                    match next {
                        '\n' => self.here_documents(),
                        '(' => self.nested(),
                        ')' if self.depth > 0 => return,
                        ')' => self.line.has_side_effects = true,
                        _ => {}
                    }
                }
                _ => {
                    let (word, is_quoted) = self.word();
                    let is_descriptor =
                        word.chars().all(|c| c.is_ascii_digit()) && matches!(self.chars.peek(), Some('<' | '>'));
                    if is_quoted || !(word.is_empty() || is_descriptor) {
                        words.push(word);
                    }
                }
            }
        }
        self.end_command(&mut words);
    }

    fn end_command(&mut self, words: &mut Vec<String>) {
        if !words.is_empty() {
            self.line.commands.push(std::mem::take(words));
        }
    }

    fn can_descend(&mut self) -> bool {
        self.line.is_too_deep |= self.depth >= MAX_DEPTH;
        !self.line.is_too_deep
    }

    /// Reads what follows a `(`, up to its `)`.
    fn nested(&mut self) {
        self.line.has_side_effects = true;
        if self.can_descend() {
            self.depth += 1;
            self.commands();
            self.depth -= 1;
        }
    }

    /// Reads one word, and returns it with whether any of it was quoted.
    fn word(&mut self) -> (String, bool) {
        let (mut word, mut is_quoted) = (String::new(), false);
        while let Some(next) = self.chars.next_if(|&c| !" \t\n;&|()<>".contains(c)) {
            match next {
                '\\' if self.takes('\n') => continue,
                '\\' => word.extend(self.chars.next()),
                '\'' => word += &self.up_to('\'', false),
                '"' => word += &self.expanded(Some('"')),
                '$' if self.takes('\'') => word += &self.up_to('\'', true),
                _ => self.character(next, &mut word),
            }
            is_quoted |= "\\'\"".contains(next);
        }
        (word, is_quoted)
    }

    /// Adds a character to the word, and reads the substitution that it begins, if any.
    fn character(&mut self, next: char, word: &mut String) {
        word.push(next);
        match next {
            '$' if self.takes('(') => self.nested(),
            // These can assign, and evaluate a variable's text.
            '$' if matches!(self.chars.peek(), Some('{' | '[')) => self.line.has_side_effects = true,
            '`' => {
                self.line.has_side_effects = true;
                let inner = self.up_to('`', true);
                if self.can_descend() {
                    Parser::new(&inner, self.line, self.depth + 1).commands();
                }
            }
            _ => {}
        }
    }

    fn up_to(&mut self, end: char, has_escapes: bool) -> String {
        let mut text = String::new();
        while let Some(next) = self.chars.next() {
            match next {
                _ if next == end => return text,
                '\\' if has_escapes => text.extend(self.chars.next()),
                _ => text.push(next),
            }
        }
        self.line.has_side_effects = true;
        text
    }

    /// Text in which only substitutions and backslashes count, as between double quotes.
    fn expanded(&mut self, end: Option<char>) -> String {
        let mut text = String::new();
        while let Some(next) = self.chars.next() {
            match next {
                _ if Some(next) == end => return text,
                '\\' if self.takes('\n') => {}
                '\\' => text.push(self.chars.next_if(|&c| "$`\"\\".contains(c)).unwrap_or('\\')),
                _ => self.character(next, &mut text),
            }
        }
        self.line.has_side_effects = true;
        text
    }

    fn redirection(&mut self) {
        let mut operator = String::new();
        while let Some(next) = self.chars.next_if(|&c| "<>".contains(c)) {
            operator.push(next);
        }
        if self.takes('(') {
            return self.nested();
        }
        let marks = if operator == "<<" { "-" } else { "&|" };
        let mark = self.chars.next_if(|&c| marks.contains(c));
        while self.takes(' ') || self.takes('\t') {}
        let (target, is_quoted) = self.word();
        let is_descriptor = mark == Some('&') && target.chars().all(|c| c.is_ascii_digit());
        self.line.has_side_effects |= operator.starts_with("<<") || !(is_descriptor || target == "/dev/null");
        match operator.as_str() {
            "<<" => self.pending.push(HereDocument { end: target, is_expanded: !is_quoted }),
            "<<<" => self.line.inputs.push(target),
            _ => {}
        }
    }

    fn here_documents(&mut self) {
        for HereDocument { end, is_expanded } in std::mem::take(&mut self.pending) {
            let mut text = String::new();
            while self.chars.peek().is_some() {
                let row = self.up_to('\n', false);
                if row.trim_start_matches('\t') == end {
                    break;
                }
                text.extend([&row, "\n"]);
            }
            if is_expanded && self.can_descend() {
                Parser::new(&text, self.line, self.depth + 1).expanded(None);
            }
            self.line.inputs.push(text);
        }
    }
}
