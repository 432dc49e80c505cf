//! `serve`: the API, its guards and the page.

use std::path::Path;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::http::Server;
use crate::support::{Ran, World, signal};

fn team() -> World {
    let world = World::new();
    world.manifest("[agents.a]\nkind = 'bot'\nprompt = 'brief'");
    world.ok("apply");
    world
}

fn message(to: &str, text: &str) -> String {
    json!({"to": to, "text": text}).to_string()
}

#[test]
fn a_team_is_planned_applied_told_and_taken_down() {
    let mut world = team();
    world.set("ENSEMBLE_TOKEN", "token-from-the-environment");
    world.set("ENSEMBLE_AGENT", "a");
    let server = Server::start(&world, "");
    assert_eq!(server.ask("GET teams").is(200)["teams"][0]["team"], "app");
    world.edit("[agents.a]", "[agents.b]\ncommand = 'env >b.env; sleep 999'\n[agents.a]");
    let mut plan = server.ask("GET teams/app/plan").is(200);
    plan.as_object_mut().unwrap().shift_remove("digest");
    assert_eq!(plan, world.ok("plan --json").json());
    assert_eq!(server.ask("GET teams/app").is(200)["drift"][0]["agent"], "b");
    assert_eq!(server.ask("POST teams/app/apply").is(200)["agents"][0]["result"], "proven");
    assert_eq!(world.ok("plan --json").json()["overrides"], json!({}));
    crate::support::wait_until("b has written", || world.read("b.env").contains("PATH="));
    assert!(!world.read("b.env").contains(&server.token));

    let send = |text: &str| server.call("POST teams/app/messages", &[("Idempotency-Key", "k")], &message("a", text));
    let sent = send("WORK").is(200);
    assert_eq!((&sent["from"], &sent["delivery"]), (&json!("user"), &json!("confirmed")));
    assert_eq!(send("WORK").is(200)["repeat"], true);
    send("another").is(409);
    assert_eq!(world.prompts("a"), ["brief", "WORK"]);
    for (to, text, status) in [("b", "x", 409), ("nobody", "x", 404), ("a", " ", 400)] {
        server.call("POST teams/app/messages", &[], &message(to, text)).is(status);
    }
    assert_eq!(server.ask("GET teams/app/feed").is(200)["messages"], json!(world.feed()));
    assert_eq!(server.ask("GET teams/app/feed?since=1").is(200)["messages"], json!([]));

    server.ask("DELETE teams/app?dry_run=true&force=true").is(400);
    assert!(server.ask("DELETE teams/app?timeout=0").is(409)["error"].as_str().unwrap().contains("in a turn"));
    server.ask("DELETE teams/app?force=true").is(200);
    assert_eq!((world.panes(), &server.ask("GET teams/app").is(200)["up"]), (Vec::new(), &json!(false)));
    server.ask("DELETE teams/app").is(200);
    world.edit("kind = 'bot'", "knd = 'bot'");
    assert_eq!(server.ask("POST teams/app/apply").is(409)["problems"][0]["line"], 4);
    for line in [
        "GET teams/none",
        "GET teams/team.toml/plan",
        "POST teams/..%2Fapp/apply",
        "DELETE teams/none",
        "GET teams/none/events",
        "GET none",
    ] {
        server.ask(line).is(404);
    }
}

#[test]
fn requests_are_refused_by_token_site_size_and_rate() {
    let world = team();
    let server = Server::start(&world, "--rate-limit 3");
    let mode = std::os::unix::fs::MetadataExt::mode(&world.state().join("token").metadata().unwrap());
    assert_eq!((mode & 0o777, server.token.len()), (0o600, 64));
    assert_eq!(server.call("GET health", &[("Authorization", "")], "").is(200)["status"], "ok");
    for line in
        ["GET teams", "GET teams/app/feed", "GET teams/app/events", "DELETE teams/app", "POST teams", "GET none"]
    {
        server.call(line, &[("Authorization", "")], "").is(401);
        server.call(line, &[("Authorization", "Bearer wrong")], "").is(401);
    }
    for line in ["GET health", "DELETE teams/app"] {
        server.call(line, &[("Host", "example.com")], "").is(403);
        server.call(line, &[("Origin", "http://example.com")], "").is(403);
    }
    server.ask("POST teams").is(405);
    server.call("POST teams/app/messages", &[], &"x".repeat(3 << 20)).is(413);
    server.call("POST teams/app/messages", &[], &message("a", &"x".repeat((1 << 20) + 1))).is(413);
    server.call("POST teams/app/messages", &[], "{").is(400);
    let refused = server.ask("DELETE teams/app");
    assert!((1..=60).contains(&refused.headers["retry-after"].to_str().unwrap().parse::<u32>().unwrap()));
    refused.is(429);
    ["GET health", "GET teams/app/feed"].iter().for_each(|line| drop(server.ask(line).is(200)));
    assert_eq!((world.feed().len(), world.panes().len()), (0, 1));
}

