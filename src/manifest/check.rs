//! Decodes a tree into the raw manifest. The published schema decides which values are accepted.
//!
//! Each value that does not fit is reported and left out. serde sees only the rest, so its own leniency (a list for a
//! struct, a table for an enum) never applies, and `resolve` can report the remaining problems in the same run.

use std::fmt;

use serde_json::Value as Json;

use super::diagnostic::{Diagnostics, Problem, lookalike_help};
use super::raw;
use super::shape::{MANIFEST, Shape, Type};
use super::tree::{Node, Span, Value};
use crate::base::error::Result;
use crate::base::text::{list, nearest, one_line, suggestion};
use crate::model::team::queue::MAX_TASKS;

/// Sixty values for each of the 1,000 agents that a team may have.
const MAX_VALUES: usize = 60_000;
const VALUES_FOR_A_TASK: usize = 10;

/// How many values a file may have. Only a task has the key `id`, so each of those raises the limit.
pub fn most_values(text: &str) -> usize {
    let is_key = |&(at, _): &(usize, &str)| {
        !text[..at].ends_with(char::is_alphanumeric)
            && text[at + 2..].trim_start_matches(['"', ' ']).starts_with(['=', ':'])
    };
    MAX_VALUES + VALUES_FOR_A_TASK * text.match_indices("id").filter(is_key).take(MAX_TASKS + 1).count()
}

pub fn too_many_values(at: Span) -> Problem {
    Problem::new(
        at,
        "the manifest is over the limit of 60,000 values and ten for each task (a team has at most 1,000 agents and 20,000 tasks)",
    )
}

pub fn decode(tree: &Node, diagnostics: &mut Diagnostics) -> Result<raw::Manifest> {
    let Some(accepted) = accept(tree, &MANIFEST, Label::Manifest, diagnostics) else {
        return Ok(raw::Manifest::default());
    };
    // This fails only if the schema file is out of date.
    serde_json::from_value(accepted).map_err(|error| {
        diagnostics.push(Problem::new(tree.at, error.to_string()));
        diagnostics.to_error()
    })
}

/// The keys of a task file's front matter. Those that do not fit are reported and left out.
pub fn decode_task(tree: &Node, diagnostics: &mut Diagnostics) -> raw::Task {
    let shape = MANIFEST.get("tasks").and_then(|tasks| tasks.items.as_deref());
    let accepted = shape.and_then(|shape| accept(tree, shape, Label::FrontMatter, diagnostics));
    accepted.and_then(|keys| serde_json::from_value(keys).ok()).unwrap_or_default()
}

/// How a problem refers to a value.
#[derive(Clone, Copy, PartialEq)]
enum Label<'a> {
    Manifest,
    FrontMatter,
    Key(&'a str),
    ItemOf(&'a Label<'a>),
}

impl fmt::Display for Label<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Label::Manifest => f.write_str("the manifest"),
            Label::FrontMatter => f.write_str("the front matter"),
            Label::Key(key) => write!(f, "`{}`", one_line(key, 60)),
            Label::ItemOf(list) => write!(f, "an item of {list}"),
        }
    }
}

/// The part of `node` that fits `shape`. The rest is reported.
fn accept(node: &Node, shape: &Shape, label: Label<'_>, diagnostics: &mut Diagnostics) -> Option<Json> {
    if diagnostics.is_full() {
        return None;
    }
    let Some((found, shape)) = alternative_for(&node.value, shape) else {
        diagnostics.push(wrong_type(node, shape, label));
        return None;
    };
    if let Some(problem) = wrong_value(node, shape, label) {
        diagnostics.push(problem);
        return None;
    }
    match &node.value {
        Value::Null => Some(Json::Null),
        Value::Bool(flag) => Some((*flag).into()),
        // JSON has no NaN and no infinity, and null would pass for a key that is left out.
        Value::Number { value, .. }
            if found == Type::Number && shape.alternative(&|own| own == Type::String).is_none() =>
        {
            Some(if value.is_finite() { *value } else { f64::MAX }.into())
        }
        Value::Number { typed, .. } if found != Type::Integer => Some(typed.as_str().into()),
        Value::Integer(_) | Value::Number { .. } => node.value.whole_number().map(Json::from),
        Value::Text(text) => Some(text.as_str().into()),
        Value::List(items) => {
            let shape = shape.items.as_ref()?;
            let items: Vec<_> =
                items.iter().map(|item| accept(item, shape, Label::ItemOf(&label), diagnostics)).collect();
            // One refused item drops the list: a list with a gap would cause problems that are not really there.
            items.into_iter().collect()
        }
        Value::Table(table) => {
            let mut accepted = serde_json::Map::new();
            for (key, child) in table.iter() {
                if let Some(shape) = shape.get(key) {
                    if !only_unsets(child, shape)
                        && let Some(value) = accept(child, shape, Label::Key(key), diagnostics)
                    {
                        accepted.insert(key.clone(), value);
                    }
                } else if !shape.ignores(key) && !diagnostics.is_full() {
                    let problem = Problem::new(child.key_at, format!("unknown key {}", Label::Key(key)));
                    diagnostics.push(problem.help(unknown_key_help(key, &child.value, shape)));
                }
            }
            Some(accepted.into())
        }
    }
}

