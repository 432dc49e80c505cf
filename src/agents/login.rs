//! Where the programs look for an account.

use std::path::PathBuf;

use crate::model::kind::Program;

impl Program {
    /// The file that a login leaves, for this process's variables.
    pub fn login_file(self) -> Option<PathBuf> {
        let name = match self {
            Program::Claude => ".credentials.json",
            Program::Codex => "auth.json",
            Program::Gemini => "oauth_creds.json",
        };
        Some(self.home(|key| std::env::var_os(key))?.join(name))
    }

    /// Whether an agent started from this process would find a key or a login. Neither is read, let alone tried.
    pub fn has_credentials(self) -> bool {
        let keys: &[&str] = match self {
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
            || self.login_file().is_some_and(|file| file.is_file())
    }
}
