//! Helpers for text that people read, or that comes from a screen.

/// `text` with LF line ends, and no control characters but LF and tab.
pub fn without_controls(text: &str) -> String {
    if !text.chars().any(|c| c.is_control() && c != '\n' && c != '\t') {
        return text.to_owned();
    }
    let unix = text.replace("\r\n", "\n").replace('\r', "\n");
    unix.chars().filter(|&c| !c.is_control() || c == '\n' || c == '\t').collect()
}

/// `text` with an escape such as `\u{1b}` for each character that could hide or reorder others.
pub fn with_visible_controls(text: &str) -> String {
    let is_hidden = |c: char| match c {
        '\n' | '\t' => false,
        '\u{61c}' | '\u{200b}' | '\u{200e}' | '\u{200f}' => true,
        '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{e0000}'..='\u{e007f}' => true,
        _ => c.is_control(),
    };
    let mut visible = String::with_capacity(text.len());
    for c in text.replace("\r\n", "\n").chars() {
        if is_hidden(c) { visible.extend(c.escape_unicode()) } else { visible.push(c) }
    }
    visible
}

/// `text` without colour codes and the like, whose remains would be noise once the control characters are gone.
pub fn without_escapes(text: &str) -> String {
    anstream::adapter::strip_str(text).to_string()
}

pub fn last_lines(text: &str, count: usize) -> &str {
    let start = text.rmatch_indices('\n').nth(count.saturating_sub(1)).map_or(0, |(at, _)| at + 1);
    &text[start..]
}

/// `text` on one line, cut to `most` characters.
pub fn one_line(text: &str, most: usize) -> String {
    let mut chars = text.trim().chars().map(|c| if c.is_control() { ' ' } else { c });
    let mut line: String = chars.by_ref().take(most).collect();
    if chars.next().is_some() {
        line.pop();
        line.push('…');
    }
    line
}

/// Such as "1 agent" or "2 agents".
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// The items with `, ` between them.
pub fn list<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    fn join(items: &mut dyn Iterator<Item = String>) -> String {
        items.collect::<Vec<_>>().join(", ")
    }
    join(&mut items.into_iter().map(|item| item.to_string()))
}

/// The first few paths, and how many more there are.
pub fn list_paths(paths: &[std::path::PathBuf]) -> String {
    const MOST: usize = 10;
    let first = list(paths.iter().take(MOST).map(|path| one_line(&path.to_string_lossy(), 200)));
    if paths.len() > MOST { format!("{first} and {} more", paths.len() - MOST) } else { first }
}

/// The known word that `typed` is most likely a misspelling of.
pub fn nearest<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    nearest_of(typed, &mut known.into_iter())
}

fn nearest_of<'a>(typed: &str, known: &mut dyn Iterator<Item = &'a str>) -> Option<&'a str> {
    let typed: String = typed.chars().take(100).flat_map(char::to_lowercase).collect();
    let limit = (typed.chars().count() / 3).max(1);
    let distance = |word: &str| strsim::osa_distance(&typed, &word.to_lowercase());
    let close = known.filter(|word| word.len() <= 100).map(|word| (distance(word), word));
    let begins_alike =
        |word: &str| typed.len() > 2 && word.len() > 2 && (word.starts_with(&typed) || typed.starts_with(word));
    close.filter(|&(d, word)| d <= limit || begins_alike(word)).min_by_key(|&(d, _)| d).map(|(_, word)| word)
}

/// "did you mean", or else the words to choose from.
pub fn suggestion<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<String> {
    suggestion_of(typed, &mut known.into_iter())
}

fn suggestion_of(typed: &str, known: &mut dyn Iterator<Item = &str>) -> Option<String> {
    let known: Vec<&str> = known.collect();
    match nearest(typed, known.iter().copied()) {
        Some(word) => Some(format!("did you mean `{word}`?")),
        None if known.is_empty() => None,
        None => Some(format!("choose from: {}", one_line(&list(known.iter().take(40)), 300))),
    }
}
