//! Another tool's YAML or JSON file as a tree of text, in which each value knows its line.

use std::cell::Cell;
use std::fmt;

use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

use crate::base::text::list;

/// Bounds what aliases expand to, in bytes.
const MAX_EXPANDED: usize = 4 << 20;
/// What a value counts for besides its text.
const VALUE_COST: usize = 64;
/// The YAML scanner's time grows with the square of the depth.
const MAX_DEPTH: usize = 1000;

#[derive(Clone, Debug)]
pub struct Node {
    /// Its own line, or else that of the nearest key.
    pub line: usize,
    pub value: Value,
}

#[derive(Clone, Debug)]
pub enum Value {
    Null,
    /// Also numbers and booleans, as they were typed.
    Text(String),
    List(Vec<Node>),
    Table(Table),
}

/// In the file's order. A key that is given twice is there twice.
#[derive(Clone, Debug, Default)]
pub struct Table(pub Vec<(String, Node)>);

impl Table {
    pub fn get(&self, key: &str) -> Option<&Node> {
        self.0.iter().rfind(|(own, _)| own == key).map(|(_, node)| node)
    }

    /// Removes a key, so that those which remain are the ones not carried over. Both tools take the last of two.
    pub fn take(&mut self, key: &str) -> Option<Node> {
        let at = self.0.iter().rposition(|(own, _)| own == key)?;
        Some(self.0.remove(at).1).filter(|node| !matches!(node.value, Value::Null))
    }

    /// Applies YAML's `<<`.
    fn merge(&mut self) {
        while let Some(merged) = self.take("<<") {
            for source in merged.into_items() {
                let Value::Table(source) = source.value else {
                    self.0.push(("<< ".to_owned(), source));
                    continue;
                };
                let new: Vec<_> = source.0.into_iter().filter(|(key, _)| self.get(key).is_none()).collect();
                self.0.extend(new);
            }
        }
    }
}

impl Node {
    pub fn text(&self) -> Option<&str> {
        if let Value::Text(text) = &self.value { Some(text) } else { None }
    }

    /// A list's items. Any other value stands for a list of one.
    pub fn into_items(self) -> Vec<Node> {
        match self.value {
            Value::Null => Vec::new(),
            Value::List(items) => items,
            _ => vec![self],
        }
    }

    fn child(&self, index: usize) -> Option<&Node> {
        match &self.value {
            Value::List(items) => items.get(index),
            Value::Table(table) => table.0.get(index).map(|(_, node)| node),
            _ => None,
        }
    }

    fn apply_merges(&mut self) {
        match &mut self.value {
            Value::List(items) => items.iter_mut().for_each(Node::apply_merges),
            Value::Table(table) => {
                table.0.iter_mut().for_each(|(_, node)| node.apply_merges());
                table.merge();
            }
            _ => {}
        }
    }
}

/// In YAML's flow style, for quoting in a note.
impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.value {
            Value::Null => f.write_str("null"),
            Value::Text(text) => f.write_str(text),
            Value::List(items) => write!(f, "[{}]", list(items)),
            Value::Table(table) => {
                write!(f, "{{{}}}", list(table.0.iter().map(|(key, node)| format!("{key}: {node}"))))
            }
        }
    }
}

pub fn parse_json(text: &str) -> Result<Node, String> {
    let mut deserializer = serde_json::Deserializer::from_str(text);
    let node = Reader::new(text).read(&mut deserializer, None).map_err(|error| error.to_string())?;
    deserializer.end().map(|()| node).map_err(|error| error.to_string())
}

pub fn parse_yaml(text: &str) -> Result<Node, String> {
    let mut depth = 0_usize;
    for byte in text.bytes() {
        depth = (depth + usize::from(b"[{".contains(&byte))).saturating_sub(usize::from(b"]}".contains(&byte)));
        if depth > MAX_DEPTH {
            return Err("its brackets are nested too deeply".to_owned());
        }
    }
    let read = |known| Reader::new(text).read(serde_yaml::Deserializer::from_str(text), known);
    // Only a second reading, which knows the structure, can ask for `1.10` as it was typed.
    let structure = read(None).map_err(|error| error.to_string())?;
    let mut node = read(Some(&structure)).map_err(|error| error.to_string())?;
    node.apply_merges();
    Ok(node)
}

