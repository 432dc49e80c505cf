//! TOML text to a tree.

use std::collections::HashSet;
use std::ops::Range;

use toml::de::{DeTable, DeValue};

use super::check::{most_values, too_many_values};
use super::diagnostic::{Problem, line_at, lookalike_help};
use super::tree::{Node, Span, Value};

pub fn parse(text: &str, file: u32) -> (Option<Node>, Vec<Problem>) {
    if has_too_many_values(text) {
        return (None, vec![too_many_values(Span::new(file, 0..0))]);
    }
    let (table, errors) = DeTable::parse_recoverable(text);
    // A duplicate key is the only syntax error that leaves the rest of the file intact.
    let is_usable = errors.iter().all(|error| error.message().starts_with("duplicate key"));
    let tree = is_usable.then(|| node(DeValue::Table(table.into_inner()), file, 0..0, 0..0));
    // One mistake causes several errors on its line, so only the first of each line is reported.
    let mut lines = HashSet::new();
    let mut errors: Vec<&toml::de::Error> = errors.iter().collect();
    errors.sort_by_key(|error| error.span().map(|span| span.start));
    let start = |error: &toml::de::Error| error.span().map_or(0, |span| span.start);
    let first_on_line =
        errors.into_iter().take(1000).filter(|error| lines.insert(line_at(text, start(error)).as_ptr()));
    (tree, first_on_line.map(|error| explain(text, file, error)).collect())
}

/// The parser takes hundreds of bytes for each value, so values are counted before it runs.
fn has_too_many_values(text: &str) -> bool {
    use toml_parser::lexer::TokenKind::{Comma, Comment, Dot, Equals, LeftSquareBracket, Newline, Whitespace};
    let (mut values, mut tokens) = (0, 0);
    for token in toml_parser::Source::new(text).lex() {
        values += usize::from(matches!(token.kind(), Equals | Comma | Dot | LeftSquareBracket));
        tokens += if matches!(token.kind(), Whitespace | Newline | Comment) { 1 } else { 2 };
    }
    let most = most_values(text);
    values > most || tokens > 12 * most
}

fn explain(text: &str, file: u32, error: &toml::de::Error) -> Problem {
    let span = error.span().unwrap_or_default();
    let line = line_at(text, span.start);
    let at = Span::new(file, span.clone());
    if error.message().starts_with("duplicate key") {
        let key = text.get(span).unwrap_or_default();
        return Problem::new(at, format!("duplicate key `{key}`")).hint("it is given earlier too; keep one of the two");
    }
    let help = lookalike_help(line).or_else(|| {
        let is_header = line.trim_start().starts_with('[');
        let help = if !is_header && line.matches([':', '=']).next() == Some(":") {
            "TOML has `key = value`; a YAML manifest needs a name that ends in .yaml"
        } else if line.contains('=') && line.matches('"').count() == 1 {
            "this quote is not closed on its line; text of several lines goes between \"\"\" and \"\"\""
        } else if error.message().contains("escape") || error.message().contains("unicode") {
            "in \"double quotes\" a backslash starts an escape; put a regex or a path in 'single quotes'"
        } else if is_header && error.message().contains("unquoted key") {
            "put a name that has other characters in quotes, as in [prices.\"gpt-5*\"]"
        } else if line.split_once('=').is_some_and(|(_, value)| is_miswritten_number(value)) {
            "write a number like 0.5 or 20_000, with no comma or currency sign; put text in quotes"
        } else {
            return None;
        };
        Some(help.to_owned())
    });
    Problem::new(at, error.message()).help(help)
}

/// Such as `1,25`, `$3`, `.5` or `20 000`, with perhaps a comment after it.
fn is_miswritten_number(value: &str) -> bool {
    let value = value.split('#').next().unwrap_or_default();
    value.contains(|c: char| c.is_ascii_digit()) && value.chars().all(|c| c.is_ascii_digit() || " ,.$€£".contains(c))
}

fn node(value: DeValue<'_>, file: u32, at: Range<usize>, key_at: Range<usize>) -> Node {
    let value = match value {
        DeValue::String(text) => Value::Text(text.into_owned()),
        DeValue::Integer(number) => match i64::from_str_radix(number.as_str(), number.radix()) {
            Ok(number) => Value::Integer(number),
            Err(_) => {
                let value = if number.as_str().starts_with('-') { f64::MIN } else { f64::MAX };
                Value::Number { typed: number.to_string(), value }
            }
        },
        DeValue::Float(number) => {
            Value::Number { typed: number.as_str().to_owned(), value: number.as_str().parse().unwrap_or(f64::NAN) }
        }
        DeValue::Boolean(value) => Value::Bool(value),
        // A date is text, as it is to YAML and to the editors that apply the schema.
        DeValue::Datetime(date) => Value::Text(date.to_string()),
        DeValue::Array(items) => {
            let item = |item: toml::Spanned<DeValue<'_>>| {
                let span = item.span();
                node(item.into_inner(), file, span.clone(), span)
            };
            Value::List(items.into_iter().map(item).collect())
        }
        DeValue::Table(table) => {
            let entries = table.into_iter().map(|(key, value)| {
                let (key_at, at) = (key.span(), value.span());
                (key.into_inner().into_owned(), node(value.into_inner(), file, at, key_at))
            });
            Value::Table(Box::new(entries.collect()))
        }
    };
    Node { value, at: Span::new(file, at), key_at: Span::new(file, key_at) }
}
