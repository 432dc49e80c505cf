//! The parsers that are written here, each fed any bytes. `scripts/fuzz` runs libFuzzer on them, and a test replays
//! what that has found.

use std::path::Path;
use std::sync::LazyLock;

use serde_json::{Value, json};

use crate::agents::requests::Requests;
use crate::agents::transcript::ProgramFiles;
use crate::agents::{guard, hooks, status_line};
use crate::base::names::{PaneId, TaskId};
use crate::base::os_text::StoredPath;
use crate::base::template;
use crate::base::time::Time;
use crate::base::url;
use crate::events::proxy;
use crate::machine::backlog::transfer::Transfer;
use crate::machine::backlog::worktree_calls::WorktreeCall;
use crate::machine::calls::{ListProcesses, Observe, PlacePanes, SendKeys, SignalProcesses};
use crate::machine::hosts::HostCall;
use crate::machine::hosts::protocol::{Hello, MARKER, Request, Response};
use crate::manifest::env_file;
use crate::manifest::memory::Memory;
use crate::model::backlog::{listing, trailer};
use crate::model::dialog::screen::DialogScreen;
use crate::model::kind::Program;
use crate::model::kind::echo::Pasted;
use crate::model::kind::{Kind, answer, built_in_names};
use crate::model::pane::Screen;
use crate::model::refusal::RefusalCause;
use crate::model::secrets::Secrets;
use crate::model::team::Team;
use crate::model::team_info::TeamInfo;
use crate::model::usage::meter::{Followed, Tally};
use crate::ops::init::convert;

pub fn run(target: &str, bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    match target {
        "toml" | "yaml" => manifest(&[(&format!("team.{target}"), bytes), ("prompt.md", b"{{ agent }}")]),
        "template" => {
            let is_escaped = template::placeholders(&text).any(|(_, name)| name == "{{");
            assert!(is_escaped || template::fill(&text, |_| None) == text);
            template::fill(&text, |name| Some(format!("{{{{ {name} }}}}")));
        }
        "env" => {
            let mut variables = env_file::Variables::default();
            let _ = variables.add(&env_file::parse(&text).unwrap_or_default(), &Default::default());
            assert!(variables.values.keys().all(|key| env_file::is_variable_name(key)));
        }
        "tmux" => crate::sys::tmux::parse_any(&text),
        "transcript" => transcript(bytes),
        "task" => task_file(bytes),
        "listing" => task_listing(&text),
        "trailer" => trailers(&text),
        "screen" => screen(&text),
        "hook" => hook(bytes),
        "guard" => command_guard(&text),
        "convert" => conversion(bytes),
        "proxy" => proxy_choice(&text),
        "host" => text.lines().for_each(host_line),
        _ => panic!("there is no target `{target}`"),
    }
}

/// What passes must also be planned, and stored and read back as the same team.
fn manifest(files: &[(&str, &[u8])]) {
    let Ok(resolved) = Memory(files).resolve() else { return };
    let team = resolved.team("");
    crate::plan::plan(&team, &Default::default(), Default::default(), &Default::default());
    let stored = serde_json::to_string(&team).and_then(|json| serde_json::from_str::<Team>(&json));
    assert!(stored.as_ref().is_ok_and(|stored| stored.is_same(&team)), "{stored:?} is not {team:?}");
}

fn task_file(bytes: &[u8]) {
    let team = b"[agents.w]\nkind = 'claude'\nworktree = true\n[queue]\nworkers = 'w'\nfrom = '*.md'";
    manifest(&[("team.toml", team), ("one.md", bytes), ("two.md", b"Two")]);
}

/// A tracker's text never becomes a command.
fn task_listing(text: &str) {
    for task in listing::parse(text, &Secrets::new(["hunter2-secret".to_owned()])).unwrap_or_default() {
        assert!(task.check.is_none() && !task.title.contains('\n') && TaskId::parse(&task.id).is_some(), "{task:?}");
    }
}

/// No title or result forges a trailer, or hides the true one.
fn trailers(text: &str) {
    let (Some(id), (title, said)) = (TaskId::parse("own"), text.split_once('\n').unwrap_or((text, ""))) else { return };
    let message = trailer::message(&id, title, said);
    assert!(trailer::ids(&message).eq(["own"]), "{message:?}");
    trailer::ids(text).for_each(drop);
}

/// Dialogs, input boxes, limits and answers, as every built-in kind reads them.
fn screen(text: &str) {
    static KINDS: LazyLock<Vec<Kind>> =
        LazyLock::new(|| built_in_names().filter_map(|name| Kind::resolve(name, None)).collect());
    let lines: Vec<&str> = text.trim_end().lines().map(str::trim_end).collect();
    let cursor_row = lines.iter().rposition(|line| line.trim_start().starts_with(['❯', '›', '>']));
    let cursor_column = 2 + text.len() % 3;
    let screen = Screen { text: lines.join("\n"), cursor_row, cursor_column, ..Screen::default() };
    let (pasted, now) = (lines.get(lines.len() / 2).copied().unwrap_or_default(), Time(1_800_000_000_000));
    for kind in KINDS.iter() {
        kind.read(&screen, Pasted(pasted));
        kind.receipts(&screen, Pasted(pasted));
        kind.shows_login_error(&screen, Pasted(pasted));
        kind.holds_all_of(&screen, pasted);
        kind.dialog_state(&screen);
        kind.trust_key(&screen);
        kind.shown_hook_refusal(&screen);
        kind.shows_queued_prompt(&screen);
        kind.shows_background_terminal(&screen);
        kind.shown_quota_dialog(&screen, now);
        kind.shown_limit_retry(&screen, now);
        kind.shows_own_resume(&screen);
        answer::answer_on(&screen.text, "0123456789abcdef", pasted, kind.decoration.as_ref());
    }
    for dialog in Program::all().map(|program| DialogScreen::read(program, &screen.text)) {
        let _ = (dialog.subject(), dialog.offer(), dialog.state(), dialog.is_half_drawn(), dialog.shows_diff());
        let _ = dialog.command.map(|command| command.is_of(pasted));
    }
    RefusalCause::of_words(text);
}

