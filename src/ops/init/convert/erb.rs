//! tmuxinator runs its files through Ruby's ERB first. That takes Ruby and the user's arguments, so tags are only
//! listed.

use super::notes::{Notes, UNEVALUATED};

/// The text without its tags, and with every line where it was.
pub fn strip(text: &str, notes: &mut Notes) -> String {
    let source_lines: Vec<&str> = text.lines().collect();
    let (mut plain, mut rest, mut line) = (String::new(), text, 1);
    while let Some((before, after)) = rest.split_once("<%") {
        plain += before;
        line += before.matches('\n').count();
        if let Some(after) = after.strip_prefix('%') {
            plain += "<%";
            rest = after;
            continue;
        }
        let Some((tag, after)) = after.split_once("%>") else { return plain + "<%" + after };
        let source = source_lines.get(line - 1).map_or("", |source| source.trim());
        if tag.starts_with('=') && !source.starts_with('#') {
            plain.push(UNEVALUATED);
            notes.add(line, source, "ERB cannot be evaluated, so this value is left out; [vars] can take its place");
        } else if !tag.starts_with(['=', '#']) {
            notes.add(line, source, "ERB cannot be evaluated, so the lines that it governs are each taken once");
        }
        let breaks = tag.matches('\n').count();
        plain += &"\n".repeat(breaks);
        line += breaks;
        rest = after;
    }
    plain + rest
}
