//! Counting tokens takes time in proportion to a transcript's new bytes.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::time::Instant;

use ensemble::agents::transcript::ProgramFiles;
use ensemble::base::os_text::StoredPath;
use ensemble::base::time::Time;
use ensemble::model::kind::Program;
use ensemble::model::usage::meter::{Followed, Tally};
use serde_json::json;

use crate::measure::{Sample, compare, ms_since};

/// A transcript of Claude's, in which an answer and a tool's result take 10 KB.
struct Transcript {
    file: tempfile::NamedTempFile<File>,
    conversation: Followed,
    answers: u64,
}

impl Transcript {
    fn new() -> Transcript {
        let file = tempfile::NamedTempFile::new().unwrap();
        let files = vec![Tally::new(StoredPath(file.path().into()))];
        Transcript {
            file,
            conversation: Followed { program: Program::Claude, files, floor: Time(0), has_cost: true },
            answers: 0,
        }
    }

    /// Appends that many megabytes, and times their count.
    fn grow(&mut self, megabytes: u64) -> Sample {
        let (answers, time) = (megabytes * 100, Time::now().to_string());
        for id in self.answers..self.answers + answers {
            let message = json!({"id": id.to_string(), "content": "said ".repeat(200), "usage": {"output_tokens": 1}});
            let rows = [
                json!({"timestamp": time, "message": message}),
                json!({"timestamp": time, "result": "line ".repeat(1780)}),
            ];
            self.file.write_all(format!("{}\n{}\n", rows[0], rows[1]).as_bytes()).unwrap();
        }
        self.answers += answers;
        let start = Instant::now();
        let spends = ProgramFiles(Program::Claude).count(Path::new("/"), &mut self.conversation, Time::now());
        let ms = ms_since(start);
        assert_eq!(spends.iter().map(|spend| spend.usage.reported.output).sum::<u64>(), answers);
        Sample { ms, mb: 0.0 }
    }
}

pub fn count() {
    let mut long = Transcript::new();
    long.grow(500);
    compare("counting 1 new MB of a transcript of 500 MB", "of a new transcript", 21, || {
        (long.grow(1), Transcript::new().grow(1))
    });
    compare("counting 100 new MB", "10 new MB", 5, || (Transcript::new().grow(100), Transcript::new().grow(10)));
}
