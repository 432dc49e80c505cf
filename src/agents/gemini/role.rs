//! How Gemini is given the role keys. Most go into ensemble's extension.

use std::ffi::OsStr;
use std::io;

use serde_json::{Map, Value, json};

use super::{overlay, policy, sandbox, settings};
use crate::agents::files::read_settings;
use crate::agents::guard::{self, Rules};
use crate::agents::role::mcp;
use crate::agents::setup::{Setup, cannot_honour};
use crate::model::kind::{Pattern, Program};
use crate::model::team::role::{Effort, McpServer, RoleKey};

const BY_EXTENSION: [RoleKey; 4] = [RoleKey::Sandbox, RoleKey::Instructions, RoleKey::Mcp, RoleKey::Skills];
const BY_POLICY: [RoleKey; 5] = [RoleKey::Deny, RoleKey::Sandbox, RoleKey::Allow, RoleKey::Mcp, RoleKey::Skills];

pub fn check(setup: &Setup<'_>) -> io::Result<()> {
    let first_of = |keys: &[RoleKey]| keys.iter().copied().find(|&key| setup.adapts(key));
    let folder = setup.folder.to_string_lossy();
    if let Some(key) = first_of(&RoleKey::ALL)
        && setup.home_of(Program::Gemini).is_none()
    {
        return Err(cannot_honour(key, "it has no HOME; set that variable"));
    }
    if let Some(key) = first_of(&RoleKey::ALL)
        && cfg!(target_os = "linux")
        && starts_a_container(setup)
    {
        let cause = "Gemini's container hides the launch's files; turn that off, and use `sandbox = true`";
        return Err(cannot_honour(key, cause));
    }
    if let Some(key) = first_of(&BY_POLICY)
        && let Some(path) =
            policy::users_paths(setup).iter().map(|path| &**path).chain([&*folder]).find(|path| path.contains(','))
    {
        return Err(cannot_honour(key, format!("Gemini takes no policy from {path}; use a folder without a comma")));
    }
    if setup.adapts(RoleKey::Sandbox) && folder.contains(':') {
        return Err(cannot_honour(RoleKey::Sandbox, "the state folder's path has a colon; set ENSEMBLE_STATE_DIR"));
    }
    if let Some(key) = first_of(&BY_EXTENSION)
        && let Some(cause) = without_extension(setup)
    {
        return Err(cannot_honour(key, format!("Gemini takes it through an extension, but {cause}")));
    }
    for name in setup.role.keys.mcp.keys().filter(|_| setup.adapts(RoleKey::Mcp)) {
        if !settings::values(setup, &format!("/mcpServers/{name}")).is_empty() {
            let cause = format!("Gemini's own settings have a server named {name}, which wins; rename [mcp.{name}]");
            return Err(cannot_honour(RoleKey::Mcp, cause));
        }
    }
    if setup.adapts(RoleKey::Effort) {
        users_settings(setup)?;
    }
    Ok(())
}

/// The variable outranks the option, and that the setting.
fn starts_a_container(setup: &Setup<'_>) -> bool {
    if let Some(value) = setup.env.get(OsStr::new("GEMINI_SANDBOX")).filter(|value| !value.is_empty()) {
        return value != "0" && !value.eq_ignore_ascii_case("false");
    }
    let is_on = |value: &Value| *value == true || value.is_string() || value["enabled"] == true;
    setup.argv[setup.options_at..].iter().any(|word| word == "-s" || word == "--sandbox")
        || settings::values(setup, "/tools/sandbox").first().is_some_and(is_on)
}

/// Why Gemini will not load ensemble's extension.
fn without_extension(setup: &Setup<'_>) -> Option<String> {
    let line = setup.argv.join(OsStr::new(" ")).to_string_lossy().into_owned();
    let lists = settings::values(setup, "/security/allowedExtensions");
    if Pattern::new(r" (?:-e|--extensions)[ =]").is_match(&line) && !line.contains(overlay::EXTENSION) {
        Some(format!("its arguments choose others; add \"--extensions={}\" to them", overlay::EXTENSION))
    } else if lists.iter().filter_map(Value::as_array).any(|list| !list.is_empty()) {
        Some("the setting security.allowedExtensions keeps that out; remove it, or use another kind".into())
    } else {
        None
    }
}

