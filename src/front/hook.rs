//! What an agent's program runs as ensemble's hook. It takes no lock and always succeeds. All that it ever prints is a
//! person's approval of a plan.

use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

use crate::agents::hooks::{self, Recorded};
use crate::agents::requests::Requests;
use crate::machine::local::supervisor;
use crate::store::TeamDir;

/// Claude ignores an approval that has no `updatedInput`.
const APPROVAL: &str = r#"{"hookSpecificOutput":{"hookEventName":"PermissionRequest","decision":{"behavior":"allow",
"updatedInput":{},"updatedPermissions":[{"type":"setMode","mode":"acceptEdits","destination":"session"}]}}}"#;

pub fn run(journal: &Path, awaits_plans: bool) -> ExitCode {
    let recorded = hooks::record(journal, std::io::stdin().lock(), awaits_plans).unwrap_or(Recorded::Nothing);
    if recorded != Recorded::Nothing
        && let Some(dir) = TeamDir::of_journal(journal)
    {
        supervisor::hint(&dir);
    }
    if let Recorded::Awaited(request) = recorded
        && Requests::beside(journal).await_approval(&request)
    {
        let _ = writeln!(std::io::stdout(), "{APPROVAL}");
    }
    ExitCode::SUCCESS
}
