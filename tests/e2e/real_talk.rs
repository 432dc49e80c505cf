//! Messages between the real agents, and the official MCP client.

use serde_json::json;

use crate::real::{await_all, turns};
use crate::support::lab::{KINDS, lab, trio};
use crate::support::{ENSEMBLE, Ran, wait_until};

#[test]
#[ignore = "needs the lab: scripts/test --real"]
fn codex_in_its_default_sandbox_asks_claude_over_mcp_and_gets_an_answer() {
    let world = lab();
    world.manifest("[defaults]\ntrust = true\n[agents.codex]\nkind = 'codex'\n[agents.claude]\nkind = 'claude'\npermissions = 'ask'");
    let settings = || world.read(world.home.join(".codex/config.toml").to_str().unwrap());
    world.ok("apply");
    let call = |to: &str, text: &str| format!("TOOL: send {}", json!({"to": to, "text": text}));
    let question = call("claude", &call("codex", r#"TOOL: done {"text": "the answer came"}"#));
    world.ok(&format!("send codex {}", shlex::try_quote(&question).unwrap()));
    world.ok("wait codex --for done --timeout 60s").says("the answer came");
    let feed: Vec<_> = world.feed().iter().map(|message| json!([message["from"], message["to"]])).collect();
    assert_eq!(json!(feed), json!([["user", "codex"], ["codex", "claude"], ["claude", "codex"], ["codex", "user"]]));
    assert!(!settings().contains("mcp_servers") && turns("codex", "from claude, id").len() == 1);
}

#[test]
#[ignore = "needs the lab: scripts/test --real"]
fn each_kind_replies_and_gets_a_batch_after_its_turn() {
    let world = trio("");
    world.ok("apply");
    let replies = world.ok("send all 'SAY: forty-two' --reply --json").json()["replies"].clone();
    assert!(replies.as_array().unwrap().iter().map(|reply| &reply["text"]).eq(["forty-two"; 3]), "{replies}");
    world.ok("send all 'SLOW: 4'");
    await_all(&world, "working");
    for text in ["first-of-two", "second-of-two"] {
        world.ok(&format!("send all {text}")).says("queued");
    }
    wait_until("all are confirmed", || world.feed().iter().all(|message| message["delivery"] == "confirmed"));
    for kind in KINDS {
        wait_until("the model has it", || !turns(kind, "first-of-two").is_empty());
        assert_eq!(turns(kind, "first-of-two"), turns(kind, "second-of-two"));
    }
}

#[test]
#[ignore = "needs the lab: scripts/test --real"]
fn a_run_of_the_three_ends_by_mcp_and_by_the_command() {
    let world = trio(r#"prompt = 'TOOL: done {"text": "{{ agent }} did {{ task }}"}'"#);
    world.edit(
        "kind = 'gemini'",
        "kind = 'gemini'\npermissions = 'all'\nprompt = 'RUN: ensemble done \"gemini did {{ task }}\"'",
    );
    let ran = world.ok("run --task it --timeout 90s");
    assert!(KINDS.iter().all(|kind| ran.out.contains(&format!("{kind} did it"))), "{}", ran.out);
}

#[test]
#[ignore = "needs the lab: scripts/test --real"]
fn the_official_sdk_can_use_the_server() {
    let world = lab();
    world.manifest("[agents.a]\nkind = 'bot'\n[agents.b]\nkind = 'bot'");
    world.ok("apply");
    let (client, packages) =
        (concat!(env!("CARGO_MANIFEST_DIR"), "/tests/lab/mcp-client.mjs"), std::env::var("LAB_NODE").unwrap());
    let ran: Ran =
        world.command("node").args([client, &packages, ENSEMBLE]).env("ENSEMBLE_AGENT", "a").output().unwrap().into();
    let results = ran.exits(0).says("b: confirmed").says("a is done").json();
    assert_eq!(results["tools"], json!(["send", "feed", "status", "done", "add_task", "tasks"]));
    assert!(
        results["feed"].as_str().unwrap().lines().count() == 2
            && results["status"].as_str().unwrap().contains(r#""done":true"#)
    );
    assert_eq!(world.prompts("b"), ["hello"]);
}

#[test]
#[ignore = "needs the lab: scripts/test --real"]
fn the_first_prompt_waits_for_an_mcp_server_that_is_slow_to_start() {
    let world = crate::support::lab::lab();
    let server = json!({"command": "sh", "args": ["-c", "sleep 1; exec $ENSEMBLE_BIN mcp"], "alwaysLoad": true});
    world.manifest(&format!(
        "kinds.claude.mcp = ['--mcp-config={}', '--allowedTools=mcp__ensemble']\n\
         [agents.a]\nkind = 'claude'\ntrust = true\npermissions = 'ask'\nprompt = 'TOOL: done {{\"text\": \"first turn\"}}'",
        json!({"mcpServers": {"ensemble": server}})
    ));
    world.ok("apply");
    world.ok("wait a --for done --timeout 20s").says("first turn");
}
