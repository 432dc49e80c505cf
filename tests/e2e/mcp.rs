//! `ensemble mcp`, spoken to line by line. The official client and the real agents are in `real_talk`.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use serde_json::{Value, json};

use crate::support::{ENSEMBLE, World};

#[test]
fn the_tools_work_and_a_bad_call_does_not_end_the_server() {
    let world = World::new();
    world.manifest("[agents.a]\nkind = 'bot'\n[agents.b]\nkind = 'bot'");
    world.ok("apply");
    let mut command = world.command(ENSEMBLE);
    let mut server =
        command.arg("mcp").env("ENSEMBLE_AGENT", "a").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (mut input, mut output) = (server.stdin.take().unwrap(), BufReader::new(server.stdout.take().unwrap()).lines());
    let mut ask = |method: &str, params: Value| -> Value {
        writeln!(input, "{}", json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})).unwrap();
        if method == "initialize" {
            writeln!(input, "{}", json!({"jsonrpc": "2.0", "method": "notifications/initialized"})).unwrap();
        }
        serde_json::from_str(&output.next().unwrap().unwrap()).unwrap()
    };
    let hello =
        json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}});
    assert_eq!(ask("initialize", hello)["result"]["serverInfo"]["name"], "ensemble");
    let tools = ask("tools/list", json!({}))["result"]["tools"].clone();
    assert!(
        tools
            .as_array()
            .unwrap()
            .iter()
            .map(|tool| &tool["name"])
            .eq(["send", "feed", "status", "done", "add_task", "tasks"])
    );
    assert!(ask("tools/call", json!({"name": "nope"}))["error"].is_object());
    let mut call = |name: &str, arguments: Value, is_error: bool, says: &str| {
        let result = ask("tools/call", json!({"name": name, "arguments": arguments}))["result"].clone();
        assert!(
            result["isError"] == is_error && result["content"][0]["text"].as_str().unwrap().contains(says),
            "{result}"
        );
    };
    call("send", json!({"to": "b"}), true, "missing field `text`");
    call("send", json!({"to": "c", "text": "x"}), true, "no agent `c`");
    call("send", json!({"to": "b", "text": "hello"}), false, "b: confirmed");
    call("done", json!({"text": "bad", "fail": true}), false, "a has failed");
    call("feed", json!({}), false, r#""from":"a","to":"b","text":"hello""#);
    call("feed", json!({"since": 2}), false, "No messages");
    call("status", json!({}), false, r#""failed":true"#);
    drop(input);
    assert!(server.wait().unwrap().success() && world.prompts("b") == ["hello"]);
}
