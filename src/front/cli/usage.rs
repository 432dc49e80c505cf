//! Parses the command line, and tells of one that is wrong or asks for help.

use std::ffi::OsString;

use clap::error::ErrorKind;
use clap::{CommandFactory, FromArgMatches};

use super::args::{Cli, words};
use super::{console, help};
use crate::base::error::Exit;

pub fn parse(line: &[OsString]) -> Result<Cli, clap::Error> {
    let mut matches = Cli::command().try_get_matches_from(line)?;
    if words::is_interrupted(&matches) {
        let message = "a flag stands among the words of the text\n\n  \
            tip: put the text in quotes, or the flags before or after all of it\n";
        return Err(clap::Error::raw(ErrorKind::ArgumentConflict, message));
    }
    Cli::from_arg_matches_mut(&mut matches)
}

/// The parser gives help and the version as errors too. Those go to standard output.
pub fn show(error: clap::Error, line: &[OsString]) -> Exit {
    let words: Vec<_> =
        line.iter().skip(1).filter_map(|word| word.to_str()).filter(|word| !word.starts_with('-')).collect();
    if let ["help", "more"] | ["more"] = words[..] {
        console::print(help::more());
        return Exit::Done;
    }
    let error = help::command().try_get_matches_from(line).err().unwrap_or(error);
    let text = error.render().ansi().to_string();
    let text = text.strip_suffix('\n').unwrap_or(&text);
    if !error.use_stderr() {
        console::print(text);
        return Exit::Done;
    }
    console::eprint(text);
    if error.kind() == ErrorKind::UnknownArgument && line.iter().any(|word| word == "--task") {
        console::eprint("A task of several words needs quotes: --task 'Fix the bug'");
    }
    // Other tools call it `up`.
    let command = words.first().map(|name| if *name == "up" { "apply" } else { name });
    if let Some(example) = command.and_then(help::example_of) {
        console::eprint(format!("Example: ensemble {example}"));
    }
    Exit::Usage
}
