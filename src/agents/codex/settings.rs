//! Reads the settings that Codex will have.

use std::path::PathBuf;

use toml::Value;

use crate::agents::keys::KeyPlaces;

/// What `pick` finds in the highest layer that has it: the last `-c` first, then the files.
pub fn find(places: &KeyPlaces<'_>, pick: impl Fn(&Value) -> Option<&Value>) -> Option<Value> {
    let within = |settings: &str| pick(&toml::from_str(settings).ok()?).cloned();
    // The value of a `-c` that is no TOML counts as a string.
    let of_argument = |word: &String| {
        let setting = word.strip_prefix("--config=").unwrap_or(word);
        let (key, value) = setting.split_once('=')?;
        within(setting).or_else(|| within(&format!("{key}={}", Value::from(value))))
    };
    let of_file = || files(places).iter().find_map(|file| within(&std::fs::read_to_string(file).ok()?));
    places.args.iter().rev().find_map(of_argument).or_else(of_file)
}

/// Each outranks the next: the project's from the working folder up, the profile's, and the user's.
fn files(KeyPlaces { home, cwd, args }: &KeyPlaces<'_>) -> Vec<PathBuf> {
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