/// Entries, usage and the times of resets.
fn transcript(bytes: &[u8]) {
    let Ok(folder) = tempfile::tempdir() else { return };
    // Codex's time zone is read from this name.
    let file = &folder.path().join("rollout-2027-01-04T10-00-00-id.jsonl");
    assert!(std::fs::write(file, bytes).is_ok());
    for program in Program::all().map(ProgramFiles) {
        assert!(program.read_on(file, 0, drop) <= bytes.len() as u64);
        assert!(program.recap(file).preview.is_none_or(|preview| preview.chars().count() <= 200));
        program.last_entry(file);
        program.trace(file, bytes.len() as u64 / 3, "id");
        program.adapter().reset_time(file, &String::from_utf8_lossy(bytes));
        let _ = std::fs::File::open(file).map(|file| program.adapter().open_calls(&file));
        let files = vec![Tally::new(StoredPath(file.to_owned()))];
        let mut followed = Followed { program: program.0, files, floor: Time(0), has_cost: false };
        program.count(folder.path(), &mut followed, Time(0));
        assert!(program.count(folder.path(), &mut followed, Time(0)).is_empty(), "it is counted twice");
    }
}

/// As a hook's or a status line's input, and as the files that those write.
fn hook(bytes: &[u8]) {
    let Ok(folder) = tempfile::tempdir() else { return };
    let journal = folder.path().join("hooks.jsonl");
    assert!([&journal, &journal.with_file_name("cost.json")].iter().all(|file| std::fs::write(file, bytes).is_ok()));
    status_line::read(&journal);
    for line in bytes.split(|byte| *byte == b'\n') {
        let _ = hooks::record(&journal, line, true);
        // It would open whatever file that names.
        if serde_json::from_slice::<Value>(line).is_ok_and(|input| input["transcript_path"] == "none") {
            let _ = status_line::record(&journal, line);
        }
    }
    assert!(hooks::read(&journal, PaneId(0)).is_some());
    Requests::beside(&journal).read(PaneId(0));
    status_line::read(&journal);
}

/// The line is only read, and never run. What follows a denied command cannot undo that.
fn command_guard(line: &str) {
    let rules = guard::Rules { allow: vec!["git".into()], deny: vec!["git push".into()], ..Default::default() };
    let call = |line: &str| serde_json::from_value(json!({"tool_name": "Bash", "tool_input": {"command": line}}));
    let (Ok(alone), Ok(after_denied)) = (call(line), call(&format!("git push\n{line}"))) else { return };
    rules.approves(&alone);
    rules.refusal(&alone);
    assert!(rules.refusal(&after_denied).is_some() && !rules.approves(&after_denied));
}

fn conversion(bytes: &[u8]) {
    for name in ["old.yml", "old.json"] {
        let (folder, files) = (Path::new("/app"), &Memory(&[(name, bytes)]));
        let request =
            convert::Request { source: &folder.join(name), files, manifest_folder: folder, user_shell: "sh".into() };
        if let Ok(converted) = convert::convert(&request) {
            manifest(&[("team.toml", converted.text.as_bytes())]);
        }
    }
}

/// Its lines are an address, a proxy and `no_proxy`. Nothing is connected to.
fn proxy_choice(text: &str) {
    let lines: Vec<&str> = text.lines().collect();
    let Some(address) = lines.first().and_then(|line| url::address(line)) else { return };
    let _ = (url::basic_authorization(&address), url::host_and_port(&address));
    let variable = |name: &str| lines.get(if name == "no_proxy" { 2 } else { 1 }).map(|line| (*line).to_owned());
    let _ = proxy::choose(&address, variable);
}

/// A line from either end of a link. It is decoded, and not carried out.
fn host_line(line: &str) {
    fn decode<E: HostCall>(line: &str) {
        if let Ok(request) = serde_json::from_str::<Request<TeamInfo, Team, E>>(line) {
            let _ = request.fencing_token.check(Default::default(), E::ACTS_WITHIN.unwrap_or_default());
            assert!(serde_json::to_string(&request).is_ok());
        }
        if let Ok(response) = serde_json::from_str::<Response<E::Reply>>(line) {
            assert!(serde_json::to_string(&response).is_ok());
        }
    }
    let line = line.strip_prefix(MARKER).unwrap_or(line);
    let _ = serde_json::from_str::<Hello>(line);
    decode::<Observe>(line);
    decode::<SendKeys>(line);
    decode::<PlacePanes>(line);
    decode::<ListProcesses>(line);
    decode::<SignalProcesses>(line);
    decode::<Transfer>(line);
    decode::<WorktreeCall>(line);
}

#[cfg(all(feature = "fuzz", not(test)))]
libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    static TARGET: LazyLock<String> = LazyLock::new(|| std::env::var("FUZZ_TARGET").unwrap_or_default());
    run(&TARGET, bytes);
});

#[test]
fn the_seeds_and_what_fuzzing_has_found_pass() {
    let targets = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/fuzz").read_dir().unwrap().flatten();
    let inputs = targets.flat_map(|target| {
        target.path().read_dir().unwrap().flatten().map(move |file| (target.file_name(), file.path()))
    });
    assert!(inputs.map(|(target, file)| run(target.to_str().unwrap(), &std::fs::read(file).unwrap())).count() >= 15);
}
