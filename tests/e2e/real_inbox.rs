//! The dialogs of the real agents, answered from outside.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::real::{await_all, turns};
use crate::support::lab::{KINDS, lab, trio};
use crate::support::{World, signal, wait_until};

fn send(world: &World, kind: &str, text: &str) {
    let text = if kind == "codex" { text.replace("RUN:", "ESCALATE:") } else { text.to_owned() };
    world.ok(&format!("send {kind} {}", shlex::try_quote(&text).unwrap()));
}

/// The dialog with this text, which is none of those that were seen before.
#[track_caller]
fn next_dialog(world: &World, kind: &str, text: &str, seen: &[&str]) -> (String, Value) {
    let mut found = None;
    wait_until(&format!("{kind} asks {text:?}"), || {
        let is_new = |item: &Value| !seen.contains(&item["id"].as_str().unwrap());
        found = world.items().into_iter().find(|item| item["agent"] == kind && item["text"] == text && is_new(item));
        found.is_some()
    });
    found.map(|item| (item["id"].as_str().unwrap().to_owned(), item)).unwrap()
}

/// Whether a model has been sent these words, in a prompt or in a tool's result.
fn has_reached_a_model(words: &str) -> bool {
    std::fs::read_to_string(std::env::var("LAB_LOG").unwrap()).unwrap().contains(words)
}

fn answer_commands(world: &World, kind: &str) {
    let (first, lines) = (format!("echo once >>{kind}.log"), || world.read(&format!("{kind}.log")).lines().count());
    send(world, kind, &format!("RUN: {first}\nTHEN: {first}"));
    let (id, item) = next_dialog(world, kind, &first, &[]);
    assert!(item["type"] == "permission" && item["choices"].as_array().unwrap().len() >= 2, "{item}");
    // Claude drops a key that comes as its dialog opens.
    std::thread::sleep(std::time::Duration::from_millis(600));
    world.tmux(&format!("send-keys -t {} 1", world.pane(kind).id));
    wait_until("it has run", || lines() == 1);
    let again = next_dialog(world, kind, &first, &[&id]).0;
    world.run(&format!("answer {id} --allow")).exits(3);
    world.ok(&format!("answer {again} --allow"));
    wait_until("it has run again", || lines() == 2);
    world.ok(&format!("wait {kind}"));

    // It is asked again, so no answer was "always". This one is longer than the pane is high.
    let long = format!("{first}; echo {} >refused", "'a long  word' ".repeat(300));
    send(world, kind, &format!("RUN: {long}"));
    world.ok(&format!("answer {} --deny 'reason-for-{kind}'", next_dialog(world, kind, &long, &[]).0));
    wait_until("the model has the reason", || !turns(kind, &format!("reason-for-{kind}")).is_empty());
    assert_eq!((lines(), world.read("refused")), (2, String::new()));

    // A refusal with no reason may end the turn, and the agent then waits for a word.
    world.ok(&format!("wait {kind}"));
    send(world, kind, "RUN: touch refused");
    world.ok(&format!("answer {} --deny", next_dialog(world, kind, "touch refused", &[]).0));
    assert_eq!(world.await_item(kind, "you refused").1["type"], "reply");
}

#[test]
#[ignore = "needs the lab: scripts/test --real"]
fn commands_are_shown_whole_and_an_id_is_good_for_one_dialog() {
    let world = trio("");
    world.ok("apply");
    std::thread::scope(|scope| KINDS.iter().for_each(|kind| drop(scope.spawn(|| answer_commands(&world, kind)))));
    for kind in KINDS {
        send(&world, kind, &format!("RUN: touch {kind}-a\nALSO: touch {kind}-b"));
        let (id, first) = world.await_item(kind, &format!("touch {kind}-"));
        let file = first["text"].as_str().unwrap().strip_prefix("touch ").unwrap().to_owned();
        world.ok(&format!("answer {id} --allow"));
        let other = format!("{kind}-{}", if file.ends_with('a') { 'b' } else { 'a' });
        world.ok(&format!("answer {} --choice 1", next_dialog(&world, kind, &format!("touch {other}"), &[]).0));
        wait_until("both have run", || [&file, &other].iter().all(|file| world.dir.join(file).exists()));
    }
}

