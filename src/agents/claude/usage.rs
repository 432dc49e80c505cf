//! What Claude Code's records say of tokens and limits.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::agents::files::{entries, file_name};
use crate::agents::transcript::lines::Line;
use crate::agents::transcript::usage::model_name;
use crate::base::time::Time;
use crate::model::refusal::{Limit, RefusalCause};
use crate::model::usage::Tokens;
use crate::model::usage::meter::{Answer, Tally};

/// How many folders deep the transcripts of subagents lie. A workflow's have a folder of their own.
const DEPTH: u8 = 3;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    timestamp: String,
    message: Option<Reply>,
    /// In the record of calls that are no turn, such as a compaction.
    attachment: Option<Call>,
    compact_metadata: Option<Compaction>,
}

#[derive(Deserialize)]
struct Call {
    came: Option<Reply>,
}

#[derive(Deserialize)]
struct Reply {
    id: Option<String>,
    model: Option<String>,
    usage: Option<Counts>,
}

#[derive(Deserialize)]
struct Counts {
    input_tokens: Option<u64>,
    output_tokens: Option<u64>,
    cache_creation_input_tokens: Option<u64>,
    cache_read_input_tokens: Option<u64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Compaction {
    post_tokens: Option<u64>,
}

pub fn answer(line: &Line<'_>, tally: &mut Tally) -> Option<Answer> {
    let row: Row = (line.may_contain("\"usage\"") || line.may_contain("\"postTokens\"")).then(|| line.parse())??;
    if let Some(compaction) = row.compact_metadata {
        tally.context = compaction.post_tokens;
    }
    let Reply { id, model, usage } = row.message.or_else(|| row.attachment?.came)?;
    let usage = usage.filter(|_| model.as_deref() != Some("<synthetic>"))?;
    let tokens = Tokens {
        input: usage.input_tokens.unwrap_or(0).saturating_add(usage.cache_creation_input_tokens.unwrap_or(0)),
        output: usage.output_tokens.unwrap_or(0),
        cached: usage.cache_read_input_tokens.unwrap_or(0),
    };
    tally.model = model.as_deref().map(model_name).or(tally.model.take());
    tally.context = Some(tokens.input.saturating_add(tokens.cached));
    Some(Answer { id: id.unwrap_or_default(), at: Time::parse(&row.timestamp)?, tokens })
}

pub fn subagent_transcripts(transcript: &Path) -> Vec<PathBuf> {
    fn search(folder: &Path, depth: u8, found: &mut Vec<PathBuf>) {
        for path in entries(folder) {
            match file_name(&path) {
                name if name == "calls.jsonl.record" || (name.starts_with("agent-") && name.ends_with(".jsonl")) => {
                    found.push(path)
                }
                name if depth > 1 && !name.contains('.') => search(&path, depth - 1, found),
                _ => {}
            }
        }
    }
    let mut found = Vec::new();
    search(&transcript.with_extension("").join("subagents"), DEPTH, &mut found);
    found
}

/// What the record of a failed turn has beside its words.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Failure {
    error: serde_json::Value,
    api_error: serde_json::Value,
    api_error_status: serde_json::Value,
    quota_limits: serde_json::Value,
}

impl Failure {
    pub fn cause(&self, message: &str) -> RefusalCause {
        let quota = &self.quota_limits;
        if self.api_error == "usage_limit_reached" || quota["status"] == "rejected" {
            let resets_at =
                quota["resetsAt"].as_u64().map(|seconds| Time::of_milliseconds(seconds.saturating_mul(1000)));
            // Such as `seven_day_opus`.
            let is_for_model = quota["rateLimitType"].as_str().is_some_and(|kind| kind.starts_with("seven_day_"));
            RefusalCause::Limit(Limit { resets_at, is_for_model })
        } else if self.error == "billing_error" {
            RefusalCause::Limit(Limit::default())
        } else {
            RefusalCause::of_status(self.api_error_status.as_u64(), message)
        }
    }
}
