//! One tree for TOML and YAML, in which every key and value knows where it was written.

use std::ops::Range;

use indexmap::IndexMap;

/// A span of one source file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Place {
    pub file: u32,
    pub start: u32,
    pub end: u32,
}

impl Place {
    pub fn new(file: u32, span: Range<usize>) -> Self {
        let narrow = |offset: usize| u32::try_from(offset).unwrap_or(u32::MAX);
        Self { file, start: narrow(span.start), end: narrow(span.end) }
    }

    pub fn span(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }
}

#[derive(Clone, Debug)]
pub struct Node {
    pub value: Value,
    pub at: Place,
    /// Where its key is; for an item of a list, the same as `at`.
    pub key_at: Place,
}

#[derive(Clone, Debug)]
pub enum Value {
    Null,
    Bool(bool),
    Integer(i64),
    /// A fraction or a date, as it was typed: `1.10` must not become `1.1`.
    Literal(String),
    Text(String),
    List(Vec<Node>),
    Table(Box<IndexMap<String, Node>>),
}

impl Node {
    pub fn get(&self, key: &str) -> Option<&Node> {
        match &self.value {
            Value::Table(table) => table.get(key),
            _ => None,
        }
    }

    /// The node under `key`, else this one: the nearest place to point at.
    pub fn near(&self, key: &str) -> &Node {
        self.get(key).unwrap_or(self)
    }

    /// The string with this text in a list or its sublists, else this node.
    pub fn item(&self, text: &str) -> &Node {
        let Value::List(items) = &self.value else { return self };
        let is_it = |node: &&Node| matches!(&node.value, Value::Text(own) if own == text);
        items.iter().map(|item| item.item(text)).rfind(is_it).unwrap_or(self)
    }

    /// Whether `at` is this value, or an item of this list.
    pub fn holds(&self, at: Place) -> bool {
        self.at == at || matches!(&self.value, Value::List(items) if items.iter().any(|item| item.holds(at)))
    }

    /// Tables are merged key by key; anything else is replaced.
    pub fn merge(&mut self, over: Node) {
        match (&mut self.value, over.value) {
            (Value::Table(table), Value::Table(over)) => {
                // An agent has one brief, however it is given.
                for (given, other) in [("prompt", "prompt_file"), ("prompt_file", "prompt")] {
                    if over.contains_key(given)
                        && table.get(other).is_some_and(|node| matches!(node.value, Value::Text(_)))
                    {
                        table.shift_remove(other);
                    }
                }
                for (key, node) in *over {
                    match table.get_mut(&key) {
                        Some(own) => own.merge(node),
                        None => drop(table.insert(key, node)),
                    }
                }
            }
            (_, value) => *self = Node { value, ..over },
        }
    }

    pub fn to_json(&self) -> serde_json::Value {
        match &self.value {
            Value::Null => serde_json::Value::Null,
            Value::Bool(value) => (*value).into(),
            Value::Integer(value) => (*value).into(),
            Value::Literal(text) | Value::Text(text) => text.as_str().into(),
            Value::List(items) => items.iter().map(Node::to_json).collect(),
            Value::Table(table) => table.iter().map(|(key, node)| (key.clone(), node.to_json())).collect(),
        }
    }
}
