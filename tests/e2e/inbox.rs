//! `inbox` and `answer`, with the scripted agent.

use serde_json::json;

use crate::support::host::Host;
use crate::support::http::Receiver;
use crate::support::{Ran, World, files_under, signal, wait_until};

fn team(more: &str) -> World {
    let world = World::new();
    world.manifest(&format!("[agents.a]\nkind = 'bot'\n{more}"));
    world.ok("apply");
    world
}

fn press(world: &World, agent: &str, keys: &str) {
    world.tmux(&format!("send-keys -t {} {keys}", world.pane(agent).id));
}

#[test]
fn a_dialog_is_an_item_and_each_way_to_answer_types_its_keys() {
    let world = team("");
    world.ok("inbox").says("Nothing needs you.");
    world.ok("send a 'NEED one\nNEED two\nNEED three'");
    let (id, item) = world.await_item("a", "$ one");
    assert_eq!(json!([item["team"], item["type"], item["choices"]]), json!(["app", "permission", ["allow", "deny"]]));
    assert_eq!((&world.ok("status --json").json()["needs_input"], &world.agent("a")["item"]), (&json!(1), &json!(id)));
    world.ok("status --format tmux --no-color").says("app: 1 blocked (1 needs input)");
    world.ok("inbox").says("│ $ one").says(&format!("ensemble answer {id} --allow | --deny [TEXT] | --choice 1-2"));
    for (wrong, cause) in
        [("--dismiss", "cannot be dismissed"), ("--choice 3", "no choice 3"), ("yes", "takes no text")]
    {
        world.run(&format!("answer {id} {wrong}")).exits(2).says(cause).says("it takes --allow");
    }
    world.ok(&format!("answer {id} --allow")).says("a: allowed once");
    world.ok(&format!("answer {} --choice 2", world.await_item("a", "$ two").0));
    world.ok("send a later --no-wait");
    world.ok(&format!("answer {} --deny 'use staging'", world.await_item("a", "$ three").0));
    wait_until("both are delivered", || world.prompts("a").len() == 3);
    assert_eq!(world.logged("a", "answer"), ["one: y", "two: n", "three: n"]);
    assert_eq!(world.prompts("a")[1..], ["I refused your last request: use staging", "later"]);
}

#[test]
fn a_start_up_dialog_keeps_its_id_when_it_is_drawn_anew() {
    let world = World::new();
    let dialog = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/screens/gemini/blocked-trust.txt");
    world.program("gemini", &format!("cat {dialog}; read _; printf '\\033[2J\\033[H'; read _; cat {dialog}; read _"));
    world.manifest("[agents.a]\nkind = 'gemini'");
    world.ok("apply --no-wait");
    let id = world.await_item("a", "Do you trust").0;
    // Each `apply` stores what it has seen.
    world.ok("apply --no-wait");
    press(&world, "a", "Enter");
    wait_until("the screen is clear", || !world.screen("%0").contains("trust"));
    world.ok("apply --no-wait");
    press(&world, "a", "Enter");
    assert_eq!(world.await_item("a", "Do you trust").0, id);
}

#[test]
fn an_answer_to_a_dialog_that_has_gone_types_nothing_though_the_next_looks_the_same() {
    for more in ["", "args = ['--repaint']", "[layout]\nlabels = false"] {
        let world = team(more);
        world.ok("send a 'NEED ls\nNEED ls\nNEED rm -rf build'");
        let mut ids = Vec::new();
        for (answered, words) in ["$ ls", "$ ls", "$ rm -rf build"].into_iter().enumerate() {
            wait_until("it asks", || {
                world.logged("a", "answer").len() == answered && world.screen("%0").contains(words)
            });
            let id = world.await_item("a", words).0;
            assert!(!ids.contains(&id) && world.await_item("a", words).0 == id, "{more}");
            ids.iter()
                .for_each(|old| _ = world.run(&format!("answer {old} --allow")).exits(3).says("gone or has changed"));
            if answered < 2 {
                press(&world, "a", "y")
            } else {
                drop(world.ok(&format!("answer {id} --deny")))
            }
            ids.push(id);
        }
        assert_eq!(world.logged("a", "answer"), ["ls: y", "ls: y", "rm -rf build: n"]);
    }
}

#[test]
fn of_several_answers_at_once_one_acts() {
    let world = team("");
    world.ok("send a 'NEED ls\nNEED ls'");
    let id = world.await_item("a", "$ ls").0;
    let answers = ["--allow", "--deny", "--allow", "--choice 1"].map(|how| world.spawn(&format!("answer {id} {how}")));
    let mut codes = answers.map(|answer| Ran::from(answer.wait_with_output().unwrap()).code);
    codes.sort();
    assert_eq!((codes, world.logged("a", "answer").len()), ([0, 3, 3, 3], 1));
}

