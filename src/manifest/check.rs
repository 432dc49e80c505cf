//! Reads a tree into the raw manifest. Where that fails, the tree is walked beside the schema to find every
//! unknown key and wrong type, and what is left is read, so that the problems of its meaning are found too.

use serde_json::Value as Json;

use super::diagnostic::{Diagnostics, Problem, lookalike_help};
use super::raw;
use super::tree::{Node, Place, Value};
use crate::base::error::Result;
use crate::base::text::{list, nearest, one_line, suggestion};

/// Sixty values for each of the 1,000 agents that a team may have.
pub const MAX_VALUES: usize = 60_000;

pub fn too_many_values(at: Place) -> Problem {
    Problem::new(at, "the manifest is over the limit of 60,000 values (a team has at most 1,000 agents)")
}

pub fn read(tree: &Node, diagnostics: &mut Diagnostics) -> Result<raw::Manifest> {
    let read = |mut json: Json| {
        json.as_object_mut().into_iter().for_each(|keys| keys.retain(|key, _| !key.starts_with("x-")));
        serde_json::from_value::<raw::Manifest>(json)
    };
    // serde would also take a list for a table, by position.
    if !has_list_for_table(tree)
        && let Ok(manifest) = read(tree.to_json())
    {
        return Ok(manifest);
    }
    let schema = raw::schema();
    let sound = Walk { diagnostics, root: &schema }.node(tree, &schema, "the manifest");
    read(sound.unwrap_or_else(|| Json::Object(Default::default()))).map_err(|error| {
        diagnostics.push(Problem::new(tree.at, error.to_string()));
        diagnostics.to_error()
    })
}

fn has_list_for_table(tree: &Node) -> bool {
    let is_list = |node: &Node| matches!(node.value, Value::List(_));
    let holds_list = |node: &Node| matches!(&node.value, Value::Table(table) if table.values().any(is_list));
    let kinds = tree.get("kinds").into_iter().flat_map(|kinds| match &kinds.value {
        Value::Table(kinds) => kinds.values().filter_map(|kind| kind.get("permissions")).collect(),
        _ => Vec::new(),
    });
    is_list(tree)
        || ["defaults", "layout", "tmux", "notify", "merge"]
            .iter()
            .filter_map(|key| tree.get(key))
            .chain(kinds)
            .any(is_list)
        || ["agents", "kinds", "windows"].iter().filter_map(|key| tree.get(key)).any(holds_list)
}

struct Walk<'a> {
    diagnostics: &'a mut Diagnostics,
    root: &'a Json,
}

/// The alternatives of a schema, each with one type.
fn forms(schema: &Json) -> Vec<(&str, &Json)> {
    if let Some(options) = schema["anyOf"].as_array().or(schema["oneOf"].as_array()) {
        return options.iter().flat_map(forms).collect();
    }
    let types = schema["type"].as_array().map_or(std::slice::from_ref(&schema["type"]), Vec::as_slice);
    types.iter().filter_map(Json::as_str).map(|name| (name, schema)).collect()
}

fn fits(value: &Value, type_name: &str) -> bool {
    matches!(
        (value, type_name),
        (Value::Null, "null")
            | (Value::Bool(_), "boolean")
            | (Value::Integer(_), "integer" | "number")
            | (Value::Literal(_), "number" | "string")
            | (Value::Text(_), "string")
            | (Value::List(_), "array")
            | (Value::Table(_), "object")
    )
}

fn keys_of(schema: &Json) -> Vec<&str> {
    forms(schema)
        .iter()
        .filter_map(|(_, form)| form["properties"].as_object())
        .flat_map(|keys| keys.keys())
        .map(String::as_str)
        .collect()
}

