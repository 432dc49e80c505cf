//! How far a phase's check has come, from the files that it leaves.

use std::fs::File;

use crate::base::error::Result;
use crate::model::phase_progress::PhaseProgress;
use crate::store::TeamDir;
use crate::store::environment::{Environments, quote_output};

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

pub fn check(dir: &TeamDir, phase_progress: &PhaseProgress) -> Result<Check> {
    // It writes its status before it lets go of the lock.
    let (is_running, files) = (dir.is_check_running(phase_progress), dir.check(phase_progress));
    let Ok(status) = std::fs::read_to_string(files.with_extension("status")) else {
        return Ok(if is_running { Check::Running } else { Check::Absent });
    };
    let secrets = Environments::read(dir).secret_values();
    let output = File::open(files.with_extension("out")).map(|file| quote_output(file, &secrets));
    Ok(Check::Ended { passed: status.trim() == "0", output: output.unwrap_or_default() })
}
