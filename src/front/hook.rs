//! What an agent's program runs as ensemble's hook. It takes no lock and always succeeds. All that it ever prints is a
//! person's approval of a plan, that of a command in `allow`, or as a status line its own input.

use std::io::{Read, Write};
use std::path::Path;
use std::process::ExitCode;

use crate::agents::guard::{self, Rules};
use crate::agents::hooks::{self, Recorded};
use crate::agents::requests::Requests;
use crate::agents::status_line;
use crate::machine::local::supervisor;
use crate::store::TeamDir;

/// Claude ignores an approval that has no `updatedInput`.
const APPROVAL: &str = r#"{"hookSpecificOutput":{"hookEventName":"PermissionRequest","decision":{"behavior":"allow",
"updatedInput":{},"updatedPermissions":[{"type":"setMode","mode":"acceptEdits","destination":"session"}]}}}"#;

const COMMAND_APPROVAL: &str =
    r#"{"hookSpecificOutput":{"hookEventName":"PermissionRequest","decision":{"behavior":"allow"}}}"#;

pub fn run(journal: &Path, awaits_plans: bool) -> ExitCode {
    record(journal, std::io::stdin().lock(), awaits_plans)
}

/// A request that is approved opens no dialog, and so stays out of the journal.
pub fn approve_or_run(journal: &Path) -> ExitCode {
    let mut input = Vec::new();
    let _ = std::io::stdin().read_to_end(&mut input);
    if let Ok(rules) = Rules::read(&journal.with_file_name(guard::FILE))
        && serde_json::from_slice(&input).is_ok_and(|call| rules.approves(&call))
    {
        let _ = writeln!(std::io::stdout(), "{COMMAND_APPROVAL}");
        return ExitCode::SUCCESS;
    }
    record(journal, &input[..], false)
}

/// The user's own status line reads what this prints.
pub fn status_line(journal: &Path) -> ExitCode {
    let mut input = Vec::new();
    let _ = std::io::stdin().read_to_end(&mut input);
    if status_line::record(journal, &input).unwrap_or(false)
        && let Some(dir) = TeamDir::of_journal(journal)
    {
        supervisor::hint(&dir);
    }
    let _ = std::io::stdout().write_all(&input);
    ExitCode::SUCCESS
}

fn record(journal: &Path, input: impl Read, awaits_plans: bool) -> ExitCode {
    let recorded = hooks::record(journal, input, awaits_plans).unwrap_or(Recorded::Nothing);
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