impl Walk<'_> {
    /// The sound part of `node`.
    fn node(&mut self, node: &Node, schema: &Json, name: &str) -> Option<Json> {
        if self.diagnostics.is_full() {
            return None;
        }
        let forms = forms(schema);
        let Some(&(_, form)) = forms.iter().find(|(type_name, _)| fits(&node.value, type_name)) else {
            self.diagnostics.push(wrong_type(node, &forms, name));
            return None;
        };
        match &node.value {
            Value::Table(table) => Some(
                table.iter().filter_map(|(key, child)| Some((key.clone(), self.entry(key, child, form)?))).collect(),
            ),
            Value::List(items) => {
                let name = format!("an item of {name}");
                // A list with a hole would raise problems that are not really there.
                items
                    .iter()
                    .map(|item| self.node(item, &form["items"], &name))
                    .collect::<Vec<_>>()
                    .into_iter()
                    .collect()
            }
            Value::Text(text) | Value::Literal(text)
                if form["enum"].as_array().is_some_and(|known| !known.contains(&node.to_json())) =>
            {
                let known = form["enum"].as_array().into_iter().flatten().filter_map(Json::as_str);
                let help = lookalike_help(text).or_else(|| suggestion(text, known));
                self.diagnostics
                    .push(Problem::new(node.at, format!("{name} cannot be `{}`", one_line(text, 60))).help(help));
                None
            }
            Value::Integer(number) if form["format"] == "uint32" && u32::try_from(*number).is_err() => {
                let cause = if *number < 0 { "cannot be negative" } else { "is too large" };
                self.diagnostics.push(Problem::new(node.at, format!("{name} {cause}")));
                None
            }
            _ => Some(node.to_json()),
        }
    }

    fn entry(&mut self, key: &str, child: &Node, table: &Json) -> Option<Json> {
        let schema = Some(&table["properties"][key]).filter(|schema| !schema.is_null());
        match schema.or(Some(&table["additionalProperties"]).filter(|schema| schema.is_object())) {
            Some(schema) => self.node(child, schema, &format!("`{}`", one_line(key, 60))),
            None if std::ptr::eq(table, self.root) && key.starts_with("x-") => None,
            None if self.diagnostics.is_full() => None,
            None => {
                let problem = Problem::new(child.key_at, format!("unknown key `{}`", one_line(key, 60)));
                self.diagnostics.push(problem.help(self.where_it_belongs(key, table)));
                None
            }
        }
    }

    fn where_it_belongs(&self, key: &str, table: &Json) -> Option<String> {
        let own = keys_of(table);
        let top = &self.root["properties"];
        if let Some(help) = lookalike_help(key) {
            Some(help)
        } else if own.contains(&key.to_lowercase().replace('-', "_").as_str()) {
            suggestion(&key.to_lowercase().replace('-', "_"), own)
        } else if keys_of(self.root).contains(&key) {
            Some(format!("`{key}` belongs at the top of the file, before any table"))
        } else if keys_of(&top["layout"]).contains(&key) {
            Some(format!("`{key}` belongs under [layout]"))
        } else if keys_of(&top["defaults"]).contains(&key) && nearest(key, own.iter().copied()).is_none() {
            Some(format!("`{key}` belongs under [agents.NAME] or [defaults]"))
        } else {
            suggestion(key, own)
        }
    }
}

fn wrong_type(node: &Node, forms: &[(&str, &Json)], name: &str) -> Problem {
    let word = |type_name: &str| match type_name {
        "string" => Some("text"),
        "integer" => Some("a whole number"),
        "number" => Some("a number"),
        "boolean" => Some("true or false"),
        "array" => Some("a list"),
        "object" => Some("a table"),
        _ => None,
    };
    let wanted = list(forms.iter().filter_map(|(type_name, _)| word(type_name))).replacen(
        ", ",
        " or ",
        usize::from(forms.len() < 4),
    );
    let wants = |wanted: &str| forms.iter().any(|(type_name, _)| *type_name == wanted);
    let key = name.trim_matches('`');
    let (found, help) = match &node.value {
        Value::Null => {
            return Problem::new(node.key_at, format!("{name} has no value"))
                .help(format!("give it {wanted}, or remove it"));
        }
        Value::List(_) if wants("object") && ["agents", "kinds", "windows"].contains(&key) => (
            "a list",
            Some(format!("name each one: [{key}.NAME] in TOML, not [[{key}]]; `NAME:` in YAML, not `- name:`")),
        ),
        Value::List(items) if wants("object") && items.iter().any(|item| matches!(item.value, Value::Table(_))) => {
            ("a list", Some("in TOML, use single brackets: [table], not [[table]]".to_owned()))
        }
        Value::List(_) => ("a list", None),
        Value::Table(_) if wants("string") => {
            ("a table", Some("in YAML, put text that starts with `{` or holds `: ` in quotes".to_owned()))
        }
        Value::Table(_) => ("a table", None),
        Value::Text(text) if wants("array") => ("text", Some(format!("write [\"{}\"]", one_line(text, 40)))),
        Value::Text(text)
            if text.trim().parse::<i64>().is_ok() && wants("integer")
                || text.parse::<bool>().is_ok() && wants("boolean") =>
        {
            ("text", Some("remove the quotes".to_owned()))
        }
        Value::Text(text) if wants("object") && text.contains(':') => {
            ("text", Some("in YAML, a space must follow the colon after a key".to_owned()))
        }
        Value::Text(_) if wants("object") => {
            ("text", Some("an agent, kind or window needs a table of its own, as in [agents.NAME]".to_owned()))
        }
        Value::Text(text) if wants("boolean") && ["yes", "no", "on", "off"].contains(&text.to_lowercase().as_str()) => {
            ("text", Some(format!("`{text}` is only a word here; write true or false")))
        }
        Value::Text(text) => ("text", lookalike_help(text)),
        Value::Integer(number) if ["timeout", "settle", "delay"].iter().any(|end| key.ends_with(end)) => {
            ("a number", Some(format!("give the unit, as in \"{number}s\"")))
        }
        Value::Integer(_) => ("a number", wants("string").then(|| "put it in quotes".to_owned())),
        Value::Literal(text) => {
            return Problem::new(node.at, format!("{name} must be {wanted}, not `{}`", one_line(text, 40)));
        }
        Value::Bool(_) => ("true or false", wants("string").then(|| "put it in quotes".to_owned())),
    };
    Problem::new(node.at, format!("{name} must be {wanted}, not {found}")).help(help)
}
