//! `list`, and the states of the real agents. These scan every process, so they run only in the lab.

use serde_json::{Value, json};

use crate::support::lab::{KINDS, lab, trio};
use crate::support::{World, wait_until};

fn listed(world: &World) -> Vec<Value> {
    world.ok("list --json").json()["agents"].as_array().unwrap().clone()
}

#[track_caller]
fn all_are(world: &World, state: &str) {
    wait_until(&format!("list and status have all as {state}"), || {
        let agents = listed(world);
        agents.len() == 3
            && agents.iter().all(|agent| agent["state"] == state)
            && KINDS.iter().all(|kind| world.agent(kind)["state"] == state)
    });
}

#[test]
#[ignore = "needs the lab: scripts/test --real"]
fn each_state_of_the_real_agents() {
    let mut world = trio("prompt_file = 'brief.md'");
    world.set("CLAUDE_CODE_MAX_RETRIES", "0");
    let prompt = |text: &str| {
        world.write("brief.md", text);
        world.ok("apply --no-wait");
    };
    let escape =
        || KINDS.iter().for_each(|kind| drop(world.tmux(&format!("send-keys -t {} Escape", world.pane(kind).id))));
    prompt(
        "SAY: It asks: Do you want to proceed? 1. Yes · Allow execution of · Trust this folder? enter to confirm · esc to cancel",
    );
    all_are(&world, "waiting");
    for agent in listed(&world) {
        let status = world.agent(agent["kind"].as_str().unwrap());
        assert!(
            agent["preview"].as_str().unwrap().starts_with("It asks: Do you want")
                && agent["preview"] == status["preview"],
            "{agent}"
        );
        assert_eq!(
            [&agent["team"], &agent["name"], &agent["branch"], &agent["conversation"]],
            [&json!("app"), &agent["kind"], &json!("main"), &status["conversation"]]
        );
        assert_eq!(status["tokens"], if agent["kind"] == "claude" { 157 } else { 110 });
    }

    prompt("SLOW: 8\nRUN: touch asked\nESCALATE: touch asked");
    all_are(&world, "working");
    all_are(&world, "blocked");
    escape();
    all_are(&world, "waiting");
    prompt("FAIL: 401");
    all_are(&world, "error");

    world.ok("down");
    world.ok("list").says("No Claude Code, Codex or Gemini");
    for kind in KINDS {
        let log = world.ok(&format!("logs {kind}")).says("SLOW: 8").says("(tool ").says("401").out;
        assert_eq!(log.matches("It asks").count(), 2, "{log}");
    }
}

#[test]
#[ignore = "needs the lab: scripts/test --real"]
fn each_turn_is_notified_once_and_a_new_conversation_is_followed() {
    let world = trio("prompt = 'SAY: one'\n[notify]\ncommand = 'cat >>notices'\nevents = ['waiting']");
    world.ok("apply");
    let enter = |kind: &str, text: &str| {
        let pane = world.pane(kind).id;
        world.tmux(&format!("set-buffer '{text}' ; paste-buffer -p -t {pane}"));
        wait_until("it shows", || world.screen(&pane).contains(text));
        std::thread::sleep(std::time::Duration::from_millis(500));
        world.tmux(&format!("send-keys -t {pane} Enter"));
    };
    let notified = |kind: &str| -> Vec<Value> {
        let notices = world.read("notices");
        let notices = notices.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        notices.filter(|notice| notice["agent"] == kind).map(|notice| notice["preview"].clone()).collect()
    };
    let turn = |kind: &str, word: &str| {
        enter(kind, &format!("SAY: {word}"));
        wait_until("its turn is notified", || notified(kind).contains(&json!(word)));
    };
    for kind in KINDS {
        wait_until("its first turn is notified", || notified(kind).contains(&json!("one")));
        turn(kind, "two");
    }
    for kind in ["claude", "gemini"] {
        for word in ["three", "four"] {
            let before = world.agent(kind)["conversation"].clone();
            enter(kind, "/clear");
            wait_until("it is followed", || world.agent(kind)["conversation"] != before);
            world.await_state(kind, "idle");
            turn(kind, word);
        }
        assert_eq!(world.agent(kind)["has_brief"], false);
        assert!(listed(&world).iter().any(|agent| agent["name"] == kind && agent["preview"] == "four"));
        assert_eq!(notified(kind), ["one", "two", "three", "four"]);
    }
    assert_eq!(notified("codex"), ["one", "two"]);
}

