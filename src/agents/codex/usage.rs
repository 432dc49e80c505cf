//! What Codex's records say of tokens and limits.

use std::fs::File;
use std::path::Path;
use std::time::Duration;

use jiff::civil::DateTime;
use jiff::tz::Offset;
use serde::Deserialize;
use serde_json::Value;

use crate::agents::files::file_name;
use crate::agents::transcript::MAX_SEARCH_BYTES;
use crate::agents::transcript::lines::{self, Line};
use crate::agents::transcript::usage::model_name;
use crate::base::time::Time;
use crate::model::refusal::{Limit, RefusalCause};
use crate::model::usage::Tokens;
use crate::model::usage::meter::{Answer, Tally};

/// A record that has none of these says nothing of usage, and is not parsed.
const WORDS: [&str; 4] = ["\"token_usage_record\"", "\"token_count\"", "\"turn_context\"", "\"spawn_agent\""];

#[derive(Deserialize)]
struct Row {
    #[serde(rename = "type")]
    kind: String,
    timestamp: String,
    payload: Payload,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Payload {
    #[serde(rename = "type")]
    kind: String,
    model: Option<String>,
    thread_id: String,
    response_id: Option<String>,
    usage: Value,
    info: Value,
    rate_limits: Value,
    item: Option<Spawn>,
    timestamp: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spawn {
    tool: String,
    receiver_thread_ids: Vec<String>,
}

/// Its input includes what was read from the cache, and its output the reasoning.
fn tokens(usage: &Value) -> Tokens {
    let [input, output, cached] =
        ["input_tokens", "output_tokens", "cached_input_tokens"].map(|key| usage[key].as_u64().unwrap_or(0));
    Tokens { input: input.saturating_sub(cached), output, cached }
}

pub fn answer(line: &Line<'_>, tally: &mut Tally) -> Option<Answer> {
    let Row { kind, timestamp, payload } = WORDS.iter().any(|word| line.may_contain(word)).then(|| line.parse())??;
    tally.model = payload.model.as_deref().map(model_name).or(tally.model.take());
    // A fork begins with a copy of its parent's records.
    let is_own = file_name(&tally.file).contains(&payload.thread_id);
    let (id, usage) = match (kind.as_str(), payload.item) {
        ("token_usage_record", _) => {
            tally.has_answer_records = true;
            (is_own.then_some(payload.response_id.unwrap_or_default())?, &payload.usage)
        }
        (_, Some(spawn)) if spawn.tool == "spawn_agent" && is_own => {
            tally.subagents.extend(spawn.receiver_thread_ids);
            return None;
        }
        _ => {
            let (last, total) = (&payload.info["last_token_usage"], &payload.info["total_token_usage"]["total_tokens"]);
            tally.context = Some(last["total_tokens"].as_u64()?);
            tally.window = payload.info["model_context_window"].as_u64();
            // An older Codex has only this record, which it repeats with the same total.
            ((!tally.has_answer_records).then(|| total.to_string())?, last)
        }
    };
    Some(Answer { id, at: Time::parse(&timestamp)?, tokens: tokens(usage) })
}

/// `info` is the record's `codex_error_info`.
pub fn cause(info: &Value, message: &str) -> RefusalCause {
    let status = info.as_object().and_then(|kinds| kinds.values().next()?["http_status_code"].as_u64());
    match info.as_str() {
        Some("usage_limit_exceeded") => RefusalCause::Limit(Limit::default()),
        Some("server_overloaded" | "internal_server_error") => RefusalCause::Passing,
        Some("context_window_exceeded" | "bad_request") => RefusalCause::Other,
        _ => RefusalCause::of_status(status, message),
    }
}

/// When the limit ends: the latest reset of the newest turn's full rate-limit windows, else the time in the message.
pub fn reset_time(transcript: &Path, message: &str) -> Option<Time> {
    let file = File::open(transcript).ok()?;
    let of_turn = lines::backwards(&file, MAX_SEARCH_BYTES, |line| {
        let is_wanted = line.may_contain("\"token_count\"") || line.may_contain("\"task_started\"");
        let payload = is_wanted.then(|| line.parse::<Row>())??.payload;
        ["token_count", "task_started"].contains(&&*payload.kind).then_some(payload.rate_limits)
    });
    let windows = of_turn.iter().flat_map(|limits| [&limits["primary"], &limits["secondary"]]);
    let full = windows.filter(|window| window["used_percent"].as_f64() >= Some(100.0));
    let seconds = full.filter_map(|window| window["resets_at"].as_u64()).max();
    seconds.map(|seconds| Time::of_milliseconds(seconds.saturating_mul(1000))).or_else(|| {
        let newest = lines::backwards(&file, MAX_SEARCH_BYTES, |line| line.parse::<Row>())?;
        time_in(message, offset(&file, transcript)?, newest.timestamp.parse().ok()?)
    })
}

/// The zone that Codex runs in. A transcript's name has its start by the local clock, and its header has it in UTC.
fn offset(file: &File, transcript: &Path) -> Option<Offset> {
    const STEP: i64 = 15 * 60;
    let header = lines::forwards(file, 0, |line| Some(line.parse::<Row>()))??;
    let utc: jiff::Timestamp = header.payload.timestamp?.parse().ok()?;
    let local = DateTime::strptime("rollout-%Y-%m-%dT%H-%M-%S", file_name(transcript).get(..27)?).ok()?;
    let seconds = Offset::UTC.to_timestamp(local).ok()?.as_second() - utc.as_second();
    Offset::from_seconds(i32::try_from((seconds + STEP / 2).div_euclid(STEP) * STEP).ok()?).ok()
}

/// From "try again at 9:11 AM." on the day of `now`, or "try again at Dec 26th, 2026 12:51 AM.". It is the end of that
/// minute.
fn time_in(message: &str, offset: Offset, now: jiff::Timestamp) -> Option<Time> {
    let words = message.rsplit_once("ry again at ")?.1.trim_end().trim_end_matches('.');
    let local = match words.split_once(", ") {
        Some((day, rest)) => {
            let day = day.trim_end_matches(char::is_alphabetic);
            DateTime::strptime("%b %d %Y %I:%M %p", format!("{day} {rest}")).ok()?
        }
        None => offset.to_datetime(now).date().to_datetime(jiff::civil::Time::strptime("%I:%M %p", words).ok()?),
    };
    let milliseconds = u64::try_from(offset.to_timestamp(local).ok()?.as_millisecond()).ok()?;
    Some(Time::of_milliseconds(milliseconds) + Duration::from_secs(60))
}
