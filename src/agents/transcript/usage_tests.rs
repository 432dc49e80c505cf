//! Tokens and limits in each program's records.

use std::fs;
use std::io::Write;

use serde_json::{Value, json};

use super::*;
use crate::base::os_text::StoredPath;
use crate::model::refusal::{Limit, RefusalCause};
use crate::model::usage::meter::{Followed, Tally};
use crate::model::usage::{Prices, Usage};

fn time(second: u8) -> String {
    format!("2026-01-01T10:00:{second:02}Z")
}

fn append(file: &Path, text: impl std::fmt::Display) {
    fs::create_dir_all(file.parent().unwrap()).unwrap();
    write!(File::options().create(true).append(true).open(file).unwrap(), "{text}").unwrap();
}

fn lines(rows: &[Value]) -> String {
    rows.iter().map(|row| format!("{row}\n")).collect()
}

fn follow(program: Program, file: &Path) -> Followed {
    Followed { program, files: vec![Tally::new(StoredPath(file.into()))], floor: Time(0), has_cost: false }
}

/// The tokens and cache reads that are new.
fn count(conversation: &mut Followed) -> (u64, u64) {
    let spends = ProgramFiles(conversation.program).count(Path::new("/nowhere"), conversation, Time::now());
    let amount = spends.iter().map(|spend| &spend.usage).sum::<Usage>().amount(&Prices::default());
    (amount.tokens, amount.cached)
}

fn claude_answer(id: &str, second: u8, output: u64) -> Value {
    let usage = json!({"input_tokens": 100, "cache_creation_input_tokens": 20, "output_tokens": output, "cache_read_input_tokens": 3});
    json!({"type": "assistant", "timestamp": time(second), "message": {"id": id, "model": "big", "usage": usage}})
}

#[test]
fn an_answer_counts_once_however_its_file_grows_or_is_written_again() {
    let folder = tempfile::tempdir().unwrap();
    let (file, last) = (folder.path().join("one.jsonl"), lines(&[claude_answer("b", 2, 7)]));
    let mut conversation = follow(Program::Claude, &file);
    append(&file, lines(&[claude_answer("a", 1, 1), claude_answer("a", 1, 7)]) + &last[..20]);
    assert_eq!([count(&mut conversation), count(&mut conversation)], [(127, 3), (0, 0)]);
    append(&file, &last[20..]);
    append(&folder.path().join("one/subagents/agent-1.jsonl"), lines(&[claude_answer("c", 1, 7)]));
    assert_eq!(count(&mut conversation), (254, 6));
    fs::write(&file, lines(&[claude_answer("a", 1, 7), claude_answer("d", 3, 7)])).unwrap();
    assert_eq!(count(&mut conversation), (127, 3));

    let mut fork = Followed { floor: Time::parse(&time(2)).unwrap(), ..follow(Program::Claude, &file) };
    assert_eq!(count(&mut fork), (127, 3));
}

#[test]
fn what_was_counted_is_not_read_again() {
    let folder = tempfile::tempdir().unwrap();
    let (file, first) = (folder.path().join("one.jsonl"), lines(&[claude_answer("a", 1, 1)]));
    let mut conversation = follow(Program::Claude, &file);
    append(&file, &first);
    count(&mut conversation);
    fs::write(&file, lines(&[claude_answer("x", 8, 9), claude_answer("b", 9, 7)])).unwrap();
    assert_eq!(count(&mut conversation), (127, 3));
}

#[test]
fn codex_counts_by_its_answers_or_by_totals_that_it_repeats() {
    let usage = json!({"input_tokens": 100, "cached_input_tokens": 30, "output_tokens": 10, "total_tokens": 110});
    let info = |total: u64| json!({"last_token_usage": usage, "total_token_usage": {"total_tokens": total}, "model_context_window": 1100});
    let total = |total| json!({"type": "event_msg", "timestamp": time(1), "payload": {"type": "token_count", "info": info(total)}});
    let answer = |thread: &str, id: &str| json!({"type": "token_usage_record", "timestamp": time(1), "payload": {"thread_id": thread, "response_id": id, "usage": usage}});
    for rows in [
        vec![total(110), total(110), total(220)],
        vec![answer("parent", "0"), total(110), answer("own", "1"), total(220), answer("own", "2"), total(330)],
    ] {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("rollout-own.jsonl");
        append(&file, lines(&rows));
        let mut conversation = follow(Program::Codex, &file);
        assert_eq!((count(&mut conversation), conversation.files[0].context_percent()), ((160, 60), Some(10)));
    }
}

