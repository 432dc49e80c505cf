//! Another tool's YAML or JSON file as a tree of text, in which each value knows its line.

use std::fmt;

use jsonc_parser::ast;
use jsonc_parser::common::Ranged;

use crate::base::text::list;
use crate::manifest::{tree, yaml_tree};

#[derive(Clone)]
pub struct Node {
    /// Its own line, or else that of the nearest key.
    pub line: usize,
    pub value: Value,
}

#[derive(Clone)]
pub enum Value {
    Null,
    /// Also numbers and booleans, as they were typed.
    Text(String),
    List(Vec<Node>),
    Table(Table),
}

/// In the file's order. A key that JSON gives twice is there twice.
#[derive(Clone, Default)]
pub struct Table(pub Vec<(String, Node)>);

impl Table {
    pub fn get(&self, key: &str) -> Option<&Node> {
        self.0.iter().rfind(|(own, _)| own == key).map(|(_, node)| node)
    }

    /// Removes a key, so that those which remain are the ones not carried over. tmuxp takes the last of two.
    pub fn take(&mut self, key: &str) -> Option<Node> {
        let at = self.0.iter().rposition(|(own, _)| own == key)?;
        Some(self.0.remove(at).1).filter(|node| !matches!(node.value, Value::Null))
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

/// Why a file does not parse, and what to do about that.
pub struct SyntaxError {
    pub cause: String,
    pub help: Option<String>,
}

pub fn parse_json(text: &str) -> Result<Node, SyntaxError> {
    let parsed = jsonc_parser::parse_to_ast(text, &Default::default(), &Default::default());
    let value = parsed.map_err(|error| SyntaxError { cause: error.to_string(), help: None })?.value;
    Ok(value.map_or(Node { line: 1, value: Value::Null }, |value| Lines::of(text).json(value)))
}

pub fn parse_yaml(text: &str) -> Result<Node, SyntaxError> {
    let (lines, (tree, problems)) = (Lines::of(text), yaml_tree::parse(text, 0));
    match problems.into_iter().next() {
        Some(problem) => {
            let cause = format!("line {}: {}", lines.at(problem.at.range().start), problem.message);
            Err(SyntaxError { cause, help: problem.help })
        }
        None => Ok(tree.map_or(Node { line: 1, value: Value::Null }, |tree| lines.yaml(tree))),
    }
}

/// Where each line of a text ends.
struct Lines(Vec<usize>);

impl Lines {
    fn of(text: &str) -> Lines {
        Lines(text.match_indices('\n').map(|(at, _)| at).collect())
    }

    fn at(&self, offset: usize) -> usize {
        1 + self.0.partition_point(|&end| end < offset)
    }

    fn yaml(&self, node: tree::Node) -> Node {
        let mut line = self.at(node.key_at.range().start);
        let value = match node.value {
            tree::Value::Null => Value::Null,
            tree::Value::Bool(flag) => Value::Text(flag.to_string()),
            tree::Value::Integer(number) => Value::Text(number.to_string()),
            tree::Value::Number { typed: text, .. } | tree::Value::Text(text) => Value::Text(text),
            tree::Value::List(items) => Value::List(items.into_iter().map(|item| self.yaml(item)).collect()),
            tree::Value::Table(table) => {
                let entry = |(key, node): (String, tree::Node)| {
                    (key, Node { line: self.at(node.key_at.range().start), ..self.yaml(node) })
                };
                let entries: Vec<(String, Node)> = table.into_iter().map(entry).collect();
                line = entries.first().map_or(line, |(_, node)| node.line);
                Value::Table(Table(entries))
            }
        };
        Node { line, value }
    }

    fn json(&self, value: ast::Value<'_>) -> Node {
        let line = self.at(value.start());
        let entry = |entry: ast::ObjectProp<'_>| {
            let line = self.at(entry.start());
            (entry.name.into_string(), Node { line, ..self.json(entry.value) })
        };
        let value = match value {
            ast::Value::NullKeyword(_) => Value::Null,
            ast::Value::BooleanLit(flag) => Value::Text(flag.value.to_string()),
            ast::Value::NumberLit(number) => Value::Text(number.value.to_owned()),
            ast::Value::StringLit(text) => Value::Text(text.value.into_owned()),
            ast::Value::Array(items) => Value::List(items.elements.into_iter().map(|item| self.json(item)).collect()),
            ast::Value::Object(table) => Value::Table(Table(table.properties.into_iter().map(entry).collect())),
        };
        Node { line, value }
    }
}
