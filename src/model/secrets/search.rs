//! Finds secrets in text, also where a terminal has wrapped, coloured or cut one.

use std::ops::Range;

/// A shorter part of a secret tells little, and would match ordinary words.
const SHORTEST_PART: usize = 6;
const ESCAPE: char = '\x1b';

/// `text` with `marker` in place of each secret. Secrets that overlap share one, and markers in the text are kept.
pub fn replace(text: &str, secrets: &[String], marker: &str) -> String {
    let mut by_first_byte: [Vec<&str>; 256] = std::array::from_fn(|_| Vec::new());
    for secret in secrets {
        if let Some(first) = secret.bytes().next() {
            by_first_byte[usize::from(first)].push(secret);
        }
    }
    let (mut result, mut copied, mut marker_end) = (String::new(), 0, 0);
    for (at, byte) in text.bytes().enumerate() {
        if byte == b'[' && text[at..].starts_with(marker) {
            marker_end = at + marker.len();
        }
        for secret in &by_first_byte[usize::from(byte)] {
            let Some(end) = match_length(&text[at..], secret).map(|length| at + length) else { continue };
            if end <= marker_end {
                continue;
            }
            if at >= copied {
                result.extend([&text[copied..at], marker]);
            }
            copied = copied.max(end);
        }
    }
    result + &text[copied..]
}

/// Where the end of a secret is, if the screen begins with one.
pub fn cut_off_start(screen: &str, secrets: &[String]) -> Option<Range<usize>> {
    let start = screen.find(|c| !is_margin(c))?;
    let ends = secrets.iter().flat_map(|secret| secret.char_indices().skip(1).map(|(at, _)| &secret[at..]));
    let lengths = ends.filter(|end| end.len() >= SHORTEST_PART).filter_map(|end| match_length(&screen[start..], end));
    lengths.max().map(|length| start..start + length)
}

/// How many bytes at the start of `text` show `secret`, or its first part and then an ellipsis.
fn match_length(text: &str, secret: &str) -> Option<usize> {
    let (mut rest, mut wanted) = (text, secret);
    while let Some(next) = wanted.chars().next() {
        let matched = secret.len() - wanted.len();
        if let Some(after) = rest.strip_prefix(next) {
            (rest, wanted) = (after, &wanted[next.len_utf8()..]);
        } else if matched == 0 {
            return None;
        } else if matched >= SHORTEST_PART && rest.starts_with('…') {
            break;
        } else if let Some(after) = after_invisible(rest) {
            rest = after;
        } else {
            // A line that is wrapped at a blank loses it.
            wanted = wanted.trim_start();
            rest = after_line_break(rest, wanted.chars().next())?;
        }
    }
    Some(text.len() - rest.len())
}

/// Skips a colour code or a control character. Those are dropped when text is shown, which would join the parts.
fn after_invisible(text: &str) -> Option<&str> {
    match text.strip_prefix(ESCAPE).and_then(|rest| rest.strip_prefix('[')) {
        Some(code) => code.trim_start_matches(|c| matches!(c, ' '..='?')).strip_prefix(|c| matches!(c, '@'..='~')),
        None => text.strip_prefix(|c: char| c.is_control() && !c.is_whitespace()),
    }
}

/// Skips the end of a row and the margin of the next, up to the character that is wanted there.
fn after_line_break(text: &str, wanted: Option<char>) -> Option<&str> {
    let next_row = text.trim_start_matches(|c| c != '\n' && is_margin(c)).strip_prefix('\n')?;
    Some(next_row.trim_start_matches(|c| Some(c) != wanted && is_margin(c)))
}

/// What full-screen programs draw beside their text.
fn is_margin(c: char) -> bool {
    c.is_whitespace() || matches!(c, '|' | '>' | '⎿' | '\u{2500}'..='\u{259f}')
}
