//! What all commands have in common: help, words, several agents, tails, JSON and next steps.

use std::io::{BufRead, BufReader};

use crate::support::repository::up;
use crate::support::{World, backlog, wait_until};

fn trio() -> World {
    let world = World::new();
    world.manifest("[defaults]\nkind = 'bot'\nprompt = 'brief'\n[agents.a]\n[agents.b]\n[agents.c]");
    world.ok("apply");
    world
}

fn states(world: &World) -> [bool; 3] {
    ["a", "b", "c"].map(|name| world.agent(name)["state"] == "stopped")
}

#[test]
fn the_help_has_the_daily_commands_first_and_the_rest_under_more() {
    let world = World::new();
    let help = world.ok("--help").out;
    let (daily, more) = help.split_once("More commands:").unwrap();
    assert!(daily.contains("\n  apply ") && !daily.contains("redeliver") && more.contains("redeliver"), "{help}");
    world.ok("help more").says("redeliver  Send agents their briefs again");
}

#[test]
fn a_text_may_be_several_words() {
    let world = trio();
    world.ok("send a fix the bug --timeout 20s");
    world.run("send a use rm -v now").exits(2).says("put the text in quotes");
    world.run_as("b", "send user which one is it").exits(0);
    let (id, _) = world.await_item("b", "which one is it");
    world.ok(&format!("answer {id} the second one --timeout 20s"));
    world.run_as("a", "done it is fixed").exits(0);
    let texts: Vec<_> = world.feed().iter().map(|message| message["text"].clone()).collect();
    assert_eq!(texts, ["fix the bug", "which one is it", "the second one", "it is fixed"]);
}

#[test]
fn commands_take_several_agents_and_touch_none_if_one_is_unknown() {
    let world = trio();
    world.run("stop a nobody").exits(2).says("no agent `nobody`");
    assert_eq!(world.ok("stop a b --dry-run --json").actions(), ["kill a", "kill b"]);
    assert_eq!(states(&world), [false; 3]);
    world.ok("stop a b a");
    assert_eq!(states(&world), [true, true, false]);
    assert_eq!(world.ok("start a b --dry-run --json").actions().len(), 2);
    assert_eq!(states(&world), [true, true, false]);
    world.ok("start a b");
    world.ok("wait a b").says("a is ready").says("b is ready");
    assert_eq!(world.ok("restart b c --json").actions(), ["restart b", "restart c"]);
    world.ok("redeliver a c");
    assert_eq!(["a", "b", "c"].map(|name| world.prompts(name).len()), [2, 1, 2]);
}

#[test]
fn the_commands_on_worktrees_take_several_agents() {
    let world = up(&["a", "b", "c", "d"], "");
    for name in ["a", "b", "c", "d"] {
        world.finish(name, &format!("touch file-{name}"));
    }
    let count = |line: &str, key: &str| world.ok(line).json()[key].as_array().unwrap().len();
    assert_eq!(count("diff a b --json", "worktrees"), 2);
    assert_eq!(count("merge a b --json", "merged"), 2);
    assert_eq!(world.in_checkout("ls file-*").split_whitespace().collect::<Vec<_>>(), ["file-a", "file-b"]);
    assert_eq!(count("sync c d --json", "synced"), 2);
    let partly = world.run("discard c nobody d --json").exits(2).says("d comes after it");
    assert_eq!(partly.json()["discarded"].as_array().unwrap().len(), 1);
}

#[test]
fn tasks_are_added_in_words_and_cancelled_several_at_a_time() {
    let world = backlog::backlog(1, &backlog::tasks("one"), "");
    world.ok("tasks add split the lexer --id two");
    assert_eq!(world.task("two")["title"], "split the lexer");
    let cancelled = world.ok("tasks cancel one two --json").json();
    assert_eq!([0, 1].map(|at| cancelled["tasks"][at]["state"].clone()), ["cancelled"; 2]);
}

#[test]
fn logs_and_feed_begin_at_their_last_entries() {
    let world = World::new();
    world.manifest(
        "[agents.a]\nkind = 'bot'\n[agents.job]\ncommand = 'seq 9; until test -e go; do sleep 0.05; done; seq 10 13'",
    );
    world.ok("apply");
    wait_until("the job has printed", || world.ok("logs job").out.contains('9'));
    assert_eq!(world.ok("logs job -n 2").out, "8\n9\n");
    assert_eq!(world.ok("logs job -n 0").out, "");
    let mut follower = world.spawn("logs job -n 1 --follow");
    let mut lines = BufReader::new(follower.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert_eq!(lines.next().unwrap(), "9");
    world.write("go", "");
    assert_eq!(lines.collect::<Vec<_>>(), ["10", "11", "12", "13"]);
    follower.wait().unwrap();

    for text in ["one", "two", "three"] {
        world.ok(&format!("send a {text} --no-wait"));
    }
    let tail = world.ok("feed -n 2").says("two").says("three").out;
    assert!(!tail.contains("one"), "{tail}");
}

#[test]
fn every_json_document_has_its_format_and_its_team() {
    let world = up(&["a"], "[[phases]]\nname = 'one'\nagents = ['a']");
    let of_team = "plan, apply, status, status app, phase, send a hi, wait a, redeliver all, stop a --dry-run, restart a, \
        start a, scale a=1, report, report team.toml, webhooks app, diff, sync, merge --dry-run, discard a --dry-run, down";
    for line in ["validate", "status --all", "inbox", "inbox app", "skill"].into_iter().chain(of_team.split(", ")) {
        let document = world.run(&format!("{line} --json")).json();
        assert_eq!(document["format"], 1, "{line}");
        assert!(document["team"] == "app" || !of_team.split(", ").any(|own| own == line), "{line}: {document}");
    }
}

#[test]
fn every_error_has_a_next_step() {
    let world = trio();
    world.write("bad.toml", "[agents.a]\nknd = 1");
    let wrong = "apply bad.toml, apply absent.toml, apply --team absent, plan --against absent, init, status absent, \
        logs x, wait a --for done --timeout 1ms, send x hi, send a hi --id '', send --cancel 9, done, answer x --allow, \
        stop x, scale x=2, adopt %99 --as x, phase, tasks, diff x, discard a, attach, report absent, run";
    for line in wrong.split(", ") {
        let ran = world.run(line);
        assert!(ran.code != 0 && ran.err.contains("\n  hint: "), "{line}: {ran:?}");
    }
    for line in ["send", "logs a b", "feed -n many", "stop a --forse"] {
        let command = line.split(' ').next().unwrap();
        world.run(line).exits(2).says(&format!("Example: ensemble {command} "));
    }
}

#[test]
fn a_first_guess_at_a_command_is_shown_the_right_form() {
    let world = World::new();
    world.manifest("agents.a.kind = 'bot'");
    world.run("run 'Add a --lines option'").exits(2).says("a task goes after --task");
    world.run("run --task fix the bug").exits(2).says("needs quotes");
    world.run("up").exits(2).says("Example: ensemble apply");
}
