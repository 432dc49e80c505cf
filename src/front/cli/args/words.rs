//! A text that is given as several words.

use clap::{ArgMatches, Args};

/// The arguments that hold a text's words, in the order in which they must stand.
const PARTS: [&str; 4] = ["deny", "command", "text", "more_words"];

// Only the first word may begin with a dash. If all could, the parser would take the flags after them for words too.
#[derive(Args)]
#[group(skip)]
pub struct MoreWords {
    #[arg(value_name = "WORD", hide = true, allow_negative_numbers = true)]
    more_words: Vec<String>,
}

impl MoreWords {
    /// The whole text, of which `start` has the first words.
    pub fn after<'a>(&'a self, start: impl IntoIterator<Item = &'a String>) -> String {
        let words = start.into_iter().filter(|word| !word.is_empty()).chain(&self.more_words);
        words.map(String::as_str).collect::<Vec<_>>().join(" ")
    }
}

/// Whether a flag stands among a text's words, as in `send lead use rm -v now`. It would be missing from the text.
pub fn is_interrupted(matches: &ArgMatches) -> bool {
    if let Some((_, inner)) = matches.subcommand() {
        return is_interrupted(inner);
    }
    let has_words = |id: &&str| {
        let words = matches.try_get_many::<String>(id).ok().flatten();
        words.is_some_and(|words| words.len() > 1 || words.into_iter().any(|word| !word.is_empty()))
    };
    let places: Vec<usize> =
        PARTS.into_iter().filter(has_words).filter_map(|id| matches.indices_of(id)).flatten().collect();
    places.windows(2).any(|pair| pair[0] + 1 != pair[1])
}
