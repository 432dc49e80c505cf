//! How Claude Code is given the role keys.

use std::ffi::OsStr;
use std::io;

use serde_json::{Value, json};

use super::{options, placeholders};
use crate::agents::guard::{self, Rules};
use crate::agents::role::mcp;
use crate::agents::setup::{Setup, cannot_honour};
use crate::model::kind::Program;
use crate::model::team::role::{McpServer, RoleKey};
use crate::model::team::spec::Permissions;

const INSTRUCTIONS: &str = "--append-system-prompt-file";
/// Claude puts this before the names of the skills.
const PLUGIN: &str = "ensemble-role";

pub fn check(setup: &Setup<'_>) -> io::Result<()> {
    if setup.adapts(RoleKey::Instructions) {
        own_instructions(setup)?;
    }
    if !setup.adapts(RoleKey::Sandbox) {
        return Ok(());
    }
    let Some(given) = options::settings(setup) else {
        let cause = "its `--settings` cannot be read to add the sandbox; give valid JSON, inline if it has a `command`";
        return Err(cannot_honour(RoleKey::Sandbox, cause));
    };
    if has_hooks_off(setup, given) {
        let cause = "Claude's hooks are turned off, and one keeps its file tools in the sandbox; turn them on";
        return Err(cannot_honour(RoleKey::Sandbox, cause));
    }
    Ok(())
}

pub fn add(setup: &mut Setup<'_>) -> io::Result<()> {
    let role = setup.role.keys.clone();
    let mut added = Vec::new();
    if let Some(text) = setup.role.instructions()? {
        let text = own_instructions(setup)?.map_or(text.to_owned(), |own| format!("{own}\n\n{text}"));
        options::remove(setup, INSTRUCTIONS);
        added.push(format!("{INSTRUCTIONS}={}", setup.write("instructions.md", text)?));
        // A resumed conversation would keep the text that it began with.
        added.push("--system-prompt-snapshot=off".into());
    }
    if !role.mcp.is_empty() {
        escape_headers(setup);
        added.push(format!("--mcp-config={}", mcp::write_file(setup, &[("alwaysLoad", true.into())])?));
        added.extend(role.mcp.keys().map(|name| format!("--allowedTools=mcp__{name}")));
    }
    if !role.skills.is_empty() {
        let plugin = setup.folder.join(PLUGIN);
        setup.write(&format!("{PLUGIN}/.claude-plugin/plugin.json"), json!({"name": PLUGIN}))?;
        setup.role.write_skills(&plugin.join("skills"))?;
        added.push(format!("--plugin-dir={}", plugin.display()));
        added.push(format!("--allowedTools=Read(/{}/**)", plugin.display()));
        added.extend(role.skills.keys().map(|name| format!("--allowedTools=Skill({PLUGIN}:{name})")));
    }
    added.extend(role.allow.iter().map(|command| format!("--allowedTools=Bash({command} *)")));
    added.extend(role.deny.iter().map(|command| format!("--disallowedTools=Bash({command} *)")));
    added.extend(role.effort.map(|effort| format!("--effort={effort}")));
    setup.add_options(added);
    if role.sandbox && cfg!(target_os = "linux") {
        placeholders::hide_from_git(setup)?;
    }
    Ok(())
}

/// Claude expands a header twice. There is no escape for `${`, but a variable's default can put the `$` back.
fn escape_headers(setup: &mut Setup<'_>) {
    for server in setup.role.keys.mcp.values_mut() {
        let McpServer::Http { headers, .. } = server else { continue };
        for variable in headers.values_mut() {
            *variable = mcp::escaped_variable(setup.env, variable, "${", "${ENSEMBLE_UNSET:-$}{");
        }
    }
}

/// The settings that must outrank any others in its arguments.
pub fn settings(setup: &Setup<'_>) -> Option<Value> {
    let writable: Vec<&str> = setup.role.writable.iter().filter_map(|folder| folder.to_str()).collect();
    let mut sandbox = json!({
        "enabled": true,
        "failIfUnavailable": true,
        "allowUnsandboxedCommands": false,
        "filesystem": {"allowWrite": writable},
    });
    if setup.permissions == Some(Permissions::Ask) {
        sandbox["autoAllowBashIfSandboxed"] = false.into();
    }
    setup.role.keys.sandbox.then(|| json!({"sandbox": sandbox}))
}

/// Claude's own rules do not look into `sh -c`, and its sandbox holds only commands.
pub fn guard_hook(setup: &Setup<'_>) -> io::Result<Option<Value>> {
    let role = &setup.role.keys;
    if role.deny.is_empty() && !role.sandbox {
        return Ok(None);
    }
    // It keeps plans and memories in these.
    let home = setup.home_of(Program::Claude);
    let own = home.iter().flat_map(|home| ["plans", "projects"].map(|name| home.join(name)));
    let writable = role.sandbox.then(|| setup.sandbox_folders().into_iter().chain(own).collect());
    let command = setup.guard_command(&Rules { deny: role.deny.clone(), writable, ..Rules::default() })?;
    let hook = json!({"type": "command", "command": command, "timeout": guard::TIMEOUT});
    Ok(Some(json!({"matcher": "Bash|Monitor|Write|Edit|NotebookEdit", "hooks": [hook]})))
}

/// The text of the file that its own arguments name. Claude reads only the last such file.
fn own_instructions(setup: &Setup<'_>) -> io::Result<Option<String>> {
    let Some(file) = options::values(setup.argv, INSTRUCTIONS).pop() else { return Ok(None) };
    let unreadable =
        |error| cannot_honour(RoleKey::Instructions, format!("read {file}, which its `args` name: {error}"));
    std::fs::read_to_string(setup.cwd.join(&file)).map(Some).map_err(unreadable)
}

fn has_hooks_off(setup: &Setup<'_>, given: Vec<Value>) -> bool {
    let is_set = |key| setup.env.get(OsStr::new(key)).is_some_and(|value| value == "1" || value == "true");
    options::by_rank(setup, given).find_map(|settings| settings["disableAllHooks"].as_bool()) == Some(true)
        || ["CLAUDE_CODE_SIMPLE", "CLAUDE_CODE_SAFE_MODE"].into_iter().any(is_set)
        || setup.argv.iter().any(|word| word == "--bare" || word == "--safe-mode")
}
