//! The rules for text by which a user names things in tmux: a server by its socket, panes by their titles, and keys.

use glob::Pattern;

use crate::base::text::one_line;

/// Whether this is a name for `tmux -L`, and not a path or an option.
pub fn is_socket_name(name: &str) -> bool {
    name.len() <= 64
        && !name.starts_with(['.', '-'])
        && !name.is_empty()
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c))
}

/// A glob for pane titles: `*` matches any text, `?` one character and `[…]` one of a set.
pub fn title_glob(text: &str) -> Result<Pattern, String> {
    let mut chars: Vec<char> = text.chars().collect();
    // The glob crate reads `**` as any number of folders, which a title does not have.
    chars.dedup_by(|a, b| *a == '*' && *b == '*');
    Pattern::new(&String::from_iter(chars))
        .map_err(|error| format!("`{}` is no valid glob: {}", one_line(text, 80), error.msg))
}

/// Whether `send-keys` takes this as one key. It would type any other word letter by letter.
pub fn is_key_name(name: &str) -> bool {
    const NAMED: [&str; 20] = [
        "enter", "escape", "tab", "btab", "space", "bspace", "up", "down", "left", "right", "home", "end", "ic", "dc",
        "npage", "ppage", "pagedown", "pageup", "pgdn", "pgup",
    ];
    let name = name.to_lowercase();
    let mut key = name.as_str();
    while let Some(rest) = ["c-", "m-", "s-"].iter().find_map(|modifier| key.strip_prefix(modifier)) {
        key = rest;
    }
    let is_function_key =
        key.strip_prefix('f').and_then(|number| number.parse::<u8>().ok()).is_some_and(|n| (1..=12).contains(&n));
    key.parse::<char>().is_ok_and(|c| !c.is_control()) || NAMED.contains(&key) || is_function_key
}
