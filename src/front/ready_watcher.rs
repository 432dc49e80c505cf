//! Reads a pane's output from standard input until its `ready` regex matches, records that, and ends.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufRead};
use std::path::Path;
use std::process::ExitCode;

use anstream::adapter::StripBytes;

use crate::model::kind::Pattern;
use crate::model::mark::Claim;
use crate::store::{Ledger, TeamDir};

/// How many bytes of earlier lines are kept, for a regex that spans lines.
const CONTEXT: usize = 16 << 10;
/// A longer line is broken here, which bounds the memory.
const MAX_LINE: usize = 64 << 10;

/// `args` are the claim, the team's folder and the regex.
pub fn run(args: &[OsString]) -> ExitCode {
    let [claim, folder, ready] = args else { return ExitCode::FAILURE };
    let (Some(claim), Some(ready)) = (claim.to_str().and_then(Claim::parse), ready.to_str().map(Pattern::new)) else {
        return ExitCode::FAILURE;
    };
    let dir = TeamDir::at(Path::new(folder));
    if read_until_match(io::stdin().lock(), &ready) && !has_changed(&dir, &claim, &ready) {
        // This fails once `down` has removed the folder. Without the file, the screen decides.
        let _ = File::create(dir.ready_line(&claim.launch));
    }
    ExitCode::SUCCESS
}

/// Whether a later `apply` has given the agent another regex, which does not restart it.
fn has_changed(dir: &TeamDir, claim: &Claim, ready: &Pattern) -> bool {
    let Ok(Some(stored)) = Ledger::read(dir).and_then(|mut ledger| ledger.generation()) else { return false };
    stored.team.agents.get(&claim.agent).is_some_and(|agent| agent.conduct.ready.as_ref() != Some(ready))
}

/// False if the output ends first.
fn read_until_match(mut output: impl BufRead, ready: &Pattern) -> bool {
    let (ready, mut escapes, mut lines) = (ready.by_line(), StripBytes::new(), Lines::default());
    while let Ok(chunk @ [_, ..]) = output.fill_buf() {
        for &byte in escapes.strip_next(chunk).flatten() {
            lines.push(byte);
        }
        if lines.take_new().is_some_and(|text| ready.is_match(&text)) {
            return true;
        }
        let length = chunk.len();
        output.consume(length);
    }
    false
}

/// Output split into lines. Only complete lines are matched: `^up$` must not match the start of "upgrading", and an
/// incomplete line is still on the screen.
#[derive(Default)]
struct Lines {
    /// Each ends with a line feed. The first `matched` bytes have been through the regex.
    complete: Vec<u8>,
    matched: usize,
    current: Vec<u8>,
    /// A carriage return has ended the last line, so a line feed after it is no empty line.
    after_return: bool,
}

impl Lines {
    fn push(&mut self, byte: u8) {
        match byte {
            b'\r' if self.current.is_empty() => {}
            b'\n' if self.after_return => self.after_return = false,
            b'\r' | b'\n' => {
                self.end_line();
                self.after_return = byte == b'\r';
            }
            _ => {
                self.after_return = false;
                self.current.push(byte);
                if self.current.len() >= MAX_LINE {
                    self.end_line();
                }
            }
        }
    }

    /// Trailing blanks are dropped, as they are from a screen.
    fn end_line(&mut self) {
        self.complete.extend(self.current.trim_ascii_end());
        self.complete.push(b'\n');
        self.current.clear();
    }

    /// The lines that are new since the last call, after some of those before them. `None` if there are none.
    fn take_new(&mut self) -> Option<String> {
        if self.complete.len() == self.matched {
            return None;
        }
        let text = String::from_utf8_lossy(self.complete.strip_suffix(b"\n")?).into_owned();
        if let Some(excess) = self.complete.len().checked_sub(CONTEXT) {
            let line_end = excess + memchr::memchr(b'\n', &self.complete[excess..])?;
            self.complete.drain(..=line_end);
        }
        self.matched = self.complete.len();
        Some(text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_result_is_the_same_however_the_output_is_split() {
        let cases = [
            ("^up$", "starting\r\nup  \r\n", true),
            ("^up$", "upgrading\r\n", false),
            ("^up$", "up", false),
            ("^up$", "10%\r20%\rup\r\n", true),
            ("^listening on é$", "\x1b[32mlistening\x1b[0m on \x1b]0;title\x07é\r\n", true),
            ("^one\ntwo$", "one\r\r\ntwo\r\n", true),
            ("^$", "one\r\ntwo\r\n", false),
            ("^$", "one\r\n\r\ntwo\r\n", true),
        ];
        for (ready, output, expected) in cases {
            for chunk in 1..=output.len() {
                let reader = io::BufReader::with_capacity(chunk, output.as_bytes());
                assert_eq!(read_until_match(reader, &Pattern::new(ready)), expected, "{output:?} by {chunk}");
            }
        }
    }

    #[test]
    fn memory_is_bounded_with_and_without_line_ends() {
        for byte in [b'x', b'\n'] {
            let mut lines = Lines::default();
            for _ in 0..40 {
                (0..10_000).for_each(|_| lines.push(byte));
                lines.take_new();
                assert!(lines.complete.len() <= CONTEXT && lines.current.len() <= MAX_LINE);
            }
        }
    }
}