/// Whether the value unsets its key, and is none of that key's own. `resolve` finds it in the tree.
fn only_unsets(node: &Node, shape: &Shape) -> bool {
    node.unsets()
        && shape.can_be_unset()
        && alternative_for(&node.value, shape).is_none_or(|(_, shape)| shape.words.is_some())
}

/// A number such as `4.1` or `007` also passes for text, as it was typed. YAML needs no quotes around other text, so
/// a model, a tag or a commit's id that looks like a number is easily written without them.
fn alternative_for<'a>(value: &Value, shape: &'a Shape) -> Option<(Type, &'a Shape)> {
    let own = shape.alternative(&|wanted| has_type(value, wanted));
    match value {
        Value::Number { .. } => own.or_else(|| shape.alternative(&|wanted| wanted == Type::String)),
        _ => own,
    }
}

fn has_type(value: &Value, wanted: Type) -> bool {
    match wanted {
        Type::Null => matches!(value, Value::Null),
        Type::Boolean => matches!(value, Value::Bool(_)),
        Type::Integer => value.whole_number().is_some(),
        Type::Number => matches!(value, Value::Integer(_) | Value::Number { .. }),
        Type::String => matches!(value, Value::Text(_)),
        Type::Array => matches!(value, Value::List(_)),
        Type::Object => matches!(value, Value::Table(_)),
    }
}

/// For a value of the right type: a word that is not listed, the wrong one of true and false, or a number out of range.
fn wrong_value(node: &Node, shape: &Shape, label: Label<'_>) -> Option<Problem> {
    if let (Value::Text(text) | Value::Number { typed: text, .. }, Some(words)) = (&node.value, &shape.words)
        && !words.contains(&Some(text))
    {
        let help = lookalike_help(text).or_else(|| suggestion(text, words.iter().flatten().copied()));
        return Some(Problem::new(node.at, format!("{label} cannot be `{}`", one_line(text, 60))).help(help));
    }
    if let Value::Bool(flag) = node.value
        && shape.only_flag == Some(!flag)
    {
        let problem = Problem::new(node.at, format!("{label} cannot be {flag}"));
        return Some(problem.hint("give it as text, or false to unset it"));
    }
    let number = node.value.whole_number()?;
    let problem = match (shape.minimum, shape.maximum) {
        (Some(0), _) if number < 0 => Problem::new(node.at, format!("{label} cannot be negative")),
        (Some(least), _) if number < least => {
            let help = (label == Label::Key("max_columns")).then(|| "leave it out for no limit".to_owned());
            Problem::new(node.at, format!("{label} must be at least {least}")).help(help)
        }
        (_, Some(_)) if label == Label::Key("count") => match u32::try_from(number) {
            // `resolve` limits the team's size, so a large default is valid as long as no agent inherits it.
            Ok(_) => return None,
            Err(_) => too_many_agents(node.at),
        },
        (_, Some(most)) if number > most => {
            Problem::new(node.at, format!("{label} is too large")).help(format!("the most is {most}"))
        }
        _ => return None,
    };
    Some(problem)
}

pub fn too_many_agents(at: Span) -> Problem {
    Problem::new(at, "the team is over the limit of 1,000 agents")
}

fn is_price(table: &Shape) -> bool {
    table.keys().contains(&"cached")
}

fn unknown_key_help(key: &str, value: &Value, table: &Shape) -> Option<String> {
    let own = table.keys();
    let is_server = own.contains(&"headers") && own.contains(&"command");
    let respelt = key.to_lowercase().replace('-', "_");
    let belongs_under = |name: &str| MANIFEST.get(name).is_some_and(|table| table.keys().contains(&key));
    if let Some(help) = lookalike_help(key) {
        Some(help)
    } else if is_server && ["args", "type"].contains(&key) {
        Some("give the program and its arguments as one list under `command`, or an address under `url`".to_owned())
    } else if is_price(table) && (key.starts_with(|c: char| c.is_ascii_digit()) || matches!(value, Value::Table(_))) {
        Some("put a model's name that has a dot in quotes, as in [prices.\"model-1.5\"]".to_owned())
    } else if own.contains(&respelt.as_str()) {
        suggestion(&respelt, own)
    } else if MANIFEST.keys().contains(&key) && !belongs_under("defaults") {
        Some(format!("`{key}` belongs at the top of the file, before any table"))
    } else if belongs_under("layout") {
        Some(format!("`{key}` belongs under [layout]"))
    } else if belongs_under("defaults") && nearest(key, own.iter().copied()).is_none() {
        Some(format!("`{key}` belongs under [agents.NAME] or [defaults]"))
    } else {
        suggestion(key, own)
    }
}

