//! `serve`: the routes with which a team is run from afar.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::host::Host;
use crate::support::http::Server;
use crate::support::{World, repository, signal, wait_until};

const SECRET: &str = "made-up-0123456789-value";

fn served(manifest: &str) -> (World, Server) {
    let world = World::new();
    world.manifest(manifest);
    world.ok("apply");
    let server = Server::start(&world, "--rate-limit 0");
    (world, server)
}

fn each(list: &Value, key: &str) -> Value {
    list.as_array().unwrap().iter().map(|item| item[key].clone()).collect()
}

#[test]
fn only_the_plan_that_was_shown_is_applied() {
    let (world, server) = served("[agents.a]\nkind = 'bot'\nprompt = 'first'\nenv = { MODE = 'one' }");
    let digest = |query: &str| server.ask(&format!("GET teams/app/plan{query}")).is(200)["digest"].clone();
    let apply = |digest: &Value, query: &str| {
        server.ask(&format!("POST teams/app/apply?digest={}{query}", digest.as_str().unwrap()))
    };
    world.edit("'one'", "'two'");
    let shown = digest("");
    world.edit("'two'", "'six'");
    apply(&shown, "").is(409);
    apply(&digest(""), "&force=true").is(409);
    let shown = digest("");
    world.ok("send a WORK");
    apply(&shown, "").is(409);
    assert_eq!(world.logged("a", "start").len(), 1);

    let shown = digest("?force=true");
    let elsewhere = Server::start(&world, "").ask("GET teams/app/plan?force=true").is(200);
    assert_ne!(elsewhere["digest"], shown, "a digest that anyone can compute would confirm a guess at a hidden value");
    apply(&shown, "&force=true").is(200);
    assert_eq!(world.logged("a", "start").len(), 2);
}

#[test]
fn an_agent_is_stopped_started_and_restarted() {
    let (world, server) = served("[agents.a]\nkind = 'bot'");
    world.ok("send a WORK");
    let held = server.ask("POST teams/app/agents/a/restart?timeout=0").is(409);
    assert_eq!(held["outcome"]["actions"][0]["held"], true);
    server.ask("POST teams/app/agents/a/stop?force=true").is(200);
    assert_eq!(world.agent("a")["state"], "stopped");
    assert_eq!(server.ask("GET teams/app/agents/a/screen").is(200)["screen"], Value::Null);
    server.ask("POST teams/app/agents/a/start").is(200);
    server.ask("POST teams/app/agents/a/restart").is(200);
    assert_eq!(world.logged("a", "start").len(), 3);
    for line in ["POST stop", "POST start", "POST restart", "GET screen", "GET conversation", "GET diff"] {
        server.ask(&line.replace(' ', " teams/app/agents/nobody/")).is(404);
    }
}

#[test]
fn an_agents_screen_log_and_diff_come_without_secrets() {
    let world = repository::repository(&(repository::workers(&["a"]) + "env_file = '.env'"));
    world.write(".env", format!("SETTING={SECRET}"));
    world.ok("apply");
    let server = Server::start(&world, "");
    world.ok("send a 'EXEC echo one; echo is $SETTING | tee shared'");
    let read = |view: &str| server.ask(&format!("GET teams/app/agents/a/{view}")).is(200);
    wait_until("it is shown", || read("screen")["screen"].as_str().unwrap().contains("is [secret]\nREADY>"));
    let log = read("conversation?last=2");
    assert_eq!((&log["entries"][0]["text"], &log["earlier"]), (&json!("is [secret]"), &json!(true)));
    assert_eq!(read("conversation")["earlier"], false);
    let diff = &read("diff")["worktrees"][0];
    assert!(diff["diff"].as_str().unwrap().ends_with("+is [secret]\n") && diff["cut"] == false, "{diff}");

    world.in_tree("a", "seq 1000000 >generated");
    let diff = &read("diff")["worktrees"][0];
    assert_eq!((diff["diff"].as_str().unwrap().len(), &diff["cut"]), (4 << 20, &json!(true)));
}

#[test]
fn an_agent_on_a_host_is_looked_at_as_one_here_is() {
    let host = Host::by_exec("far", World::new());
    let (world, server) = served(&format!("[agents.a]\nkind = 'bot'\nhost = 'far'\n{}", host.table));
    world.ok("send a 'NEED ls'");
    assert!(server.overview("inbox").any(|inbox| inbox["items"][0]["type"] == "permission"));
    let read = |view: &str| server.ask(&format!("GET teams/app/agents/a/{view}")).is(200);
    assert!(read("screen")["screen"].as_str().unwrap().contains("$ ls"));
    assert_eq!(each(&read("conversation?last=2")["entries"], "text"), json!(["$ ls", "Allow this? [y/n]"]));
}

