//! Where the programs look for an account.

use std::path::PathBuf;

use super::transcript::ProgramFiles;
use crate::model::kind::Program;

/// The file that a login leaves, for this process's variables.
pub fn login_file(program: Program) -> Option<PathBuf> {
    let name = match program {
        Program::Claude => ".credentials.json",
        Program::Codex => "auth.json",
        Program::Gemini => "oauth_creds.json",
    };
    Some(ProgramFiles(program).home(|key| std::env::var_os(key))?.join(name))
}

/// Whether an agent started from this process would find a key or a login. Neither is read or tested.
pub fn has_credentials(program: Program) -> bool {
    let keys: &[&str] = match program {
        Program::Claude => &[
            "ANTHROPIC_API_KEY",
            "ANTHROPIC_AUTH_TOKEN",
            "CLAUDE_CODE_OAUTH_TOKEN",
            "CLAUDE_CODE_USE_BEDROCK",
            "CLAUDE_CODE_USE_VERTEX",
        ],
        Program::Codex => &["OPENAI_API_KEY", "CODEX_API_KEY"],
        Program::Gemini => &["GEMINI_API_KEY", "GOOGLE_API_KEY", "GOOGLE_APPLICATION_CREDENTIALS"],
    };
    keys.iter().any(|key| std::env::var_os(key).is_some_and(|value| !value.is_empty()))
        || login_file(program).is_some_and(|file| file.is_file())
}