#[test]
fn a_stream_resumes_where_it_was_and_ends_with_the_server() {
    let world = team();
    let mut server = Server::start(&world, "");
    world.ok("send user one");
    let mut events = server.events("", &[]);
    world.ok("send a 'two\nlines'");
    let text = |event: std::collections::HashMap<String, String>| {
        format!("{} {}", event["id"], serde_json::from_str::<Value>(&event["data"]).unwrap()["text"].as_str().unwrap())
    };
    assert_eq!(events.by_ref().take(2).map(text).collect::<Vec<_>>(), ["1 one", "2 two\nlines"]);

    signal(server.child.id().cast_signed(), Signal::SIGTERM);
    assert_eq!((events.next(), server.child.wait().unwrap().code()), (None, Some(0)));
    world.ok("send user three");
    let (token, server) = (server.token.clone(), Server::start(&world, ""));
    assert_eq!(server.token, token);
    assert_eq!(server.events("?since=0", &[("Last-Event-ID", "2")]).next().map(text).unwrap(), "3 three");
    world.run(&format!("serve --port {}", server.url.rsplit(':').next().unwrap())).exits(1).says("in use");

    let mut events = server.events("?states=true&last=0", &[]);
    world.ok("send a ASK");
    assert!(events.any(|event| event["event"] == "status" && event["data"].contains(r#""state":"blocked""#)));
    let mut events = server.events("?last=0", &[]);
    std::fs::remove_file(world.state().join("teams/app/ledger.db")).unwrap();
    assert_eq!(events.next().unwrap()["event"], "error");
    server.ask("GET teams/app/feed").is(500);
}

#[test]
fn doctor_advises_a_restart_only_for_a_server_without_credentials() {
    let mut world = World::new();
    let check = |world: &World| {
        let checks = world.run("doctor --json").json()["checks"].as_array().unwrap().clone();
        checks
            .into_iter()
            .find(|check| check["name"] == "server")
            .map(|check| check["fix"].to_string().contains("restart"))
    };
    let without = Server::start(&world, "");
    assert_eq!(check(&world), Some(true));
    drop(without);
    assert_eq!(check(&world), None);
    world.set("GEMINI_API_KEY", "made-up");
    let _with = Server::start(&world, "");
    world.unset("GEMINI_API_KEY");
    assert_eq!(check(&world), Some(false));
}

#[test]
fn the_published_openapi_file_is_current() {
    let published = std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("schema/openapi.json")).unwrap();
    assert!(World::new().ok("serve --openapi").out == published, "run scripts/generate");
}

#[test]
#[ignore = "needs the lab: scripts/test --real"]
fn schemathesis_finds_no_fault() {
    let world = team();
    world.ok("send a hello");
    let server = Server::start(&world, "--rate-limit 0");
    // Made-up names would get nothing but 404. And a stream never ends.
    world.write("schemathesis.toml", "[parameters]\n'path.name' = 'app'\n'path.agent' = 'a'\n");
    let schema = Path::new(env!("CARGO_MANIFEST_DIR")).join("schema/openapi.json");
    for choice in ["--exclude-operation-id-regex=events|overview|down", "--include-operation-id=down"] {
        let mut run = world.command("schemathesis");
        run.arg("run").arg(&schema).args([
            "--url",
            &server.url,
            "--checks=all",
            "--seed=1",
            "--max-examples=25",
            // It asks routes to wait for minutes, and by default gives them ten seconds.
            "--request-timeout=60",
            choice,
        ]);
        let run = run.args(["--header", &format!("Authorization: Bearer {}", server.token)]).output();
        Ran::from(run.unwrap()).exits(0).says("passed");
    }
}