struct Reader<'t> {
    text: &'t str,
    line_ends: Vec<usize>,
    bytes_left: Cell<usize>,
}

impl<'t> Reader<'t> {
    fn new(text: &'t str) -> Self {
        let line_ends = text.match_indices('\n').map(|(at, _)| at).collect();
        Reader { text, line_ends, bytes_left: Cell::new(MAX_EXPANDED) }
    }

    fn read<D: Deserializer<'t>>(&self, deserializer: D, known: Option<&Node>) -> Result<Node, D::Error> {
        Seed { reader: self, known, line: 1 }.deserialize(deserializer)
    }

    /// The parsers give no positions, but they borrow simple strings from the text.
    fn line_of(&self, part: &str) -> Option<usize> {
        let offset = part.as_ptr().addr().checked_sub(self.text.as_ptr().addr())?;
        (offset < self.text.len()).then(|| 1 + self.line_ends.partition_point(|&end| end < offset))
    }
}

#[derive(Clone, Copy)]
struct Seed<'a, 't> {
    reader: &'a Reader<'t>,
    /// This value as the first reading found it.
    known: Option<&'a Node>,
    line: usize,
}

impl Seed<'_, '_> {
    fn node<E: de::Error>(self, value: Value) -> Result<Node, E> {
        let cost = VALUE_COST + if let Value::Text(text) = &value { text.len() } else { 0 };
        let left = self.reader.bytes_left.get().checked_sub(cost);
        self.reader.bytes_left.set(left.ok_or_else(|| E::custom("it has too many values, with its aliases expanded"))?);
        Ok(Node { line: self.line, value })
    }

    fn child(self, index: usize, line: usize) -> Self {
        Seed { known: self.known.and_then(|known| known.child(index)), line, ..self }
    }
}

impl<'t> DeserializeSeed<'t> for Seed<'_, 't> {
    type Value = Node;

    fn deserialize<D: Deserializer<'t>>(self, deserializer: D) -> Result<Node, D::Error> {
        if self.known.and_then(Node::text).is_some() {
            deserializer.deserialize_str(self)
        } else {
            deserializer.deserialize_any(self)
        }
    }
}

macro_rules! visit_as_text {
    ($($method:ident: $type:ty),*) => {$(
        fn $method<E: de::Error>(self, value: $type) -> Result<Node, E> {
            self.node(Value::Text(value.to_string()))
        }
    )*};
}

impl<'t> Visitor<'t> for Seed<'_, 't> {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("text, a list or a table")
    }

    visit_as_text!(visit_str: &str, visit_bool: bool, visit_f64: f64);
    visit_as_text!(visit_i64: i64, visit_u64: u64, visit_i128: i128, visit_u128: u128);

    fn visit_borrowed_str<E: de::Error>(self, text: &'t str) -> Result<Node, E> {
        Seed { line: self.reader.line_of(text).unwrap_or(self.line), ..self }.visit_str(text)
    }

    fn visit_unit<E: de::Error>(self) -> Result<Node, E> {
        self.node(Value::Null)
    }

    fn visit_none<E: de::Error>(self) -> Result<Node, E> {
        self.node(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'t>>(self, mut seq: A) -> Result<Node, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = seq.next_element_seed(self.child(items.len(), self.line))? {
            items.push(item);
        }
        self.node(Value::List(items))
    }

    fn visit_map<A: MapAccess<'t>>(self, mut map: A) -> Result<Node, A::Error> {
        // A key is always text, so that a window may be named `1.10` or `true`.
        let text = Node { line: self.line, value: Value::Text(String::new()) };
        let mut entries: Vec<(String, Node)> = Vec::new();
        while let Some(key) = map.next_key_seed(Seed { known: Some(&text), ..self })? {
            let value = map.next_value_seed(self.child(entries.len(), key.line))?;
            entries.push((key.to_string(), Node { line: key.line, ..value }));
        }
        let line = entries.first().map_or(self.line, |(_, node)| node.line);
        Seed { line, ..self }.node(Value::Table(Table(entries)))
    }
}
