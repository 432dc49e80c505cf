//! The lines of an env file: `KEY=value`, with `export`, quotes and comments.

use super::Finding;

pub struct Entry {
    pub line: usize,
    pub key: String,
    pub value: Value,
}

pub enum Value {
    /// A bare `KEY`, which takes the environment's value.
    Inherited,
    /// As typed.
    Unquoted(String),
    /// The final value.
    SingleQuoted(String),
    /// As typed, with its escapes.
    DoubleQuoted(String),
}

pub fn is_variable_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_') && name.chars().all(is_name_character)
}

fn is_name_character(c: char) -> bool {
    c.is_ascii_alphanumeric() || "_.-".contains(c)
}

pub fn parse(text: &str) -> Result<Vec<Entry>, Finding> {
    let (mut entries, mut rest, mut line) = (Vec::new(), text, 1);
    while !rest.is_empty() {
        let after = if is_blank_or_comment(rest) {
            split_line(rest).1
        } else {
            let (key, value, after) =
                assignment(rest.trim_start()).map_err(|cause| Finding { line, cause: cause.into() })?;
            entries.push(Entry { line, key: key.to_owned(), value });
            after
        };
        line += rest[..rest.len() - after.len()].matches('\n').count();
        rest = after;
    }
    Ok(entries)
}

fn split_line(text: &str) -> (&str, &str) {
    text.split_once('\n').unwrap_or((text, ""))
}

fn is_blank(c: char) -> bool {
    c.is_whitespace() && c != '\n'
}

/// Whether the first line of `text` says nothing.
fn is_blank_or_comment(text: &str) -> bool {
    text.trim_start_matches(is_blank).chars().next().is_none_or(|first| first == '#' || first == '\n')
}

/// The key, its value, and the text from the next line on.
fn assignment(text: &str) -> Result<(&str, Value, &str), &'static str> {
    let text = match text.strip_prefix("export") {
        Some(rest) if rest.starts_with(is_blank) => rest.trim_start_matches(is_blank),
        _ => text,
    };
    let (key, after_key) = text.split_at(text.find(|c| !is_name_character(c)).unwrap_or(text.len()));
    let separator = after_key.trim_start_matches(is_blank);
    let after_colon = separator.strip_prefix(':').filter(|rest| rest.starts_with(is_blank));
    let spaced = match separator.strip_prefix('=').or(after_colon) {
        Some(spaced) if is_variable_name(key) => spaced,
        // No shell exports a name with these, so such a line is more likely a token that has lost its key.
        None if is_variable_name(key) && !key.contains(['-', '.']) && is_blank_or_comment(after_key) => {
            return Ok((key, Value::Inherited, split_line(after_key).1));
        }
        _ if split_line(text).0.contains('=') => return Err("what stands before `=` is no variable name"),
        _ => return Err("it is not of the form KEY=value"),
    };
    let start = spaced.trim_start_matches(is_blank);
    let (value, rest) = match start.chars().next() {
        Some('"') => quoted(&start[1..], '"').map(|(text, rest)| (Value::DoubleQuoted(text.to_owned()), rest))?,
        Some('\'') => single_quoted(&start[1..])?,
        Some('“' | '”' | '‘' | '’') => return Err("its value starts with a curly quote; use a straight one"),
        _ => {
            let (line, rest) = split_line(spaced);
            let comment = line.match_indices('#').find(|&(at, _)| line[..at].ends_with(is_blank));
            (Value::Unquoted(line[..comment.map_or(line.len(), |(at, _)| at)].trim().to_owned()), rest)
        }
    };
    Ok((key, value, rest))
}

/// `\'` is a quote, unless it is the first one and ends the line, as in `'C:\temp\'`.
fn single_quoted(text: &str) -> Result<(Value, &str), &'static str> {
    if let Some((value, tail)) = text.split_once('\'')
        && is_blank_or_comment(tail)
        && !(value.ends_with('\\') && tail.starts_with('#'))
    {
        return Ok((Value::SingleQuoted(value.to_owned()), split_line(tail).1));
    }
    quoted(text, '\'').map(|(value, rest)| (Value::SingleQuoted(value.replace("\\'", "'")), rest))
}

/// The text up to the first `quote` that is not escaped, and the text from the line after that on.
fn quoted(text: &str, quote: char) -> Result<(&str, &str), &'static str> {
    let mut chars = text.char_indices();
    while let Some((at, c)) = chars.next() {
        if c == '\\' {
            chars.next();
        } else if c == quote && is_blank_or_comment(chars.as_str()) {
            return Ok((&text[..at], split_line(chars.as_str()).1));
        } else if c == quote {
            return Err("text follows the closing quote");
        }
    }
    Err("its quote is never closed")
}