#[test]
fn a_dialog_that_ignores_its_answer_is_unproven_and_comes_back_as_a_new_item() {
    let world = team("[agents.b]\nkind = 'bot'");
    world.tmux("set-option -w -t app synchronize-panes on");
    world.ok("send a ASK");
    let id = world.await_item("a", "Allow this?").0;
    world.run(&format!("answer {id} --allow")).exits(3).says("its dialog is still open");
    assert_ne!(world.await_item("a", "Allow this?").0, id);
    world.run(&format!("answer {id} --allow")).exits(3);
    assert_eq!(world.logged("a", "dialog_keys"), ["y"]);
    assert!(world.screen(&world.pane("b").id).trim_end().ends_with("READY>"));
}

#[test]
fn an_agent_can_neither_answer_nor_send_a_command() {
    let world = team("[agents.b]\nkind = 'bot'");
    world.ok("send a 'NEED ls'");
    let id = world.await_item("a", "$ ls").0;
    world.run_as("b", &format!("answer {id} --allow")).exits(2).says("is for a person");
    world.run_as("b", "send a --command /clear").exits(2).says("is for a person");
    assert!(world.logged("a", "answer").is_empty() && world.feed().len() == 1);
}

#[test]
fn a_kind_takes_only_the_answers_that_it_has_keys_for() {
    let world = team("");
    world.edit("allow = ['y'], deny = ['n'], interrupt = ['Escape']", "allow = ['yes']");
    world.run("apply").exits(2).says("`yes` is no key of tmux");
    world.edit("allow = ['yes']", "");
    world.ok("apply");
    world.run("send a now --interrupt").exits(2).says("keys.interrupt");
    world.ok("send a ASK");
    world.run(&format!("answer {} --allow", world.await_item("a", "Allow").0)).exits(2).says("keys.allow");
    world.edit("keys = {  }", "keys.submit = ['Enter']");
    world.ok("apply");
    let id = world.await_item("a", "Allow").0;
    world.run(&format!("answer {id} 'one\ntwo'")).exits(2).says("one line");
    world.ok(&format!("answer {id} blue --no-wait"));
    let keys =
        || world.logged("a", "dialog_keys").iter().map(|keys| keys.as_str().unwrap().to_owned()).collect::<String>();
    wait_until("it has the line", || keys() == "\x1b[200~blue\x1b[201~\r");
}

#[test]
fn messages_failures_and_replies_stay_until_they_are_dealt_with() {
    let world =
        team("[agents.b]\nkind = 'bot'\n[agents.job]\ncommand = 'echo $$ >pid; echo last words; exec sleep 1000'");
    world.ok("send b 'EXEC echo Which port?'");
    world.await_item("b", "Which port?");
    world.run_as("a", "send user 'may I?'").exits(0);
    world.run_as("a", "send user 'and this?'").exits(0);
    world.run_as("a", "done --fail 'no luck'").exits(0);
    signal(world.pid_in("pid"), nix::sys::signal::Signal::SIGKILL);
    let (crash, item) = world.await_item("job", "last words");
    assert_eq!(json!([item["type"], item["choices"]]), json!(["failed", ["retry"]]));
    // A crash is dated at the start of the pass that finds it, so its place among the others varies.
    let mut items = world.inbox();
    items.remove(items.iter().position(|item| item["id"] == crash).unwrap());
    assert!(items.iter().map(|item| &item["type"]).eq(["message", "message", "failed", "reply"]), "{items:?}");
    world.ok("status").says("4 need input, 1 reply");

    let id = |at: usize| items[at]["id"].as_str().unwrap();
    world.ok(&format!("answer {} --dismiss", id(0)));
    world.ok(&format!("answer {} --dismiss", id(2)));
    world.ok(&format!("answer {} 'you may'", id(1))).says("is delivered");
    world.run(&format!("answer {} 'you may not'", id(1))).exits(3);
    world.ok(&format!("answer {crash} --choice 1")).says("started again");
    world.ok("send b WORK");
    assert!(world.items().is_empty() && world.agent("b")["item"].is_null());
    assert_eq!(world.prompts("a"), ["you may"]);
    world.run_as("a", "send user unread").exits(0);
    world.ok("down --force").says("1 message to you");
}

#[test]
fn a_halted_phase_a_stall_and_a_held_message_are_items() {
    let world = team("[agents.b]\nkind = 'bot'\n[[phases]]\nname = 'one'\nagents = 'a'\nprompt = 'work'");
    press(&world, "b", "'my draft'");
    wait_until("it shows", || world.screen(&world.pane("b").id).contains("my draft"));
    world.ok("send b hello --no-wait");
    world.await_item("b", "1 message cannot be delivered: its input box holds a draft");
    press(&world, "b", "C-u");
    wait_until("it has gone by itself", || world.items().is_empty());

    world.run_as("a", "done --fail 'no luck'").exits(0);
    wait_until("the phase halts", || world.items().len() == 1);
    let halt = world.items().remove(0);
    assert_eq!(json!([halt["agent"], halt["choices"]]), json!([null, ["retry", "go to the next phase"]]));
    world.ok(&format!("answer {} --choice 1", halt["id"]));
    world.run(&format!("answer {} --choice 2", halt["id"])).exits(3);
    assert_eq!(world.prompts("a"), ["work", "work"]);

    world.edit("[agents.a]", "[watchdog]\nnudge_after = '100ms'\nmax_nudges = 0\n[agents.a]");
    world.ok("apply");
    world.ok(&format!("answer {} --choice 1", world.await_item("a", "stalled").0));
    assert!(world.prompts("a")[2].starts_with("Go on"));
}