#[test]
#[ignore = "needs the lab: scripts/test --real"]
fn agents_that_ensemble_did_not_start_each_get_their_own_conversation() {
    let mut world = lab();
    world.dir = std::env::var("LAB_WORK").unwrap().into();
    world.set("GEMINI_CLI_TRUST_WORKSPACE", "true");
    let mut expected = Vec::new();
    for (command, ready) in
        [("claude --permission-mode manual", "for shortcuts"), ("codex --no-daemon", "mock-model"), ("gemini", "main")]
            .repeat(2)
    {
        let pane = world.tmux(&format!("new-session -d -P -F '#{{pane_id}}' '{command}'"));
        wait_until("it is ready", || {
            world.screen(&pane).contains(ready)
                && listed(&world)
                    .iter()
                    .any(|agent| agent["pane"] == pane && agent["state"] == "idle" && agent["preview"].is_null())
        });
        expected.push(pane);
    }
    for pane in expected.iter().rev() {
        world.tmux(&format!("set-buffer 'SAY: I am {pane}' ; paste-buffer -p -t {pane}"));
        wait_until("it has answered", || {
            world.tmux(&format!("send-keys -t {pane} Enter"));
            std::thread::sleep(std::time::Duration::from_millis(200));
            listed(&world).iter().any(|agent| agent["preview"] == format!("I am {pane}"))
        });
    }
    let agents = listed(&world);
    assert!(
        agents.len() == 6
            && agents.iter().all(|agent| agent["preview"] == format!("I am {}", agent["pane"].as_str().unwrap())
                && agent["team"].is_null()),
        "{agents:#?}"
    );
}

#[test]
#[ignore = "needs the lab: scripts/test --real"]
fn outside_tmux_the_newest_top_level_transcript_counts_and_the_blocked_come_first() {
    let world = lab();
    let program = world.program("claude", "while :; do sleep 1; done");
    let start = |folder: &str, files: &[(&str, Value)]| {
        let cwd = world.write(format!("{folder}/file"), "").parent().unwrap().to_owned();
        let project: String =
            cwd.to_str().unwrap().chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '-' }).collect();
        for ((name, content), age) in files.iter().zip((0..files.len() as u64).rev()) {
            let row = json!({"type": "assistant", "timestamp": jiff::Timestamp::now().to_string(), "message": {"content": content, "stop_reason": "end_turn"}});
            let file = world.write(world.home.join(".claude/projects").join(&project).join(name), format!("{row}\n"));
            std::fs::File::open(file)
                .unwrap()
                .set_modified(std::time::SystemTime::now() - std::time::Duration::from_secs(age))
                .unwrap();
        }
        world
            .command(&program)
            .current_dir(cwd)
            .stdout(std::process::Stdio::null())
            .stderr(std::process::Stdio::null())
            .spawn()
            .unwrap()
    };
    let files = [
        ("old.jsonl", json!("old")),
        ("new.jsonl", json!("new")),
        ("agent-1.jsonl", json!("sub")),
        ("new/subagents/x.jsonl", json!("sub")),
    ];
    let children = [
        start("silent", &[]),
        start("answered", &files),
        start("asking", &[("q.jsonl", json!([{"type": "tool_use", "name": "AskUserQuestion"}]))]),
    ];
    let agents = listed(&world);
    let seen: Vec<_> =
        agents.iter().map(|agent| (agent["state"].as_str().unwrap(), agent["preview"].as_str())).collect();
    assert_eq!(seen, [("blocked", None), ("waiting", Some("new")), ("unknown", None)]);
    assert_eq!((&agents[0]["pid"], &agents[0]["worktree"]), (&json!(children[2].id()), &json!(world.dir)));
    children.into_iter().for_each(|mut child| _ = child.kill().and_then(|()| child.wait()).unwrap());
}

#[test]
#[ignore = "needs the lab: scripts/test --real"]
fn a_server_with_options_before_its_subcommand_is_no_agent() {
    use std::io::{BufRead, BufReader, Write};
    use std::process::Stdio;
    let world = lab();
    let long = format!("developer_instructions={}", "x".repeat(5000));
    let mut command = world.command("codex");
    command.args(["-c", &long, "app-server"]).stderr(Stdio::null());
    let mut server = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let request = json!({"id": 1, "method": "initialize", "params": {"clientInfo": {"name": "test", "version": "1"}}});
    writeln!(server.stdin.as_mut().unwrap(), "{request}").unwrap();
    let mut answers = BufReader::new(server.stdout.take().unwrap()).lines();
    assert!(answers.any(|line| line.unwrap().contains("result")));
    assert_eq!(listed(&world), [Value::Null; 0]);
    server.wait().unwrap();
}
