//! YAML text to a tree.
//!
//! serde_yaml reports no positions for values, but it borrows simple scalars from the text, and their addresses give
//! the positions. It also keeps the last of two equal keys and expands aliases without bound, so both are checked here.

use std::cell::{Cell, RefCell};
use std::fmt;

use indexmap::IndexMap;
use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};

use super::MAX_MANIFEST;
use super::check::{most_values, too_many_values};
use super::diagnostic::{Problem, line_at, lookalike_help};
use super::tree::{Node, Span, Value};

const OVER_LIMIT: &str = "over the limit";

pub fn parse(text: &str, file: u32) -> (Option<Node>, Vec<Problem>) {
    if has_too_many_values(text) {
        return (None, vec![too_many_values(Span::new(file, 0..0))]);
    }
    // The first reading finds the structure. Only a second, which knows it, can ask for a number as it was typed.
    let first = Reader::new(text, file);
    let (mut tree, mut problems) = first.read(None);
    if first.found_number.get() && problems.is_empty() {
        (tree, problems) = Reader::new(text, file).read(tree.as_ref());
    }
    if let Some(tree) = &mut tree {
        apply_merge_keys(tree, &mut problems);
        if matches!(tree.value, Value::Null) {
            tree.value = Value::Table(Box::default());
        }
    }
    (tree, problems)
}

/// serde_yaml loads every event of a file before it hands over the first, so a flood of values is caught beforehand.
/// Lines of a block scalar are text, and don't count.
fn has_too_many_values(text: &str) -> bool {
    let (mut values, mut depth, mut block_under) = (0, 0_usize, None);
    for line in text.lines() {
        let content = line.trim_start_matches(' ');
        let indent = line.len() - content.len();
        if content.is_empty() || content.starts_with('#') || block_under.is_some_and(|under| indent > under) {
            continue;
        }
        let header = content.trim_end().trim_end_matches(['+', '-']);
        block_under = [": |", ": >"].iter().any(|end| header.ends_with(end)).then_some(indent);
        let is_text = content.split_once(": ").is_some_and(|(key, value)| {
            !key.contains(['[', '{'])
                && depth == 0
                && value.starts_with(|c: char| c.is_alphabetic() || c == '"' || c == '\'')
        });
        values += 1;
        if is_text {
            continue;
        }
        for byte in content.bytes() {
            values += usize::from(matches!(byte, b',' | b'[' | b'{'));
            depth = (depth + usize::from(matches!(byte, b'[' | b'{')))
                .saturating_sub(usize::from(matches!(byte, b']' | b'}')));
            // The scanner's time grows with the square of the depth.
            if depth > 1000 {
                return true;
            }
        }
    }
    values > most_values(text)
}

/// One reading of a file, and what is left of its limits.
struct Reader<'t> {
    text: &'t str,
    file: u32,
    values_left: Cell<usize>,
    bytes_left: Cell<usize>,
    found_number: Cell<bool>,
    problems: RefCell<Vec<Problem>>,
}

impl<'t> Reader<'t> {
    fn new(text: &'t str, file: u32) -> Self {
        let (values_left, bytes_left) = (Cell::new(most_values(text)), Cell::new(2 * MAX_MANIFEST));
        Self { text, file, values_left, bytes_left, found_number: Cell::new(false), problems: RefCell::default() }
    }

    fn read(&self, known: Option<&Node>) -> (Option<Node>, Vec<Problem>) {
        let seed = NodeSeed { reader: self, known, at: Span::new(self.file, 0..0) };
        match seed.deserialize(serde_yaml::Deserializer::from_str(self.text)) {
            Ok(tree) => (Some(tree), self.problems.take()),
            Err(error) => (None, vec![self.explain(&error)]),
        }
    }

