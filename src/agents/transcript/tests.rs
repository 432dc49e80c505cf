use std::io::Write;

use serde_json::{Value, json};

use super::*;
use crate::model::agent_state::{State, state_by_transcript};

const NOW: &str = "2030-01-01T00:01:00Z";

fn file(rows: &[Value], tail: &str) -> tempfile::NamedTempFile {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    rows.iter().for_each(|row| writeln!(file, "{row}").unwrap());
    write!(file, "{tail}").unwrap();
    file
}

fn user(content: Value) -> Value {
    json!({"type": "user", "timestamp": "2030-01-01T00:00:30Z", "message": {"content": content}})
}

fn assistant(content: Value, stop: &str) -> Value {
    json!({"type": "assistant", "timestamp": "2030-01-01T00:00:30Z", "message": {"id": "m", "content": content, "stop_reason": stop}})
}

fn call(tool: &str) -> Value {
    assistant(json!([{"type": "tool_use", "name": tool, "input": {}}]), "tool_use")
}

fn state(rows: &[Value], tail: &str, now: &str) -> State {
    state_by_transcript(
        ProgramFiles(Program::Claude).last_entry(file(rows, tail).path()).as_ref(),
        Time::parse(now).unwrap(),
    )
}

#[test]
fn the_last_message_gives_the_state() {
    let mut error = assistant(json!("API Error: 500"), "stop_sequence");
    error["isApiErrorMessage"] = json!(true);
    for (row, recent, old) in [
        (
            assistant(json!([{"type": "text", "text": "Do you want to proceed?"}]), "end_turn"),
            State::Waiting,
            State::Idle,
        ),
        (assistant(json!("as a string"), "end_turn"), State::Waiting, State::Idle),
        (call("AskUserQuestion"), State::Blocked, State::Idle),
        (call("Bash"), State::Working, State::Idle),
        (user(json!([{"type": "tool_result", "content": "x"}])), State::Working, State::Idle),
        (user(json!("a prompt")), State::Working, State::Idle),
        (user(json!([{"type": "text", "text": "[Request interrupted by user]"}])), State::Waiting, State::Idle),
        (json!({"type": "progress", "timestamp": "2030-01-01T00:00:30Z"}), State::Working, State::Idle),
        (error, State::Error, State::Error),
        (
            json!({"type": "user", "isCompactSummary": true, "message": {"content": "x"}}),
            State::Unknown,
            State::Unknown,
        ),
        (json!({"type": "last-prompt"}), State::Unknown, State::Unknown),
    ] {
        let rows = [row];
        assert_eq!(
            (state(&rows, "", "2030-01-01T00:01:30Z"), state(&rows, "", "2030-01-01T00:01:31Z")),
            (recent, old),
            "{}",
            rows[0]
        );
    }
    assert_eq!(state(&[], "", NOW), State::Unknown);
}

#[test]
fn damage_and_bookkeeping_at_the_tail_are_passed_over() {
    let huge = "x".repeat(3 << 20);
    let mut of_subagent = call("Bash");
    of_subagent["isSidechain"] = json!(true);
    let rows = [
        call("Bash"),
        assistant(json!("done"), "end_turn"),
        json!({"type": "api-request-blob", "blob": huge}),
        of_subagent,
        json!({"type": "system"}),
    ];
    for tail in ["", "{\"type\": \"user\", \"mess", "\0\0\0\nnot json\n\n[1]\n"] {
        assert_eq!(state(&rows, tail, NOW), State::Waiting);
    }
    let rows = [assistant(json!("earlier"), "end_turn"), user(json!([{"type": "tool_result", "content": huge}]))];
    assert_eq!(state(&rows, "", NOW), State::Working);
    assert_eq!(ProgramFiles(Program::Claude).recap(file(&rows, "").path()).preview.as_deref(), Some("earlier"));
}

#[test]
fn a_preview_is_three_clean_lines_of_at_most_200_characters() {
    assert_eq!(
        recap::preview("\n\x1b[31mone\x1b[0m\x07\r\n\ntwo\tx\nthree\nfour").as_deref(),
        Some("one\ntwo x\nthree")
    );
    assert_eq!(recap::preview(&"한".repeat(300)), Some("한".repeat(199) + "…"));
    assert_eq!(recap::preview(" \n"), None);
}

#[test]
fn only_a_prompt_record_is_evidence() {
    let echo = [json!({"type": "last-prompt", "lastPrompt": "id abc"}), assistant(json!("id abc"), "end_turn")];
    assert_eq!(ProgramFiles(Program::Claude).trace(file(&echo, "").path(), 0, "abc"), Trace::default());
    let joined = [json!({"type": "attachment", "attachment": {"type": "queued_command", "prompt": "id abc"}})];
    assert!(ProgramFiles(Program::Claude).trace(file(&joined, "").path(), 0, "abc").taken);
}

