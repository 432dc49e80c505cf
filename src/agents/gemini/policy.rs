//! The role's rules for Gemini's policy engine. They go in the user's tier, since the administrator's would outrank
//! the user's own denials: below all of the user's rules where they allow, and above them where they deny.

use std::ffi::OsStr;
use std::io;

use serde_json::{Value, json};

use super::settings;
use crate::agents::guard::denial;
use crate::agents::setup::Setup;
use crate::model::kind::Program;
use crate::model::team::role::Role;

const SHELL: &str = "run_shell_command";

pub fn add(setup: &mut Setup<'_>) -> io::Result<()> {
    let rules = rules(&setup.role.keys);
    if rules.is_empty() {
        return Ok(());
    }
    let policy = toml::to_string(&json!({"rule": rules})).map_err(io::Error::other)?;
    let paths = users_paths(setup).into_iter().chain([setup.write("role-policy.toml", policy)?]);
    setup.add_options(paths.map(|path| format!("--policy={path}")));
    Ok(())
}

fn rules(role: &Role) -> Vec<Value> {
    // A plan stays read-only. Under yolo, a rule would make it ask about redirections.
    let modes = ["default", "autoEdit"];
    let joined =
        |pattern| json!({"toolName": SHELL, "commandRegex": pattern, "allowRedirection": true, "modes": modes});
    let mut allowing: Vec<Value> =
        role.allow.iter().flat_map(|command| with_joined_output(command)).map(joined).collect();
    allowing
        .extend(role.allow.iter().map(|command| json!({"toolName": SHELL, "commandPrefix": command, "modes": modes})));
    let servers = role.mcp.keys().map(String::as_str).chain(role.sandbox.then_some("ensemble"));
    allowing.extend(servers.map(|name| json!({"toolName": "*", "mcpName": name, "modes": modes})));
    allowing.extend(role.skills.keys().map(
        |name| json!({"toolName": "activate_skill", "argsPattern": format!("\"name\":\"{}\"", regex::escape(name))}),
    ));
    for rule in &mut allowing {
        (rule["decision"], rule["priority"]) = ("allow".into(), 0.into());
    }
    let denying = role.deny.iter().map(|command| {
        let message = denial(command);
        json!({"toolName": SHELL, "commandPrefix": command, "decision": "deny", "priority": 999, "denyMessage": message})
    });
    allowing.into_iter().chain(denying).collect()
}

/// Gemini asks about any redirection. These match the command, as JSON text, with `2>&1` as its only one.
fn with_joined_output(command: &str) -> [String; 2] {
    let (command, plain) = (regex::escape(command), r#"[^"<>\\]*"#);
    [format!(r#"{command} {plain}2>&1""#), format!(r#"{command} {plain}2>&1 {plain}""#)]
}

/// The policies that Gemini would have read, had it not been given `--policy`.
pub fn users_paths(setup: &Setup<'_>) -> Vec<String> {
    if setup.argv.iter().any(|word| word == "--policy" || word.to_string_lossy().starts_with("--policy=")) {
        return Vec::new();
    }
    let lists = settings::values(setup, "/policyPaths");
    let named = lists.iter().filter_map(Value::as_array).flatten().filter_map(Value::as_str);
    let named: Vec<String> = named.map(|path| expanded(setup, path)).collect();
    if !named.is_empty() {
        return named;
    }
    setup.home_of(Program::Gemini).iter().map(|home| home.join("policies").to_string_lossy().into_owned()).collect()
}

/// Gemini fills in variables in its settings, but not in its arguments.
fn expanded(setup: &Setup<'_>, path: &str) -> String {
    let Ok(variable) = regex::Regex::new(r"\$(?:(\w+)|\{([^}]+?)(?::-([^}]*))?\})") else { return path.to_owned() };
    let value = |found: &regex::Captures<'_>| {
        let name = found.get(1).or(found.get(2)).map_or("", |name| name.as_str());
        let set = setup.env.get(OsStr::new(name)).and_then(|value| value.to_str());
        set.or(found.get(3).map(|default| default.as_str())).unwrap_or(&found[0]).to_owned()
    };
    variable.replace_all(path, value).into_owned()
}
