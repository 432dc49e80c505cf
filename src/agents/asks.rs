//! From a tool's call, as one of the three programs writes it, to what a person is asked.

use serde::Deserialize;
use serde_json::Value;

use crate::base::diff::diff;
use crate::model::dialog::request::{Asks, Question};

pub fn of_call(tool: &str, input: &Value) -> Asks {
    let text = |key: &str| input[key].as_str().map(str::to_owned);
    let edit = |lines: Vec<String>| {
        let file = text("file_path")?;
        Some(Asks::Edit { diff: format!("--- {file}\n+++ {file}\n{}", lines.join("\n")), files: vec![file] })
    };
    let known = || match tool {
        "Bash" | "exec_command" => Some(Asks::Command {
            command: text("command").or(text("cmd"))?,
            reason: text("description").or(text("justification")),
        }),
        "Write" => edit(diff(&old_content(&text("file_path")?), &text("content")?)),
        "Edit" => {
            let scope = (input["replace_all"] == true).then(|| "@@ in every place @@".to_owned());
            edit(scope.into_iter().chain(diff(&text("old_string")?, &text("new_string")?)).collect())
        }
        "apply_patch" => {
            let diff = text("command").or(input.as_str().map(str::to_owned))?;
            let named = diff.lines().filter_map(|line| line.strip_prefix("*** ")?.split_once(" File: "));
            Some(Asks::Edit { files: named.map(|(_, file)| file.to_owned()).collect(), diff })
        }
        "ExitPlanMode" => text("plan").map(Asks::Plan),
        "AskUserQuestion" | "request_user_input" | "ask_user" => {
            Vec::<Question>::deserialize(&input["questions"]).ok().map(Asks::Questions)
        }
        _ => None,
    };
    known().unwrap_or_else(|| Asks::Tool { name: tool.to_owned(), input: outline(input, 0) })
}

/// A line for each field. Strings are not escaped, since a secret in one must be found.
fn outline(value: &Value, depth: usize) -> String {
    let line = |name: &str, value: &Value| format!("\n{}{name} {}", "  ".repeat(depth), outline(value, depth + 1));
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(|item| line("-", item)).collect(),
        Value::Object(fields) => fields.iter().map(|(name, value)| line(&format!("{name}:"), value)).collect(),
        other => other.to_string(),
    }
}

/// What a write would replace.
fn old_content(file: &str) -> String {
    let is_small = std::fs::metadata(file).is_ok_and(|own| own.is_file() && own.len() < 1 << 20);
    is_small.then(|| std::fs::read_to_string(file).ok()).flatten().unwrap_or_default()
}

/// From the `details` of Gemini's notification. Those of a question lack its text, which `BeforeTool` has.
pub fn of_details(details: &Value) -> Option<Asks> {
    let text = |key: &str| details[key].as_str().map(str::to_owned);
    match details["type"].as_str()? {
        "exec" => Some(Asks::Command { command: text("command")?, reason: None }),
        "edit" => Some(Asks::Edit { files: vec![text("filePath")?], diff: text("fileDiff")? }),
        "ask_user" => None,
        // The screen has more of the others, so the request only tells one dialog from the next.
        kind => Some(Asks::Tool { name: text("toolName").unwrap_or(kind.to_owned()), input: String::new() }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tool_s_strings_are_shown_as_they_are() {
        let asks = of_call("mcp__db__run", &serde_json::json!({"key": "a\"b\\c", "rows": [1]}));
        assert!(asks == Asks::Tool { name: "mcp__db__run".into(), input: "\nkey: a\"b\\c\nrows: \n  - 1".into() });
    }
}