#[test]
fn a_limit_is_told_from_a_passing_error_and_from_a_refused_login() {
    let limit = |resets_at: Option<Time>, is_for_model| RefusalCause::Limit(Limit { resets_at, is_for_model });
    let claude = |words: &str, more: Value| {
        let mut row = json!({"type": "assistant", "isApiErrorMessage": true, "message": {"content": [{"type": "text", "text": words}]}});
        row.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        (Program::Claude, row)
    };
    let codex = |words: &str, info: Value| {
        let error = json!({"message": words, "codex_error_info": info});
        (Program::Codex, json!({"type": "event_msg", "payload": {"type": "task_complete", "error": error}}))
    };
    let gemini = |words: &str| (Program::Gemini, json!({"id": "1", "type": "error", "content": words}));
    let quota = json!({"apiErrorStatus": 429, "quotaLimits": {"status": "rejected", "resetsAt": 1_800_000_000}});
    for ((program, mut row), cause) in [
        (claude("You've hit your limit", quota), limit(Some(Time(1_800_000_000_000)), false)),
        (claude("Credit balance is too low", json!({"error": "billing_error"})), limit(None, false)),
        (claude("rate limit for your API key", json!({"apiErrorStatus": 429})), RefusalCause::Passing),
        (claude("Overloaded", json!({"apiErrorStatus": 529})), RefusalCause::Passing),
        (claude("Please run /login", json!({"apiErrorStatus": 401})), RefusalCause::Login),
        (claude("Prompt is too long: 500 tokens over", json!({"apiErrorStatus": 400})), RefusalCause::Other),
        (codex("You've hit your usage limit.", json!("usage_limit_exceeded")), limit(None, false)),
        (codex("exceeded retry limit", json!({"too_many": {"http_status_code": 429}})), RefusalCause::Passing),
        (codex("unexpected status 401 Unauthorized", json!("other")), RefusalCause::Login),
        (gemini("[API Error: You have exhausted your daily quota on this model.]"), limit(None, true)),
        (gemini("[API Error: Your quota will reset after 9s.]"), limit(Time::parse(&time(10)), true)),
        (gemini("[API Error: got status 503]"), RefusalCause::Passing),
    ] {
        let folder = tempfile::tempdir().unwrap();
        row["timestamp"] = time(1).into();
        append(&folder.path().join("one"), lines(&[row.clone()]));
        let refusal = ProgramFiles(program).last_entry(&folder.path().join("one")).and_then(|last| last.refusal());
        assert_eq!(refusal.map(|refusal| refusal.cause), Some(cause), "{row}");
    }
}

#[test]
fn codex_s_reset_comes_from_its_full_window_or_from_its_words_in_its_own_zone() {
    let event = |payload: Value| json!({"type": "event_msg", "timestamp": time(5), "payload": payload});
    let window = |percent: u8, reset: u64| json!({"used_percent": percent, "resets_at": reset});
    let full = event(
        json!({"type": "token_count", "rate_limits": {"primary": window(100, 60), "secondary": window(40, 999)}}),
    );
    let started = event(json!({"type": "task_started"}));
    for (rows, words, reset) in [
        (vec![started.clone(), full.clone()], "Try again at 9:11 PM.", Some("1970-01-01T00:01:00Z")),
        (vec![full, started], "Try again at 9:11 PM.", Some("2026-01-01T15:42:00Z")),
        (vec![], "or try again at Jan 3rd, 2026 12:51 AM.", Some("2026-01-02T19:22:00Z")),
        (vec![], "Try again later.", None),
    ] {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("rollout-2026-01-01T15-30-00-own.jsonl");
        let header = json!({"type": "session_meta", "timestamp": time(0), "payload": {"timestamp": time(0)}});
        append(&file, lines(&[vec![header], rows].concat()));
        assert_eq!(adapter(Program::Codex).reset_time(&file, words), reset.and_then(Time::parse), "{words}");
    }
}
