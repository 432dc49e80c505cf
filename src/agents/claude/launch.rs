//! What a launch of Claude Code is given.

use std::ffi::OsString;
use std::io;
use std::ops::Range;

use serde_json::{Map, Value, json};

use crate::agents::hooks::{AWAITS_PLANS, TIMEOUT};
use crate::agents::keys::read_settings;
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
    let hook = json!([{"type": "command", "command": setup.hook_command(), "timeout": TIMEOUT}]);
    let mut hooks: Map<String, Value> = EVENTS.iter().map(|&event| (event.into(), json!([{"hooks": hook}]))).collect();
    // These can go into the background, and a `done` may follow before the turn's end tells of that.
    hooks.insert("PostToolUse".into(), json!([{"matcher": "Bash|Agent", "hooks": hook}]));
    // No row of the dialog approves a plan and goes back to accepting edits.
    if setup.argv.iter().any(|word| word == "acceptEdits") {
        let command = setup.hook_command_with(&format!(" {AWAITS_PLANS}"));
        let hook = json!([{"type": "command", "command": command, "timeout": PLAN_TIMEOUT}]);
        hooks.insert("PermissionRequest".into(), json!([{"hooks": hook}]));
    }
    setup.write("plugin/.claude-plugin/plugin.json", json!({"name": "ensemble-team"}))?;
    setup.write("plugin/hooks/hooks.json", json!({"hooks": hooks}))?;
    setup.add_options([format!("--plugin-dir={}/plugin", setup.folder.display())]);
    Ok(())
}

/// Claude keeps only the last `--settings`, so several become one. One that cannot be read is left for Claude to report.
pub fn merge_settings(setup: &mut Setup<'_>) -> io::Result<()> {
    let given = settings_options(setup.argv);
    let is_inline = |value: &str| value.trim_start().starts_with('{');
    let has_file = given.iter().any(|(_, value)| !is_inline(value));
    // A wrapper may see other files than these, and none of the launch's.
    if given.len() < 2 || (has_file && setup.is_wrapped) {
        return Ok(());
    }
    let mut merged = json!({});
    for (_, value) in &given {
        let own =
            if is_inline(value) { serde_json::from_str(value).ok() } else { read_settings(&setup.cwd.join(value)) };
        let Some(own) = own.filter(Value::is_object) else { return Ok(()) };
        merge(&mut merged, own);
    }
    // What a file holds may be secret, and stays out of the command line.
    let value = if has_file { setup.write("settings.json", merged)? } else { merged.to_string() };
    for (place, _) in given.into_iter().rev() {
        if place.start < setup.options_at {
            setup.options_at -= place.len();
        }
        setup.argv.drain(place);
    }
    setup.add_options([format!("--settings={value}")]);
    Ok(())
}

/// The words of each `--settings`, and its value.
fn settings_options(argv: &[OsString]) -> Vec<(Range<usize>, String)> {
    let option = |(at, word): (usize, &OsString)| match word.to_str()?.strip_prefix("--settings")? {
        "" => Some((at..at + 2, argv.get(at + 1)?.to_str()?.to_owned())),
        rest => Some((at..at + 1, rest.strip_prefix('=')?.to_owned())),
    };
    argv.iter().enumerate().filter_map(option).collect()
}

/// As Claude merges its own files of settings: tables by key, lists one after the other, and else the later value.
fn merge(base: &mut Value, later: Value) {
    match (base, later) {
        (Value::Object(base), Value::Object(later)) => {
            for (key, value) in later {
                merge(base.entry(key).or_insert(Value::Null), value);
            }
        }
        (Value::Array(base), Value::Array(later)) => base.extend(later),
        (base, later) => *base = later,
    }
}
