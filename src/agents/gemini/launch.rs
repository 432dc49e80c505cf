//! The extension that gives a launch of Gemini its hooks and its MCP tools.

use std::ffi::OsStr;
use std::io;

use serde_json::{Map, Value, json};

use super::overlay::{self, EXTENSION};
use super::{role, settings};
use crate::agents::hooks::TIMEOUT;
use crate::agents::setup::Setup;

const EVENTS: [&str; 4] = ["SessionStart", "BeforeAgent", "AfterAgent", "Notification"];
/// In GitHub Actions, an MCP server inherits almost nothing.
const SERVER_VARIABLES: [&str; 5] =
    ["ENSEMBLE_TEAM", "ENSEMBLE_AGENT", "ENSEMBLE_LAUNCH", "ENSEMBLE_STATE_DIR", "TMUX_TMPDIR"];
/// An extension cannot allow its own tools.
const POLICY: &str = "[[rule]]\nmcpName = \"ensemble\"\ntoolName = \"*\"\ndecision = \"allow\"\npriority = 100\n";

pub fn add_extension(setup: &mut Setup<'_>) -> io::Result<bool> {
    let Some(home) = overlay::users_home(&|key| setup.path_variable(key)) else { return Ok(false) };
    let command = setup.hook_command(None);
    let hook = json!([{"name": "ensemble", "type": "command", "command": command, "timeout": TIMEOUT * 1000}]);
    let mut hooks: Map<String, Value> = EVENTS.iter().map(|&event| (event.into(), json!([{"hooks": hook}]))).collect();
    // With the other trigger it fires before every request, whether or not anything is compressed.
    hooks.insert("PreCompress".into(), json!([{"matcher": "manual", "hooks": hook}]));
    // No other event has the text of a question.
    let before_tool = [json!({"matcher": "ask_user", "hooks": hook})].into_iter().chain(role::guard_hook(setup)?);
    hooks.insert("BeforeTool".into(), before_tool.collect());

    let mut extension = json!({"name": EXTENSION, "version": env!("CARGO_PKG_VERSION")});
    // The flag takes a list with commas.
    let takes_policy = !has_admin_policies(setup) && !setup.folder.to_string_lossy().contains(',');
    // In a sandbox the commands `done` and `send` fail, so the role's policy allows the tools too.
    if setup.kind.mcp.is_none() && (takes_policy || setup.role.keys.sandbox) {
        let variable = |key: &str| Some((key.to_owned(), setup.env.get(OsStr::new(key))?.to_str()?.into()));
        let env: Map<String, Value> = SERVER_VARIABLES.into_iter().filter_map(variable).collect();
        extension["mcpServers"] = json!({"ensemble": {"command": setup.ensemble, "args": ["mcp"], "env": env}});
    }
    if setup.kind.mcp.is_none() && takes_policy {
        // `--policy` and `--allowed-tools` would each replace what the user has set.
        let policy = setup.write("policy.toml", POLICY)?;
        setup.add_options([format!("--admin-policy={policy}")]);
    }
    let folder = format!("{}/.gemini/extensions/{EXTENSION}", overlay::NAME);
    role::extend(setup, &folder, &mut extension)?;
    setup.write(&format!("{folder}/gemini-extension.json"), extension)?;
    setup.write(&format!("{folder}/hooks/hooks.json"), json!({"hooks": hooks}))?;
    overlay::enter(setup.folder, &home, setup.env).map(|()| true)
}

/// Gemini ignores `--admin-policy` if the system has policies, and lets it replace those that settings name.
fn has_admin_policies(setup: &Setup<'_>) -> bool {
    let names_some = |file| std::fs::read_to_string(file).is_ok_and(|text| text.contains("adminPolicyPaths"));
    settings::system_folder().join("policies").read_dir().is_ok_and(|mut files| files.next().is_some())
        || settings::files(setup).into_iter().any(names_some)
}