    fn explain(&self, error: &serde_yaml::Error) -> Problem {
        let offset = error.location().map_or(0, |at| at.index());
        let at = Span::new(self.file, offset..offset + 1);
        let message = error.to_string();
        if message.contains(OVER_LIMIT) || message.contains("repetition limit") {
            return too_many_values(at).hint("aliases count as what they expand to");
        }
        let line = line_at(self.text, offset);
        // A mistake at the end of one line often shows only on the next.
        let line_start = line.as_ptr().addr() - self.text.as_ptr().addr();
        let help_for_line_above = || {
            if !message.contains("mapping values") {
                return None;
            }
            lookalike_help(line_at(self.text, line_start.checked_sub(1)?))
        };
        let help = lookalike_help(line)
            .or_else(|| help_for_line_above().map(|help| help.replace("this line", "the line above")))
            .or_else(|| {
                let help = if line.trim_start_matches(' ').starts_with('\t') {
                    "YAML does not allow tabs in indentation; use spaces"
                } else if self.text.lines().any(|line| line.starts_with("[agents")) {
                    "this looks like TOML, whose file name ends in .toml"
                } else if message.contains("unknown anchor") {
                    "an alias `*name` needs an anchor `&name` above it, spelt the same"
                } else if message.contains("did not find expected key") {
                    "this line's indentation matches none of the levels above it"
                } else if line.contains(": {{") {
                    "put text that starts with `{{` in quotes"
                } else if message.contains("mapping values are not allowed") {
                    "put text that holds `: ` in quotes, and check this line's indentation"
                } else {
                    return None;
                };
                Some(help.to_owned())
            });
        Problem::new(at, message.split(" at line ").next().unwrap_or(&message)).help(help)
    }

    /// Counts one value of this size against the limits.
    fn count_value<E: de::Error>(&self, bytes: usize) -> Result<(), E> {
        if self.values_left.get() == 0 || self.bytes_left.get() < bytes {
            return Err(E::custom(OVER_LIMIT));
        }
        self.values_left.update(|left| left - 1);
        self.bytes_left.update(|left| left - bytes);
        Ok(())
    }
}

/// Reads one value into a `Node`.
#[derive(Clone, Copy)]
struct NodeSeed<'a, 't> {
    reader: &'a Reader<'t>,
    /// This value as the first reading found it.
    known: Option<&'a Node>,
    /// The position to report if the value's own is unknown.
    at: Span,
}

impl NodeSeed<'_, '_> {
    fn node<E: de::Error>(self, value: Value) -> Result<Node, E> {
        self.reader.count_value(if let Value::Text(text) = &value { text.len() } else { 0 })?;
        let value = match (self.known.map(|known| &known.value), value) {
            // `0x10` and `+1` are numbers to YAML, but a variable's value must arrive as it was typed.
            (Some(Value::Integer(number)), Value::Text(text)) if number.to_string() == text => Value::Integer(*number),
            (Some(&Value::Integer(number)), Value::Text(typed)) => Value::Number { typed, value: number as f64 },
            (Some(&Value::Number { value, .. }), Value::Text(typed)) => Value::Number { typed, value },
            (_, value) => value,
        };
        Ok(Node { value, at: self.at, key_at: self.at })
    }

    /// The second reading fills in how it was typed.
    fn number<E: de::Error>(self, integer: Option<i64>, value: f64) -> Result<Node, E> {
        self.reader.found_number.set(true);
        self.node(integer.map_or(Value::Number { typed: value.to_string(), value }, Value::Integer))
    }
}

impl<'t> DeserializeSeed<'t> for NodeSeed<'_, 't> {
    type Value = Node;

    fn deserialize<D: de::Deserializer<'t>>(self, deserializer: D) -> Result<Node, D::Error> {
        match self.known.map(|known| &known.value) {
            Some(Value::Integer(_) | Value::Number { .. }) => deserializer.deserialize_str(self),
            _ => deserializer.deserialize_any(self),
        }
    }
}

/// Keys are always text: an agent named `no`, `true` or `1` keeps that name.
struct KeySeed<'a, 't>(NodeSeed<'a, 't>);

impl<'t> DeserializeSeed<'t> for KeySeed<'_, 't> {
    type Value = Node;