#[test]
fn a_queued_prompt_waits_until_its_own_record_or_its_withdrawal() {
    let queue = |operation: &str| json!({"type": "queue-operation", "operation": operation});
    let result = || user(json!([{"type": "tool_result", "content": "x"}]));
    let joined = json!({"type": "attachment", "attachment": {"type": "queued_command", "prompt": "second"}});
    for (later, waits) in [
        (vec![], false),
        (vec![queue("enqueue")], true),
        (vec![queue("enqueue"), call("Bash"), json!({"type": "last-prompt"})], true),
        (vec![queue("enqueue"), queue("remove"), result()], true),
        (vec![queue("enqueue"), queue("remove"), result(), joined], false),
        (vec![queue("enqueue"), queue("dequeue")], true),
        (vec![queue("enqueue"), queue("dequeue"), user(json!("second")), call("Bash")], false),
        (vec![queue("enqueue"), queue("popAll")], false),
    ] {
        let rows = [vec![user(json!("first")), call("Bash")], later].concat();
        assert_eq!(adapter(Program::Claude).has_queued_prompt(file(&rows, "").path()), waits, "{rows:?}");
    }
}

#[test]
fn a_gemini_that_lost_its_file_does_not_take_that_of_the_one_that_deleted_it() {
    let home = tempfile::tempdir().unwrap();
    let chats = home.path().join("tmp/app/chats");
    std::fs::create_dir_all(&chats).unwrap();
    let at = |second: u8| format!("2026-01-01T10:00:{second:02}Z");
    let header = |id: &str, second: u8| format!("{}\n", serde_json::json!({"sessionId": id, "startTime": at(second)}));
    for (id, text) in [("first", header("first", 8)), ("second", String::new()), ("third", header("third", 43))] {
        std::fs::write(chats.join(format!("session-2026-01-01T10-00-{id}.jsonl")), text).unwrap();
    }
    let time = |second: u8| Time::parse(&at(second)).unwrap();
    for (id, started, next) in [("first", 5, Some(20)), ("second", 20, Some(40)), ("third", 40, None)] {
        let start = Start { at: time(started), next: next.map(time) };
        let found =
            ProgramFiles(Program::Gemini).newest_for(home.path(), Path::new("/app"), start, false, &HashSet::new());
        assert_eq!(found.unwrap().0, id);
    }
}

#[test]
fn a_compaction_summary_is_no_prompt() {
    let mut summary = user(json!("This session is being continued from a previous conversation."));
    summary["isCompactSummary"] = json!(true);
    let rows = [user(json!("id abc")), json!({"type": "system"}), summary, assistant(json!("the answer"), "end_turn")];
    let mut events = Vec::new();
    ProgramFiles(Program::Claude).read_on(file(&rows, "").path(), 0, |entry| events.push(entry.event));
    assert_eq!(events, [Event::Prompt("id abc".into()), Event::Ended("the answer".into())]);
}

#[test]
fn reading_on_gives_each_entry_once_however_its_line_is_cut() {
    let text = format!("{}\n{}\n", user(json!("first")), user(json!("second")));
    for cut in 0..=text.len() {
        let (mut transcript, mut events) = (file(&[], &text[..cut]), Vec::new());
        let path = transcript.path().to_owned();
        let next = ProgramFiles(Program::Claude).read_on(&path, 0, |entry| events.push(entry.event));
        write!(transcript, "{}", &text[cut..]).unwrap();
        ProgramFiles(Program::Claude).read_on(&path, next, |entry| events.push(entry.event));
        assert_eq!(events, [Event::Prompt("first".into()), Event::Prompt("second".into())], "cut at {cut}");
    }
}

fn codex(payload: Value) -> Value {
    json!({"type": "event_msg", "timestamp": "2030-01-01T00:00:30Z", "payload": payload})
}

#[test]
fn a_codex_thread_of_the_older_form_proves_a_prompt_and_its_answer() {
    let rows = [
        codex(json!({"type": "user_message", "message": "id abc"})),
        codex(json!({"type": "agent_message", "message": "an answer"})),
    ];
    let trace = ProgramFiles(Program::Codex).trace(file(&rows, "").path(), 0, "abc");
    assert_eq!(trace, Trace { taken: true, answered: true, ..Trace::default() });
}

#[test]
fn a_command_that_ends_after_its_turn_opens_none_in_codex() {
    let rows = [
        codex(json!({"type": "task_complete", "last_agent_message": "it runs"})),
        codex(json!({"type": "item_completed", "item": {"type": "CommandExecution"}})),
    ];
    assert!(!ProgramFiles(Program::Codex).last_entry(file(&rows, "").path()).unwrap().is_open());
}
