//! Codex's settings for one launch: the hooks that ensemble adds, and the keymap that it reads.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use serde_json::json;
use toml::Value;

use crate::agents::hooks::TIMEOUT;
use crate::agents::keys::KeyPlaces;
use crate::agents::setup::Setup;
use crate::base::digest::sha256_hex;
use crate::model::kind::Pattern;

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
    if sets_hooks(setup.argv) {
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

pub fn submit_keys(places: &KeyPlaces<'_>) -> Vec<String> {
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
    let of_file = || settings_files(places).iter().find_map(|file| bound(&std::fs::read_to_string(file).ok()?));
    let keys = match places.args.iter().rev().find_map(of_argument).or_else(of_file) {
        Some(Value::Array(keys)) => keys,
        key => vec![key.unwrap_or("enter".into())],
    };
    keys.iter().filter_map(Value::as_str).map(|key| key.replace('-', "+")).collect()
}

/// Each outranks the next: the project's from the working folder up, the profile's, and the user's.
fn settings_files(KeyPlaces { home, cwd, args }: &KeyPlaces<'_>) -> Vec<PathBuf> {
    let folders = || cwd.iter().flat_map(|cwd| cwd.ancestors());
    let depth = folders().position(|folder| folder.join(".git").exists()).unwrap_or(0);
    let of_project = folders().take(depth + 1).map(|folder| folder.join(".codex/config.toml"));
    let profile = args.iter().enumerate().find_map(|(at, word)| match word.as_str() {
        "-p" | "--profile" => args.get(at + 1).map(String::as_str),
        word => word.strip_prefix("--profile="),
    });
    let of_profile = profile.map(|name| home.join(format!("{name}.config.toml")));
    of_project.chain(of_profile).chain([home.join("config.toml")]).collect()
}

/// Of two `-c` for one key only the later counts, so either ours or the user's would be lost. A word may be a shell line.
fn sets_hooks(argv: &[OsString]) -> bool {
    Pattern::new(r#"(?:^| )(?:-c|--config)[ ='"]*hooks *[.=]"#).is_match(&argv.join(OsStr::new(" ")).to_string_lossy())
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_setting_of_hooks_keeps_ours_away() {
        let sets_hooks = |words: &[&str]| super::sets_hooks(&words.iter().map(Into::into).collect::<Vec<_>>());
        assert!(sets_hooks(&["codex", "-c", "hooks.Stop=[]"]) && sets_hooks(&["codex", "--config=hooks={}"]));
        assert!(sets_hooks(&["sh", "-c", "exec codex -c 'hooks.Stop=[]'"]));
        assert!(!sets_hooks(&["codex", "-c", "developer_instructions='Never skip git hooks. Ask.'"]));
    }
}
