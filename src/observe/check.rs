//! How far a phase's check has come, from the files that it leaves.

use std::io::{Read, Seek, SeekFrom};

use crate::base::error::Result;
use crate::base::text::{without_controls, without_escapes};
use crate::state::TeamDir;
use crate::state::environment::{Environments, without_secrets};

/// How much of its output's end goes into `{{ results }}`.
const OUTPUT_BYTES: u64 = 8 << 10;

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Check {
    #[default]
    Absent,
    Running,
    Ended {
        passed: bool,
        output: String,
    },
}

pub fn check(dir: &TeamDir, serial: u32) -> Result<Check> {
    // It writes its status before it lets go of the lock.
    let (is_running, files) = (dir.is_check_running(serial), dir.check(serial));
    let Ok(status) = std::fs::read_to_string(files.with_extension("status")) else {
        return Ok(if is_running { Check::Running } else { Check::Absent });
    };
    let (mut bytes, mut is_cut) = (Vec::new(), false);
    if let Ok(mut file) = std::fs::File::open(files.with_extension("out")) {
        let length = file.metadata().map_or(0, |metadata| metadata.len());
        is_cut = length > OUTPUT_BYTES;
        let _ = file
            .seek(SeekFrom::Start(length.saturating_sub(OUTPUT_BYTES)))
            .and_then(|_| file.take(OUTPUT_BYTES).read_to_end(&mut bytes));
    }
    let text = without_controls(&without_escapes(&String::from_utf8_lossy(&bytes)));
    // A line that was cut may hold the rest of a secret.
    let whole = if is_cut { text.split_once('\n').map_or("", |(_, rest)| rest) } else { &text };
    Ok(Check::Ended {
        passed: status.trim() == "0",
        output: without_secrets(whole, &Environments::read(dir).secret_values()),
    })
}
