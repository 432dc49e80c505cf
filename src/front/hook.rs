//! What an agent's program runs as ensemble's hook. It prints nothing, takes no lock and always succeeds.

use std::path::Path;
use std::process::ExitCode;

use crate::agents::hooks;
use crate::machine::local::supervisor;
use crate::store::TeamDir;

pub fn run(journal: &Path) -> ExitCode {
    if hooks::record(journal, std::io::stdin().lock()).is_ok()
        && let Some(dir) = TeamDir::of_journal(journal)
    {
        supervisor::hint(&dir);
    }
    ExitCode::SUCCESS
}