#[test]
fn a_stream_begins_with_the_last_messages_though_their_ids_have_a_gap() {
    let (world, server) = served("[agents.a]\nkind = 'bot'");
    for number in 1..=3 {
        world.ok(&format!("send user {number}"));
    }
    // A repair of the ledger skips ids in this way.
    let ledger = rusqlite::Connection::open(world.state().join("teams/app/ledger.db")).unwrap();
    assert_eq!(ledger.execute("UPDATE messages SET id = 1003 WHERE id = 3", []).unwrap(), 1);
    assert_eq!(server.events("?last=2", &[]).next().unwrap()["id"], "2");
}

#[test]
fn the_feed_is_paged_backwards() {
    let (world, server) = served("[agents.a]\nkind = 'bot'");
    (1..=5).for_each(|number| drop(world.ok(&format!("send user {number}"))));
    let page = |query: &str| {
        let page = server.ask(&format!("GET teams/app/feed?{query}")).is(200);
        json!([each(&page["messages"], "text"), page["earlier"], page["more"]])
    };
    assert_eq!(page("last=2"), json!([["4", "5"], true, false]));
    assert_eq!(page("before=4&last=2"), json!([["2", "3"], true, false]));
    assert_eq!(page("before=2&last=2"), json!([["1"], false, false]));
    assert_eq!(page("before=1&last=2"), json!([[], false, false]));
    assert_eq!(page("since=3&before=5&texts=false"), json!([[null], true, false]));
}

#[test]
fn a_stream_tells_of_the_end_of_each_of_hundreds_of_deliveries() {
    const COUNT: usize = 320;
    let (world, server) = served("[agents.a]\nkind = 'bot'");
    world.ok("send a WORK");
    for _ in 0..COUNT {
        server.call("POST teams/app/messages?wait=false", &[], r#"{"to": "a", "text": "x"}"#).is(202);
    }
    let mut events = server.events("?states=true&since=1", &[]);
    assert_eq!(events.by_ref().filter(|event| event["event"] == "message").take(COUNT).count(), COUNT);
    world.release("a");
    assert_eq!(events.filter(|event| event["event"] == "delivery").take(COUNT).count(), COUNT);
}

#[test]
fn an_item_is_answered_once_and_a_waiting_message_is_withdrawn() {
    let (world, server) = served("[agents.a]\nkind = 'bot'");
    let mut streamed = server.overview("inbox");
    world.ok("send a 'NEED ls'");
    let item =
        streamed.find_map(|inbox| inbox["items"].as_array()?.iter().find(|item| item["type"] == "permission").cloned());
    let id = item.unwrap()["id"].clone();
    assert_eq!(each(&server.ask("GET inbox").is(200)["items"], "id"), json!([id]));

    server.call("POST teams/app/messages?wait=false", &[], r#"{"to": "a", "text": "y"}"#).is(202);
    assert_eq!(server.ask("DELETE teams/app/messages/2").is(200)["recipients"][0]["withdrawn"], true);
    server.ask("DELETE teams/app/messages/1").is(409);
    server.ask("DELETE teams/app/messages/9").is(404);

    let answer = |body: &str| server.call(&format!("POST teams/app/inbox/{}", id.as_str().unwrap()), &[], body);
    for body in
        ["{}", r#"{"allow": false}"#, r#"{"deny": false}"#, r#"{"allow": true, "deny": ""}"#, r#"{"choice": 0}"#]
    {
        answer(body).is(400);
    }
    answer(r#"{"dismiss": true}"#).is(409);
    answer(r#"{"deny": true}"#).is(200);
    answer(r#"{"allow": true}"#).is(409);
    assert_eq!((world.logged("a", "answer"), world.prompts("a")), (vec![json!("ls: n")], vec!["NEED ls".to_owned()]));
}

#[test]
fn a_team_that_cannot_be_observed_is_called_late_and_holds_up_no_other() {
    let (world, server) = served("[agents.a]\nkind = 'bot'");
    world.edit("[agents.a]", "tmux.socket = 'apart'\n[agents.a]");
    world.ok("apply --name slow");
    let tmux = world.tmux("-L apart display-message -p '#{pid}'").trim().parse().unwrap();
    let mut pulses = server.overview("pulse");
    assert_eq!(pulses.find(|pulse| pulse["feeds"]["slow"].is_object()).unwrap()["late"], json!([]));
    signal(tmux, Signal::SIGSTOP);
    let late = pulses.take(20).map(|pulse| pulse["late"].clone()).find(|late| *late != json!([]));
    signal(tmux, Signal::SIGCONT);
    world.ok("down slow");
    assert_eq!(late, Some(json!(["slow"])));
}

#[test]
fn every_route_but_health_needs_the_token() {
    let (world, server) = served("[agents.a]\nkind = 'bot'");
    for (path, methods) in world.ok("serve --openapi").json()["paths"].as_object().unwrap() {
        for method in methods.as_object().unwrap().keys() {
            let path = path.trim_start_matches("/api/v1/").replace("{name}", "app").replace(['{', '}'], "");
            let answer = server.call(&format!("{} {path}", method.to_uppercase()), &[("Authorization", "")], "");
            answer.is(if path == "health" { 200 } else { 401 });
        }
    }
}