pub fn add(setup: &mut Setup<'_>) -> io::Result<()> {
    if setup.role.keys.sandbox {
        sandbox::add(setup)?;
    }
    if let Some(effort) = setup.role.keys.effort {
        overlay::replace_settings(setup, &with_effort(users_settings(setup)?, effort))?;
    }
    policy::add(setup)
}

/// Writes the role's files into the extension's `folder`, and adds its servers to the `manifest`.
pub fn extend(setup: &mut Setup<'_>, folder: &str, manifest: &mut Value) -> io::Result<()> {
    if let Some(text) = setup.role.instructions()? {
        setup.write(&format!("{folder}/GEMINI.md"), without_imports(text))?;
    }
    setup.role.write_skills(&setup.folder.join(folder).join("skills"))?;
    for (name, server) in setup.role.keys.mcp.clone() {
        manifest["mcpServers"][&name] = match &server {
            McpServer::Http { url, headers } => {
                let headers: Map<_, _> =
                    headers.iter().map(|(key, own)| (key.clone(), reference(setup, own))).collect();
                json!({"httpUrl": mcp::literal_url(url), "headers": headers})
            }
            McpServer::Stdio { command, env } => {
                let passed: Map<_, _> = env.values().map(|own| (own.clone(), reference(setup, own))).collect();
                json!({"command": "/bin/sh", "args": [mcp::write_script(setup, &name, command, env)?], "env": passed})
            }
        };
    }
    Ok(())
}

/// Gemini's own rules miss a command behind a variable or a path.
pub fn guard_hook(setup: &Setup<'_>) -> io::Result<Option<Value>> {
    let role = &setup.role.keys;
    if role.deny.is_empty() && !role.sandbox {
        return Ok(None);
    }
    let rules =
        Rules { deny: role.deny.clone(), shell: role.sandbox.then(|| sandbox::shell(setup)), ..Rules::default() };
    let command = setup.guard_command(&rules)?;
    let hook =
        json!({"name": "ensemble-guard", "type": "command", "command": command, "timeout": guard::TIMEOUT * 1000});
    Ok(Some(json!({"matcher": "run_shell_command", "hooks": [hook]})))
}

/// What stands for a variable's value, which Gemini then expands again.
fn reference(setup: &mut Setup<'_>, variable: &str) -> Value {
    format!("${{{}}}", mcp::escaped_variable(setup.env, variable, "$", "\\$")).into()
}

/// Gemini takes a word such as `@types/node` for a file to import, except in code. So such a text becomes a block of
/// code.
fn without_imports(text: &str) -> String {
    if !text.split_whitespace().any(|word| word.starts_with('@')) {
        return text.to_owned();
    }
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest.max(2) + 1);
    format!("Follow these instructions:\n\n{fence}markdown\n{text}\n{fence}\n")
}

fn users_settings(setup: &Setup<'_>) -> io::Result<Value> {
    let file = setup.home_of(Program::Gemini).unwrap_or_default().join("settings.json");
    let settings = if file.exists() { read_settings(&file) } else { Some(json!({})) };
    let is_valid = |settings: &Value| settings.is_object() && settings.get("modelConfigs").is_none_or(Value::is_object);
    let unreadable =
        || cannot_honour(RoleKey::Effort, format!("{} is no valid settings file; mend it", file.display()));
    settings.filter(is_valid).ok_or_else(unreadable)
}

/// Every chat model extends one of these two. Gemini 2.5 has no levels, but a budget of tokens.
fn with_effort(mut settings: Value, effort: Effort) -> Value {
    let (level, budget) = match effort {
        Effort::Low => ("LOW", 1024),
        Effort::Medium => ("MEDIUM", 8192),
        Effort::High | Effort::Xhigh | Effort::Max => ("HIGH", 24576),
    };
    let overrides = &mut settings["modelConfigs"]["customOverrides"];
    let mut all = overrides.as_array().cloned().unwrap_or_default();
    for (model, thinking) in
        [("chat-base-3", json!({"thinkingLevel": level})), ("chat-base-2.5", json!({"thinkingBudget": budget}))]
    {
        let config = json!({"generateContentConfig": {"thinkingConfig": thinking}});
        all.push(json!({"match": {"model": model}, "modelConfig": config}));
    }
    *overrides = all.into();
    settings
}
