//! `send --interrupt`, `--command` and `--cancel`, and messages to adopted agents.

use serde_json::json;

use crate::support::{World, bot_program, wait_until};

fn busy() -> World {
    let world = World::new();
    world.manifest("[agents.a]\nkind = 'bot'\n[agents.b]\nkind = 'bot'");
    world.ok("apply");
    world.ok("send a WORK");
    world
}

#[test]
fn an_interrupt_ends_the_turn_with_one_key_and_goes_ahead_of_what_waits() {
    let world = busy();
    world.ok("send a later").says("queued until its turn ends");
    assert_eq!(world.agent("a")["waits_for"], "queued until its turn ends");
    world.ok("send all now --interrupt").says("confirmed");
    wait_until("all are delivered", || world.prompts("a").len() == 3);
    assert_eq!(world.prompts("a"), ["WORK", "now", "later"]);
    assert_eq!(["a", "b"].map(|agent| world.logged(agent, "interrupted").len()), [1, 0]);
}

#[test]
fn nothing_that_is_sent_goes_into_a_dialog_and_a_held_message_can_be_withdrawn() {
    let world = busy();
    world.ok("send b ASK");
    let id = world.await_item("b", "Allow this?").0;
    world.run("send b y").exits(3).says(&format!("`ensemble answer {id} …`")).says("`ensemble send --cancel 3`");
    world.run("send b stop --interrupt").exits(3).says("held: it is at a dialog");
    world.ok("status").says("2 messages waiting, held: it is at a dialog");
    world.run_as("a", "send --cancel 3").exits(2).says("only its own");
    world.ok("send --cancel 3").says("withdrawn");
    world.ok("send --cancel '#3'");
    world.run("send --cancel 2").exits(3).says("no longer waits");
    world.run("send --cancel 99").exits(2).says("no message 99");
    world.release("b");
    wait_until("the other is delivered", || world.prompts("b").len() == 2);
    assert_eq!((world.prompts("b"), world.logged("b", "dialog_keys").len()), (vec!["ASK".into(), "stop".into()], 0));
    assert_eq!(world.feed()[2]["recipients"], json!([{"name": "b", "delivery": "failed", "withdrawn": true}]));
    world.ok("feed").says("withdrawn");
}

#[test]
fn a_command_goes_alone_in_its_turn_with_no_header_and_ends_no_done() {
    let world = busy();
    world.run("send a --command '/one\n/two'").exits(2).says("one line");
    for what in ["before", "--command /compact", "after"] {
        world.ok(&format!("send a {what}")).says("queued");
    }
    world.release("a");
    wait_until("all are confirmed", || world.feed().iter().all(|message| message["delivery"] == "confirmed"));
    assert_eq!(world.prompts("a"), ["WORK", "before", "/compact ", "after"]);
    world.run_as("b", "done finished").exits(0);
    world.ok("send b --command /compact").says("confirmed");
    assert_eq!((world.logged("b", "prompt"), &world.agent("b")["done"]), (vec![json!("/compact ")], &json!(true)));
}

#[test]
fn an_adopted_agent_gets_messages_is_told_a_command_that_works_and_has_items() {
    let world = busy();
    let program = bot_program();
    let pane = world.tmux(&format!("new-session -d -P -F '#{{pane_id}}' -s mine {}", program.display()));
    wait_until("it is up", || world.screen(&pane).contains("READY>"));
    world.ok(&format!("adopt {pane} --as guest --kind bot"));
    world.ok("send guest hello").says("confirmed");
    let log = std::fs::read_to_string(world.home.join("..log")).unwrap();
    let mut told = log
        .lines()
        .filter_map(|line| serde_json::from_str::<serde_json::Value>(line).ok()?["prompt"].as_str().map(str::to_owned));
    let command = told.next_back().unwrap().split('`').find(|part| part.contains(" send TO ")).unwrap().to_owned();
    let to_user = |text: &str| command.replace(" send TO \"TEXT\"", &format!(" send user {text}"));
    world.ok(&format!("send guest 'EXEC {}\nNEED ls'", to_user("from-afar")));
    world.await_item("guest", "from-afar");
    let id = world.await_item("guest", "$ ls").0;
    // As in a sandbox, it is not among this command's ancestors.
    world.in_checkout(&to_user("by-name"));
    world.await_item("guest", "by-name");
    world.ok("send guest later --no-wait");
    assert!(!world.ok("plan").out.contains("guest has 1 message waiting"));
    world.ok(&format!("answer {id} --allow"));
    assert_eq!(world.ok("send all hello --json").json()["recipients"].as_array().unwrap().len(), 3);
    assert!(world.logged("b", "prompt")[0].as_str().unwrap().contains("The others: a, guest."));
}