#[test]
fn after_a_reboot_apply_tells_of_a_turn_that_was_cut_short_and_an_item_offers_to_go_on() {
    let world = team("prompt = 'WORK'");
    world.await_state("a", "working");
    world.ok("apply");
    crate::supervision::shut_down(&world, |_| ());
    let ran = world.ok("apply").says("!  a  its last turn was cut short");
    let (id, item) = world.await_item("a", "cut short");
    ran.says(&format!("ensemble answer {id} --choice 1"));
    assert_eq!(item["choices"], json!(["go on"]));
    world.ok(&format!("answer {id} --choice 1"));
    assert!(world.prompts("a")[1].starts_with("Go on") && world.items().is_empty());
}

#[test]
fn all_teams_are_listed_and_an_id_finds_its_team_from_anywhere() {
    let mut world = team("");
    world.ok("apply --name other");
    world.ok("send a 'NEED ls' --team other");
    wait_until("it asks", || world.ok("inbox --team other").out.contains("$ ls"));
    world.run_as("a", "send user hello").exits(0);
    world.dir = world.home.clone();
    let items = world.ok("inbox --all --json").json()["items"].clone();
    assert_eq!(json!([items[0]["team"], items[1]["team"]]), json!(["other", "app"]));
    world.ok("inbox").says("permission  other/a");
    assert_eq!(world.ok(&format!("answer {} --allow --json", items[0]["id"])).json()["team"], "other");
    world.run("answer nonsense --allow").exits(3).says("is no item's id");
}

#[test]
fn a_dialog_on_a_host_is_answered_and_its_secrets_stay_there() {
    let mut there = World::new();
    there.set("FAR_TOKEN", "secret-of-the-host");
    let (host, world) = (Host::by_exec("far", there), World::new());
    world.manifest(&format!("[agents.a]\nkind = 'bot'\nhost = 'far'\n{}", host.table));
    world.ok("apply");
    world.ok("send a 'EXEC echo $FAR_TOKEN\nNEED ls\nNEED rm'");
    let (id, item) = world.await_item("a", "$ ls");
    assert!(item["text"].as_str().unwrap().contains("[secret]"), "{item}");
    world.ok(&format!("answer {id} --allow"));
    let next = world.await_item("a", "$ rm").0;
    world.run(&format!("answer {id} --allow")).exits(3);
    host.cut();
    world.run(&format!("answer {next} --allow")).exits(3).says("far");
    host.mend();
    world.ok(&format!("answer {next} --deny"));
    assert_eq!(host.world.logged("a", "answer"), ["ls: y", "rm: n"]);
}

#[test]
fn each_dialog_and_message_is_announced_once_with_its_id_and_text() {
    let (receiver, mut world) = (Receiver::start(|_| Some("204 No Content")), World::new());
    world.set("MY_TOKEN", "secret-0123456789");
    world.manifest(&format!(
        "[agents.a]\nkind = 'bot'\n[notify]\ncommand = 'cat >>told'\n[[webhooks]]\nurl = '{}'\nevents = ['blocked', 'message', 'failed']",
        receiver.url
    ));
    world.ok("apply");
    world.ok("send a 'EXEC echo $MY_TOKEN\nNEED ls\nNEED rm'");
    for (count, words) in [(1, "$ ls"), (2, "$ rm")] {
        let (id, item) = world.await_item("a", words);
        let post = receiver.await_posts("blocked", count).pop().unwrap().body;
        assert_eq!((&post["item"]["id"], &post["item"]["text"]), (&item["id"], &item["text"]));
        assert!(post["text"].as_str().is_some_and(|text| text.contains(&id) && text.contains(words)), "{post}");
        wait_until("the command has it", || world.read("told").contains(&id));
        world.ok(&format!("answer {id} --allow"));
    }
    world.run_as("a", "send user hello").exits(0);
    assert_eq!(receiver.await_posts("message", 1)[0].body["item"]["id"], world.await_item("a", "hello").0);
    world.run_as("a", "done --fail 'no luck'").exits(0);
    assert_eq!(receiver.await_posts("failed", 1)[0].body["item"]["id"], world.await_item("a", "no luck").0);
    assert_eq!((receiver.await_posts("blocked", 2).len(), receiver.await_posts("message", 1).len()), (2, 1));
    let has_secret = |file: &std::path::PathBuf| {
        String::from_utf8_lossy(&std::fs::read(file).unwrap_or_default()).contains("secret-0123")
    };
    let kept = files_under(&world.state()).into_iter().filter(|file| !file.ends_with("environment.json"));
    assert_eq!(kept.chain([world.dir.join("told")]).find(has_secret), None);
}