fn wrong_type(node: &Node, shape: &Shape, label: Label<'_>) -> Problem {
    let words: Vec<&str> = shape.alternatives().into_iter().filter_map(describe).collect();
    let wanted = match &words[..] {
        [first, second] => format!("{first} or {second}"),
        words => list(words),
    };
    let found = match &node.value {
        Value::Null => {
            let problem = Problem::new(node.key_at, format!("{label} has no value"));
            return problem.help(format!("give it {wanted}, or remove it"));
        }
        Value::Bool(_) => "true or false".to_owned(),
        Value::Integer(_) => "a number".to_owned(),
        Value::Number { typed, .. } => format!("`{}`", one_line(typed, 40)),
        Value::Text(_) => "text".to_owned(),
        Value::List(_) => "a list".to_owned(),
        Value::Table(_) => "a table".to_owned(),
    };
    let problem = Problem::new(node.at, format!("{label} must be {wanted}, not {found}"));
    problem.help(wrong_type_help(&node.value, shape, label))
}

fn describe((wanted, shape): (Type, &Shape)) -> Option<&'static str> {
    Some(match wanted {
        Type::Null => return None,
        Type::Boolean if shape.only_flag == Some(false) => "false",
        Type::Boolean => "true or false",
        Type::Integer => "a whole number",
        Type::Number => "a number",
        Type::String => "text",
        Type::Array => "a list",
        Type::Object => "a table",
    })
}

/// The likely mistake behind a value of the wrong type.
fn wrong_type_help(value: &Value, shape: &Shape, label: Label<'_>) -> Option<String> {
    let wants = |wanted: Type| shape.alternative(&|allowed| allowed == wanted).is_some();
    let key = if let Label::Key(key) = label { key } else { "" };
    let is_duration = key == "per"
        || ["timeout", "every", "settle", "delay", "duration", "nudge_after"].iter().any(|end| key.ends_with(end));
    Some(match value {
        _ if is_price(shape) || shape.get("MODEL").is_some_and(is_price) => {
            "give each model a table of its own, as in [prices.\"MODEL\"], with `input` and `output`".to_owned()
        }
        Value::List(_)
            if wants(Type::Object) && ["agents", "roles", "mcp", "kinds", "windows", "hosts"].contains(&key) =>
        {
            format!("name each one: [{key}.NAME] in TOML, not [[{key}]]; `NAME:` in YAML, not `- name:`")
        }
        Value::List(items) if wants(Type::Object) && items.iter().any(|item| has_type(&item.value, Type::Object)) => {
            "in TOML, use single brackets: [table], not [[table]]".to_owned()
        }
        Value::List(_) if wants(Type::Object) && !shape.keys().is_empty() => {
            format!("give each value its key: {}", one_line(&list(shape.keys()), 200))
        }
        Value::Table(_) if wants(Type::String) => {
            "in YAML, put text that starts with `{` or holds `: ` in quotes".to_owned()
        }
        Value::Text(text) if wants(Type::Array) => format!("write [\"{}\"]", one_line(text, 40)),
        Value::Text(text)
            if (wants(Type::Integer) && text.trim().parse::<i64>().is_ok())
                || (wants(Type::Number) && text.trim().parse::<f64>().is_ok())
                || (wants(Type::Boolean) && text.parse::<bool>().is_ok()) =>
        {
            "remove the quotes".to_owned()
        }
        Value::Text(_) if wants(Type::Number) || key == "tokens" => {
            "write only the number, as in 2.5 or 20_000_000".to_owned()
        }
        Value::Integer(_) | Value::Number { .. } | Value::Text(_) if key == "budget" => {
            "say what it counts: { usd = 25 } or { tokens = 2_000_000 }".to_owned()
        }
        Value::Text(text) if wants(Type::Object) && text.contains(':') => {
            "in YAML, a space must follow the colon after a key".to_owned()
        }
        Value::Text(_) if wants(Type::Object) => {
            "an agent, kind or window needs a table of its own, as in [agents.NAME]".to_owned()
        }
        Value::Text(text)
            if wants(Type::Boolean) && ["yes", "no", "on", "off"].contains(&text.to_lowercase().as_str()) =>
        {
            format!("`{text}` is only a word here; write true or false")
        }
        Value::Text(text) => return lookalike_help(text),
        Value::Integer(number) if is_duration => format!("give the unit, as in \"{number}s\""),
        Value::Number { typed, .. } if is_duration => format!("give the unit, as in \"{}s\"", one_line(typed, 40)),
        Value::Integer(_) | Value::Number { .. } | Value::Bool(_) if wants(Type::String) => {
            "put it in quotes".to_owned()
        }
        _ => return None,
    })
}
