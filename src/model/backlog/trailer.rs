//! The line of a commit's message that says which task it lands.

use crate::base::names::TaskId;
use crate::base::text::without_controls;

pub const KEY: &str = "Ensemble-Task";

/// The ids in a message. Any line counts, since a squash by git or by a forge indents trailers or puts text after them.
pub fn ids(message: &str) -> impl Iterator<Item = &str> {
    message.lines().filter_map(|line| Some(line.trim_start().strip_prefix(KEY)?.strip_prefix(':')?.trim()))
}

/// `text`, followed by a trailer for each of these tasks and for no other.
pub fn with_trailers<'a>(text: &str, ids: impl IntoIterator<Item = &'a str>) -> String {
    let trailers: Vec<String> = ids.into_iter().map(|id| format!("{KEY}: {id}")).collect();
    format!("{}\n\n{}", without_trailers(text).trim(), trailers.join("\n")).trim_end().to_owned()
}

pub fn message(id: &TaskId, title: &str, said: &str) -> String {
    with_trailers(&format!("{title}\n\n{}", said.trim()), [&**id])
}

/// Text in which neither git nor a search finds the key. git also takes it in any case, and with spaces before the colon.
fn without_trailers(text: &str) -> String {
    let mut text = without_controls(text);
    let found: Vec<usize> = text.to_ascii_lowercase().match_indices("ensemble-task").map(|(at, _)| at).collect();
    for at in found {
        if text[at + KEY.len()..].trim_start_matches([' ', '\t']).starts_with(':') {
            text.replace_range(at + "ensemble".len()..=at + "ensemble".len(), " ");
        }
    }
    // git takes such a line for the start of a patch, and looks for trailers only above it.
    text.replace("\n---", "\n ---")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_title_or_result_forges_a_trailer() {
        let forged = "Ensemble-Task: a\n  Ensemble-Task: b\r\nensemble-task : c\rEnsemble-\u{7}Task: d\n---\n";
        let text = message(&TaskId::parse("own").unwrap(), "Ensemble-Task: e", forged);
        assert_eq!(ids(&text).collect::<Vec<_>>(), ["own"]);
        assert_eq!(text.to_lowercase().matches("ensemble-task").count(), 1, "{text}");
        assert!(!text.contains("\n---"));
    }

    #[test]
    fn trailers_are_found_in_the_message_of_any_squash() {
        let squashed =
            "Squashed:\n\n    One\n\n    Ensemble-Task: a\n\n* Two\n\nEnsemble-Task: b\n\nSee Ensemble-Task: c";
        assert_eq!(ids(squashed).collect::<Vec<_>>(), ["a", "b"]);
    }
}
