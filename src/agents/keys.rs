//! From the names that keybindings give keys to what a terminal sends for them.

use std::path::Path;

use super::adapter;
use crate::model::kind::Program;

/// Where an agent's keybindings, and Codex's other settings, can be set.
pub struct KeyPlaces<'a> {
    /// Its program's own folder.
    pub home: &'a Path,
    pub cwd: Option<&'a Path>,
    /// The agent's own arguments.
    pub args: &'a [String],
}

/// What submits a prompt. `None` if no key that a terminal can send does.
pub fn submit_key(program: Program, places: &KeyPlaces<'_>) -> Option<String> {
    let keys = adapter(program).submit_keys(places);
    keys.iter().filter_map(|chord| chord.split_whitespace().map(sequence).collect::<Option<String>>()).min_by_key(
        |keys| {
            // Plain Enter is the surest, and the terminal itself may take Ctrl-S.
            (keys != "\r", keys.contains('\x13'))
        },
    )
}

/// Whether two names, such as `Option+Return` and `alt+enter`, are of the same key.
pub(super) fn is_same(one: &str, other: &str) -> bool {
    one.split_whitespace().map(sequence).eq(other.split_whitespace().map(sequence))
}

/// What a terminal sends for one key, such as `ctrl+j`.
fn sequence(name: &str) -> Option<String> {
    const SHIFT: u8 = 1;
    const ALT: u8 = 2;
    const CTRL: u8 = 4;
    const SUPER: u8 = 8;
    let name = name.to_lowercase();
    let mut parts = name.rsplit('+');
    let base = parts.next()?;
    let modifiers = parts.try_fold(0, |all, modifier| match modifier {
        "shift" => Some(all | SHIFT),
        "alt" | "opt" | "option" | "meta" => Some(all | ALT),
        "ctrl" | "control" => Some(all | CTRL),
        "cmd" | "command" | "super" | "win" => Some(all | SUPER),
        _ => None,
    })?;
    if let Some(number) = base.strip_prefix('f').and_then(|number| number.parse::<usize>().ok()) {
        let code = [11, 12, 13, 14, 15, 17, 18, 19, 20, 21, 23, 24].get(number.checked_sub(1)?)?;
        return Some(if modifiers == 0 { format!("\x1b[{code}~") } else { format!("\x1b[{code};{}~", modifiers + 1) });
    }
    let key = match base {
        "enter" | "return" => '\r',
        "tab" => '\t',
        "space" => ' ',
        _ => base.parse().ok()?,
    };
    Some(match modifiers {
        0 => key.to_string(),
        ALT => format!("\x1b{key}"),
        // The control codes of the other letters are those of Backspace, Tab and Enter.
        CTRL if key.is_ascii_lowercase() && !"hijm".contains(key) => char::from(key as u8 & 0x1f).to_string(),
        // All three read the kitty protocol's form, whether or not the terminal has it.
        _ => format!("\x1b[{};{}u", u32::from(key), modifiers + 1),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(program: Program, file: &str, content: &str, args: &[&str]) -> Option<String> {
        let home = tempfile::tempdir().unwrap();
        let cwd = home.path().join("app/src");
        for folder in ["app/src", "app/.git", "app/.codex", ".codex"] {
            std::fs::create_dir_all(home.path().join(folder)).unwrap();
        }
        std::fs::write(home.path().join(file), content).unwrap();
        let args: Vec<String> = args.iter().map(|&arg| arg.to_owned()).collect();
        submit_key(program, &KeyPlaces { home: home.path(), cwd: Some(&cwd), args: &args })
    }

    #[test]
    fn claude_submits_by_what_its_chat_context_binds() {
        let claude = |bindings: &str| {
            let content = format!(r#"{{"bindings": [{{"context": "Chat", "bindings": {{{bindings}}}}}]}}"#);
            key(Program::Claude, "keybindings.json", &content, &[])
        };
        assert_eq!(claude(r#""ctrl+g": "chat:submit""#).unwrap(), "\r");
        assert_eq!(claude(r#""enter": "chat:newline", "shift+enter": "chat:submit""#).unwrap(), "\x1b[13;2u");
        assert_eq!(claude(r#""Return": null, "ctrl+x ctrl+e": "chat:submit""#).unwrap(), "\x18\x05");
        assert_eq!(claude(r#""enter": "chat:newline""#).unwrap(), "\x18\r");
        assert_eq!(claude(r#""enter": "chat:newline", "ctrl+x enter": null"#), None);
        assert_eq!(key(Program::Claude, "keybindings.json", "{ torn", &[]).unwrap(), "\r");
    }

    #[test]
    fn gemini_submits_by_what_is_left_after_its_unbindings() {
        let gemini = |content: &str| key(Program::Gemini, "keybindings.json", content, &[]);
        let own = r#"{"command": "input.submit", "keys": ["ctrl+y"]}"#;
        assert_eq!(gemini(&format!("[{own}]")).unwrap(), "\r");
        let unbound =
            format!("\u{feff}[\r\n// mine\r\n{{\"command\": \"-input.submit\", \"key\": \"enter\"}}, {own},]");
        assert_eq!(gemini(&unbound).unwrap(), "\x19");
    }

    #[test]
    fn codex_submits_by_its_keymap_and_an_argument_outranks_the_file() {
        let config = "[tui.keymap.composer]\nsubmit = ['ctrl-s', 'alt-enter']";
        assert_eq!(key(Program::Codex, "config.toml", config, &[]).unwrap(), "\x1b\r");
        let args = ["-c", "tui.keymap.composer.submit=ctrl-enter"];
        assert_eq!(key(Program::Codex, "config.toml", config, &args).unwrap(), "\x1b[13;5u");
        assert_eq!(key(Program::Codex, "config.toml", "", &[]).unwrap(), "\r");
    }

    #[test]
    fn a_profile_and_a_project_can_have_a_keymap_of_codex() {
        let submit = |file, args| key(Program::Codex, file, "tui.keymap.composer.submit = 'alt-enter'", args).unwrap();
        for args in [&["--profile", "mine"][..], &["-p", "mine"], &["--profile=mine"]] {
            assert_eq!(submit("mine.config.toml", args), "\x1b\r");
        }
        assert_eq!(submit("app/.codex/config.toml", &[]), "\x1b\r");
        assert_eq!([submit("mine.config.toml", &[]), submit(".codex/config.toml", &[])], ["\r", "\r"]);
    }
}
