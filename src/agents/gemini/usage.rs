//! What Gemini's records say of tokens and limits.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::agents::files::{entries, file_name};
use crate::agents::transcript::lines::Line;
use crate::agents::transcript::usage::model_name;
use crate::base::time::{Time, parse_duration};
use crate::model::refusal::{Limit, RefusalCause};
use crate::model::usage::Tokens;
use crate::model::usage::meter::{Answer, Tally};

/// The size of the context window, which no record has. Gemini CLI takes this for every `gemini-` model.
const WINDOW: u64 = 1 << 20;

#[derive(Deserialize)]
struct Row {
    id: String,
    timestamp: String,
    model: Option<String>,
    tokens: serde_json::Value,
}

pub fn answer(line: &Line<'_>, tally: &mut Tally) -> Option<Answer> {
    let row: Row = line.may_contain("\"tokens\"").then(|| line.parse())??;
    let [input, cached, tool, output, thoughts] =
        ["input", "cached", "tool", "output", "thoughts"].map(|key| row.tokens[key].as_u64().unwrap_or(0));
    tally.context = Some(row.tokens["input"].as_u64()?);
    tally.window = row.model.as_ref().filter(|model| model.starts_with("gemini-")).map(|_| WINDOW);
    tally.model = row.model.as_deref().map(model_name);
    let input = input.saturating_sub(cached).saturating_add(tool);
    let tokens = Tokens { input, output: output.saturating_add(thoughts), cached };
    Some(Answer { id: row.id, at: Time::parse(&row.timestamp)?, tokens })
}

/// These are in a folder named by the conversation's id. The transcript's name ends with the start of that id.
pub fn subagent_transcripts(transcript: &Path) -> Vec<PathBuf> {
    let id = file_name(transcript).trim_end_matches(".jsonl").rsplit('-').next().filter(|id| !id.is_empty());
    let beside = transcript.parent().map(entries).unwrap_or_default().into_iter();
    let folders = beside.filter(|folder| id.is_some_and(|id| file_name(folder).starts_with(id)));
    folders.flat_map(|folder| entries(&folder)).filter(|file| file_name(file).ends_with(".jsonl")).collect()
}

/// Why a turn was refused, by the error's message. Gemini's quotas are for one model each.
pub fn cause(message: &str, at: Option<Time>) -> RefusalCause {
    let delay = message
        .split_once("reset after ")
        .and_then(|(_, rest)| parse_duration(rest.split([' ', ']', '\n']).next()?.trim_end_matches('.')).ok());
    if delay.is_some()
        || ["exhausted your daily quota", "exhausted your capacity"].iter().any(|own| message.contains(own))
    {
        RefusalCause::Limit(Limit { resets_at: at.zip(delay).map(|(at, delay)| at + delay), is_for_model: true })
    } else if message.contains("Please wait and try again later") {
        RefusalCause::Passing
    } else {
        RefusalCause::of_words(message)
    }
}