#[test]
#[ignore = "needs the lab: scripts/test --real"]
fn edits_and_questions_are_shown_and_answered() {
    let world = trio("");
    world.edit("kind = 'codex'", "kind = 'codex'\nargs = ['--enable', 'default_mode_request_user_input']");
    world.ok("apply");
    let content: String = (1..=80).map(|line| format!("line {line}\n")).collect();
    let write = |tool: &str, kind: &str| {
        format!("TOOL: {tool} {}", json!({"file_path": world.dir.join(kind), "content": content}))
    };
    for (kind, prompt) in [
        ("claude", write("Write", "claude")),
        ("codex", "PATCH: codex".into()),
        ("gemini", write("write_file", "gemini")),
    ] {
        send(&world, kind, &prompt);
        let (id, item) = world.await_item(kind, if kind == "codex" { "*** Add File" } else { "+line 1\n+line 2" });
        assert!(kind == "codex" || item["text"].as_str().unwrap().contains("+line 80"), "{item}");
        world.ok(&format!("answer {id} --allow"));
        wait_until("it is written", || world.dir.join(kind).exists());
    }
    let options = json!([{"label": "Red", "description": "warm"}, {"label": "Blue", "description": "cold"}]);
    let ask = |kind: &str, tool: &str| {
        let question = |text: &str| {
            let mut question = json!({"question": text, "header": &text[6..9], "options": options});
            let own = [
                ("claude", "multiSelect", json!(false)),
                ("codex", "id", json!(text[6..9])),
                ("gemini", "type", json!("choice")),
            ];
            own.into_iter().filter(|own| own.0 == kind).for_each(|(_, key, value)| question[key] = value);
            question
        };
        send(
            &world,
            kind,
            &format!("TOOL: {tool} {}", json!({"questions": [question("Which colour?"), question("Which other?")]})),
        );
        let (id, item) = next_dialog(&world, kind, "Which colour?", &[]);
        assert_eq!(
            json!([item["type"], item["choices"], item["note"]]),
            json!(["question", ["Red", "Blue"], "Red: warm\nBlue: cold"])
        );
        world.run(&format!("answer {id} --allow")).exits(2);
        world.ok(&format!("answer {id} --choice 2"));
        world.ok(&format!("answer {} '2 greens for {kind}'", next_dialog(&world, kind, "Which other?", &[]).0));
        if kind != "codex" {
            let (id, review) = world.await_item(kind, "2 greens");
            assert!(review["text"].as_str().unwrap().contains("Blue"), "{review}");
            world.ok(&format!("answer {id} --choice 1"));
        }
        wait_until("the model has the answer", || has_reached_a_model(&format!("2 greens for {kind}")));
    };
    KINDS
        .into_iter()
        .zip(["AskUserQuestion", "request_user_input", "ask_user"])
        .for_each(|(kind, tool)| ask(kind, tool));
}

#[test]
#[ignore = "needs the lab: scripts/test --real"]
fn an_allowed_plan_goes_on_under_the_declared_permissions() {
    let mut world = lab();
    world.set("IS_SANDBOX", "1");
    let modes = [("ask", "manual mode on"), ("edits", "accept edits on"), ("all", "bypass permissions on")];
    let agents =
        modes.map(|(level, _)| format!("[agents.{level}]\nkind = 'claude'\ntrust = true\npermissions = '{level}'\n"));
    world.manifest(&agents.concat().replace("agents.all", "agents.all_"));
    world.ok("apply");
    for (level, mode) in modes {
        let agent = level.replace("all", "all_");
        let pane = world.pane(&agent).id;
        world.ok(&format!("send {agent} --command /plan"));
        wait_until("it plans", || world.screen(&pane).contains("plan mode on"));
        if level == "ask" {
            send(&world, &agent, "PLAN: # First try");
            world.ok(&format!("answer {} --deny 'plan it smaller'", world.await_item(&agent, "# First try").0));
            wait_until("the model has the reason", || has_reached_a_model("plan it smaller"));
            world.ok(&format!("wait {agent}"));
        }
        send(&world, &agent, &format!("PLAN: # The plan{}\\nlast step", "\\n- a step".repeat(60)));
        let (id, item) = world.await_item(&agent, "# The plan");
        assert!(
            item["type"] == "permission" && item["text"].as_str().unwrap().trim_end().ends_with("last step"),
            "{item}"
        );
        world.ok(&format!("answer {id} --allow"));
        world.ok(&format!("wait {agent}"));
        wait_until("it has left the plan", || !world.screen(&pane).contains("plan mode on"));
        assert!(world.screen(&pane).contains(mode), "{level}");
    }
}

