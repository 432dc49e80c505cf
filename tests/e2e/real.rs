//! The real claude, codex and gemini, against the lab's mock model servers.

use std::fs;

use serde_json::{Value, json};

use crate::support::lab::{KINDS, trio};
use crate::support::{World, is_alive, parts, wait_until};

/// The turns that the model servers got from one kind, whose text holds `words`.
pub fn turns(kind: &str, words: &str) -> Vec<Value> {
    let api = if kind == "claude" { Value::Null } else { json!(kind.replace("codex", "openai")) };
    let log = fs::read_to_string(std::env::var("LAB_LOG").unwrap()).unwrap_or_default();
    let rows = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    rows.filter(|row| {
        row["kind"] == "prompt" && row["api"] == api && row["text"].as_str().is_some_and(|text| text.contains(words))
    })
    .collect()
}

pub fn await_all(world: &World, state: &str) {
    KINDS.iter().for_each(|kind| world.await_state(kind, state));
}

#[test]
#[ignore = "needs the lab: scripts/test --real"]
fn awkward_briefs_arrive_once_and_as_text() {
    let world = trio("prompt_file = 'brief.md'");
    let long: String =
        (0..2000).map(|line| format!("line {line:04} of a brief of a hundred kilobytes, or so.\n")).collect();
    let many_short = "x\n".repeat(40) + "the end of many short lines";
    for brief in [
        long.trim_end(),
        "안녕하세요, 파서를 검토해 주세요.",
        "!touch ran-in-a-shell",
        "/exit",
        "this ends in \\",
        &many_short,
    ] {
        world.write("brief.md", brief);
        world.ok("apply");
        for kind in KINDS {
            let turns = turns(kind, &format!("]\n{brief}"));
            assert_eq!(turns.len(), 1, "{kind}: {brief:.40}");
            assert_eq!(parts(turns[0]["text"].as_str().unwrap())[0].1.trim_end(), brief);
        }
    }
    assert!(!world.dir.join("ran-in-a-shell").exists());
    await_all(&world, "waiting");
    world.ok("apply").says("No changes");
    let pids = KINDS.map(|kind| world.pane(kind).pid);
    world.ok("down");
    assert!(!pids.into_iter().any(is_alive));
    let left = world.command("ps").args(["axww", "-o", "args"]).output().unwrap().stdout;
    assert!(!String::from_utf8_lossy(&left).contains("node_modules"), "{}", String::from_utf8_lossy(&left));
}

#[test]
#[ignore = "needs the lab: scripts/test --real"]
fn a_trust_dialog_is_left_alone_without_trust() {
    let world = trio("prompt = 'never sent'");
    world.edit("trust = true", "");
    world.run("apply").exits(3).says("Trust this").says("Do you trust the files").says("ensemble attach codex");
    await_all(&world, "blocked");
    assert!(KINDS.iter().all(|kind| turns(kind, "never sent").is_empty()));
    assert!(!fs::read_to_string(world.home.join(".codex/config.toml")).unwrap().contains(world.dir.to_str().unwrap()));
    world.ok("down");
}

#[test]
#[ignore = "needs the lab: scripts/test --real"]
fn a_revoked_key_is_never_green_and_a_new_one_mends_it() {
    let mut world = trio("prompt = 'brief with a key'\nenv_file = '.env'");
    world.unset("ANTHROPIC_API_KEY");
    let keys =
        |key: &str| world.write(".env", format!("ANTHROPIC_AUTH_TOKEN={key}\nMOCK_KEY={key}\nGEMINI_API_KEY={key}"));
    // In a narrow pane the programs word the error differently.
    world.edit("[defaults]", "[layout]\nsize = '100x60'\nmin_cols = 40\n[defaults]");
    keys("revoked-key");
    for _ in 0..2 {
        let result = world.run("apply --json").exits(1).json();
        assert!(
            result["agents"]
                .as_array()
                .unwrap()
                .iter()
                .all(|agent| agent["detail"] == "failed: its login or key is refused"),
            "{result:#}"
        );
    }
    keys("working-key");
    world.ok("apply").says("fresh, since its first turn failed");
}

#[test]
#[ignore = "needs the lab: scripts/test --real"]
fn a_turn_a_permission_prompt_and_a_draft_are_protected() {
    let world = trio("prompt = \"SLOW: 15\\nESCALATE: touch asked\"");
    for kind in ["claude", "gemini"] {
        world.edit(&format!("kind = '{kind}'"), &format!("kind = '{kind}'\nprompt = \"SLOW: 15\\nRUN: touch asked\""));
    }
    assert_eq!(world.ok("apply").out.matches("taken, no answer yet").count(), 3);
    await_all(&world, "blocked");
    assert_eq!(world.run("down --timeout 1s").exits(3).err.matches("it is at a dialog").count(), 3);

    let panes = KINDS.map(|kind| world.pane(kind).id);
    panes.iter().for_each(|pane| drop(world.tmux(&format!("send-keys -t {pane} Escape"))));
    await_all(&world, "waiting");
    panes.iter().for_each(|pane| drop(world.tmux(&format!("send-keys -t {pane} half-typed"))));
    KINDS.iter().for_each(|kind| wait_until("the draft shows", || world.agent(kind)["notes"][0] == "holds a draft"));
    assert_eq!(world.run("down --timeout 1s").exits(3).err.matches("holds a draft").count(), 3);
    assert!(!world.dir.join("asked").exists());
}
