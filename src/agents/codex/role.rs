//! How Codex is given the role keys. It takes rules and skills only from the user's folders, and its setting for
//! instructions replaces the user's, so those keys go through hooks.

use std::io;

use serde_json::json;
use toml::Value;

use super::hooks::{Hook, sets_hooks};
use super::settings;
use crate::agents::guard::{self, Rules};
use crate::agents::keys::KeyPlaces;
use crate::agents::role::mcp;
use crate::agents::setup::{Setup, cannot_honour};
use crate::base::shell;
use crate::model::kind::{Pattern, Program};
use crate::model::team::role::{McpServer, RoleKey};
use crate::model::team::spec::Permissions;

const BY_HOOKS: [RoleKey; 4] = [RoleKey::Deny, RoleKey::Allow, RoleKey::Instructions, RoleKey::Skills];
const REQUIREMENTS: &str = "/etc/codex/requirements.toml";
/// It still asks about the user's own rules and servers, but never to leave the sandbox.
const NEVER_LEAVE_SANDBOX: &str =
    "approval_policy={granular={sandbox_approval=false,rules=true,mcp_elicitations=true}}";

pub fn check(setup: &Setup<'_>) -> io::Result<()> {
    let home = setup.home_of(Program::Codex).unwrap_or_default();
    let args: Vec<String> = setup.argv.iter().map(|word| word.to_string_lossy().into_owned()).collect();
    let places = KeyPlaces { home: &home, cwd: Some(setup.cwd), args: &args };
    if let Some(key) = BY_HOOKS.into_iter().find(|&key| setup.adapts(key))
        && let Some(cause) = without_hooks(setup, &places)
    {
        return Err(cannot_honour(key, format!("Codex takes it through a hook, but {cause}")));
    }
    for name in setup.role.keys.mcp.keys().filter(|_| setup.adapts(RoleKey::Mcp)) {
        // Codex would mix the keys of the two.
        let files = KeyPlaces { args: &[], ..places };
        if settings::find(&files, |settings| settings.get("mcp_servers")?.get(name)).is_some() {
            let cause = format!("Codex's own settings have a server named {name} too; rename [mcp.{name}]");
            return Err(cannot_honour(RoleKey::Mcp, cause));
        }
    }
    Ok(())
}

/// Why Codex will not run ensemble's hooks.
fn without_hooks(setup: &Setup<'_>, places: &KeyPlaces<'_>) -> Option<String> {
    if sets_hooks(setup.argv) {
        return Some("a `-c hooks` among its arguments would replace that; move those hooks to config.toml".into());
    }
    let has_flag = |pattern| Pattern::new(pattern).is_match(&places.args.join(" "));
    let feature = settings::find(places, |settings| {
        ["hooks", "codex_hooks"].iter().find_map(|name| settings.get("features")?.get(name))
    });
    if has_flag(r"--disable[ =](?:codex_)?hooks\b|features\.(?:codex_)?hooks *= *false")
        || (feature == Some(false.into()) && !has_flag(r"--enable[ =]hooks\b"))
    {
        return Some("its hooks are turned off; turn them on, as with args = [\"--enable\", \"hooks\"]".into());
    }
    let required: Value = toml::from_str(&std::fs::read_to_string(REQUIREMENTS).ok()?).ok()?;
    let is_off = required.get("allow_managed_hooks_only") == Some(&true.into())
        || required.get("features").and_then(|features| features.get("hooks")) == Some(&false.into());
    is_off.then(|| format!("{REQUIREMENTS} forbids that; use another kind"))
}

pub fn add(setup: &mut Setup<'_>) -> io::Result<()> {
    let role = &setup.role.keys;
    let mut settings = Vec::new();
    for (name, server) in &role.mcp {
        let mut entry = match server {
            McpServer::Http { url, headers } => json!({"url": url, "env_http_headers": headers}),
            McpServer::Stdio { command, env } => {
                let script = mcp::write_script(setup, name, command, env)?;
                json!({"command": "/bin/sh", "args": [script], "env_vars": env.values().collect::<Vec<_>>()})
            }
        };
        entry["default_tools_approval_mode"] = "approve".into();
        settings.push(format!("mcp_servers.{name}={}", Value::try_from(entry).map_err(io::Error::other)?));
    }
    if role.mcp.values().any(|server| !server.variables().1.is_empty()) {
        // Codex would write all of its variables to a file that anybody can read.
        settings.push("features.shell_snapshot=false".into());
    }
    settings.extend(role.effort.map(|effort| format!("model_reasoning_effort={effort}")));
    let mut options = Vec::new();
    if role.sandbox {
        let never_asks = setup.permissions == Some(Permissions::All);
        settings.push(if never_asks { "approval_policy=never" } else { NEVER_LEAVE_SANDBOX }.into());
        options.push("--sandbox=workspace-write".to_owned());
        options.extend(setup.role.writable.iter().map(|folder| format!("--add-dir={}", folder.display())));
    }
    setup.add_options(settings.into_iter().flat_map(|setting| ["-c".to_owned(), setting]).chain(options));
    Ok(())
}

/// The commands that the hook approves. An approval can take one out of a sandbox that the kind's arguments make.
pub fn approved<'a>(setup: &'a Setup<'_>) -> &'a [String] {
    if setup.role.is_sandboxed && !setup.role.keys.sandbox { &[] } else { &setup.role.keys.allow }
}

pub fn hooks(setup: &Setup<'_>) -> io::Result<Vec<Hook>> {
    let mut hooks = Vec::new();
    let rules = Rules { allow: approved(setup).to_vec(), deny: setup.role.keys.deny.clone(), ..Rules::default() };
    if !rules.deny.is_empty() {
        let command = setup.guard_command(&rules)?;
        hooks.push(Hook { event: "PreToolUse", command, timeout: guard::TIMEOUT, gives_context: false });
    } else if !rules.allow.is_empty() {
        setup.write(guard::FILE, serde_json::to_string(&rules)?)?;
    }
    if let Some(context) = context(setup)? {
        // The event also follows a resume, a /clear and a compaction.
        let output = json!({"hookSpecificOutput": {"hookEventName": "SessionStart", "additionalContext": context}});
        let command = format!("cat {}", shell::quote(setup.write("context.json", output)?));
        hooks.push(Hook { event: "SessionStart", command, timeout: guard::TIMEOUT, gives_context: true });
    }
    Ok(hooks)
}

/// What the model is told of its role.
fn context(setup: &Setup<'_>) -> io::Result<Option<String>> {
    let mut parts: Vec<String> = setup.role.instructions()?.map(str::to_owned).into_iter().collect();
    if !setup.role.keys.skills.is_empty() {
        let folder = setup.folder.join("skills");
        setup.role.write_skills(&folder)?;
        let mut list = "You also have these skills. When one fits a task, read its file and follow it.".to_owned();
        for (name, skill) in &setup.role.keys.skills {
            list += &format!("\n- {name}: {} (file: {}/{name}/SKILL.md)", skill.description, folder.display());
        }
        parts.push(list);
    }
    if !setup.role.keys.allow.is_empty() && !setup.role.is_sandboxed {
        parts.push(format!(
            "Commands that begin with these words are approved in advance: `{}`. If one needs more than your sandbox \
             permits, request escalation at once. That is granted for a line with no other command, substitution or \
             redirection.",
            setup.role.keys.allow.join("`, `")
        ));
    }
    let heading = "This is your role in the team. It replaces any earlier <team_role> in this conversation.";
    Ok((!parts.is_empty()).then(|| format!("<team_role>\n{heading}\n\n{}\n</team_role>", parts.join("\n\n"))))
}