#[test]
#[ignore = "needs the lab: scripts/test --real"]
fn an_interrupt_leaves_no_draft_and_a_command_runs() {
    let world = trio("");
    world.ok("apply");
    for round in ["first", "second"] {
        world.ok("send all 'SLOW: 50'");
        await_all(&world, "working");
        world.ok(&format!("send all 'SAY: {round}-at-once' --interrupt"));
        world.ok("wait all");
    }
    for kind in KINDS {
        let (id, screen) = (world.await_item(kind, "second-at-once").0, world.screen(&world.pane(kind).id));
        assert!(!screen.contains("Rewind") && turns(kind, "SAY: second-at-once").len() == 1, "{screen}");
        world.ok(&format!("answer {id} --dismiss"));
    }
    // Claude drops a prompt that is interrupted before any answer, so that must not count as delivered.
    let slow: Vec<Value> = world.feed().into_iter().filter(|message| message["text"] == "SLOW: 50").collect();
    assert!(slow.len() == 2 && slow.iter().all(|message| message["recipients"].to_string().contains("failed")));
    world.run("send claude --command compact").exits(2).says("begins with /");
    for (kind, command, words) in
        [("claude", "/compact", "ompacted"), ("codex", "/compact", "ompacted"), ("gemini", "/compress", "ompress")]
    {
        world.ok(&format!("send {kind} --command {command}")).says("confirmed");
        wait_until("it has run", || world.screen(&world.pane(kind).id).contains(words));
    }
    world.ok("send all 'SAY: after-the-command' --reply").says("after-the-command");
    assert!(KINDS.iter().all(|kind| turns(kind, "SAY: after-the-command").len() == 1) && world.items().is_empty());

    // A command is no turn, so it brings back no failure that was dismissed.
    world.run("send claude 'FAIL: 400'");
    world.ok(&format!("answer {} --dismiss", world.await_item("claude", "its last turn failed").0));
    world.ok("send claude --command /context");
    assert!(world.items().is_empty());
}

#[test]
#[ignore = "needs the lab: scripts/test --real"]
fn after_a_reboot_at_a_dialog_apply_tells_of_each_turn_that_was_cut_short() {
    let world = trio("");
    world.ok("apply");
    for kind in KINDS {
        send(&world, kind, "RUN: touch never");
        world.await_item(kind, "touch never");
    }
    crate::supervision::shut_down(&world, |pid| signal(-pid, Signal::SIGKILL));
    assert_eq!(world.ok("apply").out.matches("its last turn was cut short").count(), 3);
}

#[test]
#[ignore = "needs the lab: scripts/test --real"]
fn with_no_hooks_and_at_a_start_up_dialog_the_answers_work_too() {
    let world = trio("");
    let kinds: String = KINDS.iter().map(|kind| format!("[kinds.{kind}]\nhooks = false\n")).collect();
    world.edit("[defaults]\ntrust = true", &format!("{kinds}[defaults]"));
    world.ok("apply --no-wait");
    for kind in KINDS {
        let (id, item) = world.await_item(kind, "rust");
        let is_yes = |choice: &Value| ["Yes", "Trust"].iter().any(|yes| choice.as_str().unwrap().starts_with(yes));
        world.run(&format!("answer {id} --allow")).exits(2);
        world.ok(&format!(
            "answer {id} --choice {}",
            item["choices"].as_array().unwrap().iter().position(is_yes).unwrap() + 1
        ));
    }
    world.ok("wait all");
    for kind in KINDS {
        send(&world, kind, &format!("RUN: echo once >>{kind}\nTHEN: echo once >>{kind}"));
        let id = world.await_item(kind, "echo once").0;
        world.ok(&format!("answer {id} --allow"));
        wait_until("it has run", || world.read(kind) == "once\n");
        let again = world.await_item(kind, "echo once").0;
        world.run(&format!("answer {id} --allow")).exits(3);
        world.ok(&format!("answer {again} --deny"));
        assert_eq!(world.read(kind), "once\n");
    }
}
