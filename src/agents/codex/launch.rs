//! Codex's settings for one launch: the hooks that ensemble adds, and the keymap that it reads.

use std::io;

use toml::Value;

use super::hooks::{self, Hook};
use super::{role, settings};
use crate::agents::guard::APPROVES;
use crate::agents::hooks::TIMEOUT;
use crate::agents::keys::KeyPlaces;
use crate::agents::setup::Setup;

const EVENTS: [&str; 6] = ["SessionStart", "UserPromptSubmit", "PermissionRequest", "Stop", "Interrupt", "PostCompact"];

pub fn add_hooks(setup: &mut Setup<'_>) -> io::Result<bool> {
    if hooks::sets_hooks(setup.argv) {
        return Ok(false);
    }
    let of_journal = EVENTS.map(|event| {
        let approves = event == "PermissionRequest" && !role::approved(setup).is_empty();
        let command = setup.hook_command(approves.then_some(APPROVES));
        Hook { event, command, timeout: TIMEOUT, gives_context: false }
    });
    let all: Vec<Hook> = of_journal.into_iter().chain(role::hooks(setup)?).collect();
    setup.add_options(hooks::options(&all));
    Ok(true)
}

pub fn submit_keys(places: &KeyPlaces<'_>) -> Vec<String> {
    let bound = settings::find(places, |settings| {
        let keymap = settings.get("tui")?.get("keymap")?;
        ["composer", "global"].iter().find_map(|context| keymap.get(context)?.get("submit"))
    });
    let keys = match bound {
        Some(Value::Array(keys)) => keys,
        key => vec![key.unwrap_or("enter".into())],
    };
    keys.iter().filter_map(Value::as_str).map(|key| key.replace('-', "+")).collect()
}
