//! What an agent's program runs before a tool. Exit status 2 refuses the call, and the model is told why.

use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use crate::agents::guard::{Call, Rules};

pub fn run(rules: &Path) -> ExitCode {
    let unreadable = |error| Some(format!("ensemble cannot check this call against {}: {error}", rules.display()));
    let Some(reason) = refusal(rules).unwrap_or_else(unreadable) else { return ExitCode::SUCCESS };
    let _ = writeln!(io::stderr(), "{reason}");
    ExitCode::from(2)
}

fn refusal(rules: &Path) -> io::Result<Option<String>> {
    let call: Call = serde_json::from_reader(io::stdin().lock())?;
    Ok(Rules::read(rules)?.refusal(&call))
}
