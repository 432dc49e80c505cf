//! The rules for text by which a user names things in tmux: a server by its socket, and panes by their titles.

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
