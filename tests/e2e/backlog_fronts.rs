//! The backlog in the API, the monitor and MCP.

use std::io::Write;
use std::process::Stdio;

use serde_json::json;

use crate::support::backlog::{backlog, tasks};
use crate::support::host::Host;
use crate::support::http::Server;
use crate::support::{ENSEMBLE, World, wait_until};
use crate::terminal::{at_terminal, terminal};

#[test]
fn the_api_lists_adds_cancels_and_retries() {
    let world = backlog(1, &format!("attempts = 1\n{}", tasks("a")), "a:1) ensemble done --fail 'No idea';;");
    world.ok("apply");
    world.await_task("a", "failed");
    let server = Server::start(&world, "--rate-limit 0");
    let task = server.ask("GET teams/app/tasks").is(200)["tasks"][0].clone();
    assert_eq!([&task["agent"], &task["reason"]], ["worker-1", "worker-1 gave up: No idea"]);
    assert!(task["seconds"].is_u64());
    let add = |body: serde_json::Value| {
        let token = format!("Bearer {}", server.token);
        server.call(
            "POST teams/app/tasks",
            &[("Authorization", &token), ("Content-Type", "application/json")],
            &body.to_string(),
        )
    };
    for _ in 0..2 {
        assert_eq!(add(json!({"text": "Next", "id": "b", "after": ["a"]})).is(200)["tasks"][0]["state"], "waiting");
    }
    add(json!({"text": "Other", "id": "b"})).is(409);
    add(json!({"text": "Other", "check": "true"})).is(400);
    server.ask("POST teams/app/tasks/nope/retry").is(404);
    let cancelled = server.ask("POST teams/app/tasks/a/cancel").is(200)["tasks"][0].clone();
    assert_eq!((&cancelled["state"], &cancelled["attempts"]), (&json!("cancelled"), &json!(1)));
    server.ask("POST teams/app/tasks/a/retry").is(200);
    world.await_task("b", "landed");
    assert_eq!(server.ask("GET teams/app").is(200)["task_counts"], json!({"landed": 2}));
}

#[test]
fn the_monitor_shows_each_task() {
    let world = backlog(1, &tasks("a b<a"), "a:*) ;;");
    world.ok("apply");
    at_terminal(&world, "-x 80 -y 24", &format!("{ENSEMBLE} monitor"));
    wait_until("it shows both", || {
        let screen = terminal(&world).split_whitespace().collect::<Vec<_>>().join(" ");
        screen.contains("a working worker-1 1") && screen.contains("waits for a")
    });
}

/// What the tool answers an agent named `lead`.
fn call_tool(world: &World, name: &str, arguments: serde_json::Value) -> String {
    let hello =
        json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}});
    let mut command = world.command(ENSEMBLE);
    command.arg("mcp").envs([("ENSEMBLE_TEAM", "app"), ("ENSEMBLE_AGENT", "lead")]);
    let mut server = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut input = server.stdin.take().unwrap();
    for line in [
        json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello}),
        json!({"jsonrpc": "2.0", "method": "notifications/initialized"}),
        json!({"jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": {"name": name, "arguments": arguments}}),
    ] {
        writeln!(input, "{line}").unwrap();
    }
    let answer =
        std::io::BufRead::lines(std::io::BufReader::new(server.stdout.take().unwrap())).nth(1).unwrap().unwrap();
    drop(input);
    server.wait().unwrap();
    serde_json::from_str::<serde_json::Value>(&answer).unwrap()["result"]["content"][0]["text"]
        .as_str()
        .unwrap()
        .to_owned()
}

#[test]
fn a_lead_splits_a_job_over_mcp_also_from_a_host() {
    let mut host = Host::by_exec("far", World::new());
    let world = backlog(1, &format!("{}[agents.lead]\nkind = 'bot'\nhost = 'far'\ncwd = '~'\n", host.table), "");
    world.ok("apply");
    world.ok("send lead 'EXEC echo $ENSEMBLE_STATE_DIR >$HOME/state; touch $HOME/told'");
    wait_until("it has told", || host.world.home.join("told").exists());
    host.world.set("ENSEMBLE_STATE_DIR", host.world.read("../home/state").trim());
    assert!(call_tool(&world, "add_task", json!({"text": "One", "id": "a"})).contains("Task a is"));
    assert!(
        call_tool(&host.world, "add_task", json!({"text": "Two", "id": "b", "after": ["a"]})).contains("Task b is")
    );
    assert!(call_tool(&host.world, "add_task", json!({"text": "Three", "after": ["nope"]})).contains("no task `nope`"));
    world.await_task("b", "landed");
    assert!(call_tool(&host.world, "tasks", json!({})).contains(r#""id":"b","title":"Two","state":"landed""#));
}
