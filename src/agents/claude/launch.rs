//! What a launch of Claude Code is given.

use std::io;

use serde_json::{Map, Value, json};

use super::role;
use crate::agents::hooks::{AWAITS_PLANS, TIMEOUT};
use crate::agents::setup::Setup;

const EVENTS: [&str; 7] =
    ["SessionStart", "UserPromptSubmit", "PreToolUse", "PermissionRequest", "Stop", "StopFailure", "PostCompact"];
/// For how many seconds a hook may wait with a plan. Its dialog shows meanwhile.
const PLAN_TIMEOUT: u32 = 7 * 24 * 3600;

/// With it on, the left arrow moves the conversation out of its pane, into a daemon that the user's own share.
pub fn turn_off_agent_view(setup: &mut Setup<'_>) {
    const SWITCH: &str = "CLAUDE_CODE_DISABLE_AGENT_VIEW";
    if !setup.declared.contains_key(SWITCH) {
        setup.env.insert(SWITCH.into(), "1".into());
    }
}

/// The hooks go in a plugin, since a second `--settings` would replace one that a wrapper script passes. Claude ignores
/// a plugin that it cannot see, as from a container.
pub fn add_plugin(setup: &mut Setup<'_>) -> io::Result<()> {
    let hook = json!([{"type": "command", "command": setup.hook_command(None), "timeout": TIMEOUT}]);
    let mut hooks: Map<String, Value> = EVENTS.iter().map(|&event| (event.into(), json!([{"hooks": hook}]))).collect();
    // These can go into the background, and a `done` may follow before the turn's end tells of that.
    hooks.insert("PostToolUse".into(), json!([{"matcher": "Bash|Agent", "hooks": hook}]));
    // No choice in a plan's dialog goes back to accepting edits, so there the hook waits to hand over the approval.
    if setup.argv.iter().any(|word| word == "acceptEdits") {
        let command = setup.hook_command(Some(AWAITS_PLANS));
        let hook = json!([{"type": "command", "command": command, "timeout": PLAN_TIMEOUT}]);
        hooks.insert("PermissionRequest".into(), json!([{"hooks": hook}]));
    }
    if let Some(guard) = role::guard_hook(setup)? {
        hooks.insert("PreToolUse".into(), json!([{"hooks": hook}, guard]));
    }
    setup.write("plugin/.claude-plugin/plugin.json", json!({"name": "ensemble-team"}))?;
    setup.write("plugin/hooks/hooks.json", json!({"hooks": hooks}))?;
    setup.add_options([format!("--plugin-dir={}/plugin", setup.folder.display())]);
    Ok(())
}
