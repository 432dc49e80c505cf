//! One tree for TOML and YAML, in which every key and value knows where it was written.

use std::ops::Range;

use indexmap::IndexMap;

/// A range of bytes in one source file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Span {
    pub file: u32,
    pub start: u32,
    pub end: u32,
}

impl Span {
    pub fn new(file: u32, span: Range<usize>) -> Self {
        let narrow = |offset: usize| u32::try_from(offset).unwrap_or(u32::MAX);
        Self { file, start: narrow(span.start), end: narrow(span.end) }
    }

    pub fn range(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }
}

pub struct Node {
    pub value: Value,
    pub at: Span,
    /// Where its key is; for an item of a list, the same as `at`.
    pub key_at: Span,
}

pub enum Value {
    Null,
    Bool(bool),
    Integer(i64),
    /// Any other number. It keeps its spelling, since as a variable's value `1.10` must not become `1.1`.
    Number {
        typed: String,
        value: f64,
    },
    Text(String),
    List(Vec<Node>),
    Table(Box<IndexMap<String, Node>>),
}

impl Value {
    /// The number, if it has no fraction: to JSON Schema `2.0` is an integer. One too large for an `i64` saturates.
    pub fn whole_number(&self) -> Option<i64> {
        match *self {
            Value::Integer(number) => Some(number),
            Value::Number { value, .. } if value.fract() == 0.0 => Some(value as i64),
            _ => None,
        }
    }
}

impl Node {
    pub fn get(&self, key: &str) -> Option<&Node> {
        match &self.value {
            Value::Table(table) => table.get(key),
            _ => None,
        }
    }

    /// The node under `key`, else this one, so that a problem always has a position.
    pub fn get_or_self(&self, key: &str) -> &Node {
        self.get(key).unwrap_or(self)
    }

    /// The string with this text in a list or its sublists, else this node.
    pub fn item_or_self(&self, text: &str) -> &Node {
        let Value::List(items) = &self.value else { return self };
        let has_text = |node: &&Node| matches!(&node.value, Value::Text(own) if own == text);
        items.iter().map(|item| item.item_or_self(text)).rfind(has_text).unwrap_or(self)
    }

    /// Whether `at` is this value, or an item of this list.
    pub fn has_value_at(&self, at: Span) -> bool {
        self.at == at || matches!(&self.value, Value::List(items) if items.iter().any(|item| item.has_value_at(at)))
    }

    /// Whether it is `false` or empty, which unsets an inherited key.
    pub fn unsets(&self) -> bool {
        match &self.value {
            Value::Bool(flag) => !flag,
            Value::Text(text) => text.is_empty(),
            Value::List(items) => items.is_empty(),
            _ => false,
        }
    }

    /// The item of a list at `index`, else this node.
    pub fn item_at_or_self(&self, index: usize) -> &Node {
        if let Value::List(items) = &self.value { items.get(index).unwrap_or(self) } else { self }
    }

    /// Merges one file's tree over another's. Tables are merged key by key; anything else is replaced.
    pub fn merge(&mut self, over: Node) {
        self.merge_at(&mut Vec::new(), over);
    }

    fn merge_at(&mut self, path: &mut Vec<String>, over: Node) {
        match (&mut self.value, over.value) {
            (Value::Table(table), Value::Table(over)) => {
                for (given, other) in alternatives(path) {
                    if over.contains_key(*given) {
                        table.shift_remove(*other);
                    }
                }
                for (key, node) in *over {
                    match table.get_mut(&key) {
                        Some(own) => {
                            path.push(key);
                            own.merge_at(path, node);
                            path.pop();
                        }
                        None => {
                            table.insert(key, node);
                        }
                    }
                }
            }
            (_, value) => *self = Node { value, ..over },
        }
    }
}

/// In the table at `path`: each key, with one that it excludes and so replaces.
fn alternatives(path: &[String]) -> &'static [(&'static str, &'static str)] {
    match (path.first().map(String::as_str), path.len()) {
        (Some("defaults"), 1) | (Some("agents" | "roles"), 2) => &[
            ("prompt", "prompt_file"),
            ("prompt_file", "prompt"),
            ("instructions", "instructions_file"),
            ("instructions_file", "instructions"),
        ],
        (Some("mcp"), 2) => &[("command", "url"), ("command", "headers"), ("url", "command"), ("url", "env")],
        _ => &[],
    }
}
