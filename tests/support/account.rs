//! An account at the lab's mock model servers: what it was served, and its limit.

use std::fs;
use std::path::PathBuf;
use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::{Value, json};

use super::World;

pub struct Account {
    kind: &'static str,
    key: String,
}

fn log() -> PathBuf {
    std::env::var_os("LAB_LOG").unwrap().into()
}

impl Account {
    /// One that no other test has.
    pub fn new(world: &World, kind: &'static str) -> Account {
        Account { kind, key: format!("{kind}-{}", world.base().file_name().unwrap().display()) }
    }

    /// The key of an agent's table that logs it in. Claude tells of a plan's limit only with this variable.
    pub fn env(&self) -> String {
        let variable = match self.kind {
            "claude" => "ANTHROPIC_API_KEY = '', CLAUDE_CODE_OAUTH_TOKEN",
            "codex" => "MOCK_KEY",
            _ => "GEMINI_API_KEY",
        };
        format!("env = {{ {variable} = '{}' }}", self.key)
    }

    /// Puts it at its plan's limit. Returns the Unix time of the reset.
    pub fn limit_for(&self, seconds: u64) -> u64 {
        let until = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs() + seconds;
        let (headers, error) = match self.kind {
            "claude" => (
                json!({
                    "anthropic-ratelimit-unified-status": "rejected",
                    "anthropic-ratelimit-unified-reset": until,
                    "anthropic-ratelimit-unified-representative-claim": "five_hour",
                    "anthropic-ratelimit-unified-overage-status": "rejected",
                }),
                json!({"type": "rate_limit_error", "message": "mock plan limit"}),
            ),
            "codex" => (
                json!({"x-codex-primary-used-percent": 100, "x-codex-primary-window-minutes": 300, "x-codex-primary-reset-at": until}),
                json!({"type": "usage_limit_reached", "message": "mock plan limit", "plan_type": "plus", "resets_at": until}),
            ),
            _ => (
                json!({}),
                json!({"code": 429, "status": "RESOURCE_EXHAUSTED", "message": "mock daily quota", "details": [{
                    "@type": "type.googleapis.com/google.rpc.QuotaFailure",
                    "violations": [{"quotaId": "GenerateRequestsPerDayPerProjectPerModel"}],
                }]}),
            ),
        };
        let reply =
            json!({"status": 429, "headers": headers, "body": {"type": "error", "error": error}, "until": until});
        let file = log().with_file_name("limits").join(format!("{}.json", self.key));
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file.with_extension("new"), reply.to_string()).unwrap();
        fs::rename(file.with_extension("new"), file).unwrap();
        until
    }

    /// Its rows of this kind in the servers' log.
    pub fn rows(&self, kind: &str) -> Vec<Value> {
        let log = fs::read_to_string(log()).unwrap_or_default();
        let rows = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        rows.filter(|row| row["kind"] == kind && row["key"] == *self.key).collect()
    }

    /// How many of its prompts that got through hold these words.
    pub fn prompts_with(&self, words: &str) -> usize {
        self.rows("prompt").iter().filter(|row| row["text"].as_str().unwrap().contains(words)).count()
    }

    /// The tokens and the cache reads that it was served in turns. Titles and routing are in no program's records.
    pub fn served(&self) -> (u64, u64) {
        let rows = self.rows("served");
        let answers = rows.iter().filter(|row| row["was"] == "prompt" || row["was"] == "tool_result").count() as u64;
        (answers * if self.kind == "claude" { 100 + 20 + 7 } else { 100 - 30 + 10 }, answers * 30)
    }
}