    fn deserialize<D: de::Deserializer<'t>>(self, deserializer: D) -> Result<Node, D::Error> {
        deserializer.deserialize_str(self.0)
    }
}

impl<'t> Visitor<'t> for NodeSeed<'_, 't> {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("plain text, a number, a list or a table")
    }

    fn visit_unit<E: de::Error>(self) -> Result<Node, E> {
        self.node(Value::Null)
    }

    fn visit_none<E: de::Error>(self) -> Result<Node, E> {
        self.node(Value::Null)
    }

    fn visit_bool<E: de::Error>(self, value: bool) -> Result<Node, E> {
        self.node(Value::Bool(value))
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<Node, E> {
        self.number(Some(value), value as f64)
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<Node, E> {
        self.number(value.try_into().ok(), value as f64)
    }

    fn visit_i128<E: de::Error>(self, value: i128) -> Result<Node, E> {
        self.number(None, value as f64)
    }

    fn visit_u128<E: de::Error>(self, value: u128) -> Result<Node, E> {
        self.number(None, value as f64)
    }

    fn visit_f64<E: de::Error>(self, value: f64) -> Result<Node, E> {
        self.number(None, value)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Node, E> {
        self.node(Value::Text(text.to_owned()))
    }

    fn visit_borrowed_str<E: de::Error>(self, text: &'t str) -> Result<Node, E> {
        let start = text.as_ptr().addr().checked_sub(self.reader.text.as_ptr().addr());
        let start = start.filter(|start| start + text.len() <= self.reader.text.len());
        let at = start.map_or(self.at, |start| Span::new(self.reader.file, start..start + text.len()));
        NodeSeed { at, ..self }.visit_str(text)
    }

    fn visit_seq<A: SeqAccess<'t>>(self, mut seq: A) -> Result<Node, A::Error> {
        let mut items = Vec::new();
        let known = |index: usize| match &self.known?.value {
            Value::List(known) => known.get(index),
            _ => None,
        };
        while let Some(item) = seq.next_element_seed(NodeSeed { known: known(items.len()), ..self })? {
            items.push(item);
        }
        self.node(Value::List(items))
    }

    fn visit_map<A: MapAccess<'t>>(self, mut map: A) -> Result<Node, A::Error> {
        let mut table = IndexMap::new();
        while let Some(key) = map.next_key_seed(KeySeed(NodeSeed { known: None, ..self }))? {
            let Value::Text(name) = key.value else { return Err(de::Error::custom("a key must be plain text")) };
            let known = self.known.and_then(|known| known.get(&name));
            let value = map.next_value_seed(NodeSeed { known, at: key.at, ..self })?;
            if table.contains_key(&name) {
                let help = if name == "<<" {
                    "merge several with `<<: [*a, *b]`"
                } else {
                    "it is given earlier too; keep one of the two"
                };
                self.reader
                    .problems
                    .borrow_mut()
                    .push(Problem::new(key.at, format!("duplicate key `{name}`")).hint(help));
            }
            table.insert(name, Node { key_at: key.at, ..value });
        }
        self.node(Value::Table(Box::new(table)))
    }
}

/// Applies `<<` from the leaves up, so that a merged table has had its own merges.
fn apply_merge_keys(node: &mut Node, problems: &mut Vec<Problem>) {
    match &mut node.value {
        Value::List(items) => {
            for item in items {
                apply_merge_keys(item, problems);
            }
        }
        Value::Table(table) => {
            for value in table.values_mut() {
                apply_merge_keys(value, problems);
            }
            let Some(merged) = table.shift_remove("<<") else { return };
            let at = merged.key_at;
            let sources = if let Value::List(sources) = merged.value { sources } else { vec![merged] };
            for source in sources {
                match source.value {
                    Value::Table(source) => {
                        for (key, value) in *source {
                            table.entry(key).or_insert(value);
                        }
                    }
                    _ => problems.push(Problem::new(at, "`<<` takes a table, or a list of tables")),
                }
            }
        }
        _ => {}
    }
}
