//! Reads the settings that Gemini will have.

use std::path::PathBuf;

use serde_json::Value;

use crate::agents::files::read_settings;
use crate::agents::setup::Setup;
use crate::model::kind::Program;

pub fn system_folder() -> PathBuf {
    if cfg!(target_os = "macos") { "/Library/Application Support/GeminiCli" } else { "/etc/gemini-cli" }.into()
}

/// The files of settings. Each outranks the next.
pub fn files(setup: &Setup<'_>) -> Vec<PathBuf> {
    let of_system = |variable, name| setup.path_variable(variable).unwrap_or(system_folder().join(name));
    let mut files =
        vec![of_system("GEMINI_CLI_SYSTEM_SETTINGS_PATH", "settings.json"), setup.cwd.join(".gemini/settings.json")];
    files.extend(setup.home_of(Program::Gemini).map(|home| home.join("settings.json")));
    files.push(of_system("GEMINI_CLI_SYSTEM_DEFAULTS_PATH", "system-defaults.json"));
    files
}

/// The value at that JSON pointer in each file that has one, the highest first.
pub fn values(setup: &Setup<'_>, pointer: &str) -> Vec<Value> {
    files(setup).iter().filter_map(|file| read_settings::<Value>(file)?.pointer(pointer).cloned()).collect()
}
