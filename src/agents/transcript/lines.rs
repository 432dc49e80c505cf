//! The lines of a JSONL file, in either direction, in constant memory however long the file or a line is.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use serde::de::DeserializeOwned;

const BLOCK: u64 = 64 << 10;

pub struct Line<'a> {
    file: &'a File,
    range: Range<u64>,
    /// Its bytes, if it lies within the block that was last read.
    bytes: Option<&'a [u8]>,
    /// False for a last line that may still be being written.
    pub has_newline: bool,
}

impl<'a> Line<'a> {
    fn new(file: &'a File, file_length: u64, range: Range<u64>, block: &'a [u8], block_start: u64) -> Self {
        let within = |at: u64| usize::try_from(at.checked_sub(block_start)?).ok();
        let bytes = within(range.start).zip(within(range.end)).and_then(|(start, end)| block.get(start..end));
        Self { file, has_newline: range.end < file_length, range, bytes }
    }

    /// The offset after it and its newline, if it has one.
    pub fn end(&self) -> u64 {
        self.range.end + u64::from(self.has_newline)
    }

    /// False only if it surely lacks `word`. That is far quicker to find than to parse the line.
    pub fn may_contain(&self, word: &str) -> bool {
        self.bytes.is_none_or(|bytes| memchr::memmem::find(bytes, word.as_bytes()).is_some())
    }

    /// `None` for a line that is torn, corrupt or of another shape.
    pub fn parse<T: DeserializeOwned>(&self) -> Option<T> {
        match self.bytes {
            Some(bytes) => serde_json::from_slice(bytes).ok(),
            None => {
                serde_json::from_reader(BufReader::new(Section { file: self.file, range: self.range.clone() })).ok()
            }
        }
    }
}

/// Reads a range of a file, for a line that is too long to hold in memory.
struct Section<'a> {
    file: &'a File,
    range: Range<u64>,
}

impl Read for Section<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let most = usize::try_from(self.range.end - self.range.start).unwrap_or(usize::MAX).min(buffer.len());
        let read = self.file.read_at(&mut buffer[..most], self.range.start)?;
        self.range.start += read as u64;
        Ok(read)
    }
}

fn read_block(file: &File, range: Range<u64>, block: &mut Vec<u8>) -> Option<()> {
    block.resize(usize::try_from(range.end - range.start).ok()?, 0);
    file.read_exact_at(block, range.start).ok()
}

/// Visits lines from the last to the first until `visit` gives something, or `reach` bytes have been gone through.
pub fn backwards<T>(file: &File, reach: u64, mut visit: impl FnMut(&Line<'_>) -> Option<T>) -> Option<T> {
    let mut found = None;
    visit_backwards(file, reach, &mut |line| {
        found = visit(line);
        found.is_some()
    });
    found
}

/// Visits lines from byte `from` on until `visit` gives something. A file that is now shorter is read from its start.
pub fn forwards<T>(file: &File, from: u64, mut visit: impl FnMut(&Line<'_>) -> Option<T>) -> Option<T> {
    let mut found = None;
    visit_forwards(file, from, &mut |line| {
        found = visit(line);
        found.is_some()
    });
    found
}

/// Stops once `is_done` says so. `None` if it never does, or the file cannot be read.
fn visit_backwards(file: &File, reach: u64, is_done: &mut dyn FnMut(&Line<'_>) -> bool) -> Option<()> {
    let length = file.metadata().ok()?.len();
    let (mut block, mut block_end, mut line_end) = (Vec::new(), length, length);
    while block_end > 0 && length - block_end < reach {
        // What is wanted is nearly always in the last few lines.
        let block_start = block_end.saturating_sub(if block_end == length { BLOCK / 4 } else { BLOCK });
        read_block(file, block_start..block_end, &mut block)?;
        let starts = memchr::memrchr_iter(b'\n', &block).map(|at| block_start + at as u64 + 1);
        for start in starts.chain((block_start == 0).then_some(0)) {
            if start < line_end && is_done(&Line::new(file, length, start..line_end, &block, block_start)) {
                return Some(());
            }
            line_end = start.saturating_sub(1);
        }
        block_end = block_start;
    }
    None
}

/// Stops once `is_done` says so. `None` if it never does, or the file cannot be read.
fn visit_forwards(file: &File, from: u64, is_done: &mut dyn FnMut(&Line<'_>) -> bool) -> Option<()> {
    let length = file.metadata().ok()?.len();
    let mut line_start = if from <= length { from } else { 0 };
    let (mut block, mut block_start) = (Vec::new(), line_start);
    while block_start < length {
        let block_end = length.min(block_start + BLOCK);
        read_block(file, block_start..block_end, &mut block)?;
        let ends = memchr::memchr_iter(b'\n', &block).map(|at| block_start + at as u64);
        for end in ends.chain((block_end == length).then_some(length)) {
            if line_start < end && is_done(&Line::new(file, length, line_start..end, &block, block_start)) {
                return Some(());
            }
            line_start = end + 1;
        }
        block_start = block_end;
    }
    None
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded(48))]
        #[test]
        fn both_directions_see_every_whole_line(
            lengths in prop::collection::vec(prop_oneof![0..40usize, 16_370..16_390usize, 65_500..140_000usize], 0..6),
            tail in prop_oneof![Just(""), Just("\n"), Just("\n\"torn"), Just("\n\n\u{0}\u{0}\n")],
        ) {
            let mut file = tempfile::tempfile().unwrap();
            let lines: Vec<String> = lengths.iter().map(|&length| format!("\"{}\"", "x".repeat(length))).collect();
            write!(file, "{}{tail}", lines.join("\n")).unwrap();
            let (mut ahead, mut back) = (Vec::new(), Vec::new());
            forwards::<()>(&file, 0, |line| { ahead.extend(line.parse::<String>().map(|text| text.len())); None });
            backwards::<()>(&file, u64::MAX, |line| { back.extend(line.parse::<String>().map(|text| text.len())); None });
            back.reverse();
            prop_assert_eq!(&ahead, &lengths);
            prop_assert_eq!(&back, &lengths);
        }
    }
}
