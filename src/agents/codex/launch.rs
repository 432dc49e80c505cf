//! Codex's settings for one launch: the hooks that ensemble adds, and the keymap that it reads.

use std::path::Path;

use serde_json::json;
use toml::Value;

use crate::agents::hooks::TIMEOUT;
use crate::agents::setup::Setup;
use crate::base::digest::sha256_hex;

/// Each event as a key of the settings, and as the state of its trust names it.
const EVENTS: [(&str, &str); 6] = [
    ("SessionStart", "session_start"),
    ("UserPromptSubmit", "user_prompt_submit"),
    ("PermissionRequest", "permission_request"),
    ("Stop", "stop"),
    ("Interrupt", "interrupt"),
    ("PostCompact", "post_compact"),
];

/// Codex asks about a hook unless its settings hold that hook's hash.
pub fn add_hooks(setup: &mut Setup<'_>) -> bool {
    // Of two `-c` for one key only the later counts, so either ours or the user's would be lost.
    let sets_hooks =
        |word: &str| word.split([' ', '=', '\'', '"']).any(|key| key == "hooks" || key.starts_with("hooks."));
    if setup.argv.iter().any(|word| sets_hooks(&word.to_string_lossy())) {
        return false;
    }
    let command = setup.hook_command();
    let hook = format!("[{{hooks=[{{type=\"command\",command={},timeout={TIMEOUT}}}]}}]", Value::from(&*command));
    let trust = EVENTS.map(|(_, event)| {
        // Its keys are in the order of the alphabet.
        let hooks = json!([{"async": false, "command": command, "timeout": TIMEOUT, "type": "command"}]);
        let hash = sha256_hex(json!({"event_name": event, "hooks": hooks}).to_string());
        format!("\"/<session-flags>/config.toml:{event}:0:0\"={{trusted_hash=\"sha256:{hash}\"}}")
    });
    let settings = EVENTS.map(|(event, _)| format!("hooks.{event}={hook}")).into_iter();
    let settings = settings.chain([format!("hooks.state={{{}}}", trust.join(","))]);
    setup.add_options(settings.flat_map(|setting| ["-c".to_owned(), setting]));
    true
}

pub fn submit_keys(home: &Path, args: &[String]) -> Vec<String> {
    let bound = |settings: &str| {
        let settings: Value = toml::from_str(settings).ok()?;
        let keymap = settings.get("tui")?.get("keymap")?;
        ["composer", "global"].iter().find_map(|context| keymap.get(context)?.get("submit").cloned())
    };
    // The value of a `-c` that is no TOML counts as a string.
    let of_argument = |word: &String| {
        let setting = word.strip_prefix("--config=").unwrap_or(word);
        let (key, value) = setting.split_once('=')?;
        bound(setting).or_else(|| bound(&format!("{key}={}", Value::from(value))))
    };
    let of_file = || bound(&std::fs::read_to_string(home.join("config.toml")).ok()?);
    let keys = match args.iter().rev().find_map(of_argument).or_else(of_file) {
        Some(Value::Array(keys)) => keys,
        key => vec![key.unwrap_or("enter".into())],
    };
    keys.iter().filter_map(Value::as_str).map(|key| key.replace('-', "+")).collect()
}
